"""Scalar quantisation to one byte per value, with a proved bound on the error.

A value x maps to t = clip((x - offset) * scale / budget, 0, 255), and its code is t rounded. Clipping never
widens a gap, so by the triangle inequality, for rows x and y with codes cx and cy, and |x - y| in budgets,

    |cx - cy| <= scale * |x - y| + slack          slack = twice the largest |t - code| of any row
    scale * |x - y| <= |cx - cy| + excess(x) + excess(y)        excess = |t - code| with t left unclipped

Float64 computes an unclipped t to within 2**-43, and a norm over d columns to within (d + 4) * 2**-53 of its
size, unless squares underflow, which moves a scaled distance by under 1e-50. The margins below are wider than
all three. A row that still needs normalising is multiplied by the inverse of its length. That and the rule
each put it within (d + 4) * 2**-53 of the true unit row, in l2, and `scale` times the margin is added for it.

The offsets and the scale come from a sample. Any choice is correct, and a good one lets few pairs through.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...blas import one_blas_thread
from ...blocks import Block
from ...coordinates import NO_DIRECTION
from ...rule import VectorNorm
from ..compiler import Index, inner, kernel, read_only
from ..distances import (
    TAGS,
    NormTag,
    across_lanes,
    as_float64,
    gap,
    is_l2,
    is_linf,
    length_of,
    with_rough_gaps,
)
from ..normalisation import needs_normalising, roughly_normalised
from ..simd.vectors import (
    LINE,
    aligned_empty,
    convert,
    larger,
    largest_lane,
    load,
    prefetch,
    smaller,
    splat,
    store,
    sum_of_lanes,
)
from ..workers import Workers
from .refinement import Values, values_of

_LANES = 16
_ROUNDER = 2.0**52
"""Adding and subtracting this rounds a float64 to an integer, since the sum has no bits for a fraction."""
_ROWS_THAT_SET_THE_RANGE = 512
_COLUMNS_PREFETCHED_AHEAD = 1024

_PARTS, _TRIED_QUERIES = 5, 64
_VALUES_PER_OUTLIER, _OUTLYING = 64, 8
_HARMLESS_SLACK = 0.03
"""A slack below this share of the usual distance between rows is not worth reducing."""
_SHRINKINGS = (2, 4, 16, 64, 256)
_HARMLESS_SHARE, _GAIN_WORTH_CLIPPING = 0.002, 1.5


class Quantised(NamedTuple):
    """The codes of a block's queries and rows, and the terms of the two inequalities above."""

    queries: NDArray[np.uint8]
    rows: NDArray[np.uint8]
    exact: bool
    """If true, the codes have exactly the distances of the values."""
    scale: float
    slack: float
    margin: float
    """This is the relative allowance for rounding."""
    query_excess: NDArray[np.float64]
    row_excess: NDArray[np.float64]
    full_gap: float
    """No two values whose codes are 0 and 255 are closer than this. Only l-infinity uses it."""


def in_whole_lines(n_rows: int, n_columns: int, dtype: DTypeLike) -> NDArray[Any]:
    """Allocate codes or sketches, with each row padded with zeros to whole cache lines."""
    table = aligned_empty((n_rows, n_columns + -n_columns % (LINE // np.dtype(dtype).itemsize)), dtype)
    table[:, n_columns:] = 0
    return table


def padded(points: NDArray[Any], dtype: DTypeLike, workers: Workers) -> NDArray[Any]:
    copy, width = in_whole_lines(len(points), points.shape[1], dtype), points.shape[1]
    workers.share(lambda a, b: np.copyto(copy[a:b, :width], points[a:b]), len(points), width // 4 + 1)
    return read_only(copy)


def rows_worth_sampling(width: int) -> int:
    return max(32, 2**21 // width)


def evenly_spaced(rows: NDArray[Any], most: int) -> NDArray[Any]:
    """Sample at most `most` rows, and fewer where rows are very wide."""
    count = min(most, len(rows), rows_worth_sampling(rows.shape[1]))
    return rows.take(np.arange(count) * (len(rows) - 1) // max(1, count - 1), axis=0)


def quantise(block: Block, workers: Workers) -> tuple[Quantised, Values]:
    tables = [block.rows] if block.queries is block.rows else [block.queries, block.rows]
    width = block.rows.shape[1]
    margin, unused = (width + 8) * 2.0**-50, np.zeros(0)
    if block.rows.dtype == np.uint8 and block.rule.budgets is None:
        codes = [padded(table, np.uint8, workers) for table in tables]
        values = values_of(block.queries, block.rows, [unused])
        return Quantised(codes[0], codes[-1], True, 1.0, 0.0, margin, unused, unused, 0.0), values

    sample = np.vstack([evenly_spaced(table, _ROWS_THAT_SET_THE_RANGE // len(tables)) for table in tables])
    sample, is_raw = roughly_normalised(block, sample), needs_normalising(block)
    budgets = np.ones(width) if block.rule.budgets is None else block.rule.budgets
    offsets, scale = _range_of(sample if block.rule.budgets is None else sample / budgets, block.rule.norm)
    offsets, scales = offsets * budgets, scale / budgets
    codes, excesses, factors, parts = [], [], [], []
    rounding = width * 1e-12 + (scale * margin if is_raw else 0)
    for table in tables:
        code, excess = in_whole_lines(len(table), width, np.uint8), np.empty(len(table))
        factors.append(np.empty(len(table) if is_raw else 0))
        task = partial(
            _quantise, TAGS[block.rule.norm], read_only(table), offsets, scales, code, excess, factors[-1]
        )
        parts += workers.share(task, len(table), 4 * width)
        if np.isinf(factors[-1]).any():
            raise ValueError(NO_DIRECTION)
        codes.append(read_only(code))
        excesses.append(excess * (1 + margin) + rounding)
    residuals, errors, tops, bottoms = zip(*parts, strict=True)
    # Sums of whole numbers under 2**53 do not round, so then each value is truly its offset plus its code.
    whole_offsets = np.array_equal(offsets, offsets.round()) and bool(np.abs(offsets).max() < 2**52)
    exact = block.rule.budgets is None and scale == 1 and max(errors) == 0 and whole_offsets and not is_raw
    slack = 2 * (max(residuals) * (1 + margin) + rounding)
    full_gap = float(np.min((np.min(bottoms, axis=0) - np.max(tops, axis=0)) / budgets))
    terms = scale, slack, margin, excesses[0], excesses[-1], full_gap
    return Quantised(codes[0], codes[-1], exact, *terms), values_of(block.queries, block.rows, factors)


@inner
def code_reach(codes: Quantised, length: float) -> float:
    """The codes of two rows within `length` are at most this far apart."""
    return length * codes.scale * (1 + codes.margin) + (0.0 if codes.exact else codes.slack)


@inner
def surely_within(codes: Quantised, query: Index, row: Index, code_length: float, length: float) -> bool:
    """Return True if the distance of their codes proves that the query and the row lie within `length`."""
    most = (code_length + codes.query_excess[query] + codes.row_excess[row]) * (1 + codes.margin)
    return bool(most <= length * codes.scale)


def shares_of_the_radius(
    codes: Quantised, norm: VectorNorm, length: float
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return integers a and b, such that a query and a row lie within `length` if rdist + b[row] <= a[query].

    Here rdist is the reduced distance of their codes. Let R be the length in units of codes, and e the two
    excesses together. In l1 it suffices that rdist + e <= R. In l2, rdist + 2Re <= R**2 gives both e <= R and
    rdist <= (R - e)**2.
    """
    reach = min(length * codes.scale / (1 + codes.margin), math.sqrt(2**29) if norm == "l2" else 2**29)
    whole, weight = (reach * reach, 2 * reach) if norm == "l2" else (reach, 1)
    if codes.exact:
        return np.full(len(codes.queries), int(whole) - 1, np.int32), np.zeros(len(codes.rows), np.int32)
    # Each 1 that is added or taken off covers the rounding of this arithmetic.
    queries, rows = (
        (np.minimum(np.minimum(excess, 2**30) * weight, 2**29) + 2).astype(np.int32)
        for excess in (codes.query_excess, codes.row_excess)
    )
    return int(whole) - 1 - queries, rows


@kernel
def _quantise(
    norm: NormTag,
    table: NDArray[Any],
    offsets: NDArray[np.float64],
    scales: NDArray[np.float64],
    codes: NDArray[np.uint8],
    excess: NDArray[np.float64],
    inverse_lengths: NDArray[np.float64],
    start: int,
    stop: int,
) -> tuple[float, float, NDArray[np.float64], NDArray[np.float64]]:
    """Write the codes and the excesses of these rows and, if there is room, their inverse lengths.

    Returns the largest residual, the largest error of one value, and for each column the greatest value with
    code 0 and the least with code 255.
    """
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
    may_be_exact = scales[0] == 1
    for row in range(start, stop):
        for column in range(np.uint64(whole), np.uint64(width)):
            values[0, column] = table[row, column]
        residuals = excesses = squares = zero
        inverse_length = splat(1.0, zero)
        if is_l2(norm) and len(inverse_lengths):
            for column in range(0, width, _LANES):
                value = _values_from(table, row, column, whole, values)
                squares = with_rough_gaps(norm, squares, value)
            inverse_lengths[row] = 1 / math.sqrt(sum_of_lanes(squares))
            inverse_length = splat(inverse_lengths[row], zero)
        for column in range(0, width, _LANES):
            prefetch(table, row, column + _COLUMNS_PREFETCHED_AHEAD)
            value = _values_from(table, row, column, whole, values) * inverse_length
            origin = load(origins, 0, column, _LANES)
            unclipped = (value - origin) * load(factors, 0, column, _LANES)
            clipped = smaller(larger(unclipped, zero), splat(255.0, zero))
            code = clipped + splat(_ROUNDER, zero) - splat(_ROUNDER, zero)
            store(codes, row, column, convert(convert(code, np.int32), np.uint8))
            residuals = with_rough_gaps(norm, residuals, clipped - code)
            excesses = with_rough_gaps(norm, excesses, unclipped - code)
            if may_be_exact:
                errors = larger(errors, gap(value, origin + code))
        worst_residual = max(worst_residual, length_of(norm, across_lanes(norm, residuals)))
        excess[row] = length_of(norm, across_lanes(norm, excesses))
        if is_linf(norm):
            _note_extremes(values[0], codes[row], tops, bottoms)
    return worst_residual, largest_lane(errors), tops, bottoms


@inner
def _values_from(table: NDArray[Any], row: int, column: int, whole: int, rest: NDArray[np.float64]) -> Any:
    """Load from the table or, from column `whole` on, from a padded copy of the rest of the row."""
    return as_float64(load(table, row, column, _LANES)) if column < whole else load(rest, 0, column, _LANES)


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


def _range_of(sample: NDArray[Any], norm: VectorNorm) -> tuple[NDArray[np.float64], float]:
    """Choose each column's offset and the common scale."""
    parts = [sample[start::_PARTS] for start in range(min(_PARTS, len(sample)))]
    lows = np.sort([part.min(axis=0) for part in parts], axis=0).astype(float)
    highs = np.sort([part.max(axis=0) for part in parts], axis=0).astype(float)
    low, high, inner_low, inner_high = lows[0], highs[-1], lows[len(parts) // 2], highs[(len(parts) - 1) // 2]
    is_whole = (
        (high - low).max() <= 255
        and np.array_equal(sample[:8], sample[:8].round())
        and np.array_equal(sample, sample.round())
    )
    if not is_whole and (inner_high > inner_low).any():  # Clipping the rare values makes the rest finer.
        low, high = _without_outliers(sample, inner_low, inner_high)
        if norm != "linf":  # In l-infinity the columns' rounding errors do not add up.
            low, high = _narrowed(sample, low, high)
    span = (high - low).max()
    scale = 1.0 if is_whole or span < 1e-100 else 255 / span

    def centred(bottom: Any, top: Any) -> Any:
        """Centre the range by whole steps, so that values on a grid, like pixels over 255, stay on it."""
        return bottom - np.floor(np.maximum(255.5 - (top - bottom) * scale, 0) / 2) / scale

    # A column that the sample shows blank, such as an image's corner, tends to share the others' range.
    lowest = centred(low.min(), high.max())
    return np.clip(centred(low, high), lowest, max(lowest, high.max() - 255 / scale))[None], float(scale)


def _without_outliers(sample: NDArray[Any], low: Any, high: Any) -> tuple[Any, Any]:
    """Trim the range. Among many columns, one may have enough sampled outliers to set the scale of all."""
    cut = len(sample) // _VALUES_PER_OUTLIER
    for columns in (sample[:, [np.argmax(high - low)]], sample):  # The widest column alone usually decides.
        bottom, top = np.sort(columns, axis=0)[[cut, -1 - cut]].astype(float)
        if _OUTLYING * (top - bottom).max() > (high - low).max():
            return low, high
    is_sparse = np.mean(top > bottom) < 0.5  # Then the rare values are all that tells rows apart.
    return (low, high) if is_sparse else (bottom, top)


@np.errstate(all="ignore")
def _narrowed(sample: NDArray[Any], low: Any, high: Any) -> tuple[Any, Any]:
    """Try narrower ranges where heavy tails make rounding hide the distances between most rows."""
    span, slack = (high - low).max(), 2 * math.sqrt(len(low) / 12) / 255
    steps = np.diff(sample[::8] / span, axis=0)
    if not len(steps) or not slack > _HARMLESS_SLACK * np.median(np.linalg.norm(steps, axis=1)):
        return low, high
    centre = np.sort(sample[::8], axis=0)[len(steps) // 2].clip(low, high)
    distances = _distances((sample - centre) / span)
    others = distances > 1e-3 * slack / _SHRINKINGS[-1]
    nearest = np.where(others, distances, np.inf).min(axis=1, keepdims=True)
    best, least = (low, high), np.inf
    for shrinking in (1, *_SHRINKINGS):
        bottom = np.maximum(low, np.minimum(centre - span / shrinking / 2, high - span / shrinking))
        top = np.minimum(high, bottom + span / shrinking)
        bounds = _distances((sample.clip(bottom, top) - centre) / span) - slack / shrinking
        share = _HARMLESS_SHARE + np.mean(others & (bounds < 0.85 * nearest))
        if _GAIN_WORTH_CLIPPING * share < least:
            best, least = (bottom, top), share
        elif share > _GAIN_WORTH_CLIPPING * least:
            break
    return best


@one_blas_thread()
def _distances(points: NDArray[np.float64]) -> Any:
    """Return the l2 distances from some of the points to all. They stand in for l1 too."""
    step, squares = -(-len(points) // _TRIED_QUERIES), np.einsum("ij,ij->i", points, points)
    return np.sqrt(np.maximum(squares[::step, None] + squares - 2 * points[::step] @ points.T, 0))
