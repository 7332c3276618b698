"""Compiled loops over listed pairs, for covers by balls. Each call is short, so that Ctrl-C works."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .cpu.compiler import inner, lean_kernel
from .results import Pairs
from .storage import Integers

UNCOVERED = np.iinfo(np.int64).max
_STEPS_PER_CALL = 2**24


class Selection(NamedTuple):
    chosen: Integers
    """These are the candidates, in the order in which they were taken."""
    owners: Integers
    """For each row, this is the index in `chosen` of the first candidate that covers it, or UNCOVERED."""


def greedy_coverage(graph: Pairs, weights: Integers, most: int, goal: int) -> Selection:
    """Take the candidate that adds most weight, until `most` are taken or `goal` is covered.

    The first wins a tie. Weights are positive, and their sum times the number of candidates is below 2**63.
    """
    n_candidates = len(graph.offsets) - 1
    upper_bounds = np.minimum(np.diff(graph.offsets) * weights.max(), weights.sum())
    # One integer orders by gain and then by index. A falling sequence is already a heap.
    heap = -np.sort(-(upper_bounds * n_candidates + np.arange(n_candidates)[::-1]))
    chosen, owners = np.empty(min(most, n_candidates), np.int64), np.full(len(weights), UNCOVERED)
    unclaimed, n_chosen = weights.copy(), 0
    while n_chosen < len(chosen) and goal > 0 and heap[0] >= n_candidates:
        n_chosen, goal = _take_some(*graph, heap, unclaimed, chosen, owners, n_chosen, goal)
    return Selection(chosen[:n_chosen], owners)


@lean_kernel
def _take_some(
    offsets: Integers,
    indices: NDArray[np.int32],
    heap: Integers,
    unclaimed: Integers,
    chosen: Integers,
    owners: Integers,
    n_chosen: int,
    goal: int,
) -> tuple[int, int]:
    """Run some steps of the lazy greedy algorithm.

    Gains only shrink, so a candidate whose stored gain is the highest and is still right is the best.
    """
    size, steps = len(heap), 0
    while n_chosen < len(chosen) and goal > 0 and heap[0] >= size and steps < _STEPS_PER_CALL:
        stored_gain, tie_break = heap[0] // size, heap[0] % size
        candidate, gain = size - 1 - tie_break, 0
        for entry in range(offsets[candidate], offsets[candidate + 1]):
            gain += unclaimed[indices[entry]]
        steps += offsets[candidate + 1] - offsets[candidate] + 32
        if gain == stored_gain:
            for entry in range(offsets[candidate], offsets[candidate + 1]):
                if unclaimed[indices[entry]] > 0:
                    unclaimed[indices[entry]], owners[indices[entry]] = 0, n_chosen
            chosen[n_chosen] = candidate
            n_chosen, goal, gain = n_chosen + 1, goal - gain, 0
        _replace_top(heap, gain * size + tie_break)
    return n_chosen, goal


@inner
def _replace_top(heap: Integers, key: int) -> None:
    place = 0
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        if child + 1 < len(heap) and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= key:
            break
        heap[place], place = heap[child], child
    heap[place] = key


@lean_kernel
def add_window_loads(
    offsets: Integers, indices: NDArray[np.int32], starts: Integers, length: int, loads: NDArray[np.int32]
) -> None:
    """Add 1 to the load of every row in each query's window.

    The window of query q is `length` of its rows, from entry `starts[q]` on, wrapping round.
    """
    for query in range(len(starts)):
        first, end, entry = offsets[query], offsets[query + 1], starts[query]
        for _ in range(min(length, end - first)):
            loads[indices[entry]] += 1
            entry = entry + 1 if entry + 1 < end else first


@lean_kernel
def raise_to_window_loads(
    offsets: Integers,
    indices: NDArray[np.int32],
    starts: Integers,
    length: int,
    loads: NDArray[np.int32],
    highest: Integers,
) -> None:
    """Raise each query's `highest` to the greatest load in its window."""
    for query in range(len(starts)):
        first, end, entry, top = offsets[query], offsets[query + 1], starts[query], highest[query]
        for _ in range(min(length, end - first)):
            top = max(top, loads[indices[entry]])
            entry = entry + 1 if entry + 1 < end else first
        highest[query] = top


@lean_kernel
def count_disagreeing(
    offsets: Integers,
    indices: NDArray[np.int32],
    query_labels: NDArray[np.int32],
    row_labels: NDArray[np.int32],
) -> int:
    """Count the queries that have two labels among their own and their rows'. A label of -1 is ignored."""
    count = 0
    for query in range(len(query_labels)):
        seen = query_labels[query]
        for entry in range(offsets[query], offsets[query + 1]):
            label = row_labels[indices[entry]]
            if seen < 0:
                seen = label
            elif label >= 0 and label != seen:
                count += 1
                break
    return count
