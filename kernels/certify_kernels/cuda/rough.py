"""A quick distance in float64 on the CPU, over listed pairs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..cpu.compiler import inner, kernel, read_only
from ..cpu.distances import (
    NormTag,
    across_lanes,
    as_float64,
    distance_of,
    each_in_its_budget,
    gap,
    in_budgets,
    tag_of,
    with_gap,
    with_rough_gaps,
)
from ..cpu.simd.vectors import load, splat

_LANES = 16


def rough_distances(block: Block, queries: NDArray[Any], rows: NDArray[Any]) -> NDArray[np.float64]:
    """The indices must lie inside the block: nothing checks them."""
    pairs = np.stack([queries, rows], axis=1, dtype=np.int64)
    return _measure(tag_of(block.rule), read_only(block.queries), read_only(block.rows), pairs)


@kernel
def _measure(
    norm: NormTag, queries: NDArray[Any], rows: NDArray[Any], pairs: NDArray[np.int64]
) -> NDArray[np.float64]:
    distances = np.empty(len(pairs))
    for place in range(len(pairs)):
        distances[place] = _rough_distance(norm, queries, pairs[place, 0], rows, pairs[place, 1])
    return distances


@inner
def _rough_distance(norm: NormTag, queries: NDArray[Any], query: int, rows: NDArray[Any], row: int) -> float:
    """Add the rule's terms in a faster order.

    The result is exact for l-infinity. Otherwise its relative error over d columns is at most (d + 3) *
    2**-52.
    """
    width, rdist = rows.shape[1], 0.0
    whole = width - width % _LANES
    if whole:
        partials = splat(0.0, as_float64(load(rows, row, 0, _LANES)))
        for column in range(0, whole, _LANES):
            gaps = as_float64(load(queries, query, column, _LANES))
            gaps = gaps - as_float64(load(rows, row, column, _LANES))
            partials = with_rough_gaps(norm, partials, each_in_its_budget(norm, gaps, column))
        rdist = across_lanes(norm, partials)
    for column in range(whole, width):
        rdist = with_gap(
            norm, rdist, in_budgets(norm, gap(queries[query, column], rows[row, column]), column)
        )
    return distance_of(norm, rdist)
