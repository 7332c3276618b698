"""A bound on the gain in a box when only so many more variables may leave the row's own cell.

A tree's base is its best leaf that needs no further change. A better leaf needs a set of changes, and each
of those gets a credit, so that the set's credits cover the leaf's lead over the base. At any point the tree
then gains at most its base and the credits of the changes that are made. So the forest gains at most the sum
of the bases and of the largest total credits, one for each change that is left.

A fall and a rise have credits of their own, since no point makes both.
"""

from typing import Any

from ..cpu.compiler import inner
from .boxes import GONE, HOME, STATES, goes_right
from .layout import Forest, Integers, Scratch

NO_GAIN = -(2**62)
_TOTAL, _CREDIT, _TREE, _NODE = range(4)


@inner
def _has_states(forest: Forest, box: Integers, variable: int) -> bool:
    return bool(forest.is_category[variable] or box[variable, STATES] != 0)


@inner
def _credit_tree(forest: Forest, scratch: Scratch, box: Integers, root: int) -> tuple[int, int]:
    """Add one tree's credits to the totals. Return its base, and the number of nodes that were visited."""
    nodes, credits, stack, changes = scratch.nodes, scratch.credits, scratch.levels[0], scratch.levels[1]
    base, n_visited = NO_GAIN, 0
    for turn in range(2):
        most, height = turn * box[-1, HOME], 1
        stack[0, 0], stack[0, 1], changes[0, 0] = root, 0, -1
        while height:
            # The second field of `changes` lists those on the way to the node.
            height -= 1
            at, n_changes, covered = int(stack[height, 0]), int(stack[height, 1]), base
            if changes[height, 0] >= 0:
                changes[n_changes - 1, 1] = changes[height, 0]
            for place in range(n_changes):
                covered += credits[changes[place, 1], _CREDIT]
            while nodes[at]["uses"] and nodes[at]["best"] > covered:
                node, n_visited = nodes[at], n_visited + 1
                variable, change, right = node["variable"], -1, False
                if box[variable, HOME] != GONE:
                    right = goes_right(forest, box[variable, HOME], node["cut"], node["members"])
                    change = 2 * variable + int(not right and not _has_states(forest, box, variable))
                    for place in range(n_changes):
                        if changes[place, 1] >> 1 == variable:
                            change = -1
                if change < 0 or n_changes < most:
                    stack[height, 0], stack[height, 1] = (
                        node["child"] + (not right),
                        n_changes + (change >= 0),
                    )
                    changes[height, 0] = change
                    height += 1
                    if change >= 0 and credits[change, _TREE] != root:
                        credits[change, _CREDIT], credits[change, _TREE], credits[change, _NODE] = 0, root, at
                at = node["child"] + right
            lead = nodes[at]["best"] - covered
            if lead > 0 and n_changes == 0:
                base += lead
            elif lead > 0:
                for place in range(n_changes):
                    credits[changes[place, 1], _CREDIT] += lead // n_changes + 1
                    credits[changes[place, 1], _TOTAL] += lead // n_changes + 1
    return base, n_visited


@inner
def bound_by_changes(
    forest: Forest, scratch: Scratch, frame: Any, box: Integers
) -> tuple[int, int, int, int]:
    """Return the sum of the bases, a bound that is exact only in its sign, a change, and the work done.

    The change is that with the most credit, or -1 if all that have any can be made together.
    """
    credits, bases, work = scratch.credits, frame["settled"], len(box)
    for change in range(len(credits)):
        credits[change, _TOTAL], credits[change, _TREE] = 0, -1
    for root in range(frame["first"], frame["first"] + frame["count"]):
        base, n_visited = _credit_tree(forest, scratch, box, root)
        bases, work = bases + base, work + n_visited
    bound, first = bases, -1
    for rank in range(box[-1, HOME] + 1):
        best = 0
        for change in range(len(credits)):
            if credits[change, _TOTAL] > credits[best, _TOTAL]:
                best = change
        if credits[best, _TOTAL] == 0:
            return bases, bound, -1, work
        if rank == 0:
            first = best
        if rank < box[-1, HOME] and bound < 0:  # Adding more could overflow.
            bound += credits[best, _TOTAL]
        credits[best, _TOTAL] = credits[best ^ 1, _TOTAL] = 0
    return bases, bound, first, work


@inner
def cut_for_change(forest: Forest, scratch: Scratch, box: Integers, change: int) -> tuple[int, int, int]:
    """Return a test that has this change on one side. Among ordered cells it cuts beside the row's own."""
    variable, node = change >> 1, scratch.nodes[scratch.credits[change, _NODE]]
    cut = node["cut"] if _has_states(forest, box, variable) else box[variable, HOME] - 1 + (change & 1)
    return variable, cut, node["members"]
