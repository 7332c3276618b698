"""Rows with no column names: NumPy's and SciPy's files, MNIST's IDX, and libsvm. Nothing is unpickled."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from certify._core.limits import machine_memory, require_memory, require_size, require_zip_expansion
from certify._core.options import option
from certify._core.wording import listed

from .columns import Table
from .limits import file_bytes, require_sparse_columns
from .numbers import narrowed
from .options import Options
from .text import TextFile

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


def read_libsvm(file: TextFile, options: Options, *, labels: bool) -> Table:
    """Columns count from 0 here. Where a file counts from 1, column 0 is empty and changes no distance."""
    numbered = file.lines(options.skip_lines, "#")
    lines, rows = list(numbered), list(numbered.values())
    if not rows:
        raise ValueError(f"{file.source} has no rows of data")
    numbers = (number for row in rows for number in re.findall(r"\s([0-9]{8,99}):", row.partition("#")[0]))
    require_sparse_columns(max(map(int, numbers), default=0), file.source)
    from sklearn.datasets import load_svmlight_file  # It takes a second, so the limit comes first.

    def load(rows: list[str]) -> Any:
        return load_svmlight_file(io.BytesIO("\n".join(rows).encode()), zero_based=True)

    try:
        X, y = load(rows)
    except (ValueError, OverflowError):
        for line, row in zip(lines, rows, strict=True):  # The library names no line.
            try:
                load([row])
            except (ValueError, OverflowError) as error:
                raise ValueError(f"{file.source}, line {line}: this is not libsvm ({error!s:.80})") from None
        raise
    y = narrowed(y)
    return Table(file.source, X, y.astype(np.result_type(y, np.int64)) if labels else None, lines=lines)


@contextmanager
def opened_npz(path: Path) -> Iterator[NpzFile]:
    with path.open("rb") as file:
        with _naming_faults(path):
            archive = NpzFile(file, allow_pickle=False)
        with archive:
            assert archive.zip is not None
            require_zip_expansion(
                archive.zip, path, "if you trust it, save it with np.savez, which does not pack"
            )
            largest = max((member.file_size for member in archive.zip.infolist()), default=0)
            require_size(
                largest, machine_memory(), "an array in this machine's memory", path, "save it as .npy"
            )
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
        labels &= not _is_sparse(archive) or any(name in archive for name in names)
        advice = f". Name the array of labels with {option('label', 'NAME')}"
        return Table(
            str(path),
            _rows(archive, path, _ROWS),
            member(archive, path, names, advice) if labels else None,
            None if options.id is None else member(archive, path, [options.id]),
            None if options.group is None else member(archive, path, [options.group]),
            label_name=next(name for name in names if name in archive) if labels else None,
        )


def read_npz_test(path: Path, group: str | None, *, labels: bool, own: bool) -> Table | None:
    """The test arrays. An archive that was named as the test set (not `own`) may call them X and y."""
    with opened_npz(path) as archive:
        has_test_rows = any(name in archive for name in TEST_ROWS)
        if own and not has_test_rows:
            return None
        row_names, label_names = (TEST_ROWS, TEST_LABELS) if has_test_rows else (_ROWS, _LABELS)
        rows = _rows(archive, path, row_names)
        group_name = f"{group}_test" if has_test_rows else group
        groups = member(archive, path, [group_name]) if group and group_name in archive.files else None
        return Table(str(path), rows, member(archive, path, label_names) if labels else None, None, groups)


def _is_sparse(archive: NpzFile) -> bool:
    """Whether scipy.sparse.save_npz wrote it."""
    return {"format", "shape", "data"} <= set(archive.files)


def _rows(archive: NpzFile, path: Path, names: Sequence[str]) -> Any:
    if not _is_sparse(archive):
        return member(archive, path, names, ". Save it with np.savez(path, X=X, y=y)")
    from scipy.sparse import load_npz

    with _naming_faults(path):
        n_rows, n_columns = archive["shape"].tolist()
    require_memory(n_rows, str(path))
    require_sparse_columns(n_columns, path)
    with _naming_faults(path):
        matrix = load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # SciPy's loops would follow a wrong index out of their arrays.
        return matrix.tocsr()


@contextmanager
def _naming_faults(source: object) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib and NumPy's parser of headers each have several of their own.
        if "Object arrays" in str(error) or "Python objects" in str(error):
            raise ValueError(
                f"{source} holds Python objects, which are not safe to load; "
                "save it again as numbers or as text, such as with .astype(str)"
            ) from None
        raise ValueError(f"{source} is damaged, or is not in NumPy's format ({error})") from None
