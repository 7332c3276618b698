"""Time choose_region against scans, and greedy coverage against apricot.

Run `python -m bench.papers.regions [region|greedy|repeats [DATA]]`.
Everything runs on one thread and is timed by the CPU's clock, after a small run that compiles it.
"""

import sys
import time
import warnings
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import certify
from bench.data import load
from bench.measuring import hardware, peak_memory, print_table, timed
from certify._bounds import BallSearch
from certify._core.identical import Distinct
from certify._label_noise.coverage import greedy_selection
from certify._threat import Ball
from certify_kernels import Execution, Metric, count_within
from certify_kernels.coverage import UNCOVERED

ONE_THREAD = Execution("cpu", n_threads=1)
N_ROWS, N_CENTERS = 20_000, 1000

cpu_seconds = partial(timed, clock=time.process_time)


def rows_of(name: str) -> Any:
    X = load(name)["X"]
    return X.reshape(len(X), -1)


def region_row(name: str, norm: Any, radius: float) -> list[str]:
    def choose(rows: Any) -> certify.Region:
        terms = {"target_risk": 0.05, "noise_rate": 0.1, "n_classes": 10}
        return certify.choose_region(rows, radius, norm=norm, device="cpu", n_jobs=1, **terms)

    X = rows_of(name)
    choose(X[:5000])
    for scanned in (radius, radius / 2):
        count_within(X[:2000], X, scanned, norm, ONE_THREAD)
    peak, (ours, _) = peak_memory(lambda: cpu_seconds(lambda: choose(X)))
    scans = [
        cpu_seconds(lambda r=r: count_within(X, X, r, norm, ONE_THREAD))[0] for r in (radius, radius / 2)
    ]
    ratios = (f"{ours / scan:.2f}" for scan in scans)
    return [f"{name}, {norm}, {radius}", f"{len(X):,}", f"{ours:.1f} s", f"{peak / 1e9:.2f} GB", *ratios]


def peer_graph(X: Any, norm: str, radius: float) -> Any:
    """By a tree for l-infinity and a matrix product for l2, in the form that apricot reads."""
    from scipy.sparse import csr_matrix
    from scipy.spatial import cKDTree
    from sklearn.neighbors import radius_neighbors_graph

    if norm == "l2":
        graph = radius_neighbors_graph(X.astype(np.float32), radius, include_self=True)
        return csr_matrix(
            (graph.data, graph.indices.astype(np.int32), graph.indptr.astype(np.int32)), dtype=float
        )
    pairs = cKDTree(X).query_pairs(radius, p=np.inf, output_type="ndarray")
    ends = np.concatenate([pairs, pairs[:, ::-1], np.arange(len(X)).repeat(2).reshape(-1, 2)])
    return csr_matrix((np.ones(len(ends)), tuple(ends.T)))


def greedy_row(name: str, norm: Any, radius: float) -> list[str]:
    from apricot import MaxCoverageSelection

    def ours() -> float:
        sample, balls = Distinct.of(X), BallSearch(Ball(Metric(norm), radius), ONE_THREAD)
        owners = greedy_selection(sample.rows, sample, balls, N_CENTERS, np.random.default_rng(0)).owners
        return sample.copies[owners != UNCOVERED].sum() / len(X)

    def theirs(graph: Any, n_centers: int) -> float:
        """Its "naive" and "two-stage" optimisers are no faster on one thread."""
        return MaxCoverageSelection(n_centers, optimizer="lazy").fit(graph).gains.sum() / len(X)

    X = rows_of(name)[:N_ROWS]
    our_time, our_share = cpu_seconds(ours, 3)
    graph_time, graph = cpu_seconds(lambda: peer_graph(X, norm, radius))
    theirs(graph[:10], 1)
    # apricot compiles anew in every fit. A fit of one centre from ten measures that.
    compiling = cpu_seconds(lambda: theirs(graph[:10], 1))[0]
    fit_time, their_share = cpu_seconds(lambda: theirs(graph, N_CENTERS))
    whole = graph_time + fit_time
    return [
        f"{name}, {norm}, {radius}",
        f"{our_time:.3f} s",
        f"{graph_time:.2f} s + {fit_time:.2f} s",
        f"{whole / our_time:.0f}x",
        f"{(whole - compiling) / our_time:.0f}x",
        f"{our_share:.1%}, {their_share:.1%}",
    ]


def repeats_row(name: str, norm: Any, radius: float) -> list[str]:
    """The sharp bound on the 27 points of a cube's grid, evenly or at Zipf's frequencies."""
    chances = np.ones(27) if name == "even" else 1 / np.arange(1, 28)
    grid, rng = np.indices((3, 3, 3)).reshape(3, -1).T, np.random.default_rng(0)

    def seconds(n_rows: int) -> float:
        X = rng.choice(grid, n_rows, p=chances / chances.sum())
        terms = {"noise_rate": 0.1, "n_train": n_rows, "norm": norm, "device": "cpu", "n_jobs": 1}
        return cpu_seconds(lambda: certify.noise_bound(X, radius, **terms), 3)[0]

    return [f"{name}, {norm}, {radius}", *(f"{seconds(10**power):.3f} s" for power in (4, 5, 6))]


TABLES = {
    "repeats": (
        ["10,000 rows", "100,000", "1,000,000"],
        repeats_row,
        [("even", "linf", 1), ("zipf", "linf", 1)],
    ),
    "region": (
        ["Rows", "Time", "Peak memory", "Scans at the radius", "At half of it"],
        region_row,
        [("skin", "linf", 16), ("fashion_mnist", "l2", 2040)],
    ),
    "greedy": (
        ["Ours", "Graph + apricot", "Ratio", "Without its compiling", "Covered by each"],
        greedy_row,
        [("shuttle", "linf", 2), ("shuttle", "linf", 4), ("fashion_mnist", "l2", 1020)],
    ),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", certify.RepeatedRowsWarning)
    print(hardware())
    for header, row, cases in (TABLES[name] for name in sys.argv[1:2] or TABLES):
        print()
        with threadpool_limits(1):
            rows = (row(*case) for case in cases if sys.argv[2:] in ([], [case[0]]))
            print_table(["Data, norm, radius", *header], rows)
