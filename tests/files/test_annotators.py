"""Reading several annotators' labels, and writing their consensus beside them."""

import json

import numpy as np
import pandas as pd
import pytest

from certify import DataWarning, rank_labels, read_data
from certify._files import Options, check_writable, write_rows
from tests.files.exports import WRITERS, annotation, task

WIDE = pd.DataFrame(
    {
        "n": [1, 2, 3, 4],
        "a": ["x", None, "x", "y, z"],
        "b": ["y, z", "x", None, "y, z"],
        "c": ["y, z", None, "y, z", None],
    }
).assign(m=[5, 6, 7, 8])
MAJORITY, CHOSEN = ["y, z", "x", "x", "y, z"], np.array([True, False, True, True])
NEW = np.array(["x", "x", "y, z", "x"], object)
FORMATS = {
    "t.csv": (lambda frame, path: frame.to_csv(path, index=False, na_rep="NA"), pd.read_csv),
    "t.jsonl": (
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
        lambda path: pd.read_json(path, lines=True),
    ),
    "t.json": (lambda frame, path: frame.to_json(path, orient="records", indent=1), pd.read_json),
    "t.parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    "t.feather": (pd.DataFrame.to_feather, pd.read_feather),
    "t.xlsx": (lambda frame, path: frame.to_excel(path, index=False), pd.read_excel),
}


def written(path, chosen=CHOSEN, labels=NEW, **options):
    data, target = read_data(path, **options), path.with_name(f"new-{path.name}")
    check_writable(path, data, Options(**options), labels_apart=False, relabel=True)
    return target, write_rows(path, target, chosen, data, Options(**options), labels)


@pytest.mark.parametrize("name", FORMATS)
def test_columns_of_votes_are_read_and_come_back_beside_the_consensus(tmp_path, name):
    write, read = FORMATS[name]
    write(WIDE, path := tmp_path / name)
    for label in (["a", "b", "c"], "a, B,c"):
        data = read_data(path, label=label)
        assert (data.columns, data.y.tolist()) == (("n", "m"), MAJORITY)
    assert [own.n_labels for own in rank_labels(data).annotators.values()] == [3, 3, 2]
    target, column = written(path, label="a,b,c")
    expected = read(path).assign(consensus=NEW)[CHOSEN].reset_index(drop=True)
    assert column == "consensus" and read(target).equals(expected)
    assert written(target, np.ones(3, bool), NEW[:3], label="a,b,c", ignore="consensus")[1] == "consensus_2"


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet", "t.xlsx"])
@pytest.mark.parametrize("ids", [{"id": "n"}, {}])
def test_lines_of_one_item_become_one_row(tmp_path, name, ids):
    write, read = FORMATS[name]
    write(WIDE.melt(["n", "m"], var_name="who", value_name="label").dropna(), path := tmp_path / name)
    data, order = read_data(path, annotator="who", **ids), [0, 2, 3, 1]
    assert (data.X[:, -1].tolist(), data.y.tolist()) == ([5, 7, 8, 6], [MAJORITY[at] for at in order])
    found, old = read(written(path, CHOSEN[order], NEW[order], annotator="who", **ids)[0]), read(path)
    assert found.to_numpy().tolist() == old.assign(new=NEW[old["n"] - 1])[old["n"] != 2].to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("n;a;b;\r\n1;0;;\r\n2;1;1;", {}, "n;a;b;consensus;\r\n1;0;;1;\r\n2;1;1;0;"),
        ('n\ta\tb\n"1"\t0\t\n\n2\t1\t1\n', {}, 'n\ta\tb\tconsensus\n"1"\t0\t\t1\n\n2\t1\t1\t0\n'),
        ('"n" "a" "b"\n"1" 5 0 NA \n"2" 6 1 1\n', {}, '"n" "a" "b" consensus\n"1" 5 0 NA 1 \n"2" 6 1 1 0\n'),
        (
            'title\na,b,n\n0,,"1\n"\n1,1,2\n',
            {"skip_lines": 1},
            'title\na,b,n,consensus\n0,,"1\n",1\n1,1,2,0\n',
        ),
        ("1,0,\n2,1,1\n", {"names": "n,a,b"}, "1,0,,1\n2,1,1,0\n"),
    ],
)
def test_a_text_gains_a_cell_in_each_line_and_nothing_else(tmp_path, text, options, expected):
    (path := tmp_path / "t.txt").write_bytes(text.encode())
    target, _ = written(path, np.ones(2, bool), np.array([1, 0]), label="a,b", **options)
    assert target.read_bytes().decode() == expected


def test_arrays_of_votes_stay_in_an_npz(tmp_path):
    np.savez(path := tmp_path / "t.npz", X=np.eye(4, 3), a=[0, np.nan, 1, 1], b=[0, 1, np.nan, 1])
    assert read_data(path, label="a,b").y.tolist() == [0, 1, 1, 1]
    with np.load(written(path, labels=np.array([1, 1, 0, 1]), label="a,b")[0]) as found:
        assert found.files == ["X", "a", "b", "consensus"]
        assert (found["a"].tolist(), found["consensus"].tolist()) == ([0, 1, 1], [1, 0, 1])


def test_label_studios_annotators_are_told_apart(tmp_path):
    def by(who, choice):
        return annotation(choice) | {"completed_by": who}

    tasks = [task(1, "a", by(2, "good"), by(1, "bad")), task(2, "b", by(2, "good"))]
    (path := tmp_path / "t.json").write_text(json.dumps(tasks))
    data = read_data(path)
    assert (data.columns, data.y.tolist()) == (("text",), ["bad", "good"])
    assert list(rank_labels(data).annotators) == ["annotator 1", "annotator 2"]
    target, _ = written(path, np.ones(2, bool), np.array(["good", "good"]))
    assert json.loads(target.read_text()) == [
        own | {"data": own["data"] | {"consensus": "good"}} for own in tasks
    ]
    assert read_data(target, label="consensus").columns == ("text",)
    short = json.loads(WRITERS["studio-short.json"](["a", "a", "b"], ["bad", "good", "good"], [1, 1, 2]))
    path.write_text(json.dumps([own | {"annotator": at % 2} for at, own in enumerate(short)]))
    data = read_data(path, annotator="annotator")
    assert (data.columns, data.y.tolist(), data.ids.tolist()) == (("text",), ["bad", "good"], ["1", "2"])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("n,a,b\n1,x,x\n2,,NA", {"label": "a,b"}, "line 3: no annotator gave a label"),
        ("n,a,b\n1,x,y\n2,x,x|y", {"label": "a,b"}, "line 3: the row has several labels"),
        ("n,a,b\n1,x,x\n2,x,X", {"label": "a,b"}, "line 3: the label 'X' differs"),
        ("n,a,b\n1,0,1\n2,1,0", {"label": "a,b"}, "one-hot"),
        ("n,a,b\n1,x,x", {"label": "a,d"}, "no column 'd'"),
        ("n,a,b\n1,x,x", {"label": ["a", "a"]}, "a column twice"),
        ("n,a,b\n1,x,x", {"label": "a,b", "annotator": "n"}, "one column of labels"),
        ("n,w,y\n1,p,x\n1,p,z", {"annotator": "w"}, "line 3: the row has several labels from .*'p'"),
        ("i,n,w,y\n7,1,p,x\n7,2,q,x", {"annotator": "w", "id": "i"}, "line 3: the column 'n' differs"),
        ("n,w,y\n1,p,x\n1,,x", {"annotator": "w"}, "line 3: the annotator is empty"),
    ],
)
def test_votes_that_could_be_misread_are_refused(tmp_path, text, options, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_data(tmp_path / "t.csv", **options)


def test_test_rows_may_have_the_annotators_or_one_label(tmp_path):
    WIDE.to_csv(train := tmp_path / "t.csv", index=False)
    WIDE[["m", "n"]].assign(label=NEW).to_csv(gold := tmp_path / "gold.csv", index=False)
    for test, expected in [(train, MAJORITY), (gold, NEW.tolist())]:
        data = read_data(train, label="a,b,c", test=test, trust_test_labels=True)
        assert (data.y_test_clean.tolist(), data.X_test.tolist()) == (expected, data.X.tolist())


def test_a_file_that_seems_to_have_annotators_is_pointed_out(tmp_path):
    rows = pd.DataFrame({"n": range(40), "ann": ["cat", "dog"] * 20})
    rows.assign(bob=rows["ann"].where(rows["n"] > 5)).to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.warns(DataWarning, match=r"'bob' may hold further labels.*label=\['ann', 'bob'\]"):
        read_data(path, label="ann")
    rows.assign(worker_id=rows["n"] % 3).to_csv(path, index=False)
    with pytest.warns(DataWarning, match="annotator='worker_id'"):
        read_data(path, label="ann")
