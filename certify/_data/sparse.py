"""A SciPy sparse matrix as a table, and the passes over it that need not visit its zeros."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Indices
from certify._core.identical import first_identical
from certify._core.rows import EXACT_IN_FLOAT64, LARGEST_VALUE, MOST_ROWS
from certify._core.slices import part_of
from certify_kernels.sparse import SparseRows


def is_sparse_matrix(X: Any) -> bool:
    return hasattr(X, "tocsr")


def sparse_rows(X: Any, name: str) -> SparseRows:
    if X.ndim != 2 or 0 in X.shape or X.shape[0] > MOST_ROWS:
        raise ValueError(
            f"{name} must have 1 to {MOST_ROWS:,} rows and some columns, not the shape {X.shape}"
        )
    if X.dtype.kind not in "biuf" or X.dtype.itemsize > 8:
        raise TypeError(f"{name} must hold real numbers of at most 64 bits, not {X.dtype}")
    rows = SparseRows.of(X)
    values, is_float = rows.matrix.data, X.dtype.kind == "f"
    limit = np.float64(LARGEST_VALUE) if is_float else np.int64(EXACT_IN_FLOAT64)
    for entry in np.flatnonzero(~((values >= -limit) & (values <= limit))):
        row, column = rows.matrix.indptr.searchsorted(entry, "right") - 1, rows.matrix.indices[entry]
        raise ValueError(
            f"{name} has {values[entry]} at row {row}, column {column}; the values of a sparse matrix must "
            f"be finite and at most {f'{limit:g}' if is_float else '2**53'} in size, with no NaN"
        )
    return rows


def sparse_columns(
    rows: SparseRows, places: Indices, divisors: NDArray[np.float64] | None = None, key: Any = None
) -> SparseRows:
    """Select columns, divide each by its divisor, and append the keys. No columns give one of zeros."""
    from scipy.sparse import csr_array, hstack

    matrix = rows.matrix[:, places] if len(places) else csr_array((len(rows), 1), dtype=np.uint8)
    if divisors is not None and len(places):
        with np.errstate(over="ignore"):
            matrix.data = matrix.data / divisors[matrix.indices]
    return SparseRows.of(matrix if key is None else hstack([matrix, csr_array(key[:, None])]))


def stacked_columns(tables: list[SparseRows], places: Indices) -> SparseRows:
    from scipy.sparse import vstack

    return SparseRows.of(vstack([rows.matrix[:, places].astype(np.float64) for rows in tables]))


def largest_sizes(rows: SparseRows) -> NDArray[np.float64]:
    sizes: NDArray[np.float64] = abs(rows.matrix.astype(np.float64)).max(axis=1).toarray().ravel()
    return sizes


@part_of.register
def _part_of(rows: SparseRows, indices: NDArray[np.integer]) -> SparseRows:
    return rows if len(indices) == len(rows) else SparseRows(rows.matrix[indices])


@first_identical.register
def _first_identical(rows: SparseRows) -> Indices:
    """Compare rows by their bytes, which works because no zero is stored and columns rise."""
    columns, values, ends = rows.matrix.indices, rows.matrix.data, rows.matrix.indptr.tolist()
    entries = (columns[part].tobytes() + values[part].tobytes() for part in map(slice, ends, ends[1:]))
    firsts: dict[bytes, int] = {}
    return np.array([firsts.setdefault(own, row) for row, own in enumerate(entries)], np.int64)
