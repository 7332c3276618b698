"""The nodes of a box whose whole path the attacker can afford."""

from typing import Any

from numpy.typing import NDArray

from ...cpu.compiler import inner
from ..boxes import PAID, PURSE, open_sides, price_of
from ..layout import Forest, Integers, Queries


@inner
def _start(forest: Forest, tree: int, label: int, rival: int) -> int:
    """Return a tree's root or, if it adds to neither class, any of its leaves."""
    leaf = forest.roots[tree]
    while forest.splits[leaf]["variable"] >= 0:
        leaf = forest.splits[leaf]["left"]
    first, count = forest.splits[leaf]["cut"], forest.scores.shape[1]
    return int(forest.roots[tree] if 0 <= label - first < count or 0 <= rival - first < count else leaf)


@inner
def _paid_on_path(paths: NDArray[Any], at: int, box: Integers, variable: int) -> int:
    while at >= 0:
        if paths[at]["variable"] == variable:
            return int(paths[at]["paid"])
        at = paths[at]["before"]
    return int(box[variable, PAID])


@inner
def gather_affordable(
    forest: Forest,
    queries: Queries,
    row: int,
    box: Integers,
    nodes: NDArray[Any],
    paths: NDArray[Any],
    label: int,
    rival: int,
) -> int:
    """Copy the nodes, with the roots first. Return their number, or -1 if there is no room."""
    at, top = 0, len(forest.roots)
    if top > len(paths):
        return -1
    for tree in range(top):
        path = paths[tree]
        path["source"], path["total"] = _start(forest, tree, label, rival), box[-1, PAID]
        path["before"] = path["variable"] = -1
    while at < top:
        node, path = nodes[at], paths[at]
        split = forest.splits[path["source"]]
        variable, cut = split["variable"], split["cut"]
        node["variable"], node["cut"], node["members"] = variable, cut, split["members"]
        if variable < 0:
            node["child"] = path["source"]
            at += 1
            continue
        left, right = open_sides(forest, queries, row, box, variable, cut, split["members"])
        away, price, more = False, 0, 0
        if left and right and queries.prices[variable, 0] > 0:
            away = queries.rows[row, variable] <= forest.edges[forest.first_cell[variable] + cut]
            price = price_of(forest, queries, row, variable, cut, away)
            more = price - _paid_on_path(paths, at, box, variable)
            if path["total"] + more > PURSE:
                left, right = away, not away
        if not (left and right):
            path["source"] = split["right"] if right else split["left"]
            continue
        if top + 2 > len(paths):
            return -1
        paths[top] = paths[top + 1] = path
        paths[top]["source"], paths[top + 1]["source"] = split["left"], split["right"]
        if more > 0:
            paying = paths[top + away]
            paying["before"], paying["variable"], paying["paid"] = at, variable, price
            paying["total"] += more
        node["child"], top, at = top, top + 2, at + 1
    return top
