"""Writing some rows of a text file (delimited, JSON, ARFF, libsvm). All else stays as it was written."""

import codecs
import gzip
import json
import re
from collections.abc import Callable
from functools import cache
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Mask
from certify._core.options import option
from certify._data import Dataset

from .arff import arff_position, arff_rows, has_sparse_rows
from .columns import Wanted, consensus_name
from .delimited import delimited_cells
from .formats import format_of
from .json_rows import JsonRows, Place
from .limits import file_bytes
from .options import Options
from .text import TextFile

Layout = tuple[list[Place], Callable[[int], list[Place]]]
"""A layout has the text that goes with each row, and a function that finds the places of a row's label."""
Additions = tuple[str, list[tuple[int, str]]]
"""A new column's name, and the texts that add it, each with its place."""

_DELIMITER_OF = {".csv": "commas or semicolons", ".tsv": "tabs"}
_ARFF_CELL = r"""(?:^|,)\s*('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,\r\n]*)"""


def check_text_name(source: Path, target: Path) -> None:
    """Rows are copied with their delimiter, so the new name may not promise another."""
    old, new = (Path(path.name.lower().removesuffix(".gz")).suffix for path in (source, target))
    if new == old or new not in _DELIMITER_OF:
        return
    # Zeros go, so that UTF-16 counts too. The middle of a file is past any title.
    lines = file_bytes(source).replace(b"\0", b"").strip().splitlines() or [b""]
    middle = lines[len(lines) // 2]
    if (".tsv" if b"\t" in middle else ".csv" if re.search(b"[,;]", middle) else old) != new:
        raise ValueError(
            f"the rows of {source} keep their delimiter, but the name {target} promises "
            f"{_DELIMITER_OF[new]}; end it in {old or '.txt'}"
        )


def check_text_writable(source: Path, options: Options, *, relabel: bool) -> None:
    if relabel and format_of(source) == "arff" and has_sparse_rows(TextFile.read(source, options)):
        raise ValueError(
            f"{source} has sparse rows, whose labels cannot be replaced; save it as dense, or use "
            f"{option('drop_only')}"
        )


def check_text_takes_column(source: Path, options: Options) -> None:
    if format_of(source) == "arff":
        raise ValueError(f"the annotators' consensus cannot be added to {source}; save it as CSV")
    file = TextFile.read(source, options)
    _delimited_additions(file, file.content.decode(), options, [])


def write_text_rows(
    source: Path,
    target: Path,
    chosen: Mask,
    donors: NDArray[np.intp],
    data: Dataset,
    options: Options,
    added: NDArray[Any] | None = None,
) -> str | None:
    """Each chosen row gets the label of the row that `donors` names for it.

    `added` has a value for each row. It becomes a new last column, whose name is returned.
    """
    relabelled = np.flatnonzero(chosen & (donors != np.arange(len(donors)))).tolist()
    check_text_writable(source, options, relabel=bool(relabelled))
    file, name = TextFile.read(source, options), data.label_name or ""
    text = file.content.decode()
    if format_of(source) in ("json", "jsonl"):
        found = JsonRows(file, options.skip_lines)
        places, label_places = _json_layout(found, name, chosen)
    else:
        found = None
        places, label_places = _line_layout(file, text, source, name, options)
    if len(places) != len(chosen):
        raise ValueError(f"{source} was changed while the command ran")
    spelling = cache(lambda donor: text[slice(*label_places(donor)[0])])
    edits = [(place, "") for place, stays in zip(places, chosen.tolist(), strict=True) if not stays]
    edits += [(place, spelling(donors[row])) for row in relabelled for place in label_places(row)]
    new_name = None
    if added is not None:
        values = [(row, value) for row, value in enumerate(added.tolist()) if chosen[row]]
        new_name, additions = (
            _json_additions(found, values) if found else _delimited_additions(file, text, options, values)
        )
        edits += [((place, place), new) for place, new in additions]
    pieces, done = [], 0
    for (start, end), new in sorted(edits):
        pieces += [text[done:start], new]
        done = end
    content = _encoded("".join([*pieces, text[done:]]), file_bytes(source)[:4], options.encoding)
    target.write_bytes(gzip.compress(content, mtime=0) if target.suffix.lower() == ".gz" else content)
    return new_name


def _json_additions(found: JsonRows, values: list[tuple[int, Any]]) -> Additions:
    name, is_ascii = consensus_name(found.names()), found.text.isascii()
    return name, [
        (found.new_key_place(row), f', "{name}": {json.dumps(value, ensure_ascii=is_ascii)}')
        for row, value in values
    ]


def _delimited_additions(
    file: TextFile, text: str, options: Options, values: list[tuple[int, Any]]
) -> Additions:
    """Add a cell after the last column, before any delimiters with which each line ends."""
    texts, spans, roles, marks = delimited_cells(file, options, Wanted())
    mark, quote = marks[0], marks[1]
    starts, width, additions = _line_starts(file), len(roles.names), []
    for row, value in values:
        start, end = starts[spans[row, 0] - 1], starts[spans[row, 1]]
        line, cell = text[start:end].rstrip("\r\n \t" if mark == " " else "\r\n"), str(value)
        if mark in cell or quote in cell or (mark == " " and "\t" in cell):
            cell = quote + cell.replace(quote, 2 * quote) + quote
        additions.append((start + len(line.rsplit(mark, texts.shape[1] - width)[0]), mark + cell))
    if not options.has_header:
        return "consensus" if options.names else f"column{width + 1}", additions
    top = starts[options.skip_lines]
    header = text[top : starts[spans[0, 0] - 1]].rstrip(f"{mark} \t\r\n")
    if roles.names[-1] == f"column{width}" and roles.names[-1] not in header:
        raise ValueError(f"the last column of {file.source} has no name, so none can follow it; give it one")
    name = consensus_name(roles.names)
    between = (
        next((own for own in mark.strip(" ") + "\t;," if own in header), " ") if header[:2] == "# " else mark
    )
    return name, [*additions, (top + len(header), between + name)]


def _line_starts(file: TextFile) -> list[int]:
    return [0, *accumulate(len(line.decode()) for line in file.content.splitlines(keepends=True))]


def _json_layout(found: JsonRows, name: str, chosen: Mask) -> Layout:
    """Give each row its line or, in an array, one of the commas beside it."""
    starts, ends = zip(*found.places, strict=True)
    if found.is_array:
        last = int(np.flatnonzero(chosen).max(initial=0))
        places = [*pairwise(starts[: last + 1]), found.places[last]]
        places += pairwise(ends[last:])
    else:
        rest, text = re.compile(r"[ \t]*\r?\n?").match, found.text
        places = [(start, end + len(rest(text, end)[0])) for start, end in found.places]  # type: ignore[index]
    return places, lambda row: found.label_places(row, name)


def _line_layout(file: TextFile, text: str, source: Path, name: str, options: Options) -> Layout:
    format = format_of(source)
    if format == "libsvm":
        spans, cell, position = [(at, at) for at in file.lines(options.skip_lines, "#")], r"(\S+)", 0
    elif format == "arff":
        spans, cell, position = [(at, at) for at in arff_rows(file)], _ARFF_CELL, arff_position(file, name)
    else:
        _, lines, roles, marks = delimited_cells(file, options, Wanted())
        mark, quote = map(re.escape, marks)
        cell = rf"(?:^|{mark}) *+((?:{quote}[^{quote}]*+{quote})+|[^{mark}\r\n]*+)"
        spans, position = lines.tolist(), roles.label or 0
        text = text.replace("\t", " ") if marks[0] == " " else text
    starts = _line_starts(file)
    places = [(starts[first - 1], starts[last]) for first, last in spans]

    def label_places(row: int) -> list[Place]:
        start, end = places[row]
        found = next(islice(re.finditer(cell, text[start:end]), position, None))
        return [(start + found.start(1), start + found.start(1) + len(found[1].rstrip()))]

    return places, label_places


def _encoded(text: str, start: bytes, encoding: str) -> bytes:
    """Encode with the byte order of a file that has this start, and with any byte-order mark of it."""
    name = codecs.lookup(encoding).name.removesuffix("-sig")
    if name in ("utf-16", "utf-32"):
        name += "-be" if start.startswith("\ufeff".encode(f"{name}-be")) else "-le"
    mark = "\ufeff".encode(name, "ignore")
    return (mark if start.startswith(mark) else b"") + text.encode(name)
