"""Nearest rows in few dimensions: a party of neighbouring queries walks the sieve together.

Each loop runs over queries that do not wait for each other, so the processor overlaps them. Only the rule, on
the values themselves, admits a row or breaks a tie.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .collector import NEAREST_TWO, NO_ROW, OTHER, OWN, Collector, qualifies
from .compiling import inner, lean_kernel
from .forks import BRANCHES, FORK, LABEL, LEAF, LEAST_ROW, NO_FORK, START, Forks, branches_in_run, to_boxes
from .instructions import lowest_bit
from .metric import NormTag, distance_of
from .party import (
    FLOORS,
    LAST_LEAF,
    MASKS_AT_ONCE,
    ONE,
    OWN_LABEL,
    QUERY,
    RUN_START,
    RUN_STOP,
    SLACK,
    Party,
    least_lane,
    near_lanes,
    refresh,
)
from .sieve import Sieve, copy_query, pair_to_branches
from .tree_leaves import visit_leaf
from .vectors import lanes_equal, larger, load, smaller, splat, store


@lean_kernel
def find_nearest(
    norm: NormTag,
    forks: Forks,
    sieve: Sieve,
    points: NDArray[Any],
    collector: Collector,
    queries: NDArray[np.int32],
    party: Party,
) -> None:
    """Each row that is sought gets a greedy walk, to one likely leaf. The full walk then has good limits."""
    state = party.state
    for first in range(0, len(queries), len(state)):
        size = np.uint64(smaller(len(state), len(queries) - first))
        for place in range(size):
            query = np.uint64(queries[np.uint64(first) + place])
            state[place, QUERY], state[place, LAST_LEAF] = query, -1
            state[place, RUN_START], state[place, RUN_STOP] = forks.runs[query, 0], forks.runs[query, 1]
            party.bounds[place, SLACK] = copy_query(sieve, points, query, party.points, place)
            refresh(norm, sieve, collector, party, place)
        for n_greedy in range(1 + (collector.mode == NEAREST_TWO), -1, -1):
            count = np.uint64(0)
            for place in range(size):
                party.active[0, count] = place
                count += np.uint64(
                    (n_greedy == 0) | (collector.ties[np.uint64(state[place, QUERY]), OTHER] == NO_ROW)
                )
            _walk(norm, forks, sieve, points, collector, party, count, n_greedy > 0)


@inner
def _walk(
    norm: NormTag,
    forks: Forks,
    sieve: Sieve,
    points: NDArray[Any],
    collector: Collector,
    party: Party,
    count: np.uint64,
    is_greedy: bool,
) -> None:
    depth = fork = np.uint64(0)
    while count and not collector.stop[0]:
        party.path[depth, 0], party.path[depth, 2] = fork, count
        party.path[depth, 1] = _visit_fork(norm, forks, sieve, party, fork, depth, count, is_greedy)
        count = np.uint64(0)
        while not count:
            fork, lanes = party.path[depth, 0], party.path[depth, 1]
            if not lanes:
                if not depth:
                    break
                depth -= ONE
                continue
            lane = least_lane(lanes, load(party.to_branches, depth, 0, BRANCHES))
            party.path[depth, 1] = lanes ^ ONE << lane
            count = _admit(norm, forks, sieve, points, collector, party, fork, lane, depth)
            leaf = np.uint64(forks.branches[fork, np.uint64(START) + lane] // LEAF)
            fork = np.uint64(forks.branches[fork, np.uint64(FORK) + lane])
            if fork == NO_FORK:
                visit_leaf(norm, forks, sieve, points, collector, party, leaf, depth + ONE, count, is_greedy)
                count = np.uint64(0)
        depth += ONE


@inner
def _visit_fork(
    norm: NormTag,
    forks: Forks,
    sieve: Sieve,
    party: Party,
    fork: np.uint64,
    depth: np.uint64,
    count: np.uint64,
    is_greedy: bool,
) -> np.uint64:
    """Gives the branches that any query wants."""
    active, measures = party.active, party.to_branches
    active[depth, count] = active[depth, 0]
    for at in range(np.uint64(0), count, np.uint64(2)):
        one, two = pair_to_branches(
            norm, sieve.boxes, fork, party.points, active[depth, at], active[depth, at + ONE]
        )
        store(measures, depth, (at + 1) * BRANCHES, one)
        store(measures, depth, (at + 2) * BRANCHES, two)
    labels, wanted = load(forks.branches, fork, LABEL, BRANCHES), np.uint64(0)
    sums = splat(0, load(measures, 0, 0, BRANCHES))
    for at in range(count):
        place, totals = active[depth, at], load(measures, depth, (at + 1) * BRANCHES, BRANCHES)
        lanes = near_lanes(
            party, place, labels, totals, np.float32(-1) if is_greedy else party.bounds[place, OWN]
        )
        lanes &= branches_in_run(forks, fork, party.state[place, RUN_START], party.state[place, RUN_STOP])
        if is_greedy:
            lanes &= ONE << least_lane(lanes, totals)
        party.masks[depth, at], wanted, sums = lanes, wanted | lanes, sums + totals
    store(party.masks, depth, count, splat(0, load(party.masks, 0, 0, MASKS_AT_ONCE)))
    store(measures, depth, 0, sums)
    return wanted


@inner
def _admit(
    norm: NormTag,
    forks: Forks,
    sieve: Sieve,
    points: NDArray[Any],
    collector: Collector,
    party: Party,
    fork: np.uint64,
    lane: np.uint64,
    depth: np.uint64,
) -> np.uint64:
    """Hand down the places that still want a branch, and give their number."""
    branch, count = forks.branches[fork, lane:], np.uint64(0)
    label, leaf = branch[LABEL], branch[START] // LEAF if branch[FORK] == NO_FORK else -2
    for first in range(np.uint64(0), party.path[depth, 2], np.uint64(MASKS_AT_ONCE)):
        masks = load(party.masks, depth, first, MASKS_AT_ONCE)
        bit = splat(ONE << lane, masks)
        waiting = lanes_equal(masks & bit, bit)
        while waiting:
            at = first + np.uint64(lowest_bit(waiting))
            waiting &= waiting - ONE
            place, measure = (
                party.active[depth, at],
                party.to_branches[depth, (at + ONE) * np.uint64(BRANCHES) + lane],
            )
            slot = np.uint64(label != party.state[place, OWN_LABEL])
            floor, ceiling = party.bounds[place, np.uint64(FLOORS) + slot], party.bounds[place, slot]
            is_near = measure <= ceiling
            # The rule breaks a tie, and prunes where float32 is too coarse for the values.
            if smaller(larger(measure, floor), ceiling) == measure:
                query, exact = np.uint64(party.state[place, QUERY]), np.float64(measure)
                if not sieve.is_exact:
                    lows, highs, like = np.uint64(0), np.uint64(BRANCHES), load(party.exact, 0, 0, BRANCHES)
                    store(
                        party.exact, 0, 0, to_boxes(norm, forks.boxes, fork, lows, highs, points[query], like)
                    )
                    exact = party.exact[0, lane]
                is_near = qualifies(collector, query, slot, distance_of(norm, exact), branch[LEAST_ROW])
            party.active[depth + ONE, count] = place
            count += np.uint64(is_near & (party.state[place, LAST_LEAF] != leaf))
    return count
