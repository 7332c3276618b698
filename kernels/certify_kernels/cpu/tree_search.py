"""Search in few dimensions: each query walks a tree of the rows themselves, nearest branch first.

Boxes and leaves are measured by the distance rule itself, which is monotone, so no margin is needed.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from .collector import COUNT, OTHER, OWN, PAIRS, Collector, accept, add_weight, qualifies, slot_for
from .compiling import aligned_zeros, inner, lean_kernel, read_only
from .forks import BRANCHES, END, FIRST, FORK, Forks, build_forks
from .groups import START, STOP, Groups, lanes_between
from .instructions import lowest_bit
from .metric import NormTag, as_float64, distance_of, gap, in_budgets, measure_bound, rise, tag_of, with_gap
from .partition import MIXED, MOST_DEPTH, Tree, build_tree, leaves_by_column, node_of, spatial_order
from .vectors import lanes_at_most, lanes_equal, larger, load, smaller, smallest_lane, splat, store
from .workers import Workers

LEAF = 32


class _Index(NamedTuple):
    tree: Tree
    forks: Forks
    tiles: NDArray[Any]
    weight_before: NDArray[np.int64]
    runs: NDArray[np.int32]


class TreeSearch:
    most_queries_per_task = 2048

    def __init__(self, block: Block, groups: Groups, weights: NDArray[np.int64], workers: Workers) -> None:
        self._norm, self._queries = tag_of(block.rule), read_only(block.queries)
        rows, budgets = read_only(block.rows), block.rule.budgets
        order = spatial_order(rows, groups.rows, budgets, LEAF, workers)
        tree = build_tree(rows, block.row_labels, order, LEAF, workers)
        tiles = leaves_by_column(tree, rows, rows.shape[1], workers)
        self._index = _Index(
            tree, build_forks(tree), tiles, np.concatenate([[0], weights[order].cumsum()]), groups.runs
        )
        meets_itself = block.queries is block.rows
        self.query_order = (
            order if meets_itself else spatial_order(self._queries, groups.queries, budgets, 256, workers)
        )

    def run(self, collector: Collector, queries: NDArray[np.int32]) -> None:
        path, measures = np.empty(MOST_DEPTH, np.int64), aligned_zeros((MOST_DEPTH, LEAF), np.float64)
        _search(self._norm, self._index, self._queries, collector, queries, path, measures)


@lean_kernel
def _search(
    norm: NormTag,
    index: _Index,
    points: NDArray[Any],
    collector: Collector,
    queries: NDArray[np.int32],
    path: NDArray[np.int64],
    measures: NDArray[np.float64],
) -> None:
    """Per depth, `path` holds the fork, and `measures` the measure to each branch not yet taken."""
    tree, has_radius = index.tree, collector.mode in (COUNT, PAIRS)
    for place in range(len(queries)):
        query = int(np.int64(queries[place]))
        point, path[0], depth = points[query], 0, 0
        _open_fork(norm, index, 0, query, point, measures, 0)
        while depth >= 0 and not collector.stop[0]:
            untaken = load(measures, depth, 0, BRANCHES)
            least = smallest_lane(untaken)
            if least == math.inf or least > measure_bound(norm, collector.limits[query, OTHER]):
                depth -= 1
                continue
            lane = np.uint64(lowest_bit(lanes_equal(untaken, splat(least, untaken))))
            measures[np.uint64(depth), lane] = math.inf
            branch = index.forks.branches[np.uint64(path[np.uint64(depth)]), lane]
            first, end = branch[FIRST], branch[END]
            node = np.uint64(node_of(first, end))
            slot = slot_for(collector, query, tree.node_labels[node])
            if not qualifies(collector, query, slot, distance_of(norm, least), tree.least_rows[node]):
                continue
            if end - first == 1:
                _scan_leaf(norm, index, first, point, collector, query, measures[-1:])
            elif has_radius and _farthest(norm, tree, node, point) <= collector.limits[query, OTHER]:
                _accept_all(index, collector, query, first, end)
            else:
                depth += 1
                path[depth] = branch[FORK]
                _open_fork(norm, index, int(np.int64(branch[FORK])), query, point, measures, depth)


@inner
def _open_fork(
    norm: NormTag,
    index: _Index,
    fork: int,
    query: int,
    point: NDArray[Any],
    measures: NDArray[np.float64],
    depth: int,
) -> None:
    """Note the measure to each branch, which is infinite where it holds no row of the query's group."""
    forks, start, stop = index.forks, index.runs[query, START], index.runs[query, STOP]
    totals = load(forks.start, fork, 0, BRANCHES)
    for column in range(len(point)):
        low = load(forks.low, fork * len(point) + column, 0, BRANCHES)
        high, value = load(forks.high, fork * len(point) + column, 0, BRANCHES), splat(point[column], low)
        totals = with_gap(
            norm, totals, in_budgets(norm, rise(larger(value, low), smaller(value, high)), column)
        )
    store(measures, depth, 0, totals)
    if stop - start < index.tree.n_rows:
        for lane in range(BRANCHES):
            branch = forks.branches[fork, lane]
            if max(start, branch[FIRST] * LEAF) >= min(stop, branch[END] * LEAF):
                measures[depth, lane] = math.inf


@inner
def _farthest(norm: NormTag, tree: Tree, node: Any, point: NDArray[Any]) -> float:
    low, high, measure = tree.low[node], tree.high[node], 0.0
    for column, value in enumerate(point):
        widest = larger(gap(value, low[column]), gap(value, high[column]))
        measure = with_gap(norm, measure, in_budgets(norm, widest, column))
    return distance_of(norm, measure)


@inner
def _accept_all(index: _Index, collector: Collector, query: int, first: int, end: int) -> None:
    tree = index.tree
    start, stop = max(first * LEAF, index.runs[query, START]), min(end * LEAF, index.runs[query, STOP])
    label = tree.node_labels[node_of(first, end)]
    ignores_labels = collector.labels[query] < 0 and collector.counts.shape[1] == 1
    if collector.mode == COUNT and (ignores_labels or label != MIXED):
        add_weight(collector, query, label, index.weight_before[stop] - index.weight_before[start])
        return
    for position in range(start, stop):
        label = tree.labels[position // LEAF, position % LEAF]
        if label != collector.labels[query]:
            accept(collector, query, tree.order[position], label, 0.0)


@inner
def _scan_leaf(
    norm: NormTag,
    index: _Index,
    leaf: int,
    point: NDArray[Any],
    collector: Collector,
    query: int,
    measures: NDArray[np.float64],
) -> None:
    tree, totals = index.tree, splat(0.0, as_float64(load(index.tiles, 0, 0, LEAF)))
    for column in range(len(point)):
        values = load(index.tiles, leaf * len(point) + column, 0, LEAF)
        totals = with_gap(norm, totals, in_budgets(norm, gap(values, splat(point[column], values)), column))
    store(measures, 0, 0, totals)
    labels = load(tree.labels, leaf, 0, LEAF)
    in_group = lanes_between(index.runs[query, START] - leaf * LEAF, index.runs[query, STOP] - leaf * LEAF)
    lanes = in_group & _near_lanes(norm, collector, query, labels, totals)
    if collector.mode == COUNT:
        _count_lanes(norm, index, leaf, lanes, collector, query, measures)
        return
    while lanes:
        lane = np.uint64(lowest_bit(lanes))
        lanes &= lanes - np.uint64(1)
        row, label = tree.order[np.uint64(leaf * LEAF) + lane], tree.labels[np.uint64(leaf), lane]
        distance = distance_of(norm, measures[0, lane])
        if qualifies(collector, query, slot_for(collector, query, label), distance, row):
            accept(collector, query, row, label, distance)
            if collector.mode != PAIRS:
                lanes &= _near_lanes(norm, collector, query, labels, totals)


@inner
def _count_lanes(
    norm: NormTag,
    index: _Index,
    leaf: int,
    lanes: np.uint64,
    collector: Collector,
    query: int,
    measures: NDArray[np.float64],
) -> None:
    """Faster than accepting each row, which would fetch its weight from far away."""
    radius, labels = collector.limits[query, OTHER], index.tree.labels[leaf]
    before = index.weight_before[leaf * LEAF :]
    while lanes:
        lane = np.uint64(lowest_bit(lanes))
        lanes &= lanes - np.uint64(1)
        if distance_of(norm, measures[0, lane]) <= radius:
            add_weight(collector, query, labels[lane], before[lane + np.uint64(1)] - before[lane])


@inner
def _near_lanes(norm: NormTag, collector: Collector, query: int, labels: Any, totals: Any) -> Any:
    is_own = lanes_equal(labels, splat(collector.labels[query], labels))
    near_own = lanes_at_most(totals, splat(measure_bound(norm, collector.limits[query, OWN]), totals))
    near_other = lanes_at_most(totals, splat(measure_bound(norm, collector.limits[query, OTHER]), totals))
    return (near_own & is_own) | (near_other & ~is_own)
