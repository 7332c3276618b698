"""Measuring one pair: in integers for codes, sketches and boxes, and in floats for the values themselves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .compiling import LINE, Place, by_type, inner
from .instructions import byte_gap_sums, lowest_bit, square_sums
from .metric import (
    L1,
    L2,
    NormTag,
    across_lanes,
    as_float64,
    distance_of,
    each_in_its_budget,
    gap,
    in_budgets,
    is_linf,
    with_gap,
    with_rough_gaps,
)
from .vectors import lanes_equal, larger, load, n_lanes, smaller, splat

_COLUMNS_BETWEEN_EXITS = 1024
_FLOAT_LANES = 16


@by_type
def _terms(norm: Any, top: Any, bottom: Any) -> Any:
    """A vector whose lanes share the measure of the gaps `top - bottom`."""
    if norm.instance_class is L1:
        return lambda norm, top, bottom: byte_gap_sums(top, bottom)
    if norm.instance_class is L2:
        return lambda norm, top, bottom: square_sums(top - bottom)
    return lambda norm, top, bottom: top - bottom


@by_type
def _load_line(table: Any, row: Any, column: Any) -> Any:
    lanes = 8 * LINE // table.dtype.bitwidth
    return lambda table, row, column: load(table, row, column, lanes)


@inner
def box_measure(
    norm: NormTag,
    points: NDArray[Any],
    point: Place,
    low: NDArray[Any],
    high: NDArray[Any],
    box: Place,
    ceiling: int,
) -> int:
    """The exact measure from a point to a box, or any lower bound on it that is above `ceiling`.

    A row is the box from itself to itself.
    """
    total, column, width = 0, 0, points.shape[1]
    nothing = _load_line(points, point, 0)
    while True:
        shares, end = _terms(norm, nothing, nothing), smaller(column + _COLUMNS_BETWEEN_EXITS, width)
        while True:
            values = _load_line(points, point, column)
            top = larger(values, _load_line(low, box, column))
            bottom = smaller(values, _load_line(high, box, column))
            terms = _terms(norm, top, bottom)
            shares = larger(shares, terms) if is_linf(norm) else shares + terms
            column += n_lanes(values)
            if column >= end:
                break
        part = int(np.int64(across_lanes(norm, shares)))
        total = larger(total, part) if is_linf(norm) else total + part
        if (column >= width) | (total > ceiling):
            return total


@inner
def column_with_gap(
    queries: NDArray[np.uint8], query: int, rows: NDArray[np.uint8], row: int, size: int
) -> int:
    """The first column in which two rows of codes differ by `size`, or 0."""
    for column in range(0, rows.shape[1], LINE):
        first, second = _load_line(queries, query, column), _load_line(rows, row, column)
        matches = lanes_equal(larger(first, second) - smaller(first, second), splat(size, first))
        if matches:
            return int(column + lowest_bit(matches))
    return 0


@inner
def rough_distance(norm: NormTag, queries: NDArray[Any], query: int, rows: NDArray[Any], row: int) -> float:
    """The rule's terms in another order: exact for l-infinity, else within (d + 3) * 2**-52 of its size."""
    width, measure = rows.shape[1], 0.0
    whole = width - width % _FLOAT_LANES
    if whole:
        shares = splat(0.0, as_float64(load(rows, row, 0, _FLOAT_LANES)))
        for column in range(0, whole, _FLOAT_LANES):
            gaps = as_float64(load(queries, query, column, _FLOAT_LANES))
            gaps = gaps - as_float64(load(rows, row, column, _FLOAT_LANES))
            shares = with_rough_gaps(norm, shares, each_in_its_budget(norm, gaps, column))
        measure = across_lanes(norm, shares)
    for column in range(whole, width):
        measure = with_gap(
            norm, measure, in_budgets(norm, gap(queries[query, column], rows[row, column]), column)
        )
    return distance_of(norm, measure)


@inner
def exact_distance(norm: NormTag, query: NDArray[Any], row: NDArray[Any]) -> float:
    measure = 0.0
    for column in range(len(row)):
        measure = with_gap(norm, measure, in_budgets(norm, gap(query[column], row[column]), column))
    return distance_of(norm, measure)
