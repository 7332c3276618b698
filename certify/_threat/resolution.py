"""Applying a threat, which names columns, to the columns of one table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Box
from certify._core.columns import Column, Name, Names, field_of

from .moves import Moves
from .norms import norm_named
from .threat import Threat, require_one_role


class Schema(Protocol):
    """What a threat needs to know of a table."""

    @property
    def columns(self) -> Sequence[Column]: ...
    @property
    def kinds(self) -> NDArray[np.str_]: ...
    @property
    def n_columns(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def is_numeric(self) -> bool: ...


def with_names(threat: Threat, names: Names, taken: Collection[Name]) -> Threat:
    """Replace positions by names, before any column is left out. `taken` hold labels, ids or groups."""

    def spelt(name: Name) -> Name:
        is_element = isinstance(name, str) and name.endswith("]") and name not in names
        return name if is_element else names.canonical(name)

    ignored, free = [*map(names.canonical, threat.ignore)], [*map(spelt, threat.free)]
    budgets = None if threat.budgets is None else {spelt(name): size for name, size in threat.budgets.items()}
    if budgets is not None and len(budgets) < len(threat.budgets or ()):
        raise ValueError("budgets names one column twice")
    for name in [*free, *(budgets or ())]:
        if name in taken:
            raise ValueError(f"the column {name!r} holds labels, ids or groups, so the threat cannot name it")
    bounds = threat.bounds
    if isinstance(bounds, Mapping):
        bounds = {spelt(name): ends for name, ends in bounds.items()}
    return replace(threat, budgets=budgets, free=free, ignore=ignored, bounds=bounds)


def resolve(threat: Threat, table: Schema, test: Schema | None = None) -> tuple[Threat, Moves]:
    """Apply a threat to a table. A scale is left to the caller, who knows which rows to measure it on.

    The threat comes back spelt as the table spells its columns. If some cannot move, it names those that can.
    """
    norm = norm_named(threat._norm)
    is_numeric = table.is_numeric and (test is None or test.is_numeric)
    if threat._is_ball and is_numeric and not isinstance(threat.bounds, Mapping):
        box = box_of(threat.bounds, table.shape)
        return threat, Moves.of(threat.radius, norm, np.ones(table.n_columns), box)
    names, budgets = Names([column.name for column in table.columns]), np.zeros(table.n_columns)
    free = [names.canonical(name) for name in threat.free]
    free_places = [place for name in free for place in names.places(name)]
    given = threat.budgets
    if given is None:
        is_open = np.isin(table.kinds, ("number", "boolean", "wide"))
        is_open[free_places] = False
        shut = {field_of(table.columns[place].name) for place in np.flatnonzero(~is_open).tolist()}
        shut |= set(names.names)
        moving = (table.columns[place].name for place in np.flatnonzero(is_open).tolist())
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
    moves = Moves.of(threat.radius, norm, budgets, box)
    return replace(threat, budgets=spelt, free=free, bounds=bounds), moves


def box_of(bounds: Any, shape: tuple[int, ...]) -> Box | None:
    """Flatten a Threat's `bounds` for rows of this shape."""
    if bounds is None:
        return None
    try:
        low, high = (np.broadcast_to(np.array(end, np.float64), (1, *shape)).ravel() for end in bounds)
    except ValueError:
        raise ValueError(
            f"bounds must be (low, high), each a number or an array that broadcasts to {shape}"
        ) from None
    return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)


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


def _bounds_by_column(bounds: Any, table: Schema, names: Names) -> tuple[Any, Box | None]:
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
