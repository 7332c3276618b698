"""Nearest rows in few dimensions: a party of neighbouring queries walks the sieve together.

Each loop runs over queries that do not wait for each other, so the processor overlaps them. A query's
*place* is its position in the party. Only the rule, on the values themselves, admits a row or breaks a tie.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .collector import NEAREST_TWO, NO_ROW, OTHER, OWN, Collector, qualifies, take_nearer
from .compiling import Place, aligned_zeros, inner, lean_kernel
from .forks import BRANCHES, FORK, LABEL, LEAF, LEAST_ROW, NO_FORK, START, Forks, branches_in_run, to_boxes
from .groups import lanes_between
from .instructions import lowest_bit
from .metric import NormTag, distance_of, measure_bound
from .sieve import Sieve, copy_query, doubtful_range, pair_to_branches, pair_to_rows
from .vectors import in_lanes, lanes_at_most, lanes_equal, larger, load, smaller, smallest_lane, splat, store

PARTY = 512
_QUERY, _LABEL, _START, _STOP, _LAST_LEAF = range(5)
_CEILINGS, _FLOORS, _SLACK = 0, 2, 4
_MASKS_AT_ONCE = 64
_ONE, _ALL = np.uint64(1), np.uint64(2**BRANCHES - 1)


class Party(NamedTuple):
    points: NDArray[np.float32]
    state: NDArray[np.int32]
    bounds: NDArray[np.float32]
    """Per place: each slot's `doubtful_range`, and the slack."""
    active: NDArray[np.uint32]
    """Per depth, the places that reached its node."""
    masks: NDArray[np.uint8]
    """For each of those, the branches that it wants."""
    measures: NDArray[np.float32]
    """Per depth, the measures from each to the branches, and last their sums."""
    path: NDArray[np.uint64]
    """Per depth: the fork, its branches not yet taken, and the number of active places."""
    to_rows: NDArray[np.float32]
    hits: NDArray[np.uint32]
    exact: NDArray[np.float64]


def new_party(forks: Forks, width: int) -> Party:
    n_depths = len(forks.labels).bit_length() // 3 + 2
    return Party(
        np.empty((PARTY, width), np.float32),
        np.empty((PARTY, 8), np.int32),
        np.empty((PARTY, 8), np.float32),
        np.zeros((n_depths, PARTY + 2), np.uint32),
        np.zeros((n_depths, PARTY + _MASKS_AT_ONCE), np.uint8),
        aligned_zeros((n_depths, (PARTY + 1) * BRANCHES), np.float32),
        np.empty((n_depths, 3), np.uint64),
        aligned_zeros((PARTY + 1, LEAF), np.float32),
        np.empty((PARTY + 1, 4), np.uint32),
        np.empty((PARTY, BRANCHES)),
    )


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
    for first in range(0, len(queries), PARTY):
        size = np.uint64(smaller(PARTY, len(queries) - first))
        for place in range(size):
            query = np.uint64(queries[np.uint64(first) + place])
            state[place, _QUERY], state[place, _LAST_LEAF] = query, -1
            state[place, _START], state[place, _STOP] = forks.runs[query, 0], forks.runs[query, 1]
            party.bounds[place, _SLACK] = copy_query(sieve, points, query, party.points, place)
            _refresh(norm, sieve, collector, party, place)
        for n_greedy in range(1 + (collector.mode == NEAREST_TWO), -1, -1):
            count = np.uint64(0)
            for place in range(size):
                party.active[0, count] = place
                count += np.uint64((n_greedy == 0) | (collector.ties[state[place, _QUERY], OTHER] == NO_ROW))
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
                depth -= _ONE
                continue
            lane = _least_lane(lanes, load(party.measures, depth, PARTY * BRANCHES, BRANCHES))
            party.path[depth, 1] = lanes ^ _ONE << lane
            count = _admit(norm, forks, points, collector, party, fork, lane, depth)
            leaf = np.uint64(forks.branches[fork, np.uint64(START) + lane] // LEAF)
            fork = np.uint64(forks.branches[fork, np.uint64(FORK) + lane])
            if fork == NO_FORK:
                _visit_leaf(
                    norm, forks, sieve, points, collector, party, leaf, depth + _ONE, count, is_greedy
                )
                count = np.uint64(0)
        depth += _ONE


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
    active, measures = party.active, party.measures
    active[depth, count] = active[depth, 0]
    for at in range(np.uint64(0), count, np.uint64(2)):
        one, two = pair_to_branches(
            norm, sieve.boxes, fork, party.points, active[depth, at], active[depth, at + _ONE]
        )
        store(measures, depth, at * BRANCHES, one)
        store(measures, depth, (at + _ONE) * BRANCHES, two)
    labels, wanted = load(forks.branches, fork, LABEL, BRANCHES), np.uint64(0)
    sums = splat(0, load(measures, 0, 0, BRANCHES))
    for at in range(count):
        place, totals = active[depth, at], load(measures, depth, at * BRANCHES, BRANCHES)
        lanes = _near_lanes(party, place, labels, totals, is_greedy)
        lanes &= branches_in_run(forks, fork, party.state[place, _START], party.state[place, _STOP])
        if is_greedy:
            lanes &= _ONE << _least_lane(lanes, totals)
        party.masks[depth, at], wanted, sums = lanes, wanted | lanes, sums + totals
    store(party.masks, depth, count, splat(0, load(party.masks, 0, 0, _MASKS_AT_ONCE)))
    store(measures, depth, PARTY * BRANCHES, sums)
    return wanted


@inner
def _admit(
    norm: NormTag,
    forks: Forks,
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
    for first in range(np.uint64(0), party.path[depth, 2], np.uint64(_MASKS_AT_ONCE)):
        masks = load(party.masks, depth, first, _MASKS_AT_ONCE)
        bit = splat(_ONE << lane, masks)
        waiting = lanes_equal(masks & bit, bit)
        while waiting:
            at = first + np.uint64(lowest_bit(waiting))
            waiting &= waiting - _ONE
            place, measure = party.active[depth, at], party.measures[depth, at * np.uint64(BRANCHES) + lane]
            slot = np.uint64(label != party.state[place, _LABEL])
            floor, ceiling = party.bounds[place, np.uint64(_FLOORS) + slot], party.bounds[place, slot]
            is_near = measure <= ceiling
            if smaller(larger(measure, floor), ceiling) == measure:  # One branch, which is seldom taken.
                query = np.uint64(party.state[place, _QUERY])
                like = load(party.exact, 0, 0, BRANCHES)
                totals = to_boxes(
                    norm, forks.boxes, fork, np.uint64(0), np.uint64(BRANCHES), points[query], like
                )
                distance = distance_of(
                    norm, smallest_lane(in_lanes(_ONE << lane, totals, splat(math.inf, like)))
                )
                is_near = qualifies(collector, query, slot, distance, branch[LEAST_ROW])
            party.active[depth + _ONE, count] = place
            count += np.uint64(is_near & (party.state[place, _LAST_LEAF] != leaf))
    return count


@inner
def _visit_leaf(
    norm: NormTag,
    forks: Forks,
    sieve: Sieve,
    points: NDArray[Any],
    collector: Collector,
    party: Party,
    leaf: np.uint64,
    depth: np.uint64,
    count: np.uint64,
    is_greedy: bool,
) -> None:
    """Each step has a loop of its own, since one query's steps must wait for each other."""
    active, state, rough, hits = party.active, party.state, party.to_rows, party.hits
    active[depth, count], n_hits = active[depth, 0], np.uint64(0)
    for at in range(np.uint64(0), count, np.uint64(2)):
        one, two = pair_to_rows(
            norm, sieve.tiles, leaf, party.points, active[depth, at], active[depth, at + _ONE]
        )
        store(rough, at, 0, one)
        store(rough, at + _ONE, 0, two)
    labels, first = load(forks.labels, leaf, 0, LEAF), np.int64(leaf) * LEAF
    for at in range(count):
        place = active[depth, at]
        lanes = _near_lanes(party, place, labels, load(rough, at, 0, LEAF), False)
        hits[n_hits, 0], hits[n_hits, 1], hits[n_hits, 2] = place, at, lanes
        n_hits += np.uint64(lanes != 0)
        if is_greedy:
            state[place, _LAST_LEAF] = leaf
    while n_hits:
        for hit in range(n_hits):
            place, lanes = hits[hit, 0], np.uint64(hits[hit, 2])
            hits[hit, 2] = lanes & lanes_between(state[place, _START] - first, state[place, _STOP] - first)
            hits[hit, 3] = _least_lane(lanes, load(rough, hits[hit, 1], 0, LEAF)) & ~np.uint64(BRANCHES - 1)
        for hit in range(n_hits):
            point, eight = points[np.uint64(state[hits[hit, 0], _QUERY])], hits[hit, 3]
            like = load(party.exact, 0, 0, BRANCHES)
            store(party.exact, hit, 0, to_boxes(norm, forks.tiles, leaf, eight, eight, point, like))
        for hit in range(n_hits):
            query, eight = np.uint64(state[hits[hit, 0], _QUERY]), np.uint64(hits[hit, 3])
            totals = load(party.exact, hit, 0, BRANCHES)
            _take_rows(norm, forks, collector, query, leaf, eight, hits[hit, 2] >> eight & _ALL, totals)
        count, n_hits = n_hits, np.uint64(0)
        for hit in range(count):
            place, at, lanes = hits[hit, 0], hits[hit, 1], hits[hit, 2] & ~(_ALL << hits[hit, 3])
            _refresh(norm, sieve, collector, party, place)
            lanes &= _near_lanes(
                party, place, load(forks.labels, leaf, 0, LEAF), load(rough, at, 0, LEAF), False
            )
            hits[n_hits, 0], hits[n_hits, 1], hits[n_hits, 2] = place, at, lanes
            n_hits += np.uint64(lanes != 0)


@inner
def _take_rows(
    norm: NormTag,
    forks: Forks,
    collector: Collector,
    query: Place,
    leaf: np.uint64,
    first: np.uint64,
    lanes: Any,
    totals: Any,
) -> None:
    """Measure eight rows by the rule. Of those with one measure and label, only the first can be the answer."""
    labels, rows = load(forks.labels, leaf, first, BRANCHES), load(forks.order, leaf, first, BRANCHES)
    while lanes:
        least = smallest_lane(in_lanes(lanes, totals, splat(math.inf, totals)))
        tied = lanes & lanes_equal(totals, splat(least, totals))
        row = smallest_lane(in_lanes(tied, rows, splat(NO_ROW, rows)))
        label = forks.labels[leaf, first + np.uint64(lowest_bit(lanes_equal(rows, splat(row, rows))))]
        take_nearer(collector, query, row, label, distance_of(norm, least))
        # A larger measure can have the same root, and the second row sought has another label.
        bound = splat(measure_bound(norm, collector.limits[query, OTHER]), totals)
        same_label = lanes_equal(labels, splat(label, labels))
        lanes &= lanes_at_most(totals, bound) & ~(tied & same_label)
        lanes &= ~same_label | lanes_at_most(totals, splat(least * (1 + 2.0**-50) + 1e-323, totals))


@inner
def _refresh(norm: NormTag, sieve: Sieve, collector: Collector, party: Party, place: Place) -> None:
    query = np.uint64(party.state[place, _QUERY])
    party.state[place, _LABEL] = collector.labels[query]
    for slot in (OWN, OTHER):
        limit, floor, ceiling = collector.limits[query, slot], 0.0, -1.0
        if limit >= 0:
            floor, ceiling = doubtful_range(norm, sieve, np.float64(party.bounds[place, _SLACK]), limit)
        party.bounds[place, _CEILINGS + slot], party.bounds[place, _FLOORS + slot] = ceiling, floor


@inner
def _near_lanes(party: Party, place: Place, labels: Any, totals: Any, skips_own: bool) -> Any:
    own = np.float32(-1) if skips_own else party.bounds[place, _CEILINGS + OWN]
    is_own = lanes_equal(labels, splat(party.state[place, _LABEL], labels))
    ceilings = in_lanes(is_own, splat(own, totals), splat(party.bounds[place, _CEILINGS + OTHER], totals))
    return lanes_at_most(totals, ceilings)


@inner
def _least_lane(lanes: Any, totals: Any) -> np.uint64:
    """The first of these lanes with the least measure, or 63 if there are none."""
    least = smallest_lane(in_lanes(lanes, totals, splat(math.inf, totals)))
    return np.uint64(lowest_bit(lanes & lanes_equal(totals, splat(least, totals)) | np.uint64(2**63)))
