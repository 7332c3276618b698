"""A balanced k-d tree with full leaves, which both methods of search walk.

The tree is implicit. A node is a range of leaves, and its children are the two halves of that range.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiling import aligned_zeros, inner, lean_kernel
from .groups import Grouping
from .vectors import larger, size_of, smaller
from .workers import Span, Workers

MOST_DEPTH = 32
MIXED = -2
"""The label of a node whose rows have several."""

_ROWS_THAT_PICK_A_COLUMN = 32
_LOW_HALF = 2**32 - 1


class Tree(NamedTuple):
    order: NDArray[np.int32]
    """The row at each position. The last leaf is filled up with copies of its last row."""
    labels: NDArray[np.int32]
    """Of shape (leaves, leaf size)."""
    n_rows: int
    low: NDArray[Any]
    high: NDArray[Any]
    node_labels: NDArray[np.int32]
    least_rows: NDArray[np.int32]


@inner
def node_of(first_leaf: int, end_leaf: int) -> int:
    """Nodes are numbered from left to right, so leaves are even."""
    return 2 * first_leaf if end_leaf - first_leaf == 1 else (first_leaf + end_leaf) // 2 * 2 - 1


def spatial_order(
    points: NDArray[Any],
    grouping: Grouping,
    budgets: NDArray[np.float64] | None,
    leaf_size: int,
    workers: Workers,
    by_roots: bool = False,
) -> NDArray[np.int32]:
    """An order within each group that puts a node's points close together. Any order would be correct.

    `by_roots` suits tables. The variance favours columns of a few outliers, which no median parts.
    """
    keys = grouping.order.copy()
    budgets = np.ones(points.shape[1]) if budgets is None else budgets

    def split(descend: bool, first_leaf: int, end_leaf: int) -> None:
        sums = np.empty((2, points.shape[1]), np.float32)
        pending = np.full((MOST_DEPTH + 1, 2), (first_leaf, end_leaf), np.int64)
        _split(points, budgets, grouping.edges, keys, leaf_size, descend, pending, sums, by_roots)

    nodes: list[Span] = [(0, -(-len(points) // leaf_size))]
    # The top levels go one at a time, until every thread has subtrees, and none takes long.
    while (most := nodes[-1][1] - nodes[-1][0]) > 1 and most * leaf_size > 4096:
        if len(nodes) >= workers.n_threads and most * leaf_size <= 2**18:
            break
        workers.run(partial(split, False), nodes)
        nodes = [half for a, b in nodes for half in ((a, (a + b) // 2), ((a + b) // 2, b))]
    workers.run(partial(split, True), nodes)
    return keys.astype(np.int32)


def build_tree(
    points: NDArray[Any],
    labels: NDArray[np.int32],
    order: NDArray[np.int32],
    leaf_size: int,
    workers: Workers,
) -> Tree:
    order = np.pad(order, (0, -len(points) % leaf_size), "edge")
    n_leaves = len(order) // leaf_size
    low, high = aligned_zeros((2, 2 * n_leaves - 1, points.shape[1]), points.dtype)
    node_labels, least_rows = np.empty((2, 2 * n_leaves - 1), np.int32)
    tree = Tree(order, labels[order].reshape(n_leaves, -1), len(points), low, high, node_labels, least_rows)
    node_labels[::2], least_rows[::2] = tree.labels[:, 0], order.reshape(n_leaves, -1).min(axis=1)
    node_labels[::2][(tree.labels != tree.labels[:, :1]).any(axis=1)] = MIXED
    box = partial(_box_leaves, order.reshape(n_leaves, -1), points, low, high)
    workers.share(box, n_leaves, leaf_size * points.shape[1])
    _describe_branches(low, high, node_labels, least_rows, np.full((len(low), 2), (0, n_leaves), np.int64))
    return tree


def leaves_by_column(tree: Tree, points: NDArray[Any], n_columns: int, workers: Workers) -> NDArray[Any]:
    """The first columns of each leaf, transposed: row `leaf * n_columns + column` holds one vector."""
    n_leaves, leaf_size = tree.labels.shape
    tiles = aligned_zeros((n_leaves, n_columns, leaf_size), points.dtype)
    workers.share(partial(_transpose, tiles, tree.order, points), n_leaves, leaf_size * n_columns)
    return tiles.reshape(-1, leaf_size)


@lean_kernel
def _split(
    points: NDArray[Any],
    budgets: NDArray[np.float64],
    group_edges: NDArray[np.int32],
    keys: NDArray[np.int64],
    leaf_size: int,
    descend: bool,
    pending: NDArray[np.int64],
    sums: NDArray[np.float32],
    by_roots: bool,
) -> None:
    """A key holds a row in its low half, under the row's value in the column being split."""
    depth = 1
    while depth > 0:
        depth -= 1
        first, end = pending[depth, 0], pending[depth, 1]
        if end - first < 2:
            continue
        middle = (first + end) // 2
        group = _group_at(group_edges, middle * leaf_size)  # Only the group astride the middle is divided.
        start = larger(first * leaf_size, np.int64(group_edges[group]))
        own = keys[start : smaller(end * leaf_size, np.int64(group_edges[group + 1]))]
        column = _most_spread_column(points, budgets, own, sums, by_roots)
        origin = np.float64(points[own[0] & _LOW_HALF, column])
        for place in range(len(own)):
            row = own[place] & _LOW_HALF
            bits = np.int64(np.float32(points[row, column] - origin).view(np.int32))
            own[place] = (bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | row  # Sorts as the float does.
        _select(own, middle * leaf_size - start)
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
    keys: NDArray[np.int64],
    sums: NDArray[np.float32],
    by_roots: bool,
) -> int:
    """By the variance of some rows, or by the roots of their gaps."""
    width = len(budgets)
    for column in range(width):
        sums[0, column] = sums[1, column] = 0
    count = smaller(len(keys) // 8 + 4 if by_roots else len(keys), _ROWS_THAT_PICK_A_COLUMN)
    origin = points[keys[0] & _LOW_HALF]
    for sample in range(1, count):
        point = points[keys[sample * len(keys) // count] & _LOW_HALF]
        for column in range(width):
            gap = np.float32(point[column]) - np.float32(origin[column])
            sums[0, column] += math.sqrt(size_of(gap)) if by_roots else gap
            sums[1, column] += gap * gap
        origin = point if by_roots else origin
    best, widest = (keys[0] & _LOW_HALF) % width, 0.0
    for column in range(width):
        square = sums[0, column] * sums[0, column]
        spread = (square if by_roots else (sums[1, column] * count - square) / budgets[column]) / budgets[
            column
        ]
        if spread > widest:
            best, widest = column, spread
    return best  # type: ignore[no-any-return]


@inner
def _select(keys: NDArray[np.int64], rank: int) -> None:
    """Move the `rank` least of these distinct keys to the front, with no branch in the inner loop."""
    start, stop, state = 0, len(keys), 1
    while start < rank < stop:
        state = (state * 48271 + len(keys)) % 2147483647
        chosen = start + state % (stop - start)
        pivot, keys[chosen] = keys[chosen], keys[stop - 1]
        below = np.uint64(start)
        for place in range(np.uint64(start), np.uint64(stop - 1)):
            key = keys[place]
            keys[place], keys[below] = keys[below], key
            below += np.uint64(key < pivot)
        keys[stop - 1], keys[below] = keys[below], pivot
        end: Any = np.int64(below)
        start, stop = (end + 1, stop) if end < rank else (start, end)


@lean_kernel
def _box_leaves(
    leaves: NDArray[np.int32],
    points: NDArray[Any],
    low: NDArray[Any],
    high: NDArray[Any],
    first: int,
    end: int,
) -> None:
    for leaf in range(first, end):
        least, greatest = low[2 * leaf], high[2 * leaf]
        for lane in range(leaves.shape[1]):
            point = points[leaves[leaf, lane]]
            for column in range(len(point)):
                value = point[column]
                least[column] = smaller(least[column], value) if lane else value
                greatest[column] = larger(greatest[column], value) if lane else value


@lean_kernel
def _describe_branches(
    low: NDArray[Any],
    high: NDArray[Any],
    labels: NDArray[np.int32],
    least_rows: NDArray[np.int32],
    ranges: NDArray[np.int64],
) -> None:
    """`ranges` starts with the root's leaves, and has room for those of every node."""
    count = 1
    for parent in range(len(ranges)):
        first, end = ranges[parent, 0], ranges[parent, 1]
        if end - first > 1:
            ranges[count, 0], ranges[count + 1, 1] = first, end
            ranges[count, 1] = ranges[count + 1, 0] = (first + end) // 2
            count += 2
    while count > 1:
        count -= 2
        first, middle, end = ranges[count, 0], ranges[count, 1], ranges[count + 1, 1]
        node, left, right = node_of(first, end), node_of(first, middle), node_of(middle, end)
        for column in range(low.shape[1]):
            low[node, column] = smaller(low[left, column], low[right, column])
            high[node, column] = larger(high[left, column], high[right, column])
        labels[node] = labels[left] if labels[left] == labels[right] else MIXED
        least_rows[node] = smaller(least_rows[left], least_rows[right])


@lean_kernel
def _transpose(
    tiles: NDArray[Any], order: NDArray[np.int32], points: NDArray[Any], first_leaf: int, end_leaf: int
) -> None:
    _, n_columns, leaf_size = tiles.shape
    for leaf in range(first_leaf, end_leaf):
        tile = tiles[leaf]
        for start in range(0, n_columns, 128):  # Keeps the part being written in the nearest cache.
            for lane in range(leaf_size):
                point = points[order[leaf * leaf_size + lane]]
                for column in range(np.uint64(start), np.uint64(smaller(start + 128, n_columns))):
                    tile[column, lane] = point[column]
