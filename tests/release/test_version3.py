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
    assert (report.model.threat.bounds["age"], report.rows[0].witness_index) == ((18, 70), None)


@pytest.mark.parametrize("path", EARLIER, ids=["version 1", "version 2"])
def test_an_earlier_report_of_a_model_is_shown_and_compared(path, capsys):
    assert certify.load_report(path).model.by_class == {}
    assert stored.run("show", path, "--explain") == 0
    assert "your model" in capsys.readouterr().out[:50]
    assert stored.run("compare", path, path, "--fail-rise", "0") == 0
    assert stored.run("compare", path, MODEL) == 0
    assert "on 1 - 2.1% to 69.6%" in " ".join(capsys.readouterr().out.split())
