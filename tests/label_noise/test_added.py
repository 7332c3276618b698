"""Remark 1: the floor of the rows in hand, and a noise bound on the other inputs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

import certify
from bench.papers.constructions.added import METHODS, stripe_of, striped_risk, striped_trial, trial
from certify._data import split_rows
from tests.label_noise.oracles import clopper_pearson, holds, norms, radii, tables

pytestmark = pytest.mark.filterwarnings(
    "ignore:Some of the given rows are identical", "ignore:.*near copy among"
)

LINE, TESTED = np.random.default_rng(0).random((2, 3000))
NOISE = {"noise_rate": 0.1, "n_classes": 2}


@settings(max_examples=40)
@given(tables(least=25, most=40), radii, norms, st.sampled_from(METHODS), st.booleans(), st.integers(0, 99))
def test_with_next_to_no_noise_it_is_the_floor_by_brute_force(rows, radius, norm, method, labelled, seed):
    (X_test, X), rng = np.split(rows, [12]), np.random.default_rng(seed)
    y, y_test = rng.integers(3, size=len(X)), rng.integers(3, size=12)
    is_kept = ~(holds(X, X, 0, "l1") & (y[:, None] != y)).any(axis=1)
    seen = (holds(X_test, X, radius, norm) & is_kept) @ (y[:, None] == np.arange(3))
    is_forced = (seen & (y_test[:, None] != np.arange(3))).any(axis=1) if labelled else seen.sum(axis=1) > 1
    test = {"X_test": X_test, "y_test_clean": y_test if labelled else None}
    terms = {"noise_rate": 1e-9, "n_train": 1, "n_classes": 3, "method": method, "norm": norm, "rng": seed}
    bound = certify.added_noise_bound(X, y, radius, **test, **terms)
    probes, delta = (split_rows(12, seed, 4)[1], 0.025) if method == "sharp" else (np.arange(12), 0.0125)
    assert bound.lower_bound == pytest.approx(clopper_pearson(is_forced[probes].sum(), len(probes), delta))
    assert f"alone make {is_forced.sum()} vulnerable" in " ".join(str(bound).split())
    assert bound.lower_bound <= bound.at(10**9) <= bound.at(5**784) < 1


def test_where_the_labels_force_nothing_the_sharp_bound_is_the_plain_one():
    data = certify.Dataset(LINE, np.zeros(len(LINE), int), X_test=TESTED)
    terms = {"radius": 0.01, "noise_rate": 0.1, "n_train": 500}
    assert (
        certify.added_noise_bound(data, **terms).lower_bound
        == certify.noise_bound(data, **terms).lower_bound
        > 0
    )


def test_theorem_2_adds_a_quarter_of_the_mass_outside_and_no_more():
    """Half of the inputs lie where two classes meet, and half in a pure cluster."""
    X = np.where(LINE < 0.5, LINE, 10 + LINE / 100)
    bound = certify.added_noise_bound(X, LINE < 0.25, 1, n_train=10**6, method="theorem2", **NOISE)
    assert 0.45 < bound.at(1) < 0.5 and 0.11 < bound.lower_bound - bound.at(1) < 0.125
    assert bound.required_samples(0.4) == 0
    assert bound.at(bound.required_samples(0.55) - 1) < 0.55 < bound.at(bound.required_samples(0.55))
    with pytest.raises(ValueError, match="unreachable"):
        bound.required_samples(0.63)


def test_theorem_2_leaves_a_quarter_of_delta_to_the_floor():
    """One label forces nothing, and one ball holds every input."""
    terms = {"X_test": TESTED, "method": "theorem2", "n_train": 10**6, "delta": 0.4, **NOISE}
    bound = certify.added_noise_bound(LINE, np.zeros(3000, int), 10, **terms)
    assert 0.24 < bound.lower_bound <= clopper_pearson(3000, 3000, 0.15) / 4


@pytest.mark.parametrize("method", METHODS)
def test_an_input_that_is_vulnerable_twice_counts_once(method):
    bound = certify.added_noise_bound(LINE, LINE > 0.5, 2, n_train=10**9, method=method, **NOISE)
    assert 0.99 < bound.at(1) == bound.lower_bound < 1
    assert "fits these rows and a fresh training set" in bound.sentence
    assert bound.plot().lines


def test_together_they_force_more_than_either():
    y, terms = stripe_of(LINE) % 2, {"n_train": 300, **NOISE}
    both = certify.added_noise_bound(LINE, y, 0.01, X_test=TESTED, **terms)
    floor = certify.risk_floor(LINE, y, 0.01, X_test=TESTED)
    assert floor.lower_bound < striped_risk(LINE, y) < 0.38
    assert both.lower_bound > 0.05 + max(
        floor.lower_bound, certify.noise_bound(TESTED, 0.01, **terms).lower_bound
    )


@pytest.mark.parametrize(("method", "n_added"), [("sharp", 1), ("sharp", 300), ("theorem2", 1)])
def test_it_seldom_overclaims_even_at_a_large_delta(method, n_added):
    rng, delta = np.random.default_rng(0), 0.4
    claims, truths = np.transpose([striped_trial(method, True, n_added, delta, rng) for _ in range(20)])
    assert np.sum(claims > truths) <= binom.isf(1e-3, 20, delta / 2)
    assert claims.mean() > 0.6 * truths.mean()


@pytest.mark.parametrize("kind", ["repeated", "grouped", "mixed"])
@pytest.mark.parametrize("tested", [False, True])
def test_on_repeated_grouped_and_mixed_rows(kind, tested):
    claim, truth = trial(kind, "sharp", tested, 0.05, np.random.default_rng(0))
    assert 0 < claim <= truth


def test_repeated_rows_narrow_the_classifiers_that_it_names():
    with pytest.warns(certify.RepeatedRowsWarning):
        bound = certify.added_noise_bound(LINE.round(2), TESTED > 0.1, 0.02, n_train=100, **NOISE)
    assert "the 1,500 rows not held out (less any identical ones whose labels differ) and" in bound.sentence


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"method": "theorem2"}, "needs n_classes"),
        ({"noise_rate": 0.6}, "at most 0.5"),
        ({"n_train": 0}, "n_train"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, reason):
    with pytest.raises(ValueError, match=reason):
        certify.added_noise_bound(LINE, LINE > 0.5, 0.01, **{"noise_rate": 0.1, "n_train": 9} | options)
