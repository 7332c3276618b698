"""NumPy's .npy and .npz files, and the IDX files of MNIST. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from .columns import Table, listed
from .options import Options, option
from .text import file_bytes

TEST_ROWS = ("X_test", "x_test", "test_images")
TEST_LABELS = ("y_test", "Y_test", "test_labels")
_ROWS = ("X", "x", "X_train", "x_train", "train_images", "images", "data")
_LABELS = ("y", "Y", "y_train", "Y_train", "train_labels", "labels", "target")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_npy(path: Path) -> NDArray[Any]:
    """Memory-mapped, so that the file may be larger than memory."""
    with _naming_faults(path):
        return np.lib.format.open_memmap(path, mode="r")


def read_idx(path: Path) -> NDArray[Any]:
    content = file_bytes(path)
    if len(content) < 8 or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES or not content[3]:
        raise ValueError(f"{path} does not start as an IDX file does")
    dtype, start = np.dtype(_IDX_TYPES[content[2]]), 4 + 4 * content[3]
    shape = [int.from_bytes(content[at : at + 4]) for at in range(4, start, 4)]
    if len(content) != (expected := start + math.prod(shape) * dtype.itemsize):
        raise ValueError(f"{path} holds {len(content):,} bytes, but its IDX header calls for {expected:,}")
    values = np.frombuffer(content, dtype, offset=start).reshape(shape)
    return values.astype(dtype.newbyteorder("="), copy=False)


@contextmanager
def opened_npz(path: Path) -> Iterator[NpzFile]:
    with path.open("rb") as file:
        with _naming_faults(path):
            archive = NpzFile(file, allow_pickle=False)
        with archive:
            yield archive


def member(archive: NpzFile, path: Path, names: Sequence[str], advice: str = "") -> NDArray[Any]:
    """The array with the first of these names that the archive has."""
    name = next((name for name in names if name in archive), None)
    if name is None:
        raise ValueError(f"{path} has no array {names[0]!r}; it has {listed(archive.files)}{advice}")
    with _naming_faults(f"the array {name!r} of {path}"):
        return np.asarray(archive[name])


def read_npz(path: Path, options: Options, *, labels: bool) -> Table:
    with opened_npz(path) as archive:
        names = _LABELS if options.label is None else [options.label]
        advice = f". Name the array of labels with {option('label', 'NAME')}"
        return Table(
            str(path),
            member(archive, path, _ROWS, ". Save it with np.savez(path, X=X, y=y)"),
            member(archive, path, names, advice) if labels else None,
            None if options.id is None else member(archive, path, [options.id]),
            label_name=next(name for name in names if name in archive) if labels else None,
        )


def read_npz_test(path: Path, *, labels: bool, own: bool) -> Table | None:
    """The test arrays. An archive that was named as the test set (not `own`) may call them X and y."""
    with opened_npz(path) as archive:
        has_test_rows = any(name in archive for name in TEST_ROWS)
        if own and not has_test_rows:
            return None
        row_names, label_names = (TEST_ROWS, TEST_LABELS) if has_test_rows else (_ROWS, _LABELS)
        rows = member(archive, path, row_names)
        return Table(str(path), rows, member(archive, path, label_names) if labels else None)


@contextmanager
def _naming_faults(source: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        if "object" in str(error).lower():
            raise ValueError(
                f"{source} holds Python objects, which are not safe to load; "
                "save it again as numbers or as text, such as with .astype(str)"
            ) from None
        raise ValueError(f"{source} is damaged, or is not in NumPy's format ({error})") from None
