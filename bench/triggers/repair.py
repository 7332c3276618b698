"""Wrong labels found beside cleanlab, and what `repair` does to noisy and to true labels.

python -m bench.triggers.repair [letter] [shuttle] [cifar10n] [banking77] [forest] [gains] [overlap]
"""

import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import certify
from bench import data
from bench.measuring import print_table, result_path
from bench.triggers.repair_sets import FILES, clouds, table, thinned
from bench.triggers.sets import banking, banking_embedded, with_noise

Arrays = dict[str, NDArray[Any]]
SETS = {
    "letter": (certify.Threat(1), RandomForestClassifier(100, random_state=0)),
    "shuttle": (certify.Threat(4), RandomForestClassifier(100, random_state=0)),
    "cifar10n": (certify.Threat(0.6, 2), LogisticRegression(C=10, max_iter=300)),
    "banking77": (certify.Threat(0.15, "cosine"), LogisticRegression(C=10, max_iter=300)),
}
CLEANLAB_SCORES = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def load(name: str) -> Arrays:
    if name != "banking77":
        arrays = data.load("cifar10n_features" if name == "cifar10n" else name)
        return arrays | {key: arrays[key].astype(np.float32) for key in ("X", "X_test")}
    clean = np.unique(banking()[1], return_inverse=True)[1]
    X, X_test = banking_embedded("train"), banking_embedded("test")
    return {"X": X, "X_test": X_test, "y_clean": clean, "y": certify.corrupt.uniform_noise(clean, 0.1)}


def probabilities(name: str, arrays: Arrays) -> NDArray[Any]:
    """Five-fold, and kept between runs."""
    if not (path := result_path(f"repair-{name}.npy")).exists():
        np.save(path, cross_val_predict(SETS[name][1], arrays["X"], arrays["y"], method="predict_proba"))
    return np.asarray(np.load(path))


def beside_cleanlab(name: str) -> list[str]:
    """Cleanlab gets its best of four orders in each column, chosen with hindsight."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    arrays, threat = load(name), SETS[name][0]
    X, y, clean, probs = arrays["X"], arrays["y"], arrays["y_clean"], probabilities(name, arrays)
    n_wrong = int(np.sum(y != clean))

    def outcome(order: NDArray[Any]) -> tuple[int, float]:
        fixed, first = y.copy(), order[:n_wrong]
        fixed[first] = clean[first]
        return int(np.sum(fixed != y)), certify.risk_floor(
            X, fixed, threat, X_test=arrays["X_test"]
        ).lower_bound

    qualities = [get_label_quality_scores(y, probs, method=method) for method in CLEANLAB_SCORES]
    qualities.append(qualities[0] - find_label_issues(y, probs, n_jobs=1))
    found, floors = zip(*(outcome(np.argsort(quality, kind="stable")) for quality in qualities), strict=True)
    same = outcome(certify.rank_labels(X, y, threat, pred_probs=probs).order)
    started = time.process_time()
    default = certify.rank_labels(X, y, threat)
    seconds = time.process_time() - started
    outcomes = [(max(found), min(floors)), same, outcome(default.order)]
    return [
        name,
        f"{n_wrong:,}",
        *(f"{count:,} / {floor:.2%}" for count, floor in outcomes),
        f"{seconds:.0f}",
    ]


def forests() -> Iterator[list[str]]:
    arrays, threat = load("shuttle"), SETS["shuttle"][0]
    X, X_test, y_test = arrays["X"], arrays["X_test"], arrays["y_test"]
    repaired = certify.repair(X, arrays["y"], threat, compare=False)
    for name, rows, labels in [
        ("noisy", X, arrays["y"]),
        ("clean", X, arrays["y_clean"]),
        ("repaired", X[repaired.keep], repaired.labels[repaired.keep]),
    ]:
        forest = RandomForestClassifier(30, random_state=0).fit(rows, labels)
        risk = certify.model_risk(forest, X_test[:2000], y_test[:2000], threat)
        floor = certify.risk_floor(rows, labels, threat, X_test=X_test).lower_bound
        shares = [floor, forest.score(X_test, y_test), risk.attacked.mean(), 1 - risk.safe.mean()]
        yield [name, f"{len(rows):,}", *(f"{share:.2%}" for share in shares)]


def gains() -> Iterator[list[str]]:
    for name in ("letter", "shuttle", "cifar10n"):
        arrays = load(name)
        fixed = certify.repair(arrays["X"], arrays["y"], SETS[name][0], compare=False)
        is_wrong, is_left = arrays["y"] != arrays["y_clean"], fixed.keep & (fixed.labels != arrays["y_clean"])
        counts = is_wrong.sum(), is_left.sum(), np.sum(~is_wrong & (fixed.relabelled | ~fixed.keep))
        yield [name, *(f"{count:,}" for count in (*counts, fixed.n_to_review))]


def overlaps() -> Iterator[list[str]]:
    """The largest share of a class that changes, and the rows for review. Then the same sets with noise."""
    threat, sets = certify.Threat(0.1, scale="std"), {name: table(name) for name in FILES}
    for n_classes, n_columns, tails in [(3, 4, 30), (10, 8, 30), (10, 8, 3), (40, 12, 5)]:
        sets[f"{n_classes} clouds, tails {tails}"] = clouds(n_classes, n_columns, tails, seed=2026)
    for name, (X, y) in sets.items():
        cells = []
        for rows, labels in [(X, y), thinned(X, y)] if name in FILES else [(X, y)]:
            fixed = certify.repair(rows, labels, threat, compare=False)
            cells.append(f"{max(own.changed for own in fixed.by_class.values()):.1%} / {fixed.n_to_review}")
        noisy = with_noise(y, 0.1, 0)
        fixed, is_wrong = certify.repair(X, noisy, threat, compare=False), noisy != y
        is_changed = fixed.relabelled | ~fixed.keep
        shares = is_changed[is_wrong].mean(), fixed.review[is_wrong].mean(), is_changed[~is_wrong].mean()
        yield [name, *[*cells, ""][:2], *(f"{share:.1%}" for share in shares)]


if __name__ == "__main__":
    chosen = sys.argv[1:] or [*SETS, "forest", "gains", "overlap"]
    header = ["Set", "Wrong", "Cleanlab: found / floor", "Ours, same model", "Ours, default", "CPU seconds"]
    print_table(header, (beside_cleanlab(name) for name in chosen if name in SETS))
    if "forest" in chosen:
        print_table(["Labels", "Rows", "Floor", "Accuracy", "Attacked", "Not proved safe"], forests())
    if "gains" in chosen:
        print_table(["Set", "Wrong before", "Wrong after", "Right ones changed", "For review"], gains())
    if "overlap" in chosen:
        header = ["Set", "As it is", "At 5%", "Wrong ones changed", "For review", "Right ones changed"]
        print_table(header, overlaps())
