"""Text with a delimiter between cells. Python's csv checks the rows, since pandas would pad a short one."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any

from certify._core.options import option
from certify._core.rows import EXACT_IN_FLOAT64

from .columns import Table, Wanted
from .grids import Grid, Record, grid_of, past_title
from .options import Options
from .text import TextFile

# Commas come last, since they also stand inside the names and numbers of the other two kinds of file.
_DELIMITERS = "\t;,"
_LETTERS_SNIFFED = 4096
_SAVETXT_MARK = "# "


def read_delimited(file: TextFile, options: Options, wanted: Wanted) -> Table:
    import pandas

    grid, delimiter = delimited_grid(file, options, wanted)
    rows = "".join(map(file.verbatim, grid.spans))
    content = (rows.replace("\t", " ") if delimiter == " " else rows).encode()
    usual_mark = "," if delimiter == ";" else "."
    # Before version 3.1, pandas rounds floats correctly only on request.
    is_old = tuple(map(int, pandas.__version__.split(".")[:2])) < (3, 1)
    exactly = {"float_precision": "round_trip"} if is_old and delimiter.isascii() else {}

    def read(places: list[int], as_text: list[int]) -> dict[int, Any]:
        with warnings.catch_warnings(action="ignore", category=pandas.errors.DtypeWarning):
            frame = pandas.read_csv(
                io.BytesIO(content) if delimiter.isascii() else io.StringIO(rows, newline=""),
                engine="c" if delimiter.isascii() else "python",
                sep=delimiter,
                header=None,
                usecols=places,
                dtype=dict.fromkeys(as_text, object),
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values={at: [""] for at in set(places).difference(as_text)},
                decimal=options.decimal or usual_mark,
                **exactly,
            )
        return dict(frame.items())

    roles = grid.roles
    places = sorted({*roles.features, *roles.naming})
    spelt = [
        at for at, name in zip(roles.features, wanted.features or (), strict=False) if name in wanted.as_text
    ]
    cells = read(places, [*roles.naming, *roles.categories, *spelt] if delimiter.isascii() else places)
    if doubtful := [at for at in places if not _is_faithful(cells[at])]:
        cells |= read(doubtful, doubtful)
    return grid.table(cells, wanted, usual_mark)


def delimited_grid(file: TextFile, options: Options, wanted: Wanted) -> tuple[Grid, str]:
    """The grid and its delimiter. A space stands for any run of spaces and tabs."""
    filled = ((number, line) for number, line in enumerate(file.lines, 1) if line.strip())
    start = list(islice((item for item in filled if item[0] > options.skip_lines), 2))
    if not start:
        raise ValueError(f"{file.source} has no rows of data")
    (number, first), (_, second) = start[0], start[-1]
    # numpy.savetxt marks its header, and divides it as the user wrote it, whatever divides the rows.
    is_savetxt = first.startswith(_SAVETXT_MARK) and re.fullmatch(r"([-+\d.e\s,;]|nan)+", second)
    delimiter = options.delimiter or _sniffed(second if is_savetxt else first)
    is_libsvm = re.match(r"\S+ +(qid|\d+):[-\d.e]+( \d+:|\s*$)", first) and options.has_header
    is_spaced = len(first.split()) > 1 and "|" not in first and not is_libsvm
    is_one_name = first.strip().strip('"') in (wanted.features or ()) or re.fullmatch(
        r"[^\s|]+", first.strip()
    )
    if delimiter is None and is_one_name and not wanted.labels:  # Rows with no label may have one column.
        delimiter = ","
    if delimiter is None and not (is_spaced or is_savetxt):
        raise ValueError(
            f"{file.source}, line {number}: no comma, semicolon or tab divides this line; "
            f"{past_title(number)}, or name what divides the cells, such as {option('delimiter', '|')}"
            + (". For the libsvm format, end the file's name in .libsvm" if is_libsvm else "")
        )
    delimiter = delimiter or " "
    if not is_savetxt:
        return grid_of(_records(file, delimiter, options.skip_lines), options, wanted, file.source), delimiter

    def records() -> Iterator[Record]:
        names = first.removeprefix(_SAVETXT_MARK)
        divider = delimiter if delimiter != " " and delimiter in names else _sniffed(names) or " "
        if options.has_header:
            yield next(csv.reader([names], delimiter=divider, skipinitialspace=True)), (number, number)
        yield from _records(file, delimiter, number)

    return grid_of(records(), options, wanted, file.source), delimiter


def cell_span(row: str, position: int, delimiter: str, quotes: str = '"') -> tuple[int, int]:
    """Where a cell stands in a row as written, less the space around it. ARFF also quotes with '."""
    space, ends = (r"[ \t]*", r" \t") if delimiter == " " else (" *", re.escape(delimiter))
    inside = "[^{0}]|{0}{0}" if quotes == '"' else r"[^{0}\\]|\\."
    quoted = "|".join(f"{quote}(?:{inside.format(quote)})*{quote}" for quote in quotes)
    cell = re.compile(rf"{space}({quoted}|[^{ends}\r\n]*)[^{ends}\r\n]*[{ends}]?")
    start, end = next(islice(cell.finditer(row), position, None)).span(1)
    return start, start + len(row[start:end].rstrip())


def _records(file: TextFile, delimiter: str, skipped: int) -> Iterator[Record]:
    lines: Iterator[str] = islice(file.lines, skipped, None)
    if delimiter == " ":
        lines = (line.replace("\t", " ") for line in lines)
    # Were it not strict, two stray quotes would take the rows between them for one cell.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    first = skipped + 1
    try:
        for cells in reader:
            last = skipped + reader.line_num
            if any(map(str.strip, cells)):
                yield cells, (first, last)
            first = last + 1
    except csv.Error as error:
        fault = f"a quote is left open, or has text after it ({error})"
        if "field limit" in str(error):
            fault = f"a cell is longer than {csv.field_size_limit():,} characters, or a quote is left open"
        raise ValueError(f"{file.source}, line {first}: {fault}") from None


def _sniffed(line: str) -> str | None:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(line.rstrip("\r\n")[:_LETTERS_SNIFFED], _DELIMITERS).delimiter
    except csv.Error:
        return None


def _is_faithful(column: Any) -> bool:
    """Whether pandas lost nothing. It types each stretch of a column by itself, and rounds long integers."""
    import pandas

    if column.dtype.kind == "f":
        return not (abs(column.to_numpy()) >= EXACT_IN_FLOAT64).any()
    return column.dtype.kind in "ib" or pandas.api.types.infer_dtype(column) == "string"
