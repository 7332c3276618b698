"""Search in many dimensions: a batch of queries walks a tree of sketches, and what survives is measured.

A pair meets ever dearer tests: its leaf's box, its sketch, its codes, a vectorised sum of its values, and
last the distance rule. Each of the first four only discards a pair that the rule would discard.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..execution import Advance
from .batch import LARGEST_INT32, Batch, new_batch, refresh, room_for, sketch_ceiling, slot_at
from .collector import COUNT, NEAREST_TWO, PAIRS, Collector
from .compiling import inner, is_loaded, lean_kernel
from .filter_index import FilterIndex, build_index
from .filter_leaves import scan_leaf
from .groups import START, STOP, Groups
from .metric import NormTag, is_linf, tag_of
from .mirroring import play, teams_of
from .partition import node_of
from .row_distances import box_measure
from .tiles import LEAF
from .workers import Span, Workers

Walk = Callable[[Collector], None]

_QUERIES_THAT_TRY_A_BOX = 8
_WORDS_PER_BOX_TEST = 5
"""A box takes about as long as this many words of a leaf."""
_QUERIES_THAT_TRY_THE_TREE = 16
_DENSE_SHARE = 0.75
"""Of the leaves. Where a query visits more, sifting each pair once saves more than the boxes do."""


class FilterSearch:
    most_queries_per_task = 512

    def __init__(self, block: Block, groups: Groups, collector: Collector, workers: Workers) -> None:
        self._rule, self._runs = block.rule, groups.runs
        self._index, self.query_order = build_index(block, groups, collector, workers)

    @staticmethod
    def is_loaded() -> bool:
        return is_loaded(_walk)

    def run(self, collector: Collector, queries: NDArray[np.int32]) -> None:
        batch = new_batch(self._rule.norm, self._index, self._runs, queries)
        _walk(tag_of(self._rule), self._index, collector, batch)

    def can_mirror(self, block: Block, collector: Collector, workers: Workers, most_pairs: int = 0) -> bool:
        """The table meets itself, and a few queries show a dense scan that lists few enough pairs."""
        if block.queries is not block.rows or not teams_of(len(block.rows), workers.n_threads):
            return False
        queries = self.query_order[:: len(self.query_order) // _QUERIES_THAT_TRY_THE_TREE].copy()
        batch, n_pairs = new_batch(self._rule.norm, self._index, self._runs, queries), np.zeros(1, np.int64)
        _walk(tag_of(self._rule), self._index, collector._replace(pairs=n_pairs[:0], n_pairs=n_pairs), batch)
        if collector.mode == COUNT:  # What they found stays true, but must not be counted twice.
            collector.counts[queries] = 0
        is_dense = batch.n_visits[0] * LEAF >= _DENSE_SHARE * np.diff(batch.runs).sum()
        return bool(is_dense and n_pairs[0] * len(block.rows) <= most_pairs * len(queries))

    def run_mirrored(self, collect: Callable[[Walk], None], workers: Workers, advance: Advance) -> None:
        """The whole scan. `collect` runs each part of it, with a collector."""
        norm, index, runs = tag_of(self._rule), self._index, self._runs[self.query_order]
        batch = new_batch(self._rule.norm, index, self._runs, self.query_order)
        batch = batch._replace(row_ceilings=np.full(index.tree.labels.shape, -1, np.int32))

        def meet(queries: Span, rows: Span) -> None:
            batch.runs[slice(*queries)] = runs[slice(*queries)].clip(*rows)
            part = batch._replace(is_mirrored=queries != rows, **room_for(*queries))
            collect(lambda collector: _walk(norm, index, collector, part))

        play(teams_of(len(runs), workers.n_threads), meet, workers, advance)


@lean_kernel
def _walk(norm: NormTag, index: FilterIndex, collector: Collector, batch: Batch) -> None:
    pending, n_queries = batch.pending, batch.active.shape[1]
    for place in batch.active[0]:
        refresh(norm, index, collector, batch, int(np.int64(place)))
    # A nearest-row search first visits one likely leaf per query, so that the walk starts with good limits.
    n_seeds = 0 if collector.mode in (COUNT, PAIRS) or batch.is_mirrored else n_queries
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
        scan_leaf(norm, index, collector, batch, leaf, visitors, is_seed)


@inner
def _admit(norm: NormTag, index: FilterIndex, batch: Batch, first: int, end: int, depth: int) -> int:
    """List the places that reach the node's box, one depth down. Gives the depth of the list to go on with,
    which stays the same if a few places show that testing would not pay.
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
                ceiling = sketch_ceiling(batch, place, slot_at(batch, place, label), least_row)
                measure = box_measure(norm, batch.points, place, tree.low, tree.high, node, ceiling)
                n_reached += np.uint64((measure <= ceiling) | batch.is_mirrored)
        if step == 1:
            batch.n_active[depth + 1] = n_reached
            return depth + 1
        if (n_tried - np.int64(n_reached)) * (end - first) * index.levels[1] < n_tried * _WORDS_PER_BOX_TEST:
            return depth
        step = np.uint64(1)


@inner
def _likely_leaf(norm: NormTag, index: FilterIndex, batch: Batch, place: int) -> int:
    first, end = 0, len(index.tree.labels)
    while end - first > 1:
        middle = (first + end) // 2
        first, end = (
            (first, middle) if _left_is_nearer(norm, index, batch, place, first, end) else (middle, end)
        )
    return first


@inner
def _left_is_nearer(
    norm: NormTag, index: FilterIndex, batch: Batch, place: int, first: int, end: int
) -> bool:
    tree, middle = index.tree, (first + end) // 2
    if not batch.runs[place, START] < middle * LEAF < batch.runs[place, STOP]:
        return bool(batch.runs[place, START] < middle * LEAF)
    left, right = node_of(first, middle), node_of(middle, end)
    to_left = box_measure(norm, batch.points, place, tree.low, tree.high, left, LARGEST_INT32)
    return to_left <= box_measure(norm, batch.points, place, tree.low, tree.high, right, LARGEST_INT32)
