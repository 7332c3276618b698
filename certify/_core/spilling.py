"""Arrays that go to a temporary file, mapped into memory, when they are too large to hold."""

import math
import os
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .limits import machine_memory
from .slices import row_slices

_SHARE_OF_MEMORY = 0.1
"""Reading and checking a table make a few copies of it."""


class NoRoom(OSError):
    """The folder for temporary files is full."""


def is_too_large(n_bytes: float) -> bool:
    return n_bytes > _SHARE_OF_MEMORY * machine_memory()


def on_disk(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Map an array to a file with no name, which goes with the array even if the process is killed."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    with tempfile.TemporaryFile() as file:
        try:
            if hasattr(os, "posix_fallocate"):  # Or a full disk would kill the process at some later write.
                os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            raise NoRoom(
                f"the table is too large for memory, and {tempfile.gettempdir()} cannot take "
                f"{size / 1e9:.3g} GB of it ({error.strerror}); set TMPDIR to a folder on a larger disk"
            ) from None
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def column_stack(blocks: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack columns as NumPy does, but on disk if they are too large for memory."""
    dtype = np.result_type(*{block.dtype for block in blocks})
    shape = len(blocks[0]), sum(math.prod(block.shape[1:]) for block in blocks)
    if not is_too_large(math.prod(shape) * dtype.itemsize):
        return np.column_stack(blocks)
    stacked = on_disk(shape, dtype)
    for part in row_slices(stacked):
        stacked[part] = np.vstack([block[part].T for block in blocks], dtype=dtype).T
    return stacked
