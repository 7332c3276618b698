"""An .xlsx file as a zip archive of XML parts, so that whatever is not edited is copied as it is."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder, tostring
from xml.parsers import expat

from certify._core.limits import require_depth, require_zip_expansion

CONTENT_TYPES = "[Content_Types].xml"

_CELL = re.compile(r"([A-Za-z]{1,3})(\d+)")
_DECLARATION = b'<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'


class Link(NamedTuple):
    """A relationship from one part to another."""

    kind: str
    target: str
    element: Element


class Cell(NamedTuple):
    row: int
    column: int
    """Both count from 1."""
    element: Element


class Archive:
    """The parts of a workbook. Whoever changes a part's elements adds its name to `edited`."""

    def __init__(self, path: Path) -> None:
        self.path, self.edited = path, set[str]()
        self._parsed: dict[str, Element] = {}
        try:
            with zipfile.ZipFile(path) as archive:
                require_zip_expansion(archive, path, "save the table as CSV")
                self._members = {entry.filename: entry for entry in archive.infolist()}
                self._contents = {name: archive.read(name) for name in self._members}
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise unreadable(path, error) from None
        books = [link.target for link in self.links("") if link.kind == "officeDocument"]
        self.book = books[0] if books else "xl/workbook.xml"
        targets = {link.element.get("Id"): link.target for link in self.links(self.book)}
        self.sheets = {
            sheet.get("name", ""): targets[identifier]
            for sheet in descendants(self.xml(self.book), "sheet")
            if (identifier := link_id(sheet)) in targets
        }
        """The part of each sheet, by its title."""

    def content(self, part: str) -> bytes:
        if part not in self._contents:
            raise unreadable(self.path, f"it lacks {part!r}")
        return self._contents[part]

    def xml(self, part: str) -> Element:
        """Parse a part. Tags keep their prefixes, since Excel refuses a file in which those were renamed."""
        if part not in self._parsed:
            builder, parser = TreeBuilder(), expat.ParserCreate()
            parser.buffer_text = True
            parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
            parser.CharacterDataHandler = builder.data
            try:
                parser.Parse(self.content(part), True)
            except expat.ExpatError as error:
                raise unreadable(self.path, f"{part}: {error}") from None
            self._parsed[part] = builder.close()
            level, depth = [self._parsed[part]], 1
            while level := [child for parent in level for child in parent if len(child)]:
                require_depth(depth := depth + 1, self.path)
        return self._parsed[part]

    def links(self, part: str) -> list[Link]:
        if links_part(part) not in self._contents:
            return []
        links = []
        for element in self.xml(links_part(part)):
            target = posixpath.normpath(
                posixpath.join("/", posixpath.dirname(part), element.get("Target", ""))
            )
            links.append(Link(element.get("Type", "").rpartition("/")[2], target.lstrip("/"), element))
        return links

    def linked(self, part: str, kind: str) -> list[str]:
        return [link.target for link in self.links(part) if link.kind == kind]

    def remove(self, owner: str, link: Link) -> None:
        """Take out a part, with the entries that name it."""
        self.xml(links_part(owner)).remove(link.element)
        types = self.xml(CONTENT_TYPES)
        types[:] = [entry for entry in types if entry.get("PartName") != f"/{link.target}"]
        self._members.pop(link.target, None)
        self.edited |= {links_part(owner), CONTENT_TYPES}

    def save(self, target: Path) -> None:
        with zipfile.ZipFile(target, "w") as archive:
            for name, entry in self._members.items():
                content = self._contents[name]
                if name in self.edited:  # A bare carriage return would be read as a line feed.
                    text = tostring(self.xml(name), encoding="unicode").replace("\r", "&#13;")
                    content = (b"" if name.endswith(".vml") else _DECLARATION) + text.encode()
                archive.writestr(zipfile.ZipInfo(name, entry.date_time), content, entry.compress_type)


def unreadable(path: Path, reason: object) -> ValueError:
    return ValueError(f"{path} is not a readable .xlsx file ({reason})")


def links_part(part: str) -> str:
    folder, name = posixpath.split(part)
    return posixpath.join(folder, "_rels", f"{name}.rels")


def link_id(element: Element) -> str | None:
    return next((value for name, value in element.items() if name.endswith(":id")), None)


def tag(element: Element) -> str:
    return element.tag.rpartition(":")[2]


def child(element: Element, name: str) -> Element | None:
    return next((found for found in element if tag(found) == name), None)


def descendants(element: Element, *names: str) -> list[Element]:
    return [found for found in element.iter() if tag(found) in names]


def rows_of(sheet: Element) -> Iterator[tuple[int, Element]]:
    """Yield each row with its number. A row or a cell that states no place follows the one before it."""
    number, rows = 0, child(sheet, "sheetData")
    for row in () if rows is None else rows:
        number = int(float(row.get("r", number + 1)))
        yield number, row


def cells_of(number: int, row: Element) -> Iterator[Cell]:
    column = 0
    for element in row:
        if tag(element) == "c":
            place = _CELL.fullmatch(element.get("r", ""))
            column = column_number(place[1]) if place else column + 1
            yield Cell(number, column, element)


def formula_cells(sheet: Element) -> Iterator[tuple[Cell, Element]]:
    """Yield each cell that has a formula, with the formula's element."""
    for number, row in rows_of(sheet):
        for cell in cells_of(number, row):
            if (formula := child(cell.element, "f")) is not None:
                yield cell, formula


@cache
def column_number(letters: str) -> int:
    from openpyxl.utils import column_index_from_string

    return int(column_index_from_string(letters))


def cell_name(row: int, column: int) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(column)}{row}"
