"""Attacks as a certificate stores them: for each, a row's number and its changed cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from certify._certificates import Document, InvalidCertificate, as_indices, require
from certify._core.arrays import Floats, Indices
from certify._core.columns import Column
from certify._core.labels import is_missing, spelling
from certify._core.rows import EXACT_IN_FLOAT64
from certify._data import Table
from certify._threat import differs

_MALFORMED = "the certificate is malformed: "
_CODED = ("category", "wide")
_PLAIN = (str, int, float)


@dataclass(frozen=True, eq=False)
class ChangedCells:
    """The cells that a search's attacks change. Each array has an entry for each cell, row after row."""

    columns: Sequence[Column]
    rows: Indices
    places: Indices
    values: Floats

    @classmethod
    def of(cls, table: Table, rows: Floats, examples: Floats) -> Self:
        changed, places = np.nonzero(differs(rows, examples))
        return cls(table.columns, changed, places, examples[changed, places])

    def record(self, numbers: Indices) -> list[Document]:
        """Write the attacks. `numbers` has each row's number in the data."""
        changes: dict[int, Document] = {}
        cells = numbers[self.rows].tolist(), self.places.tolist(), self.values.tolist()
        for row, place, value in zip(*cells, strict=True):
            column = self.columns[place]
            name = column.name if isinstance(column.name, str) else str(place)
            changes.setdefault(row, {})[name] = _stored_cell(column, value)
        return [{"row": row, "changes": changed} for row, changed in changes.items()]


def _stored_cell(column: Column, value: float) -> Any:
    if value != value:
        return None
    if column.categories:
        return _stored_category(column.categories[int(value)])
    return int(value) if value.is_integer() and abs(value) < EXACT_IN_FLOAT64 else value


def _stored_category(category: Any) -> Any:
    """Keep a category's type and spacing, and the way that a blank is written, since a model may see them."""
    if is_missing(category):
        return {"blank": str(category)}
    category = category.item() if isinstance(category, np.number | np.bool_) else category
    return category if isinstance(category, int | float) else spelling(category)


@dataclass(frozen=True, eq=False)
class StoredAttacks:
    """A certificate's attacks. Their shape has been checked, and nothing else."""

    rows: Indices
    """Their numbers in the data."""
    cells: dict[int, list[tuple[int, Any]]]
    """For the place of each column, the attacks that change it and what they write there."""

    @classmethod
    def read(cls, stored: Any, table: Table, names: Sequence[str] | None) -> Self:
        """Read the attacks. Their columns have the certificate's `names` or, with none, their positions."""
        require(type(stored) is list and len(stored) <= len(table), "there are more attacks than rows")
        keys = names or [str(place) for place in range(table.n_columns)]
        keys = table.names if table.names and sorted(table.names) == sorted(keys) else keys
        require(len(keys) == table.n_columns, f"{_MALFORMED}it names other columns than the data has")
        place_of = {key: place for place, key in enumerate(keys)}
        cells: dict[int, list[tuple[int, Any]]] = {}
        for number, attack in enumerate(stored):
            is_whole = type(attack) is dict and set(attack) == {"row", "changes"} and bool(attack["changes"])
            require(is_whole, f"{_MALFORMED}an attack must have exactly a row and its changes")
            for key, cell in attack["changes"].items():
                if key not in place_of:
                    raise InvalidCertificate(f"an attack changes {key!r:.40}, which is no column of the data")
                if not _is_cell(cell, table.columns[place_of[key]]):
                    raise InvalidCertificate(f"an attack writes {cell!r:.40} into the column {key!r:.40}")
                cells.setdefault(place_of[key], []).append((number, cell))
        return cls(as_indices([attack["row"] for attack in stored], "attacks", len(table)), cells)

    def new_categories(self, table: Table) -> dict[int, list[Any]]:
        """List, for the place of each column of categories, those that attacks use and no row has."""
        found = {}
        for place, cells in self.cells.items():
            if (column := table.columns[place]).kind == "category":
                known = {spelling(category).strip() for category in column.categories}
                used = {spelling(cell).strip(): cell for _, cell in cells if isinstance(cell, _PLAIN)}
                found[place] = [cell for text, cell in used.items() if text and text not in known]
        return found

    def with_categories(self, table: Table) -> Table:
        """Add the `new_categories`. The threat still decides if attacks may use them."""
        columns = {
            place: replace(table.columns[place], categories=(*table.columns[place].categories, *more))
            for place, more in self.new_categories(table).items()
        }
        if not columns:
            return table
        return replace(table, _columns=tuple(columns.get(*own) for own in enumerate(table.columns)))

    def examples(self, rows: Floats, columns: Sequence[Column]) -> Floats:
        """Apply each attack to its own line of `rows`. A category that has no code becomes infinite."""
        examples = rows.copy()
        for place, cells in self.cells.items():
            numbers, values = zip(*cells, strict=True)
            examples[numbers, place] = _coded(values, columns[place])
        return examples


def _is_cell(cell: Any, column: Column) -> bool:
    if type(cell) is float:
        return math.isfinite(cell)
    if column.kind not in _CODED:
        return cell is None or type(cell) is int
    is_blank = type(cell) is dict and set(cell) == {"blank"} and type(cell["blank"]) is str
    return cell is None or is_blank or isinstance(cell, _PLAIN)


def _coded(cells: Sequence[Any], column: Column) -> list[float]:
    if column.kind not in _CODED:
        return [np.nan if cell is None else cell for cell in cells]
    stored = list(map(_stored_category, column.categories))
    exact = {repr(cell): code for code, cell in enumerate(stored)}
    trimmed = {spelling(cell).strip(): code for code, cell in reversed(list(enumerate(stored)))}
    return [
        exact.get(
            repr(cell), trimmed.get(spelling(cell).strip(), np.inf) if isinstance(cell, _PLAIN) else np.nan
        )
        for cell in cells
    ]
