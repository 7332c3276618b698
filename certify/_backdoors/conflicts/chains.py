"""From a matching of the double cover to witnesses on the caller's rows."""

from typing import NamedTuple

import numpy as np

from .graph import ConflictGraph, Indices, Mask
from .relaxation import Relaxation


class Chains(NamedTuple):
    """Runs of rows that each conflict with the next. The last of an odd run conflicts with its first."""

    rows: Indices
    sizes: Indices

    @property
    def starts(self) -> Indices:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @property
    def n_lost(self) -> Indices:
        """No vertex cover holds fewer of a chain's rows."""
        return (self.sizes + 1) // 2

    @property
    def is_odd(self) -> Mask:
        return np.asarray(self.sizes % 2 == 1)

    def chosen(self, is_chosen: Mask) -> "Chains":
        return Chains(self.rows[np.repeat(is_chosen, self.sizes)], self.sizes[is_chosen])

    def pairs(self) -> Indices:
        """Disjoint pairs of neighbours, each with its lower row first, in rising order."""
        first, second = np.delete(self.rows, (self.sizes.cumsum() - 1)[self.is_odd]).reshape(-1, 2).T
        keys = np.sort(np.minimum(first, second) << 32 | np.maximum(first, second))
        return np.column_stack([keys >> 32, keys & 2**32 - 1])

    def cycles(self) -> list[list[int]]:
        odd = self.chosen(self.is_odd)
        return [rows.tolist() for rows in np.split(odd.rows, odd.starts)[1:]]


def chains_of(graph: ConflictGraph, relaxation: Relaxation) -> Chains:
    """Disjoint chains that together lose at least half as many rows as the matching has arcs."""
    tails, heads = (_copies(graph, ends) for ends in np.repeat(relaxation.arcs, relaxation.amounts, axis=0).T)
    following = np.full(len(graph.vertex_of_row), -1, np.int32)
    following[tails] = heads
    is_start = following >= 0
    is_start[heads] = False
    successor, ends = following.data, [0]
    rows: list[int] = []
    # Paths come first, each from its start. The arcs that remain form cycles.
    for start in np.concatenate([np.flatnonzero(is_start), tails]).tolist():
        if successor[row := start] >= 0:
            while (after := successor[row]) >= 0:
                rows.append(row)
                successor[row], row = -1, after
            if row != start and (len(rows) - ends[-1]) % 2:
                rows.append(row)
            ends.append(len(rows))
    return Chains(np.array(rows, np.int64), np.diff(ends))


def _copies(graph: ConflictGraph, vertices: Indices) -> Indices:
    """A row for each entry, another one each time that a vertex recurs."""
    if len(graph.weights) == len(graph.vertex_of_row):
        return vertices
    order = np.argsort(vertices, kind="stable")
    ordered = vertices[order]
    recurrence = np.empty(len(vertices), np.intp)
    recurrence[order] = np.arange(len(vertices)) - np.searchsorted(ordered, ordered)
    starts = graph.weights.cumsum() - graph.weights
    copies: Indices = np.argsort(graph.vertex_of_row, kind="stable")[starts[vertices] + recurrence]
    return copies
