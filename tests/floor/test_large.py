import tracemalloc

import numpy as np
import pytest

import certify


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    """A file of 40 MB, its labels and some queries. Two columns vary, so that the scans are quick."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("large") / "X.npy"
    X = np.zeros((10_000, 1000), np.float32)
    X[:, :2] = rng.integers(200, size=(len(X), 2))
    np.save(path, X)
    return np.load(path, mmap_mode="r"), rng.integers(3, size=len(X)), X[:50] + np.float32(0.25)


@pytest.mark.parametrize("scale", [None, "range"])
def test_a_mapped_file_is_scanned_and_verified_without_being_loaded(mapped, scale, tmp_path, monkeypatch):
    X, y, X_test = mapped
    monkeypatch.setattr("certify._core.slices._VALUES_PER_SLICE", 2**17)
    expected = certify.risk_curve(np.array(X), y, X_test=X_test, scale=scale)
    tracemalloc.start()
    curve = certify.risk_curve(X, y, X_test=X_test, scale=scale, memory_limit="8MB")
    curve.save(tmp_path / "curve.json")
    claim = certify.verify(tmp_path / "curve.json", X, y, X_test=X_test)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert curve.n_left_out == expected.n_left_out > 0
    assert np.array_equal(curve.witnesses, expected.witnesses)
    assert np.array_equal(claim.radii, expected.radii)
    assert peak < X.nbytes / 2


@pytest.mark.parametrize(
    "call",
    [
        lambda X: certify.risk_floor(X, [], 1),
        lambda X: certify.risk_floor([[0]], [0], 1, X_test=X),
        lambda X: certify.nearest_other_label(X, []),
        lambda X: certify.blame(X, [], 1),
        lambda X: certify.conflict_bound(X, [], 1),
        lambda X: certify.choose_region(X, 1, target_risk=0.1, noise_rate=0.1, n_classes=2),
    ],
)
def test_more_rows_than_memory_can_number_are_refused_before_any_is_read(call, monkeypatch):
    monkeypatch.setattr("certify._core.limits.machine_memory", lambda: 16e9)
    with pytest.raises(
        ValueError, match=r"1,000,000,000 rows, which would need at least 130 GB .* has 16 GB"
    ):
        call(np.broadcast_to(np.nan, (10**9, 1)))
