"""`model_risk` under the attacker's rules, with its verdicts checked by asking the model about many moves.

python -m bench.models.rules [--jobs phishing wide ratio] [--models lightgbm linear]

Every fourth row is a test row. Times are from the fitted model to the verdicts, with the kernels compiled.
"""

import argparse
import time
from collections.abc import Iterable, Iterator
from itertools import combinations, product
from typing import Any

import lightgbm
import numpy as np
import pandas
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import certify
from bench.data import DATA_FOLDER
from bench.measuring import hardware, print_table
from bench.models.fraud_job import REACH

MODELS = {
    "lightgbm": lambda: lightgbm.LGBMClassifier(verbose=-1),
    "forest": lambda: RandomForestClassifier(random_state=0),
    "linear": lambda: make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
}
PHISHING_BUDGETS = {column: sorted([0, reach]) for column, reach in REACH.items()}
CREDIT_BUDGETS = {"BILL_AMT1": (-10_000, 10_000), "LIMIT_BAL": (0, 20_000), "PAY_AMT1": (0, 2_000)}
GOAL = {"sources": ["phishing"], "target": "legitimate"}
FALSE_POSITIVES, TIME_LIMIT, N_TRIED = 0.02, 60, 400


class Job:
    """A model, cut where it flags a given share of the first class's test rows, and the rows that attack."""

    def __init__(self, name: str, X: pandas.DataFrame, y: pandas.Series, flagged: float) -> None:
        is_test = np.arange(len(X)) % 4 == 3
        self.name, self.model = name, MODELS[name]().fit(X[~is_test], y[~is_test])
        self.X, self.y = X[is_test], y[is_test]
        self.attacks = (self.y == self.model.classes_[1]).to_numpy()
        self.threshold = float(
            np.quantile(self.model.predict_proba(self.X[~self.attacks])[:, 1], 1 - flagged)
        )

    def evades(self, rows: pandas.DataFrame) -> Any:
        return self.model.predict_proba(rows)[:, 1] < self.threshold

    def row(self, title: str, threat: certify.Threat, moved: Any, *, is_listed: bool = False) -> list[object]:
        """`moved` yields changed copies of the rows that it is given. If `is_listed`, those are all moves."""
        start, cpu = time.perf_counter(), time.process_time()
        risk = certify.model_risk(
            self.model,
            self.X,
            self.y,
            threat,
            threshold=self.threshold,
            time_limit=TIME_LIMIT,
            progress=False,
        )
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        checked = self.attacks & (is_listed | risk.safe)
        evades = np.any([self.evades(rows) for rows in moved(self.X[checked])], axis=0)
        counts = (int(rows[self.attacks].sum()) for rows in (risk.attacked, risk.safe, risk.undecided))
        n_wrong = int(np.sum(evades != risk.attacked[checked]))
        return [title, self.name, *counts, f"{seconds:.3g}", f"{cpu:.3g}", n_wrong]


def phishing(name: str) -> Job:
    X = pandas.read_csv(DATA_FOLDER / "phishing.csv.gz")
    return Job(name, X, X.pop("status"), FALSE_POSITIVES)


def phishing_rows(name: str) -> Iterator[list[object]]:
    def moved(rows: pandas.DataFrame) -> Iterator[pandas.DataFrame]:
        steps = {column: set(range(low, high + 1)) - {0} for column, (low, high) in PHISHING_BUDGETS.items()}
        for columns in (some for count in range(3) for some in combinations(steps, count)):
            for changes in product(*(steps[column] for column in columns)):
                pairs = zip(columns, changes, strict=True)
                yield rows.assign(**{column: (rows[column] + by).clip(0) for column, by in pairs})

    bounds = dict.fromkeys(PHISHING_BUDGETS, (0, None))
    threat = certify.Threat(budgets=PHISHING_BUDGETS, bounds=bounds, max_changes=2, **GOAL)
    yield phishing(name).row("2 of 8 columns", threat, moved, is_listed=True)


def wide_rows(name: str) -> Iterator[list[object]]:
    """Open the 20 columns that LightGBM tests most, either way, by a share of their standard deviation."""
    job, rng = phishing(name), np.random.default_rng(0)
    columns = job.X.columns[np.argsort(-phishing("lightgbm").model.feature_importances_)[:20]]
    for share in (0.1, 1):
        sizes = share * job.X[columns].std()
        sizes = sizes.where(job.X[columns].dtypes == np.dtype(float), sizes.round().clip(1))

        def moved(rows: pandas.DataFrame, sizes: Any = sizes) -> Iterator[pandas.DataFrame]:
            for _ in range(N_TRIED):
                some = rng.choice(columns, 4, replace=False)
                # The threat measures a change in float64, so a corner may round to just outside it.
                steps = sizes[some] * rng.choice([-1, 1], 4) * np.where(sizes[some] % 1, 1 - 1e-9, 1)
                yield rows.assign(**(rows[some] + steps))

        threat = certify.Threat(budgets=sizes.to_dict(), max_changes=4, **GOAL)
        yield job.row(f"4 of 20 columns, by {share} std", threat, moved)


def ratio_rows(name: str) -> Iterator[list[object]]:
    X = pandas.read_csv(DATA_FOLDER / "credit-default.csv.gz").drop(columns="ID")
    y, formula, rng = X.pop("default_payment_next_month"), "BILL_AMT1 / LIMIT_BAL", np.random.default_rng(0)
    job = Job(name, X.assign(used=X.eval(formula)), y, 0.2)

    def moved(rows: pandas.DataFrame) -> Iterator[pandas.DataFrame]:
        for _ in range(N_TRIED):
            steps = {
                column: np.rint(low + (high - low) * rng.beta(0.3, 0.3, len(rows)))
                for column, (low, high) in CREDIT_BUDGETS.items()
            }
            changed = rows.assign(**{column: rows[column] + by for column, by in steps.items()})
            yield changed.assign(used=changed["BILL_AMT1"] / changed["LIMIT_BAL"])

    for title, whole in [("a ratio, whole steps", None), ("a ratio, real steps", False)]:
        threat = certify.Threat(budgets=CREDIT_BUDGETS, derived={"used": formula}, sources=[1], whole=whole)
        yield job.row(title, threat, moved)


JOBS = {"phishing": phishing_rows, "wide": wide_rows, "ratio": ratio_rows}


def all_rows(jobs: Iterable[str], models: list[str]) -> Iterator[list[object]]:
    return (row for job in jobs for name in models for row in JOBS[job](name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["lightgbm", "linear"])
    given = parser.parse_args()
    print(hardware())
    rows = pandas.DataFrame({"a": [0, 1] * 30})
    certify.model_risk(MODELS["lightgbm"]().fit(rows, rows["a"]), rows, rows["a"], 0.1)
    header = ["Job", "Model", "Attacked", "Safe", "Undecided", "Seconds", "CPU", "Refuted"]
    print_table(header, all_rows(given.jobs, given.models))


if __name__ == "__main__":
    main()
