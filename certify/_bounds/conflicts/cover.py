"""Lower and upper bounds on the least vertex cover of a conflict graph of any size.

The relaxation settles a graph of two classes. With more, small components go to an integer program, and large
ones get a packing of cliques from below and a local search from above.

A graph that is too large to list is sampled where it matters: each round adds edges that the current
fractional cover misses. That mostly ends at the optimum of the whole graph. Wherever it ends, the matching is
made of true conflicts, and the cover is completed by scans of the rows that it spares.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Floats, Indices, Mask
from certify._core.vertex_cover import CHARGE_UNIT, MOST_VERTICES
from certify_kernels import Pairs

from .graph import ConflictGraph, Integers, Links, adjacency, edges_of, links_of
from .relaxation import (
    MOST_VERTICES_FOR_SCIPY,
    Chains,
    Relaxation,
    chains_of,
    decided_further,
    matched,
    relax,
)

MOST_EXACT_WORK = 40_000
"""The summed squares of the sizes of the components that go to the integer program: a few seconds."""
LEAST_GAP = 0.002
"""A bracket no wider than this share of the rows is not worth a search for cliques."""
FEWEST_ROUNDS, MOST_ROUNDS = 3, 24
MOST_SCANNING_WORK = 6 * 10**12
"""The limit on the rounds times the coordinates that a full scan compares."""


@dataclass(frozen=True, eq=False)
class Packing:
    """Cliques of rows, each of which stands for its copies too, and their charges."""

    cliques: list[list[int]]
    charges: Integers
    vertices: Integers
    """The vertices that are in a clique."""
    n_lost: int


NO_PACKING = Packing([], np.empty(0, np.int64), np.empty(0, np.int64), 0)


@dataclass(frozen=True, eq=False)
class Bracket:
    """A vertex cover, and the evidence that none is much smaller."""

    cover: Mask
    """Vertices that hold an end of each listed edge."""
    matching: Chains
    chains: Chains
    """The part of `matching` that lies outside the clusters and the packing."""
    clusters: list[Integers]
    """The rows of components whose least cover is larger than their chains show."""
    packing: Packing
    n_lost: int
    """The lower bound that the chains, the clusters and the packing prove together."""
    n_conflicts: int
    """The pairs of rows that the listed edges stand for."""


def _bracket_edges(graph: ConflictGraph, links: Links, relaxation: Relaxation) -> Bracket:
    """Bracket the least cover of the listed edges, component by component."""
    from scipy.sparse.csgraph import connected_components

    # Every other edge has an end that is taken.
    weights, edges = graph.weights, edges_of(links, relaxation.undecided)
    relaxation = decided_further(relaxation, edges)
    matching = chains_of(graph, relaxation)
    open_edges = edges[~(relaxation.taken[edges[:, 0]] | relaxation.taken[edges[:, 1]])]
    cover = relaxation.taken | _greedy_cover(open_edges, weights)

    component = connected_components(links_of(open_edges, len(weights)), directed=False)[1]
    sizes, row_component = np.bincount(component), component[graph.vertex_of_row]
    proved = np.zeros(len(sizes), np.int64)
    np.add.at(proved, row_component[matching.rows[matching.starts]], matching.n_lost)
    has_gap = (sizes > 1) & (sizes <= MOST_VERTICES) & (np.bincount(component, weights * cover) > proved)
    smallest_first = np.flatnonzero(has_gap)[np.argsort(sizes[has_gap], kind="stable")]

    clusters: list[Integers] = []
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
        cover, packing = _tightened(graph, unsolved, cover, component, proved)
        is_claimed[packing.vertices] = True
    is_taken = np.logical_or.reduceat(is_claimed[graph.vertex_of_row[matching.rows]], matching.starts)
    chains = matching.chosen(~is_taken)
    n_lost += packing.n_lost + int(chains.n_lost.sum())
    return Bracket(cover, matching, chains, clusters, packing, n_lost, _n_conflicts(graph, links))


def _n_conflicts(graph: ConflictGraph, links: Links) -> int:
    has_copies = len(graph.weights) < len(graph.vertex_of_row)
    return int(graph.weights @ (links @ graph.weights) if has_copies else links.nnz)


def _greedy_cover(edges: Integers, weights: Indices) -> Mask:
    """Build a cover by sparing, round by round, the vertices whose neighbours weigh relatively least.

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


def bracket_cover(graph: ConflictGraph) -> tuple[Bracket, bool]:
    """Bracket the least vertex cover. Also tell whether only a part of the edges was listed."""
    n, most = len(graph.weights), graph.allowance()
    if most is not None and (listed := _bracket_listed(graph, most)) is not None:
        return listed, False
    heaviest = _heaviest_class(graph, np.ones(n, bool))
    if 2 * (graph.weights @ heaviest) >= len(graph.vertex_of_row) and graph.all_meet:
        return _paired_off(graph, heaviest), True
    edges, relaxation = _sampled_edges(graph)
    free, undecided = relaxation.free, relaxation.undecided
    if (more := graph.all_edges(np.flatnonzero(undecided))) is not None and len(more):
        relaxation = relax(links_of(edges := _united(edges, more), n), graph.weights)
    found = _bracket_edges(graph, links_of(edges, n), relaxation)
    # With two classes, either one's undecided vertices complete an optimal fractional cover.
    starts = ~found.cover, free | _heaviest_class(graph, undecided), heaviest
    return replace(found, cover=_completed_cover(graph, starts, found.n_lost)), True


def _bracket_listed(graph: ConflictGraph, most_edges: int) -> Bracket | None:
    """Bracket the least cover from a list of all edges, unless they are too many."""
    is_large = len(graph.weights) > MOST_VERTICES_FOR_SCIPY
    graph, order = graph.in_spatial_order() if is_large else (graph, graph.vertices)
    if (links := graph.links(graph.vertices, most_edges)) is None:
        return None
    if is_large and graph.has_two_classes:
        pairs, cover = matched(graph, links)
        found = Bracket(cover, pairs, pairs, [], NO_PACKING, len(pairs.sizes), _n_conflicts(graph, links))
    else:
        found = _bracket_edges(graph, links, relax(links, graph.weights))
    cover = np.empty_like(found.cover)
    cover[order] = found.cover
    return replace(found, cover=cover, packing=replace(found.packing, vertices=order[found.packing.vertices]))


def _paired_off(graph: ConflictGraph, majority: Mask) -> Bracket:
    """Pair each row outside the majority class with one inside it. That is exact if all balls meet."""
    inside, outside = (np.flatnonzero(side[graph.vertex_of_row]) for side in (majority, ~majority))
    pairs = Chains(np.column_stack([inside[: len(outside)], outside]).ravel(), np.full(len(outside), 2))
    return Bracket(~majority, pairs, pairs, [], NO_PACKING, len(outside), len(outside))


def _sampled_edges(graph: ConflictGraph) -> tuple[Integers, Relaxation]:
    """Add, round by round, sampled edges that the fractional cover of the earlier ones misses."""
    n, rng = len(graph.weights), np.random.default_rng(0)
    n_rounds = MOST_SCANNING_WORK // (n * n * graph.rows.shape[1])
    edges: Integers = np.empty((0, 2), np.int64)
    relaxation = Relaxation(edges, edges[:, 0], np.zeros(n, bool), np.zeros(n, bool))
    for _ in range(min(MOST_ROUNDS, max(FEWEST_ROUNDS, n_rounds))):
        if not (free := relaxation.free).any():
            break
        missed = graph.some_edges(np.flatnonzero(free), np.flatnonzero(~relaxation.taken), rng)
        if not len(missed):
            break
        edges = _united(edges, missed)
        relaxation = relax(links_of(edges, n), graph.weights)
    return edges, relaxation


def _united(edges: Integers, more: Integers) -> Integers:
    both = np.concatenate([edges, more], dtype=np.int64)
    keys = np.sort(np.minimum(both[:, 0], both[:, 1]) << 32 | np.maximum(both[:, 0], both[:, 1]))
    # Among millions of distinct keys, the hash table of np.unique is many times slower than a sort.
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.column_stack([keys >> 32, keys & 2**32 - 1])


def _heaviest_class(graph: ConflictGraph, among: Mask) -> Mask:
    return among & (graph.labels == np.bincount(graph.labels, graph.weights * among).argmax())  # type: ignore[no-any-return]


def _completed_cover(graph: ConflictGraph, starts: tuple[Mask, ...], n_lost: int) -> Mask:
    """Find a cover of the whole graph, from the best of several guesses at the vertices to spare."""
    best: Integers = np.empty(0, np.intp)
    for start in starts:
        spared = _without_conflicts(graph, np.flatnonzero(start))
        best = max(best, spared, key=lambda vertices: graph.weights[vertices].sum())
        if graph.weights.sum() - graph.weights[best].sum() == n_lost:
            return ~np.isin(graph.vertices, best)
    return ~np.isin(graph.vertices, _extended(graph, best, np.delete(graph.vertices, best)))


def _without_conflicts(graph: ConflictGraph, vertices: Integers) -> Integers:
    """Find a maximal independent set among the vertices."""
    classes = np.unique(graph.labels[vertices])
    if len(classes) < 2:
        return vertices
    edges = graph.all_edges(vertices)
    if edges is not None:
        return vertices[~_greedy_cover(edges, graph.weights)[vertices]]
    class_weights = np.bincount(graph.labels[vertices], graph.weights[vertices])[classes]
    is_heavy = np.isin(
        graph.labels[vertices], classes[np.argsort(class_weights, kind="stable")[len(classes) // 2 :]]
    )
    return _extended(graph, _without_conflicts(graph, vertices[is_heavy]), vertices[~is_heavy])


def _extended(graph: ConflictGraph, spared: Integers, candidates: Integers) -> Integers:
    return np.concatenate([spared, _without_conflicts(graph, candidates[~graph.touches(candidates, spared)])])


def _tightened(
    graph: ConflictGraph, edges: Integers, cover: Mask, component: Integers, proved: Integers
) -> tuple[Mask, Packing]:
    """Improve both bounds on the components of `edges`, which are too large to solve.

    A matching shows at most half of their rows. This returns a cover that is no heavier, and cliques for the
    components where they beat `proved`.
    """
    from certify_kernels.independent_sets import charged_cliques, heavier_set

    is_open = np.bincount(edges.ravel(), minlength=len(cover)) > 0
    vertices, ends = np.flatnonzero(is_open), (np.cumsum(is_open) - 1)[edges]
    links = adjacency(ends.ravel(), ends[:, ::-1].ravel(), len(vertices))
    neighbors = Pairs(links.indptr.astype(np.int64), links.indices.astype(np.int32))
    weights, part, n_parts = graph.weights[vertices], component[vertices], len(proved)

    is_covering, cover = ~heavier_set(neighbors, weights, ~cover[vertices]), cover.copy()
    is_lighter = np.bincount(part, weights * is_covering) < np.bincount(part, weights * cover[vertices])
    cover[vertices] = np.where(is_lighter[part], is_covering, cover[vertices])

    (offsets, members), amounts = charged_cliques(neighbors, weights, MOST_VERTICES)
    charges, clique_part = np.round(amounts * CHARGE_UNIT).astype(np.int64), part[members[offsets[:-1]]]
    loads = np.bincount(members, np.repeat(charges, np.diff(offsets)), len(vertices))
    covered = np.bincount(part, np.minimum(loads, weights * CHARGE_UNIT), n_parts)
    shown = (covered - np.bincount(clique_part, charges, n_parts)).astype(np.int64)
    is_better = shown > proved * CHARGE_UNIT
    chosen, rows = np.flatnonzero(is_better[clique_part] & (charges > 0)), graph.first_rows[vertices[members]]
    cliques = [rows[offsets[clique] : offsets[clique + 1]].tolist() for clique in chosen]
    n_lost = -(-int(shown[is_better].sum()) // CHARGE_UNIT)
    return cover, Packing(cliques, charges[chosen], vertices[is_better[part] & (loads > 0)], n_lost)


def solved_cover(edges: NDArray[np.integer], weights: NDArray[np.integer]) -> Mask:
    """Find a cover of least weight by an integer program. With no time limit, its answer repeats."""
    adjacent = np.zeros((len(weights), len(weights)), bool)
    adjacent[edges.min(axis=1), edges.max(axis=1)] = True
    return np.array(_solve(adjacent.tobytes(), tuple(weights.tolist())), bool)


@lru_cache(maxsize=256)  # Most small components of a data set have one of a few shapes.
def _solve(adjacency: bytes, weights: tuple[int, ...]) -> tuple[bool, ...]:
    from scipy.optimize import LinearConstraint, milp

    adjacent = np.frombuffer(adjacency, bool).reshape(len(weights), -1)
    cliques = _covering_cliques(adjacent | adjacent.T)
    # A cover leaves out at most one vertex of a clique, which is a far tighter constraint than its edges'.
    solution = milp(
        weights,
        constraints=LinearConstraint(cliques, lb=cliques.sum(axis=1) - 1),
        integrality=1,
        bounds=(0, 1),
        options={"mip_rel_gap": 0},
    )
    if not solution.success:
        raise RuntimeError(f"the integer program for a vertex cover failed: {solution.message}")
    return tuple(solution.x > 0.5)


def _covering_cliques(adjacent: Mask) -> Floats:
    """Find maximal cliques that hold every edge between them, as rows of indicators."""
    cliques, missing = [], adjacent.copy()
    while missing.any():
        members = list(np.argwhere(missing)[0])
        while (common := adjacent[members].all(axis=0)).any():
            members.append(np.argmax(common * (1 + missing[members].sum(axis=0))))
        missing[np.ix_(members, members)] = False
        cliques.append(np.bincount(members, minlength=len(adjacent)))
    return np.array(cliques, np.float64).reshape(-1, len(adjacent))
