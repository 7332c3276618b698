"""What a column's cells hold: numbers, booleans, dates or text. Each distinct cell is read once."""

import datetime
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, NoReturn

import numpy as np
import pandas
import pyarrow
from numpy.typing import NDArray
from pyarrow import compute

from certify._core.arrays import Floats
from certify._core.data_warnings import warn
from certify._core.options import option
from certify._core.rows import EXACT_IN_FLOAT64, LARGEST_VALUE

from .columns import Table, leave_out
from .dates import UnclearDate, is_date, read_dates
from .labels import usual_spellings
from .numbers import MISSING_SPELLINGS, NO_VALUE, NOT_AVAILABLE, TRUTH_VALUES, NumberReader, is_quantity

Kind = Literal["numbers", "dates", "text"]

_BLANKS = ("", "?")
_PLAIN_CELLS = (str, int, float, Decimal, np.number, np.bool_, datetime.date, datetime.time, np.datetime64)


class Cells:
    """One column of one file."""

    def __init__(self, table: Table, position: int, reader: NumberReader) -> None:
        assert table.columns is not None
        self._table, self._reader = table, reader
        self.name, self._column = table.columns[position], table.X[position]
        self._is_declared = isinstance(self._column.dtype, pandas.CategoricalDtype)
        self._numbers: Any = None
        if self._column.dtype.kind in "biuf" and isinstance(self._column.dtype, np.dtype):
            self._numbers = self._column
        elif _is_arrow_text(self._column):
            self._numbers = _plain_numbers(self._column, reader.mark)

    def kind(self) -> Kind | None:
        """What most of the cells look like. None if no cell has a value."""
        if self.name in self._table.categories:
            return "text"
        if self._numbers is not None:
            return None if self._numbers.iloc[:1].hasnans and self._numbers.isna().all() else "numbers"
        counts = np.bincount(self._codes + 1, minlength=len(self.texts) + 1)[1:][self._has_value]
        texts = [text for text, has_value in zip(self.texts, self._has_value, strict=True) if has_value]
        if not texts:
            return "text" if {"None", "none"} & set(self.texts) else None
        tests: dict[Kind, Any] = {"numbers": is_quantity, "dates": is_date}
        for kind, suits in tests.items():
            suited = np.fromiter(map(suits, texts), bool, len(texts))
            is_most = suited.mean() > 0.5 or 2 * counts[suited].sum() >= counts.sum()
            if suited.all() if self._is_declared else is_most:
                return kind
        return (
            "numbers" if all(text.lower() in TRUTH_VALUES or is_quantity(text) for text in texts) else "text"
        )

    def numbers(self) -> Any:
        """A Series. Its type is nullable only for booleans, and for integers that a float would round."""
        column = self._read_numbers() if self._numbers is None else self._numbers
        if column.dtype.kind == "f":
            values = column.to_numpy()
            is_checked = column is self._numbers and _is_arrow_text(self._column)
            if not is_checked and _largest(values) > LARGEST_VALUE:
                row = int((np.abs(values, dtype=np.float64) > LARGEST_VALUE).argmax())
                cell = str(self._column.iloc[row]).strip()
                self._refuse(
                    row, f"values must be finite and at most {LARGEST_VALUE:g} in size, not {cell!r}"
                )
            fractions = (np.abs(part - np.trunc(part)) > 0 for part in (values[:99], values))
            if column is self._numbers and (has_mark := next(filter(np.any, fractions), None)) is not None:
                mark, first = self._table.usual_mark, int(has_mark.argmax())
                self._reader.note(mark, str(values[first]).replace(".", mark), lambda: self._place(first))
        return column

    def spread(self, values: Any) -> Any:
        """A Series, from a value for each distinct cell."""
        return pandas.Series(pandas.Series(values).array.take(self._codes, allow_fill=True))

    def words(self, meant: list[Any]) -> Any:
        """A Series, from a text or NaN for each distinct cell. Most columns need no change."""
        is_same = meant == self._factorized[1] and _is_arrow_text(self._column)
        if is_same and pandas.Series(meant).dtype == "str":  # Before pandas 3, text is held as objects.
            return pyarrow.chunked_array(self._column).to_pandas()
        return self.spread(meant or [""])

    def warn_of_lookalikes(self, words: list[str]) -> None:
        """Not for free text, in which most cells differ."""
        if self.name in self._table.categories or 2 * len(words) > len(self._column):
            return
        if pair := next((pair for pair in usual_spellings(words).items() if pair[0] != pair[1]), None):
            warn(
                f"The column {self.name!r} of {self._table.source} has both {pair[1]!r:.40} and "
                f"{pair[0]!r:.40}. They count as two categories; if they are one, spell them alike."
            )

    @property
    def has_blanks(self) -> bool:
        return bool((self._codes < 0).any())

    @cached_property
    def texts(self) -> list[str]:
        """Each distinct cell, less the space around it."""
        return [unicodedata.normalize("NFC", str(cell).strip()) for cell in self._factorized[1]]

    @cached_property
    def _factorized(self) -> tuple[NDArray[np.intp], list[Any]]:
        column = self._column
        if column.dtype == object and pandas.api.types.infer_dtype(column) not in ("string", "empty"):
            for row, cell in enumerate(column.tolist()):
                if not isinstance(cell, _PLAIN_CELLS) and cell is not None and cell is not pandas.NA:
                    self._refuse(row, f"{cell!r:.40} is not a number, a date or text")
        if column.dtype.kind == "m":
            self._refuse(0, "a duration needs a unit, so write it as a number")
        codes, distinct = pandas.factorize(column)
        return codes, distinct.tolist()

    @property
    def _codes(self) -> NDArray[np.intp]:
        return self._factorized[0]

    @cached_property
    def _has_value(self) -> NDArray[np.bool_]:
        return np.array([text.lower() not in NO_VALUE for text in self.texts], bool)

    def _read_numbers(self) -> Any:
        values: list[Any] = [None] * len(self.texts)
        for code in np.flatnonzero(self._has_value).tolist():
            cell = self._factorized[1][code]
            try:
                if isinstance(cell, str):
                    cell = self._reader.read(self.texts[code], lambda: self._place(self._row(code)))  # noqa: B023
            except ValueError as error:
                self._refuse(self._row(code), str(error))
            values[code] = float(cell) if isinstance(cell, Decimal) and cell != int(cell) else cell
        present = [value for value in values if value is not None]
        if present and all(isinstance(value, bool) for value in present):
            column = self.spread(pandas.array(values, "boolean"))
        elif rounded := [value for value in present if abs(value) >= EXACT_IN_FLOAT64 and is_rounded(value)]:
            whole = [value if value is None or value % 1 else int(value) for value in values]
            if not all(value % 1 == 0 and -(2**63) <= value < 2**63 for value in present):
                row = self._row(values.index(rounded[0]))
                self._refuse(row, f"{rounded[0]!s:.40} has more digits than a float holds")
            column = self.spread(pandas.array(whole, "Int64"))
        else:
            own = getattr(self._column.dtype, "categories", self._column).dtype
            own = getattr(own, "numpy_dtype", own)
            column = self.spread(np.array(values, np.float64))
            return column.astype(own) if own.kind in "iuf" and not column.hasnans else column
        return column if column.hasnans else column.astype(column.dtype.numpy_dtype)

    def _row(self, code: int) -> int:
        return int((self._codes == code).argmax())

    def _place(self, row: int) -> str:
        return f"{self._table.place(row)}, column {self.name!r}"

    def _refuse(self, row: int, fault: str) -> NoReturn:
        advice = (
            f"; correct it, compare the column as text with {option('categories', self.name)}, "
            f"{leave_out(self.name)}, or use {option('id', self.name)} if the column names the rows"
        )
        raise ValueError(f"{self._place(row)}: {fault}{'' if ';' in fault[-60:] else advice}") from None


def typed_together(parts: Sequence[Cells]) -> list[Any]:
    """A Series for one column of each file. The first file that has values decides what they are."""
    kind = next(filter(None, (part.kind() for part in parts)), "numbers")
    if kind == "numbers":
        return [part.numbers() for part in parts]
    texts = list(dict.fromkeys(text for part in parts for text in part.texts))
    meant: dict[str, Any]
    if kind == "text":
        missing = _missing_among(texts + [""] * any(part.has_blanks for part in parts))
        meant = {text: text for text in texts if text not in missing}
        parts[0].warn_of_lookalikes(list(meant))
        return [part.words([meant.get(text, np.nan) for text in part.texts]) for part in parts]
    texts = [text for text in texts if text.lower() not in NO_VALUE]
    try:
        dates = read_dates(texts)
    except UnclearDate as error:
        cell, fault = error.args
        part = next(part for part in parts if cell in part.texts)
        part._refuse(part._row(part.texts.index(cell)), f"{cell!r:.40} {fault}")
    meant = dict(zip(texts, dates, strict=True))
    return [part.spread(np.array([meant.get(text) for text in part.texts], dates.dtype)) for part in parts]


def _is_arrow_text(column: Any) -> bool:
    return bool(column.dtype == pandas.ArrowDtype(pyarrow.string()))


def _plain_numbers(column: Any, mark: str) -> Any:
    """Convert a column of text to floats at once. Return None unless each cell is missing or a short number.

    This only saves time: `Cells` reads any other column cell by cell, and names its faults.
    """
    texts = pyarrow.chunked_array(column)
    # A cast is slow to fail, since it words an error for each cell. So the first cells are tried alone.
    if _floats(texts[:100], mark) is None or (numbers := _floats(texts, mark)) is None:
        return None
    return pandas.Series(numbers, copy=False) if _largest(numbers) < EXACT_IN_FLOAT64 else None


def _largest(values: NDArray[Any]) -> float:
    """Return the largest size among the values that are not NaN."""
    return max(float(np.fmax.reduce(values)), -float(np.fmin.reduce(values)))


def _floats(texts: Any, mark: str) -> Floats | None:
    if mark == ",":  # A point may then mark thousands, so it is made to fail.
        texts = compute.replace_substring(compute.replace_substring(texts, ".", "_"), ",", ".")
    with suppress(pyarrow.ArrowInvalid):
        return np.asarray(texts.cast("float64"))
    with suppress(pyarrow.ArrowInvalid):
        return np.asarray(compute.if_else(compute.equal(texts, ""), None, texts).cast("float64"))
    with suppress(pyarrow.ArrowInvalid):
        texts = compute.ascii_trim_whitespace(texts)
        is_missing = compute.is_in(texts, pyarrow.array(MISSING_SPELLINGS))
        return np.asarray(compute.if_else(is_missing, None, texts).cast("float64"))
    return None


def is_rounded(number: Any) -> bool:
    return not isinstance(number, float) and (
        abs(number) > LARGEST_VALUE or int(float(number)) != int(number)
    )


def _missing_among(words: list[str]) -> set[str]:
    """NA may be a word, such as North America. Taking it for missing never makes two words one."""
    present = set(words)
    others = present.difference(NOT_AVAILABLE)
    if present.intersection(_BLANKS) or (
        others and all(word.isupper() and 1 < len(word) < 5 for word in others)
    ):
        return set(_BLANKS)
    return {next((word for word in NOT_AVAILABLE if word in present), "")}
