import itertools

import numpy as np
import pandas
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq, linprog
from scipy.sparse import csr_array
from sklearn import linear_model, svm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import certify
from certify import Threat
from certify._models import linear
from tests.models.problems import moves_for, problem_for
from tests.models.tables import THREAT, blobs, encoded, every_state, people

NORMS = st.sampled_from(["l1", "l2", "linf"])


def with_weights(coef, intercept):
    model = linear_model.LogisticRegression()
    model.coef_, model.intercept_ = np.asarray(coef), np.asarray(intercept)
    model.classes_ = np.arange(max(2, len(model.coef_)))
    return model


def greatest_fall(slopes, row, moves):
    """By a linear program, or under l2 by a search for the multiplier."""
    reach, gains = moves.radius * moves.budgets, np.abs(slopes) * moves.budgets
    room = np.minimum(np.where(slopes > 0, row - moves.low, moves.high - row), reach)
    room = room / np.where(moves.budgets > 0, moves.budgets, 1) * (gains > 0)
    if moves.norm.name == "l1":
        return -linprog(-gains, [np.ones(len(row))], [moves.radius], bounds=[(0, most) for most in room]).fun
    if moves.norm.name == "l2" and np.linalg.norm(room) > moves.radius * (1 + 1e-12):
        times = brentq(
            lambda t: np.linalg.norm(np.minimum(room, t * gains)) - moves.radius, 0, 1e9, xtol=1e-14
        )
        room = np.minimum(room, times * gains)
    return gains @ room


def random_moves(rng, width, norm):
    box = {"low": 0, "high": 1} if rng.random() < 0.7 else {}
    return moves_for(width, rng.choice([0.1, 0.4, 1.2]), norm, rng.choice([0, 0.3, 1, 2], width), **box)


@given(st.integers(0, 2**32), NORMS)
def test_the_step_is_allowed_and_falls_as_far_as_the_bound_and_the_oracle_say(seed, norm):
    rng = np.random.default_rng(seed)
    moves, rows = random_moves(rng, 6, norm), rng.choice([0, 0.05, 0.3, 0.9, 1], (3, 6))
    slopes = rng.choice([0, 1, -1, 0.3, -2.5, 7], (3, 6))
    step, fall = moves.worst_step(slopes, *moves.room(rows))
    expected = [greatest_fall(*pair, moves) for pair in zip(slopes, rows, strict=True)]
    assert fall == pytest.approx(expected, abs=1e-9)
    assert -(slopes * step).sum(axis=1) == pytest.approx(expected, abs=1e-9)
    assert moves.pulled_in(rows, rows + step) == pytest.approx(rows + step, abs=1e-9)


@given(st.integers(0, 2**32), NORMS, st.integers(2, 4))
def test_the_verdicts_are_the_oracles(seed, norm, n_classes):
    rng = np.random.default_rng(seed)
    weights, intercepts = rng.normal(size=(n_classes, 4)), rng.normal(size=n_classes)
    X, moves = rng.random((2, 4)), random_moves(rng, 4, norm)
    model = with_weights(*(np.diff(it, axis=0) if n_classes == 2 else it for it in (weights, intercepts)))
    y, scores = model.predict(X), X @ weights.T + intercepts
    expected = [
        all(
            score[own] - score[rival] > greatest_fall(weights[own] - weights[rival], row, moves)
            for rival in set(range(n_classes)) - {own}
        )
        for row, own, score in zip(X, y, scores, strict=True)
    ]
    found = linear.search_for(problem_for(model, X, y, moves)).attempt(np.arange(2), 0, np.inf)
    assert found.safe.tolist() == expected == (model.predict(found.examples) == y).tolist()
    assert moves.allows(X, found.examples).all()


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (linear_model.LogisticRegression(), 3),
        (linear_model.RidgeClassifier(), 2),
        (linear_model.SGDClassifier(random_state=0), 3),
        (LinearDiscriminantAnalysis(), 3),
        (svm.LinearSVC(), 3),
        (svm.SVC(kernel="linear"), 2),
        (make_pipeline(MinMaxScaler(), StandardScaler(), linear_model.LogisticRegression()), 3),
        (certify.RobustLinearClassifier(0.1), 3),
        (certify.RobustLinearClassifier(Threat(0.1, ignore=[0])), 2),
    ],
)
def test_each_model_is_broken_exactly_where_a_corner_breaks_it(model, n_classes):
    X, y = blobs(80, n_classes)
    risk = certify.model_risk(model.fit(X, y), X, y, 0.3)
    corners = itertools.product([-0.3, 0.3], repeat=3)
    broken = np.any([model.predict(X + corner) != y for corner in corners], axis=0)
    assert risk.attacked.tolist() == (~risk.safe).tolist() == broken.tolist()
    assert risk.misclassified.sum() < broken.sum() < len(y)


@pytest.mark.parametrize(
    "model",
    [encoded(linear_model.LogisticRegression()), certify.RobustLinearClassifier(Threat(budgets={"age": 1}))],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_budgets_blanks_and_a_free_category(model, n_classes):
    frame, y = people(90, n_classes)
    risk = certify.model_risk(model.fit(frame, y), frame[frame.columns[::-1]], y, THREAT)
    broken = np.any([model.predict(state) != y for state in every_state(frame)], axis=0)
    assert risk.attacked.tolist() == (~risk.safe).tolist() == broken.tolist()
    assert risk.misclassified.sum() < broken.sum() < len(y)


@pytest.mark.parametrize(
    ("weight", "bounds", "attacked"), [(1e-9, None, [1, 1]), (0, None, [0, 0]), (1, (0, 9), [0, 1])]
)
def test_a_free_number_goes_as_far_as_it_must_or_may(weight, bounds, attacked):
    model, X = with_weights([[1.0, weight]], [-5.0]), [[8.0, 1.0], [1.0, 1.0]]
    risk = certify.model_risk(model, X, [1, 0], Threat(0.1, free=[1], bounds=bounds))
    assert risk.attacked.tolist() == (~risk.safe).tolist() == attacked


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_lead_that_rounding_can_take_is_not_called_safe(dtype):
    large = 4 / np.finfo(dtype).eps
    model, X = with_weights(np.ones((1, 3), dtype), np.zeros(1, dtype)), np.array([[large, 4, -large]], dtype)
    moves = moves_for(3, 3, budgets=[0, 1, 0])
    assert (X[0, 0] + dtype(1)) + X[0, 2] == 0  # The exact score after the move is 1.
    assert not linear.search_for(problem_for(model, X, [1], moves)).attempt(np.arange(1), 0, np.inf).safe


def test_scalers_whose_shifts_cancel_still_count_in_the_margin():
    scalers = make_pipeline(MinMaxScaler((2.0**52, 2.0**52 + 4)), MinMaxScaler((0, 4))).fit([[0.0], [4.0]])
    model = make_pipeline(scalers, with_weights([[1.0]], [-1.2]))
    assert model.predict([[2.0], [1.4]]).tolist() == [1, 0]
    assert not certify.model_risk(model, [[2.0]], [1], 0.6).safe.any()


def test_sparse_rows_and_weights_and_a_frame_give_the_same_verdicts():
    X, y = blobs(40, 3)
    model = linear_model.LogisticRegression().fit(X, y)
    expected = certify.model_risk(model, X, y, 0.5, norm=2).safe.tolist()
    assert certify.model_risk(model, pandas.DataFrame(X), y, 0.5, norm=2).safe.tolist() == expected
    assert certify.model_risk(model.sparsify(), csr_array(X), y, 0.5, norm=2).safe.tolist() == expected


class Cautious(linear_model.LogisticRegression):
    def predict(self, X):
        return self.classes_[(self.decision_function(X) > 1).astype(int)]


@pytest.mark.parametrize(
    ("model", "n_classes", "reason"),
    [(svm.SVC(kernel="linear"), 3, "votes"), (Cautious(), 2, "Cautious"), (svm.SVC(), 2, "SVC")],
)
def test_a_model_that_only_looks_linear_gets_no_proof(model, n_classes, reason):
    X, y = blobs(20, n_classes)
    risk = certify.model_risk(model.fit(X, y), X, y, 0.01, time_limit=0.05)
    assert not risk.safe.any()
    assert reason in risk.obstacle


def test_a_free_boolean_is_true_or_false():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": 3 * rng.normal(size=200), "flag": rng.random(200) < 0.5})
    y = (X.a + X.flag > 0).to_numpy()
    model = linear_model.LogisticRegression().fit(X, y)
    risk = certify.model_risk(model, X, y, Threat(budgets={"a": 0.1}, free=["flag"]))
    corners = [X.assign(a=X.a + step, flag=flag) for step in (-0.1, 0.1) for flag in (False, True)]
    fooled = np.any([model.predict(corner) != y for corner in corners], axis=0)
    assert np.array_equal(risk.attacked, fooled) and np.array_equal(risk.safe, ~fooled)
    assert risk.examples.flag.dtype == bool
