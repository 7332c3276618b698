"""A ball that the attacker's rules have cut down: which real rows it holds, and which two can meet.

The kernels know only symmetric balls. They propose pairs within one that encloses the allowed set, and the
methods here confirm them. A row has its columns with a budget, then those that only the rules read, and then
any key.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._core.slices import row_slices
from certify_kernels import Metric, Rows, paired_distances

from .ball import Ball
from .goal import Goal
from .moves import Moves, shares_of

_ATTACKER, _TARGET, _BYSTANDER = range(3)
_CELLS_IN_CACHE = 2**16


@dataclass(frozen=True, eq=False)
class RuledBall(Ball):
    """Its `metric` is that of the enclosing ball, over the columns that `scanned` keeps."""

    moves: Moves
    goal: Goal
    divisors: Floats
    """What each column with a budget was divided by."""
    is_loose: bool = False
    """Where `meet` cannot be exact, it errs towards meeting. By default it errs the other way."""

    @classmethod
    def of(cls, moves: Moves, goal: Goal, divisors: Floats | None, *, keyed: bool) -> Self:
        ball = moves.ball(keyed=keyed)
        units = np.ones(moves.n_columns) if divisors is None else divisors
        return cls(ball.metric, ball.radius, moves, goal, units[moves.budgeted])

    @property
    def has_rules(self) -> bool:
        # Real rows are whole and obey the formulas, so those two rules keep none of them out.
        is_cut = self.moves.one_way is not None or self.moves.max_changes is not None
        return is_cut or bool(self.moves.choices) or self.goal.is_given

    @property
    def meet_is_exact(self) -> bool:
        moves = self.moves
        is_round = moves.one_way is None and moves.max_changes is None and not self._whole.any()
        return self._is_box or is_round

    @property
    def _is_box(self) -> bool:
        """Whether no two columns share the radius."""
        return self.norm.is_separable or not len(self.divisors)

    @cached_property
    def _others(self) -> Indices:
        """The table's columns that have no budget, and that the rules read."""
        moves = self.moves
        is_counted = moves.free & ~moves.follows & (moves.max_changes is not None)
        return np.flatnonzero(moves.free if self.goal.is_given else is_counted | moves.has_choices)

    @property
    def _n_extra(self) -> int:
        return len(self._others) + self.goal.is_given

    @cached_property
    def _width(self) -> int:
        """With no column that has a budget, the rows have one of zeros."""
        return max(1, len(self.divisors))

    @cached_property
    def _sides(self) -> Floats:
        return self.moves.sides[:, self.moves.budgeted] if len(self.divisors) else np.ones((2, 1))

    @cached_property
    def _whole(self) -> Mask:
        return self.moves.whole[self.moves.budgeted] if len(self.divisors) else np.zeros(1, bool)

    @cached_property
    def _steps(self) -> Floats:
        """The largest fall and rise of each column with a budget, in its own units."""
        moves = self.moves.take(np.flatnonzero(self.moves.budgeted)).scaled(self.divisors)
        return moves.with_radius(self.radius).reach if len(self.divisors) else np.zeros((2, 1))

    def rows_for(self, scanned: Floats, values: Rows, labels: Codes | None) -> Floats:
        """Add to the rows that the kernels scan what the rules read of the table's `values`."""
        others = np.nan_to_num(np.asarray(values[:][:, self._others], np.float64), nan=np.inf)
        if self.goal.is_given:
            roles = np.full(len(values), _ATTACKER)
            if labels is not None:
                is_target = self.goal.target is None or labels == self.goal.target
                roles = np.where(
                    self.goal.attacks(labels), _ATTACKER, np.where(is_target, _TARGET, _BYSTANDER)
                )
            others = np.column_stack([others, roles])
        return np.hstack([scanned[:, : self._width], others, scanned[:, self._width :]], dtype=np.float64)

    def scanned(self, rows: Rows) -> Rows:
        if not self._n_extra:
            return rows
        return np.asarray(np.delete(rows[:], np.s_[self._width : self._width + self._n_extra], axis=1))

    def for_meeting(self) -> tuple[Ball, bool]:
        if not self.norm.is_separable:
            return self.enclosing().doubled(), not self.has_rules and not self._whole.any()
        metric = Metric(self.metric.norm, tuple(self._meeting_budgets.tolist()), self.metric.keyed)
        is_final = self.moves.max_changes is None and not self.goal.is_given
        return Ball(metric, self.meeting_distance), is_final

    @cached_property
    def _meeting_budgets(self) -> Floats:
        """Two rows can close a gap in a column if it is within twice the radius, in these units."""
        budgets = self._sides.sum(axis=0) / 2
        if self.radius == 0 or not self._whole.any():
            return np.asarray(budgets)
        # Gaps are whole, so half a step more lets no further one in, and leaves room for rounding.
        in_steps = (self._steps.sum(axis=0) + 0.5) / self.divisors / self.meeting_distance
        return np.asarray(np.where(self._whole, in_steps, budgets))

    def distances(self, first: Rows, second: Rows) -> Floats:
        if not self.has_rules:
            return super().distances(first, second)
        found = [self._distances(*pair) for pair in _in_slices(first, second)]
        return np.concatenate([np.empty(0), *found])

    def meet(self, first: Rows, second: Rows) -> Mask:
        """Tell whether every classifier loses one of two rows, given that their labels differ."""
        return np.concatenate([np.empty(0, bool), *(self._meet(*pair) for pair in _in_slices(first, second))])

    def loosened(self) -> Self:
        return replace(self, is_loose=True)

    def _distances(self, first: Floats, second: Floats) -> Floats:
        is_open = self._share_key(first, second)
        if self.goal.target is not None:
            is_open &= self._roles(second) == _TARGET
        is_changed, can_reach, _ = self._other_changes(first, second)
        is_open &= (can_reach | ~is_changed).all(axis=1)
        if self.moves.max_changes is not None:
            n_changes = (first[:, : self._width] != second[:, : self._width]).sum(axis=1)
            is_open &= n_changes + is_changed.sum(axis=1) <= self.moves.max_changes
        distances, (first, second) = np.full(len(first), np.inf), (first[is_open], second[is_open])
        if self.moves.one_way is None:
            distances[is_open] = paired_distances(self.scanned(first), self.scanned(second), self.metric)
        else:
            with np.errstate(over="ignore"):
                changes = second[:, : self._width] - first[:, : self._width]
            distances[is_open] = self.norm.distances(shares_of(changes, self._sides))
        return distances

    def _meet(self, first: Floats, second: Floats) -> Mask:
        if not self.goal.is_given:
            return self._attackers_meet(first, second)
        roles = self._roles(first), self._roles(second)
        (moves_first, moves_second), last = (role == _ATTACKER for role in roles), self._role_column
        is_copy = (first[:, :last] == second[:, :last]).all(axis=1) & self._share_key(first, second)
        is_lost = is_copy & ~moves_first & ~moves_second
        for source, other, is_source, role in [
            (first, second, moves_first, roles[1]),
            (second, first, moves_second, roles[0]),
        ]:
            chosen = is_source & (role == _TARGET)
            is_lost[chosen] = self._distances(source[chosen], other[chosen]) <= self.radius
        # Where two attackers meet, a classifier can give one's label and still never give the target.
        if self.goal.target is None:
            both = moves_first & moves_second
            is_lost[both] = self._attackers_meet(first[both], second[both])
        return np.asarray(is_lost)

    def _attackers_meet(self, first: Floats, second: Floats) -> Mask:
        others, shares_key = self._other_changes(first, second), self._share_key(first, second)
        with np.errstate(over="ignore"):
            gaps = second[:, : self._width] - first[:, : self._width]
        if self._is_box:
            return shares_key & self._boxes_meet(gaps, others)
        if self.meet_is_exact or self.is_loose:
            is_near = self.enclosing().meet(self.scanned(first), self.scanned(second))
            if self.meet_is_exact:
                return is_near
            return is_near & self._boxes_meet(gaps, others)
        is_met = np.zeros(len(gaps), bool)
        for ahead, back in self._splits(gaps):
            is_near = np.max([self.norm.distances(shares) for shares in (ahead, back)], axis=0) <= self.radius
            is_met |= is_near & self._few_enough((gaps != 0, back == 0, ahead == 0), others)
        return is_met & shares_key

    def _boxes_meet(self, gaps: Floats, others: tuple[Mask, Mask, Mask]) -> Mask:
        with np.errstate(over="ignore"):
            can_close = (np.abs(gaps) / self._meeting_budgets <= self.meeting_distance).all(axis=1)
        if self.moves.max_changes is None:
            return np.asarray(can_close)
        alone = [shares_of(change, self._sides) <= self.radius for change in (gaps, -gaps)]
        return np.asarray(can_close & self._few_enough((gaps != 0, alone[0], alone[1]), others))

    def _few_enough(self, *parts: tuple[Mask, Mask, Mask]) -> Any:
        """Tell whether two rows can share the columns in which they differ, within `max_changes` each.

        Each part marks those columns, and the ones that the first and the second row can close alone. A
        column that neither can close alone costs both a change.
        """
        if (most := self.moves.max_changes) is None:
            return True
        is_changed, by_first, by_second = (np.hstack(masks) for masks in zip(*parts, strict=True))
        n_first, n_second = ((is_changed & ~alone).sum(axis=1) for alone in (by_second, by_first))
        n_either = (is_changed & by_first & by_second).sum(axis=1)
        return (n_first <= most) & (n_second <= most) & (n_first + n_second + n_either <= 2 * most)

    def _splits(self, gaps: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield ways to close the gaps, as the share of its budget that each row spends on each column.

        One way has both rows move in every column. Under `max_changes` another gives each column to one row.
        """
        units, power = np.where(self._whole, self.divisors, 1), self.norm.order
        sizes = np.where(self._whole, np.rint(np.abs(gaps) * units), np.abs(gaps))
        rooms = np.array([np.where(gaps < 0, *self._sides), np.where(gaps < 0, *self._sides[::-1])]) * units
        even = sizes * (rooms[0] / rooms.sum(axis=0))
        halves = np.where(self._whole, [np.floor(even), np.ceil(even)], even)
        for options in [halves, *([np.array([0 * sizes, sizes])] if self.moves.max_changes else [])]:
            # Axis 0 has the two rows, and axis 1 the two options for how far the first row goes.
            shares = shares_of(np.array([options, sizes - options]), np.array([rooms[:, None]] * 2))
            chosen, spent = np.empty((2, *gaps.shape)), np.zeros((2, len(gaps)))
            for column in range(gaps.shape[1]):
                totals = spent[:, None] + shares[..., column] ** power
                is_second = totals[:, 1].max(axis=0) < totals[:, 0].max(axis=0)
                chosen[..., column] = np.where(is_second, shares[:, 1, :, column], shares[:, 0, :, column])
                spent += chosen[..., column] ** power
            yield chosen[0], chosen[1]

    def _other_changes(self, first: Floats, second: Floats) -> tuple[Mask, Mask, Mask]:
        """Mark the cells with no budget that differ, and where each row can take the other's value."""
        cells = [rows[:, self._width : self._role_column] for rows in (first, second)]
        is_changed = (cells[0] != cells[1]) & ~self.moves.follows[self._others]
        is_choice = np.ones((2, *is_changed.shape), bool)
        for at, column in enumerate(self._others.tolist()):
            if column in self.moves.choices:
                is_choice[:, :, at] = [np.isin(side[:, at], self.moves.choices[column]) for side in cells]
        return is_changed, is_choice[1], is_choice[0]

    @property
    def _role_column(self) -> int:
        return self._width + len(self._others)

    def _roles(self, rows: Floats) -> Floats:
        return rows[:, self._role_column]

    def _share_key(self, first: Floats, second: Floats) -> Mask:
        return np.asarray(first[:, -1] == second[:, -1]) if self.metric.keyed else np.ones(len(first), bool)


def _in_slices(first: Rows, second: Rows) -> Iterator[tuple[Floats, Floats]]:
    for part in row_slices(first, max(1, _CELLS_IN_CACHE // first.shape[1])):
        yield np.asarray(first[part], np.float64), np.asarray(second[part], np.float64)
