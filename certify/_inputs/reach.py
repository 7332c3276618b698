"""A threat applied to the columns of one table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.slices import per_row

from .columns import Column, Names, field_of
from .table import Table
from .threat import Name, Threat, require_one_role

Floats = NDArray[np.float64]
Box = tuple[Floats, Floats]


@dataclass(frozen=True, eq=False)
class Reach:
    budgets: Floats
    """For each column, in the units of `Table.values` and before any scale: 0 if fixed, and inf if free."""
    box: Box | None
    """Flat, with infinite ends where it is open."""

    @property
    def moving(self) -> NDArray[np.bool_]:
        return (self.budgets > 0) & (self.budgets < np.inf)


def applied(threat: Threat, table: Table, test: Table | None = None) -> tuple[Threat, Reach]:
    """The threat, spelt as the table spells its columns and naming what moves if not all does."""
    is_numeric = table.is_numeric and (test is None or test.is_numeric)
    if threat._is_ball and is_numeric and not isinstance(threat.bounds, Mapping):
        return threat, Reach(np.ones(table.n_columns), box_of(threat.bounds, table.shape))
    names, budgets = Names([column.name for column in table.columns]), np.zeros(table.n_columns)
    free = [names.canonical(name) for name in threat.free]
    free_places = [place for name in free for place in names.places(name)]
    given = threat.budgets
    if given is None:
        is_open = np.isin(table.kinds, ("number", "boolean", "wide"))
        is_open[free_places] = False
        shut = {field_of(table.columns[place].name) for place in np.flatnonzero(~is_open)}
        shut |= set(names.names)
        moving = (table.columns[place].name for place in np.flatnonzero(is_open))
        given = {name if field_of(name) in shut else field_of(name): 1.0 for name in moving}
    amounts, named = {}, list(free_places)
    for name, amount in given.items():
        places = names.places(name)
        amounts[names.canonical(name)] = size = _in_own_units(amount, table.columns[places[0]])
        budgets[places] = size // timedelta(microseconds=1) if isinstance(size, timedelta) else size
        named += places
    require_one_role([table.columns[place].name for place in named])
    budgets[free_places] = np.inf
    bounds, box = _bounds_by_column(threat.bounds, table, names)
    spelt = None if threat.budgets is None and is_numeric else amounts
    return replace(threat, budgets=spelt, free=free, bounds=bounds), Reach(budgets, box)


def box_of(bounds: Any, shape: tuple[int, ...]) -> Box | None:
    """From a Threat's `bounds`, for rows of this shape."""
    if bounds is None:
        return None
    try:
        low, high = (np.broadcast_to(np.array(end, np.float64), (1, *shape)).ravel() for end in bounds)
    except ValueError:
        raise ValueError(
            f"bounds must be (low, high), each a number or an array that broadcasts to {shape}"
        ) from None
    return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)


def is_inside(table: Table, box: Box | None) -> NDArray[np.bool_]:
    if box is None:
        return np.ones(len(table), bool)
    return np.asarray(per_row(table.values, partial(_first_outside, box)) < 0)


def require_inside(table: Table, box: Box | None, name: str) -> None:
    """Bounds rest on real rows as attacks, and on the points between them, which a box must all allow."""
    if box is None:
        return
    for row in np.flatnonzero((columns := per_row(table.values, partial(_first_outside, box))) >= 0):
        place = columns[row]
        raise ValueError(
            f"{name} has a value outside bounds at row {row}, column {table.columns[place].name!r}, where "
            f"they are {box[0][place]:g} to {box[1][place]:g}"
        )


def _first_outside(box: Box, values: NDArray[Any]) -> Any:
    with np.errstate(over="ignore"):  # The float32 nearest to an end counts as that end.
        low, high = (end.astype(values.dtype) if values.dtype.kind == "f" else end for end in box)
    is_outside = (values < low) | (values > high)
    return np.where(is_outside.any(axis=1), is_outside.argmax(axis=1), -1)


def _in_own_units(amount: float | timedelta, column: Column) -> float | timedelta:
    if column.kind == "date":
        return amount if isinstance(amount, timedelta) else timedelta(days=amount)
    if not amount:
        return 0.0
    if column.kind == "wide":
        raise ValueError(
            f"the column {column.name!r} has numbers that a float would round, so no distance can be "
            "measured in it; subtract a constant from it, ignore it, or give budgets to the other columns "
            "alone"
        )
    if column.kind == "category":
        raise ValueError(
            f"the column {column.name!r} holds categories, so it is either fixed or free and takes no budget"
        )
    if isinstance(amount, timedelta):
        raise ValueError(f"the column {column.name!r} holds no dates, so its budget must be a number")
    return amount


def _bounds_by_column(bounds: Any, table: Table, names: Names) -> tuple[Any, Box | None]:
    is_number = np.isin(table.kinds, ("number", "boolean"))
    if not isinstance(bounds, Mapping):
        box = box_of(bounds, table.shape)
        return bounds, box and (np.where(is_number, box[0], -np.inf), np.where(is_number, box[1], np.inf))
    low, high = np.full(table.n_columns, -np.inf), np.full(table.n_columns, np.inf)
    spelt: dict[Name, Any] = {}
    for name, ends in bounds.items():
        places = names.places(name)
        if not is_number[places].all():
            raise ValueError(f"bounds are for numbers, and the column {name!r} holds none")
        low[places], high[places] = box_of(ends, (len(places),)) or (-np.inf, np.inf)
        spelt[names.canonical(name)] = ends
    return spelt, (low, high)
