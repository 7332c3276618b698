"""Sources of rows, and their lossless conversion to the few types that the kernels read."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

_EXACT_IN_FLOAT64 = 2**53

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


class Rows(Protocol):
    """A table of finite real numbers that is read a slice at a time, such as a memory-mapped array."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class RowSubset:
    """A view of `source[indices]` that copies rows only as they are read."""

    source: Rows
    indices: NDArray[np.integer]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indices), self.source.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Any, /) -> Any:
        source, indices = self.source, self.indices[rows]
        if type(source) is np.ndarray and source.flags.c_contiguous and indices.dtype.kind in "iu":
            return source.take(indices, axis=0)  # For narrow rows this is several times as fast.
        return source[indices]


def common_storage(first: NDArray[Any], second: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Convert both arrays to one of uint8, float32, float64 and uint64, keeping every difference exact.

    The results are contiguous. Neither input may be empty. One array passed twice is converted once.
    """
    arrays = [first] if first is second else [first, second]
    if all(array.dtype in (np.uint8, np.bool_) for array in arrays):
        stored = [_contiguous(array, np.uint8) for array in arrays]
    elif all(array.dtype.kind in "biu" for array in arrays):
        stored = _shifted_integers(arrays)
    else:
        for array in arrays:
            if array.dtype.kind in "iu" and max(-int(array.min()), int(array.max())) > _EXACT_IN_FLOAT64:
                raise ValueError("integers beyond 2**53 cannot be compared exactly with rows of floats")
        dtype = np.result_type(np.float32, *(array.dtype for array in arrays))
        stored = [_contiguous(array, dtype) for array in arrays]
    return stored[0], stored[-1]


def _contiguous(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Rows on a GPU come here only if they are already contiguous and of the common type."""
    return array if hasattr(array, "__cuda_array_interface__") else np.ascontiguousarray(array, dtype)


def _shifted_integers(arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Subtract the least value from all, and use the narrowest type that holds the results exactly."""
    least = min(int(array.min()) for array in arrays)
    span = max(int(array.max()) for array in arrays) - least
    if span >= 2**64:
        raise ValueError("the rows hold integers that lie more than 2**64 apart")
    widths = ((255, np.uint8), (2**24, np.float32), (_EXACT_IN_FLOAT64, np.float64), (2**64, np.uint64))
    dtype = next(dtype for limit, dtype in widths if span <= limit)
    # Both operands wrap modulo 2**64, and the true difference lies in [0, 2**64), so it comes out exact.
    shift = np.uint64(least % 2**64)
    return [
        np.subtract(array, shift, out=np.empty(array.shape, dtype), dtype=np.uint64, casting="unsafe")
        for array in arrays
    ]
