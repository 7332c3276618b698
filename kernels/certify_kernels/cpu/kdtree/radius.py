"""Counts and pairs within a radius, in the k-d tree.

Each query walks alone, by the distance rule. A count takes a subtree that lies inside the ball in one step,
from prefix sums of the weights. That also works by label, for up to 256 labels.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..collector import PAIRS, Collector, add_pair, add_weight
from ..compiler import Index, inner, lean_kernel
from ..distances import NormTag
from ..groups import lanes_between
from ..simd.instructions import count_bits, lowest_bit
from ..simd.vectors import lanes_at_most, lanes_equal, load, splat
from .ordering import MIXED
from .tree import (
    FANOUT,
    LABEL,
    LEAF,
    NO_NODE,
    NODE,
    START,
    STOP,
    WideTree,
    children_in_group,
    to_boxes,
    to_far_corners,
    to_rows,
)

_MOST_LABELS_SUMMED = 256
_WHOLE_LEAF = np.uint64(2**LEAF - 1)


class PrefixSums(NamedTuple):
    """Prefix sums of the rows' weights, in the tree's order."""

    before: NDArray[np.int64]
    """This is the total weight before each position."""
    by_label: NDArray[np.int64]
    """This is the weight of each label before each leaf. It has no columns if unneeded or too large."""
    are_ones: bool


def prefix_sums(tree: WideTree, weights: NDArray[np.int64], *, by_label: bool) -> PrefixSums:
    ordered, labels = weights[tree.order.ravel()[: len(weights)]], tree.labels.ravel()[: len(weights)]
    n_labels = int(labels.max()) + 1 if by_label and labels.max() < _MOST_LABELS_SUMMED else 0
    table = np.zeros((len(tree.labels) + 1, n_labels), np.int64)
    if n_labels:
        np.add.at(table.ravel(), (np.arange(len(labels)) // LEAF + 1) * n_labels + labels, ordered)
    return PrefixSums(
        np.concatenate([[0], ordered.cumsum()]), table.cumsum(axis=0), bool((weights == 1).all())
    )


@lean_kernel
def search_radius(
    norm: NormTag,
    tree: WideTree,
    sums: PrefixSums,
    points: NDArray[Any],
    collector: Collector,
    queries: NDArray[np.int32],
    pending: NDArray[np.uint64],
    bounds: NDArray[Any],
) -> None:
    """Count or list each query's rows. Every lane of `bounds` is the largest reduced distance that counts."""
    bound, row_bound = load(bounds, 0, 0, FANOUT), load(bounds, 0, 0, LEAF)
    for place in range(len(queries)):
        query = np.uint64(queries[place])
        point, start, stop = points[query], tree.runs[query, 0], tree.runs[query, 1]
        label, pending[0], n_pending = collector.labels[query], 0, 1
        while n_pending and not collector.stop[0]:
            n_pending -= 1
            node = pending[np.uint64(n_pending)]
            labels = load(tree.children, node, LABEL, FANOUT)
            lanes = children_in_group(tree, node, start, stop) & ~lanes_equal(labels, splat(label, labels))
            lanes &= lanes_at_most(
                to_boxes(norm, tree.boxes, node, np.uint64(0), np.uint64(FANOUT), point, bound), bound
            )
            inside = lanes and lanes_at_most(to_far_corners(norm, tree.boxes, node, point, bound), bound)
            while lanes:
                lane = np.uint64(lowest_bit(lanes))
                lanes &= lanes - np.uint64(1)
                child, is_inside = tree.children[node, lane:], inside >> lane & np.uint64(1)
                is_whole = is_inside and start <= child[START] and child[STOP] <= stop
                if is_whole and _count_whole(sums, collector, query, child):
                    continue
                if child[NODE] != NO_NODE:
                    pending[np.uint64(n_pending)] = child[NODE]
                    n_pending += 1
                    continue
                leaf, rows = np.uint64(child[START] // LEAF), _WHOLE_LEAF
                if not is_inside:
                    rows = lanes_at_most(to_rows(norm, tree.tiles, leaf, point, row_bound), row_bound)
                if rows:
                    rows &= lanes_between(start - child[START], stop - child[START])
                    _take_rows(tree, sums, collector, query, leaf, rows)


@inner
def _count_whole(sums: PrefixSums, collector: Collector, query: Index, child: NDArray[np.int32]) -> bool:
    """Count a child that lies inside the ball. Return False if the prefix sums cannot give its counts."""
    if collector.mode == PAIRS:
        return False
    own, has_columns = collector.labels[query], collector.counts.shape[1] > 1
    weight = sums.before[np.uint64(child[STOP])] - sums.before[np.uint64(child[START])]
    if child[LABEL] != MIXED or (own < 0 and not has_columns):
        add_weight(collector, query, child[LABEL], weight)
        return True
    before, after = sums.by_label[child[START] // LEAF], sums.by_label[child[STOP] // LEAF]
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
def _take_rows(
    tree: WideTree, sums: PrefixSums, collector: Collector, query: Index, leaf: Any, lanes: Any
) -> None:
    labels = load(tree.labels, leaf, 0, LEAF)
    lanes &= ~lanes_equal(labels, splat(collector.labels[query], labels))
    if collector.mode != PAIRS and sums.are_ones and collector.counts.shape[1] == 1:
        collector.counts[query, 0] += count_bits(lanes)
        return
    while lanes:
        lane = np.uint64(lowest_bit(lanes))
        lanes &= lanes - np.uint64(1)
        position = leaf * np.uint64(LEAF) + lane
        if collector.mode == PAIRS:
            add_pair(collector, query, tree.order[leaf, lane])
        else:
            weight = sums.before[position + np.uint64(1)] - sums.before[position]
            add_weight(collector, query, tree.labels[leaf, lane], weight)
