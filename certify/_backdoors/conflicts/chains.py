"""From a matching of the double cover to witnesses on the caller's rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .graph import ConflictGraph, Indices
from .relaxation import Relaxation


class Chain(NamedTuple):
    """Rows that each conflict with the next. If there is an odd number, the last conflicts with the first."""

    rows: list[int]

    @property
    def n_lost(self) -> int:
        """No vertex cover holds fewer of the rows."""
        return (len(self.rows) + 1) // 2

    @property
    def is_odd(self) -> bool:
        return len(self.rows) % 2 == 1


def chains_of(graph: ConflictGraph, relaxation: Relaxation) -> Iterator[Chain]:
    """Disjoint chains that together lose at least half as many rows as the matching has arcs."""
    tails, heads = (_copies(graph, ends) for ends in np.repeat(relaxation.arcs, relaxation.amounts, axis=0).T)
    successor = dict(zip(tails.tolist(), heads.tolist(), strict=True))
    # Paths come first, each from its start. The arcs that remain form cycles.
    for start in np.concatenate([np.sort(tails[~np.isin(tails, heads)]), tails]).tolist():
        rows = [start]
        while rows[-1] in successor:
            rows.append(successor.pop(rows[-1]))
        if len(rows) > 1:
            yield Chain(rows[:-1] if rows[-1] == start or len(rows) % 2 else rows)


def pairs_of(chains: list[Chain]) -> Indices:
    """Disjoint pairs of neighbours, each with its lower row first, in rising order."""
    rows = [row for chain in chains for row in chain.rows[: len(chain.rows) // 2 * 2]]
    pairs = np.sort(np.array(rows, np.int64).reshape(-1, 2), axis=1)
    return pairs[np.argsort(pairs[:, 0])]


def _copies(graph: ConflictGraph, vertices: Indices) -> Indices:
    """A row for each entry, another one each time that a vertex recurs."""
    order = np.argsort(vertices, kind="stable")
    ordered = vertices[order]
    recurrence = np.empty(len(vertices), np.intp)
    recurrence[order] = np.arange(len(vertices)) - np.searchsorted(ordered, ordered)
    starts = graph.weights.cumsum() - graph.weights
    copies: Indices = np.argsort(graph.vertex_of_row, kind="stable")[starts[vertices] + recurrence]
    return copies
