"""Each public call gives on the GPU what it gives on the CPU, and leaves no scan to the CPU."""

import numpy as np
import pytest
from numpy.testing import assert_equal

import certify
from certify_kernels import cpu

_rng = np.random.default_rng(0)
X = _rng.integers(60, size=(400, 3), dtype=np.uint8)
CLEAN = (X[:, 0] > 30).astype(int)
NOISY = CLEAN ^ (_rng.random(400) < 0.2)
NOISE = {"noise_rate": 0.2, "n_classes": 2}

CALLS = {
    "nearest_other_label": ((X, NOISY), {}, ["distances", "indices"]),
    "risk_floor": ((X, NOISY, 9), {}, ["lower_bound", "n_vulnerable"]),
    "risk_curve": ((X, NOISY), {}, ["radii", "lower_bounds"]),
    "blame": ((X, NOISY, 9), {}, ["real"]),
    "covering_number": ((X, 9), {}, ["lower", "upper", "centers"]),
    "dense_balls": ((X, X[:50], 9), {}, ["indices", "masses", "union_mass"]),
    "choose_region": ((X, 40), {"target_risk": 0.05, **NOISE}, ["centers", "mass"]),
    "noise_bound": ((X, 20), {"n_train": 1000, **NOISE}, ["lower_bound"]),
    "forecast": ((X, CLEAN, 9), {"noise": 0.2}, ["lower_bound"]),
    "worst_poisoning": ((X, 9, 5), {}, ["indices", "coverage", "upper_bound"]),
    "conflict_bound": ((X, NOISY, 2), {}, ["lower_bound", "upper_bound", "pairs"]),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_result_does_not_depend_on_the_device(cupy, monkeypatch, name):
    arguments, options, fields = CALLS[name]
    on_cpu = getattr(certify, name)(*arguments, **options, device="cpu")
    for scan in cpu.__all__:
        monkeypatch.delattr(cpu, scan)
    on_gpu = getattr(certify, name)(cupy.asarray(X), *arguments[1:], **options, device="cuda")
    for field in fields:
        assert np.any(getattr(on_cpu, field))
        assert_equal(getattr(on_gpu, field), getattr(on_cpu, field))


@pytest.mark.parametrize("attack", [None, 1])
def test_radius_votes_do_not_depend_on_the_device(cupy, monkeypatch, attack):
    def tolerance(device, rows):
        model = certify.RadiusVoteClassifier(12, device=device).fit(rows, NOISY)
        return certify.poison_tolerance(model, [*X[:60], [255] * 3], radius=attack)

    on_cpu = tolerance("cpu", X)
    for scan in cpu.__all__:
        monkeypatch.delattr(cpu, scan)
    assert on_cpu.median > 0
    assert tolerance("cuda", cupy.asarray(X)).to_json() == on_cpu.to_json()


def test_greedy_selection_takes_its_balls_and_gains_from_the_gpu(emulate):
    cupy = emulate()
    certify.worst_poisoning(X, 9, 5, device="cuda")
    assert {"list_in_chunks", "count_in_chunks"} <= dict(cupy.launches).keys()


def test_a_certificate_from_the_gpu_verifies(cupy, tmp_path):
    floor = certify.risk_floor(X, NOISY, 9, device="cuda")
    floor.save(tmp_path / "floor.npz")
    assert certify.verify(tmp_path / "floor.npz", X, NOISY).lower_bound == floor.lower_bound > 0
