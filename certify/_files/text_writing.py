"""Writing some rows of a text file (delimited, JSON, ARFF, libsvm). All else stays as it was written."""

import codecs
import gzip
import re
from collections.abc import Callable
from functools import cache
from itertools import accumulate, islice, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Mask
from certify._core.options import option
from certify._data import Dataset

from .arff import arff_position, arff_rows, has_sparse_rows
from .columns import Wanted
from .delimited import delimited_cells
from .formats import format_of
from .json_rows import JsonRows, Place
from .limits import file_bytes
from .options import Options
from .text import TextFile

Layout = tuple[list[Place], Callable[[int], list[Place]]]
"""A layout has the text that goes with each row, and a function that finds the places of a row's label."""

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


def write_text_rows(
    source: Path,
    target: Path,
    chosen: Mask,
    donors: NDArray[np.intp],
    data: Dataset,
    options: Options,
) -> None:
    """Each chosen row gets the label of the row that `donors` names for it."""
    relabelled = np.flatnonzero(chosen & (donors != np.arange(len(donors)))).tolist()
    check_text_writable(source, options, relabel=bool(relabelled))
    file, name = TextFile.read(source, options), data.label_name or ""
    text = file.content.decode()
    if format_of(source) in ("json", "jsonl"):
        places, label_places = _json_layout(JsonRows(file, options.skip_lines), name, chosen)
    else:
        places, label_places = _line_layout(file, text, source, name, options)
    if len(places) != len(chosen):
        raise ValueError(f"{source} was changed while the command ran")
    spelling = cache(lambda donor: text[slice(*label_places(donor)[0])])
    edits = [(place, "") for place, stays in zip(places, chosen.tolist(), strict=True) if not stays]
    edits += [(place, spelling(donors[row])) for row in relabelled for place in label_places(row)]
    pieces, done = [], 0
    for (start, end), new in sorted(edits):
        pieces += [text[done:start], new]
        done = end
    content = _encoded("".join([*pieces, text[done:]]), file_bytes(source)[:4], options.encoding)
    target.write_bytes(gzip.compress(content, mtime=0) if target.suffix.lower() == ".gz" else content)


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
    starts = [0, *accumulate(len(line.decode()) for line in file.content.splitlines(keepends=True))]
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
