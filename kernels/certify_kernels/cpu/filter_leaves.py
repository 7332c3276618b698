"""One leaf of the filter's search: sift its rows by their sketches, then refine the pairs that survive."""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from .batch import (
    LABEL,
    LARGEST_INT32,
    VISITORS_AT_ONCE,
    Batch,
    code_ceiling,
    refresh,
    sketch_ceiling,
    slot_at,
    widest_ceiling,
)
from .codes import surely_within
from .collector import COUNT, OTHER, OWN, PAIRS, Collector, add_pair, add_weight, qualifies, take_nearer
from .compiling import LINE, by_type, has_narrow_products, inner
from .filter_index import FilterIndex
from .groups import START, STOP, lanes_between
from .instructions import lowest_bit
from .metric import LInf, NormTag, distance_of, gap, in_budgets, is_l2, is_linf, length_at, length_of
from .row_distances import box_measure, column_with_gap, exact_distance, rough_distance
from .tiles import GROUP, LEAF, sum_over_lines, sum_over_words, survivors_of_columns
from .vectors import (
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
        for at in range(_sift(norm, index, batch, leaf, visitors[first : first + VISITORS_AT_ONCE])):
            place = batch.sifted[0, at]
            lanes = lanes_between(
                batch.runs[place, START] - leaf * LEAF, batch.runs[place, STOP] - leaf * LEAF
            )
            lanes = _surviving_lanes(norm, index, batch, leaf, place, batch.sifted[1, at], lanes, is_seed)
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


@by_type
def _sift(norm: Any, index: Any, batch: Any, leaf: Any, visitors: Any) -> Any:
    """Keep the visitors to which some row may be near enough, level by level, and give their number."""
    is_coarse = index[index.fields.index("tiles")].dtype == types.uint32 and has_narrow_products()
    add_up = sum_over_lines if is_coarse else sum_over_words

    def by_levels(norm, index, batch, leaf, visitors):  # type: ignore[no-untyped-def]
        places, slots, count = batch.sifted[0], batch.sifted[1], _take_all(batch, visitors)
        n_levels, one, two, three = len(index.levels) - 1, np.uint64(1), np.uint64(2), np.uint64(3)
        for level in range(np.uint64(n_levels)):
            for at in range(GROUP - 1):
                places[count + np.uint64(at)], slots[count + np.uint64(at)] = places[0], VISITORS_AT_ONCE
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
            n_kept, row_terms = (
                np.uint64(0),
                load(index.row_terms, leaf * n_levels + np.int64(level), 0, LEAF),
            )
            for at in range(count):
                place, slot = places[at], slots[at]
                totals, term = load(batch.sums, slot, 0, LEAF) + row_terms, batch.terms[place, level]
                excess = smallest_eight(totals)
                excess = excess - splat(_largest_sum(norm, widest_ceiling(batch, place), term), excess)
                if batch.is_mirrored:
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
def _take_all(batch: Batch, visitors: NDArray[np.uint32]) -> np.uint64:
    for at in range(np.uint64(len(visitors))):
        batch.sifted[0, at], batch.sifted[1, at] = visitors[at], at
    return np.uint64(len(visitors))


@inner
def _largest_sum(norm: NormTag, ceiling: int, term: int) -> int:
    return (ceiling - term) >> 1 if is_l2(norm) else ceiling


@inner
def _largest_for_rows(norm: NormTag, batch: Batch, leaf: int, term: int) -> Any:
    """The largest sums at which the rows, as queries, may still want the visitor."""
    ceilings = load(batch.row_ceilings, leaf, 0, LEAF)
    return (ceilings - splat(term, ceilings)) >> splat(1, ceilings) if is_l2(norm) else ceilings


@by_type
def _surviving_lanes(
    norm: Any, index: Any, batch: Any, leaf: Any, place: Any, slot: Any, lanes: Any, is_seed: Any
) -> Any:
    def by_columns(norm, index, batch, leaf, place, slot, lanes, is_seed):  # type: ignore[no-untyped-def]
        least_row = index.tree.least_rows[np.uint64(2 * leaf)]
        labels = load(index.tree.labels, leaf, 0, LEAF)
        for_own = splat(sketch_ceiling(batch, place, OWN, least_row), labels)
        for_other = splat(sketch_ceiling(batch, place, OTHER, least_row), labels)
        limits = in_lanes(_own_lanes(index, batch, leaf, place), for_own, for_other)
        if batch.is_mirrored:
            limits = larger(limits, load(batch.row_ceilings, leaf, 0, LEAF))
        lanes &= lanes_at_most(splat(0, limits), limits)
        return survivors_of_columns(
            index.tiles[leaf * index.n_words :], batch.words[place], lanes, convert(limits, np.uint8)
        )

    def by_sums(norm, index, batch, leaf, place, slot, lanes, is_seed):  # type: ignore[no-untyped-def]
        least_row, n_levels = index.tree.least_rows[np.uint64(2 * leaf)], len(index.levels) - 1
        totals = load(batch.sums, slot, 0, LEAF) + load(index.row_terms, (leaf + 1) * n_levels - 1, 0, LEAF)
        term, own = batch.terms[place, np.uint64(n_levels - 1)], _own_lanes(index, batch, leaf, place)
        for_own = splat(_largest_sum(norm, sketch_ceiling(batch, place, OWN, least_row), term), totals)
        for_other = splat(_largest_sum(norm, sketch_ceiling(batch, place, OTHER, least_row), term), totals)
        largest = in_lanes(own, splat(-LARGEST_INT32, totals) if is_seed else for_own, for_other)
        if batch.is_mirrored:
            largest = larger(largest, _largest_for_rows(norm, batch, leaf, term))
        if is_seed:
            is_near = lanes_at_most(totals, largest)
            least = smallest_lane(in_lanes(is_near, totals, splat(LARGEST_INT32, totals)))
            largest = smaller(largest, splat(least, totals))
        return lanes & lanes_at_most(totals, largest)

    return by_columns if norm.instance_class is LInf else by_sums


@inner
def _own_lanes(index: FilterIndex, batch: Batch, leaf: int, place: int) -> Any:
    labels = load(index.tree.labels, leaf, 0, LEAF)
    return lanes_equal(labels, splat(batch.state[place, LABEL], labels))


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
