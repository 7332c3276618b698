"""Drawing allowed points: random ones for the black-box attack, and extreme ones to test a proof."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from certify._core.arrays import Box, Floats, Indices, Mask

from .moves import Moves, differs, shares_of
from .rounding import on_allowed_values

_REACH_OF_FREE = (0.5, 0.5, 2.0, 1000.0)
"""How far from the middle of its values a free number is tried, in units of their range."""
_FARTHEST = 1e30
_SHARE_OF_BLANKS = 0.2
_SHARE_UNCHANGED = 0.2


@dataclass(frozen=True)
class ColumnRanges:
    """The least and the greatest value of each column among the rows."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, rows: Floats, moves: Moves) -> "ColumnRanges":
        inside = np.clip(0, moves.low, moves.high)
        low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
        return cls(np.where(np.isnan(low), inside, low), np.where(np.isnan(high), inside, high))

    @property
    def widths(self) -> Floats:
        return np.where(self.high > self.low, self.high - self.low, 1)

    def coordinates(self, rows: Floats, moves: Moves) -> Floats:
        """Place the rows so that near ones are, roughly, those that a small move joins.

        Rounding the coordinates to float32 keeps their squares in range.
        """
        columns = moves.budgeted if moves.budgeted.any() else moves.free
        units = np.where(moves.budgeted, moves.budgets, self.widths)
        scaled = np.nan_to_num(((rows - self.low) / units)[:, columns])
        return np.ascontiguousarray(scaled.clip(-_FARTHEST, _FARTHEST).astype(np.float32), np.float64)


class RandomMoves:
    """Random changes to rows, for an attack that sees only a model's answers.

    Points have the shape (rows, walkers, columns). All rows share each random draw, so what is found for a
    row does not depend on which others are in its batch.
    """

    def __init__(
        self, rows: Floats, moves: Moves, ranges: ColumnRanges, n_walkers: int, seed: list[int]
    ) -> None:
        self.rows, self._moves, self._ranges = rows[:, None], moves, ranges
        self._rng, self._shape = np.random.default_rng(seed), (n_walkers, rows.shape[1])
        self._lower, self._upper = (end[:, None] for end in moves.box(rows))
        self._budgeted, self._free = moves.budgeted, np.flatnonzero(moves.free & ~moves.follows)
        self._reach, self._is_box = moves.half_widths, moves.norm.is_separable
        self._units = np.where(self._reach > 0, self._reach, np.inf)
        self._has_rules = moves.has_rules
        self._fall, self._rise = moves.norm.length_of(moves.radius) * np.where(moves.budgeted, moves.sides, 0)

    def keep(self, kept: Mask) -> None:
        """Drop all rows but these."""
        self.rows, self._lower, self._upper = self.rows[kept], self._lower[kept], self._upper[kept]

    def inside(self, points: Floats) -> Floats:
        """Return points near these that are allowed, up to rounding."""
        if self._has_rules:
            draws = self._rng.random(self._shape)[: points.shape[1]]
            rows, draws, *box = (_flat(part, points) for part in (self.rows, draws, self._lower, self._upper))
            wanted = np.where(np.isnan(points) & ~self._moves.may_blank, self.rows, points).reshape(
                rows.shape
            )
            return _obeying(self._moves, rows, wanted, (box[0], box[1]), draws).reshape(points.shape)
        clipped = np.minimum(np.maximum(points, self._lower), self._upper)
        clipped = np.where(np.isnan(points) & ~self._moves.may_blank, self.rows, clipped)
        if self._is_box:
            return clipped
        steps = self._steps(clipped)
        lengths = self._lengths(steps) * (1 + 1e-9)
        return np.where((lengths > 1) & (steps != 0), self.rows + steps / np.maximum(lengths, 1), clipped)

    def stretched(self, points: Floats) -> Floats:
        """Go as far as the ball allows in the direction of each point. In a box, go to a corner."""
        steps = self._steps(points)
        if self._has_rules and not self._is_box:  # No length is spent on changes that the rules take back.
            steps = self._steps(self.inside(points))
        steps = np.sign(steps) * self._reach if self._is_box else steps
        steps = steps / np.maximum(self._lengths(steps), 1e-100)
        return self.inside(np.where(self._budgeted, self.rows + steps, points))

    def excess(self, points: Floats, allowed: Floats) -> Floats:
        """Measure how far the points are outside, given their `inside`. A wrong fixed cell counts 1."""
        is_other, gaps = differs(points, allowed), np.abs(points - allowed) / self._units
        is_wrong: Any = is_other & ~(gaps > 0)
        if self._moves.derived:  # These cells only repeat the gaps of their parents.
            is_wrong = is_wrong * np.where(self._moves.follows, 1e-9, 1)
        if self._is_box:
            return np.asarray(np.where(gaps > 0, gaps, is_wrong).sum(axis=2))
        beyond = np.maximum(self._lengths(self._steps(points))[..., 0] - 1, 1e-9 * is_other.any(axis=2))
        if self._has_rules:
            beyond += np.where(gaps > 0, gaps, 0).sum(axis=2)
        return np.asarray(beyond + is_wrong.sum(axis=2))

    def corners(self, times: float = 1) -> Floats:
        """Draw corners of the ball. Those of a ball `times` as large stay within the columns' ranges."""
        steps = self._random_steps(np.ones(self._shape, bool) if self._moves.norm.order > 1 else self._some())
        points = self._with_free(self.rows + times * steps, np.ones(self._shape, bool))
        low, high = np.fmin(self._lower, self._ranges.low), np.fmax(self._upper, self._ranges.high)
        return self.inside(points) if times == 1 else self._realistic(np.clip(points, low, high))

    def redrawn(self, points: Floats) -> Floats:
        """Draw anew from one coordinate to all, each at an end of its range or anywhere in it."""
        chosen, n_walkers = self._some(), self._shape[0]
        shares = np.where(self._coin(), 1, self._rng.random(self._shape) * self._rng.random((n_walkers, 1)))
        steps = self._random_steps(chosen) * shares
        if self._is_box:
            return self._with_free(np.where(chosen & self._budgeted, self.rows + steps, points), chosen)
        return self._with_free(points + steps * self._rng.random((n_walkers, 1)), chosen)

    def crossed(self, points: Floats) -> Floats:
        """Give each point some coordinates of another. Models have most detail where the rows lie."""
        others = points[:, self._rng.permutation(self._shape[0])]
        return np.where(self._rng.random(self._shape) < self._rng.random((self._shape[0], 1)), others, points)

    def jittered(self, points: Floats) -> Floats:
        """Add a small random step to each point."""
        sizes = self._rng.random((self._shape[0], 1)) * self._rng.random(self._shape)
        return np.asarray(points + self._random_steps(self._some()) * sizes)

    def nearer(self, points: Floats, allowed: Floats) -> Floats:
        """Move points that lie outside towards the ball, in some coordinates or in all."""
        shares = np.where(self._coin(), 1, 2 ** -self._rng.uniform(0, 6, (self._shape[0], 1)))
        if not self._is_box:  # What one column gives back, the others can use.
            allowed = np.where(self._budgeted, self.rows, allowed)
        between = points + shares * (allowed - points)
        # A fixed number may be a code, and then the model knows nothing between two of them.
        moved = np.where(self._budgeted & ~np.isnan(between), between, allowed)
        moved = np.where(self._some(), moved, points)
        # A move along the boundary makes room for the next step.
        shaken, is_inside = self.redrawn(moved), (points == allowed) | (not self._is_box)
        shaken = np.clip(shaken, np.fmin(self._lower, points), np.fmax(self._upper, points))
        return self._realistic(np.where(is_inside & self._coin() & ~self._moves.fixed, shaken, moved))

    def _realistic(self, points: Floats) -> Floats:
        """Make points outside the ball obey whole steps and formulas, so that they are only too far."""
        if not self._has_rules:
            return points
        rows = _flat(self.rows, points)
        whole = np.where(self._moves.whole, np.rint(points), points).reshape(rows.shape)
        recomputed = self._moves.recomputed(rows, whole)
        return np.where(np.isnan(recomputed) & ~self._moves.may_blank, whole, recomputed).reshape(
            points.shape
        )

    def _steps(self, points: Floats) -> Floats:
        steps = points - self.rows
        return np.where(self._budgeted & ~np.isnan(steps), steps, 0)

    def _lengths(self, steps: Floats) -> Floats:
        if self._moves.one_way is None:
            return self._moves.norm.lengths(steps / self._units)[..., None]
        sides = np.where(steps < 0, self._fall, self._rise)
        return self._moves.norm.lengths(steps / np.where(sides > 0, sides, self._units))[..., None]

    def _coin(self) -> Mask:
        return self._rng.random((self._shape[0], 1)) < 0.5

    def _some(self) -> Mask:
        """Choose columns, at least one of which can move.

        Each order of magnitude of their number is equally likely.
        """
        movable = np.flatnonzero(~self._moves.fixed & ~self._moves.follows)
        shares = (2.0 * len(movable)) ** -self._rng.random((self._shape[0], 1))
        chosen = self._rng.random(self._shape) < shares
        chosen[np.arange(len(chosen)), self._rng.choice(movable, len(chosen))] = True
        return chosen

    def _random_steps(self, chosen: Mask) -> Floats:
        steps = np.where(self._rng.random(self._shape) < 0.5, -self._fall, self._rise) * chosen
        if not self._is_box:
            sizes = self._rng.exponential(size=self._shape)
            steps = steps * sizes * self._moves.best_columns(sizes * (steps != 0))
        return np.asarray(steps / np.maximum(self._lengths(steps), 1e-100))

    def _with_free(self, points: Floats, chosen: Mask) -> Floats:
        """Draw new values for the chosen free cells."""
        if not len(free := self._free):
            return points
        moves, shape = self._moves, (self._shape[0], len(free))
        middle, spread = (self._ranges.low + self._ranges.high)[free] / 2, self._ranges.widths[free]
        numbers = middle + spread * self._rng.choice(_REACH_OF_FREE, shape) * self._rng.uniform(-1, 1, shape)
        codes = np.floor(self._rng.random(shape) * moves.n_categories[free])
        values = np.where(moves.n_categories[free], codes, numbers.clip(moves.low[free], moves.high[free]))
        values[moves.may_blank[free] & (self._rng.random(shape) < 0.15)] = np.nan
        for column, choices in moves.choices.items():
            values[:, np.searchsorted(free, column)] = self._rng.choice(choices, len(values))
        if self._has_rules:  # Staying as it is may be no value that a draw can give, and it costs no change.
            values = np.where(self._rng.random(shape) < _SHARE_UNCHANGED, self.rows[:, :, free], values)
        points[:, :, free] = np.where(chosen[:, free], values, points[:, :, free])
        return points


class ExtremePoints:
    """The allowed points at which a wrong proof is most likely to fail: corners, and zeros."""

    def __init__(self, rows: Floats, moves: Moves) -> None:
        low, high = np.nan_to_num([np.fmin.reduce(rows), np.fmax.reduce(rows)])
        self._moves, self._far = moves, (2 * low - high - 1, 2 * high - low + 1)

    def box(self, rows: Floats) -> Box:
        """Return `Moves.box`, in which a free number without an end stops well beyond all the rows."""
        (lower, upper), (low, high) = self._moves.box(rows), self._far
        lower = np.where(lower < -_FARTHEST, np.fmin(low, rows), lower)
        return lower, np.where(upper > _FARTHEST, np.fmax(high, rows), upper)

    def corners(self, draws: Floats, lower: Floats, upper: Floats) -> Floats:
        """Pick corners of the box. Each draw, from 0 to 1, chooses an end, a category or a blank."""
        moves, corners = self._moves, np.where(draws < 0.5, lower, upper)
        if moves.free.any():
            codes = np.minimum(np.floor(draws * moves.n_categories), upper)
            corners = np.where(moves.free & (moves.n_categories > 0), codes, corners)
            corners[moves.may_blank & (draws * 1024 % 1 < _SHARE_OF_BLANKS)] = np.nan
        for column, choices in moves.choices.items():
            corners[:, column] = choices[
                np.minimum(draws[:, column] * len(choices), len(choices) - 1).astype(int)
            ]
        return corners

    def obeying(self, rows: Floats, points: Floats, draws: Floats) -> Floats:
        """Make points of the rows' boxes obey the rules. Of too many changes, the draws choose which stay."""
        if not self._moves.has_rules:
            return points
        # The draws' first digits have chosen the corner, so later ones choose the columns.
        return _obeying(self._moves, rows, points, self._moves.box(rows), draws * 2**20 % 1)

    def around(self, rows: Floats, tightest: Floats, draws: Floats) -> tuple[Indices, Floats]:
        """List up to five allowed points for each row, with the row that each belongs to.

        They are the point `tightest`, two corners that `draws` choose, and points with cells set to 0.
        """
        moves, box = self._moves, self.box(rows)
        tightest = moves.pulled_in(rows, np.clip(tightest, -_FARTHEST, _FARTHEST))
        first, second = self.corners(draws, *box), self.corners(1 - draws, *box)
        has_zero = (box[0] <= 0) & (box[1] >= 0) & (moves.n_categories == 0) & ~moves.follows
        if moves.norm.is_separable:
            points = [tightest, first, second, np.where(has_zero, 0, rows), np.where(has_zero, 0, tightest)]
            is_new = [(tightest != rows), True, True, has_zero & (rows != 0), has_zero & (tightest != 0)]
        else:  # The second corner is one of the ball's own, on an axis.
            axis = np.where(moves.budgeted & ~np.isnan(rows), draws, -1).argmax(axis=1)
            second = np.where(moves.free | (np.arange(rows.shape[1]) == axis[:, None]), second, rows)
            first, zeros = moves.pulled_in(rows, first), self._affordable_zeros(rows, has_zero)
            points = [tightest, first, second, np.where(zeros, 0, rows)]
            is_new = [(tightest != rows), True, True, zeros & (rows != 0)]
        if moves.has_rules:
            points = [
                self.obeying(rows, each, 1 - draws if at % 2 else draws) for at, each in enumerate(points)
            ]
        owners = [np.flatnonzero(np.broadcast_to(cells, rows.shape).any(axis=1)) for cells in is_new]
        kept = [each[chosen] for each, chosen in zip(points, owners, strict=True)]
        return np.concatenate(owners), np.concatenate(kept)

    def _affordable_zeros(self, rows: Floats, has_zero: Mask) -> Mask:
        """Mark as many cells as one move in the ball can set to 0."""
        moves, has_zero = self._moves, has_zero & (rows != 0)
        if not has_zero.any() or moves.radius == 0:
            return np.asarray(has_zero)
        units = np.where(moves.budgeted, moves.budgets, 1)
        shares = np.where(has_zero & moves.budgeted, np.abs(rows), 0) / units
        order = np.argsort(shares, axis=1)
        used = (np.take_along_axis(shares / moves.radius, order, 1) ** moves.norm.order).cumsum(axis=1)
        fits = np.empty_like(has_zero)
        np.put_along_axis(fits, order, used <= 1, 1)
        return np.asarray(has_zero & fits)


def _obeying(moves: Moves, rows: Floats, points: Floats, box: Box, draws: Floats) -> Floats:
    """Return allowed points near these.

    Of too many changes the large ones tend to stay, and the draws decide the rest, since at a corner all are
    equally large.
    """
    wanted = on_allowed_values(moves, rows, points, box)
    if moves.max_changes is not None:
        shares = shares_of(np.nan_to_num(wanted - rows), moves.reach)
        # A free column counts as much as the largest other change, so that neither kind always wins.
        sizes = np.where(moves.free, shares.max(axis=1, keepdims=True).clip(min=1e-9), shares) * (1 + draws)
        wanted = np.where(moves.best_columns(np.where(moves.changed(rows, wanted), sizes, -1)), wanted, rows)
    return moves.pulled_in(rows, wanted, box)


def _flat(part: Floats, points: Floats) -> Floats:
    """Repeat an array for each row and walker of the points, and give each of those a line."""
    return np.broadcast_to(part, points.shape).reshape(-1, points.shape[2])
