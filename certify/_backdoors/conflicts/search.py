"""The bracket of a graph of any size.

A graph that is too large to list is sampled where it matters: each round adds edges that the current
fractional cover misses. That mostly ends at the optimum of the whole graph. Wherever it ends, the matching is
made of true conflicts, and the cover is completed by scans of the rows that it spares.
"""

from dataclasses import replace

import numpy as np

from .bracket import Bracket, bracket, greedy_cover
from .chains import Chains
from .graph import ConflictGraph, Indices, Mask
from .packing import NO_PACKING
from .relaxation import Relaxation, relax

FEWEST_ROUNDS, MOST_ROUNDS = 3, 24
MOST_SCANNING_WORK = 6 * 10**12
"""Rounds times the coordinates that a full scan compares."""


def search(graph: ConflictGraph) -> tuple[Bracket, bool]:
    """The bracket, and whether it comes from only a part of the edges."""
    edges = graph.all_edges(graph.vertices)
    if edges is not None:
        return bracket(graph, edges, relax(edges, graph.weights)), False
    heaviest = _heaviest_class(graph, np.ones(len(graph.weights), bool))
    if 2 * (graph.weights @ heaviest) >= len(graph.vertex_of_row) and graph.all_meet:
        return _paired_off(graph, heaviest), True
    edges, relaxation = _telling_edges(graph)
    free, undecided = relaxation.free, relaxation.undecided
    if (more := graph.all_edges(np.flatnonzero(undecided))) is not None and len(more):
        relaxation = relax(edges := _united(edges, more), graph.weights)
    found = bracket(graph, edges, relaxation)
    # With two classes, either one's undecided vertices complete an optimal fractional cover.
    starts = ~found.cover, free | _heaviest_class(graph, undecided), heaviest
    return replace(found, cover=_completed_cover(graph, starts, found.n_lost)), True


def _paired_off(graph: ConflictGraph, majority: Mask) -> Bracket:
    """Where all balls meet, each row outside the majority's class has a partner of its own inside it."""
    inside, outside = (np.flatnonzero(side[graph.vertex_of_row]) for side in (majority, ~majority))
    pairs = Chains(np.column_stack([inside[: len(outside)], outside]).ravel(), np.full(len(outside), 2))
    return Bracket(~majority, pairs, pairs, [], NO_PACKING, len(outside), len(outside))


def _telling_edges(graph: ConflictGraph) -> tuple[Indices, Relaxation]:
    n, rng = len(graph.weights), np.random.default_rng(0)
    n_rounds = MOST_SCANNING_WORK // (n * n * graph.rows.shape[1])
    edges: Indices = np.empty((0, 2), np.int64)
    relaxation = Relaxation(edges, edges[:, 0], np.zeros(n, bool), np.zeros(n, bool))
    for _ in range(min(MOST_ROUNDS, max(FEWEST_ROUNDS, n_rounds))):
        if not (free := relaxation.free).any():
            break
        missed = graph.some_edges(np.flatnonzero(free), np.flatnonzero(~relaxation.taken), rng)
        if not len(missed):
            break
        edges = _united(edges, missed)
        relaxation = relax(edges, graph.weights)
    return edges, relaxation


def _united(edges: Indices, more: Indices) -> Indices:
    both = np.concatenate([edges, more], dtype=np.int64)
    keys = np.sort(np.minimum(both[:, 0], both[:, 1]) << 32 | np.maximum(both[:, 0], both[:, 1]))
    # Among millions of distinct keys, the hash table of np.unique is many times slower than a sort.
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.column_stack([keys >> 32, keys & 2**32 - 1])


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
