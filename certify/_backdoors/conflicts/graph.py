"""The conflict graph, whose edges are listed on demand because there may be billions.

The limits here are fixed, so that no answer depends on the machine or on `memory_limit`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from certify._core.identical import first_identical
from certify._core.slices import each_slice
from certify_kernels import (
    Execution,
    Metric,
    Norm,
    Rows,
    RowSubset,
    TooManyPairsError,
    count_within,
    nearest_other,
    paired_distances,
    pairs_within,
)

Indices = NDArray[np.integer]
Mask = NDArray[np.bool_]

MOST_EDGES = 1_000_000
"""A graph with more is only sampled."""
_VERTICES_PER_ALLOWANCE = 100_000
"""A larger graph may have as many edges for each vertex, since rounds of samples would gather as many."""
_WIDE_ROWS, _WIDE_FACTOR = 32, 4
"""No tree shortens a scan of so many columns, so with many classes a longer list beats rounds of samples."""
EDGES_PER_SAMPLE = 150_000
MOST_COUNTING_WORK = 2 * 10**10
"""Edges times their cost, past which the edges are not even counted."""
_LEAST_COST = 100
"""An edge costs its columns, but with few of them it is the visit that takes the time."""
_LEAST_EDGES_PER_VERTEX = 3
_LEAST_GROUP = 128
_QUERIES_PER_ESTIMATE = 256


@dataclass(frozen=True, eq=False)
class ConflictGraph:
    """A vertex is a distinct pair of row and label, and its weight is the number of its copies.

    Edges are arrays of shape (edges, 2).
    """

    rows: Rows
    vertex_of_row: Indices
    first_rows: Indices
    labels: NDArray[np.int32]
    weights: NDArray[np.int64]
    reach: float
    metric: Metric
    execution: Execution

    @classmethod
    def of(
        cls, rows: Rows, codes: NDArray[np.int32], radius: float, metric: Metric | Norm, execution: Execution
    ) -> "ConflictGraph":
        metric = Metric.of(metric)
        keys = first_identical(rows) * (int(codes.max()) + 1) + codes
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        first_rows, vertex_of_row, weights = np.unique(
            first[inverse], return_inverse=True, return_counts=True
        )
        return cls(
            rows,
            vertex_of_row,
            first_rows,
            codes[first_rows],
            weights,
            metric.doubled(radius),
            metric,
            execution,
        )

    @property
    def vertices(self) -> Indices:
        return np.arange(len(self.weights))

    def listed(self, sources: Indices, targets: Indices, max_pairs: int) -> Indices:
        """Every edge from a source to a target. Raises TooManyPairsError past `max_pairs`."""
        if not len(sources) or not len(targets):
            return np.empty((0, 2), np.intp)
        pairs = pairs_within(
            *self._tables(sources, targets),
            self.reach,
            self.metric,
            self.execution,
            query_labels=self.labels[sources],
            row_labels=self.labels[targets],
            max_pairs=max_pairs,
        )
        return np.column_stack([sources[pairs.query_indices()], targets[pairs.indices]])

    def all_edges(self, among: Indices) -> Indices | None:
        """Each edge between these vertices once, or None if there are too many."""
        is_wide = self.rows.shape[1] >= _WIDE_ROWS and self.labels.max() > 1
        factor = max(_WIDE_FACTOR if is_wide else 1, len(self.weights) / _VERTICES_PER_ALLOWANCE)
        try:
            edges = self.listed(among, among, int(2 * MOST_EDGES * factor))
        except TooManyPairsError:
            return None
        return edges[edges[:, 0] < edges[:, 1]]

    def some_edges(self, sources: Indices, targets: Indices, rng: np.random.Generator) -> Indices:
        """Random edges from sources to targets, spread over the sources."""
        n_groups = math.ceil(self._estimate(sources, targets, rng) / (8 * EDGES_PER_SAMPLE))
        n_groups = max(1, min(n_groups, len(targets) // _LEAST_GROUP))
        groups = (np.array_split(rng.permutation(side), n_groups) for side in (sources, targets))
        parts = [
            _thinned(edges, EDGES_PER_SAMPLE * n_sources // len(sources), rng)
            for group_sources, group_targets in zip(*groups, strict=True)
            for n_sources, edges in self._in_pieces(group_sources, group_targets)
        ]
        return np.concatenate(parts)

    def touches(self, sources: Indices, targets: Indices) -> Mask:
        """For each source, whether it conflicts with any of the targets."""
        if not len(sources) or not len(targets):
            return np.zeros(len(sources), bool)
        distances, _ = nearest_other(
            *self._tables(sources, targets),
            self.metric,
            self.execution,
            query_labels=self.labels[sources],
            row_labels=self.labels[targets],
        )
        return distances <= self.reach

    def n_conflicts(self) -> int | None:
        """The number of conflicting pairs of rows, or None if counting them would take too long."""
        every, rng = self.vertices, np.random.default_rng(0)
        if self._all_meet():
            class_sizes = np.bincount(self.labels, self.weights).astype(np.int64)
            return int(class_sizes @ (class_sizes.sum() - class_sizes)) // 2
        if self._estimate(every, every, rng) * max(self.rows.shape[1], _LEAST_COST) > 2 * MOST_COUNTING_WORK:
            return None
        return int(self._counts(every, every, self.weights) @ self.weights) // 2

    def _all_meet(self) -> bool:
        """Under a norm, no two rows are farther apart than the corners of their bounding box."""
        if self.metric.norm == "cosine":
            return False
        ends = np.vstack(list(each_slice(self.rows, lambda part: np.stack([part.min(0), part.max(0)]))))
        return bool(paired_distances(ends.min(0)[None], ends.max(0)[None], self.metric)[0] <= self.reach)

    def _tables(self, sources: Indices, targets: Indices) -> tuple[Rows, Rows]:
        table = RowSubset(self.rows, self.first_rows[targets])
        return table if sources is targets else RowSubset(self.rows, self.first_rows[sources]), table

    def _in_pieces(self, sources: Indices, targets: Indices) -> Iterator[tuple[int, Indices]]:
        """All edges, a bounded number at a time: an estimate can miss the few sources that have most."""
        try:
            yield len(sources), self.listed(sources, targets, max(2 * MOST_EDGES, len(targets)))
        except TooManyPairsError:
            for half in np.array_split(sources, 2):
                yield from self._in_pieces(half, targets)

    def _counts(self, sources: Indices, targets: Indices, weights: Indices | None = None) -> Indices:
        return count_within(
            *self._tables(sources, targets),
            self.reach,
            self.metric,
            self.execution,
            query_labels=self.labels[sources],
            row_labels=self.labels[targets],
            weights=weights,
        )

    def _estimate(self, sources: Indices, targets: Indices, rng: np.random.Generator) -> float:
        sample = rng.permutation(sources)[:_QUERIES_PER_ESTIMATE]
        return float(self._counts(sample, targets).mean()) * len(sources)


def _thinned(edges: Indices, quota: int, rng: np.random.Generator) -> Indices:
    """About `quota` of the edges, which are grouped by source. Sources with few edges keep them all."""
    if len(edges) <= quota:
        return edges
    degrees = np.diff(np.flatnonzero(np.diff(edges[:, 0], prepend=-1, append=-1)))
    per_source = max(_LEAST_EDGES_PER_VERTEX, quota / len(degrees))
    return edges[rng.random(len(edges)) * np.repeat(degrees, degrees) < per_source]  # type: ignore[no-any-return]
