"""People's mistakes in NoisyAG-News: the ranking beside cleanlab's, and what acting on each gains.

python -m bench.triggers.repair_people
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

import certify
from bench.measuring import print_table
from bench.triggers.repair import CLEANLAB_SCORES
from bench.triggers.repair_sets import news
from bench.triggers.sets import Array

N_TRAINING, N_RECHECKED = 8000, 800
THREAT = certify.Threat(0.15, "cosine")


def probabilities(X: Array, y: Array, C: float = 1, class_weight: str | None = None) -> Array:
    model = LogisticRegression(C=C, class_weight=class_weight, max_iter=300)
    return np.asarray(cross_val_predict(model, X, y, method="predict_proba"))


def cleanlab_orders(y: Array, probs: Array) -> list[Array]:
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    qualities = [get_label_quality_scores(y, probs, method=method) for method in CLEANLAB_SCORES]
    qualities += [
        get_label_quality_scores(y, probs, method=own, adjust_pred_probs=True) for own in CLEANLAB_SCORES[:2]
    ]
    qualities.append(qualities[0] - find_label_issues(y, probs, n_jobs=1))
    return [np.argsort(quality, kind="stable") for quality in qualities]


def rankings() -> Iterator[list[str]]:
    X, y, clean = news()
    is_wrong = y != clean

    def best(name: str, orders: list[Array]) -> list[str]:
        figures = [
            [
                *(is_wrong[order[:k]].mean() for k in (100, 500, 1000, is_wrong.sum())),
                average_precision_score(is_wrong, -np.argsort(order)),
            ]
            for order in orders
        ]
        return [name, *(f"{figure:.1%}" for figure in np.max(figures, axis=0))]

    tried = {key: probabilities(X, y, *key) for key in product((0.1, 0.3, 1, 3), (None, "balanced"))}
    yield best("cleanlab, plain regression", cleanlab_orders(y, tried[1, None]))
    yield best(
        "cleanlab, best of eight", [order for own in tried.values() for order in cleanlab_orders(y, own)]
    )
    yield best("rank_labels, plain regression", [certify.rank_labels(X, y, pred_probs=tried[1, None]).order])
    yield best("rank_labels, default", [(ranking := certify.rank_labels(X, y)).order])
    print(f"\nThe scores add up to {ranking.scores.sum():.0f}, and {is_wrong.sum():,} labels are wrong.\n")


def gains() -> Iterator[list[str]]:
    """Train a logistic regression on the first rows, and test it on the original labels of the others."""
    from cleanlab.filter import find_label_issues

    (X, X_test), (y, _), (clean, y_test) = (np.split(own, [N_TRAINING]) for own in news())
    probs, order = probabilities(X, y, 1, "balanced"), certify.rank_labels(X, y).order
    fixed, issues = certify.repair(X, y, THREAT, compare=False), find_label_issues(y, probs, n_jobs=1)
    every, ranks = np.ones(len(y), bool), np.argsort(order)
    their_ranks = np.argsort(cleanlab_orders(y, probs)[0])
    for name, keep, labels in [
        ("as given", every, y),
        ("repair", fixed.keep, fixed.labels),
        ("cleanlab's issues dropped", ~issues, y),
        ("as many of our first dropped", ranks >= issues.sum(), y),
        (f"cleanlab's first {N_RECHECKED} re-checked", every, np.where(their_ranks < N_RECHECKED, clean, y)),
        (f"our first {N_RECHECKED} re-checked", every, np.where(ranks < N_RECHECKED, clean, y)),
        ("all correct", every, clean),
    ]:
        accuracy = LogisticRegression(max_iter=300).fit(X[keep], labels[keep]).score(X_test, y_test)
        counts = keep.sum(), np.sum(keep & (labels != clean)), np.sum((y == clean) & (~keep | (labels != y)))
        yield [name, *(f"{count:,}" for count in counts), f"{accuracy:.1%}"]


if __name__ == "__main__":
    print_table(["Order", "First 100", "500", "1,000", "1,975", "Average precision"], rankings())
    print_table(["Labels", "Rows", "Wrong", "Right ones changed", "Accuracy"], gains())
