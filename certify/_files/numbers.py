"""Numbers written as text, with one decimal mark for the whole file."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.cells import TRUTH_VALUES
from certify._core.options import option
from certify._core.rows import EXACT_IN_FLOAT64

_OTHER_MARK = {".": ",", ",": "."}
_ONE_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} \xa0\u202f'\u2019]\d{{3}})+([{mark}]\d*)?")
    for mark, other in _OTHER_MARK.items()
}
_SIGNS = r"[-+\u2212\u2013(='\"$€£¥₹\s]*"
# Also what people would call a number, and no program would: $5, (5), 5%, 5 kg.
_QUANTITY = re.compile(
    rf"{_SIGNS}([A-Z]{{3}}\s)?(\d+([., \xa0\u202f'\u2019]\d{{3}})*([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?"
    r"(\s?[-%$€£¥)\"]|\s\D{1,6})?"
)


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?", cell.strip()) is not None


def is_quantity(cell: str) -> bool:
    return _QUANTITY.fullmatch(cell) is not None


class NumberReader:
    """It reads the numbers of one file. Call `finish` after the last one, to refuse a doubtful mark."""

    def __init__(self, usual_mark: str, decimal: str | None) -> None:
        self._usual_mark, self._decimal = usual_mark, decimal
        self.mark = decimal or usual_mark
        self._first_use: dict[str, str] = {}
        self._could_be_thousands = True

    def read(self, cell: str, place: Callable[[], str]) -> int | float:
        """Convert a cell, or raise a ValueError that says what is wrong. An integer keeps all its digits."""
        plain = cell.replace("\N{MINUS SIGN}", "-")
        if (mark := self._decimal) is not None and _GROUPED[mark].fullmatch(plain):
            plain = re.sub(rf"[^\d{mark}-]", "", plain)
        try:
            # Python would read 2024_01 as a number.
            value = math.nan if "_" in plain else float(plain.replace(",", "."))
        except ValueError:
            value = TRUTH_VALUES.get(plain.lower(), math.nan)
        if value != value or (mark is not None and _OTHER_MARK[mark] in plain):
            if mark is None and any(pattern.fullmatch(plain) for pattern in _GROUPED.values()):
                raise ValueError(f"{cell!r} seems to have its thousands marked; {_choose_a_mark()}")
            shown = cell if len(cell) <= 40 else f"{cell[:40]}..."
            raise ValueError(f"{shown!r} is not a number" + (f" with the mark {mark!r}" if mark else ""))
        if mark is None and (used := "." if "." in plain else "," if "," in plain else None):
            self.note(used, cell, place)
        return (
            int(plain)
            if EXACT_IN_FLOAT64 <= abs(value) < math.inf and plain.lstrip("+-").isdecimal()
            else value
        )

    def can_read(self, cell: str) -> bool:
        """Whether a column of numbers could hold the cell. Asking records no mark."""
        try:
            NumberReader(self._usual_mark, self._decimal).read(cell, str)
        except ValueError:
            return False
        return True

    def note(self, mark: str, cell: str, place: Callable[[], str]) -> None:
        """Record that a cell uses this decimal mark."""
        if self._decimal is None and mark not in self._first_use:
            self._first_use[mark] = f"{place()} has {cell!r}"
        self._could_be_thousands &= mark == self._usual_mark or _ONE_GROUP.fullmatch(cell) is not None

    def finish(self) -> None:
        if len(self._first_use) == 2:
            raise ValueError(f"{', but '.join(self._first_use.values())}; {_choose_a_mark()}")
        unusual_use = self._first_use.get(_OTHER_MARK[self._usual_mark])
        if unusual_use and self._could_be_thousands:
            raise ValueError(f"{unusual_use}, which could be a decimal or thousands; {_choose_a_mark()}")


def narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """Convert whole numbers to integers however they were written, and to bytes, which scan fastest."""
    # The first few values mostly settle it.
    if values.dtype.kind == "f" and not all(np.array_equal(v, np.trunc(v)) for v in (values[:99], values)):
        return values
    low, high = values.min(), values.max()
    if max(-float(low), float(high)) > EXACT_IN_FLOAT64:
        return values
    return values.astype(np.uint8 if low >= 0 and high <= 255 else np.int64, copy=False)


def _choose_a_mark() -> str:
    return f"name the decimal mark with {option('decimal', '.')} or {option('decimal', ',')}"
