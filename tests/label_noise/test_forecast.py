from itertools import cycle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import certify
from tests.floor.strategies import is_vulnerable, noisy_square, norms, radii, tables
from tests.label_noise.oracles import clopper_pearson

X, _, TRUTH = noisy_square(1500)
X_TEST = noisy_square(500, seed=1)[0]


@given(tables(), radii, norms, st.booleans(), st.integers(0, 99))
def test_the_forecast_is_a_low_rank_of_the_floors_by_brute_force(table, radius, norm, labelled, seed):
    X, y, X_test, y_test = table
    y_test, drawn = y_test if labelled else None, []

    def noise(X, y, rng):
        drawn.append(np.where(rng.random(len(y)) < 0.3, rng.integers(0, 5, len(y)), y))
        return drawn[-1]

    found = certify.forecast(
        X,
        y,
        radius,
        noise=noise,
        X_test=X_test,
        y_test_clean=y_test,
        n_draws=13,
        delta=0.3,
        norm=norm,
        rng=seed,
    )
    counts = [is_vulnerable(X, labels, X_test, y_test, radius, norm).sum() for labels in drawn]
    floors = [clopper_pearson(count, len(X_test), 0.15) for count in counts]
    np.testing.assert_allclose(found.floors, floors, rtol=1e-9)
    assert found.lower_bound == np.sort(found.floors)[1]  # The rank is 0.15 * 14, rounded down.
    assert found.noise_rate == pytest.approx(np.mean(np.array(drawn) != y))


@given(tables(), radii, norms)
def test_the_forecast_rises_with_the_radius(table, radius, norm):
    small, large = (
        certify.forecast(*table[:2], r, noise=0.2, classes=range(4), n_draws=39, norm=norm)
        for r in (radius, radius + 1)
    )
    assert (small.floors <= large.floors).all()


def test_without_noise_it_is_the_floor_on_the_same_split():
    floor = certify.risk_floor(X, TRUTH, 0.05, delta=0.025, rng=3)
    assert certify.forecast(X, TRUTH, 0.05, noise=0, rng=3).lower_bound == floor.lower_bound > 0


def test_a_class_that_only_the_test_rows_have_agrees_with_itself():
    labels = cycle([["test only", "another"]])
    test = {"X_test": [0] * 9 + [99], "y_test_clean": ["test only"] * 9 + ["a"]}
    with pytest.warns(UserWarning, match="never occur in y"):
        found = certify.forecast([0, 9], ["a", "a"], 1, noise=lambda X, y, rng: next(labels), **test)
    assert found.lower_bound == 0


def test_a_matrix_follows_the_order_of_classes():
    y, left, options = (
        np.where(TRUTH, "right", "left"),
        X_TEST[X_TEST[:, 0] < 0.4],
        {"noise": [[0.8, 0.2], [0, 1]]},
    )
    assert certify.forecast(X, y, 0.05, X_test=left, **options).lower_bound > 0.8
    assert certify.forecast(X, y, 0.05, X_test=left, classes=["right", "left"], **options).lower_bound == 0


def test_noise_in_a_long_tail_is_milder_than_uniform_noise_at_the_same_rate():
    data = certify.datasets.LongTail(5, 20_000)
    train, test = data.sample(2000), data.sample(1000, rng=1)
    uniform, tail = (
        certify.forecast(train.X, train.y, 0.1, noise=noise, X_test=test.X, classes=[0, 1])
        for noise in (0.1, certify.corrupt.LongTailNoise(0.1, tail_share=0.4))
    )
    assert tail.noise_rate == pytest.approx(uniform.noise_rate, abs=0.003)
    assert tail.lower_bound < 0.01 < 0.4 < uniform.lower_bound


def test_thinned_neighbour_lists_only_lower_the_floors(monkeypatch):
    whole = certify.forecast(X, TRUTH, 0.3, noise=0.005, X_test=X_TEST)
    monkeypatch.setattr("certify._label_noise.forecasts.MOST_PAIRS", 40_000)
    thinned = certify.forecast(X, TRUTH, 0.3, noise=0.005, X_test=X_TEST)
    assert (thinned.floors <= whole.floors).all()
    assert 0.3 < thinned.lower_bound < whole.lower_bound


def test_a_sweep_rises_with_the_noise_rate_and_the_training_size():
    sweep = certify.forecast_sweep(
        X, TRUTH, 0.04, noises=[0.02, 0.1, 0.3], train_sizes=[200, 600, 1200], n_draws=39
    )
    assert (np.diff(sweep.lower_bounds, axis=0) > 0).all()
    assert (np.diff(sweep.lower_bounds, axis=1) > 0).all()
    np.testing.assert_allclose(sweep.noise_rates, [0.02, 0.1, 0.3], atol=0.01)


def test_a_sweep_of_one_is_the_forecast():
    sweep = certify.forecast_sweep(X, TRUTH, 0.04, noises=[0.1])
    assert sweep.lower_bounds.tolist() == [[certify.forecast(X, TRUTH, 0.04, noise=0.1).lower_bound]]


def test_a_callable_cannot_change_the_callers_rows():
    def noise(X, y, rng):
        X[0] = 0

    with pytest.raises(ValueError, match="read-only"):
        certify.forecast(X, TRUTH, 0.04, noise=noise, X_test=X_TEST)
    assert X.flags.writeable
