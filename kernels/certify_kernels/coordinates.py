"""Reading a table as a metric sees it: the key apart, and for the cosine each row at unit length."""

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


def steps(rows: Rows) -> Iterator[slice]:
    step = max(1, _VALUES_PER_STEP // rows.shape[1])
    return (slice(start, start + step) for start in range(0, len(rows), step))


def coordinates_of(rows: Rows, metric: Metric) -> Rows:
    width = rows.shape[1] - metric.keyed
    if width < 1 or (metric.budgets is not None and len(metric.budgets) != width):
        raise ValueError(f"the metric's budgets and key do not fit rows of {rows.shape[1]} columns")
    if metric.norm == "cosine":
        return _Coordinates(rows, width, unit_rows)
    return _Coordinates(rows, width, None) if metric.keyed else rows


def normalised_by(normalise: Normalise, points: Rows) -> Rows:
    """The same coordinates, with a faster equal in the place of `unit_rows`."""
    return (
        replace(points, normalise=normalise)
        if isinstance(points, _Coordinates) and points.normalise
        else points
    )


def keys_of(rows: Rows) -> NDArray[np.int64]:
    keys = np.empty(len(rows), np.int64)
    for part in steps(rows):
        column = rows[part][:, -1]
        with np.errstate(invalid="ignore"):
            keys[part] = column
        if (keys[part] != column).any() or keys[part].min() < 0:
            raise ValueError("the last column must hold group keys: whole numbers from 0")
    return keys


def unit_rows(rows: NDArray[Any]) -> NDArray[np.float64]:
    """Each row over its largest size, so that no square overflows, and then over its l2 length."""
    units = np.empty(rows.shape)
    for part in steps(rows):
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
