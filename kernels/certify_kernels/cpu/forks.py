"""The tree as the search in few dimensions reads it: one vector holds eight boxes, or a column of a leaf.

Boxes and leaves are measured by the distance rule itself, which is monotone, so no margin is needed.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiling import Place, inner
from .metric import NormTag, in_budgets, rise, term_between, with_gap
from .partition import Tree
from .vectors import lanes_at_most, larger, load, smaller, splat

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
    runs: NDArray[np.int32]
    """Per query, where the positions of its group start and stop."""


def build_forks(tree: Tree, tiles: NDArray[Any], runs: NDArray[np.int32]) -> Forks:
    n_leaves = len(tree.labels)
    edges, layers = np.array([[0, n_leaves]]), []
    n_levels = (n_leaves - 1).bit_length() % _LEVELS or _LEVELS  # Only the root's fork is left part empty.
    while len(edges):
        edges = edges[:, [0] + [1] * BRANCHES]
        for step in (2**level for level in reversed(range(n_levels))):
            end = 2**n_levels
            edges[:, step : end : 2 * step] = (
                edges[:, : end - step : 2 * step] + edges[:, 2 * step : end + 1 : 2 * step]
            ) // 2
        layers.append(edges)
        has_fork, n_levels = np.diff(edges) > 1, _LEVELS
        edges = np.column_stack([edges[:, :-1][has_fork], edges[:, 1:][has_fork]])
    edges = np.concatenate(layers)
    first, end = edges[:, :-1], edges[:, 1:]
    has_fork = end - first > 1
    nodes = np.where(has_fork, (first + end) // 2 * 2 - 1, 2 * np.minimum(first, n_leaves - 1))
    boxes = np.concatenate([tree.low[nodes], tree.high[nodes]], axis=1).transpose(0, 2, 1)
    forks = has_fork.cumsum().reshape(first.shape) * has_fork
    fields = [first * LEAF, end * LEAF, forks, tree.node_labels[nodes], tree.least_rows[nodes]]
    branches = np.ascontiguousarray(np.hstack(fields), np.int32)
    return Forks(boxes.copy().reshape(-1, 2 * BRANCHES), branches, tiles, tree.labels, tree.order, runs)


@inner
def branches_in_run(forks: Forks, fork: Place, start: int, stop: int) -> Any:
    starts, stops = load(forks.branches, fork, START, BRANCHES), load(forks.branches, fork, STOP, BRANCHES)
    return ~lanes_at_most(
        smaller(stops, splat(stop, stops)), larger(starts, splat(start, stops))
    ) & np.uint64(255)


@inner
def to_branches(norm: NormTag, boxes: NDArray[Any], fork: Place, point: NDArray[Any], like: Any) -> Any:
    """The measure to each box, in a vector of the type of `like`."""
    totals = splat(0, like)
    for column in range(len(point)):
        low = load(boxes, fork * len(point) + column, 0, BRANCHES)
        high, value = load(boxes, fork * len(point) + column, BRANCHES, BRANCHES), splat(point[column], low)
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
