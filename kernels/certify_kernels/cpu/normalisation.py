"""Compiled forms of `coordinates.unit_rows`, which take the same steps and so give the same numbers.

Wide float32 rows are not normalised ahead of a scan, which would write twice their size in float64. The
sketch search scales them roughly as it reads them, and follows the rule only for the few pairs that need it.
Unit rows are always float64, so a float32 block under the cosine is one that still *needs normalising*.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import coordinates
from ..blocks import Block, Scan
from .compiler import lean_kernel, read_only
from .simd.vectors import absolute, larger, largest_lane, load, splat
from .workers import Workers, spans

_VALUES_WORTH_COMPILING = 2**20
_LANES = 16
_LEAST_COLUMNS_LEFT_AS_GIVEN = 32


def with_rows_as_given(scan: Scan) -> Scan:
    """Put off normalising a cosine scan's rows, if float32 holds them and they are wide."""
    if not scan.rule.is_cosine or scan.rows.shape[1] < _LEAST_COLUMNS_LEFT_AS_GIVEN:
        return scan
    rows = coordinates.normalised_by(None, scan.rows)
    queries = rows if scan.queries is scan.rows else coordinates.normalised_by(None, scan.queries)
    fit_float32 = all(table.dtype in (np.float16, np.float32) for table in (queries, rows))
    return replace(scan, queries=queries, rows=rows) if fit_float32 else scan


def needs_normalising(block: Block) -> bool:
    return block.rule.is_cosine and block.rows.dtype == np.float32


def normalised(block: Block) -> Block:
    if not needs_normalising(block):
        return block
    rows = unit_rows(block.execution.n_threads, block.rows)
    queries = rows if block.queries is block.rows else unit_rows(block.execution.n_threads, block.queries)
    return replace(block, queries=queries, rows=rows)


def roughly_normalised(block: Block, sample: NDArray[Any]) -> NDArray[Any]:
    """Return a sample of the block's rows as the rule sees them, well enough to make choices on."""
    if not needs_normalising(block):
        return sample
    sample = sample.astype(np.float64)
    return np.asarray(sample / np.sqrt(np.einsum("ij,ij->i", sample, sample) + 1e-300)[:, None], np.float32)


def unit_rows(n_threads: int, rows: NDArray[Any]) -> NDArray[np.float64]:
    if rows.size < _VALUES_WORTH_COMPILING:
        return coordinates.unit_rows(rows)
    units = np.empty(rows.shape)

    def fill(start: int, stop: int) -> None:
        part = np.ascontiguousarray(rows[start:stop], np.float32 if rows.dtype == np.float32 else np.float64)
        if not _normalise(read_only(part), units[start:stop]):
            raise ValueError(coordinates.NO_DIRECTION)

    with Workers(n_threads) as workers:
        workers.run(fill, spans(len(rows), 2**18 // rows.shape[1] + 1), are_brief=True)
    return units


@lean_kernel
def _normalise(rows: NDArray[Any], units: NDArray[np.float64]) -> bool:
    """Fill `units`, or return False at a row of zeros. Four rows are summed at once to hide the latency."""
    width, last = np.uint64(rows.shape[1]), len(rows) - 1
    whole = width - width % np.uint64(_LANES)
    for first in range(0, len(rows), 4):
        for row in range(first, min(first + 4, len(rows))):
            values, unit, largest = rows[row], units[row], 0.0
            if whole:
                sizes = splat(0.0, load(rows, row, 0, _LANES))
                for column in range(0, np.int64(whole), _LANES):
                    sizes = larger(sizes, absolute(load(rows, row, column, _LANES)))
                largest = np.float64(largest_lane(sizes))
            for column in range(whole, width):
                largest = max(largest, abs(np.float64(values[column])))
            if largest == 0:
                return False
            for column in range(width):
                unit[column] = values[column] / largest
        one, two, three, four = (
            units[first],
            units[min(first + 1, last)],
            units[min(first + 2, last)],
            units[min(first + 3, last)],
        )
        a = b = c = d = 0.0
        for column in range(width):
            a, b = a + one[column] * one[column], b + two[column] * two[column]
            c, d = c + three[column] * three[column], d + four[column] * four[column]
        for row in range(first, min(first + 4, len(rows))):
            unit, length = units[row], math.sqrt((a, b, c, d)[row - first])
            for column in range(width):
                unit[column] /= length
    return True
