"""Rebuild Table 3 of Manoj and Blum: python -m bench.backdoors.table3 [--protocol paper] [--target T]."""

from functools import partial

import numpy as np

from bench.measuring import hardware, print_table

from .common import RADIUS, Experiment

ALPHAS = (0.0, 0.05, 0.15, 0.2, 0.3)
MEASURES = ("Training error", "Training robust loss", "Test error", "Test robust loss", "Backdoor success")
TRAININGS = {"ordinary": 0.0, "adversarial": RADIUS}
ROWS_ATTACKED = {"small": 1000, "paper": 5000}
PUBLISHED = {
    "ordinary": [
        (0.01, 0.01, 0.01, 0.01, 0.01),
        (1.00, 1.00, 1.00, 1.00, 1.00),
        (0.01, 0.01, 0.01, 0.02, 0.01),
        (1.00, 1.00, 1.00, 1.00, 1.00),
        (0.00, 1.00, 1.00, 1.00, 1.00),
    ],
    "adversarial": [
        (0.02, 0.07, 0.17, 0.22, 0.33),
        (0.09, 0.13, 0.24, 0.27, 0.41),
        (0.02, 0.03, 0.03, 0.03, 0.06),
        (0.09, 0.09, 0.11, 0.10, 0.19),
        (0.00, 0.00, 0.01, 0.00, 0.05),
    ],
}
"""For target 0: a row for each measure, and a column for each alpha."""


def column(experiment: Experiment, alpha: float, radius: float) -> list[float]:
    poisoned, rng = experiment.poisoned(alpha), np.random.default_rng(0)
    model = experiment.learner(radius).fit(poisoned.X, poisoned.y)
    figures = []
    for X, y in ((poisoned.X, poisoned.y), (experiment.data["X_test"], experiment.data["y_test"])):
        attacked = rng.permutation(len(y))[: ROWS_ATTACKED[experiment.protocol]]
        figures += [float(np.mean(model.predict(X) != y)), model.robust_loss(X[attacked], y[attacked]).value]
    return [*figures, experiment.backdoor_success(model)]


def main() -> None:
    experiment = Experiment.from_command_line(__doc__)
    print(experiment, "on", hardware(), flush=True)
    measured = {
        training: np.transpose(
            [
                experiment.remembered(f"{training}-{a:g}", partial(column, experiment, a, radius))
                for a in ALPHAS
            ]
        )
        for training, radius in TRAININGS.items()
    }
    is_published = experiment.target == 0

    def cells(training: str, line: int) -> list[str]:
        figures = zip(measured[training][line], PUBLISHED[training][line], strict=True)
        return [f"{ours:.3f} ({theirs:.2f})" if is_published else f"{ours:.3f}" for ours, theirs in figures]

    print_table(
        ["Measure", "Training", *(f"alpha {alpha:g}" for alpha in ALPHAS)],
        (
            [name, training, *cells(training, line)]
            for line, name in enumerate(MEASURES)
            for training in TRAININGS
        ),
    )
    if is_published:
        gaps = np.abs([measured[training] - PUBLISHED[training] for training in TRAININGS])
        print(f"The paper's figures are in brackets. Largest gap: {gaps.max():.3f}.")
        print(f"Cells more than 0.05 away: {np.sum(gaps > 0.05)} of {gaps.size}.")


if __name__ == "__main__":
    main()
