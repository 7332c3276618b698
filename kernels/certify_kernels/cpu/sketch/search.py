"""The sketch search: a batch of queries walks the tree, filters each leaf, and refines the pairs that remain.

A query's *place* is its index in the batch, and a leaf's *visitors* are the places that reach it. A
*threshold* is the largest reduced distance, between sketches or between codes, that a qualifying row can
have. Each slot of the collector has two: one for rows that would win a tie, and one for the rest.

A pair waits in a queue before each of its last two tests, while the memory that it needs is fetched. A row
that is clearly the nearest so far is taken with an upper bound as its distance. That limit is *provisional*
until a near tie or the end of the walk, so the rule measures about one row for each query.

In a self-join where the boxes prune little, each pair's sketches and codes are compared once, for both of its
rows. The rows are cut into chunks, which are paired in rounds. No chunk occurs twice in a round, so no two
threads write to the same query. This needs 2,048 rows, and a list of pairs must fit a sixteenth of the memory
limit, shared among the threads.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from ...blocks import Block
from ...execution import Advance
from ...rule import VectorNorm
from ..collector import (
    COUNT,
    NEAREST_TWO,
    NO_ROW,
    OTHER,
    OWN,
    PAIRS,
    Collector,
    add_pair,
    add_weight,
    qualifies,
    take_nearer,
)
from ..compiler import Index, by_type, inner, is_loaded, lean_kernel
from ..distances import (
    LInf,
    NormTag,
    box_rdist,
    column_with_gap,
    distance_of,
    gap,
    in_budgets,
    is_l2,
    is_linf,
    length_at,
    length_of,
    tag_of,
)
from ..groups import START, STOP, Groups, lanes_between
from ..kdtree.ordering import MOST_DEPTH
from ..simd.instructions import count_bits, has_narrow_products, lowest_bit, register_bytes
from ..simd.vectors import (
    LINE,
    aligned_empty,
    aligned_zeros,
    convert,
    in_lanes,
    item_bytes,
    lanes_at_most,
    lanes_equal,
    larger,
    largest_lane,
    load,
    prefetch,
    smaller,
    smallest_lane,
    splat,
)
from ..workers import Span, Workers, spans
from .coarse import signed_words
from .index import SIGNED_OFFSET, SketchIndex, build_index, node_of, ranked_codes
from .quantisation import code_reach, surely_within
from .refinement import distance_bounds, pair_distance, rough_length
from .sketches import is_coarse
from .tiles import GROUP, LEAF, sum_over_lines, sum_over_words, survivors_of_columns

_LABEL, _IS_PROVISIONAL, _TIES, _SKETCH_THRESHOLDS, _CODE_THRESHOLDS, _WIDEST_SUMS = 0, 1, 2, 4, 8, 12
"""These name the columns of a batch's `state`."""
_FOR_CODES, _FOR_VALUES = 0, 1
"""These name a batch's two queues."""
_UNKNOWN = _INSIDE = -1
"""In the first queue the codes are yet to be compared. In the second they have put the pair in the radius."""
_VISITORS_AT_ONCE, _VISITORS_IF_FEW_SUMS_ARE_KEPT = 64, 256
_SURVIVORS_WORTH_A_GROUP, _GROUPS_TO_FETCH_A_TILE = 8, 1
"""A group of visitors takes as long on the level of codes as this many pairs take one by one."""
_QUERIES_PER_TASK, _MOST_QUERIES_PER_TASK, _BYTES_OF_SKETCHES_PER_TASK = 512, 2048, 2**19
"""Short sketches leave room in the cache for more queries, which then share each fetch of a leaf."""
_SEEDS_TOGETHER = 16
"""Where boxes leave out most columns, they say little about a likely leaf, and so many queries share one."""
_LARGEST_INT32 = 2**31 - 1

Walk = Callable[[Collector], None]

_QUERIES_THAT_TRY_A_BOX = 8
_WORDS_PER_BOX_TEST = 4
"""Testing a box takes about as long as this many words of a leaf."""
_QUERIES_THAT_TRY_THE_TREE = 16
_DENSE_SHARE = 0.75
"""If a query visits more than this share of the leaves, symmetry saves more than the boxes do."""

_LEAST_CHUNKS = 16
"""Pairs within one chunk are still compared twice, so there must be many chunks."""
_LEAST_CHUNK_ROWS, _MOST_CHUNK_ROWS = 128, 2048

_MOST_BYTES_PREFETCHED = 3072


class SketchBatch(NamedTuple):
    """Compact copies of what a batch of queries reads at each leaf, and scratch space for its walk."""

    queries: NDArray[np.int32]
    runs: NDArray[np.int32]
    points: NDArray[Any]
    words: NDArray[Any]
    """These are the queries' sketches, in the form that the inner loop reads."""
    code_words: NDArray[Any]
    state: NDArray[np.int32]
    """Each place has the following, in one cache line.

    Its label; whether a limit is provisional; the ties of both slots; four thresholds for sketches; four for
    codes, cut to an int32; and for each level, the largest sum that a qualifying row can have.
    """
    terms: NDArray[np.int32]
    code_thresholds: NDArray[np.int64]
    row_thresholds: NDArray[np.int32]
    """In a symmetric scan, each leaf has its rows' widest thresholds for sketches, and then for codes."""
    is_symmetric: bool
    """If true, every pair also counts with its query and its row exchanged."""
    n_visits: NDArray[np.int64]
    """This counts the visits of queries to leaves."""
    active: NDArray[np.uint32]
    """Each depth of the walk lists the places that reached its node."""
    n_active: NDArray[np.int64]
    pending: NDArray[np.int64]
    sums: NDArray[np.int32]
    """These are the partial sums from some of a leaf's visitors to its rows."""
    remaining: NDArray[np.uint32]
    """These are the visitors that no level has pruned yet, and their rows in `sums`."""
    queues: NDArray[np.int64]
    """Each waiting pair has its place, its position and the reduced distance of its codes."""
    n_waiting: NDArray[np.uint64]


def _new_batch(
    norm: VectorNorm, index: SketchIndex, runs: NDArray[np.int32], queries: NDArray[np.int32]
) -> SketchBatch:
    points, sketch = index.query_points.take(queries, axis=0), index.sketch
    if norm == "linf":
        words = ranked_codes(sketch.queries, index.ranked_columns, queries)
    else:
        words = _words(norm, index, sketch.queries.take(queries, axis=0))
    code_words = (
        _words(norm, index, index.codes.queries.take(queries, axis=0)) if sketch.has_code_level else words
    )
    thresholds = np.empty((len(queries), 4), np.int64), np.empty((0, LEAF), np.int32)
    return SketchBatch(
        queries,
        runs.take(queries, axis=0),
        points,
        words,
        code_words,
        aligned_zeros((len(queries), 16), np.int32),
        index.query_terms.take(queries, axis=0),
        *thresholds,
        False,
        **_scratch_for(norm, 0, len(queries)),
    )


def _words(norm: VectorNorm, index: SketchIndex, sketches: NDArray[Any]) -> NDArray[Any]:
    """Turn a copy of some queries' sketches or codes into words."""
    if is_coarse(norm, index.sketch):
        return signed_words(sketches)
    if norm == "l2":  # Negated, so that a nearer row has a smaller sum in every norm.
        np.subtract(SIGNED_OFFSET if sketches.dtype == np.uint8 else 0, sketches, out=sketches)
    return sketches.view(index.tiles.dtype)


def _scratch_for(norm: VectorNorm, start: int, stop: int) -> dict[str, Any]:
    """Allocate the fields of a batch that one walk writes to, for the queries in these places."""
    at_once = _VISITORS_IF_FEW_SUMS_ARE_KEPT if norm == "l2" and register_bytes() == 64 else _VISITORS_AT_ONCE
    active = np.empty((MOST_DEPTH + 2, stop - start), np.uint32)
    active[0] = np.arange(start, stop)
    return {
        "n_visits": np.zeros(1, np.int64),
        "active": active,
        "n_active": np.full(MOST_DEPTH + 2, stop - start, np.int64),
        "pending": np.empty((MOST_DEPTH + 1, 3), np.int64),
        "sums": aligned_empty((at_once + 1, LEAF), np.int32),
        "remaining": np.empty((2, at_once + GROUP), np.uint32),
        "queues": np.empty((2, at_once * LEAF, 3), np.int64),
        "n_waiting": np.zeros(2, np.uint64),
    }


@inner
def _slot_at(batch: SketchBatch, place: Index, label: int) -> int:
    return OWN if label == batch.state[place, _LABEL] else OTHER


@inner
def _threshold(batch: SketchBatch, place: Any, slot: int, row: int, of_codes: bool) -> int:
    """Return the threshold of sketches or of codes for a row. It also holds for every later row."""
    ties_lose = row >= batch.state[place, np.uint64(_TIES + slot)]
    return int(batch.state[place, np.uint64(_SKETCH_THRESHOLDS + 4 * of_codes + 2 * slot + ties_lose)])


@inner
def _code_threshold(batch: SketchBatch, place: Index, slot: Any, row: Index) -> int:
    return int(batch.code_thresholds[place, np.uint64(2 * slot + (row >= batch.state[place, _TIES + slot]))])


@inner
def _refresh(norm: NormTag, index: SketchIndex, collector: Collector, batch: SketchBatch, place: int) -> None:
    """Recompute a place's label, ties and thresholds from the collector."""
    codes, sketch, query = index.codes, index.sketch, batch.queries[place]
    batch.state[place, _LABEL] = collector.labels[query]
    for case in range(4):
        slot, ties_lose = case // 2, case % 2 == 1
        limit = collector.limits[query, slot]
        batch.state[place, _TIES + slot] = collector.ties[query, slot]
        if limit < 0 or (ties_lose and limit == 0):
            batch.state[place, _SKETCH_THRESHOLDS + case] = batch.state[place, _CODE_THRESHOLDS + case] = -1
            batch.code_thresholds[place, case] = -1
            continue
        is_whole = codes.exact and not is_l2(norm)
        reach = limit - 1 if ties_lose and is_whole else code_reach(codes, length_at(norm, limit))
        if is_linf(norm):
            # Black against white is a tie that most pairs of some image sets share.
            is_short = limit < codes.full_gap or (ties_lose and limit == codes.full_gap)
            reach = min(reach, 254.0 if is_short else 255.0)
        sketch_reach = (reach * sketch.gain + sketch.slack) * (1 + 2.0**-48)
        batch.code_thresholds[place, case] = _whole_rdist(norm, reach, 2.0**62)
        batch.state[place, _SKETCH_THRESHOLDS + case] = _whole_rdist(norm, sketch_reach, _LARGEST_INT32)
        batch.state[place, _CODE_THRESHOLDS + case] = smaller(
            batch.code_thresholds[place, case], _LARGEST_INT32
        )
    for level in range(len(index.levels)):
        widest = batch.state[place, _SKETCH_THRESHOLDS + 4 * (level == len(sketch.levels)) + 2 * OTHER]
        batch.state[place, _WIDEST_SUMS + level] = _largest_sum(norm, widest, batch.terms[place, level])
    for of_codes in range(2 if len(batch.row_thresholds) else 0):
        widest = batch.state[place, _SKETCH_THRESHOLDS + 4 * of_codes + 2 * OTHER]
        batch.row_thresholds[2 * (place // LEAF) + of_codes, place % LEAF] = widest


@inner
def _whole_rdist(norm: NormTag, distance: float, most: float) -> int:
    return math.floor(min(distance * distance if is_l2(norm) else distance, most))


class SketchSearch:
    """The index of one block. `query_order` keeps similar queries together, and `run` takes a part of it."""

    def __init__(self, block: Block, groups: Groups, collector: Collector, workers: Workers) -> None:
        self._rule, self._runs = block.rule, groups.runs
        self._index, self.query_order = build_index(block, groups, collector, workers)
        sketch, self.most_queries_per_task = self._index.sketch, _QUERIES_PER_TASK
        if block.rule.norm == "l2" and collector.mode != PAIRS:
            n_bytes = int(sketch.levels[0]) * sketch.rows.itemsize
            n_that_fit = _BYTES_OF_SKETCHES_PER_TASK >> (n_bytes - 1).bit_length()
            self.most_queries_per_task = min(max(n_that_fit, _QUERIES_PER_TASK), _MOST_QUERIES_PER_TASK)

    @staticmethod
    def is_loaded() -> bool:
        return is_loaded(_walk)

    def run(self, collector: Collector, queries: NDArray[np.int32]) -> None:
        batch = _new_batch(self._rule.norm, self._index, self._runs, queries)
        _walk(tag_of(self._rule), self._index, collector, batch)

    def can_use_symmetry(
        self, block: Block, collector: Collector, workers: Workers, most_pairs: int = 0
    ) -> bool:
        """Return True for a self-join in which a few queries visit most leaves and list few enough pairs."""
        if block.queries is not block.rows or not _row_chunks(len(block.rows), workers.n_threads):
            return False
        queries = self.query_order[:: len(self.query_order) // _QUERIES_THAT_TRY_THE_TREE].copy()
        batch, n_pairs = _new_batch(self._rule.norm, self._index, self._runs, queries), np.zeros(1, np.int64)
        _walk(tag_of(self._rule), self._index, collector._replace(pairs=n_pairs[:0], n_pairs=n_pairs), batch)
        if collector.mode == COUNT:  # These queries are searched again, and must not count twice.
            collector.counts[queries] = 0
        is_dense = batch.n_visits[0] * LEAF >= _DENSE_SHARE * np.diff(batch.runs).sum()
        return bool(is_dense and n_pairs[0] * len(block.rows) <= most_pairs * len(queries))

    def run_symmetric(self, collect: Callable[[Walk], None], workers: Workers, advance: Advance) -> None:
        """Run the whole scan. `collect` gets each part of it as a function, to call with a collector."""
        norm, index, runs = tag_of(self._rule), self._index, self._runs[self.query_order]
        batch = _new_batch(self._rule.norm, index, self._runs, self.query_order)
        batch = batch._replace(row_thresholds=np.full((2 * len(index.tree.labels), LEAF), -1, np.int32))

        def scan_chunks(queries: Span, rows: Span) -> None:
            batch.runs[slice(*queries)] = runs[slice(*queries)].clip(*rows)
            part = batch._replace(is_symmetric=queries != rows, **_scratch_for(self._rule.norm, *queries))
            collect(lambda collector: _walk(norm, index, collector, part))

        _run_chunk_pairs(_row_chunks(len(runs), workers.n_threads), scan_chunks, workers, advance)


@lean_kernel
def _walk(norm: NormTag, index: SketchIndex, collector: Collector, batch: SketchBatch) -> None:
    """Walk the tree depth first with the batch's active places, and scan each leaf that they reach."""
    pending, n_queries = batch.pending, batch.active.shape[1]
    for place in batch.active[0]:
        _refresh(norm, index, collector, batch, int(np.int64(place)))
    # A nearest-row search first visits one likely leaf per query, so that the walk starts with good limits.
    n_seeds = 0 if collector.mode in (COUNT, PAIRS) or batch.is_symmetric else n_queries
    n_seeds *= 1 + (collector.mode == NEAREST_TWO) * (not is_linf(norm))
    n_together = _SEEDS_TOGETHER if batch.points.shape[1] < index.sketch.levels[0] else 1
    pending[0, 0], pending[0, 1], pending[0, 2], n_pending = 0, len(index.tree.labels), 0, 1
    while (n_pending or batch.n_waiting[_FOR_CODES] or batch.n_waiting[_FOR_VALUES]) and not collector.stop[
        0
    ]:
        is_seed, leaf, visitors = n_seeds > 0, 0, batch.active[0, :0]
        if is_seed:
            end = (n_seeds - 1) % n_queries + 1
            visitors = batch.active[0, larger(end - n_together, 0) : end]
            n_seeds -= len(visitors)
            leaf = _likely_leaf(norm, index, batch, visitors[0])
        elif n_pending:
            n_pending -= 1
            leaf, end, depth = pending[n_pending, 0], pending[n_pending, 1], pending[n_pending, 2]
            depth = _admit(norm, index, batch, leaf, end, depth)
            count = batch.n_active[depth]
            visitors = batch.active[depth, :count]
            if count > 0 and end - leaf > 1:
                middle = (leaf + end) // 2
                left_first = _left_is_nearer(norm, index, batch, visitors[count // 2], leaf, end)
                left, right = n_pending + left_first, n_pending + 1 - left_first
                pending[left, 0], pending[left, 1], pending[left, 2] = leaf, middle, depth
                pending[right, 0], pending[right, 1], pending[right, 2] = middle, end, depth
                n_pending += 2
                continue
        batch.n_visits[0] += len(visitors)
        _scan_leaf(norm, index, collector, batch, leaf, visitors, is_seed)
    for at in range(0 if is_linf(norm) or collector.mode in (COUNT, PAIRS) else n_queries):
        ahead = np.uint32(batch.queries[batch.active[0, smaller(at + 1, n_queries - 1)]])
        _prefetch_row(index.values.queries, ahead)
        _prefetch_row(index.values.rows, np.uint32(collector.ties[ahead, OTHER] % NO_ROW))
        _measure(norm, index, collector, batch, np.uint64(batch.active[0, at]), np.uint32(NO_ROW))


@inner
def _admit(norm: NormTag, index: SketchIndex, batch: SketchBatch, first: int, end: int, depth: int) -> int:
    """List, one depth down, the places that reach the node's box, and return the depth of the list to use.

    If a few places show that the test would prune too little, the list and the depth stay as they are.
    """
    arrived, admitted, tree = batch.active[depth], batch.active[depth + 1], index.tree
    count, node = np.uint64(batch.n_active[depth]), np.uint64(node_of(first, end))
    label, least_row = tree.node_labels[node], tree.least_rows[node]
    step = count // np.uint64(_QUERIES_THAT_TRY_A_BOX) + np.uint64(1)
    while True:
        at, n_tried, n_reached = step >> np.uint64(1), 0, np.uint64(0)
        while at < count:
            admitted[n_reached] = place = arrived[at]
            at, n_tried = at + step, n_tried + 1
            if max(batch.runs[place, START], first * LEAF) < min(batch.runs[place, STOP], end * LEAF):
                threshold = _threshold(batch, place, _slot_at(batch, place, label), least_row, False)
                rdist = box_rdist(norm, batch.points, place, tree.low, tree.high, node, threshold)
                n_reached += np.uint64((rdist <= threshold) | batch.is_symmetric)
        if step == 1:
            batch.n_active[depth + 1] = n_reached
            return depth + 1
        if (n_tried - np.int64(n_reached)) * (end - first) * index.levels[
            0, 1
        ] < n_tried * _WORDS_PER_BOX_TEST:
            return depth
        step = np.uint64(1)


@inner
def _likely_leaf(norm: NormTag, index: SketchIndex, batch: SketchBatch, place: int) -> int:
    first, end = 0, len(index.tree.labels)
    while end - first > 1:
        middle = (first + end) // 2
        first, end = (
            (first, middle) if _left_is_nearer(norm, index, batch, place, first, end) else (middle, end)
        )
    return first


@inner
def _left_is_nearer(
    norm: NormTag, index: SketchIndex, batch: SketchBatch, place: int, first: int, end: int
) -> bool:
    tree, middle = index.tree, (first + end) // 2
    if not batch.runs[place, START] < middle * LEAF < batch.runs[place, STOP]:
        return bool(batch.runs[place, START] < middle * LEAF)
    left, right = node_of(first, middle), node_of(middle, end)
    to_left = box_rdist(norm, batch.points, place, tree.low, tree.high, left, _LARGEST_INT32)
    return to_left <= box_rdist(norm, batch.points, place, tree.low, tree.high, right, _LARGEST_INT32)


def _row_chunks(n_rows: int, n_threads: int) -> list[Span]:
    """Cut the rows into a power of two of chunks of whole leaves, or return none if they are too few."""
    n_chunks = 1 << (max(_LEAST_CHUNKS, 2 * n_threads, n_rows // _MOST_CHUNK_ROWS) - 1).bit_length()
    edges = (np.arange(n_chunks) * n_rows // (n_chunks * LEAF) * LEAF).tolist()
    return (
        list(zip(edges, [*edges[1:], n_rows], strict=True)) if n_rows >= n_chunks * _LEAST_CHUNK_ROWS else []
    )


def _run_chunk_pairs(
    chunks: list[Span], scan_chunks: Callable[[Span, Span], None], workers: Workers, advance: Advance
) -> None:
    """Scan each pair of chunks once. Neighbours come first, which gives a nearest-row search good limits."""

    def run_some(chunk_pairs: list[tuple[int, int]], start: int, stop: int) -> None:
        for first, second in chunk_pairs[start:stop]:
            scan_chunks(chunks[first], chunks[second])

    for round_number in range(len(chunks)):
        chunk_pairs = [
            (chunk, chunk ^ round_number) for chunk in range(len(chunks)) if chunk <= chunk ^ round_number
        ]
        workers.run(
            partial(run_some, chunk_pairs),
            spans(len(chunk_pairs), -(-len(chunk_pairs) // (4 * workers.n_threads))),
        )
        advance(1 / len(chunks))


@inner
def _scan_leaf(
    norm: NormTag,
    index: SketchIndex,
    collector: Collector,
    batch: SketchBatch,
    leaf: int,
    visitors: NDArray[np.uint32],
    is_seed: bool,
) -> None:
    """Filter a leaf's rows by their sketches, and move the pairs in each queue one step on.

    Each step has a loop of its own, whose iterations do not wait for each other. A seed tries only the row
    with the nearest sketch.
    """
    requested, codes, at_once = np.uint64(0), index.codes, len(batch.sums) - 1
    for first in range(0, larger(len(visitors), 1), at_once):
        n_near, level = _prune_visitors(norm, index, batch, leaf, visitors[first : first + at_once], is_seed)
        of_codes = (index.sketch.is_whole or level == len(index.sketch.levels)) and not is_linf(norm)
        has_rdists = of_codes and not codes.exact
        queue = batch.queues[_FOR_VALUES]
        for at in range(batch.n_waiting[_FOR_VALUES]):
            one, other = np.uint64(queue[at, 0]), np.uint64(queue[at, 1])
            for _ in range(1 + batch.is_symmetric):
                _refine(norm, index, collector, batch, one, other, queue[at, 2])
                one, other = other, one
        _compare_codes(norm, index, collector, batch)
        queue, count = batch.queues[_FOR_CODES], np.uint64(0)
        for at in range(n_near):
            place, slot = batch.remaining[0, at], batch.remaining[1, at]
            lanes = lanes_between(
                batch.runs[place, START] - leaf * LEAF, batch.runs[place, STOP] - leaf * LEAF
            )
            lanes = _surviving_lanes(norm, index, batch, leaf, place, slot, lanes, level, is_seed)
            term = batch.terms[place, level]
            if of_codes and len(index.row_shares):
                lanes = _take_those_inside(norm, index, collector, batch, leaf, place, slot, lanes, term)
            if lanes and not has_rdists:
                _prefetch_row(codes.queries, np.uint32(batch.queries[place]))
                fresh, requested = lanes & ~requested, requested | lanes
                while fresh:
                    _prefetch_row(
                        codes.rows, np.uint32(index.tree.order[np.uint64(leaf * LEAF + lowest_bit(fresh))])
                    )
                    fresh &= fresh - np.uint64(1)
            while lanes:
                lane = lowest_bit(lanes)
                rdist = (batch.sums[slot, np.uint64(lane)] << is_l2(norm)) + term
                queue[count, 0], queue[count, 1] = place, leaf * LEAF + lane
                queue[count, 2] = larger(rdist, 0) if has_rdists else _UNKNOWN
                lanes &= lanes - np.uint64(1)
                count += np.uint64(1)
        batch.n_waiting[_FOR_CODES] = count


@inner
def _take_those_inside(
    norm: NormTag,
    index: SketchIndex,
    collector: Collector,
    batch: SketchBatch,
    leaf: int,
    place: Any,
    slot: Any,
    lanes: Any,
    term: int,
) -> Any:
    """Take those of `lanes` that the sums of their codes prove inside the radius, and return the rest."""
    totals, shares = load(batch.sums, slot, 0, LEAF), load(index.row_shares, leaf, 0, LEAF)
    # In l2 the sums give the reduced distance, or 1 less.
    share = index.query_shares[np.uint32(batch.queries[place])] - term - 1
    if share < -(2**30):  # The next line could wrap.
        return lanes
    largest = splat(share, totals) - shares
    inside = lanes & lanes_at_most(totals, largest >> splat(is_l2(norm), totals))
    rest = lanes ^ inside
    while inside:
        one, other = np.uint64(place), np.uint64(leaf * LEAF + lowest_bit(inside))
        inside &= inside - np.uint64(1)
        for _ in range(1 + batch.is_symmetric):
            label = _label_at(index, other)
            is_wanted = label != batch.state[one, _LABEL]
            _take(
                collector, np.uint32(batch.queries[one]), np.uint32(index.tree.order[other]), label, is_wanted
            )
            one, other = other, one
    return rest


@inner
def _label_at(index: SketchIndex, position: np.uint64) -> Any:
    return index.tree.labels[np.uint64(0), position]  # No index is checked, and the leaves are contiguous.


@inner
def _take(collector: Collector, query: Any, row: Any, label: int, is_inside: bool) -> None:
    """Count or list a pair. A count takes no branch, since near the radius none could be predicted."""
    if collector.mode == COUNT:
        add_weight(collector, query, label, collector.weights[row] * is_inside)
    elif is_inside:
        add_pair(collector, query, row)


@inner
def _compare_codes(norm: NormTag, index: SketchIndex, collector: Collector, batch: SketchBatch) -> None:
    """Move the pairs whose codes are near enough to the second queue."""
    waiting, close = batch.queues[_FOR_CODES], batch.queues[_FOR_VALUES]
    codes, count = index.codes, np.uint64(0)
    for at in range(batch.n_waiting[_FOR_CODES]):
        one, other, rdist = np.uint64(waiting[at, 0]), np.uint64(waiting[at, 1]), waiting[at, 2]
        query, row = np.uint32(batch.queries[one]), np.uint32(index.tree.order[other])
        slot = _slot_at(batch, one, _label_at(index, other))
        threshold: Any = batch.code_thresholds[one, np.uint64(2 * slot)]
        if batch.is_symmetric:
            threshold = larger(threshold, batch.code_thresholds[other, 2 * OTHER])
        if rdist == _UNKNOWN:
            rdist = box_rdist(norm, codes.queries, query, codes.rows, codes.rows, row, threshold)
        close[count, 0], close[count, 1], close[count, 2] = one, other, rdist
        count += np.uint64(rdist <= threshold)
    batch.n_waiting[_FOR_VALUES] = count
    # Pairs that came with their reduced distances have been through `_take_those_inside`.
    if count and collector.mode in (COUNT, PAIRS) and waiting[0, 2] == _UNKNOWN and not codes.exact:
        length = length_at(norm, collector.limits[0, OTHER])
        for at in range(count):
            query = np.uint32(batch.queries[np.uint64(close[at, 0])])
            row = np.uint32(index.tree.order[np.uint64(close[at, 1])])
            is_inside = surely_within(codes, query, row, length_of(norm, float(close[at, 2])), length)
            close[at, 2] = _INSIDE if is_inside else close[at, 2]


@inner
def _prefetch_values(index: SketchIndex, batch: SketchBatch, step: np.uint64) -> None:
    """Start to fetch one row of values for the second queue. A burst of more would stall the processor."""
    place, position = (
        batch.queues[_FOR_VALUES, step >> np.uint64(1), 0],
        batch.queues[_FOR_VALUES, step >> np.uint64(1), 1],
    )
    if batch.queues[_FOR_VALUES, step >> np.uint64(1), 2] != _INSIDE:
        table, row = index.values.rows, index.tree.order[np.uint64(position)]
        if step & np.uint64(1):
            table, row = index.values.queries, batch.queries[np.uint64(place)]
        _prefetch_row(table, np.uint32(row))


@inner
def _prefetch_row(table: NDArray[Any], row: Index) -> None:
    size = item_bytes(table)
    for column in range(0, smaller(table.shape[1], _MOST_BYTES_PREFETCHED // size), LINE // size):
        prefetch(table, row, column)


@inner
def _refine(
    norm: NormTag,
    index: SketchIndex,
    collector: Collector,
    batch: SketchBatch,
    place: Any,
    position: Any,
    rdist: int,
) -> None:
    """Measure a pair as exactly as is needed to decide it, and pass it to the collector."""
    codes, values, query = index.codes, index.values, np.uint32(batch.queries[place])
    row, label = np.uint32(index.tree.order[position]), _label_at(index, position)
    slot = np.uint64(_slot_at(batch, place, label))
    if rdist > _code_threshold(batch, place, slot, row) or row == collector.ties[query, slot]:
        return
    has_radius, limit = collector.mode in (COUNT, PAIRS), collector.limits[query, slot]
    if codes.exact or rdist == _INSIDE:
        distance = distance_of(norm, float(larger(rdist, 0)))
    elif is_linf(norm):
        # One value settles most ties, and the rest of the row then stays in memory.
        column = column_with_gap(codes.queries, query, codes.rows, row, rdist)
        distance = in_budgets(norm, gap(values.queries[query, column], values.rows[row, column]), column)
        if not qualifies(collector, query, slot, distance, row):
            return
        distance = rough_length(norm, values, query, row)
    else:
        lower, distance, beyond = distance_bounds(norm, values, rough_length(norm, values, query, row))
        if not has_radius and limit < lower:
            return
        # The collector compares a row with its own slot's limit and with that of OWN.
        own = collector.limits[query, OWN]
        is_clear = ((limit < lower) | (limit > beyond)) & ((own < lower) | (own > beyond))
        if is_clear and (has_radius or not batch.is_symmetric):
            batch.state[place, _IS_PROVISIONAL] = not has_radius
        else:
            distance = _measure(norm, index, collector, batch, place, row)
    if has_radius:
        _take(collector, query, row, label, distance <= limit)
    else:
        take_nearer(collector, query, row, label, distance)
        _refresh(norm, index, collector, batch, int(np.int64(place)))


@inner
def _measure(
    norm: NormTag, index: SketchIndex, collector: Collector, batch: SketchBatch, place: Any, row: Any
) -> float:
    """Make a place's limits exact, and return its distance to the row, unless that is NO_ROW."""
    query, distance = np.uint32(batch.queries[place]), 0.0
    for slot in range(0 if batch.state[place, _IS_PROVISIONAL] else 2, 3):
        other = np.uint32(collector.ties[query, slot] if slot < 2 else row)
        if other != NO_ROW:
            distance = pair_distance(norm, index.values, query, other)
            if slot < 2:
                collector.limits[query, slot] = distance
    batch.state[place, _IS_PROVISIONAL] = False
    return distance


@by_type
def _prune_visitors(norm: Any, index: Any, batch: Any, leaf: Any, visitors: Any, is_seed: Any) -> Any:
    """Keep the visitors to which some row may be near enough, level by level.

    Returns their number, and the level that their sums are of.
    """
    is_coarse = index[index.fields.index("tiles")].dtype == types.uint32 and has_narrow_products()
    add_up = sum_over_lines if is_coarse else sum_over_words

    def by_levels(norm, index, batch, leaf, visitors, is_seed):  # type: ignore[no-untyped-def]
        places, slots, count = batch.remaining[0], batch.remaining[1], _take_all(batch, visitors)
        level, one, two, three = 0, np.uint64(1), np.uint64(2), np.uint64(3)
        tiles, words, of_codes = index.tiles, batch.words, False
        n_fetched, n_to_fetch = (
            np.uint64(0),
            np.uint64(0 if index.codes.exact else 2) * batch.n_waiting[_FOR_VALUES],
        )
        while True:
            for at in range(GROUP - 1):  # The last group is filled up, and those sums go to a spare slot.
                places[count + np.uint64(at)], slots[count + np.uint64(at)] = places[0], len(batch.sums) - 1
            first, end, tile = index.levels[level, 0], index.levels[level, 1], leaf * index.levels[level, 2]
            terms, n_kept = index.row_terms[leaf * len(index.levels) + level :], np.uint64(0)
            column, for_rows = np.uint64(_WIDEST_SUMS + level), np.int32(-1)
            if batch.is_symmetric:
                for_rows = largest_lane(load(batch.row_thresholds, 2 * leaf + of_codes, 0, LEAF))
            for at in range(np.uint64(0), count, np.uint64(GROUP)):
                if n_fetched < n_to_fetch:
                    _prefetch_values(index, batch, n_fetched)
                    n_fetched += one
                group = places[at], places[at + one], places[at + two], places[at + three]
                own_slots = slots[at], slots[at + one], slots[at + two], slots[at + three]
                a, b = batch.state[group[0], column], batch.state[group[1], column]
                c, d = batch.state[group[2], column], batch.state[group[3], column]
                if batch.is_symmetric:
                    a = larger(a, _largest_sum(norm, for_rows, batch.terms[group[0], level]))
                    b = larger(b, _largest_sum(norm, for_rows, batch.terms[group[1], level]))
                    c = larger(c, _largest_sum(norm, for_rows, batch.terms[group[2], level]))
                    d = larger(d, _largest_sum(norm, for_rows, batch.terms[group[3], level]))
                near = add_up(
                    tiles, tile, first, end, words, group, terms, batch.sums, own_slots, (a, b, c, d)
                )
                if near:
                    for member in range(GROUP):
                        own = at + np.uint64(member)
                        places[n_kept], slots[n_kept] = places[own], slots[own]
                        n_kept += np.uint64(near >> member & (own < count))
            count = n_kept
            if not count or level + 1 == len(index.levels):
                return count, level
            if level + 1 == len(index.sketch.levels):
                if is_seed or not _is_worth_the_codes(batch, count, column):
                    return count, level
                tiles, words, of_codes = index.code_tiles, batch.code_words, True
            level += 1

    if norm.instance_class is LInf:
        return lambda norm, index, batch, leaf, visitors, is_seed: (_take_all(batch, visitors), 0)
    return by_levels


@inner
def _is_worth_the_codes(batch: SketchBatch, count: np.uint64, column: np.uint64) -> bool:
    """Return whether so many rows are left that the level of codes is faster than comparing them singly."""
    n_missing = _SURVIVORS_WORTH_A_GROUP * ((np.int64(count) + GROUP - 1) // GROUP + _GROUPS_TO_FETCH_A_TILE)
    for at in range(count):
        totals = load(batch.sums, batch.remaining[1, at], 0, LEAF)
        n_missing -= count_bits(
            lanes_at_most(totals, splat(batch.state[batch.remaining[0, at], column], totals))
        )
    return bool(n_missing <= 0)


@inner
def _take_all(batch: SketchBatch, visitors: NDArray[np.uint32]) -> np.uint64:
    for at in range(np.uint64(len(visitors))):
        batch.remaining[0, at], batch.remaining[1, at] = visitors[at], at
    return np.uint64(len(visitors))


@inner
def _largest_sum(norm: NormTag, threshold: Any, term: Any) -> np.int32:
    return np.int32((threshold - term) >> 1 if is_l2(norm) else threshold)


@by_type
def _surviving_lanes(
    norm: Any, index: Any, batch: Any, leaf: Any, place: Any, slot: Any, lanes: Any, level: Any, is_seed: Any
) -> Any:
    """Return those of `lanes` whose rows' sketches lie within the visitor's thresholds."""

    def by_columns(norm, index, batch, leaf, place, slot, lanes, level, is_seed):  # type: ignore[no-untyped-def]
        least_row = index.tree.least_rows[np.uint64(2 * leaf)]
        labels = load(index.tree.labels, leaf, 0, LEAF)
        for_own = splat(_threshold(batch, place, OWN, least_row, False), labels)
        for_other = splat(_threshold(batch, place, OTHER, least_row, False), labels)
        limits = in_lanes(_own_lanes(index, batch, leaf, place), for_own, for_other)
        if batch.is_symmetric:
            limits = larger(limits, load(batch.row_thresholds, 2 * leaf, 0, LEAF))
        lanes &= lanes_at_most(splat(0, limits), limits)
        return survivors_of_columns(
            index.tiles[leaf * index.levels[0, 2] :], batch.words[place], lanes, convert(limits, np.uint8)
        )

    def by_sums(norm, index, batch, leaf, place, slot, lanes, level, is_seed):  # type: ignore[no-untyped-def]
        least_row, of_codes = index.tree.least_rows[np.uint64(2 * leaf)], level == len(index.sketch.levels)
        totals, term = load(batch.sums, slot, 0, LEAF), batch.terms[place, level]
        own = -1 if is_seed else _threshold(batch, place, OWN, least_row, of_codes)
        other = _threshold(batch, place, OTHER, least_row, of_codes)
        largest = in_lanes(
            _own_lanes(index, batch, leaf, place),
            splat(_largest_sum(norm, np.int32(own), term) if own >= 0 else -_LARGEST_INT32, totals),
            splat(_largest_sum(norm, np.int32(other), term), totals),
        )
        if batch.is_symmetric:
            for_rows = load(batch.row_thresholds, 2 * leaf + of_codes, 0, LEAF) - splat(term, totals)
            largest = larger(largest, for_rows >> splat(is_l2(norm), totals))
        if is_seed:
            is_near = lanes_at_most(totals, largest)
            least = smallest_lane(in_lanes(is_near, totals, splat(_LARGEST_INT32, totals)))
            largest = smaller(largest, splat(least, totals))
        return lanes & lanes_at_most(totals, largest)

    return by_columns if norm.instance_class is LInf else by_sums


@inner
def _own_lanes(index: SketchIndex, batch: SketchBatch, leaf: int, place: int) -> Any:
    labels = load(index.tree.labels, leaf, 0, LEAF)
    return lanes_equal(labels, splat(batch.state[place, _LABEL], labels))
