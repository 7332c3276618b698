"""DataFrames and Parquet files."""

import numbers
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.rows import as_rows

from .columns import Table, Wanted, assign_roles, leave_out, loosely
from .options import Options, option


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "iloc")


def table_of_frame(frame: Any, options: Options, wanted: Wanted, source: str) -> Table:
    """With no id column, an index other than 0, 1, 2, ... gives the ids."""
    if frame.empty:
        raise ValueError(f"{source} has no rows of data")
    frame = _with_vectors_spread(frame, options)
    names = [str(name).strip() for name in frame.columns]
    roles = assign_roles(names, options, wanted, source)
    if roles.label is not None and (missing := frame.iloc[:, roles.label].isna().to_numpy()).any():
        raise ValueError(f"{source}, row {missing.argmax()}: the label is missing; fill it or remove its row")
    X = np.column_stack([_numbers(frame.iloc[:, index], names[index], source) for index in roles.features])
    ids = frame.index.to_numpy() if roles.id is None else frame.iloc[:, roles.id].to_numpy()
    is_position = roles.id is None and ids.dtype.kind == "i" and np.array_equal(ids, np.arange(len(ids)))
    return Table(
        source,
        X,
        None if roles.label is None else frame.iloc[:, roles.label].to_numpy(),
        None if is_position else ids,
        tuple(names[index] for index in roles.features),
        None if roles.label is None else names[roles.label],
    )


def read_parquet(path: Path, options: Options, wanted: Wanted) -> Table:
    frame = parquet_table(path).to_pandas()
    if options.id in frame.index.names and options.id is not None:
        frame = frame.reset_index(options.id)
    return table_of_frame(frame, options, wanted, str(path))


def parquet_table(path: Path) -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise ImportError(f"reading {path} needs pyarrow, from certify's extra named parquet") from None
    try:
        return pyarrow.parquet.read_table(path)
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} is not a readable Parquet file ({error})") from None


def _with_vectors_spread(frame: Any, options: Options) -> Any:
    """A column "v" of equally long lists, which is how embeddings are kept, becomes v[0], v[1] and so on."""
    import pandas

    unmeasured = {loosely(name) for name in (options.label, options.id, *options.ignore) if name is not None}
    is_vector = [
        loosely(str(name)) not in unmeasured and _holds_vectors(column) for name, column in frame.items()
    ]
    if not any(is_vector):
        return frame
    parts = [
        pandas.DataFrame(np.stack(column.tolist()), frame.index).add_prefix(f"{name}[").add_suffix("]")
        if spread
        else column.to_frame(name)
        for (name, column), spread in zip(frame.items(), is_vector, strict=True)
    ]
    return pandas.concat(parts, axis=1)


def _holds_vectors(column: Any) -> bool:
    if column.dtype.kind != "O" or not isinstance(first := column.iloc[0], list | np.ndarray):
        return False
    is_flat = len(first) > 0 and isinstance(first[0], numbers.Real)
    return is_flat and all(isinstance(cell, list | np.ndarray) and len(cell) == len(first) for cell in column)


def _numbers(column: Any, name: str, source: str) -> NDArray[Any]:
    if (missing := column.isna().to_numpy()).any():
        raise ValueError(
            f"{source}, row {missing.argmax()}, column {name!r}: the value is missing; "
            f"fill it, remove its row, or {leave_out(name)}"
        )
    values = column.infer_objects().to_numpy()
    if values.dtype.kind not in "biuf":
        row = next((row for row, value in enumerate(values) if not isinstance(value, int | float)), 0)
        raise ValueError(
            f"{source}, row {row}, column {name!r}: {column.iloc[row]!r:.40} is not a number; convert it, "
            f"{leave_out(name)}, or use {option('id', name)} if the column names the rows"
        )
    return as_rows(column.to_frame(name).astype(values.dtype), source)[:, 0]
