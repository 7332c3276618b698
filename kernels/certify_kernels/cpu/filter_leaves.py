"""One leaf of the filter's search: sift its rows by their sketches, then refine the pairs that survive."""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from .batch import LABEL, SQUARE, Batch, code_ceiling, refresh, sketch_ceiling, slot_at
from .codes import surely_within
from .collector import COUNT, OTHER, OWN, PAIRS, Collector, add_pair, add_weight, qualifies, take_nearer
from .compiling import LINE, by_type, has_narrow_products, inner
from .filter_index import FilterIndex
from .groups import START, STOP, lanes_between
from .instructions import lowest_bit
from .metric import LInf, NormTag, distance_of, gap, in_budgets, is_l2, is_linf, length_at, length_of
from .row_distances import box_measure, column_with_gap, exact_distance, rough_distance
from .tiles import GROUP, LEAF, sum_over_lines, sum_over_words, survivors_of_columns
from .vectors import lanes_at_most, lanes_equal, load, prefetch, splat, store

_MOST_BYTES_PREFETCHED = 1024


@inner
def scan_leaf(
    norm: NormTag,
    index: FilterIndex,
    collector: Collector,
    batch: Batch,
    leaf: int,
    visitors: NDArray[np.uint32],
) -> None:
    """Survivors queue up, so that their codes arrive from memory while the sifting goes on."""
    requested = ~np.uint64(0) if index.sketch.is_whole and not is_linf(norm) else np.uint64(0)
    last, n_survivors, queue = len(visitors) - 1, 0, batch.survivors
    for start in range(0, len(visitors), GROUP):
        _measure_group(norm, index, batch, leaf, visitors, start)
        for member in range(min(GROUP, len(visitors) - start)):
            place = visitors[np.uint64(start + member)]
            lanes = _surviving_lanes(norm, index, batch, leaf, place, member)
            if lanes:
                run = batch.runs[place]
                lanes &= lanes_between(run[START] - leaf * LEAF, run[STOP] - leaf * LEAF)
                _request_codes(index, leaf, lanes & ~requested)
                requested |= lanes
            while lanes:
                lane, entry = np.uint64(lowest_bit(lanes)), np.uint64(n_survivors)
                queue[entry, 0], queue[entry, 1], queue[entry, 2] = place, lane, batch.measures[member, lane]
                lanes &= lanes - np.uint64(1)
                n_survivors += 1
        if start + GROUP > last or n_survivors + GROUP * LEAF > len(queue):
            for at in range(n_survivors):
                one, other = np.uint64(queue[at, 0]), np.uint64(leaf * LEAF + queue[at, 1])
                for _ in range(1 + batch.is_mirrored):
                    _refine(norm, index, collector, batch, one, other, queue[at, 2])
                    one, other = other, one
            n_survivors = 0


@by_type
def _measure_group(norm: Any, index: Any, batch: Any, leaf: Any, visitors: Any, start: Any) -> Any:
    is_coarse = index[index.fields.index("tiles")].dtype == types.uint32 and has_narrow_products()
    add_up = sum_over_lines if is_coarse else sum_over_words

    def measure(norm, index, batch, leaf, visitors, start):  # type: ignore[no-untyped-def]
        last = len(visitors) - 1
        group = (
            visitors[np.uint64(start)],
            visitors[np.uint64(min(start + 1, last))],
            visitors[np.uint64(min(start + 2, last))],
            visitors[np.uint64(min(start + 3, last))],
        )
        add_up(index.tiles, leaf, index.n_words, batch.words, group, batch.measures)

    if norm.instance_class is LInf:
        return lambda norm, index, batch, leaf, visitors, start: None
    return measure


@by_type
def _surviving_lanes(norm: Any, index: Any, batch: Any, leaf: Any, place: Any, member: Any) -> Any:
    def by_columns(norm, index, batch, leaf, place, member):  # type: ignore[no-untyped-def]
        least_row = index.tree.least_rows[np.uint64(2 * leaf)]
        return survivors_of_columns(
            index.tiles,
            leaf * index.n_words,
            batch.points[place],
            batch.telling[place],
            _own_lanes(index, batch, leaf, place),
            sketch_ceiling(batch, place, OWN, least_row),
            sketch_ceiling(batch, place, OTHER, least_row),
        )

    def by_measures(norm, index, batch, leaf, place, member):  # type: ignore[no-untyped-def]
        least_row, totals = index.tree.least_rows[np.uint64(2 * leaf)], load(batch.measures, member, 0, LEAF)
        if is_l2(norm):
            squares = load(index.row_squares, leaf, 0, LEAF) + splat(batch.state[place, SQUARE], totals)
            totals = squares - totals - totals
        near = lanes_at_most(totals, splat(sketch_ceiling(batch, place, OTHER, least_row), totals))
        if near:
            near_own = lanes_at_most(totals, splat(sketch_ceiling(batch, place, OWN, least_row), totals))
            near &= near_own | ~_own_lanes(index, batch, leaf, place)
        if batch.is_mirrored:
            near |= lanes_at_most(totals, load(batch.row_ceilings, leaf, 0, LEAF))
        if near:
            store(batch.measures, member, 0, totals)
        return near

    return by_columns if norm.instance_class is LInf else by_measures


@inner
def _own_lanes(index: FilterIndex, batch: Batch, leaf: int, place: int) -> Any:
    labels = load(index.tree.labels, leaf, 0, LEAF)
    return lanes_equal(labels, splat(batch.state[place, LABEL], labels))


@inner
def _request_codes(index: FilterIndex, leaf: int, lanes: np.uint64) -> None:
    while lanes:
        row = index.tree.order[np.uint64(leaf * LEAF + lowest_bit(lanes))]
        for column in range(0, min(index.codes.rows.shape[1], _MOST_BYTES_PREFETCHED), LINE):
            prefetch(index.codes.rows, row, column)
        lanes &= lanes - np.uint64(1)


@inner
def _refine(
    norm: NormTag,
    index: FilterIndex,
    collector: Collector,
    batch: Batch,
    place: Any,
    position: Any,
    sketch_measure: int,
) -> None:
    codes, query, measure = index.codes, int(np.int64(batch.queries[place])), int(np.int64(sketch_measure))
    row, label = (
        index.tree.order[position],
        index.tree.labels[position // np.uint64(LEAF), position % np.uint64(LEAF)],
    )
    slot = slot_at(batch, place, label)
    if not is_linf(norm) and measure > sketch_ceiling(batch, place, slot, row):
        return
    ceiling = code_ceiling(batch, place, slot, row)
    if is_linf(norm) or not index.sketch.is_whole:
        measure = box_measure(norm, codes.queries, query, codes.rows, codes.rows, row, ceiling)
    if measure > ceiling:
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
