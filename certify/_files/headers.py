"""Checking the first row of delimited text or of a sheet, which may be a header, a title or a row of data."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from certify._core.arrays import Mask
from certify._core.columns import NO_VALUE, UnknownColumn
from certify._core.options import option
from certify._core.wording import counted

from .columns import Roles, Wanted, assign_roles
from .numbers import is_number, is_quantity
from .options import Options

_ROWS_SAMPLED = 30


def roles_in(
    source: str, first: list[str], span: list[int], texts: Any, spans: Any, options: Options, wanted: Wanted
) -> Roles:
    """Find what each column is for, and refuse a first row that does not suit the rows of data, `texts`."""
    if texts.empty:
        raise ValueError(f"{source} has no rows of data")
    rows = [[cell.strip() for cell in row] for row in texts[:_ROWS_SAMPLED].to_numpy().tolist()]
    width = 1 + max(at for row in (first, *rows) for at, cell in enumerate(row[: len(first)]) if cell.strip())
    if options.names and not width <= len(options.names) <= len(first):
        raise ragged_row(source, span[0], width, f"{counted(len(options.names), 'name')} were given")
    header = list(options.names) or [cell.strip() if options.has_header else "" for cell in first[:width]]
    names = list(filter(None, header))  # pandas calls the columns of an array 0, 1, 2 and so on.
    if options.has_header and all(map(is_number, names)) and names != [*map(str, range(len(names)))]:
        raise _no_names(source)
    try:
        roles = assign_roles(header, options, wanted, source)
    except ValueError as error:
        if not options.has_header or (len({*header}) == width and not isinstance(error, UnknownColumn)):
            raise
        if any(name == cell != "" for row in rows[1:] for name, cell in zip(header, row, strict=False)):
            raise _no_names(source) from None
        advice = f"if it is a row of data, use {option('no_header')}, and {past_title(span[1])}"
        error.args = (f"{error}. Those come from line {span[0]}; {advice}",)
        raise
    is_even = rows_equal(texts.iloc[:, len(header) :], repeat("")) & (len(rows[0]) >= len(header))
    if not is_even.all():
        raise ragged_row(source, spans[is_even.argmin(), 0], len(rows[0]), f"the table has {width} columns")
    if (is_header := rows_equal(texts, header)).any():
        raise ValueError(
            f"{source}, line {spans[is_header.argmax(), 0]} repeats the names of the columns; remove it or, "
            f"if the first line is a row of data, use {option('no_header')}"
        )
    if options.has_header and _starts_with_names(rows, roles):
        start, end = spans[0].tolist()
        raise ValueError(
            f"{source}, line {start} has no number, though numbers follow. Correct it or, if it is a "
            f"second header, use {option('skip_lines', start - 1)} to take the names from it, or "
            f"{option('skip_lines', end)} with {option('names', ','.join(header)):.200}"
        )
    is_data = any(is_number(header[at]) or header[at].count(" ") > 2 for at in roles.features)
    if is_data and roles.label is not None and rows_equal(texts[[roles.label]], [header[roles.label]]).any():
        raise _no_names(source)
    # A column with neither a name nor a value is only a gap between others.
    kept = [at for at in roles.features if header[at] or not rows_equal(texts[[at]], [""]).all()]
    return replace(roles, features=kept) if kept and not wanted.features else roles


def rows_equal(texts: Any, cells: Iterable[str]) -> Mask:
    """Mark the rows of a DataFrame that start with these cells, space aside."""
    is_equal = np.ones(len(texts), bool)
    for at, cell in zip(texts, cells, strict=False):
        if is_equal.any():
            is_equal[is_equal] = (texts[at][is_equal].str.strip() == cell).to_numpy(bool)
    return is_equal


def ragged_row(source: str, line: int, n_cells: int, expected: str) -> ValueError:
    return ValueError(
        f"{source}, line {line}: the row has {counted(n_cells, 'cell')}, but {expected}; look for a missing "
        f"cell, or a delimiter in an unquoted cell. For another quote mark, use {option('quote', chr(39))}"
    )


def past_title(line: int) -> str:
    return f"if the table starts lower down, pass over the lines above it, as in {option('skip_lines', line)}"


def _starts_with_names(rows: list[list[str]], roles: Roles) -> bool:
    """Whether the first row has no number and, above a column of numbers, either a word or no label."""
    lacks_label = roles.label is not None and not rows[0][roles.label]
    columns = ([row[at].lower() for row in rows] for at in roles.features if at not in roles.categories)
    return not any(map(is_quantity, rows[0])) and any(
        (lacks_label or top not in NO_VALUE)
        and sum(map(is_number, below)) == sum(cell not in NO_VALUE for cell in below) > 1
        for top, *below in columns
    )


def _no_names(source: str) -> ValueError:
    return ValueError(
        f"{source} starts with a row of data, not with column names; use {option('no_header')}, which names "
        f"the columns column1, column2 and so on, or name them, as in {option('names', 'a,b,c')}"
    )
