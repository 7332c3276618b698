"""Scans whose shape matters more than their data: a table against itself, groups, a million rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import certify
from certify_kernels import Execution, Metric, count_within, nearest_other, nearest_two

from .kernel_data import clusters, gaussian
from .measuring import clock_for, timed
from .peers import FaissInner

HEADER = ["Scan", "Seconds", "Beside", "Seconds", "Ratio"]


def _line(
    execution: Execution,
    title: str,
    ours: partial,
    rival: str,
    theirs: partial,
    factor: float = 1,
    n_rounds: int = 2,
) -> list[object]:
    """In turns, so that a busy spell falls on both alike. Compiling falls in the first of several rounds."""
    rounds = [
        [timed(work, 1, clock_for(execution.n_threads))[0] for work in (ours, theirs)]
        for _ in range(n_rounds)
    ]
    own, other = np.min(rounds, axis=0) * [1, factor]
    return [title, f"{own:.3g}", rival, f"{other:.3g}", f"{other / own:.2f}"]


def against_itself(execution: Execution) -> Iterator[list[object]]:
    X, y = (array[:20_000] for array in gaussian(384)[1::2])
    scans = {
        "nearest of another label": partial(nearest_other, query_labels=y, row_labels=y),
        "count": partial(count_within, radius=1.25),
    }
    for name, scan in scans.items():
        once, twice = (partial(scan, queries, X, metric="l2", execution=execution) for queries in (X, X[:]))
        yield _line(execution, f"20,000 x 384 against itself, {name}", once, "as two sets", twice)


def groups(execution: Execution) -> Iterator[list[object]]:
    rng, metric = np.random.default_rng(0), Metric("l2", keyed=True)
    for n_rows, width, n_groups in [(10**6, 4, 500_000), (30_000, 384, 3)]:
        X, y = rng.standard_normal((n_rows, width), np.float32), rng.integers(0, 2, n_rows)
        keyed = np.column_stack([X, rng.integers(0, n_groups, n_rows).astype(np.float32)])
        grouped = partial(
            nearest_two, keyed[: n_rows // 3], keyed[n_rows // 3 :], y[n_rows // 3 :], metric, execution
        )
        plain = partial(nearest_two, X[: n_rows // 3], X[n_rows // 3 :], y[n_rows // 3 :], "l2", execution)
        yield _line(
            execution,
            f"{n_rows:,} x {width} in {n_groups:,} groups, nearest two",
            grouped,
            "with no groups",
            plain,
        )


def million(execution: Execution) -> Iterator[list[object]]:
    queries, rows, _, labels = clusters(10**6, 10_000)
    exact = partial(FaissInner(rows, "l2", execution.n_threads).nearest, queries[:500])
    for norm, radius in ((2, 0.4), ("cosine", 0.08)):
        options = {"X_test": queries, "norm": norm, "device": "cpu", "n_jobs": execution.n_threads}
        certify.risk_floor(rows[:20_000], labels[:20_000], radius, **options)  # Loads the kernels.
        ours = partial(certify.risk_floor, rows, labels, radius, **options)
        yield _line(
            execution, f"risk_floor, 10,000 against 10^6 x 384, norm {norm}", ours, "faiss ~", exact, 20, 1
        )


SHAPES = {shape.__name__: shape for shape in (against_itself, groups, million)}
