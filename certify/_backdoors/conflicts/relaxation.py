"""The linear relaxation of the least vertex cover, as a maximum flow through the bipartite double cover."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .graph import Indices, Mask

_MOST_VERTICES_FOR_SCIPY = 20_000
"""Its flow needs no compiling, but its time grows with the length of the augmenting paths."""


@dataclass(frozen=True, eq=False)
class Relaxation:
    """A matching of the double cover, and the fractional cover of half its size that it leaves no gap to.

    Some least cover holds every vertex that is `taken` and, beyond those, only `undecided` ones (Nemhauser
    and Trotter). The fractional cover gives these 1 and 1/2.
    """

    arcs: Indices
    amounts: Indices
    """How many copies of an arc's first vertex are matched to copies of its second."""
    taken: Mask
    undecided: Mask

    @property
    def free(self) -> Mask:
        return ~(self.taken | self.undecided)


def relax(edges: Indices, weights: NDArray[np.int64]) -> Relaxation:
    """Each edge is listed once."""
    return (_by_paths if len(weights) <= _MOST_VERTICES_FOR_SCIPY else _by_pushing)(edges, weights)


def _by_pushing(edges: Indices, weights: NDArray[np.int64]) -> Relaxation:
    from certify_kernels.independent_sets import double_matching, renumbered

    order, graph = renumbered(edges, len(weights))
    arcs, amounts, could_send, could_receive = double_matching(graph, weights[order])
    taken, undecided = np.empty((2, len(weights)), bool)
    taken[order], undecided[order] = could_send & ~could_receive, could_send == could_receive
    return Relaxation(order[arcs], amounts, taken, undecided)


def _by_paths(edges: Indices, weights: NDArray[np.int64]) -> Relaxation:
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


def decided_further(relaxation: Relaxation, edges: Indices) -> Relaxation:
    """The optimum with the fewest undecided vertices (Iwata, Oka and Yoshida): none, in a bipartite graph."""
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


def adjacency(tails: Indices, heads: Indices, n: int, values: Indices | None = None) -> Any:
    """A sparse matrix with the 32-bit indices that scipy's graph routines need."""
    from scipy.sparse import csr_array

    entries = np.ones(len(tails)) if values is None else values
    return csr_array((entries, (tails.astype(np.int32), heads.astype(np.int32))), shape=(n, n))
