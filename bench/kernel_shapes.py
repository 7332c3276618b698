"""Scans whose shape matters more than their data: a table against itself, groups, a million rows."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

import certify
from certify_kernels import Execution, Metric, count_within, nearest_other, nearest_two, pairs_within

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
) -> list[object]:
    """In turns, so that a busy spell falls on both alike. Compiling falls in the first of several rounds."""
    rounds = [
        [timed(work, 1, clock_for(execution.n_threads))[0] for work in (ours, theirs)] for _ in range(3)
    ]
    own, other = np.min(rounds, axis=0)
    return [title, f"{own:.3g}", rival, f"{other:.3g}", f"{other / own:.2f}"]


def against_itself(execution: Execution) -> Iterator[list[object]]:
    X, y = (array[:20_000] for array in gaussian(384)[1::2])
    scans = {
        "nearest of another label": partial(nearest_other, query_labels=y, row_labels=y),
        "count": count_within,
        "pairs": pairs_within,
    }
    for norm, (name, scan) in product(("l2", "l1", "linf"), scans.items()):
        options = {"metric": norm, "execution": execution}
        if scan in (count_within, pairs_within):
            options["radius"] = np.median(nearest_other(X[:200], X[200:], **options)[0])
        once, twice = (partial(scan, queries, X, **options) for queries in (X, X[:]))
        yield _line(execution, f"20,000 x 384 against itself, {norm}, {name}", once, "as two sets", twice)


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
    index, clock = FaissInner(rows, "l2", execution.n_threads), clock_for(execution.n_threads)
    theirs = 10 * timed(partial(index.nearest, queries[:1000]), 1, clock)[0]
    for (norm, radius), stops in product(((2, 0.4), ("cosine", 0.08)), (False, True)):
        options = {
            "X_test": queries,
            "norm": norm,
            "stop_at_radius": stops,
            "device": "cpu",
            "n_jobs": execution.n_threads,
        }
        own = timed(partial(certify.risk_floor, rows, labels, radius, **options), 2, clock)[0]
        title = f"risk_floor, 10,000 against 10^6 x 384, norm {norm}, stop_at_radius={stops}"
        yield [title, f"{own:.3g}", "faiss ~", f"{theirs:.3g}", f"{theirs / own:.2f}"]


SHAPES = {shape.__name__: shape for shape in (against_itself, groups, million)}
