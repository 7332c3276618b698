"""The exact mass of a union of intervals."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


def union_mass(middles: Values, reach: float, mass_below: Callable[[Values], Values]) -> float:
    """Of the intervals `middle ± reach`, under a distribution with no atoms."""
    middles = np.sort(middles)
    ends = middles + reach
    starts = np.maximum(middles - reach, np.append(-np.inf, ends)[:-1])
    return min(1.0, float((mass_below(ends) - mass_below(starts)).sum()))
