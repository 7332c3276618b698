"""`read_data` against `pandas.read_csv` on 130 MB of CSV: `python -m bench.reading`. Linux only.

Each read runs in a process of its own, timed with and without its imports. The best of three counts.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas

from .measuring import hardware, peak_memory, print_table, timed

READERS = {"pandas": "read_csv", "certify": "read_data"}
N_BYTES, N_ROWS, REPEATS = 130e6, 100_000, 3


def tables() -> Iterator[tuple[str, pandas.DataFrame]]:
    rng = np.random.default_rng(0)
    numbers = pandas.DataFrame(rng.normal(size=(N_ROWS, 19)).round(7)).add_prefix("x")
    yield "numbers", numbers.assign(label=rng.integers(10, size=N_ROWS))
    mixed = {
        "age": rng.integers(18, 90, N_ROWS),
        "pay": rng.normal(5e4, 1e4, N_ROWS).round(2),
        "score": rng.normal(size=N_ROWS),
        "debt": np.where(rng.random(N_ROWS) < 0.1, np.nan, rng.normal(size=N_ROWS).round(4)),
        "job": rng.choice(["cook", "nurse", "driver, by night", "teacher"], N_ROWS),
        "town": rng.choice([f"Town {number}" for number in range(500)], N_ROWS),
        "joined": np.datetime64("2020-01-01") + rng.integers(1500, size=N_ROWS),
        "member": rng.random(N_ROWS) < 0.5,
        "visits": rng.integers(10**6, size=N_ROWS),
        "label": rng.choice(["yes", "no"], N_ROWS),
    }
    yield "mixed", pandas.DataFrame(mixed)


def measured(reader: str, path: Path) -> list[float]:
    command = [sys.executable, "-m", "bench.reading", reader, str(path)]
    return list(map(float, subprocess.run(command, capture_output=True, check=True).stdout.split()))


def rows(path: Path) -> Iterator[list[str]]:
    for name, table in tables():
        header, _, body = table.to_csv(index=False).partition("\n")
        path.write_text(f"{header}\n{body * round(N_BYTES / len(body))}")
        theirs, ours = np.min(
            [[measured(reader, path) for reader in READERS] for _ in range(REPEATS)], axis=0
        )
        yield [
            f"{name}, {path.stat().st_size / 1e6:.0f} MB",
            *(
                f"{a:.{digits}f} and {b:.{digits}f} ({a / b:.2f}x)"
                for a, b, digits in zip(ours, theirs, (2, 2, 0), strict=True)
            ),
        ]


def main() -> None:
    if sys.argv[1:]:
        reader, path = getattr(import_module(sys.argv[1]), READERS[sys.argv[1]]), sys.argv[2]
        peak, (seconds, _) = peak_memory(lambda: timed(lambda: reader(path), clock=time.process_time))
        print(seconds, time.process_time(), peak / 1e6)
        return
    print(f"{hardware()}; pandas {pandas.__version__}\n")
    with tempfile.TemporaryDirectory() as folder:
        header = ["File", "CPU seconds: ours and pandas'", "With imports", "Peak MB of the process"]
        print_table(header, rows(Path(folder, "table.csv")))


if __name__ == "__main__":
    main()
