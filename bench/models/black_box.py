"""The black-box attack beside the exact searches: python -m bench.models.black_box [--rows N] [--only TEXT]

Each model is searched twice: as itself, and as a plain function from rows to labels. The share counts only
the rows that the model gets right as they are, since the others need no attack.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import certify
from bench.data import load
from bench.measuring import hardware, print_table

COMMONEST_CLASS = 6


def cases(n_rows: int) -> Iterator[tuple[str, Any, tuple[Any, Any], tuple[Any, Any], certify.Threat]]:
    shuttle = load("shuttle")
    test = shuttle["X_test"][:n_rows], shuttle["y_test"][:n_rows] == COMMONEST_CLASS
    for name, key in [("clean", "y_clean"), ("noisy", "y")]:
        train = shuttle["X"], shuttle[key] == COMMONEST_CLASS
        forest = RandomForestClassifier(random_state=0)
        yield f"Shuttle, forest, {name} labels, l-infinity 4", forest, train, test, certify.Threat(4)
    X, y = load_digits(return_X_y=True)
    train, test = (X[:1300], y[:1300]), (X[1300:][:n_rows], y[1300:][:n_rows])
    for name, model, radius, norm in [
        ("forest", RandomForestClassifier(30, random_state=0), 1, "infinity"),
        ("logistic", LogisticRegression(max_iter=1000), 1, "infinity"),
        ("logistic", LogisticRegression(max_iter=1000), 6, "2"),
        ("logistic", LogisticRegression(max_iter=1000), 16, "1"),
    ]:
        threat = certify.Threat(radius, norm[:3], bounds=(0, 16))
        yield f"Digits, {name}, l-{norm} {radius}", model, train, test, threat


def compared(model: Any, test: tuple[Any, Any], threat: certify.Threat) -> list[str]:
    asked = []

    def function(rows: Any) -> Any:
        asked.append(len(rows))
        return model.predict(rows)

    exact, blind = (certify.model_risk(it, *test, threat, progress=False) for it in (model, function))
    assert not (blind.attacked & exact.safe).any()
    n_exact, n_blind = (np.sum(risk.attacked & ~risk.misclassified) for risk in (exact, blind))
    counts = len(exact.safe), n_exact, exact.undecided.sum(), n_blind, sum(asked) // len(exact.safe)
    return [*(f"{count:,}" for count in counts), f"{n_blind / n_exact:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    options = parser.parse_args()
    print(hardware())
    print_table(
        ["Case", "Rows", "Exact search attacks", "and leaves open", "Black box", "Queries a row", "Share"],
        (
            [name, *compared(model.fit(*train), test, threat)]
            for name, model, train, test, threat in cases(options.rows)
            if options.only in name
        ),
    )


if __name__ == "__main__":
    main()
