"""A workbook that is written back equals one that was built from the remaining rows in the first place."""

import io
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.drawing.image import Image
from openpyxl.formatting.rule import FormulaRule
from openpyxl.styles import Font
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.pagebreak import Break
from openpyxl.worksheet.table import Table
from openpyxl.xml.constants import ARC_CONTENT_TYPES, ARC_WORKBOOK_RELS, REL_NS, SHEET_MAIN_NS, SPREADSHEET
from PIL import Image as Picture

from certify._files import Options, check_writable, read_data, write_rows

N = 8
LABELS = list("abcabcab")
SHEET = "xl/worksheets/sheet1.xml"
OPTIONS = {"skip_lines": 1, "id": "key"}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def workbook(keys=range(N), labels=LABELS):
    """Everything in it is decided by a row's key, and not by its place. The rows start in line 3."""
    book = openpyxl.Workbook()
    sheet, other, last = book.active, book.create_sheet("Summary"), 2 + max(1, len(keys))
    sheet.title = "Bob's data"
    sheet.append(["Survey", f"=SUM(B3:B{last})"])
    sheet.append(["key", "size", "label", "twice", "note", "more"])
    for line, (key, label) in enumerate(zip(keys, labels, strict=True), 3):
        sheet.append([f"row{key}", key, label, f"=B{line}*Summary!$B$1", f"note {key}"])
        sheet[f"A{line}"].hyperlink = f"https://example.org/{key}"
        sheet[f"C{line}"].font = Font(size=8 + key)
        sheet.row_dimensions[line].height, sheet.row_dimensions[line].hidden = 20 + key, key % 3 == 0
        if key % 2:
            sheet[f"B{line}"].comment = Comment(f"about {key}", "Ann")
        if key in (1, 4):
            sheet.merge_cells(f"E{line}:F{line}")
            sheet.row_breaks.append(Break(line))
            sheet.add_data_validation(DataValidation("custom", f"B{line}>{key}", sqref=f"B{line}"))
        if key == 5:
            book.defined_names["special"] = DefinedName("special", attr_text=f"'Bob''s data'!$A${line}")
            other["A9"].hyperlink = f"#'Bob''s data'!A{line}"
    if lines := [line for line, key in enumerate(keys, 3) if 2 <= key <= 5]:
        rule = FormulaRule([f"$B{lines[0]}>AVERAGE($B$3:$B${last})"], font=Font(bold=True))
        sheet.conditional_formatting.add(f"A{lines[0]}:B{lines[-1]}", rule)
    if len(keys):
        sheet.add_data_validation(DataValidation("list", '"a,b,c"', sqref=f"C3:C{last}"))
    sheet.add_table(Table(displayName="People", ref=f"A2:D{last}"))
    sheet.print_area, sheet.freeze_panes = f"A1:F{last}", "A3"
    book.defined_names["sizes"] = DefinedName("sizes", attr_text=f"'Bob''s data'!$B$3:$B${last}")
    other["B1"], other["B2"], other["B3"] = "=1+1", "=SUM(sizes)", '=COUNTIF(People[label],"B3")'
    other["B4"], other["B5"] = f"=MAX('Bob''s data'!B3:B{last})  +  B1", "=B2/2"
    other.add_data_validation(DataValidation("list", f"'Bob''s data'!$A$3:$A${last}", sqref="C1"))
    return book


def edit_parts(path, edit):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, edit(name, content.decode()) if name.endswith(".xml") else content)


def save(book, path="t.xlsx"):
    """As a spreadsheet program would: each formula has a value, which here is a hundred plus its line."""
    book.save(path)
    empty = r'(<c r="[A-Z]+(\d+)"[^>]*><f[^>]*>[^<]*</f>)<v ?(/>|></v>)'
    edit_parts(
        path, lambda _, text: re.sub(empty, lambda cell: f"{cell[1]}<v>{100 + int(cell[2])}</v>", text)
    )


def part(chosen, donors=range(N), source="t.xlsx", target="part.xlsx"):
    data = read_data(source, **OPTIONS)
    write_rows(
        Path(source), Path(target), np.array(chosen, bool), data, Options(**OPTIONS), data.y[list(donors)]
    )
    return target


def check(*, relabel=True):
    data = read_data("t.xlsx", **OPTIONS)
    check_writable(Path("t.xlsx"), data, Options(**OPTIONS), labels_apart=False, relabel=relabel)


def described(path):
    book = openpyxl.load_workbook(path)
    found = {
        "names": {
            name: entry.attr_text
            for name, entry in book.defined_names.items()
            if "#REF!" not in entry.attr_text
        }
    }
    for sheet in book:
        cells = [cell for row in sheet.iter_rows() for cell in row if cell.value is not None]
        found[sheet.title] = {
            "values": {
                cell.coordinate: (cell.value, cell.font.sz) for cell in cells if "#" not in str(cell.value)
            },
            "links": {link.ref: link.target for link in sheet._hyperlinks if "#REF!" not in link.target},
            "comments": {cell.coordinate: cell.comment.text for cell in cells if cell.comment},
            "rows": {line: (row.height, row.hidden) for line, row in sheet.row_dimensions.items()},
            "merged": sorted(map(str, sheet.merged_cells.ranges)),
            "breaks": [entry.id for entry in sheet.row_breaks.brk],
            "validations": [
                (str(rule.sqref), rule.formula1) for rule in sheet.data_validations.dataValidation
            ],
            "formats": [(str(entry.sqref), entry.rules[0].formula) for entry in sheet.conditional_formatting],
            "tables": [(table.ref, table.autoFilter.ref) for table in sheet.tables.values()],
            "print": (sheet.print_area, sheet.freeze_panes),
        }
    with zipfile.ZipFile(path) as archive:
        boxes = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".vml"))
    return found | {"boxes": re.findall(rb":Row>(\d+)<", boxes)}


@settings(max_examples=40)
@given(
    st.lists(st.booleans(), min_size=N, max_size=N), st.lists(st.integers(0, N - 1), min_size=N, max_size=N)
)
def test_all_that_belongs_to_a_row_moves_with_it(chosen, donors):
    save(workbook())
    keys = np.flatnonzero(chosen).tolist()
    workbook(keys, [LABELS[donors[key]] for key in keys]).save("expected.xlsx")
    assert described(part(chosen, donors)) == described("expected.xlsx")

    with zipfile.ZipFile("part.xlsx") as archive:
        content = b"".join(map(archive.read, archive.namelist())).decode()
    for trace in ("row{}", "note {}", "example.org/{}"):
        assert [key for key in range(N) if trace.format(key) in content] == keys
    if keys:
        assert read_data("part.xlsx", **OPTIONS).X["twice"].tolist() == [103 + key for key in keys]
        rest = keys[1:]
        workbook(rest, [LABELS[donors[key]] for key in rest]).save("expected.xlsx")
        again = part(np.arange(len(keys)) > 0, range(len(keys)), "part.xlsx", "again.xlsx")
        assert described(again) == described("expected.xlsx")


def test_a_value_that_the_change_outdates_is_not_left_behind():
    save(workbook())
    book = openpyxl.load_workbook(part(np.arange(N) != 2), data_only=True)
    assert [book["Summary"][f"B{line}"].value for line in range(1, 6)] == [101, None, None, None, None]
    assert (book.active["B1"].value, book.calculation.fullCalcOnLoad) == (None, True)


def test_parts_that_no_row_concerns_are_copied_byte_for_byte():
    book = workbook()
    Picture.new("RGB", (4, 4)).save(picture := io.BytesIO(), "PNG")
    book.create_sheet("Cover").add_image(Image(picture), "A5")
    save(book)
    with zipfile.ZipFile("t.xlsx") as before, zipfile.ZipFile(part(np.arange(N) != 2)) as after:
        same = {name for name in before.namelist() if before.read(name) == after.read(name)}
    assert same >= {"xl/styles.xml", "xl/media/image1.png", "xl/worksheets/sheet3.xml", "docProps/core.xml"}


def test_a_shared_formula_outlives_its_first_row():
    def shared(name, text):
        text = re.sub(r"<f>B([4-9]|10)\*Summary!\$B\$1</f>", '<f t="shared" si="0"/>', text)
        return text.replace("<f>B3*", '<f t="shared" ref="D3:D10" si="0">B3*')

    save(workbook())
    edit_parts("t.xlsx", shared)
    sheet = openpyxl.load_workbook(part(np.arange(N) % 2)).active
    assert [cell.value for cell in sheet["D"][2:]] == [f"=B{line}*Summary!$B$1" for line in range(3, 7)]


def test_a_label_that_a_formula_gave_is_passed_on_as_text():
    def computed(name, text):
        return re.sub(r'<c r="C3".*?</c>', '<c r="C3" t="str"><f>"=1"&amp;"+1"</f><v>=1+1</v></c>', text)

    save(workbook())
    edit_parts("t.xlsx", computed)
    sheet = openpyxl.load_workbook(part(np.ones(N), [1, 0, *range(2, N)])).active
    assert [(sheet[name].value, sheet[name].data_type) for name in ("C3", "C4")] == [
        ("b", "s"),
        ("=1+1", "s"),
    ]


def test_extensions_and_their_prefixes_stay_and_move():
    extension = (
        '<extLst><ext uri="CCE6" xmlns:x14="urn:x14"><x14:dataValidations count="1" xmlns:xm="urn:xm">'
        '<x14:dataValidation type="list"><x14:formula1><xm:f>Summary!$A$1:$A$3</xm:f></x14:formula1>'
        "<xm:sqref>{}</xm:sqref></x14:dataValidation></x14:dataValidations></ext></extLst></worksheet>"
    )
    save(workbook())
    edit_parts(
        "t.xlsx",
        lambda name, text: text.replace("</worksheet>", extension.format("E5:E9")) if name == SHEET else text,
    )
    with zipfile.ZipFile(part([0, 1, 1, 0, 1, 1, 1, 1])) as archive:
        assert archive.read(SHEET).decode().endswith(extension.format("E4:E7"))


@pytest.mark.parametrize(
    ("sheet", "cell", "formula", "fault"),
    [
        (0, "D5", "=B5-B4", "depends on other rows"),
        (0, "D5", "=B5/SUM(B:B)", "depends on other rows"),
        (0, "D5", "=B5/Summary!B5", "depends on other rows"),
        (0, "D5", "=B5/MAX(People[size])", "depends on other rows"),
        (0, "D5", "=ROW()", "depends on the number of a row"),
        (0, "D5", '=IF(C5="a",1,0)', "reads the label, which may change unless drop_only"),
        (0, "D5", "=LEN(People[[#This Row],[label]])", "reads the label"),
        (0, "D5", "=OFFSET(B5,-1,0)", "computes which cells"),
        (0, "D5", ArrayFormula("D5:D6", "=Summary!A1:A2"), "fills several rows"),
        (1, "C7", "='Bob''s data'!B5", "refers to some of the rows"),
        (1, "C7", "=SUM('BOB''S DATA'!B3:B6)", "refers to some of the rows"),
        (1, "C7", "=special", "refers to some of the rows"),
        (1, "C7", '=INDIRECT("B"&3)', "uses INDIRECT"),
        (1, "C7", "=SUM('Bob''s data:Summary'!B5)", "has the reference"),
        (1, "C7", ArrayFormula("C7:C14", "=sizes*2"), "fills several cells"),
    ],
)
def test_a_formula_that_cannot_be_kept_is_refused_by_cell(sheet, cell, formula, fault):
    book = workbook()
    book.worksheets[sheet][cell] = formula
    save(book)
    with pytest.raises(ValueError, match=f"cell {cell} of sheet .* {fault}.* replace it by its value"):
        check()


@pytest.mark.parametrize(
    ("formula", "relabel"),
    [
        ("=People[[#This Row],[size]]*2", True),
        ('=IF(C5="a",1,0)', False),
        ("=LEN(C$2)+VLOOKUP(A5,Summary!D:E,2)", True),
    ],
)
def test_a_formula_that_reads_its_own_row_is_kept(formula, relabel):
    book = workbook()
    book.active["D5"] = formula
    save(book)
    check(relabel=relabel)
    assert openpyxl.load_workbook(part(np.arange(N) > 0)).active["D4"].value == formula.replace("5", "4")


def add_chart(book):
    chart = BarChart()
    chart.add_data(Reference(book.active, 2, 3, 2, 10))
    book["Summary"].add_chart(chart, "E1")


def add_picture(book):
    Picture.new("RGB", (4, 4)).save(picture := io.BytesIO(), "PNG")
    book.active.add_image(Image(picture), "H6")


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (add_chart, "a chart of sheet"),
        (add_picture, "a picture, a shape or a chart among the rows"),
        (lambda book: book.active.merge_cells("E5:E6"), "E5:E6 would lose their value .* unmerge them"),
        (
            lambda book: book.active.add_data_validation(DataValidation("custom", "B5>$B$9", sqref="B5")),
            "validation of B5",
        ),
        (
            lambda book: setattr(book.active.tables["People"], "ref", "A2:D6"),
            "'People' over a part of the rows",
        ),
    ],
)
def test_what_cannot_follow_the_rows_is_refused_with_the_way_round(add, message):
    add(book := workbook())
    save(book)
    with pytest.raises(ValueError, match=f"{message}.* or save the table alone"):
        check()


def test_a_pivot_table_is_refused():
    pivot = (
        '<Override PartName="/xl/p.xml" ContentType="application/x.spreadsheetml.pivotTable+xml"/></Types>'
    )
    save(workbook())
    edit_parts("t.xlsx", lambda _, text: text.replace("</Types>", pivot))
    with pytest.raises(ValueError, match="a pivot table"):
        check()


@pytest.mark.parametrize("placeholder", ["<v />", "<v>0</v>", ""])
def test_a_formula_with_no_stored_value_is_no_blank(placeholder):
    workbook().save("t.xlsx")
    edit_parts("t.xlsx", lambda _, text: re.sub("<v ?(/>|></v>)", placeholder, text))
    with pytest.raises(ValueError, match=r"cell D3: the formula was saved without its value.*ignore='twice'"):
        read_data("t.xlsx", **OPTIONS)
    options = OPTIONS | {"ignore": ("twice",)}
    data = read_data("t.xlsx", **options)
    write_rows(Path("t.xlsx"), Path("u.xlsx"), np.arange(N) > 0, data, Options(**options))
    assert openpyxl.load_workbook("u.xlsx").active["D3"].value == "=B3*Summary!$B$1"


@pytest.mark.parametrize(
    ("rows", "cell"),
    [
        ([["a", "label"], [1, '="x"']], "B2"),
        ([["a", "label"], [1, "x"], ["=1", '="y"'], [2, "y"]], "A3"),
        ([["a", '="label"'], [1, "x"]], "B1"),
    ],
)
def test_a_label_a_row_or_a_name_with_no_stored_value_is_refused(rows, cell):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("t.xlsx")
    with pytest.raises(ValueError, match=f"cell {cell}: the formula was saved without its value"):
        read_data("t.xlsx")


def test_a_formula_whose_value_is_empty_text_is_a_blank():
    save(workbook())
    edit_parts(
        "t.xlsx", lambda _, text: re.sub('<c r="D3".*?</c>', '<c r="D3" t="str"><f>""</f><v/></c>', text)
    )
    assert read_data("t.xlsx", **OPTIONS).X["twice"].isna().tolist() == [True] + [False] * (N - 1)


def test_the_lists_that_excel_keeps_of_strings_and_formulas_forget_the_dropped_rows():
    strings, kinds = {}, {"sharedStrings": "sst", "calcChain": "calcChain"}

    def shared(cell):
        return f't="s"><v>{strings.setdefault(cell[1], len(strings))}</v>'

    save(workbook())
    with zipfile.ZipFile("t.xlsx") as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    parts[SHEET] = re.sub('t="inlineStr"><is>(.*?)</is>', shared, parts[SHEET])
    contents = ["".join(f"<si>{text}</si>" for text in strings), '<c r="D10" i="1"/>']
    for (kind, root), content in zip(kinds.items(), contents, strict=True):
        parts[f"xl/{kind}.xml"] = f'<{root} xmlns="{SHEET_MAIN_NS}">{content}</{root}>'
        for name, end, entry in [
            (
                ARC_WORKBOOK_RELS,
                "</Relationships>",
                f'<Relationship Id="{kind}" Type="{REL_NS}/{kind}" Target="{kind}.xml"/>',
            ),
            (
                ARC_CONTENT_TYPES,
                "</Types>",
                f'<Override PartName="/xl/{kind}.xml" ContentType="{SPREADSHEET % kind}"/>',
            ),
        ]:
            parts[name] = parts[name].replace(end, entry + end)
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    assert len(strings) > 2 * N

    written = part(np.arange(N) > 0, [0, 0, *range(2, N)])
    workbook(range(1, N), ["a", *LABELS[2:]]).save("expected.xlsx")
    assert described(written) == described("expected.xlsx")
    with zipfile.ZipFile(written) as archive:
        content = b"".join([*map(archive.read, archive.namelist()), *map(str.encode, archive.namelist())])
    assert [trace in content for trace in (b"note 0", b"calcChain", b"note 1")] == [False, False, True]
