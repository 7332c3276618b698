"""The tree regrouped so that one vector holds the boxes of a node's descendants, three levels down."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .partition import Tree

_LEVELS = 3
BRANCHES = 2**_LEVELS
FIRST, END, FORK = range(3)


class Forks(NamedTuple):
    """Fork 0 is the root's."""

    low: NDArray[Any]
    """Row `fork * n_columns + column` holds one vector."""
    high: NDArray[Any]
    start: NDArray[np.float64]
    """What each branch's measure starts from: 0, or infinity where a fork has fewer branches."""
    branches: NDArray[np.int32]
    """Per fork and branch: its range of leaves and, unless that is one leaf, its own fork."""


def build_forks(tree: Tree) -> Forks:
    n_leaves = len(tree.labels)
    ranges, layers = np.array([[0, n_leaves]]), []
    n_levels = (n_leaves - 1).bit_length() % _LEVELS or _LEVELS  # Only the root's fork is left part empty.
    while len(ranges):
        edges = ranges
        for _ in range(n_levels):
            edges = np.sort(np.hstack([edges, (edges[:, :-1] + edges[:, 1:]) // 2]))
        edges = np.pad(edges, ((0, 0), (0, BRANCHES + 1 - edges.shape[1])), "edge")
        layers.append(np.stack([edges[:, :-1], edges[:, 1:]], axis=2))
        ranges, n_levels = layers[-1][np.diff(edges) > 1], _LEVELS
    first, end = np.concatenate(layers).transpose(2, 0, 1)
    forks = (end - first > 1).cumsum().reshape(first.shape)
    nodes = np.where(end - first > 1, (first + end) // 2 * 2 - 1, 2 * np.minimum(first, n_leaves - 1))
    low, high = (
        side[nodes].transpose(0, 2, 1).copy().reshape(-1, BRANCHES) for side in (tree.low, tree.high)
    )
    branches = np.stack([first, end, forks], axis=2).astype(np.int32, order="C")
    return Forks(low, high, np.ascontiguousarray(np.where(end > first, 0.0, np.inf)), branches)
