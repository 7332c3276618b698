"""A table's columns, and finding one by its name or position."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .options import option
from .wording import listed, loosely

Name = str | int
"""A column's name, or its position."""
Kind = Literal["number", "boolean", "date", "category", "wide"]
"""A date is held as microseconds. A wide column has values that a float would round, and is coded too."""

NOT_AVAILABLE = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
BLANKS = ("", "?")
"""Among words, a reader takes either these for a missing cell, or one of the spellings above."""
# Among numbers or dates these can mean nothing else. Among words they may.
MISSING_SPELLINGS = ("", " ", "?", *NOT_AVAILABLE, "None", "NaT", "-", "--", "\N{EN DASH}", ".", "\\N")
NO_VALUE = {spelling.lower() for spelling in MISSING_SPELLINGS}

_USUAL_LABEL_NAMES = ("label", "labels", "class", "target", "y")


class UnknownColumn(ValueError):
    """The table's names lack one that is needed."""


@dataclass(frozen=True)
class Column:
    name: Name
    """The column's name or, in an array with no names, its position."""
    key: Hashable
    """What indexes it in the caller's X. The columns that come from one column of vectors share it."""
    kind: Kind = "number"
    categories: tuple[Any, ...] = ()
    """For each code, the value as the caller first wrote it."""
    has_missing: bool = False
    is_integer: bool = False
    """Whether the caller gave it an integer or boolean type."""

    def cell(self, value: Any) -> bool | int | float | str | None:
        """Convert a stored number back to the value that people read."""
        if value != value:
            return None
        if self.categories:
            return str(self.categories[int(value)]).strip()
        if self.kind == "date":
            return str(np.datetime_as_string(np.datetime64(int(value), "us"), "auto"))
        if self.kind == "boolean":
            return bool(value)
        return int(value) if float(value).is_integer() and abs(float(value)) < 2**64 else float(str(value))


def field_of(name: Name) -> Name:
    """Return the name of the column of vectors that "v[3]" comes from."""
    return re.sub(r"\[\d+\]$", "", name) if isinstance(name, str) else name


class Names:
    """The names of a table's columns or, if it has none, their positions."""

    def __init__(self, names: Sequence[Name], source: str = "X") -> None:
        self.names, self.source = names, source
        self._places: dict[str, list[int]] = {}
        own = set(map(str, names))
        for place, name in enumerate(names):
            # Beside a column "v", one named "v[0]" is no part of it.
            for spelt in {str(name)} | ({str(field_of(name))} - own):
                self._places.setdefault(spelt, []).append(place)

    def __contains__(self, name: Name) -> bool:
        return str(name).strip() in self._places

    def canonical(self, name: Name) -> Name:
        """Spell a name as the table does. A number is a position, unless a column has it as its name."""
        if name not in self:
            alike = [spelt for spelt in self._places if loosely(spelt) == loosely(str(name))]
            if isinstance(name, int) and -len(self.names) <= name < len(self.names):
                return self.names[name]
            if len(alike) != 1:
                raise UnknownColumn(f"{self.source} has no column {name!r}; it has {listed(self.names)}")
            name = alike[0]
        return int(name) if isinstance(self.names[0], int) else str(name).strip()

    def places(self, name: Name) -> list[int]:
        """List a column's positions. A column of vectors has several."""
        return self._places[str(self.canonical(name))]

    def label(self, name: Name | None) -> Name:
        if name is not None:
            return self.canonical(name)
        usual = [name for name in self.names if loosely(str(name)) in _USUAL_LABEL_NAMES]
        # Beside a column "x", a column "y" is a coordinate.
        if any(loosely(str(name)) == "x" for name in self.names):
            usual = [name for name in usual if loosely(str(name)) != "y"]
        if len(usual) != 1:
            example = option("y", self.names[-1] if self.names else "NAME", flag="label")
            raise UnknownColumn(
                f"say which column of {self.source} holds the labels, such as {example}; it has "
                f"{listed(self.names)}"
            )
        return usual[0]
