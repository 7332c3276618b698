"""The types of the arrays that the packages pass to each other."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]
Codes = NDArray[np.int32]
"""Labels or groups, numbered from 0."""
Box = tuple[Floats, Floats]
"""The least and the greatest value of each column."""
