"""Balls of one radius around candidate centres, and the rows that they are to cover."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed
from certify._core.identical import first_identical
from certify._core.slices import Indices
from certify._inputs import as_seed
from certify_kernels import Execution, Norm, Pairs, Rows, RowSubset, count_within, pairs_within

_MOST_PAIRS = 2**25
_WORKING_BYTES_PER_PAIR = 24
_LEAST_L2_RADIUS = 1e-150


@dataclass(frozen=True, eq=False)
class Sample:
    """Distinct rows, each weighted by its number of copies."""

    rows: Rows
    weights: Indices
    origins: Indices
    """The first copy of each row."""

    @classmethod
    def of(cls, rows: Rows) -> "Sample":
        origins, weights = np.unique(first_identical(rows), return_counts=True)
        return cls(part_of(rows, origins), weights, origins)


@dataclass(frozen=True)
class Balls:
    radius: float
    norm: Norm
    execution: Execution

    def __post_init__(self) -> None:
        if self.norm == "l2" and 0 < self.radius < _LEAST_L2_RADIUS:
            raise ValueError(
                "the radius is too small for the l2 norm, whose squares would vanish; scale X up"
            )

    @property
    def most_pairs(self) -> int:
        """How many pairs are held at a time."""
        return min(_MOST_PAIRS, self.execution.memory_limit // _WORKING_BYTES_PER_PAIR)

    def counts(self, centers: Rows, rows: Rows, **options: Any) -> Indices:
        return count_within(centers, rows, self.radius, self.norm, self.execution, **options)

    def pairs(self, centers: Rows, rows: Rows, max_pairs: int) -> Pairs:
        return pairs_within(centers, rows, self.radius, self.norm, self.execution, max_pairs=max_pairs)

    def strips(self, centers: Rows, rows: Rows, counts: Indices) -> Iterator[tuple[slice, Pairs]]:
        """The rows in each ball, for as many balls at a time as fit. No ball holds more than its `counts`."""
        ends, start = counts.cumsum(), 0
        while start < len(centers):
            room = ends[start] - counts[start] + self.most_pairs
            stop = max(start + 1, int(np.searchsorted(ends, room, side="right")))
            strip = part_of(centers, np.arange(start, stop))
            yield slice(start, stop), self.pairs(strip, rows, len(strip) * len(rows))
            start = stop


def part_of(rows: Rows, indices: NDArray[np.integer]) -> Rows:
    """For rising indices. All of them give the table itself, whose scan against itself needs one index."""
    return rows if len(indices) == len(rows) else RowSubset(rows, indices)


def rounding_margin(n_columns: int) -> float:
    """Over twice the relative error of a computed distance, which is below (n_columns + 2) / 2**53."""
    return (n_columns + 4) * 2.0**-51


def own_generator(rng: Seed) -> np.random.Generator:
    """A stream apart from `default_rng(seed)`, which may have made the data: a split must ignore the data."""
    return np.random.default_rng([as_seed(rng), *b"label noise"])


def random_parts(n_rows: int, n_first: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
    order = rng.permutation(n_rows)
    return np.sort(order[:n_first]), np.sort(order[n_first:])
