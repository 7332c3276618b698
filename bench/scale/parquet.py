"""`certify audit` on a Parquet folder, under a cap on memory: python -m bench.scale.parquet (Linux only)

The cap is that of bench.scale.mapped. Each row is from `datasets.customers`, with a vector that is free.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.measuring import hardware
from bench.scale.datasets import CUSTOMER_THREAT, customers

ROWS_PER_FILE = 25_000


def write_folder(folder: Path, n_rows: int, width: int) -> None:
    (frame, labels), rng = customers(n_rows), np.random.default_rng(0)
    table = pa.Table.from_pandas(frame.assign(label=labels))
    for start in range(0, n_rows, ROWS_PER_FILE):
        part = table.slice(start, ROWS_PER_FILE)
        vectors = pa.FixedSizeListArray.from_arrays(rng.random(len(part) * width, np.float32), width)
        pq.write_table(part.append_column("v", vectors), folder / f"{start:09}.parquet", use_dictionary=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--cap-gb", type=float, default=1.8)
    parser.add_argument("--folder", help="for the files, which are deleted afterwards")
    arguments = parser.parse_args()
    cap = int(arguments.cap_gb * 1e9)
    threat = [f"--budget={name}={amount}" for name, amount in CUSTOMER_THREAT.budgets.items()]
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        write_folder(Path(folder), arguments.rows, arguments.width)
        size = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e9
        print(f"{hardware()}. {size:.2f} GB of Parquet, under a cap of {arguments.cap_gb} GB.\n", flush=True)
        subprocess.run(
            [
                sys.executable,
                "-m",
                "certify",
                "audit",
                folder,
                *threat,
                "--free=channel",
                "--free=v",
                "--n-jobs=1",
            ],
            preexec_fn=partial(resource.setrlimit, resource.RLIMIT_DATA, (cap, cap)),
            # Arrow's own allocator reserves a gigabyte that it does not use, and the cap would count it.
            env=os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"},
            check=True,
        )
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"\n{usage.ru_utime + usage.ru_stime:.0f} processor seconds")


if __name__ == "__main__":
    main()
