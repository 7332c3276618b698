"""Rows in which each cell is a number, a word or a blank, whatever the other rows hold."""

import datetime
import hashlib
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas
from numpy.typing import NDArray

from certify._core.arrays import Indices
from certify._core.cells import DAY, days_since_1970, read_alone
from certify._core.columns import NO_VALUE
from certify._core.labels import Labels, as_labels, is_missing, spelling
from certify._core.rows import LARGEST_VALUE
from certify._core.slices import row_slices

Words = NDArray[np.object_]
Digests = NDArray[np.uint64]
"""Each row has 128 bits, as two integers."""


@dataclass(frozen=True, eq=False)
class RowCells:
    numbers: NDArray[Any]
    """It is NaN for a word or a blank. Its type holds every cell exactly, and must decide nothing."""
    words: dict[int, Words] = field(default_factory=dict)
    """For each column that has any, its words, and None for a number or a blank."""

    @classmethod
    def of_array(cls, rows: NDArray[Any]) -> Self:
        if rows.dtype.kind not in "biuf":
            return cls.of_columns(rows.T)
        # The kernels subtract long integers exactly, but not once a row with a fraction has joined them.
        wider = np.float64 if rows.itemsize >= 8 else np.uint8 if rows.dtype == bool else rows.dtype
        return cls(rows.astype(np.float32 if rows.dtype == np.float16 else wider, copy=False))

    @classmethod
    def of_columns(cls, columns: Iterable[Any]) -> Self:
        """Read columns that are arrays of numbers, or else sequences of any cells."""
        values, words = [], {}
        for place, column in enumerate(columns):
            if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
                values.append(column.astype(np.float64))
                continue
            cells = _contents(column)
            is_word = np.fromiter((isinstance(cell, str) for cell in cells), bool, len(cells))
            values.append(np.where(is_word, np.nan, cells).astype(np.float64))
            if is_word.any():
                words[place] = np.where(is_word, cells, np.array(None))
        return cls(np.column_stack(values), words)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def n_columns(self) -> int:
        return int(self.numbers.shape[1])

    def take(self, rows: Indices | slice) -> "RowCells":
        """Select rows. A column in which none of them has a word is then one of numbers."""
        words = {place: column[rows] for place, column in self.words.items()}
        return RowCells(self.numbers[rows], {at: own for at, own in words.items() if pandas.notna(own).any()})

    def joined(self, other: "RowCells") -> "RowCells":
        words = {
            place: np.concatenate([side.words.get(place, np.full(len(side), None)) for side in (self, other)])
            for place in sorted({*self.words, *other.words})
        }
        return RowCells(np.concatenate([self.numbers, other.numbers]), words)

    def floats(self) -> NDArray[np.float64]:
        """Return a copy of the numbers, in the one type and layout that members get, and with no -0."""
        return np.asarray(np.add(self.numbers, 0.0, dtype=np.float64, order="C"))

    def spelt(self, place: int) -> Words:
        """Return a column as text, with NaN for a blank."""
        values = self.numbers[:, place]
        cells = np.array(self.words.get(place, np.full(len(self), None)))
        cells[pandas.isna(cells)] = np.nan
        cells[~np.isnan(values)] = [spelling(value) for value in values[~np.isnan(values)].tolist()]
        return cells

    def digests(self) -> Digests:
        """Hash each row's content. The hash is part of the stored format, since it decides a row's part."""
        endings = [b""] * len(self)
        for place, column in sorted(self.words.items()):
            for row in np.flatnonzero(pandas.notna(column)).tolist():
                endings[row] += f"{place} {len(column[row])} {column[row]}".encode(errors="surrogatepass")
        found = bytearray()
        for part in row_slices(self.numbers):
            values = RowCells(self.numbers[part]).floats().astype("<f8", copy=False)
            values[np.isnan(values)] = np.inf  # NaN has many bit patterns.
            for line, ending in zip(values, endings[part], strict=True):
                found += hashlib.sha256(line.tobytes() + ending).digest()[:16]
        return np.frombuffer(found, "<u8").reshape(-1, 2)

    def require_finite(self, names: Sequence[Any]) -> None:
        for part in row_slices(self.numbers) if self.numbers.dtype.kind == "f" else ():
            if (is_large := np.abs(self.numbers[part], dtype=np.float64) > LARGEST_VALUE).any():
                row, place = np.argwhere(is_large)[0].tolist()
                raise ValueError(
                    f"X has {self.numbers[part][row, place]} at row {part.start + row}, column "
                    f"{names[place]!r}; values must be finite and at most {LARGEST_VALUE:g} in size"
                )


def content_of(cell: Any) -> float | str:
    """Return a cell's number or word, or NaN. A date is its number of days since 1970.

    Text that spells a number is that number, since one odd cell makes a reader keep a column as text. For the
    same reason, text that a reader takes for a blank among numbers is a blank everywhere.
    """
    if isinstance(cell, str | bytes):
        return np.nan if spelling(cell).strip().lower() in NO_VALUE else read_alone(spelling(cell))
    if is_missing(cell):
        return np.nan
    if isinstance(cell, numbers.Real | Decimal | np.bool_):
        return float(cell)
    if isinstance(cell, np.datetime64):
        cell = cell.astype("M8[us]").item()
    if isinstance(cell, datetime.date):
        return days_since_1970(datetime.datetime.fromisoformat(cell.isoformat()))
    if isinstance(cell, datetime.timedelta):
        return cell / DAY
    raise TypeError(f"each cell of the argument must be a string, a number or a date, not {cell!r:.40}")


def _contents(column: Any) -> Words:
    known: dict[Any, float | str] = {}

    def content(cell: Any) -> float | str:
        if type(cell) is not str:
            return content_of(cell)
        return known[cell] if cell in known else known.setdefault(cell, content_of(cell))

    return np.fromiter(map(content, column), object, len(column))


def label_rank(label: Any) -> tuple[bool, float, str]:
    """Place a label in the order that decides ties: numbers by value, also as text, and then words."""
    content = content_of(label) if isinstance(label, numbers.Real) else read_alone(spelling(label))
    return (True, 0, content) if isinstance(content, str) else (False, content, spelling(label))


def label_name(label: Any) -> str:
    """Spell a whole number in one way, since one odd label makes a reader keep 1.0 or True as text."""
    content = read_alone(name := spelling(label))
    return name if isinstance(content, str) or content % 1 or abs(content) >= 2**53 else spelling(content)


def ordered_labels(y: Any, n_rows: int) -> Labels:
    """Code the labels in an order that no further label can change, as 10 would come before 2 beside "x"."""
    labels = as_labels(y, n_rows)
    ranks, firsts = [label_rank(label) for label in labels.classes.tolist()], dict[str, Any]()
    for label in labels.classes.tolist():
        if (first := firsts.setdefault(label_name(label), label)) is not label:
            raise ValueError(
                f"y has both {first!r:.40} and {label!r:.40}, which a reader takes for one label or for two, "
                "depending on the other rows; write one label in one way, and give two labels other names"
            )
    order = np.array(sorted(range(len(ranks)), key=ranks.__getitem__))
    return Labels(np.argsort(order).astype(np.int32)[labels.codes], labels.classes[order])


def group_digests(groups: Any, n_rows: int) -> Digests:
    """Hash the name of each row's group. A long id keeps all of its digits."""
    found = as_labels(groups, n_rows, "groups")
    names = [_group_name(group).encode(errors="surrogatepass") for group in found.classes.tolist()]
    digests = b"".join(hashlib.sha256(name).digest()[:16] for name in names)
    return np.frombuffer(digests, "<u8").reshape(-1, 2)[found.codes]


def _group_name(group: Any) -> str:
    name = spelling(group).strip()
    content = read_alone(name)
    return name if isinstance(content, str) or abs(content) >= 2**53 else spelling(content)
