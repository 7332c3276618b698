"""Sets for the benchmarks and tests of `repair`: overlapping classes, and the mistakes of annotators."""

from typing import Any

import numpy as np
import pandas as pd

import certify
from bench import data
from bench.measuring import result_path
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


def news() -> tuple[Array, Array, Array]:
    """MiniLM's features of NoisyAG-News, kept between runs; people's labels; and the original ones."""
    rows = pd.read_csv(data.DATA_FOLDER / "noisy-ag-news.csv.gz")
    if not (path := result_path("noisy-ag-news-minilm.npy")).exists():
        np.save(path, certify.embed(rows["text"].tolist()))
    return np.load(path), rows["label"].to_numpy(), rows["label_clean"].to_numpy()


CROWDS = ("three alike", "two spammers", "uneven crowd", "one vote each", "shared mistakes")


def simulated_votes(truth: Array, crowd: str, seed: int) -> Array:
    """Return a column of labels for each simulated annotator, with NaN where one skipped a row.

    Classes count from 0. Each annotator has a favourite wrong label for each class, which takes half of their
    mistakes. A spammer labels at random, or always alike.
    """
    generator, n_rows, n_classes = np.random.default_rng([seed, 4]), len(truth), truth.max() + 1
    accuracies = {
        "three alike": [0.75] * 3,
        "two spammers": [0.9, 0.8, 0.7, 0, 0],
        "shared mistakes": [0.9] * 3,
    }
    own = np.array(accuracies.get(crowd, [*generator.uniform(0.6, 0.95, 24), *[0] * 6]))
    votes = np.empty((n_rows, len(own)))
    for at, accuracy in enumerate(own):
        favourite, other = (generator.integers(1, n_classes, size) for size in (n_classes, n_rows))
        shifts = np.where(generator.random(n_rows) < 0.5, favourite[truth], other)
        votes[:, at] = (truth + shifts * (generator.random(n_rows) >= accuracy)) % n_classes
        if accuracy == 0:
            votes[:, at] = generator.integers(n_classes, size=n_rows if at % 2 else 1)
    if (
        crowd == "shared mistakes"
    ):  # On a fifth of the rows, each annotator falls for one decoy half of the time.
        decoys = (truth + generator.integers(1, n_classes, n_rows)) % n_classes
        is_misled = (generator.random((n_rows, 1)) < 0.2) & (generator.random(votes.shape) < 0.5)
        votes = np.where(is_misled, decoys[:, None], votes)
    n_votes = {"two spammers": 3, "one vote each": 1, "uneven crowd": generator.integers(1, 6, (n_rows, 1))}
    # In a large crowd, the k-th busiest annotator labels about 1/k as many rows as the first.
    zeal = 1 / generator.permutation(np.arange(1, 31)) if len(own) == 30 else np.ones(len(own))
    turns = np.argsort(np.argsort(generator.exponential(size=votes.shape) / zeal, axis=1), axis=1)
    return np.where(turns < n_votes.get(crowd, len(own)), votes, np.nan)[:, generator.permutation(len(own))]
