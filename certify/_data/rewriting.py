"""Numbers back into the caller's frame, in its own types."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from certify._core.columns import Column

from .frames import Frame, Series, read_column


def with_values(frame: Frame, columns: Sequence[Column], old: NDArray[Any], new: NDArray[Any]) -> Frame:
    """The frame that `old` encodes, with the cells of `new`. A column keeps its type if that is exact."""
    is_changed = ((old != new) & ~(np.isnan(old) & np.isnan(new))).any(axis=0)
    replaced = {}
    for key in dict.fromkeys(columns[place].key for place in np.flatnonzero(is_changed).tolist()):
        places = [place for place, column in enumerate(columns) if column.key == key]
        replaced[key] = _written(frame.get_column(key), columns[places[0]], old[:, places], new[:, places])
    if not frame.implementation.is_pandas_like():
        return frame.with_columns(series.alias(key) for key, series in replaced.items())
    native = frame.to_native().copy()
    for key, series in replaced.items():
        native[key] = series.to_native().set_axis(native.index)
    return nw.from_native(native)


def holds_objects(series: Series) -> bool:
    """Such a column may write a blank as None, NaN or NA, and scikit-learn's encoders tell those apart."""
    return series.implementation.is_pandas_like() and bool(series.to_native().dtype == object)


def _written(series: Series, column: Column, old: NDArray[Any], new: NDArray[Any]) -> Series:
    cells: Any = new[:, 0]
    if column.name != str(column.key).strip():
        cells = list(new)
    elif column.categories:
        changes = zip(series.to_list(), old[:, 0], cells, strict=True)
        blank = np.nan if holds_objects(series) else None
        cells = [
            cell if code == was or (code != code and was != was) else
            blank if code != code else column.categories[int(code)]
            for cell, was, code in changes
        ]  # fmt: skip
        if holds_objects(series):
            return nw.from_native(type(series.to_native())(cells, dtype=object), series_only=True)
    elif column.kind == "date":
        cells = [None if value != value else np.datetime64(int(value), "us").item() for value in cells]
    elif np.isnan(cells).any():
        cells = [None if value != value else value for value in cells.tolist()]
    wide = nw.new_series(series.name, cells, backend=series.implementation)
    if zone := getattr(series.dtype, "time_zone", None):
        wide = wide.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    # Boosting libraries and pipelines treat a column by its type. Each library fails a cast in its own way.
    with suppress(Exception), np.errstate(all="ignore"):
        if series.implementation.is_pandas_like():
            cast = nw.from_native(wide.to_native().astype(series.to_native().dtype), series_only=True)
        elif series.implementation.is_pyarrow():
            cast = nw.from_native(wide.to_native().cast(series.to_native().type), series_only=True)
        else:
            cast = wide.cast(series.dtype)
        values, missing, _ = read_column(cast, column.key, "X", column)
        if np.array_equal(values.reshape(-1, new.shape[1]), new[~missing]) and np.isnan(new[missing]).all():
            return cast
    return wide
