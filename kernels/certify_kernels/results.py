"""What the scans return, and how the answers for separate blocks of rows combine."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BYTES_PER_PAIR = 4


class Nearest(NamedTuple):
    """The two nearest rows of different labels, for each query.

    Column 0 is the nearest row. Column 1 is its *rival*: the nearest row whose label differs from that row's.
    A missing row has distance inf and index -1.
    """

    distances: NDArray[np.float64]
    indices: NDArray[np.int64]

    @classmethod
    def nothing(cls, n_queries: int) -> "Nearest":
        return cls(np.full((n_queries, 2), np.inf), np.full((n_queries, 2), -1, np.int64))

    def shifted(self, offset: int) -> "Nearest":
        """Return the same result for rows whose numbering starts at `offset`."""
        return Nearest(self.distances, np.where(self.indices < 0, -1, self.indices + offset))

    def within(self, limits: float | NDArray[np.float64]) -> "Nearest":
        """Drop the rows that lie beyond their limits."""
        is_beyond = self.distances > limits
        return Nearest(np.where(is_beyond, np.inf, self.distances), np.where(is_beyond, -1, self.indices))

    def merged(self, other: "Nearest", row_labels: NDArray[np.integer]) -> "Nearest":
        """Combine the results for two sets of rows. Whichever row is nearest, its rival is among the four."""
        distances = np.hstack([self.distances, other.distances])
        indices = np.hstack([self.indices, other.indices])
        order = np.lexsort((indices, distances))
        distances, indices = np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1)
        labels = row_labels[indices]
        is_rival = (labels != labels[:, :1]) | (indices < 0)
        columns = np.column_stack([np.zeros(len(order), np.int64), is_rival.argmax(axis=1)])
        return Nearest(np.take_along_axis(distances, columns, 1), np.take_along_axis(indices, columns, 1))


class Pairs(NamedTuple):
    """Pairs in CSR form: query q is paired with `indices[offsets[q]:offsets[q + 1]]`, in rising order."""

    offsets: NDArray[np.int64]
    indices: NDArray[np.int32]

    def query_indices(self) -> NDArray[np.int32]:
        """Return the query of each entry of `indices`."""
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))

    def copy_into(self, target: NDArray[np.int32], starts: NDArray[np.int64]) -> None:
        """Write the rows of query q into `target`, from `starts[q]` on."""
        places = np.repeat(starts - self.offsets[:-1], np.diff(self.offsets))
        places += np.arange(len(places))
        target[places] = self.indices


class TooManyPairsError(ValueError):
    """More pairs lie within the radius than the caller allowed. `n_pairs` may be an estimate."""

    def __init__(self, n_pairs: int, max_pairs: int) -> None:
        super().__init__(n_pairs, max_pairs)
        self.n_pairs, self.max_pairs = n_pairs, max_pairs

    def __str__(self) -> str:
        return (
            f"about {self.n_pairs:,} pairs of rows lie within the radius, which would need "
            f"{self.n_pairs * BYTES_PER_PAIR / 1e9:.3g} GB of memory to list; the limit is "
            f"{self.max_pairs:,} pairs. Use a smaller radius or fewer rows, or raise memory_limit."
        )
