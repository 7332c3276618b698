"""Linear models side by side, whose scores are sums of one function of each of the user's columns.

The greatest weighted sum of such scores is found column by column. Where a pipeline bends a column, its
range is cut into cells, on each of which every input rises or falls. Under l1 and l2 the columns share one
budget, and a Lagrange multiplier bounds the best way to spend it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from certify._core.arrays import Floats, Indices, Mask
from certify._threat import Parts

from .leads import LinearScores
from .linear import rounding_of_sums
from .problem import Problem, Unsupported, as_floats, side_by_side
from .traces import ColumnTrace

_BEYOND_ALL = 1e30
"""It stands for the open end of a free number. The margin for rounding there leaves no row safe."""
_FAR_ENOUGH = 1e6
_HALVINGS = 24


@dataclass(frozen=True, eq=False)
class ColumnValues:
    """The values that one column can take, and the model's inputs at each. The first axis is that of rows."""

    inputs: Indices
    """The inputs that follow the column. Those that rise and fall as one come together."""
    starts: Indices
    """Where each such group starts."""
    values: Floats
    """The row's own value comes last. The first `n_ordered` are sorted, and cut the numbers into cells."""
    n_ordered: int
    changes: Floats
    """By value and input, the change from the row. The second axis has the two ends of its rounding."""
    is_allowed: Mask
    has_inside: Mask
    """For each cell, whether it holds more than its ends."""

    def gains(self, at: Indices, weights: Floats) -> tuple[Floats, Floats]:
        """Bound what each value adds to a sum with these weights of the inputs, and what each cell does."""
        weighted = self.changes[at] * weights[:, None, None, self.inputs]
        groups = np.add.reduceat(weighted, self.starts, axis=3).max(axis=1)
        ordered = groups[:, : self.n_ordered]
        cells = np.maximum(ordered[:, :-1], ordered[:, 1:]).sum(axis=2)
        return np.where(self.is_allowed[at], groups.sum(axis=2), -np.inf), np.where(
            self.has_inside[at], cells, -np.inf
        )


class AdditiveScores:
    """The raw scores of some linear models: the second class's lead, or else one for each class."""

    def __init__(self, members: Sequence[tuple[Problem, LinearScores]]) -> None:
        self.members, self.moves = members, members[0][0].moves
        self.features, starts = side_by_side([problem.features for problem, _ in members])
        features, blocks = self.features, []
        for start, (problem, scores) in zip(starts, members, strict=True):
            is_binary = len(scores.weights) == 2
            to_scores = np.array([[-1.0, 1]]) if is_binary else np.eye(len(scores.weights))
            block = np.zeros((2, len(to_scores), len(features.source) + 1))
            own = [*range(start, start + scores.weights.shape[1]), -1]
            block[0][:, own] = to_scores @ np.column_stack([scores.weights, scores.intercepts])
            sizes = np.abs(to_scores) @ np.column_stack([scores.sizes, np.abs(scores.intercepts)])
            block[1][:, own] = rounding_of_sums(scores, problem) * sizes
            blocks.append(block)
        weights, errors = np.hstack(blocks)
        self.weights, self.intercepts = weights[:, :-1], weights[:, -1]
        self.errors, self.least_errors = errors[:, :-1], errors[:, -1]
        """How far rounding may move each score, for each unit of an input's size and besides."""
        is_tabled = self.moves.free.copy()
        is_tabled[features.source[list(features.bent)]] = True
        if (is_tabled & self.moves.unit_costs.any(axis=0)).any():
            is_tabled |= self.moves.budgeted
        self.tabled = np.intersect1d(np.flatnonzero(is_tabled), features.source)
        """The columns whose values are listed. The others are straight, and have a budget."""
        moving = np.flatnonzero((features.source >= 0) & ~is_tabled[features.source])
        shape = len(features.source), self.moves.n_columns
        self.slopes = csr_array((features.slope[moving], (moving, features.source[moving])), shape)
        self.types: list[Any] = [np.float64, *filter(None, [features.short_type])]
        self.jumps = {column: self._jumps(column) for column in self.tabled.tolist()}
        self.states = {column: self._states(column) for column in self.tabled.tolist()}

    def inputs_of(self, rows: Floats) -> Floats:
        """Return the inputs as the pipelines give them, in float64 and in any shorter type of the rows."""
        feeds = [self.features.feed, self.features.feed_short][: len(self.types)]
        return np.array([np.hstack([as_floats(part) for part in feed(rows)]) for feed in feeds])

    def ends_at(self, feature: int, values: Floats) -> Floats:
        """Return an input at these values of its column, rounded one way and rounded the other."""
        if (trace := self.features.bent.get(feature)) is None:
            return np.array([self.features.curves.get(feature, np.asarray)(values)] * 2)
        before, number, flagged = trace.around_flag() or (trace, None, np.empty(0))
        low, high = np.array([before.enclose(values, values, dtype) for dtype in self.types]).swapaxes(0, 1)
        ends = np.array([low.min(axis=0), high.max(axis=0)])
        return ends if number is None else np.where(ends == number, flagged[1], flagged[0])

    def read(self, rows: Floats, points: Floats, given: Floats) -> tuple[Floats, Floats]:
        """Compute the scores at points as the proofs do, and their rounding. `given` are the rows' inputs."""
        inputs = given + np.nan_to_num(points - rows) @ self.slopes.T
        sizes, doubts = np.abs(given) + np.abs(inputs - given), np.zeros(inputs.shape)
        for column, (states, listed) in self.states.items():
            cells, features = points[:, column], np.flatnonzero(self.features.source == column)
            matches = (cells[:, None] == states) | (np.isnan(cells)[:, None] & np.isnan(states))
            if not self.moves.n_categories[column]:
                low, high = np.array(
                    [self.ends_at(feature, cells) for feature in features.tolist()]
                ).transpose(1, 2, 0)
                is_number = ~np.isnan(cells)[:, None]
                inputs[:, features] = np.where(is_number, low, given[:, features])
                doubts[:, features] = np.where(is_number, np.abs(high - low), 0)
            owners, places = np.nonzero(matches)
            inputs[np.ix_(owners, features)] = listed[0, places][:, features]
        sizes = np.maximum(sizes, np.abs(inputs)) + 2 * self.features.shifts
        tolerance = sizes @ self.errors.T + self.least_errors + doubts @ np.abs(self.weights.T)
        return inputs @ self.weights.T + self.intercepts, tolerance

    def _jumps(self, column: int) -> Floats:
        """Find the last value that is surely in each bin of this column, and the first surely in the next."""
        traces = [trace for at, trace in self.features.bent.items() if self.features.source[at] == column]
        found = [np.empty(0)]
        for bend, trace in {key: each for whole in traces for key, each in whole.binnings().items()}.items():
            between = np.arange(bend.n_bins - 1, dtype=np.float64) + 0.5
            low, high = np.array([trace.zones(between, dtype) for dtype in self.types]).swapaxes(0, 1)
            last, first = low.min(axis=0), np.nextafter(high.max(axis=0), np.inf)
            if len(self.types) > 1 and ((last[1:] < first[:-1]) & np.isfinite(last[1:] + first[:-1])).any():
                raise Unsupported("some bins are narrower than the steps of float32; give X as float64")
            found += [last, first]
        return np.unique(np.concatenate(found))

    def _states(self, column: int) -> tuple[Floats, Floats]:
        """List a free column's categories and its blank, with the inputs at each in either type."""
        codes = self.moves.choices.get(column, np.arange(self.moves.n_categories[column]))
        states = np.append(codes, [np.nan] * int(self.moves.may_blank[column]))
        probes = np.repeat(self.members[0][0].rows[:1], len(states), axis=0)
        probes[:, column] = states
        return states, self.inputs_of(probes)[[0, -1]] if len(states) else np.zeros(
            (2, 0, len(self.features.source))
        )


class AdditiveRegions:
    """The scores over parts of the rows' allowed sets. `n_cells` is how finely a bent column is cut."""

    def __init__(self, scores: AdditiveScores, parts: Parts, n_cells: int) -> None:
        self._scores, self._parts, self._n_cells = scores, parts, n_cells
        self._given = scores.inputs_of(parts.rows)
        given = self._given[0]
        self.values = given @ scores.weights.T + scores.intercepts
        """The scores of the rows themselves."""
        self._options = {column: self._options_of(column) for column in scores.tabled.tolist()}
        sizes = np.abs(given) + 2 * scores.features.shifts + parts.longest_steps() @ abs(scores.slopes).T
        other_type = np.abs(self._given[-1] - given)
        for options in self._options.values():
            sizes[:, options.inputs] += np.abs(options.changes).max(axis=(1, 2))
            other_type[:, options.inputs] = 0
        self._errors = sizes @ scores.errors.T + scores.least_errors + other_type @ np.abs(scores.weights.T)

    def values_at(self, at: Indices, points: Floats) -> Floats:
        return self._scores.read(self._parts.rows[at], points, self._given[0, at])[0]

    def slopes(self, weights: Floats) -> Floats:
        """Return each weighted sum's slope in each straight column with a budget, and 0 in the others."""
        return np.asarray(weights @ self._scores.weights @ self._scores.slopes)

    def greatest(self, at: Indices, weights: Floats, without: Indices | None = None) -> tuple[Floats, Floats]:
        """Bound from above each part's own weighted sum of the scores, and find a point near that bound.

        What the slopes in the columns `without` add is left to the caller.
        """
        scores, parts = self._scores, self._parts[at]
        moves, rows, of_inputs = parts.moves, parts.rows, weights @ scores.weights
        slopes = of_inputs @ scores.slopes
        slopes[:, [] if without is None else without] = 0
        points = np.where(
            slopes > 0, parts.upper, np.where(slopes < 0, parts.lower, rows.clip(parts.lower, parts.upper))
        )
        gains, kept, priced = slopes * np.nan_to_num(points - rows), np.zeros(rows.shape), {}
        for column, options in self._options.items():
            at_values, in_cells = options.gains(at, of_inputs)
            values, kept[:, column] = options.values[at], at_values[:, -1]
            gains[:, column] = np.maximum(at_values.max(axis=1), in_cells.max(axis=1, initial=-np.inf))
            if moves.unit_costs[:, column].any():
                priced[column] = values, at_values, in_cells
            # Of equal values the row's own is taken, and an open end only serves the bound.
            usable = np.where(np.abs(values) >= _BEYOND_ALL, -np.inf, at_values)
            points[:, column] = values[np.arange(len(at)), -1 - usable[:, ::-1].argmax(axis=1)]
        is_chosen = np.ones(rows.shape, bool)
        if (n_left := parts.changes_left) is not None:
            order = np.argsort(np.where(parts.is_counted, kept - gains, np.inf), axis=1, kind="stable")
            is_chosen = ~parts.is_counted | (np.argsort(order, axis=1) < n_left[:, None])
        gain = np.where(is_chosen, gains, kept).sum(axis=1)
        if moves.unit_costs.any():
            if priced:
                in_ball = self._spend(rows, priced, is_chosen, points)
            else:
                step, in_ball = parts.worst_step(-slopes, moves.max_changes)
                points, is_chosen = np.where(moves.budgeted, rows + step, points), is_chosen | moves.budgeted
            gain = np.minimum(gain, in_ball + gains[:, moves.free].sum(axis=1))
        bounds = (weights * self.values[at] + np.abs(weights) * self._errors[at]).sum(axis=1) + gain
        return np.fmin(bounds, np.inf), np.where(is_chosen, points, rows)

    def _spend(
        self, rows: Floats, priced: dict[int, tuple[Floats, Floats, Floats]], is_chosen: Mask, points: Floats
    ) -> Floats:
        """Bound the gain of the columns that share a budget, and put a good way to spend it in `points`."""
        moves, tables = self._parts.moves, {}
        for column, (values, at_values, in_cells) in priced.items():
            steps = np.nan_to_num(values - rows[:, [column]])
            costs = np.abs(steps * np.where(steps < 0, *moves.unit_costs[:, column])) ** moves.norm.order
            of_cells = np.minimum(costs[:, : in_cells.shape[1]], costs[:, 1 : in_cells.shape[1] + 1])
            tables[column] = np.hstack([at_values, in_cells]), np.hstack([costs, of_cells]), values.shape[1]
        least = sum(gains.max(axis=1) for gains, _, _ in tables.values())
        low, high, everyone = np.zeros(len(rows)), np.abs(least) + 1e-300, np.arange(len(rows))
        points[:, list(tables)] = rows[:, list(tables)]
        for _ in range(_HALVINGS):
            price, spent, trial = (low + high) / 2, np.zeros(len(rows)), points.copy()
            bound = price * (1 + 1e-9)
            for column, (gains, costs, n_values) in tables.items():
                profits = gains - price[:, None] * costs
                best = np.where(is_chosen[:, column], profits[:, :n_values].argmax(axis=1), n_values - 1)
                bound, spent = bound + profits.max(axis=1), spent + costs[everyone, best]
                trial[:, column] = priced[column][0][everyone, best]
            least, fits = np.minimum(least, bound), spent <= 1 + 1e-9
            points[fits], low, high = trial[fits], np.where(fits, low, price), np.where(fits, price, high)
        return np.asarray(least)

    def _options_of(self, column: int) -> ColumnValues:
        scores, parts, own = self._scores, self._parts, self._parts.rows[:, [column]]
        features, (states, listed) = scores.features, scores.states[column]
        inputs = np.flatnonzero(features.source == column)
        keys = [_group_of(feature, features.bent.get(feature)) for feature in inputs.tolist()]
        groups = np.array([keys.index(key) for key in keys])
        inputs, groups = inputs[np.argsort(groups, kind="stable")], np.sort(groups)
        cuts = self._cuts(column, is_mixed=groups[-1] > 0)
        ends = np.array([scores.ends_at(feature, cuts) for feature in inputs.tolist()]).transpose(2, 1, 3, 0)
        given = self._given[[0, -1]][:, :, None, inputs].swapaxes(0, 1)
        at_states = np.broadcast_to(listed[:, :, inputs], (len(own), 2, len(states), len(inputs)))
        values = np.hstack([cuts, np.broadcast_to(states, (len(own), len(states))), own])
        is_allowed = (values >= parts.lower[:, [column]]) & (values <= parts.upper[:, [column]])
        is_allowed[:, cuts.shape[1] :] |= np.isnan(values[:, cuts.shape[1] :]) & parts.may_blank[:, [column]]
        changes = np.concatenate([ends, at_states, given], axis=2) - given[:, :1]
        return ColumnValues(
            inputs=inputs,
            starts=np.unique(groups, return_index=True)[1],
            values=values,
            n_ordered=cuts.shape[1],
            changes=np.where(is_allowed[:, None, :, None], changes, 0),
            is_allowed=is_allowed,
            has_inside=np.diff(cuts, axis=1) > scores.moves.whole[column],
        )

    def _cuts(self, column: int, *, is_mixed: bool) -> Floats:
        """List sorted values from one end of each part's range to the other, or NaN for a fixed blank."""
        parts, jumps = self._parts, self._scores.jumps[column]
        moves, own = parts.moves, parts.rows[:, [column]]
        if moves.n_categories[column]:
            return np.empty((len(own), 0))
        lower, upper = (
            end[:, [column]].clip(-_BEYOND_ALL, _BEYOND_ALL) for end in (parts.lower, parts.upper)
        )
        own = np.nan_to_num(own).clip(lower, upper)
        far = _FAR_ENOUGH * (1 + np.abs(own))
        near = np.maximum(lower, own - far), np.minimum(upper, own + far)
        shares = np.linspace(0, 1, 2 + self._n_cells * bool(is_mixed or moves.unit_costs[:, column].any()))
        first, last = np.searchsorted(jumps, lower), np.searchsorted(jumps, upper, "right")
        crossed = np.append(jumps, np.inf)[(first + np.arange((last - first).max())).clip(max=len(jumps))]
        cuts = np.hstack([lower, upper, crossed, *(own + shares * (end - own) for end in near)])
        cuts = np.hstack([np.floor(cuts), np.ceil(cuts)]) if moves.whole[column] else cuts
        return np.sort(cuts.clip(lower, upper), axis=1)


def _group_of(feature: int, trace: ColumnTrace | None) -> Any:
    """Name the group of inputs whose weighted sum is monotone between two cuts."""
    if trace is None:
        return "straight"
    return parts[0].scalings[-1] if (parts := trace.around_flag()) else feature
