"""How many rows stay undecided for models that combine several members, on the phishing sites."""

import argparse
import math
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn import ensemble
from sklearn import preprocessing as pre
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import certify
from bench.data import DATA_FOLDER
from bench.measuring import print_table

SHARE_OF_SPREAD = 0.1
N_MOVING = 20


def line(step: Any = None) -> Any:
    return make_pipeline(step or pre.StandardScaler(), LogisticRegression(max_iter=1000))


def boosting() -> Any:
    return LGBMClassifier(n_jobs=1, verbose=-1)


def forest() -> Any:
    return ensemble.RandomForestClassifier(random_state=0)


def trio(voting: str) -> Any:
    return ensemble.VotingClassifier([("a", line()), ("b", forest()), ("c", boosting())], voting=voting)


MODELS: dict[str, Callable[[], Any]] = {
    "sigmoid line": lambda: CalibratedClassifierCV(line()),
    "isotonic line": lambda: CalibratedClassifierCV(line(), method="isotonic"),
    "sigmoid boosting": lambda: CalibratedClassifierCV(boosting()),
    "isotonic boosting": lambda: CalibratedClassifierCV(boosting(), method="isotonic"),
    "soft vote": lambda: trio("soft"),
    "hard vote": lambda: trio("hard"),
    "bagged lines": lambda: ensemble.BaggingClassifier(line(), random_state=0),
    "sigmoid forest": lambda: CalibratedClassifierCV(forest()),
    "scorecard": lambda: line(pre.KBinsDiscretizer()),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--norm", default="inf")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    X = pd.read_csv(DATA_FOLDER / "phishing.csv.gz")
    y, X = X.pop("status").to_numpy(str), X.astype(float)
    is_test = np.arange(len(X)) % 4 == 3
    moving = X.nunique().sort_values(kind="stable").index[-N_MOVING:]
    spreads = (X.quantile(0.9) - X.quantile(0.1))[moving]
    threat = certify.Threat(norm=arguments.norm, budgets=(SHARE_OF_SPREAD * spreads).to_dict())

    test = np.flatnonzero(is_test)[: arguments.rows]

    def measured(name: str) -> list[str]:
        model = MODELS[name]().fit(X[~is_test], y[~is_test])
        began = time.process_time()
        rows, labels = X.iloc[test], y[test]
        risk = certify.model_risk(model, rows, labels, threat, time_limit=math.inf, n_jobs=1)
        seconds = time.process_time() - began
        return [name, f"{risk.attacked.mean():.1%}", f"{risk.undecided.mean():.1%}", f"{seconds:.1f}"]

    print_table(["Model", "Attacked", "Undecided", "CPU seconds"], map(measured, arguments.models))


if __name__ == "__main__":
    main()
