"""What a written cell means by itself, whatever the other rows of its column hold."""

import datetime
import re
from contextlib import suppress

from .rows import LARGEST_VALUE

DAY = datetime.timedelta(days=1)
TRUTH_VALUES = {"false": False, "true": True}

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def read_alone(text: str) -> float | str:
    """Convert a plain number, a truth value or an ISO date to a number. Any other text stays as it is."""
    plain = text.strip().lower()
    if _NUMBER.fullmatch(plain) and abs(number := float(plain)) <= LARGEST_VALUE:
        return number
    if _DATE.match(plain):
        with suppress(ValueError, OverflowError):
            return days_since_1970(datetime.datetime.fromisoformat(text.strip()))
    return float(TRUTH_VALUES[plain]) if plain in TRUTH_VALUES else text


def days_since_1970(time: datetime.datetime) -> float:
    return (time.replace(tzinfo=time.tzinfo or datetime.UTC) - _EPOCH) / DAY
