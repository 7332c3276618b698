import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from certify._files import delimited, read_data

CLEAN = "name,weight,height,kind\nRex,31.5,60,dog\nTom,-4.25,25,cat\nBo,12.125,1400,guinea pig\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in CLEAN.splitlines())


@pytest.fixture
def read(tmp_path):
    def read(content, name="pets.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(tmp_path / name, **{"label": "kind", "id": "name", **options})

    return read


SAME = {
    "clean": (CLEAN, {}),
    "byte-order mark": ("\ufeff" + CLEAN, {}),
    "CRLF": (CLEAN.replace("\n", "\r\n"), {}),
    "CR": (CLEAN.replace("\n", "\r"), {}),
    "no last newline": (CLEAN.rstrip(), {}),
    "quoted": (QUOTED, {}),
    "quoted and spaced": (QUOTED.replace(",", ", "), {}),
    "decimal commas": (GERMAN, {}),
    "quoted decimal commas": (QUOTED.replace(".", ","), {}),
    "semicolons and points": (CLEAN.replace(",", ";"), {}),
    "a comma in a name among semicolons": (GERMAN.replace("\n", ";a, b\n"), {"ignore": "a, b"}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n \n") + ",,,\n", {}),
    "spaces": (CLEAN.replace("dog", " dog\xa0").replace("kind", "Kind "), {}),
    "trailing delimiter": (CLEAN.replace("\n", ",\n"), {}),
    "minus sign": (CLEAN.replace("-", "\N{MINUS SIGN}"), {}),
    "gzip": (gzip.compress(CLEAN.encode()), {"name": "pets.csv.gz"}),
    "title": ("Pets, all\n\n" + GERMAN, {"skip_lines": 2}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "bars": (CLEAN.replace(",", "|"), {"delimiter": "|"}),
    "thousands": (GERMAN.replace("1400", "1.400"), {"decimal": ","}),
    "text column": (CLEAN.replace("\n", ',"a\nnote"\n'), {"ignore": "a note"}),
}


@pytest.mark.parametrize(("content", "options"), SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, content, options):
    data = read(content, **options)
    assert data.X.tolist() == [[31.5, 60], [-4.25, 25], [12.125, 1400]]
    assert data.y.tolist() == ["dog", "cat", "guinea pig"]
    assert data.ids.tolist() == ["Rex", "Tom", "Bo"]
    assert data.columns == ("weight", "height")


REFUSED = {
    "title": ("Pets\n\n" + CLEAN, "line 1: no comma.*skip_lines=1"),
    "title with a comma": ("\nPets, all\n" + GERMAN, "'Pets', 'all'.* line 2.*skip_lines=2"),
    "Excel's hint": ("sep=;\n" + GERMAN, "skip_lines=1"),
    "padded title": ("Pets;;;\n" + GERMAN, "line 1.*skip_lines=1"),
    "cp1252": (CLEAN.replace("Tom", "Zoë").encode("cp1252"), "line 3: .*encoding='cp1252'"),
    "utf-16 with no mark": (CLEAN.encode("utf-16-le"), "encoding='utf-16-le'"),
    "utf-16": (CLEAN.encode("utf-16"), "line 1: .*encoding='utf-16'"),
    "text": (CLEAN.replace(",25,", ",tall,"), "line 3, column 'height': 'tall'.*ignore='height'"),
    "underscore": (CLEAN.replace(",25,", ",2_5,"), "line 3, column 'height': '2_5' is not a number"),
    "nan": (CLEAN.replace(",25,", ",nan,"), "line 3, column 'height'"),
    "infinity": (CLEAN.replace(",25,", ",inf,"), "line 3, column 'height': values must be finite"),
    "long integer": (CLEAN.replace(",25,", f",{2**53 + 1},"), "line 3.*more digits"),
    "empty cell": (CLEAN.replace(",25,", ",,"), "line 3, column 'height': the cell is empty"),
    "empty column": ("name,a,b,kind\nx,1,,dog\ny,2,,cat\n", "line 2, column 'b': the cell is empty"),
    "empty label": (CLEAN.replace("cat", " "), "line 3: the label is empty"),
    "case": (CLEAN + "Al,1,1,dog\nEd,1,1,Dog\n", "line 6: .*'Dog' differs from 'dog'.*label_case='merge'"),
    "invisible": (CLEAN + "Al,1,1,dog\u200b\n", r"line 5: .*'dog\\u200b' differs from 'dog'"),
    "short row": (CLEAN.replace(",25,", ","), "line 3: the row has 3 cells"),
    "long row": (CLEAN.replace("4.25", "4,25"), "line 3: the row has 5 cells"),
    "open quote": (CLEAN.replace("cat", '"cat'), "line 3: .*quote"),
    "two stray quotes": (CLEAN.replace("Rex", '"Rex').replace("Bo", '"Bo'), "line 2: .*quote"),
    "two marks": (GERMAN.replace("1400", "1.400"), "line 2.*'31,5'.*line 4.*'1.400'.*decimal=','"),
    "thousands or decimal": ('name,a,kind\nx,"1,400",dog\ny,5,cat\n', "line 2.*could be a decimal"),
    "no header": ("1,2.5,0\n3,4,1\n", "no_header=True"),
    "no such column": (CLEAN.replace("kind", "sort"), "no column 'kind'; it has 'name', 'weight'"),
    "repeated name": (CLEAN.replace("height", "weight"), "2 columns named 'weight'"),
    "another delimiter": (CLEAN.replace(",", "|"), r"line 1: no comma.*delimiter='\|'"),
    "header alone": ("name,a,kind\n", "no rows"),
    "empty": ("", "no rows"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_doubtful_file_gets_the_place_and_the_option(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_labels_that_differ_in_case_merge_to_the_commonest_or_stay_apart(read):
    content = "name,a,kind\nx,1,DOG\ny,2,dog\nz,3,dog\n"
    assert read(content, label_case="merge").y.tolist() == ["dog"] * 3
    assert read(content, label_case="keep").y.tolist() == ["DOG", "dog", "dog"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1", "1.0", "+1", "-1.000000e+00"], [1, 1, 1, -1]),
        (["007", "7"], ["007", "7"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["NA", "None"], ["NA", "None"]),
        (["caf\xe9", "cafe\u0301"], ["caf\xe9"] * 2),
    ],
)
def test_labels_keep_their_meaning(read, written, meant):
    assert read("name,a,kind\n" + "".join(f"x,1,{label}\n" for label in written)).y.tolist() == meant


def test_true_and_false_are_one_and_zero(read):
    assert read("name,a,b,kind\nx,True,FALSE,dog\ny,False,TRUE,cat\n").X.tolist() == [[1, 0], [0, 1]]


def test_a_first_row_of_data_is_never_taken_for_the_header(read):
    content = "1,2.5,dog\n3,4,cat\n5,6,dog\n"
    with pytest.raises(ValueError, match="no_header"):
        read(content, label="dog", id=None)
    assert len(read(content, label="column3", id=None, no_header=True).X) == 3


def test_a_file_from_pandas_with_its_index_and_numbered_columns(read):
    data = read(",0,1,label\n0,5,6,a\n1,7,8,b\n", label=None, id="column1")
    assert (data.X.tolist(), data.label_name, data.X.dtype) == ([[5, 6], [7, 8]], "label", np.uint8)


def test_a_coordinate_is_not_taken_for_the_label(read):
    with pytest.raises(ValueError, match="label='kind'"):
        read("x,y,kind\n1,2,a\n", label=None, id=None)


def test_test_columns_are_matched_by_name_and_labels_read_only_when_trusted(read, tmp_path):
    test = tmp_path / "test.csv"
    test.write_text("Height,note,kind,weight\n7,x,DOG,8.5\n")
    data = read(CLEAN, test=test)
    assert (data.X_test.tolist(), data.y_test_clean) == ([[8.5, 7]], None)
    with pytest.raises(ValueError, match=r"test\.csv, line 2: the label 'DOG'"):
        read(CLEAN, test=test, trust_test_labels=True)
    assert read(CLEAN, test=test, trust_test_labels=True, label_case="merge").y_test_clean.tolist() == ["dog"]
    test.write_text("weight,kind\n8,dog\n")
    with pytest.raises(ValueError, match=r"test\.csv has no column 'height'"):
        read(CLEAN, test=test)


@given(
    rows=st.lists(st.tuples(*[st.floats(-1e15, 1e15) | st.integers(-300, 300)] * 2), min_size=1, max_size=9),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    id=st.text(',;\t"\nab', max_size=5).map(lambda text: f"<{text}>"),
)
def test_any_written_table_reads_back_across_pieces(tmp_path_factory, rows, delimiter, quoting, id):
    text = io.StringIO()
    cells = [[id, *(str(x).replace(".", "," if delimiter == ";" else ".") for x in row), "a"] for row in rows]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["id", "p", "q", "label"], *cells])
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text(text.getvalue(), newline="")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_CELLS_PER_PIECE", 8)
        data = read_data(path, id="id")
    assert (data.X.tolist(), data.ids.tolist()) == ([list(row) for row in rows], [id] * len(rows))
