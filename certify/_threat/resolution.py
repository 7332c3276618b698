"""Applying a threat, which names columns, to the columns of one table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np

from certify._core.arrays import Box
from certify._core.columns import Column, Name, Names, field_of

from .formulas import Formula
from .moves import Moves
from .norms import norm_named
from .rules import Schema, with_rules
from .threat import Budget, Threat, require_one_role, sides_of


def with_names(threat: Threat, names: Names, taken: Collection[Name]) -> Threat:
    """Replace positions by names, before any column is left out. `taken` hold labels, ids or groups."""

    def spelt(name: Name) -> list[Name]:
        is_element = isinstance(name, str) and name.endswith("]") and name not in names
        return [name if is_element else names.canonical(name)]

    renamed = replace(threat, ignore=())._renamed(spelt)
    for role in ("budgets", "choices", "derived"):
        if len(getattr(renamed, role) or ()) < len(getattr(threat, role) or ()):
            raise ValueError(f"{role} names one column twice")
    for name in [*renamed._unmeasured, *(renamed.budgets or ())]:
        if name in taken:
            raise ValueError(f"the column {name!r} holds labels, ids or groups, so the threat cannot name it")
    ignored = [*map(names.canonical, threat.ignore)]
    for name, text in (renamed.derived or {}).items():
        if unseen := {*map(str, [*ignored, *taken])}.intersection(Formula(text).names):
            raise ValueError(f"the formula of {name!r} reads {min(unseen)!r}, which is no input of a model")
    return replace(renamed, ignore=ignored)


def resolve(threat: Threat, table: Schema, test: Schema | None = None) -> tuple[Threat, Moves]:
    """Apply a threat to a table. A scale is left to the caller, who knows which rows to measure it on.

    The threat comes back spelt as the table spells its columns. If some cannot move, it names those that can.
    It also names those that move in whole steps, so that it means the same for data of another type.
    """
    norm = norm_named(threat._norm)
    is_numeric = table.is_numeric and (test is None or test.is_numeric)
    if threat._is_ball and is_numeric and not isinstance(threat.bounds, Mapping):
        box = box_of(threat.bounds, table.shape)
        return threat, Moves.of(threat.radius, norm, np.ones(table.n_columns), box)
    names, sides = Names([column.name for column in table.columns]), np.zeros((2, table.n_columns))
    threat = threat._renamed(lambda name: [names.canonical(name)])
    unmeasured = [place for name in threat._unmeasured for place in names.places(name)]
    given = threat.budgets
    if given is None:
        is_open = np.isin(table.kinds, ("number", "boolean", "wide"))
        is_open[unmeasured] = False
        shut = {field_of(table.columns[place].name) for place in np.flatnonzero(~is_open).tolist()}
        shut |= set(names.names)
        moving = (table.columns[place].name for place in np.flatnonzero(is_open).tolist())
        given = {name if field_of(name) in shut else field_of(name): 1.0 for name in moving}
    amounts, named = {}, list(unmeasured)
    for name, amount in given.items():
        places = names.places(name)
        amounts[name] = size = _in_own_units(amount, table.columns[places[0]])
        for side, end in zip(sides, sides_of(size), strict=True):
            side[places] = end // timedelta(microseconds=1) if isinstance(end, timedelta) else end
        named += places
    require_one_role([table.columns[place].name for place in named])
    sides[:, unmeasured] = np.inf
    moves = Moves.of(threat.radius, norm, sides.max(axis=0), _box_by_column(threat.bounds, table, names))
    moves = replace(moves, one_way=sides if (sides[0] != sides[1]).any() else None)
    tables = {"X": table} | ({} if test is None else {"X_test": test})
    whole, moves = with_rules(threat, moves, names, tables)
    is_plain = threat.budgets is None and is_numeric and not (threat.choices or threat.derived)
    return replace(threat, budgets=None if is_plain else amounts, whole=whole), moves


def without_scale(threat: Threat, scaled: Moves, columns: Sequence[Column]) -> Threat:
    """Write a threat's scale into its budgets. `scaled` are its moves, from `Moves.scaled`."""
    budgets = {}
    for place in np.flatnonzero(scaled.budgeted).tolist():
        unit = timedelta(microseconds=1) if columns[place].kind == "date" else 1
        fall, rise = (side * unit for side in scaled.sides[:, place].tolist())
        budgets[columns[place].name] = -fall, rise
    return replace(threat, scale=None, budgets=budgets, whole=threat.whole or False)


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


def _in_own_units(amount: Budget, column: Column) -> Budget:
    if isinstance(amount, tuple):
        fall, rise = (_in_own_units(end, column) for end in sides_of(amount))
        return -fall, rise  # type: ignore[operator]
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
            f"the column {column.name!r} holds categories, so it takes no budget; make it free, or list its "
            "choices"
        )
    if isinstance(amount, timedelta):
        raise ValueError(f"the column {column.name!r} holds no dates, so its budget must be a number")
    return amount


def _box_by_column(bounds: Any, table: Schema, names: Names) -> Box | None:
    is_number = np.isin(table.kinds, ("number", "boolean"))
    if not isinstance(bounds, Mapping):
        box = box_of(bounds, table.shape)
        return box and (np.where(is_number, box[0], -np.inf), np.where(is_number, box[1], np.inf))
    low, high = np.full(table.n_columns, -np.inf), np.full(table.n_columns, np.inf)
    for name, ends in bounds.items():
        places = names.places(name)
        if not is_number[places].all():
            raise ValueError(f"bounds are for numbers, and the column {name!r} holds none")
        low[places], high[places] = box_of(ends, (len(places),)) or (-np.inf, np.inf)
    return low, high
