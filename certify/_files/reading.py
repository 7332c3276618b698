"""`read_data`, which chooses a reader for each file and joins their tables into one Dataset."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.annotations import Annotations, as_annotations
from certify._core.options import option
from certify._core.saving import PathLike
from certify._data import Dataset, warn_of_annotators

from .annotators import with_votes
from .arff import read_arff
from .arrays import read_idx, read_libsvm, read_npy, read_npz, read_npz_test
from .columns import FileTable, Wanted
from .delimited import read_delimited
from .formats import format_of
from .images import image_column, is_image_folder, read_folder, with_images
from .json_rows import read_json
from .labels import tidy_labels
from .options import LabelCase, Options
from .text import TextFile
from .workbooks import read_workbook

_TEXT_READERS = {"text": read_delimited, "json": read_json, "jsonl": read_json, "arff": read_arff}


def read_data(
    path: PathLike,
    *,
    label: str | Iterable[str] | None = None,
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
    group: str | None = None,
    names: str | Iterable[str] = (),
    categories: str | Iterable[str] = (),
    keep_index: bool = False,
    quote: str | None = None,
    images: str | None = None,
    image_folder: PathLike | None = None,
    as_written: bool = False,
    annotator: str | None = None,
) -> Dataset:
    """Read a table or an array as the command does. docs/input-files.md lists the formats.

    Parameters
    ----------
    path : path
        The training set. An .npz file's own ``X_test`` is the test set unless `test` is given. A folder
        of images, with one subfolder for each class, gives their paths as X, for `audit` or `embed`.
    label, id, group : str, optional
        The column, or the array of an .npz, with the labels, with the rows' ids, and with whom each row
        belongs to. By default the labels are in the one column named label, labels, class, target or y.
        `label` may list several columns, one for each annotator, with blanks in the rows that they skipped.
    ignore : str or iterable of str
        Columns to leave out of the distance.
    labels_file, test_labels_file : path, optional
        Labels kept apart from the rows: a .npy or IDX file, or text with one label on each line.
    test : path, optional
        Test rows. The columns of two tables are matched by name.
    trust_test_labels : bool
        Read the test labels too. Say so only if they are correct: noisy ones make a floor false.
    encoding, delimiter, decimal, skip_lines, no_header
        How text files are written. Commas, semicolons, tabs, spaces and decimal commas need no option.
    label_case : {"merge", "keep"}, optional
        Whether labels such as Cat and cat, or 0.5 and 0.50, are one class or two. By default, an error.
    names : str or iterable of str
        Names for the columns of a file with no header, as a list or as "a,b,c".
    categories : str or iterable of str
        Columns to compare as text, though their cells look like numbers or dates.
    keep_index : bool
        Measure a first column that has no name. By default it is taken for pandas' index, and gives the ids.
    quote : str, optional
        The mark around cells of a text file, or "none" if quotes are plain text. By default a double quote,
        which may not join lines that look like rows.
    images : str, optional
        The column with the path of each row's image. X is then those paths. A table that has no other
        column to measure needs no option.
    image_folder : path, optional
        Where those paths start. By default, the table's folder or else the current one.
    as_written : bool
        Take labels as they are written, though they look like lists; subfolders for classes, though they
        look like splits; and paths for text.
    annotator : str, optional
        The column that says who gave each line's label, where an item has a line for each annotator. Lines
        with one `id` become one row or, without `id`, those with the same features.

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
    columns: dict[str, Any] = {"label": label, "ignore": ignore, "names": names, "categories": categories}
    options = Options(
        id=id,
        group=group,
        keep_index=keep_index,
        images=images,
        encoding=encoding,
        delimiter=delimiter,
        quote=quote,
        decimal=decimal,
        skip_lines=skip_lines,
        no_header=no_header,
        label_case=label_case,
        as_written=as_written,
        annotator=annotator,
        **columns,
    )
    train = _read(Path(path), options, Wanted(labels=labels_file is None))
    train = _labelled(train, labels_file, options, "labels_file")
    if labels_file is not None and (annotator is not None or isinstance(options.label, tuple)):
        raise ValueError(f"the annotators' labels must be in {path}, and not in {labels_file}")
    wanted = Wanted(trust_test_labels and test_labels_file is None, train.columns)
    if (paths := image_column(train, options, image_folder)) is not None:
        train, wanted = with_images(train, paths, image_folder), Wanted(wanted.labels, (paths,))
    test_options = replace(options, label=train.label_name or options.labels_among(train.label_columns))
    held_out = _read_test(Path(path), test, test_options, wanted, has_images=paths is not None)
    if paths is not None and held_out is not None and held_out.columns is not None:
        held_out = with_images(held_out, paths, image_folder)
    if held_out is None and trust_test_labels:
        raise ValueError(f"{option('trust_test_labels')} needs a test set; give {option('test', 'FILE')}")
    if test_labels_file is not None and not trust_test_labels:
        raise ValueError(
            f"test labels count only if they are correct; if so, add {option('trust_test_labels')}"
        )
    X, X_test, dependent = _rows_together(train, held_out, decimal)
    train = _with_labels_from(train, labels_file)
    if held_out is not None and trust_test_labels:
        held_out = _labelled(held_out, test_labels_file, options, "test_labels_file")
        held_out = _with_labels_from(held_out, test_labels_file)
    y, y_test = _tidy_together(train, held_out, options)
    y, annotations = _majority(train, y)
    if held_out is not None and y_test is not None:
        y_test = _majority(held_out, y_test)[0]
    if train.columns is not None:
        warn_of_annotators(X, train.columns, y, [*train.label_columns, *filter(None, [train.label_name])])
    groups_test = None if held_out is None else held_out.groups
    return Dataset(
        X,
        y,
        train.ids,
        train.columns,
        train.label_name,
        X_test,
        y_test,
        train.groups,
        groups_test,
        options.ignore,
        None if held_out is None else held_out.ids,
        _annotations=annotations,
        _dependent_cells=dependent,
        _merges_labels=label_case == "merge",
    )


def read_inputs(
    path: Path, options: Options, columns: tuple[str, ...] | None, image_folder: PathLike | None = None
) -> Dataset:
    """Read rows for a trained model: any named columns alone, and labels only if an option names them."""
    wanted = Wanted(options.label is not None, columns)
    table = _read(path, options, wanted)
    if columns is None and (paths := image_column(table, options, image_folder)) is not None:
        table = with_images(table, paths, image_folder)
    X = _rows_together(table, None, options.decimal)[0]
    y: Any = _majority(table, _tidy_together(table, None, options)[0])[0] if wanted.labels else None
    return Dataset(X, y, table.ids, table.columns, table.label_name, groups=table.groups)


def _read(path: Path, options: Options, wanted: Wanted) -> FileTable:
    return with_votes(_read_by_format(path, options, wanted), options)


def _read_by_format(path: Path, options: Options, wanted: Wanted) -> FileTable:
    if is_image_folder(path):
        return read_folder(path, options, wanted)
    format = format_of(path)
    if options.names and format not in ("text", "xlsx") and wanted.features is None:
        raise ValueError(f"{option('names', ','.join(options.names))} is for text or a sheet, not for {path}")
    if format in _TEXT_READERS:
        return _TEXT_READERS[format](TextFile.read(path, options), options, wanted)
    if format == "xlsx":
        return read_workbook(path, options, wanted)
    if format in ("parquet", "feather"):
        from .arrow import read_arrow  # It loads pandas and pyarrow.

        return read_arrow(path, options, wanted)
    names_arrays = options.label or options.id or options.group or options.annotator
    if options.ignore or options.categories or (format != "npz" and names_arrays):
        raise ValueError(
            f"{path} has no named columns to choose or ignore"
            + (f"; give its labels with {option('labels_file', 'FILE')}" if format in ("npy", "idx") else "")
        )
    if format == "npz":
        return read_npz(path, options, labels=wanted.labels)
    if format == "libsvm":
        return read_libsvm(TextFile.read(path, options), options, labels=wanted.labels)
    return FileTable(str(path), read_npy(path) if format == "npy" else read_idx(path))


def _read_test(
    path: Path, test: PathLike | None, options: Options, wanted: Wanted, *, has_images: bool
) -> FileTable | None:
    source = path if test is None else Path(test)
    format = format_of(source)
    if format == "npz":
        return read_npz_test(source, options.group, labels=wanted.labels, own=test is None)
    if test is None:
        return None
    if is_image_folder(path) != is_image_folder(source) and not has_images:
        raise ValueError(f"{path} and {source} must both be folders of images, or neither")
    if format in ("npy", "idx", "libsvm") or is_image_folder(source):
        plain = Options(as_written=options.as_written)
        text = replace(plain, encoding=options.encoding, skip_lines=options.skip_lines)
        return _read(source, plain if source.is_dir() else text, wanted)
    if wanted.features is None:
        raise ValueError(f"{path} has no column names to match those of {test}; save both in one format")
    return _read(source, options, wanted)


def _rows_together(
    train: FileTable, test: FileTable | None, decimal: str | None
) -> tuple[Any, Any, dict[str, str]]:
    tables = [train] if test is None else [train, test]
    rows, dependent = [table.X for table in tables], dict[str, str]()
    if named := [table for table in tables if table.columns]:
        from .cells import features_of  # It loads pandas.

        rows[: len(named)], dependent = features_of(named, decimal)
    elif all(table.lines is not None and table.X.ndim == 2 for table in tables):
        # A libsvm file does not state its width.
        for matrix in rows:
            matrix.resize(matrix.shape[0], max(other.shape[1] for other in rows))
    return rows[0], None if test is None else rows[1], dependent


def _labelled(table: FileTable, labels_file: PathLike | None, options: Options, argument: str) -> FileTable:
    if labels_file is not None:
        table = replace(table, votes=None, labels=_read_labels(Path(labels_file), options))
    if table.labels is None:
        raise ValueError(f"{table.source} holds no labels; give them with {option(argument, 'FILE')}")
    if table.columns is None and table.X.ndim == 0:
        raise ValueError(f"{table.source} holds a single value, not rows")
    labels = table.labels if table.votes is None else None
    for name, values in (("labels", labels), ("ids", table.ids), ("groups", table.groups)):
        if values is not None and values.shape[:1] != (len(table),):
            has_header = labels_file is not None and values.shape == (len(table) + 1,)
            raise ValueError(
                f"{table.source} has {len(table):,} rows, but the {name} have shape {values.shape}"
                + (f"; if {labels_file} starts with a header, remove that" if has_header else "")
            )
    return table


def _with_labels_from(table: FileTable, labels_file: PathLike | None) -> FileTable:
    """Make the labels' own file the source, so that a message about a label names it."""
    return table if labels_file is None else replace(table, source=str(labels_file), lines=None)


def _read_labels(path: Path, options: Options) -> NDArray[Any]:
    format = format_of(path)
    if format in ("npy", "idx"):
        return np.array(read_npy(path) if format == "npy" else read_idx(path))
    if format != "text":
        raise ValueError(f"{path} must be a .npy or IDX file, or text with one label on each line")
    return np.array([*TextFile.read(path, options).lines().values()], object)


def _tidy_together(
    train: FileTable, test: FileTable | None, options: Options
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Text labels of both sets are tidied as one list, so that a class has one spelling in both."""
    assert train.labels is not None
    if test is None or test.labels is None:
        return tidy_labels(train.labels, options, train.place_of_label), None
    if not all(labels.dtype.kind in "OU" and labels.ndim == 1 for labels in (train.labels, test.labels)):
        return tidy_labels(train.labels, options, train.place_of_label), tidy_labels(
            test.labels, options, test.place_of_label
        )
    n = len(train.labels)
    labels = np.concatenate([train.labels, test.labels], dtype=object)
    labels = tidy_labels(
        labels, options, lambda at: train.place_of_label(at) if at < n else test.place_of_label(at - n)
    )
    return labels[:n], labels[n:]


def _majority(table: FileTable, labels: NDArray[Any]) -> tuple[NDArray[Any], Annotations | None]:
    """Return one label for each row and, if the table has several annotators, their votes."""
    if table.votes is None:
        return labels, None
    found = as_annotations(table.votes.names, table.votes.rows, table.votes.annotators, labels, table.source)
    return found.majority.values, found
