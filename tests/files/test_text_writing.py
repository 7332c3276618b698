"""A text file that is written back differs from its source only in the rows and labels that were meant."""

import csv
import gzip
import io
import json
from pathlib import Path

import arff
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from certify._files import Options, check_target_name, check_writable, read_data, write_rows
from tests.files.exports import WRITERS

seeded = settings(max_examples=25, derandomize=True, deadline=None)
ENCODINGS = [("utf-8", "utf-8", ""), ("utf-8", "utf-8", "\ufeff"), ("utf-8-sig", "utf-8", "")]
ENCODINGS += [("cp1252", "cp1252", ""), ("utf-16", "utf-16-be", "\ufeff"), ("utf-16", "utf-16-le", "\ufeff")]
NUMBERS = st.sampled_from(["1.50", "+2", "3e0", "007", "-0.0"])
TEXTS = st.text(",;\t\"'\n é{]%", max_size=4).map(lambda text: f"a{text}z")


@pytest.fixture(scope="module")
def rewritten(tmp_path_factory):
    """Drops and relabels rows. `text` makes a file of (cells, label, number), so it also gives the answer."""
    folder = tmp_path_factory.mktemp("parts")

    def rewritten(data, name, cells, labels, text, **options):
        rows = data.draw(st.lists(st.tuples(cells, st.sampled_from(labels)), min_size=2, max_size=6))
        chosen = np.array([data.draw(st.booleans()) for _ in rows])
        donors = [data.draw(st.integers(0, len(rows) - 1)) for _ in rows]
        options["encoding"], codec, mark = data.draw(st.sampled_from(ENCODINGS))
        suffix, pack, unpack = data.draw(
            st.sampled_from([("", bytes, bytes), (".gz", gzip.compress, gzip.decompress)])
        )
        source, target = folder / f"{name}{suffix}", folder / f"new-{name}{suffix}"
        source.write_bytes(pack((mark + text([(*row, at) for at, row in enumerate(rows)])).encode(codec)))
        read = read_data(source, **options)
        check_target_name(source, target, labels_apart=False)
        write_rows(source, target, chosen, read, Options(**options), read.y[donors])
        left = [(rows[at][0], rows[donors[at]][1], at) for at in np.flatnonzero(chosen).tolist()]
        written = unpack(target.read_bytes()).decode(codec)
        assert written.startswith(mark)
        if left or not name.endswith(".json"):
            assert written == mark + text(left)
        return written.removeprefix(mark), left

    return rewritten


@settings(seeded, max_examples=80)
@given(
    st.data(),
    st.sampled_from(",;\t¦"),
    st.sampled_from("\"'"),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_delimited(rewritten, data, delimiter, quote, end, quotes_all):
    dialect = {"delimiter": delimiter, "quotechar": quote}

    def text(rows):
        file = io.StringIO()
        writer = csv.writer(file, lineterminator=end, quoting=int(quotes_all), **dialect)
        writer.writerows([["note", "label", "n"], [], *([note, label, n] for (note, n), label, _ in rows)])
        return f'A "title{end}{file.getvalue()}{end}'

    cells, labels = st.tuples(TEXTS, NUMBERS), ["x", "é,;\"' y", "['z']"]
    options = {"delimiter": delimiter, "quote": quote, "skip_lines": 1, "categories": "note"}
    written, left = rewritten(data, "t.txt", cells, labels, text, **options)
    found = filter(None, csv.reader(io.StringIO(written.partition(end)[2], newline=""), **dialect))
    assert list(found)[1:] == [[note, label, n] for (note, n), label, _ in left]


@pytest.mark.parametrize("name", WRITERS)
@seeded
@given(st.data())
def test_json_and_exports(rewritten, name, data):
    def text(rows):
        return WRITERS[name](*([row[at] for row in rows] for at in range(3)))

    def load(text):
        return json.loads(text) if text.startswith("[") else list(map(json.loads, text.splitlines()))

    written, left = rewritten(data, name, TEXTS, ["x", 'é"]'], text, categories="text")
    assert load(written) == load(text(left))


@seeded
@given(st.data(), st.sampled_from(["\n", "\r\n"]))
def test_arff(rewritten, data, end):
    spelt = {"x": "x", "é, y's": "'é, y\\'s'"}

    def text(rows):
        top = [
            "% A note",
            "@relation r",
            "@attribute note string",
            f"@attribute class {{{','.join(spelt.values())}}}",
        ]
        lines = [f"'a,\\'b', {spelt[label]} ,{n}" for n, label, _ in rows]
        return end.join([*top, "@attribute n real", "@data", "% First", *lines, "% Last"])

    written, left = rewritten(data, "t.arff", NUMBERS, list(spelt), text)
    assert arff.loads(written)["data"] == [["a,'b", label, float(n)] for n, label, _ in left]


@seeded
@given(st.data(), st.sampled_from(["\n", "\r\n"]))
def test_libsvm(rewritten, data, end):
    def text(rows):
        return end.join(["# é", *(f"{label}\t1:{n} # row {at}" for n, label, at in rows), "", "# Last"])

    written, left = rewritten(data, "t.svm", NUMBERS, ["+1", "-1", "2.0"], text)
    X, y = load_svmlight_file(io.BytesIO(written.encode()), n_features=1)
    assert list(zip(X.toarray()[:, 0], y, strict=True)) == [(float(n), float(label)) for n, label, _ in left]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_label_keeps_the_shape_that_its_own_row_gives_it(scratch):
    (source := Path("t.jsonl")).write_text('{"a": 1, "label": [ "x" ]}\n{"a": 2, "label": "y"}\n')
    write_rows(source, Path("u.jsonl"), np.ones(2, bool), read_data(source), Options(), ["y", "x"])
    assert Path("u.jsonl").read_text() == '{"a": 1, "label": [ "y" ]}\n{"a": 2, "label": "x"}\n'


@pytest.mark.parametrize(
    ("source", "delimiter", "target", "message"),
    [
        ("a.csv", ",", "b.tsv", r"promises tabs; end it in \.csv"),
        ("a.csv", ";", "b.TSV.gz", "promises tabs"),
        ("a.tsv", "\t", "b.csv", r"promises commas.*\.tsv"),
        ("a.dat", " ", "b.csv", "promises commas"),
        ("a.json", ",", "b.jsonl", r"must end in \.json"),
    ],
)
def test_a_name_that_promises_another_form_is_refused(scratch, source, delimiter, target, message):
    Path(source).write_text("a,label\n1,x\n2,y\n".replace(",", delimiter))
    with pytest.raises(ValueError, match=message):
        check_target_name(Path(source), Path(target), labels_apart=False)
    Path("tabs.txt").write_text("a\tlabel\n1\tx\n")
    check_target_name(Path("tabs.txt"), Path("b.tsv"), labels_apart=False)


def test_sparse_arff_rows_can_be_dropped_and_a_new_label_is_refused_before_any_work(scratch):
    top = "@relation r\n@attribute a real\n@attribute y {u,v}\n@data\n"
    (source := Path("t.arff")).write_text(top + "{0 1}\n{1 v}\n")
    data = read_data(source)
    with pytest.raises(ValueError, match=r"sparse rows.*drop_only"):
        check_writable(source, data, Options(), labels_apart=False, relabel=True)
    write_rows(source, Path("u.arff"), np.array([False, True]), data, Options())
    assert Path("u.arff").read_text() == top + "{1 v}\n"
