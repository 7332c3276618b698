"""Writing some of a file's rows in its own format, perhaps with other labels, and all else as it was."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._data import Dataset

from .folders import is_image_folder
from .formats import Format, format_of, suffix_of
from .npz_parts import check_npz_part, write_npz_part
from .options import Options
from .text_parts import check_text_name, check_text_part, write_text_part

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
    if format in ("npz", "xlsx", "feather") and target.suffix.lower() == ".gz":
        raise ValueError(f"{target} would not be gzip, so it must end in {suffix_of(format)}")
    if format == "text":
        check_text_name(source, target)


def check_part(source: Path, data: Dataset, options: Options, *, labels_apart: bool, relabel: bool) -> None:
    """Before any long work: whichever rows go, and whichever labels change, all else can be kept."""
    format = format_of(source)
    if labels_apart or format in ("npz", "npy", "idx"):
        check_npz_part(source, data, options)
    elif format == "xlsx":
        from .workbook_parts import check_workbook_part  # It loads openpyxl, as the next loads pyarrow.

        check_workbook_part(source, options, relabel=relabel)
    elif format in ("parquet", "feather"):
        from .arrow_parts import check_arrow_part

        check_arrow_part(source, data.label_name, relabel=relabel)
    else:
        check_text_part(source, options, relabel=relabel)


def write_part(
    source: Path, target: Path, chosen: Mask, data: Dataset, options: Options, labels: Any = None
) -> None:
    """The chosen rows of `data` with every column that they have in `source`, ignored ones included.

    `labels` has one of the data's own labels for every row, chosen or not.
    """
    format, donors = format_of(source), _donors(data.y, labels)
    if format_of(target) == "npz":
        write_npz_part(source, target, chosen, donors, data, options)
    elif format == "xlsx":
        from .workbook_parts import write_workbook_part

        write_workbook_part(source, target, chosen, donors, options)
    elif format in ("parquet", "feather"):
        from .arrow_parts import write_arrow_part

        write_arrow_part(source, target, chosen, donors, data.label_name)
    else:
        write_text_part(source, target, chosen, donors, data, options)


def _donors(old: NDArray[Any], labels: Any) -> Donors:
    if labels is None:
        return np.arange(len(old))
    before, after = old.ravel().tolist(), np.ravel(labels).tolist()
    first = {label: row for row, label in reversed(list(enumerate(before)))}
    pairs = enumerate(zip(before, after, strict=True))
    return np.array([row if was == new else first[new] for row, (was, new) in pairs])
