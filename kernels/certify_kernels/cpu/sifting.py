"""The rows of one leaf whose sketches lie near enough to those of its visitors."""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from .batch import (
    LABEL,
    LARGEST_INT32,
    VISITORS_AT_ONCE,
    Batch,
    sketch_ceiling,
    widest_ceiling,
)
from .collector import OTHER, OWN
from .compiling import by_type, has_narrow_products, inner
from .filter_index import FilterIndex
from .metric import LInf, NormTag, is_l2
from .tiles import GROUP, LEAF, sum_over_lines, sum_over_words, survivors_of_columns
from .vectors import (
    convert,
    in_lanes,
    lanes_at_most,
    lanes_equal,
    larger,
    load,
    smaller,
    smallest_eight,
    smallest_lane,
    splat,
)


@by_type
def sift(norm: Any, index: Any, batch: Any, leaf: Any, visitors: Any) -> Any:
    """Keep the visitors to which some row may be near enough, level by level, and give their number."""
    is_coarse = index[index.fields.index("tiles")].dtype == types.uint32 and has_narrow_products()
    add_up = sum_over_lines if is_coarse else sum_over_words

    def by_levels(norm, index, batch, leaf, visitors):  # type: ignore[no-untyped-def]
        places, slots, count = batch.sifted[0], batch.sifted[1], _take_all(batch, visitors)
        n_levels, one, two, three = len(index.levels) - 1, np.uint64(1), np.uint64(2), np.uint64(3)
        for level in range(np.uint64(n_levels)):
            for at in range(GROUP - 1):  # The last group is filled up, and those sums go to a spare slot.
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
            row_terms = load(index.row_terms, leaf * n_levels + np.int64(level), 0, LEAF)
            n_kept = np.uint64(0)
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
def surviving_lanes(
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
