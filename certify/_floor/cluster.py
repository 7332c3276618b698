"""A table whose blocks lie on the caller's Dask cluster. Only a few numbers per row reach this process."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import dask
import dask.array
import numpy as np
from numpy.typing import NDArray

from certify._certificates.digests import joined_digest, piece_digest, rows_per_piece
from certify._certificates.identical import Indices, are_equal, group_by_hash, row_hashes
from certify._certificates.scaling import Scale, ScaledRows, divisors_of_slices
from certify._core.rows import as_rows, require_finite, row_slices
from certify_kernels import Execution, Nearest, Norm, RowSubset
from certify_kernels.execution import silent

from .tables import Codes, LocalTable, is_dask

MOST_TASKS = 10**6


@dataclass(frozen=True, eq=False)
class ClusterTable:
    array: Any
    """Two-dimensional, with whole rows in each block."""

    @classmethod
    def checked(cls, X: Any, name: str, like: Any = None) -> "ClusterTable":
        """The checks of a local table: shape and type on a stand-in row, and values on the cluster."""
        if is_dask(X) and not isinstance(X, dask.array.Array):
            raise TypeError(f"{name} must be a Dask array; for a DataFrame pass {name}.to_dask_array()")
        rows = LocalTable.checked(_stand_in(X), name, _stand_in(like)).rows
        if not is_dask(X):
            return cls(dask.array.from_array(rows, chunks=("auto", -1)))
        array = X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X
        as_rows(np.broadcast_to(False, len(array)), name)  # Refuses too few or too many rows.
        array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1), method="tasks")
        return cls(array.reshape(len(array), rows.shape[1]))._finite(name)

    def __len__(self) -> int:
        return len(self.array)

    def take(self, indices: Indices) -> "ClusterTable":
        if len(indices) == len(self):
            return self
        keep = np.zeros(len(self), bool)
        keep[indices] = True
        parts = [
            dask.array.from_delayed(
                block[keep[part]], (keep[part].sum(), self.array.shape[1]), self.array.dtype
            )
            for part, block in self._blocks()
        ]
        return ClusterTable(dask.array.concatenate(parts))

    def digest(self) -> str:
        return joined_digest(self._in_pieces(rows_per_piece(self.array.shape[1]))._each_block(piece_digest))

    def first_identical(self) -> Indices:
        return group_by_hash(
            np.concatenate([np.empty(0, np.uint64), *self._each_block(row_hashes)]), self._equal
        )

    def divisors(self, scale: Scale) -> NDArray[np.float64]:
        step = next(row_slices(self.array), slice(1)).stop
        return divisors_of_slices(self._in_pieces(step)._each_block, self.array.shape, scale)

    def divided(self, divisors: NDArray[np.float64], name: str) -> "ClusterTable":
        scaled = self.array.map_blocks(_divided, divisors, meta=np.empty((0, 0)))
        return ClusterTable(scaled)._finite(f"{name}, once scaled,")

    def nearest(
        self,
        codes: Codes,
        queries: "ClusterTable",
        query_codes: Codes | None,
        norm: Norm,
        execution: Execution,
    ) -> Nearest:
        """One task for each pair of blocks. Dask supplies the parallelism, so each takes one thread."""
        execution = replace(execution, n_threads=1, progress=silent)
        row_blocks, query_blocks = self._blocks(), queries._blocks()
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
            found = [
                _task(_nearest, *rows, query_block, own_codes, norm, execution) for rows in labelled_blocks
            ]
            answers.append(_merged(found, all_codes))
        return Nearest(*map(np.concatenate, zip(*dask.compute(*answers), strict=True)))

    def _finite(self, name: str) -> "ClusterTable":
        if self.array.dtype.kind == "f":
            columns = range(self.array.shape[1])
            dask.compute(
                [_task(require_finite, block, name, columns, part.start) for part, block in self._blocks()]
            )
        return self

    def _in_pieces(self, n_rows: int) -> "ClusterTable":
        """Cut where a local table would be, whatever the caller's blocks."""
        return ClusterTable(self.array.rechunk({0: n_rows}, method="tasks"))

    def _blocks(self) -> list[tuple[slice, Any]]:
        """The blocks that hold rows, each with its place."""
        bounds = pairwise(np.cumsum([0, *self.array.chunks[0]]).tolist())
        blocks = zip(bounds, self.array.to_delayed().ravel(), strict=True)
        return [(slice(start, stop), block) for (start, stop), block in blocks if stop > start]

    def _each_block(self, function: Callable[[Any], Any]) -> tuple[Any, ...]:
        return tuple(dask.compute(*(_task(function, block) for _, block in self._blocks())))

    def _equal(self, first: Indices, second: Indices) -> NDArray[np.bool_]:
        """Compares rows where they lie, with one task for each pair of blocks that needs it."""
        blocks = self._blocks()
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


def _stand_in(X: Any) -> Any:
    return np.zeros((1, *X.shape[1:]), X.dtype) if is_dask(X) else X


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function)(*arguments)


def _divided(block: NDArray[Any], divisors: NDArray[np.float64]) -> Any:
    return ScaledRows(block, divisors)[:]


def _nearest(
    rows: NDArray[Any],
    codes: Codes,
    first_row: int,
    queries: NDArray[Any],
    query_codes: Codes | None,
    norm: Norm,
    execution: Execution,
) -> Nearest:
    return (
        LocalTable(rows).nearest(codes, LocalTable(queries), query_codes, norm, execution).shifted(first_row)
    )


def _merged(found: list[Any], codes: Any) -> Any:
    """In pairs, so that no worker holds the answers of all blocks at once."""
    if len(found) == 1:
        return found[0]
    half = len(found) // 2
    return _task(Nearest.merged, _merged(found[:half], codes), _merged(found[half:], codes), codes)
