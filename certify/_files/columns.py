"""Which column of a table is the label, which the id, and which are measured."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from .options import Options, option

_USUAL_LABEL_NAMES = ("label", "labels", "class", "target", "y")
_NAMES_LISTED = 12


class UnknownColumn(ValueError):
    """The table's names lack one that is needed."""


@dataclass(frozen=True, eq=False)
class Table:
    """What one file or DataFrame holds."""

    source: str
    X: NDArray[Any]
    labels: NDArray[Any] | None = None
    ids: NDArray[Any] | None = None
    columns: tuple[str, ...] | None = None
    label_name: str | None = None
    lines: Sequence[int] | None = None
    """The line of a text file on which each row starts."""

    def place(self, row: int) -> str:
        return f"{self.source}, " + (f"row {row}" if self.lines is None else f"line {self.lines[row]}")


@dataclass(frozen=True)
class Wanted:
    """What to take from a table. A test table gives the training table's `features`, in their order."""

    labels: bool = True
    features: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Roles:
    """Positions among a table's columns."""

    features: list[int]
    label: int | None
    id: int | None


def assign_roles(names: Sequence[str], options: Options, wanted: Wanted, source: str) -> Roles:
    label = _label_position(names, options.label, source) if wanted.labels else None
    if wanted.features is not None:
        return Roles([position(names, name, source) for name in wanted.features], label, None)
    id = None if options.id is None else position(names, options.id, source)
    ignored = {index for name in options.ignore for index in _matches(names, name, source)}
    if label is not None and (label == id or label in ignored):
        raise ValueError(f"the label column {names[label]!r} cannot also be the id, or be ignored")
    features = [index for index in range(len(names)) if index not in ignored and index not in (label, id)]
    if not features:
        raise ValueError(f"{source} has no column left to measure distances in; it has {listed(names)}")
    name, count = Counter(names[index] for index in features).most_common(1)[0]
    if count > 1:
        raise _repeated_name(name, count, source)
    return Roles(features, label, id)


def position(names: Sequence[str], name: str, source: str) -> int:
    found = _matches(names, name, source)
    if len(found) > 1:
        raise _repeated_name(name, len(found), source)
    return found[0]


def loosely(text: str) -> str:
    """The same for texts that differ only in case, width, spacing or invisible characters."""
    spaced = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return "".join(filter(str.isprintable, spaced))


def listed(names: Sequence[str]) -> str:
    shown = [repr(name) for name in names]
    if len(shown) > _NAMES_LISTED:
        shown[_NAMES_LISTED - 2 : -2] = ["..."]
    return ", ".join(shown)


def leave_out(name: str) -> str:
    """The advice for a column that cannot be measured."""
    return f"leave the column out with {option('ignore', name)}"


def _matches(names: Sequence[str], name: str, source: str) -> list[int]:
    found = [index for index, other in enumerate(names) if other == name]
    found = found or [index for index, other in enumerate(names) if loosely(other) == loosely(name)]
    if not found:
        raise UnknownColumn(f"{source} has no column {name!r}; it has {listed(names)}")
    return found


def _label_position(names: Sequence[str], label: str | None, source: str) -> int:
    if label is not None:
        return position(names, label, source)
    usual = [index for index, name in enumerate(names) if loosely(name) in _USUAL_LABEL_NAMES]
    # Beside a column "x", a column "y" is a coordinate.
    if "x" in map(loosely, names):
        usual = [index for index in usual if loosely(names[index]) != "y"]
    if len(usual) != 1:
        raise UnknownColumn(
            f"say which column of {source} holds the labels, such as {option('label', names[-1])}; "
            f"it has {listed(names)}"
        )
    return usual[0]


def _repeated_name(name: str, count: int, source: str) -> ValueError:
    return ValueError(f"{source} has {count} columns named {name!r}; give each a name of its own")
