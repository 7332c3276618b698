import json
from datetime import datetime

import numpy as np
import pandas
import polars
import pyarrow
import pytest
from lightgbm import LGBMClassifier
from scipy.stats import binom, binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import certify
from certify import Threat
from certify._core.wording import percent_down, percent_up
from certify._models import driver
from certify._models.problem import SearchResult
from certify._models.timing import deadline_after
from tests.models.problems import moves_for, problem_for
from tests.models.tables import THREAT, encoded, people, reads_polars

STUMP = DecisionTreeClassifier().fit([[0.25], [0.75]], ["low", "high"])


def uniform_rows(n_rows, seed=0):
    """At radius r, the stump's true risk on these is 2 r."""
    X = np.random.default_rng(seed).random((n_rows, 1))
    return X, np.where(X[:, 0] > 0.5, "high", "low")


def test_the_ends_are_clopper_pearson_limits_at_half_of_delta():
    X, y = uniform_rows(300)
    risk = certify.model_risk(STUMP, X, y, 0.1, delta=0.1)
    assert risk.attacked.tolist() == (~risk.safe).tolist() == (np.abs(X[:, 0] - 0.5) < 0.1).tolist()
    interval = binomtest(int(risk.attacked.sum()), 300).proportion_ci(0.9)
    assert (risk.lower_bound, risk.upper_bound) == pytest.approx(interval)
    assert f"at least {percent_down(interval.low)} and at most {percent_up(interval.high)}" in risk.sentence


@pytest.mark.parametrize("copies", [1, 6])
def test_the_sentence_seldom_overclaims(copies):
    n_runs, too_high, too_low = 120, 0, 0
    for seed in range(n_runs):
        X, y = (np.repeat(part, copies, axis=0) for part in uniform_rows(150, seed))
        groups = np.repeat(np.arange(150), copies) if copies > 1 else None
        words = certify.model_risk(STUMP, X, y, 0.15, groups=groups, delta=0.2, n_jobs=1).sentence.split()
        least, most = (float(words[words.index(end) + 1].rstrip("%")) for end in ("least", "most"))
        too_high, too_low = too_high + (least > 30), too_low + (most < 30)
    assert 0 < too_high <= binom.ppf(0.99, n_runs, 0.1)
    assert 0 < too_low <= binom.ppf(0.99, n_runs, 0.1)


def test_with_no_time_both_ends_still_hold():
    X, y = uniform_rows(50)
    y[0] = "low" if y[0] == "high" else "high"
    risk = certify.model_risk(STUMP, X, y, 0.1, time_limit=0)
    assert (risk.attacked.sum(), risk.safe.sum(), risk.upper_bound) == (1, 0, 1)
    assert "time_limit" in str(risk)


def test_a_box_and_a_scale_narrow_the_attack():
    X, y = np.array([[0.0], [0.4]]), ["low", "low"]
    assert certify.model_risk(STUMP, X, y, Threat(1, bounds=(0, 0.5))).safe.all()
    assert certify.model_risk(STUMP, X, y, Threat(1, scale="range")).attacked.tolist() == [False, True]


def test_the_test_rows_may_lack_a_class_or_have_one_more():
    assert certify.model_risk(STUMP, [[0.1], [0.45]], ["low", "low"], 0.1).attacked.tolist() == [False, True]
    assert certify.model_risk(STUMP, [[0.1], [0.2]], ["low", "rare"], 0.1).attacked.tolist() == [False, True]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda X: X[:, 0], {}, "labels"),
        (DecisionTreeClassifier().fit([[0], [1]], [0, 1]), {}, "labels"),
        (DecisionTreeClassifier(), {}, "not fitted"),
        (42, {}, "predict"),
        (STUMP, {"time_limit": -1}, "time_limit"),
        (STUMP, {"norm": "cosine"}, "cosine"),
    ],
)
def test_bad_input_is_named(model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        certify.model_risk(model, *uniform_rows(9), 0.1, **options)


@pytest.mark.parametrize("frame_of", [pandas.DataFrame, polars.DataFrame, pyarrow.table])
def test_a_function_is_attacked_on_any_frame_with_dates_and_text(frame_of):
    days = [datetime(2020, 1, day) for day in (1, 2, 3)]
    frame = frame_of({"x": [0.1, 0.45, 0.9], "day": days, "job": ["a", None, "b"]})
    risk = certify.model_risk(
        lambda rows: np.asarray(rows["x"]) > 0.5,
        frame,
        [False, False, True],
        certify.Threat(budgets={"x": 0.1}),
    )
    assert risk.attacked.tolist() == [False, True, False]


@pytest.mark.parametrize("converted", [pytest.param(polars.from_pandas, marks=reads_polars), pyarrow.table])
@pytest.mark.parametrize("model", [encoded(LogisticRegression()), LGBMClassifier(n_estimators=5, verbose=-1)])
def test_a_model_trained_on_pandas_has_the_same_risk_on_other_frames(model, converted):
    frame, y = people(200, 2)
    frame = frame.astype({"town": "category", "job": "category"})
    expected, risk = (
        certify.model_risk(model.fit(frame, y), rows, y, THREAT) for rows in (frame, converted(frame))
    )
    assert risk.attacked.tolist() == expected.attacked.tolist() == (~risk.safe).tolist()


def test_a_result_is_plotted_and_stored():
    risk = certify.model_risk(STUMP, *uniform_rows(40), 0.1)
    assert sum(bar.get_width() for bar in risk.plot().patches[:4]) == pytest.approx(1)
    assert json.loads(risk.to_json())["safe"] == risk.safe.tolist()


class Scripted:
    """Offers each row the same example, and notes what it was asked."""

    method, rounds = "a script", 3

    def __init__(self, example):
        self.example, self.calls = example, []

    def attempt(self, indices, effort, deadline):
        self.calls += [effort] * len(indices)
        no = np.zeros(len(indices), bool)
        return SearchResult(examples=np.full((len(indices), 1), self.example), found=~no, safe=no, spent=no)


def test_a_model_that_is_slow_to_ask_is_not_asked_row_by_row():
    X, y = uniform_rows(3000)
    problem = problem_for(STUMP, X, y, moves_for(1, 0.1), lambda rows: asked.append(1) or STUMP.predict(rows))
    asked = []
    assert driver.decide(problem, deadline_after(None))[0].attacked.sum() > 500
    assert len(asked) < 10


def test_the_driver_takes_only_allowed_examples_that_fool_the_model_and_is_fair(monkeypatch):
    X, y = uniform_rows(500)
    monkeypatch.setattr(driver, "KINDS", [lambda problem: search])
    monkeypatch.setattr(driver, "FALLBACKS", [])
    search, problem = Scripted(0.55), problem_for(STUMP, X, y, moves_for(1, 0.1))
    attacked = driver.decide(problem, deadline_after(None))[0].attacked
    assert attacked.tolist() == ((X[:, 0] > 0.45) & (X[:, 0] < 0.5)).tolist()
    assert search.calls == [0] * 500 + [1] * (~attacked).sum() + [2] * (~attacked).sum()
    driver.decide(problem, deadline_after(600))
    assert max(search.calls) > search.rounds


@pytest.mark.parametrize("as_function", [False, True])
def test_classes_in_another_order_than_the_labels_are_pointed_out(as_function):
    X = np.random.default_rng(0).random((300, 1))
    y = (3 * X[:, 0]).astype(int)
    right, swapped = (DecisionTreeClassifier().fit(X, labels) for labels in (y, np.array([0, 2, 1])[y]))
    certify.model_risk(right.predict if as_function else right, X, y, 0)
    with pytest.warns(certify.DataWarning, match="classes in another order"):
        certify.model_risk(swapped.predict if as_function else swapped, X, y, 0)
