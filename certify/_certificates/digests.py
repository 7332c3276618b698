"""Fingerprints of the data. They depend on values and their order, never on dtype or memory layout."""

import hashlib
import json
import numbers
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.labels import Labels, spelling
from certify._core.slices import each_slice, row_slices
from certify._data import Sample, Table
from certify_kernels import Rows
from certify_kernels.sparse import SparseRows

_VALUES_PER_PIECE = 2**20
_VALUES_IN_CACHE = 2**15
_NARROWEST_FIRST = ("u1", "<f4", "<f8", "<i8", "<u8")


class SparseDigest:
    """The digest of a sparse matrix, which `str` computes. It covers every zero, so it is put off.

    The rows are the library's own copy, which the caller cannot change meanwhile.
    """

    def __init__(self, rows: SparseRows) -> None:
        self._matrix, self._text = rows.matrix, ""

    def __str__(self) -> str:
        if not self._text:
            n_rows, width = self._matrix.shape
            step = _rows_per_piece(width)
            pieces = (self._matrix[start : start + step] for start in range(0, n_rows, step))
            self._text = _joined_digest(map(_sparse_piece_digest, pieces))
        return self._text

    def __eq__(self, other: object) -> bool:
        if isinstance(other, SparseDigest):
            return self._matrix.shape == other._matrix.shape and not (self._matrix != other._matrix).nnz
        return isinstance(other, str) and str(self) == other

    def __hash__(self) -> int:
        return hash(str(self))


def sample_digests(sample: Sample) -> dict[str, str | SparseDigest]:
    digests = {"X": _table_digest(sample.table), "y": labels_digest(sample.labels)}
    if sample.test is not None:
        digests["X_test"] = _table_digest(sample.test)
    if sample.test_labels is not None:
        digests["y_test_clean"] = labels_digest(sample.test_labels)
    groups = [
        codes.astype("<i8").tobytes() for codes in (sample.groups, sample.test_groups) if codes is not None
    ]
    return digests | ({"groups": _joined_digest(groups)} if groups else {})


def rows_digest(rows: Rows) -> str:
    """A table is hashed in pieces, so that it need not fit in memory or lie on one machine."""
    return _joined_digest(each_slice(rows, _piece_digest, _rows_per_piece(rows.shape[1])))


def labels_digest(labels: Labels) -> str:
    codes = labels.codes
    first_rows = np.full(len(labels.classes), len(codes), "<i8")
    np.minimum.at(first_rows, codes, np.arange(len(codes)))
    seen = labels.classes[codes[np.sort(first_rows[first_rows < len(codes)])]]
    spellings = [_spelling(label) for label in seen.tolist()]
    return _joined_digest([json.dumps(spellings).encode(), first_rows[codes].tobytes()])


def _table_digest(table: Table) -> str | SparseDigest:
    """Hash the values, together with what the codes of the categories stand for."""
    if isinstance(table.values, SparseRows):
        return SparseDigest(table.values)
    digest = rows_digest(table.comparable)
    if table.is_numeric:
        return digest
    meanings = [
        [column.kind == "date", [spelling(category).strip() for category in column.categories]]
        for column in table.columns
    ]
    return _joined_digest([digest.encode(), json.dumps(meanings).encode()])


def _piece_digest(values: NDArray[Any]) -> bytes:
    """Hash the values in the narrowest type that holds them all exactly."""
    dtype = next(dtype for dtype in _NARROWEST_FIRST if _holds(dtype, values[:1]) and _holds(dtype, values))
    digest = hashlib.sha256(f"{dtype} {values.shape[0]} {values.shape[1]} ".encode())
    for part in row_slices(values, max(1, _VALUES_IN_CACHE // values.shape[1])):
        stored = np.ascontiguousarray(values[part], dtype) + 0  # Turns -0.0 into 0.0.
        digest.update(stored.astype(dtype, copy=False).data)
    return digest.digest()


def _sparse_piece_digest(piece: Any) -> bytes:
    """Give the hash of the dense piece. Every type holds the zeros, so only the other values choose it."""
    dtype = next(dtype for dtype in _NARROWEST_FIRST if _holds(dtype, piece.data))
    n_rows, width = piece.shape
    digest = hashlib.sha256(f"{dtype} {n_rows} {width} ".encode())
    places = np.repeat(np.arange(n_rows) * width, np.diff(piece.indptr)) + piece.indices
    block = np.zeros(_VALUES_IN_CACHE, dtype)
    starts = np.arange(0, n_rows * width, len(block))
    for start, own in zip(
        starts.tolist(), pairwise([*places.searchsorted(starts), len(places)]), strict=True
    ):
        within = places[slice(*own)] - start
        block[within] = piece.data[slice(*own)]
        digest.update(block[: n_rows * width - start].data)
        block[within] = 0
    return digest.digest()


def _rows_per_piece(width: int) -> int:
    return max(1, _VALUES_PER_PIECE // width)


def _joined_digest(pieces: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(pieces)).hexdigest()


def _holds(dtype: str, values: NDArray[Any]) -> bool:
    if values.dtype == dtype:
        return True
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
        # The first test misses a large integer that was rounded, and the second one that wrapped around.
        return bool((converted == values).all() and (converted.astype(values.dtype) == values).all())


def _spelling(label: Any) -> str:
    """Spell a number or a text. The text of any other object may differ from one process to the next."""
    return spelling(label) if isinstance(label, numbers.Real | np.bool_ | bytes | str) else ""
