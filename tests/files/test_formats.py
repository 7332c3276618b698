import csv
import gzip
import sys

import numpy as np
import pandas as pd
import pytest

from certify._core import saving
from certify._core.saving import Output
from certify._files import Options, check_outputs, check_target_name, read_data, write_rows, write_spreadsheet

X = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
Y = np.array([0, 1, 1, 0], np.uint8)
SUFFIXES = "npy npz idx parquet feather csv.gz xlsx jsonl arff libsvm pkl"
CHOSEN = np.array([True, False, True, True])


def idx_bytes(array, code=0x08):
    return bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_npy_is_memory_mapped_and_takes_labels_from_a_second_file(tmp_path):
    np.save("X.npy", X)
    np.save("y.npy", Y)
    (tmp_path / "y.txt").write_text("0\n1\n1\n0\n")
    for labels in ("y.npy", "y.txt"):
        data = read_data("X.npy", labels_file=labels)
        assert isinstance(data.X, np.memmap)
        assert not data.X.flags.writeable
        assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())
    with pytest.raises(ValueError, match="holds no labels; give them with labels_file="):
        read_data("X.npy")
    np.save("y.npy", Y[:3])
    with pytest.raises(ValueError, match=r"4 rows, but the labels have shape \(3,\)"):
        read_data("X.npy", labels_file="y.npy")


def test_npz_brings_its_own_test_set_whose_labels_count_only_when_trusted():
    np.savez("a.npz", x_train=X, y_train=Y, other=1 - Y, x_test=X[:2], y_test=Y[:2])
    data = read_data("a.npz")
    assert (data.X_test.tolist(), data.y_test_clean) == (X[:2].tolist(), None)
    assert read_data("a.npz", trust_test_labels=True).y_test_clean.tolist() == [0, 1]
    assert read_data("a.npz", label="other").y.tolist() == [1, 0, 0, 1]
    np.savez("b.npz", X=X[3:])
    assert read_data("a.npz", test="b.npz").X_test.tolist() == X[3:].tolist()
    with pytest.raises(ValueError, match="no array 'y'; it has 'X'"):
        read_data("b.npz")


def test_idx_plain_or_compressed_in_native_byte_order(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(X)))
    (tmp_path / "wide.idx").write_bytes(idx_bytes((X * np.int32(1000)).astype(">i4"), 0x0C))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(idx_bytes(Y))
    data = read_data("train-images-idx3-ubyte.gz", labels_file="train-labels.idx1-ubyte", test="wide.idx")
    assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())
    assert (data.X_test[0, 0].tolist(), data.X_test.dtype) == ([0, 1000, 2000], np.int32)


def test_parquet_keeps_its_types_and_names_a_missing_label():
    frame = pd.DataFrame({"a": np.float32([1, 2]), "label": [" u", "v"]}, pd.Index(["p", "q"], name="key"))
    frame.to_parquet("t.parquet")
    for id in (None, "key"):
        data = read_data("t.parquet", id=id)
        assert (data.X.dtype, data.y.tolist(), data.ids.tolist()) == (np.float32, ["u", "v"], ["p", "q"])
    frame.assign(b=pd.array([1, None], "Int64")).to_parquet("t.parquet")
    assert read_data("t.parquet").X["b"].isna().tolist() == [False, True]
    frame.assign(label=["u", None]).to_parquet("t.parquet")
    with pytest.raises(ValueError, match=r"t\.parquet, row 1: the label is missing"):
        read_data("t.parquet")


def test_parquet_spreads_a_column_of_embeddings():
    pd.DataFrame({"v": list(np.float32([[1, 2], [3, 4]])), "label": [0, 1]}).to_parquet("t.parquet")
    data = read_data("t.parquet", test="t.parquet")
    assert (data.X.dtype, data.X.tolist(), data.X_test.tolist()) == (np.float32, *[[[1, 2], [3, 4]]] * 2)
    pd.DataFrame({"v": [[1, 2], [3]], "n": [5, 6], "label": [0, 1]}).to_parquet("t.parquet")
    with pytest.raises(ValueError, match="row 1, column 'v': the vector has 1 value, but the first has 2"):
        read_data("t.parquet")
    assert read_data("t.parquet", ignore="v").X.tolist() == [[5], [6]]


def test_a_long_integer_beside_a_float_is_not_rounded():
    pd.DataFrame({"t": [2**60 + 1, 5], "a": [0.5, 1], "label": [0, 1]}).to_parquet("t.parquet")
    assert read_data("t.parquet").X["t"].tolist() == [2**60 + 1, 5]


def test_an_npz_with_any_one_byte_changed_is_read_rightly_or_named(tmp_path):
    np.savez_compressed("a.npz", X=X, y=Y)
    content = (tmp_path / "a.npz").read_bytes()
    for at in range(len(content)):
        (tmp_path / "b.npz").write_bytes(content[:at] + bytes([content[at] ^ 0xA1]) + content[at + 1 :])
        try:
            data = read_data("b.npz")
        except ValueError as error:
            assert "b.npz" in str(error)
        else:
            assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())


@pytest.fixture(autouse=True)
def no_inputs_afterwards():
    """`check_outputs` notes a command's inputs, which would widen the permissions in later tests."""
    token = saving._inputs.set(None)
    yield
    saving._inputs.reset(token)


def test_a_format_without_its_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ImportError, match="extra named excel"):
        read_data("t.xlsx")


def test_pickled_arrays_are_refused():
    np.save("X.npy", np.array([{}, {}]))
    np.savez("a.npz", X=X, y=Y.astype(object))
    for name in ("X.npy", "a.npz"):
        with pytest.raises(ValueError, match="Python objects"):
            read_data(name)


@pytest.mark.parametrize("name", [f"a.{suffix}" for suffix in SUFFIXES.split()])
@pytest.mark.parametrize("content", [b"", b"not this format", idx_bytes(X)[:-1]])
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=name):
        read_data(name)


@pytest.mark.parametrize(("encoding", "mark"), [("cp1252", ""), ("utf-8", "\ufeff")])
def test_a_part_of_a_text_file_is_copied_as_written(tmp_path, encoding, mark):
    rows = ['1,50;"a\r\nb";x\r\n', "2;;y\r\n", "3; é ;x\r\n", "4;;y"]
    head = mark + "Title\r\nsize;note;label\r\n"
    (tmp_path / "a.csv").write_bytes((head + "".join(rows)).encode(encoding))
    settings = {"encoding": encoding, "skip_lines": 1, "ignore": ("note",)}
    data = read_data("a.csv", **settings)
    write_rows(tmp_path / "a.csv", tmp_path / "b.csv", CHOSEN, data, Options(**settings))
    assert (tmp_path / "b.csv").read_bytes().decode(encoding) == head + rows[0] + rows[2] + rows[3]


def test_a_part_keeps_the_other_columns_and_arrays(tmp_path):
    np.savez("a.npz", X=X, y=Y, weights=Y + 5, X_test=X, names=np.array(["u", "v"]))
    write_rows(tmp_path / "a.npz", tmp_path / "b.npz", CHOSEN, read_data("a.npz"), Options())
    with np.load("b.npz") as part:
        assert {name: len(part[name]) for name in part} == {
            "X": 3,
            "y": 3,
            "weights": 3,
            "X_test": 4,
            "names": 2,
        }
    pd.DataFrame({"a": Y, "note": list("pqrs"), "y": Y}).to_parquet("a.parquet")
    data = read_data("a.parquet", ignore="note")
    write_rows(tmp_path / "a.parquet", tmp_path / "b.parquet", CHOSEN, data, Options())
    assert pd.read_parquet("b.parquet").note.tolist() == ["p", "r", "s"]
    with pytest.raises(ValueError, match=r"must end in \.npz"):
        check_target_name(tmp_path / "a.npy", tmp_path / "b.npy", labels_apart=True)


def test_no_text_runs_as_a_formula_in_a_spreadsheet(tmp_path):
    write_spreadsheet("rows.csv", ["label"], [["=1+1"], [" @x"], ["-a"], ["-1"], [-2.5], ["é,"]], Output.ROWS)
    with open("rows.csv", encoding="utf-8-sig", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["label", "'=1+1", "' @x", "'-a", "-1", "-2.5", "é,"]


def test_an_output_may_not_replace_an_input_or_another_output(tmp_path):
    source, link, new = (tmp_path / name for name in ("a.csv", "link.csv", "new.csv"))
    source.touch()
    link.hardlink_to(source)
    check_outputs({Output.KEPT: new, Output.ROWS: None}, [source, None])
    for outputs in ([source], [link], [new, new]):
        with pytest.raises(ValueError, match="also uses that file"):
            check_outputs(dict(zip(Output, outputs, strict=False)), [source])
    with pytest.raises(ValueError, match="no folder"):
        check_outputs({Output.ROWS: tmp_path / "absent" / "b.csv"}, [])
    new.symlink_to(new)
    with pytest.raises(OSError, match="symbolic links"):
        check_outputs({Output.ROWS: new}, [])
