"""Checking whole steps, choices and formulas against the rows of a table, and adding them to its `Moves`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Floats, Mask
from certify._core.columns import Column, Name, Names
from certify._core.labels import spelling
from certify._core.rows import EXACT_IN_FLOAT64
from certify._core.slices import per_row
from certify._core.wording import listed, loosely
from certify_kernels import Rows

from .formulas import Derived, Formula
from .moves import Moves, codes_of_choices
from .threat import Threat

_MOST_SLACK = 1e-5
"""A derived cell may miss its formula by this share, as float32 or six decimals make it do."""


class Schema(Protocol):
    """What a threat needs to know of a table."""

    @property
    def values(self) -> Rows: ...
    @property
    def columns(self) -> Sequence[Column]: ...
    @property
    def kinds(self) -> NDArray[np.str_]: ...
    @property
    def holds_integers(self) -> Mask: ...
    @property
    def n_columns(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def is_numeric(self) -> bool: ...


def with_rules(
    threat: Threat, moves: Moves, names: Names, tables: Mapping[str, Schema]
) -> tuple[list[Name], Moves]:
    """Return the names of the columns that move in whole steps, and the moves with all rules."""
    table, last = tables["X"], list(tables.values())[-1]
    is_number, low, high = np.isin(table.kinds, ("number", "boolean")), moves.low.copy(), moves.high.copy()
    listings = {
        (place := _one_place(name, names, "choices")): _checked_choices(
            values, last.columns[place], moves, place
        )
        for name, values in (threat.choices or {}).items()
    }
    derived = tuple(_measured(rule, tables) for rule in _in_order(threat, names, is_number))
    for rule in derived:
        if isinstance(threat.bounds, Mapping) and table.columns[rule.column].name in threat.bounds:
            raise ValueError(
                f"the column {table.columns[rule.column].name!r} follows its formula, so it takes no bounds; "
                "put min or max in the formula"
            )
        low[rule.column], high[rule.column] = -np.inf, np.inf
    moves = replace(
        moves,
        max_changes=threat.max_changes,
        choices={place: codes_of_choices(values, last.columns[place]) for place, values in listings.items()},
        listed=listings,
        derived=derived,
    )
    whole = _whole_columns(threat, moves, names, tables, is_number)
    is_flag = whole & (table.kinds == "boolean")
    low[is_flag], high[is_flag] = np.maximum(low[is_flag], 0), np.minimum(high[is_flag], 1)
    # A column of vectors keeps its one name if all of its elements are whole.
    given = [*(threat.budgets or ()), *threat.free]
    fields = [name for name in given if whole[names.places(name)].all()]
    rest = np.setdiff1d(np.flatnonzero(whole), [place for name in fields for place in names.places(name)])
    spelt = [*fields, *(table.columns[place].name for place in rest.tolist())]
    return spelt, replace(moves, low=low, high=high, whole=whole)


def _whole_columns(
    threat: Threat, moves: Moves, names: Names, tables: Mapping[str, Schema], is_number: Mask
) -> Mask:
    if threat.whole is False or (threat.whole is None and not threat._has_budgets):
        return moves.whole
    is_integer = np.all([table.holds_integers for table in tables.values()], axis=0)
    if not isinstance(threat.whole, tuple):
        whole = moves.budgeted & is_number & (threat.whole or is_integer)
    else:
        whole = np.isin(
            np.arange(moves.n_columns), [at for name in threat.whole for at in names.places(name)]
        )
        if (is_other := whole & (~is_number | moves.follows)).any():
            name = names.names[int(is_other.argmax())]
            raise ValueError(
                f"whole is for numbers that the attacker sets, and the column {name!r} is not one"
            )
        whole &= ~moves.fixed & ~moves.has_choices
    places = np.flatnonzero(whole & ~is_integer)
    for source, table in tables.items() if len(places) else ():
        cells = _cells(table, places.tolist())
        if len(wrong := np.argwhere((cells % 1 > 0) | (np.abs(cells) > EXACT_IN_FLOAT64))):
            row, at = wrong[0]
            raise ValueError(
                f"the column {names.names[places[at]]!r} is to move in whole steps, but {source} has "
                f"{cells[row, at]:.15g} at row {row}"
            )
    return np.asarray(whole)


def _one_place(name: Name, names: Names, argument: str) -> int:
    if len(places := names.places(name)) > 1:
        raise ValueError(f"the column {name!r} holds vectors, so {argument} must name one element of it")
    return places[0]


def _checked_choices(values: tuple[Any, ...], column: Column, moves: Moves, place: int) -> tuple[Any, ...]:
    """Return the choices as the column's own kind of value, since the command gives all of them as text."""
    if column.kind == "category":
        known = {spelling(category).strip(): category for category in column.categories}
        alike = {loosely(text): category for text, category in known.items()}
        for text in (spelling(value).strip() for value in values):
            if text not in known and loosely(text) in alike:
                raise ValueError(
                    f"the choices of {column.name!r} have {text!r} where the data has "
                    f"{alike[loosely(text)]!r}; write both in the same way"
                )
        return tuple(known.get(spelling(value).strip(), value) for value in values)
    if column.kind not in ("number", "boolean"):
        raise ValueError(
            f"choices are for categories and numbers, and the column {column.name!r} has neither"
        )
    try:
        numbers = [float({"true": 1, "false": 0}.get(str(value).lower(), value)) for value in values]
    except ValueError:
        raise ValueError(
            f"the column {column.name!r} holds numbers, but its choices are {listed(values, 6)}"
        ) from None
    for number in numbers:
        is_possible = np.isfinite(number) and (column.kind == "number" or number in (0, 1))
        if not (is_possible and moves.low[place] <= number <= moves.high[place]):
            raise ValueError(f"the choice {number:g} lies outside the bounds of the column {column.name!r}")
    return tuple(numbers)


def require_known_choices(moves: Moves, table: Schema) -> None:
    """Refuse choices of which no row has any: they are misspelt, or belong to another column."""
    for place, codes in moves.choices.items():
        column = table.columns[place]
        if column.kind == "category" and codes.min() >= len(column.categories):
            raise ValueError(
                f"no row has any of the choices of {column.name!r} ({listed(moves.listed[place], 6)}); the "
                f"column has {listed(column.categories, 6)}"
            )


def _in_order(threat: Threat, names: Names, is_number: Mask) -> list[Derived]:
    """Place each formula in the table, and put it after those that it reads."""
    rules = {}
    for name, text in (threat.derived or {}).items():
        formula = Formula(text)
        place, *parents = (_one_place(each, names, "derived") for each in [name, *formula.names])
        if others := [names.names[at] for at in (place, *parents) if not is_number[at]]:
            raise ValueError(
                f"the formula of {name!r} is for numbers, and the column {others[0]!r} holds none"
            )
        rules[place] = Derived(place, formula, tuple(parents))
    try:
        order = list(TopologicalSorter({place: rule.parents for place, rule in rules.items()}).static_order())
    except CycleError as error:
        raise ValueError(f"the derived column {names.names[error.args[1][0]]!r} depends on itself") from None
    return [rules[place] for place in order if place in rules]


def _measured(rule: Derived, tables: Mapping[str, Schema]) -> Derived:
    """Require the rows to obey the formula, and allow twice the rounding that they show."""
    found = {}
    for source, table in tables.items():
        stored, *parents = _cells(table, [rule.column, *rule.parents]).T
        found[source] = stored, rule.formula.values(dict(zip(rule.formula.names, parents, strict=True)))
    sizes = np.abs(np.concatenate([values for _, values in found.values()]))
    typical, slack = float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else 1.0, 0.0
    for source, (stored, values) in found.items():
        misses = np.abs(stored - values) / np.maximum(np.abs(values), typical)
        misses = np.where(np.isnan(stored) & np.isnan(values), 0, np.nan_to_num(misses, nan=np.inf))
        if (is_wrong := misses > _MOST_SLACK).any():
            row = is_wrong.argmax()
            has, gives = (f"{cell[row]:.9g}".replace("nan", "no value") for cell in (stored, values))
            advice = "; if it was rounded, say so with round(..., digits)" if misses[row] < 0.1 else ""
            raise ValueError(
                f"the column {tables[source].columns[rule.column].name!r} does not obey its formula: at row "
                f"{row} of {source} it has {has}, and {rule.formula.text!r:.80} gives {gives}{advice}"
            )
        slack = max(slack, 2 * float(misses.max(initial=0)))
    return replace(rule, slack=slack, typical=typical)


def _cells(table: Schema, places: list[int]) -> Floats:
    return per_row(table.values, partial(np.take, indices=places, axis=1)).astype(np.float64)
