"""The working memory of the search with multipliers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..layout import Forest, Integers

SHIFT = 24
"""Multipliers count in units that are 2**SHIFT times the forest's, so a sum of leaves is below 2**36."""
LARGEST = 2**36
"""The limit of a multiplier. With at most `_MOST_NODES` of them, no sum overflows."""
_MOST_NODES = 2**21


def _record(**fields: str) -> np.dtype[Any]:
    return np.dtype([(name, kind) for kind, names in fields.items() for name in names.split()], align=True)


_PATH = _record(int64="paid total", int32="source before variable place")
"""The way to a node: its split in the forest, its cost in all, and the last variable that it paid for, with
how much. The path at `before` has the variable before that. `place` is the node's among the sides."""
_TEST = _record(uint32="place option", int32="node")
"""A node below which the gain varies. Its sides are at twice its number and the next place, and it stands
itself at `place`. `option` is the first cell's to the right of its cut, or else the spare option 0."""
_OPTION = _record(int64="cell cost earned", float32="share")
"""A state, or a run of cells that no test parts, given by the nearest. `cost` is on top of the box's own."""
_VARIABLE = _record(uint32="first first_state end nearest cheap dear trial")
"""Where a variable's options lie, cells first, and some of them. The best point within the radius is
relaxed to a mixture of a `cheap` point, which is within it, and a `dear` one."""


class Sizes(NamedTuple):
    """How much of the workspace a box fills."""

    roots: int
    """The first so many tests are roots."""
    tests: int
    state_tests: int
    options: int


class Workspace(NamedTuple):
    """What one thread needs besides its `Scratch`."""

    paths: NDArray[Any]
    tests: NDArray[Any]
    state_tests: NDArray[np.int32]
    """The tests of variables that have states in the box."""
    values: Integers
    """For each side, the best leaf below it less the multipliers on the way. The roots follow the sides."""
    below: NDArray[np.int32]
    """For each side, the test that it leads to, or -1."""
    multipliers: NDArray[np.float32]
    """A line for the left sides and one for the right. Only their whole parts count."""
    directions: NDArray[np.float32]
    shares: NDArray[np.float32]
    """For each test, the share of the last mixture that lay to its right, and a running mean of that."""
    options: NDArray[Any]
    variables: NDArray[Any]
    option_at: NDArray[np.int32]
    """For each edge that a test cuts at, the option that follows it."""
    kept: NDArray[Any]
    """For each split, its last two multipliers, and the number of the search that they come from."""
    n_searches: Integers
    best_point: Integers
    promise: Integers
    """For each rival, its greatest gain in a first look."""


def new_workspace(forest: Forest, n_nodes: int) -> Workspace:
    width, n_nodes = len(forest.is_category), min(n_nodes, _MOST_NODES, len(forest.splits) + 2)
    return Workspace(
        paths=np.empty(n_nodes, _PATH),
        tests=np.empty(n_nodes // 2, _TEST),
        state_tests=np.empty(n_nodes // 2, np.int32),
        values=np.empty(n_nodes, np.int64),
        below=np.empty(n_nodes, np.int32),
        multipliers=np.empty((2, n_nodes // 2), np.float32),
        directions=np.empty((2, n_nodes // 2), np.float32),
        shares=np.empty((2, n_nodes // 2), np.float32),
        options=np.zeros(1 + len(forest.edges) + 64 * forest.members.shape[1] * width, _OPTION),
        variables=np.empty(width, _VARIABLE),
        option_at=np.empty(len(forest.edges), np.int32),
        kept=np.zeros(len(forest.splits), _record(int64="search", float32="left right")),
        n_searches=np.zeros(1, np.int64),
        best_point=np.zeros(width, np.int64),
        promise=np.zeros(len(forest.head_start), np.int64),
    )
