"""One leaf of the filter's search: sift its rows by their sketches, then refine the pairs that survive."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .batch import (
    VISITORS_AT_ONCE,
    Batch,
    code_ceiling,
    refresh,
    slot_at,
)
from .codes import surely_within
from .collector import COUNT, OTHER, PAIRS, Collector, add_pair, add_weight, qualifies, take_nearer
from .compiling import LINE, inner
from .filter_index import FilterIndex
from .groups import START, STOP, lanes_between
from .instructions import lowest_bit
from .metric import NormTag, distance_of, gap, in_budgets, is_linf, length_at, length_of
from .row_distances import box_measure, column_with_gap, exact_distance, rough_distance
from .sifting import sift, surviving_lanes
from .tiles import LEAF
from .vectors import (
    prefetch,
)

_MOST_BYTES_PREFETCHED = 1024


@inner
def scan_leaf(
    norm: NormTag,
    index: FilterIndex,
    collector: Collector,
    batch: Batch,
    leaf: int,
    visitors: NDArray[np.uint32],
    is_seed: bool,
) -> None:
    """Each step has a loop of its own, whose turns do not wait for each other. A seed tries one row."""
    requested, queue, codes = np.uint64(0), batch.survivors, index.codes
    for first in range(0, len(visitors), VISITORS_AT_ONCE):
        n_survivors = np.uint64(0)
        for at in range(sift(norm, index, batch, leaf, visitors[first : first + VISITORS_AT_ONCE])):
            place = batch.sifted[0, at]
            lanes = lanes_between(
                batch.runs[place, START] - leaf * LEAF, batch.runs[place, STOP] - leaf * LEAF
            )
            lanes = surviving_lanes(norm, index, batch, leaf, place, batch.sifted[1, at], lanes, is_seed)
            if lanes:
                _request_codes(codes.queries, batch.queries[place])
            fresh, requested = lanes & ~requested, requested | lanes
            while fresh:
                _request_codes(codes.rows, index.tree.order[np.uint64(leaf * LEAF + lowest_bit(fresh))])
                fresh &= fresh - np.uint64(1)
            while lanes:
                queue[n_survivors, 0], queue[n_survivors, 1] = place, leaf * LEAF + lowest_bit(lanes)
                lanes &= lanes - np.uint64(1)
                n_survivors += np.uint64(1)
        n_close = np.uint64(0)
        for at in range(n_survivors):
            one, other = np.uint64(queue[at, 0]), np.uint64(queue[at, 1])
            ceiling = batch.code_ceilings[one, 2 * OTHER]
            if batch.is_mirrored:
                ceiling = max(ceiling, batch.code_ceilings[other, 2 * OTHER])
            query, row = np.uint32(batch.queries[one]), np.uint32(index.tree.order[other])
            measure = box_measure(norm, codes.queries, query, codes.rows, codes.rows, row, ceiling)
            queue[n_close, 0], queue[n_close, 1], queue[n_close, 2] = one, other, measure
            n_close += np.uint64(measure <= ceiling)
        for at in range(n_close):
            one, other = np.uint64(queue[at, 0]), np.uint64(queue[at, 1])
            for _ in range(1 + batch.is_mirrored):
                _refine(norm, index, collector, batch, one, other, queue[at, 2])
                one, other = other, one


@inner
def _request_codes(codes: NDArray[np.uint8], row: int) -> None:
    for column in range(0, min(codes.shape[1], _MOST_BYTES_PREFETCHED), LINE):
        prefetch(codes, row, column)


@inner
def _refine(
    norm: NormTag,
    index: FilterIndex,
    collector: Collector,
    batch: Batch,
    place: Any,
    position: Any,
    measure: int,
) -> None:
    codes, query = index.codes, int(np.int64(batch.queries[place]))
    row, label = (
        index.tree.order[position],
        index.tree.labels[position // np.uint64(LEAF), position % np.uint64(LEAF)],
    )
    slot = slot_at(batch, place, label)
    if measure > code_ceiling(batch, place, slot, row) or row == collector.ties[query, slot]:
        return
    has_radius, limit = collector.mode in (COUNT, PAIRS), collector.limits[query, slot]
    distance = distance_of(norm, float(measure))
    if not codes.exact:
        if has_radius and surely_within(
            codes, query, row, length_of(norm, float(measure)), length_at(norm, limit)
        ):
            distance = 0.0
        elif is_linf(norm):
            # One value settles most ties, and the rest of the row then stays in memory.
            column = column_with_gap(codes.queries, query, codes.rows, row, measure)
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
            refresh(norm, index, collector, batch, int(np.int64(place)))
