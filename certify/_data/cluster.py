"""Rows on the caller's Dask cluster. Only a few numbers per row reach this process."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.array
import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes, Indices
from certify._core.identical import are_equal, first_identical, group_by_hash, row_hashes
from certify._core.rows import as_rows, require_finite
from certify._core.slices import (
    MappedRows,
    OfSlice,
    each_slice,
    mapped,
    nearest_rows,
    part_of,
    rows_per_slice,
)
from certify_kernels import Execution, Metric, Nearest, RowSubset
from certify_kernels.execution import silent

MOST_TASKS = 10**6


def cluster_rows(X: Any, name: str) -> Any:
    """Check the rows as a local table's: shape and type on a stand-in row, and values on the cluster."""
    if not dask.is_dask_collection(X):
        return dask.array.from_array(as_rows(X, name), chunks=("auto", -1))
    if not isinstance(X, dask.array.Array):
        raise TypeError(f"{name} must be a Dask array; for a DataFrame pass {name}.to_dask_array()")
    n_columns = as_rows(np.zeros((1, *X.shape[1:]), X.dtype), name).shape[1]
    array = X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X
    as_rows(np.broadcast_to(False, len(array)), name)  # Refuses too few or too many rows.
    array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1), method="tasks").reshape(
        len(array), n_columns
    )
    if array.dtype.kind == "f":
        dask.compute(
            [
                _task(require_finite, block, name, range(n_columns), part.start)
                for part, block in _blocks(array)
            ]
        )
    return array


@each_slice.register(dask.array.Array)
def _each_slice(array: Any, function: OfSlice, step: int | None = None) -> Iterable[Any]:
    pieces = array.rechunk({0: step or rows_per_slice(array)}, method="tasks") if len(array) else array
    return tuple(dask.compute(*(_task(function, block) for _, block in _blocks(pieces))))


@part_of.register(dask.array.Array)
def _part_of(array: Any, indices: Indices) -> Any:
    if len(indices) == len(array):
        return array
    keep = np.zeros(len(array), bool)
    keep[indices] = True
    return dask.array.concatenate(
        [
            dask.array.from_delayed(block[keep[part]], (keep[part].sum(), array.shape[1]), array.dtype)
            for part, block in _blocks(array)
        ]
    )


@mapped.register(dask.array.Array)
def _mapped(array: Any, function: OfSlice, last_column: NDArray[Any] | None = None) -> Any:
    def ends(part: slice) -> NDArray[Any] | None:
        return None if last_column is None else last_column[part]

    like = _whole(np.empty((0, array.shape[1]), array.dtype), function, ends(slice(0)))
    parts = [
        dask.array.from_delayed(
            _task(_whole, block, function, ends(part)),
            (part.stop - part.start, like.shape[1]),
            like.dtype,
        )
        for part, block in _blocks(array)
    ]
    return dask.array.concatenate(parts)


@first_identical.register(dask.array.Array)
def _first_identical(array: Any) -> Indices:
    return group_by_hash(row_hashes(array), partial(_are_equal, array))


@nearest_rows.register(dask.array.Array)
def _nearest_rows(
    array: Any,
    codes: Codes,
    queries: Any,
    query_codes: Codes | None,
    metric: Metric,
    execution: Execution,
    within: float | NDArray[np.float64] = np.inf,
) -> Nearest:
    """Run one task for each pair of blocks. Dask supplies the parallelism, so each takes one thread."""
    execution = replace(execution, n_threads=1, progress=silent)
    queries = queries if dask.is_dask_collection(queries) else dask.array.from_array(queries[:], ("auto", -1))
    row_blocks, query_blocks = _blocks(array), _blocks(queries)
    if (n_tasks := len(row_blocks) * len(query_blocks)) > MOST_TASKS:
        raise ValueError(
            f"these Dask blocks would take {n_tasks:,} tasks, and the limit is {MOST_TASKS:,}; rechunk "
            "the arrays into fewer, larger blocks"
        )
    if not row_blocks:
        return Nearest.nothing(len(queries))
    all_codes, answers = dask.delayed(codes), []
    labelled_blocks = [(block, all_codes[part], part.start) for part, block in row_blocks]
    for part, query_block in query_blocks:
        own_codes = None if query_codes is None else dask.delayed(query_codes[part])
        limits = dask.delayed(within[part]) if isinstance(within, np.ndarray) else within
        found = [
            _task(_nearest, *rows, query_block, own_codes, metric, execution, limits)
            for rows in labelled_blocks
        ]
        answers.append(_merged(found, all_codes))
    return Nearest(*map(np.concatenate, zip(*dask.compute(*answers), strict=True)))


def _blocks(array: Any) -> list[tuple[slice, Any]]:
    """List the blocks that hold rows, each with its place."""
    blocks = zip(pairwise(np.cumsum([0, *array.chunks[0]]).tolist()), array.to_delayed().ravel(), strict=True)
    return [(slice(start, stop), block) for (start, stop), block in blocks if stop > start]


def _are_equal(array: Any, first: Indices, second: Indices) -> NDArray[np.bool_]:
    """Compare rows where they lie, with one task for each pair of blocks that needs it."""
    blocks = _blocks(array)
    starts = np.array([part.start for part, _ in blocks])
    left, right = (np.searchsorted(starts, side, side="right") - 1 for side in (first, second))
    order = np.lexsort((right, left))
    batches = np.split(order, np.flatnonzero(np.diff(left[order]) | np.diff(right[order])) + 1)
    tasks = [
        _task(
            are_equal,
            _task(RowSubset, blocks[left[batch[0]]][1], first[batch] - starts[left[batch]]),
            _task(RowSubset, blocks[right[batch[0]]][1], second[batch] - starts[right[batch]]),
        )
        for batch in batches
    ]
    equal = np.empty(len(first), bool)
    equal[order] = np.concatenate(dask.compute(*tasks))
    return equal


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function)(*arguments)


def _whole(block: NDArray[Any], function: OfSlice, last_column: NDArray[Any] | None) -> Any:
    return MappedRows(block, function, last_column)[:]


def _nearest(rows: NDArray[Any], codes: Codes, first_row: int, *search: Any) -> Nearest:
    return nearest_rows(rows, codes, *search).shifted(first_row)


def _merged(found: list[Any], codes: Any) -> Any:
    """Merge in pairs, so that no worker holds the answers of all blocks at once."""
    if len(found) == 1:
        return found[0]
    half = len(found) // 2
    return _task(Nearest.merged, _merged(found[:half], codes), _merged(found[half:], codes), codes)
