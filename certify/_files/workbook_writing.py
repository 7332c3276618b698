"""Deleting and relabelling rows of a workbook as a spreadsheet program would, by editing its XML.

openpyxl's own writer is of no use here: it forgets the stored values of formulas, moves nothing but cells,
and drops what it does not know. Every refusal is independent of which rows go, so it can come first.
"""

import shutil
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Mask
from certify._core.limits import MAX_DEPTH, require_count
from certify._core.options import option

from .columns import Wanted, consensus_name
from .options import Options
from .workbook_archive import (
    CONTENT_TYPES,
    Cell,
    cell_name,
    cells_of,
    child,
    descendants,
    formula_cells,
    link_id,
    links_part,
    rows_of,
    tag,
)
from .workbook_formulas import (
    Area,
    Deletion,
    ListObject,
    References,
    Unfollowable,
    area_of,
    functions,
    translated,
)
from .workbooks import read_sheet

_UNKEPT_PARTS = {
    "pivot": "a pivot table",
    "slicer": "a slicer",
    "revision": "tracked changes",
    "digital-signature": "a digital signature",
}
_UNKEPT_ELEMENTS = {
    "controls": "form controls",
    "oleObjects": "embedded objects",
    "scenarios": "scenarios",
    "sparklineGroup": "sparklines",
    "cellWatch": "watched cells",
    "smartTags": "smart tags",
    "dataConsolidate": "a consolidation",
}
_RULES = ("conditionalFormatting", "dataValidation")
_RULE_FORMULAS = ("formula", "formula1", "formula2", "f")
_COLUMN_FORMULAS = ("calculatedColumnFormula", "totalsRowFormula")
# A spreadsheet program refuses these when they are empty.
_LISTS = (
    "mergeCells",
    "hyperlinks",
    "dataValidations",
    "conditionalFormattings",
    "ignoredErrors",
    "ext",
    "extLst",
    "protectedRanges",
    "sortState",
    "rowBreaks",
)
_USE_VALUES = "replace it by its value"


def check_workbook_writable(source: Path, options: Options, *, relabel: bool) -> None:
    _Workbook(source, options, relabel=relabel)


def write_workbook_rows(
    source: Path,
    target: Path,
    chosen: Mask,
    donors: NDArray[np.intp],
    options: Options,
    added: NDArray[Any] | None = None,
) -> str | None:
    relabel = bool((donors != np.arange(len(donors)))[chosen].any())
    if chosen.all() and not relabel and added is None:
        shutil.copyfile(source, target)
        return None
    workbook = _Workbook(source, options, relabel=relabel)
    name = None if added is None else workbook.add_column(added.tolist())
    workbook.write(target, chosen, donors)
    return name


@dataclass(frozen=True, eq=False)
class _Formula:
    sheet: str
    cell: Cell
    element: Element
    areas: set[Area]


class _Workbook:
    """A workbook that is being edited. Opening it refuses whatever cannot be kept."""

    def __init__(self, source: Path, options: Options, *, relabel: bool) -> None:
        sheet = read_sheet(source, options, Wanted())
        self._archive, self._title, self._skipped = sheet.archive, sheet.title, options.skip_lines
        self._part, self._label = sheet.archive.sheets[sheet.title], sheet.roles.labels[0] + 1
        self._header = sheet.roles.names
        above = (line for line in reversed(sheet.rows) if line < sheet.lines[0])
        filled = (
            line for line in above if any(str(cell).strip() for cell in sheet.rows[line] if cell is not None)
        )
        self._header_line = next(filled) if options.has_header else None
        self._lines = np.array(sheet.lines)
        self._table = Deletion(sheet.title.lower(), int(self._lines[0]), int(self._lines[-1]))
        self._names = descendants(self._archive.xml(self._archive.book), "definedName")
        definitions = [(name.get("name", ""), name.text or "") for name in self._names]
        self._references = References(self._table.sheet, definitions, dict(self._list_objects()))
        self._check_parts()
        self._check_names()
        self._check_charts()
        self._check_merged_cells(sheet.rows)
        for title in self._archive.sheets:
            self._check_rules(title)
        self._formulas = [formula for title in self._archive.sheets for formula in self._cell_formulas(title)]
        self._outdated = self._outdated_formulas(relabel=relabel)

    def add_column(self, values: list[Any]) -> str:
        """Put a value for each row to the right of all cells that hold anything. Return the column's name."""
        sheet = self._archive.xml(self._part)
        rows = dict(rows_of(sheet))
        cells = (cell for number, row in rows.items() for cell in cells_of(number, row))
        column = 1 + max(cell.column for cell in cells if len(cell.element))
        name, new = f"column{column}", dict(zip(self._lines.tolist(), values, strict=True))
        if self._header_line is not None:
            new[self._header_line] = name = consensus_name(self._header)
        for line, value in new.items():
            _put(line, rows[line], column, value)
        sheet[:] = [
            element for element in sheet if tag(element) != "dimension"
        ]  # It is optional, and now wrong.
        return name

    def write(self, target: Path, chosen: Mask, donors: NDArray[np.intp]) -> None:
        archive, deletion = self._archive, replace(self._table, dropped=self._lines[~chosen].tolist())
        strings = self._strings_in_use()
        self._move_formulas(deletion)
        self._relabel(
            dict(zip(self._lines[chosen].tolist(), self._lines[donors][chosen].tolist(), strict=True))
        )
        self._delete_rows(deletion)
        for title in archive.sheets:
            self._move_rules(title, deletion)
            self._move_link_targets(title, deletion)
        self._move_ranges(deletion)
        self._move_notes(deletion)
        self._forget_strings(strings - self._strings_in_use())
        for link in archive.links(archive.book):
            if link.kind == "calcChain":  # It lists the cells with formulas, and is rebuilt when missing.
                archive.remove(archive.book, link)
        archive.save(target)

    # What cannot be kept

    def _refusal(self, fault: str, advice: str) -> ValueError:
        return ValueError(
            f"the rows of {self._archive.path} cannot be written back: {fault}; {advice}, or save the table "
            "alone in a new workbook or as CSV"
        )

    def _cannot_keep(self, thing: str) -> ValueError:
        return self._refusal(f"it has {thing}, which cannot follow the rows", "remove that from a copy")

    @contextmanager
    def _about(self, subject: str, advice: str = "remove it from a copy") -> Iterator[None]:
        try:
            yield
        except Unfollowable as fault:
            raise self._refusal(f"{subject} {fault}", advice) from None

    def _check_parts(self) -> None:
        archive = self._archive
        for entry in archive.xml(CONTENT_TYPES):
            for word, thing in _UNKEPT_PARTS.items():
                if word in entry.get("ContentType", "").lower():
                    raise self._cannot_keep(thing)
        for element in self._beside_cells(self._part):
            if tag(element) in _UNKEPT_ELEMENTS:
                raise self._cannot_keep(f"{_UNKEPT_ELEMENTS[tag(element)]} on sheet {self._title!r}")
        for part in archive.linked(self._part, "drawing"):
            if any(
                int(row.text or 0) + 1 >= self._table.first for row in descendants(archive.xml(part), "row")
            ):
                raise self._cannot_keep(
                    f"a picture, a shape or a chart among the rows of sheet {self._title!r}"
                )
        for part in archive.linked(self._part, "vmlDrawing"):
            if any(
                shape.get("ObjectType") != "Note" for shape in descendants(archive.xml(part), "ClientData")
            ):
                raise self._cannot_keep(f"form controls on sheet {self._title!r}")
        for part in archive.linked(self._part, "table"):
            table = archive.xml(part)
            area = self._area(table.get("ref", ""))
            has_totals = table.get("totalsRowCount", "0") != "0" and area.bottom <= self._table.last
            has_header = table.get("headerRowCount") != "0" and area.top >= self._table.first
            if self._table.touches(area) and (has_totals or has_header or not self._table.covers(area)):
                raise self._cannot_keep(f"the table {table.get('displayName')!r} over a part of the rows")
            for formula in descendants(table, *_COLUMN_FORMULAS):
                with self._about(f"a formula of the table {table.get('displayName')!r}"):
                    self._references.areas(formula.text or "", self._table.sheet)

    def _check_names(self) -> None:
        for name in self._names:
            with self._about(f"the defined name {name.get('name')!r}"):
                functions(name.text or "")  # It only has to parse, unless a formula uses it.

    def _check_charts(self) -> None:
        """A chart holds a copy of its numbers, and may pick out single points."""
        for entry in self._archive.xml(CONTENT_TYPES):
            if entry.get("ContentType", "").endswith(("chart+xml", "chartex+xml")):
                for formula in descendants(self._archive.xml(entry.get("PartName", "").lstrip("/")), "f"):
                    with self._about("a chart"):
                        areas = self._references.areas(formula.text or "", "")
                    if any(
                        area.sheet == self._table.sheet and area.bottom >= self._table.first for area in areas
                    ):
                        raise self._cannot_keep(f"a chart of sheet {self._title!r}")

    def _check_merged_cells(self, values: dict[int, list[object]]) -> None:
        for element in self._beside_cells(self._part):
            if tag(element) == "mergeCell":
                area = self._area(element.get("ref", ""))
                has_value = any(
                    value is not None for value in values.get(area.top, [])[area.left - 1 : area.left]
                )
                if area.top < area.bottom and self._table.first <= area.top <= self._table.last and has_value:
                    fault = (
                        f"the merged cells {element.get('ref')} would lose their value with their first row"
                    )
                    raise self._refusal(fault, "unmerge them")

    def _check_rules(self, title: str) -> None:
        """The references of a conditional format or a validation are written as seen from its first cell."""
        table, home = self._table, title.lower()
        for rule, ranges in self._rules(title):
            areas = [self._area(text) for text in ranges.split()]
            top, bottom = min(area.top for area in areas), max(area.bottom for area in areas)
            moves = home == table.sheet and bottom >= table.first
            kind = "validation" if tag(rule) == "dataValidation" else "format"
            with self._about(f"the {kind} of {ranges:.40} on sheet {title!r}"):
                for element, attribute in _rule_formulas(rule):
                    for area in self._references.areas(_read(element, attribute), home, top):
                        if not area.relative_rows:
                            is_safe = (
                                not table.touches(area)
                                or table.covers(area)
                                or area.top == area.bottom == top == bottom
                            )
                        elif area.sheet == table.sheet == home:
                            is_safe = top <= table.first or set(area.relative_rows) == {top}
                        else:
                            is_safe = not moves and area.sheet != table.sheet
                        if not is_safe:
                            raise Unfollowable("refers to other rows than its own")
        for element in self._beside_cells(self._archive.sheets[title]):
            if tag(element) == "sparkline":
                with self._about(f"a sparkline on sheet {title!r}"):
                    areas = [*self._references.areas("".join(element[0].itertext()), home)]
                if any(area.sheet == table.sheet for area in areas):
                    raise self._cannot_keep(f"sparklines of sheet {self._title!r}")

    def _cell_formulas(self, title: str) -> Iterator[_Formula]:
        """A formula that cells share is written out for each, since their rows may part."""
        shared: dict[str | None, tuple[str, str]] = {}
        for cell, element in formula_cells(self._archive.xml(self._archive.sheets[title])):
            name = cell_name(cell.row, cell.column)
            with self._about(_subject(title, cell), _USE_VALUES):
                if element.get("t") == "shared":
                    text, origin = shared.setdefault(element.get("si"), (element.text or "", name))
                    element.text = translated(text, origin, name)
                    element.attrib = {
                        key: value for key, value in element.items() if key not in ("t", "si", "ref")
                    }
                if element.get("t") == "dataTable":
                    raise Unfollowable("is part of a data table")
                areas = self._references.areas(element.text or "", title.lower(), cell.row)
            yield _Formula(title, cell, element, areas)

    def _outdated_formulas(self, *, relabel: bool) -> list[_Formula]:
        """Find the formulas outside the table whose value may change. Refuse any such within it."""
        outdated, others = list[_Formula](), list[_Formula]()
        for formula in self._formulas:
            with self._about(_subject(formula.sheet, formula.cell), _USE_VALUES):
                reads_table = self._reads_table(formula, relabel=relabel)
            (outdated if reads_table else others).append(formula)
        places: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))

        def note(formula: _Formula) -> None:
            with self._about(_subject(formula.sheet, formula.cell), _USE_VALUES):
                if self._is_in_table(formula):
                    raise Unfollowable("depends on other rows, so its value would change")
                if ":" in formula.element.get("ref", ""):
                    raise Unfollowable("fills several cells from the table, so their values would be wrong")
            insort(places[formula.sheet.lower()][formula.cell.column], formula.cell.row)

        def is_outdated(area: Area) -> bool:
            return any(
                area.left <= column <= area.right
                and bisect_left(rows, area.top) < bisect_left(rows, area.bottom + 1)
                for column, rows in places[area.sheet].items()
            )

        for formula in outdated:
            note(formula)
        n_known, n_passes = 0, 0
        while n_known < len(outdated):
            require_count(
                n_passes := n_passes + 1, MAX_DEPTH, "turns in a chain of formulas", self._archive.path
            )
            n_known, pending, others = len(outdated), others, []
            for formula in reversed(pending):  # By turns upwards and downwards, as chains run both ways.
                if any(map(is_outdated, formula.areas)):
                    note(formula)
                    outdated.append(formula)
                else:
                    others.append(formula)
        return outdated

    def _reads_table(self, formula: _Formula, *, relabel: bool) -> bool:
        """Whether it reads the table as a whole. A formula in a row may read that row."""
        table, cell, is_inside = self._table, formula.cell, self._is_in_table(formula)
        if is_inside and cell.row >= table.first:
            filled = area_of(formula.element.get("ref", ""), table.sheet)
            if filled and filled.top < filled.bottom:
                raise Unfollowable("fills several rows")
        if functions(formula.element.text or "") & {"row", "cell"} and (
            (is_inside and cell.row >= table.first)
            or any(area.sheet == table.sheet for area in formula.areas)
        ):
            raise Unfollowable("depends on the number of a row")
        reads_table = False
        for area in filter(table.touches, formula.areas):
            if is_inside and area.top == area.bottom == cell.row:
                if relabel and area.left <= self._label <= area.right:
                    raise Unfollowable(
                        f"reads the label, which may change unless {option('drop_only')} is given"
                    )
            elif table.covers(area) or is_inside:
                reads_table = True
            else:
                raise Unfollowable(
                    f"refers to some of the rows of sheet {self._title!r}, which may be dropped"
                )
        return reads_table

    def _is_in_table(self, formula: _Formula) -> bool:
        return formula.sheet == self._title and formula.cell.row > self._skipped

    # The edits

    def _move_formulas(self, deletion: Deletion) -> None:
        archive = self._archive
        for formula in self._formulas:
            part, element = archive.sheets[formula.sheet], formula.element
            self._move_formula(part, element, None, formula.sheet, deletion)
            if part == self._part and "ref" in element.attrib:
                element.set("ref", deletion.moved_area(element.attrib["ref"]) or "")
        for name in self._names:
            self._move_formula(archive.book, name, None, "", deletion)
        for part in archive.linked(self._part, "table"):
            for element in descendants(archive.xml(part), *_COLUMN_FORMULAS):
                self._move_formula(part, element, None, self._title, deletion, only_absolute=True)
        for formula in self._outdated:  # No value is better than a wrong one, until a program computes it.
            cell = formula.cell.element
            cell[:] = [element for element in cell if tag(element) not in ("v", "is")]
            cell.attrib.pop("t", None)
            archive.edited.add(archive.sheets[formula.sheet])
        if self._outdated:
            for settings in descendants(archive.xml(archive.book), "calcPr"):
                settings.set("fullCalcOnLoad", "1")
                archive.edited.add(archive.book)

    def _move_formula(
        self,
        part: str,
        element: Element,
        attribute: str | None,
        home: str,
        deletion: Deletion,
        *,
        only_absolute: bool = False,
    ) -> None:
        old = _read(element, attribute)
        if (new := deletion.moved_formula(old, home.lower(), only_absolute=only_absolute)) != old:
            _write(element, attribute, new)
            self._archive.edited.add(part)

    def _relabel(self, donor_of: dict[int, int]) -> None:
        """A cell keeps its own format, and takes the donor's value."""
        changed = {line: donor for line, donor in donor_of.items() if line != donor}
        needed = {*changed, *changed.values()}
        rows = [(number, row) for number, row in rows_of(self._archive.xml(self._part)) if number in needed]
        cells = {
            cell.row: cell.element for row in rows for cell in cells_of(*row) if cell.column == self._label
        }
        given = {donor: deepcopy(cells[donor]) for donor in set(changed.values())}
        for line, donor in changed.items():
            cell, kind = cells[line], given[donor].get("t", "n")
            cell[:] = [deepcopy(element) for element in given[donor] if tag(element) in ("v", "is")]
            cell.attrib = {name: value for name, value in cell.items() if name not in ("cm", "vm")} | {
                "t": kind
            }
            if kind == "str":  # That is the result of a formula, and this cell has none.
                prefix, text = cell.tag.removesuffix("c"), cell[0].text
                cell[:], cell.attrib["t"] = [], "inlineStr"
                SubElement(
                    SubElement(cell, f"{prefix}is"), f"{prefix}t", {"xml:space": "preserve"}
                ).text = text

    def _delete_rows(self, deletion: Deletion) -> None:
        sheet, kept = self._archive.xml(self._part), []
        for number, row in list(rows_of(sheet)):
            if (span := deletion.span(number, number)) is not None:
                for cell in list(cells_of(number, row)):
                    cell.element.set("r", cell_name(span[0], cell.column))
                row.set("r", str(span[0]))
                kept.append(row)
        for rows in sheet:
            if tag(rows) == "sheetData":
                rows[:] = kept
        self._archive.edited.add(self._part)

    def _move_rules(self, title: str, deletion: Deletion) -> None:
        part = self._archive.sheets[title]
        for rule, ranges in self._rules(title):
            is_here = part == self._part
            remaining = _moved_ranges(ranges, deletion) if is_here else ranges
            for element, attribute in _rule_formulas(rule) if remaining else ():
                self._move_formula(part, element, attribute, title, deletion, only_absolute=True)
                origin, destination = self._first_cell(ranges), self._first_cell(remaining)
                if origin != destination:
                    with self._about(f"the rule for {ranges:.40} on sheet {title!r}"):
                        _write(element, attribute, translated(_read(element, attribute), origin, destination))

    def _move_link_targets(self, title: str, deletion: Deletion) -> None:
        part = self._archive.sheets[title]
        with_location = [link for link in self._beside_cells(part) if tag(link) == "hyperlink"]
        for link in with_location:
            if link_id(link) is None:  # Otherwise the location lies in another file.
                with suppress(Unfollowable):
                    self._move_formula(part, link, "location", title, deletion)
        for _, _, element in self._archive.links(part):
            if (target := element.get("Target", "")).startswith("#"):
                with suppress(Unfollowable):
                    element.set("Target", "#" + deletion.moved_formula(target[1:], title.lower()))
                    self._archive.edited.add(links_part(part))

    def _move_ranges(self, deletion: Deletion) -> None:
        """Move the ranges of links, merged cells, filters, rules, page breaks, tables and comments."""
        archive, sheet = self._archive, self._archive.xml(self._part)
        links = {link_id(link) for link in self._beside_cells(self._part) if tag(link) == "hyperlink"}
        _move_within(sheet, deletion)
        if unused := links - {link_id(link) for link in self._beside_cells(self._part)} - {None}:
            relations = archive.xml(links_part(self._part))
            relations[:] = [relation for relation in relations if relation.get("Id") not in unused]
            archive.edited.add(links_part(self._part))
        for link in archive.links(self._part):
            if link.kind in ("table", "comments", "threadedComment"):
                root = archive.xml(link.target)
                if link.kind == "table":
                    root.set("ref", deletion.moved_area(root.attrib["ref"], lasting=True) or "")
                _move_within(root, deletion)
                archive.edited.add(link.target)

    def _move_notes(self, deletion: Deletion) -> None:
        """Move the boxes in which comments are shown. Their rows count from 0."""
        for part in self._archive.linked(self._part, "vmlDrawing"):
            drawing = self._archive.xml(part)
            for shape in list(drawing):
                for row in descendants(shape, "Row"):
                    old = int(row.text or 0) + 1
                    if (span := deletion.span(old, old)) is None:
                        drawing.remove(shape)
                        break
                    row.text = str(span[0] - 1)
                    for anchor in descendants(shape, "Anchor"):
                        numbers = [int(number) for number in (anchor.text or "").split(",")]
                        numbers[2::4] = [max(0, number + span[0] - old) for number in numbers[2::4]]
                        anchor.text = ", ".join(map(str, numbers))
            self._archive.edited.add(part)

    def _strings_in_use(self) -> set[int]:
        return {
            int(value.text)
            for part in self._archive.sheets.values()
            for _, row in rows_of(self._archive.xml(part))
            for cell in row
            if cell.get("t") == "s" and (value := child(cell, "v")) is not None and value.text
        }

    def _forget_strings(self, unused: set[int]) -> None:
        """Blank the dropped rows' texts, which would stay in the file unseen. Others keep their numbers."""
        for part in self._archive.linked(self._archive.book, "sharedStrings"):
            strings = self._archive.xml(part)
            for at in unused:
                strings[at][:] = [Element(strings[at].tag.removesuffix("si") + "t")]
            strings.attrib.pop("count", None)
            self._archive.edited.add(part)

    # Finding things

    def _beside_cells(self, part: str) -> list[Element]:
        return [found for top in self._archive.xml(part) if tag(top) != "sheetData" for found in top.iter()]

    def _rules(self, title: str) -> list[tuple[Element, str]]:
        """List each conditional format and validation of a sheet, with the ranges that it applies to."""
        rules = [rule for rule in self._beside_cells(self._archive.sheets[title]) if tag(rule) in _RULES]
        return [(rule, ranges) for rule in rules if (ranges := _read(*_ranges_of(rule))).strip()]

    def _list_objects(self) -> Iterator[tuple[str, ListObject]]:
        for title, sheet in self._archive.sheets.items():
            for table in map(self._archive.xml, self._archive.linked(sheet, "table")):
                area = self._area(table.get("ref", ""))._replace(sheet=title.lower(), relative_rows=())
                columns = [column.get("name", "").lower() for column in descendants(table, "tableColumn")]
                yield table.get("displayName", "").lower(), ListObject(area, columns)

    def _area(self, text: str) -> Area:
        if (area := area_of(text, self._table.sheet)) is None:
            raise self._cannot_keep(f"the malformed range {text!r:.40}")
        return area

    def _first_cell(self, ranges: str) -> str:
        areas = [self._area(text) for text in ranges.split()]
        return cell_name(min(area.top for area in areas), min(area.left for area in areas))


def _put(line: int, row: Element, column: int, value: Any) -> None:
    """Write a cell, in place of any that has only a format."""
    prefix, old = row.tag.removesuffix("row"), list(cells_of(line, row))
    cell = Element(f"{prefix}c", r=cell_name(line, column))
    if isinstance(value, str):
        cell.set("t", "inlineStr")
        SubElement(SubElement(cell, f"{prefix}is"), f"{prefix}t").text = value
    else:
        SubElement(cell, f"{prefix}v").text = str(value)
    place = sum(own.column < column for own in old)
    row[place : place + any(own.column == column for own in old)] = [cell]
    row.attrib.pop("spans", None)


def _move_within(parent: Element, deletion: Deletion) -> None:
    """Move the ranges of all that lies within an element, and take out whatever has no row left."""
    kept = [element for element in parent if tag(element) == "sheetData" or _move(element, deletion)]
    if len(kept) < len(parent):
        parent[:] = kept
        if "count" in parent.attrib:
            parent.set("count", str(len(kept)))
        if "manualBreakCount" in parent.attrib:
            parent.set("manualBreakCount", str(sum(entry.get("man") in ("1", "true") for entry in kept)))


def _move(element: Element, deletion: Deletion) -> bool:
    """Move an element's ranges, and return whether anything of it is left."""
    name, had_children = tag(element), len(element) > 0
    if name in ("sheetViews", "colBreaks"):
        return True
    if name == "brk":  # It lies below the row that it names.
        span = deletion.span(int(element.get("id", 0)), int(element.get("id", 0)))
        element.set("id", str(span[0] if span else 0))
        return span is not None
    holder, attribute = _ranges_of(element)
    if ranges := _read(holder, attribute):
        remaining = _moved_ranges(ranges, deletion, lasting=name in ("autoFilter", "dimension"))
        corners = remaining.split(":")
        if not remaining or (name == "mergeCell" and corners[0] == corners[-1]):
            return False
        _write(holder, attribute, remaining)
    _move_within(element, deletion)
    return not (name in _LISTS and had_children and len(element) == 0)


def _ranges_of(element: Element) -> tuple[Element, str | None]:
    """Find where an element names its cells: in an attribute or, in Excel's later extensions, in a child."""
    if (holder := child(element, "sqref")) is not None:
        return holder, None
    return element, "sqref" if "sqref" in element.attrib else "ref"


def _moved_ranges(ranges: str, deletion: Deletion, *, lasting: bool = False) -> str:
    return " ".join(filter(None, (deletion.moved_area(text, lasting=lasting) for text in ranges.split())))


def _rule_formulas(rule: Element) -> list[tuple[Element, str | None]]:
    formulas = [element for element in descendants(rule, *_RULE_FORMULAS) if len(element) == 0]
    scales = [element for element in descendants(rule, "cfvo") if "val" in element.attrib]
    return [*((element, None) for element in formulas), *((element, "val") for element in scales)]


def _read(element: Element, attribute: str | None) -> str:
    return (element.text if attribute is None else element.get(attribute)) or ""


def _write(element: Element, attribute: str | None, text: str) -> None:
    if attribute is None:
        element.text = text
    else:
        element.set(attribute, text)


def _subject(title: str, cell: Cell) -> str:
    return f"the formula in cell {cell_name(cell.row, cell.column)} of sheet {title!r}"
