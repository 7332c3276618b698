"""The header and the rows of a grid of cells: delimited text, or a sheet of a workbook."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from certify._core.columns import UnknownColumn
from certify._core.options import option
from certify._core.wording import counted

from .columns import Roles, Table, Wanted, assign_roles
from .limits import require_columns
from .numbers import NO_VALUE, is_number, is_quantity
from .options import Options
from .text import Span

Record = tuple[list[str], Span]
"""The cells of a row that has something in it."""

RECORDS_SAMPLED = 30


@dataclass(frozen=True)
class Grid:
    source: str
    header: list[str]
    """Blank where a column has no name."""
    roles: Roles
    spans: Any
    """The span of each row of data."""

    def checked(self, records: Iterable[Record]) -> list[Span]:
        width, spans = len(self.header), []
        for cells, span in records:
            if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
                raise ValueError(
                    f"{self.source}, line {span[0]}: the row has {counted(len(cells), 'cell')}, but the "
                    f"table has {width} columns; look for a missing cell, or a delimiter inside a cell with "
                    f"no quotes. For another quote mark, use {option('quote', chr(39))}"
                )
            if list(map(str.strip, cells[:width])) == self.header:
                raise ValueError(
                    f"{self.source}, line {span[0]} repeats the names of the columns; remove it or, if the "
                    f"first line is a row of data, use {option('no_header')}"
                )
            spans.append(span)
        return spans

    def table(self, cells: Any, wanted: Wanted, usual_mark: str = ".") -> Table:
        """A column with neither a name nor a value is only a gap between others."""
        kept = [
            at for at in self.roles.features if self.header[at] or wanted.features or not _is_blank(cells[at])
        ]
        roles = replace(self.roles, features=kept or self.roles.features)
        table = roles.table(self.source, cells, np.asarray(self.spans)[:, 0], usual_mark)
        is_data = any(is_number(self.header[at]) or self.header[at].count(" ") > 2 for at in kept)
        if is_data and table.labels is not None and table.label_name in table.labels:
            raise _no_names(self.source)
        return table


def grid_of(
    records: Iterator[Record], options: Options, wanted: Wanted, source: str, may_name_rows: bool = False
) -> Grid:
    sample = list(islice(records, RECORDS_SAMPLED))
    if len(sample) <= options.has_header:
        raise ValueError(f"{source} has no rows of data")
    (first, span), rows = sample[0], [cells for cells, _ in sample[options.has_header :]]
    # R's write.table puts a name before each row, and none above those.
    is_longer = all(len(row) == len(first) + 1 for row in rows) and any(row[-1].strip() for row in rows)
    if may_name_rows and is_longer and len({row[0] for row in rows}) == len(rows) > 1:
        first = ["", *first]
    width = 1 + max(at for row in (first, *rows) for at, cell in enumerate(row[: len(first)]) if cell.strip())
    if options.names and not width <= len(options.names) <= len(first):
        raise ValueError(
            f"{source}, line {span[0]}: the row has {counted(width, 'cell')}, but "
            f"{counted(len(options.names), 'name')} were given"
        )
    header = [cell.strip() for cell in first[:width]] if options.has_header else [""] * width
    header = list(options.names) or header
    require_columns(width, source)
    if options.has_header and _is_all_numbers(header):
        raise _no_names(source)
    try:
        grid = Grid(source, header, assign_roles(header, options, wanted, source), [])
    except ValueError as error:
        if not options.has_header or (len({*header}) == width and not isinstance(error, UnknownColumn)):
            raise
        pairs = (pair for row in rows[1:] if len(row) == width for pair in zip(header, row, strict=True))
        if any(name == cell != "" for name, cell in pairs) and len(rows[0]) == width:
            raise _no_names(source) from None
        advice = f"if it is a row of data, use {option('no_header')}, and {past_title(span[1])}"
        raise ValueError(f"{error}. Those come from line {span[0]}; {advice}") from None
    if options.has_header and _starts_with_names(rows, grid.roles):
        first_line, last_line = sample[1][1]
        raise ValueError(
            f"{source}, line {first_line} has no number, though numbers follow. Correct it or, if it is a "
            f"second header, use {option('skip_lines', first_line - 1)} to take the names from it, or "
            f"{option('skip_lines', last_line)} with {option('names', ','.join(header)):.200}"
        )
    return replace(grid, spans=grid.checked(chain(sample[options.has_header :], records)))


def past_title(line: int) -> str:
    return f"if the table starts lower down, pass over the lines above it, as in {option('skip_lines', line)}"


def _starts_with_names(rows: list[list[str]], roles: Roles) -> bool:
    """Whether the first row has no number and, above a column of numbers, either a word or no label."""
    if any(is_quantity(cell.strip()) for cell in rows[0]):
        return False
    columns = [[cell.strip().lower() for cell in column] for column in zip_longest(*rows, fillvalue="")]
    return any(
        (top not in NO_VALUE or (roles.label is not None and not columns[roles.label][0]))
        and sum(map(is_number, below)) == sum(cell not in NO_VALUE for cell in below) > 1
        for top, *below in (columns[at] for at in roles.typed if max(at, roles.label or 0) < len(columns))
    )


def _is_blank(column: Any) -> bool:
    return not any(str(cell).strip() for cell in column.dropna())


def _is_all_numbers(header: Sequence[str]) -> bool:
    """Except 0, 1, 2 and so on, which is what pandas calls the columns of an array."""
    names = list(filter(None, header))
    return all(map(is_number, names)) and names != [str(index) for index in range(len(names))]


def _no_names(source: str) -> ValueError:
    return ValueError(
        f"{source} starts with a row of data, not with column names; use {option('no_header')}, which names "
        f"the columns column1, column2 and so on, or name them, as in {option('names', 'a,b,c')}"
    )
