"""The leaves that each box reaches, and the scores of the leaves.

Box i reaches the nodes `reached[starts[i] : starts[i + 1]]`.
"""

import numpy as np

from ..cpu.compiler import kernel, lean_kernel
from .growing import RIDGE
from .layout import Array

_SWEEPS = 4


@lean_kernel
def route(bins: Array, nodes: Array, first: int, counts: Array, reached: Array, stack: Array) -> int:
    """List and count the leaves of the boxes from `first` on, while there is room. Count the boxes done."""
    n_listed = 0
    for done in range(len(counts)):
        if n_listed + len(nodes) > len(reached):
            return done
        box, at, top, before = np.uint64(first + done), 0, 0, n_listed
        while top >= 0:
            node = nodes[np.uint64(at)]
            if node.column < 0:
                reached[n_listed] = at
                n_listed, top = n_listed + 1, top - 1
                at = stack[top]
            else:
                column = np.uint64(node.column)
                is_right = bins[column, box, 0] > node.cut
                stack[top] = node.left + 1
                top += (bins[column, box, 1] > node.cut) != is_right
                at = node.left + is_right
        counts[done] = n_listed - before
    return len(counts)


@kernel
def fit_leaves(pairs: Array, starts: Array, reached: Array, scores: Array) -> None:
    """Fit the scores, which must hold zeros, when each pair counts only in the worst leaf that it reaches.

    This is coordinate ascent on the dual. A pair's weight starts evenly spread over its leaves, and moves to
    the worst until they are equally bad. Neighbouring leaves that the data cannot tell apart so get one
    score. Noise between them would add up over the trees, since the bound lets none of it cancel.
    """
    softness, n_shares = np.zeros(scores.shape), 0
    for pair in pairs:
        leaves = reached[starts[pair.box] : starts[pair.box + 1]]
        share = pair.weight / len(leaves)
        for leaf in leaves:
            scores[leaf, pair.own] += share
            scores[leaf, pair.rival] -= share
            softness[leaf, pair.own] += share
            softness[leaf, pair.rival] += share
        n_shares += len(leaves) if len(leaves) > 1 else 0
    for node in range(len(scores)):
        for k in range(scores.shape[1]):
            softness[node, k] = 1 / (softness[node, k] + RIDGE)
            scores[node, k] *= softness[node, k]
    moved = np.zeros(n_shares)
    for _ in range(_SWEEPS if n_shares else 0):
        first = 0
        for pair in pairs:
            leaves, own, rival = reached[starts[pair.box] : starts[pair.box + 1]], pair.own, pair.rival
            if len(leaves) == 1:
                continue
            place, lead = 0, -np.inf
            for at in range(len(leaves)):
                if scores[leaves[at], rival] - scores[leaves[at], own] > lead:
                    place, lead = at, scores[leaves[at], rival] - scores[leaves[at], own]
            worst, even = leaves[place], pair.weight / len(leaves)
            for at in range(len(leaves)):
                leaf, share = leaves[at], even + moved[first + at]
                gap = scores[worst, rival] - scores[worst, own] - scores[leaf, rival] + scores[leaf, own]
                if share > 0 and gap > 0 and at != place:
                    slope = softness[worst, rival] + softness[worst, own] + softness[leaf, rival]
                    step = min(share, gap / (slope + softness[leaf, own]))
                    moved[first + at] -= step
                    moved[first + place] += step
                    scores[worst, own] += step * softness[worst, own]
                    scores[worst, rival] -= step * softness[worst, rival]
                    scores[leaf, own] -= step * softness[leaf, own]
                    scores[leaf, rival] += step * softness[leaf, rival]
            first += len(leaves)
