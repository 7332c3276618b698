"""The Lagrangian bound on a box, and the subgradient steps that lower it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cpu.compiler import inner
from ..boxes import goes_right
from ..layout import Forest, Integers
from .knapsack import most_earned
from .layout import LARGEST, SHIFT, Sizes, Workspace

_NEWEST = np.float32(1 / 8)
"""The weight of the newest subgradient in the direction of a step."""


@inner
def list_tests(
    forest: Forest, nodes: NDArray[Any], n_nodes: int, work: Workspace, head_start: int
) -> tuple[int, int, int]:
    """List the nodes below which the gain varies, each with the multipliers that this search last gave it.

    Return how many are roots, how many there are, and the part of the bound that is constant.
    """
    paths, n_trees = work.paths, len(forest.roots)
    n_roots = count = bits = 0
    for at in range(n_nodes):
        paths[at]["place"] = -1
    for at in range(n_nodes):
        node, place = nodes[at], paths[at]["place"]
        if place >= 0:
            work.values[place], work.below[place] = -(-node["best"] >> SHIFT), count if node["uses"] else -1
            bits |= 0 if node["uses"] else node["best"]
        elif at >= n_trees:
            continue
        elif node["uses"]:
            n_roots += 1
        else:
            head_start += node["best"]
        if node["uses"]:
            kept = work.kept[paths[at]["source"]]
            is_known = kept["search"] == work.n_searches[0]
            work.multipliers[0, count] = kept["left"] * is_known
            work.multipliers[1, count] = kept["right"] * is_known
            work.directions[0, count] = work.directions[1, count] = 0
            work.tests[count]["node"], work.tests[count]["place"], work.shares[1, count] = at, place, 0.5
            paths[node["child"]]["place"], paths[node["child"] + 1]["place"] = 2 * count, 2 * count + 1
            count += 1
    for root in range(n_roots):
        work.tests[root]["place"] = 2 * count + root
    # The leaves add up to a multiple of their lowest bit, such as a whole vote, so less than that is no help.
    return n_roots, count, (head_start & -max(bits & -bits, 1)) >> SHIFT


@inner
def mean_range(nodes: NDArray[Any], work: Workspace, sizes: Sizes) -> float:
    """Find how far a tree's best leaf lies above its worst, on average. This is the scale of a step."""
    values, total = work.values, 0
    for number in range(sizes.tests - 1, -1, -1):
        values[work.tests[number]["place"]] = min(values[2 * number], values[2 * number + 1])
    for root in range(sizes.roots):
        total += (nodes[work.tests[root]["node"]]["best"] >> SHIFT) + 1 - values[2 * sizes.tests + root]
    return total / max(sizes.roots, 1)


@inner
def keep_multipliers(work: Workspace, n_tests: int) -> None:
    for number in range(n_tests):
        kept = work.kept[work.paths[work.tests[number]["node"]]["source"]]
        kept["left"], kept["right"] = work.multipliers[0, number], work.multipliers[1, number]
        kept["search"] = work.n_searches[0]


@inner
def bound_of(
    forest: Forest, nodes: NDArray[Any], work: Workspace, box: Integers, sizes: Sizes
) -> tuple[int, float]:
    """Bound the gain of the listed tests, and return that with the dear point's share of the mixture.

    Each point earns the left multiplier of each test at once, and the difference if it lies to the right.
    """
    values, options, multipliers, total = work.values, work.options, work.multipliers, 0
    for option in range(sizes.options):
        options[option]["earned"] = 0
    for back in range(sizes.tests):
        number, side = np.uint32(sizes.tests - 1 - back), np.uint32(2 * (sizes.tests - 1 - back))
        test, left, right = work.tests[number], int(multipliers[0, number]), int(multipliers[1, number])
        values[test["place"]] = max(values[side] - left, values[side + np.uint32(1)] - right)
        options[test["option"]]["earned"] += right - left
        total += left
    for root in range(sizes.roots):
        total += values[2 * sizes.tests + root]
    for variable in range(len(work.variables)):
        earned = 0
        for option in range(work.variables[variable]["first"], work.variables[variable]["first_state"]):
            earned += options[option]["earned"]
            options[option]["earned"] = earned
    for at in range(sizes.state_tests):
        listed = work.state_tests[at]
        node = nodes[work.tests[listed]["node"]]
        own = work.variables[node["variable"]]
        for option in range(own["first_state"], own["end"]):
            if goes_right(forest, options[option]["cell"], 0, node["members"]):
                options[option]["earned"] += int(multipliers[1, listed]) - int(multipliers[0, listed])
    earned, share = most_earned(work, box)
    return total + earned, share


@inner
def _place_mixture(forest: Forest, nodes: NDArray[Any], work: Workspace, sizes: Sizes, dear: float) -> None:
    """Find the share of the mixture that lies to the right of each test."""
    options = work.options
    for variable in range(len(work.variables)):
        own = work.variables[variable]
        for option in range(own["first"], own["first_state"]):
            options[option]["share"] = (option <= own["cheap"] < own["first_state"]) * (1 - dear) + (
                option <= own["dear"] < own["first_state"]
            ) * dear
    for number in range(sizes.tests):
        work.shares[0, number] = options[work.tests[number]["option"]]["share"]
    for at in range(sizes.state_tests):
        node = nodes[work.tests[work.state_tests[at]]["node"]]
        own, cut, members = work.variables[node["variable"]], node["cut"], node["members"]
        share = goes_right(forest, options[own["cheap"]]["cell"], cut, members) * (1 - dear)
        share += goes_right(forest, options[own["dear"]]["cell"], cut, members) * dear
        work.shares[0, work.state_tests[at]] = share


@inner
def take_step(
    forest: Forest, nodes: NDArray[Any], work: Workspace, sizes: Sizes, dear: float, length: float
) -> None:
    """Move the multipliers along a running mean of the subgradients at which `bound_of` was called.

    A side's multiplier rises if its tree takes it and the mixture does not, and falls in the reverse case.
    """
    values, multipliers, directions, shares = work.values, work.multipliers, work.directions, work.shares
    _place_mixture(forest, nodes, work, sizes, dear)
    for root in range(sizes.roots):
        number = root
        while number >= 0:
            lead = values[2 * number + 1] - int(multipliers[1, number])
            lead -= values[2 * number] - int(multipliers[0, number])
            right = int(lead + (shares[0, number] > 0.5) > 0)
            directions[right, number] += _NEWEST / (1 - _NEWEST)
            number = work.below[2 * number + right]
    step, zero, one = np.float32(length), np.float32(0), np.float32(1)
    for side in range(2):
        offset, sign = np.float32(1 - side), np.float32(2 * side - 1)
        for number in range(sizes.tests):
            direction = (
                directions[side, number] * (one - _NEWEST) - (offset + sign * shares[0, number]) * _NEWEST
            )
            moved = multipliers[side, number] + step * direction
            multipliers[side, number] = min(moved, np.float32(LARGEST)) if moved > zero else zero
            directions[side, number] = direction if moved > zero else zero
    for number in range(sizes.tests):
        shares[1, number] += (shares[0, number] - shares[1, number]) * np.float32(1 / 16)
