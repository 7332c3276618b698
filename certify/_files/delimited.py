"""CSV and TSV files."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from certify._core.wording import counted

from .columns import Roles, Table, UnknownColumn, Wanted, assign_roles
from .numbers import NumberReader, is_number, narrowed
from .options import Options, option
from .text import Record, TextFile, past_title

_CELLS_PER_PIECE = 2**17
_RECORDS_SAMPLED = 30


def read_delimited(path: Path, options: Options, wanted: Wanted) -> Table:
    file = TextFile.read(path, options)
    n_header = 0 if options.no_header else 1
    sample = list(islice(file.records(), _RECORDS_SAMPLED))
    if len(sample) <= n_header:
        raise ValueError(f"{file.source} has no rows of data")
    names = _column_names(sample, options.no_header)
    positions, titles = list(names), list(names.values())
    roles = _roles(file, sample[0], titles, wanted)
    numbers = NumberReader(file.source, file.delimiter(), options.decimal)
    pieces, lines = [], []
    texts: dict[int, list[str]] = {index: [] for index in (roles.label, roles.id) if index is not None}
    records = islice(file.records(), n_header, None)
    for piece_lines, cells in _pieces(records, positions, file.source):
        columns = [numbers.read(cells[index], piece_lines, titles[index]) for index in roles.features]
        pieces.append(narrowed(np.column_stack(columns)))
        lines += piece_lines
        for index, column in texts.items():
            column += map(str.strip, cells[index])
    numbers.finish()
    labels, ids = (None if at is None else np.array(texts[at], object) for at in (roles.label, roles.id))
    if not options.no_header and roles.label is not None:
        _refuse_data_as_header(titles, roles, texts[roles.label], file.source)
    return Table(
        file.source,
        np.concatenate(pieces),
        labels,
        ids,
        tuple(titles[index] for index in roles.features),
        None if roles.label is None else titles[roles.label],
        lines,
    )


def _column_names(sample: list[Record], no_header: bool) -> dict[int, str]:
    """By position, less the columns that have neither a name nor values."""
    header = [""] * len(sample[0].cells) if no_header else [cell.strip() for cell in sample[0].cells]
    filled = {at for record in sample for at, cell in enumerate(record.cells) if cell.strip()}
    return {at: name or f"column{at + 1}" for at, name in enumerate(header) if at in filled}


def _roles(file: TextFile, header: Record, names: list[str], wanted: Wanted) -> Roles:
    if "\0" in "".join(header.cells):
        raise ValueError(
            f"{file.source}, line {header.line}: zero bytes are not {file.options.encoding} text; name the "
            f"file's encoding, such as {option('encoding', 'utf-16-le')}"
        )
    if not file.options.no_header and _is_all_numbers(header):
        raise ValueError(_no_names(file.source))
    try:
        return assign_roles(names, file.options, wanted, file.source)
    except UnknownColumn as error:
        if file.options.no_header:
            raise
        if any(map(is_number, header.cells)):
            advice = f"If line {header.line} is a row of data, use {option('no_header')}"
        else:
            advice = f"Those come from line {header.line}; {past_title(header.last_line)}"
        raise ValueError(f"{error}. {advice}") from None


def _pieces(
    records: Iterator[Record], positions: list[int], source: str
) -> Iterator[tuple[list[int], list[tuple[str, ...]]]]:
    """Line numbers and columns of cells, for some rows at a time."""
    width = positions[-1] + 1
    while piece := list(islice(records, max(1, _CELLS_PER_PIECE // width))):
        for cells, line, _ in piece:
            if len(cells) < width or any(map(str.strip, cells[width:])):
                raise ValueError(
                    f"{source}, line {line}: the row has {counted(len(cells), 'cell')}, but the table has "
                    f"{width} columns; look for a missing cell, or a delimiter inside a cell with no quotes"
                )
        columns = list(zip(*(record.cells for record in piece), strict=False))
        for at in set(range(width)).difference(positions):
            for record in piece:
                if record.cells[at].strip():
                    raise ValueError(f"{source}, line {record.line}: cell {at + 1} is in no named column")
        yield [record.line for record in piece], [columns[at] for at in positions]


def _refuse_data_as_header(names: list[str], roles: Roles, labels: list[str], source: str) -> None:
    assert roles.label is not None
    if names[roles.label] in labels and all(is_number(names[index]) for index in roles.features):
        raise ValueError(_no_names(source))


def _is_all_numbers(header: Record) -> bool:
    """Except 0, 1, 2 and so on, which is what pandas calls the columns of an array."""
    names = list(filter(None, map(str.strip, header.cells)))
    return all(map(is_number, names)) and names != [str(index) for index in range(len(names))]


def _no_names(source: str) -> str:
    return (
        f"{source} starts with numbers, not with column names; use {option('no_header')}, "
        "which names the columns column1, column2 and so on"
    )
