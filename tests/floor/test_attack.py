from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.stats import binom
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import certify
from tests.floor.strategies import noisy_square, norms, radii, tables
from tests.oracle import distance_matrix

X, y, _ = noisy_square(400)
X_TEST, _, Y_TEST = noisy_square(100, seed=1)


@given(tables(), radii, norms, st.booleans(), st.sampled_from([2, None]))
def test_successes_are_those_of_brute_force_and_reach_the_floor(data, radius, norm, labelled, depth):
    X, y, X_test, y_test = data
    tree = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(X, y)
    options = {"X_test": X_test, "y_test_clean": y_test if labelled else None, "norm": norm}
    attack = certify.witness_attack(tree, X, y, radius, **options)
    expected = y_test if labelled else tree.predict(X_test)
    near = distance_matrix(X_test, X, norm) <= radius
    fooled = (near & (tree.predict(X) != expected[:, None])).any(axis=1) | (tree.predict(X_test) != expected)
    assert np.array_equal(attack.success, fooled)
    assert np.array_equal(tree.predict(attack.examples) != expected, fooled)
    assert (distance_matrix(X_test, attack.examples, norm).diagonal() <= radius).all()
    assert np.array_equal(
        attack.examples, np.where(attack.witnesses[:, None] < 0, X_test, X[attack.witnesses])
    )
    floor = certify.risk_floor(X, y, radius, fitted=attack.fitted, **options)
    assert floor.lower_bound <= attack.lower_bound <= attack.risk == fooled.mean()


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
    attack = certify.witness_attack(
        model, frame, names[y], 0.1, X_test=test_frame[["b", "a"]], y_test_clean=names[Y_TEST]
    )
    assert np.array_equal(
        model.predict(pd.DataFrame(attack.examples, columns=["a", "b"])) != names[Y_TEST], attack.success
    )
    assert 0 < attack.lower_bound < attack.risk < 1
    assert "true risk may be far higher" in str(attack)
    assert attack.plot(Figure().subplots()).lines[-1].get_ydata() == [attack.lower_bound]


@pytest.mark.parametrize(("count", "kind"), [(3, 1), (2.5, 7)])
def test_the_model_gets_each_frame_with_its_own_types(count, kind):
    frame = pd.DataFrame({"count": [1, 4], "kind": pd.Categorical([0, 1]), "flag": [True, False]})
    test_frame = pd.DataFrame({"count": [count], "kind": [float(kind)], "flag": [False]})
    batches = []
    model = SimpleNamespace(predict=lambda batch: batches.append(batch) or batch["count"] > 2)
    assert certify.witness_attack(model, frame, [False, True], 9, X_test=test_frame).witnesses == [0]
    assert batches[0].equals(frame)
    assert batches[1].to_numpy().tolist() == [[count, kind, False]]
    assert batches[1].equals(test_frame)


def test_the_model_gets_unscaled_rows_in_their_own_shape():
    model = SimpleNamespace(predict=lambda images: (images[:, 0, 0] > 500).astype(int))
    images, test_images = ((rows * [1000, 1]).reshape(-1, 2, 1) for rows in (X, X_TEST))
    attack = certify.witness_attack(model, images, y, 0.1, X_test=test_images, scale="range")
    assert attack.examples.shape == test_images.shape
    assert 0.1 < attack.risk <= np.mean(np.abs(X_TEST[:, 0] - 0.5) <= 0.1)


def test_the_limit_overclaims_no_more_often_than_delta():
    """A threshold at 1/2 on uniform inputs has risk 2 x radius."""
    model, line = SimpleNamespace(predict=lambda x: x > 0.5), np.array([0.5, np.nextafter(0.5, 1)])
    tests = np.random.default_rng(0).random((400, 300))
    bounds = [
        certify.witness_attack(model, line, [False, True], 0.2, X_test=t, delta=0.2).lower_bound
        for t in tests
    ]
    assert 40 <= np.sum(np.array(bounds) > 0.4) <= binom.ppf(0.999, 400, 0.2)


def test_a_random_model_gives_a_warning():
    rng = np.random.default_rng(0)
    model = SimpleNamespace(predict=lambda rows: rng.integers(2, size=len(rows)))
    with pytest.warns(UserWarning, match="labels the same input in different ways"):
        attack = certify.witness_attack(model, X, y, 1, X_test=X_TEST, y_test_clean=Y_TEST)
    assert attack.risk < 0.7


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
        certify.witness_attack(model, X, y, 0.1, X_test=X_TEST)
