"""The sketch search: a batch of queries walks the tree, filters each leaf, and refines the pairs that remain.

A query's *place* is its index in the batch, and a leaf's *visitors* are the places that reach it. A
*threshold* is the largest reduced distance, between sketches or between codes, that a qualifying row can
have. Each slot of the collector has two: one for rows that would win a tie, and one for the rest.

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
    OTHER,
    OWN,
    PAIRS,
    Collector,
    add_pair,
    add_weight,
    qualifies,
    take_nearer,
)
from ..compiler import by_type, inner, is_loaded, lean_kernel
from ..distances import (
    LInf,
    NormTag,
    box_rdist,
    column_with_gap,
    distance_of,
    exact_distance,
    gap,
    in_budgets,
    is_l2,
    is_linf,
    length_at,
    length_of,
    rough_distance,
    tag_of,
)
from ..groups import START, STOP, Groups, lanes_between
from ..kdtree.ordering import MOST_DEPTH
from ..simd.instructions import has_narrow_products, lowest_bit
from ..simd.vectors import (
    LINE,
    aligned_zeros,
    convert,
    in_lanes,
    lanes_at_most,
    lanes_equal,
    larger,
    load,
    prefetch,
    smaller,
    smallest_eight,
    smallest_lane,
    splat,
)
from ..workers import Span, Workers, spans
from .coarse import signed_words
from .index import SIGNED_OFFSET, SketchIndex, build_index, node_of, ranked_codes
from .quantisation import code_reach, surely_within
from .sketches import is_coarse
from .tiles import GROUP, LEAF, sum_over_lines, sum_over_words, survivors_of_columns

_LABEL, _TIES, _SKETCH_THRESHOLDS = 0, 2, 4
"""These name the columns of a batch's `state`."""
_VISITORS_AT_ONCE = 64
_LARGEST_INT32 = 2**31 - 1

Walk = Callable[[Collector], None]

_QUERIES_THAT_TRY_A_BOX = 8
_WORDS_PER_BOX_TEST = 5
"""Testing a box takes about as long as this many words of a leaf."""
_QUERIES_THAT_TRY_THE_TREE = 16
_DENSE_SHARE = 0.75
"""If a query visits more than this share of the leaves, symmetry saves more than the boxes do."""

_LEAST_CHUNKS = 16
"""Pairs within one chunk are still compared twice, so there must be many chunks."""
_LEAST_CHUNK_ROWS, _MOST_CHUNK_ROWS = 128, 2048

_MOST_BYTES_PREFETCHED = 1024


class SketchBatch(NamedTuple):
    """Compact copies of what a batch of queries reads at each leaf, and scratch space for its walk."""

    queries: NDArray[np.int32]
    runs: NDArray[np.int32]
    points: NDArray[Any]
    words: NDArray[Any]
    """These are the queries' sketches, in the form that the inner loop reads."""
    state: NDArray[np.int32]
    """Each place has its label, the ties of both slots, and the four sketch thresholds."""
    terms: NDArray[np.int32]
    code_thresholds: NDArray[np.int64]
    row_thresholds: NDArray[np.int32]
    """In a symmetric scan, this holds each row's widest sketch threshold, by leaf. Otherwise it is empty."""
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
    survivors: NDArray[np.int64]
    """Each pair that waits to be refined has its place, its position and the reduced distance of its codes.
    """


def _new_batch(
    norm: VectorNorm, index: SketchIndex, runs: NDArray[np.int32], queries: NDArray[np.int32]
) -> SketchBatch:
    points, words = index.query_points[queries], _words(norm, index, queries)
    thresholds = np.empty((len(queries), 4), np.int64), np.empty((0, LEAF), np.int32)
    return SketchBatch(
        queries,
        runs[queries],
        points,
        words,
        np.zeros((len(queries), 8), np.int32),
        index.query_terms[queries],
        *thresholds,
        False,
        **_scratch_for(0, len(queries)),
    )


def _words(norm: VectorNorm, index: SketchIndex, queries: NDArray[np.int32]) -> NDArray[Any]:
    if norm == "linf":
        return ranked_codes(index.sketch.queries, index.ranked_columns, queries)
    sketches = index.sketch.queries[queries]
    if is_coarse(norm, index.sketch):
        return signed_words(sketches)
    if norm == "l2":  # Negated, so that a nearer row has a smaller sum in every norm.
        sketches = np.uint8(SIGNED_OFFSET) - sketches if sketches.dtype == np.uint8 else -sketches
    return sketches.view(index.tiles.dtype)


def _scratch_for(start: int, stop: int) -> dict[str, Any]:
    """Allocate the fields of a batch that one walk writes to, for the queries in these places."""
    active = np.empty((MOST_DEPTH + 2, stop - start), np.uint32)
    active[0] = np.arange(start, stop)
    return {
        "n_visits": np.zeros(1, np.int64),
        "active": active,
        "n_active": np.full(MOST_DEPTH + 2, stop - start, np.int64),
        "pending": np.empty((MOST_DEPTH + 1, 3), np.int64),
        "sums": aligned_zeros((_VISITORS_AT_ONCE + 1, LEAF), np.int32),
        "remaining": np.empty((2, _VISITORS_AT_ONCE + GROUP), np.uint32),
        "survivors": np.empty((_VISITORS_AT_ONCE * LEAF, 3), np.int64),
    }


@inner
def _slot_at(batch: SketchBatch, place: int, label: int) -> int:
    return OWN if label == batch.state[place, _LABEL] else OTHER


@inner
def _sketch_threshold(batch: SketchBatch, place: int, slot: int, row: int) -> int:
    """Return the sketch threshold for a row. It also holds for every later row."""
    ties_lose = row >= batch.state[place, _TIES + slot]
    return int(batch.state[place, np.uint64(_SKETCH_THRESHOLDS + 2 * slot + ties_lose)])


@inner
def _widest_threshold(batch: SketchBatch, place: int) -> int:
    return int(batch.state[place, _SKETCH_THRESHOLDS + 2 * OTHER])


@inner
def _code_threshold(batch: SketchBatch, place: int, slot: int, row: int) -> int:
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
            batch.state[place, _SKETCH_THRESHOLDS + case] = batch.code_thresholds[place, case] = -1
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
    if len(batch.row_thresholds):
        batch.row_thresholds[place // LEAF, place % LEAF] = _widest_threshold(batch, place)


@inner
def _whole_rdist(norm: NormTag, distance: float, most: float) -> int:
    return math.floor(min(distance * distance if is_l2(norm) else distance, most))


class SketchSearch:
    """The index of one block. `query_order` keeps similar queries together, and `run` takes a part of it."""

    most_queries_per_task = 512

    def __init__(self, block: Block, groups: Groups, collector: Collector, workers: Workers) -> None:
        self._rule, self._runs = block.rule, groups.runs
        self._index, self.query_order = build_index(block, groups, collector, workers)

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
        batch = batch._replace(row_thresholds=np.full(index.tree.labels.shape, -1, np.int32))

        def scan_chunks(queries: Span, rows: Span) -> None:
            batch.runs[slice(*queries)] = runs[slice(*queries)].clip(*rows)
            part = batch._replace(is_symmetric=queries != rows, **_scratch_for(*queries))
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
    pending[0, 0], pending[0, 1], pending[0, 2], n_pending = 0, len(index.tree.labels), 0, 1
    while n_pending > 0 and not collector.stop[0]:
        is_seed = n_seeds > 0
        if is_seed:
            n_seeds -= 1
            at = n_seeds % n_queries
            visitors = batch.active[0, at : at + 1]
            leaf = _likely_leaf(norm, index, batch, visitors[0])
        else:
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
                threshold = _sketch_threshold(batch, place, _slot_at(batch, place, label), least_row)
                rdist = box_rdist(norm, batch.points, place, tree.low, tree.high, node, threshold)
                n_reached += np.uint64((rdist <= threshold) | batch.is_symmetric)
        if step == 1:
            batch.n_active[depth + 1] = n_reached
            return depth + 1
        if (n_tried - np.int64(n_reached)) * (end - first) * index.levels[1] < n_tried * _WORDS_PER_BOX_TEST:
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
    """Filter a leaf's rows by their sketches and then by their codes, and refine the pairs that remain.

    Each step has a loop of its own, whose iterations do not wait for each other. A seed tries only the row
    with the nearest sketch.
    """
    requested, queue, codes = np.uint64(0), batch.survivors, index.codes
    for first in range(0, len(visitors), _VISITORS_AT_ONCE):
        n_survivors = np.uint64(0)
        for at in range(
            _prune_visitors(norm, index, batch, leaf, visitors[first : first + _VISITORS_AT_ONCE])
        ):
            place = batch.remaining[0, at]
            lanes = lanes_between(
                batch.runs[place, START] - leaf * LEAF, batch.runs[place, STOP] - leaf * LEAF
            )
            lanes = _surviving_lanes(norm, index, batch, leaf, place, batch.remaining[1, at], lanes, is_seed)
            if lanes:
                _prefetch_codes(codes.queries, batch.queries[place])
            fresh, requested = lanes & ~requested, requested | lanes
            while fresh:
                _prefetch_codes(codes.rows, index.tree.order[np.uint64(leaf * LEAF + lowest_bit(fresh))])
                fresh &= fresh - np.uint64(1)
            while lanes:
                queue[n_survivors, 0], queue[n_survivors, 1] = place, leaf * LEAF + lowest_bit(lanes)
                lanes &= lanes - np.uint64(1)
                n_survivors += np.uint64(1)
        n_close = np.uint64(0)
        for at in range(n_survivors):
            one, other = np.uint64(queue[at, 0]), np.uint64(queue[at, 1])
            threshold = batch.code_thresholds[one, 2 * OTHER]
            if batch.is_symmetric:
                threshold = max(threshold, batch.code_thresholds[other, 2 * OTHER])
            query, row = np.uint32(batch.queries[one]), np.uint32(index.tree.order[other])
            rdist = box_rdist(norm, codes.queries, query, codes.rows, codes.rows, row, threshold)
            queue[n_close, 0], queue[n_close, 1], queue[n_close, 2] = one, other, rdist
            n_close += np.uint64(rdist <= threshold)
        for at in range(n_close):
            one, other = np.uint64(queue[at, 0]), np.uint64(queue[at, 1])
            for _ in range(1 + batch.is_symmetric):
                _refine(norm, index, collector, batch, one, other, queue[at, 2])
                one, other = other, one


@inner
def _prefetch_codes(codes: NDArray[np.uint8], row: int) -> None:
    for column in range(0, min(codes.shape[1], _MOST_BYTES_PREFETCHED), LINE):
        prefetch(codes, row, column)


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
    """Measure a pair as exactly as is needed to decide it, and pass it to the collector if it qualifies."""
    codes, query = index.codes, int(np.int64(batch.queries[place]))
    row, label = (
        index.tree.order[position],
        index.tree.labels[position // np.uint64(LEAF), position % np.uint64(LEAF)],
    )
    slot = _slot_at(batch, place, label)
    if rdist > _code_threshold(batch, place, slot, row) or row == collector.ties[query, slot]:
        return
    has_radius, limit = collector.mode in (COUNT, PAIRS), collector.limits[query, slot]
    distance = distance_of(norm, float(rdist))
    if not codes.exact:
        if has_radius and surely_within(
            codes, query, row, length_of(norm, float(rdist)), length_at(norm, limit)
        ):
            distance = 0.0
        elif is_linf(norm):
            # One value settles most ties, and the rest of the row then stays in memory.
            column = column_with_gap(codes.queries, query, codes.rows, row, rdist)
            distance = in_budgets(norm, gap(index.queries[query, column], index.rows[row, column]), column)
            if qualifies(collector, query, slot, distance, row):
                distance = rough_distance(norm, index.queries, query, index.rows, row)
        else:
            distance = rough_distance(norm, index.queries, query, index.rows, row)
            is_surely_inside = has_radius and distance * (1 + codes.margin) <= limit
            if distance <= limit * (1 + codes.margin) and not is_surely_inside:
                distance = exact_distance(norm, index.queries[query], index.rows[row])
    if qualifies(collector, query, slot, distance, row):
        if collector.mode == COUNT:
            add_weight(collector, query, label, collector.weights[row])
        elif collector.mode == PAIRS:
            add_pair(collector, query, row)
        else:
            take_nearer(collector, query, row, label, distance)
            _refresh(norm, index, collector, batch, int(np.int64(place)))


@by_type
def _prune_visitors(norm: Any, index: Any, batch: Any, leaf: Any, visitors: Any) -> Any:
    """Keep the visitors to which some row may be near enough, level by level, and return their number."""
    is_coarse = index[index.fields.index("tiles")].dtype == types.uint32 and has_narrow_products()
    add_up = sum_over_lines if is_coarse else sum_over_words

    def by_levels(norm, index, batch, leaf, visitors):  # type: ignore[no-untyped-def]
        places, slots, count = batch.remaining[0], batch.remaining[1], _take_all(batch, visitors)
        n_levels, one, two, three = len(index.levels) - 1, np.uint64(1), np.uint64(2), np.uint64(3)
        for level in range(np.uint64(n_levels)):
            for at in range(GROUP - 1):  # The last group is filled up, and those sums go to a spare slot.
                places[count + np.uint64(at)], slots[count + np.uint64(at)] = places[0], _VISITORS_AT_ONCE
            for at in range(np.uint64(0), count, np.uint64(GROUP)):
                add_up(
                    index.tiles,
                    leaf * index.n_words,
                    index.levels[level],
                    index.levels[level + one],
                    batch.words,
                    (places[at], places[at + one], places[at + two], places[at + three]),
                    batch.sums,
                    (slots[at], slots[at + one], slots[at + two], slots[at + three]),
                )
            row_terms = load(index.row_terms, leaf * n_levels + np.int64(level), 0, LEAF)
            n_kept = np.uint64(0)
            for at in range(count):
                place, slot = places[at], slots[at]
                totals, term = load(batch.sums, slot, 0, LEAF) + row_terms, batch.terms[place, level]
                excess = smallest_eight(totals)
                excess = excess - splat(_largest_sum(norm, _widest_threshold(batch, place), term), excess)
                if batch.is_symmetric:
                    excess = smaller(
                        excess, smallest_eight(totals - _largest_for_rows(norm, batch, leaf, term))
                    )
                places[n_kept], slots[n_kept] = place, slot
                n_kept += np.uint64(lanes_at_most(excess, splat(0, excess)) != 0)
            count = n_kept
        return count

    if norm.instance_class is LInf:
        return lambda norm, index, batch, leaf, visitors: _take_all(batch, visitors)
    return by_levels


@inner
def _take_all(batch: SketchBatch, visitors: NDArray[np.uint32]) -> np.uint64:
    for at in range(np.uint64(len(visitors))):
        batch.remaining[0, at], batch.remaining[1, at] = visitors[at], at
    return np.uint64(len(visitors))


@inner
def _largest_sum(norm: NormTag, threshold: int, term: int) -> int:
    return (threshold - term) >> 1 if is_l2(norm) else threshold


@inner
def _largest_for_rows(norm: NormTag, batch: SketchBatch, leaf: int, term: int) -> Any:
    """Return the largest sums at which the visitor may qualify for the leaf's rows, taken as queries."""
    thresholds = load(batch.row_thresholds, leaf, 0, LEAF)
    return (thresholds - splat(term, thresholds)) >> splat(1, thresholds) if is_l2(norm) else thresholds


@by_type
def _surviving_lanes(
    norm: Any, index: Any, batch: Any, leaf: Any, place: Any, slot: Any, lanes: Any, is_seed: Any
) -> Any:
    """Return those of `lanes` whose rows' sketches lie within the visitor's thresholds."""

    def by_columns(norm, index, batch, leaf, place, slot, lanes, is_seed):  # type: ignore[no-untyped-def]
        least_row = index.tree.least_rows[np.uint64(2 * leaf)]
        labels = load(index.tree.labels, leaf, 0, LEAF)
        for_own = splat(_sketch_threshold(batch, place, OWN, least_row), labels)
        for_other = splat(_sketch_threshold(batch, place, OTHER, least_row), labels)
        limits = in_lanes(_own_lanes(index, batch, leaf, place), for_own, for_other)
        if batch.is_symmetric:
            limits = larger(limits, load(batch.row_thresholds, leaf, 0, LEAF))
        lanes &= lanes_at_most(splat(0, limits), limits)
        return survivors_of_columns(
            index.tiles[leaf * index.n_words :], batch.words[place], lanes, convert(limits, np.uint8)
        )

    def by_sums(norm, index, batch, leaf, place, slot, lanes, is_seed):  # type: ignore[no-untyped-def]
        least_row, n_levels = index.tree.least_rows[np.uint64(2 * leaf)], len(index.levels) - 1
        totals = load(batch.sums, slot, 0, LEAF) + load(index.row_terms, (leaf + 1) * n_levels - 1, 0, LEAF)
        term, own = batch.terms[place, np.uint64(n_levels - 1)], _own_lanes(index, batch, leaf, place)
        for_own = splat(_largest_sum(norm, _sketch_threshold(batch, place, OWN, least_row), term), totals)
        for_other = splat(_largest_sum(norm, _sketch_threshold(batch, place, OTHER, least_row), term), totals)
        largest = in_lanes(own, splat(-_LARGEST_INT32, totals) if is_seed else for_own, for_other)
        if batch.is_symmetric:
            largest = larger(largest, _largest_for_rows(norm, batch, leaf, term))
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
