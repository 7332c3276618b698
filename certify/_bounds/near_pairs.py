"""All pairs of rows within a radius, listed once for the several parts of an audit that ask about them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from certify._core.arrays import Codes, Indices
from certify._core.slices import part_of
from certify_kernels import Pairs, Rows, TooManyPairsError

from .balls import BallSearch

_MOST_IN_A_BALL = 24
"""With more rows in the average ball, scanning again is faster than going through the list."""
_QUERIES_SAMPLED, _LEAST_ROWS_SAMPLED, _MOST_THINNING = 1024, 2048, 32
_PAIRS_AT_ONCE = 2**17


@dataclass(frozen=True, eq=False)
class NearPairs:
    """It answers as the scans would, so no result depends on whether the pairs were listed."""

    matrix: Any
    """A SciPy `csr_array`, in which each row is also paired with itself."""

    @classmethod
    def of(cls, rows: Rows, search: BallSearch) -> Self | None:
        """List the pairs, unless they are too many to be worth it or to fit the memory limit."""
        from scipy.sparse import csr_array

        n, rng = len(rows), np.random.default_rng(0)
        most = min(2 * _MOST_IN_A_BALL * n, search.pairs_per_strip)
        sizes = min(n // 8 + 1, _QUERIES_SAMPLED), min(n, max(_LEAST_ROWS_SAMPLED, n // _MOST_THINNING))
        queries, some = (part_of(rows, np.sort(rng.choice(n, size, replace=False))) for size in sizes)
        if search.counts(queries, some).mean() * n * n / len(some) > most / 2:
            return None
        try:
            offsets, indices = search.pairs(rows, rows, most)
        except TooManyPairsError:
            return None
        return cls(csr_array((np.ones(len(indices), bool), indices, offsets.astype(np.int32)), shape=(n, n)))

    def between(self, centers: Indices, rows: Indices) -> Pairs:
        """List the members of each centre's ball by their places among `rows`, which must rise."""
        part = self.matrix[centers][:, rows]
        return Pairs(part.indptr.astype(np.int64), part.indices.astype(np.int32, copy=False))

    def counts(
        self,
        centers: Indices,
        rows: Indices,
        *,
        row_labels: Codes,
        weights: Indices,
        query_labels: Codes | None = None,
        n_labels: int | None = None,
    ) -> Indices:
        """Compute `count_within` for the rows with these indices."""
        n, width = self.matrix.shape[0], n_labels or 1
        labels, weight = np.zeros(n, np.int32), np.zeros(n, np.int64)
        labels[rows], weight[rows] = row_labels, weights
        counts = np.zeros((len(centers), width), np.int64)
        step = max(1, _PAIRS_AT_ONCE * n // max(1, self.matrix.nnz))
        for start in range(0, len(centers), step):
            part = self.matrix[centers[start : start + step]]
            owners, members = (
                np.arange(start, start + part.shape[0]).repeat(np.diff(part.indptr)),
                part.indices,
            )
            amounts, theirs = weight.take(members), labels.take(members)
            if query_labels is not None:
                amounts *= theirs != query_labels.take(owners)
            np.add.at(counts.ravel(), owners * width + theirs if n_labels else owners, amounts)
        return counts if n_labels else counts[:, 0]
