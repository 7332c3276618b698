"""The types and limits that both searches share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

FEWEST_ROWS = 6
LARGEST_SHARE = 0.35
"""Of all rows. A larger group is taken for the data itself."""


def rows_by_label(codes: Indices) -> list[Indices]:
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
