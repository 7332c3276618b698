"""Writing some rows of a Parquet or Feather file, with its schema, metadata, index and compression."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.ipc
import pyarrow.parquet
from numpy.typing import NDArray

from certify._core.options import option

from .formats import format_of

_CODEC_NAMES = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}
# In a compressed Feather file, each buffer is its length in 8 bytes and then a frame of LZ4 or Zstandard.
_FIRST_FRAME = re.compile(rb'\0\0\0\0(?:(?P<lz4>\x04"M\x18)|(?P<zstd>\(\xb5/\xfd))')
_BYTES_SEARCHED = 2**24


def check_arrow_part(source: Path, label: str | None, *, relabel: bool) -> None:
    """Write a file of no rows, and see that its columns come back as they are in the source."""
    file = _opened(source)
    if relabel and label not in [name.strip() for name in file.schema.names]:
        raise ValueError(
            f"the labels {label!r} are no column of their own in {source}, so they cannot be changed; "
            f"give them one, or use {option('drop_only')}"
        )
    try:
        file.write(io.BytesIO(), file.schema, [])
    except pyarrow.ArrowException as error:
        raise ValueError(
            f"pyarrow cannot write the rows of {source} back ({error}); save it with pandas first"
        ) from None
    if isinstance(file, _Parquet):
        file.require_same_columns()


def write_arrow_part(
    source: Path, target: Path, chosen: NDArray[np.bool_], donors: NDArray[np.intp], label: str | None
) -> None:
    """One row group or batch is held at a time, so the file may be larger than memory."""
    file = _opened(source)
    schema, ids = _with_index(file, chosen)
    labels, at = None, 0
    if (donors != np.arange(len(donors))).any():
        at = [name.strip() for name in schema.names].index(label)
        labels = _taken(file.column(at), donors)

    def pieces() -> Iterator[Any]:
        start = 0
        for table in file.tables():
            columns, rows = table.columns, np.flatnonzero(chosen[start : start + len(table)])
            if labels is not None:
                columns[at] = labels.slice(start, len(table))
            if ids is not None:
                columns.append(pyarrow.array(ids[start : start + len(table)]))
            if len(rows) or start == 0:  # Even a piece with no rows carries the categories.
                yield pyarrow.Table.from_arrays([_taken(column, rows) for column in columns], schema=schema)
            start += len(table)

    with target.open("wb") as sink:
        file.write(sink, schema, pieces())


class _Parquet:
    """A file, or a folder of them."""

    def __init__(self, path: Path) -> None:
        self._path, self._dataset = path, pyarrow.parquet.ParquetDataset(path)
        self._files = self._dataset.fragments
        self._stored = next((file for file in self._files if file.metadata.num_rows), self._files[0]).metadata
        self._leaves = [self._stored.schema.column(at) for at in range(self._stored.num_columns)]
        self._has_int96 = any(leaf.physical_type == "INT96" for leaf in self._leaves)
        if self._has_int96 and not self._fits_nanoseconds():
            self._dataset = pyarrow.parquet.ParquetDataset(path, coerce_int96_timestamp_unit="us")
            self._files = self._dataset.fragments
        added = {key: text for key, text in (self._stored.metadata or {}).items() if key != b"ARROW:schema"}
        self.schema = self._dataset.schema.with_metadata((self._dataset.schema.metadata or {}) | added)

    def ranges(self) -> list[range | None]:
        return [_range_index(file.physical_schema, file.metadata.num_rows) for file in self._files]

    def column(self, at: int) -> Any:
        return self._dataset.read([self.schema.names[at]]).column(0)

    def tables(self) -> Iterator[Any]:
        for file in self._files:
            for group in file.split_by_row_group():
                yield group.to_table(self._dataset.schema)

    def write(self, sink: Any, schema: Any, tables: Iterable[Any]) -> None:
        settings = self._settings()
        group = self._stored.row_group(0)
        names = [group.column(at).compression for at in range(group.num_columns)]
        codecs = [_CODEC_NAMES.get(name, name) for name in names]
        leaves = self._written(schema, settings).schema
        # The columns of a folder's partitions and of an index come last, and get the first column's codec.
        compression = {
            leaves.column(at).path: codecs[at if at < len(codecs) else 0] for at in range(len(leaves))
        }
        with pyarrow.parquet.ParquetWriter(sink, schema, compression=compression, **settings) as writer:
            for table in tables:
                writer.write_table(table)

    def require_same_columns(self) -> None:
        first = self._files[0].physical_schema
        for file in self._files:
            if extra := set(file.physical_schema.names) - set(first.names):
                raise ValueError(
                    f"the column {min(extra)!r} of {file.path} is not in {self._files[0].path}, and would be "
                    "lost; give all the files of the folder the same columns"
                )
        written = self._written(self.schema, self._settings()).schema
        for at, leaf in enumerate(self._leaves):
            kind = leaf.logical_type.type
            if kind not in ("NONE", "INT", written.column(at).logical_type.type):
                raise ValueError(
                    f"the column {leaf.path!r} of {self._path} has the type {kind}, which pyarrow cannot "
                    "write; save that column as plain text or numbers first"
                )

    def _settings(self) -> dict[str, Any]:
        """Those with which each column is stored as the source stores it."""
        settings: dict[str, Any] = {
            "version": "1.0" if self._stored.format_version == "1.0" else "2.6",
            "use_deprecated_int96_timestamps": self._has_int96,
            "use_compliant_nested_type": not any(".list.item" in leaf.path for leaf in self._leaves),
        }
        if any(leaf.logical_type.type == "DECIMAL" and "INT" in leaf.physical_type for leaf in self._leaves):
            settings["store_decimal_as_integer"] = True
        latest = settings | {"version": "2.6"}
        if self._written(self.schema, settings).schema != self._written(self.schema, latest).schema:
            return latest  # Other programs write "1.0" on files with later types.
        return settings

    def _fits_nanoseconds(self) -> bool:
        """Spark's dates, such as 9999-12-31, would wrap around in pyarrow's usual unit."""
        names = list({leaf.path.split(".")[0] for leaf in self._leaves if leaf.physical_type == "INT96"})
        coarse = pyarrow.parquet.ParquetDataset(self._path, coerce_int96_timestamp_unit="us").read(names)
        try:
            coarse.cast(pyarrow.schema(map(self._dataset.schema.field, names)))
        except pyarrow.ArrowInvalid:
            return False
        return True

    @staticmethod
    def _written(schema: Any, settings: dict[str, Any]) -> Any:
        """The layout that these settings give."""
        pyarrow.parquet.ParquetWriter(sink := io.BytesIO(), schema, **settings).close()
        return pyarrow.parquet.read_metadata(sink)


class _Feather:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            start = file.read(_BYTES_SEARCHED)
        if start.startswith(b"FEA1"):
            raise ValueError(
                f"{path} is in the first version of Feather, which pyarrow is ceasing to write; "
                "save it again with pandas' to_feather"
            )
        frame = _FIRST_FRAME.search(start)
        self._compression = frame.lastgroup if frame else None
        self._reader = pyarrow.ipc.open_file(pyarrow.memory_map(str(path)))
        self.schema = self._reader.schema

    def ranges(self) -> list[range | None]:
        return []

    def column(self, at: int) -> Any:
        chunks = [chunk for table in self.tables() for chunk in table.column(at).chunks]
        return pyarrow.chunked_array(chunks)

    def tables(self) -> Iterator[Any]:
        for at in range(self._reader.num_record_batches):
            yield pyarrow.Table.from_batches([self._reader.get_batch(at)])

    def write(self, sink: Any, schema: Any, tables: Iterable[Any]) -> None:
        options = pyarrow.ipc.IpcWriteOptions(compression=self._compression, emit_dictionary_deltas=True)
        footer = getattr(self._reader, "metadata", None)  # Earlier releases of pyarrow cannot see it.
        extra = {"metadata": footer} if footer else {}
        with pyarrow.ipc.new_file(sink, schema, options=options, **extra) as writer:
            for table in tables:
                writer.write_table(table)


def _opened(path: Path) -> _Parquet | _Feather:
    return _Parquet(path) if format_of(path) == "parquet" else _Feather(path)


def _taken(column: Any, rows: NDArray[np.intp]) -> Any:
    try:
        return column.take(rows)
    except pyarrow.ArrowNotImplementedError:  # Such as for the string views that polars writes.
        values = column.to_pylist()
        return pyarrow.chunked_array([pyarrow.array([values[row] for row in rows.tolist()], column.type)])


def _with_index(file: _Parquet | _Feather, chosen: NDArray[np.bool_]) -> tuple[Any, NDArray[Any] | None]:
    """The schema to write, and the values of one more column, if pandas' index needs one.

    pandas keeps an evenly spaced index in the metadata alone, where it cannot have gaps. An index with no
    name that counts from 0 is a mere position, and counts from 0 again.
    """
    schema, pandas = file.schema, file.schema.pandas_metadata
    index = _range_record(schema)
    whole = _range_index(schema, len(chosen))
    if index is None or (whole is not None and chosen.all()):
        return schema, None
    ranges = [whole] if whole is not None else file.ranges()
    known = [steps for steps in ranges if steps is not None]
    is_position = index["name"] is None and all(steps == range(len(steps)) for steps in known)
    if is_position or not known or len(known) < len(ranges):
        ids = None
        pandas["index_columns"] = [index | {"start": 0, "stop": int(chosen.sum()), "step": 1}]
    else:
        ids = np.concatenate([np.arange(steps.start, steps.stop, steps.step) for steps in known])
        unnamed = (f"__index_level_{level}__" for level in range(len(schema) + 1))
        names = (*([] if index["name"] is None else [str(index["name"])]), *unnamed)
        name = next(name for name in names if name not in schema.names)
        schema = schema.append(pyarrow.field(name, pyarrow.int64()))
        types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        pandas["columns"].append({"name": index["name"], "field_name": name, **types})
        pandas["index_columns"] = [name]
    return schema.with_metadata(file.schema.metadata | {b"pandas": json.dumps(pandas)}), ids


def _range_record(schema: Any) -> dict[str, Any] | None:
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    return levels[0] if len(levels) == 1 and isinstance(levels[0], dict) else None


def _range_index(schema: Any, n_rows: int) -> range | None:
    """None also for a range of the wrong length, which pandas passes over."""
    index = _range_record(schema)
    steps = None if index is None else range(index["start"], index["stop"], index["step"])
    return steps if steps is not None and len(steps) == n_rows else None
