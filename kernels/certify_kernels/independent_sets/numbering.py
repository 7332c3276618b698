"""Lists of neighbours, numbered breadth first. Neighbours then lie close in memory."""

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiling import lean_kernel
from ..results import Pairs

Integers = NDArray[np.int32]
Offsets = NDArray[np.int64]


def renumbered(edges: NDArray[np.integer], n_vertices: int) -> tuple[Integers, Pairs]:
    """The old number of each vertex, and each edge from both of its ends, in no order within a list."""
    ends = np.ascontiguousarray(edges, np.int32).ravel()
    offsets, indices = np.zeros(n_vertices + 2, np.int64), np.empty_like(ends)
    _list_neighbors(ends, offsets, indices)
    order, numbers = np.empty(n_vertices, np.int32), np.full(n_vertices, -1, np.int32)
    graph = Pairs(np.zeros(n_vertices + 1, np.int64), np.empty_like(ends))
    _renumber(offsets, indices, order, numbers, *graph)
    return order, graph


@lean_kernel
def _list_neighbors(ends: Integers, offsets: Offsets, indices: Integers) -> None:
    """Each offset starts one place late, and filling its list moves it on to the next one's start."""
    for place in range(len(ends)):
        offsets[ends[place] + 2] += 1
    for vertex in range(2, len(offsets)):
        offsets[vertex] += offsets[vertex - 1]
    for place in range(len(ends)):
        indices[offsets[ends[place] + 1]] = ends[place ^ 1]
        offsets[ends[place] + 1] += 1


@lean_kernel
def _renumber(
    offsets: Offsets,
    indices: Integers,
    order: Integers,
    numbers: Integers,
    new_offsets: Offsets,
    new: Integers,
) -> None:
    n_numbered = root = end = 0
    for number in range(len(order)):
        if number == n_numbered:
            while numbers[root] >= 0:
                root += 1
            numbers[root], order[number], n_numbered = number, root, number + 1
        for entry in range(offsets[order[number]], offsets[order[number] + 1]):
            neighbor = indices[entry]
            if numbers[neighbor] < 0:
                numbers[neighbor], order[n_numbered] = n_numbered, neighbor
                n_numbered += 1
            new[end] = numbers[neighbor]
            end += 1
        new_offsets[number + 1] = end
