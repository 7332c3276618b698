"""Training errors: `python -m bench.papers.tradeoff [counts] [speed] [memory] [classifier]`."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

import certify
from bench.data import load
from bench.measuring import hardware, peak_memory, print_table, timed

SHARES = (0.01, 0.02, 0.05, 0.09)
CASES = {
    "shuttle": (4, "inf", SHARES),
    "letter": (1, "inf", SHARES),
    "cifar10n_features": (0.6, 2, (0.001, 0.005)),
    "skin": (4, "inf", (0.085, 0.09)),
}


def arguments(name: str) -> dict[str, Any]:
    data, (radius, norm, _) = load(name), CASES[name]
    return {"X": data["X"], "y": data["y"], "radius": radius, "norm": norm, "X_test": data["X_test"]}


def best_of_any_charges(tradeoff: certify.RiskTradeoff, train_error: float) -> int:
    """Charges give a count that is convex in the errors, so it cannot pass the hull of the sets found."""
    errors = (
        np.arange(round(tradeoff.least_train_error * tradeoff.n_rows), tradeoff.n_rows + 1) / tradeoff.n_rows
    )
    points = np.column_stack([errors, [tradeoff.vulnerable_at(error)[1] for error in errors]])
    corners = np.sort(ConvexHull([*points, (0.5, 1e9)]).vertices)[:-1]
    return int(np.ceil(np.interp(train_error, *points[corners].T)))


def counts() -> Iterator[list[object]]:
    for name, (_, _, shares) in CASES.items():
        tradeoff = certify.risk_tradeoff(**(given := arguments(name)))
        for share in shares:
            floor, (lower, upper) = (
                certify.risk_floor(**given, train_error=share),
                tradeoff.vulnerable_at(share),
            )
            gap = f"{100 * (upper - lower) / tradeoff.n_probes:.1f}"
            ends = floor.n_vulnerable, lower, best_of_any_charges(tradeoff, share), upper
            yield [name, f"{share:.1%}", *(f"{end:,}" for end in ends), gap, f"{floor.lower_bound:.4f}"]


def speed() -> Iterator[list[object]]:
    given = arguments("shuttle")
    calls = [
        partial(certify.blame, **{key: given[key] for key in given if key != "X_test"}),
        partial(certify.risk_tradeoff, **given),
        partial(certify.risk_floor, **given, train_error=0.05),
    ]
    # In turns, so that a busy moment slows all three alike. The first turn may compile.
    blame, tradeoff, floor = np.min([[timed(call)[0] for call in calls] for _ in range(4)], axis=0)
    yield ["shuttle", f"{blame:.2f}", f"{tradeoff:.2f}", f"{tradeoff / blame:.1f}", f"{floor:.2f}"]


def memory() -> Iterator[list[object]]:
    X = np.random.default_rng(0).random((100_000, 2))
    y = certify.corrupt.uniform_noise(X[:, 0] > 0.5, 0.1)
    certify.risk_tradeoff(X[:1000], y[:1000], 0.1)
    for radius in (0.02, 0.08, 0.14):
        peak, _ = peak_memory(partial(certify.risk_tradeoff, X, y, radius))
        yield [f"{80_000 * (2 * radius - radius**2) ** 2:,.0f}", f"{peak / 1e6:.0f}"]


def classifier() -> Iterator[list[object]]:
    tradeoff = certify.risk_tradeoff(**arguments("shuttle"), y_test_clean=load("shuttle")["y_test"])
    for share in (0.02, 0.09, 0.12):
        model = tradeoff.classifier(share)
        unproved = model.n_probes - model.n_steady
        yield [
            f"{share:.0%}",
            *(f"{n:,}" for n in (*tradeoff.vulnerable_at(share), model.n_fooled, unproved)),
        ]


TABLES = {
    counts: ["Data", "Error", "risk_floor", "risk_tradeoff", "Any charges", "Best set", "Gap", "Floor"],
    speed: ["Data", "blame, s", "risk_tradeoff, s", "Ratio", "risk_floor at 5%, s"],
    memory: ["Rows in a ball", "Peak of the process, MB"],
    classifier: ["Error", "Any set", "Best set", "Fooled", "Not proved safe"],
}

if __name__ == "__main__":
    print(hardware())
    for table, header in TABLES.items():
        if table.__name__ in sys.argv or len(sys.argv) == 1:
            print_table(header, table())
