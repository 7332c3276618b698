"""The bracket of a graph of any size.

A graph that is too large to list is sampled where it matters: each round adds edges that the current
fractional cover misses. That mostly ends at the optimum of the whole graph. Wherever it ends, the matching is
made of true conflicts, and the cover is completed by scans of the rows that it spares.
"""

from dataclasses import replace

import numpy as np

from .bracket import Bracket, bracket, greedy_cover
from .graph import ConflictGraph, Indices, Mask
from .relaxation import relax

FEWEST_ROUNDS, MOST_ROUNDS = 3, 24
MOST_SCANNING_WORK = 6 * 10**12
"""Rounds times the coordinates that a full scan compares."""


def search(graph: ConflictGraph) -> tuple[Bracket, bool]:
    """The bracket, and whether it comes from only a part of the edges."""
    edges = graph.all_edges(graph.vertices)
    if edges is not None:
        return bracket(graph, edges), False
    edges, free, undecided = _telling_edges(graph)
    among_undecided = graph.all_edges(np.flatnonzero(undecided))
    found = bracket(graph, edges if among_undecided is None else _united(edges, among_undecided))
    # With two classes, either one's undecided vertices complete an optimal fractional cover.
    starts = (
        ~found.cover,
        free | _heaviest_class(graph, undecided),
        _heaviest_class(graph, np.ones_like(free)),
    )
    return replace(found, cover=_completed_cover(graph, starts, found.n_lost)), True


def _telling_edges(graph: ConflictGraph) -> tuple[Indices, Mask, Mask]:
    """Some edges, and the vertices to which their relaxation gives 0 and 1/2."""
    n, rng = len(graph.weights), np.random.default_rng(0)
    n_rounds = MOST_SCANNING_WORK // (n * n * graph.rows.shape[1])
    edges: Indices = np.empty((0, 2), np.int64)
    free, undecided = np.ones(n, bool), np.zeros(n, bool)
    for _ in range(min(MOST_ROUNDS, max(FEWEST_ROUNDS, n_rounds))):
        if not free.any():
            break
        missed = graph.some_edges(np.flatnonzero(free), np.flatnonzero(free | undecided), rng)
        if not len(missed):
            break
        edges = _united(edges, missed)
        relaxation = relax(edges, graph.weights)
        free, undecided = ~(relaxation.taken | relaxation.undecided), relaxation.undecided
    return edges, free, undecided


def _united(edges: Indices, more: Indices) -> Indices:
    both = np.concatenate([edges, more], dtype=np.int64)
    keys = np.sort(np.minimum(both[:, 0], both[:, 1]) << 32 | np.maximum(both[:, 0], both[:, 1]))
    # Among millions of distinct keys, the hash table of np.unique is many times slower than a sort.
    return np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], 2**32))


def _heaviest_class(graph: ConflictGraph, among: Mask) -> Mask:
    return among & (graph.labels == np.bincount(graph.labels, graph.weights * among).argmax())  # type: ignore[no-any-return]


def _completed_cover(graph: ConflictGraph, starts: tuple[Mask, ...], n_lost: int) -> Mask:
    """A cover of the whole graph, from the best of several guesses at the vertices to spare."""
    best: Indices = np.empty(0, np.intp)
    for start in starts:
        spared = _without_conflicts(graph, np.flatnonzero(start))
        best = max(best, spared, key=lambda vertices: graph.weights[vertices].sum())
        if graph.weights.sum() - graph.weights[best].sum() == n_lost:
            return ~np.isin(graph.vertices, best)
    return ~np.isin(graph.vertices, _extended(graph, best, np.delete(graph.vertices, best)))


def _without_conflicts(graph: ConflictGraph, vertices: Indices) -> Indices:
    """Some of the vertices, with no conflict among them, to which none of the others can be added."""
    classes = np.unique(graph.labels[vertices])
    if len(classes) < 2:
        return vertices
    edges = graph.all_edges(vertices)
    if edges is not None:
        return vertices[~greedy_cover(edges, graph.weights)[vertices]]
    class_weights = np.bincount(graph.labels[vertices], graph.weights[vertices])[classes]
    is_heavy = np.isin(
        graph.labels[vertices], classes[np.argsort(class_weights, kind="stable")[len(classes) // 2 :]]
    )
    return _extended(graph, _without_conflicts(graph, vertices[is_heavy]), vertices[~is_heavy])


def _extended(graph: ConflictGraph, spared: Indices, candidates: Indices) -> Indices:
    return np.concatenate([spared, _without_conflicts(graph, candidates[~graph.touches(candidates, spared)])])
