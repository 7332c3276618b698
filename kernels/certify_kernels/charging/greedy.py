"""The greedy order behind the upper bound, and the step in it at which each probe stops being vulnerable."""

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiler import lean_kernel
from ..results import Pairs
from ..storage import Floats, Integers
from .sides import Codes, short_spans


def cheapest_first(
    members: Pairs, owners: Pairs, weights: Floats, costs: Floats, is_taken: NDArray[np.bool_]
) -> tuple[Integers, Integers]:
    """Take sets one by one, always the one whose untaken members weigh least.

    Returns the sets of finite cost in the order in which they were taken, and likewise the members. `owners`
    lists each member's sets. Taking a member lowers the cost of each of those by its weight.
    """
    if not len(costs):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    sets, taken = np.empty(len(costs), np.int64), np.empty(len(weights), np.int64)
    tournament = np.concatenate([costs, costs])
    n_sets, n_taken = _take_all(*members, *owners, weights, tournament, is_taken.copy(), sets, taken)
    return sets[:n_sets], taken[:n_taken]


@lean_kernel
def _take_all(
    offsets: Integers,
    members: Codes,
    owner_offsets: Integers,
    owners: Codes,
    weights: Floats,
    tournament: Floats,
    is_taken: NDArray[np.bool_],
    sets: Integers,
    taken: Integers,
) -> tuple[int, int]:
    """Run the greedy loop on a tournament tree of the costs.

    Node i holds the lesser of nodes 2i and 2i + 1. The sets are the second half of the array.
    """
    size, n_sets, n_taken = len(sets), 0, 0
    for node in range(size - 1, 0, -1):
        tournament[node] = min(tournament[2 * node], tournament[2 * node + 1])
    while tournament[1] < np.inf:
        node = 1
        while node < size:
            node = 2 * node + (tournament[2 * node + 1] < tournament[2 * node])
        chosen, tournament[node] = node - size, np.inf
        while node > 1:
            node //= 2
            tournament[node] = min(tournament[2 * node], tournament[2 * node + 1])
        sets[n_sets], n_sets = chosen, n_sets + 1
        for entry in range(offsets[chosen], offsets[chosen + 1]):
            member = members[entry]
            if not is_taken[member]:
                is_taken[member], taken[n_taken], n_taken = True, member, n_taken + 1
                for place in range(owner_offsets[member], owner_offsets[member + 1]):
                    node = size + owners[place]
                    cost = tournament[node] - weights[member]
                    while node > 0 and tournament[node] > cost:
                        tournament[node], node = cost, node // 2
    return n_sets, n_taken


def freed_at(balls: Pairs, probe_labels: Codes, labels: Codes, times: Integers) -> Integers:
    """Return the time at which each probe stops being vulnerable, or 0 if it never was.

    Each anchor is removed at its entry of `times`, which is positive.
    """
    freed = np.empty(len(probe_labels), np.int64)
    for start, stop in short_spans(balls.offsets):
        _freed_at(*balls, probe_labels, labels, times, freed, start, stop)
    return freed


@lean_kernel
def _freed_at(
    offsets: Integers,
    indices: Codes,
    probe_labels: Codes,
    labels: Codes,
    times: Integers,
    freed: Integers,
    start: int,
    stop: int,
) -> None:
    """A probe is freed when only one label is left in its ball. Its own label is never removed."""
    for probe in range(start, stop):
        staying, rival = probe_labels[probe], 0
        latest = 0 if staying < 0 else 2**62
        for entry in range(offsets[probe], offsets[probe + 1]):
            time = times[indices[entry]]
            if time > rival:
                if labels[indices[entry]] == staying:
                    latest = time if time > latest else latest
                elif time > latest:
                    staying, latest, rival = labels[indices[entry]], time, latest
                else:
                    rival = time
        freed[probe] = rival
