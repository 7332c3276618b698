"""For each box and rival class, a bound on the rival's odds against the box's own class, whose entry is 0."""

from ..cpu.compiler import lean_kernel
from .layout import Array

_MOST_ODDS = 1e100


@lean_kernel
def update_odds(
    labels: Array, starts: Array, reached: Array, factors: Array, odds: Array, sums: Array
) -> None:
    """Multiply each box's odds by the worst of its leaves.

    `factors` has the exponentials of the scores, and then their inverses.
    """
    for box in range(len(labels)):
        leaves, label, own, total = reached[starts[box] : starts[box + 1]], labels[box], odds[box], 0.0
        line, inverse = factors[0, leaves[0]], factors[1, leaves[0], label]
        for k in range(len(own)):
            worst = line[k] * inverse
            if len(leaves) > 1:
                for leaf in leaves[1:]:
                    worst = max(worst, factors[0, leaf, k] * factors[1, leaf, label])
            own[k] = min(own[k] * worst, _MOST_ODDS)
            total += own[k]
        sums[box] = total


@lean_kernel
def draw_pairs(
    labels: Array,
    counts: Array,
    odds: Array,
    sums: Array,
    slopes: Array,
    floor: float,
    uniform: Array,
    pairs: Array,
) -> int:
    """Draw pairs until `pairs` is full, and count them. A pair's weight is its odds times its box's slope.

    One that is lighter than `floor` is drawn in proportion to its weight, and then weighs that much. So the
    sums of weights have no bias, and the cost of a histogram does not grow with the number of classes.
    """
    n_pairs = 0
    for box in range(len(labels)):
        room, slope = uniform[box] * floor, slopes[box]
        if room >= slope * sums[box]:
            continue
        if n_pairs + odds.shape[1] > len(pairs):
            break
        label, inverse_count = labels[box], 1 / counts[box]
        for rival in range(odds.shape[1]):  # Each is written, and kept without a branch.
            pair, weight = pairs[n_pairs], slope * odds[box, rival]
            pair.box, pair.own, pair.rival, pair.weight = box, label, rival, max(weight, floor)
            pair.unit = floor if weight < floor else weight * inverse_count
            room -= min(weight, floor)
            n_pairs, room = n_pairs + (room < 0), room + floor * (room < 0)
    return n_pairs
