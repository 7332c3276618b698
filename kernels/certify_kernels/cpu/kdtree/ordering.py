"""The order of the rows in a balanced k-d tree with full leaves.

The tree is implicit. A node is a range of leaves, and its children are the two halves of that range.
Any order would be correct, so nothing here needs a proof.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiler import inner, lean_kernel
from ..groups import Grouping
from ..simd.instructions import count_bits, permuted
from ..simd.vectors import absolute, lanes_at_most, lanes_equal, larger, load, smaller, splat, store
from ..workers import Span, Workers

MOST_DEPTH = 32
MIXED = -2
"""This is the label of a node whose rows have several labels."""

_ROWS_THAT_PICK_A_COLUMN = 32
_LANES = 64
_LARGEST_KEY = 2**15 - 1


class _Scratch(NamedTuple):
    pending: NDArray[np.int64]
    sums: NDArray[np.float32]
    values: NDArray[Any]
    keys: NDArray[np.int16]
    halves: NDArray[np.uint32]
    packings: NDArray[np.uint32] = np.argsort(
        ~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable"
    ).astype(np.uint32)
    """For each value of a byte, this lists the indices of its set bits first, and then the others."""


def spatial_order(
    points: NDArray[Any],
    grouping: Grouping,
    budgets: NDArray[np.float64] | None,
    leaf_size: int,
    workers: Workers,
    is_robust: bool = False,
) -> NDArray[np.int32]:
    """Return an order of the points that keeps each group together, and each node's points close together.

    A node is split along the column of greatest variance or, if `is_robust`, of the greatest sum of the
    square roots of its gaps. The second suits tables, where variance favours columns with a few outliers,
    which a split at the median does not separate.
    """
    order = grouping.order.astype(np.uint32)
    budgets = np.ones(points.shape[1]) if budgets is None else budgets

    def split(descend: bool, first_leaf: int, end_leaf: int) -> None:
        size = (end_leaf - first_leaf) * leaf_size + 2 * _LANES
        pending = np.empty((MOST_DEPTH + 1, 2), np.int64)
        pending[0] = first_leaf, end_leaf
        sums, keys = np.empty((2, len(budgets)), np.float32), np.empty((1, size), np.int16)
        scratch = _Scratch(pending, sums, np.empty(size, points.dtype), keys, np.empty((2, size), np.uint32))
        _split(points, budgets, grouping.edges, order, leaf_size, descend, is_robust, scratch)

    nodes: list[Span] = [(0, -(-len(points) // leaf_size))]
    # The top levels go one at a time, until every thread has subtrees, and none takes long.
    while (most := nodes[-1][1] - nodes[-1][0]) > 1 and most * leaf_size > 2**14:
        if len(nodes) >= workers.n_threads and most * leaf_size <= 2**18:
            break
        workers.run(partial(split, False), nodes, are_brief=True)
        nodes = [half for a, b in nodes for half in ((a, (a + b) // 2), ((a + b) // 2, b))]
    workers.run(partial(split, True), nodes, are_brief=True)
    return order.view(np.int32)


@lean_kernel
def _split(
    points: NDArray[Any],
    budgets: NDArray[np.float64],
    group_edges: NDArray[np.int32],
    order: NDArray[np.uint32],
    leaf_size: int,
    descend: bool,
    is_robust: bool,
    scratch: _Scratch,
) -> None:
    pending, depth = scratch.pending, 1
    while depth > 0:
        depth -= 1
        first, end = pending[depth, 0], pending[depth, 1]
        if end - first < 2:
            continue
        middle = (first + end) // 2
        group = _group_at(group_edges, middle * leaf_size)  # Only the group that spans the middle is split.
        start = larger(first * leaf_size, np.int64(group_edges[group]))
        own = order[start : smaller(end * leaf_size, np.int64(group_edges[group + 1]))]
        column = _most_spread_column(points, budgets, own, scratch.sums, is_robust)
        _move_least_to_front(points, np.uint64(column), own, middle * leaf_size - start, scratch)
        if descend:
            pending[depth, 0], pending[depth, 1] = middle, end
            pending[depth + 1, 0], pending[depth + 1, 1] = first, middle
            depth += 2


@inner
def _group_at(edges: NDArray[np.int32], position: int) -> int:
    first, end = 0, len(edges) - 1
    while end - first > 1:
        middle = (first + end) // 2
        first, end = (middle, end) if edges[middle] <= position else (first, middle)
    return first


@inner
def _most_spread_column(
    points: NDArray[Any],
    budgets: NDArray[np.float64],
    rows: NDArray[np.uint32],
    sums: NDArray[np.float32],
    is_robust: bool,
) -> int:
    """Choose the column to split, from a sample of the node's rows."""
    width = len(budgets)
    for column in range(width):
        sums[0, column] = sums[1, column] = 0
    count = smaller(len(rows) // 8 + 4 if is_robust else len(rows), _ROWS_THAT_PICK_A_COLUMN)
    origin, step = points[rows[0]], (len(rows) << 16) // count
    for sample in range(1, count):
        point = points[rows[sample * step >> 16]]
        for column in range(width):
            gap = np.float32(point[column]) - np.float32(origin[column])
            sums[0, column] += math.sqrt(absolute(gap)) if is_robust else gap
            sums[1, column] += gap * gap
        origin = point if is_robust else origin
    best, widest = np.int64(rows[0] % np.uint32(width)), 0.0
    for column in range(width):
        square = sums[0, column] * sums[0, column]
        spread = square if is_robust else (sums[1, column] * count - square) / budgets[column]
        if spread / budgets[column] > widest:
            best, widest = np.int64(column), spread / budgets[column]
    return best  # type: ignore[return-value]


@inner
def _move_least_to_front(
    points: NDArray[Any], column: np.uint64, rows: NDArray[np.uint32], rank: int, scratch: _Scratch
) -> None:
    """Partition the rows stably, so that the `rank` rows with the least values in the column come first.

    Values are compared by 16-bit keys. A key is the leading half of a float32 of the value less an origin.
    """
    values, keys, count = scratch.values, scratch.keys, np.uint64(len(rows))
    for place in range(count):
        values[place] = points[rows[place], column]
    origin = np.float64(values[count >> np.uint64(1)])
    for attempt in range(2):
        for place in range(count):
            bits = np.float32(values[place] - origin).view(np.int32)
            keys[0, place] = (bits >> 16) ^ (bits >> 31 & _LARGEST_KEY)  # Sorts as the float does.
        store(keys, 0, count, splat(_LARGEST_KEY, load(keys, 0, 0, _LANES)))
        median, n_below, n_tied = _key_of_rank(keys, len(rows), rank)
        if attempt or 16 * n_tied < len(rows) or n_tied < 8:
            break
        # Far from the origin, keys cannot tell close values apart.
        first, last = 0, len(rows) - 1
        while keys[0, first] != median:
            first += 1
        while keys[0, last] != median:
            last -= 1
        origin = np.float64(values[first])
        if origin == values[last]:
            break
    halves, n_left, n_ties_wanted = scratch.halves, 0, rank - n_below
    for place in range(count):
        halves[1, place] = rows[place]
    for start in range(0, len(rows), _LANES):
        some = load(keys, 0, start, _LANES)
        tied = lanes_equal(some, splat(median, some))
        left = lanes_at_most(some, splat(median, some)) & ~tied
        if count_bits(tied) <= n_ties_wanted:
            left, n_ties_wanted = left | tied, n_ties_wanted - count_bits(tied)
        else:
            for _ in range(n_ties_wanted):
                left, tied = left | tied & -tied, tied & tied - np.uint64(1)
            n_ties_wanted = 0
        for step in range(0, _LANES, 8):
            eight, lanes = load(halves, 1, start + step, 8), left >> np.uint64(step) & np.uint64(255)
            store(halves, 0, n_left, permuted(eight, load(scratch.packings, lanes, 0, 8)))
            store(
                halves,
                1,
                start + step - n_left,
                permuted(eight, load(scratch.packings, lanes ^ np.uint64(255), 0, 8)),
            )
            n_left += count_bits(lanes)
    for side in range(2):
        target = rows[rank:] if side else rows[:rank]
        for place in range(np.uint64(len(target))):
            target[place] = halves[side, place]


@inner
def _key_of_rank(keys: NDArray[np.int16], length: int, rank: int) -> tuple[int, int, int]:
    """Find the key of this rank by bisection. Also return the numbers of keys below it and equal to it."""
    key, n_below, n_up_to = -(2**15), 0, length
    for bit in range(15, -1, -1):
        limit, count = splat(key + (1 << bit) - 1, load(keys, 0, 0, _LANES)), 0
        for start in range(0, length, _LANES):
            count += count_bits(lanes_at_most(load(keys, 0, start, _LANES), limit))
        is_low: Any = np.int64(count <= rank)
        key += is_low << bit
        n_below += is_low * (count - n_below)
        n_up_to = count + is_low * (n_up_to - count)
    return key, n_below, n_up_to - n_below
