"""The most that a point within the radius can earn: a knapsack with one option from each variable.

The radius has a multiplier too. For any such rate from 0 up, a point earns at most the rate times the radius,
and in each variable the most that an option earns beyond the rate times its cost.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cpu.compiler import Index, inner
from ..boxes import HIGH, LOW, PAID, PURSE, STATES, WELL_WITHIN, has_state, nearest_point, price_of
from ..layout import Forest, Integers, Queries, Scratch
from .layout import LARGEST, Workspace

_HALF = 24
"""A rate is for 2**48 units of cost. Half of those bits go before it is multiplied, and half after."""
_MOST_TRIALS = 12


@inner
def list_options(
    forest: Forest, queries: Queries, row: int, box: Integers, scratch: Scratch, work: Workspace, n_tests: int
) -> tuple[int, int]:
    """List the options that the box's tests tell apart, and the tests of states. Return their numbers."""
    option_at, options, count = work.option_at, work.options, 1
    for variable in range(len(work.variables)):
        for cell in range(box[variable, LOW], box[variable, HIGH]):
            option_at[forest.first_cell[variable] + cell] = 0
    for number in range(n_tests):
        node = scratch.nodes[work.tests[number]["node"]]
        if node["cut"] < box[node["variable"], HIGH]:
            option_at[forest.first_cell[node["variable"]] + node["cut"]] = 1
    nearest_point(box, scratch.home, scratch.point)
    for variable in range(len(work.variables)):
        own, start, edges = work.variables[variable], box[variable, LOW], forest.first_cell[variable]
        own["first"] = count
        for cell in range(box[variable, LOW], box[variable, HIGH] + 1):
            if cell < box[variable, HIGH] and not option_at[edges + cell]:
                continue
            nearest, price = min(max(scratch.home[variable], start), cell), 0
            if queries.prices[variable, 0] > 0 and nearest != scratch.point[variable]:
                rises = nearest > scratch.point[variable]
                price = price_of(forest, queries, row, variable, nearest - rises, rises)
            options[count]["cell"], options[count]["cost"] = nearest, max(price - box[variable, PAID], 0)
            count, start = count + 1, cell + 1
            option_at[edges + cell] = count
        own["first_state"] = count
        for state in range(64 * forest.members.shape[1] if forest.is_category[variable] else 1):
            if has_state(box, variable, STATES, state):
                options[count]["cell"], options[count]["cost"] = -1 - state, 0
                count += 1
        own["end"] = count
        for option in range(own["first"], count):
            if options[option]["cell"] == scratch.point[variable]:
                own["nearest"] = option
    n_state_tests = 0
    for number in range(n_tests):
        test = work.tests[number]
        variable, cut = scratch.nodes[test["node"]]["variable"], scratch.nodes[test["node"]]["cut"]
        own = work.variables[variable]
        if cut >= box[variable, HIGH]:
            test["option"] = 0
        elif cut < box[variable, LOW]:
            test["option"] = own["first"]
        else:
            test["option"] = option_at[forest.first_cell[variable] + cut]
        work.state_tests[n_state_tests] = number
        n_state_tests += own["first_state"] < own["end"]
    return n_state_tests, count


@inner
def _best_option(options: NDArray[Any], own: Any, rate: int) -> tuple[Index, int]:
    """Find a variable's best option at a rate, and its worth. The charge for its cost is rounded down."""
    best = np.uint64(own["nearest"])
    most = options[best]["earned"]
    for option in range(own["first"], own["end"]):
        worth = options[option]["earned"] - (rate * (options[option]["cost"] >> _HALF) >> _HALF)
        best, most = np.uint64(option) if worth > most else best, max(worth, most)
    return best, most


@inner
def _find_rate(work: Workspace, purse: int) -> tuple[int, float]:
    """Find the rate at which the best point just spends the purse, and the dear point's share of the mixture.

    Each trial is the rate at which the cheap and the dear point are worth the same, and replaces one of them.
    """
    options, variables = work.options, work.variables
    rate = cheap_cost = dear_cost = cheap_earned = dear_earned = 0
    for variable in range(len(variables)):
        own = variables[variable]
        own["cheap"], own["dear"] = own["nearest"], own["end"]
        cheap_earned += options[own["nearest"]]["earned"]
    for trial in range(_MOST_TRIALS):
        cost = earned = 0
        for variable in range(len(variables)):
            own = variables[variable]
            own["trial"] = own["dear"] if own["cheap"] == own["dear"] else _best_option(options, own, rate)[0]
            cost, earned = cost + options[own["trial"]]["cost"], earned + options[own["trial"]]["earned"]
        if trial and not cheap_cost < cost < dear_cost:
            break
        for variable in range(len(variables)):
            own = variables[variable]
            if cost <= purse:
                own["cheap"] = own["trial"]
            if cost > purse or not trial:
                own["dear"] = own["trial"]
        if cost > purse:
            dear_cost, dear_earned = cost, earned
        elif trial:
            cheap_cost, cheap_earned = cost, earned
        else:
            return 0, 0.0
        rate = int(min(max((dear_earned - cheap_earned) / (dear_cost - cheap_cost) * 2.0**48, 0), LARGEST))
    return rate, (purse - cheap_cost) / (dear_cost - cheap_cost)


@inner
def most_earned(work: Workspace, box: Integers) -> tuple[int, float]:
    """Bound what a point earns, and return that with the dear point's share of the mixture."""
    rate, share = _find_rate(work, max(WELL_WITHIN - 1 - box[-1, PAID], 0))
    total = (rate * ((max(PURSE - box[-1, PAID], 0) >> _HALF) + 1) >> _HALF) + 1
    for variable in range(len(work.variables)):
        total += _best_option(work.options, work.variables[variable], rate)[1]
    return total, share
