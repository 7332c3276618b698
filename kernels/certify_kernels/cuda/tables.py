"""Putting a block on the GPU, in the layout that the kernels read. The constants are those of tiles.cu."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from . import program
from .arrays import on_host
from .program import Variant
from .runtime import load_cupy

THREADS = 128
PANEL = 64
STAGE = 8
NOTE_BYTES = 16
CANDIDATE_BYTES = 24

MOST_COLUMNS = 2**22
"""The margins in metrics.cu are proved up to here."""
_MOST_COLUMNS_OF_SQUARED_BYTES = 2**15  # Their sum stays below 2**31.
_SCALE_EXPONENTS = -450, 400
_SAMPLED_ROWS = 33

_TABLE = np.dtype([("values", "u8"), ("words", "u8"), ("notes", "u8"), ("n_rows", "i8")])
_PROBLEM = np.dtype(
    [
        ("queries", _TABLE),
        ("rows", _TABLE),
        ("n_columns", "i8"),
        ("n_words", "i8"),
        ("scale", "f8"),
        ("budgets", "u8"),
    ]
)


def variant_of(block: Block) -> Variant:
    rule, storage = block.rule, block.rows.dtype.name
    is_too_wide = rule.norm == "l2" and block.rows.shape[1] > _MOST_COLUMNS_OF_SQUARED_BYTES
    if storage == "uint8" and (is_too_wide or rule.budgets is not None):
        storage = "float32"
    return Variant(storage, "cosine" if rule.is_cosine else rule.norm, rule.budgets is not None)


def groups(length: int, size: int) -> int:
    return -(-length // size)


@dataclass(frozen=True, eq=False)
class Table:
    """CuPy arrays, which must outlive the kernels that hold their addresses."""

    values: Any
    words: Any
    notes: Any

    def fields(self) -> tuple[int, int, int, int]:
        return self.values.data.ptr, self.words.data.ptr, self.notes.data.ptr, len(self.values)


class PackedBlock:
    """A block whose rows are on the current GPU. Its queries follow, a batch at a time."""

    def __init__(self, block: Block) -> None:
        self.cupy = load_cupy()
        variant = variant_of(block)
        self._block, self._storage, self._module = block, variant.storage, _module(self.cupy, variant)
        n_columns, is_bytes = block.rows.shape[1], self._storage == "uint8"
        self._n_words = STAGE * groups(n_columns, STAGE * (4 if is_bytes else 1))
        budgets = np.ones(1) if block.rule.budgets is None else block.rule.budgets
        center, self._scale = (np.zeros(1), 1.0) if is_bytes else _center_and_scale(block.rows, budgets)
        self._center, self._budgets = self.cupy.asarray(center), self.cupy.asarray(budgets)
        self._query_groups, row_groups = _group_numbers(block)
        self.rows = self._table(block.rows, block.row_labels, row_groups)

    def queries(self, part: slice) -> Table:
        values = self.rows.values if self._block.queries is self._block.rows else self._block.queries
        return self._table(values[part], self._block.query_labels[part], self._query_groups[part])

    def launch(self, kernel: str, queries: Table, n_chunks: int, *arguments: Any) -> None:
        """CuPy checks no argument: scalars must have the kernel's exact types, and arrays be contiguous."""
        self._launch(kernel, queries, self.rows, n_chunks, *arguments)

    def _launch(self, kernel: str, queries: Table, rows: Table, n_chunks: int, *arguments: Any) -> None:
        fields = (
            queries.fields(),
            rows.fields(),
            queries.values.shape[1],
            self._n_words,
            self._scale,
            self._budgets.data.ptr,
        )
        grid = groups(len(queries.values), THREADS), n_chunks
        # CuPy passes a NumPy array of one element by value.
        self._module.get_function(kernel)(grid, (THREADS,), (np.array([fields], _PROBLEM), *arguments))

    def _table(self, values: NDArray[Any], labels: NDArray[np.int32], numbers: NDArray[Any]) -> Table:
        cupy, n_padded = self.cupy, THREADS * groups(len(values), THREADS)
        table = Table(
            cupy.asarray(values, dtype=self._storage, order="C"),
            cupy.empty(n_padded * self._n_words, np.int32),
            cupy.empty(n_padded * NOTE_BYTES, np.uint8),
        )
        tags = [cupy.asarray(tag, dtype=np.int32, order="C") for tag in (labels, numbers)]
        self._launch("pack", table, table, 1, *tags, self._center)
        return table


@cache
def _module(cupy: Any, variant: Variant) -> Any:
    """CuPy builds it on first use on each device, and keeps the binary on disk."""
    return cupy.RawModule(code=program.source(), options=variant.options())


def _group_numbers(block: Block) -> list[NDArray[Any]]:
    """Of the queries and of the rows. Unlike the keys, they fit an int32."""
    if block.query_keys is None or block.row_keys is None:
        return [np.zeros(len(table), np.int32) for table in (block.queries, block.rows)]
    _, numbers = np.unique(np.concatenate([block.query_keys, block.row_keys]), return_inverse=True)
    return np.split(numbers, [len(block.queries)])


@np.errstate(over="ignore")
def _center_and_scale(rows: NDArray[Any], budgets: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """Brings a typical row near the unit cube. Any choice is correct, and medians resist outliers."""
    sample = on_host(rows[:: groups(len(rows), _SAMPLED_ROWS)]).astype(np.float64)
    center = np.median(sample, axis=0)
    spreads = np.abs((sample - center) / budgets).max(axis=1)
    exponent = math.frexp(np.median(spreads) or spreads.max())[1]
    return center, 2.0 ** int(np.clip(-exponent, *_SCALE_EXPONENTS))
