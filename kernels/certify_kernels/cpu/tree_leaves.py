"""One leaf of the tree's search for nearest rows: the sieve first, and then the rule on what it leaves."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .collector import NO_ROW, OTHER, OWN, Collector, take_nearer
from .compiling import Place, inner
from .forks import BRANCHES, LEAF, Forks, to_boxes
from .groups import lanes_between
from .instructions import lowest_bit
from .metric import NormTag, as_float64, distance_of, measure_bound
from .party import LAST_LEAF, ONE, QUERY, RUN_START, RUN_STOP, Party, least_lane, near_lanes, refresh
from .sieve import Sieve, pair_to_rows
from .vectors import in_lanes, lanes_at_most, lanes_equal, load, smallest_lane, splat, store

_PLACE, _AT, _LANES, _EIGHT = range(4)
_ALL = np.uint64(2**BRANCHES - 1)


@inner
def visit_leaf(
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
            norm, sieve.tiles, leaf, party.points, active[depth, at], active[depth, at + ONE]
        )
        store(rough, at, 0, one)
        store(rough, at + ONE, 0, two)
    first = np.int64(leaf) * LEAF
    for at in range(count):
        place = np.uint64(active[depth, at])
        lanes = _near_rows(forks, party, leaf, place, at)
        hits[n_hits, _PLACE], hits[n_hits, _AT], hits[n_hits, _LANES] = place, at, lanes
        n_hits += np.uint64(lanes != 0)
        if is_greedy:
            state[place, LAST_LEAF] = leaf
    while n_hits:
        for hit in range(n_hits):
            place, lanes = hits[hit, _PLACE], hits[hit, _LANES]
            hits[hit, _LANES] &= lanes_between(
                state[place, RUN_START] - first, state[place, RUN_STOP] - first
            )
            hits[hit, _EIGHT] = least_lane(lanes, load(rough, hits[hit, _AT], 0, LEAF)) & ~np.uint64(
                BRANCHES - 1
            )
        for hit in range(n_hits):
            point, eight = points[np.uint64(state[hits[hit, _PLACE], QUERY])], hits[hit, _EIGHT]
            totals = as_float64(load(rough, hits[hit, _AT], eight, BRANCHES))
            if not sieve.is_exact:
                totals = to_boxes(norm, forks.tiles, leaf, eight, eight, point, totals)
            store(party.exact, hit, 0, totals)
        for hit in range(n_hits):
            query, eight = np.uint64(state[hits[hit, _PLACE], QUERY]), hits[hit, _EIGHT]
            totals = load(party.exact, hit, 0, BRANCHES)
            _take_rows(norm, forks, collector, query, leaf, eight, hits[hit, _LANES] >> eight & _ALL, totals)
        count, n_hits = n_hits, np.uint64(0)
        for hit in range(count):
            place, visitor = hits[hit, _PLACE], hits[hit, _AT]
            refresh(norm, sieve, collector, party, place)
            lanes = (
                hits[hit, _LANES]
                & ~(_ALL << hits[hit, _EIGHT])
                & _near_rows(forks, party, leaf, place, visitor)
            )
            hits[n_hits, _PLACE], hits[n_hits, _AT], hits[n_hits, _LANES] = place, visitor, lanes
            n_hits += np.uint64(lanes != 0)


@inner
def _near_rows(forks: Forks, party: Party, leaf: Place, place: Place, at: Place) -> Any:
    labels, totals = load(forks.labels, leaf, 0, LEAF), load(party.to_rows, at, 0, LEAF)
    return near_lanes(party, place, labels, totals, party.bounds[place, OWN])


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
    """Eight rows, with the rule's measures. Of those with one measure and label, only the first matters."""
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
