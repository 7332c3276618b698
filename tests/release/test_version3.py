"""A report of format 3 opens whole, and `show` and `compare` take every format."""

import json

import pytest

import certify
from tests.release import stored
from tests.release.test_version2 import assert_kept

MODEL = stored.SAMPLES / "version3" / "report-model.json"
EARLIER = [stored.SAMPLES / "report-noise.json", stored.SAMPLES / "version2" / "report-table.json"]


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
