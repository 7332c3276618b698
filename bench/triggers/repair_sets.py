"""Tables whose labels are true and whose classes overlap, for the benchmarks and tests of `repair`."""

from typing import Any

import numpy as np
import pandas as pd

from bench import data
from bench.triggers.sets import Array, adult

FILES = {
    "credit-default": "credit-default.csv.gz",
    "insurance-fraud": "insurance-fraud.csv.gz",
    "telco": "telco.csv",
    "adult": "adult-train.csv",
    "german": "german.csv",
    "breast-cancer-wisconsin": "breast-cancer-wisconsin.csv",
    "phishing": "phishing.csv.gz",
}
_IDS = ["ID", "PolicyNumber", "customerID"]


def table(name: str) -> tuple[pd.DataFrame, Array]:
    if name == "adult":
        return adult()
    header = None if name in ("german", "breast-cancer-wisconsin") else 0
    rows = pd.read_csv(data.DATA_FOLDER / FILES[name], header=header, na_values=[" ", "?"])
    labels = rows.pop("FraudFound_P" if name == "insurance-fraud" else rows.columns[-1]).to_numpy()
    return rows.drop(columns=_IDS, errors="ignore").rename(columns=str), labels


def thinned(X: Any, y: Array, share: float = 0.05, seed: int = 0) -> tuple[Any, Array]:
    """With the rarer of two classes cut to this share of the rows."""
    classes, counts = np.unique(y, return_counts=True)
    rare = np.random.default_rng(seed).permutation(np.flatnonzero(y == classes[counts.argmin()]))
    keep = ~np.isin(np.arange(len(y)), rare[round(counts.max() * share / (1 - share)) :])
    return X[keep], y[keep]


def clouds(
    n_classes: int, n_columns: int, tails: float, seed: int, n_rows: int = 4000
) -> tuple[Array, Array]:
    """Classes of unequal size and spread that overlap, from Student's law with `tails` degrees of freedom."""
    generator = np.random.default_rng(seed)
    y = generator.choice(n_classes, n_rows, p=generator.dirichlet(np.full(n_classes, 5)))
    centres, spreads = generator.normal(size=(n_classes, n_columns)), generator.uniform(0.4, 0.9, n_classes)
    return centres[y] + spreads[y, None] * generator.standard_t(tails, (n_rows, n_columns)), y
