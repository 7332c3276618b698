"""How soon the command answers: python -m bench.kernels.startup [CASE ...]

On 15,000 rows, a run with an empty cache of kernels should take at most twice the time of one with the tuned
kernels, or 6 s, and print the same report. On a small table, the target is at most twice the time to import
numba and scipy.stats.
"""

import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bench import data
from bench.kernels.tables import clusters, tables
from bench.measuring import hardware, print_table, timed
from certify.corrupt import uniform_noise

N_ROWS, N_FEW_ROWS = 15_000, 1000
REPEATS = 5
TUNED = {"CERTIFY_COMPILE_AT_ONCE": "1"}
CASES = {
    "linf": "audit heavy_tails_10.csv --radius 0.5",
    "l2": "audit heavy_tails_30.csv --radius 4 --norm 2",
    "l1": "audit letter.csv --radius 3 --norm 1",
    "mixed": "audit adult.csv --budget age=2 --budget hours=5 --budget gain=1000 --free weight",
    "model": "audit heavy_tails_10.csv --radius 0.5 --model model.json",
    "train": "train heavy_tails_10.csv --radius 0.2 --out trained.json",
    "embeddings": "audit embeddings.npz --radius 0.08 --norm cosine",
    "images-linf": "audit mnist.npz --radius 25",
    "images-l2": "audit mnist.npz --radius 700 --norm 2",
}
ADULT = "age work weight school years married job family race sex gain loss hours country label"


class Run(NamedTuple):
    seconds: float
    processor_seconds: float
    output: bytes


def write_cases(folder: Path) -> None:
    import xgboost

    for name in ("letter", "heavy_tails_30", "heavy_tails_10"):
        X, y = (array[:N_ROWS] for array in next(tables(name))[1::2])
        frame = pd.DataFrame(X).add_prefix("x")
        frame.assign(label=uniform_noise(y, 0.1)).to_csv(folder / f"{name}.csv", index=False)
    xgboost.XGBClassifier(n_estimators=50, max_depth=4).fit(frame, y).save_model(folder / "model.json")
    adult = pd.read_csv(data.DATA_FOLDER / "adult-train.csv", names=ADULT.split(), nrows=N_ROWS)
    adult.to_csv(folder / "adult.csv", index=False)
    for name, table in (("embeddings", clusters(N_ROWS, 0)), ("mnist", next(tables("mnist")))):
        np.savez(folder / f"{name}.npz", X=table[1][:N_ROWS], y=uniform_noise(table[3][:N_ROWS], 0.1))


def write_table(path: Path) -> None:
    """Four measurements and three classes, with a tenth of the labels drawn at random."""
    rng = np.random.default_rng(0)
    X = rng.random((N_FEW_ROWS, 4))
    labels = np.where(
        rng.random(N_FEW_ROWS) < 0.1, rng.integers(3, size=N_FEW_ROWS), (3 * X[:, 0]).astype(int)
    )
    np.savetxt(path, np.column_stack([X, labels]), "%.4g", ",", header="a,b,c,d,label", comments="")


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(arguments: list[str], settings: dict[str, str], folder: Path | None = None) -> Run:
    before, command = processor_seconds(), [sys.executable, *arguments]
    seconds, output = timed(
        partial(
            subprocess.check_output, command, stderr=subprocess.DEVNULL, env=os.environ | settings, cwd=folder
        )
    )
    return Run(seconds, processor_seconds() - before, output)


def first_runs(folder: Path, name: str) -> list[str]:
    """Run a case twice from an empty cache, and twice with the tuned kernels in the usual cache."""
    audit = partial(run, ["-m", "certify", *CASES[name].split(), "--json"], folder=folder)
    fresh = {"NUMBA_CACHE_DIR": str(folder / name), "CERTIFY_COMPILE_AT_ONCE": ""}
    runs = [audit(settings) for settings in (TUNED, fresh, fresh, TUNED)]
    if len({done.output for done in runs}) > 1:
        raise AssertionError(f"the reports of the case {name} differ")
    first, second, warm = runs[1], runs[2], min(runs[0], runs[3])
    cells = (f"{done.seconds:.1f} ({done.processor_seconds:.1f})" for done in (first, second, warm))
    is_met = first.seconds <= max(2 * warm.seconds, 6)
    return [name, *cells, f"{first.seconds / warm.seconds:.1f}", "met" if is_met else "missed"]


def small_table(folder: Path) -> None:
    write_table(table := folder / "table.csv")
    audit = ["-m", "certify", "audit", str(table), "--radius", "0.1"]
    commands = {
        "import numba, scipy.stats": ["-c", "import numba, scipy.stats"],
        "certify --help": ["-m", "certify", "--help"],
        "certify audit": audit,
        "certify audit --html": [*audit, "--html", str(folder / "report.html")],
    }
    # In turns, so that a busy spell on the machine falls on every command alike.
    rounds = [[run(command, TUNED)[:2] for command in commands.values()] for _ in range(REPEATS)]
    least = np.min(rounds, axis=0)
    print(f"{N_FEW_ROWS:,} rows; the least of {REPEATS} runs\n")
    print_table(
        ["Command", "Seconds", "Ratio", "Processor seconds", "Ratio"],
        (
            [name, *(f"{x:.2f}" for x in np.column_stack([both, both / least[0]]).flat)]
            for name, both in zip(commands, least, strict=True)
        ),
    )


if __name__ == "__main__":
    print(f"{hardware()}\n\n{N_ROWS:,} rows; seconds on the clock (and of processor time)\n")
    with tempfile.TemporaryDirectory() as scratch:
        write_cases(Path(scratch))
        print_table(
            ["Case", "First run", "Second run", "Tuned kernels", "Ratio", "Target"],
            (first_runs(Path(scratch), name) for name in sys.argv[1:] or CASES),
        )
        if not sys.argv[1:]:
            print()
            small_table(Path(scratch))
