"""Rows with no column names: NumPy's and SciPy's files, MNIST's IDX, and libsvm. Nothing is unpickled.

Rows are written back as an .npz. If they came from one, only the arrays that belong to those rows change.
"""

import io
import math
import re
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from certify._core.arrays import Mask
from certify._core.data_warnings import warn
from certify._core.limits import machine_memory, require_memory, require_size, require_zip_expansion
from certify._core.options import option
from certify._core.wording import listed
from certify._data import Dataset

from .columns import FileTable, consensus_name
from .formats import format_of
from .limits import file_bytes, require_sparse_columns
from .numbers import narrowed
from .options import Options
from .text import TextFile

TEST_ROWS = ("X_test", "x_test", "test_images")
TEST_LABELS = ("y_test", "Y_test", "test_labels")
_ROWS = ("X", "x", "X_train", "x_train", "train_images", "images", "data")
_LABELS = ("y", "Y", "y_train", "Y_train", "train_labels", "labels", "target")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

_SPARSE = {"format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets", "_is_array"}
_ROW_WORDS = {"x", "images", "data"}
_LABEL_WORDS = {"y", "labels", "target"}
_TRAINING = {"train", "training", "tr", "trn"}
_OTHER_SPLITS = {
    *("test", "testing", "te", "tst", "val", "valid", "validation", "va", "dev", "eval", "evaluation"),
    *("holdout", "heldout", "held", "calib", "calibration", "unlabeled", "unlabelled", "ood"),
}
_NOT_OF_ROWS = {"columns", "feature_names", "classes", "class_names", "target_names", "label_names"}


def read_npy(path: Path) -> NDArray[Any]:
    """Map the file into memory, so that it may be larger than memory."""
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


def read_libsvm(file: TextFile, options: Options, *, labels: bool) -> FileTable:
    """Read with columns counted from 0. Where a file counts from 1, the empty column changes no distance."""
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
    return FileTable(file.source, X, y.astype(np.result_type(y, np.int64)) if labels else None, lines=lines)


@contextmanager
def _opened_npz(path: Path) -> Iterator[NpzFile]:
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
    """Load the array with the first of these names that the archive has."""
    name = next((name for name in names if name in archive), None)
    if name is None:
        raise ValueError(f"{path} has no array {names[0]!r}; it has {listed(archive.files)}{advice}")
    with _naming_faults(f"the array {name!r} of {path}"):
        return np.asarray(archive[name])


def read_npz(path: Path, options: Options, *, labels: bool) -> FileTable:
    with _opened_npz(path) as archive:
        if options.annotator is not None:
            raise ValueError(f"{path} has no lines to gather; name an array of labels for each annotator")
        names = options.labels_among(archive.files) or _LABELS
        several = names if labels and names is not _LABELS and len(names) > 1 else ()
        labels &= not several and (not _is_sparse(archive) or any(name in archive for name in names))
        advice = f". Name the array of labels with {option('label', 'NAME')}"
        return FileTable(
            str(path),
            _rows(archive, path, _ROWS),
            member(archive, path, names, advice) if labels else None,
            None if options.id is None else member(archive, path, [options.id]),
            None if options.group is None else member(archive, path, [options.group]),
            label_name=next(name for name in names if name in archive) if labels else None,
            label_columns={name: member(archive, path, [name]) for name in several},
        )


def read_npz_test(path: Path, group: str | None, *, labels: bool, own: bool) -> FileTable | None:
    """Read the test arrays. An archive that was named as the test set (not `own`) may call them X and y."""
    with _opened_npz(path) as archive:
        has_test_rows = any(name in archive for name in TEST_ROWS)
        if own and not has_test_rows:
            return None
        row_names, label_names = (TEST_ROWS, TEST_LABELS) if has_test_rows else (_ROWS, _LABELS)
        rows = _rows(archive, path, row_names)
        group_name = f"{group}_test" if has_test_rows else group
        groups = member(archive, path, [group_name]) if group and group_name in archive.files else None
        return FileTable(
            str(path), rows, member(archive, path, label_names) if labels else None, None, groups
        )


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


def check_npz_writable(source: Path, data: Dataset, options: Options) -> None:
    if format_of(source) == "npz":
        _arrays_of_rows(source, data, options)
    elif hasattr(data.X, "iloc"):
        raise ValueError(f"an .npz cannot hold the text, dates or blanks of {source}; put the labels in it")
    elif data.ignored:
        raise ValueError(
            f"an .npz would lose the ignored columns of {source} ({listed(data.ignored)}); "
            "put the labels in that table"
        )


def write_npz_rows(
    source: Path,
    target: Path,
    chosen: Mask,
    donors: NDArray[np.intp],
    data: Dataset,
    options: Options,
    added: NDArray[Any] | None = None,
) -> str | None:
    check_npz_writable(source, data, options)
    if format_of(source) != "npz":
        with target.open("wb") as file:
            np.savez_compressed(file, **_new_arrays(chosen, donors, data))
        return None
    with _opened_npz(source) as archive:
        arrays = {name: member(archive, source, [name]) for name in _arrays_of_rows(source, data, options)}
        new_name = consensus_name(archive.files)
    if added is not None:
        arrays[new_name] = _plain(added)
    if data.label_name is not None:
        arrays[data.label_name] = arrays[data.label_name][donors]
    arrays = {name: _chosen_rows(array, chosen) for name, array in arrays.items()}
    if hasattr(data.X, "indptr"):
        from scipy.sparse import load_npz

        matrix = load_npz(source)
        arrays |= _sparse_arrays(matrix.tocsr()[chosen].asformat(matrix.format))
    lie_apart = data.label_name is None and data._annotations is None
    _copy_with(source, target, arrays, _plain(data.y[donors][chosen]) if lie_apart else None)
    return None if added is None else new_name


def _copy_with(source: Path, target: Path, arrays: dict[str, Any], labels: NDArray[Any] | None) -> None:
    """Copy an archive with these arrays replaced, and the others as bytes. Labels that lay apart become y."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        new.comment = old.comment
        stored = {entry.filename.removesuffix(".npy"): entry for entry in old.infolist()}
        sparse_names = _SPARSE if "format" in arrays else set()
        usual_compression = next(iter(stored.values())).compress_type

        def created(name: str, filename: str) -> Any:
            entry = zipfile.ZipInfo(filename)
            entry.compress_type = stored[name].compress_type if name in stored else usual_compression
            return new.open(entry, "w", force_zip64=True)

        for name in dict.fromkeys([*stored, *arrays]):
            if name in sparse_names and name not in arrays:  # SciPy's releases differ in what they store.
                continue
            filename = stored[name].filename if name in stored else f"{name}.npy"
            while labels is not None and name == "y" and filename in old.namelist():
                filename = f"original_{filename}"
            with created(name, filename) as file:
                if name in arrays:
                    np.save(file, arrays[name], allow_pickle=False)
                else:
                    with old.open(stored[name]) as content:
                        shutil.copyfileobj(content, file)
        if labels is not None:
            with created("y", "y.npy") as file:
                np.save(file, labels, allow_pickle=False)


def _arrays_of_rows(source: Path, data: Dataset, options: Options) -> list[str]:
    """Name the arrays that have an entry for each row of X. Length alone does not tell, so names do."""
    with _opened_npz(source) as archive:
        assert archive.zip is not None
        headers = {
            entry.removesuffix(".npy"): _header(archive.zip, entry) for entry in archive.zip.namelist()
        }
    is_sparse, n_rows = hasattr(data.X, "indptr"), data.X.shape[0]
    rows = None if is_sparse else next(name for name in _ROWS if name in headers)
    labels = [data.label_name] if data._annotations is None else data._annotations.names
    named = [name for name in dict.fromkeys([rows, *labels, options.id, options.group]) if name]
    words = {name: _words(name) for name in headers if not (is_sparse and name in _SPARSE)}
    # Rows and labels that share a word, such as X_extra and y_extra, are a split too.
    beside_rows, beside_labels = (
        {word for name in words if name not in named and words[name] & kind for word in words[name] - kind}
        for kind in (_ROW_WORDS, _LABEL_WORDS)
    )
    splits = (_OTHER_SPLITS | (beside_rows & beside_labels)) - _TRAINING
    as_long = [name for name in words if name not in named and headers[name][0][:1] == (n_rows,)]
    has_twin_split = any(words[name] & splits for name in as_long)
    is_square = n_rows in data.X.shape[1:] or n_rows == len(np.unique(data.y))
    found = []
    for name in as_long:
        has_counterpart = any(words[name] - splits == _words(own) - _TRAINING for own in named)
        if name in _NOT_OF_ROWS or words[name] & splits & (beside_rows | beside_labels):
            continue
        if words[name] & splits and has_counterpart:  # As patient_test has in patient.
            continue
        if (
            words[name] & splits and headers[name][1].kind != "b"
        ):  # A mask, such as is_test, is of these rows.
            warn(
                f"The array {name!r} of {source} is as long as the rows, but its name is that of another "
                "split, so it is copied whole. If it has an entry for each row, rename it."
            )
            continue
        is_doubtful = is_square or words[name] & _ROW_WORDS or (has_twin_split and "train" in (rows or ""))
        if is_doubtful and not words[name] & _TRAINING:
            raise ValueError(
                f"the array {name!r} of {source} is as long as the rows, but may belong to something else; "
                f"call it {name + '_train'!r} to have it cut with the rows, or {name + '_test'!r} to leave it"
            )
        if headers[name][1].hasobject:
            raise ValueError(
                f"the array {name!r} of {source} holds Python objects, which are not safe to load, so its "
                "rows cannot be cut; save it again as numbers or as text, such as with .astype(str)"
            )
        found.append(name)
    return named + found


def _words(name: str) -> set[str]:
    """Split a name into words: X_val, xval, valX and X_val2 all give x and val."""
    words = set()
    for word in map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)):
        is_joined = word[0] in "xy" and word[1:] in _OTHER_SPLITS | _TRAINING
        words |= {word[0], word[1:]} if is_joined else {word}
    return words


def _header(archive: Any, entry: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return a member's shape and type. A member that is no array has no shape."""
    with archive.open(entry) as file:
        try:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if is_first_version
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read(file)
        except ValueError:
            return (), np.dtype(np.uint8)
    return shape, dtype


def _chosen_rows(array: NDArray[Any], chosen: Mask) -> NDArray[Any]:
    return np.asfortranarray(array[chosen]) if np.isfortran(array) else array[chosen]


def _new_arrays(chosen: Mask, donors: NDArray[np.intp], data: Dataset) -> dict[str, Any]:
    beside = {"y": data.y[donors], "ids": data.ids, "groups": data.groups}
    arrays = {name: _plain(array[chosen]) for name, array in beside.items() if array is not None}
    if data.columns is not None:
        arrays["columns"] = np.array(data.columns)
    rows = data.X[chosen]
    return (_sparse_arrays(rows) if hasattr(rows, "indptr") else {"X": rows}) | arrays


def _sparse_arrays(matrix: Any) -> dict[str, Any]:
    """Return the arrays that scipy.sparse.save_npz writes. Its reader passes over any others."""
    from scipy.sparse import save_npz

    save_npz(file := io.BytesIO(), matrix, compressed=False)
    file.seek(0)
    return dict(np.load(file))


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    """Store text as text, since an array of objects would be pickled."""
    return array.astype(str) if array.dtype == object else array
