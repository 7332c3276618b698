"""Counts and pairs in few dimensions. A branch that lies inside the ball is taken whole."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .collector import PAIRS, Collector, add_pair, add_weight
from .compiling import Place, inner, lean_kernel
from .forks import (
    BRANCHES,
    FORK,
    LABEL,
    LEAF,
    NO_FORK,
    START,
    STOP,
    Forks,
    branches_in_run,
    to_boxes,
    to_far_corners,
    to_rows,
)
from .groups import lanes_between
from .instructions import count_bits, lowest_bit
from .metric import NormTag
from .ordering import MIXED
from .vectors import lanes_at_most, lanes_equal, load, splat

_MOST_LABELS_SUMMED = 256
_WHOLE_LEAF = np.uint64(2**LEAF - 1)


class Sums(NamedTuple):
    """Running sums of the weights, in the tree's order."""

    before: NDArray[np.int64]
    """Per position."""
    by_label: NDArray[np.int64]
    """Per leaf and label. With too many labels, or no use for them, it has no columns."""
    are_ones: bool


def running_sums(forks: Forks, weights: NDArray[np.int64], *, by_label: bool) -> Sums:
    ordered, labels = weights[forks.order.ravel()[: len(weights)]], forks.labels.ravel()[: len(weights)]
    n_labels = int(labels.max()) + 1 if by_label and labels.max() < _MOST_LABELS_SUMMED else 0
    table = np.zeros((len(forks.labels) + 1, n_labels), np.int64)
    if n_labels:
        np.add.at(table.ravel(), (np.arange(len(labels)) // LEAF + 1) * n_labels + labels, ordered)
    return Sums(np.concatenate([[0], ordered.cumsum()]), table.cumsum(axis=0), bool((weights == 1).all()))


@lean_kernel
def search_balls(
    norm: NormTag,
    forks: Forks,
    sums: Sums,
    points: NDArray[Any],
    collector: Collector,
    queries: NDArray[np.int32],
    pending: NDArray[np.uint64],
    bounds: NDArray[Any],
) -> None:
    """Every lane of `bounds` holds the largest measure within the radius."""
    bound, row_bound = load(bounds, 0, 0, BRANCHES), load(bounds, 0, 0, LEAF)
    for place in range(len(queries)):
        query = np.uint64(queries[place])
        point, start, stop = points[query], forks.runs[query, 0], forks.runs[query, 1]
        label, pending[0], n_pending = collector.labels[query], 0, 1
        while n_pending and not collector.stop[0]:
            n_pending -= 1
            fork = pending[np.uint64(n_pending)]
            labels = load(forks.branches, fork, LABEL, BRANCHES)
            lanes = branches_in_run(forks, fork, start, stop) & ~lanes_equal(labels, splat(label, labels))
            lanes &= lanes_at_most(
                to_boxes(norm, forks.boxes, fork, np.uint64(0), np.uint64(BRANCHES), point, bound), bound
            )
            inside = lanes and lanes_at_most(to_far_corners(norm, forks.boxes, fork, point, bound), bound)
            while lanes:
                lane = np.uint64(lowest_bit(lanes))
                lanes &= lanes - np.uint64(1)
                branch, is_inside = forks.branches[fork, lane:], inside >> lane & np.uint64(1)
                is_whole = is_inside and start <= branch[START] and branch[STOP] <= stop
                if is_whole and _count_whole(sums, collector, query, branch):
                    continue
                if branch[FORK] != NO_FORK:
                    pending[np.uint64(n_pending)] = branch[FORK]
                    n_pending += 1
                    continue
                leaf, rows = np.uint64(branch[START] // LEAF), _WHOLE_LEAF
                if not is_inside:
                    rows = lanes_at_most(to_rows(norm, forks.tiles, leaf, point, row_bound), row_bound)
                if rows:
                    rows &= lanes_between(start - branch[START], stop - branch[START])
                    _take_rows(forks, sums, collector, query, leaf, rows)


@inner
def _count_whole(sums: Sums, collector: Collector, query: Place, branch: NDArray[np.int32]) -> bool:
    """False where the running sums cannot tell the branch's counts."""
    if collector.mode == PAIRS:
        return False
    own, has_columns = collector.labels[query], collector.counts.shape[1] > 1
    weight = sums.before[np.uint64(branch[STOP])] - sums.before[np.uint64(branch[START])]
    if branch[LABEL] != MIXED or (own < 0 and not has_columns):
        add_weight(collector, query, branch[LABEL], weight)
        return True
    before, after = sums.by_label[branch[START] // LEAF], sums.by_label[branch[STOP] // LEAF]
    if not len(before):
        return False
    if has_columns:
        for label in range(len(before)):
            collector.counts[query, label] += after[label] - before[label]
    else:
        collector.counts[query, 0] += weight
    if 0 <= own < len(before):
        add_weight(collector, query, own, before[own] - after[own])
    return True


@inner
def _take_rows(forks: Forks, sums: Sums, collector: Collector, query: Place, leaf: Any, lanes: Any) -> None:
    labels = load(forks.labels, leaf, 0, LEAF)
    lanes &= ~lanes_equal(labels, splat(collector.labels[query], labels))
    if collector.mode != PAIRS and sums.are_ones and collector.counts.shape[1] == 1:
        collector.counts[query, 0] += count_bits(lanes)
        return
    while lanes:
        lane = np.uint64(lowest_bit(lanes))
        lanes &= lanes - np.uint64(1)
        position = leaf * np.uint64(LEAF) + lane
        if collector.mode == PAIRS:
            add_pair(collector, query, forks.order[leaf, lane])
        else:
            weight = sums.before[position + np.uint64(1)] - sums.before[position]
            add_weight(collector, query, forks.labels[leaf, lane], weight)
