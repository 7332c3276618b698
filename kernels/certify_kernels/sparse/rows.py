"""A SciPy matrix as a table of rows, the distance rule on it in NumPy, and the scan of such tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block, Scan
from ..coordinates import coordinates_of, keys_of, row_slices, unit_rows
from ..metric import Metric
from ..rule import Rule
from ..storage import Rows, RowSubset

Matrix = Any
"""This is a scipy.sparse.csr_array with rising columns in each row, none repeated, and no stored zero."""

_EXACT_IN_FLOAT64 = 2**53
_VALUES_PER_STEP = 2**20
_MOST_DENSE_BYTES = 5 * 10**8


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A sparse table. Indexing gives a dense array, so code that reads a slice at a time needs no change."""

    matrix: Matrix

    @classmethod
    def of(cls, values: Any) -> "SparseRows":
        """Copy any sparse matrix into canonical form."""
        from scipy.sparse import csr_array

        matrix = csr_array(values, copy=True)
        matrix.check_format()  # The kernels check no index.
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return cls(matrix)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.matrix.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.matrix.dtype
        return dtype

    @cached_property
    def finest_gap(self) -> float:
        """No two different values are closer: unequal floats differ by 2**-54 of their size or more."""
        return float(np.abs(self.matrix.data, dtype=np.float64).min(initial=1)) * 2.0**-54

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any, /) -> Any:
        chosen = (
            np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.arange(len(self))[rows]
        )
        if (size := chosen.size * self.shape[1] * self.dtype.itemsize) > _MOST_DENSE_BYTES:
            raise ValueError(
                f"this needs {chosen.size:,} sparse rows as one array, which would take {size / 1e9:.3g} GB; "
                "use fewer rows or columns, or convert the matrix with toarray()"
            )
        return self.matrix[chosen.ravel()].toarray().reshape(*chosen.shape, self.shape[1])


def is_sparse(rows: Rows) -> bool:
    return is_sparse(rows.source) if isinstance(rows, RowSubset) else isinstance(rows, SparseRows)


def matrix_of(rows: Rows) -> Matrix:
    """Return the table as a sparse matrix. A dense table is converted a slice at a time."""
    from scipy.sparse import csr_array, vstack

    if isinstance(rows, SparseRows):
        return rows.matrix
    if isinstance(rows, RowSubset) and is_sparse(rows):
        return matrix_of(rows.source)[rows.indices]
    dtype = np.float32 if rows.dtype == np.float16 else rows.dtype  # SciPy has no float16.
    parts = [csr_array(np.asarray(rows[part], dtype)) for part in row_slices(rows)]
    return csr_array(vstack(parts) if parts else rows.shape, dtype=dtype)


def read_tables(tables: list[Rows], metric: Metric) -> tuple[list[Rows], list[NDArray[np.int64] | None]]:
    """Return the coordinates and the keys of each table. If one is sparse, all become sparse."""
    if not any(map(is_sparse, tables)):
        points = [coordinates_of(table, metric) for table in tables]
        return points, [keys_of(table) if metric.keyed else None for table in tables]
    read = [_sparse_coordinates(table, metric) for table in tables]
    return [points for points, _ in read], [keys for _, keys in read]


def _sparse_coordinates(rows: Rows, metric: Metric) -> tuple[SparseRows, NDArray[np.int64] | None]:
    """Return the coordinates in float64, and the keys."""
    matrix, keys = matrix_of(rows), None
    if metric.keyed:
        matrix, keys = matrix[:, :-1], keys_of(matrix[:, -1:].toarray())
    if matrix.shape[1] < 1 or (metric.budgets is not None and len(metric.budgets) != matrix.shape[1]):
        raise ValueError(f"the metric's budgets and key do not fit rows of {rows.shape[1]} columns")
    values = matrix.data
    if (
        values.dtype.kind in "iu"
        and max(-int(values.min(initial=0)), int(values.max(initial=0))) > _EXACT_IN_FLOAT64
    ):
        raise ValueError("a sparse table cannot hold integers beyond 2**53; divide it by a constant")
    matrix = matrix.astype(np.float64, copy=metric.norm == "cosine")
    if metric.norm == "cosine":
        for _, entries, is_held in _packings(matrix):
            matrix.data[entries] = unit_rows(_packed(matrix.data[entries], is_held))[is_held]
    return SparseRows(matrix), keys


def paired_sparse(first: Matrix, second: Matrix, rule: Rule) -> NDArray[np.float64]:
    """Return the distances of corresponding rows, by the dense rule on their nonzero gaps in order."""
    gaps, distances = first - second, np.empty(first.shape[0])
    for part, entries, is_held in _packings(gaps):
        packed = _packed(gaps.data[entries], is_held)
        budgets = None if rule.budgets is None else _packed(rule.budgets[gaps.indices[entries]], is_held, 1)
        distances[part] = replace(rule, budgets=budgets).distances(packed, np.zeros_like(packed))
    return distances


def _packings(matrix: Matrix) -> Iterator[tuple[slice, slice, NDArray[np.bool_]]]:
    """Yield a slice of rows, the slice of their entries, and a mask of those entries when left-aligned."""
    lengths = np.diff(matrix.indptr)
    step = max(1, _VALUES_PER_STEP // int(lengths.max(initial=1)))
    for start in range(0, len(lengths), step):
        part = slice(start, min(start + step, len(lengths)))
        is_held = np.arange(lengths[part].max(initial=1)) < lengths[part, None]
        yield part, slice(matrix.indptr[start], matrix.indptr[part.stop]), is_held


def _packed(values: NDArray[Any], is_held: NDArray[np.bool_], padding: float = 0) -> NDArray[np.float64]:
    packed = np.full(is_held.shape, padding, np.float64)
    packed[is_held] = values
    return packed


@dataclass(frozen=True, eq=False)
class SparseScan(Scan):
    """A scan in which either table is sparse."""

    def blocks(self, title: str) -> Iterator[tuple[slice, slice, Block]]:
        """Yield a single block of matrices, since the index is only about as large as the rows themselves."""
        if len(self.queries) and len(self.rows):
            with self.execution.progress(title) as advance:
                tables = matrix_of(self.queries), matrix_of(self.rows), self.query_labels, self.row_labels
                block = Block(*tables, self.rule, self.execution, advance, self.query_keys, self.row_keys)
                yield slice(0, len(self.queries)), slice(0, len(self.rows)), block
