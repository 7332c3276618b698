"""One level of a tree. A box that straddles a split goes to both children.

A tree fits, for each class, +1 to the pairs that have it as their own and -1 to those that have it as their
rival, by weighted least squares (Friedman, Hastie and Tibshirani's Gentle AdaBoost). The gain of a split
counts each straddling box on the side that is worse for it, as in Andriushchenko and Hein, "Provably robust
boosted decision stumps and trees against adversarial attacks".

The pairs of node i are `pairs[starts[i] : starts[i + 1]]`. In its slot j it tries the column
`order[offsets[i] + j]`.
"""

import numpy as np

from ..cpu.compiler import inner, lean_kernel
from .layout import N_BINS, Array

RIDGE = 1.0
"""The weight that pulls each leaf towards 0."""

# The lines of a histogram: pairs by their own class and their rival, at their least and their greatest bin.
_OWN_LOW, _RIVAL_LOW, _OWN_HIGH, _RIVAL_HIGH = range(4)
_LEFT, _TOTAL = N_BINS, N_BINS + 1
"""After the bins come the sum of those left of a cut, and the sum of all."""


def scratch_for_splits(n_classes: int) -> tuple[Array, Array, Array]:
    """Make the last arguments of `best_splits`. Two classes mirror each other, so only one is counted."""
    width = 1 if n_classes <= 2 else n_classes
    return np.zeros((N_BINS + 2, width, 4)), np.zeros(N_BINS, np.uint8), np.zeros(width, np.uint16)


@inner
def _gain(left: Array, own: float, rival: float) -> float:
    """Find what a class gains, given the histogram's sum up to a cut. Either side may score higher."""
    left_higher = left[_OWN_HIGH] * rival - left[_RIVAL_LOW] * own
    right_higher = left[_RIVAL_HIGH] * own - left[_OWN_LOW] * rival
    if_left, if_right = left[_OWN_HIGH] + left[_RIVAL_LOW], left[_RIVAL_HIGH] + left[_OWN_LOW]
    weight: float = if_left if left_higher > right_higher else if_right
    contrast: float = max(left_higher, right_higher, 0.0)
    return 4 * contrast * contrast / ((weight + RIDGE) * (own + rival - weight + RIDGE) * (own + rival))


@inner
def _fill(column: Array, pairs: Array, histogram: Array, is_used: Array) -> None:
    if histogram.shape[1] == 1:
        for pair in pairs:
            low, high, line, weight = column[pair.box, 0], column[pair.box, 1], pair.own, pair.weight
            histogram[low, 0, line] += weight
            histogram[high, 0, line + np.uint16(_OWN_HIGH)] += weight
            is_used[low] = is_used[high] = 1
        return
    for pair in pairs:
        low, high = column[pair.box, 0], column[pair.box, 1]
        own, rival, weight = pair.own, pair.rival, pair.weight
        histogram[low, own, _OWN_LOW] += weight
        histogram[low, rival, _RIVAL_LOW] += weight
        histogram[high, own, _OWN_HIGH] += weight
        histogram[high, rival, _RIVAL_HIGH] += weight
        is_used[low] = is_used[high] = 1


@inner
def _best_cut(histogram: Array, is_used: Array, classes: Array) -> tuple[float, int]:
    """Find the best gain and its cut, and empty the bins of these classes."""
    best, cut, previous = 0.0, 0, 0
    for at in range(N_BINS):
        if not is_used[at]:
            continue
        gain = 0.0
        for k in classes:
            left, total, cell = histogram[_LEFT, k], histogram[_TOTAL, k], histogram[at, k]
            gain += _gain(left, total[_OWN_LOW], total[_RIVAL_LOW])
            for line in range(4):
                left[line], cell[line] = left[line] + cell[line], 0
        if gain > best:  # The middle of the empty bins leaves most room for new rows.
            best, cut = gain, (previous + at - 1) // 2
        is_used[at], previous = 0, at
    for k in classes:
        for line in range(4):
            histogram[_LEFT, k, line] = 0
    return best, cut


@lean_kernel
def best_splits(
    bins: Array,
    pairs: Array,
    starts: Array,
    order: Array,
    offsets: Array,
    gains: Array,
    cuts: Array,
    first_slot: int,
    end_slot: int,
    histogram: Array,
    is_used: Array,
    classes: Array,
) -> None:
    """Write the best cut and its gain for these slots of every node. `gains` must hold zeros."""
    totals, is_binary = histogram[_TOTAL], len(classes) == 1
    for node in range(len(starts) - 1):
        members = pairs[starts[node] : starts[node + 1]]
        for pair in members:
            if is_binary:
                totals[0, pair.own] += pair.weight
            else:
                totals[pair.own, _OWN_LOW] += pair.weight
                totals[pair.rival, _RIVAL_LOW] += pair.weight
        n_present, is_contested = 0, False
        for k in range(len(classes)):
            classes[n_present] = k
            n_present += totals[k, _OWN_LOW] + totals[k, _RIVAL_LOW] > 0
            is_contested |= totals[k, _OWN_LOW] * totals[k, _RIVAL_LOW] > 0
        for slot in range(first_slot, end_slot if is_contested else 0):
            _fill(bins[order[offsets[node] + slot]], members, histogram, is_used)
            gain, cuts[node, slot] = _best_cut(histogram, is_used, classes[:n_present])
            gains[node, slot] = gain * (1 + is_binary)
        for k in range(len(classes)):
            totals[k, _OWN_LOW] = totals[k, _RIVAL_LOW] = 0


@lean_kernel
def divide(
    bins: Array,
    pairs: Array,
    starts: Array,
    order: Array,
    offsets: Array,
    gains: Array,
    cuts: Array,
    significance: float,
    nodes: Array,
    first_child: int,
    next_pairs: Array,
    next_starts: Array,
) -> int:
    """Split the nodes whose best gain is significant, hand their pairs on, and count the children.

    `significance` is in units of what pure noise gains on average, for one class and one cut. `next_pairs`
    needs room for each pair twice, and for one more.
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
        if gain * weight <= significance * variance:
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
