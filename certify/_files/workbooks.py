"""Excel's .xlsx files. The table is on the first visible sheet, and a formula counts as its stored value."""

import re
import warnings
from dataclasses import dataclass
from itertools import compress, repeat
from operator import is_not
from pathlib import Path
from typing import Any

import numpy as np

from certify._core.extras import library
from certify._core.limits import PastLimit, past_limit, require_count
from certify._core.options import option

from .columns import FileTable, Roles, Wanted
from .headers import roles_in
from .options import Options
from .workbook_archive import Archive, Cell, cell_name, child, descendants, formula_cells, unreadable

MAX_ROWS = 2**20
"""Excel's own limit."""
MAX_CELLS = 50_000_000
FREE_BLANKS = 2_000_000
MAX_BLANKS_PER_VALUE = 100

_HAS_FORMULA = re.compile(rb"[<:]f[\s/>]")


@dataclass(frozen=True, eq=False)
class Sheet:
    """The sheet that holds the table."""

    archive: Archive
    title: str
    rows: dict[int, list[Any]]
    """The values of each row that has any, by its number."""
    lines: list[int]
    """The numbers of the rows of data."""
    roles: Roles


def read_workbook(path: Path, options: Options, wanted: Wanted) -> FileTable:
    import pandas

    sheet = read_sheet(path, options, wanted)
    cells = pandas.DataFrame([sheet.rows[line] for line in sheet.lines], dtype=object)
    return sheet.roles.table(str(path), cells, sheet.lines)


def read_sheet(path: Path, options: Options, wanted: Wanted) -> Sheet:
    openpyxl = library("openpyxl", "excel", path)
    archive = Archive(path)
    # openpyxl warns of styles and extensions, none of which holds a value.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            first = next(sheet for sheet in sheets if sheet.sheet_state == "visible")
            rows = _rows(first, path)
        except (PastLimit, MemoryError):
            raise
        except Exception as error:  # A damaged file fails in zipfile, in an XML parser or in openpyxl.
            raise unreadable(path, error) from None
    uncomputed = [cell for cell in _uncomputed(archive, first.title) if cell.row > options.skip_lines]
    try:
        lines, roles = _lines_and_roles(rows, options, wanted, path)
    except ValueError as error:
        if uncomputed:
            raise _no_value(path, uncomputed[0]) from None
        if len(sheets) == 1:
            raise
        raise ValueError(f"{error}. Only the first sheet, {first.title!r}, is read") from None
    # A column with no name and only such formulas would pass for a gap between the others.
    unnamed = {at for at, name in enumerate(roles.names) if name == f"column{at + 1}"}
    features = {*roles.features, *(at for at in unnamed if roles.names[at] not in options.ignore)}
    used = {
        *(roles.features if wanted.features else features),
        *roles.labels,
        roles.id,
        roles.group,
        roles.annotator,
    }
    for cell in uncomputed:
        if cell.column - 1 in used or (cell.row < lines[0] and options.has_header):
            is_feature = cell.row in lines and cell.column - 1 in features
            raise _no_value(path, cell, roles.names[cell.column - 1] if is_feature else None)
    return Sheet(archive, first.title, rows, lines, roles)


def _rows(sheet: Any, path: Path) -> dict[int, list[Any]]:
    """Read the rows, and check their sizes before padding them: a few bytes can fill the far corner."""
    sheet.reset_dimensions()  # Some programs state them wrongly.
    rows, n_cells, n_values = {}, 0, 0
    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if not row and line <= MAX_ROWS:
            continue
        require_count(line, MAX_ROWS, "rows in a sheet", path)
        require_count(n_cells := n_cells + len(row), MAX_CELLS, "cells in a sheet", path, "save it as CSV")
        if filled := len(row) - row.count(None):
            ends = compress(range(len(row), 0, -1), map(is_not, reversed(row), repeat(None)))
            rows[line], n_values = list(row[: next(ends)]), n_values + filled
            _require_filled(len(rows) * len(rows[line]), n_values, path)
    width = max(map(len, rows.values()), default=0)
    _require_filled(len(rows) * width, n_values, path)
    for row in rows.values():
        row += [None] * (width - len(row))
    return rows


def _require_filled(n_cells: int, n_values: int, path: Path) -> None:
    if n_cells - n_values > max(FREE_BLANKS, MAX_BLANKS_PER_VALUE * n_values):
        limit = f"{FREE_BLANKS:,} blank cells, or {MAX_BLANKS_PER_VALUE} for each value"
        raise past_limit(path, limit, "look for a stray cell far to the right, or save it as CSV")


def _uncomputed(archive: Archive, title: str) -> list[Cell]:
    """Find the formulas saved with no value. Libraries write none, or 0 with a request to compute."""
    part = archive.sheets[title]
    if not _HAS_FORMULA.search(archive.content(part)):
        return []
    cells = [cell for cell, _ in formula_cells(archive.xml(part))]
    values = [child(cell.element, "v") for cell in cells]
    settings = descendants(archive.xml(archive.book), "calcPr")
    asks_to_compute = any(entry.get("fullCalcOnLoad") in ("1", "true") for entry in settings)
    if asks_to_compute and all(value is not None and value.text == "0" for value in values):
        return cells
    return [
        cell
        for cell, value in zip(cells, values, strict=True)
        if child(cell.element, "is") is None
        and (value is None or not (value.text or cell.element.get("t") == "str"))
    ]


def _no_value(path: Path, cell: Cell, column: str | None = None) -> ValueError:
    return ValueError(
        f"{path}, cell {cell_name(cell.row, cell.column)}: the formula was saved without its value; open the "
        "workbook in a spreadsheet program, recalculate it and save it"
        + ("" if column is None else f", or leave the column out with {option('ignore', column)}")
    )


def _lines_and_roles(
    rows: dict[int, list[Any]], options: Options, wanted: Wanted, path: Path
) -> tuple[list[int], Roles]:
    import pandas

    texts = {line: ["" if cell is None else str(cell) for cell in row] for line, row in rows.items()}
    filled = [line for line in texts if line > options.skip_lines and any(map(str.strip, texts[line]))]
    if not (lines := filled[options.has_header :]):
        raise ValueError(f"{path} has no rows of data")
    top, frame = filled[0], pandas.DataFrame([texts[line] for line in lines], dtype=object)
    spans = np.column_stack([lines, lines])
    return lines, roles_in(str(path), texts[top], [top, top], frame, spans, options, wanted)
