"""What an attack searches under a whole threat: its budgets, its free columns and its rules."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from certify._core.arrays import Box, Floats
from certify._core.rows import to_numpy

from ..moves import Moves
from ..rounding import on_allowed_values
from .perturbations import BoxPerturbations, NormPerturbations, Perturbations, perturbations_in

_SIZES_SEARCHED = 1000
"""A free column with no bounds is searched up to this many times the size of its values."""
_SECANT = 0.05
"""A formula's slope is measured over this share of its parent's range, so that `round` has one too."""


class _ColumnGroup(NamedTuple):
    columns: Tensor
    units: Tensor
    allowed: Perturbations
    """The perturbations of these columns, in these units."""
    falling_units: Tensor | None = None
    """The units of a fall, if they are not those of a rise."""

    def units_towards(self, direction: Tensor) -> Tensor:
        if self.falling_units is None:
            return self.units
        return torch.where(direction < 0, self.falling_units, self.units)

    def shares(self, deltas: Tensor) -> Tensor:
        own = deltas[:, self.columns]
        return own / self.units_towards(own)

    def slopes(self, gradient: Tensor, deltas: Tensor | None = None) -> Tensor:
        """Convert the gradient to the units of the side that each value is on, or else would go to."""
        own = side = gradient[:, self.columns]
        if deltas is not None and self.falling_units is not None:
            side = torch.where(deltas[:, self.columns] == 0, own, deltas[:, self.columns])
        return own * self.units_towards(side)


@dataclass(frozen=True, eq=False)
class _GroupedPerturbations(Perturbations):
    """One ball for the columns with a budget, and a box for the free ones. The other columns stay."""

    groups: tuple[_ColumnGroup, ...]

    def take(self, rows: Tensor) -> Self:
        groups = tuple(group._replace(allowed=group.allowed.take(rows)) for group in self.groups)
        return replace(self, centers=self.centers.index_select(0, rows), groups=groups)

    def step(self, deltas: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        return self._joined(
            lambda group: group.allowed.step(group.shares(deltas), group.slopes(gradient, deltas), size)
        )

    def project(self, deltas: Tensor) -> Tensor:
        return self._joined(lambda group: group.allowed.project(group.shares(deltas)))

    def maximise_linear(self, gradient: Tensor) -> Tensor:
        return self._joined(lambda group: group.allowed.maximise_linear(group.slopes(gradient)))

    def sample(self, generator: torch.Generator) -> Tensor:
        return self._joined(lambda group: group.allowed.sample(generator))

    def _joined(self, of_group: Callable[[_ColumnGroup], Tensor]) -> Tensor:
        deltas = torch.zeros_like(self.centers)
        for group in self.groups:
            shares = of_group(group)
            deltas.index_copy_(1, group.columns, shares * group.units_towards(shares))
        return deltas


@dataclass(frozen=True, eq=False)
class _RuledPerturbations(Perturbations):
    """Steps are taken in real numbers, and the model is asked only about allowed points near them.

    So many short steps add up to a whole one. Each step chooses anew the columns that gain most.
    """

    relaxed: _GroupedPerturbations
    moves: Moves
    rows: Floats
    box: Box

    def take(self, rows: Tensor) -> Self:
        relaxed, at = self.relaxed.take(rows), to_numpy(rows)
        box = self.box[0][at], self.box[1][at]
        return replace(self, centers=relaxed.centers, relaxed=relaxed, rows=self.rows[at], box=box)

    def step(self, deltas: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        stepped = self.relaxed.step(deltas, gradient, size)
        if self.moves.max_changes is None:
            return stepped
        kept = self._best(gradient * stepped, stepped)
        if self.moves.norm.is_separable:
            return stepped * kept
        return self.relaxed.step(deltas * kept, gradient * kept, size)

    def project(self, deltas: Tensor) -> Tensor:
        deltas = self.relaxed.project(deltas)
        widths = deltas.new_tensor(self.box[1] - self.box[0]).nan_to_num_().clamp_(min=1e-30)
        return deltas * self._best(deltas.abs() / widths, deltas)

    def maximise_linear(self, gradient: Tensor) -> Tensor:
        if self.moves.max_changes is not None:
            alone = torch.zeros_like(gradient)
            for group in self.relaxed.groups:
                assert isinstance(group.allowed, NormPerturbations) and group.allowed.room is not None
                shares = torch.where(gradient[:, group.columns] < 0, *group.allowed.room)
                alone[:, group.columns] = shares * group.units_towards(shares)
            gradient = gradient * self._best(gradient * alone, alone)
        return self.relaxed.maximise_linear(gradient)

    def sample(self, generator: torch.Generator) -> Tensor:
        deltas = self.relaxed.sample(generator)
        return deltas * self._best(torch.empty_like(deltas).uniform_(generator=generator), deltas)

    def realised(self, deltas: Tensor) -> Tensor:
        points = _allowed_near(self.moves, self.rows, to_numpy(deltas), self.box)
        return deltas.new_tensor(points - self.rows)

    def chained(self, realised: Tensor, gradient: Tensor) -> Tensor:
        moves, parents = self.moves, {place for rule in self.moves.derived for place in rule.parents}
        if not parents:
            return gradient
        points, slopes = self.rows + to_numpy(realised), to_numpy(gradient).astype(np.float64)
        for column in filter(moves.movable.__getitem__, parents):
            cells, low, high = points[:, column], self.box[0][:, column], self.box[1][:, column]
            span = _SECANT * np.where(np.isinf(high - low), 1 + np.abs(cells), high - low)
            ends = np.stack([points, points])
            ends[:, :, column] = np.clip([cells - span, cells + span], low, high)
            behind, ahead = (moves.recomputed(self.rows, end) for end in ends)
            with np.errstate(all="ignore"):
                rates = (ahead - behind)[:, moves.follows] / (ahead - behind)[:, [column]]
            slopes[:, column] += (np.nan_to_num(rates, posinf=0, neginf=0) * slopes[:, moves.follows]).sum(1)
        return gradient.new_tensor(slopes)

    def _best(self, gains: Tensor, deltas: Tensor) -> Tensor | float:
        """Mark with 1 the changes that gain most, and no more of them than are allowed."""
        if (most := self.moves.max_changes) is None:
            return 1.0
        best = gains.masked_fill(deltas == 0, -torch.inf).topk(min(most, gains.shape[1])).indices
        return torch.zeros_like(gains).scatter_(1, best, 1)


class TensorMoves:
    """A `Moves` whose arrays go to the device once, in the dtype of `like`, to serve many batches."""

    def __init__(self, moves: Moves, like: Tensor) -> None:
        self._ball, self._is_one_ball = perturbations_in(moves.norm), _has_unit_budgets(moves)
        self._ruled = moves if moves.has_rules else None
        self._bounds = moves.bounds and (like.new_tensor(moves.low), like.new_tensor(moves.high))
        self._budgeted = torch.tensor(np.flatnonzero(moves.budgeted), device=like.device)
        self._free = torch.tensor(np.flatnonzero(moves.free), device=like.device)
        self._budgets = like.new_tensor(moves.budgets[moves.budgeted])
        self._half_widths = like.new_tensor(np.where(moves.free, np.inf, moves.half_widths))

    def around(self, centers: Tensor, radius: float) -> Perturbations:
        """Return the perturbations of these rows. Sweeps and training choose the radius for each batch."""
        if self._ruled is not None:
            return self._under_rules(self._ruled.with_radius(radius), centers)
        if self._is_one_ball:
            return self._ball.around(centers, radius, self._bounds)
        scale = radius or 1.0  # Steps are shares of the radius, and free columns move at radius 0 too.
        groups = []
        if radius > 0 and len(self._budgeted):
            groups.append(self._group(self._ball, centers, self._budgeted, self._budgets, scale))
        if len(self._free):
            spans = _SIZES_SEARCHED * (1 + centers[:, self._free].abs().amax(0))
            if self._bounds is not None:
                widths = (self._bounds[1] - self._bounds[0])[self._free]
                spans = torch.where(widths.isfinite() & (widths > 0), widths, spans)
            groups.append(self._group(BoxPerturbations, centers, self._free, spans / scale, scale))
        return _GroupedPerturbations(centers, scale, tuple(groups))

    def box(self, centers: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least and the greatest value of each cell, at the whole radius."""
        if self._ruled is not None:
            lower, upper = self._ruled.box(to_numpy(centers).astype(np.float64))
            return centers.new_tensor(lower), centers.new_tensor(upper)
        low, high = centers - self._half_widths, centers + self._half_widths
        if self._bounds is None:
            return low, high
        return low.maximum(self._bounds[0]).minimum(centers), high.minimum(self._bounds[1]).maximum(centers)

    def _under_rules(self, moves: Moves, centers: Tensor) -> Perturbations:
        rows, scale, groups = to_numpy(centers).astype(np.float64), moves.radius or 1.0, []
        box = moves.box(rows)
        falls, rises = rows - box[0], box[1] - rows
        far = _SIZES_SEARCHED * (1 + np.abs(rows).max(axis=0))
        spans = np.maximum(falls, rises).max(axis=0)
        spans = np.where(np.isfinite(spans) & (spans > 0), spans, far) / scale
        # A side with no budget has no room, so any unit will do there.
        sides = np.where(moves.free, spans, np.where(moves.sides > 0, moves.sides, moves.budgets))
        for ball, kind in ((self._ball, moves.budgeted), (BoxPerturbations, moves.free)):
            if len(at := np.flatnonzero(kind & moves.movable)):
                down, up = centers.new_tensor(sides[:, at])
                room = -centers.new_tensor(falls[:, at]) / down, centers.new_tensor(rises[:, at]) / up
                allowed = ball.around(torch.zeros_like(room[0]), scale, room)
                groups.append(_ColumnGroup(torch.tensor(at, device=centers.device), up, allowed, down))
        relaxed = _GroupedPerturbations(centers, scale, tuple(groups))
        return _RuledPerturbations(centers, scale, relaxed, moves, rows, box)

    def _group(
        self, ball: type[NormPerturbations], centers: Tensor, columns: Tensor, units: Tensor, radius: float
    ) -> _ColumnGroup:
        given, bounds = centers[:, columns], self._bounds
        room = bounds and ((bounds[0][columns] - given) / units, (bounds[1][columns] - given) / units)
        return _ColumnGroup(columns, units, ball.around(torch.zeros_like(given), radius, room))


def rounded_inwards(rows: NDArray[Any], deltas: NDArray[Any], moves: Moves, dtype: torch.dtype) -> Floats:
    """Find allowed points near `rows + deltas` whose changed values the model's `dtype` holds exactly.

    Each value is rounded towards the row's own, so that no rounding makes a perturbation longer. Under
    rules the points are any in float64, since a choice or a formula decides a value to the last bit.
    """
    rows, ball = rows.astype(np.float64), perturbations_in(moves.norm)
    if moves.has_rules:
        return _allowed_near(moves, rows, deltas, moves.box(rows))
    origin, wanted = torch.from_numpy(rows), torch.tensor(deltas).double()
    if _has_unit_budgets(moves):
        wanted = ball.shortened(wanted, moves.radius)
    elif (moving := torch.tensor(moves.budgeted)).any():
        budgets = torch.tensor(moves.budgets)[moving]
        shares = ball.shortened(wanted[:, moving] / budgets, moves.radius)
        changes = shares * budgets
        is_too_long = (changes / budgets).abs() > shares.abs()
        wanted[:, moving] = torch.where(is_too_long, changes.nextafter(0 * changes), changes)
    target = origin + wanted
    target = torch.where((target - origin).abs() > wanted.abs(), target.nextafter(origin), target)
    if moves.bounds is not None:
        target = target.clamp(*map(torch.from_numpy, moves.bounds_around(rows)))
    side = wanted.sign()
    near = target.to(dtype)
    inner = near.nextafter(torch.where(side > 0, -torch.inf, torch.inf).to(dtype))
    points = torch.where(side * (near.double() - target) > 0, inner, near).double()
    return to_numpy(torch.where(side * (points - origin) > 0, points, origin))


def _allowed_near(moves: Moves, rows: Floats, deltas: NDArray[Any], box: Box) -> Floats:
    return moves.pulled_in(rows, on_allowed_values(moves, rows, rows + deltas, box), box)


def _has_unit_budgets(moves: Moves) -> bool:
    return bool((moves.budgets == 1).all())
