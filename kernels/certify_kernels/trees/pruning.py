"""The parts of the trees that a box reaches, and the most that a rival can gain in them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiler import inner
from .boxes import has_state, open_sides
from .layout import Forest, Integers, Queries, Scratch

_COARSE = 2.0**20


@inner
def gather(forest: Forest, queries: Queries, row: int, box: Integers, scratch: Scratch, room: int) -> int:
    """Copy the nodes that the box reaches, the roots first. Return their number, or -1 if they do not fit.

    All trees are descended together, with no jump that depends on a test, so that the processor can
    overlap them.
    """
    nodes, here, below = scratch.nodes, scratch.levels[0], scratch.levels[1]
    top = n_here = len(forest.roots)
    for tree in range(top):
        here[tree, 0], here[tree, 1] = tree, forest.roots[tree]
    while n_here:
        if top + 2 * n_here > room:
            return -1
        n_below = 0
        for item in range(n_here):
            slot, source = here[item, 0], here[item, 1]
            node, split = nodes[np.uint32(slot)], forest.splits[np.uint32(source)]
            variable, cut, members = split["variable"], split["cut"], split["members"]
            left, right = open_sides(forest, queries, row, box, variable, cut, members)
            both = int(left & right)
            node["variable"], node["cut"], node["members"] = variable, cut, members
            node["child"] = source + both * (top - source)
            slot += both * (top - slot)
            below[np.uint32(n_below), 0], below[np.uint32(n_below), 1] = slot, split["left"]
            n_below += left
            below[np.uint32(n_below), 0], below[np.uint32(n_below), 1] = slot + both, split["right"]
            n_below += right
            top += 2 * both
        here, below, n_here = below, here, n_below
    return top


@inner
def _score(forest: Forest, leaf: int, position: int) -> float:
    return float(forest.scores[leaf, position]) if 0 <= position < forest.scores.shape[1] else 0.0


@inner
def _sum_up(nodes: NDArray[Any], at: int, merge: bool) -> None:
    """Set a node's `best` and `uses` from its children. With `merge`, two equal leaves count as one."""
    node = nodes[at]
    left, right = nodes[node["child"]], nodes[node["child"] + 1]
    uses = left["uses"] | right["uses"]
    node["best"] = max(left["best"], right["best"])
    is_flat = merge and uses == 0 and left["best"] == right["best"]
    node["uses"] = 0 if is_flat else uses | 1 << (node["variable"] & 63)


@inner
def weigh(forest: Forest, scratch: Scratch, n_nodes: int, label: int, rival: int, merge: bool) -> None:
    """Give the gathered nodes their gains for one rival."""
    for at in range(n_nodes - 1, -1, -1):
        node = scratch.nodes[at]
        if node["variable"] >= 0:
            _sum_up(scratch.nodes, at, merge)
            continue
        first = node["cut"]
        won, lost = _score(forest, node["child"], rival - first), _score(forest, node["child"], label - first)
        is_coarse = np.floor(won * _COARSE) == won * _COARSE and np.floor(lost * _COARSE) == lost * _COARSE
        gain = int(np.ceil(won * forest.units)) - int(np.floor(lost * forest.units))
        node["best"], node["uses"] = gain if is_coarse else gain + forest.leaf_doubt, 0


@inner
def restrict(
    forest: Forest,
    queries: Queries,
    row: int,
    box: Integers,
    nodes: NDArray[Any],
    frame: Any,
    changed: int,
    merge: bool,
) -> None:
    """Cut a frame's trees down to a smaller box, in place of the frame and above its top.

    A subtree that tests no changed variable is shared, not copied. The caller has made sure of the room.
    """
    first = top = at = frame["top"]
    for root in range(frame["first"], frame["first"] + frame["count"]):
        if nodes[root]["uses"]:
            nodes[top] = nodes[root]
            top += 1
        else:
            frame["settled"] += nodes[root]["best"]
    count = top - first
    while at < top:
        node = nodes[at]
        while node["uses"] & changed:
            child = node["child"]
            left, right = open_sides(
                forest, queries, row, box, node["variable"], node["cut"], node["members"]
            )
            if left and right:
                nodes[top], nodes[top + 1], node["child"] = nodes[child], nodes[child + 1], top
                top += 2
                break
            nodes[at] = nodes[child + right]
        at += 1
    bound = frame["settled"]
    for at in range(top - 1, first - 1, -1):
        if nodes[at]["uses"] and nodes[at]["child"] >= first:
            _sum_up(nodes, at, merge)
        if at < first + count:
            bound += nodes[at]["best"]
    frame["first"], frame["count"], frame["top"], frame["bound"] = first, count, top, bound


@inner
def gain_at(forest: Forest, nodes: NDArray[Any], point: Integers) -> int:
    """Add up the gains of the gathered trees at one point."""
    total = 0
    for tree in range(len(forest.roots)):
        node = nodes[tree]
        while node["uses"]:
            cell = point[node["variable"]]
            left = (
                cell <= node["cut"] if cell >= 0 else has_state(forest.members, node["members"], 0, -1 - cell)
            )
            node = nodes[node["child"] + (not left)]
        total += node["best"]
    return total
