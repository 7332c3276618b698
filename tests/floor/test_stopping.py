"""`stop_at_radius` changes only what is known beyond the radius."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import certify
from tests.floor.strategies import norms, radii, tables

X = np.random.default_rng(0).random((4000, 2))
Y = certify.corrupt.uniform_noise(X[:, 0] > 0.5, 0.1)


def check_same(folder, *arguments, **options):
    whole, stopped = (
        certify.risk_floor(*arguments, **options, stop_at_radius=flag) for flag in (False, True)
    )
    distances = np.where(whole.probe_distances <= whole.radius, whole.probe_distances, np.inf)
    assert_array_equal(stopped.probe_distances, distances)
    assert_array_equal(stopped.witnesses, whole.witnesses)
    for name, floor in {"whole": whole, "stopped": stopped}.items():
        floor.save(folder / name)
    assert (folder / "whole").read_bytes() == (folder / "stopped").read_bytes()


@given(tables(), radii, norms, st.booleans())
def test_the_certificate_is_the_same(tmp_path_factory, data, radius, norm, labelled):
    X, y, X_test, y_test = data
    options = {"X_test": X_test, "y_test_clean": y_test if labelled else None, "norm": norm}
    check_same(tmp_path_factory.mktemp("floors"), X, y, radius, **options)


@pytest.mark.parametrize("on_dask", [False, True])
def test_with_many_probes_and_blocks(tmp_path, on_dask):
    rows = pytest.importorskip("dask.array").from_array(X, (1500, 2)) if on_dask else X
    check_same(tmp_path, rows, Y, 0.02, memory_limit=10**6, X_test=np.random.default_rng(2).random((3000, 2)))


@pytest.mark.parametrize("radius", [0, 1e-6])
def test_a_floor_of_zero_claims_nothing_about_larger_radii(radius):
    floor = certify.risk_floor(X, Y, radius, stop_at_radius=True)
    text = " ".join(str(floor).split())
    assert "stopped at this radius" in text and "every radius" not in text
    assert max(np.max(line.get_xdata()) for line in floor.plot(Figure().subplots()).lines) == radius
    assert json.loads(floor.to_json())["stop_at_radius"] is True


def test_near_copies_beyond_the_radius_are_still_noticed():
    copies = np.repeat(X[:800], 5, axis=0) + np.random.default_rng(1).normal(0, 1e-5, X.shape)
    with pytest.warns(certify.DataWarning, match="near copy"):
        certify.risk_floor(copies, Y, 1e-9, stop_at_radius=True)


def test_a_training_error_is_refused():
    with pytest.raises(ValueError, match=r"stop_at_radius .* train_error"):
        certify.risk_floor(X, Y, 0.1, train_error=0.1, stop_at_radius=True)
