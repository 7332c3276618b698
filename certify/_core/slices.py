"""Passes over a table that may not fit in memory. A table on a cluster registers its own way to do each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify_kernels import Execution, Metric, Nearest, Rows, RowSubset, nearest_other, nearest_two

from .arrays import Codes

OfSlice = Callable[[NDArray[Any]], Any]

_VALUES_PER_SLICE = 2**22


def rows_per_slice(rows: Rows) -> int:
    return max(1, _VALUES_PER_SLICE // rows.shape[1])


def row_slices(rows: Rows, step: int | None = None) -> Iterator[slice]:
    """Cut the rows into slices of a few megabytes."""
    size = step or rows_per_slice(rows)
    return (slice(start, start + size) for start in range(0, len(rows), size))


@singledispatch
def each_slice(rows: Rows, function: OfSlice, step: int | None = None) -> Iterable[Any]:
    """Apply a function to each slice, in order. Slices are cut alike wherever the rows lie."""
    return (function(rows[part]) for part in row_slices(rows, step))


def per_row(rows: Rows, function: OfSlice) -> NDArray[Any]:
    """Apply a function that gives an entry for each row of a slice, and join its results."""
    return np.concatenate(list(each_slice(rows, function)) or [function(np.empty(rows.shape, rows.dtype))])


@singledispatch
def part_of(rows: Rows, indices: NDArray[np.integer]) -> Rows:
    """Select rows by rising indices. All of them give the table itself, so a self-scan builds one index."""
    return rows if len(indices) == len(rows) else RowSubset(rows, indices)


@singledispatch
def mapped(rows: Rows, function: OfSlice, last_column: NDArray[Any] | None = None) -> Rows:
    """View the rows through a function that treats each by itself, without copying them."""
    return MappedRows(rows, function, last_column)


@singledispatch
def nearest_rows(
    rows: Rows,
    codes: Codes,
    queries: Rows,
    query_codes: Codes | None,
    metric: Metric,
    execution: Execution,
    within: float | NDArray[np.float64] = np.inf,
) -> Nearest:
    """Find the nearest two rows of different labels or, given `query_codes`, the nearest of another."""
    if query_codes is None:
        return nearest_two(queries, rows, codes, metric, execution, within=within)
    found = Nearest.nothing(len(queries))
    found.distances[:, 0], found.indices[:, 0] = nearest_other(
        queries, rows, metric, execution, query_labels=query_codes, row_labels=codes, within=within
    )
    return found


@dataclass(frozen=True, eq=False)
class MappedRows:
    source: Rows
    function: OfSlice
    last_column: NDArray[Any] | None

    @cached_property
    def _no_rows(self) -> NDArray[Any]:
        return np.asarray(self[:0])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self._no_rows.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._no_rows.dtype

    def __len__(self) -> int:
        return len(self.source)

    def _mapped(self, rows: Any) -> Any:
        """Map a slice at a time, since the source's rows may be far wider than the function leaves them."""
        step = rows_per_slice(self.source)
        is_list = isinstance(rows, np.ndarray) and rows.ndim == 1 and rows.dtype.kind in "iu"
        chosen = range(len(self))[rows] if isinstance(rows, slice) else rows if is_list else ()
        if len(chosen) <= step:
            return self.function(self.source[rows])
        parts = (chosen[start : start + step] for start in range(0, len(chosen), step))
        return np.concatenate([self.function(self.source[_as_index(part)]) for part in parts])

    def __getitem__(self, rows: Any, /) -> Any:
        values = self._mapped(rows)
        if self.last_column is None:
            return values
        last = self.last_column[rows][..., None]
        # Beside uint64, a signed column would turn every value into a rounded float.
        return np.concatenate([values, last.astype(np.uint64) if values.dtype == np.uint64 else last], -1)


def _as_index(rows: Any) -> Any:
    """Prefer a slice, which reads an array with no copy."""
    return slice(rows.start, rows.stop) if isinstance(rows, range) and rows.step == 1 else np.asarray(rows)
