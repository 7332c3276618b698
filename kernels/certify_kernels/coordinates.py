"""The coordinates of a table under a metric: its columns without the group key, at unit length for cosine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .metric import Metric
from .storage import Rows

Normalise = Callable[[NDArray[Any]], NDArray[np.float64]]

NO_DIRECTION = "a row of zeros has no direction, and so no cosine distance"
_VALUES_PER_STEP = 2**17  # Small enough for a core's cache.


def row_slices(rows: Rows) -> Iterator[slice]:
    """Cut the rows into slices that fit a core's cache."""
    step = max(1, _VALUES_PER_STEP // rows.shape[1])
    return (slice(start, start + step) for start in range(0, len(rows), step))


def coordinates_of(rows: Rows, metric: Metric) -> Rows:
    """Return a view of the table that computes coordinates as they are read."""
    width = rows.shape[1] - metric.keyed
    if width < 1 or (metric.budgets is not None and len(metric.budgets) != width):
        raise ValueError(f"the metric's budgets and key do not fit rows of {rows.shape[1]} columns")
    if metric.norm == "cosine":
        return _Coordinates(rows, width, unit_rows)
    return _Coordinates(rows, width, None) if metric.keyed else rows


def normalised_by(normalise: Normalise | None, points: Rows) -> Rows:
    """Return the same view with a faster form of `unit_rows`, or with none, for a caller that normalises."""
    return (
        replace(points, normalise=normalise)
        if isinstance(points, _Coordinates) and points.normalise
        else points
    )


def keys_of(rows: Rows) -> NDArray[np.int64]:
    """Read the group keys from the last column."""
    keys = np.empty(len(rows), np.int64)
    for part in row_slices(rows):
        column = rows[part][:, -1]
        with np.errstate(invalid="ignore"):
            keys[part] = column
        if (keys[part] != column).any() or keys[part].min() < 0:
            raise ValueError("the last column must hold group keys: whole numbers from 0")
    return keys


def unit_rows(rows: NDArray[Any]) -> NDArray[np.float64]:
    """Divide each row by its largest absolute value, so that no square overflows, and then by its l2 norm."""
    units = np.empty(rows.shape)
    for part in row_slices(rows):
        values = units[part]
        values[:] = rows[part]
        largest = np.maximum(values.max(axis=1), -values.min(axis=1))
        if not largest.all():
            raise ValueError(NO_DIRECTION)
        values /= largest[:, None]
        values /= np.sqrt(np.square(values).cumsum(axis=1)[:, -1:])  # cumsum adds from left to right.
    return units


@dataclass(frozen=True, eq=False)
class _Coordinates:
    source: Rows
    width: int
    normalise: Normalise | None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.source), self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64) if self.normalise else self.source.dtype

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Any, /) -> Any:
        values = self.source[rows][:, : self.width]
        return self.normalise(values) if self.normalise else values
