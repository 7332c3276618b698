"""Writing some rows as an .npz. Of an .npz that they come from, only the arrays of those rows change."""

import io
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.wording import listed
from certify._data import Dataset

from .arrays import _ROWS, member, opened_npz
from .formats import format_of
from .options import Options

_SPARSE = {"format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets", "_is_array"}
_ROW_WORDS = {"x", "images", "data"}
_LABEL_WORDS = {"y", "labels", "target"}
_TRAINING = {"train", "training", "tr", "trn"}
_OTHER_SPLITS = {
    *("test", "testing", "te", "tst", "val", "valid", "validation", "va", "dev", "eval", "evaluation"),
    *("holdout", "heldout", "held", "calib", "calibration", "unlabeled", "unlabelled", "ood"),
}
_NOT_OF_ROWS = {"columns", "feature_names", "classes", "class_names", "target_names", "label_names"}


def check_npz_part(source: Path, data: Dataset, options: Options) -> None:
    if format_of(source) == "npz":
        _arrays_of_rows(source, data, options)
    elif hasattr(data.X, "iloc"):
        raise ValueError(f"an .npz cannot hold the text, dates or blanks of {source}; put the labels in it")
    elif data.ignored:
        raise ValueError(
            f"an .npz would lose the ignored columns of {source} ({listed(data.ignored)}); "
            "put the labels in that table"
        )


def write_npz_part(
    source: Path,
    target: Path,
    chosen: NDArray[np.bool_],
    donors: NDArray[np.intp],
    data: Dataset,
    options: Options,
) -> None:
    check_npz_part(source, data, options)
    if format_of(source) != "npz":
        with target.open("wb") as file:
            np.savez_compressed(file, **_new_arrays(chosen, donors, data))
        return
    with opened_npz(source) as archive:
        arrays = {name: member(archive, source, [name]) for name in _arrays_of_rows(source, data, options)}
    if data.label_name is not None:
        arrays[data.label_name] = arrays[data.label_name][donors]
    arrays = {name: _rows(array, chosen) for name, array in arrays.items()}
    if hasattr(data.X, "indptr"):
        from scipy.sparse import load_npz

        matrix = load_npz(source)
        arrays |= _sparse_arrays(matrix.tocsr()[chosen].asformat(matrix.format))
    _copy_with(source, target, arrays, _plain(data.y[donors][chosen]) if data.label_name is None else None)


def _copy_with(source: Path, target: Path, arrays: dict[str, Any], labels: NDArray[Any] | None) -> None:
    """The other members are copied as bytes. Labels that lay apart become y."""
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
    """The names of those that have an entry for each row of X. Length alone does not tell, so names do."""
    with opened_npz(source) as archive:
        assert archive.zip is not None
        headers = {
            entry.removesuffix(".npy"): _header(archive.zip, entry) for entry in archive.zip.namelist()
        }
    is_sparse, n_rows = hasattr(data.X, "indptr"), data.X.shape[0]
    rows = None if is_sparse else next(name for name in _ROWS if name in headers)
    named = [name for name in dict.fromkeys([rows, data.label_name, options.id, options.group]) if name]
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
        if words[name] & splits or name in _NOT_OF_ROWS:
            continue
        is_doubtful = is_square or words[name] & _ROW_WORDS or (has_twin_split and "train" in (rows or ""))
        if is_doubtful and not words[name] & _TRAINING:
            raise ValueError(
                f"the array {name!r} of {source} is as long as the rows, but may belong to something else; "
                f"call it {name + '_train'!r} to have it cut with the rows, or {name + '_test'!r} to leave it"
            )
        if headers[name][1]:
            raise ValueError(
                f"the array {name!r} of {source} holds Python objects, which are not safe to load, so its "
                "rows cannot be cut; save it again as numbers or as text, such as with .astype(str)"
            )
        found.append(name)
    return named + found


def _words(name: str) -> set[str]:
    """X_val, xval, valX and X_val2 all give x and val."""
    words = set()
    for word in map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)):
        is_joined = word[0] in "xy" and word[1:] in _OTHER_SPLITS | _TRAINING
        words |= {word[0], word[1:]} if is_joined else {word}
    return words


def _header(archive: Any, entry: str) -> tuple[tuple[int, ...], bool]:
    """A member's shape, and whether it holds objects. What is no array has no shape."""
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
            return (), False
    return shape, dtype.hasobject


def _rows(array: NDArray[Any], chosen: NDArray[np.bool_]) -> NDArray[Any]:
    return np.asfortranarray(array[chosen]) if np.isfortran(array) else array[chosen]


def _new_arrays(chosen: NDArray[np.bool_], donors: NDArray[np.intp], data: Dataset) -> dict[str, Any]:
    beside = {"y": data.y[donors], "ids": data.ids, "groups": data.groups}
    arrays = {name: _plain(array[chosen]) for name, array in beside.items() if array is not None}
    if data.columns is not None:
        arrays["columns"] = np.array(data.columns)
    rows = data.X[chosen]
    return (_sparse_arrays(rows) if hasattr(rows, "indptr") else {"X": rows}) | arrays


def _sparse_arrays(matrix: Any) -> dict[str, Any]:
    """Those of scipy.sparse.save_npz, whose reader passes over any others."""
    from scipy.sparse import save_npz

    save_npz(file := io.BytesIO(), matrix, compressed=False)
    file.seek(0)
    return dict(np.load(file))


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    """Text is stored as text, since an array of objects would be pickled."""
    return array.astype(str) if array.dtype == object else array
