"""Text with a delimiter between cells. pyarrow reads it once, as text, and finds the ragged rows."""

import re
from itertools import islice, repeat
from typing import Any

import numpy as np

from certify._core.arrays import Indices
from certify._core.options import option

from .columns import FileTable, Roles, Wanted
from .headers import past_title, ragged_row, roles_in, rows_equal
from .limits import require_cells, require_columns
from .options import Options
from .text import TextFile

_LONGEST_CELL, _SPACE = 131_072, " \t\r\n\xa0"
_DELIMITERS = "\t;,"  # Commas come last, since they also stand inside the names and numbers of other files.
# In these patterns D stands for the delimiter and Q for the quote mark. `marks` is a string of those two.
_START, _OPEN, _CLOSE = r"(?<![^D\r\n])", r"Q[^Q]*+(?:QQ[^Q]*+)*", r"Q *(?![^D\r\n])"
_PADDING = rf"{_START}(?: *+({_OPEN}Q)| ++)|(?<! ) ++(?![^\r\n])"  # Space that lines up the cells.
# Text whose quotes need no closer look: they surround a cell on one line, or stand inside a word.
_PLAIN = rf"(?>[^Q]*+(?:{_START}Q[^Q\r\n]*+(?:|(?:QQ[^Q\r\n]*+)++){_CLOSE}|(?<=[^D\r\n ])Q))*+[^Q]*+"


def read_delimited(file: TextFile, options: Options, wanted: Wanted) -> FileTable:
    texts, spans, roles, marks = delimited_cells(file, options, wanted)
    return roles.table(file.source, texts, spans[:, 0], "," if marks[0] == ";" else ".")


def delimited_cells(file: TextFile, options: Options, wanted: Wanted) -> tuple[Any, Indices, Roles, str]:
    """Return the cells as a DataFrame, each row's first and last line, the columns' roles and the marks."""
    line, header, own_marks = _top_of_table(file, options, wanted)
    marks = own_marks if own_marks.isascii() else "\x1f" + own_marks[1]  # pyarrow divides at one byte.
    if (alias := "\t" if marks[0] == " " else own_marks[0]) != marks[0]:
        file = TextFile(file.source, file.content.replace(alias.encode(), marks[0].encode()))
    file, spans = _rows(file, line, marks)
    filled = (at for at, span in enumerate(spans) if file.verbatim(*span).strip(marks + _SPACE))
    top, n_above = [*islice(filled, 2)], int(options.has_header and not header)
    if len(top) <= n_above:
        raise ValueError(f"{file.source} has no rows of data")
    first = header or _cells(file, spans[top[:1]], marks, own_marks[0])[0].iloc[0].tolist()
    first_span = [line - 1, line - 1] if header else spans[top[0]].tolist()
    texts, spans, ragged = _cells(file, spans[top[n_above] :], marks, own_marks[0])
    # R's write.table quotes or counts the rows' names, and has none above them. Other extra cells are faults.
    if texts.shape[1] == len(first) + 1 and not rows_equal(texts[[len(first)]], [""]).all():
        is_counted = marks[0] != "," and texts[0][0] == "1" and not first[0].lower().endswith("id")
        if (is_counted or file.verbatim(*spans[0])[0] == marks[1]) and len(texts) == texts[0].nunique() > 1:
            first = ["", *first]
    roles = roles_in(file.source, first, first_span, texts, spans, options, wanted)
    if ragged:  # A title above the table makes rows ragged too, so the header is checked first.
        raise ragged_row(file.source, ragged[0][0], ragged[0][1], f"the rows above have {texts.shape[1]}")
    if options.quote is None and (spans[:, 0] < spans[:, 1]).any():
        _require_no_swallowed_rows(file, texts, spans, roles.label, marks[0])
    return texts, spans, roles, own_marks


def _cells(file: TextFile, spans: Indices, marks: str, delimiter: str) -> tuple[Any, Indices, list[Any]]:
    """Read the rows as wide as the first, with their spans. List the line and the width of ragged ones."""
    import pandas
    from pyarrow import csv, py_buffer

    edges, is_read, ragged = file.starts[np.r_[spans[:, 0] - 1, spans[-1, 1]]], np.ones(len(spans), bool), []
    unquoted = _pattern(f"{_START}{_OPEN}Q", marks).sub(b"", file.content[edges[0] : edges[1]])
    require_columns(width := unquoted.count(ord(marks[0])) + 1, file.source)
    require_cells(len(spans) * width, len(file.content), file.source)
    types, longest = dict.fromkeys(map(str, range(width)), "string"), np.diff(edges).max()

    def skip(row: Any) -> str:
        is_read[row.number - 1] = False
        if row.text.strip(marks + _SPACE):
            ragged.append((spans[row.number - 1, 0], row.actual_columns))
        return "skip"

    block_size, has_breaks = np.clip(64 * longest, 2**19, 2**30), (spans[:, 0] < spans[:, 1]).any()
    table = csv.read_csv(
        py_buffer(file.content)[edges[0] : edges[-1]],
        csv.ReadOptions(use_threads=False, block_size=block_size, column_names=[*types]),
        csv.ParseOptions(
            delimiter=marks[0],
            quote_char=marks[1] != "\0" and marks[1],
            newlines_in_values=has_breaks,
            ignore_empty_lines=False,
            invalid_row_handler=skip,
        ),
        csv.ConvertOptions(check_utf8=False, column_types=types),
    )
    texts = table.to_pandas(types_mapper=pandas.ArrowDtype).rename(columns=int)
    if delimiter != marks[0]:
        texts = texts.apply(lambda cells: cells.str.replace(marks[0], delimiter))
    if longest > _LONGEST_CELL and (is_long := texts.map(len).max(axis=1) > _LONGEST_CELL).any():
        line = spans[is_read][is_long.argmax(), 0]
        raise ValueError(f"{file.source}, line {line}: a cell is longer than {_LONGEST_CELL:,} characters")
    is_read[is_read] = is_filled = ~rows_equal(texts, repeat(""))
    return texts[is_filled].reset_index(drop=True), spans if is_read.all() else spans[is_read], ragged


def _pattern(template: str, marks: str) -> re.Pattern[bytes]:
    return re.compile(re.sub("[DQ]", lambda found: re.escape(marks[found[0] == "Q"]), template).encode())


def _top_of_table(file: TextFile, options: Options, wanted: Wanted) -> tuple[int, list[str], str]:
    """Return the line on which the rows start, the header if numpy.savetxt wrote one above, and the marks."""
    numbers = range(options.skip_lines + 1, len(file.starts))
    if not (top := [*islice((at for at in numbers if file.verbatim(at, at).strip()), 2)]):
        raise ValueError(f"{file.source} has no rows of data")
    first, second = (file.verbatim(at, at).strip(" \r\n") for at in (top[0], top[-1]))
    quote = "\0" if options.quote == "none" else options.quote or '"'  # No text holds a zero.
    is_savetxt = first.startswith("# ") and re.fullmatch(r"([-+\d.e\s,;]|nan)+", second)
    unquoted = "".join((second if is_savetxt else first).split(quote)[::2])
    mark = options.delimiter or next((mark for mark in _DELIMITERS if mark in unquoted), " ")
    if is_savetxt:
        between = next((own for own in mark.strip(" ") + _DELIMITERS if own in first), None)
        return top[0] + 1, first[2:].split(between) if options.has_header else [], mark + quote
    if mark == " " and not options.delimiter:
        is_word = not re.search("[ |]", first)
        is_libsvm = re.match(r"\S+ +(qid|\d+):[-\d.e]+( \d+:|$)", first)
        if not wanted.labels and (is_word or first.strip(quote) in (wanted.features or ())):
            mark = ","  # Rows with no label may have one column.
        elif is_word or "|" in first or (is_libsvm and options.has_header):
            raise ValueError(
                f"{file.source}, line {top[0]}: no comma, semicolon or tab divides this line; "
                f"{past_title(top[0])}, or name what divides the cells, such as {option('delimiter', '|')}"
                + (". For the libsvm format, end the file's name in .libsvm" if is_libsvm else "")
            )
    return top[0], [], mark + quote


def _rows(file: TextFile, line: int, marks: str, is_trimmed: bool = False) -> tuple[TextFile, Indices]:
    """Return the text without padding, and each row's span. Refuse faulty quotes, which pyarrow lets pass."""
    starts, is_first = file.starts, np.arange(len(file.starts)) >= line - 1
    stop = starts[starts.searchsorted(file.content.rfind(marks[1].encode()) + 1)]
    odd_quote = _pattern(f"{_PLAIN}(?:{_START}({_OPEN})({_CLOSE})?|(Q))?", marks)
    is_padded = marks[0] == " " and re.search(rb" (?:(?![^ \r\n])|(?<![^\r\n] ))", file.content)
    for found in odd_quote.finditer(file.content, starts[line - 1], max(stop, starts[line - 1])):
        if not is_trimmed and (found[3] or is_padded):
            content = _pattern(_PADDING, marks).sub(rb"\1", re.sub(b"\r(?!\n)", b"\n", file.content))
            return _rows(TextFile(file.source, content), line, marks, is_trimmed=True)
        first, last = starts.searchsorted(found.span(1), "right")
        if found[1] and not found[2]:
            raise ValueError(
                f"{file.source}, line {first}: a quote is left open, or has text after it; correct it, name "
                f"another quote mark as in {option('quote', chr(39))}, or use {option('quote', 'none')} if "
                "quotes are plain text"
            )
        is_first[first:last] = False
    firsts = np.flatnonzero(is_first)
    return file, np.array([firsts[:-1] + 1, firsts[1:]]).T


def _require_no_swallowed_rows(file: TextFile, texts: Any, spans: Indices, at: int | None, mark: str) -> None:
    """Lines within quotes may be rows if they have a row's cells, and so has every line, or known labels."""
    lines, n_marks = re.split("\r\n?|\n", file.content.decode()), texts.shape[1] - 1
    is_even = all(line.count(mark) == n_marks for line in lines[spans[0, 0] - 1 :] if line.strip())
    known = set() if at is None else set(texts[at].str.strip().unique())
    place = -1 if at == n_marks else at or 0
    for first, last in spans[spans[:, 0] < spans[:, 1]].tolist():
        rows = [line.split(mark) for line in lines[first - 1 : last] if line.count(mark) >= n_marks]
        if rows[1:] and (is_even or sum(row[place].strip() in known for row in rows) > 1):
            raise ValueError(
                f"{file.source}, line {first}: a quote joins the lines up to {last} into one row, but they "
                f"look like several; use {option('quote', 'none')} if quotes are plain text here, or "
                f"{option('quote', chr(34))} if that is one row"
            )
