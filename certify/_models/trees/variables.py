"""An ensemble's tests in terms of what the attacker moves, as the search kernel takes them.

The search has a variable for each column that can move, and one for each feature that stays as it is.

A proof must hold both for rows in float64, in which the model is asked, and for rows in the user's own type.
In a shorter type of floats a scaler rounds otherwise, and LightGBM rounds integers to float32. Either can
take a value across a threshold, so the search gets that much more room.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Floats, Indices, Mask
from certify._core.slices import row_slices
from certify._threat import Moves, Parts
from certify_kernels.trees import SPLIT, Forest, Queries

from ..affine import STEPS_OF_SCALERS
from ..expressions import last_floats
from ..problem import Problem, ScoreComparison, Unsupported, as_floats
from .bent import BendRounding
from .ensemble import EXACT_IN_FLOAT32, Ensemble, Nodes, margins_of, sizes_and_errors

_LARGEST = float(np.finfo(np.float64).max)
_LEAVES_AT_ONCE = 2**16


class Resting(NamedTuple):
    """The variables' values at some rows."""

    values: Floats
    short_values: Floats
    """The same in the user's short type of floats, if that differs."""


class Variables:
    """An ensemble as the kernel's `Forest`. The columns that move come first, then the fixed features."""

    def __init__(self, ensemble: Ensemble, problem: Problem) -> None:
        self._ensemble, self._problem = ensemble, problem
        nodes, roots = ensemble.joined()
        by_feature = dict(_groups(nodes.feature))
        self._incomplete = {feature for feature in ensemble.categories if self._lacks_categories(feature)}
        sources = {feature: self._source(feature) for feature in by_feature}
        # A formula's parent uses up some of the radius, even if no tree tests it.
        tested = [source for source in sources.values() if source >= 0]
        self._columns = np.unique([*tested, *problem.moves.parents]).astype(np.int64)
        self._features = [feature for feature, source in sources.items() if source < 0]
        self._loose = [feature for feature in self._features if self._moving_parts(feature)]
        self._n_states = np.zeros(max(1, len(self._columns) + len(self._features)), np.int64)
        self._n_states[: len(self._columns)] = problem.moves.n_categories[self._columns]
        self._short = (
            None if problem.features.short_type is None else ShortFloatRounding(problem, self._columns)
        )
        is_whole = np.zeros(len(self._n_states), np.bool_)
        is_whole[: len(self._columns)] = problem.moves.whole[self._columns]
        if self._short:  # Its room is less than a step, and only the true edges show what that crosses.
            is_whole[: len(self._columns)] &= ~self._short.is_scaled
        self._members: dict[bytes, int] = {b"": 0, b"\x01": 1}
        self._levels: dict[int, Floats] = {}
        splits = np.zeros(len(nodes.feature), SPLIT)
        splits["variable"], splits["left"], splits["right"] = -1, nodes.left, nodes.right
        splits["cut"] = np.repeat(ensemble.first_class, np.diff(roots, append=len(splits)))
        cuts: list[list[tuple[Indices, Indices, Floats]]] = [[] for _ in self._n_states]
        variable_of = {column: at for at, column in enumerate(self._columns.tolist())}
        variable_of |= {-1 - feature: len(self._columns) + at for at, feature in enumerate(self._features)}
        for feature, tests in by_feature.items():
            source = sources[feature]
            variable = splits["variable"][tests] = variable_of[source if source >= 0 else -1 - feature]
            if self._n_states[variable] or tests[0] in nodes.listed:
                splits["members"][tests] = self._sets(
                    nodes, tests, self._states(nodes, tests, source, variable)
                )
            else:
                thresholds, which = np.unique(nodes.threshold[tests], return_inverse=True)
                edges, missing_left = ensemble.edges_of(thresholds), nodes.missing_left[tests]
                if source >= 0 and not np.isnan(filled := self._if_missing(feature, source)):
                    missing_left = (filled <= edges)[which]
                if source >= 0 and feature in problem.features.curves:
                    falls = problem.features.slope[feature] < 0
                    edges = _last_inputs(problem.features.curves[feature], edges, falls)
                    if falls:
                        splits["left"][tests], splits["right"][tests] = nodes.right[tests], nodes.left[tests]
                        missing_left = ~missing_left
                splits["members"][tests] = missing_left
                cuts[variable].append((tests, which, np.floor(edges) if is_whole[variable] else edges))
        lines = [np.unique(np.concatenate([[np.inf], *(edges for *_, edges in found)])) for found in cuts]
        for line, found in zip(lines, cuts, strict=True):
            for tests, which, edges in found:
                splits["cut"][tests] = np.searchsorted(line, edges)[which]
        size = 8 * (int(self._n_states.max()) // 64 + 1)
        members = np.frombuffer(b"".join(bits.ljust(size, b"\0") for bits in self._members), "<i8")
        self.thresholds = {
            column: line[:-1] for column, line in zip(self._columns.tolist(), lines, strict=False)
        }
        sizes, self._errors = sizes_and_errors(ensemble, nodes.scores, roots)
        self._whole = IntegerRounding(problem, lines) if problem.features.were_integers else None
        bent = {
            feature: ensemble.edges_of(np.unique(nodes.threshold[by_feature[feature]]))
            for feature in problem.features.bent.keys() & by_feature.keys()
        }
        self._bends = BendRounding(problem, bent) if bent else None
        self._uncertain_states = [
            column
            for column in self._columns
            if self._short and self._states_differ(column, nodes, by_feature)
        ]
        edges, steps = np.concatenate(lines), np.repeat(is_whole, list(map(len, lines)))
        with np.errstate(over="ignore"):
            above = np.maximum(np.nextafter(edges, np.inf), edges + steps)
        self.forest = Forest(
            splits,
            roots,
            members.astype(np.int64).reshape(len(self._members), -1),
            edges,
            np.cumsum([0, *map(len, lines)]),
            self._n_states > 0,
            above,
            nodes.scores,
            *margins_of(ensemble, sizes, self._errors),
        )

    @property
    def looseness(self) -> str | None:
        """The reason why the search allows the attacker more than the threat does, if it does."""
        if self._incomplete:
            return (
                "CatBoost knows values of a free category that no row has, and cannot name them; give "
                "X_train, or a pandas category type that lists them all"
            )
        if self._loose:
            return "the model mixes categories with columns that move, which the search can only bound"
        if self._bends and not self._bends.is_clear(self._problem.rows, self._problem.moves).all():
            return self._bends.obstacle
        if self._short:
            return self._short.obstacle
        return self._whole.obstacle if self._whole and len(self._whole.variables) else None

    def at_rest(self, rows: Floats) -> Resting:
        values = self._values(rows)
        return Resting(values, self._values(rows, is_short=True) if self._short else values)

    def queries(self, parts: Parts, resting: Resting, labels: Indices, target: int) -> Queries:
        """Describe the parts to the kernel. `resting` and `labels` are those of the parts' owners."""
        moves, columns, n_columns = parts.moves, self._columns, len(self._columns)
        values, short_values = (each[parts.owners] for each in resting)
        lower, upper, ends = (
            values.copy(),
            values.copy(),
            np.clip([parts.lower, parts.upper], -_LARGEST, _LARGEST),
        )
        lower[:, :n_columns], upper[:, :n_columns] = ends[:, :, columns]
        may_blank, is_counted = np.isnan(values), np.zeros(values.shape, np.bool_)
        may_blank[:, :n_columns], prices = parts.may_blank[:, columns], np.zeros((values.shape[1], 2))
        prices[:n_columns] = moves.unit_costs.T[columns]
        for feature in self._loose:
            at, is_open = n_columns + self._features.index(feature), self._can_change(feature, ends, moves)
            lower[is_open, at], upper[is_open, at] = 0, 1
        changes_left = parts.changes_left
        queries = Queries(
            values,
            lower,
            upper,
            labels[parts.owners],
            may_blank,
            self._choices(moves),
            is_counted,
            np.full(len(parts), values.shape[1]) if changes_left is None else changes_left,
            prices,
            moves.norm.order == 2,
            target,
        )
        if changes_left is not None:
            is_counted[:, :n_columns] = parts.is_counted[:, columns]
            if self._whole or self._short:
                is_counted &= self._stays_in_its_cell(queries, short_values)
        self._widen(queries, short_values)
        may_blank |= np.isnan(lower)
        return queries

    def _choices(self, moves: Moves) -> Indices:
        """List, as bits, the states that each variable may change to."""
        is_chosen = np.ones((len(self._n_states), 64 * self.forest.members.shape[1]), np.bool_)
        for at in np.flatnonzero(moves.has_choices[self._columns]):
            is_chosen[at] = np.isin(np.arange(is_chosen.shape[1]) - 1, moves.choices[self._columns[at]])
        return np.packbits(is_chosen, axis=1, bitorder="little").view("<i8").astype(np.int64)

    def _widen(self, queries: Queries, short_values: Floats) -> None:
        if self._whole:
            self._whole.widen(queries)
        if self._bends:
            self._bends.widen(queries, self._columns)
        if self._short:
            self._short.widen(queries, short_values[:, len(self._columns) :])

    def _stays_in_its_cell(self, queries: Queries, short_values: Floats) -> Mask:
        """Mark the cells that rounding alone takes across no threshold. Any other may cross one for free."""
        stays, still = np.ones(queries.rows.shape, np.bool_), queries.rows
        queries = queries._replace(lower=still.copy(), upper=still.copy(), prices=queries.prices.copy())
        self._widen(queries, short_values)
        for at, edges in enumerate(self.thresholds.values()):
            first, last = np.searchsorted(edges, [queries.lower[:, at], queries.upper[:, at]])
            stays[:, at] = first == last
        return stays

    def holds_in_each_type(self, rows: Floats, moves: Moves) -> Mask:
        """Mark the rows, except those whose blank or free category takes other paths in the user's type."""
        columns = self._uncertain_states
        holds = ~(np.isnan(rows[:, columns]) | moves.free[columns]).any(axis=1)
        return np.asarray(holds & self._bends.is_clear(rows, moves) if self._bends else holds)

    def rows_at(self, rows: Floats, points: Floats) -> Floats:
        moved = rows.copy()
        moved[:, self._columns] = points[:, : len(self._columns)]
        return moved

    def variable_of(self, feature: int) -> int:
        """Find the variable of a feature that does not move."""
        return len(self._columns) + self._features.index(feature)

    def sums_at(self, resting: Floats, points: Floats) -> Floats:
        """Add up the leaves on the very arrays that the search uses, with fixed features as `resting`."""
        values = resting.copy()
        values[:, : len(self._columns)] = points[:, self._columns]
        parts = row_slices(values, max(1, _LEAVES_AT_ONCE // len(self._ensemble.trees)))
        return np.concatenate([self._sums(values[part]) for part in parts])

    def compare(self, rows: Floats, points: Floats) -> ScoreComparison:
        ensemble, problem = self._ensemble, self._problem
        read = ensemble.base + self.sums_at(self._values(points if self._loose else rows), points)
        own = ensemble.raw_scores(problem.features.feed(points)) if ensemble.raw_scores else None
        tolerance = 2 * self._errors + ensemble.slack
        return ScoreComparison.of_classes(read, own, tolerance, problem.codes_of(ensemble.classes))

    def _values(self, rows: Floats, is_short: bool = False) -> Floats:
        n_columns, values = len(self._columns), np.zeros((len(rows), len(self._n_states)))
        values[:, :n_columns] = rows[:, self._columns]
        if self._features:
            # The last state of a feature of categories stands for all that no test lists.
            others = self._n_states[n_columns:] - 1
            codes = np.trunc(fixed := self._encoded(rows, is_short)[:, self._features])
            values[:, n_columns:] = np.where(
                others < 0, fixed, np.where((codes < 0) | (codes > others), others, codes)
            )
        return values

    def _states_differ(self, column: int, nodes: Nodes, tests_of: dict[int, Indices]) -> bool:
        """Tell whether a blank or a category of this column passes a test otherwise in the user's type."""
        problem, states = self._problem, list(map(float, range(self._problem.moves.n_categories[column])))
        states += (
            [np.nan] if problem.moves.may_blank[column] or np.isnan(problem.rows[:, column]).any() else []
        )
        if not states:
            return False
        probes = np.repeat(problem.rows[:1], len(states), axis=0)
        probes[:, column] = states
        forms = np.array([self._encoded(probes), self._encoded(probes, is_short=True)])
        for feature in tests_of.keys() & np.flatnonzero(problem.features.source == column).tolist():
            edges = self._ensemble.edges_of(np.unique(nodes.threshold[tests_of[feature]]))
            # The tests of a one-hot bin are about its number, which is not among the forms.
            if feature in problem.features.bent and (np.ptp(forms[:, :, feature], axis=0) > 1e-3).any():
                return True
            if np.ptp(np.searchsorted(edges, forms[:, :, feature]), axis=0).any():
                return True
        return False

    def _sums(self, values: Floats) -> Floats:
        forest, n_trees = self.forest, len(self.forest.roots)
        has_state = np.isnan(values) | forest.is_category
        states = np.where(forest.is_category & ~np.isnan(values), values + 1, 0).astype(np.int64)
        nodes, walking = np.tile(forest.roots, len(values)), np.arange(len(values) * n_trees)
        while len(walking := walking[forest.splits["variable"][nodes[walking]] >= 0]):
            tests = forest.splits.take(nodes[walking])
            cells = walking // n_trees * values.shape[1] + tests["variable"]
            left = values.take(cells) <= forest.edges.take(
                forest.first_cell[tests["variable"]] + tests["cut"], mode="clip"
            )
            if len(listed := np.flatnonzero(has_state.take(cells))):
                state = states.take(cells[listed])
                left[listed] = forest.members[tests["members"][listed], state >> 6] >> (state & 63) & 1
            nodes[walking] = np.where(left, tests["left"], tests["right"])
        leaves = forest.scores[nodes.reshape(len(values), n_trees)]
        sums, first_class = np.zeros((len(values), len(self._ensemble.base))), self._ensemble.first_class
        for first in np.unique(first_class):
            sums[:, first : first + leaves.shape[2]] += leaves[:, first_class == first].sum(axis=1)
        return sums

    def _if_missing(self, feature: int, column: int) -> float:
        """Find the feature's value for a blank. Only `encode` knows whether a filled-in zero is stored."""
        problem, filled = self._problem, float(self._problem.features.if_missing[feature])
        can_be_blank = problem.moves.may_blank[column] or np.isnan(problem.rows[:, column]).any()
        if filled != 0 or self._ensemble.encode is None or not can_be_blank:
            return filled
        probe = problem.rows[:1].copy()
        probe[0, column] = np.nan
        return float(self._encoded(probe)[0, feature])

    def _encoded(self, rows: Floats, is_short: bool = False) -> Floats:
        encode, features = self._ensemble.encode, self._problem.features
        if is_short:
            return (encode or as_floats)(features.feed_short(rows))
        return encode(features.feed(rows)) if encode else features.transform(rows)

    def _source(self, feature: int) -> int:
        if (parts := self._ensemble.derived.get(feature)) is None:
            return int(self._problem.features.source[feature])
        moving = self._moving_parts(feature)
        if any(np.isnan(edge) and not self._problem.moves.n_categories[column] for column, _, edge in moving):
            raise _moving_category(moving[0][0])
        return moving[0][0] if moving and len(parts) == 1 and moving[0][1] not in self._incomplete else -1

    def _lacks_categories(self, feature: int) -> bool:
        """Tell whether the model knows values of a free category that are not among those tried.

        The outcome of each test on such a feature is then left to the attacker.
        """
        problem, has_all = self._problem, self._ensemble.has_all_categories
        column = problem.features.source[feature]
        if has_all is None or column < 0 or problem.moves.has_choices[column]:
            return False
        probes = np.repeat(problem.rows[:1], problem.moves.n_categories[column], axis=0)
        probes[:, column] = np.arange(len(probes))
        return len(probes) > 0 and not has_all(feature, problem.features.feed(probes))

    def _moving_parts(self, feature: int) -> list[tuple[int, int, float]]:
        source, parts = self._problem.features.source, self._ensemble.derived.get(feature, [])
        return [(int(source[part]), part, edge) for part, edge in parts if source[part] >= 0]

    def _can_change(self, feature: int, ends: Floats, moves: Moves) -> Mask:
        problem, is_open = self._problem, np.zeros(ends.shape[1], np.bool_)
        for column, part, edge in self._moving_parts(feature):
            lowest, highest = np.sort(problem.features.curves.get(part, np.asarray)(ends[:, :, column]), 0)
            is_open |= moves.free[column] | ((lowest <= edge) & (edge < highest))
        return is_open

    def _states(self, nodes: Nodes, tests: Indices, source: int, variable: int) -> Floats:
        """Return the tested feature's value in each state of its variable."""
        if source < 0:
            self._n_states[variable] = 2 + max(int(nodes.listed[test].max(initial=0)) for test in tests)
            return np.array([np.nan, *range(self._n_states[variable])])
        if not self._n_states[variable]:
            raise _moving_category(source)
        if source not in self._levels:
            probes = np.repeat(self._problem.rows[:1], self._n_states[variable] + 1, axis=0)
            probes[1:, source] = np.arange(self._n_states[variable])
            if self._problem.moves.may_blank[source] or np.isnan(self._problem.rows[:, source]).any():
                probes[0, source] = np.nan
            self._levels[source] = self._encoded(probes)
        return self._levels[source][:, nodes.feature[tests[0]]]

    def _sets(self, nodes: Nodes, tests: Indices, values: Floats) -> NDArray[Any]:
        """Return for each test the number of the set of states that it sends left."""
        if tests[0] in nodes.listed:
            left = np.array([np.isin(np.trunc(values), nodes.listed[test]) for test in tests])
            which = np.arange(len(tests))
        else:
            thresholds, which = np.unique(nodes.threshold[tests], return_inverse=True)
            left = values <= self._ensemble.edges_of(thresholds)[:, None]
        both_ways = np.stack([left, left | np.isnan(values)], axis=1).reshape(-1, len(values))
        packed = np.packbits(both_ways, axis=1, bitorder="little")
        numbers = np.array([self._members.setdefault(bits.tobytes(), len(self._members)) for bits in packed])
        return np.asarray(numbers[2 * which + nodes.missing_left[tests]])


def _moving_category(column: int) -> Unsupported:
    return Unsupported(f"the model takes column {column} for a category, and the threat moves it as a number")


def _groups(features: NDArray[Any]) -> Iterator[tuple[int, Indices]]:
    tests = np.flatnonzero(features >= 0)
    keys = features[tests].astype(np.min_scalar_type(features.max(initial=0)))  # Small keys sort by radix.
    counts = np.bincount(keys)
    for feature, group in enumerate(np.split(tests[np.argsort(keys, kind="stable")], np.cumsum(counts)[:-1])):
        if len(group):
            yield feature, group


def _last_inputs(curve: Callable[[Floats], Floats], edges: Floats, falls: bool) -> Floats:
    """Find, bit by bit, the greatest floats at which a rising curve is at most the edges.

    For a falling curve they are the greatest at which it is above the edges. Where there is none, -inf.
    """
    return last_floats(lambda values: curve(values) > edges if falls else curve(values) <= edges, len(edges))


class IntegerRounding:
    """Widens the search's boxes by what LightGBM's cast of integers to float32 can do."""

    obstacle = (
        "LightGBM rounds large integers to float32, and a safe row must be so both as integers and as "
        "floats; give X as floats if the model gets those"
    )

    def __init__(self, problem: Problem, lines: list[Floats]) -> None:
        features = problem.features
        if any(features.slope[feature] for feature in features.curves):
            raise Unsupported("LightGBM rounds large integers to float32 after they are weighted")
        sizes = [np.abs(line) for line in lines]
        self.variables = np.flatnonzero(
            [((size >= EXACT_IN_FLOAT32) & (size < 2.0**64)).any() for size in sizes]
        )
        """These variables have a threshold that an integer can cross as it is cast."""

    def widen(self, queries: Queries) -> None:
        at, lower, upper = self.variables, queries.lower, queries.upper
        with np.errstate(over="ignore"):
            whole = np.array([np.ceil(lower[:, at]), np.floor(upper[:, at])], np.float32)
        least, most = np.clip(whole, -_LARGEST, _LARGEST, dtype=np.float64)
        lower[:, at], upper[:, at] = np.minimum(lower[:, at], least), np.maximum(upper[:, at], most)
        queries.prices[at] = 0


class ShortFloatRounding:
    """Widens the search's boxes by what a scaler's rounding in a short type of floats can do."""

    def __init__(self, problem: Problem, columns: Indices) -> None:
        features, moves = problem.features, problem.moves
        self.obstacle = (
            f"a scaler rounds {features.short_type} rows otherwise than float64 ones, and a safe row must "
            "be so as both; give X as float64 if the model gets that"
        )
        # Each rounding on the way to a feature is as if the column had moved by a share of these sizes.
        scaled = [
            feature for feature in features.curves if features.slope[feature] and feature not in features.bent
        ]
        shifts, is_scaled = np.zeros(moves.n_columns), np.isin(columns, features.source[scaled])
        np.maximum.at(
            shifts, features.source[scaled], features.shifts[scaled] / np.abs(features.slope[scaled])
        )
        self.is_scaled, self._shifts = is_scaled, shifts[columns]
        self._share = STEPS_OF_SCALERS * float(np.finfo(features.short_type).eps) / 2 * is_scaled
        ends = np.abs(moves.box(np.array([np.fmin.reduce(problem.rows), np.fmax.reduce(problem.rows)])))
        sizes = np.where(np.isfinite(ends) & moves.budgeted, ends, 0).max(axis=(0, 1)) + shifts
        self._room = self._share * sizes[columns]
        """The most that rounding moves each column with a budget."""
        self._norm = moves.norm

    def widen(self, queries: Queries, short_values: Floats) -> None:
        """Widen in place. `short_values` are those of the variables that do not move, in the short type."""
        n_columns, lower, upper = len(self._room), queries.lower, queries.upper
        for ends, sign in [(lower[:, :n_columns], -1), (upper[:, :n_columns], 1)]:
            with np.errstate(over="ignore"):
                ends += sign * np.maximum(self._room, self._share * (np.abs(ends) + self._shifts))
            ends.clip(-_LARGEST, _LARGEST, out=ends)
        lower[:, n_columns:] = np.minimum(lower[:, n_columns:], short_values)
        upper[:, n_columns:] = np.maximum(upper[:, n_columns:], short_values)
        costs = self._room * queries.prices[:n_columns].max(axis=1)
        queries.prices[:] /= 1 + self._norm.lengths(np.append(costs, 0))
