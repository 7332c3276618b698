import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from certify import read_data

CLEAN = "name,weight,height,kind\nRex,31.5,60,dog\nTom,-4.25,25,cat\nBo,12.125,1400,guinea pig\n"
NAMES = ["name", "weight", "height", "kind"]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in CLEAN.splitlines())
R_TABLE = (
    '"name" "weight" "height" "kind"\n"1" "Rex" 31.5 60 "dog"\n"2" "Tom" -4.25 25 "cat"\n'
    '"3" "Bo" 12.125 1400 "guinea pig"\n'
)
UNITS = CLEAN.replace("kind\n", "kind\n,kg,cm,\n")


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
    "broken bars": (CLEAN.replace(",", "¦"), {"delimiter": "¦"}),
    "spaces between cells": (
        CLEAN.replace("guinea pig", '"guinea pig"').replace(",", " \t "),
        {"delimiter": " "},
    ),
    "names": (CLEAN.partition("\n")[2], {"names": "name, weight,height,kind"}),
    "names in place of a header": (CLEAN.replace("weight", "kg"), {"skip_lines": 1, "names": NAMES}),
    "an index with no name": (pd.read_csv(io.StringIO(CLEAN)).to_csv(), {}),
    "an index saved twice": (pd.read_csv(io.StringIO(CLEAN)).to_csv(index_label="Unnamed: 0"), {}),
    "an empty column with no name": (CLEAN.replace(",", ",,"), {}),
    "single quotes": (GERMAN.replace("guinea pig", "'guinea pig'").replace("Bo", "'Bo'"), {"quote": "'"}),
    "space after a quote": (QUOTED.replace(",", " , "), {}),
    "blank rows at the end": (CLEAN + ",,,\n" * 40 + " , , , \n\n", {}),
    "a blank row that is too wide": (CLEAN + ",,,,,,\n", {}),
    "R's row names": (R_TABLE, {}),
    "R's row names among commas": (R_TABLE.replace('" ', '",').replace("5 ", "5,").replace("0 ", "0,"), {}),
    "R's row names with no quotes": (
        R_TABLE.replace('"', "").replace(" ", "\t").replace("\tpig", " pig"),
        {},
    ),
    "spaces and CR": (R_TABLE.replace("\n", "\r "), {}),
    "a row of units": (UNITS, {"skip_lines": 2, "names": NAMES}),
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
    "infinity": (CLEAN.replace(",25,", ",inf,"), "line 3, column 'height': values must be finite"),
    "long integer among fractions": (CLEAN.replace("-4.25", f"{2**53 + 1}"), "line 3.*more digits"),
    "integer beyond 64 bits": (CLEAN.replace(",25,", f",{2**70 + 1},"), "line 3.*more digits"),
    "line break above": (
        CLEAN.replace("Rex", '"R\nex"').replace(",25,", ",tall,"),
        "line 4, column 'height'",
    ),
    "one number, two labels": ("name,a,kind\nx,1,0.5\ny,2,0.50\n", "line 3: .*'0.50' differs from '0.5'"),
    "header again": (CLEAN + CLEAN, "line 5 repeats the names"),
    "picture": (b"\x89PNG\r\n\x1a\n\0\0", "it is a PNG image"),
    "cell of a megabyte": (CLEAN.replace("Tom", "x" * 2**20), "line 3: a cell is longer than 131,072"),
    "title with spaces": ("All our pets\n" + CLEAN, "line 1; .*skip_lines=1"),
    "libsvm": ("1 1:0.5 3:2\n0 2:1 3:1\n", r"\.libsvm"),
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
    "a row of units": (UNITS, "line 2 .*second header.*skip_lines=2 with names='name,weight,height,kind'"),
    "a row of dashes": (UNITS.replace("kg,cm", "-,-"), "line 2 .*second header"),
    "groups above the names": ("name,size,size,kind\n" + CLEAN, "2 columns named 'size'.*skip_lines=1"),
    "notes above the names": ("# From: us\n# To: you\n" + CLEAN, "skip_lines=1"),
    "words and no header": ("ham\tHello\nspam\tA prize\nham\tBye\n", "starts with a row of data.*no_header"),
    "a few words and no header": ("ham\tHello\nspam\tA prize\n", "no_header=True"),
    "text after a quote": (CLEAN.replace("Tom", '"Tom" cat'), "line 3: .*quote='none'"),
    "single quotes": (GERMAN.replace("Tom", "'Tom; Jr'"), 'line 3: the row has 5 cells.*quote="\'"'),
    "a split decimal in every row": (CLEAN.replace(".", ","), "line 2: the row has 5 cells"),
    "a late short row": (CLEAN + "Al,1,1,dog\n" * 40 + '"Ed, Jr",1,cat\n', "line 45: the row has 3 cells"),
    "a late long row": (CLEAN + "Al,1,1,dog\n" * 40 + "Ed,1,1,cat,5\n", "line 45: the row has 5 cells"),
    "a late longer row": (CLEAN + "Al,1,1,dog\n" * 40 + "Ed,1,1,cat,,5\n", "line 45: the row has 6 cells"),
    "a split decimal before a last delimiter": (
        CLEAN.replace("\n", ",\n").replace("4.25", "4,25"),
        "line 3: the row has 6 cells",
    ),
    "a short row after a line break": (CLEAN.replace("Rex", '"R\nex"') + "\nAl,1\n", "line 7: the row has 2"),
    "a short row in a later block": (
        CLEAN + "Al,1,1,dog\n \n" * 50_000 + "Al,1",
        "line 100005: the row has 2",
    ),
    "hexadecimal": (CLEAN.replace(",25,", ",0x19,"), "line 3, column 'height': '0x19' is not a number"),
    "a split decimal after counted ids": (
        "name,a,kind\n1,8,00,dog\n2,8,01,cat\n",
        "line 2: the row has 4 cells",
    ),
    "a last column with no name": (
        "name\ta\tkind\n8.5\t1\t1\t0\n2.5\t2\t0\t1\n",
        "line 2: the row has 4 cells",
    ),
    "a quote around rows with commas": (
        'kind,name,a\nham,x,"first\nspam,y,a prize, really\nham,z,second, half"\nspam,w,x\n',
        "line 2: a quote joins the lines up to 4",
    ),
    "a late header": (CLEAN + "Al,1,1,dog\n" * 40 + CLEAN, "line 45 repeats the names"),
    "a late megabyte": (CLEAN + "Al,1,1,dog\n" * 40 + "x" * 2**20 + ",1,1,dog", "line 45: a cell is longer"),
    "empty": ("", "no rows"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_doubtful_file_gets_the_place_and_the_option(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("label_first", [True, False])
@pytest.mark.parametrize("n_others", [0, 40])
def test_two_stray_quotes_swallow_no_rows(read, delimiter, label_first, n_others):
    rows = [("ham", '"first half'), ("spam", "a prize"), ("ham", 'second half"')] + [
        ("spam", "win")
    ] * n_others
    lines = [delimiter.join(row if label_first else row[::-1]) for row in [("kind", "text"), *rows]]
    with pytest.raises(ValueError, match=r"line 2: a quote joins the lines up to 4.*quote='none'"):
        read("\n".join(lines), id=None)
    assert read("\n".join(lines), id=None, quote="none").X["text"].tolist() == [text for _, text in rows]
    assert len(read("\n".join(lines), id=None, quote='"').y) == 1 + n_others


def test_stray_quotes_are_seen_beside_true_ones_and_a_true_one_may_hold_lines_with_commas(read):
    content = 'kind,text\nham,"Hi, you\nand you,\nwell, bye"\nspam,"one\ntwo, three"\n'
    assert read(content, id=None).y.tolist() == ["ham", "spam"]
    with pytest.raises(ValueError, match="line 7: a quote joins the lines up to 8"):
        read(content + 'ham,"first\nspam,second"\n', id=None)


def test_quotes_may_be_plain_text_or_single(read):
    content = 'kind\ttext\nham\t"Soon" was an hour ago\nspam\t""\n'
    assert read(content, id=None, quote="none").X["text"].tolist() == ['"Soon" was an hour ago', '""']
    content = "kind;text\nham;'a; b'\nspam;'it''s \"'\n"
    assert read(content, id=None, quote="'").X["text"].tolist() == ["a; b", "it's \""]
    with pytest.raises(ValueError, match="quote must be"):
        read(content, quote="no")


def test_the_names_of_rows_from_r_are_the_ids(read):
    data = read(R_TABLE, id=None, ignore="name")
    assert (data.ids.tolist(), data.columns) == (["1", "2", "3"], ("weight", "height"))


def test_a_sentence_is_never_taken_for_the_name_of_a_column(read):
    with pytest.raises(ValueError, match="no_header"):
        read("ham\tSee you at noon\nspam\tA prize\nham\tBye\n", label="ham", id=None)


def test_a_column_that_starts_with_numbers_keeps_its_words(read):
    words = ["007"] * 40 + ["NA", "", "-", *"abc" * 40]
    column = read("name,a,kind\n" + "".join(f"x,{word},dog\n" for word in words)).X["a"]
    assert column.fillna("").tolist() == words


def test_labels_that_differ_in_case_merge_to_the_commonest_or_stay_apart(read):
    content = "name,a,kind\nx,1,DOG\ny,2,dog\nz,3,dog\n"
    assert read(content, label_case="merge").y.tolist() == ["dog"] * 3
    assert read(content, label_case="keep").y.tolist() == ["DOG", "dog", "dog"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1", "1.0", "+1", "-1.000000e+00"], [1, 1, 1, -1]),
        (["007", "7"], ["007", "7"]),
        (["1.1", "1.20"], ["1.1", "1.20"]),
        (["NA", "None"], ["NA", "None"]),
        (["TRUE", "false"], ["TRUE", "false"]),
        (["007", "cat"], ["007", "cat"]),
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
    content = ",0,1,label\n3,5,6,a\n1,7,8,b\n"
    for id in ("column1", None):
        data = read(content, label=None, id=id)
        assert (data.X.tolist(), data.label_name, data.X.dtype) == ([[5, 6], [7, 8]], "label", np.uint8)
        assert data.ids.tolist() == ["3", "1"]
    assert read(content, label=None, id=None, keep_index=True).X.tolist() == [[3, 5, 6], [1, 7, 8]]


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("header", ["a b label", "a,b,label", "a, b, label"])
def test_what_savetxt_writes(tmp_path, delimiter, header):
    np.savetxt(tmp_path / "t.txt", [[0.1, 2, 1], [-3, 4, 0]], delimiter=delimiter, header=header)
    data = read_data(tmp_path / "t.txt")
    assert (data.X.tolist(), data.y.tolist(), data.columns) == ([[0.1, 2], [-3, 4]], [1, 0], ("a", "b"))
    assert read_data(tmp_path / "t.txt", ignore="# a").columns == ("b",)


def test_a_name_may_start_as_a_comment_does(read):
    assert read("# of legs,name,kind\n4,Rex,dog\n").columns == ("# of legs",)


def test_names_must_fit_the_rows(read):
    with pytest.raises(ValueError, match="line 1: the row has 4 cells, but 3 names"):
        read(CLEAN, names=NAMES[1:])
    with pytest.raises(ValueError, match="line 1 repeats the names"):
        read(CLEAN, names=NAMES)


def test_test_labels_with_a_final_dot_are_shown_and_can_be_merged(read, tmp_path):
    (test := tmp_path / "test.csv").write_text("weight,height,kind\n1,2,cat.\n3,4,dog.\n")
    with pytest.raises(ValueError, match=r"'cat\.' differs from 'cat', and 'dog\.' differs from 'dog'"):
        read(CLEAN, test=test, trust_test_labels=True)
    data = read(CLEAN, test=test, trust_test_labels=True, label_case="merge")
    assert data.y_test_clean.tolist() == ["cat", "dog"]


def test_a_group_is_no_feature_and_the_test_file_may_lack_it(read, tmp_path):
    (test := tmp_path / "test.csv").write_text("weight,height\n1, 007\n")
    data = read(CLEAN, group="height", test=test)
    assert (data.columns, data.groups.tolist()) == (("weight",), ["60", "25", "1400"])
    assert data.groups_test.tolist() == ["007"]
    test.write_text("weight,note\n1,x\n")
    assert read(CLEAN, group="height", test=test).groups_test is None
    with pytest.raises(ValueError, match="line 3: the group is empty"):
        read(CLEAN.replace(",25,", ",,"), group="height")


def test_each_file_has_its_own_decimal_mark(read, tmp_path):
    (test := tmp_path / "test.csv").write_text(GERMAN)
    data = read(CLEAN, test=test)
    assert data.X_test.tolist() == data.X.tolist()


def test_a_long_column_is_typed_as_a_whole(read):
    """A reader works in blocks of rows, and the wider the table, the fewer rows a block has."""
    header, blanks = "name,kind,code" + "".join(f",c{at}" for at in range(509)) + "\n", ",0" * 509 + "\n"
    content = header + f"x,dog,007{blanks}" * 2100 + f"y,cat,A{blanks}"
    ignore = [f"c{at}" for at in range(509)]
    with pytest.raises(ValueError, match="line 2102, column 'code': 'A'"):
        read(content, ignore=ignore)
    assert read(content, ignore=ignore, categories="code").X["code"].unique().tolist() == ["007", "A"]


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
def test_any_written_table_reads_back_exactly(tmp_path_factory, rows, delimiter, quoting, id):
    text = io.StringIO()
    cells = [[id, *(str(x).replace(".", "," if delimiter == ";" else ".") for x in row), "a"] for row in rows]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["id", "p", "q", "label"], *cells])
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text(text.getvalue(), newline="")
    data = read_data(path, id="id")
    assert (data.X.tolist(), data.ids.tolist()) == ([list(row) for row in rows], [id] * len(rows))


@pytest.mark.parametrize("name", ["body", "what was said"])
def test_rows_with_no_label_may_have_one_column(tmp_path, name):
    table = pd.DataFrame({name: ["Hi there", "No, thanks; bye", "ok"], "label": ["a", "b", "a"]})
    table.to_csv(tmp_path / "train.csv", index=False)
    table[[name]].to_csv(tmp_path / "test.csv", index=False)
    data = read_data(tmp_path / "train.csv", test=tmp_path / "test.csv")
    assert data.X_test[name].tolist() == table[name].tolist()
