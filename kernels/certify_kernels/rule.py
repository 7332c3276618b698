"""The distance rule in NumPy, for coordinates that are already read as their metric asks."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .metric import Metric

VectorNorm = Literal["l1", "l2", "linf"]


@dataclass(frozen=True, eq=False)
class Rule:
    norm: VectorNorm
    budgets: NDArray[np.float64] | None = None
    is_cosine: bool = False
    """The sum of the squares is halved, where l2 would take its root."""

    @classmethod
    def of(cls, metric: Metric) -> "Rule":
        if metric.norm == "cosine":
            return cls("l2", is_cosine=True)
        return cls(metric.norm, None if metric.unit_budgets else np.array(metric.budgets))

    @np.errstate(over="ignore", under="ignore")
    def distances(self, first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
        """Row by row, between two arrays in common storage."""
        gaps = _gaps(first, second)
        if self.budgets is not None:
            gaps = gaps / self.budgets
        if self.norm != "l2":
            return np.asarray(gaps.max(axis=1) if self.norm == "linf" else _row_sums(gaps), np.float64)
        sums = _row_sums(np.square(gaps, dtype=np.uint16 if gaps.dtype == np.uint8 else np.float64))
        return np.asarray(sums / 2 if self.is_cosine else np.sqrt(sums))


def _gaps(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """As bytes between bytes, which is several times as fast, and otherwise as float64."""
    if a.dtype.kind == "f":
        return np.asarray(np.abs(np.subtract(a, b, dtype=np.float64)))
    gaps: NDArray[Any] = np.maximum(a, b) - np.minimum(a, b)
    return gaps if a.dtype == np.uint8 else gaps.astype(np.float64)


def _row_sums(terms: NDArray[Any]) -> NDArray[Any]:
    # Small integers add exactly in any order. Floats need cumsum, which goes from left to right.
    return terms.sum(axis=1, dtype=np.int64) if terms.dtype.kind == "u" else terms.cumsum(axis=1)[:, -1]
