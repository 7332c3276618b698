"""For l-infinity: the columns in which a query is most likely to rule a row out."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from .codes import Codes, evenly_spaced
from .compiling import kernel
from .tiles import LEAF
from .workers import Workers, spans

_MOST_TELLING_COLUMNS = 192
_LEVELS_OF_TELLING = 64


def telling_columns(codes: Codes, n_columns: int, workers: Workers) -> NDArray[np.uint16]:
    """A column tells the more, the larger the query's gap there to a typical row."""
    sample = evenly_spaced(codes.rows, 256)[:, :n_columns]
    gaps = np.vstack([_typical_gaps(sample[:, a:b]) for a, b in spans(n_columns, 1024)])
    span = max(1, int(gaps[:, [sample.min(), sample.max()]].max()))
    levels = (np.maximum(1 - np.arange(256) / span, 0) * (_LEVELS_OF_TELLING - 1)).astype(np.uint8)[gaps]
    telling = np.zeros(
        (len(codes.queries), min(_MOST_TELLING_COLUMNS, n_columns + -n_columns % 8)), np.uint16
    )
    workers.share(partial(_sort_columns, codes.queries, levels, telling), len(telling), 8 * n_columns)
    return telling


def _typical_gaps(sample: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Per column and code, the fourth root of the mean fourth power of its gaps to the sample."""
    values, code = sample.astype(np.float32), np.arange(256, dtype=np.float32)
    square = values * values
    m1, m2, m3, m4 = (
        power.mean(axis=0)[:, None] for power in (values, square, square * values, square * square)
    )
    fourth_powers = (((code - 4 * m1) * code + 6 * m2) * code - 4 * m3) * code + m4
    return np.asarray(np.sqrt(np.sqrt(fourth_powers.clip(0, 255.0**4))), np.uint8)


@kernel
def _sort_columns(
    queries: NDArray[np.uint8], levels: NDArray[np.uint8], telling: NDArray[np.uint16], start: int, stop: int
) -> None:
    own_levels, places = np.empty(len(levels), np.uint8), np.empty(_LEVELS_OF_TELLING, np.uint32)
    ordered = np.zeros(len(levels) + 8, np.uint16)
    for query in range(start, stop):
        places[:] = 0
        for column in range(len(levels)):
            own_levels[column] = levels[column, queries[query, column]]
            places[own_levels[column]] += 1
        total = 0
        for level in range(_LEVELS_OF_TELLING):
            places[level], total = total, total + places[level]
        for column in range(len(levels)):
            ordered[places[own_levels[column]]] = column
            places[own_levels[column]] += 1
        for place in range(telling.shape[1]):
            telling[query, place] = ordered[place]


@kernel
def clues(
    codes: NDArray[np.uint8], telling: NDArray[np.uint16], queries: NDArray[np.int32]
) -> NDArray[np.uint32]:
    """For each telling column of these queries: where it lies in a leaf, and four copies of its code."""
    found = np.empty((len(queries), 2 * telling.shape[1]), np.uint32)
    for place in range(len(queries)):
        point, columns = codes[queries[place]], telling[queries[place]]
        for step in range(len(columns)):
            found[place, 2 * step] = columns[step] * LEAF
            found[place, 2 * step + 1] = point[columns[step]] * 0x01010101
    return found
