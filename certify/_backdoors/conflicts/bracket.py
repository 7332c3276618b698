"""Both ends of the least vertex cover, given a list of edges."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from certify._core.vertex_cover import MOST_VERTICES

from .chains import Chains, chains_of
from .graph import ConflictGraph, Indices, Mask
from .integer_program import solved_cover
from .packing import NO_PACKING, Packing, tightened
from .relaxation import Relaxation, adjacency, decided_further

MOST_EXACT_WORK = 40_000
"""The summed squares of the sizes of the components that go to the integer program: a few seconds."""
LEAST_GAP = 0.002
"""A bracket no wider than this share of the rows is not worth a search for cliques."""


@dataclass(frozen=True, eq=False)
class Bracket:
    cover: Mask
    """Vertices that hold an end of each listed edge."""
    matching: Chains
    chains: Chains
    """The part of `matching` that lies outside the clusters and the packing."""
    clusters: list[Indices]
    """The rows of components whose least cover is larger than their chains show."""
    packing: Packing
    n_lost: int
    """What the chains, the clusters and the packing prove."""
    n_conflicts: int
    """The pairs of rows that the listed edges stand for."""


def bracket(graph: ConflictGraph, edges: Indices, relaxation: Relaxation) -> Bracket:
    from scipy.sparse.csgraph import connected_components

    weights = graph.weights
    relaxation = decided_further(relaxation, edges)
    matching = chains_of(graph, relaxation)
    open_edges = edges[~(relaxation.taken[edges[:, 0]] | relaxation.taken[edges[:, 1]])]
    cover = relaxation.taken | greedy_cover(open_edges, weights)

    links = adjacency(open_edges[:, 0], open_edges[:, 1], len(weights))
    component = connected_components(links, directed=False)[1]
    sizes, row_component = np.bincount(component), component[graph.vertex_of_row]
    proved = np.zeros(len(sizes), np.int64)
    np.add.at(proved, row_component[matching.rows[matching.starts]], matching.n_lost)
    has_gap = (sizes > 1) & (sizes <= MOST_VERTICES) & (np.bincount(component, weights * cover) > proved)
    smallest_first = np.flatnonzero(has_gap)[np.argsort(sizes[has_gap], kind="stable")]

    clusters: list[Indices] = []
    is_claimed, n_lost = np.zeros(len(weights), bool), 0
    for chosen in smallest_first[np.cumsum(sizes[smallest_first] ** 2) <= MOST_EXACT_WORK]:
        members = np.flatnonzero(component == chosen)
        # Listed afresh, since `edges` may be a sample and the verifier will solve the whole cluster.
        inside = graph.places_in_conflict(members)
        cover[members] = solved_cover(inside, weights[members])
        if (count := int(weights[members] @ cover[members])) > proved[chosen]:
            clusters.append(np.flatnonzero(row_component == chosen))
            is_claimed[members], proved[chosen], n_lost = True, count, n_lost + count

    gaps, packing = np.where(sizes > 1, np.bincount(component, weights * cover) - proved, 0), NO_PACKING
    if gaps.sum() > LEAST_GAP * len(row_component):
        unsolved = open_edges[gaps[component[open_edges[:, 0]]] > 0]
        cover, packing = tightened(graph, unsolved, cover, component, proved)
        is_claimed[packing.vertices] = True
    is_taken = np.logical_or.reduceat(is_claimed[graph.vertex_of_row[matching.rows]], matching.starts)
    chains = matching.chosen(~is_taken)
    n_lost += packing.n_lost + int(chains.n_lost.sum())
    return Bracket(cover, matching, chains, clusters, packing, n_lost, int(np.dot(*weights[edges.T])))


def greedy_cover(edges: Indices, weights: NDArray[np.int64]) -> Mask:
    """Spares, round by round, the vertices whose neighbours weigh least beside their own weight.

    Each edge must have its lower vertex first, which settles ties in one order.
    """
    n = len(weights)
    cover = np.zeros(n, bool)
    # The jitter breaks ties, and the long slopes along which a round would settle one vertex only.
    worth = weights * np.random.default_rng(0).uniform(1, 1.05, n)
    while len(edges):
        first, second = edges.T
        cost = (np.bincount(first, weights[second], n) + np.bincount(second, weights[first], n)) / worth
        outdone = np.zeros(n, bool)
        outdone[np.where(cost[first] <= cost[second], second, first)] = True
        cover[second[~outdone[first]]] = True
        cover[first[~outdone[second]]] = True
        edges = edges[~(cover[first] | cover[second])]
    return cover
