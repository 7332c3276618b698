import multiprocessing
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import certify
from tests.floor.strategies import norms, tables

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def certificate(result, folder):
    result.save(folder / "certificate.json")
    return (folder / "certificate.json").read_text()


@settings(max_examples=25)
@given(tables(), norms, st.integers(3, 30), st.sampled_from(["held out", "test rows", "labels", "fitted"]))
def test_certificates_equal_those_of_one_machine(tmp_path, data, norm, block_rows, probes):
    X, y, X_test, y_test = data
    options = {"norm": norm}
    if probes != "held out":
        options |= {"X_test": X_test, "y_test_clean": y_test if probes == "labels" else None}
    if probes == "fitted":
        options["fitted"] = np.arange(len(X)) > 6
    expected = certificate(certify.risk_curve(X, y, **options), tmp_path)
    if probes == "labels":
        options["X_test"] = da.from_array(X_test, chunks=5)
    spread = certify.risk_curve(da.from_array(X, chunks=(block_rows, 2)), da.from_array(y), **options)
    assert certificate(spread, tmp_path) == expected


@pytest.mark.parametrize(
    "threat",
    [
        certify.Threat(0.2, "cosine"),
        certify.Threat(budgets={0: 1, 1: 0.5}, free=2),
        certify.Threat(0.4, budgets={0: 1, 2: 2}, ignore=1, scale="range"),
        certify.Threat(0.2, "cosine", budgets={0: 1, 1: 1, 2: 1}),
        certify.Threat(budgets={0: (0, 1), 1: 1}, free=2, choices={3: [0, 1]}),
    ],
)
@pytest.mark.parametrize("probes", ["held out", "groups", "test rows"])
def test_every_kind_of_threat_runs_on_blocks(tmp_path, threat, probes):
    rng = np.random.default_rng(0)
    X, y = np.column_stack([rng.normal(size=(150, 3)), rng.integers(3, size=150)]), rng.integers(2, size=120)
    options = {"groups": {"groups": np.arange(120) // 2}, "test rows": {"X_test": X[120:]}}.get(probes, {})
    spread, local = (
        certify.risk_floor(rows, y, threat, **options) for rows in (da.from_array(X[:120], (47, 3)), X[:120])
    )
    assert local.n_vulnerable > 0
    assert certificate(spread, tmp_path) == certificate(local, tmp_path)


def test_images_with_blocks_of_unknown_size():
    rng = np.random.default_rng(0)
    X, y = rng.integers(256, size=(60, 4, 5), dtype=np.uint8), rng.integers(3, size=60)
    keep = (np.arange(60) // 10 != 2) & (y < 2)
    filtered = da.from_array(X, chunks=(10, 2, 3))[da.from_array(keep, chunks=10)]
    found, expected = (certify.nearest_other_label(rows, y[keep], norm=1) for rows in (filtered, X[keep]))
    assert np.array_equal(found.distances, expected.distances)
    assert np.array_equal(found.indices, expected.indices)


def test_blocks_that_all_contradict_each_other():
    floor = certify.risk_floor(da.zeros((6, 2), chunks=3), [0, 0, 0, 1, 1, 1], 9, X_test=[[1, 1]])
    assert (floor.n_left_out, floor.lower_bound) == (6, 0)


def test_no_anchor_to_scale_by():
    options = {"X_test": [[1, 1]], "fitted": [False] * 6, "scale": "std"}
    assert certify.risk_floor(da.zeros((6, 2), chunks=3), [0] * 6, 9, **options).divisors.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"X": da.from_array(np.where(np.eye(8, 2, -6), np.nan, 0), chunks=4)[:7]},
            "X has nan at row 6, column 0",
        ),
        ({"X": da.zeros((8, 2), dtype=complex)}, "X must hold real numbers"),
        ({"X": da.zeros((0, 2))}, "X is empty"),
        ({"X_test": da.zeros((4, 3))}, "rows of X_test have shape"),
        ({"X": da.arange(8) * 1e-200, "X_test": [1e140], "scale": "std"}, "X_test, once scaled, has inf"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        certify.risk_floor(**{"X": da.zeros((8, 2)), "y": np.arange(8), "radius": 1, **change})


def test_too_many_blocks_are_refused():
    with pytest.raises(ValueError, match="1,002,001 tasks"):
        certify.nearest_other_label(da.zeros((1001, 1), chunks=1, dtype=int), np.arange(1001))


def test_other_functions_gather_a_small_array_and_refuse_a_large_one():
    X, y = np.arange(8), np.arange(8) % 3
    assert np.array_equal(certify.blame(da.from_array(X, chunks=3), y, 1), certify.blame(X, y, 1))
    with pytest.raises(ValueError, match="X is a Dask array of"):
        certify.blame(da.zeros((8, 10**11), chunks=(8, 10**10)), y, 1)


@pytest.mark.parametrize("scale", ["range", "std"])
def test_scaled_columns_round_as_on_one_machine(scale, tmp_path, monkeypatch):
    monkeypatch.setattr("certify._core.slices._VALUES_PER_SLICE", 90)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3, 200)).T * [1, 1e3, 0], rng.integers(2, size=200)
    spread, local = (certify.risk_curve(rows, y, scale=scale) for rows in (da.from_array(X, chunks=47), X))
    assert certificate(spread, tmp_path) == certificate(local, tmp_path)


class OnWorkersOnly(np.ndarray):
    """A block that fails the test if the client ever receives it."""

    def __reduce_ex__(self, protocol):
        return arrived, (np.asarray(self),)


def arrived(block):
    assert multiprocessing.parent_process(), "a block reached the client"
    return block.view(OnWorkersOnly)


class KillOnce(distributed.WorkerPlugin):
    """The worker that first finishes a block's scan dies, with the answers that it holds."""

    def __init__(self, marker):
        self.marker = marker

    def transition(self, key, start, finish, **_):
        if finish == "memory" and str(key).startswith("_nearest") and not Path(self.marker).exists():
            Path(self.marker).touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_cluster_that_loses_a_worker_part_way(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.integers(60, size=(3000, 2), dtype=np.uint8), rng.integers(3, size=3000)
    expected = certify.risk_floor(X, y, 1)
    assert min(expected.n_left_out, expected.n_vulnerable) > 100
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=str(tmp_path),
            # Without this the scheduler would serve its status pages on every interface.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.register_plugin(KillOnce(tmp_path / "killed"))
        spread = da.from_array(X, chunks=(500, 2)).map_blocks(np.ndarray.view, OnWorkersOnly, meta=X[:0])
        floor = certify.risk_floor(spread, y, 1)
        assert (tmp_path / "killed").exists()
        nearest = certify.nearest_other_label(spread, y)
    assert certificate(floor, tmp_path) == certificate(expected, tmp_path)
    assert np.array_equal(nearest.indices, certify.nearest_other_label(X, y).indices)
