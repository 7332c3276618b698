"""The inputs that a proof about a network must cover, and the worst that they do to a linear function."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from certify._core.arrays import Floats, Indices, Mask

from ..moves import Moves, shares_of
from ..norms import Norm
from ..rounding import on_allowed_values
from .perturbations import PROOF_ROUNDING, perturbations_in

_MOST_SPLIT_COLUMNS = 64
"""With more columns that move, splitting a few of them tightens nothing."""


@dataclass(frozen=True, eq=False)
class InputRegion:
    """The inputs that a proof must cover: a box around each row, cut by a ball.

    `centers`, `below` and `above` have shape (rows, 1, columns). The box and the ball are right up to the
    rounding of float64, so a proof widens its input by `PROOF_ROUNDING`.
    """

    centers: Tensor
    below: Tensor
    """How far each value may fall if no other moves."""
    above: Tensor
    """How far each value may rise if no other moves."""
    half_widths: Tensor
    """For each column, the change that uses up the whole ball, or 0 if the column is no part of the ball."""
    norm: Norm

    @classmethod
    def around(cls, rows: NDArray[Any], moves: Moves, device: torch.device) -> Self:
        """Cover the moves with no regard to their rules, for which there is `RegionParts`."""
        values = rows.astype(np.float64)
        (low, high), limits = moves.bounds_around(values), np.where(moves.free, np.inf, moves.half_widths)
        parts = values, np.minimum(values - low, limits), np.minimum(high - values, limits)
        centers, below, above = (torch.tensor(part[:, None], device=device) for part in parts)
        return cls(centers, below, above, torch.tensor(moves.half_widths, device=device), moves.norm)

    @property
    def is_box(self) -> bool:
        return self.norm.is_separable

    def take(self, rows: Tensor | slice, dtype: torch.dtype = torch.float64) -> Self:
        centers, below, above = (part[rows].to(dtype) for part in (self.centers, self.below, self.above))
        return type(self)(centers, below, above, self.half_widths.to(dtype), self.norm)

    def corners(self, count: int) -> Tensor:
        """Return this many corners of each row's box: the highest, the lowest, and then some at random."""
        shape = (len(self.centers), count, self.centers.shape[2])
        is_high = torch.rand(shape, generator=torch.Generator().manual_seed(0), device="cpu") < 0.5
        is_high[:, :1], is_high[:, 1:2] = True, False
        deltas = torch.where(is_high.to(self.centers.device), self.above, -self.below)
        return (self.centers + deltas).flatten(0, 1)

    def minimise_linear(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """Bound linear functions from below, and give for each a point that about attains its bound.

        `coefficients` has shape (rows, functions, columns).
        """
        if self.is_box:
            middles, halves = self.box
            point = coefficients.sign().mul_(-halves).add_(middles)
            return (coefficients * point).sum(-1), point
        room = torch.where(coefficients > 0, self.below, self.above)
        fall, step = perturbations_in(self.norm).bound_linear(coefficients.abs(), room, self.half_widths)
        return (coefficients * self.centers).sum(-1) - fall, self.centers - step.copysign_(coefficients)

    @cached_property
    def box(self) -> tuple[Tensor, Tensor]:
        """The middle and the half width of each value's range."""
        return self.centers + (self.above - self.below) / 2, (self.above + self.below) / 2


@dataclass(frozen=True, eq=False)
class _RuledRegion(InputRegion):
    """A region in which only some columns may change. `half_widths` has one for each cell, for a rise."""

    falling_half_widths: Tensor
    counted: Tensor
    """1 for each value whose move would be one more change, and else 0."""
    n_changes: Tensor
    """How many more changes each row may make, in shape (rows, 1, 1)."""
    most_changes: int | None

    @property
    def is_box(self) -> bool:
        return self.norm.is_separable and self.most_changes is None

    def take(self, rows: Tensor | slice, dtype: torch.dtype = torch.float64) -> Self:
        taken = {name: part[rows].to(dtype) for name, part in vars(self).items() if isinstance(part, Tensor)}
        return replace(self, **taken)  # type: ignore[arg-type]

    def minimise_linear(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """In a ball that limits the changes too, the lesser of the two limits' bounds counts."""
        gains, falls = coefficients.abs(), coefficients > 0
        room = torch.where(falls, self.below, self.above)
        half_widths = torch.where(falls, self.falling_half_widths, self.half_widths)
        fall, step = perturbations_in(self.norm).bound_linear(gains, room, half_widths)
        if self.most_changes is not None:
            alone = gains * room
            best = (alone * self.counted).topk(self.most_changes).indices
            is_affordable = torch.arange(self.most_changes, device=best.device) < self.n_changes
            kept = torch.zeros_like(alone).scatter_(-1, best, is_affordable.expand_as(best).to(alone.dtype))
            kept = kept.maximum(1 - self.counted)
            fall, step = fall.minimum((alone * kept).sum(-1)), step * kept
        return (coefficients * self.centers).sum(-1) - fall, self.centers - step.copysign_(coefficients)


@dataclass(frozen=True, eq=False)
class RegionParts:
    """Boxes that together hold all the allowed points of some rows. Each array has a line for each box.

    Linear bounds see only the convex hull of the allowed points. Splitting a box drops what lies between
    whole numbers or choices, settles which columns change, and narrows the derived cells.
    """

    moves: Moves
    owners: Indices
    """The row that each box belongs to."""
    rows: Floats
    lower: Floats
    upper: Floats
    """The ends of a derived cell are not kept up to date here."""

    @classmethod
    def around(cls, rows: NDArray[Any], moves: Moves) -> Self:
        rows = rows.astype(np.float64)
        return cls(moves, np.arange(len(rows)), rows, *moves.box(rows))._narrowed()

    @staticmethod
    def are_worth_splitting(moves: Moves) -> bool:
        return replace(moves, one_way=None).has_rules and moves.movable.sum() <= _MOST_SPLIT_COLUMNS

    def __len__(self) -> int:
        return len(self.owners)

    def take(self, kept: Indices | Mask | slice) -> Self:
        return type(self)(self.moves, self.owners[kept], self.rows[kept], self.lower[kept], self.upper[kept])

    @property
    def is_covered(self) -> Mask:
        """Mark the boxes that `region` holds. In the others a derived cell has no end, or may turn blank."""
        return np.asarray(~self._enclosure[2].any(axis=1))

    def region(self, device: torch.device) -> InputRegion:
        """Centre each box on its point nearest the row. The moves to that point are spent already."""
        moves, (lower, upper, is_open) = self.moves, self._enclosure
        lower, upper = np.where(is_open, self.rows, lower), np.where(is_open, self.rows, upper)
        centers, spent = np.clip(self.rows, lower, upper), self._spent
        falling, rising = self._radii_left[:, None] * np.where(moves.budgeted, moves.sides, 0)[:, None]
        most = moves.max_changes and min(moves.max_changes, moves.n_columns)
        n_changes = (moves.max_changes or 0) - spent.sum(axis=1, keepdims=True)
        parts = centers, centers - lower, upper - centers, rising, falling, ~spent & ~moves.follows, n_changes
        at, below, above, rises, falls, counted, left = (
            torch.tensor(part[:, None], dtype=torch.float64, device=device) for part in parts
        )
        return _RuledRegion(at, below, above, rises, moves.norm, falls, counted, left, most)

    def allowed_near(self, points: Floats) -> Floats:
        """Return for each box's row an allowed point near the given one."""
        moves, box = self.moves, (self.lower, self.upper)
        return moves.pulled_in(self.rows, on_allowed_values(moves, self.rows, np.nan_to_num(points), box))

    def split(self, slopes: Floats) -> tuple[Self, Indices]:
        """Halve each box where these slopes, all above 0, make it widest. Also return the rows that have a
        box which cannot be split."""
        moves, (lower, upper, is_open) = self.moves, self._enclosure
        gains = np.where(is_open, 1e100, (slopes * (upper - lower)).clip(max=1e100))
        shares = shares_of(np.where(moves.follows, 0, upper - lower), np.stack([self._widths] * 2))
        for rule in reversed(moves.derived):
            parents = list(rule.parents)
            gains[:, parents] += gains[:, [rule.column]] * np.where(moves.follows, 1, shares)[:, parents] / 2
        gains[(lower == upper) | moves.follows] = -1
        can_split = gains.max(axis=1) >= 0
        return self.take(can_split)._halves(gains.argmax(axis=1)[can_split]), self.owners[~can_split]

    def _halves(self, columns: Indices) -> Self:
        moves, cells = self.moves, (np.arange(len(self)), columns)
        own, low, high = self.rows[cells], self.lower[cells], self.upper[cells]
        cuts = low + (high - low) / 2
        if moves.max_changes is not None:  # Whether the column changes at all matters most.
            cuts = np.where((low <= own) & (own <= high), own, cuts)
        cuts = np.minimum(cuts, np.nextafter(high, -np.inf))
        first, second = self.upper.copy(), self.lower.copy()
        first[cells], second[cells] = cuts, np.nextafter(cuts, np.inf)
        both = self.take(np.tile(cells[0], 2))
        lower, upper = np.vstack([self.lower, second]), np.vstack([first, self.upper])
        return replace(both, lower=lower, upper=upper)._narrowed()

    def _narrowed(self) -> Self:
        """Shrink each box to the values that the rules leave it, and drop those with no allowed point."""
        moves, rows = self.moves, self.rows
        lower, upper = np.where(
            moves.whole, [np.ceil(self.lower), np.floor(self.upper)], [self.lower, self.upper]
        )
        for column, choices in moves.choices.items():
            values = np.column_stack([rows[:, column], np.tile(choices, (len(rows), 1))])
            is_inside = (values >= lower[:, [column]]) & (values <= upper[:, [column]])
            lower[:, column] = values.min(axis=1, where=is_inside, initial=np.inf)
            upper[:, column] = values.max(axis=1, where=is_inside, initial=-np.inf)
        parts = replace(self, lower=lower, upper=upper)
        if moves.max_changes is not None:
            stays = ~parts._spent & (parts._spent.sum(axis=1, keepdims=True) >= moves.max_changes)
            lower[stays] = upper[stays] = rows[stays]
        is_empty = parts._shares_left < 0
        for rule in moves.derived:
            if not moves.may_blank[rule.column] and not moves.follows[list(rule.parents)].any():
                is_point = (lower == upper)[:, rule.parents].all(axis=1)
                is_empty |= is_point & np.isnan(moves.recomputed(rows, lower)[:, rule.column])
        return parts.take(~is_empty)

    @cached_property
    def _nearest(self) -> Floats:
        return np.where(self.moves.follows, self.rows, np.clip(self.rows, self.lower, self.upper))

    @cached_property
    def _spent(self) -> Mask:
        """The cells that change throughout their box."""
        return np.asarray(self._nearest != self.rows)

    @cached_property
    def _shares_left(self) -> Floats:
        """The share of the radius's p-th power that the move to the box leaves, rounded up."""
        moves = self.moves
        if moves.norm.is_separable or moves.radius == 0:
            return np.ones(len(self))
        used = (moves.distances(self.rows, self._nearest) / moves.radius) ** moves.norm.order
        return np.asarray(1 + PROOF_ROUNDING - used)

    @property
    def _radii_left(self) -> Floats:
        """A box lies on the far side of its centre, so the powers of the two moves add up at least."""
        return np.asarray(self.moves.radius * self._shares_left ** (1 / self.moves.norm.order))

    @cached_property
    def _widths(self) -> Floats:
        lower, upper = self.moves.box(self.rows)
        return upper - lower

    @cached_property
    def _enclosure(self) -> tuple[Floats, Floats, Mask]:
        """The ends of all cells, and the cells that have none."""
        lower, upper = self.lower.copy(), self.upper.copy()
        may_blank = self.moves.enclose_derived(self.rows, lower, upper) & self.moves.may_blank
        return lower, upper, may_blank | ~np.isfinite(upper - lower)
