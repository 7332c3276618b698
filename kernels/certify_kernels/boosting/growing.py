"""One level of a tree. A box that straddles a split goes to both children.

A tree fits, for each class, +1 to the pairs that have it as their own and -1 to those that have it as their
rival, by weighted least squares (Friedman, Hastie and Tibshirani's Gentle AdaBoost). The gain of a split
counts each straddling box on the side that is worse for it, as in Andriushchenko and Hein, "Provably robust
boosted decision stumps and trees against adversarial attacks".

The pairs of node i are `pairs[starts[i] : starts[i + 1]]`. In its slot j it tries the column
`order[offsets[i] + j]`.
"""

import numpy as np

from ..cpu.compiler import Index, inner, kernel, lean_kernel
from .layout import N_BINS, Array

RIDGE = 1.0
"""The weight that pulls each leaf towards 0."""
_SIGNIFICANCE = 4.0
"""A split must gain this many times what pure noise gains on average, for one class and one cut."""

# The lines of a histogram: pairs by their own class and their rival, at their least and their greatest bin.
_OWN_LOW, _RIVAL_LOW, _OWN_HIGH, _RIVAL_HIGH = range(4)


@inner
def _gain(left: Array, totals: Array, k: Index) -> float:
    """Find what a class gains, given the histogram's sum up to a cut. Either side may score higher."""
    own, rival = totals[0, k], totals[1, k]
    left_higher = left[_OWN_HIGH, k] * rival - left[_RIVAL_LOW, k] * own
    right_higher = left[_RIVAL_HIGH, k] * own - left[_OWN_LOW, k] * rival
    if left_higher > right_higher:
        contrast, weight = left_higher, left[_OWN_HIGH, k] + left[_RIVAL_LOW, k]
    else:
        contrast, weight = right_higher, left[_RIVAL_HIGH, k] + left[_OWN_LOW, k]
    contrast, whole = max(contrast, 0.0), own + rival
    return 4 * contrast * contrast / ((weight + RIDGE) * (whole - weight + RIDGE) * whole)  # type: ignore[no-any-return]


@kernel
def best_splits(
    bins: Array,
    pairs: Array,
    starts: Array,
    order: Array,
    offsets: Array,
    n_classes: int,
    gains: Array,
    cuts: Array,
    first_slot: int,
    end_slot: int,
) -> None:
    """Write the best cut and its gain for these slots of every node. `gains` must hold zeros."""
    histogram, is_used = np.zeros((N_BINS, 4, n_classes)), np.zeros(N_BINS, np.uint8)
    left, totals = np.zeros((4, n_classes)), np.zeros((2, n_classes))
    flat, classes = histogram.reshape(N_BINS, 4 * n_classes), np.zeros(n_classes, np.uint16)
    for node in range(len(starts) - 1):
        members = pairs[starts[node] : starts[node + 1]]
        for k in range(n_classes):
            totals[0, k] = totals[1, k] = 0
        for pair in members:
            totals[0, pair.own] += pair.weight
            totals[1, pair.rival] += pair.weight
        n_contested = 0
        for k in range(n_classes):
            classes[n_contested] = k
            n_contested += totals[0, k] > 0 and totals[1, k] > 0
        for slot in range(first_slot, end_slot if n_contested else 0):
            column = bins[order[offsets[node] + slot]]
            for pair in members:
                low, high = column[pair.box, 0], column[pair.box, 1]
                own, rival, weight = pair.own, pair.rival, pair.weight
                histogram[low, _OWN_LOW, own] += weight
                histogram[low, _RIVAL_LOW, rival] += weight
                histogram[high, _OWN_HIGH, own] += weight
                histogram[high, _RIVAL_HIGH, rival] += weight
                is_used[low] = is_used[high] = 1
            best, cut, previous = 0.0, 0, -1
            for at in range(N_BINS):
                if not is_used[at]:
                    continue
                gain = 0.0
                for k in classes[:n_contested]:
                    gain += _gain(left, totals, k) if previous >= 0 else 0.0
                    for line in range(4):
                        left[line, k] = histogram[at, line, k] + (left[line, k] if previous >= 0 else 0.0)
                if gain > best:  # The middle of the empty bins leaves most room for new rows.
                    best, cut = gain, (previous + at - 1) // 2
                for cell in range(4 * n_classes):
                    flat[at, cell] = 0
                is_used[at], previous = 0, at
            gains[node, slot], cuts[node, slot] = best, cut


@lean_kernel
def divide(
    bins: Array,
    pairs: Array,
    starts: Array,
    order: Array,
    offsets: Array,
    gains: Array,
    cuts: Array,
    nodes: Array,
    first_child: int,
    next_pairs: Array,
    next_starts: Array,
) -> int:
    """Split the nodes whose best gain is significant, hand their pairs on, and count the children.

    `next_pairs` needs room for each pair twice, and for one more.
    """
    n_children = n_pairs = next_starts[0] = 0
    for at in range(len(nodes)):
        node, members = nodes[at], pairs[starts[at] : starts[at + 1]]
        weight, variance, gain, best = 0.0, 0.0, 0.0, 0
        for pair in members:
            weight += pair.weight
            variance += pair.weight * pair.unit
        for slot in range(gains.shape[1]):
            if gains[at, slot] > gain:
                gain, best = gains[at, slot], slot
        node.column, node.cut, node.left, node.gain, node.weight = -1, 0, -1, 0, weight
        if gain * weight <= _SIGNIFICANCE * variance:
            continue
        node.column, node.cut, node.gain = order[offsets[at] + best], cuts[at, best], gain
        node.left, column, cut = first_child + n_children, bins[node.column], node.cut
        for side in range(2):
            for pair in members:
                next_pairs[n_pairs] = pair
                n_pairs += (column[pair.box, side] > cut) == side
            n_children += 1
            next_starts[n_children] = n_pairs
    return n_children
