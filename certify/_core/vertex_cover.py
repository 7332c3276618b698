"""The least vertex cover of a small graph, with which a certificate's clusters are checked.

The search is exhaustive and in integers, so that no proof rests on a solver's tolerances. A set of vertices
is an integer with one bit for each.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

MOST_VERTICES = 64
"""Up to this size the search takes about two seconds at worst, and mostly milliseconds."""
CHARGE_UNIT = 10_000
"""The charge on a clique that stands for one row. It is part of the certificate format."""


def least_cover(edges: NDArray[np.integer], weights: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Mark the vertices of least total weight that hold an end of each edge (a row of `edges`)."""
    neighbors = [0] * len(weights)
    for first, second in edges.tolist():
        neighbors[first] |= 1 << second
        neighbors[second] |= 1 << first

    @cache
    def heaviest_independent(among: int) -> tuple[int, int]:
        """Return the weight and the members of the heaviest independent subset."""
        if not among:
            return 0, 0
        if (part := _first_component(among, neighbors)) != among:
            (weight, spared), (more_weight, more) = (
                heaviest_independent(part),
                heaviest_independent(among ^ part),
            )
            return weight + more_weight, spared | more
        busiest = max(_members(among), key=lambda vertex: (neighbors[vertex] & among).bit_count())
        others = among ^ 1 << busiest
        weight, spared = heaviest_independent(others & ~neighbors[busiest])
        return max(heaviest_independent(others), (weight + int(weights[busiest]), spared | 1 << busiest))

    spared = heaviest_independent((1 << len(weights)) - 1)[1]
    return np.array([not spared >> vertex & 1 for vertex in range(len(weights))], bool)


def _first_component(among: int, neighbors: list[int]) -> int:
    component = newest = among & -among
    while newest:
        reached = 0
        for vertex in _members(newest):
            reached |= neighbors[vertex]
        newest = reached & among & ~component
        component |= newest
    return component


def _members(vertices: int) -> Iterator[int]:
    while vertices:
        yield (vertices & -vertices).bit_length() - 1
        vertices &= vertices - 1
