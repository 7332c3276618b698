"""Rows in the order of their group keys. Trees keep that order, so a group is one run of positions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from .compiling import inner

START, STOP = 0, 1


class Grouping(NamedTuple):
    order: NDArray[np.int64]
    keys: NDArray[np.int64]
    """Of each group, rising."""
    edges: NDArray[np.int32]
    """The position at which each group starts, and the number of rows."""

    @classmethod
    def of(cls, keys: NDArray[np.int64] | None, n_rows: int) -> "Grouping":
        if keys is None:
            return cls(np.arange(n_rows), np.zeros(1, np.int64), np.array([0, n_rows], np.int32))
        order = keys.argsort()
        ordered = keys[order]
        starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
        return cls(order, ordered[starts], np.append(starts, n_rows).astype(np.int32))


class Groups(NamedTuple):
    queries: Grouping
    rows: Grouping
    runs: NDArray[np.int32]
    """Per query, the positions among the rows at which its group starts and stops."""

    @classmethod
    def of(cls, block: Block) -> "Groups":
        rows = Grouping.of(block.row_keys, len(block.rows))
        queries = rows if block.queries is block.rows else Grouping.of(block.query_keys, len(block.queries))
        runs = np.empty((len(block.queries), 2), np.int32)
        if block.row_keys is None:
            runs[:, START], runs[:, STOP] = rows.edges
            return cls(queries, rows, runs)
        for end, side in ((START, "left"), (STOP, "right")):
            edges = rows.edges[rows.keys.searchsorted(queries.keys, side)]  # type: ignore[call-overload]
            runs[queries.order, end] = edges.repeat(np.diff(queries.edges))
        return cls(queries, rows, runs)

    @property
    def n_pairs(self) -> int:
        return int((self.runs[:, STOP] - self.runs[:, START]).sum(dtype=np.int64))


@inner
def lanes_between(start: int, stop: int) -> np.uint64:
    """The bits from `start` up to `stop`, either of which may lie outside 0 to 64."""
    start, stop = max(start, 0), min(stop, 64)
    return (
        (~np.uint64(0) >> np.uint64(64 - stop + start)) << np.uint64(start) if start < stop else np.uint64(0)
    )
