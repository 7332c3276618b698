"""Rows that already live on a GPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .program import STORAGE_TYPES
from .runtime import load_cupy

_DLPACK_CUDA_MEMORY = (2, 13)  # Plain and managed.


def is_cupy_array(values: Any) -> bool:
    return type(values).__module__.partition(".")[0] == "cupy"


def on_host(values: Any) -> Any:
    """A CuPy array as a NumPy array, and anything else as it is."""
    return values.get() if is_cupy_array(values) else values


@dataclass(frozen=True, eq=False)
class DeviceRows:
    """A table that the GPU scans where it lies. Everyone else reads slices of it, copied to the host."""

    array: Any
    """CuPy's: two-dimensional, contiguous, and of a type that the kernels read."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.array.dtype
        return dtype

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: Any, /) -> NDArray[Any]:
        with self.array.device:
            return np.asarray(self.array[rows].get())


def device_rows(X: Any, largest: float) -> DeviceRows | None:
    """An array in a GPU's memory, taken through DLPack, if no value's size is beyond `largest`.

    None for anything else, which has to go through the host.
    """
    if str(getattr(X, "dtype", "")).removeprefix("torch.") not in STORAGE_TYPES:
        return None
    try:
        if X.__dlpack_device__()[0] not in _DLPACK_CUDA_MEMORY or not X.shape or 0 in X.shape:
            return None
        cupy = load_cupy()
        array = cupy.from_dlpack(X.detach() if hasattr(X, "detach") else X)
        with array.device:
            rows = cupy.ascontiguousarray(array).reshape(len(array), -1)
            # CuPy's least and greatest pass a NaN on, and it fails both comparisons.
            is_valid = rows.dtype == np.uint8 or (
                -largest <= float(rows.min()) and float(rows.max()) <= largest
            )
    # No DLPack, no working CuPy, or an owner that will not share, as torch will not from a second GPU.
    except Exception:
        return None
    return DeviceRows(rows) if is_valid else None
