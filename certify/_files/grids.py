"""The header and the rows of a grid of cells: delimited text, or a sheet of a workbook."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from certify._core.options import option
from certify._core.wording import counted
from certify._inputs import UnknownColumn

from .columns import Roles, Table, Wanted, assign_roles
from .numbers import is_number
from .options import Options
from .text import Span

Record = tuple[list[str], Span]
"""The cells of a row that has something in it."""

_RECORDS_SAMPLED = 30


@dataclass(frozen=True)
class Grid:
    source: str
    header: list[str]
    """Blank where a column has no name."""
    roles: Roles
    spans: list[Span]
    """Of the rows of data."""

    def table(self, cells: Any, wanted: Wanted, usual_mark: str = ".") -> Table:
        """A column with neither a name nor a value is only a gap between others."""
        kept = [
            at for at in self.roles.features if self.header[at] or wanted.features or not _is_blank(cells[at])
        ]
        roles = replace(self.roles, features=kept or self.roles.features)
        table = roles.table(self.source, cells, [first for first, _ in self.spans], usual_mark)
        is_a_label = table.labels is not None and table.label_name in table.labels
        if is_a_label and any(is_number(self.header[at]) for at in kept):
            raise _no_names(self.source)
        return table


def grid_of(records: Iterator[Record], options: Options, wanted: Wanted, source: str) -> Grid:
    sample = list(islice(records, _RECORDS_SAMPLED))
    if len(sample) <= options.has_header:
        raise ValueError(f"{source} has no rows of data")
    first_cells, first_span = sample[0]
    width = 1 + max(
        at for cells, _ in sample for at, cell in enumerate(cells[: len(first_cells)]) if cell.strip()
    )
    if options.names and not width <= len(options.names) <= len(first_cells):
        raise ValueError(
            f"{source}, line {first_span[0]}: the row has {counted(width, 'cell')}, but "
            f"{counted(len(options.names), 'name')} were given"
        )
    header = [cell.strip() for cell in first_cells[:width]] if options.has_header else [""] * width
    header = list(options.names) or header
    roles, width, spans = _roles(header, first_span, options, wanted, source), len(header), []
    for cells, span in chain(sample[options.has_header :], records):
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            raise ValueError(
                f"{source}, line {span[0]}: the row has {counted(len(cells), 'cell')}, but the table has "
                f"{width} columns; look for a missing cell, or a delimiter inside a cell with no quotes"
            )
        if cells == header or (cells == first_cells and options.has_header):
            raise ValueError(
                f"{source}, line {span[0]} repeats the names of the columns; remove it or, if the first line "
                f"is a row of data, use {option('no_header')}"
            )
        spans.append(span)
    return Grid(source, header, roles, spans)


def past_title(line: int) -> str:
    return f"if the table starts lower down, pass over the lines above it, as in {option('skip_lines', line)}"


def _roles(header: list[str], span: Span, options: Options, wanted: Wanted, source: str) -> Roles:
    if options.has_header and _is_all_numbers(header):
        raise _no_names(source)
    try:
        return assign_roles(header, options, wanted, source)
    except UnknownColumn as error:
        if not options.has_header:
            raise
        if any(map(is_number, header)):
            advice = f"If line {span[0]} is a row of data, use {option('no_header')}"
        else:
            advice = f"Those come from line {span[0]}; {past_title(span[1])}"
        raise ValueError(f"{error}. {advice}") from None


def _is_blank(column: Any) -> bool:
    return not any(str(cell).strip() for cell in column.dropna())


def _is_all_numbers(header: Sequence[str]) -> bool:
    """Except 0, 1, 2 and so on, which is what pandas calls the columns of an array."""
    names = list(filter(None, header))
    return all(map(is_number, names)) and names != [str(index) for index in range(len(names))]


def _no_names(source: str) -> ValueError:
    return ValueError(
        f"{source} starts with numbers, not with column names; use {option('no_header')}, which names the "
        f"columns column1, column2 and so on, or name them, as in {option('names', 'a,b,c')}"
    )
