"""A batch of queries in the filter's search: compact copies of what each leaf reads, and room to work in.

A query's *place* is its position in the batch. A *ceiling* is the largest measure, between sketches or
between codes, that a qualifying row can have. Each slot has two: for rows that win a tie, and for the rest.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..rule import VectorNorm
from .coarse import signed_words
from .codes import code_reach
from .collector import OTHER, OWN, Collector
from .compiling import aligned_zeros, inner
from .filter_index import SIGNED_FROM, FilterIndex
from .metric import NormTag, is_l2, is_linf, length_at
from .ordering import MOST_DEPTH
from .sketches import is_coarse
from .telling import clues
from .tiles import GROUP, LEAF

LABEL, _TIES, _SKETCH_CEILINGS = 0, 2, 4
VISITORS_AT_ONCE = 64
LARGEST_INT32 = 2**31 - 1


class Batch(NamedTuple):
    queries: NDArray[np.int32]
    runs: NDArray[np.int32]
    points: NDArray[Any]
    words: NDArray[Any]
    """The sketches, in the form that the inner loop reads."""
    state: NDArray[np.int32]
    """Per place: the label, both slots' ties and the four sketch ceilings."""
    terms: NDArray[np.int32]
    code_ceilings: NDArray[np.int64]
    row_ceilings: NDArray[np.int32]
    """By leaf, where the places are the rows' positions: each one's widest sketch ceiling. Else empty."""
    is_mirrored: bool
    """Every pair also counts with its query and its row exchanged."""
    n_visits: NDArray[np.int64]
    """Of a query to a leaf."""
    active: NDArray[np.uint32]
    """Per depth of the walk, the places that reached its node."""
    n_active: NDArray[np.int64]
    pending: NDArray[np.int64]
    sums: NDArray[np.int32]
    """From some of a leaf's visitors to its rows."""
    sifted: NDArray[np.uint32]
    """The places that are still being sifted, and their slots among the sums."""
    survivors: NDArray[np.int64]
    """The place, the position and the code measure of each pair that waits to be refined."""


def new_batch(
    norm: VectorNorm, index: FilterIndex, runs: NDArray[np.int32], queries: NDArray[np.int32]
) -> Batch:
    points, words = index.query_points[queries], _words(norm, index, queries)
    ceilings = np.empty((len(queries), 4), np.int64), np.empty((0, LEAF), np.int32)
    return Batch(
        queries,
        runs[queries],
        points,
        words,
        np.zeros((len(queries), 8), np.int32),
        index.query_terms[queries],
        *ceilings,
        False,
        **room_for(0, len(queries)),
    )


def _words(norm: VectorNorm, index: FilterIndex, queries: NDArray[np.int32]) -> NDArray[Any]:
    if norm == "linf":
        return clues(index.sketch.queries, index.telling, queries)
    sketches = index.sketch.queries[queries]
    if is_coarse(norm, index.sketch):
        return signed_words(sketches)
    if norm == "l2":  # Negated, so that a nearer row has a smaller sum in every norm.
        sketches = np.uint8(SIGNED_FROM) - sketches if sketches.dtype == np.uint8 else -sketches
    return sketches.view(index.tiles.dtype)


def room_for(start: int, stop: int) -> dict[str, Any]:
    """The fields of a batch that one walk writes to, for the queries in these places."""
    active = np.empty((MOST_DEPTH + 2, stop - start), np.uint32)
    active[0] = np.arange(start, stop)
    return {
        "n_visits": np.zeros(1, np.int64),
        "active": active,
        "n_active": np.full(MOST_DEPTH + 2, stop - start, np.int64),
        "pending": np.empty((MOST_DEPTH + 1, 3), np.int64),
        "sums": aligned_zeros((VISITORS_AT_ONCE + 1, LEAF), np.int32),
        "sifted": np.empty((2, VISITORS_AT_ONCE + GROUP), np.uint32),
        "survivors": np.empty((VISITORS_AT_ONCE * LEAF, 3), np.int64),
    }


@inner
def slot_at(batch: Batch, place: int, label: int) -> int:
    return OWN if label == batch.state[place, LABEL] else OTHER


@inner
def sketch_ceiling(batch: Batch, place: int, slot: int, row: int) -> int:
    """It also holds for every later row."""
    ties_lose = row >= batch.state[place, _TIES + slot]
    return int(batch.state[place, np.uint64(_SKETCH_CEILINGS + 2 * slot + ties_lose)])


@inner
def widest_ceiling(batch: Batch, place: int) -> int:
    return int(batch.state[place, _SKETCH_CEILINGS + 2 * OTHER])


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
    if len(batch.row_ceilings):
        batch.row_ceilings[place // LEAF, place % LEAF] = widest_ceiling(batch, place)


@inner
def _whole_measure(norm: NormTag, distance: float, most: float) -> int:
    return math.floor(min(distance * distance if is_l2(norm) else distance, most))
