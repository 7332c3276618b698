"""The distance rule in compiled form, for scalars and vectors alike, and the distances of single pairs.

A *reduced distance* (`rdist`) is a distance before its last step: for l2 it is the square. Each step rounds
monotonically, so smaller gaps never give a larger reduced distance, in floating point too.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from ..rule import Rule, VectorNorm
from .compiler import Index, by_type, inner
from .simd.instructions import byte_gap_sums, lowest_bit, square_sums
from .simd.vectors import (
    LINE,
    Vector,
    absolute,
    convert,
    lanes_equal,
    larger,
    largest_lane,
    load,
    multiply_add,
    n_lanes,
    smaller,
    splat,
    sum_of_lanes,
)

_COLUMNS_BETWEEN_EXITS = 1024


class L1(NamedTuple):
    """Each norm is a type, with budgets or without, so that each is compiled to a kernel with no branch."""

    budgets: NDArray[np.float64] | None = None
    """The shape is (1, columns)."""
    is_cosine: bool = False


class L2(NamedTuple):
    budgets: NDArray[np.float64] | None = None
    is_cosine: bool = False


class LInf(NamedTuple):
    budgets: NDArray[np.float64] | None = None
    is_cosine: bool = False


_WIDER = 1 + 2.0**-50

NormTag = L1 | L2 | LInf
TAGS: dict[VectorNorm, NormTag] = {"l1": L1(), "l2": L2(), "linf": LInf()}


def tag_of(rule: Rule) -> NormTag:
    return type(TAGS[rule.norm])(None if rule.budgets is None else rule.budgets[None], rule.is_cosine)


@by_type
def is_l2(norm: Any) -> Any:
    answer = norm.instance_class is L2
    return lambda norm: answer


@by_type
def is_linf(norm: Any) -> Any:
    answer = norm.instance_class is LInf
    return lambda norm: answer


@by_type
def as_float64(value: Any) -> Any:
    if isinstance(value, Vector):
        return lambda value: convert(value, np.float64)
    return lambda value: np.float64(value)


@by_type
def as_type_of(value: Any, like: Any) -> Any:
    dtype = getattr(like, "dtype", like)
    if isinstance(value, Vector):
        return lambda value, like: convert(value, dtype)
    return lambda value, like: dtype(value)


@by_type
def difference(top: Any, bottom: Any, like: Any) -> Any:
    """Return `top - bottom` in the float type of `like`. Between integers it must not be negative."""
    if isinstance(getattr(top, "dtype", top), types.Integer):
        return lambda top, bottom, like: as_type_of(top - bottom, like)
    return lambda top, bottom, like: as_type_of(top, like) - as_type_of(bottom, like)


@by_type
def term_between(norm: Any, first: Any, second: Any, like: Any) -> Any:
    """Return the gaps between two vectors. For l2, which squares them, they may be negative."""
    if first.dtype == types.uint64:
        return lambda norm, first, second, like: difference(
            larger(first, second), smaller(first, second), like
        )
    if norm.instance_class is L2:
        return lambda norm, first, second, like: as_type_of(first, like) - as_type_of(second, like)
    return lambda norm, first, second, like: absolute(as_type_of(first, like) - as_type_of(second, like))


@inner
def gap(first: Any, second: Any) -> Any:
    """Return the absolute difference of two values that float64 holds exactly."""
    return absolute(as_float64(first) - as_float64(second))


@by_type
def in_budgets(norm: Any, gaps: Any, column: Any) -> Any:
    """Divide a gap, or a vector of gaps in one column, by that column's budget."""
    if norm.types[0] == types.none:
        return lambda norm, gaps, column: gaps
    if isinstance(gaps, Vector):
        return lambda norm, gaps, column: gaps / splat(norm.budgets[0, np.uint64(column)], gaps)
    return lambda norm, gaps, column: gaps / norm.budgets[0, np.uint64(column)]


@by_type
def each_in_its_budget(norm: Any, gaps: Any, column: Any) -> Any:
    """Divide a vector of gaps in successive columns by those columns' budgets."""
    if norm.types[0] == types.none:
        return lambda norm, gaps, column: gaps
    lanes = gaps.lanes
    return lambda norm, gaps, column: gaps / load(norm.budgets, 0, column, lanes)


@inner
def with_gap(norm: NormTag, rdist: Any, next_gap: Any) -> Any:
    """Add one more gap to a reduced distance, as the rule does."""
    if is_linf(norm):
        return larger(rdist, next_gap)
    return rdist + (next_gap * next_gap if is_l2(norm) else next_gap)


@by_type
def with_rough_gaps(norm: Any, rdists: Any, gaps: Any) -> Any:
    """Add a vector of gaps of any sign to reduced distances. This may round less often than the rule does."""
    if norm.instance_class is L2:
        return lambda norm, rdists, gaps: multiply_add(gaps, gaps, rdists)
    return lambda norm, rdists, gaps: with_gap(norm, rdists, absolute(gaps))


@inner
def across_lanes(norm: NormTag, rdists: Any) -> Any:
    """Combine the lanes into one reduced distance. For floats this is not the rule's order of addition."""
    return largest_lane(rdists) if is_linf(norm) else sum_of_lanes(rdists)


@inner
def length_of(norm: NormTag, rdist: float) -> float:
    """Convert a reduced distance to a norm.

    Unlike the cosine distance, that obeys the triangle inequality.
    """
    return math.sqrt(rdist) if is_l2(norm) else rdist


@inner
def distance_of(norm: NormTag, rdist: float) -> float:
    return rdist * 0.5 if is_l2(norm) and norm.is_cosine else length_of(norm, rdist)


@inner
def length_at(norm: NormTag, distance: float) -> float:
    """Convert a distance that is not negative to a norm, with a relative error of at most 2**-53."""
    return math.sqrt(2 * distance) if is_l2(norm) and norm.is_cosine else distance


@inner
def distance_at(norm: NormTag, length: float) -> float:
    """Convert a norm to a distance. This is the inverse of `length_at`."""
    return length * length * 0.5 if is_l2(norm) and norm.is_cosine else length


@inner
def rdist_bound(norm: NormTag, distance: float) -> float:
    """Return an upper bound on the reduced distances within `distance`. A negative one stays negative."""
    if is_l2(norm) and norm.is_cosine:
        return 2 * distance + 5e-324  # Halving rounds among the smallest floats.
    # The root and the square each round by at most 2**-53 of their size.
    return distance * distance * _WIDER if is_l2(norm) and distance > 0 else distance


@by_type
def _terms(norm: Any, top: Any, bottom: Any) -> Any:
    """Return a vector whose lanes combine to the reduced distance of the gaps `top - bottom`."""
    if norm.instance_class is L1:
        return lambda norm, top, bottom: byte_gap_sums(top, bottom)
    if norm.instance_class is L2:
        return lambda norm, top, bottom: square_sums(top - bottom)
    return lambda norm, top, bottom: top - bottom


@by_type
def load_line(table: Any, row: Any, column: Any) -> Any:
    lanes = 8 * LINE // table.dtype.bitwidth
    return lambda table, row, column: load(table, row, column, lanes)


@inner
def box_rdist(
    norm: NormTag,
    points: NDArray[Any],
    point: Index,
    low: NDArray[Any],
    high: NDArray[Any],
    box: Index,
    threshold: int,
) -> int:
    """Return the exact reduced distance from a point to a box, for codes and sketches, which are integers.

    It may stop early, with a lower bound that is above `threshold`. To measure a row, pass it as both
    corners.
    """
    total, column, width = 0, 0, points.shape[1]
    first_line = load_line(points, point, 0)
    while True:
        partials, end = _terms(norm, first_line, first_line), smaller(column + _COLUMNS_BETWEEN_EXITS, width)
        while True:
            values = load_line(points, point, column)
            top = larger(values, load_line(low, box, column))
            bottom = smaller(values, load_line(high, box, column))
            terms = _terms(norm, top, bottom)
            partials = larger(partials, terms) if is_linf(norm) else partials + terms
            column += n_lanes(values)
            if column >= end:
                break
        part = int(np.int64(across_lanes(norm, partials)))
        total = larger(total, part) if is_linf(norm) else total + part
        if (column >= width) | (total > threshold):
            return total


@inner
def column_with_gap(
    queries: NDArray[np.uint8], query: Index, rows: NDArray[np.uint8], row: Index, size: int
) -> int:
    """Return the first column in which two rows of codes differ by `size`, or 0."""
    for column in range(0, rows.shape[1], LINE):
        first, second = load_line(queries, query, column), load_line(rows, row, column)
        matches = lanes_equal(larger(first, second) - smaller(first, second), splat(size, first))
        if matches:
            return int(column + lowest_bit(matches))
    return 0


@inner
def exact_distance(norm: NormTag, query: NDArray[Any], row: NDArray[Any]) -> float:
    rdist = 0.0
    for column in range(len(row)):
        rdist = with_gap(norm, rdist, in_budgets(norm, gap(query[column], row[column]), column))
    return distance_of(norm, rdist)
