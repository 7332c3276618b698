"""The conflict graph, whose edges are listed on demand because there may be billions.

The limits here are fixed, so that no answer depends on the machine or on `memory_limit`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes, Indices, Mask
from certify._core.identical import Distinct
from certify._core.slices import each_slice, per_row
from certify._threat import Ball
from certify_kernels import Execution, Pairs, Rows, RowSubset, TooManyPairsError

from ..balls import BallSearch

Integers = NDArray[np.integer]
"""Vertices, edges or counts. SciPy and the kernels give some of them in 32 bits."""
Links = Any
"""Many edges, as a SciPy `csr_array` over all vertices that has each edge in one direction."""

MOST_EDGES = 1_000_000
"""A graph with more edges is only sampled."""
_VERTICES_PER_ALLOWANCE = 50_000
"""A larger graph may have as many edges for each vertex, since rounds of samples would take longer."""
_VERTICES_PER_ALLOWANCE_OF_TWO_CLASSES = 20_000
"""This is for a whole graph that needs only a matching, which takes far less time and memory for an edge."""
_MOST_LISTED = 2**29
"""Both directions of so many edges can be counted in 32 bits."""
_SHARE_SCANNED_APART = 0.25
_ENTRIES_IN_CACHE = 2**16
_BITS_OF_A_PLACE, _ROWS_FOR_RANGES = 24, 1000
_WIDE_ROWS, _WIDE_FACTOR = 32, 4
"""No tree shortens a scan of so many columns, so with many classes a longer list beats rounds of samples."""
EDGES_PER_SAMPLE = 150_000
MOST_COUNTING_WORK = 2 * 10**10
"""If the edges times their cost exceed this, they are not even counted."""
_LEAST_COST = 100
"""An edge costs its columns, but with few of them it is the visit that takes the time."""
_LEAST_EDGES_PER_VERTEX = 3
_LEAST_GROUP = 128
_QUERIES_PER_ESTIMATE = 256
"""An estimate measures as many pairs as so many whole queries would."""
_SURE_ERRORS = 6
_MOST_VALUES_PER_TRIED_EDGE = 256


@dataclass(frozen=True, eq=False)
class ConflictGraph:
    """A vertex is a distinct pair of row and label, and its weight is the number of its copies.

    Edges are arrays of shape (edges, 2).
    """

    rows: Rows
    vertex_of_row: Integers
    first_rows: Integers
    labels: Codes
    weights: Indices
    ball: Ball
    execution: Execution

    @classmethod
    def of(cls, rows: Rows, codes: Codes, ball: Ball, execution: Execution) -> "ConflictGraph":
        distinct = Distinct.of(rows, codes)
        vertices = distinct.places, distinct.firsts, distinct.codes, distinct.copies
        return cls(rows, *vertices, ball, execution)

    @property
    def vertices(self) -> Integers:
        return np.arange(len(self.weights))

    def places_in_conflict(self, few: Integers) -> Integers:
        """List each edge among a few vertices once, by their places in `few`.

        The pairs are measured directly, since a scan of so few rows might compile kernels for a narrower
        type.
        """
        rivals = np.argwhere(self.labels[few][:, None] < self.labels[few])
        return rivals[self._meet(*few[rivals.T])]

    def in_spatial_order(self) -> tuple["ConflictGraph", Integers]:
        """Renumber the vertices so that near ones lie close in memory. Also return the old numbers."""
        order = _z_order(RowSubset(self.ball.scanned(self.rows), self.first_rows))
        numbers = np.empty_like(order)
        numbers[order] = self.vertices
        return replace(
            self,
            vertex_of_row=numbers[self.vertex_of_row],
            first_rows=self.first_rows[order],
            labels=self.labels[order],
            weights=self.weights[order],
        ), order

    @cached_property
    def has_two_classes(self) -> bool:
        return bool(np.count_nonzero(np.bincount(self.labels)) == 2)

    def allowance(self, among: Integers | None = None) -> int | None:
        """Say how many edges may be listed between these vertices, or all. None if there surely are more."""
        is_wide = self.rows.shape[1] >= _WIDE_ROWS and self.labels.max() > 1
        is_matching = among is None and self.has_two_classes
        step = _VERTICES_PER_ALLOWANCE_OF_TWO_CLASSES if is_matching else _VERTICES_PER_ALLOWANCE
        most = min(
            int(MOST_EDGES * max(_WIDE_FACTOR if is_wide else 1, len(self.weights) / step)), _MOST_LISTED
        )
        among = self.vertices if among is None else among
        if len(among) ** 2 > 64 * most:  # A list that fails near its end would be a scan thrown away.
            estimate, error = self._estimate(among, among, np.random.default_rng(0))
            if estimate - _SURE_ERRORS * error > 2 * most:
                return None
        return most

    def all_edges(self, among: Integers) -> Integers | None:
        """List each edge between these rising vertices, lower end first. Return None if too many."""
        most = self.allowance(among)
        return None if most is None or (links := self.links(among, most)) is None else edges_of(links)

    def links(self, among: Integers, most: int) -> Links | None:
        """List the edges between these rising vertices, if so few. Of two classes, one has all tails."""
        parts = []
        try:
            for sources, targets in self._sides(among):
                pairs = self._pairs(sources, targets, most * (2 if sources is targets else 1))
                parts.append(self._as_links(pairs, sources, targets))
                most -= parts[-1].nnz
        except TooManyPairsError:
            return None
        return reduce(add, parts) if parts else links_of(np.empty((0, 2), np.intp), len(self.weights))

    def _sides(self, among: Integers) -> Iterator[tuple[Integers, Integers]]:
        """Yield sources and targets between which all edges lie, the last perhaps one set with itself.

        A large class is scanned against the rest. That measures no pair within it, and each other pair once.
        """
        while np.count_nonzero(sizes := np.bincount(self.labels[among])) > 1:
            if sizes.max() < _SHARE_SCANNED_APART * len(among):
                yield among, among
                return
            is_largest = self.labels[among] == sizes.argmax()
            largest, among = among[is_largest], among[~is_largest]
            yield (largest, among) if len(largest) < len(among) else (among, largest)

    def _as_links(self, pairs: Pairs, sources: Integers, targets: Integers) -> Links:
        """Turn the places of a scan's pairs into vertices, overwriting them."""
        from scipy.sparse import csr_array

        n, sizes, ends = len(self.weights), np.diff(pairs.offsets), pairs.indices
        if sources is targets:
            is_kept = (queries := pairs.query_indices()) < ends
            sizes, ends = np.bincount(queries[is_kept], minlength=len(sources)), ends[is_kept]
        numbers, offsets = targets.astype(np.int32), np.zeros(n + 1, np.int32)
        for part in np.array_split(ends, 1 + len(ends) // _ENTRIES_IN_CACHE):
            part[:] = numbers.take(part)
        offsets[sources + 1] = sizes
        return csr_array((np.ones(len(ends), bool), ends, offsets.cumsum(dtype=np.int32)), shape=(n, n))

    def some_edges(self, sources: Integers, targets: Integers, rng: np.random.Generator) -> Integers:
        """Sample edges from the sources to the targets, spread evenly over the sources."""
        estimate, _ = self._estimate(sources, targets, rng)
        n_groups, most_groups = math.ceil(estimate / (8 * EDGES_PER_SAMPLE)), len(targets) // _LEAST_GROUP
        density = estimate / (len(sources) * len(targets))
        if n_groups > most_groups > 0 and max(self.rows.shape[1], 16) < _MOST_VALUES_PER_TRIED_EDGE * density:
            return self._tried_edges(sources, targets, rng)
        n_groups = max(1, min(n_groups, most_groups))
        groups = (np.array_split(rng.permutation(side), n_groups) for side in (sources, targets))
        parts = [
            _thinned(edges, EDGES_PER_SAMPLE * n_sources // len(sources), rng)
            for group_sources, group_targets in zip(*groups, strict=True)
            for n_sources, edges in self._in_pieces(group_sources, group_targets)
        ]
        return np.concatenate(parts)

    def touches(self, sources: Integers, targets: Integers) -> Mask:
        """Tell for each source whether it conflicts with any of the targets."""
        if not len(sources) or not len(targets):
            return np.zeros(len(sources), bool)
        return self._search.has_any(*self._tables(sources, targets), **self._labels(sources, targets))

    def n_conflicts(self) -> int | None:
        """Count the conflicting pairs of rows. Return None if that would take too long."""
        every, rng = self.vertices, np.random.default_rng(0)
        if self.all_meet:
            class_sizes = np.bincount(self.labels, self.weights).astype(np.int64)
            return int(class_sizes @ (class_sizes.sum() - class_sizes)) // 2
        if (
            self._estimate(every, every, rng)[0] * max(self.rows.shape[1], _LEAST_COST)
            > 2 * MOST_COUNTING_WORK
        ):
            return None
        return int(self._counts(every, every, self.weights) @ self.weights) // 2

    @cached_property
    def all_meet(self) -> bool:
        """Whether all balls surely meet, since those at the corners of the rows' bounding box do."""
        if self.ball.norm.by_direction or not self.ball.for_meeting()[1]:
            return False
        ends = np.vstack(list(each_slice(self.rows, lambda part: np.stack([part.min(0), part.max(0)]))))
        return bool(self.ball.meet(ends.min(0)[None], ends.max(0)[None])[0])

    @property
    def _search(self) -> BallSearch:
        return BallSearch(self.ball, self.execution, meeting=True)

    def _labels(self, sources: Integers, targets: Integers) -> dict[str, Codes]:
        return {"query_labels": self.labels[sources], "row_labels": self.labels[targets]}

    def _tables(self, sources: Integers, targets: Integers) -> tuple[Rows, Rows]:
        table = RowSubset(self.rows, self.first_rows[targets])
        return table if sources is targets else RowSubset(self.rows, self.first_rows[sources]), table

    def _meet(self, first: Integers, second: Integers) -> Mask:
        return self.ball.meet(*self._tables(first, second))

    def _pairs(self, sources: Integers, targets: Integers, max_pairs: int) -> Pairs:
        return self._search.pairs(
            *self._tables(sources, targets), max_pairs, **self._labels(sources, targets)
        )

    def _tried_edges(self, sources: Integers, targets: Integers, rng: np.random.Generator) -> Integers:
        """Try random targets for each source until it has enough. In a dense graph that beats listing."""
        wanted = np.full(len(sources), max(_LEAST_EDGES_PER_VERTEX, EDGES_PER_SAMPLE // len(sources)))
        parts = []
        for _ in range(_LEAST_GROUP):
            tried = targets[rng.integers(len(targets), size=len(sources))]
            hits = np.flatnonzero(self.labels[sources] != self.labels[tried])
            hits = hits[self._meet(sources[hits], tried[hits])]
            parts.append(np.column_stack([sources[hits], tried[hits]]))
            wanted[hits] -= 1
            sources, wanted = sources[wanted > 0], wanted[wanted > 0]
            if not len(sources):
                break
        return np.concatenate(parts)

    def _in_pieces(self, sources: Integers, targets: Integers) -> Iterator[tuple[int, Integers]]:
        """Yield all edges, a bounded number at a time: an estimate can miss a few sources with many."""
        if not len(sources):
            return
        try:
            pairs = self._pairs(sources, targets, max(2 * MOST_EDGES, len(targets)))
            yield len(sources), np.column_stack([sources[pairs.query_indices()], targets[pairs.indices]])
        except TooManyPairsError:
            for half in np.array_split(sources, 2):
                yield from self._in_pieces(half, targets)

    def _counts(self, sources: Integers, targets: Integers, weights: Integers | None = None) -> Integers:
        labels = self._labels(sources, targets)
        return self._search.counts(*self._tables(sources, targets), weights=weights, **labels)

    def _estimate(
        self, sources: Integers, targets: Integers, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Estimate the number of edges from an equal share of both sides, with its standard error."""
        share = min(1, math.sqrt(_QUERIES_PER_ESTIMATE / len(sources)))
        queries = rng.permutation(sources)[: math.ceil(share * len(sources))]
        rows = targets if share == 1 else rng.choice(targets, math.ceil(share * len(targets)), replace=False)
        totals = self._counts(queries, rows) * (len(sources) * len(targets) / len(rows))
        return float(totals.mean()), float(totals.std()) / math.sqrt(len(totals))


def links_of(edges: Integers, n: int) -> Links:
    return adjacency(edges[:, 0], edges[:, 1], n, np.ones(len(edges), bool))


def edges_of(links: Links, among: Mask | None = None) -> Integers:
    """List the edges, or those between the marked vertices, each with its lower end first."""
    if among is not None:
        vertices = np.flatnonzero(among)
        return vertices[edges_of(links[vertices][:, vertices])]
    first, second = Pairs(links.indptr, links.indices).query_indices(), links.indices
    return np.column_stack([np.minimum(first, second), np.maximum(first, second)])


def adjacency(tails: Integers, heads: Integers, n: int, values: NDArray[Any] | None = None) -> Any:
    """Build a sparse matrix with the 32-bit indices that scipy's graph routines need."""
    from scipy.sparse import csr_array

    entries = np.ones(len(tails)) if values is None else values
    return csr_array((entries, (tails.astype(np.int32), heads.astype(np.int32))), shape=(n, n))


def _z_order(rows: Rows) -> Indices:
    """Order narrow rows by the interleaved first bits of their columns. Wide rows keep their order."""
    n_columns, places = rows.shape[1], np.arange(len(rows))
    if not (n_bits := min(8, _BITS_OF_A_PLACE // n_columns)):
        return places
    sample = rows[places[:: 1 + len(rows) // _ROWS_FOR_RANGES]].astype(np.float64)
    low, high = np.quantile(sample, [0.01, 0.99], axis=0)
    bits = np.arange(n_bits)
    spread = (np.arange(2**n_bits)[:, None] >> bits & 1) @ (1 << n_columns * bits)

    def keys_of(values: NDArray[Any]) -> Any:
        keys = np.zeros(len(values), np.int64)
        for column in np.flatnonzero(high > low):
            shares = (np.clip(values[:, column], low[column], high[column]) - low[column]) / (high - low)[
                column
            ]
            keys |= spread.take((shares * (2**n_bits - 0.5)).astype(np.intp), mode="clip") << column
        return keys

    return np.asarray(np.sort(per_row(rows, keys_of) << 32 | places) & 2**32 - 1)


def _thinned(edges: Integers, quota: int, rng: np.random.Generator) -> Integers:
    """Keep about `quota` of the edges, which are grouped by source. Sources with few keep them all."""
    if len(edges) <= quota:
        return edges
    degrees = np.diff(np.flatnonzero(np.diff(edges[:, 0], prepend=-1, append=-1)))
    per_source = max(_LEAST_EDGES_PER_VERTEX, quota / len(degrees))
    return edges[rng.random(len(edges)) * np.repeat(degrees, degrees) < per_source]  # type: ignore[no-any-return]
