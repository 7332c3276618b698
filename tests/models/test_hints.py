"""Training rows as attacks. The searches are turned off, except where a test says otherwise."""

import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.core import event
from scipy import sparse
from scipy.stats import binom
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import certify
from certify import Dataset, Threat
from certify._bounds import BallSearch
from certify._models import driver
from tests.floor.strategies import noisy_square, norms, radii, tables
from tests.oracle import distance_matrix

X, y, _ = noisy_square(400)
X_TEST, _, Y_TEST = noisy_square(100, seed=1)


def hints_alone(*arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "KINDS", [])
        patch.setattr(driver, "FALLBACKS", [])
        return certify.model_risk(*arguments, **options)


@pytest.mark.filterwarnings("ignore:The model fits the labels far better")
@given(tables(), radii, norms, st.booleans(), st.sampled_from([2, None]))
def test_successes_are_those_of_brute_force_and_reach_the_floor(data, radius, norm, labelled, depth):
    X, y, X_test, y_test = data
    tree = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(X, y)
    data = Dataset(X, y, X_test=X_test, y_test_clean=y_test if labelled else None)
    risk = hints_alone(tree, data, radius=radius, norm=norm, delta=0.1)
    expected = y_test if labelled else tree.predict(X_test)
    near = distance_matrix(X_test, X, norm) <= radius
    fooled = (near & (tree.predict(X) != expected[:, None])).any(axis=1) | (tree.predict(X_test) != expected)
    assert np.array_equal(risk.attacked, fooled)
    assert np.array_equal(tree.predict(risk.examples) != expected, fooled)
    assert (distance_matrix(X_test, risk.examples, norm).diagonal() <= radius).all()
    is_moved = fooled & ~risk.misclassified
    assert np.array_equal(risk.examples[~is_moved], X_test[~is_moved])
    assert (risk.examples[is_moved, None] == X).all(axis=2).any(axis=1).all()
    floor = certify.risk_floor(data, radius=radius, norm=norm, fitted=tree.predict(X) == y)
    assert floor.lower_bound <= risk.lower_bound <= fooled.mean()


def test_under_the_cosine_the_training_rows_attack():
    tree = DecisionTreeClassifier(random_state=0).fit(X, y)
    risk = certify.model_risk(tree, X_TEST, Y_TEST, 1e-5, norm="cosine", X_train=X)
    near = distance_matrix(X_TEST, X, "cosine") <= 1e-5
    fooled = (near & (y != Y_TEST[:, None])).any(axis=1) | (tree.predict(X_TEST) != Y_TEST)
    assert np.array_equal(risk.attacked, fooled)
    assert np.array_equal(tree.predict(risk.examples) != Y_TEST, fooled)
    assert risk.misclassified.sum() < fooled.sum() < 100
    assert (risk.upper_bound, risk.safe.any()) == (1, False)
    assert "perhaps on all" in str(risk) and "no search under the cosine" in str(risk)


def test_under_the_cosine_wide_sparse_rows_stay_sparse():
    train, test = (sparse.hstack([rows, sparse.csr_array((len(rows), 10**5))], "csr") for rows in (X, X_TEST))

    def model(rows):
        return (rows[:, [0]].toarray()[:, 0] > 0.5).astype(int)

    risk = certify.model_risk(model, test, Y_TEST, 1e-4, norm="cosine", X_train=train)
    assert sparse.issparse(risk.examples) and risk.attacked.any()
    assert np.array_equal(model(risk.examples) != Y_TEST, risk.attacked)


def test_hints_find_the_islands_that_a_search_misses():
    """The model differs from the truth only on its mislabelled training rows themselves."""
    islands = X[y != (X[:, 0] > 0.5)]

    def model(rows):
        return ((rows[:, 0] > 0.5) ^ np.isin(rows[:, 1], islands[:, 1])).astype(int)

    alone, hinted = (certify.model_risk(model, X_TEST, Y_TEST, 0.05, X_train=rows) for rows in (None, X))
    assert (alone.attacked <= hinted.attacked).all() and alone.attacked.sum() + 10 < hinted.attacked.sum()
    assert np.array_equal(model(hinted.examples) != Y_TEST, hinted.attacked)
    assert np.array_equal(hinted.examples[alone.attacked], alone.examples[alone.attacked])


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(5, random_state=0),
        HistGradientBoostingClassifier(max_iter=5),
        KNeighborsClassifier(3),
    ],
    ids=["forest", "boosting", "neighbours"],
)
def test_models_fitted_on_frames_with_named_classes(model):
    frame, test_frame = (pd.DataFrame(rows, columns=["a", "b"]) for rows in (X, X_TEST))
    names = np.array(["left", "right"])
    model.fit(frame, names[y])
    risk = hints_alone(model, test_frame[["b", "a"]], names[Y_TEST], 0.1, X_train=frame.assign(y=y))
    assert np.array_equal(model.predict(risk.examples[["a", "b"]]) != names[Y_TEST], risk.attacked)
    assert risk.misclassified.sum() < risk.attacked.sum()
    assert 0 < risk.lower_bound < risk.attacked.mean() < 1


@pytest.mark.parametrize(("count", "kind"), [(3, 1), (2.5, 7)])
def test_the_model_gets_each_frame_with_its_own_types(count, kind):
    frame = pd.DataFrame({"count": [1, 4], "kind": pd.Categorical([0, 1]), "flag": [True, False]})
    test_frame = pd.DataFrame({"count": [count], "kind": [float(kind)], "flag": [False]})
    batches = []
    model = SimpleNamespace(predict=lambda batch: batches.append(batch) or batch["count"] > 2)
    risk = hints_alone(model, Dataset(frame, np.array([False, True]), X_test=test_frame), radius=9)
    assert risk.examples.to_numpy().tolist() == [[1, 0, True]]
    assert batches[0].equals(test_frame)
    assert batches[1].equals(frame)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_free_category_may_be_one_that_only_the_training_rows_have(dtype):
    train = pd.DataFrame({"size": [1.0, 5.0, 9.0], "job": ["cook", "actor", "actor"], "town": list("aab")})
    test = pd.DataFrame({"size": [5.5, 9.0, 1.0], "job": ["cook"] * 3, "town": list("aaa")})
    train, test = (rows.astype({"job": dtype}) for rows in (train, test))
    threat = Threat(budgets={"size": 1}, free=["job"])
    risk = hints_alone(lambda rows: rows["job"] == "actor", test, [False] * 3, threat, X_train=train)
    assert risk.attacked.tolist() == [True, False, False]
    assert risk.examples.iloc[0].tolist() == [5.5, "actor", "a"]
    assert risk.columns_used == {"job": 1}


def test_training_rows_outside_the_bounds_are_no_attacks():
    for bounds, attacked in [(None, True), ((0, 1), False)]:
        threat = Threat(0.5, bounds=bounds)
        risk = hints_alone(lambda rows: rows[:, 0] > 1, [[0.9]], [False], threat, X_train=[[1.2], [0.8]])
        assert risk.attacked.tolist() == [attacked]


def test_the_model_gets_unscaled_rows_in_their_own_shape():
    model = SimpleNamespace(predict=lambda images: (images[:, 0, 0] > 500).astype(int))
    images, test_images = ((rows * [1000, 1]).reshape(-1, 2, 1) for rows in (X, X_TEST))
    risk = hints_alone(model, Dataset(images, y, X_test=test_images), radius=Threat(0.1, scale="range"))
    assert risk.examples.shape == test_images.shape
    assert 0.1 < risk.attacked.mean() <= np.mean(np.abs(X_TEST[:, 0] - 0.5) <= 0.1)


def test_the_limit_overclaims_no_more_often_than_delta():
    """A threshold at 1/2 on uniform inputs has risk 2 x radius. The lower end takes half of delta."""
    model, line = SimpleNamespace(predict=lambda x: x > 0.5), np.array([0.5, np.nextafter(0.5, 1)])
    tests = np.random.default_rng(0).random((400, 300))
    bounds = [hints_alone(model, t, t > 0.5, 0.2, X_train=line, delta=0.4).lower_bound for t in tests]
    assert 40 <= np.sum(np.array(bounds) > 0.4) <= binom.ppf(0.999, 400, 0.2)


def test_a_random_model_gives_a_warning():
    rng = np.random.default_rng(0)
    model = SimpleNamespace(predict=lambda rows: rng.integers(2, size=len(rows)))
    with pytest.warns(UserWarning, match="labels the same input in different ways"):
        risk = hints_alone(model, X_TEST, Y_TEST, 1, X_train=X)
    assert risk.attacked.mean() < 0.85


@pytest.mark.parametrize("norm", ["inf", "cosine"])
def test_the_time_limit_covers_the_training_rows(norm, monkeypatch):
    """One pass over them would take four times the limit."""
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def model(rows):
        clock[0] += 0.2 * len(rows)
        return (rows[:, 0] > 0.5).astype(int)

    risk = certify.model_risk(model, X_TEST[:20], Y_TEST[:20], 0.01, norm=norm, X_train=X, time_limit=20)
    assert clock[0] <= 22 and risk.out_of_time


def test_compiling_the_scan_does_not_use_up_the_time_limit(monkeypatch):
    clock, nearest = [0.0], BallSearch.nearest
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(event, "timer", lambda: clock[0])

    def compiled_first(*arguments):
        with event.trigger_event("numba:compile"):
            clock[0] += 30
        return nearest(*arguments)

    monkeypatch.setattr(BallSearch, "nearest", compiled_first)
    tree = DecisionTreeClassifier(random_state=0).fit(X, y)
    assert not certify.model_risk(tree, X_TEST, Y_TEST, 0.01, X_train=X, time_limit=5).undecided.any()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (object(), "model must have a predict method"),
        (SimpleNamespace(predict=lambda rows: rows[:, 0]), "not labels of y"),
        (SimpleNamespace(predict=lambda rows: rows), "model.predict must hold one label per row"),
    ],
)
def test_a_model_that_gives_no_labels_is_refused(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        certify.model_risk(model, X_TEST, Y_TEST, 0.1, X_train=X)
