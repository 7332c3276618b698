"""Short summaries of the codes whose distances are proved lower bounds.

For every pair of rows, |sketch - sketch'| <= gain * |codes - codes'| + slack.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..rule import VectorNorm
from .coarse import coarsened
from .codes import Codes, in_whole_lines, padded
from .compiling import has_narrow_products, lean_kernel, multiplies_bytes, read_only
from .groups import Grouping
from .ordering import spatial_order
from .projection import LONGEST_SKETCH, principal_axes, projector
from .workers import Workers, one_blas_thread


class Sketch(NamedTuple):
    queries: NDArray[Any]
    rows: NDArray[Any]
    levels: NDArray[np.int64]
    """Rising numbers of leading columns, each a sketch in itself. The rest is padding."""
    gain: float
    slack: float


def is_coarse(norm: VectorNorm, sketch: Sketch) -> bool:
    return norm == "l2" and sketch.rows.dtype == np.uint8 and has_narrow_products()


def _of_both(codes: Codes, sketch_of: Any) -> tuple[Any, Any]:
    rows = sketch_of(codes.rows)
    return rows if codes.queries is codes.rows else sketch_of(codes.queries), rows


def _largest_code(codes: Codes) -> int:
    return max(1, int(codes.queries.max()), int(codes.rows.max())) if codes.exact else 255


def whole_sketch(codes: Codes, width: int, norm: VectorNorm, workers: Workers) -> Sketch:
    tables = codes.queries, codes.rows
    if norm == "l2" and not multiplies_bytes():
        tables = _of_both(codes, lambda table: padded(table[:, :width], np.int16, workers))
    return Sketch(*tables, np.array([width]), 1.0, 0.0)


def projected_sketch(
    codes: Codes, centre: NDArray[np.int16], axes: NDArray[Any], levels: tuple[int, ...], workers: Workers
) -> Sketch:
    """Rounding moves each of the coordinates by at most 0.51, in each of the two rows."""
    gain = LONGEST_SKETCH / (_largest_code(codes) * math.sqrt(len(centre)))
    tables = _of_both(codes, projector(centre, axes, gain, workers))
    return Sketch(*tables, np.array(levels), gain, 1.02 * math.sqrt(levels[-1]))


def coarse_sketch(codes: Codes, centre: NDArray[np.float32], gain: float, workers: Workers) -> Sketch:
    (queries, query_error), (rows, row_error) = _of_both(
        codes, lambda table: coarsened(table, centre, gain, workers)
    )
    return Sketch(queries, rows, np.array([rows.shape[1]]), gain, query_error + row_error)


def summed_sketch(codes: Codes, columns: NDArray[np.int32], run: int, workers: Workers) -> Sketch:
    """The gap of two sums is at most the sum of the gaps. Dividing and rounding down adds under 1 to each."""
    divisor, n_columns = -(-run * _largest_code(codes) // 255), -(-len(columns) // run)
    tables = _of_both(codes, lambda table: run_means(table, columns, run, divisor, workers))
    return Sketch(*tables, np.array([n_columns]), 1 / divisor, n_columns * (1 - 1 / divisor))


def similar_columns_together(sample: NDArray[np.uint8], workers: Workers) -> NDArray[np.int32]:
    """Sums lose nothing over columns that rise and fall together."""
    centre, axes = principal_axes(sample, 32, 3)
    with one_blas_thread():
        scores = (sample - centre).astype(np.float32) @ axes.T
    loadings = axes.T * scores.std(axis=0)
    directions = loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1e-6)
    points = read_only(np.ascontiguousarray(directions, np.float32))
    return spatial_order(points, Grouping.of(None, len(points)), None, 4, workers)


def run_means(
    table: NDArray[np.uint8], columns: NDArray[np.int32], run: int, divisor: int, workers: Workers
) -> NDArray[np.uint8]:
    means = in_whole_lines(len(table), -(-len(columns) // run), np.uint8)
    quotients = np.minimum(np.arange(255 * run + 1) // divisor, 255).astype(np.uint8)
    task = partial(_sum_runs, read_only(table), columns.astype(np.uint32), run, quotients, means)
    workers.share(task, len(table), len(columns))
    return read_only(means)


@lean_kernel
def _sum_runs(
    table: NDArray[np.uint8],
    columns: NDArray[np.uint32],
    run: int,
    quotients: NDArray[np.uint8],
    means: NDArray[np.uint8],
    start: int,
    stop: int,
) -> None:
    for row in range(start, stop):
        codes = table[row]
        for index, first in enumerate(range(0, len(columns), run)):
            total = np.uint64(0)
            for place in range(np.uint64(first), np.uint64(min(first + run, len(columns)))):
                total += codes[columns[place]]
            means[row, index] = quotients[total]
