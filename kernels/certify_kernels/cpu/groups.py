"""The order of rows by their group keys.

Both searches keep this order in their trees. A group is then one run of positions, and a query visits only
the nodes that overlap the run of its own group.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from .compiler import inner

START, STOP = 0, 1


class Grouping(NamedTuple):
    order: NDArray[np.int64]
    keys: NDArray[np.int64]
    """These are the groups' keys, in rising order."""
    edges: NDArray[np.int32]
    """These are the positions at which the groups start, followed by the number of rows."""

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
    """For each query, these are the positions among the rows at which its group starts and stops."""

    @classmethod
    def of(cls, block: Block) -> "Groups":
        runs = np.zeros((len(block.queries), 2), np.int32)
        if block.row_keys is None:
            runs[:, STOP] = len(block.rows)
            return cls(Grouping.of(None, len(runs)), _commonest_label_apart(block), runs)
        rows = Grouping.of(block.row_keys, len(block.rows))
        queries = rows if block.queries is block.rows else Grouping.of(block.query_keys, len(block.queries))
        for end, side in ((START, "left"), (STOP, "right")):
            edges = rows.edges[rows.keys.searchsorted(queries.keys, side)]  # type: ignore[call-overload]
            runs[queries.order, end] = edges.repeat(np.diff(queries.edges))
        return cls(queries, rows, runs)

    @property
    def n_pairs(self) -> int:
        return int((self.runs[:, STOP] - self.runs[:, START]).sum(dtype=np.int64))


def _commonest_label_apart(block: Block) -> Grouping:
    """If a third of the queries share a label, order the rows of that label last.

    Those queries ignore such rows, and can then skip them a whole subtree at a time.
    """
    sample = np.sort(block.query_labels[:: -(-len(block.queries) // 256)])
    third = len(sample) // 3
    common = sample[third:][sample[third:] == sample[: len(sample) - third]]
    if not len(common) or common[-1] < 0:
        return Grouping.of(None, len(block.rows))
    is_common = block.row_labels == common[-1]
    parts = np.flatnonzero(~is_common), np.flatnonzero(is_common)
    return Grouping(
        np.concatenate(parts), np.arange(2), np.array([0, len(parts[0]), len(is_common)], np.int32)
    )


@inner
def lanes_between(start: int, stop: int) -> np.uint64:
    """Return a mask of the bits from `start` up to `stop`, either of which may lie outside 0 to 64."""
    start, stop = max(start, 0), min(stop, 64)
    return (
        (~np.uint64(0) >> np.uint64(64 - stop + start)) << np.uint64(start) if start < stop else np.uint64(0)
    )
