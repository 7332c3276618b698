"""Dates written as text."""

import re
import warnings
from typing import Any

from numpy.typing import NDArray

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")
_DATE = re.compile(
    rf"([a-z]{{3,9}}, )?(\d{{4}}([-/.])\d\d?\3\d\d?|\d\d?([-/.]) ?\d\d?\4 ?(\d{{4}}|\d\d)"
    rf"|\d\d?(st|nd|rd|th|\.)?[- ]{_MONTH},?[- ]\d{{2,4}}|{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}})"
    r"(,?[T ]\d.*)?",
    re.IGNORECASE,
)


class UnclearDate(Exception):
    """Its arguments are the cell, and what is wrong with it."""


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def read_dates(cells: list[str]) -> NDArray[Any]:
    """In UTC. Other forms than ISO 8601 are read only if just one order of day and month suits every cell."""
    import pandas
    from pandas.tseries.api import guess_datetime_format

    for cell in (cell for cell in cells if not is_date(cell)):
        raise UnclearDate(cell, "is not a date")
    forms = {"ISO8601"}
    if not _ISO_DATE.fullmatch(cells[0]):
        orders = (False,) if cells[0][:4].isdecimal() else (False, True)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            forms = {guess_datetime_format(cells[0], dayfirst=order) or "ISO8601" for order in orders}
    readings = [pandas.to_datetime(cells, format=form, errors="coerce", utc=True) for form in sorted(forms)]
    best, *others = sorted(readings, key=lambda dates: dates.isna().sum())
    if best.hasnans:
        raise UnclearDate(cells[best.isna().argmax()], "is not a clear date, written as 2024-01-31 is")
    for other in (other for other in others if not other.hasnans and not other.equals(best)):
        raise UnclearDate(
            cells[(other != best).argmax()], "could have the day or the month first, unlike 2024-01-31"
        )
    dates: NDArray[Any] = best.tz_localize(None).to_numpy()
    return dates
