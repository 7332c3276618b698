"""Checks of the data, the bounds and the labels that the attack and the trainer share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_count, as_radius
from certify._core.rows import to_numpy
from certify._core.slices import row_slices

Bounds = tuple[NDArray[np.float64], NDArray[np.float64]]

_VALUES_PER_BATCH = 2**18
_FEWEST_ROWS_PER_BATCH, _MOST_ROWS_PER_BATCH = 32, 4096


def as_bounds(bounds: Any, rows: NDArray[Any], row_shape: tuple[int, ...]) -> Bounds | None:
    """The least and greatest value of each column of the flat rows, which must lie between them."""
    if bounds is None:
        return None
    try:
        low, high = (
            np.broadcast_to(to_numpy(default if side is None else side), (1, *row_shape))
            .astype(float)
            .ravel()
            for side, default in zip(bounds, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds must be (low, high), each a number, None, or an array that broadcasts to {row_shape}"
        ) from None
    if not (low <= high).all():
        raise ValueError("bounds must be (low, high) with low at most high, and no NaN")
    # Rows and bounds that were standardised in different precisions differ in their last digits.
    rounding = 4 * max(np.finfo(np.float32).eps, np.finfo(rows.dtype).eps) if rows.dtype.kind == "f" else 0
    slack = rounding * np.nan_to_num(np.abs([low, high]), posinf=0).max(axis=0)
    for part in row_slices(rows):
        if (outside := (rows[part] < low - slack) | (rows[part] > high + slack)).any():
            row, column = np.argwhere(outside)[0]
            raise ValueError(
                f"X has {rows[part][row, column]} at row {part.start + row}, column {column}, outside "
                f"bounds ({low[column]:g}, {high[column]:g}); bounds and radius are in the units of X"
            )
    return low, high


def as_batch_size(batch_size: int | None, n_values: int) -> int:
    if batch_size is None:
        return min(max(_VALUES_PER_BATCH // n_values, _FEWEST_ROWS_PER_BATCH), _MOST_ROWS_PER_BATCH)
    return as_count(batch_size, "batch_size")


def as_step_size(step_size: float | None, name: str = "step_size") -> float | None:
    if step_size is not None and as_radius(step_size, name) == 0:
        raise ValueError(f"{name} must be above 0")
    return None if step_size is None else float(step_size)
