"""Dividing each column by its spread among the anchors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from certify._core.rows import row_slices
from certify_kernels import Rows

Scale = Literal["range", "std"]
EachSlice = Callable[[Callable[[NDArray[Any]], Any]], Iterable[Any]]
"""Applies a function to a table's slices, in order."""
Summary = tuple[NDArray[Any], NDArray[Any], NDArray[np.float64]]
"""Each column's least and greatest value, unrounded, and its sum."""

_MOST_RANGES_FROM_ZERO = 1e8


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
    if not n_rows:
        return np.ones(n_columns)
    least, most, total = reduce(_joined, each_slice(_summary))
    low, high, varies = least.astype(np.float64), most.astype(np.float64), most > least
    spreads = np.where(varies, high - low, 1.0)
    _require_precision(np.where(varies, np.maximum(-low, high), 0), spreads)
    if scale == "std":
        squares = sum(each_slice(partial(_squares, total / n_rows, spreads)))
        spreads = np.where(varies, spreads * np.sqrt(squares / n_rows), 1.0)
    return spreads


def _require_precision(sizes: NDArray[np.float64], ranges: NDArray[np.float64]) -> None:
    """Each quotient is rounded by up to 1e-16 of its size, which could bring far rows together."""
    if len(coarse := np.flatnonzero(sizes > _MOST_RANGES_FROM_ZERO * ranges)):
        raise ValueError(
            f"scale cannot divide column {coarse[0]} precisely: its values lie near {sizes[coarse[0]]:g}, "
            f"over {_MOST_RANGES_FROM_ZERO:g} times their range; subtract a constant from it, or round it"
        )


def _summary(rows: NDArray[Any]) -> Summary:
    # NumPy's order of addition follows the layout.
    return rows.min(axis=0), rows.max(axis=0), np.asarray(rows, np.float64, order="C").sum(axis=0)


def _joined(first: Summary, second: Summary) -> Summary:
    return np.minimum(first[0], second[0]), np.maximum(first[1], second[1]), first[2] + second[2]


def _squares(mean: NDArray[np.float64], ranges: NDArray[np.float64], rows: NDArray[Any]) -> Any:
    """In units of the range, where they neither overflow nor vanish."""
    return ((np.subtract(rows, mean, order="C") / ranges) ** 2).sum(axis=0)
