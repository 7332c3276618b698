"""The bounds on real data."""

import warnings
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np

import certify
from bench.data import load
from bench.measuring import figure, print_table
from certify._bounds import BallSearch
from certify._core.identical import Distinct
from certify._core.statistics import lower_limits
from certify._data import split_rows
from certify._label_noise.centers import place_centers
from certify._threat import Ball
from certify_kernels import Execution, Metric

NOISE_RATE, TARGET = 0.1, 0.1


def distances() -> None:
    """Figure 6: distances within and between the classes of the test images, in pixels from 0 to 255"""
    try:
        data, title = load("cifar10"), "CIFAR-10"
    except FileNotFoundError:
        data, title = load("fashion_mnist"), "Fashion-MNIST, standing in for CIFAR-10"
        print("Fashion-MNIST stands in: CIFAR-10's images are missing (python -m bench.fetch cifar10).")
    rows = []
    with figure("distances", 1, 2) as axes:
        for ax, norm in zip(axes, ("l2", "linf"), strict=True):
            found = certify.datasets.class_distances(data["X_test"], data["y_test"], norm=norm)
            found.plot(ax).figure.suptitle(title)
            within = np.eye(len(found.classes), dtype=bool)
            least = found.least[within].min(), found.least[~within].min()
            mean = found.mean[within].mean(), found.mean[~within].mean()
            rows.append([title, norm, *(f"{distance:,.0f}" for distance in (*least, *mean))])
        print_table(["Images", "Norm", "Least within", "Least between", "Mean within", "Mean between"], rows)


def bounds() -> None:
    """Each bound at 10% uniform noise, for a training set as large as X, and its rows for a risk of 0.1"""
    warnings.simplefilter("ignore", certify.RepeatedRowsWarning)
    settings = [("shuttle", "linf", 4), ("letter", "l2", 4), ("fashion_mnist", "l2", 1275)]
    header = ["Data, norm, radius", "Theorem 2", "Cells", "Sharp", "Forecast", "Realised floor"]
    header += [f"Rows: {name}" for name in ("Theorem 2", "cells", "sharp")]
    print_table(header, (compared(*setting) for setting in settings))
    data = load("shuttle")
    with figure("shuttle", 1, 2) as (left, right):
        for method in ("sharp", "theorem2"):
            terms = {"noise_rate": NOISE_RATE, "n_train": len(data["X"]), "n_classes": 7, "method": method}
            certify.noise_bound(data["X"], 4, **terms).plot(left)
        noises, sizes = [0, 0.01, 0.02, 0.05, 0.1, 0.2], [1000, 5000, len(data["X"])]
        certify.forecast_sweep(
            data["X"], data["y_clean"], 4, noises=noises, train_sizes=sizes, X_test=data["X_test"], n_draws=39
        ).plot(right)


def compared(name: str, norm: str, radius: float) -> list[object]:
    data = load(name)
    X, clean, test = data["X"], data.get("y_clean", data["y"]), {"X_test": data["X_test"], "norm": norm}
    noisy = data["y"] if "y_clean" in data else certify.corrupt.uniform_noise(clean, NOISE_RATE)
    terms = {"noise_rate": NOISE_RATE, "n_train": len(X), "n_classes": len(set(clean)), "norm": norm}
    theorem2, sharp = (certify.noise_bound(X, radius, method=name, **terms) for name in ("theorem2", "sharp"))
    cells = cell_bound(
        X.reshape(len(X), -1), BallSearch(Ball(Metric(norm), radius / 2), Execution()), NOISE_RATE
    )
    risks = [
        theorem2.lower_bound,
        cells(len(X)),
        sharp.lower_bound,
        certify.forecast(X, clean, radius, noise=NOISE_RATE, **test).lower_bound,
        certify.risk_floor(X, noisy, radius, **test).lower_bound,
    ]
    by_cells = bisect_left(range(10**9), TARGET, key=cells)
    needed = [rows_needed(theorem2), f"{by_cells:,}" if by_cells < 10**9 else "none", rows_needed(sharp)]
    return [f"{name}, {norm}, {radius}", *(f"{np.floor(1000 * risk) / 1000:.3f}" for risk in risks), *needed]


def cell_bound(
    rows: Any, balls: BallSearch, noise_rate: float, delta: float = 0.05
) -> Callable[[int], float]:
    """Return a baseline for the sharp bound, as a function of the size of the training set.

    It uses the cells of Theorem 2's balls, with Chernoff's bound in place of the union bound. Cell j is
    ball j less the earlier balls, and one that holds two different labels is vulnerable throughout. The rows
    that place the centres also choose their number.
    """
    rng = np.random.default_rng(0)
    validating, choosing = (rows[part] for part in split_rows(len(rows), 0, len(rows) // 2))
    sample = Distinct.of(choosing)
    placed = place_centers(sample, balls, lambda found: float(sample.copies @ found.owners), 1024, rng)[0]
    offsets, indices = balls.pairs(validating, placed.centers, 2**27)
    held_out = np.bincount(indices[offsets[:-1][np.diff(offsets) > 0]], minlength=len(placed.centers))
    in_sample = np.bincount(placed.owners, sample.copies)

    def bound(counts: Any, n_rows: int, n_train: int) -> float:
        masses = lower_limits(counts, n_rows, delta / 2 / len(counts))
        miss = ((1 - noise_rate * masses) ** n_train - noise_rate * (1 - masses) ** n_train) / (
            1 - noise_rate
        )
        lambdas = np.geomspace(1, 1e4, 40)
        moments = np.maximum(miss + (1 - miss) * np.exp(-np.outer(lambdas, masses)), 1e-300)
        return max(0.0, float(((np.log(delta / 2) - np.log(moments).sum(axis=1)) / lambdas).max()))

    def at(n_train: int) -> float:
        sizes = np.unique(np.geomspace(1, len(in_sample), 25).astype(int))
        size = max(sizes, key=lambda size: bound(in_sample[:size], len(choosing), n_train))
        return bound(held_out[:size], len(validating), n_train)

    return at


def rows_needed(bound: certify.NoiseBound) -> str:
    try:
        return f"{bound.required_samples(TARGET):,}"
    except ValueError:
        return "none"


def poisoner() -> None:
    """Eqs. 46 and 47 and Theorem 11 on Shuttle, at l-infinity radius 4; proxy risks are on the test rows"""
    data = load("shuttle")
    X, rng = data["X"], np.random.default_rng(0)

    def row(n_flips: int) -> list[object]:
        worst, at_random = certify.worst_poisoning(X, 4, n_flips), rng.choice(len(X), n_flips, replace=False)
        match = certify.match_poisoner(X, 4, n_flips, noise_rate=NOISE_RATE)
        shares = [worst.coverage, worst.upper_bound]
        for flips, radius in ((worst.indices, 4), (at_random, 4), (at_random, 8)):
            shares.append(certify.proxy_risk(X, flips, radius, X_test=data["X_test"]).estimate)
        return [n_flips, *(f"{share:.3f}" for share in shares), f"{match.required_samples:,}"]

    header = ["Flips", "Coverage", "Upper bound", "Proxy: poisoner", "Random flips", "Random, radius 8"]
    print_table([*header, "Theorem 11's rows"], map(row, (10, 100, 1000)))
