"""`certify audit` on a small table, beside importing numba and scipy.stats. The target is at most twice."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench.measuring import hardware, print_table, timed

N_ROWS = 1000
REPEATS = 5


def write_table(path: Path) -> None:
    """Four measurements and three classes, with a tenth of the labels drawn at random."""
    rng = np.random.default_rng(0)
    X = rng.random((N_ROWS, 4))
    labels = np.where(rng.random(N_ROWS) < 0.1, rng.integers(3, size=N_ROWS), (3 * X[:, 0]).astype(int))
    np.savetxt(path, np.column_stack([X, labels]), "%.4g", ",", header="a,b,c,d,label", comments="")


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "table.csv")
        write_table(table)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "cache"))}

        def seconds(*arguments: str) -> tuple[float, float]:
            """On the clock, and of processor time, which other work on the machine disturbs less."""
            command, before = [sys.executable, *arguments], processor_seconds()
            clock = timed(lambda: subprocess.run(command, check=True, capture_output=True, env=environment))[
                0
            ]
            return clock, processor_seconds() - before

        audit = ["-m", "certify", "audit", str(table), "--radius", "0.1"]
        commands = {
            "import numba, scipy.stats": ["-c", "import numba, scipy.stats"],
            "certify --help": ["-m", "certify", "--help"],
            "certify audit": audit,
            "certify audit --html": [*audit, "--html", str(Path(folder, "report.html"))],
        }
        first_run = seconds(*audit)
        # In turns, so that a busy spell on the machine falls on every command alike.
        rounds = [[seconds(*arguments) for arguments in commands.values()] for _ in range(REPEATS)]
    least = np.min(rounds, axis=0)
    times = [*zip(commands, least, strict=True), ("certify audit, empty cache", np.array(first_run))]
    print(f"{hardware()}; {N_ROWS:,} rows; the least of {REPEATS} runs\n")
    print_table(
        ["Command", "Seconds", "Ratio", "Processor seconds", "Ratio"],
        (
            [name, *(f"{x:.2f}" for x in np.column_stack([both, both / least[0]]).flat)]
            for name, both in times
        ),
    )


if __name__ == "__main__":
    main()
