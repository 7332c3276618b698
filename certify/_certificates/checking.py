"""The steps that the checks of all kinds of certificate share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify_kernels import Norm, Rows, RowSubset, paired_distances

from .identical import Indices
from .storing import InvalidCertificate
from .underflow import UNDERFLOW, underflows


def require(condition: bool | np.bool_, reason: str) -> None:
    if not condition:
        raise InvalidCertificate(reason)


def as_indices(stored: Any, name: str, n_rows: int, *, least: int = 0, width: int | None = None) -> Indices:
    """A stored list of row numbers or, given `width`, a list of such lists."""
    values = np.array(stored, object)
    shape = (len(values),) if width is None else (len(values), width)
    are_rows = all(type(value) is int and least <= value < n_rows for value in values.ravel())
    require(are_rows and (values.shape == shape or not len(values)), f"the {name} are not rows of X")
    return values.astype(np.int64).reshape(shape)


def measured(left: Rows, first: Indices, right: Rows, second: Indices, norm: Norm) -> NDArray[np.float64]:
    """The distance from `left[first[i]]` to `right[second[i]]`, by the direct formula in NumPy."""
    pairs = RowSubset(left, first), RowSubset(right, second)
    distances = paired_distances(*pairs, norm)
    require(not underflows(*pairs, distances, norm), UNDERFLOW)
    return distances
