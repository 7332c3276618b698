"""A certificate's threat, scale and groups are those that its reader sees."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import certify
from certify import Dataset, InvalidCertificate, Threat
from certify._certificates.storing import checksum

X = np.random.default_rng(0).random((60, 3))
Y, GROUPS = np.arange(60) % 2, np.arange(60) // 2


@pytest.fixture
def path(tmp_path):
    return tmp_path / "certificate.json"


def rewrite(path, change):
    change(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))


@pytest.mark.parametrize("scale", ["range", "std"])
def test_where_every_row_is_contradicted_the_scale_still_has_no_units(path, scale):
    # Ten values, a thousandth apart, each with one wrong label. A twentieth of any spread reaches no other.
    x, y = np.arange(200) % 10 / 1000, (np.arange(200) % 10 < 5) ^ (np.arange(200) < 10)
    test = {"X_test": x + 0.0005}
    floor = certify.risk_floor(x, y, 0.05, scale=scale, train_error=0.06, **test)
    assert floor.lower_bound == 0
    certify.risk_floor(x, y, 400, scale=scale, train_error=0.06, **test).save(path)
    assert certify.verify(path, x, y, **test).lower_bound > 0.8
    rewrite(path, lambda document: document.update(divisors=[1], claim=document["claim"] | {"radius": 0.05}))
    with pytest.raises(InvalidCertificate, match="not those of the training rows"):
        certify.verify(path, x, y, **test)


def test_setting_all_rows_but_one_aside_does_not_undo_the_scale(path):
    x, test = X[:, 0] / 1000, {"X_test": X[:, 1] / 1000, "y_test_clean": Y}
    floor = certify.risk_floor(x, Y, 0.01, scale="range", fitted=np.arange(60) == 0, **test)
    floor.save(path)
    assert floor.divisors == [np.ptp(x)] and certify.verify(path, x, Y, **test).lower_bound < 0.02


@pytest.mark.parametrize(
    "change",
    [
        lambda threat: threat.update(radius=0.001),
        lambda threat: threat.update(norm="l1"),
        lambda threat: threat["budgets"].insert(0, {"column": 0, "value": 0.001}),
    ],
)
def test_a_threat_that_reads_as_another_is_refused(path, change):
    certify.risk_floor(X, Y, Threat(budgets={0: 0.5})).save(path)
    rewrite(path, lambda document: change(document["claim"]["threat"]))
    with pytest.raises(InvalidCertificate, match="threat is ambiguous"):
        certify.verify(path, X, Y)


def test_a_huge_budget_cannot_hide_at_the_end_of_a_long_list(path):
    rows = np.tile(X, 14)
    certify.risk_floor(rows, Y, Threat(budgets=dict.fromkeys(range(41), 0.01) | {41: 5000})).save(path)
    assert "and 12 more of 0.01 to 5000." in str(certify.verify(path, rows, Y))


def test_positions_in_a_certificate_count_the_ignored_columns_too(path):
    threat = Threat(budgets={1: 0.1}, free=2, ignore=0)
    (floor := certify.risk_floor(X, Y, threat)).save(path)
    claim = certify.verify(path, pd.DataFrame(X, columns=["a", "b", "c"]), Y)
    assert claim.threat == Threat(budgets={"b": 0.1}, free="c", ignore="a")
    assert claim.lower_bound == floor.lower_bound > 0


def test_a_claim_that_took_grouped_rows_as_independent_is_refused(path):
    data = Dataset(X, Y, groups=GROUPS)
    certify.risk_floor(replace(data, groups=None), radius=0.5).save(path)
    for arguments, options in (((data,), {}), ((X, Y), {"groups": GROUPS})):
        with pytest.raises(InvalidCertificate, match="made without groups"):
            certify.verify(path, *arguments, **options)
    certify.conflict_bound(X, Y, 0.5).save(path)
    assert certify.verify(path, data).n_lost == 30


def test_a_curves_witness_must_share_the_fixed_columns(path):
    rows, threat = np.column_stack([X[:, 0], np.arange(60) // 30]), Threat(budgets={0: 1})
    certify.risk_curve(rows, Y, threat=threat, X_test=[[0.5, 0]]).save(path)
    rewrite(path, lambda document: document.update(witnesses=[[30, 31]]))
    with pytest.raises(InvalidCertificate, match="differs from its test row in a fixed column"):
        certify.verify(path, rows, Y, X_test=[[0.5, 0]])
