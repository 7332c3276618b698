"""Turning the caller's X into a checked table, without copying it where that can be avoided."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify_kernels import Rows
from certify_kernels.cuda.arrays import device_rows, on_host

from .limits import require_memory
from .slices import row_slices

LARGEST_VALUE = 1e150
"""Beyond this, a squared distance could overflow float64."""
MOST_ROWS = 2**31 - 1
EXACT_IN_FLOAT64 = 2**53
_MOST_GATHERED_BYTES = 10**9


def to_numpy(values: Any) -> NDArray[Any]:
    """Return an array in host memory, also for a CuPy array or any tensor."""
    if isinstance(values, list | tuple) and _starts_with_tensor(values):
        return np.array([to_numpy(item) for item in values])
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16.
            values = values.float()
    return np.asarray(on_host(values))


def _starts_with_tensor(values: Any) -> bool:
    while isinstance(values, list | tuple) and values:
        values = values[0]
    return hasattr(values, "detach")


def as_rows(X: Any, name: str = "X") -> NDArray[Any]:
    """Return X as finite numbers of shape (rows, values). A vector holds one value per row."""
    if hasattr(X, "toarray"):
        raise TypeError(f"{name} is sparse; pass {name}.toarray()")
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError(f"{name} has masked values; fill them or drop their rows")
    if hasattr(X, "__dask_graph__") and getattr(X, "nbytes", 0) > _MOST_GATHERED_BYTES:
        raise ValueError(
            f"{name} is a Dask array of {X.nbytes / 1e9:.3g} GB, which would have to be gathered here; only "
            f"risk_floor, risk_curve and nearest_other_label run on a cluster. Pass {name}.compute() or a "
            "memory-mapped file"
        )
    try:
        array = to_numpy(X)
    except ValueError:
        raise ValueError(f"the rows of {name} do not all have the same shape") from None
    if array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]):
        return as_rows(array.tolist(), name)
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array with one row per example, not {type(X).__name__}")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}")
    if len(array) > MOST_ROWS:
        raise ValueError(f"{name} has {len(array):,} rows, and the limit is {MOST_ROWS:,}")
    if hasattr(array.flat[0], "__fspath__"):
        raise TypeError(
            f"{name} holds files. An audit and the search for triggers read images; else use embed's features"
        )
    require_memory(len(array), name)
    rows = array.reshape(len(array), -1)
    columns = getattr(X, "columns", range(rows.shape[1]))
    if rows.dtype == object:
        rows = _numbers_from_objects(rows, name, columns)
    if rows.dtype.kind not in "biuf" or rows.dtype.itemsize > 8:
        raise TypeError(f"{name} must hold real numbers of at most 64 bits, not {rows.dtype}")
    if rows.dtype.kind == "f":
        require_finite(rows, name, columns)
        if (isinstance(X, list | tuple) and not _starts_with_tensor(X)) or array.dtype == object:
            _require_unrounded(X, rows, name, columns)
    return rows


def as_scanned_rows(X: Any, name: str = "X") -> Rows:
    """Do as `as_rows` does, for a caller that only scans: what lives on a GPU stays there."""
    rows = device_rows(X, LARGEST_VALUE)
    if rows is None or len(rows) > MOST_ROWS:
        return as_rows(X, name)  # This also words every error.
    return rows


def require_same_shape(shape: tuple[int, ...], expected: tuple[int, ...], name: str) -> None:
    # (3, 32, 32) against (32, 32, 3) would flatten to equal lengths with the pixels in another order.
    axes, expected_axes = ([length for length in lengths if length > 1] for lengths in (shape, expected))
    if math.prod(shape) != math.prod(expected) or (
        min(len(axes), len(expected_axes)) > 1 and axes != expected_axes
    ):
        raise ValueError(f"the rows of {name} have shape {shape}, but those of X have shape {expected}")


def row_shape(X: Any) -> tuple[int, ...]:
    holds_vectors = isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1
    return tuple(X.shape[1:] if hasattr(X, "shape") and not holds_vectors else to_numpy(X[0]).shape)


def require_finite(rows: Rows, name: str, columns: Any, first_row: int = 0) -> None:
    for part in row_slices(rows):
        values = rows[part]
        if not (float(values.min()) >= -LARGEST_VALUE and float(values.max()) <= LARGEST_VALUE):
            row, column = np.argwhere(~(np.abs(values, dtype=np.float64) <= LARGEST_VALUE))[0]
            raise ValueError(
                f"{name} has {values[row, column]} at row {first_row + part.start + row}, column "
                f"{columns[int(column)]!r}; values must be finite and at most {LARGEST_VALUE:g} in size, "
                "with no NaN"
            )


def _require_unrounded(X: Any, rows: NDArray[Any], name: str, columns: Any) -> None:
    """Refuse large integers that NumPy rounded because they stood beside floats."""
    is_large = np.abs(rows, dtype=np.float64) >= EXACT_IN_FLOAT64
    if is_large.any():
        given = np.array(X, object).reshape(rows.shape)
        for row, column in np.argwhere(is_large).tolist():
            if int(given[row, column]) != int(rows[row, column]):
                raise ValueError(
                    f"{name} has {given[row, column]} at row {row}, column {columns[column]!r}, which a "
                    "float would round; subtract a constant from that column"
                )


def _numbers_from_objects(rows: NDArray[Any], name: str, columns: Any) -> NDArray[Any]:
    """Convert Python objects, which is how columns of mixed or nullable types arrive."""
    is_number = np.frompyfunc(lambda value: isinstance(value, int | float | np.number | np.bool_), 1, 1)
    if len(bad := np.argwhere(~is_number(rows).astype(bool))):
        row, column = bad[0]
        raise ValueError(
            f"{name} has {rows[row, column]!r} at row {row}, column {columns[int(column)]!r}, not a number; "
            "a table with categories or missing cells must be a DataFrame"
        )
    return np.array(rows.tolist())
