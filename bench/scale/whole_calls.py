"""Whole calls against the floor, and on two threads against one: python -m bench.scale.whole_calls [NAME ...]

The rows are uniform in six columns, with 10% of their labels wrong and about five others in each ball. Times
are seconds on the wall clock, so nothing else should run. The targets are an audit in 20 times the floor's
time, and 1.7 times the speed on two threads. It fails if the two answers of a call differ.
"""

import argparse
import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import certify
from bench.measuring import hardware, print_table, timed
from bench.scale.datasets import NOISE_RATE
from certify._cli import main as command
from certify._core.results import plain

N_COLUMNS, IN_A_BALL = 6, 5
THREADS = (1, 2)
_ROWS_THAT_LOAD_THE_KERNELS, _REPEATS_OF_THE_FLOOR = 25_000, 5


def uniform(n_rows: int) -> tuple[Any, Any, float]:
    """Return rows, labels and a radius. The cube cuts a width of 2r to 2r - r² on average."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, N_COLUMNS))
    y = certify.corrupt.uniform_noise((X[:, 0] > 0.5).astype(int), NOISE_RATE, rng=rng)
    return X, y, round(1 - (1 - (IN_A_BALL / n_rows) ** (1 / N_COLUMNS)) ** 0.5, 4)


def fit(X: Any, y: Any, radius: float, n_jobs: int) -> Any:
    return certify.RobustTreeClassifier(radius, n_jobs=n_jobs).fit(X, y).decision_function(X[:100]).tolist()


def train(X: Any, y: Any, radius: float, n_jobs: int) -> str:
    """Run `certify train` in this process, so that Python's start is not timed, and return what it prints."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as printed:
        np.savez(data := Path(folder, "rows.npz"), X=X, y=y)
        flags = ["--radius", radius, "--out", Path(folder, "model.json"), "--n-jobs", n_jobs]
        with suppress(SystemExit):
            command(list(map(str, ["train", data, *flags])))
        return Path(folder, "model.json").read_text() + " ".join(
            printed.getvalue().replace(folder, "").split()
        )


CALLS: dict[str, tuple[Callable[..., Any], int]] = {
    "risk_floor": (certify.risk_floor, 400_000),
    "audit": (certify.audit, 400_000),
    "repair": (certify.repair, 100_000),
    "fit": (fit, 200_000),
    "train": (train, 200_000),
}


def lines(names: list[str], n_rows: int | None, repeats: int) -> Iterator[list[str]]:
    floors: dict[int, Any] = {}
    for name in names:
        call, size = CALLS[name][0], n_rows or CALLS[name][1]
        call(*uniform(_ROWS_THAT_LOAD_THE_KERNELS), n_jobs=max(THREADS))
        rows, n_runs = uniform(size), _REPEATS_OF_THE_FLOOR if name == "risk_floor" else repeats
        times, answers = zip(*(timed(partial(call, *rows, n_jobs=n), n_runs) for n in THREADS), strict=True)
        if plain(answers[0]) != plain(answers[1]):
            raise SystemExit(f"{name} gives another answer on two threads")
        seconds = np.array(times)
        if name == "risk_floor":
            floors[size] = seconds
        in_floors = " and ".join(f"{ratio:.0f}" for ratio in seconds / floors[size]) if size in floors else ""
        yield [
            name,
            f"{size:,}",
            *(f"{value:.3g}" for value in times),
            f"{times[0] / times[1]:.2f}",
            in_floors,
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CALLS))
    parser.add_argument("--rows", type=int)
    parser.add_argument("--repeats", type=int, default=2, help="the least time of so many runs counts")
    arguments = parser.parse_args()
    print(f"{hardware()}\n")
    header = ["Call", "Rows", "One thread", "Two threads", "Gain", "Times the floor"]
    print_table(header, lines(arguments.names or list(CALLS), arguments.rows, arguments.repeats))
