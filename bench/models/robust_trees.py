"""`RobustTreeClassifier` with its defaults: proved risk, evasion, accuracy and speed.

    python -m bench.models.robust_trees [PART ...]

The parts are tables, images, mnist, fashion, phishing, others, tradeoff, speed and growth. By default all
run. Times are processor seconds on one thread.
"""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.datasets import load_breast_cancer, load_digits, make_classification

import certify
from bench.data import ADULT_BUDGETS, ADULT_COLUMNS, DATA_FOLDER, load
from bench.measuring import hardware, print_table, timed
from certify import RobustTreeClassifier, Threat

Split = tuple[Any, Any, Any, Any]
Rows = Iterator[tuple[Any, ...]]

PHISHING_STEPS = {
    "nb_hyperlinks": 20,
    "length_url": 10,
    **dict.fromkeys(("nb_slash", "nb_dots", "nb_hyphens", "nb_www"), 1),
    **dict.fromkeys(("phish_hints", "google_index"), -1),
}
RISK_HEADER = ("Data", "Test rows", "Clean error", "Risk, at most", "Undecided", "Training", "Proof")

cpu_timed = partial(timed, clock=time.process_time)
lightgbm = partial(LGBMClassifier, n_jobs=1, verbose=-1)
robust = partial(RobustTreeClassifier, n_jobs=1, progress=False)


def arrays(name: str, classes: tuple[int, ...] | None = None, n_test: int | None = None) -> Split:
    data = load(name)
    parts = []
    for X, y in ((data["X"], data["y"]), (data["X_test"][:n_test], data["y_test"][:n_test])):
        kept = slice(None) if classes is None else np.isin(y, classes)
        parts += [X[kept].reshape(-1, 28, 28) / 255 if "mnist" in name else X[kept], y[kept]]
    return parts[0], parts[1], parts[2], parts[3]


def every_fourth(X: Any, y: Any) -> Split:
    is_test = np.arange(len(y)) % 4 == 3
    return X[~is_test], np.asarray(y)[~is_test], X[is_test], np.asarray(y)[is_test]


def table(file: str, label: int = -1, without: tuple[Any, ...] = (), **options: Any) -> Split:
    frame = pd.read_csv(DATA_FOLDER / file, na_values=["?", " "], **options).drop(columns=list(without))
    frame = frame.rename(columns=str).astype(
        {str(name): "category" for name in frame if frame[name].dtype.kind == "O"}
    )
    y = frame.pop(frame.columns[label])
    return every_fourth(frame, y)


def adult() -> Split:
    read = partial(pd.read_csv, names=ADULT_COLUMNS, skipinitialspace=True, na_values="?", comment="|")
    train, test = read(DATA_FOLDER / "adult-train.csv"), read(DATA_FOLDER / "adult-test.csv")
    frame = pd.concat([train, test], ignore_index=True)
    y = frame.pop("income").str.rstrip(".").to_numpy()
    frame = frame.astype({name: "category" for name in frame if frame[name].dtype.kind == "O"})
    return frame[: len(train)], y[: len(train)], frame[len(train) :], y[len(train) :]


def risk_of(model: Any, split: Split, threat: Any) -> Any:
    return certify.model_risk(model, split[2], split[3], threat, time_limit=np.inf, n_jobs=1, progress=False)


def risk_row(title: str, split: Split, threat: Any, **options: Any) -> tuple[Any, ...]:
    training, model = cpu_timed(lambda: robust(threat, **options).fit(*split[:2]))
    proof, risk = cpu_timed(lambda: risk_of(model, split, threat))
    shares = (f"{mask.mean():.2%}" for mask in (risk.misclassified, ~risk.safe))
    undecided = np.sum(~risk.safe & ~risk.attacked)
    return title, f"{len(risk.safe):,}", *shares, undecided, f"{training:.1f} s", f"{proof:.1f} s"


def tables() -> None:
    jobs = [("shuttle", 4, 2000), ("shuttle", 4, None), ("letter", 0.75, 1000), ("letter", 0.75, None)]
    rows = (risk_row(f"{name}, {radius}", arrays(name, n_test=n), radius) for name, radius, n in jobs)
    print_table(RISK_HEADER, rows)


def images() -> None:
    jobs = [("mnist", (2, 6), 0.3), ("fashion_mnist", (5, 7), 0.1)]
    print_table(RISK_HEADER, (risk_row(f"{name} {pair}", arrays(name, pair), r) for name, pair, r in jobs))


def mnist() -> None:
    print_table(RISK_HEADER, [risk_row("mnist", arrays("mnist"), 0.3)])


def fashion() -> None:
    print_table(RISK_HEADER, [risk_row("fashion_mnist", arrays("fashion_mnist"), 0.1)])


def phishing() -> None:
    print_table(("Budgets", "Training", "Missed with no attack", "Evade"), _phishing_rows())


def _phishing_rows() -> Rows:
    X, y, X_test, y_test = table("phishing.csv.gz")
    y, y_test = y == "phishing", y_test == "phishing"
    for title in ("one-way", "two-way"):
        ends = {
            name: (min(step, 0), max(step, 0)) if title == "one-way" else (-abs(step), abs(step))
            for name, step in PHISHING_STEPS.items()
        }
        threat = Threat(budgets=ends, max_changes=2, sources=[True], bounds=dict.fromkeys(ends, (0, None)))
        others = X.drop(columns=list(ends))
        learners: dict[str, Callable[[], Any]] = {
            "LightGBM": partial(lightgbm().fit, X, y),
            "LightGBM without the eight columns": partial(lightgbm().fit, others, y),
            "LightGBM, four rounds of retraining on attacks": partial(_retrained, X, y, threat),
        }
        learners |= {
            f"Ours, seed {seed}": partial(robust(threat, random_state=seed).fit, X, y) for seed in range(5)
        }
        if title == "one-way":
            signs = [np.sign(PHISHING_STEPS.get(name, 0)) for name in X]
            learners["LightGBM, monotone"] = partial(lightgbm(monotone_constraints=signs).fit, X, y)
        for name, learn in learners.items():
            model = learn()
            inputs = X_test[list(model.feature_names_in_)]
            cut = _cut(model, inputs[~y_test])
            missed = evading = model.predict_proba(inputs[y_test])[:, 1] < cut
            if "without" not in name:
                evading = ~_evasions(model, inputs, y_test, threat, cut).safe[y_test]
            yield title, name, f"{missed.mean():.1%}", f"{evading.mean():.1%}"


def _cut(model: Any, honest: Any) -> float:
    """Find the least threshold that flags no more than 2% of the honest rows."""
    return float(np.nextafter(np.quantile(model.predict_proba(honest)[:, 1], 0.98, method="higher"), 1))


def _evasions(model: Any, X: Any, y: Any, threat: Threat, cut: float) -> Any:
    return certify.model_risk(model, X, y, threat, threshold=cut, time_limit=np.inf, n_jobs=1, progress=False)


def _retrained(X: Any, y: Any, threat: Threat) -> Any:
    """Add to the training rows each attack that takes one below a probability of 0.9, four times over."""
    rows, labels, model = X, y, lightgbm().fit(X, y)
    for _ in range(4):
        risk = _evasions(model, X, y, threat, 0.9)
        found = risk.attacked & y
        rows, labels = pd.concat([rows, risk.examples[found]]), np.append(labels, y[found])
        model = lightgbm().fit(rows, labels)
    return model


def _other_jobs() -> Iterator[tuple[str, Split, Any]]:
    tenth = Threat(radius=0.1, scale="std", whole=False)
    yield "adult", adult(), Threat(budgets=ADULT_BUDGETS)
    yield "credit-default", table("credit-default.csv.gz"), tenth
    yield "telco", table("telco.csv", without=("customerID",)), tenth
    yield "german", table("german.csv", header=None), tenth
    yield "breast cancer", every_fourth(*load_breast_cancer(return_X_y=True)), replace(tenth, radius=0.25)
    yield "digits", every_fourth(*load_digits(return_X_y=True)), 2
    yield "skin", arrays("skin", n_test=5000), 4


def others() -> None:
    def rows() -> Rows:
        for title, split, threat in _other_jobs():
            models = (each.fit(*split[:2]) for each in (lightgbm(), robust(0), robust(threat)))
            risks = [risk_of(model, split, threat) for model in models]
            yield title, *(f"{risk.misclassified.mean():.1%} / {np.mean(~risk.safe):.1%}" for risk in risks)

    print_table(("Clean error / risk", "LightGBM", "Ours at radius 0", "Ours"), rows())


def tradeoff() -> None:
    split, threat = adult(), Threat(budgets=ADULT_BUDGETS)
    rows = (
        risk_row(f"robustness={share}", split, threat, robustness=share) for share in (0, 0.1, 0.5, 0.8, 1)
    )
    print_table(RISK_HEADER, rows)


def speed() -> None:
    def rows() -> Rows:
        jobs = [("adult, radius 0", adult(), 0), ("phishing", table("phishing.csv.gz"), 1)]
        jobs += [("shuttle", arrays("shuttle"), 4), ("letter", arrays("letter"), 0.75)]
        for title, split, threat in [*jobs, *_other_jobs()]:
            fits = (
                partial(each.fit, *split[:2])
                for each in (robust(threat), lightgbm(n_estimators=robust().n_estimators))
            )
            ours, theirs = (cpu_timed(fit, 2)[0] for fit in fits)
            yield title, f"{len(split[1]):,}", f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.1f}"

    print_table(("Data", "Rows", "Ours", "LightGBM", "Ratio"), rows())


def growth() -> None:
    def rows() -> Rows:
        X, y = make_classification(10**6, 20, n_informative=10, flip_y=0.1, random_state=0)
        before = np.nan
        for n in (10**4, 10**5, 10**6):
            seconds = cpu_timed(partial(robust(0.1).fit, X[:n], y[:n]), 1 + (n < 10**6))[0]
            yield f"{n:,}", f"{seconds:.1f} s", "" if np.isnan(before) else f"{seconds / before:.1f}"
            before = seconds

    print_table(("Rows", "Training", "Times the last"), rows())


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (tables, images, mnist, fashion, phishing, others, tradeoff, speed, growth)
    }
    print(hardware())
    X, y = make_classification(100, random_state=0)
    risk_of(robust(0.1).fit(X, y), (X, y, X, y), 0.1)  # This compiles the kernels.
    for name in sys.argv[1:] or parts:
        print()
        parts[name]()
