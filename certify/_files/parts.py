"""Writing some of a file's rows in its own format, perhaps with other labels, and all else as it was."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.extras import library
from certify._inputs import Dataset

from .arrays import TEST_LABELS, TEST_ROWS, member, opened_npz
from .folders import is_image_folder
from .formats import Format, format_of, suffix_of
from .frames import arrow_table
from .options import Options
from .text_parts import write_text_part
from .workbooks import check_workbook_part, write_workbook_part

Mask = NDArray[np.bool_]
Donors = NDArray[np.intp]
"""For each row, the row whose label it gets. So a label is written as the file itself writes it."""


def check_part_format(source: Path, target: Path, *, labels_apart: bool) -> None:
    """A part keeps its source's format, except that rows whose labels lie apart become an .npz."""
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


def check_part(source: Path, data: Dataset, options: Options, *, relabel: bool) -> None:
    """Before any long work: whichever rows go, and whichever labels change, all else can be kept."""
    if format_of(source) == "xlsx":
        check_workbook_part(source, options, relabel=relabel)


def write_part(
    source: Path, target: Path, chosen: Mask, data: Dataset, options: Options, labels: Any = None
) -> None:
    """The chosen rows of `data` with every column that they have in `source`, ignored ones included.

    `labels` has one of the data's own labels for every row, chosen or not.
    """
    format, donors = format_of(source), _donors(data.y, labels)
    if format in ("npz", "npy", "idx") or format_of(target) == "npz":
        arrays = _array_part(source, chosen, donors, data)
        with target.open("wb") as file:
            np.savez_compressed(file, **arrays)
    elif format == "xlsx":
        write_workbook_part(source, target, chosen, donors, options)
    elif format in ("parquet", "feather"):
        table = arrow_table(source)
        at = [name.strip() for name in table.column_names].index(data.label_name)
        table = table.set_column(at, table.field(at), table.column(at).take(donors)).filter(chosen)
        writer = library(f"pyarrow.{format}", "parquet", source)
        (writer.write_table if format == "parquet" else writer.write_feather)(table, target)
    else:
        write_text_part(source, target, chosen, donors, data, options)


def _donors(old: NDArray[Any], labels: Any) -> Donors:
    if labels is None:
        return np.arange(len(old))
    before, after = old.ravel().tolist(), np.ravel(labels).tolist()
    first = {label: row for row, label in reversed(list(enumerate(before)))}
    pairs = enumerate(zip(before, after, strict=True))
    return np.array([row if was == new else first[new] for row, (was, new) in pairs])


def _array_part(source: Path, chosen: Mask, donors: Donors, data: Dataset) -> dict[str, Any]:
    is_sparse = hasattr(data.X, "indptr")
    if format_of(source) == "npz" and not is_sparse and data.label_name is not None:
        with opened_npz(source) as archive:
            members = {name: member(archive, source, [name]) for name in archive.files}
        members[data.label_name] = members[data.label_name][donors]
        return {
            name: array[chosen]
            if array.shape[:1] == chosen.shape and name not in TEST_ROWS + TEST_LABELS
            else array
            for name, array in members.items()
        }
    if hasattr(data.X, "iloc"):
        raise ValueError(f"an .npz cannot hold the text, dates or blanks of {source}; put the labels in it")
    arrays = {"y": data.y[donors], "ids": data.ids, "groups": data.groups}
    # Text is stored as text, since an array of objects would be pickled.
    part = {
        name: array[chosen].astype(str) if array.dtype == object else array[chosen]
        for name, array in arrays.items()
        if array is not None
    }
    rows = data.X[chosen]
    if not is_sparse:
        return {"X": rows, **part}
    # These are the arrays of scipy.sparse.save_npz, whose reader passes over the others.
    return {name: getattr(rows, name) for name in ("format", "shape", "data", "indices", "indptr")} | part
