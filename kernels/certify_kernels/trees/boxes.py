"""Boxes of cells and states, and how a test cuts them.

A box has a line for each variable: its first and last cell, the cost of moving to the nearest of them, the
row's own cell or state for as long as leaving it would count as a change, and the bits of its states. A last
line holds the total cost and the number of changes left. It is otherwise empty, so that no side of a leaf is
open.
"""

import numpy as np

from ..cpu.compiler import inner
from .layout import Floats, Forest, Integers, Queries

LOW, HIGH, PAID, HOME, STATES = range(5)
_NO_CELL = 2**40
GONE = _NO_CELL
"""The `HOME` of a variable that has changed already, or whose changes are not counted."""
_WHOLE = 2.0**48
# Costs round down, and this leaves room for the rounding of a norm over a million columns.
PURSE = int(_WHOLE * (1 + 1e-9))
WELL_WITHIN = 2**48 - 2**24
"""A point that costs less than this is within the radius whatever the rounding."""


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
    box[-1, LOW], box[-1, HIGH], box[-1, HOME] = _NO_CELL, -1, queries.changes_left[row]
    for variable in range(len(home)):
        value = queries.rows[row, variable]
        lower, upper = queries.lower[row, variable], queries.upper[row, variable]
        for field in range(PAID, box.shape[1]):
            box[variable, field] = 0
        box[variable, LOW], box[variable, HIGH], home[variable] = _NO_CELL, -1, -1
        box[variable, HOME], box[variable, STATES] = GONE, queries.may_blank[row, variable]
        if np.isnan(lower):
            continue
        if forest.is_category[variable]:
            for state in range(int(lower) + 1, int(upper) + 2):
                if state == value + 1 or has_state(queries.choices, variable, 0, state):
                    box[variable, STATES + (state >> 6)] |= 1 << (state & 63)
        else:
            box[variable, LOW] = _cell_of(forest, variable, lower)
            box[variable, HIGH] = _cell_of(forest, variable, upper)
        if not np.isnan(value):
            home[variable] = (
                -2 - int(value) if forest.is_category[variable] else _cell_of(forest, variable, value)
            )
        if queries.is_counted[row, variable]:
            box[variable, HOME] = home[variable]
        if queries.prices[variable, 0] > 0 and (value < lower or value > upper):
            gap = max(lower - value, value - upper)
            box[variable, PAID] = _cost(queries, variable, gap, value < lower)
            box[-1, PAID] += box[variable, PAID]
    nearest_point(box, home, home)


@inner
def _cost(queries: Queries, variable: int, gap: float, rises: bool) -> int:
    """Compute the cost of a change, in units of which the radius allows 2**48."""
    share = min(max(gap, 0.0) * queries.prices[variable, np.uint8(rises)], 2.0)
    return int((share * share if queries.squared else share) * _WHOLE)


@inner
def goes_right(forest: Forest, cell: int, cut: int, members: int) -> bool:
    """Tell where a test sends a cell or, if that is -1 - s, the state s."""
    return cell > cut if cell >= 0 else not has_state(forest.members, members, 0, -1 - cell)


@inner
def price_of(forest: Forest, queries: Queries, row: int, variable: int, cut: int, right: bool) -> int:
    """Compute the cost of moving to one side of a cut."""
    at, value = forest.first_cell[variable] + cut, queries.rows[row, variable]
    gap = forest.above[at] - value if right else value - forest.edges[at]
    return _cost(queries, variable, gap, right)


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
    if box[-1, HOME] == 0 and left and right and box[variable, HOME] != GONE:
        right = goes_right(forest, box[variable, HOME], cut, members)
        return not right, right
    if queries.prices[variable, 0] > 0 and left and right:
        away = queries.rows[row, variable] <= forest.edges[forest.first_cell[variable] + cut]
        if price_of(forest, queries, row, variable, cut, away) > PURSE - box[-1, PAID] + box[variable, PAID]:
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
    if box[variable, HOME] != GONE and goes_right(forest, box[variable, HOME], cut, members) != right:
        box[variable, HOME] = GONE
        box[-1, HOME] -= 1
    if queries.prices[variable, 0] > 0:
        more = max(price_of(forest, queries, row, variable, cut, right) - box[variable, PAID], 0)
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
        value = 0.0 if np.isnan(value) else value
        value = min(max(value, queries.lower[row, variable]), queries.upper[row, variable])
        at = forest.first_cell[variable] + cell
        if cell > 0:
            value = max(value, forest.above[at - 1])
        values[variable] = min(value, forest.edges[at])
