"""Short summaries of the codes whose distances are proved lower bounds, and the choice among them.

For every pair of rows, |sketch - sketch'| <= gain * |codes - codes'| + slack.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..rule import VectorNorm
from .coarse import centre_and_gain, coarsened
from .codes import Codes, evenly_spaced, in_whole_lines, padded, rows_worth_sampling
from .compiling import has_narrow_products, lean_kernel, multiplies_bytes, read_only, register_bytes
from .groups import Grouping
from .metric import TAGS, NormTag
from .ordering import spatial_order
from .projection import LONGEST_SKETCH, principal_axes, projector
from .row_distances import box_measure
from .workers import Workers, one_blas_thread, spans

_SAMPLED_ROWS, _SAMPLED_QUERIES = 1024, 32
_MOST_AXES = 128
# The nearest of all rows is nearer than the nearest of a sample; this is typical in many dimensions.
_NEAREST_OVER_SAMPLED = 0.85
_COLUMNS_NOT_WORTH_A_SKETCH = 32
_CYCLES_PER_SURVIVOR, _CYCLES_PER_SURVIVING_COLUMN = 25, 0.1
_SHARE_OF_COARSE = 0.6
"""The time of a coarse column, over that of an int16."""
_PAIRS_PER_ROW_WORTH_COARSENING = 1000
_PAIRS_PER_ROW_WORTH_MANY_AXES = 4000
_LEVELS = [(16,), (16, 32), (16, 32, 64), (16, 32, 64, 128), (32,), (32, 64), (32, 64, 96), (32, 64, 128), (64,), (64, 128)]
_SURVIVORS_PER_VISIT, _COLUMNS_PER_LEVEL = 6, 6
_NO_CEILING = 2**62


class Sketch(NamedTuple):
    queries: NDArray[Any]
    rows: NDArray[Any]
    levels: tuple[int, ...]
    """Rising numbers of leading columns, each a sketch in itself. The rest is padding."""
    gain: float
    slack: float


def is_coarse(norm: VectorNorm, sketch: Sketch) -> bool:
    return norm == "l2" and sketch.rows.dtype == np.uint8 and has_narrow_products()


def choose_sketch(
    codes: Codes, width: int, norm: VectorNorm, reach: float | None, workers: Workers
) -> Sketch:
    """The sketch that a sample shows to cost least. `reach` is the radius among the codes, if it is fixed."""
    if norm == "linf":
        return Sketch(codes.queries, codes.rows, (width,), 1.0, 0.0)
    pairs_per_row = len(codes.queries) * len(codes.rows) / (len(codes.queries) + len(codes.rows))
    can_be_whole = norm == "l1" or width * 255**2 < 2**31  # A sketch's measures must fit an int32.
    saving = 2 if norm == "l2" and multiplies_bytes() else 1
    if can_be_whole and (width <= saving * _COLUMNS_NOT_WORTH_A_SKETCH or pairs_per_row < _MOST_AXES):
        return _whole(codes, width, norm, workers)

    queries, rows = evenly_spaced(codes.queries, _SAMPLED_QUERIES), evenly_spaced(codes.rows, _SAMPLED_ROWS)
    distances = _sample_distances(norm, queries, rows)
    if reach is None:
        nearest = np.where(distances > 0, distances, np.inf).min(axis=1, keepdims=True)
    limit = _NEAREST_OVER_SAMPLED * nearest if reach is None else np.float64(reach)
    cycles_per_column = 1 / max(32, register_bytes()) / (1 if norm == "l2" else 1.75)

    def cost(n_columns: float, surviving_share: float) -> float:
        survivor = _CYCLES_PER_SURVIVOR + width * _CYCLES_PER_SURVIVING_COLUMN
        return float(n_columns * cycles_per_column + survivor * surviving_share)

    costs = {width: cost(width / saving + _COLUMNS_PER_LEVEL, np.mean(distances <= limit))} if can_be_whole else {}
    if norm == "l2":
        is_large = pairs_per_row >= _PAIRS_PER_ROW_WORTH_MANY_AXES
        n_axes = min(_MOST_AXES if is_large else _MOST_AXES // 2, rows_worth_sampling(4 * width), width)
        centre, axes = principal_axes(rows, n_axes, 2 + is_large)
        shares = _shares_within(queries, rows, centre, axes, limit)
        makers = {width: partial(_whole, codes, width, norm)}
        for levels in _LEVELS:
            if levels[-1] < width and levels[-1] <= len(axes):
                visits = np.minimum(1, _SURVIVORS_PER_VISIT * np.array([1, *(shares[k] for k in levels[:-1])]))
                n_columns = visits @ (np.diff([0, *levels]) + _COLUMNS_PER_LEVEL) + levels[-1] * width / pairs_per_row
                costs[levels] = cost(n_columns, shares[levels[-1]])
                makers[levels] = partial(_projected, codes, centre, axes[: levels[-1] - 1], levels)
        if can_be_whole and has_narrow_products() and pairs_per_row >= _PAIRS_PER_ROW_WORTH_COARSENING:
            middle, gain = centre_and_gain(evenly_spaced(rows, _SAMPLED_ROWS // 4))
            slack = 2 * math.sqrt(width / 12) / gain  # Of errors that are uniform.
            costs[0] = cost(_SHARE_OF_COARSE * rows.shape[1] + _COLUMNS_PER_LEVEL, np.mean(distances - slack <= limit))
            makers[0] = partial(_coarse, codes, middle, gain)
        import os
        if os.environ.get("LV"): return makers[eval(os.environ["LV"])](workers)
        if os.environ.get("SHOW"): print({k:round(v,2) for k,v in costs.items()})
        return makers[min(costs, key=costs.__getitem__)](workers)

    columns = _similar_columns_together(rows[:, :width], workers)
    runs = {-(-width // run): run for run in (16, 8, 4)}
    for n_columns, run in runs.items():
        means = [_run_means(table, columns, run, run, workers) for table in (queries, rows)]
        costs[n_columns] = cost(n_columns, np.mean(run * (_sample_distances(norm, *means) - n_columns) <= limit))
    best = min(costs, key=costs.__getitem__)
    return (
        _whole(codes, width, norm, workers) if best == width else _summed(codes, columns, runs[best], workers)
    )


def _of_both(codes: Codes, sketch_of: Any) -> tuple[Any, Any]:
    rows = sketch_of(codes.rows)
    return rows if codes.queries is codes.rows else sketch_of(codes.queries), rows


def _largest_code(codes: Codes) -> int:
    return max(1, int(codes.queries.max()), int(codes.rows.max()))


def _whole(codes: Codes, width: int, norm: VectorNorm, workers: Workers) -> Sketch:
    tables = codes.queries, codes.rows
    if norm == "l2" and not multiplies_bytes():
        tables = _of_both(codes, lambda table: padded(table[:, :width], np.int16, workers))
    return Sketch(*tables, (width,), 1.0, 0.0)


def _projected(codes: Codes, centre: NDArray[np.int16], axes: NDArray[Any], levels: tuple[int, ...], workers: Workers) -> Sketch:
    """Rounding moves each of the coordinates by at most 0.51, in each of the two rows."""
    gain = LONGEST_SKETCH / (255 * math.sqrt(len(centre))) if not codes.exact else LONGEST_SKETCH / (_largest_code(codes) * math.sqrt(len(centre)))
    tables = _of_both(codes, projector(centre, axes, gain, workers))
    return Sketch(*tables, levels, gain, 1.02 * math.sqrt(levels[-1]))


def _coarse(codes: Codes, centre: NDArray[np.float32], gain: float, workers: Workers) -> Sketch:
    (queries, query_error), (rows, row_error) = _of_both(
        codes, lambda table: coarsened(table, centre, gain, workers)
    )
    return Sketch(queries, rows, (rows.shape[1],), gain, query_error + row_error)


def _summed(codes: Codes, columns: NDArray[np.int32], run: int, workers: Workers) -> Sketch:
    """The gap of two sums is at most the sum of the gaps. Dividing and rounding down adds under 1 to each."""
    divisor, n_columns = -(-run * _largest_code(codes) // 255), -(-len(columns) // run)
    tables = _of_both(codes, lambda table: _run_means(table, columns, run, divisor, workers))
    return Sketch(*tables, (n_columns,), 1 / divisor, n_columns * (1 - 1 / divisor))


def _similar_columns_together(sample: NDArray[np.uint8], workers: Workers) -> NDArray[np.int32]:
    """Sums lose nothing over columns that rise and fall together."""
    centre, axes = principal_axes(sample, 32, 3)
    with one_blas_thread():
        scores = (sample - centre).astype(np.float32) @ axes.T
    loadings = axes.T * scores.std(axis=0)
    directions = loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1e-6)
    points = read_only(np.ascontiguousarray(directions, np.float32))
    return spatial_order(points, Grouping.of(None, len(points)), None, 4, workers)


def _run_means(
    table: NDArray[np.uint8], columns: NDArray[np.int32], run: int, divisor: int, workers: Workers
) -> NDArray[np.uint8]:
    means = in_whole_lines(len(table), -(-len(columns) // run), np.uint8)
    quotients = np.minimum(np.arange(255 * run + 1) // divisor, 255).astype(np.uint8)
    task = partial(_sum_runs, read_only(table), columns.astype(np.uint32), run, quotients, means)
    workers.share(task, len(table), len(columns))
    return read_only(means)


@one_blas_thread()
def _shares_within(
    queries: NDArray[np.uint8], rows: NDArray[np.uint8], centre: NDArray[np.int16], axes: NDArray[Any], limit: Any
) -> dict[int, float]:
    """Per number of axes, about the share of a sample's pairs that `_projected` would let through."""
    centred = (np.vstack([queries, rows]) - centre).astype(np.float32)
    along, n = centred @ axes.T, len(queries)
    left_out, measures, shares = np.einsum("ij,ij->i", centred, centred), np.float32(0), {}
    for start, stop in spans(len(axes), 16):
        part = along[:, start:stop]
        lengths = np.einsum("ij,ij->i", part, part)
        measures = measures + (lengths[:n, None] + lengths[n:] - 2 * part[:n] @ part[n:].T)
        left_out = np.maximum(left_out - lengths, 0)
        rest = np.sqrt(left_out)
        shares[stop] = float(np.mean(measures + np.square(rest[:n, None] - rest[n:]) <= limit * limit))
    return shares


def _sample_distances(
    norm: VectorNorm, queries: NDArray[np.uint8], rows: NDArray[np.uint8]
) -> NDArray[np.float64]:
    measures = np.empty((len(queries), len(rows)))
    _all_measures(TAGS[norm], read_only(queries), read_only(rows), measures)
    return np.sqrt(measures) if norm == "l2" else measures


@lean_kernel
def _all_measures(
    norm: NormTag, queries: NDArray[np.uint8], rows: NDArray[np.uint8], measures: NDArray[np.float64]
) -> None:
    for row in range(len(rows)):
        for query in range(len(queries)):
            measures[query, row] = box_measure(norm, queries, query, rows, rows, row, _NO_CEILING)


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
