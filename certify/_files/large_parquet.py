"""Parquet that is too large for memory. Its numbers go to disk, column by column, a batch at a time."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.dataset
import pyarrow.parquet
from numpy.typing import NDArray

from certify._core.columns import Names, UnknownColumn
from certify._core.limits import MB, machine_memory, require_expansion, require_memory, require_size
from certify._core.spilling import is_too_large, on_disk

from .columns import ragged_vector
from .limits import require_columns
from .options import Options

_VALUES_PER_BATCH = 2**21
_SMALL_FILE = 100 * MB
_UNBUFFERED = pyarrow.dataset.ParquetFragmentScanOptions(
    pre_buffer=False, use_buffered_stream=True, buffer_size=2**16
)


class LargeParquet:
    """A file or a folder, opened as far as its layout."""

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
        """Judged by the values, of 4 bytes or more each, since they may be packed far tighter in the file."""
        return (
            is_too_large(self._n_bytes) and 0 < len(set(self.names)) == len(self.names) and self._n_rows > 0
        )

    def read(self, options: Options) -> tuple[Any, dict[str, NDArray[Any]]]:
        """An Arrow table of what stays in memory, and the other columns.

        A column of vectors has a row for each element. An ignored one is not read: zeros stand in for it.
        """
        index = (self._dataset.schema.pandas_metadata or {}).get("index_columns", [])
        naming = {
            *self._spelt(options.label, options.id, options.group),
            *filter(self.names.__contains__, index),
        }
        ignored = self._spelt(*options.ignore) - naming
        columns = self._spilled([name for name in self.names if name not in naming | ignored])
        columns |= dict.fromkeys(ignored, np.broadcast_to(np.int8(0), self._n_rows))
        held = [name for name in self.names if name not in columns]
        return self._dataset.read(held, use_pandas_metadata=True), columns

    def _text_bytes(self) -> int:
        """The file holds a repeated text once, and states no size for all of its copies."""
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
        """The columns that these names mean. A wrong name is refused later, in the usual words."""
        lookup, found = Names([name.strip() for name in self.names]), set[Any]()
        for name in filter(None, given):
            with suppress(UnknownColumn):
                found.add(lookup.canonical(name))
        return {name for name in self.names if name.strip() in found}

    def _spilled(self, names: list[str]) -> dict[str, NDArray[Any]]:
        """Those that are numbers, or lists of as many numbers. Integers with gaps are left to pandas."""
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
        """One file for each type, since a process may hold only so many open."""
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
        for row in np.flatnonzero(lengths != length):
            raise ragged_vector(f"{self._path}, row {start + row}", name.strip(), lengths[row], length)


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pyarrow.ListType | pyarrow.LargeListType | pyarrow.FixedSizeListType)


def _numbers(cells: Any) -> NDArray[Any]:
    """A missing number is NaN, which turns integers into floats."""
    if _is_list(cells.type):
        return _numbers(cells.flatten()).reshape(len(cells), -1)
    return np.asarray(cells.to_numpy(zero_copy_only=False))
