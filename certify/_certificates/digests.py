"""Fingerprints of the data. They depend on values and their order, never on dtype or memory layout."""

import hashlib
import json
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.labels import Labels
from certify_kernels import Rows

_VALUES_PER_PIECE = 2**20
_NARROWEST_FIRST = ("u1", "<f4", "<f8", "<i8", "<u8")


def rows_digest(rows: Rows) -> str:
    step = rows_per_piece(rows.shape[1])
    return joined_digest(piece_digest(rows[start : start + step]) for start in range(0, len(rows), step))


def labels_digest(labels: Labels) -> str:
    """The labels 1, 1.0, True and "1" count as the same, since file formats turn one into another."""
    _, first_rows, inverse = np.unique(labels.codes, return_index=True, return_inverse=True)
    spellings = [_spelling(label) for label in labels.classes[labels.codes[np.sort(first_rows)]].tolist()]
    return joined_digest([json.dumps(spellings).encode(), first_rows[inverse].astype("<i8").tobytes()])


def rows_per_piece(n_columns: int) -> int:
    """A table is hashed in pieces, so that it need not fit in memory or lie on one machine."""
    return max(1, _VALUES_PER_PIECE // n_columns)


def piece_digest(values: NDArray[Any]) -> bytes:
    """The hash of the values in the narrowest type that holds them all exactly."""
    dtype = next(dtype for dtype in _NARROWEST_FIRST if _holds(dtype, values[:1]) and _holds(dtype, values))
    stored = np.array(values, dtype, order="C")
    stored += 0  # Turns -0.0 into 0.0.
    digest = hashlib.sha256(f"{dtype} {values.shape[0]} {values.shape[1]} ".encode())
    digest.update(stored.data)
    return digest.digest()


def joined_digest(pieces: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(pieces)).hexdigest()


def _holds(dtype: str, values: NDArray[Any]) -> bool:
    if values.dtype == dtype:
        return True
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
        # The first test misses a large integer that was rounded, and the second one that wrapped around.
        return bool((converted == values).all() and (converted.astype(values.dtype) == values).all())


def _spelling(label: Any) -> str:
    if isinstance(label, numbers.Real | np.bool_):
        number: Any = label
        return str(int(number) if isinstance(label, int) or float(number).is_integer() else float(number))
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    # The text of any other object may differ from one process to the next.
    return label if isinstance(label, str) else ""
