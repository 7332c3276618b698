"""Search in few dimensions: each query walks a tree of the rows themselves.

Boxes and leaves are measured by the distance rule itself, which is monotone, so no margin is needed.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from .collector import COUNT, OTHER, OWN, PAIRS, Collector, accept, add_weight, qualifies, slot_for
from .compiling import inner, kernel, read_only
from .instructions import lowest_bit
from .metric import TAGS, NormTag, as_float64, distance_of, gap, measure_bound, rise, with_gap
from .partition import MIXED, MOST_DEPTH, Tree, build_tree, leaves_by_column, node_of, spatial_order
from .vectors import lanes_at_most, lanes_equal, larger, load, smaller, splat, store
from .workers import Workers

LEAF = 32


class TreeSearch:
    most_queries_per_task = 2048

    def __init__(self, block: Block, weights: NDArray[np.int64], workers: Workers) -> None:
        self._norm, self._queries = TAGS[block.norm], read_only(block.queries)
        rows = read_only(block.rows)
        self._tree = build_tree(rows, block.row_labels, LEAF, workers)
        self._tiles = leaves_by_column(self._tree, rows, rows.shape[1], workers)
        order = self._tree.order[: len(rows)]
        self._weight_before = np.concatenate([[0], weights[order].cumsum()])
        self.query_order = (
            order if block.queries is block.rows else spatial_order(self._queries, 256, workers)
        )

    def run(self, collector: Collector, queries: NDArray[np.int32]) -> None:
        _search(self._norm, self._tree, self._tiles, self._weight_before, self._queries, collector, queries)


@kernel
def _search(
    norm: NormTag,
    tree: Tree,
    tiles: NDArray[Any],
    weight_before: NDArray[np.int64],
    points: NDArray[Any],
    collector: Collector,
    queries: NDArray[np.int32],
) -> None:
    pending, bounds = np.empty((MOST_DEPTH + 1, 2), np.int64), np.empty(MOST_DEPTH + 1)
    measures = np.empty((1, LEAF))
    for query in queries:
        if not collector.stop[0]:
            _walk(
                norm,
                tree,
                tiles,
                weight_before,
                points[query],
                collector,
                np.int64(query),
                pending,
                bounds,
                measures,
            )


@inner
def _walk(
    norm: NormTag,
    tree: Tree,
    tiles: NDArray[Any],
    weight_before: NDArray[np.int64],
    point: NDArray[Any],
    collector: Collector,
    query: int,
    pending: NDArray[np.int64],
    bounds: NDArray[np.float64],
    measures: NDArray[np.float64],
) -> None:
    pending[0, 0], pending[0, 1], bounds[0], depth = 0, len(tree.labels), 0.0, 1
    has_radius = collector.mode in (COUNT, PAIRS)
    while depth > 0:
        depth -= 1
        first, end = pending[depth, 0], pending[depth, 1]
        node = node_of(first, end)
        slot = slot_for(collector, query, tree.node_labels[node])
        if not qualifies(collector, query, slot, bounds[depth], tree.least_rows[node]):
            continue
        if has_radius and _farthest(norm, tree, node, point) <= collector.limits[query, OTHER]:
            _accept_all(tree, weight_before, collector, query, first, end)
        elif end - first == 1:
            _scan_leaf(norm, tree, tiles, first, point, collector, query, measures)
        else:
            middle = (first + end) // 2
            left = _nearest(norm, tree, node_of(first, middle), point)
            right = _nearest(norm, tree, node_of(middle, end), point)
            left_at, right_at = depth + (left <= right), depth + (left > right)
            pending[left_at, 0], pending[left_at, 1], bounds[left_at] = first, middle, left
            pending[right_at, 0], pending[right_at, 1], bounds[right_at] = middle, end, right
            depth += 2


@inner
def _nearest(norm: NormTag, tree: Tree, node: int, point: NDArray[Any]) -> float:
    low, high, measure = tree.low[node], tree.high[node], 0.0
    for column, value in enumerate(point):
        measure = with_gap(norm, measure, rise(larger(value, low[column]), smaller(value, high[column])))
    return distance_of(norm, measure)


@inner
def _farthest(norm: NormTag, tree: Tree, node: int, point: NDArray[Any]) -> float:
    low, high, measure = tree.low[node], tree.high[node], 0.0
    for column, value in enumerate(point):
        measure = with_gap(norm, measure, larger(gap(value, low[column]), gap(value, high[column])))
    return distance_of(norm, measure)


@inner
def _accept_all(
    tree: Tree, weight_before: NDArray[np.int64], collector: Collector, query: int, first: int, end: int
) -> None:
    start, stop, label = first * LEAF, min(end * LEAF, tree.n_rows), tree.node_labels[node_of(first, end)]
    ignores_labels = collector.labels[query] < 0 and collector.counts.shape[1] == 1
    if collector.mode == COUNT and (ignores_labels or label != MIXED):
        add_weight(collector, query, label, weight_before[stop] - weight_before[start])
        return
    for position in range(start, stop):
        label = tree.labels[position // LEAF, position % LEAF]
        if label != collector.labels[query]:
            accept(collector, query, tree.order[position], label, 0.0)


@inner
def _scan_leaf(
    norm: NormTag,
    tree: Tree,
    tiles: NDArray[Any],
    leaf: int,
    point: NDArray[Any],
    collector: Collector,
    query: int,
    measures: NDArray[np.float64],
) -> None:
    totals = splat(0.0, as_float64(load(tiles, 0, 0, LEAF)))
    for column, value in enumerate(point):
        values = load(tiles, leaf * len(point) + column, 0, LEAF)
        totals = with_gap(norm, totals, gap(values, splat(value, values)))
    store(measures, 0, 0, totals)
    labels = load(tree.labels, leaf, 0, LEAF)
    is_own = lanes_equal(labels, splat(collector.labels[query], labels))
    near_own = lanes_at_most(totals, splat(measure_bound(norm, collector.limits[query, OWN]), totals))
    near_other = lanes_at_most(totals, splat(measure_bound(norm, collector.limits[query, OTHER]), totals))
    candidates = (near_own & is_own) | (near_other & ~is_own)
    while candidates:
        lane = lowest_bit(candidates)
        candidates &= candidates - np.uint64(1)
        if leaf * LEAF + lane < tree.n_rows:
            row, label = tree.order[leaf * LEAF + lane], tree.labels[leaf, lane]
            distance = distance_of(norm, measures[0, lane])
            if qualifies(collector, query, slot_for(collector, query, label), distance, row):
                accept(collector, query, row, label, distance)
