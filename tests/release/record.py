"""Writes samples/. It was run once, with commit 7d57a61 first on the import path.

Running it on later code would make the tests compare that code with itself.
"""

import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

import certify
from tests.release import stored
from tests.release.stored import SAMPLES, TESTED, keyed, kinds, people


def record_samples(folder):
    X, y = people(), kinds()
    results = {
        "frame": certify.risk_floor(X, y, 3),
        "frame-whole-numbers": certify.risk_floor(X.drop(columns="height"), y, 4, norm=1),
        "frame-tested": certify.risk_floor(X, y, 2, norm=2, **TESTED),
        "frame-conflicts": certify.conflict_bound(X, y, 0.5),
        "range": certify.risk_floor(X, y, 0.5, scale="range"),
        "range-twins": certify.risk_floor(*stored.with_twins(), 0.5, scale="range"),
        "std-curve": certify.risk_curve(X, y, scale="std", X_test=TESTED["X_test"]),
        "fitted": certify.risk_floor(X, y, 2, fitted=np.arange(60) % 5 > 0, **TESTED),
    }
    for name, result in results.items():
        result.save(SAMPLES / f"{name}.json")
    model = certify.PrunedNearestNeighbor().fit(X.to_numpy(float), y)
    reports = {
        "ignore": certify.audit(keyed(), "kind", 2, ids="key", ignore=["note", "height"]),
        "images": certify.audit(*stored.images(), 230),
        "noise": certify.audit(
            X.to_numpy(float), y, 6, model=model, noise_rate=0.2, n_train=5000, clean_labels=True, **TESTED
        ),
        "no-radius": certify.audit(X, y == "cat", scale="std", norm=2),
    }
    for name, report in reports.items():
        report.save(SAMPLES / f"report-{name}.json")
        if name in stored.CERTIFIED:
            report.save_certificate(SAMPLES / f"{name}.json")
    stored.write_tables(folder)
    for name, (line, _) in stored.COMMANDS.items():
        assert stored.run("audit", *line.split(), "--certificate", SAMPLES / f"{name}.json") == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        record_samples(Path(scratch))
