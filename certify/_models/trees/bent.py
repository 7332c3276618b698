"""Trees whose features have gone through quantiles, powers or bins."""

from dataclasses import replace

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._threat import Moves
from certify_kernels.trees import Queries

from ..problem import FeatureMap, Problem
from ..traces import ColumnTrace
from .ensemble import Ensemble, Nodes


def with_bin_numbers(ensemble: Ensemble, features: FeatureMap) -> tuple[Ensemble, FeatureMap]:
    """Rewrite each test of a one-hot bin as tests of the bin's number, which rises with its column."""
    flags = {feature: parts for feature, trace in features.bent.items() if (parts := trace.around_flag())}
    if not flags:
        return ensemble, features
    numbers, values = np.full(len(features.source), -1), np.zeros((len(features.source), 2))
    if_missing, slope = features.if_missing.copy(), features.slope.copy()
    for feature, (before, number, outside_and_inside) in flags.items():
        numbers[feature], values[feature] = number, outside_and_inside
        if_missing[feature], slope[feature] = before.if_missing, before.direction
    traces = {feature: before for feature, (before, *_) in flags.items()}
    trees = [_with_number_tests(tree, numbers, values, ensemble) for tree in ensemble.trees]
    return replace(ensemble, trees=trees), replace(
        features,
        if_missing=if_missing,
        slope=slope,
        curves=features.curves | traces,
        bent=features.bent | traces,
    )


def _with_number_tests(tree: Nodes, numbers: Indices, values: Floats, ensemble: Ensemble) -> Nodes:
    """Ask first whether the number is below the bin's, and then whether it is above."""
    tests = np.flatnonzero(np.isin(tree.feature, np.flatnonzero(numbers >= 0)))
    features, added = tree.feature[tests].astype(np.int64), len(tree.feature) + np.arange(len(tests))
    goes_left = ensemble.edges_of(tree.threshold[tests].astype(np.float64)) >= values[features].T
    outside, inside = np.where(goes_left, tree.left[tests], tree.right[tests])
    longer = tree.with_copies(tests)
    threshold, left, right = longer.threshold, longer.left, longer.right
    threshold[tests], left[tests], right[tests] = numbers[features] - 0.5, outside, added
    threshold[added], left[added], right[added] = numbers[features] + 0.5, inside, outside
    return longer


class BendRounding:
    """Finds the values so near a threshold that rounding, or the type of floats, decides their side.

    The search takes each threshold for one point of its column. That is right for a row unless the ends of
    its box, or its own value, are such values, or its box holds some at which two thresholds are in doubt.
    """

    obstacle = (
        "some rows end within rounding of a threshold that a quantile, power or binning step has moved; if X "
        "is float32, give it as float64 if the model gets that"
    )

    def __init__(self, problem: Problem, edges: dict[int, Floats]) -> None:
        """`edges` has, for each bent feature, the greatest values that its tests send left."""
        self._moves, features = problem.moves, problem.features
        found: dict[int, list[Floats]] = {}
        for feature, values in edges.items():
            zones = _zones(features.bent[feature], values, features.short_type)
            found.setdefault(int(features.source[feature]), []).append(zones)
        self._zones: dict[int, tuple[Floats, Mask]] = {}
        """For each column, the intervals in doubt, open on the left, and those that no box may meet."""
        for column, parts in found.items():
            low, high = zones = (joined := np.hstack(parts))[:, np.argsort(joined[0], kind="stable")]
            overlaps = low[1:] < np.maximum.accumulate(high)[:-1]
            is_bad = np.isinf(zones).any(axis=0) | (self._moves.whole[column] & (np.floor(high) > low))
            if features.short_type is not None:  # It may give a value that lies in no cell of the search.
                is_bad |= (
                    np.append(overlaps, False) | np.append(False, overlaps) | self._moves.follows[column]
                )
            self._zones[column] = zones[:, low < high], is_bad[low < high]

    def is_clear(self, rows: Floats, moves: Moves) -> Mask:
        (lower, upper), is_clear = moves.box(rows), np.ones(len(rows), bool)
        for column, (zones, is_bad) in self._zones.items():
            for cells in (rows[:, column], lower[:, column], upper[:, column]):
                is_clear &= ~_meets(zones, cells, cells)
            is_clear &= ~_meets(zones[:, is_bad], lower[:, column], upper[:, column])
        return is_clear

    def widen(self, queries: Queries, columns: Indices) -> None:
        """Let a move under l1 or l2 be longer by the widths of the intervals."""
        room = np.zeros(len(queries.prices))
        for column, (zones, is_bad) in self._zones.items():
            room[np.searchsorted(columns, column)] = np.diff(zones[:, ~is_bad], axis=0).max(initial=0)
        queries.prices[:] /= 1 + self._moves.norm.lengths(room * queries.prices.max(axis=1))


def _meets(zones: Floats, lower: Floats, upper: Floats) -> Mask:
    ends = np.append(np.nan, np.maximum.accumulate(zones[1]))
    return np.asarray(ends[np.searchsorted(zones[0], upper)] >= lower)


def _zones(trace: ColumnTrace, edges: Floats, short_type: "np.dtype[np.floating] | None") -> Floats:
    """Find for each edge the interval of values whose side depends on rounding, or on their type."""
    zones = trace.zones(edges, np.float64)
    if short_type is None:
        return zones
    low, high = (
        np.minimum(zones[0], (short := trace.zones(edges, short_type))[0]),
        np.maximum(zones[1], short[1]),
    )
    # An interval that holds no short float is in doubt only as far as it is in float64.
    with np.errstate(over="ignore"):
        last = high.astype(short_type)
        last = np.where(last > high, np.nextafter(last, short_type.type(-np.inf)), last)
    return np.where(last > low, [low, high], zones)
