"""Parquet and Feather files: reading them, and writing some of their rows back.

The numbers of a Parquet file that is too large for memory go to disk, a batch at a time. A written file keeps
its source's schema, metadata, index and compression.
"""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pyarrow
import pyarrow.compute
import pyarrow.dataset
import pyarrow.feather
import pyarrow.ipc
import pyarrow.parquet
from numpy.typing import NDArray

from certify._core.arrays import Mask
from certify._core.columns import Names, UnknownColumn
from certify._core.limits import MB, machine_memory, require_expansion, require_memory, require_size
from certify._core.options import option
from certify._core.spilling import NoRoom, is_too_large, on_disk

from .columns import FileTable, Wanted, consensus_name, ragged_vector, table_of_columns
from .formats import format_of
from .limits import require_columns
from .options import Options

_VALUES_PER_BATCH = 2**21
_SMALL_FILE = 100 * MB
_UNBUFFERED = pyarrow.dataset.ParquetFragmentScanOptions(
    pre_buffer=False, use_buffered_stream=True, buffer_size=2**16
)

_CODEC_NAMES = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}
# In a compressed Feather file, each buffer is its length in 8 bytes and then a frame of LZ4 or Zstandard.
_FIRST_FRAME = re.compile(rb'\0\0\0\0(?:(?P<lz4>\x04"M\x18)|(?P<zstd>\(\xb5/\xfd))')
_BYTES_SEARCHED = 2**24


def read_arrow(path: Path, options: Options, wanted: Wanted) -> FileTable:
    """Read the table. With no id column, an index other than 0, 1, 2, ... gives the ids."""
    names: list[str] = []
    spilled: dict[str, NDArray[Any]] = {}
    with _reader_of(path) as reader:
        if format_of(path) == "parquet" and (large := _LargeParquet(path)).is_needed:
            names, (held, spilled) = large.names, large.read(options)
        else:
            _require_modest_feather(path)
            held = reader.read_table(path)
    frame = held.to_pandas(integer_object_nulls=True)
    for name in {options.id, options.group, options.annotator}.intersection(frame.index.names).difference(
        [None]
    ):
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
    """Check the limits by unpacking each batch in turn, since a Feather file states no unpacked size."""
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


@contextmanager
def _reader_of(path: Path) -> Iterator[Any]:
    format = format_of(path)
    path.stat()  # pyarrow's own error would not say that the file is missing.
    try:
        yield pyarrow.parquet if format == "parquet" else pyarrow.feather
    except (MemoryError, NoRoom):
        raise
    except (pyarrow.ArrowException, OSError) as error:
        kind = "directory of Parquet files" if path.is_dir() else f"{format.title()} file"
        raise ValueError(f"{path} is not a readable {kind} ({error})") from None


class _LargeParquet:
    """A Parquet file or folder, of which only the layout has been read and checked against the limits."""

    def __init__(self, path: Path) -> None:
        self._path, self._dataset = path, pyarrow.parquet.ParquetDataset(path)
        self._files, self.names = self._dataset.fragments, self._dataset.schema.names
        self._n_rows = sum(file.metadata.num_rows for file in self._files)
        self._stored_names = set(self._files[0].physical_schema.names if self._files else ())
        require_columns(len(self.names), path)
        groups = (
            file.metadata.row_group(at) for file in self._files for at in range(file.metadata.num_row_groups)
        )
        chunks = (group.column(at) for group in groups for at in range(group.num_columns))
        sizes = [
            (part.total_compressed_size, part.total_uncompressed_size, part.num_values) for part in chunks
        ]
        packed, unpacked, n_values = np.array(sizes, float).reshape(-1, 3).T
        advice = "if you trust it, save it with compression=None and use_dictionary=False"
        require_expansion(int(packed.sum()), int(np.maximum(unpacked, n_values).sum()), path, advice)
        require_memory(self._n_rows, str(path))
        if packed.sum() < _SMALL_FILE:
            require_size(
                self._text_bytes(), machine_memory(), "text in this machine's memory", f"{path}, unpacked,"
            )
        self._n_bytes = np.maximum(unpacked, 4 * n_values).sum()

    @property
    def is_needed(self) -> bool:
        """Whether its values, at 4 bytes or more each, are too large for memory."""
        return (
            is_too_large(self._n_bytes) and 0 < len(set(self.names)) == len(self.names) and self._n_rows > 0
        )

    def read(self, options: Options) -> tuple[Any, dict[str, NDArray[Any]]]:
        """Return an Arrow table of the columns that stay in memory, and arrays on disk for the others.

        A column of vectors has a row for each element. An ignored one is not read: zeros stand in for it.
        """
        index = (self._dataset.schema.pandas_metadata or {}).get("index_columns", [])
        naming = {
            *self._spelt(*options.labels_among(self.names), options.id, options.group, options.annotator),
            *filter(self.names.__contains__, index),
        }
        ignored = self._spelt(*options.ignore) - naming
        columns = self._spilled([name for name in self.names if name not in naming | ignored])
        columns |= dict.fromkeys(ignored, np.broadcast_to(np.int8(0), self._n_rows))
        held = [name for name in self.names if name not in columns]
        return self._dataset.read(held, use_pandas_metadata=True), columns

    def _text_bytes(self) -> int:
        """Add up the texts. The file holds a repeated one once, and states no size for all of its copies."""
        n_bytes = 0
        for part in self._files:
            kinds = ("string", "large_string", "binary", "large_binary")
            names = [field.name for field in part.physical_schema if str(field.type) in kinds]
            with pyarrow.parquet.ParquetFile(part.path, read_dictionary=names) as file:
                for cells in (cells for batch in file.iter_batches(columns=names) for cells in batch.columns):
                    lengths = pyarrow.compute.binary_length(cells.dictionary).take(cells.indices)
                    n_bytes += pyarrow.compute.sum(lengths).as_py() or 0
        return n_bytes

    def _spelt(self, *given: str | None) -> set[str]:
        """Find the columns that these names mean. A wrong name is refused later, in the usual words."""
        lookup, found = Names([name.strip() for name in self.names]), set[Any]()
        for name in filter(None, given):
            with suppress(UnknownColumn):
                found.add(lookup.canonical(name))
        return {name for name in self.names if name.strip() in found}

    def _spilled(self, names: list[str]) -> dict[str, NDArray[Any]]:
        """Copy the numbers, and the even lists of them, to disk. Integers with gaps are left to pandas."""
        names = [name for name in names if name in self._stored_names and self._element_type(name)]
        first = next(self._batches(names, 1))
        shapes = {name: _numbers(first[name]).shape[1:] for name in names if first[name][0].is_valid}
        shapes |= {name: () for name in names if not _is_list(first[name].type)}
        columns = self._room_for({name: shape for name, shape in shapes.items() if 0 not in shape})
        width, start = sum(column.size for column in columns.values()) // self._n_rows, 0
        for batch in self._batches(list(columns), _VALUES_PER_BATCH // max(1, width) + 1):
            for name, column in list(columns.items()):
                if column.ndim > 1:
                    self._require_length(name, batch[name], len(column), start)
                if (values := _numbers(batch[name])).dtype == column.dtype:
                    column[..., start : start + len(batch)] = values.T
                else:
                    del columns[name]
            start += len(batch)
        return columns

    def _room_for(self, shapes: dict[str, tuple[int, ...]]) -> dict[str, NDArray[Any]]:
        """Make arrays on disk, in one file for each type, since a process may hold only so many open."""
        names_by_type, columns = defaultdict(list), dict[str, NDArray[Any]]()
        for name in shapes:
            names_by_type[self._element_type(name).to_pandas_dtype()].append(name)
        for dtype, names in names_by_type.items():
            ends = np.cumsum([np.prod(shapes[name], dtype=int) for name in names])
            parts = np.split(on_disk((int(ends[-1]), self._n_rows), dtype), ends[:-1])
            columns |= {
                name: part.reshape(*shapes[name], -1) for name, part in zip(names, parts, strict=True)
            }
        return columns

    def _element_type(self, name: str) -> Any:
        kind = self._dataset.schema.field(name).type
        kind = kind.value_type if _is_list(kind) else kind
        return kind if pyarrow.types.is_integer(kind) or pyarrow.types.is_floating(kind) else None

    def _batches(self, names: list[str], n_rows: int) -> Iterator[Any]:
        settings = {"batch_readahead": 0, "use_threads": False, "fragment_scan_options": _UNBUFFERED}
        for file in self._files:
            yield from filter(
                len, file.to_batches(self._dataset.schema, names, batch_size=n_rows, **settings)
            )

    def _require_length(self, name: str, lists: Any, length: int, start: int) -> None:
        lengths = pyarrow.compute.list_value_length(lists).fill_null(0).to_numpy()
        if (lengths != length).any():
            row = int((lengths != length).argmax())
            raise ragged_vector(f"{self._path}, row {start + row}", name.strip(), lengths[row], length)


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pyarrow.ListType | pyarrow.LargeListType | pyarrow.FixedSizeListType)


def _numbers(cells: Any) -> NDArray[Any]:
    """A missing number is NaN, which turns integers into floats."""
    if _is_list(cells.type):
        return _numbers(cells.flatten()).reshape(len(cells), -1)
    return np.asarray(cells.to_numpy(zero_copy_only=False))


def check_arrow_writable(source: Path, label: str | None, *, relabel: bool) -> None:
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


def write_arrow_rows(
    source: Path,
    target: Path,
    chosen: Mask,
    donors: NDArray[np.intp],
    label: str | None,
    consensus: NDArray[Any] | None = None,
) -> str | None:
    """One row group or batch is held at a time, so the file may be larger than memory."""
    file = _opened(source)
    schema, added = _with_index(file, chosen)
    labels, at, name = None, 0, None
    if consensus is not None:
        name, added = consensus_name(schema.names), [*added, consensus]
        schema = schema.append(pyarrow.field(name, pyarrow.array(consensus).type))
    if (donors != np.arange(len(donors))).any():
        at = [name.strip() for name in schema.names].index(label)
        labels = _taken(file.column(at), donors)

    def pieces() -> Iterator[Any]:
        start = 0
        for table in file.tables():
            columns, rows = table.columns, np.flatnonzero(chosen[start : start + len(table)])
            if labels is not None:
                columns[at] = labels.slice(start, len(table))
            columns += [pyarrow.array(ids[start : start + len(table)]) for ids in added]
            if len(rows) or start == 0:  # Even a piece with no rows carries the categories.
                yield pyarrow.Table.from_arrays([_taken(column, rows) for column in columns], schema=schema)
            start += len(table)

    with target.open("wb") as sink:
        file.write(sink, schema, pieces())
    return name


class _Parquet:
    """A Parquet file, or a folder of them, whose rows are to be written back."""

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

    def ranges(self, level: int) -> list[range | None]:
        return [_range_index(file.physical_schema, level, file.metadata.num_rows) for file in self._files]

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
        """Choose the writer's settings so that each column is stored as the source stores it."""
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
        """Return the layout that these settings give."""
        pyarrow.parquet.ParquetWriter(sink := io.BytesIO(), schema, **settings).close()
        return pyarrow.parquet.read_metadata(sink)


class _Feather:
    """A Feather file whose rows are to be written back."""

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

    def ranges(self, level: int) -> list[range | None]:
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


def _with_index(file: _Parquet | _Feather, chosen: Mask) -> tuple[Any, list[NDArray[Any]]]:
    """Return the schema to write, and the values of the further columns that pandas' index needs.

    pandas keeps an evenly spaced level of an index in the metadata alone, where it cannot have gaps. A plain
    index with no name that counts from 0 is a mere position, and counts from 0 again.
    """
    schema, metadata, added = file.schema, file.schema.pandas_metadata or {}, list[NDArray[Any]]()
    levels = metadata.get("index_columns", [])
    for level, index in enumerate(levels):
        whole = _range_index(file.schema, level, len(chosen))
        if not isinstance(index, dict) or (whole is not None and chosen.all()):
            continue
        ranges = [whole] if whole is not None else file.ranges(level)
        known = [steps for steps in ranges if steps is not None]
        counts_from_0 = all(steps == range(len(steps)) for steps in known)
        if (len(levels) == 1 and index["name"] is None and counts_from_0) or not 0 < len(known) == len(
            ranges
        ):
            levels[level] = index | {"start": 0, "stop": int(chosen.sum()), "step": 1}
        else:
            added.append(np.concatenate([np.arange(steps.start, steps.stop, steps.step) for steps in known]))
            unnamed = (f"__index_level_{number}__" for number in range(len(schema) + 1))
            names = (*([] if index["name"] is None else [str(index["name"])]), *unnamed)
            levels[level] = name = next(name for name in names if name not in schema.names)
            schema = schema.append(pyarrow.field(name, pyarrow.int64()))
            types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            metadata["columns"].append({"name": index["name"], "field_name": name, **types})
        schema = schema.with_metadata(file.schema.metadata | {b"pandas": json.dumps(metadata)})
    return schema, added


def _range_index(schema: Any, level: int, n_rows: int) -> range | None:
    """Return this level of pandas' index if it is a range of so many rows. pandas passes over any other."""
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    if level >= len(levels) or not isinstance(index := levels[level], dict):
        return None
    steps = range(index["start"], index["stop"], index["step"])
    return steps if len(steps) == n_rows else None
