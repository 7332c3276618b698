"""How soon `certify audit` answers: python -m bench.kernels.startup

On a small table the target is at most twice the time to import numba and scipy.stats. On 15,000 rows with an
empty cache of kernels, it is at most three times the time with a full one.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bench.kernels.tables import tables
from bench.measuring import hardware, print_table, timed
from certify.corrupt import uniform_noise

N_ROWS = 1000
REPEATS = 5
RADII = {"heavy_tails_10": 0.5, "shuttle": 2, "letter": 1, "heavy_tails_30": 2}


def write_table(path: Path) -> None:
    """Four measurements and three classes, with a tenth of the labels drawn at random."""
    rng = np.random.default_rng(0)
    X = rng.random((N_ROWS, 4))
    labels = np.where(rng.random(N_ROWS) < 0.1, rng.integers(3, size=N_ROWS), (3 * X[:, 0]).astype(int))
    np.savetxt(path, np.column_stack([X, labels]), "%.4g", ",", header="a,b,c,d,label", comments="")


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds(cache: Path, *arguments: str) -> tuple[float, float]:
    """On the clock, and of processor time, which other work on the machine disturbs less."""
    environment, before = os.environ | {"NUMBA_CACHE_DIR": str(cache)}, processor_seconds()
    run = partial(
        subprocess.run, [sys.executable, *arguments], check=True, capture_output=True, env=environment
    )
    return timed(run)[0], processor_seconds() - before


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
    rounds = [[seconds(folder / "cache", *command) for command in commands.values()] for _ in range(REPEATS)]
    least = np.min(rounds, axis=0)
    print(f"{N_ROWS:,} rows; the least of {REPEATS} runs\n")
    print_table(
        ["Command", "Seconds", "Ratio", "Processor seconds", "Ratio"],
        (
            [name, *(f"{x:.2f}" for x in np.column_stack([both, both / least[0]]).flat)]
            for name, both in zip(commands, least, strict=True)
        ),
    )


def first_runs(folder: Path) -> Iterator[list[str]]:
    for name, radius in RADII.items():
        X, y = (array[:15_000] for array in next(tables(name))[1::2])
        pd.DataFrame(X).add_prefix("x").assign(label=uniform_noise(y, 0.1)).to_csv(
            folder / "rows.csv", index=False
        )
        audit = ["-m", "certify", "audit", str(folder / "rows.csv"), "--radius", str(radius)]
        cold, *later = (seconds(folder / name, *audit)[1] for _ in range(3))
        yield [name, f"{cold:.1f}", f"{min(later):.1f}", f"{cold / min(later):.1f}"]


if __name__ == "__main__":
    print(f"{hardware()}\n")
    with tempfile.TemporaryDirectory() as name:
        print_table(
            ["15,000 rows", "Empty cache (processor seconds)", "Full cache", "Ratio"], first_runs(Path(name))
        )
        print()
        small_table(Path(name))
