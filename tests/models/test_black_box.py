import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import certify
from certify import Threat
from certify._models import driver
from certify._models.black_box import BlackBox
from tests.models.problems import moves_for, problem_for
from tests.models.tables import THREAT, blobs, encoded, people


class Scored(LogisticRegression):
    """A subclass gets no proof."""


def share_found(model, blind, X, y, threat):
    exact, found = certify.model_risk(model, X, y, threat), certify.model_risk(blind, X, y, threat)
    assert not exact.undecided.any()
    assert not found.safe.any()
    assert not (found.attacked & exact.safe).any()
    return np.sum(found.attacked & ~found.misclassified) / np.sum(exact.attacked & ~exact.misclassified)


@pytest.mark.parametrize("threat", [Threat(0.3), Threat(0.6, 2), Threat(0.8, 1, bounds=(-4, 7))])
@pytest.mark.parametrize("model", [LogisticRegression(), DecisionTreeClassifier(random_state=0)])
def test_it_finds_nearly_all_that_the_exact_searches_do(model, threat):
    model.fit(*blobs(200, 3, width=6))
    assert share_found(model, model.predict, *blobs(80, 3, width=6, seed=1), threat) >= 0.9


def test_scores_guide_it_where_there_are_many_columns():
    train, test = blobs(400, 2, width=40), blobs(40, 2, width=40, seed=1)
    assert share_found(LogisticRegression().fit(*train), Scored().fit(*train), *test, 0.2) >= 0.9


def test_in_a_table_it_changes_categories_and_keeps_to_the_budgets():
    frame, y = people(30, 3)
    model = encoded(LogisticRegression()).fit(frame, y)
    assert share_found(model, model.predict, frame, y, THREAT) == 1


def test_a_witness_gives_away_a_pocket_that_no_random_point_would_hit():
    X = np.random.default_rng(0).random((30, 12))
    risk = certify.model_risk(lambda rows: (rows == X[7]).all(axis=1), X, np.arange(30) == 7, 0.7)
    assert risk.attacked[np.abs(X - X[7]).max(axis=1) <= 0.7].all()
    assert 2 < risk.attacked.sum() < 25


def test_it_says_that_its_upper_end_is_everything():
    risk = certify.model_risk(lambda rows: rows[:, 0] > 0, [[-3], [0.5], [4]], [False, True, True], 1)
    assert (risk.attacked.tolist(), risk.upper_bound) == ([False, True, False], 1)
    assert "perhaps on all" in risk.sentence
    assert "proves no row safe" in str(risk)


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from(["l1", "l2", "linf"]))
def test_the_model_is_only_asked_about_rows_that_make_sense_and_each_example_holds(seed, norm):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.random((12, 3)), rng.integers(0, 3, (12, 3))])
    X[rng.random(12) < 0.3, 0] = np.nan
    budgets = [*rng.choice([0, 0.5, 2, np.inf], 3), np.inf, 0, 0]
    n_categories, may_blank = [0, 0, 0, 3, 3, 0], [budgets[0] == np.inf, *[False] * 5]
    moves = moves_for(6, 0.2, norm, budgets, 0, [1, 1, 1, 2, 2, 2], n_categories, may_blank)

    def predict(rows):
        assert np.isin(rows[:, 3:], [0, 1, 2]).all()
        assert not np.isnan(rows[:, 1:]).any()
        assert not ((rows[:, :3] < -1e-12) | (rows[:, :3] > 1 + 1e-12)).any()
        return np.nansum(rows * [3, -2, 2, 0.2, 1, -1], axis=1) > 1.5

    search = BlackBox(problem_for(None, X, predict(X), moves, predict))
    for effort in range(2):
        found = search.attempt(np.arange(12), effort, np.inf)
        assert moves.allows(X, found.examples).all()
        assert (predict(found.examples) != predict(X)).tolist() == found.found.tolist()


def test_the_result_does_not_depend_on_the_batches(monkeypatch):
    model, (X, y) = DecisionTreeClassifier(random_state=0).fit(*blobs(99, 3)), blobs(12, 3, seed=1)
    together = certify.model_risk(model.predict, X, y, 0.8).examples
    monkeypatch.setattr(driver, "_BATCH_CELLS", 15)
    monkeypatch.setattr(driver, "_FIRST_BATCH", 5)
    assert np.array_equal(certify.model_risk(model.predict, X, y, 0.8).examples, together)


def test_it_stops_at_the_deadline_and_when_nothing_can_move():
    X, calls = np.zeros((4, 2)), []

    def predict(rows):
        calls.append(len(rows))
        return np.zeros(len(rows), int)

    for radius, deadline in [(1, time.monotonic()), (0, np.inf)]:
        search = BlackBox(problem_for(None, X, [0] * 4, moves_for(2, radius), predict))
        calls.clear()
        assert search.attempt(np.arange(4), 9, deadline).spent.all() == (radius == 0)
        assert not calls
