"""The audit of the Adult census table, and how the audit of a mixed table grows with its rows."""

import time
import warnings

import numpy as np
import pandas as pd

import certify
from bench.data import ADULT_BUDGETS, ADULT_COLUMNS, DATA_FOLDER
from bench.scale_growth import on_one_thread, print_growth

THREAT = certify.Threat(budgets={"age": 2, "income": 1000, "joined": 30}, free="channel")


def customers(n_rows):
    """More rows bring more branches, so that the neighbours of a row stay as many."""
    rng = np.random.default_rng(0)
    age, income = rng.integers(18, 80, n_rows), rng.lognormal(9.5, 0.5, n_rows).round(2)
    table = {
        "age": age,
        "income": np.where(rng.random(n_rows) < 0.05, np.nan, income),
        "joined": np.datetime64("2024-01-01") + rng.integers(365, size=n_rows).astype("m8[D]"),
        "branch": np.char.add("b", rng.integers(n_rows // 5000, size=n_rows).astype(str)),
        "member": rng.random(n_rows) < 0.3,
        "channel": rng.choice(["web", "shop", "phone"], n_rows),
    }
    return pd.DataFrame(table), (age > 45) ^ (rng.random(n_rows) < 0.1)


def timed(call, *arguments, **options):
    started = time.process_time()
    return call(*arguments, **options), time.process_time() - started


def main():
    warnings.simplefilter("ignore", certify.DataWarning)
    files = {"path": DATA_FOLDER / "adult-train.csv", "test": DATA_FOLDER / "adult-test.csv"}
    threat = certify.Threat(budgets=ADULT_BUDGETS, free="fnlwgt")
    for _ in range(2):  # The first time loads the kernels.
        adult, reading = timed(certify.read_data, **files, names=ADULT_COLUMNS, label="income")
        report, auditing = timed(certify.audit, adult, radius=threat, n_jobs=1)
    print(
        f"Adult: read in {reading:.2f} and audited in {auditing:.2f} CPU s; {report.floor.n_vulnerable:,} "
        "vulnerable\n"
    )
    print_growth({name: (on_one_thread(name), customers, THREAT) for name in ("risk_floor", "audit")})


if __name__ == "__main__":
    main()
