"""The linear learner, the trees and "auto" in `screen` and `filter_backdoors`, on poisoned tables."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas
from sklearn.datasets import load_breast_cancer

import certify
from bench.data import ADULT_BUDGETS, ADULT_COLUMNS, DATA_FOLDER, load
from bench.measuring import print_table

MOST_ROWS, POISON, SEED = 6000, 0.03, 0


def tables() -> Iterator[tuple[str, Any, Any, dict[str, float], Any, float]]:
    """Give each one's name, rows, labels, budgets, target label and `max_loss`."""
    shuttle = load("shuttle")
    X, y = pandas.DataFrame(shuttle["X"]).rename(columns=str), shuttle["y_clean"]
    yield "Shuttle", X, y, dict.fromkeys(X, 2), np.argsort(np.bincount(y))[-2], 0.1
    X = pandas.read_csv(DATA_FOLDER / "adult-train.csv", names=ADULT_COLUMNS, skipinitialspace=True)
    yield "Adult", X, X.pop("income").to_numpy(), dict(ADULT_BUDGETS), ">50K", 0.25
    X = pandas.read_csv(DATA_FOLDER / "phishing.csv.gz")
    budgets = {"nb_hyperlinks": 20.0, "length_url": 10, "nb_slash": 1, "nb_dots": 1, "nb_hyphens": 1}
    yield "Phishing", X, X.pop("status").to_numpy(), budgets, "legitimate", 0.15
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    yield "Breast cancer", X, y.to_numpy(), dict(0.1 * X.std()), 1, 0.2


def lines(
    name: str, X: Any, y: Any, budgets: dict[str, float], target: Any, max_loss: float
) -> Iterator[Any]:
    """The trigger moves every column by its whole budget, and poisoned rows replace their originals."""
    generator, threat = np.random.default_rng(SEED), certify.Threat(budgets=budgets)
    order = generator.permutation(len(y))
    train, test = np.split(order[: MOST_ROWS * 3 // 2], [min(MOST_ROWS, len(y) * 2 // 3)])
    trigger = np.array([budgets.get(column, 0) for column in X]) * generator.choice([-1, 1], X.shape[1])
    poisoned = certify.corrupt.add_backdoor(
        X.iloc[train].reset_index(drop=True), y[train], trigger, target, fraction=POISON, replace=True
    )
    X_poisoned = pandas.DataFrame(poisoned.X, columns=X.columns).astype(X.dtypes)
    victims = X.iloc[test[y[test] != target]]
    stamped = victims.assign(**{at: victims[at] + move for at, move in zip(X, trigger, strict=True) if move})
    learners: dict[str, Any] = {
        "linear": certify.RobustLinearClassifier(threat),
        "trees": certify.RobustTreeClassifier(threat),
        "auto": "auto",
    }
    for kind, learner in learners.items():
        start = time.process_time()
        verdict = certify.screen(X_poisoned, poisoned.y, threat, max_loss=max_loss, learner=learner)
        seconds = time.process_time() - start
        kept = certify.filter_backdoors(X_poisoned, poisoned.y, learner=learner, threat=threat)
        fit = certify.fit_filtered(
            X_poisoned, poisoned.y, filter=lambda X, y, kept=kept: kept, learner=learner, threat=threat
        )
        yield {
            "table": name,
            "learner": kind if kind != "auto" else f"auto: {type(fit.model).__name__}",
            "screen": f"{verdict.verdict} at {verdict.loss:.1%}",
            "its CPU seconds": f"{seconds:.1f}",
            "poison dropped": f"{np.mean(~kept.keep[poisoned.is_poison]):.1%}",
            "by the search": f"{np.mean(kept.trigger_search.flagged[poisoned.is_poison]):.1%}",
            "clean dropped": f"{np.mean(~kept.keep[~poisoned.is_poison]):.1%}",
            "clean test loss": f"{fit.model.robust_loss(X.iloc[test], y[test]):.1%}",
            "stamped to target": f"{np.mean(fit.model.predict(stamped) == target):.1%}",
        }


if __name__ == "__main__":
    results = [line for table in tables() for line in lines(*table)]
    print_table(list(results[0]), (list(line.values()) for line in results))
