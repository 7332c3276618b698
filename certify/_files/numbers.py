"""Turning cells into numbers, with one decimal mark for the whole file."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.rows import LARGEST_VALUE

from .columns import leave_out
from .options import option

_EXACT_IN_FLOAT64 = 2**53
_TRUTH_VALUES = {"false": 0.0, "true": 1.0}
_OTHER_MARK = {".": ",", ",": "."}
_ONE_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} \xa0\u202f']\d{{3}})+([{mark}]\d*)?")
    for mark, other in _OTHER_MARK.items()
}


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?", cell.strip()) is not None


class NumberReader:
    """Reads columns a piece at a time. Call `finish` after the last one."""

    def __init__(self, source: str, delimiter: str, decimal: str | None) -> None:
        self._source, self._decimal = source, decimal
        self._usual_mark = "," if delimiter == ";" else "."
        self._first_use: dict[str, str] = {}
        self._could_be_thousands = True

    def read(self, cells: Sequence[str], lines: Sequence[int], name: str) -> NDArray[np.float64]:
        def place(row: int) -> str:
            return f"{self._source}, line {lines[row]}, column {name!r}"

        joined = "".join(cells)
        plain = self._with_points(cells, joined)
        try:
            values = np.fromiter(map(float, plain), np.float64, len(cells))
        except ValueError:
            values = np.fromiter(map(_float_or_nan, plain), np.float64, len(cells))
        if "_" in joined:  # Python would read 2024_01 as a number.
            values[["_" in cell for cell in cells]] = np.nan
        for row in np.flatnonzero(~(np.abs(values) < _EXACT_IN_FLOAT64)).tolist():
            if fault := self._fault(cells[row].strip(), float(values[row]), name):
                raise ValueError(f"{place(row)}: {fault}")
        for mark in _OTHER_MARK:
            if self._decimal is None and mark in joined:
                marked = (row for row, cell in enumerate(cells) if mark in cell)
                if mark not in self._first_use:
                    row = next(row for row, cell in enumerate(cells) if mark in cell)
                    self._first_use[mark] = f"{place(row)} has {cells[row].strip()!r}"
                self._could_be_thousands &= all(_ONE_GROUP.fullmatch(cells[row].strip()) for row in marked)
        return values

    def finish(self) -> None:
        if len(self._first_use) == 2:
            raise ValueError(f"{', but '.join(self._first_use.values())}; {_choose_a_mark()}")
        unusual_use = self._first_use.get(_OTHER_MARK[self._usual_mark])
        if unusual_use and self._could_be_thousands:
            raise ValueError(f"{unusual_use}, which could be a decimal or thousands; {_choose_a_mark()}")

    def _with_points(self, cells: Sequence[str], joined: str) -> Sequence[str]:
        if self._decimal is None:
            return [cell.replace(",", ".") for cell in cells] if "," in joined else cells
        mark, other = self._decimal, _OTHER_MARK[self._decimal]
        ungrouped = (
            re.sub(rf"[^\d{mark}-]", "", cell) if _GROUPED[mark].fullmatch(cell.strip()) else cell
            for cell in cells
        )
        return ["" if other in cell else cell.replace(",", ".") for cell in ungrouped]

    def _fault(self, cell: str, value: float, name: str) -> str | None:
        if not cell:
            return f"the cell is empty; fill it, remove its row, or {leave_out(name)}"
        if self._decimal is None and any(pattern.fullmatch(cell) for pattern in _GROUPED.values()):
            return f"{cell!r} seems to have its thousands marked; {_choose_a_mark()}"
        if np.isnan(value):
            shown = cell if len(cell) <= 40 else f"{cell[:40]}..."
            kind = "a number" if self._decimal is None else f"a number with the mark {self._decimal!r}"
            return (
                f"{shown!r} is not {kind}; correct it, {leave_out(name)}, "
                f"or use {option('id', name)} if the column names the rows"
            )
        if abs(value) > LARGEST_VALUE:
            return f"values must be finite and at most {LARGEST_VALUE:g} in size, not {cell!r}"
        if cell.lstrip("+-").isdecimal() and int(cell) != value:
            return f"{cell} has more digits than a float holds; if it names the row, use {option('id', name)}"
        return None


def narrowed(values: NDArray[np.float64]) -> NDArray[Any]:
    """Whole numbers as integers, however they were written, and bytes as bytes, which scan fastest."""
    if np.abs(values).max() > _EXACT_IN_FLOAT64 or np.any(values % 1):
        return values
    return values.astype(np.uint8 if values.min() >= 0 and values.max() <= 255 else np.int64)


def _float_or_nan(cell: str) -> float:
    try:
        return float(cell.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return _TRUTH_VALUES.get(cell.strip().lower(), np.nan)


def _choose_a_mark() -> str:
    return f"name the decimal mark with {option('decimal', '.')} or {option('decimal', ',')}"
