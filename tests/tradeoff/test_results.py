import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from matplotlib.figure import Figure

import certify
from tests.floor.strategies import noisy_square
from tests.tradeoff.cases import least_errors, tiny_cases

X, y, _ = noisy_square(2000)
X_test, _, y_test = noisy_square(600, seed=1)


@pytest.fixture(scope="module")
def tradeoff():
    return certify.risk_tradeoff(X, y, 0.05, X_test=X_test, y_test_clean=y_test)


def test_the_steps_are_what_at_reads(tradeoff):
    errors, bounds = tradeoff.train_errors, tradeoff.lower_bounds
    assert errors[0] == bounds[-1] == 0
    assert (np.diff(errors) > 0).all() and (np.diff(bounds) <= 0).all()
    assert [tradeoff.at(error) for error in errors] == bounds.tolist()
    assert [tradeoff.at(error + 1 / len(X)) for error in errors[:-1]] == bounds[1:].tolist()
    assert (bounds <= tradeoff.upper_ends).all()
    assert tradeoff.at(1) == 0


def test_the_sentence_names_the_first_error_that_may_do(tradeoff):
    needed = tradeoff.error_needed(0.1)
    assert tradeoff.at(needed) < 0.1 <= tradeoff.at(needed - 1 / len(X))
    assert f"labels ({round(needed * len(X))} of 2,000)" in tradeoff.sentence
    assert "to get under 10% risk within l-infinity radius 0.05, a model must give up" in tradeoff.sentence


def test_a_share_that_floats_cannot_hold_keeps_its_last_row():
    assert certify.risk_floor(X[:100], y[:100], 0.1, train_error=0.29).n_errors == 29


def test_held_out_rows_do_not_shrink_the_errors_allowed():
    held_out = certify.risk_tradeoff(X, y, 0.05)
    rows = held_out.rows_to_give_up(0.05)
    assert len(rows) == 100
    assert not np.isin(rows, held_out.probe_indices).any()


@pytest.mark.parametrize(("labels", "radius"), [(y, 0), (0 * y, 0.05)])
def test_with_nothing_vulnerable_it_says_that_this_is_no_evidence(labels, radius):
    result = certify.risk_tradeoff(X, labels, radius)
    assert (result.lower_bounds.tolist(), len(result.rows_to_give_up(0.1))) == ([0], 0)
    assert "no evidence" in str(result)
    assert "no evidence" in str(certify.risk_floor(X, labels, radius, train_error=0.1))
    assert result.plot(Figure().subplots()).get_xlim()[1] > 0
    assert result.classifier(0.1).n_fooled == 0


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"train_error": 2}, ValueError, "train_error must be at least 0 and at most 1"),
        ({"train_error": "2%"}, TypeError, "train_error must be a number"),
        ({"train_error": 0.1, "fitted": y >= 0, "X_test": X_test}, ValueError, "one or the other"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        certify.risk_floor(X, y, 0.05, **options)


def test_results_plot_and_travel(tradeoff):
    lines = tradeoff.plot(Figure().subplots()).lines
    assert np.array_equal(lines[-1].get_ydata(), tradeoff.lower_bounds)
    floor = certify.risk_floor(X, y, 0.05, train_error=0.02)
    assert floor.plot(Figure().subplots()).lines[-1].get_ydata() == floor.lower_bound
    assert json.loads(tradeoff.to_json())["upper_ends"] == tradeoff.upper_ends.tolist()
    assert str(pickle.loads(pickle.dumps(tradeoff))) == str(tradeoff)


@settings(max_examples=25)
@given(tiny_cases())
def test_the_classifier_does_what_its_counts_say(case):
    X, y, radius, options = case
    options["norm"], k = "linf", min(len(X), least_errors(X, y) + 1)
    model = certify.risk_tradeoff(X, y, radius, **options).classifier(k / len(X), n_jobs=1)
    assert len(model.given_up) <= k
    assert np.isin(np.flatnonzero(model.predict(X) != y), model.given_up).all()

    steps = np.stack(np.meshgrid(*[np.arange(-2 * radius, 2 * radius + 1) / 2] * X.shape[1]), -1)
    points = options["X_test"][:, None] + steps.reshape(-1, X.shape[1])
    answers = model.predict(points.reshape(-1, X.shape[1])).reshape(points.shape[:2])
    n_broken = (answers != options.get("y_test_clean", answers[:, 0])[:, None]).any(axis=1).sum()
    assert model.n_fooled <= n_broken <= model.n_probes - model.n_steady


def test_the_classifier_never_sees_the_probes(tradeoff):
    model, other = tradeoff.classifier(0.12), certify.risk_tradeoff(X, y, 0.05, X_test=X_test[:50] / 2)
    assert np.array_equal(model.given_up, other.classifier(0.12).given_up)
    assert (
        tradeoff.at(0.12)
        <= model.upper_bound
        < 0.3
        < tradeoff.at(0.05)
        < tradeoff.classifier(0.05).upper_bound
    )


def test_the_classifier_takes_frames_and_tells_free_columns_apart():
    frame = pd.DataFrame({"a": X[:300, 0].round(1), "id": np.arange(300), "kind": ["u", "v"] * 150})
    labels = np.array(["no", "yes"])[y[:300]]
    threat = certify.Threat(budgets={"a": 0.1}, free=["id"])
    model = certify.risk_tradeoff(frame, labels, threat, X_test=frame[:40].assign(id=-1)).classifier(0)
    assert (model.predict(frame[["kind", "id", "a"]]) == labels).all()
    assert model.predict(frame[:1].assign(kind="new")) in labels
