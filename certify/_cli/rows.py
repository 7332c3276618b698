"""Some rows of a file: named on the screen, listed in a spreadsheet, or copied out."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.saving import Output
from certify._core.wording import counted
from certify._data import Dataset
from certify._files import Options, check_writable, read_data, write_rows, write_spreadsheet

from .flags import ReadingFlags, TestFlags

_ROWS_LISTED = 10


def read_with_test_labels(data: Path, reading: ReadingFlags, test_set: TestFlags) -> Dataset:
    """Read the rows, with the labels of any test rows, whether or not the user vouches for those."""

    def read(*, with_labels: bool) -> Dataset:
        return read_data(data, **reading.given(), **asdict(replace(test_set, trust_test_labels=with_labels)))

    dataset = read(with_labels=test_set.trust_test_labels or test_set.test is not None)
    if dataset.X_test is not None and dataset.y_test_clean is None:  # An .npz brought them.
        return read(with_labels=True)
    return dataset


def listing(
    table: Dataset, indices: NDArray[Any], which: str = "concerned", rest: str = "--rows FILE writes"
) -> list[str]:
    """Name the first of these rows in one line. No rows give no line."""
    if not len(indices):
        return []
    first = indices[:_ROWS_LISTED]
    names, kind = (first, "counting from 0") if table.ids is None else (table.ids[first], "by id")
    more = f", ... ({rest} them all)" if len(indices) > len(first) else ""
    return [f"{counted(len(indices), 'row')} {which}, {kind}: {', '.join(map(str, names))}{more}"]


def save_rows(path: Path, table: Dataset, indices: NDArray[Any], **further: NDArray[Any]) -> None:
    from certify._report import as_name

    columns = {"row": np.arange(table.X.shape[0]), "id": table.ids, "label": table.y.ravel(), **further}
    cells = {
        name: map(as_name, values[indices].tolist()) for name, values in columns.items() if values is not None
    }
    write_spreadsheet(path, list(cells), zip(*cells.values(), strict=True), Output.ROWS)


def check_copy(source: Path, table: Dataset, reading: ReadingFlags, *, relabel: bool = False) -> None:
    check_writable(
        source, table, options_of(reading), labels_apart=reading.labels_file is not None, relabel=relabel
    )


def copy_rows(
    source: Path,
    target: Path,
    chosen: NDArray[np.bool_],
    table: Dataset,
    reading: ReadingFlags,
    labels: Any = None,
) -> str | None:
    return write_rows(source, target, chosen, table, options_of(reading), labels)


def options_of(reading: ReadingFlags) -> Options:
    return Options(
        **{key: value for key, value in reading.given().items() if key in Options.__dataclass_fields__}
    )
