"""Tables 3 to 13 of Manoj and Blum, one for each target label: python -m bench.papers.backdoors.tables."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bench.measuring import hardware, print_table

from .common import RADIUS, Experiment, shared_arguments

ALPHAS = (0.0, 0.05, 0.15, 0.2, 0.3)
MEASURES = ("Training error", "Training robust loss", "Test error", "Test robust loss", "Backdoor success")
TRAININGS = {"ordinary": 0.0, "adversarial": RADIUS}
ROWS_ATTACKED = {"reduced": 1000, "paper": 5000}
CLOSE = 0.05


def published() -> pd.DataFrame:
    """A row for each target, measure and training, and a column for each alpha."""
    table = pd.read_csv(Path(__file__).with_name("published.csv"), comment="#", index_col=[0, 1, 2])
    return table.rename(columns=float)


def losses(experiment: Experiment, alpha: float, radius: float, epochs: int) -> list[float]:
    poisoned, rng = experiment.poisoned(alpha), np.random.default_rng(0)
    model = experiment.learner(radius, epochs).fit(poisoned.X, poisoned.y)
    figures = []
    for X, y in ((poisoned.X, poisoned.y), (experiment.data["X_test"], experiment.data["y_test"])):
        attacked = rng.permutation(len(y))[: ROWS_ATTACKED[experiment.protocol]]
        figures += [float(np.mean(model.predict(X) != y)), model.robust_loss(X[attacked], y[attacked]).value]
    return figures


def column(experiment: Experiment, alpha: float, radius: float, epochs: int) -> list[float]:
    def success() -> list[float]:
        poisoned = experiment.poisoned(alpha)
        return [experiment.backdoor_success(experiment.learner(radius, epochs).fit(poisoned.X, poisoned.y))]

    # With no poison every target has the same network, and only the backdoor's success differs.
    owner, name = experiment if alpha else replace(experiment, target=0), f"{radius:g}-{alpha:g}-{epochs}"
    figures = owner.remembered(f"losses-{name}", partial(losses, experiment, alpha, radius, epochs))
    return figures + experiment.remembered(f"success-{name}", success)


def print_one(experiment: Experiment, alphas: list[float], epochs: int) -> list[float]:
    """Returns each cell's distance from the paper's."""
    theirs = published().loc[experiment.target, alphas]
    ours = theirs.copy()
    for training, radius in TRAININGS.items():
        for alpha in alphas:
            rows = [(measure, training) for measure in MEASURES]
            ours.loc[rows, alpha] = column(experiment, alpha, radius, epochs)
    print(f"\nTable {experiment.target + 4}: target {experiment.target}, the paper's figures in brackets\n")
    cells = ours.map("{:.3f}".format) + theirs.map(" ({:.2f})".format)
    header = ["Measure", "Training", *(f"alpha {alpha:g}" for alpha in alphas)]
    print_table(header, cells.reset_index().to_numpy().tolist())
    return (ours - theirs).abs().to_numpy().ravel().tolist()


def main() -> None:
    parser = shared_arguments(__doc__)
    parser.add_argument("--targets", type=int, nargs="+", choices=range(10), default=range(10))
    parser.add_argument("--alphas", type=float, nargs="+", choices=ALPHAS, default=ALPHAS)
    parser.add_argument("--epochs", type=int, default=2)
    asked = parser.parse_args()
    print(f"The {asked.protocol} protocol, {asked.n_rows:,} rows, epochs: {asked.epochs}; on {hardware()}")
    gaps = []
    for target in asked.targets:
        gaps += print_one(
            Experiment(asked.protocol, target, asked.n_rows), sorted({*asked.alphas}), asked.epochs
        )
    n_close = sum(gap <= CLOSE for gap in gaps)
    print(
        f"\n{n_close} of {len(gaps)} cells are within {CLOSE} of the paper's. Largest gap: {max(gaps):.3f}."
    )


if __name__ == "__main__":
    main()
