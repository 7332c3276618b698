"""The measured columns of the training and test files, as arrays if they can be, and else as DataFrames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas

from certify._core.rows import EXACT_IN_FLOAT64
from certify._core.spilling import column_stack

from .cells import Cells, is_rounded, typed_together
from .columns import Table
from .numbers import NumberReader, narrowed

_ROWS_PER_BLOCK = 2048


def features_of(tables: Sequence[Table], decimal: str | None) -> list[Any]:
    """X for each of the tables, which have the same columns."""
    names = tables[0].columns or ()
    readers = [NumberReader(table.usual_mark, decimal) for table in tables]
    columns = [
        typed_together([Cells(table, at, reader) for table, reader in zip(tables, readers, strict=True)])
        for at in range(len(names))
    ]
    for reader in readers:
        reader.finish()
    arrays = [_array([parts[at] for parts in columns], table) for at, table in enumerate(tables)]
    if all(array is not None for array in arrays):
        return arrays
    frames = zip(*(_alike(parts, tables) for parts in columns), strict=True)
    return [pandas.DataFrame(dict(zip(names, frame, strict=True)), copy=False) for frame in frames]


def _array(columns: list[Any], table: Table) -> Any:
    """None unless one array holds every cell exactly. Numbers from text get the narrowest type."""
    if not all(column.dtype.kind in "biuf" and not column.hasnans for column in columns):
        return None
    values = [column.to_numpy() for column in columns]
    if table.lines is None:
        is_float = np.result_type(*{column.dtype for column in values}).kind == "f"
        return None if is_float and any(map(_would_round, columns)) else column_stack(values)
    if any(map(_would_round, columns)):
        return None
    is_long = any(_long(column).size for column in values if column.dtype.kind in "iu")
    values = [narrowed(column) for column in values]
    dtype = np.float64 if is_long else np.result_type(*{column.dtype for column in values})
    stacked = np.empty((len(values[0]), len(values)), dtype)
    for start in range(0, len(stacked), _ROWS_PER_BLOCK):  # A block is turned while it is in the cache.
        rows = slice(start, start + _ROWS_PER_BLOCK)
        stacked[rows] = np.array([column[rows] for column in values], dtype).T
    return stacked


def _alike(parts: list[Any], tables: Sequence[Table]) -> list[Any]:
    """One column of each table, in one type unless that would round."""
    parts = [
        part.astype(np.int64)
        if table.lines is not None and part.dtype.kind == "f" and narrowed(part.to_numpy()).dtype.kind != "f"
        else part
        for part, table in zip(parts, tables, strict=True)
    ]
    dtypes = [part.dtype for part in parts if part.notna().any()] or [parts[0].dtype]
    if len({part.dtype for part in parts}) == 1 or any(map(_would_round, parts)):
        return parts
    if all(dtype.kind == "b" for dtype in dtypes):
        return [part.astype("boolean") for part in parts]
    return [part.astype(np.float64 if dtypes[0].kind in "biuf" else dtypes[0]) for part in parts]


def _long(values: Any) -> Any:
    return values[(values > EXACT_IN_FLOAT64) | (values < -EXACT_IN_FLOAT64)]


def _would_round(column: Any) -> bool:
    return column.dtype.kind in "iu" and any(map(is_rounded, _long(column.dropna().to_numpy()).tolist()))
