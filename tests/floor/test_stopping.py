"""The floor searches no further than its radius, and finds the other distances when they are read."""

import gc
import json
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import certify
from certify._bounds import balls
from tests.floor.strategies import norms, radii, tables

X = np.random.default_rng(0).random((4000, 2))
Y = certify.corrupt.uniform_noise(X[:, 0] > 0.5, 0.1)


@pytest.fixture
def scans(monkeypatch):
    """For each search of the floor, its number of probes and its median limit on the distance."""
    seen, search = [], balls.nearest_rows

    def recorded(rows, codes, probes, *others):
        seen.append((len(probes), np.median(others[-1])))
        return search(rows, codes, probes, *others)

    monkeypatch.setattr(balls, "nearest_rows", recorded)
    return seen


def check_same(X, y, radius, **options):
    floor, curve = certify.risk_floor(X, y, radius, **options), certify.risk_curve(X, y, **options)
    assert floor.positive_from == curve.positive_from
    assert_array_equal(floor.probe_distances, curve.probe_distances)
    assert_array_equal(
        floor.witnesses, np.where(curve.probe_distances[:, None] <= radius, curve.witnesses, -1)
    )


@given(tables(), radii, norms, st.booleans())
def test_the_distances_are_those_of_a_full_scan(data, radius, norm, labelled):
    X, y, X_test, y_test = data
    options = {"X_test": X_test, "y_test_clean": y_test if labelled else None, "norm": norm}
    check_same(X, y, radius, **options)


@pytest.mark.parametrize("on_dask", [False, True])
def test_with_many_probes_and_blocks(on_dask):
    rows = pytest.importorskip("dask.array").from_array(X, (1500, 2)) if on_dask else X
    check_same(rows, Y, 0.02, memory_limit=10**6, X_test=np.random.default_rng(2).random((3000, 2)))


def test_only_the_first_read_scans_again_and_only_for_the_open_probes(scans, tmp_path):
    floor = certify.risk_floor(X, Y, 0.02)
    floor.save(tmp_path / "floor.json")
    assert "at least" in str(floor) and floor.positive_from < 0.02
    assert scans == [(800, 0.02)]
    assert floor.probe_distances.max() == max(json.loads(floor.to_json())["probe_distances"]) > 0.02
    assert scans[1:] == [(800 - floor.n_vulnerable, np.inf)]


def test_the_curve_and_an_audit_scan_once(scans):
    assert certify.risk_curve(X, Y).plot(Figure().subplots())
    assert certify.audit(X[:500], Y[:500], 1e-6, train_error=0.01).floor.positive_from > 1e-6
    assert scans == [(800, np.inf), (100, np.inf)]


@pytest.mark.parametrize("options", [{}, {"train_error": 0.01}])
def test_a_floor_of_zero_says_where_it_turns_positive(options):
    assert "It turns positive at radius" in str(certify.risk_floor(X, Y, 1e-6, **options))


@pytest.mark.parametrize("changed", [0, 1])
def test_data_that_changed_gives_no_distances_and_keeps_the_floor(changed):
    tables = X[:3000].copy(), X[3000:].copy()
    floor = certify.risk_floor(tables[0], Y[:3000], 1e-6, X_test=tables[1])
    tables[changed][7, 1] /= 2
    for result in (floor, pickle.loads(pickle.dumps(floor))):
        assert "at least 0%" in str(result) and "every radius" not in str(result)
        with pytest.raises(RuntimeError, match="data has changed"):
            _ = result.probe_distances


def test_a_pickle_holds_the_distances_and_not_the_rows():
    rows = np.tile(X, 50)
    stored = pickle.dumps(certify.risk_floor(rows, Y, 0.02, progress=True))
    assert len(stored) < rows.nbytes / 20
    assert_array_equal(pickle.loads(stored).probe_distances, certify.risk_curve(X, Y).probe_distances)


def test_the_rows_are_released_once_the_distances_are_known():
    rows = X.copy()
    floor, reference = certify.risk_floor(rows, Y, 0.02), weakref.ref(rows)
    del rows
    assert np.isfinite(floor.probe_distances).all()
    gc.collect()
    assert reference() is None


def test_near_copies_beyond_the_radius_are_still_noticed():
    copies = np.repeat(X[:800], 5, axis=0) + np.random.default_rng(1).normal(0, 1e-5, X.shape)
    with pytest.warns(certify.DataWarning, match="near copy"):
        certify.risk_floor(copies, Y, 1e-9)
