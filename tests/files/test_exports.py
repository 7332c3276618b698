"""JSON, the exports of labelling tools, and labels that are lists."""

import json

import numpy as np
import pandas as pd
import pytest

from certify import conflict_bound, read_data
from certify._cli import main
from tests.files.exports import LABELS, TEXTS, WRITERS, annotation, task


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.json", **options):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return read_data(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("name", WRITERS)
def test_an_export_gives_its_texts_and_labels_and_none_of_the_tools_notes(read, name):
    data = read(WRITERS[name](TEXTS, LABELS), name)
    assert (data.columns, data.X["text"].tolist(), data.y.tolist()) == (("text",), TEXTS, LABELS)
    assert data.ids is None if name.startswith("plain") else data.ids.tolist() == ["10", "11", "12"]


def test_label_studio_counts_the_annotations_that_stand_and_no_prediction(read):
    tasks = [task(1, "a", annotation("good"), annotation("good"), annotation("bad", was_cancelled=True))]
    tasks.append(task(2, "b", annotation("bad")) | {"predictions": [annotation("good")]})
    assert read(tasks).y.tolist() == ["good", "bad"]
    tasks[1]["annotations"] += [annotation("high", question="urgency")]
    with pytest.raises(ValueError, match=r"choices for 'label', 'urgency'.*label='label'"):
        read(tasks)
    assert read(tasks, label="label").columns == ("text",)
    with pytest.raises(ValueError, match=r"several labels \('good', 'bad'\)"):
        read([task(1, "a", annotation("good"), annotation("bad"))])
    with pytest.raises(ValueError, match="no choices"):
        read([task(1, "a", {"result": [{"from_name": "box", "value": {"x": 1}}]})])


@pytest.mark.parametrize("labels", [["bad", "it's"], [0, 2]])
def test_a_list_of_one_label_is_that_label_in_every_format(tmp_path, labels):
    frame = pd.DataFrame({"a": [1, 2], "label": [[label] for label in labels]})
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    for path in tmp_path.iterdir():
        data = read_data(path)
        assert (data.y.tolist(), data.label_name, data.columns) == (labels, "label", ("a",))


SEVERAL = {
    "a set": ["{'late', 'rude'}", "{'cold'}"],
    "a tuple": ["('late', 'rude')", "('cold',)"],
    "bars beside one of them": ["late|rude", "late"],
    "a list": [["late"], ["late", "rude"]],
    "only lists": [["late", "rude"], ["rude", "late"]],
    "numbers": [[1], [1, 2]],
    "one-hot": [[1, 0], [0, 1]],
    "joined numbers": ["1", "1,2", "2"],
    "no label alone": ["1,2", "2,3", "1,3"],
    "no word alone": ["late;rude", "cold;late"],
    "a zero": ["1", "1,0", "0"],
    "doccano's CSV": ["late", "late#rude", "rude"],
    "spaces": ["late", "late rude", "rude"],
    "one that is never alone": ["late", "late,rude"],
    "two orders": ["late; rude", "rude; late"],
    "NumPy's list": ["late", str(np.array(["late", "rude"]))],
    "Label Studio's short export": ["late", {"choices": ["late", "rude"]}],
}


@pytest.mark.parametrize("labels", SEVERAL.values(), ids=SEVERAL)
def test_several_labels_in_a_row_are_refused_as_such(read, labels):
    rows = [{"a": 1, "label": label} for label in labels]
    message = r"line \d+: the row has several labels.*as_written=True"
    with pytest.raises(ValueError, match=message):
        read(rows)
    content = pd.DataFrame(rows).to_csv(index=False)
    with pytest.raises(ValueError, match=message):
        read(content, "t.csv")
    assert len(read(content, "t.csv", as_written=True).y) == len(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ["no", "no, never"],
        ["spam", "not spam"],
        ["C", "C#"],
        ["[0, 10]", "(10, 20]"],
        ["0,5", "1,5"],
        ["0,5", "5,5"],
        ["pet;cat", "pet;dog"],
        ["[UNK]"],
    ],
)
def test_a_label_may_hold_a_comma_a_space_or_brackets(read, labels):
    assert read([{"a": 1, "label": label} for label in labels]).y.tolist() == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1, "label": {"n": "x"}}]', "is no class"),
        ('[{"a": 1, "label": []}]', "line 1: the label is empty"),
        ('[{"a": "Rex", "label": [[0, 3, "NAME"]]}]', "marks parts of the row"),
        ('[\n{"a": 1, "label": 0},\n{"a": 2, "label": 1}', "line 3: the array of rows is cut short"),
        ('[{"a": 1, "label": 0}]\n[{"a": 2, "label": 1}]', "text follows the array"),
        ('[\n{"a": 1, "label": 0},\n{"a": "x", "label": 1}]', "line 3, column 'a'"),
        ('{"data": [{"a": 1, "label": 0}]}', "one object, with the keys 'data'"),
        ('{"a": {"0": 1}, "label": {"0": 1}}', 'one object.*orient="records"'),
        ('// Rows\n{"a": 1, "label": 0}', "line 1: .*'// Rows'.*skip_lines=1"),
        ("[]", "no rows"),
    ],
)
def test_json_that_holds_no_labelled_rows_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_stored_certificate_about_lists_taken_as_text_verifies(tmp_path, capsys):
    data, certificate = str(tmp_path / "t.jsonl"), tmp_path / "c.json"
    rows = ({"a": row // 2, "label": [["x"], ["y"], ["x", "y"]][row % 3]} for row in range(30))
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    conflict_bound(read_data(data, as_written=True), radius=0.1).save(certificate)
    with pytest.raises(SystemExit) as stop:
        main(["verify", str(certificate), data])
    assert not stop.value.code and "--as-written" in capsys.readouterr().out
