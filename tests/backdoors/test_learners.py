import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import check_grad
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import certify
from certify import PrunedNearestNeighbor, RobustLinearClassifier, RobustLoss
from certify._learners.linear import _surrogate
from certify._threat import norm_named
from tests.backdoors.truth import NORMS, ORDERS, broken_by, extreme_moves, least_loss, small_sets

LEARNERS = (RobustLinearClassifier, PrunedNearestNeighbor)


def linear_model(coef, intercept, radius, norm):
    model = RobustLinearClassifier(radius, norm)
    model.coef_, model.intercept_ = np.array(coef, float), np.array(intercept, float)
    model.classes_, model.n_features_in_ = np.arange(max(2, len(coef))), len(coef[0])
    return model


@parametrize_with_checks([RobustLinearClassifier(0.01, max_iter=40), PrunedNearestNeighbor(0.01, 2)])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@given(st.integers(0, 2**32), st.sampled_from([1, 3, 5]), st.sampled_from(NORMS))
def test_the_linear_loss_is_what_an_exhaustive_attack_finds(seed, n_scores, norm):
    rng = np.random.default_rng(seed)
    model = linear_model(rng.normal(size=(n_scores, 2)), rng.normal(size=n_scores), rng.uniform(0, 1), norm)
    X = 2 * rng.normal(size=(30, 2))
    y = model.predict(X + rng.normal(0, 0.2, X.shape))
    loss = model.robust_loss(X, y)
    assert (loss.bound, loss.evidence) == ("exact", "proved")
    assert np.array_equal(loss.failed, broken_by(extreme_moves(model.radius, norm), model.predict, X, y))


@pytest.mark.parametrize("scale", [1, 1e-170, 1e100])
@pytest.mark.parametrize(("norm", "reach"), [("l1", 4), ("l2", 5), ("linf", 7)])
def test_a_ball_that_reaches_the_boundary_is_not_robust(norm, reach, scale):
    model = linear_model([[3 * scale, 4 * scale]], [0], 4, norm)
    loss = model.robust_loss([[0, reach], [0, reach - 0.01], [0, reach + 0.01]], [1, 1, 1])
    assert loss.failed[:2].all() and loss.bound == "upper"
    assert scale < 1 or not loss.failed[2]


@settings(max_examples=25)
@given(small_sets())
def test_a_fitted_linear_model_never_beats_the_conflict_bound(case):
    X, y, radius, norm = case
    loss = RobustLinearClassifier(radius, norm, max_iter=60).fit(X, y).robust_loss(X, y)
    assert loss.value >= least_loss(*case) >= certify.conflict_bound(X, y, radius, norm=norm).lower_bound


@pytest.mark.parametrize("norm", NORMS)
def test_the_surrogate_is_convex_and_has_the_gradient_that_it_reports(norm):
    rng = np.random.default_rng(0)
    arguments = (
        rng.normal(size=(20, 4)),
        rng.integers(0, 3, 20),
        rng.uniform(size=3),
        norm_named(norm),
        0.1,
        0.05,
    )

    def value(parameters):
        return _surrogate(parameters, *arguments)[0]

    for first, second in rng.normal(size=(20, 2, 12)):
        assert check_grad(value, lambda parameters: _surrogate(parameters, *arguments)[1], first) < 1e-5
        assert value((first + second) / 2) <= (value(first) + value(second)) / 2


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("norm", NORMS)
def test_robust_training_ignores_a_perfect_but_tiny_feature(norm, n_classes):
    rng = np.random.default_rng(0)
    y = np.arange(200) % n_classes
    X = np.column_stack([3 * y + rng.uniform(-0.9, 0.9, 200), 0.01 * y, rng.normal(size=200)])
    assert float(RobustLinearClassifier(0.5, norm).fit(X, y).robust_loss(X, y)) == 0
    ordinary = RobustLinearClassifier(0, norm).fit(X, y).set_params(radius=0.5)
    assert ordinary.score(X, y) == 1 and float(ordinary.robust_loss(X, y)) > 0.9


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
def test_units_and_offsets_do_not_hurt_the_linear_fit(scale, shift):
    X, y = np.random.default_rng(0).uniform(size=(100, 3)), np.arange(100) % 2
    X[:, 0] += 3 * y
    X[:, 2] = 0.1
    X = scale * X + shift
    assert float(RobustLinearClassifier(0.9 * scale).fit(X, y).robust_loss(X, y)) == 0


def test_at_radius_zero_it_is_as_accurate_as_logistic_regression():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 900)
    X = rng.normal(size=(900, 5)) + 2 * np.eye(3, 5)[y]
    ours, theirs = (model.fit(X, y).score(X, y) for model in (RobustLinearClassifier(), LogisticRegression()))
    assert ours >= theirs - 0.01


@given(small_sets())
def test_the_pruned_rule_attains_the_upper_end(case):
    X, y, radius, norm = case
    model = PrunedNearestNeighbor(radius, norm).fit(X, y)
    loss, bound = model.robust_loss(X, y), certify.conflict_bound(X, y, radius, norm=norm)
    assert (loss.value, loss.bound) == (bound.upper_bound, "exact") and loss.value == least_loss(*case)
    assert np.array_equal(loss.rows, bound.cover) and np.array_equal(loss.failed, ~model.keep_)


@given(small_sets(), st.integers(0, 2**32))
def test_no_move_breaks_a_row_that_the_pruned_rule_calls_robust(case, seed):
    X, y, radius, norm = case
    rng, model = np.random.default_rng(seed), PrunedNearestNeighbor(radius, norm).fit(X, y)
    rows = np.vstack([X, rng.uniform(-1, 7, (20, 2))])
    labels = np.concatenate([y, model.predict(rows[len(X) :])])
    moves = rng.normal(size=(100, 2))
    moves *= 0.999 * radius / np.linalg.norm(moves, ORDERS[norm], axis=1, keepdims=True)
    broken = broken_by(np.vstack([moves, extreme_moves(radius, norm)[:9]]), model.predict, rows, labels)
    assert not np.any(broken & ~model.robust_loss(rows, labels).failed)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("labels", [["cat", "dog"], [-1, 1], [0, 2], [(0, "a"), (1, "b")], [False, True]])
def test_any_labels_and_any_shape_of_row(learner, labels):
    X = np.repeat([0, 200], 5)[:, None, None] + np.arange(40, dtype=np.uint8).reshape(10, 2, 2)
    y = [label for label in labels for _ in range(5)]
    model = learner(10).fit(X.astype(np.uint8), y)
    assert model.predict(X).tolist() == y and float(model.robust_loss(X, y)) == 0


@pytest.mark.parametrize("learner", LEARNERS)
def test_an_unseen_label_counts_against_the_model(learner):
    X = pd.DataFrame({"size": [0.0, 5.0]})
    assert learner(1).fit(X, ["a", "b"]).robust_loss(X, ["c", "b"]).failed.tolist() == [True, False]
    assert learner(1).fit(X, ["a", "a"]).robust_loss(X, ["a", "b"]).failed.tolist() == [False, True]


@pytest.mark.parametrize("learner", LEARNERS)
def test_bad_use_is_refused_with_its_cause(learner):
    with pytest.raises(NotFittedError):
        learner(1).robust_loss([[0]], [0])
    with pytest.raises(ValueError, match="radius must be finite"):
        learner(-1).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="norm must be"):
        learner(1, 3).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("bound", "sentence"),
    [("exact", "is 33.4%"), ("upper", "is at most 33.4%"), ("lower", "is at least 33.3%")],
)
def test_a_loss_is_printed_on_its_safe_side(bound, sentence):
    assert sentence in str(RobustLoss([True, False, False], 1, "inf", bound))


@pytest.mark.parametrize(
    ("failed", "bound", "reason"),
    [([0, 1], "exact", "one boolean per row"), ([True], "pgd", "bound must be")],
)
def test_a_malformed_loss_is_refused(failed, bound, reason):
    with pytest.raises(ValueError, match=reason):
        RobustLoss(failed, 1, "inf", bound)
