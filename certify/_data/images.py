"""The range of images, which an attack on them stays in unless the caller gives bounds."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.assumptions import Assumption
from certify._core.slices import each_slice

from .sample import Sample
from .sparse import is_sparse_matrix
from .table import Table

_CHANNELS = (1, 3, 4)
_SHORTEST_SIDE, _SHORTEST_SIDE_WITH_CHANNELS = 8, 4
_ROWS_INSPECTED, _VALUES_INSPECTED = 256, 2**22
_MOST_DIFFERENCE = 0.8
"""Between pixels that touch, as a share of that between pixels half an image apart."""
_RANGES = {1: Assumption.UNIT_IMAGES, 255: Assumption.BYTE_IMAGES}


def within_image_range(sample: Sample) -> tuple[Sample, tuple[str, ...]]:
    """Bound the attack to [0, 1] or [0, 255] if the rows are such images, and give the sentence that says so.

    Any other sample comes back as it is, with no sentence: a table, standardised images, or a threat that has
    bounds. So `bounds=(None, None)` asks for none.
    """
    tables = [table for table in (sample.table, sample.test) if table is not None]
    if sample.threat.bounds is not None or sample.moves.norm.by_direction:
        return sample, ()
    if any(is_sparse_matrix(table.source) or not table.is_numeric for table in tables):
        return sample, ()
    if not _holds_images(sample.table) or (high := _top_of_range(tables)) is None:
        return sample, ()
    return sample.under(replace(sample.threat, bounds=(0, high))), (_RANGES[high],)


def _top_of_range(tables: list[Table]) -> int | None:
    extents = np.array([extent for table in tables for extent in each_slice(table.values, _extent)])
    least, (greatest, fraction) = extents[:, 0].min(), extents[:, 1:].max(axis=0)
    if least < 0 or greatest > 255:
        return None
    if greatest <= 1:
        return 1
    # Resizing leaves fractions in bytes. Small fractions, as in a spectrogram, have no known range.
    return 255 if fraction == 0 or greatest > 127 else None


def _extent(values: NDArray[Any]) -> tuple[float, float, float]:
    fraction = (values - np.floor(values)).max() if values.dtype.kind == "f" else 0
    return float(values.min()), float(values.max()), float(fraction)


def _holds_images(table: Table) -> bool:
    """A channel axis or a square shape is enough. Rows of another shape must also look like pictures."""
    shape = table.shape
    if len(shape) == 3:
        layouts = ((shape[0], shape[1:]), (shape[2], shape[:2]))
        return any(n in _CHANNELS and min(sides) >= _SHORTEST_SIDE_WITH_CHANNELS for n, sides in layouts)
    if len(shape) == 2:
        is_large = min(shape) >= _SHORTEST_SIDE
        return is_large and (shape[0] == shape[1] or _is_smooth(_inspected(table).reshape(-1, *shape)))
    for n_channels in (1, 3) if len(shape) == 1 else ():
        side = math.isqrt(shape[0] // n_channels)
        if side >= _SHORTEST_SIDE and n_channels * side**2 == shape[0]:
            rows = _inspected(table)
            return _is_smooth(rows.reshape(-1, side, side)) or _is_smooth(
                rows.reshape(-1, side, side, n_channels)
            )
    return False


def _inspected(table: Table) -> NDArray[np.float64]:
    count = max(1, min(len(table), _ROWS_INSPECTED, _VALUES_INSPECTED // table.n_columns))
    return np.asarray(table.values[np.arange(count) * len(table) // count], np.float64)


def _is_smooth(images: NDArray[np.float64]) -> bool:
    """Tell whether near pixels are more alike than far ones, both along the lines and across them.

    A time series passes along the lines, but its next line is a whole line's length away, where an image's is
    nearer than the middle of the same line.
    """

    def difference(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
        return float(np.abs(first - second).mean())

    half = images.shape[2] // 2
    along = difference(images[:, :, 1:], images[:, :, :-1])
    across = difference(images[:, 1:], images[:, :-1])
    return max(along, across) < _MOST_DIFFERENCE * difference(images[:, :, half:], images[:, :, :-half])
