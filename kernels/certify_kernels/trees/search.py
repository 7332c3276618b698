"""The search itself: depth first, into the half with the higher bound.

A box's bound is the sum of each tree's best leaf within it. The halves of a box cover it, and one is dropped
only when its bound is below 0, so the choice of where to cut affects the time alone.

A target must beat every class, so a box may be dropped by its bound against any one. Each box is weighed
against one class, and against another once that is seen to lead.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiler import inner, lean_kernel
from .boxes import (
    GONE,
    HOME,
    PAID,
    WELL_WITHIN,
    copy_box,
    goes_right,
    narrow,
    nearest_point,
    open_box,
    open_sides,
    write_values,
)
from .changes import NO_GAIN, bound_by_changes, cut_for_change
from .layout import Floats, Forest, Integers, Outcome, Queries, Scratch
from .pruning import gather, least_gain, restrict, undo_needless_changes, weigh
from .regrets import TOTAL, add_regret, choose_test, clear_regrets

_ROOT_WEIGHT = 2.0**53
"""Tests near a root count a little, since cutting there shrinks the tree."""


@inner
def _descend(
    forest: Forest, queries: Queries, row: int, scratch: Scratch, frame: Any, trial: Integers
) -> int:
    """Let each tree in turn narrow the trial box to its best reachable leaf, and return the total gain.

    What each variable's tests made the trees give up is recorded in `regrets`.
    """
    nodes, regrets, total = scratch.nodes, scratch.regrets, frame["settled"]
    clear_regrets(regrets)
    for root in range(frame["first"], frame["first"] + frame["count"]):
        at, weight = root, _ROOT_WEIGHT / len(forest.roots)
        while nodes[at]["uses"]:
            node = nodes[at]
            variable, cut, child = node["variable"], node["cut"], node["child"]
            lead = nodes[child + 1]["best"] - nodes[child]["best"]
            left, right = open_sides(forest, queries, row, trial, variable, cut, node["members"])
            if left and right:
                right = lead > 0 or (lead == 0 and scratch.home[variable] > cut)
                narrow(forest, queries, row, trial, variable, cut, node["members"], right)
            add_regret(regrets, variable, cut, at, weight + max(-lead if right else lead, 0))
            weight *= 0.75
            at = child + right
        total += nodes[at]["best"]
    return int(total)


@inner
def _choose_among_changes(
    forest: Forest, scratch: Scratch, frame: Any, box: Integers, test: tuple[int, int, int]
) -> tuple[tuple[int, int, int], bool, int]:
    """Choose where to cut when few changes are left. The variable is -1 if they cannot gain enough.

    Also return whether the cut decides on a change, and the work done.
    """
    bases, bound, change, work = bound_by_changes(forest, scratch, frame, box)
    if bound < 0:
        return (-1, 0, 0), False, work
    if change < 0:
        return test, False, work
    if bases >= 0:  # No choice of further changes can bring the bound below 0.
        for variable in range(len(scratch.regrets)):
            if box[variable, HOME] != GONE:
                scratch.regrets[variable, TOTAL] = 0
        test = choose_test(scratch, box)
        if test[0] >= 0:
            return test, False, work
    return cut_for_change(forest, scratch, box, change), True, work


@inner
def _branch(
    forest: Forest,
    queries: Queries,
    row: int,
    scratch: Scratch,
    depth: int,
    test: tuple[int, int, int],
    is_change: bool,
    merge: bool,
) -> tuple[int, int]:
    """Replace the top frame by its halves, the better on top. Return the depth and the count of new nodes.

    If the test decides on a change, the half that makes it counts as the better.
    """
    frames, boxes, whole = scratch.frames, scratch.boxes, scratch.boxes[-2]
    parent, bottom = frames[-1], depth
    variable, cut, members = test
    top = parent["top"]
    sides = open_sides(forest, queries, row, whole, variable, cut, members)
    for side in range(2):
        if not sides[side]:
            continue
        frame, place = frames[depth], frames[depth]["box"]
        frames[depth] = parent
        frame["top"], frame["box"], frame["is_reweighed"] = top, place, 0
        box = boxes[place]
        copy_box(whole, box)
        narrow(forest, queries, row, box, variable, cut, members, side == 1)
        limits_all = box[-1, PAID] > whole[-1, PAID] or box[-1, HOME] == 0 < whole[-1, HOME]
        changed = -1 if limits_all else 1 << (variable & 63)
        restrict(forest, queries, row, box, scratch.nodes, frame, changed, merge)
        top = frame["top"]
        depth += frame["bound"] >= 0
    n_made = top - parent["top"]
    if depth == bottom + 2:
        frames[bottom]["top"] = top
        lead = frames[bottom]["bound"] - frames[bottom + 1]["bound"]
        if is_change:
            lead = 1 if goes_right(forest, scratch.home[variable], cut, members) else -1
        if lead > 0 or (lead == 0 and scratch.home[variable] <= cut):
            frames[-1] = frames[bottom]
            frames[bottom] = frames[bottom + 1]
            frames[bottom + 1] = frames[-1]
    return depth, n_made


@lean_kernel
def search_rows(
    forest: Forest,
    queries: Queries,
    scratch: Scratch,
    next_row: int,
    end: int,
    steps: int,
    stop: NDArray[np.bool_],
    outcomes: Integers,
    points: Floats,
    n_points: Integers,
) -> None:
    """Search the rows from `next_row` to `end`, and write their outcomes and points.

    With room for one point a row, the search stops at the first. With more, it lists every cell that is near
    a tie; each tree is constant on such a cell. `steps` limits the nodes that are visited for each rival. A
    row that gets no point has, in its place, the one that came nearest to a win among those that were tried.
    """
    frames, boxes, n_trees = scratch.frames, scratch.boxes, len(forest.roots)
    reach, whole, trial, frame = boxes[-3], boxes[-2], boxes[-1], frames[-1]
    merge, room = points.shape[1] == 1, min(steps // 4, len(scratch.nodes))
    faces_all = queries.target >= 0 and len(forest.head_start) > 2
    for row in range(next_row, end):
        if stop[0]:
            return
        open_box(forest, queries, row, reach, scratch.home)
        n_nodes, label = gather(forest, queries, row, reach, scratch, 0, room), queries.labels[row]
        outcome = Outcome.SAFE
        if n_nodes < 0:
            outcome = Outcome.OUT_OF_ROOM if room == len(scratch.nodes) else Outcome.OUT_OF_STEPS
        is_over, tightest = n_nodes < 0, NO_GAIN
        for rival in range(len(forest.head_start)):
            if rival == label or is_over or 0 <= queries.target != rival:
                continue
            head_start = forest.head_start[label, rival]
            bound = weigh(forest, scratch, 0, n_nodes, label, rival, merge)
            if bound < 0 and (bound <= tightest or not merge):
                continue
            root, depth, steps_left = frames[0], 1, steps
            root["first"], root["count"], root["top"], root["settled"] = 0, n_trees, n_nodes, head_start
            root["is_reweighed"] = 0
            copy_box(reach, boxes[root["box"]])
            while depth and not is_over:
                depth -= 1
                frames[-1] = frames[depth]
                copy_box(boxes[frame["box"]], whole)
                copy_box(whole, trial)
                gain = _descend(forest, queries, row, scratch, frame, trial)
                test, leader = choose_test(scratch, whole), -1
                if faces_all and gain >= 0:
                    nearest_point(trial, scratch.home, scratch.point)
                    gain, leader = least_gain(forest, scratch, rival)
                    steps_left -= n_trees * len(forest.head_start)
                is_clear = gain >= forest.clear and trial[-1, PAID] < WELL_WITHIN
                is_found = is_clear or (gain >= 0 and (merge or test[0] < 0))
                if is_found or (merge and gain > tightest):
                    tightest = gain
                    nearest_point(trial, scratch.home, scratch.point)
                    if is_found and merge and not faces_all:
                        undo_needless_changes(forest, scratch, min(gain, forest.clear) - head_start)
                    write_values(forest, queries, row, scratch.point, points[row, n_points[row]])
                if is_found:
                    n_points[row] += 1
                    is_over = is_clear or n_points[row] == points.shape[1]
                    if is_over:
                        outcome = Outcome.CLEAR if is_clear else Outcome.CLOSE
                elif bound < 0:
                    break
                elif steps_left < 0 or stop[0]:
                    outcome = Outcome.OUT_OF_STEPS
                    break
                elif depth + 3 > len(frames) or frame["top"] + 2 * n_nodes > len(scratch.nodes):
                    outcome = Outcome.OUT_OF_ROOM
                    break
                elif leader >= 0 and gain < 0 and not frame["is_reweighed"]:
                    again, first = frames[depth], frame["top"]
                    top = gather(forest, queries, row, whole, scratch, first, len(scratch.nodes))
                    if top < 0:
                        outcome = Outcome.OUT_OF_ROOM
                        break
                    again["first"], again["count"], again["top"] = first, n_trees, top
                    again["settled"], again["is_reweighed"] = forest.head_start[leader, rival], 1
                    depth += weigh(forest, scratch, first, top, leader, rival, merge) >= 0
                    steps_left -= 4 * (top - first)
                else:
                    steps_left -= 4 * frame["count"] + len(whole)
                    is_change = False
                    if 0 < whole[-1, HOME] < len(scratch.home):
                        test, is_change, work = _choose_among_changes(forest, scratch, frame, whole, test)
                        steps_left -= work
                    if test[0] >= 0:
                        depth, n_made = _branch(forest, queries, row, scratch, depth, test, is_change, merge)
                        steps_left -= n_made
        outcomes[row] = outcome.value
