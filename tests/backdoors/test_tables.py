"""The backdoor calls on mixed tables, under every part of a threat."""

import json
import pickle
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import certify
from certify import PrunedNearestNeighbor, RobustLinearClassifier, Threat

THREAT = Threat(budgets={"age": 2, "seen": 3}, free=["town"], ignore=["note"])
DAY = pd.Timedelta(days=1)


def people(n_rows, rng=0):
    """The label is being old or, where the age is missing, being a cook."""
    rng = np.random.default_rng(rng)
    is_old, job = rng.random(n_rows) < 0.5, rng.choice(["cook", "nurse"], n_rows)
    age = np.where(is_old, 60.0, 20.0) + rng.integers(0, 10, n_rows)
    age[(rng.random(n_rows) < 0.2) & (is_old == (job == "cook"))] = np.nan
    label = np.where(is_old, "yes", "no")
    seen = pd.Timestamp("2020-01-01") + DAY * rng.integers(0, 100, n_rows)
    town, note = rng.choice(["a", "b", "c"], n_rows), is_old * 100.0
    return pd.DataFrame({"label": label, "age": age, "job": job, "seen": seen, "town": town, "note": note})


def broken(model, table, radius, norm, box=(-np.inf, np.inf)):
    """By trying the corners of the ball, or of a circle's polygon, with each town."""
    turns = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    moves = {
        "linf": product((-1, 0, 1), repeat=2),
        "l1": [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)],
        "l2": zip(0.999 * np.cos(turns), 0.999 * np.sin(turns), strict=True),
    }[norm]
    attacks = [
        table.assign(
            age=(table.age + 2 * radius * older).clip(*box),
            seen=table.seen + (DAY * 3 * radius * later).round("s"),
            town=town,
        )
        for (older, later), town in product(moves, "abz")
    ]
    return (model.predict(pd.concat(attacks)).reshape(len(attacks), -1) != table.label.to_numpy()).any(axis=0)


@settings(max_examples=16)
@given(
    st.integers(0, 2**32),
    st.sampled_from([RobustLinearClassifier(max_iter=40), PrunedNearestNeighbor()]),
    st.sampled_from(["linf", "l1", "l2"]),
    st.sampled_from([1, 7.75, 9.25]),
    st.booleans(),
)
def test_no_move_breaks_a_row_that_is_proved_robust(seed, learner, norm, radius, boxed):
    box = (20, 69) if boxed else (-np.inf, np.inf)
    threat = replace(THREAT, radius=radius, norm=norm, bounds={"age": box} if boxed else None)
    model, table = learner.set_params(radius=threat).fit(people(60, seed), "label"), people(60, seed + 1)
    loss, truth = model.robust_loss(table), broken(model, table, radius, norm, box)
    assert not np.any(truth & ~loss.failed)
    if isinstance(model, RobustLinearClassifier) and norm == "linf":
        assert loss.bound == "exact" and np.array_equal(loss.failed, truth)


@pytest.mark.parametrize(("bounds", "n_failed"), [(None, 1), ((0, 1), 0)])
def test_a_box_keeps_the_attack_from_the_boundary(bounds, n_failed):
    model = RobustLinearClassifier(Threat(0.5, bounds=bounds))
    model.coef_, model.intercept_, model.classes_ = np.array([[1.0]]), np.array([0.25]), np.arange(2)
    loss = model.robust_loss([[0.0], [1.0]], [1, 1])
    assert (len(loss.rows), loss.bound) == (n_failed, "exact")


@pytest.mark.parametrize(("norm", "fall"), [("linf", 1.25), ("l1", 1), ("l2", 0.25 + np.sqrt(15) / 4)])
def test_the_loss_is_exact_where_a_box_cuts_the_ball(norm, fall):
    """The first column can go down by a quarter of the radius. The lead is the sum of both columns."""
    model = RobustLinearClassifier(Threat(1, norm, bounds=([0, None], None)))
    model.coef_, model.intercept_, model.classes_ = np.ones((1, 2)), np.zeros(1), np.arange(2)
    loss = model.robust_loss([[0.25, fall - 0.25 + change] for change in (-1e-6, 1e-6)], [1, 1])
    assert (loss.failed.tolist(), loss.bound) == ([True, False], "exact")


@pytest.mark.parametrize("learner", [RobustLinearClassifier, PrunedNearestNeighbor])
def test_a_scale_is_the_same_as_budgets_of_the_training_rows_spread(learner):
    rng = np.random.default_rng(0)
    X, queries = rng.uniform(size=(2, 80, 2)) * [1, 1000]
    scaled, budgeted = (
        learner(threat).fit(X, X[:, 1] > 500).robust_loss(queries / 2 + [0, 200], queries[:, 1] > 600)
        for threat in (Threat(0.05, scale="range"), Threat(0.05, budgets=dict(enumerate(np.ptp(X, axis=0)))))
    )
    assert np.array_equal(scaled.failed, budgeted.failed) and 0.1 < scaled.value < 0.9


@pytest.mark.parametrize("learner", [RobustLinearClassifier, PrunedNearestNeighbor])
def test_no_turn_or_stretch_breaks_a_row_that_is_robust_under_the_cosine(learner):
    def rows(angles, lengths):
        return np.column_stack([np.cos(angles), np.sin(angles)]) * np.c_[lengths]

    rng = np.random.default_rng(0)
    angles, new = rng.uniform(-np.pi, np.pi, (2, 200))
    model = learner(1 - np.cos(0.2), "cosine").fit(rows(angles, rng.uniform(0.1, 9, 200)), angles > 0)
    failed = model.robust_loss(rows(new, np.ones(200)), new > 0).failed
    attacks = (rows(new + turn, np.full(200, size)) for turn, size in product((-0.2, 0, 0.2), (0.01, 50)))
    truth = np.any([model.predict(attack) != (new > 0) for attack in attacks], axis=0)
    assert not np.any(truth & ~failed) and 0.05 < truth.mean() <= failed.mean() < truth.mean() + 0.03


@pytest.mark.parametrize("form", [pd.DataFrame, lambda table: pl.DataFrame(table.to_dict("list"))])
def test_a_table_is_screened_under_the_learners_threat(form):
    result = certify.screen(form(people(400)), "label", max_loss=0.1, learner=RobustLinearClassifier(THREAT))
    assert (result.verdict, result.loss, result.threat.free) == ("accept", 0, ("town",))
    new, model = people(50, rng=1), pickle.loads(pickle.dumps(result.model))
    assert model.feature_names_in_.tolist() == ["age", "job", "seen", "town"]
    assert np.array_equal(model.predict(new[new.columns[::-1]].assign(note=0.0)), new.label)
    record = json.loads(result.to_json())
    assert "trigger_within_reach" in record["assumptions"] and record["held_out"]["n_rows"] == 80


def test_positions_count_among_all_columns():
    X = np.column_stack([np.arange(400.0), np.arange(400) % 2 * 10])
    frame = pd.DataFrame(X, columns=["id", "size"]).assign(label=X[:, 1])[["label", "id", "size"]]
    for rows, y, first in [(X, X[:, 1], 0), (frame, "label", 1)]:
        learner = RobustLinearClassifier(Threat(budgets={first + 1: 4}, ignore=[first]))
        assert certify.screen(rows, y, max_loss=0.1, learner=learner).verdict == "accept"


def test_a_dataset_brings_its_names_and_its_test_rows():
    X = np.column_stack([np.arange(100) % 2 * 10.0, np.arange(100) % 7])
    data = certify.Dataset(X[:20], X[:20, 0], columns=("a", "b"), X_test=X[20:], y_test_clean=X[20:, 0])
    learner = RobustLinearClassifier(Threat(budgets={"a": 4}, free="b"))
    assert certify.screen(data, max_loss=0.1, learner=learner).held_out.n_rows == 80
    assert certify.screen(replace(data, y_test_clean=None), max_loss=0.1, learner=learner).held_out is None
    assert certify.margin_test(data, margin=6).verdict == "reject"
    assert certify.memorization_capacity(data).n_held_out == 80


@pytest.mark.parametrize(("learner", "drops_originals"), [(RobustLinearClassifier(THREAT), 0), (None, 1)])
def test_poison_in_a_free_column_is_filtered(learner, drops_originals):
    clean = people(300)
    originals = np.flatnonzero((clean.label == "no") & clean.age.notna())[:15]
    table = pd.concat([clean, clean.iloc[originals].assign(town="z", label="yes")])
    result = certify.filter_backdoors(table, "label", learner=learner, threat=THREAT)
    assert not result.keep[300:].any() and np.mean(~result.keep[originals]) == drops_originals
    assert drops_originals or result.keep[:300].all()
    assert certify.screen(table, "label", THREAT, max_loss=0.04).evidence == "proved"


def test_a_group_stays_in_one_half():
    class Spy(RobustLinearClassifier):
        def fit(self, X, y):
            self.seen_ = X["size"]
            assert list(X) == ["size"]

        def predict(self, X):
            return ~np.isin(X["size"], self.seen_)

    table = pd.DataFrame({"size": np.arange(40) % 10, "who": np.arange(40) % 10, "label": True})
    assert certify.filter_backdoors(table, "label", learner=Spy(), groups="who").keep.all()


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (
            lambda table: certify.screen(
                table, None, THREAT, max_loss=0.1, learner=RobustLinearClassifier(1)
            ),
            "learner has budgets=None",
        ),
        (lambda table: certify.filter_backdoors(table, threat=THREAT, max_loss=0.1), "needs a learner"),
        (lambda table: certify.margin_test(table, margin=1), "column 'age' has missing cells"),
        (lambda table: certify.memorization_capacity(table), "numbers only, and the column 'label'"),
        (
            lambda table: RobustLinearClassifier().fit(np.ones((5010, 2)), np.arange(5010) // 10),
            "at most 500",
        ),
    ],
)
def test_what_cannot_be_honoured_is_named(call, reason):
    with pytest.raises(ValueError, match=reason):
        call(people(50))
