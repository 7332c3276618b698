"""Writing some rows of a text file (delimited, JSON Lines, ARFF, libsvm) as they were written there."""

import gzip
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from certify._inputs import Dataset

from .arff import arff_position, arff_rows
from .columns import Wanted
from .delimited import cell_span, delimited_grid
from .formats import Format, format_of
from .frames import json_span
from .options import Options
from .text import Span, TextFile


def write_text_part(
    source: Path,
    target: Path,
    chosen: NDArray[np.bool_],
    donors: NDArray[np.intp],
    data: Dataset,
    options: Options,
) -> None:
    """Each chosen row gets the label of the row that `donors` names for it."""
    text = TextFile.read(source, options)
    spans, label_span = _layout(text, format_of(source), data, options)
    content = _text_part(text, spans, label_span, chosen, donors).encode(options.encoding)
    target.write_bytes(gzip.compress(content, mtime=0) if target.suffix.lower() == ".gz" else content)


def _layout(
    file: TextFile, format: Format, data: Dataset, options: Options
) -> tuple[list[Span], Callable[[str], tuple[int, int]]]:
    """The lines of each row, and a function that finds the label in a row as written."""
    name = data.label_name or ""
    if format == "jsonl":
        return file.filled_lines(options.skip_lines), partial(json_span, name=name)
    if format == "libsvm":
        return file.filled_lines(options.skip_lines, "#"), partial(cell_span, position=0, delimiter=" ")
    if format == "arff":
        position = cache(partial(arff_position, file, name))
        return arff_rows(file), lambda row: cell_span(row, position(), ",", "'\"")
    grid, delimiter = delimited_grid(file, options, Wanted())
    assert grid.roles.label is not None
    return grid.spans, partial(cell_span, position=grid.roles.label, delimiter=delimiter)


def _text_part(
    file: TextFile,
    spans: list[Span],
    label_span: Callable[[str], tuple[int, int]],
    chosen: NDArray[np.bool_],
    donors: NDArray[np.intp],
) -> str:
    texts = [file.mark, *file.lines[: spans[0][0] - 1]]
    rows = [file.verbatim(span) for span, _ in zip(spans, chosen, strict=True)]
    for row in np.flatnonzero(chosen).tolist():
        text = rows[row]
        if donors[row] != row:
            (start, end), donor = label_span(text), rows[donors[row]]
            text = text[:start] + donor[slice(*label_span(donor))] + text[end:]
        texts.append(text)
    return "".join(texts)
