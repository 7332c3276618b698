"""The tree as the search in few dimensions reads it: one vector holds eight boxes, or a column of a leaf.

Boxes and leaves are measured by the distance rule itself, which is monotone, so no margin is needed.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiling import Place, aligned_zeros, inner, lean_kernel
from .metric import NormTag, in_budgets, rise, term_between, with_gap
from .ordering import MIXED
from .vectors import lanes_at_most, larger, largest_lane, load, smaller, smallest_lane, splat
from .workers import Workers

LEAF = 32
_LEVELS = 3
BRANCHES = 2**_LEVELS
START, STOP, FORK, LABEL, LEAST_ROW = range(0, 5 * BRANCHES, BRANCHES)
NO_FORK = 0


class Forks(NamedTuple):
    """A fork is a node with its descendants three levels down as its branches. Fork 0 is the root's."""

    boxes: NDArray[Any]
    """Row `fork * n_columns + column` holds the branches' least values, and then their greatest."""
    branches: NDArray[np.int32]
    """Per fork, vectors of: where each branch's positions start and stop, its own fork unless it is a leaf,
    its label, and its least row. A fork with fewer branches is filled up with empty ones."""
    tiles: NDArray[Any]
    labels: NDArray[np.int32]
    order: NDArray[np.int32]
    """By leaf, like the labels. The last leaf is filled up with copies of its last row."""
    runs: NDArray[np.int32]
    """Per query, where the positions of its group start and stop."""


def build_forks(
    points: NDArray[Any],
    labels: NDArray[np.int32],
    order: NDArray[np.int32],
    runs: NDArray[np.int32],
    workers: Workers,
) -> Forks:
    (n_rows, width), n_leaves = points.shape, -(-len(points) // LEAF)
    # Only the root has fewer levels, and only the last layer of forks has leaves.
    n_lower_layers, n_root_levels = divmod(max(1, (n_leaves - 1).bit_length()) - 1, _LEVELS)
    layers = [1, *(2 ** (n_root_levels + 1) * BRANCHES**layer for layer in range(n_lower_layers))]
    n_upper = sum(layers[:-1])
    forks = Forks(
        aligned_zeros((sum(layers) * width, 2 * BRANCHES), points.dtype),
        aligned_zeros((sum(layers), LEAST_ROW + BRANCHES), np.int32),
        aligned_zeros((n_leaves * width, LEAF), points.dtype),
        aligned_zeros((n_leaves, LEAF), np.int32),
        np.append(order, order[-1:].repeat(-n_rows % LEAF)).reshape(n_leaves, LEAF),
        runs,
    )
    _lay_out(forks.branches, n_leaves, n_root_levels + 1, n_upper)
    fill = partial(_fill, forks, points, labels)
    workers.share(lambda a, b: fill(n_upper + a, n_upper + b), layers[-1], 4 * BRANCHES * LEAF * width)
    fill(0, n_upper)
    return forks


@lean_kernel
def _lay_out(branches: NDArray[np.int32], n_leaves: int, n_root_levels: int, n_upper: int) -> None:
    """Until its turn comes, a fork's first branch spans all of its positions."""
    branches[0, STOP], n_forks = n_leaves * LEAF, 1
    for fork in range(len(branches)):
        n_levels = _LEVELS if fork else n_root_levels
        whole = branches[fork, START] // LEAF, branches[fork, STOP] // LEAF
        for lane in range(1 << n_levels):
            first, end = whole
            for level in range(n_levels - 1, -1, -1):
                first, end = ((first + end) // 2, end) if lane >> level & 1 else (first, (first + end) // 2)
            branches[fork, START + lane], branches[fork, STOP + lane] = first * LEAF, end * LEAF
            if fork < n_upper:
                branches[n_forks, START], branches[n_forks, STOP] = first * LEAF, end * LEAF
                branches[fork, FORK + lane] = n_forks
                n_forks += 1


@lean_kernel
def _fill(forks: Forks, points: NDArray[Any], labels: NDArray[np.int32], start: int, stop: int) -> None:
    """From the last fork up. An empty branch repeats the leaf after it, which changes no box above."""
    width, tiles, boxes, branches = np.uint64(points.shape[1]), forks.tiles, forks.boxes, forks.branches
    for fork in range(stop - 1, start - 1, -1):
        for lane in range(BRANCHES - 1, -1, -1):
            below, first = np.uint64(branches[fork, FORK + lane]), np.uint64(branches[fork, START + lane])
            leaf, own = first // np.uint64(LEAF), np.uint64(fork) * width
            if below != NO_FORK:
                for column in range(width):
                    place = below * width + column
                    boxes[own + column, lane] = smallest_lane(load(boxes, place, 0, BRANCHES))
                    boxes[own + column, BRANCHES + lane] = largest_lane(
                        load(boxes, place, BRANCHES, BRANCHES)
                    )
                branches[fork, LABEL + lane] = _common_label(load(branches, below, LABEL, BRANCHES))
                branches[fork, LEAST_ROW + lane] = smallest_lane(load(branches, below, LEAST_ROW, BRANCHES))
                continue
            for seat in range(LEAF if branches[fork, STOP + lane] > first else 0):
                row = np.uint64(forks.order[leaf, seat])
                forks.labels[leaf, seat] = labels[row]
                for column in range(width):
                    tiles[leaf * width + column, seat] = points[row, column]
            for column in range(width):
                values = load(tiles, leaf * width + column, 0, LEAF)
                boxes[own + column, lane] = smallest_lane(values)
                boxes[own + column, BRANCHES + lane] = largest_lane(values)
            branches[fork, LABEL + lane] = _common_label(load(forks.labels, leaf, 0, LEAF))
            branches[fork, LEAST_ROW + lane] = smallest_lane(load(forks.order, leaf, 0, LEAF))


@inner
def _common_label(labels: Any) -> Any:
    return smallest_lane(labels) if smallest_lane(labels) == largest_lane(labels) else MIXED


@inner
def branches_in_run(forks: Forks, fork: Place, start: int, stop: int) -> Any:
    starts, stops = load(forks.branches, fork, START, BRANCHES), load(forks.branches, fork, STOP, BRANCHES)
    return ~lanes_at_most(
        smaller(stops, splat(stop, stops)), larger(starts, splat(start, stops))
    ) & np.uint64(255)


@inner
def to_boxes(
    norm: NormTag, table: NDArray[Any], node: Place, lows: Place, highs: Place, point: NDArray[Any], like: Any
) -> Any:
    """The measures to eight boxes, in the type of `like`. A row is the box from itself to itself."""
    totals = splat(0, like)
    for column in range(np.uint64(len(point))):
        place = node * np.uint64(len(point)) + column
        low, high = load(table, place, lows, BRANCHES), load(table, place, highs, BRANCHES)
        value = splat(point[column], low)
        gaps = rise(larger(value, low), smaller(value, high), like)
        totals = with_gap(norm, totals, in_budgets(norm, gaps, column))
    return totals


@inner
def to_far_corners(norm: NormTag, boxes: NDArray[Any], fork: Place, point: NDArray[Any], like: Any) -> Any:
    totals = splat(0, like)
    for column in range(len(point)):
        low = load(boxes, fork * len(point) + column, 0, BRANCHES)
        high, value = load(boxes, fork * len(point) + column, BRANCHES, BRANCHES), splat(point[column], low)
        gaps = larger(rise(larger(value, high), value, like), rise(value, smaller(value, low), like))
        totals = with_gap(norm, totals, in_budgets(norm, gaps, column))
    return totals


@inner
def to_rows(norm: NormTag, tiles: NDArray[Any], leaf: Place, point: NDArray[Any], like: Any) -> Any:
    totals = splat(0, like)
    for column in range(len(point)):
        values = load(tiles, leaf * len(point) + column, 0, LEAF)
        gaps = term_between(norm, values, splat(point[column], values), like)
        totals = with_gap(norm, totals, in_budgets(norm, gaps, column))
    return totals
