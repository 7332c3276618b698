"""The arrays that the boosting kernels take."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

N_BINS = 256

PAIR = np.dtype([("box", "u4"), ("own", "u2"), ("rival", "u2"), ("weight", "f4"), ("unit", "f4")], align=True)
"""A box with its own class and a rival. The weight is the slope of the loss in the rival's lead, and its
variance is the weight times the unit."""

NODE = np.dtype([("column", "i4"), ("cut", "i4"), ("left", "i4"), ("gain", "f4"), ("weight", "f4")], True)
"""The bins up to `cut` go to the node `left`, and the others to the next one. A leaf's column is -1."""

TEST = np.dtype([("feature", "i4"), ("threshold", "f4"), ("left", "i4"), ("missing_left", "?")], align=True)
"""Such a node for plain rows. As in XGBoost, a value goes left if in float32 it is below the threshold."""


class Boxes(NamedTuple):
    """The training rows as points, followed by the boxes of those that can move."""

    bins: Array
    """The least and the greatest bin, as bytes of shape (columns, boxes, 2)."""
    labels: Array
    weights: Array
    counts: Array
    """How many rows each box stands for."""
    points: Array
    """For each box after the points, the point of its row."""


class GrownTree(NamedTuple):
    nodes: Array
    scores: Array
    """What each leaf adds to each class. The other nodes have zeros."""
