"""Nearest rows in the k-d tree, for a batch of neighbouring queries that walk it together.

A greedy walk to one leaf gives each query a limit, and the full walk follows. Each loop runs over queries
that do not depend on each other, so the processor overlaps them. A query's *place* is its index in the batch.

The walks read a float32 copy of the tree, which rules out most boxes and rows at a quarter of the rule's
cost. Only the rule, on the values themselves, admits a row or breaks a tie. Where clusters lie over about
10**7 of their own widths apart, the copy is too coarse to prune, and the search takes several times as long.

The copy loses no row, for this reason. It stores a value x as u = clip(scale * (x - centre) / budget). The
scale brings usual values near 1, and clipping never widens a gap. The stored number lies within 2**-23 * |u|
+ 1e-23 of u. A row's u is at most the query's plus their gap, so between the copies

    |query - row| <= (1 + 2**-23) * scale * distance + 2**-22 * |query| + 2e-23 * columns.

Float32 computes that over d columns to within a factor of (1 + 2**-24)**(d + 2), or 1e-22 * sqrt(d) where
squares underflow. The rule's own rounding is far less, and what underflow hides from it stays under
1e-20 * sqrt(d) at any scale up to 1e140. The margin and the slack exceed all of these. A reduced distance
that overflows has a threshold that does too. A box is never further than a row inside it.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..collector import NEAREST_TWO, NO_ROW, OTHER, OWN, Collector, qualifies, take_nearer
from ..compiler import Index, inner, lean_kernel
from ..distances import NormTag, as_float64, distance_of, is_l2, length_at, rdist_bound, with_rough_gaps
from ..groups import lanes_between
from ..simd.instructions import lowest_bit
from ..simd.vectors import (
    absolute,
    aligned_zeros,
    convert,
    in_lanes,
    lanes_at_most,
    lanes_equal,
    larger,
    load,
    prefetch,
    smaller,
    smallest_lane,
    splat,
    store,
)
from ..workers import Workers
from .tree import FANOUT, LABEL, LEAF, LEAST_ROW, NO_NODE, NODE, START, WideTree, children_in_group, to_boxes

_LARGEST = 1e38
"""Values are clipped to this, so that no difference of two overflows."""
_ROWS_THAT_SET_THE_CENTRE = 15

LARGEST_BATCH = 512
_MASKS_AT_ONCE = 64
_AHEAD = 16
"""Neighbouring queries lie far apart in memory, so each is fetched this many places early."""
_MOST_VALUES_PER_BATCH = 2**18
_ONE, _ALL = np.uint64(1), np.uint64(2**FANOUT - 1)

# These name the columns of a batch's `state`, `bounds` and `hits`.
_QUERY, _OWN_LABEL, _RUN_START, _RUN_STOP, _LAST_LEAF = range(5)
_LOWER_THRESHOLDS, _SLACK = 2, 4
_PLACE, _AT, _LANES, _EIGHT = range(4)


class Float32Tree(NamedTuple):
    """The boxes and tiles of a WideTree, centred, scaled and rounded to float32."""

    boxes: NDArray[np.float32]
    tiles: NDArray[np.float32]
    scaling: NDArray[np.float64]
    """The rows are half of each column's centre and twice its factor. Halves subtract without overflow."""
    scale: float
    margin: float
    is_exact: bool
    """If true, the float32 distances equal those of the rule."""


def build_float32_tree(
    tree: WideTree, rows: NDArray[Any], budgets: NDArray[np.float64] | None, is_exact: bool, workers: Workers
) -> Float32Tree:
    width = rows.shape[1]
    sample = np.sort(rows[:: -(-len(rows) // _ROWS_THAT_SET_THE_CENTRE)], axis=0)
    least, centre, greatest = sample[[0, len(sample) // 2, -1]].astype(np.float64) / 2
    # Float64 rounds a uint64 by a share of its own size, which a centre would magnify.
    if rows.dtype == np.uint64:
        centre[:] = 0
    with np.errstate(all="ignore"):
        factors = np.full(width, 2.0) if budgets is None else 2 / np.maximum(budgets, 1e-300)
        spread = float(((greatest - least) * factors).max())
        scale = 1.0 if is_exact or not spread else min(max(1 / spread, 1e-140), 1e140)
        factors = np.minimum(factors * scale, 1e300)  # A smaller factor is safe.
    scaling = np.array([centre, factors * (factors > 1e-300)])
    tables = []
    for exact in (tree.boxes, tree.tiles):
        tables.append(aligned_zeros(exact.shape, np.float32))
        workers.share(
            partial(_copy_as_float32, exact, scaling, tables[-1]), len(exact) // width, width * LEAF
        )
    return Float32Tree(tables[0], tables[1], scaling, scale, math.exp((width + 8) * 2.0**-23), is_exact)


@lean_kernel
def _copy_as_float32(
    exact: NDArray[Any], scaling: NDArray[np.float64], copy: NDArray[np.float32], start: int, stop: int
) -> None:
    width = np.uint64(scaling.shape[1])
    for node in range(np.uint64(start), np.uint64(stop)):
        for column in range(width):
            place, centre, factor = node * width + column, scaling[0, column], scaling[1, column]
            for first in range(0, exact.shape[1], FANOUT):
                values = as_float64(load(exact, place, first, FANOUT))
                values = (values * splat(0.5, values) - splat(centre, values)) * splat(factor, values)
                values = smaller(larger(values, splat(-_LARGEST, values)), splat(_LARGEST, values))
                store(copy, place, first, convert(values, np.float32))


@inner
def _copy_query(
    approx: Float32Tree, points: NDArray[Any], query: Index, copies: NDArray[np.float32], place: Index
) -> float:
    """Write the float32 copy of a query, and return the slack that its rounding needs."""
    size = 0.0
    for column in range(points.shape[1]):
        value = (points[query, column] * 0.5 - approx.scaling[0, column]) * approx.scaling[1, column]
        copies[place, column] = value = smaller(larger(value, -_LARGEST), _LARGEST)
        size += absolute(value)
    return float(size * 2.0**-21 + points.shape[1] * 1e-18)


@inner
def _undecided_range(
    norm: NormTag, approx: Float32Tree, slack: float, distance: float
) -> tuple[float, float]:
    """Return the two thresholds between which float32 cannot compare a reduced distance with `distance`.

    Below the lower one a row is very likely nearer. Above the upper one it is certainly further.
    """
    length = length_at(norm, distance) * approx.scale
    lower, upper = larger(length * (2 - approx.margin) - slack, 0.0), (length + slack) * approx.margin
    return (lower * lower, upper * upper) if is_l2(norm) else (lower, upper)


@inner
def _two_to_children(
    norm: NormTag,
    boxes: NDArray[np.float32],
    node: Index,
    points: NDArray[np.float32],
    one: Index,
    two: Index,
) -> tuple[Any, Any]:
    """Return the reduced distances from two queries to a node's boxes. Two sums at once hide the latency."""
    width = np.uint64(points.shape[1])
    first = second = splat(0, load(boxes, 0, 0, FANOUT))
    for column in range(width):
        low = load(boxes, node * width + column, 0, FANOUT)
        high = load(boxes, node * width + column, FANOUT, FANOUT)
        a, b = splat(points[one, column], low), splat(points[two, column], low)
        first = with_rough_gaps(norm, first, a - smaller(larger(a, low), high))
        second = with_rough_gaps(norm, second, b - smaller(larger(b, low), high))
    return first, second


@inner
def _two_to_rows(
    norm: NormTag,
    tiles: NDArray[np.float32],
    leaf: Index,
    points: NDArray[np.float32],
    one: Index,
    two: Index,
) -> tuple[Any, Any]:
    width = np.uint64(points.shape[1])
    first = second = splat(0, load(tiles, 0, 0, LEAF))
    for column in range(width):
        values = load(tiles, leaf * width + column, 0, LEAF)
        first = with_rough_gaps(norm, first, values - splat(points[one, column], values))
        second = with_rough_gaps(norm, second, values - splat(points[two, column], values))
    return first, second


class TreeBatch(NamedTuple):
    """The state of a batch of queries, and scratch space for its walk."""

    points: NDArray[np.float32]
    state: NDArray[np.int32]
    """Each place has its query, its label, the run of its group, and the last leaf of a greedy walk."""
    bounds: NDArray[np.float32]
    """Each place has the upper threshold of each slot, the lower threshold of each slot, and the slack."""
    path: NDArray[np.uint64]
    """Each depth has its node, a mask of the children still to visit, and the number of places that came."""
    active: NDArray[np.uint32]
    """Each depth lists the places that reached its node."""
    masks: NDArray[np.uint8]
    """Each of those places has a mask of the children that it needs."""
    to_children: NDArray[np.float32]
    """Each depth has the reduced distances to the children: first summed over its places, then for each."""
    to_rows: NDArray[np.float32]
    hits: NDArray[np.uint64]
    """These are the visitors of a leaf that have rows for the rule to measure."""
    exact: NDArray[np.float64]


def new_batch(tree: WideTree, n_queries: int, width: int) -> TreeBatch:
    size = max(1, min(LARGEST_BATCH, n_queries, _MOST_VALUES_PER_BATCH // width))
    n_depths = len(tree.labels).bit_length() // 3 + 2
    return TreeBatch(
        np.empty((size, width), np.float32),
        np.empty((size, 8), np.int32),
        np.empty((size, 8), np.float32),
        np.empty((n_depths, 3), np.uint64),
        np.zeros((n_depths, size + 1), np.uint32),
        np.empty((n_depths, size + _MASKS_AT_ONCE), np.uint8),
        aligned_zeros((n_depths, (size + 2) * FANOUT), np.float32),
        aligned_zeros((size + 1, LEAF), np.float32),
        np.empty((size, 4), np.uint64),
        np.empty((size, FANOUT)),
    )


@inner
def _refresh(
    norm: NormTag, approx: Float32Tree, collector: Collector, batch: TreeBatch, place: Index
) -> None:
    """Recompute a place's label and thresholds from the collector."""
    query = np.uint64(batch.state[place, _QUERY])
    batch.state[place, _OWN_LABEL] = collector.labels[query]
    for slot in (OWN, OTHER):
        limit, lower, upper = collector.limits[query, slot], 0.0, -1.0
        if limit >= 0:
            lower, upper = _undecided_range(norm, approx, np.float64(batch.bounds[place, _SLACK]), limit)
        batch.bounds[place, slot], batch.bounds[place, _LOWER_THRESHOLDS + slot] = upper, lower


@inner
def _near_lanes(batch: TreeBatch, place: Index, labels: Any, totals: Any, own: Any) -> Any:
    """Return a mask of the lanes within their thresholds. `own` is that of the query's own label."""
    is_own = lanes_equal(labels, splat(batch.state[place, _OWN_LABEL], labels))
    uppers = in_lanes(is_own, splat(own, totals), splat(batch.bounds[place, OTHER], totals))
    return lanes_at_most(totals, uppers)


@inner
def _least_lane(lanes: Any, totals: Any) -> np.uint64:
    """Return the first of these lanes that has the least total, or 63 if there are none."""
    least = smallest_lane(in_lanes(lanes, totals, splat(math.inf, totals)))
    return np.uint64(lowest_bit(lanes & lanes_equal(totals, splat(least, totals)) | np.uint64(2**63)))


@lean_kernel
def find_nearest(
    norm: NormTag,
    tree: WideTree,
    approx: Float32Tree,
    points: NDArray[Any],
    collector: Collector,
    queries: NDArray[np.int32],
    batch: TreeBatch,
) -> None:
    """Search a batch at a time, with one greedy walk for each row sought and then the full walk."""
    state = batch.state
    for first in range(0, len(queries), len(state)):
        size = np.uint64(smaller(len(state), len(queries) - first))
        for place in range(size):
            ahead = np.uint32(queries[np.uint64(smaller(first + np.int64(place) + _AHEAD, len(queries) - 1))])
            prefetch(points, ahead, 0)
            prefetch(tree.runs, ahead, 0)
            prefetch(collector.limits, ahead, 0)
            prefetch(collector.ties, ahead, 0)
            query = np.uint64(queries[np.uint64(first) + place])
            state[place, _QUERY], state[place, _LAST_LEAF] = query, -1
            state[place, _RUN_START], state[place, _RUN_STOP] = tree.runs[query, 0], tree.runs[query, 1]
            batch.bounds[place, _SLACK] = _copy_query(approx, points, query, batch.points, place)
            _refresh(norm, approx, collector, batch, place)
        for n_greedy in range(1 + (collector.mode == NEAREST_TWO), -1, -1):
            count = np.uint64(0)
            for place in range(size):
                batch.active[0, count] = place
                count += np.uint64(
                    (n_greedy == 0) | (collector.ties[np.uint64(state[place, _QUERY]), OTHER] == NO_ROW)
                )
            _walk(norm, tree, approx, points, collector, batch, count, n_greedy > 0)


@inner
def _walk(
    norm: NormTag,
    tree: WideTree,
    approx: Float32Tree,
    points: NDArray[Any],
    collector: Collector,
    batch: TreeBatch,
    count: np.uint64,
    is_greedy: bool,
) -> None:
    """Walk the tree depth first, nearest child first, with the first `count` active places."""
    depth = node = np.uint64(0)
    while count and not collector.stop[0]:
        batch.path[depth, 0], batch.path[depth, 2] = node, count
        batch.path[depth, 1] = _visit_node(norm, tree, approx, batch, node, depth, count, is_greedy)
        count = np.uint64(0)
        while not count:
            node, lanes = batch.path[depth, 0], batch.path[depth, 1]
            if not lanes:
                if not depth:
                    break
                depth -= _ONE
                continue
            lane = _least_lane(lanes, load(batch.to_children, depth, 0, FANOUT))
            batch.path[depth, 1] = lanes ^ _ONE << lane
            count = _admit(norm, tree, approx, points, collector, batch, node, lane, depth)
            leaf = np.uint64(tree.children[node, np.uint64(START) + lane] // LEAF)
            node = np.uint64(tree.children[node, np.uint64(NODE) + lane])
            if node == NO_NODE:
                _visit_leaf(
                    norm, tree, approx, points, collector, batch, leaf, depth + _ONE, count, is_greedy
                )
                count = np.uint64(0)
        depth += _ONE


@inner
def _visit_node(
    norm: NormTag,
    tree: WideTree,
    approx: Float32Tree,
    batch: TreeBatch,
    node: np.uint64,
    depth: np.uint64,
    count: np.uint64,
    is_greedy: bool,
) -> np.uint64:
    """Measure the node's boxes for each active place, and return a mask of the children that any needs."""
    active, rdists = batch.active, batch.to_children
    active[depth, count] = active[depth, 0]
    for at in range(np.uint64(0), count, np.uint64(2)):
        one, two = _two_to_children(
            norm, approx.boxes, node, batch.points, active[depth, at], active[depth, at + _ONE]
        )
        store(rdists, depth, (at + 1) * FANOUT, one)
        store(rdists, depth, (at + 2) * FANOUT, two)
    labels, wanted = load(tree.children, node, LABEL, FANOUT), np.uint64(0)
    sums = splat(0, load(rdists, 0, 0, FANOUT))
    for at in range(count):
        place, totals = active[depth, at], load(rdists, depth, (at + 1) * FANOUT, FANOUT)
        lanes = _near_lanes(
            batch, place, labels, totals, np.float32(-1) if is_greedy else batch.bounds[place, OWN]
        )
        lanes &= children_in_group(tree, node, batch.state[place, _RUN_START], batch.state[place, _RUN_STOP])
        if is_greedy:
            lanes &= _ONE << _least_lane(lanes, totals)
        batch.masks[depth, at], wanted, sums = lanes, wanted | lanes, sums + totals
    store(batch.masks, depth, count, splat(0, load(batch.masks, 0, 0, _MASKS_AT_ONCE)))
    store(rdists, depth, 0, sums)
    return wanted


@inner
def _admit(
    norm: NormTag,
    tree: WideTree,
    approx: Float32Tree,
    points: NDArray[Any],
    collector: Collector,
    batch: TreeBatch,
    node: np.uint64,
    lane: np.uint64,
    depth: np.uint64,
) -> np.uint64:
    """List, one depth down, the places that still need a child, and return their number."""
    child, count = tree.children[node, lane:], np.uint64(0)
    label, leaf = child[LABEL], child[START] // LEAF if child[NODE] == NO_NODE else -2
    for first in range(np.uint64(0), batch.path[depth, 2], np.uint64(_MASKS_AT_ONCE)):
        masks = load(batch.masks, depth, first, _MASKS_AT_ONCE)
        bit = splat(_ONE << lane, masks)
        waiting = lanes_equal(masks & bit, bit)
        while waiting:
            at = first + np.uint64(lowest_bit(waiting))
            waiting &= waiting - _ONE
            place, rdist = (
                batch.active[depth, at],
                batch.to_children[depth, (at + _ONE) * np.uint64(FANOUT) + lane],
            )
            slot = np.uint64(label != batch.state[place, _OWN_LABEL])
            lower, upper = batch.bounds[place, np.uint64(_LOWER_THRESHOLDS) + slot], batch.bounds[place, slot]
            is_near = rdist <= upper
            # The rule breaks a tie, and prunes where float32 is too coarse for the values.
            if smaller(larger(rdist, lower), upper) == rdist:
                query, exact = np.uint64(batch.state[place, _QUERY]), np.float64(rdist)
                if not approx.is_exact:
                    lows, highs, like = np.uint64(0), np.uint64(FANOUT), load(batch.exact, 0, 0, FANOUT)
                    store(
                        batch.exact, 0, 0, to_boxes(norm, tree.boxes, node, lows, highs, points[query], like)
                    )
                    exact = batch.exact[0, lane]
                is_near = qualifies(collector, query, slot, distance_of(norm, exact), child[LEAST_ROW])
            batch.active[depth + _ONE, count] = place
            count += np.uint64(is_near & (batch.state[place, _LAST_LEAF] != leaf))
    return count


@inner
def _visit_leaf(
    norm: NormTag,
    tree: WideTree,
    approx: Float32Tree,
    points: NDArray[Any],
    collector: Collector,
    batch: TreeBatch,
    leaf: np.uint64,
    depth: np.uint64,
    count: np.uint64,
    is_greedy: bool,
) -> None:
    """Measure a leaf's rows in float32, and then by the rule those that remain, eight at a time.

    Each step has a loop of its own over the queries, since one query's steps must wait for each other.
    """
    active, state, rough, hits = batch.active, batch.state, batch.to_rows, batch.hits
    active[depth, count], n_hits = active[depth, 0], np.uint64(0)
    for at in range(np.uint64(0), count, np.uint64(2)):
        one, two = _two_to_rows(
            norm, approx.tiles, leaf, batch.points, active[depth, at], active[depth, at + _ONE]
        )
        store(rough, at, 0, one)
        store(rough, at + _ONE, 0, two)
    first = np.int64(leaf) * LEAF
    for at in range(count):
        place = np.uint64(active[depth, at])
        lanes = _near_rows(tree, batch, leaf, place, at)
        hits[n_hits, _PLACE], hits[n_hits, _AT], hits[n_hits, _LANES] = place, at, lanes
        n_hits += np.uint64(lanes != 0)
        if is_greedy:
            state[place, _LAST_LEAF] = leaf
    while n_hits:
        for hit in range(n_hits):
            place, lanes = hits[hit, _PLACE], hits[hit, _LANES]
            hits[hit, _LANES] &= lanes_between(
                state[place, _RUN_START] - first, state[place, _RUN_STOP] - first
            )
            hits[hit, _EIGHT] = _least_lane(lanes, load(rough, hits[hit, _AT], 0, LEAF)) & ~np.uint64(
                FANOUT - 1
            )
        for hit in range(n_hits):
            point, eight = points[np.uint64(state[hits[hit, _PLACE], _QUERY])], hits[hit, _EIGHT]
            totals = as_float64(load(rough, hits[hit, _AT], eight, FANOUT))
            if not approx.is_exact:
                totals = to_boxes(norm, tree.tiles, leaf, eight, eight, point, totals)
            store(batch.exact, hit, 0, totals)
        for hit in range(n_hits):
            query, eight = np.uint64(state[hits[hit, _PLACE], _QUERY]), hits[hit, _EIGHT]
            totals = load(batch.exact, hit, 0, FANOUT)
            _take_rows(norm, tree, collector, query, leaf, eight, hits[hit, _LANES] >> eight & _ALL, totals)
        count, n_hits = n_hits, np.uint64(0)
        for hit in range(count):
            place, visitor = hits[hit, _PLACE], hits[hit, _AT]
            _refresh(norm, approx, collector, batch, place)
            lanes = (
                hits[hit, _LANES]
                & ~(_ALL << hits[hit, _EIGHT])
                & _near_rows(tree, batch, leaf, place, visitor)
            )
            hits[n_hits, _PLACE], hits[n_hits, _AT], hits[n_hits, _LANES] = place, visitor, lanes
            n_hits += np.uint64(lanes != 0)


@inner
def _near_rows(tree: WideTree, batch: TreeBatch, leaf: Index, place: Index, at: Index) -> Any:
    labels, totals = load(tree.labels, leaf, 0, LEAF), load(batch.to_rows, at, 0, LEAF)
    return _near_lanes(batch, place, labels, totals, batch.bounds[place, OWN])


@inner
def _take_rows(
    norm: NormTag,
    tree: WideTree,
    collector: Collector,
    query: Index,
    leaf: np.uint64,
    first: np.uint64,
    lanes: Any,
    totals: Any,
) -> None:
    """Offer eight rows to the collector, given their exact reduced distances.

    Of the rows with the same distance and label, only the first matters.
    """
    labels, rows = load(tree.labels, leaf, first, FANOUT), load(tree.order, leaf, first, FANOUT)
    while lanes:
        least = smallest_lane(in_lanes(lanes, totals, splat(math.inf, totals)))
        tied = lanes & lanes_equal(totals, splat(least, totals))
        row = smallest_lane(in_lanes(tied, rows, splat(NO_ROW, rows)))
        label = tree.labels[leaf, first + np.uint64(lowest_bit(lanes_equal(rows, splat(row, rows))))]
        take_nearer(collector, query, row, label, distance_of(norm, least))
        # A larger reduced distance can have the same root, and the second row sought has another label.
        bound = splat(rdist_bound(norm, collector.limits[query, OTHER]), totals)
        same_label = lanes_equal(labels, splat(label, labels))
        lanes &= lanes_at_most(totals, bound) & ~(tied & same_label)
        lanes &= ~same_label | lanes_at_most(totals, splat(least * (1 + 2.0**-50) + 1e-323, totals))
