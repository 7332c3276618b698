"""The steps that the checks of all kinds of certificate share."""

from typing import Any

import numpy as np

from certify._core.arrays import Indices
from certify._data import Geometry, Sample, column_divisors, geometry_of

from .storing import Document, InvalidCertificate

# Beta quantiles and sums may differ in their last digits from one machine to another.
TOLERANCE = 1e-9


def require(condition: bool | np.bool_, reason: str) -> None:
    if not condition:
        raise InvalidCertificate(reason)


def as_indices(stored: Any, name: str, n_rows: int, *, least: int = 0, width: int | None = None) -> Indices:
    """A stored list of row numbers or, given `width`, a list of such lists."""
    values = np.array(stored, object)
    shape = (len(values),) if width is None else (len(values), width)
    flat = values.ravel().tolist()
    are_rows = not flat or (set(map(type, flat)) == {int} and least <= min(flat) and max(flat) < n_rows)
    require(are_rows and (values.shape == shape or not len(values)), f"the {name} are not rows of X")
    return values.astype(np.int64).reshape(shape)


def checked_geometry(
    document: Document, sample: Sample, anchors: Indices | None = None, training: Indices | None = None
) -> Geometry:
    """With the stored divisors, if those are no more than the spread of the rows that the claim is about."""
    stored, spreads = document["divisors"], column_divisors(sample, anchors, training)
    require((spreads is None) == (stored is None), "the divisors do not go with the scale")
    if spreads is None:
        return geometry_of(sample)
    divisors = np.array(stored, np.float64)
    # A smaller divisor only shortens the attacker's reach, so the claim would hold all the more.
    are_safe = divisors.shape == spreads.shape and np.all(
        (divisors > 0) & (divisors <= spreads * (1 + TOLERANCE))
    )
    require(are_safe, "the columns' divisors are not those of the anchors")
    return geometry_of(sample, divisors)


def are_close(stated: Any, proved: Any) -> bool:
    return np.shape(stated) == np.shape(proved) and np.allclose(stated, proved, rtol=TOLERANCE, atol=0)
