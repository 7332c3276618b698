"""The search with multipliers: depth first, into the half in which the relaxation's points mostly lay.

The halves of a box cover it, and one is dropped only when a bound on it is below 0. So the steps and the
choice of where to cut affect the time alone.
"""

import numpy as np
from numpy.typing import NDArray

from ...cpu.compiler import inner, lean_kernel
from ..boxes import GONE, HOME, PAID, WELL_WITHIN, copy_box, narrow, open_box, open_sides, write_values
from ..changes import NO_GAIN
from ..layout import Floats, Forest, Integers, Outcome, Queries, Scratch
from ..pruning import gain_at, least_gain, undo_needless_changes, weigh
from ..regrets import add_regret, choose_test, clear_regrets
from .knapsack import list_options
from .layout import Sizes, Workspace
from .multipliers import bound_of, keep_multipliers, list_tests, mean_range, take_step
from .paths import gather_affordable

_STEPS_A_NODE = 8
"""Gathering a node takes as long as so many turns of a test."""
_TURNS_A_LOOK, _MOST_TURNS = 20, 500
_TURNS_A_TRY, _TURNS_A_CHECK = 4, 12
_LEAST_PROGRESS = 0.1
"""A box is cut once its bound falls by less than this share between two checks."""
_STEP, _FIRST_TURN, _LATER_TURN = 6.0, 7, 50
"""A step is `_STEP` / turn times a tree's range. A half starts at a later turn, from known multipliers."""


@inner
def _copy(source: Integers, target: Integers) -> None:
    for variable in range(len(source)):
        target[variable] = source[variable]


@inner
def _try_point(forest: Forest, scratch: Scratch, work: Workspace, box: Integers) -> int:
    """Make the cheap point the scratch's, and return its gain. It has none if it changes too much."""
    n_changes = 0
    for variable in range(len(work.variables)):
        cell = scratch.point[variable] = work.options[work.variables[variable]["cheap"]]["cell"]
        n_changes += box[variable, HOME] != GONE and box[variable, HOME] != cell
    return gain_at(forest, scratch.nodes, scratch.point) if n_changes <= box[-1, HOME] else NO_GAIN


@inner
def _relax(
    forest: Forest,
    queries: Queries,
    row: int,
    scratch: Scratch,
    work: Workspace,
    box: Integers,
    n_nodes: int,
    head_start: int,
    is_first: bool,
    most_turns: int,
    stop: NDArray[np.bool_],
) -> tuple[bool, int, int, int]:
    """Lower the bound on a box until it is below 0, a point wins, or the steps gain too little.

    Return whether the box is safe, the gain of the workspace's best point, the number of tests, and the work.
    """
    nodes = scratch.nodes
    n_roots, n_tests, constant = list_tests(forest, nodes, n_nodes, work, head_start)
    n_state_tests, n_options = list_options(forest, queries, row, box, scratch, work, n_tests)
    sizes = Sizes(n_roots, n_tests, n_state_tests, n_options)
    scale = mean_range(nodes, work, sizes)
    least = earlier = -NO_GAIN
    best, turn, start = NO_GAIN, 0, _FIRST_TURN if is_first else _LATER_TURN
    while True:
        bound, dear_share = bound_of(forest, nodes, work, box, sizes)
        least = min(least, constant + bound)
        if turn % _TURNS_A_TRY == 0 or least < 0:
            gain = head_start + _try_point(forest, scratch, work, box)
            if gain > best:
                best = gain
                _copy(scratch.point, work.best_point)
        turn += 1
        if least < 0 or best >= forest.clear or (best >= 0 and turn > _TURNS_A_CHECK) or n_tests == 0:
            break
        if turn >= most_turns or stop[0]:
            break
        if turn % _TURNS_A_CHECK == 0:
            if earlier - least < least * _LEAST_PROGRESS:
                break
            earlier = least
        take_step(forest, nodes, work, sizes, dear_share, scale * _STEP / (start + turn))
    keep_multipliers(work, n_tests)
    return least < 0, best, n_tests, turn * (n_tests + n_options)


@inner
def _choose_half(
    scratch: Scratch, work: Workspace, box: Integers, n_tests: int
) -> tuple[int, int, int, bool]:
    """Choose a test that the points were divided on and that has large multipliers, and its likelier side."""
    clear_regrets(scratch.regrets)
    for number in range(n_tests):
        at, share = work.tests[number]["node"], work.shares[1, number]
        doubt = 1e-4 + min(share, 1 - share)
        weight = doubt * (1.0 + work.multipliers[0, number] + work.multipliers[1, number])
        add_regret(scratch.regrets, scratch.nodes[at]["variable"], scratch.nodes[at]["cut"], at, weight)
    variable, cut, members = choose_test(scratch, box)
    nearest, right = 2**40, False
    for number in range(n_tests):
        test = scratch.nodes[work.tests[number]["node"]]
        distance = 2 * abs(test["cut"] - cut) + (test["members"] != members)
        if test["variable"] == variable and distance < nearest:
            nearest, right = distance, work.shares[1, number] > 0.5
    return variable, cut, members, right


@inner
def _most_promising(promise: Integers) -> int:
    best = 0
    for rival in range(len(promise)):
        if promise[rival] > promise[best]:
            best = rival
    return best


@lean_kernel
def search_rows(
    forest: Forest,
    queries: Queries,
    scratch: Scratch,
    work: Workspace,
    next_row: int,
    end: int,
    steps: int,
    stop: NDArray[np.bool_],
    outcomes: Integers,
    points: Floats,
    n_points: Integers,
) -> None:
    """Search the rows as the plain search does. The last of a row's points is the one that ended its search.

    Several rivals each get a short look first, and are then searched in the order of their gains. A point
    that may lie just beyond the radius is listed, and does not end the search. It is the nearest of a box on
    which the gain is constant, so a row that ends as safe is so if all its points lie beyond the radius.
    """
    boxes, reach, box, nodes = scratch.boxes, scratch.boxes[-2], scratch.boxes[-1], scratch.nodes
    paths = work.paths[: steps // (2 * _STEPS_A_NODE)]
    faces_all = queries.target >= 0 and len(forest.head_start) > 2
    opponents, n_classes = scratch.levels[1, :, 0], len(forest.head_start)
    for row in range(next_row, end):
        open_box(forest, queries, row, reach, scratch.home)
        outcome, tightest, is_over, n_rivals, n_nodes = Outcome.SAFE, NO_GAIN, False, 0, -1
        for rival in range(n_classes):
            is_rival = rival != queries.labels[row] and not 0 <= queries.target != rival
            work.promise[rival], n_rivals = NO_GAIN + is_rival, n_rivals + is_rival
        for attempt in range(0 if n_rivals > 1 else n_classes, 2 * n_classes):
            is_look = attempt < n_classes
            rival = attempt if is_look else _most_promising(work.promise)
            if is_over or work.promise[rival] == NO_GAIN:
                continue
            work.promise[rival] = NO_GAIN
            copy_box(reach, boxes[0])
            opponents[0], depth, steps_left = queries.labels[row], 1, steps
            work.n_searches[0] += 1
            while depth:
                if steps_left < 0 or stop[0]:
                    outcome = Outcome.OUT_OF_STEPS
                    break
                depth -= 1
                copy_box(boxes[depth], box)
                label = opponents[depth]
                if n_nodes < 0 or not (is_look and forest.scores.shape[1] == n_classes):
                    n_nodes = gather_affordable(forest, queries, row, box, nodes, paths, label, rival)
                if n_nodes < 0 and len(paths) < len(work.paths):
                    outcome = Outcome.OUT_OF_STEPS
                    break
                if n_nodes < 0 or depth + 4 > len(boxes) or depth + 2 > len(opponents):
                    outcome = Outcome.OUT_OF_ROOM
                    break
                is_first, head_start = steps_left == steps, forest.head_start[label, rival]
                steps_left -= _STEPS_A_NODE * n_nodes
                bound = weigh(forest, scratch, 0, n_nodes, label, rival, True)
                if bound < 0 and (bound <= tightest or not is_first):
                    continue
                most_turns = min(_TURNS_A_LOOK if is_look else _MOST_TURNS, 2 * steps // n_nodes)
                is_safe, gain, n_tests, n_steps = _relax(
                    forest, queries, row, scratch, work, box, n_nodes, head_start, is_first, most_turns, stop
                )
                steps_left -= n_steps
                _copy(work.best_point, scratch.point)
                if faces_all and gain >= 0:
                    gain, label = least_gain(forest, scratch, rival)
                is_over = gain >= 0 and box[-1, PAID] < WELL_WITHIN
                if is_over and not faces_all:
                    n_nodes = gather_affordable(forest, queries, row, reach, nodes, paths, label, rival)
                    weigh(forest, scratch, 0, n_nodes, label, rival, True)
                    undo_needless_changes(forest, scratch, min(gain, forest.clear) - head_start)
                is_found = is_over or (gain >= 0 and n_tests == 0)
                if is_found or (gain > tightest and not n_points[row]):
                    if is_found and n_points[row] == points.shape[1]:
                        outcome, n_points[row] = Outcome.OUT_OF_STEPS, n_points[row] - 1
                    write_values(forest, queries, row, scratch.point, points[row, n_points[row]])
                    tightest, n_points[row] = gain, n_points[row] + is_found
                if is_over:
                    outcome = Outcome.CLEAR if gain >= forest.clear else Outcome.CLOSE
                    break
                if is_safe or is_found or (n_tests == 0 and label == opponents[depth]):
                    continue
                if is_look:
                    work.promise[rival] = max(gain, NO_GAIN + 1)
                    break
                opponents[depth] = opponents[depth + 1] = label
                if n_tests == 0:
                    depth += 1
                    continue
                variable, cut, members, right = _choose_half(scratch, work, box, n_tests)
                sides = open_sides(forest, queries, row, box, variable, cut, members)
                for side in (not right, right):
                    if sides[int(side)]:
                        copy_box(box, boxes[depth])
                        narrow(forest, queries, row, boxes[depth], variable, cut, members, side)
                        depth += 1
        outcomes[row] = outcome.value
