"""The columns that a stored model takes as categories."""

import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from certify._core.labels import is_missing

_TRUTH_VALUES = {"true": 1, "false": 0}


@dataclass(frozen=True, eq=False)
class Category:
    form: Literal["pandas", "plain", "code"]
    """pandas' type for categories; the values themselves; or numbers that the model takes as they are."""
    values: Any = ()
    """Those that the model knows, in its order, if its file lists them."""
    has_numbers: bool = False
    """Whether the values are numbers, where none is listed."""

    def knows(self, cell: Any) -> bool:
        return self._key(cell) in self._known

    def own_cells(self, cells: Any) -> Any:
        """Write a pandas Series in the model's values. pandas' type has a blank for one that it lacks."""
        import pandas

        codes, distinct = pandas.factorize(cells)
        if self.form == "pandas":
            places = np.array([*(self._known.get(self._key(cell), -1) for cell in distinct), -1])
            return pandas.Series(pandas.Categorical.from_codes(places[codes], self.values), cells.index)
        own = np.array([*map(self._own_value, distinct), self._blank], object)
        written = pandas.Series(own[codes], cells.index, object)
        return written.infer_objects() if self._takes_numbers else written

    @cached_property
    def _takes_numbers(self) -> bool:
        present = [value for value in self.values if not is_missing(value)]
        return not any(isinstance(value, str) for value in present) if present else self.has_numbers

    @cached_property
    def _blank(self) -> Any:
        """scikit-learn's encoders tell None from NaN."""
        return next((value for value in self.values if is_missing(value)), np.nan)

    @cached_property
    def _known(self) -> dict[Any, int]:
        keys = (_tidied(value) if isinstance(value, str) else value for value in self.values)
        return {key: place for place, key in reversed(list(enumerate(keys)))}

    @cached_property
    def _texts_by_number(self) -> dict[Any, str]:
        return {as_number(key): key for key in self._known if isinstance(key, str)}

    def _key(self, cell: Any) -> Any:
        """A cell matches as written or else as a number, since a column with a blank writes 2 as 2.0."""
        key = _tidied(cell) if isinstance(cell, str) else cell
        if key in self._known or (number := as_number(key)) is None:
            return key
        return self._texts_by_number.get(number, number)

    def _own_value(self, cell: Any) -> Any:
        if self.knows(cell):
            return self.values[self._known[self._key(cell)]]
        number = as_number(cell) if self._takes_numbers else None
        return cell if number is None else number


def as_number(cell: Any) -> Any:
    """Return the number that a cell is or spells, as an integer if it is whole; or None."""
    text = str(cell).strip().lower()
    try:
        number = _TRUTH_VALUES[text] if text in _TRUTH_VALUES else float(text)
    except ValueError:
        return None
    if text.lstrip("+-").isdecimal():
        return int(text)
    return int(number) if float(number).is_integer() else number


def _tidied(text: str) -> str:
    """As the readers of files leave a cell."""
    return unicodedata.normalize("NFC", text.strip())
