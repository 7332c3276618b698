import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier

import certify
from certify import Threat
from certify._models import driver
from certify._models.neighbours import NeighbourBounds, TrainingSet
from tests.models.problems import moves_for, problem_for
from tests.models.tables import THREAT, blobs, encoded, every_state, people

GRID = np.array(list(itertools.product(np.linspace(-1, 1, 9), repeat=2)))


@settings(max_examples=80)
@given(st.integers(0, 2**32))
def test_no_point_of_a_grid_breaks_a_row_that_is_proved_safe(seed):
    rng = np.random.default_rng(seed)
    model = KNeighborsClassifier(
        int(rng.integers(1, 6)),
        weights=str(rng.choice(["uniform", "distance"])),
        metric=str(rng.choice(["euclidean", "manhattan", "chebyshev"])),
        algorithm=str(rng.choice(["brute", "kd_tree"])),
    )
    train = rng.integers(0, 12, (24, 2)).astype(float)  # Whole numbers make ties.
    model.fit(train, np.where(rng.random(24) < 0.15, 2, train[:, 0] > 5))
    X, norm = rng.integers(0, 23, (12, 2)) / 2, str(rng.choice(["l1", "l2", "linf"]))
    moves = moves_for(2, rng.choice([0.25, 0.5, 1, 2]), norm, rng.choice([0, 0.5, 1, 1], 2), low=0, high=11)
    y, rows = model.predict(X), np.repeat(X, len(GRID), axis=0)
    problem = problem_for(model, X, y, moves)
    training, own = TrainingSet(problem), problem.outputs_of_labels(model.classes_)
    safe = NeighbourBounds(training).prove(X, own, training.nearest(X, 16), 16, np.inf)
    points = moves.pulled_in(rows, rows + np.tile(GRID, (len(X), 1)) * moves.radius * moves.budgets)
    assert (model.predict(points).reshape(len(X), -1) == y[:, None])[safe].all()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("k", [1, 3])
def test_on_a_line_the_bounds_are_exact(metric, k):
    model = KNeighborsClassifier(k, metric=metric).fit([[0], [1], [2], [8], [9], [10]], list("aaabbb"))
    risk = certify.model_risk(model, [[2], [3.9], [4.1], [5.9], [6.1]], list("aaabb"), 1)
    assert risk.safe.tolist() == (~risk.attacked).tolist() == [True, True, False, False, True]


@pytest.mark.parametrize(("norm", "radius"), [("inf", 0.2), (2, 0.3), (1, 0.3)])
@pytest.mark.parametrize("k", [1, 5])
def test_few_rows_are_left_open(k, norm, radius):
    model, (X, y) = KNeighborsClassifier(k).fit(*blobs(150, 3)), blobs(60, 3, seed=1)
    risk = certify.model_risk(model, X, y, radius, norm=norm)
    assert risk.attacked.sum() > risk.misclassified.sum()
    assert risk.undecided.sum() <= 3


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_pipeline_with_budgets_blanks_and_a_free_category(metric, monkeypatch):
    if metric == "euclidean":  # The steps are Euclidean ones, so under another metric the fallback helps.
        monkeypatch.setattr(driver, "FALLBACKS", [])
    frame, y = people(100, 2)
    model = encoded(KNeighborsClassifier(3, metric=metric)).fit(frame, y)
    risk = certify.model_risk(model, frame[:30], y[:30], THREAT)
    broken = np.any([model.predict(state) != y[:30] for state in every_state(frame[:30])], axis=0)
    assert risk.safe.any()
    assert not risk.safe[broken].any()
    assert risk.attacked.sum() >= 0.8 * broken.sum()


def test_rows_far_from_the_origin_are_not_proved_by_distances_that_the_model_rounds_away():
    train = 1e9 + np.array([[0.0], [3.0]])
    model = KNeighborsClassifier(1, algorithm="brute").fit(train, [0, 1])
    assert model.predict(train).tolist() != [0, 1]
    assert not certify.model_risk(model, train, [0, 1], 0.1).safe.any()


@pytest.mark.parametrize(
    ("options", "threat", "reason"),
    [
        ({"metric": "cosine"}, 0.01, "cosine"),
        ({"p": 3}, 0.01, "minkowski"),
        ({"metric_params": {"w": np.array([1.0, 9, 1])}}, 0.01, "minkowski"),
        ({"weights": np.exp}, 0.01, "function"),
        ({}, Threat(0.01, free=[2]), "free number"),
    ],
)
def test_what_stands_in_the_way_is_named(options, threat, reason):
    X, y = blobs(20, 2)
    risk = certify.model_risk(KNeighborsClassifier(**options).fit(X, y), X, y, threat, time_limit=0.1)
    assert not risk.safe.any()
    assert reason in risk.obstacle
