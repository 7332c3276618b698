"""Search in many dimensions: a batch of queries walks a tree of sketches, and what survives is measured.

A pair meets ever dearer tests: its leaf's box, its sketch, its codes, a vectorised sum of its values, and last
the distance rule. Each of the first four only discards a pair that the rule would discard.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from .codes import code_reach, surely_within
from .collector import COUNT, OTHER, OWN, PAIRS, Collector, accept, qualifies, slot_for
from .compiling import by_type, inner, kernel
from .filter_index import FilterIndex, build_index
from .instructions import lowest_bit
from .metric import TAGS, LInf, NormTag, distance_of, is_l2, is_linf
from .partition import MOST_DEPTH, node_of
from .row_distances import box_measure, exact_distance, rough_distance
from .tiles import GROUP, LEAF, sum_over_words, survivors_of_columns
from .vectors import lanes_at_most, lanes_equal, load, splat, store
from .workers import Workers

# The last axis of `ceilings`: the largest measures that a qualifying row can have.
_SKETCH, _SKETCH_IF_TIES_LOSE, _CODES, _CODES_IF_TIES_LOSE = range(4)
_LARGEST_INT32 = 2**31 - 1


class FilterSearch:
    most_queries_per_task = 512

    def __init__(self, block: Block, radius: float | None, workers: Workers) -> None:
        self._norm = TAGS[block.norm]
        self._index, self.query_order = build_index(block, radius, workers)
        self._ceilings = np.empty((len(block.queries), 2, 4), np.int64)

    def run(self, collector: Collector, queries: NDArray[np.int32]) -> None:
        _search(self._norm, self._index, collector, self._ceilings, queries)


@kernel
def _search(
    norm: NormTag,
    index: FilterIndex,
    collector: Collector,
    ceilings: NDArray[np.int64],
    queries: NDArray[np.int32],
) -> None:
    # The queries that reached a node, one list for each depth.
    active, n_active = np.empty((MOST_DEPTH + 2, len(queries)), np.int32), np.empty(MOST_DEPTH + 2, np.int64)
    pending, measures = np.empty((MOST_DEPTH + 1, 3), np.int64), np.empty((GROUP, LEAF), np.int32)
    _walk(norm, index, collector, ceilings, queries, active, n_active, pending, measures)


@inner
def _walk(
    norm: NormTag,
    index: FilterIndex,
    collector: Collector,
    ceilings: NDArray[np.int64],
    queries: NDArray[np.int32],
    active: NDArray[np.int32],
    n_active: NDArray[np.int64],
    pending: NDArray[np.int64],
    measures: NDArray[np.int32],
) -> None:
    tree = index.tree
    for place, query in enumerate(queries):
        active[0, place] = query
        _set_ceilings(norm, index, collector, ceilings, query)
    n_active[0] = len(queries)
    # A nearest-row search first visits one likely leaf per query, so that the walk starts with good limits.
    n_seeds = 0 if collector.mode in (COUNT, PAIRS) else len(queries)
    pending[0, 0], pending[0, 1], pending[0, 2], n_pending = 0, len(tree.labels), 0, 1
    while n_pending > 0 and not collector.stop[0]:
        if n_seeds > 0:
            n_seeds -= 1
            visitors = queries[n_seeds : n_seeds + 1]
            leaf = _likely_leaf(norm, index, collector, visitors[0])
        else:
            n_pending -= 1
            leaf, end, depth = pending[n_pending, 0], pending[n_pending, 1], pending[n_pending, 2]
            node, count = node_of(leaf, end), 0
            for query in active[depth, : n_active[depth]]:
                ceiling = _ceiling(
                    collector, ceilings, query, tree.node_labels[node], tree.least_rows[node], _SKETCH
                )
                active[depth + 1, count] = query
                count += (
                    box_measure(norm, index.sketch.queries, query, tree.low, tree.high, node, ceiling)
                    <= ceiling
                )
            n_active[depth + 1], visitors = count, active[depth + 1, :count]
            if count > 0 and end - leaf > 1:
                middle = (leaf + end) // 2
                left_first = _left_is_nearer(norm, index, collector, visitors[count // 2], leaf, end)
                left, right = n_pending + left_first, n_pending + 1 - left_first
                pending[left, 0], pending[left, 1], pending[left, 2] = leaf, middle, depth + 1
                pending[right, 0], pending[right, 1], pending[right, 2] = middle, end, depth + 1
                n_pending += 2
                continue
        _scan_leaf(norm, index, collector, ceilings, leaf, visitors, measures)


@inner
def _likely_leaf(norm: NormTag, index: FilterIndex, collector: Collector, query: int) -> int:
    first, end = 0, len(index.tree.labels)
    while end - first > 1:
        middle = (first + end) // 2
        first, end = (
            (first, middle) if _left_is_nearer(norm, index, collector, query, first, end) else (middle, end)
        )
    return first


@inner
def _left_is_nearer(
    norm: NormTag, index: FilterIndex, collector: Collector, query: int, first: int, end: int
) -> bool:
    tree, points, middle = index.tree, index.sketch.queries, (first + end) // 2
    left, right = node_of(first, middle), node_of(middle, end)
    to_left = box_measure(norm, points, query, tree.low, tree.high, left, _LARGEST_INT32)
    return to_left <= box_measure(norm, points, query, tree.low, tree.high, right, _LARGEST_INT32)


@inner
def _ceiling(
    collector: Collector, ceilings: NDArray[np.int64], query: int, label: int, row: int, kind: int
) -> int:
    slot = slot_for(collector, query, label)
    return int(ceilings[query, slot, kind + (row >= collector.ties[query, slot])])


@inner
def _set_ceilings(
    norm: NormTag, index: FilterIndex, collector: Collector, ceilings: NDArray[np.int64], query: int
) -> None:
    codes, sketch = index.codes, index.sketch
    for slot in range(2):
        for ties_lose in range(2):
            limit = collector.limits[query, slot]
            if limit < 0 or (ties_lose and limit == 0):
                ceilings[query, slot, _SKETCH + ties_lose] = ceilings[query, slot, _CODES + ties_lose] = -1
                continue
            reach = code_reach(codes, limit)
            if ties_lose and codes.exact and not is_l2(norm):
                reach = limit - 1
            if is_linf(norm):
                # Black against white is a tie that most pairs of some image sets share.
                is_short = limit < codes.full_gap or (ties_lose and limit == codes.full_gap)
                reach = min(reach, 254.0 if is_short else 255.0)
            sketch_reach = (reach * sketch.gain + sketch.slack) * (1 + 2.0**-48)
            ceilings[query, slot, _CODES + ties_lose] = _whole_measure(norm, reach, 2.0**62)
            ceilings[query, slot, _SKETCH + ties_lose] = _whole_measure(norm, sketch_reach, _LARGEST_INT32)


@inner
def _whole_measure(norm: NormTag, distance: float, most: float) -> int:
    return math.floor(min(distance * distance if is_l2(norm) else distance, most))


@inner
def _scan_leaf(
    norm: NormTag,
    index: FilterIndex,
    collector: Collector,
    ceilings: NDArray[np.int64],
    leaf: int,
    visitors: NDArray[np.int32],
    measures: NDArray[np.int32],
) -> None:
    tree, last = index.tree, len(visitors) - 1
    real_rows = ~np.uint64(0) >> np.uint64(max(0, (leaf + 1) * LEAF - tree.n_rows))
    least_row = tree.least_rows[2 * leaf]
    for place, query in enumerate(visitors):
        member = place % GROUP
        if member == 0:
            group = (
                query,
                visitors[min(place + 1, last)],
                visitors[min(place + 2, last)],
                visitors[min(place + 3, last)],
            )
            _measure_group(norm, index, leaf, group, measures)
        labels = load(tree.labels, leaf, 0, LEAF)
        own = lanes_equal(labels, splat(collector.labels[query], labels))
        own_ceiling = ceilings[query, OWN, _SKETCH + (least_row >= collector.ties[query, OWN])]
        other_ceiling = ceilings[query, OTHER, _SKETCH + (least_row >= collector.ties[query, OTHER])]
        survivors = real_rows & _survivors(
            norm, index, leaf, query, own, own_ceiling, other_ceiling, measures, member
        )
        while survivors:
            lane = lowest_bit(survivors)
            survivors &= survivors - np.uint64(1)
            row, label = tree.order[leaf * LEAF + lane], tree.labels[leaf, lane]
            if is_linf(norm) or measures[member, lane] <= _ceiling(
                collector, ceilings, query, label, row, _SKETCH
            ):
                _refine(norm, index, collector, ceilings, np.int64(query), row, label, measures[member, lane])


@by_type
def _measure_group(norm: Any, index: Any, leaf: Any, group: Any, measures: Any) -> Any:
    if norm.instance_class is LInf:
        return lambda norm, index, leaf, group, measures: None
    return lambda norm, index, leaf, group, measures: sum_over_words(
        index.tiles, leaf, index.n_words, index.query_words, group, measures
    )


@by_type
def _survivors(
    norm: Any,
    index: Any,
    leaf: Any,
    query: Any,
    own: Any,
    own_ceiling: Any,
    other_ceiling: Any,
    measures: Any,
    member: Any,
) -> Any:
    def by_columns(norm, index, leaf, query, own, own_ceiling, other_ceiling, measures, member):  # type: ignore[no-untyped-def]
        point, telling = index.sketch.queries[query], index.telling[query]
        return survivors_of_columns(
            index.tiles, leaf, index.n_words, point, telling, own, own_ceiling, other_ceiling
        )

    def by_measures(norm, index, leaf, query, own, own_ceiling, other_ceiling, measures, member):  # type: ignore[no-untyped-def]
        totals = load(measures, member, 0, LEAF)
        if is_l2(norm):
            totals = (
                totals + load(index.row_squares, leaf, 0, LEAF) + splat(index.query_squares[query], totals)
            )
            store(measures, member, 0, totals)
        near_own = lanes_at_most(totals, splat(own_ceiling, totals))
        return (near_own & own) | (lanes_at_most(totals, splat(other_ceiling, totals)) & ~own)

    return by_columns if norm.instance_class is LInf else by_measures


@inner
def _refine(
    norm: NormTag,
    index: FilterIndex,
    collector: Collector,
    ceilings: NDArray[np.int64],
    query: int,
    row: int,
    label: int,
    sketch_measure: int,
) -> None:
    codes, slot = index.codes, slot_for(collector, query, label)
    limit, ceiling = collector.limits[query, slot], _ceiling(collector, ceilings, query, label, row, _CODES)
    measure = sketch_measure
    if is_linf(norm) or not index.sketch.is_whole:
        measure = box_measure(norm, codes.queries, query, codes.rows, codes.rows, row, ceiling)
    if measure > ceiling:
        return
    has_radius, distance = collector.mode in (COUNT, PAIRS), distance_of(norm, float(measure))
    if not codes.exact:
        if has_radius and surely_within(codes, query, row, distance, limit):
            distance = 0.0
        else:
            distance = rough_distance(norm, index.queries, query, index.rows, row)
            if not is_linf(norm) and distance <= limit * (1 + codes.margin):
                if not (has_radius and distance * (1 + codes.margin) <= limit):
                    distance = exact_distance(norm, index.queries[query], index.rows[row])
    if qualifies(collector, query, slot, distance, row):
        accept(collector, query, row, label, distance)
        if not has_radius:
            _set_ceilings(norm, index, collector, ceilings, query)
