"""One byte per value, with a proved limit on what the rounding hides.

A value x maps to t = clip((x - offset) * scale / budget, 0, 255), and its code is t rounded. Clipping never
widens a gap, so by the triangle inequality, for rows x and y with codes cx and cy, and |x - y| in budgets,

    |cx - cy| <= scale * |x - y| + slack          slack = twice the largest |t - code| of any row
    scale * |x - y| <= |cx - cy| + excess(x) + excess(y)        excess = |t - code| with t left unclipped

Float64 computes an unclipped t to within 2**-43, and a norm over d columns to within (d + 4) * 2**-53 of its
size, unless squares underflow, which moves a scaled distance by under 1e-50. The margins below are wider than
all three.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..blocks import Block
from .compiling import LINE, aligned_zeros, inner, kernel, read_only
from .metric import TAGS, NormTag, across_lanes, as_float64, gap, is_linf, length_of, with_rough_gaps
from .ranges import range_of
from .vectors import convert, larger, largest_lane, load, smaller, splat, store
from .workers import Workers

_LANES = 8
_ROUNDER = 2.0**52
"""A sum with this has no bits left for a fraction."""
_ROWS_THAT_SET_THE_RANGE = 512


class Codes(NamedTuple):
    queries: NDArray[np.uint8]
    rows: NDArray[np.uint8]
    exact: bool
    """The codes have the very distances of the values."""
    scale: float
    slack: float
    margin: float
    """The relative allowance for rounding."""
    query_excess: NDArray[np.float64]
    row_excess: NDArray[np.float64]
    full_gap: float
    """No two values whose codes are 0 and 255 are closer than this. For l-infinity only."""


def in_whole_lines(n_rows: int, n_columns: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros for codes or sketches, with each row padded to whole cache lines."""
    return aligned_zeros((n_rows, n_columns + -n_columns % (LINE // np.dtype(dtype).itemsize)), dtype)


def padded(points: NDArray[Any], dtype: DTypeLike, workers: Workers) -> NDArray[Any]:
    copy, width = in_whole_lines(len(points), points.shape[1], dtype), points.shape[1]
    workers.share(lambda a, b: np.copyto(copy[a:b, :width], points[a:b]), len(points), width // 4 + 1)
    return read_only(copy)


def rows_worth_sampling(width: int) -> int:
    return max(32, 2**21 // width)


def evenly_spaced(rows: NDArray[Any], most: int) -> NDArray[Any]:
    """A sample, which is smaller where rows are very wide."""
    count = min(most, len(rows), rows_worth_sampling(rows.shape[1]))
    return rows[np.linspace(0, len(rows) - 1, count).astype(np.int64)]


def encode(block: Block, workers: Workers) -> Codes:
    tables = [block.rows] if block.queries is block.rows else [block.queries, block.rows]
    width = block.rows.shape[1]
    margin, unused = (width + 8) * 2.0**-50, np.zeros(0)
    if block.rows.dtype == np.uint8 and block.rule.budgets is None:
        codes = [padded(table, np.uint8, workers) for table in tables]
        return Codes(codes[0], codes[-1], True, 1.0, 0.0, margin, unused, unused, 0.0)

    sample = np.vstack([evenly_spaced(table, _ROWS_THAT_SET_THE_RANGE // len(tables)) for table in tables])
    budgets = np.ones(width) if block.rule.budgets is None else block.rule.budgets
    offsets, scale = range_of(sample if block.rule.budgets is None else sample / budgets, block.rule.norm)
    offsets, scales = offsets * budgets, scale / budgets
    codes, excesses, parts = [], [], []
    for table in tables:
        code, excess = in_whole_lines(len(table), width, np.uint8), np.empty(len(table))
        task = partial(_encode, TAGS[block.rule.norm], read_only(table), offsets, scales, code, excess)
        parts += workers.share(task, len(table), 4 * width)
        codes.append(read_only(code))
        excesses.append(excess * (1 + margin) + width * 1e-12)
    residuals, errors, tops, bottoms = zip(*parts, strict=True)
    # Sums of whole numbers under 2**53 do not round, so then each value is truly its offset plus its code.
    whole_offsets = np.array_equal(offsets, offsets.round()) and bool(np.abs(offsets).max() < 2**52)
    exact = block.rule.budgets is None and scale == 1 and max(errors) == 0 and whole_offsets
    slack = 2 * (max(residuals) * (1 + margin) + width * 1e-12)
    full_gap = float(np.min((np.min(bottoms, axis=0) - np.max(tops, axis=0)) / budgets))
    return Codes(codes[0], codes[-1], exact, scale, slack, margin, excesses[0], excesses[-1], full_gap)


@inner
def code_reach(codes: Codes, length: float) -> float:
    """The codes of two rows within `length` are at most this far apart."""
    return length * codes.scale * (1 + codes.margin) + (0.0 if codes.exact else codes.slack)


@inner
def surely_within(codes: Codes, query: int, row: int, code_length: float, length: float) -> bool:
    most = (code_length + codes.query_excess[query] + codes.row_excess[row]) * (1 + codes.margin)
    return bool(most <= length * codes.scale)


@kernel
def _encode(
    norm: NormTag,
    table: NDArray[Any],
    offsets: NDArray[np.float64],
    scales: NDArray[np.float64],
    codes: NDArray[np.uint8],
    excess: NDArray[np.float64],
    start: int,
    stop: int,
) -> tuple[float, float, NDArray[np.float64], NDArray[np.float64]]:
    """Gives the largest residual and error, and per column the top value of code 0 and the bottom of 255."""
    width, padded_width = table.shape[1], codes.shape[1]
    values, origins, factors = (
        np.zeros((1, padded_width)),
        np.zeros((1, padded_width)),
        np.zeros((1, padded_width)),
    )
    tops, bottoms = np.full(width, -np.inf), np.full(width, np.inf)
    for column in range(width):
        origins[0, column], factors[0, column] = offsets[0, column], scales[column]
    zero = splat(0.0, load(values, 0, 0, _LANES))
    worst_residual, errors, whole = 0.0, zero, 0 if is_linf(norm) else width - width % _LANES
    for row in range(start, stop):
        for column in range(np.uint64(whole), np.uint64(width)):
            values[0, column] = table[row, column]
        residuals = excesses = zero
        for column in range(0, width, _LANES):
            value = (
                as_float64(load(table, row, column, _LANES))
                if column < whole
                else load(values, 0, column, _LANES)
            )
            origin = load(origins, 0, column, _LANES)
            unclipped = (value - origin) * load(factors, 0, column, _LANES)
            clipped = smaller(larger(unclipped, zero), splat(255.0, zero))
            code = clipped + splat(_ROUNDER, zero) - splat(_ROUNDER, zero)
            store(codes, row, column, convert(convert(code, np.int32), np.uint8))
            residuals = with_rough_gaps(norm, residuals, clipped - code)
            excesses = with_rough_gaps(norm, excesses, unclipped - code)
            if scales[0] == 1:
                errors = larger(errors, gap(value, origin + code))
        worst_residual = max(worst_residual, length_of(norm, across_lanes(norm, residuals)))
        excess[row] = length_of(norm, across_lanes(norm, excesses))
        if is_linf(norm):
            _note_extremes(values[0], codes[row], tops, bottoms)
    return worst_residual, largest_lane(errors), tops, bottoms


@inner
def _note_extremes(
    values: NDArray[np.float64],
    codes: NDArray[np.uint8],
    tops: NDArray[np.float64],
    bottoms: NDArray[np.float64],
) -> None:
    for column in range(len(tops)):
        value, code = values[column], codes[column]
        tops[column] = larger(tops[column], value if code == 0 else -math.inf)
        bottoms[column] = smaller(bottoms[column], value if code == 255 else math.inf)
