"""A party of neighbouring queries in the tree's search: what each still looks for, and room to work in.

A query's *place* is its position in the party.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .collector import OTHER, OWN, Collector
from .compiling import Place, aligned_zeros, inner
from .forks import BRANCHES, LEAF, Forks
from .instructions import lowest_bit
from .metric import NormTag
from .sieve import Sieve, doubtful_range
from .vectors import in_lanes, lanes_at_most, lanes_equal, smallest_lane, splat

LARGEST_PARTY = 512
QUERY, OWN_LABEL, RUN_START, RUN_STOP, LAST_LEAF = range(5)
FLOORS, SLACK = 2, 4
MASKS_AT_ONCE = 64
ONE = np.uint64(1)

_MOST_VALUES = 2**18


class Party(NamedTuple):
    points: NDArray[np.float32]
    state: NDArray[np.int32]
    """Per place: the query, its label, the run of its group, and the last leaf of a greedy walk."""
    bounds: NDArray[np.float32]
    """Per place: each slot's ceiling, each slot's floor, and the slack."""
    path: NDArray[np.uint64]
    """Per depth: the fork, its branches not yet taken, and the number of places that reached it."""
    active: NDArray[np.uint32]
    """Per depth, those places."""
    masks: NDArray[np.uint8]
    """For each of them, the branches that it wants."""
    to_branches: NDArray[np.float32]
    """Per depth, the sums of their measures to each branch, and then the measures."""
    to_rows: NDArray[np.float32]
    hits: NDArray[np.uint64]
    """The visitors of a leaf with rows to be measured by the rule."""
    exact: NDArray[np.float64]


def new_party(forks: Forks, n_queries: int, width: int) -> Party:
    size = max(1, min(LARGEST_PARTY, n_queries, _MOST_VALUES // width))
    n_depths = len(forks.labels).bit_length() // 3 + 2
    return Party(
        np.empty((size, width), np.float32),
        np.empty((size, 8), np.int32),
        np.empty((size, 8), np.float32),
        np.empty((n_depths, 3), np.uint64),
        np.zeros((n_depths, size + 1), np.uint32),
        np.empty((n_depths, size + MASKS_AT_ONCE), np.uint8),
        aligned_zeros((n_depths, (size + 2) * BRANCHES), np.float32),
        aligned_zeros((size + 1, LEAF), np.float32),
        np.empty((size, 4), np.uint64),
        np.empty((size, BRANCHES)),
    )


@inner
def refresh(norm: NormTag, sieve: Sieve, collector: Collector, party: Party, place: Place) -> None:
    query = np.uint64(party.state[place, QUERY])
    party.state[place, OWN_LABEL] = collector.labels[query]
    for slot in (OWN, OTHER):
        limit, floor, ceiling = collector.limits[query, slot], 0.0, -1.0
        if limit >= 0:
            floor, ceiling = doubtful_range(norm, sieve, np.float64(party.bounds[place, SLACK]), limit)
        party.bounds[place, slot], party.bounds[place, FLOORS + slot] = ceiling, floor


@inner
def near_lanes(party: Party, place: Place, labels: Any, totals: Any, own: Any) -> Any:
    """`own` is the ceiling for the query's own label."""
    is_own = lanes_equal(labels, splat(party.state[place, OWN_LABEL], labels))
    ceilings = in_lanes(is_own, splat(own, totals), splat(party.bounds[place, OTHER], totals))
    return lanes_at_most(totals, ceilings)


@inner
def least_lane(lanes: Any, totals: Any) -> np.uint64:
    """The first of these lanes with the least measure, or 63 if there are none."""
    least = smallest_lane(in_lanes(lanes, totals, splat(math.inf, totals)))
    return np.uint64(lowest_bit(lanes & lanes_equal(totals, splat(least, totals)) | np.uint64(2**63)))
