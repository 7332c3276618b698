"""A threat on plain arrays: which changes are allowed, and what encloses them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from certify._core.arrays import Box, Floats, Indices, Mask
from certify_kernels import Metric
from certify_kernels.rule import Rule

from .ball import Ball
from .norms import Norm

_LARGEST = float(np.finfo(np.float64).max)


@dataclass(frozen=True, eq=False, kw_only=True)
class Moves:
    """What the attacker may do to the rows of one table. Each array has one entry per column.

    The methods take float64 rows, with NaN for a missing cell and codes for categories. A change in a column
    is |a - b| in float64, divided by its budget, and the norm of the changes is at most the radius. Any real
    value will do, also in a column of whole numbers. Outside the free columns a missing cell stays missing,
    and a present one present.
    """

    radius: float
    norm: Norm
    budgets: Floats
    """0 for a fixed column, and inf for a free one. A category is one or the other."""
    low: Floats
    high: Floats
    """With `low`, the closed box that holds every row, up to rounding. Its open ends are infinite."""
    n_categories: Indices
    """0 for a number. A free category may take each code below this."""
    may_blank: Mask
    """The free columns in which the attacker may also leave the cell missing."""

    @classmethod
    def of(cls, radius: float, norm: Norm, budgets: Floats, bounds: Box | None = None) -> Self:
        """Build the moves on a table of numbers with no missing cell."""
        low, high = (np.broadcast_to(end, budgets.shape) for end in bounds or (-np.inf, np.inf))
        return cls(
            radius=radius,
            norm=norm,
            budgets=budgets,
            low=low,
            high=high,
            n_categories=np.broadcast_to(np.int64(0), budgets.shape),
            may_blank=np.broadcast_to(False, budgets.shape),
        )

    @property
    def n_columns(self) -> int:
        return len(self.budgets)

    @cached_property
    def fixed(self) -> Mask:
        return np.asarray(self.budgets == 0)

    @cached_property
    def free(self) -> Mask:
        return np.isinf(self.budgets)

    @cached_property
    def budgeted(self) -> Mask:
        """The columns that are neither fixed nor free."""
        return ~(self.fixed | self.free)

    @property
    def unbounded(self) -> Mask:
        """The free numbers that have an open end."""
        return np.asarray(self.free & (self.n_categories == 0) & (np.isinf(self.low) | np.isinf(self.high)))

    @property
    def can_move(self) -> bool:
        """Whether any column may change. A free one may at radius 0 too."""
        return bool(self.free.any() or (self.radius > 0 and self.budgeted.any()))

    @cached_property
    def bounds(self) -> Box | None:
        """The ends `low` and `high`, or None if all of them are open."""
        is_open = np.isinf(self.low).all() and np.isinf(self.high).all()
        return None if is_open else (self.low, self.high)

    @cached_property
    def half_widths(self) -> Floats:
        """How far each column with a budget moves if it moves alone, and 0 for the other columns."""
        return np.asarray(self.norm.length_of(self.radius) * np.where(self.budgeted, self.budgets, 0))

    @cached_property
    def _largest_changes(self) -> Floats:
        """`half_widths` to the last bit, with inf for the free columns."""
        changes = np.where(self.free, np.inf, 0)
        changes[self.budgeted] = _largest_change(self.radius, self.budgets[self.budgeted])
        return changes

    @property
    def unit_costs(self) -> Floats:
        """The share of the radius that a change of 1 uses up in each column with a budget.

        It is 0 in the other columns, and in all of them if the box alone is the limit.
        """
        costs = np.zeros(self.n_columns)
        if not self.norm.is_separable and self.radius > 0:
            costs[self.budgeted] = 1 / self.budgets[self.budgeted] / self.radius
        return costs

    def with_radius(self, radius: float) -> Self:
        return replace(self, radius=radius)

    def with_bounds(self, bounds: Box | None) -> Self:
        low, high = (np.broadcast_to(end, self.budgets.shape) for end in bounds or (-np.inf, np.inf))
        return replace(self, low=low, high=high)

    def scaled(self, spreads: Floats | None) -> Self:
        """Convert budgets that are shares of these spreads to the columns' own units."""
        return self if spreads is None else replace(self, budgets=self.budgets * spreads)

    def take(self, columns: Indices) -> Self:
        """Return the moves on these columns, in this order. Each -1 gives a fixed number with no bounds."""
        is_new = columns < 0
        return replace(
            self,
            budgets=np.where(is_new, 0, self.budgets[columns]),
            low=np.where(is_new, -np.inf, self.low[columns]),
            high=np.where(is_new, np.inf, self.high[columns]),
            n_categories=np.where(is_new, 0, self.n_categories[columns]),
            may_blank=self.may_blank[columns] & ~is_new,
        )

    def ball(self, *, keyed: bool = False) -> Ball:
        """Return the ball over the columns with a budget. With `keyed`, a key for the others follows them."""
        budgets = self.budgets[self.budgeted]
        units = None if (budgets == 1).all() else tuple(budgets.tolist())
        return Ball(Metric(self.norm.name, units, keyed), self.radius)

    def bounds_around(self, rows: Floats) -> Box:
        """Stretch the bounds, cell by cell, to hold a row that rounding has put just outside them."""
        return np.fmin(self.low, rows), np.fmax(self.high, rows)

    def box(self, rows: Floats) -> Box:
        """Find the least and the greatest value that each cell can take, to the last bit, if it alone moves.

        Both are NaN for a cell that must stay missing. A free number without bounds has infinite ends.
        """
        lower, upper, moving = rows.copy(), rows.copy(), self.budgeted
        change = self._largest_changes[moving]
        lower[:, moving] = -_furthest_above(-rows[:, moving], change)
        upper[:, moving] = _furthest_above(rows[:, moving], change)
        lower[:, self.free] = np.where(self.n_categories > 0, 0, -np.inf)[self.free]
        upper[:, self.free] = np.where(self.n_categories > 0, self.n_categories - 1, np.inf)[self.free]
        low, high = self.bounds_around(rows)
        return np.maximum(lower, low), np.minimum(upper, high)

    def room(self, rows: Floats) -> tuple[Floats, Floats]:
        """Find how far down and how far up each cell can go within its budget."""
        lower, upper = self.box(rows)
        can_move = self.budgeted & ~np.isnan(rows)
        return np.where(can_move, rows - lower, 0), np.where(can_move, upper - rows, 0)

    def distances(self, rows: Floats, examples: Floats) -> Floats:
        """Measure the radius that each example needs in the columns with a budget, by the kernels' rule."""
        if not self.budgeted.any():
            return np.zeros(len(rows))
        with np.errstate(over="ignore"):
            changes = examples - rows if self.budgeted.all() else (examples - rows)[:, self.budgeted]
        changes[np.isnan(changes)] = 0
        return Rule.of(self.ball().metric).distances(changes, np.zeros(1))

    def allows(self, rows: Floats, examples: Floats) -> Mask:
        """Tell whether each example may stand in for its row. Every attack is judged by this."""
        with np.errstate(over="ignore"):
            changes = examples - rows
        # These tests put each cell in its `box`, at a small part of the cost of finding that.
        is_allowed = (np.abs(changes, out=changes) <= self._largest_changes) | self.free
        is_allowed &= np.isfinite(examples)
        if self.bounds is not None:
            is_allowed &= (examples >= self.low) | (examples >= rows)
            is_allowed &= (examples <= self.high) | (examples <= rows)
        if (categories := np.flatnonzero(self.n_categories)).size:
            codes = examples[:, categories]
            is_listed = (codes >= 0) & (codes < self.n_categories[categories])
            is_allowed[:, categories] &= (codes == np.floor(codes)) & (is_listed | ~self.free[categories])
        if (is_missing := np.isnan(examples)).any():
            is_allowed |= is_missing & (np.isnan(rows) | self.may_blank)
        in_box = np.asarray(is_allowed.all(axis=1))
        return in_box if self.norm.is_separable else in_box & (self.distances(rows, examples) <= self.radius)

    def pulled_in(self, rows: Floats, examples: Floats) -> Floats:
        """Clip the examples to the box, then draw them towards their rows until they are allowed."""
        lower, upper = self.box(rows)
        clipped = np.where(np.isnan(examples) & self.may_blank, np.nan, np.clip(examples, lower, upper))
        moving, slack = np.flatnonzero(self.budgeted), 2.0**-50
        while (outside := np.flatnonzero((needed := self.distances(rows, clipped)) > self.radius)).size:
            cells, share = (outside[:, None], moving), self.radius / needed[outside, None] * max(0, 1 - slack)
            clipped[cells] = rows[cells] + (clipped[cells] - rows[cells]) * share
            slack *= 16
        return clipped

    def worst_step(self, slopes: Floats, down: Floats, up: Floats) -> tuple[Floats, Floats]:
        """Find for each row the allowed step that lowers `slopes @ step` the most, and a bound on that fall.

        `down` and `up` come from `room`. Each gain is split into a part that the ball limits, by the dual
        norm, and a part that the box limits. Any split gives a bound. So an error in finding the best one, at
        which the bound equals the fall of the step, cannot make it false.
        """
        room = np.where(slopes > 0, down, up)
        if self.norm.is_separable or self.radius == 0:
            return -np.sign(slopes) * room, (np.abs(slopes) * room).sum(axis=1)
        # In these units the ball has radius 1, and no square overflows.
        units = np.where(self.budgeted, self.half_widths, 1)
        gains, room = np.abs(slopes) * units * (room > 0), room / units
        scale = np.maximum(gains.max(axis=1, keepdims=True), np.finfo(np.float64).tiny)
        gains /= scale
        step, in_ball = self.norm.best_step(gains, room)
        fall = self.norm.dual_lengths(in_ball) + ((gains - in_ball) * room).sum(axis=1)
        return -np.sign(slopes) * step * units, fall * scale[:, 0]


def _largest_change(radius: float, budgets: Floats) -> Floats:
    """Find the largest float that, divided by the budget, rounds to at most the radius."""
    with np.errstate(over="ignore"):
        change = np.minimum(radius * budgets, _LARGEST / 2)
        if radius == 0:
            return change
        while (too_far := change / budgets > radius).any():
            change[too_far] = np.nextafter(change[too_far], 0)
        while (fits := (np.nextafter(change, np.inf) / budgets <= radius) & (change < _LARGEST / 2)).any():
            change[fits] = np.nextafter(change[fits], np.inf)
    return change


def _furthest_above(values: Floats, change: Floats) -> Floats:
    """Find the largest float whose difference from the value rounds to at most `change`."""
    with np.errstate(over="ignore"):
        # Near zero a vast number of floats round to one difference, so start from where that rounding ends.
        end = values + change + np.spacing(change) / 2
        while (too_far := end - values > change).any():
            end[too_far] = np.nextafter(end[too_far], -np.inf)
        while (fits := np.nextafter(end, np.inf) - values <= change).any():
            end[fits] = np.nextafter(end[fits], np.inf)
    return end
