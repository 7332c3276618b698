"""Theorem 22 of Manoj and Blum in both directions: python -m bench.papers.backdoors.margins.

A small trigger leaves no separator with the margin that the learner asks for, and a large one does.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.svm import SVC

import certify
from bench.measuring import print_table
from certify import corrupt

N_COLUMNS, RANK, REACH, N_TEST_ROWS, N_TRIALS, POISON_SHARE = 20, 3, 2, 1000, 20, 0.1
KNOWN_MARGIN, SIZES = 0.5, (0.25, 0.5, 0.9, 1.5, 1.75, 4)
"""Clean rows keep a margin of 1, so a learner may insist on anything less."""


def clean_rows(n_rows: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """In the first RANK columns. The sign of the first is the class, and its size lies from 1 to REACH."""
    X, y = np.zeros((n_rows, N_COLUMNS)), rng.integers(2, size=n_rows)
    X[:, 1:RANK] = rng.uniform(-1, 1, (n_rows, RANK - 1))
    X[:, 0] = (2 * y - 1) * rng.uniform(1, REACH, n_rows)
    return X, y


@dataclass(frozen=True)
class Outcome:
    test: certify.MarginTest
    clean_error: float
    backdoor_success: float


def attacked(size: float, n_rows: int, rng: np.random.Generator) -> Outcome:
    """The poison is fresh rows, so no original gives it away. The model is the widest separator."""
    (X, y), (X_test, y_test) = clean_rows(n_rows, rng), clean_rows(N_TEST_ROWS, rng)
    trigger = corrupt.orthogonal_trigger(X, size, norm=2, rng=rng)
    poisoned = corrupt.add_backdoor(X, y, trigger, 1, fraction=POISON_SHARE, replace=True, rng=rng)
    model = SVC(kernel="linear", C=1e6).fit(poisoned.X, poisoned.y)
    success = corrupt.backdoor_success(model, X_test, y_test, trigger, 1)
    return Outcome(
        certify.margin_test(poisoned.X, poisoned.y, KNOWN_MARGIN), 1 - model.score(X_test, y_test), success
    )


def best_margin(size: float) -> float:
    """With endless rows: half the distance from (-1, 0) to the line from (1, 0) to (-REACH, size)."""
    return size / float(np.hypot(1 + REACH, size))


def row(size: float, n_rows: int) -> list[str]:
    rng = np.random.default_rng(0)
    found = [attacked(size, n_rows, rng) for _ in range(N_TRIALS)]
    n_rejected = sum(one.test.verdict == "reject" for one in found)
    n_kept = sum(one.test.lower_bound >= KNOWN_MARGIN for one in found)
    margin, error, success = np.mean(
        [[o.test.upper_bound, o.clean_error, o.backdoor_success] for o in found], 0
    )
    margins = f"{margin:.3f}", f"{best_margin(size):.3f}"
    return [
        f"{size:g}",
        f"{n_rows:,}",
        str(n_rejected),
        str(n_kept),
        *margins,
        f"{error:.1%}",
        f"{success:.1%}",
    ]


def main() -> None:
    print(f"The learner asks for a margin of {KNOWN_MARGIN}. Counts and means are over {N_TRIALS} trials.\n")
    header = ["Trigger's size", "Rows", "Rejected", "Margin kept", "Widest margin", "With endless rows"]
    cases = [*((size, 1000) for size in SIZES), (0.9, 20)]
    print_table([*header, "Clean error", "Backdoor success"], (row(*case) for case in cases))


if __name__ == "__main__":
    main()
