"""Tree ensembles on digits with wrong labels, where the trees compete for the attacker's radius.

python -m bench.models.hard_forests [--seeds 5] [--cases 0 1 ...] [--plain]

Each seed shuffles scikit-learn's digits, gives a tenth of 1,300 training rows another label, and fits a
model with its default settings. `model_risk` then has 5 s for the next 50 rows. Compiling is not timed.
"""

import argparse
import sys
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import lightgbm
import numpy as np
import xgboost
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

import certify
from bench.measuring import hardware, print_table, timed
from certify._models.trees import search

MODELS = {
    "forest": RandomForestClassifier,
    "XGBoost": xgboost.XGBClassifier,
    "LightGBM": partial(lightgbm.LGBMClassifier, verbose=-1),
}
CASES = [
    ("forest", "l2", 4),
    ("forest", "l2", 2),
    ("forest", "l2", 6),
    ("forest", "l1", 6),
    ("forest", "l1", 12),
    ("XGBoost", "l2", 2),
    ("LightGBM", "l2", 3),
    ("LightGBM", "l1", 6),
]
N_TRAINING, N_TEST, NOISE, TIME_LIMIT = 1300, 50, 0.1, 5


@cache
def fitted(name: str, seed: int) -> tuple[Any, Any, Any]:
    """The model, and its test rows with their true labels."""
    X, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(seed)
    training, test = np.split(rng.permutation(len(X))[: N_TRAINING + N_TEST], [N_TRAINING])
    shifts = (rng.random(N_TRAINING) < NOISE) * rng.integers(1, 10, N_TRAINING)
    return MODELS[name](random_state=seed).fit(X[training], (y[training] + shifts) % 10), X[test], y[test]


def audit(name: str, seed: int, norm: str, radius: float) -> tuple[float, certify.ModelRisk]:
    given = fitted(name, seed)
    return timed(
        partial(certify.model_risk, *given, radius, norm=norm, time_limit=TIME_LIMIT, progress=False)
    )


def rows(cases: list[int], n_seeds: int) -> Iterator[list[object]]:
    for name, norm, radius in (CASES[case] for case in cases):
        seconds, risks = zip(*(audit(name, seed, norm, radius) for seed in range(n_seeds)), strict=True)
        counts = [
            ", ".join(str(getattr(risk, verdict).sum()) for risk in risks)
            for verdict in ("attacked", "safe", "undecided")
        ]
        yield [name, f"{norm} {radius}", *counts, ", ".join(f"{each:.1f}" for each in seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cases", type=int, nargs="+", default=list(range(len(CASES))))
    parser.add_argument("--plain", action="store_true", help="leave out the Lagrangian bound")
    given = parser.parse_args()
    if given.plain:
        search._FEW_COLUMNS = sys.maxsize
    print(hardware())
    model, X, y = fitted("forest", 0)
    for norm in ("l2", "linf"):  # Each search is compiled, and the black-box attack too.
        certify.model_risk(model, X, y, 0.5, norm=norm, progress=False)
    certify.model_risk(model.predict, X, y, 4, norm="l2", time_limit=1, progress=False)
    print_table(
        ["Model", "Threat", "Attacked", "Safe", "Undecided", "Seconds"], rows(given.cases, given.seeds)
    )


if __name__ == "__main__":
    main()
