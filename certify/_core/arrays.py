"""The types of the arrays that the packages pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Reals = NDArray[np.floating[Any]]
"""Floats of either precision, where float32 saves time or memory."""
Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]
Codes = NDArray[np.int32]
"""Labels or groups, numbered from 0."""
Box = tuple[Floats, Floats]
"""The least and the greatest value of each column."""
