"""What a command writes: checking its outputs before any work, and writing rows back or listing them."""

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Mask
from certify._core.saving import Output, PathLike, require_replaceable, set_inputs, write_text
from certify._data import Dataset

from .arrays import check_npz_writable, write_npz_rows
from .formats import Format, format_of, suffix_of
from .images import is_image_folder
from .numbers import is_number
from .options import Options
from .text_writing import check_text_name, check_text_takes_column, check_text_writable, write_text_rows

_FORMULA_STARTS = ("=", "+", "-", "@")

Donors = NDArray[np.intp]
"""Each row gets the label of its donor row, so that a label is written as the file itself writes it."""


def write_spreadsheet(
    path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]], kind: Output
) -> None:
    """Write CSV in which no text runs as a formula. The byte-order mark tells Excel that it is UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in chain([header], rows))
    write_text(path, "\ufeff" + text.getvalue(), kind)


def check_outputs(outputs: Mapping[Output, Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that cannot be written, or would take the place of any file but an earlier output.

    From here on, the command's outputs get no wider permissions than these inputs.
    """
    taken, targets = list(filter(None, inputs)), [(kind, path) for kind, path in outputs.items() if path]
    set_inputs(taken)
    for path in (*taken, *(path for _, path in targets)):
        with suppress(FileNotFoundError):
            path.stat()  # Names any other fault in the path, such as a loop of links.
    for kind, path in targets:
        if path == Path("-"):
            raise ValueError("cannot write -: name a file, since standard output carries the summary")
        if not path.resolve().parent.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise ValueError(f"cannot write {path}: it is not a regular file")
        if path.exists() and not os.access(path, os.W_OK):
            raise ValueError(f"cannot write {path}: it is read-only")
        try:
            TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise ValueError(
                f"cannot write {path}: its folder takes no new file ({error.strerror})"
            ) from None
        for other in taken:
            if other.is_dir() and path.resolve().is_relative_to(other.resolve()):
                raise ValueError(f"cannot write {path}: it would become part of the data in {other}")
            if path.resolve() == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(
                    f"cannot write {path}: this command also uses that file; choose another name"
                )
        require_replaceable(path, kind)
        taken.append(path)


def _inert(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) and not is_number(cell):
        return f"'{cell}"
    return cell


def check_target_name(source: Path, target: Path, *, labels_apart: bool) -> None:
    """Refuse a name that promises another format. Rows whose labels lie apart become an .npz."""
    if source.exists() and not (source.is_file() or source.is_dir()):
        raise ValueError(f"{source} is read twice, so it must be a regular file")
    if is_image_folder(source):
        raise ValueError(
            f"{source} is a folder of images, which is not copied; list the files with --rows FILE"
        )
    format: Format = "npz" if labels_apart or format_of(source) in ("npy", "idx") else format_of(source)
    if format_of(target) != format:
        raise ValueError(
            f"the rows of {source} keep their format, so {target} must end in {suffix_of(format)}"
        )
    if format in ("npz", "xlsx", "feather") and target.suffix.lower() == ".gz":
        raise ValueError(f"{target} would not be gzip, so it must end in {suffix_of(format)}")
    if format == "text":
        check_text_name(source, target)


def check_writable(
    source: Path, data: Dataset, options: Options, *, labels_apart: bool, relabel: bool
) -> None:
    """Refuse a file of which something could be lost, whichever rows go and whichever labels change.

    With several annotators no label changes, and `relabel` adds a column.
    """
    format = format_of(source)
    if data._annotations is not None:
        if relabel and format in ("text", "arff"):
            check_text_takes_column(source, options)
        relabel = False
    if labels_apart or format in ("npz", "npy", "idx"):
        check_npz_writable(source, data, options)
    elif format == "xlsx":
        from .workbook_writing import check_workbook_writable  # It loads openpyxl, as the next loads pyarrow.

        check_workbook_writable(source, options, relabel=relabel)
    elif format in ("parquet", "feather"):
        from .arrow import check_arrow_writable

        check_arrow_writable(source, data.label_name, relabel=relabel)
    else:
        check_text_writable(source, options, relabel=relabel)


def write_rows(
    source: Path, target: Path, chosen: Mask, data: Dataset, options: Options, labels: Any = None
) -> str | None:
    """Write the chosen rows of `data`, with every column that they have in `source`, ignored ones included.

    `labels` has one of the data's own labels for every row, chosen or not. Several annotators' labels are
    never replaced: `labels` then becomes a new last column, whose name is returned.
    """
    format, added = format_of(source), None
    if (votes := data._annotations) is None:
        donors = _donors(data.y, labels)
    else:
        rows = np.arange(len(chosen)) if options.annotator is None else votes.rows  # One for each line.
        chosen, donors, added = chosen[rows], np.arange(len(rows)), None if labels is None else labels[rows]
    if format_of(target) == "npz":
        return write_npz_rows(source, target, chosen, donors, data, options, added)
    if format == "xlsx":
        from .workbook_writing import write_workbook_rows

        return write_workbook_rows(source, target, chosen, donors, options, added)
    if format in ("parquet", "feather"):
        from .arrow import write_arrow_rows

        return write_arrow_rows(source, target, chosen, donors, data.label_name, added)
    return write_text_rows(source, target, chosen, donors, data, options, added)


def _donors(old: NDArray[Any], labels: Any) -> Donors:
    if labels is None:
        return np.arange(len(old))
    before, after = old.ravel().tolist(), np.ravel(labels).tolist()
    first = {label: row for row, label in reversed(list(enumerate(before)))}
    pairs = enumerate(zip(before, after, strict=True))
    return np.array([row if was == new else first[new] for row, (was, new) in pairs])
