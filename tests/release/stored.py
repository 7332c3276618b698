"""The data behind the files in samples/. It is plain arithmetic, so no random stream can change it."""

from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd

SAMPLES = Path(__file__).with_name("samples")


def people(start=0, n_rows=60):
    row = np.arange(start, start + n_rows)
    return pd.DataFrame(
        {
            "age": 20 + row * 7 % 23,
            "height": 1.5 + row * 5 % 31 / 64,
            "member": row % 3 == 0,
            "floor": pd.Categorical(row * row % 4 + 1),
        }
    )


def kinds(start=0, n_rows=60):
    return np.where(np.arange(start, start + n_rows) * 11 % 7 < 3, "cat", "dog")


def keyed():
    return people().assign(kind=kinds(), note="seen", key=[f"r{row}" for row in range(60)])


def with_twins():
    """Two identical rows under different labels, which lie inside every column's range."""
    rows = people().to_numpy(float)
    return np.vstack([rows, rows[[5, 5]] + [0.5, 0, 0, 0]]), [*kinds(), "cat", "dog"]


def images():
    return (np.arange(30 * 64).reshape(30, 8, 8) ** 2 % 251).astype(np.uint8), np.arange(30) % 3


TESTED = {"X_test": people(100, 20), "y_test_clean": kinds(100, 20)}
# What `verify` is given for each certificate: X, y and its keywords.
CERTIFIED = {
    "frame": (people(), kinds(), {}),
    "frame-whole-numbers": (people().drop(columns="height"), kinds(), {}),
    "frame-tested": (people(), kinds(), TESTED),
    "frame-conflicts": (people(), kinds(), {}),
    "range": (people(), kinds(), {}),
    "range-twins": (*with_twins(), {}),
    "std-curve": (people(), kinds(), {"X_test": TESTED["X_test"]}),
    "fitted": (people(), kinds(), TESTED),
    "ignore": (people().drop(columns="height"), kinds(), {}),
    "images": (*images(), {}),
}
# The files and flags with which the command made each certificate, and those that it needs to verify it.
COMMANDS = {
    "command-semicolons": (
        "semicolons.csv --radius 3 --label kind --id key --ignore note --skip-lines 1 --decimal , "
        "--encoding cp1252 --label-case merge",
        "semicolons.csv",
    ),
    "command-headerless": (
        "bare.txt --no-header --delimiter | --label column5 --ignore column2 --scale range "
        "--test bare-test.txt --trust-test-labels",
        "bare.txt --test bare-test.txt",
    ),
    "command-parquet": ("people.parquet --radius 3 --label kind --id key --ignore note", "people.parquet"),
    "command-index": ("indexed.csv --radius 9 --label kind", "indexed.csv"),
}


def write_tables(folder):
    table = keyed().assign(
        note="café", kind=["Dog" if row == 1 else kind for row, kind in enumerate(kinds())]
    )
    text = "People\n" + table.to_csv(sep=";", decimal=",", index=False, lineterminator="\n")
    (folder / "semicolons.csv").write_text(text, "cp1252")
    for name, rows in (("bare.txt", (0, 60)), ("bare-test.txt", (100, 20))):
        people(*rows).assign(kind=kinds(*rows)).to_csv(folder / name, sep="|", header=False, index=False)
    keyed().to_parquet(folder / "people.parquet")
    people().assign(kind=kinds()).to_csv(folder / "indexed.csv")


def run(*arguments):
    """The command's exit code."""
    (script,) = metadata.entry_points(group="console_scripts", name="certify")
    try:
        script.load()(list(map(str, arguments)))
    except SystemExit as exit:
        return exit.code or 0
    return 0
