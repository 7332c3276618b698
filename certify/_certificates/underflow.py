"""The one way in which a computed distance can lie far below the true one."""

import numpy as np
from numpy.typing import NDArray

from certify_kernels import Norm, Rows, RowSubset

from .identical import are_equal

# A square under 1e-308 loses digits or vanishes, which cannot matter to a sum of 1e-300 or more.
_LEAST_L2 = 1e-150
UNDERFLOW = (
    f"two different rows lie less than {_LEAST_L2:g} apart, too close for the squares of the l2 norm; "
    "multiply X by a constant, or round it"
)


def underflows(left: Rows, right: Rows, distances: NDArray[np.float64], norm: Norm) -> bool:
    """Whether any of the `distances` from `left[i]` to `right[i]` is too small to be trusted."""
    tiny = np.flatnonzero(distances < _LEAST_L2)
    return norm == "l2" and not are_equal(RowSubset(left, tiny), RowSubset(right, tiny)).all()
