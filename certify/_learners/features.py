"""A table as the inputs of a linear model, and what an attacker can take from a linear score."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from certify._data import Sample, column_divisors
from certify._threat import Threat
from certify_kernels import NormName

from .surrogate import Floats

# Each reduces absolute values to the dual norm. Squares could underflow, and hypot does not.
_DUAL_NORMS: dict[NormName, np.ufunc] = {"l1": np.maximum, "l2": np.hypot, "linf": np.add}


@dataclass(frozen=True, eq=False)
class Features:
    """The numbers, then an indicator for each category and for each column's missing cells.

    Each array has an entry for each of the table's columns. No attack changes an indicator.
    """

    budgets: Floats
    """Scaled, and 0 for a column that is fixed or free."""
    is_number: NDArray[np.bool_]
    """Not for a category, nor for a free column: the attacker could turn any weight on that against us."""
    fills: Floats
    n_categories: NDArray[np.int64]
    has_levels: NDArray[np.bool_]
    by_direction: bool

    @classmethod
    def of(cls, sample: Sample) -> "Features":
        table, divisors = sample.table, column_divisors(sample)
        is_free, is_coded = sample.moves.free, np.isin(table.kinds, ("category", "wide"))
        budgets = np.where(sample.moves.budgeted, sample.moves.budgets, 0) * (
            1 if divisors is None else divisors
        )
        fills, by_direction = np.zeros(table.n_columns), sample.threat.norm == "cosine"
        if not by_direction and not table.is_numeric:
            values = table.values[:]
            fills = np.nansum(values, 0, np.float64) / np.maximum(1, np.sum(values == values, 0))
        counts = np.zeros(table.n_columns, np.int64)
        counts[is_coded] = [len(table.columns[place].categories) for place in np.flatnonzero(is_coded)]
        has_levels = ~is_free & (is_coded | table.has_missing)
        return cls(budgets, ~is_free & ~is_coded, fills, counts, has_levels, by_direction)

    def ball(self, threat: Threat) -> tuple[Floats, NormName]:
        """How far each number moves if it moves alone. Unit vectors within an angle are within its chord."""
        if self.by_direction:
            return math.sqrt(2 * threat.radius) * self.budgets, "l2"
        return threat.radius * self.budgets, threat._norm

    def numbers(self, values: NDArray[Any]) -> NDArray[Any]:
        if not self.is_number.all() or np.isnan(values).any():
            values = np.where(self.is_number, np.where(np.isnan(values), self.fills, values), 0)
        if not self.by_direction:
            return values
        lengths = np.hypot.reduce(values * (self.budgets > 0), axis=1, dtype=np.float64, initial=0)
        if not lengths.all():
            raise ValueError("a row of X is all zeros, so it has no direction for the cosine distance")
        return np.asarray(values / np.where(self.budgets > 0, lengths[:, None], 1))

    def levels(self, values: NDArray[Any]) -> Any:
        """Sparse. A category that training never saw has no indicator."""
        cells, counts = values[:, self.has_levels], self.n_categories[self.has_levels]
        starts, is_missing = np.cumsum(counts + 1) - counts - 1, np.isnan(cells)
        rows, places = np.nonzero(is_missing | ((cells < counts) & (counts > 0)))
        columns = starts[places] + np.where(is_missing, counts, cells)[rows, places].astype(np.int64)
        return csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(values), int(np.sum(counts + 1))))

    def joined(self, values: NDArray[Any]) -> Any:
        numbers = np.asarray(self.numbers(values), np.float64)
        return hstack([csr_array(numbers), self.levels(values)], "csr") if self.has_levels.any() else numbers

    def taken_away(self, values: NDArray[Any], gaps: Floats, sample: Sample) -> tuple[Any, Any]:
        """The least and the most by which the worst move lowers `gaps @ row`, for each row and each gap."""
        (reaches, norm), box, is_missing = self.ball(sample.threat), sample.moves.bounds, np.isnan(values)
        in_ball = _DUAL_NORMS[norm].reduce(np.abs(gaps) * reaches, axis=1)
        if box is None and not is_missing.any():
            return (0 if self.by_direction else in_ball), in_ball
        low, high = box or (-np.inf, np.inf)
        down, up = (
            np.where(is_missing, 0, np.clip(room, 0, reaches)) for room in (values - low, high - values)
        )
        in_box = down @ np.maximum(gaps, 0).T + up @ np.maximum(-gaps, 0).T
        if norm == "linf":
            return in_box, in_box
        is_whole_ball = ((down == reaches) & (up == reaches)).all(axis=1, keepdims=True)
        return np.where(is_whole_ball & (not self.by_direction), in_ball, 0), np.minimum(in_ball, in_box)
