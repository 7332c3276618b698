"""Boxes of cells and states, and how a test cuts them.

A box has a line for each variable: its first and last cell, the cost of moving to the nearest of them, and
the bits of its states. A last line holds the total cost, and is otherwise empty, so that no side of a leaf
is open.
"""

import numpy as np

from ..cpu.compiler import inner
from .layout import Floats, Forest, Integers, Queries

LOW, HIGH, PAID, STATES = 0, 1, 2, 3
_NO_CELL = 2**40
_WHOLE = 2.0**48
# Costs round down, and this leaves room for the rounding of a norm over a million columns.
_PURSE = int(_WHOLE * (1 + 1e-9))


@inner
def copy_box(source: Integers, target: Integers) -> None:
    for line in range(source.shape[0]):
        for field in range(source.shape[1]):
            target[line, field] = source[line, field]


@inner
def _cell_of(forest: Forest, variable: int, value: float) -> int:
    low, high = forest.first_cell[variable], forest.first_cell[variable + 1] - 1
    while low < high:
        middle = (low + high) >> 1
        if value <= forest.edges[middle]:
            high = middle
        else:
            low = middle + 1
    return int(low - forest.first_cell[variable])


@inner
def open_box(forest: Forest, queries: Queries, row: int, box: Integers, home: Integers) -> None:
    """Write the box of all that the attacker can reach from a row, and the row's own cells to `home`."""
    for field in range(PAID, box.shape[1]):
        box[-1, field] = 0
    box[-1, LOW], box[-1, HIGH] = _NO_CELL, -1
    for variable in range(len(home)):
        value = queries.rows[row, variable]
        lower, upper = queries.lower[row, variable], queries.upper[row, variable]
        for field in range(PAID, box.shape[1]):
            box[variable, field] = 0
        box[variable, LOW], box[variable, HIGH], home[variable] = _NO_CELL, -1, -1
        box[variable, STATES] = np.isnan(value) or queries.may_blank[variable]
        if np.isnan(lower):
            continue
        if forest.is_category[variable]:
            for state in range(int(lower) + 1, int(upper) + 2):
                box[variable, STATES + (state >> 6)] |= 1 << (state & 63)
        else:
            box[variable, LOW] = _cell_of(forest, variable, lower)
            box[variable, HIGH] = _cell_of(forest, variable, upper)
        if not np.isnan(value):
            home[variable] = (
                -2 - int(value) if forest.is_category[variable] else _cell_of(forest, variable, value)
            )


@inner
def _price(forest: Forest, queries: Queries, row: int, variable: int, cut: int, right: bool) -> int:
    """Compute the cost of moving to one side of a cut, in units of which the radius allows 2**48."""
    edge, value = forest.edges[forest.first_cell[variable] + cut], queries.rows[row, variable]
    gap = np.nextafter(edge, np.inf) - value if right else value - edge
    share = min(max(gap, 0.0) * queries.prices[variable], 2.0)
    return int((share * share if queries.squared else share) * _WHOLE)


@inner
def open_sides(
    forest: Forest, queries: Queries, row: int, box: Integers, variable: int, cut: int, members: int
) -> tuple[bool, bool]:
    """Tell whether the attacker can reach the left side of a test, and whether the right side."""
    left, right = box[variable, LOW] <= cut, box[variable, HIGH] > cut
    for word in range(forest.members.shape[1]):
        states = box[variable, STATES + word]
        if states:
            listed = states & forest.members[members, word]
            left, right = left or listed != 0, right or listed != states
    if queries.prices[variable] > 0 and left and right:
        away = queries.rows[row, variable] <= forest.edges[forest.first_cell[variable] + cut]
        if _price(forest, queries, row, variable, cut, away) > _PURSE - box[-1, PAID] + box[variable, PAID]:
            return away, not away
    return left, right


@inner
def narrow(
    forest: Forest,
    queries: Queries,
    row: int,
    box: Integers,
    variable: int,
    cut: int,
    members: int,
    right: bool,
) -> None:
    """Cut the box down to one reachable side of a test."""
    if right:
        box[variable, LOW] = max(box[variable, LOW], cut + 1)
    else:
        box[variable, HIGH] = min(box[variable, HIGH], cut)
    if box[variable, LOW] > box[variable, HIGH]:
        box[variable, LOW], box[variable, HIGH] = _NO_CELL, -1
    for word in range(forest.members.shape[1]):
        box[variable, STATES + word] &= (
            ~forest.members[members, word] if right else forest.members[members, word]
        )
    if queries.prices[variable] > 0:
        more = max(_price(forest, queries, row, variable, cut, right) - box[variable, PAID], 0)
        box[variable, PAID] += more
        box[-1, PAID] += more


@inner
def has_state(bits: Integers, line: int, first_word: int, state: int) -> bool:
    return bool(bits[line, first_word + (state >> 6)] >> (state & 63) & 1)


@inner
def nearest_point(box: Integers, home: Integers, point: Integers) -> None:
    """Find the box's nearest point: the row's own cell or state where it can, and a blank only if it must."""
    for variable in range(len(home)):
        if home[variable] < 0 and has_state(box, variable, STATES, -1 - home[variable]):
            point[variable] = home[variable]
        elif box[variable, HIGH] >= 0:
            point[variable] = min(max(home[variable], box[variable, LOW]), box[variable, HIGH])
        else:
            state = 64 * (box.shape[1] - STATES) - 1
            while not has_state(box, variable, STATES, state):
                state -= 1
            point[variable] = -1 - state


@inner
def write_values(forest: Forest, queries: Queries, row: int, point: Integers, values: Floats) -> None:
    """Write the values in a point's cells that are nearest to the row."""
    for variable in range(len(point)):
        cell, value = point[variable], queries.rows[row, variable]
        if cell < 0:
            values[variable] = np.nan if cell == -1 else -2 - cell
            continue
        if np.isnan(value):
            value = min(max(0.0, queries.lower[row, variable]), queries.upper[row, variable])
        at = forest.first_cell[variable] + cell
        if cell > 0:
            value = max(value, np.nextafter(forest.edges[at - 1], np.inf))
        values[variable] = min(value, forest.edges[at])
