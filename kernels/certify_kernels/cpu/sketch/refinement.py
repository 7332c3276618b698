"""The distance of one pair from its values: first roughly, and by the rule only where that cannot decide.

A rough length adds the rule's terms in a faster order, and in float32 where the values are float32. With u
as the unit roundoff of that type and d columns, it differs from the rule's length for three reasons:

- Each term passes through at most d + 4 roundings, in either sum. `margin` is over twice their share.
- Squares that underflow lose under 2e-38 each in float32, and under 3e-308 each in float64.
- For the cosine, float32 rows are multiplied by the inverses of their lengths as they are read. The inverse
  and the product each round, which moves each of two unit rows by at most 2u, beyond float64's own errors.

`slack` exceeds the last two. So the two lengths differ by at most `margin * rough + slack`, unless the rough
one overflows, and then it decides nothing. In l-infinity it is computed in float64, and is exact.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from ..compiler import Index, by_type, inner, read_only
from ..distances import (
    L2,
    LInf,
    NormTag,
    across_lanes,
    as_float64,
    distance_at,
    distance_of,
    each_in_its_budget,
    exact_distance,
    length_at,
    length_of,
    with_rough_gaps,
)
from ..simd.vectors import (
    absolute,
    add_in_order,
    in_lanes,
    larger,
    largest_lane,
    load,
    multiply_add,
    n_lanes,
    smaller,
    splat,
)

_LANES, _WIDEST_MARGIN = 8, 1 / 8
_LEAST_FACTOR = 1e-30
"""Float32 could hold a smaller inverse length with too few digits."""


class Values(NamedTuple):
    """A block's tables, and the terms of the bound above."""

    queries: NDArray[Any]
    rows: NDArray[Any]
    query_factors: NDArray[np.float32]
    row_factors: NDArray[np.float32]
    """These are the inverse lengths of rows that still need normalising. Otherwise they are empty."""
    margin: float
    slack: float


def values_of(queries: NDArray[Any], rows: NDArray[Any], factors: list[NDArray[np.float64]]) -> Values:
    width, is_float32 = rows.shape[1], rows.dtype == np.float32
    margin = min(math.expm1((width + 8) * 2.0 ** (-22 if is_float32 else -50)), _WIDEST_MARGIN)
    slack = math.sqrt(width) * (2e-19 if is_float32 else 1e-150) + (2.0**-21 if len(factors[-1]) else 0)
    with np.errstate(over="ignore"):  # An infinite factor leaves the pair to the rule.
        rounded = [np.where(own < _LEAST_FACTOR, np.inf, own).astype(np.float32) for own in factors]
    tables = read_only(queries), read_only(rows)
    return Values(*tables, rounded[0], rounded[-1], margin, slack if margin < _WIDEST_MARGIN else math.inf)


@by_type
def _gaps(norm: Any, values: Any, query: Any, row: Any, factors: Any, column: Any) -> Any:
    """Return the gaps in the 128 bytes of columns from `column` on."""

    def in_float32(norm, values, query, row, factors, column):  # type: ignore[no-untyped-def]
        first, second = load(values.queries, query, column, 32), load(values.rows, row, column, 32)
        return multiply_add(first, splat(factors[0], first), second * splat(-factors[1], first))

    def in_float64(norm, values, query, row, factors, column):  # type: ignore[no-untyped-def]
        first, second = load(values.queries, query, column, 16), load(values.rows, row, column, 16)
        return each_in_its_budget(norm, as_float64(first) - as_float64(second), column)

    return in_float32 if _is_plain_float32(norm, values) and norm.instance_class is not LInf else in_float64


def _is_plain_float32(norm: Any, values: Any) -> bool:
    return bool(values[0].dtype == types.float32 and norm.types[0] == types.none)


@inner
def rough_length(norm: NormTag, values: Values, query: Index, row: Index) -> float:
    factors = np.float32(1), np.float32(1)
    if len(values.row_factors):
        factors = values.query_factors[query], values.row_factors[row]
    width = values.rows.shape[1]
    step = n_lanes(_gaps(norm, values, query, row, factors, width))  # Only the type is used.
    if width < step:
        return length_at(norm, exact_distance(norm, values.queries[query], values.rows[row]))
    # The last columns come first, without those that the loop reads too.
    gaps = _gaps(norm, values, query, row, factors, width - step)
    gaps = in_lanes(~np.uint64(0) << np.uint64(-width % step), gaps, splat(0, gaps))
    partials = with_rough_gaps(norm, splat(0, gaps), gaps)
    for column in range(0, width - step, step):
        partials = with_rough_gaps(norm, partials, _gaps(norm, values, query, row, factors, column))
    return length_of(norm, np.float64(across_lanes(norm, partials)))


@inner
def distance_bounds(norm: NormTag, values: Values, rough: float) -> tuple[float, float, float]:
    """Return a lower and an upper bound on the distance of a pair with this rough length, and a third number.

    A pair whose own upper bound exceeds that number is further than this pair. For if m is the margin, s the
    slack and r this rough length, the other's length exceeds (r + 4mr + 4s)(1 - 2m) - 2s, which is at least
    r + mr + s while m is at most 1/8. After an overflow the lower bound is 0, and nothing exceeds the others.
    """
    error = rough * values.margin + values.slack
    lower = larger(rough - error, 0.0)
    return distance_at(norm, lower), distance_at(norm, rough + error), distance_at(norm, rough + 4 * error)


@by_type
def pair_distance(norm: Any, values: Any, query: Any, row: Any) -> Any:
    """Return the rule's distance."""

    def by_scalars(norm, values, query, row):  # type: ignore[no-untyped-def]
        return exact_distance(norm, values.queries[query], values.rows[row])

    def by_vectors(norm, values, query, row):  # type: ignore[no-untyped-def]
        queries, rows, width = values.queries, values.rows, values.rows.shape[1]
        if width < _LANES:
            return exact_distance(norm, queries[query], rows[row])
        first_size = second_size = first_length = second_length = splat(0, _next_values(rows, row, width))
        first_sum = second_sum = rdist = 0.0
        if len(values.row_factors):  # These are the steps of `coordinates.unit_rows`.
            for column in range(0, width, _LANES):
                first_size = larger(first_size, absolute(_next_values(queries, query, column)))
                second_size = larger(second_size, absolute(_next_values(rows, row, column)))
            first_size = splat(largest_lane(first_size), first_size)
            second_size = splat(largest_lane(second_size), first_size)
            for column in range(0, width, _LANES):
                first = _next_values(queries, query, column) / first_size
                second = _next_values(rows, row, column) / second_size
                first_sum = add_in_order(first_sum, first * first)
                second_sum = add_in_order(second_sum, second * second)
            first_length = splat(math.sqrt(first_sum), first_size)
            second_length = splat(math.sqrt(second_sum), first_size)
        for column in range(0, width, _LANES):
            first, second = _next_values(queries, query, column), _next_values(rows, row, column)
            if len(values.row_factors):
                first, second = first / first_size / first_length, second / second_size / second_length
            rdist = add_in_order(rdist, (first - second) * (first - second))
        return distance_of(norm, rdist)

    return by_vectors if _is_plain_float32(norm, values) and norm.instance_class is L2 else by_scalars


@inner
def _next_values(table: NDArray[Any], row: Index, column: int) -> Any:
    """Load the values from `column` on. Where too few are left, zeros come before them, and change no sum."""
    start = smaller(column, table.shape[1] - _LANES)
    values = as_float64(load(table, row, start, _LANES))
    return in_lanes(~np.uint64(0) << np.uint64(column - start), values, splat(0, values))
