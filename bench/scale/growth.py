"""How an audit and its parts grow with the rows: python -m bench.scale.growth [NAME ...]

Times are processor seconds on one thread. The target is at most 15 times the cost for ten times the rows.
With no name it runs every case, and then times the audit of the Adult census table.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

import certify
from bench.data import ADULT_BUDGETS, ADULT_COLUMNS, DATA_FOLDER
from bench.measuring import hardware, print_table, timed
from bench.scale.datasets import CUSTOMER_THREAT, NOISE_RATE, Labelled, customers

SIZES = (10**4, 10**5, 10**6)
NEIGHBOURS = 10
_SECONDS_WORTH_A_REPEAT = 2

Case = tuple[Callable[..., Any], Callable[[int], Labelled], Any]
"""A case is a call, a function that draws its rows, and its radius."""


def spread(n_rows: int) -> Labelled:
    """Three classes in a cube of four columns. It grows, so that a ball of radius 1 holds as many rows."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 4))
    y = certify.corrupt.uniform_noise((3 * X[:, 0]).astype(int), NOISE_RATE, rng=rng)
    return X * 2 * (n_rows / NEIGHBOURS) ** 0.25, y


def crowded(n_rows: int) -> Labelled:
    """All balls of radius 1 meet, and 85% of the pairs at radius 0.4."""
    rng = np.random.default_rng(0)
    return rng.random((n_rows, 4)), rng.integers(2, size=n_rows)


def repeated(n_rows: int) -> Labelled:
    rng = np.random.default_rng(0)
    return rng.integers(3, size=(n_rows, 3)), rng.integers(10, size=n_rows)


def noise_bound(X: Any, y: Any, radius: float) -> Any:
    return certify.noise_bound(X, radius, noise_rate=NOISE_RATE, n_train=len(X), n_jobs=1)


def linear_screen(X: Any, y: Any, radius: float) -> Any:
    """Screen with a class for every ten rows, which the learner refuses."""
    learner = certify.RobustLinearClassifier(radius)
    with suppress(ValueError):
        return certify.screen(X, np.arange(len(X)) // 10, radius, max_loss=0.9, learner=learner, n_jobs=1)
    return None


def on_one_thread(name: str) -> Callable[..., Any]:
    return partial(getattr(certify, name), n_jobs=1)


_PARTS = ("audit", "risk_floor", "risk_tradeoff", "blame", "conflict_bound")
CASES: dict[str, Case] = {
    **{name: (on_one_thread(name), spread, 1) for name in _PARTS},
    "find_triggers": (lambda X, y, _: certify.find_triggers(X, y), spread, 1),
    "noise_bound": (noise_bound, spread, 1),
    "mixed_risk_floor": (on_one_thread("risk_floor"), customers, CUSTOMER_THREAT),
    "mixed_audit": (on_one_thread("audit"), customers, CUSTOMER_THREAT),
    "all_conflict": (on_one_thread("conflict_bound"), crowded, 1),
    "most_conflict": (on_one_thread("conflict_bound"), crowded, 0.4),
    "repeated_noise_bound": (noise_bound, repeated, 0.5),
    "repeated_blame": (on_one_thread("blame"), repeated, 1),
    "many_classes_screen": (linear_screen, spread, 0.01),
}


def seconds_for(case: Case, n_rows: int) -> float:
    """Return the least time of three runs, or the time of one long run."""
    call, draw, radius = case
    work = partial(call, *draw(n_rows), radius)
    first = timed(work, 1, time.process_time)[0]
    is_repeated = n_rows == SIZES[0] or first < _SECONDS_WORTH_A_REPEAT
    return min(first, timed(work, 2, time.process_time)[0]) if is_repeated else first


def lines(cases: dict[str, Case]) -> Iterator[list[str]]:
    warnings.simplefilter("ignore")
    for name, case in cases.items():
        seconds = np.array([seconds_for(case, n_rows) for n_rows in SIZES])
        growth = " and ".join(f"{ratio:.1f}" for ratio in seconds[1:] / seconds[:-1])
        yield [name, *(f"{value:.3g}" for value in seconds), growth]


def adult_audit() -> str:
    files = {"path": DATA_FOLDER / "adult-train.csv", "test": DATA_FOLDER / "adult-test.csv"}
    read = partial(certify.read_data, **files, names=ADULT_COLUMNS, label="income")
    threat = certify.Threat(budgets=ADULT_BUDGETS, free="fnlwgt")
    reading, adult = timed(read, 2, time.process_time)
    auditing, report = timed(partial(certify.audit, adult, radius=threat, n_jobs=1), 2, time.process_time)
    return (
        f"read in {reading:.2f} s and audited in {auditing:.2f} s; {report.floor.n_vulnerable:,} vulnerable"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    names = parser.parse_args().names
    print(f"{hardware()}\n")
    header = ["Call", *(f"{size:,} rows" for size in SIZES), "Growth"]
    print_table(header, lines({name: CASES[name] for name in names or CASES}))
    if not names:
        print(f"\nAdult: {adult_audit()}")
