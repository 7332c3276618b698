import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import certify
from tests.floor.strategies import is_contradicted, is_vulnerable, norms, radii, tables
from tests.oracle import distance_matrix, nearest_allowed


@given(tables(), radii, norms, st.booleans())
def test_the_count_is_that_of_brute_force(data, radius, norm, labelled):
    X, y, X_test, y_test = data
    y_test = y_test if labelled else None
    floor = certify.risk_floor(X, y, radius, X_test=X_test, y_test_clean=y_test, norm=norm, delta=0.1)
    expected = is_vulnerable(X, y, X_test, y_test, radius, norm)
    assert np.array_equal(floor.probe_distances <= radius, expected)
    assert np.array_equal(floor.witnesses >= 0, np.tile(expected[:, None], 1 if labelled else 2))
    assert np.array_equal(floor.left_out, np.flatnonzero(is_contradicted(X, y)))
    assert (floor.n_vulnerable, floor.estimate) == (expected.sum(), expected.mean())
    tail = binom.sf(floor.n_vulnerable - 1, len(X_test), floor.lower_bound)
    assert 0.1 - 1e-8 < tail <= 0.1 if expected.any() else floor.lower_bound == 0


@given(tables(), radii, norms, st.integers(0, 2**70))
def test_held_out_probes_meet_only_the_other_rows(data, radius, norm, seed):
    X, y, _, _ = data
    floor = certify.risk_floor(X, y, radius, norm=norm, rng=seed)
    anchors = np.setdiff1d(np.arange(len(X)), floor.probe_indices)
    assert floor.n_probes == len(floor.probe_indices) == len(X) // 5
    expected = is_vulnerable(X[anchors], y[anchors], X[floor.probe_indices], None, radius, norm)
    assert np.array_equal(floor.probe_distances <= radius, expected)
    assert np.array_equal(floor.left_out, anchors[is_contradicted(X[anchors], y[anchors])])
    assert np.isin(floor.witnesses[expected], np.setdiff1d(anchors, floor.left_out)).all()
    other_data = certify.risk_floor(np.zeros(len(X)), np.zeros(len(X)), radius, rng=seed)
    assert np.array_equal(other_data.probe_indices, floor.probe_indices)


@given(tables(), radii, norms, st.integers(0, 99))
def test_only_fitted_rows_are_anchors(data, radius, norm, seed):
    X, y, X_test, _ = data
    fitted = np.random.default_rng(seed).permutation(len(X)) > 4
    floor = certify.risk_floor(X, y, radius, X_test=X_test, fitted=fitted, norm=norm)
    expected = is_vulnerable(X[fitted], y[fitted], X_test, None, radius, norm)
    assert np.array_equal(floor.probe_distances <= radius, expected)
    assert fitted[floor.witnesses[expected]].all()
    assert (floor.n_unfitted, floor.n_anchors + floor.n_left_out) == (5, len(X) - 5)


@given(tables(), radii, radii, norms)
def test_the_floor_grows_with_the_radius_and_with_labels(data, radius, more, norm):
    X, y, X_test, y_test = data
    floor = certify.risk_floor(X, y, radius, X_test=X_test, norm=norm)
    assert floor.lower_bound <= certify.risk_floor(X, y, radius + more, X_test=X_test, norm=norm).lower_bound
    labelled = certify.risk_floor(X, y, radius, X_test=X_test, y_test_clean=y_test, norm=norm)
    assert floor.n_vulnerable <= labelled.n_vulnerable
    curve = certify.risk_curve(X, y, X_test=X_test, norm=norm)
    assert curve.at(radius) <= min(floor.lower_bound, curve.at(radius + more))
    assert (floor.lower_bound > 0) == (curve.at(radius) > 0) == (radius >= floor.positive_from)


@pytest.mark.parametrize("model", [KNeighborsClassifier(1), DecisionTreeClassifier(random_state=0)], ids=repr)
@given(tables(), radii, norms, st.booleans())
def test_each_vulnerable_probe_has_an_adversarial_example(model, data, radius, norm, labelled):
    X, y, X_test, y_test = data
    predictions = model.fit(X, y).predict(X)
    floor = certify.risk_floor(
        X, y, radius, X_test=X_test, y_test_clean=y_test if labelled else None, norm=norm
    )
    distances = distance_matrix(X_test, X, norm)
    fooled = [
        any(
            row >= 0 and distances[probe, row] <= radius and predictions[row] != y_test[probe] for row in rows
        )
        for probe, rows in enumerate(floor.witnesses)
    ]
    assert np.array_equal(fooled, floor.probe_distances <= radius)


@pytest.mark.parametrize(("scale", "spread"), [("range", np.ptp), ("std", np.std)])
def test_columns_are_scaled_by_the_anchors_alone(scale, spread):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3)) * [1, 1000, 0] + 7.1, rng.integers(2, size=200)
    probes = certify.risk_floor(X, y, 1).probe_indices
    X[probes[0]] = 1e6
    anchors = np.setdiff1d(np.arange(200), probes)
    floor = certify.risk_floor(X, y, 0.2, scale=scale)
    assert floor.divisors == pytest.approx([*spread(X[anchors, :2], axis=0), 1])
    scaled = X / floor.divisors
    expected = is_vulnerable(scaled[anchors], y[anchors], scaled[probes], None, 0.2, "linf")
    assert 0 < floor.n_vulnerable == expected.sum() < len(probes)
    assert "in units of its" in str(floor)


@given(tables(), norms, st.booleans())
def test_nearest_other_label_is_that_of_brute_force(data, norm, among_themselves):
    X, y, *query = data
    X_query, y_query = (X, y) if among_themselves else query
    found = certify.nearest_other_label(X, y, *([] if among_themselves else query), norm=norm)
    distances, indices = nearest_allowed(distance_matrix(X_query, X, norm), y_query[:, None] != y)
    assert np.array_equal(found.distances, distances)
    assert np.array_equal(found.indices, indices)
