"""Checking that a table lies within a threat's bounds."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Box
from certify._core.slices import per_row

from .table import Table


def is_inside(table: Table, box: Box | None) -> NDArray[np.bool_]:
    if box is None:
        return np.ones(len(table), bool)
    return np.asarray(per_row(table.values, partial(_first_outside, box)) < 0)


def require_inside(table: Table, box: Box | None, name: str) -> None:
    """Bounds rest on real rows as attacks, and on the points between them, which a box must all allow."""
    if box is None:
        return
    for row in np.flatnonzero((columns := per_row(table.values, partial(_first_outside, box))) >= 0):
        place = columns[row]
        raise ValueError(
            f"{name} has a value outside bounds at row {row}, column {table.columns[place].name!r}, where "
            f"they are {box[0][place]:g} to {box[1][place]:g}"
        )


def _first_outside(box: Box, values: NDArray[Any]) -> Any:
    with np.errstate(over="ignore"):  # The float32 nearest to an end counts as that end.
        low, high = (end.astype(values.dtype) if values.dtype.kind == "f" else end for end in box)
    is_outside = (values < low) | (values > high)
    return np.where(is_outside.any(axis=1), is_outside.argmax(axis=1), -1)
