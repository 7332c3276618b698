"""For each box and rival class, a bound on the rival's odds against the box's own class, whose entry is 0."""

import numpy as np

from ..cpu.compiler import kernel, lean_kernel
from .layout import Array

_MOST_ODDS = 1e100


@kernel
def update_odds(
    labels: Array,
    starts: Array,
    reached: Array,
    factors: Array,
    odds: Array,
    sums: Array,
    first: int,
    end: int,
) -> None:
    """Multiply these boxes' odds by the worst of their leaves. `factors` are exp of the scores."""
    worst = np.zeros(odds.shape[1])
    for box in range(first, end):
        for leaf in reached[starts[box] : starts[box + 1]]:
            inverse = 1 / factors[leaf, labels[box]]
            for k in range(len(worst)):
                worst[k] = max(worst[k], factors[leaf, k] * inverse)
        total, own = 0.0, odds[box]
        for k in range(len(worst)):
            own[k], worst[k] = min(own[k] * worst[k], _MOST_ODDS), 0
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
        room = uniform[box] * floor
        if room >= slopes[box] * sums[box]:
            continue
        for rival in range(odds.shape[1]):
            weight = slopes[box] * odds[box, rival]
            room -= min(weight, floor)
            if room < 0 and n_pairs < len(pairs):
                pair, room, n_pairs = pairs[n_pairs], room + floor, n_pairs + 1
                pair.box, pair.own, pair.rival, pair.weight = box, labels[box], rival, max(weight, floor)
                pair.unit = floor if weight < floor else weight / counts[box]
    return n_pairs
