"""Branch and bound: where a ReLU's lines are too loose, split it in two, and bound each side by itself.

It proves a row's leads. It also narrows the bounds on hidden units, which makes the lines of all later layers
tighter; in a deep network that is where most of the gain is.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .bound_propagation import DualVariables, LinearRelaxation, functions_per_pass
from .dual_ascent import improved_dual

MOST_HELD_VALUES = 2**24
_ROOT_STEPS, _LEAF_STEPS, _LEAF_RATE = 16, 5, 0.7
"""A leaf starts from its parent's dual variables. More splits then gain more than more steps do."""
_NEAR_SHARE = 0.2


class _Leaves(NamedTuple):
    """Each is a function, and the side of 0 that some units keep to."""

    functions: Tensor
    values: Tensor
    """A lower bound on the function there."""
    units: Tensor
    """The unit to split next, or -1 if no split would help."""
    sides: Tensor
    slopes: Tensor
    multipliers: Tensor

    def take(self, chosen: Tensor | slice) -> "_Leaves":
        return _Leaves(*(values[chosen] for values in self))


class SplitTrees:
    """One tree of splits for each of some linear functions of a network's last node.

    The leaves of a tree cover the region of its function's row, so the least of their bounds holds for all
    of it. A leaf whose bound is above 0 is closed, and only that bound is kept.
    """

    def __init__(
        self, relaxation: LinearRelaxation, rows: Tensor, coefficients: Tensor, check_time: Callable[[], None]
    ) -> None:
        self._relaxation, self._rows, self._coefficients = relaxation, rows, coefficients[:, None]
        self._check_time, self._batch_size = check_time, functions_per_pass(relaxation.network) // 2
        is_unstable = (relaxation.lower < 0) & (relaxation.upper > 0)
        self._widths = torch.where(is_unstable, relaxation.upper - relaxation.lower, 0).float()
        self._closed = coefficients.new_full(rows.shape, torch.inf)
        self.attained = torch.full_like(self._closed, torch.inf)
        """For each function, about the least value that it was seen to take."""
        self.points = relaxation.region.centers[rows, 0]
        """Where it took that value."""
        self.n_splits = torch.zeros_like(rows)
        slopes = relaxation.initial_dual.slopes[rows].float()
        every, sides = torch.arange(len(rows), device=rows.device), torch.zeros_like(slopes, dtype=torch.int8)
        roots = _Leaves(every, -self._closed, torch.zeros_like(rows), sides, slopes, torch.zeros_like(slopes))
        self.leaves = roots.take(every[:0])
        """The open leaves, among vacant places, whose value is infinite."""
        self._add(roots, _ROOT_STEPS, 1.0)

    @property
    def bounds(self) -> Tensor:
        return self._closed.scatter_reduce(0, self.leaves.functions, self.leaves.values, "amin")

    @property
    def step_size(self) -> int:
        """How many leaves to split at once, so that choosing them costs little beside bounding them."""
        return max(1, self._batch_size // 2) * (1 + len(self.leaves.values) // (32 * self._batch_size))

    @property
    def is_full(self) -> bool:
        return int((self.leaves.values <= 0).sum()) * self._relaxation.network.n_units > MOST_HELD_VALUES

    def split(self, chosen: Tensor) -> None:
        """Replace these open leaves, each of which has a unit to split, by their two halves."""
        halves = self.leaves.take(chosen.repeat(2))
        sides = halves.sides.new_tensor([1, -1]).repeat_interleave(len(chosen))
        halves.sides.scatter_(2, halves.units[:, None, None], sides[:, None, None])
        self.n_splits += self.leaves.functions[chosen].bincount(minlength=len(self._rows))
        self.leaves.values[chosen] = torch.inf
        self._add(halves, _LEAF_STEPS, _LEAF_RATE)

    def _add(self, new: _Leaves, steps: int, rate: float) -> None:
        for start in range(0, len(new.values), self._batch_size):
            part = self._bounded(new.take(slice(start, start + self._batch_size)), steps, rate)
            is_closed = part.values > 0
            self._closed.scatter_reduce_(0, part.functions[is_closed], part.values[is_closed], "amin")
            part = part.take(~is_closed)
            if (self.leaves.values > 0).sum() < len(part.values):
                more = part.take(part.functions.new_zeros(len(self.leaves.values) // 2 + len(part.values)))
                more.values.fill_(torch.inf)
                self.leaves = _Leaves(*map(torch.cat, zip(self.leaves, more, strict=True)))
            vacant = (self.leaves.values > 0).nonzero()[: len(part.values), 0]
            for held, values in zip(self.leaves, part, strict=True):
                held[vacant] = values

    def _bounded(self, leaves: _Leaves, steps: int, rate: float) -> _Leaves:
        """Return the leaves with better dual variables, their bounds, and the units to split next."""
        whole, last = self._relaxation.take(self._rows[leaves.functions]), self._relaxation.network.last
        part, coefficients = whole.split(leaves.sides), self._coefficients[leaves.functions]
        start = DualVariables(leaves.slopes, leaves.multipliers)
        widths = self._widths[self._rows[leaves.functions]]
        dual = improved_dual(part, last, coefficients, start, steps, self._check_time, widths, rate)
        assert dual.multipliers is not None
        bound = part.bound(last, coefficients, dual)
        self._note_points(leaves.functions, bound.point[:, 0])
        weights, gaps = part.unit_weights(bound), part.chords[1]
        # The chord's intercept is what the bound pays for a unit. One with a positive weight costs far less.
        costs, units = (torch.maximum(-weights, weights / 10) * gaps).nan_to_num_(0)[:, 0].max(1)
        values = bound.values[:, 0].nan_to_num(-torch.inf, -torch.inf, -torch.inf).maximum(leaves.values)
        return _Leaves(
            leaves.functions,
            values,
            units.masked_fill_(costs <= 0, -1),
            leaves.sides,
            dual.slopes,
            dual.multipliers,
        )

    def _note_points(self, functions: Tensor, points: Tensor) -> None:
        network = self._relaxation.network
        outputs = network.evaluate(points.float(), network.last)
        values = (outputs * self._coefficients[functions, 0]).sum(1).nan_to_num_(torch.inf)
        self.attained.scatter_reduce_(0, functions, values, "amin")
        is_least = values == self.attained[functions]
        self.points[functions[is_least]] = points[is_least]


def prove_leads(
    relaxation: LinearRelaxation, rows: Tensor, leads: Tensor, n_splits: int, check_time: Callable[[], None]
) -> tuple[Tensor, Tensor, Tensor]:
    """Try to show that each of the `leads` is above 0, with `n_splits` for each row. `rows` has their rows.

    Return which leads are proved, the least value that each was seen to take, and the point of that value.
    """
    trees, n_rows = SplitTrees(relaxation, rows, leads, check_time), len(relaxation.lower)
    while not trees.is_full:
        leaves = trees.leaves
        owners, is_open = rows[leaves.functions], leaves.values <= 0
        # Each open leaf takes a split at least.
        needed = owners[is_open].bincount(minlength=n_rows).index_add_(0, rows, trees.n_splits)
        needed[owners[is_open & (leaves.units < 0)]] = needed[rows[trees.attained < 0]] = n_splits + 1
        due = (is_open & (needed[owners] <= n_splits)).nonzero()[:, 0]
        if not len(due):
            break
        # The worst leaves go first, since an attack is likeliest there.
        trees.split(due[leaves.values[due].argsort(stable=True)[: trees.step_size]])
    return trees.bounds > 0, trees.attained, trees.points


def bound_outputs(
    relaxation: LinearRelaxation, importances: Tensor, n_splits: int, check_time: Callable[[], None]
) -> tuple[Tensor, Tensor]:
    """Bound one row's outputs, which are the inputs of ReLUs, from below and above.

    The splits go where they promise to take most off the gap between a ReLU's lines, times its importance.
    """
    signs = torch.diag(torch.ones_like(importances))
    rows = torch.zeros(2 * len(signs), dtype=torch.int64, device=signs.device)
    trees = SplitTrees(relaxation, rows, torch.cat([signs, -signs]), check_time)
    while (left := n_splits - int(trees.n_splits.sum())) > 0 and not trees.is_full:
        leaves, bounds = trees.leaves, trees.bounds
        reach, least_reach = (-bounds).relu(), (-trees.attained).relu().minimum((-bounds).relu())
        other = reach.roll(len(signs))
        gains = (_gap(reach, other) - _gap(least_reach, other)) * importances.repeat(2)
        gains = (gains / (1 + trees.n_splits)).nan_to_num_(0, 0, 0)
        # Only the worst leaves of a tree hold its bound down.
        is_near = leaves.values <= (bounds + _NEAR_SHARE * (reach - least_reach))[leaves.functions]
        gains = gains[leaves.functions] * (is_near & (leaves.units >= 0))
        count = min(int((gains > 0).sum()), left, trees.step_size)
        if not count:
            break
        trees.split(gains.topk(count).indices)
    lower, negated = trees.bounds.chunk(2)
    return lower, -negated


def _gap(fall: Tensor, rise: Tensor) -> Tensor:
    """Return the greatest height of a ReLU's chord above it, if its input runs from -fall to rise."""
    return (fall * rise / (fall + rise)).nan_to_num_(0)
