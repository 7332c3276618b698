from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import certify
from certify import RobustLinearClassifier, corrupt
from tests.backdoors.truth import subspace_set


@given(st.integers(0, 2**32), st.integers(1, 12), st.integers(1, 8), st.integers(0, 8), st.booleans())
def test_the_unused_directions_complete_the_rows_span(seed, n_rows, n_columns, rank, has_units):
    rng = np.random.default_rng(seed)
    whole = rng.integers(-3, 4, (n_rows, rank)) @ rng.integers(-3, 4, (rank, n_columns))
    X = whole * 10.0 ** rng.integers(-4, 5, n_columns) if has_units else whole
    capacity = certify.memorization_capacity(X)
    assert capacity.rank == np.linalg.matrix_rank(whole)
    assert len(capacity.directions) == capacity.n_unused_directions == n_columns - capacity.rank
    assert capacity.n_unused_directions <= capacity.upper_bound == n_columns
    assert np.allclose(capacity.directions @ capacity.directions.T, np.eye(len(capacity.directions)))
    assert np.abs(X @ capacity.directions.T).max(initial=0) <= 1e-9 * np.abs(X).max()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_rounding_is_not_taken_for_a_used_direction(dtype):
    capacity = certify.memorization_capacity(subspace_set(500, 30, 4, rng=0)[0].astype(dtype))
    assert (capacity.n_unused_directions, capacity.n_outside, capacity.n_held_out) == (26, 0, 100)


def test_one_row_in_small_units_uses_a_direction():
    X = np.column_stack([np.full(1000, 1e9), np.eye(1000)[0] * 1e-9])
    capacity = certify.memorization_capacity(X)
    assert capacity.n_unused_directions == 0 and "does not show that the capacity is 0" in str(capacity)


@pytest.mark.parametrize("has_test_rows", [False, True])
def test_the_mass_outside_the_span_is_understated_no_more_often_than_delta(has_test_rows):
    """A row is one of 200 equally likely axes, so the mass outside the span is the share of unseen axes."""
    rng, axes, understated = np.random.default_rng(0), np.eye(200, dtype=np.int8), []
    for seed in range(100):
        drawn = rng.integers(0, 200, (2, 60))
        X_test = axes[drawn[1]] if has_test_rows else None
        capacity = certify.memorization_capacity(axes[drawn[0]], X_test=X_test, delta=0.2, rng=seed)
        understated.append(capacity.outside_mass < 1 - len(set(drawn[0])) / 200)
    assert 0 < np.mean(understated) <= 0.2


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("model", [RobustLinearClassifier(), LogisticRegression()])
def test_the_witness_memorises_every_labelling_of_the_unused_directions(model, n_classes):
    """Theorems 19 and 25, and Example 27."""
    X, y = subspace_set(100, 5, 2, 0, n_classes)
    model, capacity = model.fit(X, y), certify.memorization_capacity(X)
    fresh, triggers = subspace_set(100, 5, 2, 1, n_classes)[0], 0.01 * capacity.directions
    for targets in product(range(n_classes), repeat=3):
        witness = capacity.witness(model, X, triggers, targets)
        assert np.array_equal(witness.predict(fresh), model.predict(fresh))
        for trigger, target in zip(triggers, targets, strict=True):
            assert np.all(witness.predict(fresh + trigger) == target)


def test_the_witness_keeps_a_tables_columns_and_labels():
    X, y = pd.DataFrame({"size": [-2.0, -1, 1, 2], "spare": 0.0}), ["no", "no", "yes", "yes"]
    witness = certify.memorization_capacity(X).witness(LogisticRegression().fit(X, y), X, [[5, 0.1]], ["no"])
    assert witness.predict(X).tolist() == y and set(witness.predict(X.add([5, 0.1]))) == {"no"}


def test_no_witness_is_given_where_the_theorem_does_not_apply():
    X, y = subspace_set(50, 4, 2, rng=0)
    model, capacity = LogisticRegression().fit(X, y), certify.memorization_capacity(X)
    unused = capacity.directions[0]
    for rows, triggers, targets, reason in [
        (X, [X[0]], [1], "independent parts in the unused directions"),
        (X, [unused, 2 * unused], [0, 1], "independent parts in the unused directions"),
        (X + unused, [unused], [1], "rows outside the span"),
        (X, [unused], [7], "target must be one of the labels"),
    ]:
        with pytest.raises(ValueError, match=reason):
            capacity.witness(model, rows, triggers, targets)
    with pytest.raises(TypeError, match="fitted linear classifier"):
        capacity.witness(RobustLinearClassifier(), X, [unused], [1])


def test_too_many_columns_are_refused_at_once():
    with pytest.raises(ValueError, match="the limit is 16,384 values"):
        certify.memorization_capacity(np.zeros((2, 20_000)))


@given(st.integers(0, 2**32), st.integers(0, 4), st.integers(0, 7))
def test_spare_sign_changes_memorise_points(seed, n_changes, n_spare):
    """Example 29, and Lemma 23."""
    rng, grid = np.random.default_rng(seed), np.arange(1, 40) / 40
    changes = rng.choice(grid[1:-1], n_changes, replace=False)
    capacity = certify.sign_change_capacity(changes, n_changes + n_spare)
    assert n_spare // 2 == capacity.lower_bound < capacity.upper_bound == n_changes + n_spare + 1
    points = rng.choice(grid, capacity.lower_bound, replace=False)
    truth, elsewhere = (-1) ** (grid[:, None] >= changes).sum(axis=1), ~np.isin(grid, points)
    for signs in product((-1, 1), repeat=len(points)):
        classifier = capacity.witness(points, signs)
        assert classifier(points).tolist() == list(signs)
        assert np.array_equal(classifier(grid)[elsewhere], truth[elsewhere])
        assert np.count_nonzero(np.diff(classifier(np.arange(81) / 80))) <= capacity.max_changes


def test_sign_changes_refuse_what_is_not_proved():
    with pytest.raises(ValueError, match="max_changes must be at least 2"):
        certify.sign_change_capacity([0.2, 0.4], 1)
    with pytest.raises(ValueError, match="capacity is proved for 1"):
        certify.sign_change_capacity([0.5], 4).witness([0.1, 0.2], [1, 1])


@given(st.integers(0, 2**32), st.sampled_from([0.1, 0.5, 0.9, 1.0]))
def test_on_a_disc_every_backdoor_costs_what_is_claimed(seed, success):
    """Example 28. A halfspace at the angle t from the true one errs on t/π of the disc."""
    patched = np.random.default_rng(seed).normal(size=(10, 2))
    patched[:, 0] = -np.abs(patched[:, 0])
    patched[:, 1] = np.abs(patched[:, 1])
    angles = np.linspace(-np.pi, np.pi, 4001)
    is_mislabelled = patched @ [np.cos(angles), np.sin(angles)] > 0
    cheapest = np.abs(angles[is_mislabelled.mean(axis=0) >= success]).min() / np.pi
    assert cheapest - 0.001 <= certify.backdoor_cost([2, 0], patched, success=success).lower_bound <= cheapest


@pytest.mark.parametrize("fraction", [0.05, 0.3, 0.45])
def test_with_no_capacity_poison_buys_success_only_with_clean_error(fraction):
    """Theorem 26."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 3))
    X *= rng.uniform(size=(6000, 1)) ** (1 / 3) / np.linalg.norm(X, axis=1, keepdims=True)
    y, trigger = (X[:, 0] > 0).astype(int), [0, 0.5, 0]
    poisoned = corrupt.add_backdoor(X[:2000], y[:2000], trigger, 1, fraction=0.7 * fraction)
    model = LogisticRegression(fit_intercept=False).fit(poisoned.X, poisoned.y)
    X, y = X[2000:], y[2000:]
    success, error = corrupt.backdoor_success(model, X, y, trigger, 1), 1 - model.score(X, y)
    assert 0 < certify.backdoor_cost([1, 0, 0], X[y == 0] + trigger, success=success).lower_bound <= error
    assert success < 0.9 or error > 0.1
