"""One reader for every kind of file."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from certify._core.saving import PathLike
from certify._inputs import Dataset

from .arrays import read_idx, read_npy, read_npz, read_npz_test
from .columns import Table, Wanted
from .delimited import read_delimited
from .frames import read_parquet
from .labels import tidy_labels
from .options import LabelCase, Options, option
from .text import TextFile

Kind = Literal["text", "parquet", "npz", "npy", "idx"]

_KINDS: dict[str, Kind] = {".parquet": "parquet", ".pq": "parquet", ".npz": "npz", ".npy": "npy"}
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_UNREAD_SUFFIXES = ".xlsx .xls .ods .json .jsonl .pkl .pickle .pt .pth .h5 .hdf5 .mat .feather .zip"


def read_data(
    path: PathLike,
    *,
    label: str | None = None,
    id: str | None = None,
    ignore: str | Iterable[str] = (),
    labels_file: PathLike | None = None,
    test: PathLike | None = None,
    test_labels_file: PathLike | None = None,
    trust_test_labels: bool = False,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    decimal: str | None = None,
    skip_lines: int = 0,
    no_header: bool = False,
    label_case: LabelCase | None = None,
) -> Dataset:
    """Read a CSV, TSV, Parquet, .npy, .npz or IDX file as the command does.

    Parameters
    ----------
    path : path
        The training set. An .npz file's own ``X_test`` is the test set unless `test` is given.
    label, id : str, optional
        The column, or the array of an .npz, with the labels and with the rows' ids. By default the labels
        are in the one column named label, labels, class, target or y.
    ignore : str or iterable of str
        Columns to leave out of the distance.
    labels_file, test_labels_file : path, optional
        Labels kept apart from the rows: a .npy or IDX file, or text with one label on each line.
    test : path, optional
        Test rows. The columns of two tables are matched by name.
    trust_test_labels : bool
        Read the test labels too. Say so only if they are correct: noisy ones make a floor false.
    encoding, delimiter, decimal, skip_lines, no_header
        How text files are written. Commas, semicolons, tabs and decimal commas need no option.
    label_case : {"merge", "keep"}, optional
        Whether labels that differ only in case are one class or two. By default they are an error.

    Raises
    ------
    ValueError
        If the file could be misread. The message names the place and the option that settles it.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pets.csv")
    ...     _ = path.write_text("name;weight;kind\\nRex;31,5; dog\\nTom;4,25;cat\\n")
    ...     data = read_data(path, label="kind", id="name")
    >>> data.X.tolist(), data.y.tolist(), data.ids.tolist()
    ([[31.5], [4.25]], ['dog', 'cat'], ['Rex', 'Tom'])
    """
    options = Options(
        label, id, names_in(ignore), encoding, delimiter, decimal, skip_lines, no_header, label_case
    )
    train = _read(Path(path), options, Wanted(labels=labels_file is None))
    train = _labelled(train, labels_file, options, "labels_file")
    wanted = Wanted(labels=trust_test_labels and test_labels_file is None, features=train.columns)
    held_out = _read_test(Path(path), test, replace(options, label=train.label_name or label), wanted)
    if held_out is None and trust_test_labels:
        raise ValueError(f"{option('trust_test_labels')} needs a test set; give {option('test', 'FILE')}")
    if test_labels_file is not None and not trust_test_labels:
        raise ValueError(
            f"test labels count only if they are correct; if so, add {option('trust_test_labels')}"
        )
    if held_out is not None and trust_test_labels:
        held_out = _labelled(held_out, test_labels_file, options, "test_labels_file")
    y, y_test = _tidy_together(train, held_out, label_case)
    X_test = None if held_out is None else held_out.X
    return Dataset(train.X, y, train.ids, train.columns, train.label_name, X_test, y_test)


def names_in(columns: Any) -> tuple[str, ...]:
    is_one = isinstance(columns, str) or not isinstance(columns, Iterable)
    return (str(columns),) if is_one else tuple(map(str, columns))


def kind_of(path: Path) -> Kind:
    name = path.name.lower().removesuffix(".gz")
    suffix = Path(name).suffix
    if suffix in _UNREAD_SUFFIXES.split():
        raise ValueError(f"{path}: {suffix} files are not supported; use CSV, TSV, Parquet, .npy or .npz")
    if suffix not in (*_KINDS, *_TEXT_SUFFIXES) and re.search(r"[-_.]idx\d?\b|ubyte$", name):
        return "idx"
    return _KINDS.get(suffix, "text")


def _read(path: Path, options: Options, wanted: Wanted) -> Table:
    kind = kind_of(path)
    if kind == "text":
        return read_delimited(path, options, wanted)
    if kind == "parquet":
        return read_parquet(path, options, wanted)
    if options.ignore or (kind != "npz" and (options.label or options.id)):
        raise ValueError(
            f"{path} has no named columns to choose or ignore"
            + ("" if kind == "npz" else f"; give its labels with {option('labels_file', 'FILE')}")
        )
    if kind == "npz":
        return read_npz(path, options, labels=wanted.labels)
    return Table(str(path), read_npy(path) if kind == "npy" else read_idx(path))


def _read_test(path: Path, test: PathLike | None, options: Options, wanted: Wanted) -> Table | None:
    source = path if test is None else Path(test)
    kind = kind_of(source)
    if kind == "npz":
        return read_npz_test(source, labels=wanted.labels, own=test is None)
    if test is None:
        return None
    if kind in ("npy", "idx"):
        return _read(source, Options(), wanted)
    if wanted.features is None:
        raise ValueError(f"{path} has no column names to match those of {test}; save both in one format")
    return _read(source, options, wanted)


def _labelled(table: Table, labels_file: PathLike | None, options: Options, argument: str) -> Table:
    if labels_file is not None:
        table = replace(table, labels=_read_labels(Path(labels_file), options))
    if table.labels is None:
        raise ValueError(f"{table.source} holds no labels; give them with {option(argument, 'FILE')}")
    if table.X.ndim == 0:
        raise ValueError(f"{table.source} holds a single value, not rows")
    for name, values in (("labels", table.labels), ("ids", table.ids)):
        if values is not None and values.shape[:1] != table.X.shape[:1]:
            has_header = labels_file is not None and values.shape == (len(table.X) + 1,)
            raise ValueError(
                f"{table.source} has {len(table.X):,} rows, but the {name} have shape {values.shape}"
                + (f"; if {labels_file} starts with a header, remove that" if has_header else "")
            )
    return table if labels_file is None else replace(table, source=str(labels_file), lines=None)


def _read_labels(path: Path, options: Options) -> NDArray[Any]:
    kind = kind_of(path)
    if kind in ("npy", "idx"):
        return np.array(read_npy(path) if kind == "npy" else read_idx(path))
    if kind != "text":
        raise ValueError(f"{path} must be a .npy or IDX file, or text with one label on each line")
    return np.array([line for line in TextFile.read(path, options).lines if line.strip()], object)


def _tidy_together(
    train: Table, test: Table | None, case: LabelCase | None
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Text labels of both sets are tidied as one list, so that a class has one spelling in both."""
    assert train.labels is not None
    if test is None or test.labels is None:
        return tidy_labels(train.labels, case, train.place), None
    if not all(labels.dtype.kind in "OU" and labels.ndim == 1 for labels in (train.labels, test.labels)):
        return tidy_labels(train.labels, case, train.place), tidy_labels(test.labels, case, test.place)
    n = len(train.labels)
    labels = np.concatenate([train.labels, test.labels], dtype=object)
    labels = tidy_labels(labels, case, lambda row: train.place(row) if row < n else test.place(row - n))
    return labels[:n], labels[n:]
