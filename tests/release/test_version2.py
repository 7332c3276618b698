"""Files of format 2, made from a mixed table, still verify and open with every value intact."""

import json
from datetime import timedelta
from functools import partial

import pandas as pd
import pytest

import certify
from tests.release import stored
from tests.release.test_stored import assert_holds, in_current_fields

SAMPLES = stored.SAMPLES / "version2"
THREAT = certify.Threat(budgets={"age": 6, "hired": timedelta(30)}, free=["height", "floor"], ignore="note")
GROUPS = [row // 2 for row in range(60)]


def staff(start=0, n_rows=60):
    row = pd.Series(range(start, start + n_rows))
    table = stored.people(start, n_rows)
    return table.assign(
        age=table.age.mask(row % 10 == 0),
        job=(row % 4).map({0: "cook", 1: "cook", 2: "nurse"}),
        hired=pd.Timestamp("2020-01-01") + pd.to_timedelta(row * 3 % 50, "D"),
        note=row,
    )


TESTED = {"X_test": staff(100, 20), "y_test_clean": stored.kinds(100, 20)}
# The call that made each file, and the data beside X and y.
MADE = {
    "floor": (partial(certify.risk_floor, radius=THREAT), TESTED),
    "grouped": (partial(certify.risk_floor, radius=THREAT), {"groups": GROUPS}),
    "curve": (partial(certify.risk_curve, threat=THREAT), {}),
    "errors": (partial(certify.risk_floor, radius=THREAT, train_error=0.02), TESTED),
    "tradeoff": (partial(certify.risk_tradeoff, radius=THREAT), TESTED),
    "conflicts": (partial(certify.conflict_bound, radius=THREAT), {}),
}


@pytest.mark.parametrize("name", MADE)
def test_a_certificate_verifies_with_its_claim(name):
    path, others = SAMPLES / f"{name}.json", MADE[name][1]
    record, claim = json.loads(path.read_text()), certify.verify(path, staff(), stored.kinds(), **others)
    assert (record["version"], claim.threat) == (2, THREAT)
    figures = {key: value for key, value in record["claim"].items() if key not in ("threat", "assumptions")}
    assert_holds(claim, figures, "claim")
    assert max(figures.get("lower_bounds") or [figures["lower_bound"]]) > 0
    with pytest.raises(certify.InvalidCertificate):
        certify.verify(path, staff().assign(job="cook"), stored.kinds(), **others)


def assert_kept(written, record):
    """A later release may add keys."""
    if isinstance(record, dict):
        for key, value in record.items():
            assert_kept(written[key], value)
    elif isinstance(record, list):
        for pair in zip(written, record, strict=True):
            assert_kept(*pair)
    else:
        assert written == record


@pytest.mark.parametrize("name", ["table", "text"])
def test_a_report_opens_whole(name):
    path = SAMPLES / f"report-{name}.json"
    record, report = json.loads(path.read_text()), certify.load_report(path)
    assert record.pop("version") == 2
    assert_kept(json.loads(report.to_json()), in_current_fields(record))
    assert report.rows and report.pairs and report.tradeoff
    assert (report.model and report.noise) or (report.embedding and report.triggers)
    assert "</html>" in report.to_html()
