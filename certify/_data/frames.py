"""pandas and polars frames and Arrow tables as numbers, and back."""

import datetime
import numbers
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from certify._core.columns import Column, Kind
from certify._core.labels import is_missing, spelling
from certify._core.rows import EXACT_IN_FLOAT64, as_rows
from certify._core.spilling import column_stack
from certify._threat import differs

Frame = Any
Series = Any

_WRITTEN_IN_FULL = (str, bytes, float, numbers.Integral)
_KIND_WORDS = {"number": "numbers", "boolean": "numbers", "date": "dates", "category": "text"}


def as_frame(X: Any, name: str) -> Frame | None:
    """Wrap X in narwhals, or return None if it is to be read as an array."""
    if isinstance(X, np.ndarray | list | tuple) or hasattr(X, "__dask_graph__"):
        return None
    if hasattr(X, "with_format"):
        X = _arrow_table_of(X, name)
    try:
        given = nw.from_native(X, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has columns with the same name; give each its own. {error}") from None
    if isinstance(given, nw.LazyFrame):
        return given.collect()
    if isinstance(given, nw.Series):
        return None if given.dtype.is_numeric() else given.alias(given.name or "x").to_frame()
    return given if isinstance(given, nw.DataFrame) else None


def _arrow_table_of(dataset: Any, name: str) -> Any:
    """Read the rows of a Hugging Face dataset, after any shuffle or selection."""
    if isinstance(dataset, dict):
        raise TypeError(
            f"{name} holds several splits; pass one of them, as in {name}[{next(iter(dataset), '')!r}]"
        )
    if not hasattr(dataset, "format"):
        raise TypeError(f"{name} is streamed, and its rows are needed together; load it with streaming=False")
    if dataset.format["type"] == "custom":
        raise TypeError(
            f"{name} has a transform that runs on access; store its results with {name}.map first"
        )
    columns = None if dataset.format["output_all_columns"] else dataset.format["columns"]
    return dataset.with_format("arrow", columns)[:]


def encoded(
    frame: Frame, keys: Sequence[Hashable], source: str, like: Sequence[Column] | None, *, as_numbers: bool
) -> tuple[NDArray[Any], tuple[Column, ...]]:
    """Encode columns as one array, with NaN where missing. Further rows get the kinds and codes of `like`.

    With `as_numbers`, a categorical column of numbers is read as numbers.
    """
    models: list[Column | None] = list({column.key: column for column in like or ()}.values())
    models = models or [None] * len(keys)
    parts = [
        read_column(frame.get_column(key), key, source, model, as_numbers)
        for key, model in zip(keys, models, strict=True)
    ]
    if np.result_type(*(values.dtype for values, _, _ in parts)).kind == "f" or any(
        missing.any() for _, missing, _ in parts
    ):
        parts = [_as_floats(*part, source, model) for part, model in zip(parts, models, strict=True)]
    blocks, columns = [], []
    for values, missing, column in parts:
        column = replace(column, has_missing=bool(missing.any()))
        block = values
        if column.has_missing:
            block = np.full((len(missing), *values.shape[1:]), np.nan, np.result_type(values, np.float32))
            block[~missing] = values
        blocks.append(block)
        elements = [f"{column.name}[{index}]" for index in range(block.shape[1])] if block.ndim > 1 else []
        columns += [replace(column, name=name) for name in elements] or [column]
    [(name, count)] = Counter(column.name for column in columns).most_common(1)
    if count > 1:
        raise ValueError(f"{source} has both a column and a vector's element named {name!r}; rename one")
    if like is not None:
        for key, block, width in zip(keys, blocks, Counter(own.key for own in like).values(), strict=True):
            if (found := block.size // len(block)) != width:
                raise ValueError(f"column {key!r} has {width} values a row in X, but {found} in {source}")
    return column_stack(blocks), tuple(columns)


Part = tuple[NDArray[Any], NDArray[np.bool_], Column]
"""The present values, which cells are missing, and the column."""


def read_column(
    series: Series, key: Hashable, source: str, like: Column | None, as_numbers: bool = True
) -> Part:
    missing = np.array(series.is_null().to_numpy(), bool)
    present = series.drop_nulls() if missing.any() else series
    is_declared = series.dtype in (nw.Categorical, nw.Enum) and not as_numbers
    kind: Kind
    kind, values = ("category", present) if is_declared else _typed(present)
    is_integer = kind in ("number", "boolean") and (values.dtype.kind in "iub" or not len(values))
    column = Column(str(key).strip(), key, kind, is_integer=is_integer)
    if kind in ("category", "wide") or (like is not None and like.kind in ("category", "wide")):
        if like is not None and like.kind not in ("category", "wide") and len(values):
            raise _other_kind(column, like, source)
        return _coded(_cells(present), missing, column, like)
    if like is not None and len(values) and _KIND_WORDS[like.kind] != _KIND_WORDS[kind]:
        raise _other_kind(column, like, source)
    if values.dtype.kind == "f" and values.size:
        is_nan = np.isnan(values) if values.ndim == 1 else np.zeros(len(values), bool)
        is_infinite = ~is_nan & ~(np.abs(values.reshape(len(values), -1).T) < np.inf).all(0)
        if is_infinite.any():
            row = is_infinite.argmax()
            raise ValueError(
                f"{source} has {values[row]!s:.40} at row {np.flatnonzero(~missing)[row]}, column "
                f"{column.name!r}; values must be finite"
            )
        missing[np.flatnonzero(~missing)[is_nan]] = True
        values = values[~is_nan] if is_nan.any() else values
        as_rows(values if len(values) else [0], f"column {column.name!r} of {source}")
    missing = missing if missing.any() else np.broadcast_to(False, len(missing))  # It then takes no memory.
    return values, missing, column if like is None else replace(column, kind=like.kind)


def _cells(series: Series) -> list[Any]:
    """polars lists times as Python's, which have no nanoseconds."""
    is_fine = series.implementation.is_polars() and getattr(series.dtype, "time_unit", None) == "ns"
    return list(series.to_numpy() if is_fine else series.to_list())


def _typed(series: Series) -> tuple[Kind, Any]:
    dtype = series.dtype
    if dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean:
        if (values := series.to_numpy()).dtype != object:
            return "boolean" if dtype == nw.Boolean else "number", values
    elif dtype == nw.Datetime:
        naive = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None) if dtype.time_zone else series
        return _microseconds(naive.to_numpy())
    cells = series.to_list()
    types = set(map(type, cells))

    def are_all(*kinds: type) -> bool:
        return all(issubclass(found, kinds) for found in types)

    if are_all(bool, np.bool_):
        return "boolean", np.array(cells, bool)
    if all(issubclass(found, list | tuple | np.ndarray) or hasattr(found, "detach") for found in types):
        return "number", as_rows(cells, f"the column {series.name!r}")
    if are_all(datetime.date) and not any(getattr(cell, "tzinfo", None) for cell in cells):
        return _microseconds(np.array(cells, "M8[us]"))
    if are_all(numbers.Integral) and max(map(abs, cells)) < 2**63:
        return "number", np.array(cells, np.int64)
    if (
        are_all(numbers.Real, Decimal)
        and all(abs(cell) < EXACT_IN_FLOAT64 or cell == float(cell) for cell in cells)
        and len(set(map(float, cells))) >= len(set(cells))
    ):
        return "number", np.array(cells, np.float64)
    return "wide" if are_all(numbers.Real, Decimal) else "category", np.array(cells, object)


def _microseconds(times: NDArray[Any]) -> tuple[Kind, Any]:
    rounded = times.astype("M8[us]")
    return ("date", rounded.astype(np.int64)) if (rounded == times).all() else ("category", times)


def _coded(cells: list[Any], missing: NDArray[np.bool_], column: Column, like: Column | None) -> Part:
    """Code categories as they are written, less the space around them. A blank one is a missing cell."""
    try:
        spelt = {cell: "" if is_missing(cell) else spelling(cell).strip() for cell in dict.fromkeys(cells)}
    except TypeError:
        raise TypeError(
            f"the column {column.name!r} holds neither numbers, dates, text nor vectors of one length; leave "
            "it out with Threat(ignore=...)"
        ) from None
    objects = [text for cell, text in spelt.items() if text and not isinstance(cell, _WRITTEN_IN_FULL)]
    if len(set(objects)) < len(objects):
        raise TypeError(
            f"the column {column.name!r} holds different objects that print alike; turn them into text or "
            "numbers, or leave it out with Threat(ignore=...)"
        )
    known = {spelling(cell).strip(): cell for cell in (like.categories if like else ())}
    first_written = {text: cell for cell, text in reversed(spelt.items()) if text and text not in known}
    known |= sorted(first_written.items())
    code_of_text = {text: code for code, text in enumerate(known)}
    code_of = {cell: code_of_text.get(text, -1) for cell, text in spelt.items()}
    codes = np.fromiter(map(code_of.__getitem__, cells), np.int32, len(cells))
    missing = missing.copy()
    missing[np.flatnonzero(~missing)[codes < 0]] = True
    column = replace(column, kind=like.kind if like else column.kind, categories=tuple(known.values()))
    return codes[codes >= 0], missing, column


def _as_floats(
    values: NDArray[Any], missing: NDArray[np.bool_], column: Column, source: str, like: Column | None
) -> Part:
    with np.errstate(invalid="ignore"):
        if values.dtype.kind not in "iu" or (values.astype(np.float64).astype(values.dtype) == values).all():
            return values, missing, column
    if like is not None or values.ndim > 1:
        raise ValueError(
            f"column {column.name!r} of {source} has whole numbers that a float would round; subtract a "
            "constant from it"
        )
    return _coded(values.tolist(), missing, replace(column, kind="wide"), None)


def _other_kind(column: Column, like: Column, source: str) -> ValueError:
    found = _KIND_WORDS.get(column.kind, "larger numbers")
    return ValueError(f"column {column.name!r} holds {_KIND_WORDS[like.kind]} in X, but {found} in {source}")


def with_values(frame: Frame, columns: Sequence[Column], old: NDArray[Any], new: NDArray[Any]) -> Frame:
    """Put `new` into the frame that `old` encodes. A column keeps its type if that is exact."""
    is_changed = differs(old, new).any(axis=0)
    replaced, exact = {}, {}
    for key in dict.fromkeys(columns[place].key for place in np.flatnonzero(is_changed).tolist()):
        places = [place for place, column in enumerate(columns) if column.key == key]
        series, column = frame.get_column(key), columns[places[0]]
        if frame.implementation.is_pandas() and _holds_plain_numbers(series, column):
            exact[key] = _cast_exactly(new[:, places[0]], series.to_native().dtype)
        if exact.get(key) is None:
            replaced[key] = _written(series, column, old[:, places], new[:, places])
    if not frame.implementation.is_pandas_like():
        return frame.with_columns(series.alias(key) for key, series in replaced.items())
    native = frame.to_native().copy()
    for key, cells in exact.items():
        if cells is not None:
            native[key] = cells
    for key, series in replaced.items():
        native[key] = series.to_native().set_axis(native.index)
    return nw.from_native(native)


def _holds_plain_numbers(series: Series, column: Column) -> bool:
    """Tell whether a pandas column is one array of numbers, which NumPy writes many times as fast."""
    dtype = series.to_native().dtype
    return column.kind == "number" and isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _cast_exactly(cells: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any] | None:
    with np.errstate(all="ignore"):
        cast = cells.astype(dtype)
    return cast if np.array_equal(cast, cells, equal_nan=True) else None


def holds_objects(series: Series) -> bool:
    """Tell whether a column may write a blank as None, NaN or NA, which scikit-learn tells apart."""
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
