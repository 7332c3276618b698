"""Uniform inputs on [0, 1], where the least risk of a classifier that fits the anchors is known exactly.

With the true label 0 everywhere, the classifier that says 1 on the mislabelled anchors alone is fooled just
on the union of their balls, and no other that fits them does better.
"""

import numpy as np
import pytest
from scipy.stats import binom

import certify

DELTA, N_TRIALS = 0.2, 400


def least_risk(mislabelled, radius):
    points = np.sort(mislabelled)
    return (
        min(points[0], radius) + np.minimum(np.diff(points), 2 * radius).sum() + min(1 - points[-1], radius)
    )


def trial(seed, probes):
    """The arguments of a floor, and the mislabelled anchors."""
    rng = np.random.default_rng(seed)
    X, y = rng.random(2000), (rng.random(2000) < 0.02).astype(int)
    options = {"delta": DELTA, "rng": seed, "n_jobs": 1}
    if probes != "held out":
        options["X_test"] = rng.random(400)
    if probes == "labelled":
        options["y_test_clean"] = np.zeros(400, int)
    return X, y, options


def mislabelled_anchors(X, y, result):
    return X[np.setdiff1d(np.flatnonzero(y), result.probe_indices if result.held_out else [])]


@pytest.mark.parametrize("probes", ["held out", "unlabelled", "labelled"])
def test_the_floor_overclaims_about_as_often_as_delta(probes):
    n_overclaims = 0
    for seed in range(N_TRIALS):
        X, y, options = trial(seed, probes)
        floor = certify.risk_floor(X, y, 0.01, **options)
        n_overclaims += floor.lower_bound > least_risk(mislabelled_anchors(X, y, floor), 0.01)
    # The lower end shows that the bound is tight here, so that a slight overclaim would be seen.
    assert binom.ppf(0.001, N_TRIALS, 0.85 * DELTA) <= n_overclaims <= binom.ppf(0.999, N_TRIALS, DELTA)


@pytest.mark.parametrize("probes", ["held out", "labelled"])
def test_the_band_overclaims_at_any_radius_no_more_often_than_delta(probes):
    n_overclaims = 0
    for seed in range(N_TRIALS):
        X, y, options = trial(seed, probes)
        curve = certify.risk_curve(X, y, **options)
        points = mislabelled_anchors(X, y, curve)
        n_overclaims += (curve.lower_bounds > [least_risk(points, radius) for radius in curve.radii]).any()
    assert 0 < n_overclaims <= DELTA * N_TRIALS
