"""What a workbook's formulas refer to, and how they read after rows of its table are deleted.

A formula may read its own row, or cells outside the table. From outside the table it may also read whole
columns. Any other reading of the table's rows would change its meaning when rows go, and is refused.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from openpyxl.formula.tokenizer import Token, Tokenizer, TokenizerError
from openpyxl.formula.translate import Translator, TranslatorError

from certify._core.limits import MAX_DEPTH

from .workbook_archive import column_number
from .workbooks import MAX_ROWS

_LAST_COLUMN = 2**14
_CORNER = r"(\$?[A-Za-z]{1,3})?(\$?\d{1,7})?"
_AREA = re.compile(rf"{_CORNER}(?::{_CORNER})?")
_SHEET = re.compile(r"('(?:[^']|'')+'|(?:\[\d+\])?[^'!\[]*)!")
_NAME = re.compile(r"([^\[\]:!]*)(\[.*\])?", re.DOTALL)
_TABLE_ITEM = re.compile(r"\[((?:'.|[^\[\]'])*)\]", re.DOTALL)


class Unfollowable(Exception):
    """The text ends a sentence about a formula, and says why its references cannot be moved."""


class Area(NamedTuple):
    sheet: str
    """The title, in lower case."""
    top: int
    bottom: int
    left: int
    right: int
    relative_rows: tuple[int, ...] = ()
    """These of its rows are written with no dollar sign."""


class ListObject(NamedTuple):
    """What Excel calls a table."""

    area: Area
    columns: list[str]


@dataclass(frozen=True)
class Deletion:
    """Some of the rows from `first` to `last` go from one sheet, and those below move up."""

    sheet: str
    first: int
    last: int
    dropped: Sequence[int] = ()
    """The numbers of the rows that go, in rising order."""

    def touches(self, area: Area) -> bool:
        return area.sheet == self.sheet and area.top <= self.last and area.bottom >= self.first

    def covers(self, area: Area) -> bool:
        return area.sheet == self.sheet and area.top <= self.first and area.bottom >= self.last

    def span(self, top: int, bottom: int) -> tuple[int, int] | None:
        """Return where these rows lie afterwards, or None if none is left."""
        new_top = top - bisect_left(self.dropped, top)
        new_bottom = bottom if top < bottom == MAX_ROWS else bottom - bisect_right(self.dropped, bottom)
        return (new_top, new_bottom) if new_top <= new_bottom else None

    def moved_area(self, text: str, *, only_absolute: bool = False, lasting: bool = False) -> str | None:
        """Move an area such as $A$2:B9. If `lasting`, one that held the whole table keeps a row of it."""
        found = _AREA.fullmatch(text)
        if found is None or found[2] is None:
            return text
        rows = {group: int(found[group].lstrip("$")) for group in (2, 4) if found[group]}
        top, bottom = min(rows.values()), max(rows.values())
        span = self.span(top, bottom)
        if lasting and top <= self.first and bottom >= self.last:
            span = top, max(self.first, span[1] if span else 0)
        if span is None and not only_absolute:
            return None
        for group in reversed(rows):
            if span is not None and (found[group].startswith("$") or not only_absolute):
                is_top = rows[group] == top and (top < bottom or group == 2)
                start = found.start(group) + found[group].startswith("$")
                text = f"{text[:start]}{span[0] if is_top else span[1]}{text[found.end(group) :]}"
        return text

    def moved_formula(self, formula: str, home: str, *, only_absolute: bool = False) -> str:
        """Move the references of a formula on the sheet `home`. One to deleted rows becomes #REF!."""
        pieces, end = [], 0
        for token in _tokens(formula):
            start = formula.index(token.value, end)
            pieces.append(formula[end:start])
            text, end = token.value, start + len(token.value)
            if token.subtype == Token.RANGE:
                sheet, rest = _split(text, home)
                if sheet == self.sheet and area_of(rest, sheet):
                    moved = self.moved_area(rest, only_absolute=only_absolute, lasting=True)
                    text = text.removesuffix(rest) + (moved or "#REF!")
            pieces.append(text)
        return "".join(pieces) + formula[end:]


class References:
    """Finds the areas that a formula reads, also through defined names and tables."""

    def __init__(
        self, table_sheet: str, names: Sequence[tuple[str, str]], tables: dict[str, ListObject]
    ) -> None:
        self._table_sheet, self._tables = table_sheet, tables
        self._definitions: dict[str, list[str]] = defaultdict(list)
        for name, formula in names:  # Each sheet may define a name in its own way. All of those count.
            self._definitions[name.lower()].append(formula)
        self._resolved: dict[str, set[Area]] = {}
        self._depth = 0

    def areas(self, formula: str, home: str, row: int | None = None) -> set[Area]:
        """Find the areas that a formula reads, which stands on the sheet `home` in this row."""
        areas, computes_a_range = set[Area](), False
        for token in _tokens(formula):
            if token.subtype == Token.RANGE:
                areas |= self._operand(token.value, home, row)
            elif (function := _function(token)) is not None:
                if function == "indirect":
                    raise Unfollowable("uses INDIRECT, so nobody can tell which cells it reads")
                if ":" in function:  # As in A1:INDEX(...).
                    areas |= self._operand(token.value.rpartition(":")[0], home, row)
                computes_a_range |= function == "offset" or ":" in function
                areas |= self._named(function)
            computes_a_range |= token.subtype == Token.RANGE and token.value.startswith(":")
        if computes_a_range and any(area.sheet == self._table_sheet for area in areas):
            raise Unfollowable("computes which cells it reads, as OFFSET does")
        return areas

    def _operand(self, text: str, home: str, row: int | None) -> set[Area]:
        sheet, rest = _split(text.removeprefix(":"), home)
        if sheet.startswith("[") or not rest or "#REF!" in rest:  # In another workbook, or nowhere.
            return set()
        if ":" not in sheet and (area := area_of(rest, sheet)):
            return {area}
        if ":" in sheet or (name := _NAME.fullmatch(rest)) is None:
            raise Unfollowable(f"has the reference {text!r:.60}, which cannot be followed")
        if name[1].lower() in self._tables:
            return {_table_area(self._tables[name[1].lower()], name[2] or "", row)}
        if not name[1]:
            raise Unfollowable(f"has the reference {text!r:.60}, which names no table")
        return self._named(name[1].lower())

    def _named(self, name: str) -> set[Area]:
        if name not in self._resolved:
            if self._depth > MAX_DEPTH:
                raise Unfollowable(f"goes through more than {MAX_DEPTH} defined names")
            self._resolved[name], self._depth = set(), self._depth + 1  # A name may refer to itself.
            for formula in self._definitions.get(name, ()):
                self._resolved[name] = self._resolved[name] | self.areas(formula, "")
            self._depth -= 1
            if any(area.sheet == self._table_sheet and area.relative_rows for area in self._resolved[name]):
                raise Unfollowable(f"uses the name {name!r}, which means other rows in each place")
        return self._resolved[name]


def area_of(text: str, sheet: str) -> Area | None:
    """Parse a cell, a range of cells, or whole rows or columns. Any other text gives None."""
    found = _AREA.fullmatch(text)
    if found is None or not text:
        return None
    left, top, right, bottom = found.groups()
    if ":" not in text:
        right, bottom = left, top
    is_whole = (left is None) == (right is None) and (top is None) == (bottom is None)
    if not is_whole or not (left or top) or (":" not in text and not (left and top)):
        return None
    rows = sorted(int(row.lstrip("$")) for row in (top, bottom)) if top else [1, MAX_ROWS]
    columns = sorted(column_number(end.lstrip("$")) for end in (left, right)) if left else [1, _LAST_COLUMN]
    if columns[1] > _LAST_COLUMN or rows[1] > MAX_ROWS:
        return None
    relative = tuple(int(row) for row in (top, bottom) if row and not row.startswith("$"))
    return Area(sheet, rows[0], rows[1], columns[0], columns[1], relative)


def functions(formula: str) -> set[str]:
    return {function for token in _tokens(formula) if (function := _function(token))}


def translated(formula: str, origin: str, destination: str) -> str:
    """Rewrite a formula as if it were copied from one cell to the other."""
    try:
        return str(Translator(f"={formula}", origin).translate_formula(destination)).removeprefix("=")
    except (TokenizerError, TranslatorError, IndexError):
        raise Unfollowable("cannot be parsed") from None


def _tokens(formula: str) -> Iterator[Any]:
    try:
        tokens = Tokenizer(f"={formula}").items
    except (TokenizerError, IndexError):
        raise Unfollowable("cannot be parsed") from None
    return (token for token in tokens if token.type != Token.WSPACE)


def _function(token: Any) -> str | None:
    return token.value[:-1].lower() if (token.type, token.subtype) == (Token.FUNC, Token.OPEN) else None


def _split(operand: str, home: str) -> tuple[str, str]:
    """Return the sheet that an operand names, and the rest."""
    if (found := _SHEET.match(operand)) is None:
        return home, operand
    title = found[1][1:-1].replace("''", "'") if found[1].startswith("'") else found[1]
    return title.lower(), operand[found.end() :]


def _table_area(table: ListObject, selector: str, row: int | None) -> Area:
    """Resolve the brackets in Sales[price] or Sales[[#This Row],[price]:[tax]]."""
    items = [re.sub("'(.)", r"\1", item).lower().removeprefix("@") for item in _TABLE_ITEM.findall(selector)]
    area = table.area
    named = [
        item for item in items if item and item not in ("#all", "#data", "#headers", "#this row", "#totals")
    ]
    if named and all(name in table.columns for name in named):
        places = [area.left + table.columns.index(name) for name in named]
        area = area._replace(left=min(places), right=max(places))
    if row is not None and ("#this row" in items or selector.startswith("[@")):
        return area._replace(top=row, bottom=row)
    return area._replace(bottom=area.top) if "#headers" in items and "#data" not in items else area
