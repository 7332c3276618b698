"""A batch of queries in the filter's search: compact copies of what each leaf reads, and room to work in.

A query's *place* is its position in the batch. A *ceiling* is the largest measure, between sketches or
between codes, that a qualifying row can have. Each slot has two: for rows that win a tie, and for the rest.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..rule import VectorNorm
from .codes import code_reach
from .collector import OTHER, OWN, Collector
from .compiling import aligned_zeros, inner
from .filter_index import FilterIndex
from .metric import NormTag, is_l2, is_linf, length_at
from .partition import MOST_DEPTH
from .tiles import GROUP, LEAF

LABEL, SQUARE, _TIES, _SKETCH_CEILINGS = 0, 1, 2, 4
LARGEST_INT32 = 2**31 - 1
_MOST_SURVIVORS = 1024


class Batch(NamedTuple):
    queries: NDArray[np.int32]
    runs: NDArray[np.int32]
    points: NDArray[Any]
    words: NDArray[Any]
    telling: NDArray[np.uint16]
    state: NDArray[np.int32]
    """Per place: the label, the sketch's squared length, both slots' ties and the four sketch ceilings."""
    code_ceilings: NDArray[np.int64]
    active: NDArray[np.uint32]
    """Per depth of the walk, the places that reached its node."""
    n_active: NDArray[np.int64]
    pending: NDArray[np.int64]
    measures: NDArray[np.int32]
    survivors: NDArray[np.uint32]
    """The place, the lane and the sketch measure of each pair that waits to be refined."""


def new_batch(
    norm: VectorNorm, index: FilterIndex, runs: NDArray[np.int32], queries: NDArray[np.int32]
) -> Batch:
    points = index.sketch.queries[queries]
    state = np.zeros((len(queries), 8), np.int32)
    words = (points ^ np.uint8(128) if index.tiles.dtype == np.uint32 else points).view(index.tiles.dtype)
    if norm == "l2":
        state[:, SQUARE] = np.einsum("ij,ij->i", points, points, dtype=np.int32)
    active = np.empty((MOST_DEPTH + 2, len(queries)), np.uint32)
    active[0] = np.arange(len(queries))
    return Batch(
        queries,
        runs[queries],
        points,
        words,
        index.telling[queries],
        state,
        np.empty((len(queries), 4), np.int64),
        active,
        np.full(MOST_DEPTH + 2, len(queries), np.int64),
        np.empty((MOST_DEPTH + 1, 3), np.int64),
        aligned_zeros((GROUP, LEAF), np.int32),
        np.empty((_MOST_SURVIVORS, 3), np.uint32),
    )


@inner
def slot_at(batch: Batch, place: int, label: int) -> int:
    return OWN if label == batch.state[place, LABEL] else OTHER


@inner
def sketch_ceiling(batch: Batch, place: int, slot: int, row: int) -> int:
    """It also holds for every later row."""
    ties_lose = row >= batch.state[place, _TIES + slot]
    return int(batch.state[place, np.uint64(_SKETCH_CEILINGS + 2 * slot + ties_lose)])


@inner
def code_ceiling(batch: Batch, place: int, slot: int, row: int) -> int:
    return int(batch.code_ceilings[place, np.uint64(2 * slot + (row >= batch.state[place, _TIES + slot]))])


@inner
def refresh(norm: NormTag, index: FilterIndex, collector: Collector, batch: Batch, place: int) -> None:
    """Bring a place up to date with what its query is still looking for."""
    codes, sketch, query = index.codes, index.sketch, batch.queries[place]
    batch.state[place, LABEL] = collector.labels[query]
    for case in range(4):
        slot, ties_lose = case // 2, case % 2 == 1
        limit = collector.limits[query, slot]
        batch.state[place, _TIES + slot] = collector.ties[query, slot]
        if limit < 0 or (ties_lose and limit == 0):
            batch.state[place, _SKETCH_CEILINGS + case] = batch.code_ceilings[place, case] = -1
            continue
        is_whole = codes.exact and not is_l2(norm)
        reach = limit - 1 if ties_lose and is_whole else code_reach(codes, length_at(norm, limit))
        if is_linf(norm):
            # Black against white is a tie that most pairs of some image sets share.
            is_short = limit < codes.full_gap or (ties_lose and limit == codes.full_gap)
            reach = min(reach, 254.0 if is_short else 255.0)
        sketch_reach = (reach * sketch.gain + sketch.slack) * (1 + 2.0**-48)
        batch.code_ceilings[place, case] = _whole_measure(norm, reach, 2.0**62)
        batch.state[place, _SKETCH_CEILINGS + case] = _whole_measure(norm, sketch_reach, LARGEST_INT32)


@inner
def _whole_measure(norm: NormTag, distance: float, most: float) -> int:
    return math.floor(min(distance * distance if is_l2(norm) else distance, most))
