"""PGD and `model_risk` on a small network under the attacker's rules, beside brute force."""

import argparse
import time
from itertools import combinations, product

import numpy as np
import pandas as pd
import torch

import certify
from bench.data import DATA_FOLDER
from bench.measuring import hardware, print_table
from bench.networks import perceptron
from certify.torch import AdversarialTrainer, pgd

RISING = {"nb_hyperlinks": 20, "length_url": 10, "nb_slash": 1, "nb_dots": 1, "nb_hyphens": 1, "nb_www": 1}
BUDGETS = {name: (0, most) for name, most in RISING.items()} | {
    "phish_hints": (-1, 0),
    "google_index": (-1, 0),
}


class Standardised(torch.nn.Module):
    def __init__(self, X: pd.DataFrame) -> None:
        super().__init__()
        self.mean = torch.tensor(X.mean().to_numpy(np.float32))
        self.spread = torch.tensor(X.std().replace(0, 1).to_numpy(np.float32))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return (rows - self.mean) / self.spread


def job(name: str) -> tuple[pd.DataFrame, pd.Series, certify.Threat]:
    if name == "credit":
        X = pd.read_csv(DATA_FOLDER / "credit-default.csv.gz")
        y = X.pop(X.columns[-1])
        X = X.drop(columns="ID", errors="ignore").astype(float).assign(used=X.BILL_AMT1 / X.LIMIT_BAL)
        budgets, derived = (
            {"BILL_AMT1": (-20000, 0), "LIMIT_BAL": (0, 50000)},
            {"used": "BILL_AMT1 / LIMIT_BAL"},
        )
        return X, y, certify.Threat(budgets=budgets, derived=derived, sources=1)
    X = pd.read_csv(DATA_FOLDER / "phishing.csv.gz")
    y, budgets = (X.pop("status") == "phishing").astype(int), dict(BUDGETS)
    if name == "wide":
        counts = [c for c in X.select_dtypes(int) if c not in budgets and X[c].min() == 0 and X[c].std() > 1]
        budgets |= dict.fromkeys(counts[:12], (-1, 1))
    bounds = dict.fromkeys(budgets, (0, None))
    return (
        X,
        y,
        certify.Threat(budgets=budgets, bounds=bounds, max_changes=2 if name == "phishing" else 4, sources=1),
    )


def brute_force(model: torch.nn.Module, X: pd.DataFrame) -> np.ndarray:
    evades, rows = np.zeros(len(X), bool), torch.tensor(X.to_numpy(np.float32))
    for names in combinations(BUDGETS, 2):
        at = X.columns.get_indexer(names)
        for steps in product(*(range(BUDGETS[name][0], BUDGETS[name][1] + 1) for name in names)):
            points = rows.clone()
            points[:, at] = (rows[:, at] + torch.tensor(steps)).clamp(min=0)
            evades |= (model(points).argmax(1) == 0).numpy()
    return evades


def line(name: str) -> list[object]:
    X, y, threat = job(name)
    is_test = np.arange(len(X)) % 4 == 3
    trainer = AdversarialTrainer(
        lambda: torch.nn.Sequential(Standardised(X[~is_test]), perceptron(X.shape[1], 64, 32, 2)), 0
    )
    model, X, y = trainer.fit(X[~is_test], y[~is_test]).model_, X[is_test], y[is_test]
    started = time.process_time()
    attack = pgd(model, X, y, threat)
    between = time.process_time()
    risk, sources = certify.model_risk(model, X, y, threat), (y == 1).to_numpy()
    seconds, exact = f"{between - started:.1f}, {time.process_time() - between:.1f}", ""
    if name == "phishing":
        evades = brute_force(model, X[sources])
        assert not (evades & risk.safe[sources]).any()
        exact = str(evades.sum())
    counts = [
        int(rows[sources].sum())
        for rows in (risk.misclassified, attack.success, risk.attacked, risk.undecided)
    ]
    return [name, sources.sum(), counts[0], exact, *counts[1:], seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", default=["phishing", "wide", "credit"])
    torch.set_num_threads(1)
    print(f"{hardware()}; torch {torch.__version__}")
    header = [
        "Job",
        "Rows",
        "Wrong",
        "Brute force",
        "pgd",
        "model_risk",
        "Undecided",
        "CPU seconds",
    ]
    print_table(header, map(line, parser.parse_args().jobs))


if __name__ == "__main__":
    main()
