"""Every bound on a mixed table equals its definition, worked out cell by cell."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given

import certify
from certify import Threat
from certify._certificates.storing import checksum
from tests.threats.tables import cases, distances, is_left_out

pytestmark = pytest.mark.filterwarnings("ignore:X_test equals X")


@given(cases())
def test_the_floor_and_its_certificate(tmp_path, case):
    X, X_test = case.frames()
    labels, kept = np.array(case.labels), ~is_left_out(case)
    near = (distances(case.probes, case.rows, case.threat) <= case.threat.radius) & kept
    expected = [len(set(labels[row])) > 1 for row in near]
    floor = certify.risk_floor(X, labels, case.threat, X_test=X_test[X.columns[::-1]])
    assert (floor.witnesses[:, 0] >= 0).tolist() == expected
    assert floor.left_out.tolist() == np.flatnonzero(~kept).tolist()
    curve = certify.risk_curve(X, labels, threat=case.threat, X_test=X_test)
    assert (curve.probe_distances <= case.threat.radius).tolist() == expected
    for result in (floor, curve):
        result.save(tmp_path / "c.json")
        claim = certify.verify(tmp_path / "c.json", X[X.columns[::-1]], labels, X_test=X_test)
        assert (claim.lower_bound, claim.threat.free) == (result.lower_bound, case.threat.free)


@given(cases())
def test_conflicts_and_blame(tmp_path, case):
    X, labels = next(case.frames()), np.array(case.labels)
    apart = distances(case.rows, case.rows, case.threat)
    bound = certify.conflict_bound(X, labels, case.threat)
    edges = [
        (a, b)
        for a, b in combinations(range(len(X)), 2)
        if labels[a] != labels[b] and apart[a, b] <= 2 * case.threat.radius
    ]
    assert bound.n_conflicts == len(edges)
    assert all(a in bound.cover or b in bound.cover for a, b in edges)
    bound.save(tmp_path / "c.json")
    assert certify.verify(tmp_path / "c.json", X, labels).n_lost == bound.n_lost

    expected = np.zeros(len(X))
    for ball in apart <= case.threat.radius:
        counts = pd.Series(labels[ball]).value_counts()
        is_tie = (counts == counts.max()).sum() > 1
        sharing = ball & (is_tie | (labels != counts.index[0]))
        expected[sharing] += 1 / max(1, sharing.sum())
    assert certify.blame(X, labels, case.threat) == pytest.approx(expected)


@given(cases())
def test_every_container_gives_the_same_certificate(tmp_path, case):
    X, X_test = case.frames()
    certify.risk_floor(X, case.labels, case.threat, X_test=X_test).save(tmp_path / "pandas.json")
    for make in (pl.DataFrame, pa.Table.from_pylist):
        floor = certify.risk_floor(make(case.rows), case.labels, case.threat, X_test=make(case.probes))
        floor.save(tmp_path / "other.json")
        assert (tmp_path / "other.json").read_text() == (tmp_path / "pandas.json").read_text()


@pytest.mark.parametrize(
    ("first", "second", "budget", "inside"),
    [
        (38, 43, 5, True),
        (0.0, 0.3, 0.3, True),
        (0.0, 0.1 + 0.2, 0.3, False),
        (0.1, 0.3, 0.2, True),
        (0.7, 0.8, 0.1, False),
    ],
)
def test_a_tie_is_decided_by_the_difference_in_float64_as_for_a_plain_radius(first, second, budget, inside):
    X = pd.DataFrame({"x": [first, second]})
    for threat in (budget, Threat(budgets={"x": budget})):
        assert certify.risk_floor(X, [0, 1], threat, X_test=X[:1]).n_vulnerable == inside


PEOPLE = pd.DataFrame(
    {"age": [30, 31, 50, 31], "job": ["cook", "cook", "cook", "nurse"], "zip": [1, 2, 3, 4]}
)
LABELS = ["a", "b", "a", "a"]


@pytest.mark.parametrize(
    "change",
    [
        {"budgets": {"age": 0.5}},
        {"free": []},
        {"free": [], "ignore": ["zip"]},
        {"bounds": [0, 40]},
        {"budgets": {"height": 2}},
        {"other": 1},
    ],
)
def test_a_narrower_or_another_threat_in_a_certificate_is_refused(tmp_path, change):
    path, threat = tmp_path / "c.json", Threat(budgets={"age": 2}, free="zip")
    certify.risk_floor(PEOPLE, LABELS, threat, X_test=PEOPLE[:2]).save(path)
    document = json.loads(path.read_text())
    document["claim"]["threat"] |= change
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    with pytest.raises(certify.InvalidCertificate):
        certify.verify(path, PEOPLE, LABELS, X_test=PEOPLE[:2])


def test_a_certificate_is_bound_to_what_the_categories_are(tmp_path):
    certify.conflict_bound(PEOPLE, LABELS, 1).save(tmp_path / "c.json")
    with pytest.raises(certify.InvalidCertificate, match="not the data"):
        certify.verify(tmp_path / "c.json", PEOPLE.replace("cook", "chef"), LABELS)


def test_names_and_positions_reach_the_same_columns(tmp_path):
    X = PEOPLE[["zip", "age"]]
    by_name = certify.conflict_bound(X, LABELS, Threat(budgets={"age": 1}, free="zip"))
    by_place = certify.conflict_bound(X.to_numpy(), LABELS, Threat(budgets={-1: 1}, free=0))
    assert by_name.n_conflicts == by_place.n_conflicts == 2
    for result, other, free in ((by_name, X.to_numpy(), (0,)), (by_place, X, ("zip",))):
        result.save(tmp_path / "c.json")
        assert certify.verify(tmp_path / "c.json", other, LABELS).threat.free == free


def test_the_claim_itself_names_what_widens_the_attack_and_narrows_the_models():
    threat = Threat(budgets={"age": 2}, free="job", ignore="zip")
    floor = certify.risk_floor(PEOPLE[:3], LABELS[:3], threat, X_test=PEOPLE[3:])
    assert "every classifier blind to 'zip'" in floor.sentence
    assert "within the budgets, with 'job' free, on at least" in floor.sentence
    assert json.loads(floor.to_json())["threat"]["budgets"] == {"age": 2}


def test_a_scale_passes_over_missing_cells_and_fixed_columns():
    X = pd.DataFrame({"x": [0, None, 10, 4], "job": list("aaab")})
    assert certify.risk_floor(X, list("abab"), 1, X_test=X[:1], scale="range").divisors.tolist() == [10, 1]


@pytest.mark.parametrize("scale", [None, "std"])
def test_dask_gives_the_same_certificate_under_a_threat(tmp_path, scale):
    array = pytest.importorskip("dask.array")
    rng = np.random.default_rng(0)
    X, y = rng.integers(8, size=(200, 4)), rng.integers(2, size=200)
    threat = Threat(budgets={0: 3}, free=1, ignore=3, scale=scale)
    for name, rows in (("here", X), ("there", array.from_array(X, chunks=(70, 4)))):
        floor = certify.risk_floor(rows, y, threat)
        floor.save(tmp_path / name)
    assert floor.n_vulnerable > 0
    assert (tmp_path / "here").read_text() == (tmp_path / "there").read_text()
