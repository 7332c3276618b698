"""A threat on plain arrays: which changes are allowed, and what encloses them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from certify._core.arrays import Box, Floats, Indices, Mask
from certify._core.columns import Column
from certify._core.labels import spelling
from certify_kernels import Metric
from certify_kernels.rule import Rule

from .ball import Ball
from .formulas import Derived
from .norms import Norm

_LARGEST = float(np.finfo(np.float64).max)


@dataclass(frozen=True, eq=False, kw_only=True)
class Moves:
    """What the attacker may do to the rows of one table. Each array has one entry per column.

    The methods take float64 rows, with NaN for a missing cell and codes for categories. A change in a column
    is |a - b| in float64, divided by its budget, and the norm of the changes is at most the radius. Outside
    the free columns a missing cell stays missing, and a present one present.

    The rules, from `one_way` on, only narrow what the fields before them allow. So a proof that ignores a
    rule is loose and never false, and `allows` rejects an attack that ignores one.
    """

    radius: float
    norm: Norm
    budgets: Floats
    """0 for a fixed column, and inf for a free one, also one with choices or a formula."""
    low: Floats
    high: Floats
    """With `low`, the closed box that holds every row, up to rounding. Its open ends are infinite."""
    n_categories: Indices
    """0 for a number. A free category may take each code below this."""
    may_blank: Mask
    """The free columns in which the attacker may also leave the cell missing."""
    one_way: Floats | None = None
    """The budgets for a fall and for a rise, as two lines, if any differ. `budgets` has the greater."""
    whole: Mask
    """The columns that hold whole numbers, and must keep doing so."""
    max_changes: int | None = None
    choices: Mapping[int, Floats] = field(default_factory=dict)
    """The values that these columns may be changed to, coded as the rows are."""
    listed: Mapping[int, tuple[Any, ...]] = field(default_factory=dict)
    """The same values as the user wrote them, for `recoded`."""
    derived: tuple[Derived, ...] = ()
    """Each comes after those that it reads. Where a formula has no finite value, its cell is blank."""
    levels: Mapping[int, Floats] = field(default_factory=dict)
    """For a column of numbers that the rows hold as codes, the number of each code."""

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
            whole=np.broadcast_to(False, budgets.shape),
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

    @cached_property
    def follows(self) -> Mask:
        """The derived columns."""
        return np.isin(np.arange(self.n_columns), [rule.column for rule in self.derived])

    @cached_property
    def parents(self) -> Indices:
        """The columns that the attacker can change, and that some formula reads."""
        is_read = np.isin(np.arange(self.n_columns), [at for rule in self.derived for at in rule.parents])
        return np.flatnonzero(is_read & self.movable)

    @cached_property
    def has_choices(self) -> Mask:
        return np.isin(np.arange(self.n_columns), list(self.choices))

    @property
    def has_rules(self) -> bool:
        is_discrete = self.max_changes is not None or bool(self.choices) or bool(self.whole.any())
        return is_discrete or self.one_way is not None or bool(self.derived)

    @property
    def unbounded(self) -> Mask:
        """The free numbers that have an open end."""
        is_open = self.free & ~self.follows & ~self.has_choices & (self.n_categories == 0)
        return np.asarray(is_open & (np.isinf(self.low) | np.isinf(self.high)))

    @property
    def can_move(self) -> bool:
        """Whether any column may change. A free one may at radius 0 too."""
        return bool(self.movable.any()) and self.max_changes != 0

    @property
    def movable(self) -> Mask:
        """The columns that the attacker can change by himself. A budget under one whole step allows none."""
        return np.asarray((self.reach.max(axis=0) > 0) & ~self.follows)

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
    def sides(self) -> Floats:
        """The budgets for a fall and for a rise, as two lines."""
        return np.broadcast_to(self.budgets, (2, self.n_columns)) if self.one_way is None else self.one_way

    @cached_property
    def reach(self) -> Floats:
        """The largest fall and rise of each column, to the last bit, as two lines. A free one has inf."""
        changes, has_budget = np.where(np.isinf(self.sides), np.inf, 0), self.budgeted & (self.sides > 0)
        changes[has_budget] = _largest_change(self.radius, self.sides[has_budget])
        return np.where(self.whole, np.floor(changes), changes)

    @property
    def unit_costs(self) -> Floats:
        """The shares of the radius that a fall and a rise of 1 use up in each column, as two lines.

        They are 0 in a column with no budget, and in all if the box alone is the limit. A side that the box
        closes has the cost of the other.
        """
        costs, sides = np.zeros((2, self.n_columns)), np.where(self.sides > 0, self.sides, self.budgets)
        if not self.norm.is_separable and self.radius > 0:
            costs[:, self.budgeted] = 1 / sides[:, self.budgeted] / self.radius
        return costs

    def with_radius(self, radius: float) -> Self:
        return replace(self, radius=radius)

    def with_bounds(self, bounds: Box | None) -> Self:
        low, high = (np.broadcast_to(end, self.budgets.shape) for end in bounds or (-np.inf, np.inf))
        return replace(self, low=low, high=high)

    def scaled(self, spreads: Floats | None) -> Self:
        """Convert budgets that are shares of these spreads to the columns' own units."""
        if spreads is None:
            return self
        one_way = None if self.one_way is None else self.one_way * spreads
        return replace(self, budgets=self.budgets * spreads, one_way=one_way)

    def locked(self, columns: int | Indices) -> Self:
        """Return the moves of an attacker who cannot change these columns."""
        is_open = ~np.isin(np.arange(self.n_columns), columns)
        return replace(
            self,
            budgets=np.where(is_open, self.budgets, 0),
            one_way=None if self.one_way is None else np.where(is_open, self.one_way, 0),
            may_blank=self.may_blank & is_open,
            choices={place: codes for place, codes in self.choices.items() if is_open[place]},
            listed={place: values for place, values in self.listed.items() if is_open[place]},
        )

    def recoded(self, columns: Sequence[Column], levels: Mapping[int, Floats]) -> Self:
        """Follow a new coding of the rows: these columns' categories, and numbers that became codes."""
        choices = {
            place: np.searchsorted(levels[place], np.array(values, np.float64)).astype(np.float64)
            if place in levels
            else codes_of_choices(values, columns[place])
            for place, values in self.listed.items()
        }
        return replace(self, choices=choices, levels=levels)

    def take(self, columns: Indices, *, formulas: bool = False) -> Self:
        """Return the moves on these columns, in this order. Each -1 gives a fixed number with no bounds.

        A derived column becomes free, unless `formulas` are kept and its parents are taken too. If one
        becomes free, or a column is repeated, the count of changes is no longer limited.
        """
        is_new, pairs = columns < 0, list(enumerate(columns.tolist()))
        place = {old: new for new, old in pairs if old >= 0}
        wanted = [rule for rule in self.derived if rule.column in place or not formulas]
        derived = tuple(
            replace(rule, column=place[rule.column], parents=tuple(place[at] for at in rule.parents))
            for rule in wanted
            if formulas and place.keys() >= set(rule.parents)
        )
        is_counted = len(derived) == len(wanted) and len(place) == np.sum(~is_new)
        return replace(
            self,
            budgets=np.where(is_new, 0, self.budgets[columns]),
            low=np.where(is_new, -np.inf, self.low[columns]),
            high=np.where(is_new, np.inf, self.high[columns]),
            n_categories=np.where(is_new, 0, self.n_categories[columns]),
            may_blank=self.may_blank[columns] & ~is_new,
            one_way=None if self.one_way is None else np.where(is_new, 0, self.one_way[:, columns]),
            whole=self.whole[columns] & ~is_new,
            max_changes=self.max_changes if is_counted else None,
            choices={new: self.choices[old] for new, old in pairs if old in self.choices},
            listed={new: self.listed[old] for new, old in pairs if old in self.listed},
            derived=derived,
            levels={new: self.levels[old] for new, old in pairs if old in self.levels},
        )

    def ball(self, *, keyed: bool = False) -> Ball:
        """Return the enclosing ball over the columns with a budget. With `keyed`, a key follows them."""
        budgets = self.budgets[self.budgeted]
        units = None if (budgets == 1).all() else tuple(budgets.tolist())
        return Ball(Metric(self.norm.name, units, keyed), self.radius)

    def bounds_around(self, rows: Floats) -> Box:
        """Stretch the bounds, cell by cell, to hold a row that rounding has put just outside them."""
        return np.fmin(self.low, rows), np.fmax(self.high, rows)

    def box(self, rows: Floats) -> Box:
        """Find the least and the greatest value that each cell can take, to the last bit, if it alone moves.

        Both are NaN for a cell that must stay missing. A free number without bounds has infinite ends. A
        derived cell gets an enclosure of its formula over the box of the others.
        """
        lower, upper, moving = rows.copy(), rows.copy(), self.budgeted
        fall, rise = self.reach[:, moving]
        lower[:, moving] = -_furthest_above(-rows[:, moving], fall)
        upper[:, moving] = _furthest_above(rows[:, moving], rise)
        lower[:, self.free] = np.where(self.n_categories > 0, 0, -np.inf)[self.free]
        upper[:, self.free] = np.where(self.n_categories > 0, self.n_categories - 1, np.inf)[self.free]
        low, high = self.bounds_around(rows)
        lower, upper = np.maximum(lower, low), np.minimum(upper, high)
        if self.whole.any():
            lower, upper = np.where(self.whole, [np.ceil(lower), np.floor(upper)], [lower, upper])
        for column, values in self.choices.items():
            lower[:, column] = np.fmin(values.min(), rows[:, column])
            upper[:, column] = np.fmax(values.max(), rows[:, column])
        self.enclose_derived(rows, lower, upper)
        return lower, upper

    def enclose_derived(self, rows: Floats, lower: Floats, upper: Floats) -> Mask:
        """Write into the boxes the ends of each derived cell, and mark the cells in which it may be blank.

        The boxes may be any parts of the rows' own, so splitting the parents tightens the ends.
        """
        may_blank = np.zeros(rows.shape, bool)
        for rule in self.derived:
            at, parents = rule.column, list(rule.parents)
            low, high, may_fail = rule.enclosure(self.numbers(lower), self.numbers(upper))
            given = rows[:, parents]
            holds_row = ~((given < lower[:, parents]) | (given > upper[:, parents])).any(axis=1)
            own = np.where(holds_row, rows[:, at], np.nan)
            lower[:, at], upper[:, at] = np.fmin(low, own), np.fmax(high, own)
            is_set_blank = np.isnan(given) | may_blank[:, parents] | (self.may_blank & ~self.follows)[parents]
            may_blank[:, at] = may_fail | is_set_blank.any(axis=1)
        return may_blank

    def recomputed(self, rows: Floats, examples: Floats) -> Floats:
        """Give each derived cell of the examples its formula's value, or the row's if no parent changed."""
        examples = examples.copy() if self.derived else examples
        for rule in self.derived:
            has_moved = differs(rows[:, rule.parents], examples[:, rule.parents]).any(axis=1)
            values = rule.values(self.numbers(examples))
            examples[:, rule.column] = np.where(has_moved, values, rows[:, rule.column])
        return examples

    def numbers(self, rows: Floats) -> Floats:
        """Put each coded number back in place of its code."""
        rows = rows.copy() if self.levels else rows
        for column, numbers in self.levels.items():
            codes = np.nan_to_num(rows[:, column].clip(0, len(numbers) - 1), nan=-1).astype(np.int64)
            rows[:, column] = np.append(numbers, np.nan)[codes]
        return rows

    def changed(self, rows: Floats, examples: Floats) -> Mask:
        """Mark the cells that the attacker changed by himself, which are those that `max_changes` counts."""
        return differs(rows, examples) & ~self.follows

    def best_columns(self, gains: Floats) -> Mask:
        """Mark for each row the columns that gain most, and no more of them than may change."""
        if self.max_changes is None or self.max_changes >= gains.shape[1]:
            return np.ones(gains.shape, bool)
        is_best = np.zeros(gains.shape, bool)
        np.put_along_axis(is_best, np.argsort(-gains, axis=1, kind="stable")[:, : self.max_changes], True, 1)
        return is_best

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
        if self.one_way is None:
            return Rule.of(self.ball().metric).distances(changes, np.zeros(1))
        return self.norm.distances(shares_of(changes, self.one_way[:, self.budgeted]))

    def allows(self, rows: Floats, examples: Floats) -> Mask:
        """Tell whether each example may stand in for its row. Every attack is judged by this."""
        with np.errstate(over="ignore"):
            changes = examples - rows
        # These tests put each cell in its `box`, at a small part of the cost of finding that.
        is_allowed = ((changes >= -self.reach[0]) & (changes <= self.reach[1])) | self.free
        is_allowed &= np.isfinite(examples)
        if self.whole.any():
            is_allowed &= ~self.whole | (examples == np.floor(examples))
        if self.bounds is not None:
            is_allowed &= (examples >= self.low) | (examples >= rows)
            is_allowed &= (examples <= self.high) | (examples <= rows)
        if (categories := np.flatnonzero(self.n_categories)).size:
            codes = examples[:, categories]
            is_listed = (codes >= 0) & (codes < self.n_categories[categories])
            is_allowed[:, categories] &= (codes == np.floor(codes)) & (is_listed | ~self.free[categories])
        if (is_missing := np.isnan(examples)).any():
            is_allowed |= is_missing & (np.isnan(rows) | self.may_blank)
        for column, values in self.choices.items():
            cells = examples[:, column]
            is_allowed[:, column] = np.isin(cells, values) | ~differs(rows[:, column], cells)
        for rule in self.derived:
            is_allowed[:, rule.column] = self._obeys(rule, rows, examples)
        in_box = np.asarray(is_allowed.all(axis=1))
        if self.max_changes is not None:
            in_box &= self.changed(rows, examples).sum(axis=1) <= self.max_changes
        return in_box if self.norm.is_separable else in_box & (self.distances(rows, examples) <= self.radius)

    def _obeys(self, rule: Derived, rows: Floats, examples: Floats) -> Mask:
        """Tell whether a derived cell follows its formula. It turns blank only if the model takes that."""
        own, cells, values = (
            rows[:, rule.column],
            examples[:, rule.column],
            rule.values(self.numbers(examples)),
        )
        cells_read = [*rule.parents, rule.column]
        is_unchanged = ~differs(rows[:, cells_read], examples[:, cells_read]).any(axis=1)
        is_blank = np.isnan(values) & np.isnan(cells) & (np.isnan(own) | self.may_blank[rule.column])
        return np.asarray(is_unchanged | is_blank | (np.abs(cells - values) <= rule.tolerance(values)))

    def pulled_in(self, rows: Floats, examples: Floats, box: Box | None = None) -> Floats:
        """Clip the examples to the box, then draw them towards their rows until they are allowed.

        Of too many changes, the largest for their budgets stay. A caller who has the rows' `box` may pass it.
        """
        lower, upper = box or self.box(rows)
        examples = np.where(self.whole, np.rint(examples), examples) if self.whole.any() else examples
        clipped = np.where(np.isnan(examples) & self.may_blank, np.nan, np.clip(examples, lower, upper))
        for column, values in self.choices.items():
            wanted = examples[:, column]
            clipped[:, column] = np.where(np.isin(wanted, values), wanted, rows[:, column])
        if self.max_changes is not None:
            sizes = np.where(self.free, np.inf, shares_of(np.nan_to_num(clipped - rows), self.sides))
            clipped = np.where(
                self.best_columns(np.where(self.changed(rows, clipped), sizes, -1)), clipped, rows
            )
        moving, slack = np.flatnonzero(self.budgeted), 2.0**-50
        while (outside := np.flatnonzero((needed := self.distances(rows, clipped)) > self.radius)).size:
            cells, share = (outside[:, None], moving), self.radius / needed[outside, None] * max(0, 1 - slack)
            steps = (clipped[cells] - rows[cells]) * share
            clipped[cells] = rows[cells] + np.where(self.whole[moving], np.trunc(steps), steps)
            slack *= 16
        if not self.derived:
            return clipped
        clipped = self.recomputed(rows, clipped)
        return np.where(self.allows(rows, clipped)[:, None], clipped, rows)

    def worst_step(self, slopes: Floats, down: Floats, up: Floats) -> tuple[Floats, Floats]:
        """Find for each row the allowed step that lowers `slopes @ step` the most, and a bound on that fall.

        `down` and `up` come from `room`. Each gain is split into a part that the ball limits, by the dual
        norm, and a part that the box limits. Any split gives a bound. So an error in finding the best one, at
        which the bound equals the fall of the step, cannot make it false. Outside l-infinity, the step need
        not be whole, and under `max_changes` it may fall short of the bound.
        """
        room = np.where(slopes > 0, down, up)
        best_room = room if self.max_changes is None else room * self.best_columns(np.abs(slopes) * room)
        in_box = (np.abs(slopes) * best_room).sum(axis=1)
        if self.norm.is_separable or self.radius == 0:
            return -np.sign(slopes) * best_room, in_box
        step, fall = self._worst_in_ball(slopes, room)
        if self.max_changes is None:
            return step, fall
        return self._worst_in_ball(slopes, best_room)[0], np.minimum(fall, in_box)

    def _worst_in_ball(self, slopes: Floats, room: Floats) -> tuple[Floats, Floats]:
        # In these units the ball has radius 1, and no square overflows.
        budgets = self.budgets if self.one_way is None else np.where(slopes > 0, self.sides[0], self.sides[1])
        units = np.where(self.budgeted & (budgets > 0), self.norm.length_of(self.radius) * budgets, 1)
        gains, room = np.abs(slopes) * units * (room > 0), room / units
        scale = np.maximum(gains.max(axis=1, keepdims=True), np.finfo(np.float64).tiny)
        gains /= scale
        step, in_ball = self.norm.best_step(gains, room)
        in_box = (gains - in_ball) * room
        if self.max_changes is not None:
            in_ball, in_box = in_ball * self.best_columns(in_ball), in_box * self.best_columns(in_box)
        fall = self.norm.dual_lengths(in_ball) + in_box.sum(axis=1)
        return -np.sign(slopes) * step * units, fall * scale[:, 0]


def differs(first: Floats, second: Floats) -> Mask:
    """Compare cell by cell. Two blanks are equal."""
    return np.asarray((first != second) & ~(np.isnan(first) & np.isnan(second)))


def shares_of(changes: Floats, sides: Floats) -> Floats:
    """Divide the size of each change by the budget of its own side. Against a budget of 0 it is inf."""
    with np.errstate(all="ignore"):
        return np.where(changes == 0, 0, np.abs(changes) / np.where(changes < 0, *sides))


def codes_of_choices(values: Sequence[Any], column: Column) -> Floats:
    """Code the values that a column may be changed to. A category that it lacks gets a code past its own."""
    if column.kind != "category":
        return np.array(values, np.float64)
    codes: dict[str, int] = {}
    for code, category in enumerate([*column.categories, *values]):
        codes.setdefault(spelling(category).strip(), code)
    return np.array([codes[spelling(value).strip()] for value in values], np.float64)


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
