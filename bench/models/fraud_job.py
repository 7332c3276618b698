"""The command on the phishing sites under a fraudster's rules, beside a trial of every allowed move.

Run with `python -m bench.models.fraud_job`. It needs the extra `models`.
"""

import resource
import subprocess
import sys
import tempfile
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import tomli_w
from numpy.typing import NDArray

from bench.data import DATA_FOLDER
from bench.measuring import hardware, print_table, timed

REACH = {
    "nb_hyperlinks": 20,
    "length_url": 10,
    **dict.fromkeys(["nb_slash", "nb_dots", "nb_hyphens", "nb_www"], 1),
    **dict.fromkeys(["phish_hints", "google_index"], -1),
}


def write_job(folder: Path, n_rows: int | None = None) -> tuple[Any, pandas.DataFrame, float]:
    """Write sites.csv, threat.toml and model.txt. Return the model, the test rows and the threshold."""
    import lightgbm

    sites = pandas.read_csv(DATA_FOLDER / "phishing.csv.gz", nrows=n_rows)
    X, is_phishing, is_test = sites.drop(columns="status"), sites.status == "phishing", sites.index % 4 == 3
    model = lightgbm.LGBMClassifier(verbose=-1).fit(X[~is_test], is_phishing[~is_test]).booster_
    model.save_model(folder / "model.txt")
    sites[is_test].to_csv(folder / "sites.csv", index=False)
    threat = {
        "sources": ["phishing"],
        "max_changes": 2,
        "budgets": {name: sorted([0, reach]) for name, reach in REACH.items()},
        "bounds": {name: [0, np.inf] for name, reach in REACH.items() if reach < 0},
    }
    (folder / "threat.toml").write_text(tomli_w.dumps(threat))
    threshold = float(np.quantile(model.predict(X[is_test & ~is_phishing]), 0.98))
    return model, sites[is_test].reset_index(drop=True), threshold


def evading_moves(model: Any, rows: pandas.DataFrame, threshold: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """Try every move on every row. Return which of the columns each move changes, and whom it lets evade."""
    steps = {name: np.sign(reach) * np.arange(1, abs(reach) + 1) for name, reach in REACH.items()}
    moves = [
        dict(zip(names, sizes, strict=True))
        for count in range(3)
        for names in combinations(REACH, count)
        for sizes in product(*(steps[name] for name in names))
    ]
    values, places, evades = rows.to_numpy(float), rows.columns.get_indexer(list(REACH)), []
    changes = np.array([[move.get(name, 0) for name in REACH] for move in moves])
    for change in changes:
        moved = values.copy()
        moved[:, places] += change
        is_allowed = (moved[:, places][:, change < 0] >= 0).all(axis=1)
        evades.append(is_allowed & (model.predict(moved) < threshold))
    return changes != 0, np.array(evades)


def children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    print(hardware())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, sites, threshold = write_job(folder)
        line = f"audit sites.csv --model model.txt --threat threat.toml --threshold {threshold}"

        def run(*more: str) -> None:
            command = [sys.executable, "-m", "certify", *line.split(), *more]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)

        def load_libraries() -> None:
            subprocess.run(
                [sys.executable, "-c", "import lightgbm, numba, pandas, treelite, typer"], check=True
            )

        run("--attacks", "attacks.csv")  # It also compiles whatever is not in the cache yet.
        verdicts = pandas.read_csv(folder / "attacks.csv").verdict[is_source := sites.status == "phishing"]
        seconds = [timed(run, 3)[0], *(timed(work, 3, children_seconds)[0] for work in (run, load_libraries))]
    rows = sites[is_source].drop(columns="status")
    evades = evading_moves(model, rows, threshold)[1].any(axis=0)
    n_agreeing = np.sum(np.where(evades, verdicts.isin(["attacked", "wrong"]), verdicts == "safe"))
    print_table(
        [
            "Phishing rows",
            "Evade",
            "Same verdict",
            "Seconds",
            "Processor seconds",
            "Of libraries' imports alone",
        ],
        [[len(rows), evades.sum(), n_agreeing, *(f"{value:.1f}" for value in seconds)]],
    )


if __name__ == "__main__":
    main()
