"""Nearest rows in few dimensions: each query walks the forks, nearest branch first."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .collector import OTHER, OWN, Collector, qualifies, slot_for, take_nearer
from .compiling import Place, inner, lean_kernel
from .forks import (
    BRANCHES,
    FORK,
    LABEL,
    LEAF,
    LEAST_ROW,
    NO_FORK,
    START,
    Forks,
    branches_in_run,
    to_branches,
    to_rows,
)
from .groups import lanes_between
from .instructions import lowest_bit
from .metric import NormTag, distance_of, measure_bound
from .vectors import in_lanes, lanes_at_most, lanes_equal, load, prefetch, smallest_lane, splat, store

_SURELY_NEARER = 1 - 2.0**-48
"""A measure under this share of its bound is no tie."""


@lean_kernel
def find_nearest(
    norm: NormTag,
    forks: Forks,
    points: NDArray[Any],
    collector: Collector,
    queries: NDArray[np.int32],
    path: NDArray[np.uint64],
    measures: NDArray[Any],
) -> None:
    """Per depth, `path` holds the fork and its branches not yet taken, and `measures` the measure to each."""
    for place in range(len(queries)):
        query, coming = np.uint64(queries[place]), queries[min(place + 2, len(queries) - 1)]
        prefetch(points, coming, 0)
        prefetch(forks.runs, coming, 0)
        prefetch(collector.limits, coming, 0)
        prefetch(collector.ties, coming, 0)
        point, start, stop = points[query], forks.runs[query, 0], forks.runs[query, 1]
        sought, depth, fork = _sought(norm, collector, query), np.uint64(0), np.uint64(0)
        totals = to_branches(norm, forks.boxes, fork, point, load(measures, 0, 0, BRANCHES))
        lanes = branches_in_run(forks, fork, start, stop)
        while True:
            lanes &= _near_lanes(sought, load(forks.branches, fork, LABEL, BRANCHES), totals)
            if not lanes:
                if depth == 0 or collector.stop[0]:
                    break
                depth -= np.uint64(1)
                fork, lanes, totals = path[depth, 0], path[depth, 1], load(measures, depth, 0, BRANCHES)
                continue
            least, nearest = _least_of(lanes, totals)
            lane = np.uint64(lowest_bit(nearest))
            lanes ^= np.uint64(1) << lane
            branch = forks.branches[fork, lane:]
            if least >= (sought[OWN] if branch[LABEL] == sought[2] else sought[OTHER]) * _SURELY_NEARER:
                slot = slot_for(collector, query, branch[LABEL])
                if not qualifies(
                    collector, query, slot, distance_of(norm, np.float64(least)), branch[LEAST_ROW]
                ):
                    continue
            if branch[FORK] != NO_FORK:
                path[depth, 0], path[depth, 1] = fork, lanes
                store(measures, depth, 0, totals)
                depth, fork = depth + np.uint64(1), np.uint64(branch[FORK])
                totals = to_branches(norm, forks.boxes, fork, point, totals)
                lanes = branches_in_run(forks, fork, start, stop)
                continue
            first = np.uint64(branch[START])
            leaf = first // np.uint64(LEAF)
            row_totals = to_rows(norm, forks.tiles, leaf, point, load(measures, 0, 0, LEAF))
            labels = load(forks.labels, leaf, 0, LEAF)
            rows = _near_lanes(sought, labels, row_totals)
            if rows:
                rows &= lanes_between(start - branch[START], stop - branch[START])
            while rows:
                least, nearest = _least_of(rows, row_totals)
                rows, distance = rows ^ nearest, distance_of(norm, np.float64(least))
                while nearest:
                    lane = np.uint64(lowest_bit(nearest))
                    nearest &= nearest - np.uint64(1)
                    take_nearer(
                        collector, query, forks.order[first + lane], forks.labels[leaf, lane], distance
                    )
                sought = _sought(norm, collector, query)
                rows &= _near_lanes(sought, labels, row_totals)


@inner
def _sought(norm: NormTag, collector: Collector, query: Place) -> tuple[float, float, int]:
    """The bound on the measure in each slot, and the query's label."""
    own, other = collector.limits[query, OWN], collector.limits[query, OTHER]
    return measure_bound(norm, own), measure_bound(norm, other), collector.labels[query]


@inner
def _near_lanes(sought: Any, labels: Any, totals: Any) -> Any:
    near = lanes_at_most(totals, splat(sought[OTHER], totals))
    if near:
        own = lanes_equal(labels, splat(sought[2], labels))
        near &= ~own if sought[OWN] < 0 else ~own | lanes_at_most(totals, splat(sought[OWN], totals))
    return near


@inner
def _least_of(lanes: Any, totals: Any) -> tuple[Any, Any]:
    """The least measure in these lanes, and the lanes that hold it."""
    least = smallest_lane(in_lanes(lanes, totals, splat(math.inf, totals)))
    return least, lanes & lanes_equal(totals, splat(least, totals))
