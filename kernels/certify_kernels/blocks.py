"""Cutting a scan into blocks that fit the memory limit, and what a device must do with one block."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .execution import Advance, Execution
from .results import Nearest, Pairs
from .rule import Rule
from .storage import Rows, common_storage

_INDEX_BYTES_PER_ROW = 200


@dataclass(frozen=True, eq=False)
class Block:
    """Non-empty queries and rows in common storage. `queries is rows` when a table meets itself."""

    queries: NDArray[Any]
    rows: NDArray[Any]
    query_labels: NDArray[np.int32]
    """Each query ignores the rows that carry its label. With -1 it ignores none."""
    row_labels: NDArray[np.int32]
    """Never negative."""
    rule: Rule
    execution: Execution
    advance: Advance
    """Takes fractions of this block's work."""
    query_keys: NDArray[np.int64] | None = None
    row_keys: NDArray[np.int64] | None = None
    known_limits: NDArray[np.float64] | None = None
    """Per query, the distance beyond which a nearest row is needless, as earlier blocks can show."""


class Backend(Protocol):
    """The three scans on one block. Indices count from the block's first row."""

    def nearest(self, block: Block, within: float, *, rival: bool) -> Nearest:
        """No row beyond `within`, which is finite, is found. Column 1 is filled only if `rival`."""

    def count(
        self, block: Block, radius: float, weights: NDArray[np.int64], n_columns: int
    ) -> NDArray[np.int64]:
        """Summed weights, of shape (queries, n_columns). Given several, a row's label is its column."""

    def pairs(self, block: Block, radius: float, max_pairs: int) -> Pairs:
        """Raises TooManyPairsError as soon as more than `max_pairs` are found."""


@dataclass(frozen=True, eq=False)
class Scan:
    """All queries against all rows."""

    queries: Rows
    rows: Rows
    query_labels: NDArray[np.int32]
    row_labels: NDArray[np.int32]
    rule: Rule
    execution: Execution
    query_keys: NDArray[np.int64] | None = None
    row_keys: NDArray[np.int64] | None = None

    def blocks(self, title: str) -> Iterator[tuple[slice, slice, Block]]:
        """Each block with its place among the queries and the rows. The rows vary fastest."""
        capacity = self._rows_that_fit()
        query_step = max(1, min(len(self.queries), max(capacity // 2, capacity - len(self.rows))))
        row_step = max(1, capacity - query_step)
        if self.queries is self.rows and len(self.rows) <= capacity:
            query_step = row_step = capacity
        with self.execution.progress(title) as advance:
            for query_part in _even_slices(len(self.queries), query_step):
                queries = self.queries[query_part]
                for row_part in _even_slices(len(self.rows), row_step):
                    yield query_part, row_part, self._block(queries, query_part, row_part, advance)

    def _block(self, queries: NDArray[Any], query_part: slice, row_part: slice, advance: Advance) -> Block:
        meets_itself = self.queries is self.rows and query_part == row_part
        rows = queries if meets_itself else self.rows[row_part]
        share = len(queries) * len(rows) / (len(self.queries) * len(self.rows))
        return Block(
            *common_storage(queries, rows),
            self.query_labels[query_part],
            self.row_labels[row_part],
            self.rule,
            self.execution,
            lambda fraction: advance(fraction * share),
            None if self.query_keys is None else self.query_keys[query_part],
            None if self.row_keys is None else self.row_keys[row_part],
        )

    def _rows_that_fit(self) -> int:
        if self.execution.block_rows is not None:
            return 2 * self.execution.block_rows
        # A value may be held as read, in common storage or a leaf, and in five more bytes of an index.
        value_bytes = 2 * max(self.queries.dtype.itemsize, self.rows.dtype.itemsize) + 5
        row_bytes = self.rows.shape[1] * value_bytes + _INDEX_BYTES_PER_ROW
        return max(2, self.execution.memory_limit // row_bytes)


def _even_slices(length: int, longest: int) -> list[slice]:
    count = -(-length // longest)
    return [slice(length * part // count, length * (part + 1) // count) for part in range(count)]
