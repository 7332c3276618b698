"""The choice of where to cut a box, from what speaks for each node's test."""

from ..cpu.compiler import inner
from .boxes import HIGH, LOW
from .layout import Floats, Integers, Scratch

TOTAL, _PLACE, _LARGEST, _NODE = range(4)


@inner
def clear_regrets(regrets: Floats) -> None:
    for variable in range(len(regrets)):
        regrets[variable, TOTAL] = regrets[variable, _PLACE] = regrets[variable, _LARGEST] = 0


@inner
def add_regret(regrets: Floats, variable: int, cut: int, node: int, regret: float) -> None:
    """Record how much speaks for cutting the box at one node's test."""
    regrets[variable, TOTAL] += regret
    regrets[variable, _PLACE] += regret * cut
    if regret > regrets[variable, _LARGEST]:
        regrets[variable, _LARGEST], regrets[variable, _NODE] = regret, node


@inner
def choose_test(scratch: Scratch, box: Integers) -> tuple[int, int, int]:
    """Choose where to cut: the variable with the most regret, at the weighted mean of its tests' cuts.

    The variable is -1 if every tree is constant on the box.
    """
    regrets, worst = scratch.regrets, 0
    for variable in range(len(regrets)):
        if regrets[variable, TOTAL] > regrets[worst, TOTAL]:
            worst = variable
    if regrets[worst, TOTAL] == 0:
        return -1, 0, 0
    node = scratch.nodes[int(regrets[worst, _NODE])]
    middle = int(regrets[worst, _PLACE] / regrets[worst, TOTAL] + 0.5)
    is_ordered = box[worst, LOW] <= node["cut"] < box[worst, HIGH]
    cut = min(max(middle, box[worst, LOW]), box[worst, HIGH] - 1) if is_ordered else node["cut"]
    return worst, cut, node["members"]
