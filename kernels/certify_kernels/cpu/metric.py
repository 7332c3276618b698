"""The distance rule, for scalars and vectors alike.

A *measure* is a distance before its last step: for l2 it is the square. Each step rounds monotonically,
so the measure of smaller gaps is never larger, in floating point too.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from ..rule import Rule, VectorNorm
from .compiling import by_type, inner
from .vectors import (
    Vector,
    convert,
    larger,
    largest_lane,
    load,
    multiply_add,
    size_of,
    smaller,
    splat,
    sum_of_lanes,
)


class L1(NamedTuple):
    """The norms are types, as are budgets and their absence, so that each gets a kernel with no branch."""

    budgets: NDArray[np.float64] | None = None
    """Of shape (1, columns)."""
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
def _as_type_of(value: Any, like: Any) -> Any:
    dtype = getattr(like, "dtype", like)
    if isinstance(value, Vector):
        return lambda value, like: convert(value, dtype)
    return lambda value, like: dtype(value)


@by_type
def rise(top: Any, bottom: Any, like: Any) -> Any:
    """`top - bottom` in the floats of `like`. Between integers it must not be negative."""
    if isinstance(getattr(top, "dtype", top), types.Integer):
        return lambda top, bottom, like: _as_type_of(top - bottom, like)
    return lambda top, bottom, like: _as_type_of(top, like) - _as_type_of(bottom, like)


@by_type
def term_between(norm: Any, first: Any, second: Any, like: Any) -> Any:
    """The gaps between two vectors, with any sign for l2."""
    if first.dtype == types.uint64:
        return lambda norm, first, second, like: rise(larger(first, second), smaller(first, second), like)
    if norm.instance_class is L2:
        return lambda norm, first, second, like: _as_type_of(first, like) - _as_type_of(second, like)
    return lambda norm, first, second, like: size_of(_as_type_of(first, like) - _as_type_of(second, like))


@inner
def gap(first: Any, second: Any) -> Any:
    """Between values that float64 holds."""
    return size_of(as_float64(first) - as_float64(second))


@by_type
def in_budgets(norm: Any, gaps: Any, column: Any) -> Any:
    """One gap, or a vector of them, in one column."""
    if norm.types[0] == types.none:
        return lambda norm, gaps, column: gaps
    if isinstance(gaps, Vector):
        return lambda norm, gaps, column: gaps / splat(norm.budgets[0, np.uint64(column)], gaps)
    return lambda norm, gaps, column: gaps / norm.budgets[0, np.uint64(column)]


@by_type
def each_in_its_budget(norm: Any, gaps: Any, column: Any) -> Any:
    """A vector of gaps in successive columns."""
    if norm.types[0] == types.none:
        return lambda norm, gaps, column: gaps
    lanes = gaps.lanes
    return lambda norm, gaps, column: gaps / load(norm.budgets, 0, column, lanes)


@inner
def with_gap(norm: NormTag, measure: Any, next_gap: Any) -> Any:
    if is_linf(norm):
        return larger(measure, next_gap)
    return measure + (next_gap * next_gap if is_l2(norm) else next_gap)


@by_type
def with_rough_gaps(norm: Any, measures: Any, gaps: Any) -> Any:
    """For vectors of any sign. It may round less often than the rule does."""
    if norm.instance_class is L2:
        return lambda norm, measures, gaps: multiply_add(gaps, gaps, measures)
    return lambda norm, measures, gaps: with_gap(norm, measures, size_of(gaps))


@inner
def across_lanes(norm: NormTag, measures: Any) -> Any:
    """One measure from each lane's share of it. For floats this is not the rule's order of addition."""
    return largest_lane(measures) if is_linf(norm) else sum_of_lanes(measures)


@inner
def length_of(norm: NormTag, measure: float) -> float:
    """The norm itself, which obeys the triangle inequality where the cosine distance does not."""
    return math.sqrt(measure) if is_l2(norm) else measure


@inner
def distance_of(norm: NormTag, measure: float) -> float:
    return measure * 0.5 if is_l2(norm) and norm.is_cosine else length_of(norm, measure)


@inner
def length_at(norm: NormTag, distance: float) -> float:
    """The length at a distance that is not negative, to within 2**-53 of its size."""
    return math.sqrt(2 * distance) if is_l2(norm) and norm.is_cosine else distance


@inner
def measure_bound(norm: NormTag, distance: float) -> float:
    """No measure above this has a distance of at most `distance`. A negative one stays negative."""
    if is_l2(norm) and norm.is_cosine:
        return 2 * distance + 5e-324  # Halving rounds among the smallest floats.
    # The root and the square each round by at most 2**-53 of their size.
    return distance * distance * _WIDER if is_l2(norm) and distance > 0 else distance
