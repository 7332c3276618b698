import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import certify
from tests.report.test_overclaiming import least_risk


def copies(n_groups, size, n_columns, jitter, seed=0):
    """Near copies of random points, each with a noisy label of its own."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(n_groups), size))
    X = rng.random((n_groups, n_columns))[groups] + jitter * rng.standard_normal((len(groups), n_columns))
    return X, (X[:, 0] > 0.5) ^ (rng.random(len(X)) < 0.1), groups


def test_a_group_stays_on_one_side_and_gives_one_probe(tmp_path):
    X, y, groups = copies(100, 8, 2, 1e-3)
    frame = pd.DataFrame(X).assign(patient=[f"p{group}" for group in groups])
    floor = certify.risk_floor(frame, y, 0.1, groups="patient")
    assert len(set(groups[floor.probe_indices])) == floor.n_probes == 20
    assert floor.n_anchors == 640
    assert not set(groups[floor.witnesses[floor.witnesses >= 0]]) & set(groups[floor.probe_indices])
    assert "20 held-out groups" in str(floor)
    floor.save(tmp_path / "c.json")
    assert certify.verify(tmp_path / "c.json", X, y, groups=groups).lower_bound == floor.lower_bound > 0
    for others, reason in ((None, "made with groups"), (np.arange(800), "groups is not the data")):
        with pytest.raises(certify.InvalidCertificate, match=reason):
            certify.verify(tmp_path / "c.json", X, y, groups=others)


def test_test_groups_are_counted_and_must_be_new(tmp_path):
    (X, y, groups), (X_test, _, test_groups) = copies(100, 4, 2, 1e-3), copies(30, 4, 2, 1e-3, seed=1)
    tested = {"X_test": X_test, "groups": (groups, test_groups + 100)}
    certify.risk_floor(X, y, 0.1, **tested).save(tmp_path / "c.json")
    assert certify.verify(tmp_path / "c.json", X, y, **tested).n_probes == 30
    with pytest.raises(ValueError, match="share 30 groups"):
        certify.risk_floor(X, y, 0.1, X_test=X_test, groups=(groups, test_groups))
    assert "No groups were given for the test rows" in str(
        certify.risk_floor(X, y, 0.1, X_test=X_test, groups=groups)
    )


def test_with_groups_the_floor_holds_for_new_groups_and_without_them_it_does_not():
    n_false = {"grouped": 0, "ungrouped": 0}
    for seed in range(100):
        X, y, groups = copies(60, 4, 1, 1e-6, seed)
        truth = least_risk(X[:, 0], y, 0.003)
        n_false["grouped"] += certify.risk_floor(X, y, 0.003, groups=groups, delta=0.3).lower_bound > truth
        n_false["ungrouped"] += certify.risk_floor(X, y, 0.003, delta=0.3).lower_bound > truth
    assert n_false["grouped"] <= binom.ppf(0.99, 100, 0.3) < n_false["ungrouped"]


@pytest.mark.parametrize(("n_columns", "jitter"), [(2, 1e-3), (3, 0), (5, 1e-2), (50, 0.05)])
def test_near_copies_get_a_warning_that_points_to_groups(n_columns, jitter):
    X, _, groups = copies(600, 8, n_columns, jitter)
    with pytest.warns(certify.DataWarning, match="near copy.*groups="):
        certify.risk_floor(X, groups % 2, 0.01)


@pytest.mark.parametrize("n_rows", [330, 3000])
@pytest.mark.parametrize("kind", ["line", "plane", "grid", "blobs", "skewed"])
def test_independent_rows_get_none(kind, n_rows):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = {
            "line": rng.random(n_rows),
            "plane": rng.random((n_rows, 2)),
            "grid": rng.integers(9, size=(n_rows, 3)),
            "blobs": 100 * rng.standard_normal((5, 8))[rng.integers(5, size=n_rows)]
            + rng.random((n_rows, 8)),
            "skewed": rng.lognormal(0, 2, (n_rows, 4)),
        }[kind]
        with warnings.catch_warnings(record=True, action="always") as caught:
            certify.risk_floor(X, np.zeros(n_rows), 0.01)
        assert caught == []
