"""The tree as the search in many dimensions reads it: a box, a label and a least row for each node."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiling import aligned_zeros, inner, lean_kernel
from .ordering import MIXED
from .vectors import larger, smaller
from .workers import Workers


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
