"""Tables whose columns have names and types of their own: Parquet and Feather, and columns of vectors."""

import numbers
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.columns import Names, UnknownColumn
from certify._core.limits import require_expansion, require_memory
from certify._core.spilling import NoRoom

from .columns import Table, Wanted, assign_roles, ragged_vector
from .formats import format_of
from .limits import require_columns
from .options import Options


def read_arrow(path: Path, options: Options, wanted: Wanted) -> Table:
    """With no id column, an index other than 0, 1, 2, ... gives the ids."""
    import pandas

    names: list[str] = []
    spilled: dict[str, NDArray[Any]] = {}
    with _reader_of(path) as reader:
        if format_of(path) == "parquet" and (large := _large_parquet(path)).is_needed:
            names, (held, spilled) = large.names, large.read(options)
        else:
            _require_modest_feather(path)
            held = reader.read_table(path)
    frame = held.to_pandas(integer_object_nulls=True)
    for name in {options.id, options.group}.intersection(frame.index.names).difference([None]):
        frame = frame.reset_index(name)
    columns: list[tuple[Any, Any]] = [*frame.reset_index(drop=True).items()]
    columns += [(name, pandas.Series(v, copy=False) if v.ndim == 1 else v) for name, v in spilled.items()]
    places = {name: place for place, name in enumerate(names)}
    columns.sort(key=lambda column: places.get(str(column[0]), -1))
    table = table_of_columns(columns, options, wanted, str(path))
    index = frame.index.to_numpy()
    is_position = index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))
    return table if is_position or table.ids is not None else replace(table, ids=index)


def _require_modest_feather(path: Path) -> None:
    """A Feather file states no size for its packed batches, so they are unpacked in turn and let go."""
    import pyarrow

    if format_of(path) != "feather":
        return
    with pyarrow.memory_map(str(path)) as file:
        if file.read(6) != b"ARROW1":  # Version 1 is never packed.
            return
        reader, n_bytes, n_rows = pyarrow.ipc.open_file(file), 0, 0
        require_columns(len(reader.schema), path)
        for batch in map(reader.get_batch, range(reader.num_record_batches)):
            n_bytes, n_rows = n_bytes + batch.nbytes, n_rows + len(batch)
            require_expansion(file.size(), n_bytes, path, 'if you trust it, save it as "uncompressed"')
            require_memory(n_rows, str(path))


def _large_parquet(path: Path) -> Any:
    from .large_parquet import LargeParquet  # It loads pyarrow.

    return LargeParquet(path)


@contextmanager
def _reader_of(path: Path) -> Iterator[Any]:
    format = format_of(path)
    reader, pyarrow = import_module(f"pyarrow.{format}"), import_module("pyarrow")
    path.stat()  # pyarrow's own error would not say that the file is missing.
    try:
        yield reader
    except (MemoryError, NoRoom):
        raise
    except (pyarrow.ArrowException, OSError) as error:
        kind = "directory of Parquet files" if path.is_dir() else f"{format.title()} file"
        raise ValueError(f"{path} is not a readable {kind} ({error})") from None


def table_of_columns(
    columns: Sequence[tuple[Any, Any]],
    options: Options,
    wanted: Wanted,
    source: str,
    lines: Sequence[int] | None = None,
) -> Table:
    """A column "v" of equally long lists, which is how embeddings are kept, becomes v[0], v[1] and so on.

    Each column is a Series or, for vectors, may be an array with a row for each element.
    """
    import pandas

    if not columns or not columns[0][1].size:
        raise ValueError(f"{source} has no rows of data")
    names, cells, ragged, label = list[str](), [], {}, None
    if not options.as_written:
        with suppress(UnknownColumn):
            label = Names([str(name).strip() for name, _ in columns]).label(options.label)
    for name, column in columns:
        if str(name).strip() == label and column.ndim == 1 and column.dtype == object:
            column = _lists_as_text(column)
        lengths = None if column.ndim > 1 else _vector_lengths(column)
        if column.ndim > 1 or (lengths is not None and (lengths == lengths[0]).all()):
            vectors = (
                column.T
                if column.ndim > 1
                else np.stack(column.tolist())
                if lines is None
                else column.tolist()
            )
            require_columns(len(names) + len(vectors[0]), source)
            elements = pandas.DataFrame(vectors, copy=False)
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
        raise ragged_vector(table.place(row), names[at], ragged[at][row], ragged[at][0])
    return table


def _lists_as_text(labels: Any) -> Any:
    """A list of labels is no vector. As text, it is taken apart as those of any other format are."""
    if not any(isinstance(cell, list | np.ndarray) for cell in labels):
        return labels
    lists = labels.map(lambda cell: cell.tolist() if isinstance(cell, np.ndarray) else cell)
    return lists.map(str, na_action="ignore").astype(object)


def _vector_lengths(column: Any) -> Any:
    """None unless the column starts with a list of numbers."""
    first = column.iloc[0]
    if not (isinstance(first, list | np.ndarray) and len(first) and isinstance(first[0], numbers.Real)):
        return None
    return np.array([len(cell) if isinstance(cell, list | np.ndarray) else 0 for cell in column])
