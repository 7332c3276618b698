"""Text with a delimiter between cells. pandas reads it once, and what pandas lets pass is refused here."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from certify._core.options import option
from certify._core.rows import EXACT_IN_FLOAT64

from .columns import Table, Wanted
from .grids import RECORDS_SAMPLED, Grid, Record, grid_of, past_title
from .limits import require_cells, require_columns
from .numbers import MISSING_SPELLINGS, is_number
from .options import Options
from .text import TextFile

_LONGEST_CELL = 131_072
# One such cell makes pandas keep the whole column as text, which is faster than asking it to.
_WORD = re.compile(r"(?!true|false|inf|nan)[a-z].*", re.IGNORECASE)
# In a pattern, D stands for the delimiter and Q for the quote mark. `marks` is a string of those two.
_INSIDE, _CLOSING = r"Q[^Q]*+(?:QQ[^Q]*+)*", r"Q *(?![^D\r\n])"
CELL = rf" *+({_INSIDE}Q|(?!Q)[^D\r\n]*+)"
# After quoted cells on one line, and quotes inside cells: any other quoted cell, and the space before it.
_ODD_QUOTE = (
    rf"(?:[^Q]*+(?:(?<![^D\r\n])Q[^Q\r\n]*+(?:QQ[^Q\r\n]*+)*{_CLOSING}|(?<=[^D\r\n ])Q)){{0,999}}"
    rf"(?:(?:[^Q]*+(?<![^D\r\n])|(?:[^Q]*[D\r\n]|(?<![^\r\n]))( ++))({_INSIDE})({_CLOSING})?|[^Q]*+Q?)"
)


def read_delimited(file: TextFile, options: Options, wanted: Wanted) -> Table:
    grid, cells, marks = parsed(file, options, wanted)
    table = grid.table(cells, wanted, "," if marks[0] == ";" else ".")
    if options.quote is None:
        _require_no_swallowed_rows(file, grid, table, marks[0])
    return table


def parsed(file: TextFile, options: Options, wanted: Wanted) -> tuple[Grid, dict[int, Any], str]:
    """The grid, a Series for each column, and the marks. A space divides as any run of spaces and tabs."""
    import pandas

    line, header, own_marks = _top(file, options, wanted)
    if (marks := own_marks)[0] == " ":  # pandas would take a space after a lone CR for a cell.
        file = replace(file, content=re.sub(rb"\r(?!\n)", b"\n", file.content.replace(b"\t", b" ")))
    elif not marks[0].isascii():  # pandas divides only at a byte.
        divider, marks = pattern(rf"(?<![^D\r\n])( *{_INSIDE}Q)|D", marks), "\x1f" + marks[1]
        text = re.sub(divider, lambda found: found[1] or marks[0], file.content.decode())
        file = replace(file, content=text.encode())
    require_columns(file.verbatim((line, line)).count(marks[0]), file.source)
    rows, is_spaced = _rows(file, line, marks)

    def records(places: Iterable[int]) -> Iterator[Record]:
        for span in (rows[at].tolist() for at in places):
            if max(map(len, cells := cells_of(file.verbatim(span), marks))) > _LONGEST_CELL:
                raise ValueError(f"{file.source}, line {span[0]}: a cell is longer than 131,072 characters")
            if any(map(str.strip, cells)):
                yield cells, span

    sample = header + list(islice(records(range(len(rows))), RECORDS_SAMPLED))
    # Among commas, a further cell may be half of a decimal. R quotes the names of rows, or counts them.
    is_like_r = marks[0] != "," or file.verbatim(rows[:2][-1]).startswith((marks[1], "1,"))
    grid = grid_of(iter(sample), options, wanted, file.source, may_name_rows=is_like_r)
    rows, last = rows[np.searchsorted(rows[:, 0], grid.spans[0][0]) :], len(grid.header) - 1
    begins, ends = file.starts[rows[:, 0] - 1], file.starts[rows[:, 1]]
    columns = range(max(len(cells) for cells, _ in sample) + 1)
    require_cells(len(rows) * len(columns), len(file.content), file.source)
    numeric = {
        at for at in grid.roles.typed if any(is_number(row[at]) for row, _ in sample[options.has_header :])
    }
    spelt = {*grid.roles.naming, *grid.roles.features} - grid.roles.typed
    (stream := io.BytesIO(file.content)).seek(begins[0])
    try:
        frame = pandas.read_csv(
            stream,
            sep=marks[0],
            names=columns,
            quotechar=marks[1],
            quoting=3 if options.quote == "none" else 0,
            skipinitialspace=is_spaced,
            skip_blank_lines=False,
            low_memory=False,
            dtype={at: object for at in spelt if not _WORD.fullmatch(sample[-1][0][at])},
            keep_default_na=False,
            na_values={at: MISSING_SPELLINGS if at in numeric else ["", " "] for at in columns},
            decimal=options.decimal or ("," if marks[0] == ";" else "."),
            # Before version 3.1, pandas rounds floats correctly only on request.
            **({"float_precision": "round_trip"} if re.match(r"2\.|3\.0", pandas.__version__) else {}),
        )
    except pandas.errors.ParserError as error:
        grid.checked(records(range(len(rows))))
        raise ValueError(f"{file.source} has a row that ends in spare delimiters ({error})") from None
    # pandas fills up a short row, and takes a blank line for a row.
    is_whole = re.compile(pattern(rf"(?![\sDQ]*\Z)(?:{CELL} *?D){{{last}}}", marks).encode()).match
    is_odd = frame[last].eq(grid.header[last]).to_numpy() | (ends - begins > _LONGEST_CELL)
    is_odd |= frame.iloc[:, last + 1 :].notna().to_numpy().any(axis=1)
    for at in np.flatnonzero(frame[last].isna() | frame[last].eq("")).tolist():
        is_odd[at] |= not is_whole(file.content, begins[at], ends[at])
    is_odd[np.searchsorted(rows[:, 0], [at for at, _ in grid.checked(records(np.flatnonzero(is_odd)))])] = 0
    if is_odd.any():
        frame, rows = frame[~is_odd].reset_index(drop=True), rows[~is_odd]
    # It rounds long integers among floats, and loses the spelling of NA in what turns out to be text.
    cells, written = dict(frame.items()), cache(lambda row: cells_of(file.verbatim(rows[row]), marks))
    for at in grid.roles.typed:
        is_lost = (
            cells[at].isna() & (at in numeric)
            if cells[at].dtype.kind == "O"
            else cells[at].abs() >= EXACT_IN_FLOAT64
        )
        if (lost := np.flatnonzero(is_lost)).size and cells[at].dtype.kind != "i":
            cells[at] = cells[at].astype(object)
            cells[at].iloc[lost] = [written(row)[at] for row in lost.tolist()]
    return replace(grid, spans=rows), cells, own_marks


@cache
def pattern(template: str, marks: str) -> str:
    return template.translate({ord("D"): re.escape(marks[0]), ord("Q"): re.escape(marks[1])})


def cells_of(row: str, marks: str) -> list[str]:
    cells, quote = re.findall(pattern(rf"(?:^|D){CELL}", marks), row), marks[1]
    return [cell[1:-1].replace(2 * quote, quote) if cell[:1] == quote else cell for cell in cells]


def _top(file: TextFile, options: Options, wanted: Wanted) -> tuple[int, list[Record], str]:
    """The line on which the rows start, the header if numpy.savetxt wrote it above them, and the marks."""
    numbers = range(options.skip_lines + 1, len(file.starts))
    if not (top := list(islice((at for at in numbers if file.verbatim((at, at)).strip()), 2))):
        raise ValueError(f"{file.source} has no rows of data")
    line, (first, second) = top[0], (file.verbatim((at, at)) for at in (top[0], top[-1]))
    quote = "\0" if options.quote == "none" else options.quote or '"'  # No text holds a zero.

    def delimiter(text: str) -> str:
        """Commas come last, since they also stand inside the names and numbers of other files."""
        return next((mark for mark in "\t;," if mark in "".join(text.split(quote)[::2])), " ")

    if first.startswith("# ") and re.fullmatch(r"([-+\d.e\s,;]|nan)+", second):
        mark = options.delimiter or delimiter(second)
        names = cells_of(first[2:], (mark if mark in first and mark != " " else delimiter(first)) + quote)
        return top[-1], [(names, (line, line))] if options.has_header else [], mark + quote
    if (mark := options.delimiter or delimiter(first)) != " " or options.delimiter:
        return line, [], mark + quote
    words, is_libsvm = first.split(), re.match(r"\S+ +(qid|\d+):[-\d.e]+( \d+:|\s*$)", first)
    is_one_name = first.strip().strip(quote) in (wanted.features or ()) or not (words[1:] or "|" in first)
    if is_one_name and not wanted.labels:  # Rows with no label may have one column.
        return line, [], "," + quote
    if len(words) == 1 or "|" in first or (is_libsvm and options.has_header):
        raise ValueError(
            f"{file.source}, line {line}: no comma, semicolon or tab divides this line; "
            f"{past_title(line)}, or name what divides the cells, such as {option('delimiter', '|')}"
            + (". For the libsvm format, end the file's name in .libsvm" if is_libsvm else "")
        )
    return line, [], " " + quote


def _rows(file: TextFile, line: int, marks: str) -> tuple[Any, bool]:
    """The first and last line of each row from `line` on, and whether spaces may stand before a quote."""
    starts, is_spaced = file.starts, marks[0] == " "
    is_first = np.arange(len(starts)) >= line - 1
    stop = starts[np.searchsorted(starts, file.content.rfind(marks[1].encode()) + 1)]
    odd_quote = re.compile(pattern(_ODD_QUOTE, marks).encode())
    for found in odd_quote.finditer(file.content, starts[line - 1], stop):
        if found[2] and not found[3]:
            raise ValueError(
                f"{file.source}, line {np.searchsorted(starts, found.start(2), 'right')}: a quote is left "
                f"open, or has text after it; correct it, name another quote mark as in "
                f"{option('quote', chr(39))}, or use {option('quote', 'none')} if quotes are plain text"
            )
        is_first[slice(*starts.searchsorted(found.span(2), "right"))] = False
        is_spaced |= bool(found[1])
    firsts = np.flatnonzero(is_first)
    return np.column_stack([firsts[:-1] + 1, firsts[1:]]), is_spaced


def _require_no_swallowed_rows(file: TextFile, grid: Grid, table: Table, delimiter: str) -> None:
    """Lines within quotes may be rows if they have a row's cells, and so has every line, or known labels."""
    width, at, spans = len(grid.header), grid.roles.label, np.asarray(grid.spans)
    known = cache(lambda: set(() if table.labels is None else table.labels))

    def unquoted(first: int, last: int) -> Iterator[list[str]]:
        lines = (file.verbatim((line, line)) for line in range(first, last + 1))
        return (cells_of(line, delimiter + "\0") for line in lines if line.strip())

    is_even = cache(lambda: all(len(cells) == width for cells in unquoted(spans[0, 0], spans[-1, 1])))
    for first, last in spans[spans[:, 0] < spans[:, 1]].tolist():
        rows = [cells for cells in unquoted(first, last) if len(cells) == width]
        if rows[1:] and (
            is_even() or (at is not None and sum(row[at].strip() in known() for row in rows) > 1)
        ):
            raise ValueError(
                f"{file.source}, line {first}: a quote joins the lines up to {last} into one row, but they "
                f"look like several; use {option('quote', 'none')} if quotes are plain text here, or "
                f"{option('quote', chr(34))} if that is one row"
            )
