"""A scan, its division into blocks that fit the memory limit, and the interface of a back end."""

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
    """Some queries and rows, neither empty, in common storage. In a self-join, `queries is rows`."""

    queries: NDArray[Any]
    rows: NDArray[Any]
    query_labels: NDArray[np.int32]
    """Each query ignores the rows that carry its label. With -1 it ignores none."""
    row_labels: NDArray[np.int32]
    """These are never negative."""
    rule: Rule
    execution: Execution
    advance: Advance
    """The back end calls this with each further fraction of the block that it finishes."""
    query_keys: NDArray[np.int64] | None = None
    row_keys: NDArray[np.int64] | None = None
    known_limits: NDArray[np.float64] | None = None
    """For each query, no row beyond this distance is needed, given what earlier blocks found."""


class Backend(Protocol):
    """A back end runs the three scans on one block. Its indices count from the block's first row."""

    def nearest(self, block: Block, within: float, *, rival: bool) -> Nearest:
        """Find the nearest rows up to `within`, which is finite. Column 1 is filled only if `rival`."""

    def count(
        self, block: Block, radius: float, weights: NDArray[np.int64], n_columns: int
    ) -> NDArray[np.int64]:
        """Sum the weights within the radius. With several columns, a row's label is its column."""

    def pairs(self, block: Block, radius: float, max_pairs: int) -> Pairs:
        """List the pairs. Raise TooManyPairsError as soon as more than `max_pairs` are found."""


@dataclass(frozen=True, eq=False)
class Scan:
    """A request to compare all queries with all rows."""

    queries: Rows
    rows: Rows
    query_labels: NDArray[np.int32]
    row_labels: NDArray[np.int32]
    rule: Rule
    execution: Execution
    query_keys: NDArray[np.int64] | None = None
    row_keys: NDArray[np.int64] | None = None

    def blocks(self, title: str) -> Iterator[tuple[slice, slice, Block]]:
        """Yield each block with its slices of the queries and of the rows. The rows vary fastest."""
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
        is_self_join = self.queries is self.rows and query_part == row_part
        rows = queries if is_self_join else self.rows[row_part]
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
        row_bytes = max(map(bytes_per_row, (self.queries, self.rows)))
        if self.rule.is_cosine and self.rows.dtype != np.float64:  # The back end may make unit rows of them.
            row_bytes += 12 * self.rows.shape[1]
        return max(2, self.execution.memory_limit // row_bytes)


def bytes_per_row(rows: Rows) -> int:
    """A value may be held as read, in common storage or a leaf, and in five more bytes of an index."""
    return rows.shape[1] * (2 * rows.dtype.itemsize + 5) + _INDEX_BYTES_PER_ROW


def _even_slices(length: int, longest: int) -> list[slice]:
    count = -(-length // longest)
    return [slice(length * part // count, length * (part + 1) // count) for part in range(count)]
