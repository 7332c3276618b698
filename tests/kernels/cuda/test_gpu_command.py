"""Time on a GPU is scarce, so `python -m bench.kernels.gpu` is rehearsed without one."""

import sys
import time

import numpy as np
import pytest

from bench.kernels import gpu


def test_only_a_step_that_ran_whole_passes(tmp_path):
    def python(code):
        return [sys.executable, "-c", code]

    first = {
        "good": python("print('3 passed')"),
        "bad": python("raise SystemExit(3)"),
        "skipping": python("print('3 passed, 2 skipped')"),
        "absent": [str(tmp_path / "compute-sanitizer")],
    }
    plan = [gpu.Stage(first, 60), gpu.Stage({"slow": python("import time; time.sleep(600)")}, 0)]
    assert gpu.run_stages(plan, tmp_path, time.monotonic()) == {
        "good": "passed",
        "bad": "failed: exit status 3",
        "skipping": "failed: 2 skipped",
        "absent": f"failed: {tmp_path / 'compute-sanitizer'} is not on the PATH",
        "slow": "failed: out of time",
    }
    assert (tmp_path / "good.log").read_text() == "3 passed\n"


def test_the_peers_in_the_scan_benchmark_solve_the_same_problem(emulate, monkeypatch):
    pytest.importorskip("torch")
    from bench.kernels import gpu_scans

    emulate()
    monkeypatch.setattr(gpu_scans, "_MOST_REPEATS", 1)
    monkeypatch.setattr(gpu_scans, "_QUERIES_PER_CHUNK", 7)
    X, y = np.random.default_rng(0).integers(256, size=(90, 2, 2), dtype=np.uint8), np.arange(90) % 10
    arrays = {"X": X[20:], "y": y[20:], "X_test": X[:20], "y_test": y[:20]}
    lines = [
        dict(zip(gpu_scans.HEADER, line, strict=True)) for line in gpu_scans.measurements(arrays, "cpu", np)
    ]
    assert [line["Equals the CPU"] for line in lines] == ["yes"] * 6
    for line in lines[:3]:  # Among fractions, rounding may break a tie another way.
        assert line["torch.cdist"].endswith("100.00% same rows")
        assert line["CuPy product"].endswith("100.00% same rows") == (line["Norm"] == "l2")


def test_both_attacks_in_the_pgd_benchmark_find_the_same_risk(monkeypatch):
    torch = pytest.importorskip("torch")
    from bench import networks
    from bench.kernels import gpu_pgd

    monkeypatch.setattr(gpu_pgd, "NETWORKS", {"linear": lambda: networks.perceptron(4, 2)})
    X = np.random.default_rng(0).integers(256, size=(300, 2, 2), dtype=np.uint8)
    y = X[:, 0, 0] // 128
    with torch.random.fork_rng([]):
        ((_, risk, plain_risk, *_),) = gpu_pgd.measurements({"X": X, "y": y, "X_test": X, "y_test": y}, "cpu")
    assert risk == plain_risk != "100.00%"
