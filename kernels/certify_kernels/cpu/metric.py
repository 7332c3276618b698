"""The distance rule, for scalars and vectors alike.

A *measure* is a distance before its last step: for l2 it is the square. Each step rounds monotonically,
so the measure of smaller gaps is never larger, in floating point too.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..storage import Norm
from .compiling import by_type, inner
from .vectors import Vector, convert, larger, largest_lane, smaller, sum_of_lanes


class L1(NamedTuple):
    """The norms are types, so that each gets a kernel of its own with no branch in it."""


class L2(NamedTuple):
    pass


class LInf(NamedTuple):
    pass


NormTag = L1 | L2 | LInf
TAGS: dict[Norm, NormTag] = {"l1": L1(), "l2": L2(), "linf": LInf()}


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
def rise(top: Any, bottom: Any) -> Any:
    """`top - bottom` in float64, where it is not negative."""
    if getattr(top, "dtype", top) == types.uint64:
        return lambda top, bottom: as_float64(top - bottom)
    return lambda top, bottom: as_float64(top) - as_float64(bottom)


@inner
def gap(first: Any, second: Any) -> Any:
    return rise(larger(first, second), smaller(first, second))


@inner
def with_gap(norm: NormTag, measure: Any, next_gap: Any) -> Any:
    if is_linf(norm):
        return larger(measure, next_gap)
    return measure + (next_gap * next_gap if is_l2(norm) else next_gap)


@inner
def across_lanes(norm: NormTag, measures: Any) -> Any:
    """One measure from each lane's share of it. For floats this is not the rule's order of addition."""
    return largest_lane(measures) if is_linf(norm) else sum_of_lanes(measures)


@inner
def distance_of(norm: NormTag, measure: float) -> float:
    return math.sqrt(measure) if is_l2(norm) else measure


@inner
def measure_bound(norm: NormTag, distance: float) -> float:
    """No measure above this has a distance of at most `distance`. A negative one stays negative."""
    # The root and the square each round by at most 2**-53 of their size.
    return distance * distance * (1 + 2.0**-50) if is_l2(norm) and distance > 0 else distance
