"""Files of format 3 open whole and verify, and `show` and `compare` take every format."""

import json

import numpy as np
import pytest

import certify
from tests.release import stored
from tests.release.test_version2 import assert_kept

FOLDER = stored.SAMPLES / "version3"
MODEL = FOLDER / "report-model.json"
EARLIER = [stored.SAMPLES / "report-noise.json", stored.SAMPLES / "version2" / "report-table.json"]


RULES = certify.Threat(
    budgets={"age": (-3, 0), "visits": 1},
    choices={"floor": [1]},
    derived={"total": "age + visits"},
    max_changes=2,
    sources="cat",
    target="dog",
)


def counts(start=0, n_rows=60):
    table = stored.people(start, n_rows)[["age", "floor"]].astype(int)
    return table.assign(visits=np.arange(start, start + n_rows) % 5).eval("total = age + visits")


def verdicts(start=0, n_rows=60):
    table = counts(start, n_rows)
    return np.where((table.total + table.floor > 33) ^ (table.index % 11 == 0), "cat", "dog")


def test_a_floor_under_rules_verifies():
    path, tested = FOLDER / "floor.json", {"X_test": counts(100, 40), "y_test_clean": stored.kinds(100, 40)}
    record, claim = json.loads(path.read_text()), certify.verify(path, counts(), stored.kinds(), **tested)
    assert (record["version"], claim.threat.whole, claim.threat.max_changes) == (3, ("age", "visits"), 2)
    assert claim.n_vulnerable == record["claim"]["n_vulnerable"] > 0


def test_a_models_certificate_verifies():
    pytest.importorskip("lightgbm")
    path = FOLDER / "model-risk.json"
    claim = certify.verify(path, counts(), verdicts(), model=FOLDER / "model.txt")
    assert (json.loads(path.read_text())["version"], claim.threshold, claim.threat.target) == (3, 0.4, "dog")
    assert (claim.n_replayed, claim.n_listed, claim.n_proved_again) == (2, 29, 0)


def test_a_report_opens_whole():
    record, report = json.loads(MODEL.read_text()), certify.load_report(MODEL)
    assert record.pop("version") == 3
    assert_kept(json.loads(report.to_json()), record)
    assert (report.model.by_class[1].n_attacked, report.coverage.columns) == (4, ("pay",))
    assert (report.model.n_attacked, report.model.n_rows) == (6, 60)
    assert (report.model.threat.bounds["age"], report.rows[0].witness_index) == ((18, 70), None)


@pytest.mark.parametrize(("path", "train_error"), list(zip(EARLIER, [1 - 0.9, 0], strict=True)))
def test_an_earlier_count_of_searched_rows_becomes_one_of_attacked_rows(path, train_error, tmp_path):
    record = json.loads(path.read_text())
    record["model"] |= {"risk": 7 / 55, "n_attacked": 55, "fitted_share": 0.9}
    (tmp_path / "old.json").write_text(json.dumps(record))
    report = certify.load_report(tmp_path / "old.json")
    assert (report.model.n_attacked, report.model.n_rows, report.model.train_error) == (7, 55, train_error)
    assert report.retired == {"model.fitted_share": 0.9}
    assert ("It fits 90.0% of the labels" in report.model.sentence) == (record["version"] == 1)


@pytest.mark.parametrize("path", EARLIER, ids=["version 1", "version 2"])
def test_an_earlier_report_of_a_model_is_shown_and_compared(path, capsys):
    assert certify.load_report(path).model.by_class == {}
    assert stored.run("show", path, "--explain") == 0
    assert "your model" in capsys.readouterr().out[:50]
    assert stored.run("compare", path, path, "--fail-rise", "0") == 0
    assert stored.run("compare", path, MODEL) == 0
    assert "on 1 - 2.1% to 69.6%" in " ".join(capsys.readouterr().out.split())
