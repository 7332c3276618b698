"""What the cells of a column are taken for."""

import numpy as np
import pandas as pd
import pytest

from certify import read_data


@pytest.fixture
def read(tmp_path):
    """One column from the training file and, if given, from the test file, beside a column of words."""

    def read(cells, test=None, **options):
        for name, column in (("train.csv", cells), ("test.csv", test or ())):
            (tmp_path / name).write_text("a,word,label\n" + "".join(f'"{cell}",w,x\n' for cell in column))
        data = read_data(tmp_path / "train.csv", test=test and tmp_path / "test.csv", **options)
        assert tuple(data.X.columns) == data.columns == ("a", "word")
        return (data.X["a"], data.X_test["a"]) if test else data.X["a"]

    return read


def held(column):
    return [None if pd.isna(cell) else cell for cell in column.tolist()]


DAY = pd.Timestamp("2024-01-31")
MEANT = {
    "missing numbers": (["1.5", "", "?", " NA", "n/a", "None", "-", "nan"], "f", [1.5, *[None] * 7]),
    "whole numbers": (["1.0", "2", "3e0"], "i", [1, 2, 3]),
    "long integers": ([2**60 + 1, -5], "i", [2**60 + 1, -5]),
    "long integers and a blank": ([2**60 + 1, ""], "i", [2**60 + 1, None]),
    "a float that a fast parser gets wrong": (["0.31843210987654321"], "f", [0.31843210987654321]),
    "booleans": (["True", "FALSE"], "b", [True, False]),
    "booleans and a blank": (["true", "", "false"], "b", [True, None, False]),
    "nothing": (["", ""], "f", [None, None]),
    "words": ([" a ", "B", "a\xa0", "", "?"], "O", ["a", "B", "a", None, None]),
    "accents": (["caf\xe9", "cafe\u0301"], "O", ["caf\xe9"] * 2),
    "None is a word": (["None", "brick", "NA"], "O", ["None", "brick", None]),
    "NA beside blanks is a word": (["NA", "Asia", ""], "O", ["NA", "Asia", None]),
    "NA among codes is a code": (["NA", "EU", "APAC"], "O", ["NA", "EU", "APAC"]),
    "two spellings stay two": (["NA", "null", "x"], "O", [None, "null", "x"]),
    "a few numbers among words": (["007", "7", "a", "b", "c"], "O", ["007", "7", "a", "b", "c"]),
    "ranges and addresses": (["10-19", "11th", "10.0.0.1"], "O", ["10-19", "11th", "10.0.0.1"]),
    "dates": (["2024-01-31", "?", "2024-01-31 06:00"], "M", [DAY, None, DAY.replace(hour=6)]),
    "time zones": (["2024-01-31T02:00+02:00", "2024-01-31T00:00Z"], "M", [DAY, DAY]),
    "days first": (["02.01.2024", "31.01.2024"], "M", [DAY.replace(day=2), DAY]),
    "months first": (["1/2/2024", "1/31/2024"], "M", [DAY.replace(day=2), DAY]),
    "named months": (["Jan 31, 2024"], "M", [DAY]),
}


@pytest.mark.parametrize(("cells", "kind", "meant"), MEANT.values(), ids=MEANT)
def test_cells_are_read_as_they_were_meant(read, cells, kind, meant):
    column = read(cells)
    assert (column.dtype.kind, held(column)) == (kind, meant)


DOUBTFUL = {
    "a stray word": (["1", "2", "three"], "line 4, column 'a': 'three' is not a number"),
    "a common word": (["unknown"] * 9 + ["1", "2"], "line 2, column 'a': 'unknown' is not a number"),
    "money": (["$5", "$1,200.50"], "line 2, column 'a': '\\$5' is not a number"),
    "percentages": (["5%", "7.5 %"], "line 2, column 'a': '5%' is not a number"),
    "units": (["5 kg", "7 kg"], "line 2, column 'a': '5 kg' is not a number"),
    "day or month": (["01/01/2024", "01/02/2024"], "line 3, column 'a': '01/02/2024' could have the day"),
    "no such day": (["2024-01-31", "2024-02-31"], "line 3, column 'a': '2024-02-31' is not a clear date"),
    "short years": (["01/02/24"], "line 2, column 'a': '01/02/24' is not a clear date"),
    "a word among dates": (
        ["2024-01-31", "2024-01-30", "today"],
        "line 4, column 'a': 'today' is not a date",
    ),
}


@pytest.mark.parametrize(("cells", "message"), DOUBTFUL.values(), ids=DOUBTFUL)
def test_numbers_and_dates_become_categories_only_on_request(read, cells, message):
    with pytest.raises(ValueError, match=f"{message}.*categories='a'.*ignore='a'"):
        read(cells)
    assert held(read(cells, categories="a")) == cells


@pytest.mark.parametrize(
    ("train", "test", "meant"),
    [
        (["007", "a", "b"], ["007", "7"], ["007", "7"]),
        (["1", "2"], ["?", "2.5"], [None, 2.5]),
        (["True", "False"], ["", ""], [None, None]),
        (["NA", "NA"], ["1", "2"], [1, 2]),
        (["", ""], ["a"], ["a"]),
        (["a", "b"], [""], [None]),
        (["31/01/2024"], ["02/01/2024"], [DAY.replace(day=2)]),
        (["2024-01-31"], [""], [None]),
    ],
)
def test_training_and_test_columns_get_one_type(read, train, test, meant):
    column, test_column = read(train, test)
    assert (test_column.dtype, held(test_column)) == (column.dtype, meant)


def test_categories_that_look_alike_stay_apart_with_a_warning(read):
    cells = ["Paris", "Paris", "Paris", "PARIS"]
    with pytest.warns(UserWarning, match="both 'Paris' and 'PARIS'"):
        assert held(read(cells)) == cells
    assert held(read(cells, categories="a")) == cells


def test_a_word_in_a_test_column_of_numbers_is_named(read):
    with pytest.raises(ValueError, match=r"test\.csv, line 2, column 'a': 'x' is not a number"):
        read(["1", "2"], ["x"])


@pytest.mark.parametrize(
    ("row", "dtype"),
    [("1.0,255", np.uint8), ("1,256", np.int64), ("1,0.5", np.float64), (f"1,{2**60}", np.float64)],
)
def test_a_table_of_numbers_is_an_array_of_the_narrowest_type(tmp_path, row, dtype):
    (tmp_path / "t.csv").write_text(f"a,b,label\n{row},x\n")
    X = read_data(tmp_path / "t.csv").X
    assert (X.dtype, X.tolist()) == (dtype, [[float(cell) for cell in row.split(",")]])


def test_a_blank_in_the_test_file_makes_frames_of_both(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,label\n1,2,x\n")
    (tmp_path / "b.csv").write_text("a,b\n1,\n")
    data = read_data(tmp_path / "a.csv", test=tmp_path / "b.csv")
    assert (held(data.X["b"]), held(data.X_test["b"])) == ([2], [None])
