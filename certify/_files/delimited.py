"""CSV and TSV files."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from .columns import Roles, Table, Wanted, assign_roles
from .numbers import NumberReader, is_number, narrowed
from .options import Options, option
from .text import Record, TextFile, usual_count

_CELLS_PER_PIECE = 2**17


def read_delimited(path: Path, options: Options, wanted: Wanted) -> Table:
    file = TextFile.read(path, options)
    delimiter = options.delimiter or file.delimiter()
    names = _column_names(file, delimiter, options)
    roles = assign_roles(list(names.values()), options, wanted, file.source)
    positions, titles = list(names), list(names.values())
    numbers = NumberReader(file.source, delimiter, options.decimal)
    pieces, lines = [], []
    texts: dict[int, list[str]] = {index: [] for index in (roles.label, roles.id) if index is not None}
    records = islice(file.records(delimiter), 0 if options.no_header else 1, None)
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


def _column_names(file: TextFile, delimiter: str, options: Options) -> dict[int, str]:
    """By position, less the columns that have neither a name nor values."""
    sample = file.sample(delimiter)
    if len(sample) < (1 if options.no_header else 2):
        raise ValueError(f"{file.source} has no rows of data")
    usual = usual_count([_n_filled(record) for record in sample[-max(1, len(sample) // 2) :]])
    if usual == 1 and options.delimiter is None:
        raise ValueError(
            f"{file.source} has a single column; if its cells are not divided by commas, semicolons or "
            f"tabs, say by what, such as {option('delimiter', '|')}"
        )
    # A header may leave one column, the index, without a name.
    start = next(record for record in sample if _n_filled(record) >= min(usual, max(2, usual - 1)))
    if not options.no_header:
        start = _header_among(sample, start)
    if start is not sample[0]:
        raise ValueError(
            f"{file.source}, line {sample[0].line}: this looks like a title, and the table seems to start "
            f"on line {start.line}; if so, use {option('skip_lines', start.line - 1)}"
        )
    header = [] if options.no_header else [cell.strip() for cell in start.cells]
    if header and all(map(is_number, filter(None, header))) and not _counts_up(header):
        raise ValueError(_no_names(file.source))
    filled = {at for record in sample for at, cell in enumerate(record.cells) if cell.strip()}
    if header:
        filled = {at for at, name in enumerate(header) if name or at in filled}
    return {at: (header[at] if header else "") or f"column{at + 1}" for at in sorted(filled)}


def _header_among(sample: list[Record], first_wide: Record) -> Record:
    """Above a narrow table, a line such as "Exported,Monday" is as wide as the header: take the lower."""
    following = sample[sample.index(first_wide) + 1 :]
    for record in following:
        if any(map(is_number, record.cells)):
            break
        if _n_filled(record) > _n_filled(first_wide) + (not first_wide.cells[0].strip()):
            return record
    return first_wide


def _pieces(
    records: Iterator[Record], positions: list[int], source: str
) -> Iterator[tuple[list[int], list[tuple[str, ...]]]]:
    """Line numbers and columns of cells, for some rows at a time."""
    width = positions[-1] + 1
    while piece := list(islice(records, max(1, _CELLS_PER_PIECE // width))):
        for cells, line, _ in piece:
            if len(cells) < width or any(map(str.strip, cells[width:])):
                raise ValueError(
                    f"{source}, line {line}: the row has {len(cells)} cells, but the table has {width} "
                    "columns; look for a missing cell, an open quote, or a comma inside an unquoted cell"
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


def _n_filled(record: Record) -> int:
    return sum(map(bool, map(str.strip, record.cells)))


def _counts_up(header: list[str]) -> bool:
    """pandas names the columns of an array 0, 1, 2 and so on."""
    names = list(filter(None, header))
    return names == [str(index) for index in range(len(names))]


def _no_names(source: str) -> str:
    return (
        f"{source} starts with numbers, not with column names; use {option('no_header')}, "
        "which names the columns column1, column2 and so on"
    )
