"""The same rows read alike from every format, and can be written back in it."""

import gzip
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from certify._files import Options, check_target_name, read_data, write_rows

MIXED = pd.DataFrame(
    {
        "key": ["p", "q", "r", "s"],
        "age": [30, 41, 300, 7],
        "label": ["no, never", "yes", "yes", "no, never"],
        "pay": [0.1, None, 1e-7, 2.5],
        "job": ["cook", None, "d'été", "a b"],
        "member": [True, False, False, True],
        "seen": pd.to_datetime(["2024-01-31", "2024-02-01", None, "2023-12-25"]),
    }
)
NUMBERS = pd.DataFrame({"key": list("pqrs"), "a": [0, 1.5, 0, -2], "b": [3, 0, 0, 1], "label": [0, 1, 1, 0]})


def write_arff(frame, path):
    def written(cell):
        return "?" if pd.isna(cell) else "'" + str(cell).replace("'", "\\'") + "'"

    kinds = {"i": "integer", "f": "NUMERIC", "M": 'date "yyyy-MM-dd HH:mm:ss"'}
    lines = ["% Four rows", "@relation people"]
    for name, column in frame.items():
        nominal = "{" + ",".join(map(written, column.dropna().unique())) + "}"
        lines.append(f"@attribute '{name}' {kinds.get(column.dtype.kind, nominal)}")
    rows = [", ".join(map(written, row)) for row in frame.itertuples(index=False)]
    path.write_text("\n".join([*lines, "@DATA", rows[0], "% and more", "", *rows[1:]]), "utf-8")


def write_folder(frame, path):
    path.mkdir()
    frame[:2].to_parquet(path / "part-0.parquet", index=False)
    frame[2:].to_parquet(path / "part-1.parquet", index=False)
    (path / "_SUCCESS").touch()


def gzipped(write):
    def write_gzipped(frame, path):
        write(frame, path)
        path.write_bytes(gzip.compress(path.read_bytes()))

    return write_gzipped


WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.dat": lambda frame, path: frame.to_csv(path, sep=" ", na_rep="?", index=False),
    "t.tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t", na_rep="NA", index=False),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "t.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "t.arff": write_arff,
    "t.arff.gz": gzipped(write_arff),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.feather": lambda frame, path: frame.to_feather(path),
    "folder": write_folder,
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_holds(data, frame):
    assert (data.y.tolist(), data.ids.tolist()) == (frame["label"].tolist(), frame["key"].tolist())
    features = frame.drop(columns=["key", "label"]).reset_index(drop=True)
    if frame.shape[1] == NUMBERS.shape[1]:
        assert (data.X.tolist(), data.columns) == (features.to_numpy().tolist(), ("a", "b"))
    else:
        assert [dtype.kind for dtype in data.X.dtypes] == [dtype.kind for dtype in features.dtypes]
        pd.testing.assert_frame_equal(data.X, features, check_dtype=False, check_exact=True)


@pytest.mark.parametrize("frame", [MIXED, NUMBERS], ids=["mixed", "numbers"])
@pytest.mark.parametrize("name", WRITERS)
def test_a_format_gives_the_rows_and_takes_a_relabelled_part_back(name, frame):
    source, target = Path(name), Path(f"part-{name}".replace("folder", "folder.parquet"))
    WRITERS[name](frame, source)
    data = read_data(source, id="key", test=source)
    assert_holds(data, frame)
    assert pd.DataFrame(data.X_test).equals(pd.DataFrame(data.X))
    chosen, labels = np.array([True, True, False, True]), data.y[[1, 0, 0, 3]]
    check_target_name(source, target, labels_apart=False)
    write_rows(source, target, chosen, data, Options(id="key"), labels)
    assert_holds(read_data(target, id="key"), frame.assign(label=labels)[chosen])


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.arff", "t.parquet"])
def test_no_format_rounds_a_long_integer(name):
    WRITERS[name](NUMBERS.assign(b=pd.array([2**60 + 1, None, 0, 1], "Int64")), Path(name))
    assert read_data(name, id="key").X["b"][0] == 2**60 + 1


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "t.csv",
            'a; label ;b\r\n1,50; "x;""";"p"\r\n\r\n2; y ;q',
            'a; label ;b\r\n1,50; y;"p"\r\n\r\n2; "x;""" ;q',
        ),
        ("t.txt", "a  label\n 1.50\tx \n2   y\n", "a  label\n 1.50\ty \n2   x\n"),
        ("t.svm", "# two\n+1 1:0.50 # a\n-1 2:1\n", "# two\n-1 1:0.50 # a\n+1 2:1\n"),
        (
            "t.jsonl",
            '{"a":1.50, "b":"\\"label\\": 1", "label" : "x"}\n{"label":"\\u00e9","a":2}\n',
            '{"a":1.50, "b":"\\"label\\": 1", "label" : "\\u00e9"}\n{"label":"x","a":2}\n',
        ),
    ],
)
def test_only_the_label_changes_in_a_row_of_text(name, before, after):
    Path(name).write_bytes(before.encode())
    data = read_data(name)
    write_rows(Path(name), Path(f"new-{name}"), np.ones(2, bool), data, Options(), data.y[::-1])
    assert Path(f"new-{name}").read_bytes().decode() == after


@given(st.lists(st.tuples(*[st.text(',"\n a', max_size=4)] * 2, st.sampled_from(["x", 'y,"'])), min_size=1))
def test_any_quoted_row_can_be_relabelled(tmp_path_factory, rows):
    source, target = (tmp_path_factory.getbasetemp() / name for name in ("quoted.csv", "relabelled.csv"))
    frame = pd.DataFrame(rows, columns=["p", "q", "label"]).assign(n=1)
    frame.to_csv(source, index=False)
    data = read_data(source, ignore=["p", "q"])
    write_rows(source, target, np.ones(len(rows), bool), data, Options(ignore=("p", "q")), data.y[::-1])
    assert target.read_text() == frame.assign(label=data.y[::-1]).to_csv(index=False)


def test_a_sheet_keeps_its_title_its_styles_and_its_text_that_looks_like_a_formula():
    book = openpyxl.Workbook()
    for row in [["Title"], [], ["a", "label"], [1, "x"], [2, "y"], [0.5, "=1+1"]]:
        book.active.append(row)
    book.active["B6"].data_type, book.active["A6"].number_format = "s", "0%"
    book.save("t.xlsx")
    with pytest.raises(ValueError, match="skip_lines=1"):
        read_data("t.xlsx")
    data, chosen = read_data("t.xlsx", skip_lines=1), np.array([True, False, True])
    write_rows(Path("t.xlsx"), Path("u.xlsx"), chosen, data, Options(skip_lines=1), data.y[[2, 1, 2]])
    sheet = openpyxl.load_workbook("u.xlsx").active
    assert list(sheet.values) == [("Title", None), (None, None), ("a", "label"), (1, "=1+1"), (0.5, "=1+1")]
    assert (sheet["A5"].number_format, sheet["B4"].data_type) == ("0%", "s")


def test_a_short_row_of_a_sheet_has_blanks_and_a_later_sheet_is_not_read():
    book = openpyxl.Workbook()
    for row in [["label", "a"], ["x", 1], ["y"]]:
        book.active.append(row)
    book.save("t.xlsx")
    assert read_data("t.xlsx").X["a"].isna().tolist() == [False, True]
    book.create_sheet("Notes", 0)
    book.save("t.xlsx")
    with pytest.raises(ValueError, match="Only the first sheet, 'Notes', is read"):
        read_data("t.xlsx")


@pytest.mark.parametrize("zero_based", [True, False])
def test_libsvm_stays_sparse_and_the_test_file_may_be_narrower(zero_based):
    X = NUMBERS[["a", "b"]].to_numpy()
    dump_svmlight_file(X, NUMBERS["label"], "t.libsvm", zero_based=zero_based)
    dump_svmlight_file(X[1:2], [1], "test.libsvm", zero_based=zero_based)
    data = read_data("t.libsvm", test="test.libsvm", trust_test_labels=True)
    assert (data.X.toarray()[:, -2:].tolist(), data.y.tolist()) == (X.tolist(), [0, 1, 1, 0])
    assert (data.X_test.toarray().tolist(), data.y_test_clean.tolist()) == (
        data.X[[1]].toarray().tolist(),
        [1],
    )


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_sparse_npz_stays_sparse_and_a_part_of_it_holds_its_labels(layout):
    X, chosen = NUMBERS[["a", "b"]].to_numpy(), np.array([True, True, False, True])
    sparse.save_npz("t.npz", sparse.coo_array(X).asformat(layout))
    np.save("y.npy", NUMBERS["label"])
    with pytest.raises(ValueError, match="holds no labels; give them with labels_file="):
        read_data("t.npz")
    data = read_data("t.npz", labels_file="y.npy", test="t.npz")
    assert data.X.toarray().tolist() == data.X_test.toarray().tolist() == X.tolist()
    write_rows(Path("t.npz"), Path("u.npz"), chosen, data, Options(), [1, 1, 1, 0])
    assert sparse.load_npz("u.npz").toarray().tolist() == X[chosen].tolist()
    assert read_data("u.npz").y.tolist() == [1, 1, 0]


def test_vectors_in_json_lines_are_spread():
    Path("t.jsonl").write_text("\n".join(json.dumps({"v": [n, 0.5], "label": n}) for n in range(2)))
    data = read_data("t.jsonl")
    assert (data.X.tolist(), data.columns) == ([[0, 0.5], [1, 0.5]], ("v[0]", "v[1]"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", '{"a": 1, "label": 0}\n\n{"a": 2,\n', "line 3: this is not one JSON value"),
        ("t.jsonl", '{"a": 1, "label": 0}\n{"a": 2}\n', "line 2: the label is empty"),
        (
            "t.jsonl",
            '{"a": {"b": 1}, "label": 0}\n',
            "line 1, column 'a': .* is not a number, a date or text",
        ),
        ("t.jsonl", "[1, 2]\n", "line 1: a row must be an object"),
        ("t.libsvm", "1 1:2\n0 1:x\n", "line 2: this is not libsvm"),
        (
            "t.arff",
            "@relation r\n@attribute a real\n@attribute y {u}\n@data\n1,u\n2,v\n",
            "v not found.*line 6",
        ),
        (
            "t.arff",
            "@relation r\n@attribute a real\n@attribute y {u}\n@data\n1,u\nx,u\n",
            "line 6, column 'a'",
        ),
    ],
)
def test_a_fault_is_named_with_its_line(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(ValueError, match=message):
        read_data(name)
