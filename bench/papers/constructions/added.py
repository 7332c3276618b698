"""Remark 1: what it adds on real rows, and how often it overclaims where the least risk is known."""

import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

import certify
from bench.data import load
from bench.measuring import print_table
from certify._core.wording import percent_down
from certify._data import split_rows

from .overclaiming import KINDS, N_ROWS, NOISE_RATE, RADIUS, Rows

METHODS, N_STRIPES, N_TRIALS, DELTA = ("sharp", "theorem2"), 20, 25, 0.05
N_ADDED = {"sharp": 300, "theorem2": 20_000}


def added() -> None:
    """Remark 1: clean rows in hand, and 1,000 more with 10% noise"""
    warnings.simplefilter("ignore", certify.RepeatedRowsWarning)

    def row(name: str, norm: str, radius: float) -> list[str]:
        data, terms = load(name), {"noise_rate": NOISE_RATE, "n_train": 1000, "norm": norm}
        rows = certify.Dataset(data["X"], data.get("y_clean", data["y"]), X_test=data["X_test"])
        bounds = (
            certify.risk_floor(rows, radius=radius, norm=norm),
            certify.noise_bound(rows, radius, **terms),
            certify.added_noise_bound(rows, radius=radius, **terms),
        )
        return [f"{name}, {norm}, {radius}", *(percent_down(bound.lower_bound) for bound in bounds)]

    settings = [("shuttle", "linf", 4), ("letter", "l2", 4), ("fashion_mnist", "l2", 1275)]
    header = ["Data, norm, radius", "The clean rows' floor", "The noise alone", "Together"]
    print_table(header, (row(*setting) for setting in settings))


def stripe_of(places: Any) -> Any:
    return (N_STRIPES * places).astype(int)


def striped_risk(places: Any, labels: Any) -> float:
    """Inputs are uniform on [0, 1] and the classes alternate: the mass near a label that is not its own."""
    total = 0.0
    for stripe in range(N_STRIPES):
        low, high, others = (
            stripe / N_STRIPES,
            (stripe + 1) / N_STRIPES,
            np.sort(places[labels != stripe % 2]),
        )
        starts, ends = (others - RADIUS).clip(low, high), (others + RADIUS).clip(low, high)
        total += (ends - np.maximum(starts, np.append(low, ends)[:-1])).sum()
    return total


def striped_trial(method: str, tested: bool, n_added: int, delta: float, rng: Any) -> tuple[float, float]:
    """The claim and the truth, with clean rows in hand and classes that meet."""
    X, X_test, fresh = rng.random(N_ROWS), rng.random(N_ROWS), rng.random(n_added)
    test = {"X_test": X_test, "y_test_clean": stripe_of(X_test) % 2} if tested else {}
    terms = {"noise_rate": NOISE_RATE, "n_train": n_added, "n_classes": 2, "method": method, "delta": delta}
    bound = certify.added_noise_bound(X, stripe_of(X) % 2, RADIUS, rng=rng, n_jobs=1, **test, **terms)
    places, is_wrong = (
        np.append(X, fresh),
        np.append(np.zeros(N_ROWS, bool), rng.random(n_added) < NOISE_RATE),
    )
    return bound.lower_bound, striped_risk(places, stripe_of(places) % 2 ^ is_wrong)


def trial(kind: str, method: str, tested: bool, delta: float, rng: Any) -> tuple[float, float]:
    """The claim and the truth. But for the stripes, the classes lie apart and the rows in hand are noisy."""
    n_added = N_ADDED[method]
    if kind == "striped":
        return striped_trial(method, tested, n_added, delta, rng)
    held, test, fresh = (Rows.drawn(kind, count, rng) for count in (N_ROWS, N_ROWS, n_added))
    is_wrong, seed = held.noise(rng), int(rng.integers(2**32))
    parts = {"X_test": test.X, "y_test_clean": test.sides} if tested else {}
    if kind == "grouped":
        parts |= {"groups": held.groups, "groups_test": N_ROWS + test.groups if tested else None}
    data = certify.Dataset(held.X, held.sides ^ is_wrong, **parts)
    threat = certify.Threat(budgets={"dose": 100 * RADIUS}, free="note") if kind == "mixed" else RADIUS
    terms = {"noise_rate": NOISE_RATE, "n_train": n_added, "n_classes": 2, "method": method, "delta": delta}
    bound = certify.added_noise_bound(data, radius=threat, rng=seed, n_jobs=1, **terms)
    is_halved = kind == "repeated" and not tested
    fitted = split_rows(N_ROWS, seed, N_ROWS // 2)[1] if is_halved else np.arange(len(is_wrong))
    both = Rows(kind, np.append(held.sides, fresh.sides), np.append(held.places, fresh.places), None)
    return bound.lower_bound, both.mass_near(np.append(held.agreed(is_wrong, fitted), fresh.noise(rng)))


def added_overclaiming() -> None:
    """Remark 1: false sentences at a delta of 0.05, half of the trials with a test set"""
    warnings.simplefilter("ignore", UserWarning)
    rng, kinds = np.random.default_rng(0), ("striped", *KINDS)

    def cells(method: str) -> Iterator[str]:
        for kind in kinds:
            cases = product(range(N_TRIALS), (False, True))
            claims, truths = np.transpose([trial(kind, method, tested, DELTA, rng) for _, tested in cases])
            yield f"{np.sum(claims > truths)} of {len(claims)} ({claims.sum() / truths.sum():.2f})"

    print_table(["Method", *map(str.capitalize, kinds)], ([method, *cells(method)] for method in METHODS))
    print("\nIn brackets is the mean claim over the mean truth.")
