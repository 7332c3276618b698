"""Dividing each column by its spread among the anchors."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from certify._core.rows import row_slices
from certify_kernels import Rows

Scale = Literal["range", "std"]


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
    low, high, total = (np.full(anchors.shape[1], start) for start in (np.inf, -np.inf, 0.0))
    for part in row_slices(anchors):
        values = anchors[part].astype(np.float64)
        low, high = np.minimum(low, values.min(axis=0)), np.maximum(high, values.max(axis=0))
        total += values.sum(axis=0)
    ranges = np.where(high > low, high - low, 1.0)
    if scale == "range" or not len(anchors):
        return ranges
    mean = total / len(anchors)
    # In units of the range, the squares neither overflow nor vanish.
    squares = sum((((anchors[part] - mean) / ranges) ** 2).sum(axis=0) for part in row_slices(anchors))
    return np.where(high > low, ranges * np.sqrt(squares / len(anchors)), 1.0)
