"""`model_risk` on trees, where it searches with the Lagrangian bound."""

import time
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

import certify
from certify import Threat
from certify._models import driver
from certify._models.trees import search
from certify_kernels.trees import Searcher
from tests.models.ensembles import few, lightgbm
from tests.models.test_rules import check_against_the_listing
from tests.rules import cases


@pytest.fixture
def searches(monkeypatch):
    """For each call of a kernel, whether it was the dual one. There is no black-box attack."""
    calls, run = [], Searcher.search

    def recorded(*arguments, is_dual=False):
        calls.append(is_dual)
        return run(*arguments, is_dual=is_dual)

    monkeypatch.setattr(Searcher, "search", recorded)
    monkeypatch.setattr(driver, "FALLBACKS", [])
    return calls


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    noisy = np.where(np.arange(1000) % 10 == 3, np.roll(y[:1000], 7), y[:1000])
    return RandomForestClassifier(60, random_state=0).fit(X[:1000], noisy), X[-12:], y[-12:]


@pytest.mark.filterwarnings("ignore::certify.DataWarning")
@few(8)
@given(cases(n_rows=40, n_test=12), st.sampled_from(["lightgbm", "forest", "boosting"]))
def test_the_verdicts_under_rules_are_those_of_the_listing(case, kind):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search.TreeSearch, "_prefers_dual", True)
        check_against_the_listing(case, kind, with_hints=False)


@pytest.mark.parametrize(("norm", "radius"), [("l2", 2.5), ("l1", 5)])
def test_every_row_of_a_noisy_forest_is_decided(digits, searches, norm, radius):
    risk = certify.model_risk(*digits, radius, norm=norm)
    assert risk.safe.any()
    assert risk.attacked.any()
    assert not risk.undecided.any()


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize(("share", "attacked"), [(1 - 1e-11, False), (1 + 1e-11, True)])
def test_an_attack_within_rounding_of_the_radius_is_measured(searches, monkeypatch, norm, share, attacked):
    monkeypatch.setattr(search, "_FEW_COLUMNS", 0)
    X = np.tile([[1.0, 1], [1, 2], [2, 1], [2, 2]], (20, 1))
    model = lightgbm(0).fit(X, X.min(axis=1) > 1)
    risk = certify.model_risk(model, X[:1], [False], Threat(share * 0.5 * 2 ** (1 / norm), norm))
    assert (risk.attacked.item(), risk.safe.item()) == (attacked, not attacked)
    assert all(searches)


@few(20)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(1, 2), (2, 2), (2, 3), (2, 5)]),
    st.sampled_from([1, 1 - 1e-11]),
    st.sampled_from([None, 1]),
)
def test_whole_steps_count_on_the_sphere_and_not_just_beyond_it(seed, sphere, share, target):
    (norm, power), rng = sphere, np.random.default_rng(seed)
    X = rng.integers(0, 9, (90, 4)).astype(float)
    y = np.digitize(X.sum(axis=1) + rng.normal(size=90), [13, 19])
    model = RandomForestClassifier(4, max_depth=5, random_state=0).fit(X, y)
    X, y = X[y != 1][:20], y[y != 1][:20]
    steps = np.array(list(product(range(-2, 3), repeat=4)))
    steps = steps[(np.abs(steps) ** norm).sum(axis=1) <= power * share]
    answers = model.predict((X[:, None] + steps).reshape(-1, 4)).reshape(len(X), -1)
    is_fooled = (answers != y[:, None] if target is None else answers == target).any(axis=1)
    threat = Threat(share * power ** (1 / norm), norm, whole=True, target=target)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search.TreeSearch, "_prefers_dual", True)
        patch.setattr(driver, "FALLBACKS", [])
        risk = certify.model_risk(model, X, y, threat)
    assert risk.attacked.tolist() == is_fooled.tolist() == (~risk.safe).tolist()


def test_a_box_that_the_plain_search_decides_compiles_no_other(digits, searches):
    assert not certify.model_risk(*digits, 1).undecided.any()
    assert set(searches) == {False}


def test_compiling_a_second_search_does_not_use_up_the_time_limit(digits, searches, monkeypatch):
    run, clock, delay = Searcher.search, time.monotonic, [0]

    def slow_to_compile(searcher, queries, steps, *arguments, is_dual=False):
        delay[0] += 1000 * (is_dual and not steps)
        return run(searcher, queries, steps * is_dual, *arguments, is_dual=is_dual)

    monkeypatch.setattr(Searcher, "search", slow_to_compile)
    monkeypatch.setattr(time, "monotonic", lambda: clock() + delay[0])
    monkeypatch.setattr(search, "_STEPS_BEFORE_DUAL", 1)
    risk = certify.model_risk(*digits, 1, time_limit=500)
    assert delay == [1000]
    assert not risk.undecided.any()
