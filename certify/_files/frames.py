"""Tables whose columns have names and types of their own: Parquet, Feather and JSON Lines."""

import json
import numbers
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from certify._core.extras import library
from certify._core.wording import counted

from .columns import Table, Wanted, assign_roles, leave_out
from .formats import format_of
from .options import Options
from .text import TextFile

_JSON_SEPARATORS = re.compile(r"[\s,:]*")


def read_arrow(path: Path, options: Options, wanted: Wanted) -> Table:
    """With no id column, an index other than 0, 1, 2, ... gives the ids."""
    frame = arrow_table(path).to_pandas(integer_object_nulls=True)
    for name in {options.id, options.group}.intersection(frame.index.names).difference([None]):
        frame = frame.reset_index(name)
    table = table_of_frame(frame.reset_index(drop=True), options, wanted, str(path))
    index = frame.index.to_numpy()
    is_position = index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))
    return table if is_position or table.ids is not None else replace(table, ids=index)


def arrow_table(path: Path) -> Any:
    format = format_of(path)
    reader, pyarrow = (library(name, "parquet", path) for name in (f"pyarrow.{format}", "pyarrow"))
    path.stat()  # pyarrow's own error would not say that the file is missing.
    try:
        return reader.read_table(path)
    except (pyarrow.ArrowException, OSError) as error:
        kind = "directory of Parquet files" if path.is_dir() else f"{format.title()} file"
        raise ValueError(f"{path} is not a readable {kind} ({error})") from None


def read_jsonl(file: TextFile, options: Options, wanted: Wanted) -> Table:
    """pandas' own reader would round integers, and name no line."""
    import pandas

    lines, rows = [line for line, _ in file.filled_lines(options.skip_lines)], []
    for line in lines:
        try:
            rows.append(json.loads(file.lines[line - 1]))
        except (ValueError, RecursionError) as error:
            fault = getattr(error, "msg", error)
            raise ValueError(f"{file.source}, line {line}: this is not one JSON value ({fault})") from None
        if not isinstance(rows[-1], dict):
            raise ValueError(f'{file.source}, line {line}: a row must be an object, such as {{"size": 5}}')
    frame = pandas.DataFrame(rows, dtype=object)
    return table_of_frame(frame.where(frame.notna(), None), options, wanted, file.source, lines)


def json_span(row: str, name: str) -> tuple[int, int]:
    """Where a key's value stands in an object as written."""
    decoder, end, spans = json.JSONDecoder(), row.index("{") + 1, []
    while row[start := _JSON_SEPARATORS.match(row, end).end()] != "}":  # type: ignore[union-attr]
        value, end = decoder.raw_decode(row, start)
        spans.append((value, (start, end)))
    return {key.strip(): span for (key, _), (_, span) in zip(spans[::2], spans[1::2], strict=True)}[name]


def table_of_frame(
    frame: Any, options: Options, wanted: Wanted, source: str, lines: Sequence[int] | None = None
) -> Table:
    """A column "v" of equally long lists, which is how embeddings are kept, becomes v[0], v[1] and so on."""
    import pandas

    if frame.empty:
        raise ValueError(f"{source} has no rows of data")
    names, cells, ragged = [], [], {}
    for name, column in frame.items():
        lengths = _vector_lengths(column)
        if lengths is not None and (lengths == lengths[0]).all():
            elements = pandas.DataFrame(np.stack(column.tolist()) if lines is None else column.tolist())
            names += [f"{str(name).strip()}[{index}]" for index in elements]
            cells += [element for _, element in elements.items()]
            continue
        if lengths is not None:
            ragged[len(names)] = lengths
        names.append(str(name))
        cells.append(column)
    roles = assign_roles(names, options, wanted, source)
    table = roles.table(source, cells, lines)
    for at in set(ragged).intersection(roles.features):
        row = int((ragged[at] != ragged[at][0]).argmax())
        raise ValueError(
            f"{table.place(row)}, column {names[at]!r}: the vector has {counted(ragged[at][row], 'value')}, "
            f"but the first has {ragged[at][0]:,}; correct it, or {leave_out(names[at])}"
        )
    return table


def _vector_lengths(column: Any) -> Any:
    """None unless the column starts with a list of numbers."""
    first = column.iloc[0]
    if not (isinstance(first, list | np.ndarray) and len(first) and isinstance(first[0], numbers.Real)):
        return None
    return np.array([len(cell) if isinstance(cell, list | np.ndarray) else 0 for cell in column])
