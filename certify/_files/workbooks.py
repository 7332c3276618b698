"""Excel's .xlsx files. The table is on the first visible sheet, and a formula counts as its stored value."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.extras import library

from .columns import Table, Wanted
from .grids import Grid, grid_of
from .options import Options


def read_workbook(path: Path, options: Options, wanted: Wanted) -> Table:
    import pandas

    with _first_sheet(path, read_only=True) as sheet:
        sheet.reset_dimensions()  # Some programs state them wrongly.
        rows = _rows(sheet)
    grid = _grid(sheet, rows, options, wanted, path)
    return grid.table(pandas.DataFrame([rows[line - 1] for line, _ in grid.spans], dtype=object), wanted)


def check_workbook_part(source: Path, options: Options, *, relabel: bool) -> None:
    with _first_sheet(source, read_only=False) as sheet:
        if sheet._charts or sheet._images or sheet._pivots:
            raise ValueError(f"{source} has charts, pictures or pivot tables, which cannot be kept")


def write_workbook_part(
    source: Path, target: Path, chosen: NDArray[np.bool_], donors: NDArray[np.intp], options: Options
) -> None:
    """Formulas become their values, since the rows that they refer to move."""
    with _first_sheet(source, read_only=False) as sheet:
        rows = _rows(sheet)
    grid = _grid(sheet, rows, options, Wanted(), source)
    lines, label = np.array([line for line, _ in grid.spans]), grid.roles.label
    assert label is not None
    for line, donor in zip(lines.tolist(), lines[donors].tolist(), strict=True):
        if donor != line:
            cell = sheet.cell(line, label + 1, rows[donor - 1][label])
            cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type  # Never a formula.
    first, last_column = int(lines[0]), sheet.cell(1, sheet.max_column).coordinate.rstrip("1")
    for new, old in enumerate(lines[chosen].tolist(), first):
        sheet.move_range(f"A{old}:{last_column}{old}", rows=new - old)
    sheet.delete_rows(first + int(chosen.sum()), len(rows))
    sheet.parent.save(target)


@contextmanager
def _first_sheet(path: Path, *, read_only: bool) -> Iterator[Any]:
    openpyxl = library("openpyxl", "excel", path)
    # openpyxl warns of styles and extensions, none of which holds a value.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            sheets = openpyxl.load_workbook(file, read_only=read_only, data_only=True).worksheets
            yield next(sheet for sheet in sheets if sheet.sheet_state == "visible")
        except Exception as error:  # A damaged file fails in zipfile, in an XML parser or in openpyxl.
            raise ValueError(f"{path} is not a readable .xlsx file ({error})") from None


def _rows(sheet: Any) -> list[list[Any]]:
    rows = list(sheet.iter_rows(values_only=True))
    width = max(map(len, rows), default=0)
    return [[*row, *[None] * (width - len(row))] for row in rows]


def _grid(sheet: Any, rows: list[list[Any]], options: Options, wanted: Wanted, path: Path) -> Grid:
    texts = (["" if cell is None else str(cell) for cell in row] for row in rows)
    records = (
        (cells, (line, line))
        for line, cells in enumerate(texts, 1)
        if line > options.skip_lines and any(map(str.strip, cells))
    )
    try:
        return grid_of(records, options, wanted, str(path))
    except ValueError as error:
        if len(sheet.parent.worksheets) == 1:
            raise
        raise ValueError(f"{error}. Only the first sheet, {sheet.title!r}, is read") from None
