"""The arrays that the search reads and writes.

The thresholds on a variable cut its line into numbered cells. A variable may also be in states that have no
order: state 0 is "missing", and state c + 1 is category c. A test sends the cells up to its `cut`, and the
states among its `members`, to the left.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_TEST = [("variable", np.int32), ("cut", np.int32), ("members", np.int32)]
SPLIT = np.dtype([*_TEST, ("left", np.int32), ("right", np.int32)])
"""A node of the model. A leaf has the variable -1, and the first class that it adds to as its cut."""
NODE = np.dtype([*_TEST, ("child", np.int32), ("best", np.int64), ("uses", np.int64)])
"""A node that a box reaches on both sides, with its children at `child` and the next place, or else a leaf.

`best` is the greatest gain below it. `uses` has bit v % 64 set for each variable v that is tested below it,
and is 0 where the gain is the same throughout.
"""
_FRAME_FIELDS = ("first", "count", "top", "settled", "bound", "box", "is_reweighed")
FRAME = np.dtype([(name, np.int64) for name in _FRAME_FIELDS])
"""A box on the stack: where its trees lie, the gain of those that are constant on it, and its bound.

`is_reweighed` is 1 if its trees have just been weighed against another class.
"""


class Outcome(IntEnum):
    """How the search of one row ended."""

    SAFE = 0
    CLEAR = 1
    """At the last point a rival wins by more than any rounding."""
    CLOSE = 2
    """There are points, and only the model can tell whether they fool it."""
    OUT_OF_STEPS = 3
    OUT_OF_ROOM = 4


class Forest(NamedTuple):
    """A tree ensemble. A rival's gain over a label is counted in whole units, so the search never rounds."""

    splits: NDArray[Any]
    roots: Integers
    members: Integers
    """Sets of states, as rows of bits."""
    edges: Floats
    """The last value of each cell, variable after variable. Each variable ends with an infinite one."""
    first_cell: Integers
    """Where each variable starts in `edges`, and where the last ends."""
    is_category: NDArray[np.bool_]
    above: Floats
    """For each edge, the first value of the next cell. Under whole steps both are whole numbers."""
    scores: Floats
    """For each node, what it adds as a leaf to its first class and the next ones."""
    units: float
    """The number of units in a score of 1. It is a power of two."""
    leaf_doubt: int
    """The margin for rounding in a leaf's gain, unless its scores are multiples of 2**-20."""
    head_start: Integers
    """For each label and rival, the rival can win only where this and the gains add up to 0 or more."""
    clear: int
    """From this sum on, the rival wins whatever the rounding."""


class Queries(NamedTuple):
    """The rows to search, with a value and a range for each variable. The value may lie outside it."""

    rows: Floats
    lower: Floats
    upper: Floats
    """Both ends are NaN for a cell that stays missing."""
    labels: Integers
    may_blank: NDArray[np.bool_]
    """The cells that may be missing, also those that are."""
    choices: Integers
    """For each variable, as bits, the categories that it may change to."""
    is_counted: NDArray[np.bool_]
    """The cells whose changes are limited in number. Each has its own value within its range."""
    changes_left: Integers
    """For each row, how many of those may change."""
    prices: Floats
    """For l1 and l2, the shares of the radius that a fall and a rise of 1 take, by variable. Otherwise 0."""
    squared: bool
    """Whether the squares of those shares add up, as under l2."""
    target: int
    """The class that must win, or -1 if any rival may."""


class Scratch(NamedTuple):
    """The working memory of one thread."""

    nodes: NDArray[Any]
    levels: NDArray[np.int32]
    """Two lists of places in `nodes`, each with the split that it has got to."""
    frames: NDArray[Any]
    boxes: Integers
    """A box for each frame, and three to work in."""
    regrets: Floats
    credits: Integers
    home: Integers
    """In each variable, the reachable cell that is nearest to the row or, for a state s, -1 - s."""
    point: Integers
