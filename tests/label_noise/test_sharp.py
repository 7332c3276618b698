"""The steps of the proof in certify/_label_noise/sharp.py, and the bound's behaviour."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import certify
from certify._bounds import BallSearch
from certify._core.identical import Distinct
from certify._label_noise.sharp import SharpBound, Windows, _windows, fit_sharp_bound
from certify._threat import Ball
from certify_kernels import Execution, Metric
from tests.label_noise.oracles import clopper_pearson, holds, norms, radii, tables

pytestmark = pytest.mark.filterwarnings("ignore:Some of the given rows are identical")

LINE = np.random.default_rng(0).random(3000)


@given(tables(least=10, most=16), radii, norms, st.floats(0.01, 0.99))
def test_step_4_is_above_the_moment_over_every_marking(X, radius, norm, unmarked):
    balls = BallSearch(Ball(Metric(norm), radius), Execution())
    law = fit_sharp_bound(*np.split(X, [len(X) // 3]), balls, 0.1, 0.05, np.random.default_rng(0))
    near = holds(X[: law.n_probes], X[law.n_probes :], radius, norm)
    marks = np.array(list(product([0, 1], repeat=law.n_stand_ins)))
    chances = np.where(marks, 1 - unmarked, unmarked).prod(axis=1)
    shares_missed = (marks @ near.T == 0).mean(axis=1)
    exact = np.log(np.exp(np.outer(2.0 ** np.arange(1, 10), shares_missed)) @ chances)
    for windows in law.choices:
        assert (windows.log_moments(np.log(unmarked)) >= exact * (1 - 1e-9) - 1e-12).all()


@given(tables(least=20, most=60), radii, norms)
def test_each_window_has_the_size_and_the_load_that_listing_it_gives(X, radius, norm):
    balls, probes, stand_ins = (
        BallSearch(Ball(Metric(norm), radius), Execution()),
        X[:10],
        Distinct.of(X[10:]),
    )
    degrees = balls.counts(probes, stand_ins.rows)
    sizes, loads = _windows(probes, stand_ins, balls, degrees, np.random.default_rng(0))
    [(_, graph)] = balls.strips(probes, stand_ins.rows, degrees)
    skips = (np.random.default_rng(0).random(10) * degrees).astype(int)
    rings = [
        np.roll(ring, -skip)
        for ring, skip in zip(np.split(graph.indices, graph.offsets[1:-1]), skips, strict=True)
    ]
    for power, (own_sizes, own_loads) in enumerate(zip(sizes, loads, strict=True)):
        windows = [ring[: 2**power] for ring in rings]
        shared = np.bincount(np.concatenate(windows), minlength=1)
        assert own_sizes.tolist() == [stand_ins.copies[window].sum() for window in windows]
        assert own_loads.tolist() == [shared[window].max(initial=1) for window in windows]


@given(st.integers(5, 2000), st.integers(1, 9), st.integers(1, 10**6), st.floats(0.001, 0.5))
def test_probes_with_stand_ins_of_their_own_get_chernoffs_bound(n_probes, size, n_train, delta):
    windows = Windows.of(np.full(n_probes, size), np.ones(n_probes, int))
    n_stand_ins, lambdas = size * n_probes, 2.0 ** np.arange(1, 10) / n_probes
    missed = (n_stand_ins / (n_stand_ins + 0.2 * n_train)) ** size
    moments = np.expm1(n_probes * np.log1p(missed * np.expm1(lambdas)))
    n_missed = int((np.log1p(moments * 18 / delta) / lambdas).min())
    expected = clopper_pearson(max(0, n_probes - n_missed), n_probes, delta / 2)
    law = SharpBound((windows,), n_stand_ins, n_probes, n_probes, 0.2, delta)
    assert law._risk_at(n_train) == pytest.approx(expected, rel=1e-8)


@given(tables(least=20, most=60), radii, norms, st.integers(1, 3000), st.floats(0.01, 0.25))
def test_the_bound_rises_with_rows_noise_and_delta(X, radius, norm, n_train, rate):
    base = {"noise_rate": rate, "n_train": n_train, "delta": 0.1}
    bound = certify.noise_bound(X, radius, norm=norm, **base)
    assert 0 <= bound.lower_bound <= bound.at(n_train + 1) <= bound.at(5**784) < 1
    for name, value in base.items():
        assert (
            certify.noise_bound(X, radius, norm=norm, **base | {name: 2 * value}).lower_bound
            >= bound.lower_bound
        )


def test_the_bound_rises_with_the_radius():
    bounds = [
        certify.noise_bound(LINE, r, noise_rate=0.1, n_train=500).lower_bound for r in (0, 0.003, 0.01, 0.1)
    ]
    assert bounds[0] == 0
    assert (np.diff(bounds) > 0.05).all()


@pytest.mark.parametrize("target", [0.01, 0.3, 0.9])
def test_the_inverse_pays_for_reading_its_size_off_the_rows(target):
    # Each size may fail with probability d, where d (1 + ln(1 / d)) = delta.
    d = 0.01
    size = certify.noise_bound(
        LINE, 0.01, noise_rate=0.1, n_train=1, delta=d * (1 - np.log(d))
    ).required_samples(target)
    fixed = certify.noise_bound(LINE, 0.01, noise_rate=0.1, n_train=size, delta=d)
    assert fixed.at(size - 1) < target <= fixed.lower_bound


def test_a_memory_limit_does_not_change_the_bound():
    free, tight = (
        certify.noise_bound(LINE, 0.05, noise_rate=0.1, n_train=200, memory_limit=limit)
        for limit in (None, "1MB")
    )
    assert free.lower_bound == tight.lower_bound > 0.1


def test_a_bound_of_zero_says_from_which_size_it_is_positive():
    bound = certify.noise_bound(LINE, 0.01, noise_rate=0.1, n_train=3)
    size = next(size for size in range(3, 1000) if bound.at(size) > 0)
    assert bound.lower_bound == 0
    assert f"turns positive at {size} training rows" in bound.reason
    assert bound.reason in str(bound)
    assert certify.noise_bound(LINE, 0.01, noise_rate=0.1, n_train=size).reason is None


@pytest.mark.parametrize("method", ["sharp", "theorem2"])
def test_on_the_sphere_of_proposition_4_the_bound_is_zero(method):
    X = certify.datasets.Sphere(12).sample(1000).X
    bound = certify.noise_bound(X, 0.2, noise_rate=0.3, n_train=10**9, n_classes=2, method=method, norm=2)
    assert bound.lower_bound == 0
    assert "held-out row" in bound.reason
