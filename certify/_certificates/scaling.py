"""Dividing each column by its spread among the anchors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from certify._core.rows import row_slices
from certify_kernels import Rows

Scale = Literal["range", "std"]
EachSlice = Callable[[Callable[[NDArray[Any]], Any]], Iterable[Any]]
"""Applies a function to a table's slices, in order."""


@dataclass(frozen=True, eq=False)
class ScaledRows:
    """`source / divisors` in float64, without the copy."""

    source: Rows
    divisors: NDArray[np.float64]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.divisors.dtype

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Any, /) -> Any:
        with np.errstate(over="ignore"):  # The scan refuses a table in which a quotient is too large.
            return self.source[rows] / self.divisors


def as_scale(scale: Any) -> Scale | None:
    if scale is not None and scale not in get_args(Scale):
        raise ValueError(f'scale must be None, "range" or "std", not {scale!r}')
    return scale  # type: ignore[no-any-return]


def scale_sentences(scale: Scale | None) -> list[str]:
    spread = "standard deviation" if scale == "std" else scale
    return [f"Each column is measured in units of its {spread} among the anchors."] if scale else []


def column_divisors(anchors: Rows, scale: Scale) -> NDArray[np.float64]:
    """Each column's range or standard deviation, and 1 for a constant column."""
    return divisors_of_slices(
        lambda function: (function(anchors[part]) for part in row_slices(anchors)), anchors.shape, scale
    )


def divisors_of_slices(each_slice: EachSlice, shape: tuple[int, ...], scale: Scale) -> NDArray[np.float64]:
    """The same, wherever the slices lie. Equal slices give equal rounding."""
    n_rows, n_columns = shape
    low, high, total = (np.full(n_columns, start) for start in (np.inf, -np.inf, 0.0))
    for least, most, sums in each_slice(_summary):
        low, high, total = np.minimum(low, least), np.maximum(high, most), total + sums
    ranges = np.where(high > low, high - low, 1.0)
    if scale == "range" or not n_rows:
        return ranges
    squares = sum(each_slice(partial(_squares, total / n_rows, ranges)))
    return np.where(high > low, ranges * np.sqrt(squares / n_rows), 1.0)


def _summary(rows: NDArray[Any]) -> tuple[NDArray[np.float64], ...]:
    values = np.asarray(rows, np.float64, order="C")  # NumPy's order of addition follows the layout.
    return values.min(axis=0), values.max(axis=0), values.sum(axis=0)


def _squares(mean: NDArray[np.float64], ranges: NDArray[np.float64], rows: NDArray[Any]) -> Any:
    """In units of the range, where they neither overflow nor vanish."""
    return ((np.subtract(rows, mean, order="C") / ranges) ** 2).sum(axis=0)
