"""Charges on cliques that limit the weight of every independent set.

Such a set holds at most one vertex of a clique. So it weighs at most the sum of the charges, plus whatever
weight they leave uncovered at each vertex. The best charges solve a linear program. Here it is smoothed by
entropy and solved one clique at a time, as in Haller and Savchynskyy, "A Bregman-Sinkhorn algorithm for the
maximum weight independent set problem", while cliques that the fractional set overfills are added.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiling import lean_kernel
from ..results import Pairs

Integers = NDArray[np.int64]
Members = NDArray[np.int32]
Floats = NDArray[np.float64]

_TEMPERATURES = np.concatenate([np.full(6, 0.2), np.geomspace(0.2, 0.01, 34)])
_SWEEPS_EACH = 10
_MOST_GROWTH = math.exp(30)
_OUT_OF_REACH = 400.0
"""An exponent that the sweeps' growth cannot add up to."""


def charged_cliques(graph: Pairs, weights: Integers, most_members: int) -> tuple[Pairs, Floats]:
    """Cliques, each as the list of its vertices, and a positive charge for each."""
    n, rng = len(weights), np.random.default_rng(0)
    sizes, members, charges = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0)
    shares = np.ones(n)
    for temperature in _TEMPERATURES:
        new_sizes, new_members = _overfilled(graph, shares, shares * rng.uniform(0.5, 1, n), most_members)
        sizes, members = np.concatenate([sizes, new_sizes]), np.concatenate([members, new_members])
        charges = np.pad(charges, (0, len(new_sizes)))
        uncovered = weights - np.bincount(members, np.repeat(charges, sizes), n)
        shares = np.exp(np.clip(uncovered / temperature, -600, 600))
        factors, ceilings = np.ones(len(sizes)), np.exp(np.minimum(charges / temperature, _OUT_OF_REACH))
        _level(sizes, members, factors, ceilings, shares)
        charges = charges - temperature * np.log(factors)
        is_used = (factors < ceilings) & (charges > 0)
        sizes, members, charges = sizes[is_used], members[np.repeat(is_used, sizes)], charges[is_used]
    return Pairs(np.concatenate([[0], sizes.cumsum()]), members), charges


def _overfilled(graph: Pairs, shares: Floats, appeal: Floats, most_members: int) -> tuple[Integers, Members]:
    """From each vertex a clique is grown by the most appealing neighbour, and kept if its shares pass 1."""
    n = len(shares)
    sizes, members = np.empty(n, np.int64), np.empty(min(n * most_members, n + len(graph.indices)), np.int32)
    candidates, marks = np.empty(n, np.int32), np.full(n, -1, np.int32)
    n_cliques, end = _grow(*graph, shares, appeal, most_members, sizes, members, candidates, marks)
    return sizes[:n_cliques], members[:end]


@lean_kernel
def _grow(
    offsets: Integers,
    indices: Members,
    shares: Floats,
    appeal: Floats,
    most_members: int,
    sizes: Integers,
    members: Members,
    candidates: Members,
    marks: Members,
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
                if appeal[candidates[place]] > appeal[best]:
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
def _level(sizes: Integers, members: Members, factors: Floats, ceilings: Floats, shares: Floats) -> None:
    """Scales each clique's shares until they sum to 1, or until its charge is 0, at its factor's ceiling."""
    for _ in range(_SWEEPS_EACH):
        end = 0
        for clique in range(len(sizes)):
            start, end, total = end, end + sizes[clique], 0.0
            for entry in range(start, end):
                total += shares[members[entry]]
            factor = min(factors[clique] / max(total, 1 / _MOST_GROWTH), ceilings[clique])
            change, factors[clique] = factor / factors[clique], factor
            for entry in range(start, end):
                shares[members[entry]] *= change
