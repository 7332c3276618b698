"""Dividing each column by its spread among the anchors."""

from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Indices
from certify._core.slices import each_slice, mapped, part_of

from .sample import Sample

Floats = NDArray[np.float64]
Summary = tuple[NDArray[Any], NDArray[Any], Floats, Indices]
"""Each column's least and greatest value, unrounded, its sum, and its number of present cells."""

_MOST_RANGES_FROM_ZERO = 1e8


def column_divisors(
    sample: Sample, among: Indices | None = None, training: Indices | None = None
) -> Floats | None:
    """Each moving number's spread among some rows (by default, all), and 1 for other and constant columns.

    Where those rows have no spread, that of all `training` rows counts: with 1, a radius that is a share of
    the spread would be taken in the column's own units, which may be any number of spreads.
    """
    if sample.threat.scale is None:
        return None
    spreads = np.zeros(sample.table.n_columns)
    columns = np.flatnonzero(sample.moves.budgeted & (sample.table.kinds != "date"))
    spreads[columns] = _spreads(sample, among, columns)
    if among is not None and training is not None and len(among) < len(training):
        constant = columns[spreads[columns] == 0]
        spreads[constant] = _spreads(sample, training, constant)
    return np.where(spreads > 0, spreads, 1.0)


def _spreads(sample: Sample, among: Indices | None, columns: Indices) -> Floats:
    table = sample.table
    if not len(columns) or (among is not None and not len(among)):
        return np.zeros(len(columns))
    rows = table.values if among is None else part_of(table.values, among)
    if len(columns) < table.n_columns:
        rows = mapped(rows, partial(np.take, indices=columns, axis=-1))
    least, most, total, n_present = reduce(_joined, each_slice(rows, _summary))
    low, high, varies = least.astype(np.float64), most.astype(np.float64), most > least
    spreads, n_present = np.where(varies, high - low, 1.0), np.maximum(n_present, 1)
    # Each quotient is rounded by up to 1e-16 of its size, which could bring far rows together.
    sizes = np.where(varies, np.maximum(-low, high), 0)
    for coarse in np.flatnonzero(sizes > _MOST_RANGES_FROM_ZERO * spreads):
        raise ValueError(
            f"scale cannot divide column {table.columns[columns[coarse]].name!r} precisely: its values lie "
            f"near {sizes[coarse]:g}, over {_MOST_RANGES_FROM_ZERO:g} times their range; subtract a constant "
            "from it, or round it"
        )
    if sample.threat.scale == "std":
        squares = sum(each_slice(rows, partial(_squares, total / n_present, spreads)))
        spreads = spreads * np.sqrt(squares / n_present)
    return np.where(varies, spreads, 0.0)


def _summary(rows: NDArray[Any]) -> Summary:
    floats = np.asarray(rows, np.float64, order="C")  # NumPy's order of addition follows the layout.
    return np.fmin.reduce(rows), np.fmax.reduce(rows), np.nansum(floats, 0), np.sum(~np.isnan(floats), 0)


def _joined(first: Summary, second: Summary) -> Summary:
    least, most = np.fmin(first[0], second[0]), np.fmax(first[1], second[1])
    return least, most, first[2] + second[2], first[3] + second[3]


def _squares(mean: Floats, ranges: Floats, rows: NDArray[Any]) -> Any:
    """In units of the range, where they neither overflow nor vanish."""
    return np.nansum((np.subtract(rows, mean, order="C") / ranges) ** 2, axis=0)
