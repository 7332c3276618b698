"""The linear relaxation of the least vertex cover, and the disjoint pairs and odd cycles that it gives.

The relaxation is solved as a maximum flow through the bipartite double cover of the graph.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from certify._core.arrays import Indices, Mask
from certify_kernels import Pairs

from .graph import ConflictGraph, Integers, Links, adjacency, edges_of

MOST_VERTICES_FOR_SCIPY = 20_000
"""SciPy's flow needs no compiling, but its time grows with the length of the augmenting paths."""


@dataclass(frozen=True, eq=False)
class Relaxation:
    """A matching of the double cover, and a fractional cover of half its size, so that both are optimal.

    Some least cover holds every vertex that is `taken` and, beyond those, only `undecided` ones (Nemhauser
    and Trotter). The fractional cover gives these 1 and 1/2.
    """

    arcs: Integers
    amounts: Integers
    """How many copies of an arc's first vertex are matched to copies of its second."""
    taken: Mask
    undecided: Mask

    @property
    def free(self) -> Mask:
        return ~(self.taken | self.undecided)


def relax(links: Links, weights: Indices) -> Relaxation:
    if len(weights) <= MOST_VERTICES_FOR_SCIPY:
        return _by_augmenting_paths(edges_of(links), weights)
    return _by_push_relabel(links, weights)


def _by_push_relabel(links: Links, weights: Indices) -> Relaxation:
    from certify_kernels.independent_sets import double_matching, reversed_arcs

    neighbors = reversed_arcs(_lists(links), keep=True)
    arcs, amounts, could_send, could_receive = double_matching(neighbors, neighbors, weights)
    return Relaxation(arcs, amounts, could_send & ~could_receive, could_send == could_receive)


def matched(graph: ConflictGraph, links: Links) -> tuple["Chains", Mask]:
    """Find a largest matching and a least cover, if all links lead from one class to another (Kőnig).

    The double cover is then two copies of the graph, so one is enough.
    """
    from certify_kernels.independent_sets import double_matching, reversed_arcs

    found = double_matching(arcs := _lists(links), reversed_arcs(arcs, keep=False), graph.weights)
    copies = [_copies(graph, ends) for ends in np.repeat(found.arcs, found.amounts, axis=0).T]
    pairs = Chains(_rows_of(graph, np.column_stack(copies).ravel()), np.full(len(copies[0]), 2))
    return pairs, found.could_send | ~found.could_receive


def _lists(links: Links) -> Pairs:
    return Pairs(links.indptr.astype(np.int64), links.indices.astype(np.int32, copy=False))


def _by_augmenting_paths(edges: Integers, weights: Indices) -> Relaxation:
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    n = len(weights)
    left, right, source, sink = np.arange(n), np.arange(n, 2 * n), 2 * n, 2 * n + 1
    tails, heads = np.concatenate([edges, edges[:, ::-1]]).T
    # No flow saturates the middle arcs, so a least cut crosses only those that stand for vertices.
    capacity = adjacency(
        np.concatenate([np.full(n, source), tails, right]),
        np.concatenate([left, heads + n, np.full(n, sink)]),
        2 * n + 2,
        np.concatenate([weights, weights[tails] + 1, weights]).astype(np.int32),
    )
    flow = maximum_flow(capacity, source, sink, method="dinic").flow
    residual = (capacity - flow) > 0
    reached = np.zeros(2 * n + 2, bool)
    reached[breadth_first_order(residual, source, return_predecessors=False)] = True
    matched = flow[:n, n : 2 * n].tocoo()
    used = matched.data > 0
    return Relaxation(
        np.column_stack([matched.row[used], matched.col[used]]),
        matched.data[used],
        taken=~reached[left] & reached[right],
        undecided=reached[left] == reached[right],
    )


def decided_further(relaxation: Relaxation, edges: Integers) -> Relaxation:
    """Find the optimum with the fewest undecided vertices (Iwata, Oka and Yoshida).

    In a bipartite graph it has none.
    """
    from scipy.sparse.csgraph import connected_components

    n, undecided = len(relaxation.taken), relaxation.undecided
    inner, matched = (part[np.logical_and(*undecided[part.T])] for part in (edges, relaxation.arcs))
    tails = np.concatenate([inner[:, 0], inner[:, 1], matched[:, 1] + n])
    heads = np.concatenate([inner[:, 1] + n, inner[:, 0] + n, matched[:, 0]])
    # scipy numbers each strong component after those that it reaches. Any other order would loosen the
    # upper bound without making it false, since the cover is completed against the edges afterwards.
    order = connected_components(adjacency(tails, heads, 2 * n), connection="strong")[1]
    return Relaxation(
        relaxation.arcs,
        relaxation.amounts,
        taken=relaxation.taken | (undecided & (order[n:] < order[:n])),
        undecided=undecided & (order[n:] == order[:n]),
    )


class Chains(NamedTuple):
    """Runs of rows that each conflict with the next. The last of an odd run conflicts with its first."""

    rows: Integers
    sizes: Integers

    @property
    def starts(self) -> Integers:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @property
    def n_lost(self) -> Integers:
        """The fewest rows of each chain that a vertex cover holds."""
        return (self.sizes + 1) // 2

    @property
    def is_odd(self) -> Mask:
        return np.asarray(self.sizes % 2 == 1)

    def chosen(self, is_chosen: Mask) -> "Chains":
        return Chains(self.rows[np.repeat(is_chosen, self.sizes)], self.sizes[is_chosen])

    def pairs(self) -> Integers:
        """List disjoint pairs of neighbours, each with its lower row first, in rising order."""
        first, second = np.delete(self.rows, (self.sizes.cumsum() - 1)[self.is_odd]).reshape(-1, 2).T
        keys = np.sort(np.minimum(first, second) << 32 | np.maximum(first, second))
        return np.column_stack([keys >> 32, keys & 2**32 - 1])

    def cycles(self) -> list[list[int]]:
        odd = self.chosen(self.is_odd)
        return [rows.tolist() for rows in np.split(odd.rows, odd.starts)[1:]]


def chains_of(graph: ConflictGraph, relaxation: Relaxation) -> Chains:
    """Follow the matching's arcs into disjoint chains, which lose at least half as many rows as arcs."""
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
    return Chains(_rows_of(graph, np.array(rows, np.int64)), np.diff(ends))


def _copies(graph: ConflictGraph, vertices: Integers) -> Integers:
    """Give each entry a copy of its vertex, another each time it recurs. Copies count vertex by vertex."""
    if len(graph.weights) == len(graph.vertex_of_row):
        return vertices
    order = np.argsort(vertices, kind="stable")
    ordered = vertices[order]
    recurrence = np.empty(len(vertices), np.intp)
    recurrence[order] = np.arange(len(vertices)) - np.searchsorted(ordered, ordered)
    starts = graph.weights.cumsum() - graph.weights
    return np.asarray(starts[vertices] + recurrence)


def _rows_of(graph: ConflictGraph, copies: Integers) -> Integers:
    has_copies = len(graph.weights) < len(graph.vertex_of_row)
    return (np.argsort(graph.vertex_of_row, kind="stable") if has_copies else graph.first_rows)[copies]
