"""Balls of one radius around candidate centres, and the rows that they are to cover."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.identical import first_identical
from certify._core.slices import Indices, part_of
from certify_kernels import Execution, Metric, Pairs, Rows, count_within, pairs_within

MOST_PAIRS = 2**25
"""The longest list of pairs on which a choice rests. Results depend on it, so `memory_limit` has no say."""
_WORKING_BYTES_PER_PAIR = 24


@dataclass(frozen=True, eq=False)
class Distinct:
    """Distinct rows, each weighted by its number of copies."""

    rows: Rows
    weights: Indices
    origins: Indices
    """The first copy of each row."""

    @classmethod
    def of(cls, rows: Rows) -> "Distinct":
        origins, weights = np.unique(first_identical(rows), return_counts=True)
        return cls(part_of(rows, origins), weights, origins)


@dataclass(frozen=True)
class Balls:
    radius: float
    metric: Metric
    execution: Execution

    @property
    def pairs_per_strip(self) -> int:
        return min(MOST_PAIRS, self.execution.memory_limit // _WORKING_BYTES_PER_PAIR)

    def halved(self) -> "Balls":
        return replace(self, radius=self.metric.halved(self.radius))

    def past_rounding(self, n_columns: int, direction: int) -> "Balls":
        """Wider (1) or narrower (-1) by more than twice the error of a computed distance."""
        # The relative error is below (n_columns + 3) / 2**53, and so is that of a row at unit length.
        margin, radius = direction * (n_columns + 4) * 2.0**-51, self.radius
        if self.metric.norm == "cosine":
            radius = max(0, math.sqrt(2 * radius) + 2 * margin) ** 2 / 2
        return replace(self, radius=radius * (1 + margin))

    def reaches(self, n_columns: int) -> NDArray[np.float64]:
        """How far a ball extends along each column: not at all along the key."""
        budgets = self.metric.budgets or [1.0] * (n_columns - self.metric.keyed)
        return np.array([self.radius * budget for budget in (*budgets, 0.0)][:n_columns])

    def counts(self, centers: Rows, rows: Rows, **options: Any) -> Indices:
        return count_within(centers, rows, self.radius, self.metric, self.execution, **options)

    def pairs(self, centers: Rows, rows: Rows, max_pairs: int) -> Pairs:
        return pairs_within(centers, rows, self.radius, self.metric, self.execution, max_pairs=max_pairs)

    def strips(self, centers: Rows, rows: Rows, counts: Indices) -> Iterator[tuple[slice, Pairs]]:
        """The rows in each ball, for as many balls at a time as fit. No ball holds more than its `counts`."""
        ends, start = counts.cumsum(), 0
        while start < len(centers):
            room = ends[start] - counts[start] + self.pairs_per_strip
            stop = max(start + 1, int(np.searchsorted(ends, room, side="right")))
            strip = part_of(centers, np.arange(start, stop))
            yield slice(start, stop), self.pairs(strip, rows, len(strip) * len(rows))
            start = stop

    def members(self, centers: Rows, rows: Rows, counts: Indices) -> Iterator[NDArray[np.int32]]:
        """The same, one ball at a time."""
        for _, (offsets, indices) in self.strips(centers, rows, counts):
            yield from np.split(indices, offsets[1:-1])
