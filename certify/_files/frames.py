"""DataFrames and Parquet files."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.rows import as_rows

from .columns import Table, Wanted, assign_roles, leave_out
from .options import Options, option


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "iloc")


def table_of_frame(frame: Any, options: Options, wanted: Wanted, source: str) -> Table:
    """With no id column, an index other than 0, 1, 2, ... gives the ids."""
    names = [str(name).strip() for name in frame.columns]
    if frame.empty:
        raise ValueError(f"{source} has no rows of data")
    roles = assign_roles(names, options, wanted, source)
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
            f"{source}, row {row}, column {name!r}: {column.iloc[row]!r} is not a number; convert it, "
            f"{leave_out(name)}, or use {option('id', name)} if the column names the rows"
        )
    return as_rows(column.to_frame(name).astype(values.dtype), source)[:, 0]
