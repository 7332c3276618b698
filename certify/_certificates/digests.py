"""Fingerprints of the data. They depend on values and their order, never on dtype or memory layout."""

import hashlib
import json
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.labels import Labels, spelling
from certify._core.slices import each_slice, row_slices
from certify._inputs import Sample, Table
from certify_kernels import Rows

_VALUES_PER_PIECE = 2**20
_VALUES_IN_CACHE = 2**15
_NARROWEST_FIRST = ("u1", "<f4", "<f8", "<i8", "<u8")


def sample_digests(sample: Sample) -> dict[str, str]:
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
    return _joined_digest(each_slice(rows, _piece_digest, max(1, _VALUES_PER_PIECE // rows.shape[1])))


def labels_digest(labels: Labels) -> str:
    codes = labels.codes
    first_rows = np.full(len(labels.classes), len(codes), "<i8")
    np.minimum.at(first_rows, codes, np.arange(len(codes)))
    seen = labels.classes[codes[np.sort(first_rows[first_rows < len(codes)])]]
    spellings = [_spelling(label) for label in seen.tolist()]
    return _joined_digest([json.dumps(spellings).encode(), first_rows[codes].tobytes()])


def _table_digest(table: Table) -> str:
    """With what the codes of its categories stand for."""
    digest = rows_digest(table.comparable)
    if table.is_numeric:
        return digest
    meanings = [
        [column.kind == "date", [spelling(category).strip() for category in column.categories]]
        for column in table.columns
    ]
    return _joined_digest([digest.encode(), json.dumps(meanings).encode()])


def _piece_digest(values: NDArray[Any]) -> bytes:
    """The hash of the values in the narrowest type that holds them all exactly."""
    dtype = next(dtype for dtype in _NARROWEST_FIRST if _holds(dtype, values[:1]) and _holds(dtype, values))
    digest = hashlib.sha256(f"{dtype} {values.shape[0]} {values.shape[1]} ".encode())
    for part in row_slices(values, max(1, _VALUES_IN_CACHE // values.shape[1])):
        stored = np.ascontiguousarray(values[part], dtype) + 0  # Turns -0.0 into 0.0.
        digest.update(stored.astype(dtype, copy=False).data)
    return digest.digest()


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
    """The text of any other object may differ from one process to the next."""
    return spelling(label) if isinstance(label, numbers.Real | np.bool_ | bytes | str) else ""
