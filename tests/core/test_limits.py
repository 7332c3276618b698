"""Inputs past a stated size or nesting are refused with a message, and those within it are read."""

import gzip
import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import certify
from certify._certificates import digests, features
from certify._core import documents, limits
from certify._core.limits import PastLimit
from certify._files import workbooks
from certify._threat import read_threat
from certify_kernels.sparse import SparseRows
from tests.files.test_workbook_writing import SHEET, edit_parts

X, y = [[at] for at in range(100)], [at % 2 for at in range(100)]
READERS = {
    "a certificate": lambda path: certify.verify(path, X, y),
    "a report": certify.load_report,
    "a threat file": read_threat,
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", READERS)
def test_six_gigabytes_are_refused_unread(kind):
    Path("huge").touch()
    os.truncate("huge", 6 * 10**9)
    with pytest.raises(ValueError, match=f"huge is past the limit of [0-9,]+ MB for {kind}"):
        READERS[kind]("huge")


@pytest.mark.parametrize("kind", READERS)
def test_a_device_with_no_end_is_refused(kind, monkeypatch):
    monkeypatch.setattr(documents, "machine_memory", lambda: 10**8)
    with pytest.raises(ValueError, match=r"is past the limit of (6|16) MB|not a regular file"):
        READERS[kind]("/dev/zero")


def test_a_threat_may_come_through_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"radius = 2")
    os.close(writing)
    assert read_threat(f"/dev/fd/{reading}").radius == 2
    os.close(reading)


@pytest.mark.parametrize("depth", [101, 400, 100_000])
@pytest.mark.parametrize(
    ("kind", "nested"),
    [
        ("a certificate", lambda n: '{"format": "certify-certificate", "x": ' + "[" * n + "]" * n + "}"),
        (
            "a report",
            lambda n: '{"format": "certify-report", "version": 1, "x": ' + '{"x": ' * n + "0" + "}" * (n + 1),
        ),
        ("a threat file", lambda n: "bounds = " + "[" * n + "]" * n),
        ("a threat file", lambda n: "budgets = " + "{a = " * n + "1" + "}" * n),
        ("a threat file", lambda n: "a." * n + "a = 1"),
        ("a threat file", lambda n: "[" + "'a' . \"b\"." * n + "a]"),
    ],
)
def test_deep_nesting_is_refused(kind, nested, depth):
    Path("deep").write_text(nested(depth))
    with pytest.raises(ValueError, match=r"^deep is past the limit of 100 levels of nesting$"):
        READERS[kind]("deep")


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("a report", '{"delta": 1' + "0" * 400 + "}", "308 digits"),
        ("a certificate", "[" + "9" * 10**6 + "]", "308 digits"),
        ("a threat file", "radius = 1" + "0" * 400, "not a valid threat file"),
        ("a threat file", "bounds = [0, 0x1" + "0" * 400 + "]", "not a valid threat file"),
        ("a threat file", "[budgets]\nseen = {days = 1e12}", "not a valid threat file"),
        ("a threat file", "[[budgets]]\nvalue = 1", "lacks the entry 'column'"),
        ("a threat file", "radius = [" + "1, " * 10**4 + "]", "not a valid threat file: .{,300}$"),
    ],
    ids=lambda value: value[:20],
)
def test_an_absurd_value_gets_a_message(kind, text, message):
    Path("odd").write_text(text)
    with pytest.raises(ValueError, match=message):
        READERS[kind]("odd")


values = st.recursive(
    st.text('[]{}"\\a'), lambda inner: st.lists(inner) | st.dictionaries(st.text('["\\'), inner), max_leaves=8
)


@given(values)
def test_both_measures_of_depth_are_exact(value):
    def depth_of(value):
        inner = value.values() if isinstance(value, dict) else value
        return 0 if isinstance(value, str) else 1 + max(map(depth_of, inner), default=0)

    for _ in range(limits.MAX_DEPTH - depth_of(value)):
        value = [value]
    for require in (
        limits.require_parsed_depth,
        lambda value, name: limits.require_json_depth(json.dumps(value).encode(), name),
    ):
        require(value, "file")
        with pytest.raises(PastLimit):
            require([value], "file")


def test_expansion_is_refused_only_when_both_large_and_steep(monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION", 10**6)
    for content in (bytes(10**6), np.random.default_rng(0).bytes(2 * 10**6)):
        Path("t.gz").write_bytes(gzip.compress(content, 1))
        assert limits.read_gzip(Path("t.gz"), 10**7, "a table") == content
    Path("t.gz").write_bytes(gzip.compress(bytes(2 * 10**6)))
    with pytest.raises(PastLimit, match="100 times its own size"):
        limits.read_gzip(Path("t.gz"), 10**7, "a table")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: np.savez(file, X=np.zeros((2, 2**17), np.float32)), "65,536 features for each row"),
        (lambda file: np.save(file, np.zeros((2, 3), np.float32)), "does not hold"),
    ],
)
def test_features_are_measured_before_they_are_loaded(write, message):
    with open("f.npz", "wb") as file:
        write(file)
    with pytest.raises(certify.InvalidCertificate, match=message):
        features._read_features(Path("f.npz"), {"X": ["a", "b"]})


def test_features_whose_header_asks_for_petabytes_are_invalid():
    header = {"descr": "<f4", "fortran_order": False, "shape": (2, 10**15)}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
    with zipfile.ZipFile("f.npz", "w") as archive:
        archive.writestr("X.npy", member.getvalue())
    with pytest.raises(certify.InvalidCertificate, match="does not hold"):
        features._read_features(Path("f.npz"), {"X": ["a", "b"]})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('<row r="999999999999"><c r="A999999999999"><v>1</v></c></row>', "1,048,576 rows in a sheet"),
        (
            "<row><c><v>1</v></c></row>" * 200 + '<row><c r="XFD203"><v>1</v></c></row>',
            "2,000,000 blank cells",
        ),
        ('<row><c r="XFD3"/></row>' * 100, "1,000,000 cells in a sheet"),
        (" " * 2 * 10**6, "100 times its own size"),
        ("<row><c><f>1</f><v>1</v>" + "<x>" * 200 + "</x>" * 200 + "</c></row>", "100 levels of nesting"),
    ],
    ids=["rows", "blanks", "cells", "expansion", "nesting"],
)
def test_a_small_workbook_cannot_stand_for_a_huge_sheet(rows, message, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION", 10**6)
    monkeypatch.setattr(workbooks, "MAX_CELLS", 10**6)
    book = openpyxl.Workbook()
    for row in (["a", "label"], [1, "x"]):
        book.active.append(row)
    book.save("t.xlsx")
    edit_parts(
        "t.xlsx",
        lambda name, text: text.replace("</sheetData>", f"{rows}</sheetData>") if name == SHEET else text,
    )
    with pytest.raises(PastLimit, match=message):
        certify.read_data("t.xlsx")


@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.floats(0, 1), st.sampled_from([1, 255, 256, -1, 0.5, 0.1, 2**40 + 1]))
    ),
    st.sampled_from([1, 7, 2**15 + 1, 2**19]),
)
def test_a_sparse_matrix_has_the_digest_of_the_dense_one(entries, width):
    dense = np.zeros((5, width))
    for row, place, value in entries:
        dense[row, int(place * (width - 1))] = value
    digest = digests.SparseDigest(SparseRows.of(sparse.csr_array(dense)))
    assert str(digest) == digests.rows_digest(dense)
    assert digest == digests.SparseDigest(SparseRows.of(sparse.coo_array(dense)))
    dense[4, -1] += 3
    assert digest != digests.SparseDigest(SparseRows.of(sparse.coo_array(dense)))


def test_the_zeros_of_a_wide_matrix_are_hashed_only_for_a_certificate(monkeypatch):
    wide = sparse.hstack([sparse.csr_array(np.array(X, float)), sparse.csr_array((100, 2**16))], "csr")
    original = wide.copy()
    with monkeypatch.context() as patch:
        patch.delattr(digests, "_piece_digest")
        patch.delattr(digests, "_sparse_piece_digest")
        certify.risk_floor(wide, y, radius=5, X_test=wide[:20] * 1.01)
    floor = certify.risk_floor(wide, y, radius=5)
    wide.data[:] = 7
    floor.save("floor.json")
    assert certify.verify("floor.json", original, y).lower_bound == floor.lower_bound > 0
