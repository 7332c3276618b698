"""`threshold=`, and what each result says about the threshold that it used."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import certify
from certify._models.expressions import ROUNDING_32, Cut, Member, Score, Sum, logistic

RNG = np.random.default_rng(0)
X = RNG.integers(0, 9, (300, 2)).astype(float)
Y = np.where(X.sum(axis=1) + RNG.normal(0, 2, 300) > 9, "fraud", "fine")
STEPS = np.array([(u, v) for u in (-1, 0, 1) for v in (-1, 0, 1)])


def labels_at(model, rows, threshold):
    return model.classes_[(model.predict_proba(rows)[:, 1] >= threshold).astype(int)]


def can_be_fooled(model, threshold):
    return np.any([labels_at(model, X + step, threshold) != Y for step in STEPS], axis=0)


@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.5, 0.7])
def test_a_forest_is_exact_where_its_votes_meet_the_threshold(threshold):
    rows = X + RNG.normal(0, 1e-3, X.shape)  # Distinct rows make the leaves pure.
    forest = RandomForestClassifier(10, random_state=0).fit(rows, Y)
    assert (forest.predict_proba(X)[:, 1] == threshold).any()
    risk = certify.model_risk(forest, X, Y, 0, threshold=threshold)
    assert np.array_equal(risk.safe, labels_at(forest, X, threshold) == Y)
    assert not certify.model_risk(forest, X, Y, 1, threshold=threshold).undecided.any()


@pytest.mark.parametrize("threshold", [0.03, 0.9])
def test_a_linear_model_matches_brute_force(threshold):
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, Y)
    risk = certify.model_risk(model, X, Y, 1, threshold=threshold)
    assert np.array_equal(risk.attacked, can_be_fooled(model, threshold))
    assert not risk.undecided.any()


def test_neighbours_need_more_votes_for_one_class_than_for_the_other():
    model = KNeighborsClassifier(5).fit(X + RNG.normal(0, 0.2, X.shape), Y)
    risk = certify.model_risk(model, X[:60], Y[:60], 1e-6, threshold=0.2)
    assert np.array_equal(risk.safe, (labels_at(model, X, 0.2) == Y)[:60])


@given(st.floats(1e-30, 1 - 1e-5))
def test_a_cut_is_safe_for_a_float32_sigmoid_and_close(threshold):
    cut = Cut.of(Sum([(1, logistic(Score(Member((), None)), ROUNDING_32))], -threshold))
    low, high = 1 / (1 + np.exp(-np.array([cut.low, cut.high], np.float32)))
    assert low < np.float32(threshold) <= high
    assert cut.high - cut.low < 1e-3 + 3 * ROUNDING_32 / (1 - threshold)


class Cautious(LogisticRegression):
    def predict(self, X):
        return labels_at(self, X, 0.1)


@pytest.mark.parametrize(
    ("model", "given", "stated", "words"),
    [
        (LogisticRegression(), 0.03, (0.03, "fraud"), "'fraud' from a probability of 0.03 up"),
        (LogisticRegression(), None, (0.5, "fraud"), "'fraud' above a probability of 0.5"),
        (LinearSVC(), None, (0, "fraud"), "'fraud' above a score of 0"),
        (
            FixedThresholdClassifier(LogisticRegression(), threshold=0.8, pos_label="fine"),
            None,
            (0.8, "fine"),
            "'fine' from a probability of 0.8 up",
        ),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.8), 0.1, (0.1, "fraud"), "of 0.1 up"),
        (Cautious(), None, (None, None), "within its own predict"),
    ],
)
def test_a_result_states_its_threshold(model, given, stated, words):
    risk = certify.model_risk(model.fit(X, Y), X[:20], Y[:20], 0, threshold=given)
    assert (risk.threshold, risk.positive_class) == stated
    assert words in str(risk)
    assert json.loads(risk.to_json())["threshold"] == stated[0]


def test_a_report_keeps_its_threshold(tmp_path):
    model = LogisticRegression().fit(X, Y)
    report = certify.audit(X, Y, 1, model=model, threshold=0.03, X_test=X + 0.25, y_test_clean=Y)
    assert report.model.train_error == np.mean(labels_at(model, X, 0.03) != Y)
    assert "'fraud' from a probability of 0.03 up" in " ".join(str(report).split())
    (tmp_path / "report.json").write_text(report.to_json())
    stored = certify.load_report(tmp_path / "report.json").model
    assert (stored.threshold, stored.positive_class) == (0.03, "fraud")


@pytest.mark.parametrize(
    ("model", "labels", "threshold", "message"),
    [
        (LogisticRegression(), X[:, 0] % 3, 0.5, "two classes, and this one has 3"),
        (LinearSVC(), Y, 0.5, "this model gives none"),
        *[(LogisticRegression(), Y, value, "above 0 and below 1") for value in (0, 1, 3)],
    ],
)
def test_a_threshold_that_cannot_apply_is_refused(model, labels, threshold, message):
    with pytest.raises(ValueError, match=message):
        certify.model_risk(model.fit(X, labels), X, labels, 1, threshold=threshold)
