"""Parts of the rows' allowed sets, for a proof that splits them: boxes in which the formulas are enclosed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from certify._core.arrays import Floats, Indices, Mask

from .moves import Moves

_LARGEST = float(np.finfo(np.float64).max)
_ROUNDING = 1e-9
"""It covers the rounding of a norm over a million columns."""


@dataclass(frozen=True, eq=False)
class Parts:
    """Boxes, each of which stands for the allowed points of one row that lie in it."""

    moves: Moves
    owners: Indices
    """The number of each part's row, among those that were given to `around`."""
    rows: Floats
    lower: Floats
    upper: Floats
    """Both ends are NaN for a cell that must be blank."""
    may_blank: Mask

    @classmethod
    def around(cls, moves: Moves, rows: Floats) -> Self:
        """Return one part for each row, which holds all that it can become."""
        whole = cls(moves, np.arange(len(rows)), rows, *moves.box(rows), np.isnan(rows) | moves.may_blank)
        return whole._enclosed() if moves.derived else whole

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, chosen: Any) -> Self:
        arrays = self.owners, self.rows, self.lower, self.upper, self.may_blank
        return type(self)(self.moves, *(array[chosen] for array in arrays))

    @cached_property
    def holds_row(self) -> Mask:
        """The cells that may keep the row's own value."""
        is_inside = (self.rows >= self.lower) & (self.rows <= self.upper)
        return np.asarray(is_inside | (np.isnan(self.rows) & self.may_blank))

    @cached_property
    def is_open(self) -> Mask:
        """The cells that can take more than one value."""
        return np.asarray((self.lower < self.upper) | (self.may_blank & ~np.isnan(self.lower)))

    @property
    def is_counted(self) -> Mask:
        """The cells of which a change would be one more towards `max_changes`."""
        return np.asarray(self.holds_row & ~self.moves.follows)

    @property
    def changes_left(self) -> Indices | None:
        if self.moves.max_changes is None:
            return None
        return np.asarray(self.moves.max_changes - (~self.holds_row & ~self.moves.follows).sum(axis=1))

    def worst_step(self, slopes: Floats, most_changes: int | None) -> tuple[Floats, Floats]:
        """Do what `Moves.worst_step` does, within each part and with so many further changes.

        A cell that must change is given its whole range, and is charged for the nearest value only.
        """
        moves, (down, up), has_left = (
            replace(self.moves, max_changes=most_changes),
            self._room,
            self._has_left,
        )
        if not has_left.any():
            return moves.worst_step(slopes, down, up)
        forced = np.where(has_left, np.where(slopes > 0, self.lower, self.upper) - self.rows, 0)
        most = least = np.ones((len(self), 1))
        if not moves.norm.is_separable:
            used = (self._distances[:, None] / moves.radius) ** moves.norm.order
            most, least = (
                (1 - used + by).clip(0) ** (1 / moves.norm.order) for by in (_ROUNDING, -_ROUNDING)
            )
        step, fall = moves.worst_step(slopes, down / most, up / most)
        return forced + step * least, fall * most[:, 0] - (slopes * forced).sum(axis=1)

    def longest_steps(self) -> Floats:
        """Find how far from the row each cell with a budget can lie."""
        steps = np.maximum(self.rows - self.lower, self.upper - self.rows)
        return np.where(self.moves.budgeted & ~np.isnan(steps), steps, 0)

    def pinned(self, points: Floats, columns: Indices) -> Self:
        """Give these columns the values of allowed points, and leave the others as they are."""
        lower, upper, may_blank = self.lower.copy(), self.upper.copy(), self.may_blank.copy()
        lower[:, columns] = upper[:, columns] = points[:, columns]
        may_blank[:, columns] = np.isnan(points[:, columns])
        return replace(self, lower=lower, upper=upper, may_blank=may_blank)._settled()

    def split(self, columns: Indices) -> Self:
        """Cut each part along an open column of its own. Pieces with no allowed point are left out.

        A blank is set apart first, then the row's own value, and after that the range is halved.
        """
        moves, cells = self.moves, (np.arange(len(self)), columns)
        low, high, has_blank = self.lower[cells], self.upper[cells], self.may_blank[cells]
        is_discrete, at_own = (moves.whole | (moves.n_categories > 0))[columns], self.holds_row[cells]
        cut = np.where(
            at_own, self.rows[cells], np.where(is_discrete, np.floor(mid := _middle(low, high)), mid)
        )
        with np.errstate(over="ignore"):
            before = np.minimum(np.nextafter(cut, -np.inf), cut - is_discrete)
            after = np.maximum(np.nextafter(cut, np.inf), cut + is_discrete)
        nothing, pieces = np.full(len(self), np.nan), self[np.tile(cells[0], 3)]
        lows = [low, np.where(has_blank | ~at_own, nothing, cut), np.where(has_blank, nothing, after)]
        highs = [np.where(has_blank, high, np.where(at_own, before, cut)), lows[1], high]
        low, high, columns = np.concatenate(lows), np.concatenate(highs), np.tile(columns, 3)
        is_blank = np.concatenate([np.zeros_like(has_blank), has_blank, np.zeros_like(has_blank)])
        cells = np.arange(len(pieces)), columns
        for column, values in moves.choices.items():
            own, choices = pieces.rows[:, column], np.concatenate([[-np.inf], np.sort(values), [np.inf]])
            at = (columns == column) & ~np.isnan(low) & ~((low <= own) & (own <= high))
            low[at] = choices[np.searchsorted(choices, low[at])]
            high[at] = choices[np.searchsorted(choices, high[at], "right") - 1]
        pieces.lower[cells], pieces.upper[cells], pieces.may_blank[cells] = low, high, is_blank
        return pieces[is_blank | ((low <= high) & (low < np.inf) & (high > -np.inf))]._settled()

    def effects(self, columns: Indices) -> Floats:
        """Measure, for each of these columns, the shares of the derived cells' ranges that are due to it."""
        effects, follows = np.zeros((len(self), len(columns))), self.moves.follows
        with np.errstate(all="ignore"):
            widths = (self.upper - self.lower)[:, follows]
            for at in np.flatnonzero(np.isin(columns, self.moves.parents)):
                lower, upper, column = self.lower.copy(), self.upper.copy(), columns[at]
                lower[:, column] = upper[:, column] = _middle(lower[:, column], upper[:, column])
                narrower = replace(self, lower=lower, upper=upper)._enclosed()
                shares = 1 - (narrower.upper - narrower.lower)[:, follows] / widths
                effects[:, at] = np.nan_to_num(shares).clip(0, 1).sum(axis=1)
        return effects

    @cached_property
    def _has_left(self) -> Mask:
        return np.asarray(self.moves.budgeted & ~self.holds_row)

    @cached_property
    def _room(self) -> tuple[Floats, Floats]:
        can_move = self.moves.budgeted & ~np.isnan(self.rows) & ~self._has_left
        return np.where(can_move, self.rows - self.lower, 0), np.where(can_move, self.upper - self.rows, 0)

    @cached_property
    def _distances(self) -> Floats:
        return self.moves.distances(self.rows, np.clip(self.rows, self.lower, self.upper))

    def _settled(self) -> Self:
        """Apply the rules to narrowed parts, and leave out those in which they allow no point."""
        parts, left = self, self.changes_left
        if left is not None:
            stays = self.is_counted & (left == 0)[:, None]
            lower, upper = np.where(stays, self.rows, self.lower), np.where(stays, self.rows, self.upper)
            may_blank = np.where(stays, np.isnan(self.rows), self.may_blank)
            parts = replace(self, lower=lower, upper=upper, may_blank=may_blank)[left >= 0]
        if not self.moves.norm.is_separable:
            parts = parts[parts._distances <= self.moves.radius]
        parts = parts._enclosed()
        return parts[(parts.may_blank | ~np.isnan(parts.lower)).all(axis=1)]

    def _enclosed(self) -> Self:
        """Bound each derived cell over its parents' box. Where it can have no value, both ends are NaN."""
        moves, holds_row = self.moves, self.holds_row.copy()
        lower, upper, may_blank = self.lower.copy(), self.upper.copy(), self.may_blank.copy()
        for rule in moves.derived:
            at, parents, own = rule.column, list(rule.parents), self.rows[:, rule.column]
            least, most = moves.numbers(lower), moves.numbers(upper)
            low, high, may_fail = rule.enclosure(least, most)
            is_point = (least[:, parents] == most[:, parents]).all(axis=1)
            fails = is_point & np.isnan(rule.values(least))
            holds_row[:, at] = holds_row[:, parents].all(axis=1)
            kept = np.where(holds_row[:, at], own, np.nan)
            lower[:, at] = np.fmin(np.where(fails, np.nan, low), kept)
            upper[:, at] = np.fmax(np.where(fails, np.nan, high), kept)
            may_fail = may_fail | may_blank[:, parents].any(axis=1)
            may_blank[:, at] = may_fail & (moves.may_blank[at] | np.isnan(own))
            # A cell may be back at its own value though its parents are not, as a clipped one often is.
            holds_row[:, at] = ((own >= lower[:, at]) & (own <= upper[:, at])) | (np.isnan(own) & may_fail)
        return replace(self, lower=lower, upper=upper, may_blank=may_blank)


def _middle(low: Floats, high: Floats) -> Floats:
    """Return a finite value from `low` up to below `high`. Towards an open end, the steps grow."""
    with np.errstate(all="ignore"):
        middle = np.where(np.isinf(high), low + 3 * np.abs(low) + 1, low / 2 + high / 2)
        middle = np.where(np.isinf(low), np.where(np.isinf(high), 0, high - 3 * np.abs(high) - 1), middle)
    middle = middle.clip(-_LARGEST, _LARGEST)
    return np.where((middle >= high) | (middle < low), low, middle)
