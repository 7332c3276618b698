"""The parts of the trees that a box reaches, and the most that a rival can gain in them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiler import inner
from .boxes import goes_right, open_sides
from .layout import Forest, Integers, Queries, Scratch

_COARSE = 2.0**20


@inner
def gather(
    forest: Forest, queries: Queries, row: int, box: Integers, scratch: Scratch, first: int, room: int
) -> int:
    """Copy the nodes that the box reaches, from `first` on with the roots. Return their end, or -1 if full.

    All trees are descended together, with no jump that depends on a test, so that the processor can
    overlap them.
    """
    nodes, here, below = scratch.nodes, scratch.levels[0], scratch.levels[1]
    n_here = len(forest.roots)
    top = first + n_here
    for tree in range(n_here):
        here[tree, 0], here[tree, 1] = first + tree, forest.roots[tree]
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
def _gain(forest: Forest, leaf: int, first: int, label: int, rival: int) -> int:
    won, lost = _score(forest, leaf, rival - first), _score(forest, leaf, label - first)
    is_coarse = np.floor(won * _COARSE) == won * _COARSE and np.floor(lost * _COARSE) == lost * _COARSE
    gain = int(np.ceil(won * forest.units)) - int(np.floor(lost * forest.units))
    return gain if is_coarse else gain + forest.leaf_doubt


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
def weigh(forest: Forest, scratch: Scratch, first: int, end: int, label: int, rival: int, merge: bool) -> int:
    """Give the gathered nodes their gains for one rival, and return the bound on their box."""
    for at in range(end - 1, first - 1, -1):
        node = scratch.nodes[at]
        if node["variable"] >= 0:
            _sum_up(scratch.nodes, at, merge)
            continue
        node["best"], node["uses"] = _gain(forest, node["child"], node["cut"], label, rival), 0
    bound = forest.head_start[label, rival]
    for root in range(first, first + len(forest.roots)):
        bound += scratch.nodes[root]["best"]
    return int(bound)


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
            right = goes_right(forest, point[node["variable"]], node["cut"], node["members"])
            node = nodes[node["child"] + right]
        total += node["best"]
    return total


@inner
def least_gain(forest: Forest, scratch: Scratch, target: int) -> tuple[int, int]:
    """Find the target's least gain over any class at the scratch's point, and that class."""
    leaves, least, leader = scratch.levels[0], 2**62, -1
    for tree in range(len(forest.roots)):
        at = forest.roots[tree]
        while forest.splits[at]["variable"] >= 0:
            split = forest.splits[at]
            right = goes_right(forest, scratch.point[split["variable"]], split["cut"], split["members"])
            at = split["right"] if right else split["left"]
        leaves[tree, 0], leaves[tree, 1] = at, forest.splits[at]["cut"]
    for label in range(len(forest.head_start)):
        gain = forest.head_start[label, target]
        for tree in range(len(forest.roots)):
            gain += _gain(forest, leaves[tree, 0], leaves[tree, 1], label, target)
        if label != target and gain < least:
            least, leader = gain, label
    return least, leader


@inner
def undo_needless_changes(forest: Forest, scratch: Scratch, enough: int) -> None:
    """Put each variable of the point back to the row's own cell, if the gain is still enough."""
    point = scratch.point
    for variable in range(len(point)):
        cell = point[variable]
        if cell != scratch.home[variable]:
            point[variable] = scratch.home[variable]
            if gain_at(forest, scratch.nodes, point) < enough:
                point[variable] = cell
