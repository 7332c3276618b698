"""A heavy independent set by simulated annealing, and charges on cliques that bound every such set's weight.

An independent set holds at most one vertex of a clique. So it weighs at most the sum of the charges, plus
whatever weight they leave uncovered at each vertex. The best charges solve a linear program. Here it is
smoothed by entropy and solved one clique at a time, as in Haller and Savchynskyy, "A Bregman-Sinkhorn
algorithm for the maximum weight independent set problem". Cliques whose constraints the fractional solution
violates are added as it goes.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiler import lean_kernel
from ..results import Pairs
from ..storage import Floats, Integers

Mask = NDArray[np.bool_]

_ANNEALING_TEMPERATURES = np.linspace(0.3, 0.08, 40)
_ANNEALING_SWEEPS = 8

_SMOOTHING_TEMPERATURES = np.concatenate([np.full(6, 0.2), np.geomspace(0.2, 0.01, 34)])
_SCALING_SWEEPS = 10
_MOST_GROWTH = math.exp(30)
_LARGEST_EXPONENT = 400.0
"""The growth of a factor over all sweeps stays below this exponent."""


def heavier_set(graph: Pairs, weights: Integers, start: Mask) -> Mask:
    """Anneal from the independent set `start`, and return a maximal independent set."""
    is_in, rng = start.copy(), np.random.default_rng(0)
    blocked = np.bincount(graph.query_indices(), (weights * is_in)[graph.indices], len(weights)).astype(
        np.int64
    )
    for temperature in _ANNEALING_TEMPERATURES:
        _anneal(
            *graph,
            weights,
            is_in,
            blocked,
            temperature * rng.exponential(size=(_ANNEALING_SWEEPS, len(weights))),
        )
    # Only improving moves are made from here on, so this loop ends.
    while (~is_in & (blocked < weights)).any():
        _anneal(*graph, weights, is_in, blocked, np.full((1, len(weights)), -0.5))
    return is_in


@lean_kernel
def _anneal(
    offsets: Integers,
    indices: NDArray[np.int32],
    weights: Integers,
    is_in: Mask,
    blocked: Integers,
    tolerances: NDArray[np.float64],
) -> None:
    """Sweep over the vertices. Each replaces its neighbours in the set if that loses at most its tolerance.

    `blocked` holds the weight of each vertex's neighbours in the set.
    """
    for sweep in range(len(tolerances)):
        for vertex in range(len(weights)):
            # An even trade is taken half of the time, or the sweep's order would decide where it drifts.
            loss = blocked[vertex] - weights[vertex]
            if is_in[vertex] or (loss >= 0 and max(loss, 0.15) > tolerances[sweep, vertex]):
                continue
            for entry in range(offsets[vertex], offsets[vertex + 1]):
                neighbor = indices[entry]
                blocked[neighbor] += weights[vertex]
                if is_in[neighbor]:
                    is_in[neighbor] = False
                    for further in range(offsets[neighbor], offsets[neighbor + 1]):
                        blocked[indices[further]] -= weights[neighbor]
            is_in[vertex] = True


def charged_cliques(graph: Pairs, weights: Integers, most_members: int) -> tuple[Pairs, Floats]:
    """Return cliques, each as the list of its vertices, and a positive charge for each."""
    n, rng = len(weights), np.random.default_rng(0)
    sizes, members, charges = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0)
    shares = np.ones(n)
    for temperature in _SMOOTHING_TEMPERATURES:
        new_sizes, new_members = _violated_cliques(
            graph, shares, shares * rng.uniform(0.5, 1, n), most_members
        )
        sizes, members = np.concatenate([sizes, new_sizes]), np.concatenate([members, new_members])
        charges = np.pad(charges, (0, len(new_sizes)))
        uncovered = weights - np.bincount(members, np.repeat(charges, sizes), n)
        shares = np.exp(np.clip(uncovered / temperature, -600, 600))
        factors, most_factors = (
            np.ones(len(sizes)),
            np.exp(np.minimum(charges / temperature, _LARGEST_EXPONENT)),
        )
        _scale_cliques(sizes, members, factors, most_factors, shares)
        charges = charges - temperature * np.log(factors)
        is_used = (factors < most_factors) & (charges > 0)
        sizes, members, charges = sizes[is_used], members[np.repeat(is_used, sizes)], charges[is_used]
    return Pairs(np.concatenate([[0], sizes.cumsum()]), members), charges


def _violated_cliques(
    graph: Pairs, shares: Floats, priority: Floats, most_members: int
) -> tuple[Integers, NDArray[np.int32]]:
    """Grow a clique from each vertex, by highest priority, and keep those whose shares sum to over 1."""
    n = len(shares)
    sizes, members = np.empty(n, np.int64), np.empty(min(n * most_members, n + len(graph.indices)), np.int32)
    candidates, marks = np.empty(n, np.int32), np.full(n, -1, np.int32)
    n_cliques, end = _grow_cliques(*graph, shares, priority, most_members, sizes, members, candidates, marks)
    return sizes[:n_cliques], members[:end]


@lean_kernel
def _grow_cliques(
    offsets: Integers,
    indices: NDArray[np.int32],
    shares: Floats,
    priority: Floats,
    most_members: int,
    sizes: Integers,
    members: NDArray[np.int32],
    candidates: NDArray[np.int32],
    marks: NDArray[np.int32],
) -> tuple[int, int]:
    n_cliques = end = 0
    for start in range(len(shares)):
        n_candidates = offsets[start + 1] - offsets[start]
        for place in range(n_candidates):
            candidates[place] = indices[offsets[start] + place]
        members[end], size, total = start, 1, shares[start]
        while n_candidates and size < most_members:
            best = candidates[0]
            for place in range(1, n_candidates):
                if priority[candidates[place]] > priority[best]:
                    best = candidates[place]
            members[end + size], size, total = best, size + 1, total + shares[best]
            if n_candidates == 1:
                break
            for entry in range(offsets[best], offsets[best + 1]):
                marks[indices[entry]] = best
            n_left = 0
            for place in range(n_candidates):
                candidates[n_left] = candidate = candidates[place]
                n_left += marks[candidate] == best
            n_candidates = n_left
        if size > 1 and total > 1.01:
            sizes[n_cliques], n_cliques, end = size, n_cliques + 1, end + size
    return n_cliques, end


@lean_kernel
def _scale_cliques(
    sizes: Integers, members: NDArray[np.int32], factors: Floats, most_factors: Floats, shares: Floats
) -> None:
    """Scale each clique's shares until they sum to 1, or until its factor is largest and its charge is 0."""
    for _ in range(_SCALING_SWEEPS):
        end = 0
        for clique in range(len(sizes)):
            start, end, total = end, end + sizes[clique], 0.0
            for entry in range(start, end):
                total += shares[members[entry]]
            factor = min(factors[clique] / max(total, 1 / _MOST_GROWTH), most_factors[clique])
            change, factors[clique] = factor / factors[clique], factor
            for entry in range(start, end):
                shares[members[entry]] *= change
