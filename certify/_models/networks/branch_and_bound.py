"""Proofs that a row's label leads throughout its region, or that a target never does.

Bound propagation comes first. Where its lines are too loose, branch and bound splits a ReLU into its two
sides, and bounds each by itself.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from certify._threat.tensors import InputRegion

from .bound_propagation import DualVariables, LinearRelaxation, functions_per_pass, propagate_bounds
from .graph import NetworkGraph

_MOST_HELD_VALUES = 2**24
_FIRST_STEPS, _LATER_STEPS = 20, 8


class ProofSettings(NamedTuple):
    """How much work one round of proofs may do."""

    n_units: int
    """How many units of a layer get a backward pass of their own."""
    steps: int = 0
    """How many steps of ascent the slopes of those passes get."""
    n_splits: int | None = None
    """How many splits each row may use. With None, the slopes of the last pass are not optimised either."""


_ALL = 2**31
PROOF_ROUNDS = (
    ProofSettings(128),
    ProofSettings(_ALL),
    ProofSettings(_ALL, 0, 16),
    *(ProofSettings(_ALL, 8, 4**k) for k in range(3, 8)),
)


class Proofs(NamedTuple):
    """For each row, whether it is proved, the point at which its bound was least, and that bound's slopes."""

    proved: Tensor
    tightest: Tensor
    slopes: Tensor


def prove_in_batches(
    network: NetworkGraph,
    region: InputRegion,
    labels: Tensor,
    settings: ProofSettings,
    check_time: Callable[[], None],
    target: int | None = None,
) -> Iterator[tuple[slice, Proofs]]:
    """Yield batches of the rows, with their proofs.

    With a `target`, a row is proved if any one class stays ahead of that. `check_time` is called often, and
    may raise to end the work.
    """
    n_classes, n_values = network.sizes[-1], sum(network.sizes)
    size = min(
        functions_per_pass(network) // n_classes, _MOST_HELD_VALUES // n_values // (settings.n_splits or 1)
    )
    size = max(1, size)
    for start in range(0, len(labels), size):
        check_time()
        batch = slice(start, start + size)
        yield batch, _proved(network, region.take(batch), labels[batch], settings, check_time, target)


@torch.no_grad()
def _proved(
    network: NetworkGraph,
    region: InputRegion,
    labels: Tensor,
    settings: ProofSettings,
    check_time: Callable[[], None],
    target: int | None,
) -> Proofs:
    relaxation = propagate_bounds(network, region, settings.n_units, settings.steps, check_time)
    classes = torch.eye(network.sizes[-1], dtype=torch.float64, device=network.device)
    if target is not None:
        labels = torch.full_like(labels, target)
    leads = (classes[labels, None] - classes) * (1 if target is None else -1)
    values = []
    for part in torch.split(leads, functions_per_pass(network), 1):
        check_time()
        values.append(relaxation.bound(network.last, part).values)
    least = torch.cat(values, 1).masked_fill_(classes[labels] > 0, torch.inf)
    if target is not None:  # Only the class with the best bound has to lead.
        best = least.nan_to_num(-torch.inf).masked_fill_(classes[labels] > 0, -torch.inf).argmax(1, True)
        best = torch.where(best == target, (target + 1) % len(classes), best)
        least, leads = least.gather(1, best), leads.take_along_dim(best[..., None], 1)
    is_open = ~(least > 0)  # NaN proves nothing.
    nearest = relaxation.bound(network.last, leads.take_along_dim(least.argmin(1)[:, None, None], 1))
    proved = ~is_open.any(1)
    if settings.n_splits is not None and network.n_units:
        rows = is_open.nonzero()[:, 0]
        proved = _branch_and_bound(relaxation, rows, leads[is_open], settings.n_splits, check_time)
    return Proofs(proved, nearest.point[:, 0], nearest.slopes[:, 0])


class Subproblems(NamedTuple):
    """Each is a row, the lead of its label over one rival, and the side of 0 that some units keep to."""

    rows: Tensor
    leads: Tensor
    sides: Tensor
    slopes: Tensor
    multipliers: Tensor

    def take(self, chosen: Tensor | slice) -> "Subproblems":
        return Subproblems(*(values[chosen] for values in self))


def _branch_and_bound(
    relaxation: LinearRelaxation, rows: Tensor, leads: Tensor, n_splits: int, check_time: Callable[[], None]
) -> Tensor:
    """Tell for each row whether all its `leads` are shown to be above 0 within `n_splits` splits.

    `rows` gives the row of each lead.
    """
    slopes = relaxation.initial_dual.slopes[rows].float()
    subproblems = Subproblems(
        rows, leads[:, None], torch.zeros_like(slopes, dtype=torch.int8), slopes, 0 * slopes
    )
    n_rows, steps, size = len(relaxation.lower), _FIRST_STEPS, functions_per_pass(relaxation.network) // 2
    spent = rows.new_zeros(n_rows)
    while len(subproblems.rows):
        parts = []
        for start in range(0, len(subproblems.rows), size):
            parts.append(
                _unsolved(relaxation, subproblems.take(slice(start, start + size)), steps, check_time)
            )
        *columns, units = map(torch.cat, zip(*parts, strict=True))
        subproblems, steps = Subproblems(*columns), _LATER_STEPS
        spent += subproblems.rows.bincount(minlength=n_rows)
        spent[subproblems.rows[units < 0]] = n_splits + 1
        kept = (spent[subproblems.rows] <= n_splits).nonzero()[:, 0]
        subproblems = subproblems.take(kept.repeat(2))
        sides = subproblems.sides.new_tensor([1, -1]).repeat_interleave(len(kept))
        subproblems.sides.scatter_(2, units[kept].repeat(2)[:, None, None], sides[:, None, None])
    return spent <= n_splits


def _unsolved(
    relaxation: LinearRelaxation, subproblems: Subproblems, steps: int, check_time: Callable[[], None]
) -> tuple[Tensor, ...]:
    """Bound the subproblems, and return those that stay open.

    They come back as their fields, with better dual variables, and then the unit to split in each, or -1.
    """
    part, last = relaxation.take(subproblems.rows).split(subproblems.sides), relaxation.network.last
    slopes, multipliers = part.improved(
        last,
        subproblems.leads,
        DualVariables(subproblems.slopes, subproblems.multipliers),
        steps,
        check_time,
        subproblems.sides,
    )
    assert multipliers is not None
    bound = part.bound(last, subproblems.leads, DualVariables(slopes, multipliers))
    weights, gaps = part.unit_weights(bound), part.chords[1]
    # The chord's intercept is what the bound pays for a unit. One with a positive weight costs far less.
    costs, units = (torch.maximum(-weights, weights / 10) * gaps).nan_to_num_(0)[:, 0].max(1)
    is_open = ~(bound.values[:, 0] > 0)
    units = units.masked_fill_(costs <= 0, -1)
    return *subproblems._replace(slopes=slopes, multipliers=multipliers).take(is_open), units[is_open]
