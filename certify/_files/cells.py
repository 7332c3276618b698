"""Deciding what each column holds (numbers, booleans, dates or text), and converting its cells.

The training and the test file are typed together. Each distinct cell is read once. The result is an array if
one can hold every cell exactly, and else a DataFrame.
"""

import datetime
import re
import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, NoReturn

import numpy as np
import pandas
import pyarrow
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format
from pyarrow import compute

from certify._core.arrays import Floats, Mask
from certify._core.cells import TRUTH_VALUES, read_alone
from certify._core.columns import BLANKS, MISSING_SPELLINGS, NO_VALUE, NOT_AVAILABLE
from certify._core.data_warnings import warn
from certify._core.options import option
from certify._core.rows import EXACT_IN_FLOAT64, LARGEST_VALUE
from certify._core.spilling import column_stack

from .columns import FileTable, leave_out
from .labels import usual_spellings
from .numbers import NumberReader, is_quantity, narrowed

_ROWS_PER_BLOCK = 2048
_MICROSECONDS_PER_DAY = 86_400 * 10**6

Kind = Literal["numbers", "dates", "text"]

_PLAIN_CELLS = (str, int, float, Decimal, np.number, np.bool_, datetime.date, datetime.time, np.datetime64)

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")
_DATE = re.compile(
    rf"([a-z]{{3,9}}, )?(\d{{4}}([-/.])\d\d?\3\d\d?|\d\d?([-/.]) ?\d\d?\4 ?(\d{{4}}|\d\d)"
    rf"|\d\d?(st|nd|rd|th|\.)?[- ]{_MONTH},?[- ]\d{{2,4}}|{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}})"
    r"(,?[T ]\d.*)?",
    re.IGNORECASE,
)


def features_of(tables: Sequence[FileTable], decimal: str | None) -> tuple[list[Any], dict[str, str]]:
    """Return X for each of the tables, which have the same columns.

    The second result names each column that has a cell whose meaning other rows decide, with such a cell.
    """
    names = tables[0].columns or ()
    readers = [NumberReader(table.usual_mark, decimal) for table in tables]
    columns, dependent = [], {}
    for at, name in enumerate(names):
        cells = [Cells(table, at, reader) for table, reader in zip(tables, readers, strict=True)]
        typed, cell = _typed_together(cells)
        columns.append(typed)
        if cell is not None:
            dependent[name] = cell
    for reader in readers:
        reader.finish()
    arrays = [_array([parts[at] for parts in columns], table) for at, table in enumerate(tables)]
    if all(array is not None for array in arrays):
        return arrays, dependent
    frames = zip(*(_alike(parts, tables) for parts in columns), strict=True)
    return [pandas.DataFrame(dict(zip(names, frame, strict=True)), copy=False) for frame in frames], dependent


def _array(columns: list[Any], table: FileTable) -> Any:
    """Stack the columns, or return None if that loses a cell. Numbers from text get the narrowest type."""
    if not all(column.dtype.kind in "biuf" and not column.hasnans for column in columns):
        return None
    values = [column.to_numpy() for column in columns]
    if table.lines is None:
        is_float = np.result_type(*{column.dtype for column in values}).kind == "f"
        return None if is_float and any(map(_would_round, columns)) else column_stack(values)
    if any(map(_would_round, columns)):
        return None
    is_long = any(_long(column).size for column in values if column.dtype.kind in "iu")
    values = [narrowed(column) for column in values]
    dtype = np.float64 if is_long else np.result_type(*{column.dtype for column in values})
    stacked = np.empty((len(values[0]), len(values)), dtype)
    for start in range(0, len(stacked), _ROWS_PER_BLOCK):  # A block is turned while it is in the cache.
        rows = slice(start, start + _ROWS_PER_BLOCK)
        stacked[rows] = np.array([column[rows] for column in values], dtype).T
    return stacked


def _alike(parts: list[Any], tables: Sequence[FileTable]) -> list[Any]:
    """Give one column the same type in each table, unless that would round."""
    parts = [
        part.astype(np.int64)
        if table.lines is not None and part.dtype.kind == "f" and narrowed(part.to_numpy()).dtype.kind != "f"
        else part
        for part, table in zip(parts, tables, strict=True)
    ]
    dtypes = [part.dtype for part in parts if part.notna().any()] or [parts[0].dtype]
    if len({part.dtype for part in parts}) == 1 or any(map(_would_round, parts)):
        return parts
    if all(dtype.kind == "b" for dtype in dtypes):
        return [part.astype("boolean") for part in parts]
    return [part.astype(np.float64 if dtypes[0].kind in "biuf" else dtypes[0]) for part in parts]


def _long(values: Any) -> Any:
    return values[(values > EXACT_IN_FLOAT64) | (values < -EXACT_IN_FLOAT64)]


def _would_round(column: Any) -> bool:
    return column.dtype.kind in "iu" and any(map(_is_rounded, _long(column.dropna().to_numpy()).tolist()))


class Cells:
    """The cells of one column of one file."""

    def __init__(self, table: FileTable, position: int, reader: NumberReader) -> None:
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
        """Say what most of the cells look like, or return None if no cell has a value."""
        if self.name in self._table.categories:
            return "text"
        if self._numbers is not None:
            return None if self._numbers.iloc[:1].hasnans and self._numbers.isna().all() else "numbers"
        counts = np.bincount(self._codes + 1, minlength=len(self.texts) + 1)[1:][self._has_value]
        texts = [text for text, has_value in zip(self.texts, self._has_value, strict=True) if has_value]
        if not texts:
            return "text" if {"None", "none"} & set(self.texts) else None
        tests: dict[Kind, Any] = {"numbers": is_quantity, "dates": _is_date}
        for kind, suits in tests.items():
            suited = np.fromiter(map(suits, texts), bool, len(texts))
            is_most = suited.mean() > 0.5 or 2 * counts[suited].sum() >= counts.sum()
            if suited.all() if self._is_declared else is_most:
                return kind
        return (
            "numbers" if all(text.lower() in TRUTH_VALUES or is_quantity(text) for text in texts) else "text"
        )

    def numbers(self) -> Any:
        """Return a Series, which is nullable only for booleans and for integers that a float would round."""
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

    def dependent_number(self) -> str | None:
        """Find a cell such as 1,5, which is a number among numbers and a word among words."""
        if self.name in self._table.categories:
            return None
        if self._numbers is None:
            words = (text for text in filter(is_quantity, self.texts) if isinstance(read_alone(text), str))
            return next(filter(self._reader.can_read, words), None)
        if self._reader.mark == "," and _is_arrow_text(self._column):
            has_comma = self._column.str.contains(",", regex=False).to_numpy(bool, na_value=False)
            return str(self._column.iloc[has_comma.argmax()]).strip() if has_comma.any() else None
        return None

    def dependent_word(self) -> str | None:
        """Find a word that would be read otherwise in a column of numbers or of dates."""
        if self.name in self._table.categories:
            return None
        dates = (text for text in filter(_is_date, self.texts) if isinstance(read_alone(text), str))
        return self.dependent_number() or next(dates, None)

    def spread(self, values: Any) -> Any:
        """Make a Series from a value for each distinct cell."""
        return pandas.Series(pandas.Series(values).array.take(self._codes, allow_fill=True))

    def words(self, meant: list[Any]) -> Any:
        """Make a Series from a text or NaN for each distinct cell. Most columns need no change."""
        is_same = meant == self._factorized[1] and _is_arrow_text(self._column)
        if is_same and pandas.Series(meant).dtype == "str":  # Before pandas 3, text is held as objects.
            return pyarrow.chunked_array(self._column).to_pandas()
        return self.spread(meant or [""])

    def warn_of_lookalikes(self, words: list[str]) -> None:
        """Warn of categories that are spelt nearly alike, except in free text, where most cells differ."""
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
        """The distinct cells, without the space around them."""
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
    def _has_value(self) -> Mask:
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
        elif rounded := [value for value in present if abs(value) >= EXACT_IN_FLOAT64 and _is_rounded(value)]:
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


def _typed_together(parts: Sequence[Cells]) -> tuple[list[Any], str | None]:
    """Convert one column of each file to a Series. The first file that has values decides their kind.

    Also return a cell whose meaning the other rows decide, if there is one.
    """
    kind = next(filter(None, (part.kind() for part in parts)), "numbers")
    if kind == "numbers":
        return [part.numbers() for part in parts], next(
            filter(None, map(Cells.dependent_number, parts)), None
        )
    texts = list(dict.fromkeys(text for part in parts for text in part.texts))
    meant: dict[str, Any]
    if kind == "text":
        missing = _missing_among([*texts, ""] if any(part.has_blanks for part in parts) else texts)
        meant = {text: text for text in texts if text not in missing}
        parts[0].warn_of_lookalikes(list(meant))
        words = [part.words([meant.get(text, np.nan) for text in part.texts]) for part in parts]
        return words, next(filter(None, map(Cells.dependent_word, parts)), None)
    texts = [text for text in texts if text.lower() not in NO_VALUE]
    try:
        dates = _read_dates(texts)
    except _UnclearDate as error:
        cell, fault = error.args
        part = next(part for part in parts if cell in part.texts)
        part._refuse(part._row(part.texts.index(cell)), f"{cell!r:.40} {fault}")
    meant = dict(zip(texts, dates, strict=True))
    times = zip(texts, dates.astype("M8[us]").view(np.int64).tolist(), strict=True)
    return (
        [part.spread(np.array([meant.get(text) for text in part.texts], dates.dtype)) for part in parts],
        next((text for text, time in times if read_alone(text) != time / _MICROSECONDS_PER_DAY), None),
    )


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


def _is_rounded(number: Any) -> bool:
    return not isinstance(number, float) and (
        abs(number) > LARGEST_VALUE or int(float(number)) != int(number)
    )


def _missing_among(words: list[str]) -> set[str]:
    """Find the spellings that mean a missing cell, so that two different words never become one.

    NA may be a word, such as North America.
    """
    present = set(words)
    others = present.difference(NOT_AVAILABLE)
    if present.intersection(BLANKS) or (
        others and all(word.isupper() and 1 < len(word) < 5 for word in others)
    ):
        return set(BLANKS)
    return {next((word for word in NOT_AVAILABLE if word in present), "")}


class _UnclearDate(Exception):
    """A cell is no clear date. The arguments are the cell, and what is wrong with it."""


def _is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def _read_dates(cells: list[str]) -> NDArray[Any]:
    """Convert to UTC. Forms other than ISO 8601 need just one order of day and month to suit every cell."""
    if others := [cell for cell in cells if not _is_date(cell)]:
        raise _UnclearDate(others[0], "is not a date")
    forms = {"ISO8601"}
    if not _ISO_DATE.fullmatch(cells[0]):
        orders = (False,) if cells[0][:4].isdecimal() else (False, True)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            forms = {guess_datetime_format(cells[0], dayfirst=order) or "ISO8601" for order in orders}
    readings = [pandas.to_datetime(cells, format=form, errors="coerce", utc=True) for form in sorted(forms)]
    best, *rest = sorted(readings, key=lambda dates: dates.isna().sum())
    if best.hasnans:
        raise _UnclearDate(cells[best.isna().argmax()], "is not a clear date, written as 2024-01-31 is")
    if rest and not rest[0].hasnans and not rest[0].equals(best):
        raise _UnclearDate(
            cells[(rest[0] != best).argmax()], "could have the day or the month first, unlike 2024-01-31"
        )
    dates: NDArray[Any] = best.tz_localize(None).to_numpy()
    return dates
