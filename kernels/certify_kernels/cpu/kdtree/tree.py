"""The k-d tree in a layout for SIMD: one vector holds a column of eight boxes, or of a leaf's rows.

Boxes and leaves are measured by the distance rule itself, which is monotone, so no margin is needed.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiler import Index, inner, lean_kernel
from ..distances import NormTag, difference, in_budgets, term_between, with_gap
from ..simd.vectors import (
    aligned_zeros,
    lanes_at_most,
    larger,
    largest_lane,
    load,
    prefetch,
    smaller,
    smallest_lane,
    splat,
)
from ..workers import Workers
from .ordering import MIXED

LEAF = 32
_LEVELS = 3
FANOUT = 2**_LEVELS
START, STOP, NODE, LABEL, LEAST_ROW = range(0, 5 * FANOUT, FANOUT)
"""These are the offsets of the five vectors in a row of `WideTree.children`."""
NO_NODE = 0


class WideTree(NamedTuple):
    """A tree whose nodes have eight children, and so span three levels of the binary tree.

    Node 0 is the root.
    """

    boxes: NDArray[Any]
    """Row `node * n_columns + column` holds the children's least values, and then their greatest."""
    children: NDArray[np.int32]
    """Each node has five vectors, with a lane for each child.

    They hold where the child's positions start and stop, its own node unless it is a leaf, its label, and its
    least row. A node with fewer than eight children is padded with empty ones.
    """
    tiles: NDArray[Any]
    """Row `leaf * n_columns + column` holds that column of the leaf's rows."""
    labels: NDArray[np.int32]
    order: NDArray[np.int32]
    """This is the row in each lane of each leaf. The last leaf is padded with copies of its last row."""
    runs: NDArray[np.int32]
    """For each query, these are the positions at which its group starts and stops."""


def build_wide_tree(
    points: NDArray[Any],
    labels: NDArray[np.int32],
    order: NDArray[np.int32],
    runs: NDArray[np.int32],
    workers: Workers,
) -> WideTree:
    (n_rows, width), n_leaves = points.shape, -(-len(points) // LEAF)
    # Only the root has fewer levels, and only the last layer of nodes has leaves.
    n_lower_layers, n_root_levels = divmod(max(1, (n_leaves - 1).bit_length()) - 1, _LEVELS)
    layers = [1, *(2 ** (n_root_levels + 1) * FANOUT**layer for layer in range(n_lower_layers))]
    n_upper = sum(layers[:-1])
    tree = WideTree(
        aligned_zeros((sum(layers) * width, 2 * FANOUT), points.dtype),
        aligned_zeros((sum(layers), LEAST_ROW + FANOUT), np.int32),
        aligned_zeros((n_leaves * width, LEAF), points.dtype),
        aligned_zeros((n_leaves, LEAF), np.int32),
        np.append(order, order[-1:].repeat(-n_rows % LEAF)).reshape(n_leaves, LEAF),
        runs,
    )
    _lay_out(tree.children, n_leaves, n_root_levels + 1, n_upper)
    fill = partial(_fill, tree, points, labels)
    workers.share(lambda a, b: fill(n_upper + a, n_upper + b), layers[-1], 4 * FANOUT * LEAF * width)
    fill(0, n_upper)
    return tree


@lean_kernel
def _lay_out(children: NDArray[np.int32], n_leaves: int, n_root_levels: int, n_upper: int) -> None:
    """Assign positions to all children. Until a node is reached, its first child holds the node's range."""
    children[0, STOP], n_nodes = n_leaves * LEAF, 1
    for node in range(len(children)):
        n_levels = _LEVELS if node else n_root_levels
        whole = children[node, START] // LEAF, children[node, STOP] // LEAF
        for lane in range(1 << n_levels):
            first, end = whole
            for level in range(n_levels - 1, -1, -1):
                first, end = ((first + end) // 2, end) if lane >> level & 1 else (first, (first + end) // 2)
            children[node, START + lane], children[node, STOP + lane] = first * LEAF, end * LEAF
            if node < n_upper:
                children[n_nodes, START], children[n_nodes, STOP] = first * LEAF, end * LEAF
                children[node, NODE + lane] = n_nodes
                n_nodes += 1


@lean_kernel
def _fill(tree: WideTree, points: NDArray[Any], labels: NDArray[np.int32], start: int, stop: int) -> None:
    """Compute these nodes' boxes and labels, last node first.

    An empty child repeats the leaf after it, which changes no box above.
    """
    width, tiles, boxes, children = np.uint64(points.shape[1]), tree.tiles, tree.boxes, tree.children
    for node in range(stop - 1, start - 1, -1):
        for lane in range(FANOUT - 1, -1, -1):
            below, first = np.uint64(children[node, NODE + lane]), np.uint64(children[node, START + lane])
            leaf, own = first // np.uint64(LEAF), np.uint64(node) * width
            if below != NO_NODE:
                for column in range(width):
                    place = below * width + column
                    boxes[own + column, lane] = smallest_lane(load(boxes, place, 0, FANOUT))
                    boxes[own + column, FANOUT + lane] = largest_lane(load(boxes, place, FANOUT, FANOUT))
                children[node, LABEL + lane] = _common_label(load(children, below, LABEL, FANOUT))
                children[node, LEAST_ROW + lane] = smallest_lane(load(children, below, LEAST_ROW, FANOUT))
                continue
            for row_lane in range(LEAF if children[node, STOP + lane] > first else 0):
                row = np.uint64(tree.order[leaf, row_lane])
                prefetch(points, np.uint32(tree.order[leaf - np.uint64(leaf > 0), row_lane]), 0)
                tree.labels[leaf, row_lane] = labels[row]
                for column in range(width):
                    tiles[leaf * width + column, row_lane] = points[row, column]
            for column in range(width):
                values = load(tiles, leaf * width + column, 0, LEAF)
                boxes[own + column, lane] = smallest_lane(values)
                boxes[own + column, FANOUT + lane] = largest_lane(values)
            children[node, LABEL + lane] = _common_label(load(tree.labels, leaf, 0, LEAF))
            children[node, LEAST_ROW + lane] = smallest_lane(load(tree.order, leaf, 0, LEAF))


@inner
def _common_label(labels: Any) -> Any:
    return smallest_lane(labels) if smallest_lane(labels) == largest_lane(labels) else MIXED


@inner
def children_in_group(tree: WideTree, node: Index, start: int, stop: int) -> Any:
    """Return a mask of the node's children that overlap the positions from `start` to `stop`."""
    starts, stops = load(tree.children, node, START, FANOUT), load(tree.children, node, STOP, FANOUT)
    return ~lanes_at_most(
        smaller(stops, splat(stop, stops)), larger(starts, splat(start, stops))
    ) & np.uint64(255)


@inner
def to_boxes(
    norm: NormTag, table: NDArray[Any], node: Index, lows: Index, highs: Index, point: NDArray[Any], like: Any
) -> Any:
    """Return the reduced distances to eight boxes, in the type of `like`. A row is a box of no size."""
    totals = splat(0, like)
    for column in range(np.uint64(len(point))):
        place = node * np.uint64(len(point)) + column
        low, high = load(table, place, lows, FANOUT), load(table, place, highs, FANOUT)
        value = splat(point[column], low)
        gaps = difference(larger(value, low), smaller(value, high), like)
        totals = with_gap(norm, totals, in_budgets(norm, gaps, column))
    return totals


@inner
def to_far_corners(norm: NormTag, boxes: NDArray[Any], node: Index, point: NDArray[Any], like: Any) -> Any:
    """Return the reduced distances to the farthest corners of a node's eight boxes."""
    totals = splat(0, like)
    for column in range(len(point)):
        low = load(boxes, node * len(point) + column, 0, FANOUT)
        high, value = load(boxes, node * len(point) + column, FANOUT, FANOUT), splat(point[column], low)
        gaps = larger(
            difference(larger(value, high), value, like), difference(value, smaller(value, low), like)
        )
        totals = with_gap(norm, totals, in_budgets(norm, gaps, column))
    return totals


@inner
def to_rows(norm: NormTag, tiles: NDArray[Any], leaf: Index, point: NDArray[Any], like: Any) -> Any:
    """Return the reduced distances to the rows of a leaf."""
    totals = splat(0, like)
    for column in range(len(point)):
        values = load(tiles, leaf * len(point) + column, 0, LEAF)
        gaps = term_between(norm, values, splat(point[column], values), like)
        totals = with_gap(norm, totals, in_budgets(norm, gaps, column))
    return totals
