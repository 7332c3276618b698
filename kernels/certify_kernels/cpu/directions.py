"""`coordinates.unit_rows` compiled: the same steps, and so the same numbers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import coordinates
from .compiling import lean_kernel
from .vectors import larger, largest_lane, load, size_of, splat
from .workers import Workers, spans

_VALUES_WORTH_COMPILING = 2**20
_LANES = 16


def unit_rows(n_threads: int, rows: NDArray[Any]) -> NDArray[np.float64]:
    if rows.size < _VALUES_WORTH_COMPILING:
        return coordinates.unit_rows(rows)
    units = np.empty(rows.shape)

    def fill(start: int, stop: int) -> None:
        units[start:stop] = rows[start:stop]
        if not _normalise(units[start:stop]):
            raise ValueError(coordinates.NO_DIRECTION)

    with Workers(n_threads) as workers:
        workers.run(fill, spans(len(rows), 2**18 // rows.shape[1] + 1))
    return units


@lean_kernel
def _normalise(rows: NDArray[np.float64]) -> bool:
    """False at a row of zeros."""
    whole = rows.shape[1] - rows.shape[1] % _LANES
    for row in range(len(rows)):
        values, largest, total = rows[row], 0.0, 0.0
        if whole:
            sizes = splat(0.0, load(rows, row, 0, _LANES))
            for column in range(0, whole, _LANES):
                sizes = larger(sizes, size_of(load(rows, row, column, _LANES)))
            largest = largest_lane(sizes)
        for column in range(whole, len(values)):
            largest = max(largest, abs(values[column]))
        if largest == 0:
            return False
        for column in range(len(values)):
            values[column] /= largest
        for column in range(len(values)):
            total += values[column] * values[column]
        length = math.sqrt(total)
        for column in range(len(values)):
            values[column] /= length
    return True
