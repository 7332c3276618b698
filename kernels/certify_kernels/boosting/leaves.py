"""The leaves that each box reaches, and the scores of the leaves.

Box i reaches the nodes `reached[starts[i] : starts[i + 1]]`.
"""

from typing import NamedTuple

import numpy as np

from ..cpu.compiler import inner, lean_kernel
from .growing import RIDGE
from .layout import Array

_SWEEPS = 4


@lean_kernel
def route(
    bins: Array, nodes: Array, first: int, counts: Array, ends: Array, queue: Array, reached: Array
) -> int:
    """List the leaves of the boxes from `first` on, count each box's, and return the length of the list.

    The boxes of node i go to `queue[ends[i] : ends[i + 1]]`, which needs no branch that depends on a box. If
    the queue is too short, the result is -1. `reached` is as long.
    """
    for box in range(len(counts)):
        queue[box], counts[box] = box, 0
    ends[0], ends[1], end = 0, len(counts), np.uint64(len(counts))
    for at in range(len(nodes)):
        node, boxes = nodes[at], queue[ends[at] : ends[at + 1]]
        if node.column < 0:
            for box in boxes:
                counts[box] += 1
            continue
        if end + 2 * len(boxes) >= len(queue):
            return -1
        column, cut = bins[node.column, first:], node.cut
        for side in range(2):
            for box in boxes:
                queue[end] = box
                end += np.uint64((column[box, side] > cut) == side)
            ends[node.left + side + 1] = end
    # Each count stands for a place in the list while that is filled.
    length = 0
    for box in range(len(counts)):
        counts[box], length = length, length + counts[box]
    for at in range(len(nodes)):
        for box in queue[ends[at] : ends[at + 1] if nodes[at].column < 0 else 0]:
            reached[counts[box]] = at
            counts[box] += 1
    for box in range(len(counts) - 1, 0, -1):
        counts[box] -= counts[box - 1]
    return length


class Shares(NamedTuple):
    """Some pairs' weights, spread evenly over the leaves that they reach."""

    as_own: Array
    as_rival: Array
    straddling: Array
    """The pairs that reach several leaves."""
    starts: Array
    reached: Array
    moved: Array


def even_shares(pairs: Array, starts: Array, reached: Array, n_nodes: int, n_classes: int) -> Shares:
    """This overwrites `pairs`."""
    as_own, as_rival = np.zeros((2, n_nodes, n_classes))
    n_straddling, n_shares = _spread(pairs, starts, reached, as_own, as_rival)
    return Shares(as_own, as_rival, pairs[:n_straddling], starts, reached, np.zeros(n_shares))


def fit_leaves(parts: list[Shares]) -> Array:
    """Fit the scores when each pair counts only in the worst leaf that it reaches.

    It is coordinate ascent on the dual. A pair's weight starts evenly spread over its leaves, and moves to
    the worst until they are equally bad. Neighbouring leaves that the data cannot tell apart so get one
    score. Noise between them would add up over the trees, since the bound lets none of it cancel.
    """
    as_own, as_rival = sum(part.as_own for part in parts), sum(part.as_rival for part in parts)
    inverses = np.asarray(1 / (as_own + as_rival + RIDGE))
    scores = np.asarray((as_own - as_rival) * inverses)
    for part in parts * _SWEEPS:
        _sweep(part.straddling, part.starts, part.reached, inverses, scores, part.moved)
    return scores


@lean_kernel
def _spread(pairs: Array, starts: Array, reached: Array, as_own: Array, as_rival: Array) -> tuple[int, int]:
    """Add up the even shares. Bring the pairs with several leaves to the front; count them and the leaves."""
    n_straddling = n_shares = 0
    for pair in pairs:
        leaves = reached[starts[pair.box] : starts[pair.box + 1]]
        share = pair.weight / len(leaves)
        for leaf in leaves:
            as_own[leaf, pair.own] += share
            as_rival[leaf, pair.rival] += share
        if len(leaves) > 1:
            pairs[n_straddling] = pair
            n_straddling, n_shares = n_straddling + 1, n_shares + len(leaves)
    return n_straddling, n_shares


@inner
def _shift(scores: Array, inverses: Array, own: int, rival: int, weight: float) -> None:
    """Give one leaf so much more of a pair's weight."""
    scores[own] += weight * inverses[own]
    scores[rival] -= weight * inverses[rival]


@lean_kernel
def _sweep(pairs: Array, starts: Array, reached: Array, inverses: Array, scores: Array, moved: Array) -> None:
    """`moved` has, for each pair and each of its leaves, how far the share is from the even one."""
    first = 0
    for pair in pairs:
        leaves, own, rival = reached[starts[pair.box] : starts[pair.box + 1]], pair.own, pair.rival
        place, most = 0, -np.inf
        for at in range(len(leaves)):
            lead = scores[leaves[at], rival] - scores[leaves[at], own]
            place, most = at if lead > most else place, max(lead, most)
        worst, even = leaves[place], pair.weight / len(leaves)
        for at in range(len(leaves)):
            leaf, share = leaves[at], even + moved[first + at]
            if share <= 0 or at == place:
                continue
            gap = scores[worst, rival] - scores[worst, own] - scores[leaf, rival] + scores[leaf, own]
            slope = (
                inverses[worst, rival] + inverses[worst, own] + inverses[leaf, rival] + inverses[leaf, own]
            )
            step = min(share, max(gap, 0.0) / slope)
            moved[first + at] -= step
            moved[first + place] += step
            _shift(scores[worst], inverses[worst], own, rival, step)
            _shift(scores[leaf], inverses[leaf], own, rival, -step)
        first += len(leaves)
