"""Figure 3 of Paleka and Sanyal: clean, human and uniform labels, and the rows that annotators get wrong.

python -m bench.experiments.human_noise
"""

from collections.abc import Iterator

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes

import certify
from bench import data
from bench.experiments.common import Array, interpolator, predictions, save
from bench.measuring import print_table
from bench.networks import trained_once
from certify._core.plotting import MUTED_COLOR, axes_or_new
from certify._core.wording import percent_down
from certify.torch import AdversarialTrainer, pgd

LABELS = {"Clean": "y_clean", "Human": "y", "Uniform": "y_uniform"}
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
RADII = (0, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.8)
TABLED_RADII = (0, 0.05, 0.1, 0.2, 0.6)
N_TEST_ROWS = 2000
N_SUBSAMPLES, SUBSAMPLES_PER_ROW = 10, 7


def learner_for(X: Array, epochs: int) -> AdversarialTrainer:
    return interpolator(X, (512, 256, len(CLASSES)), epochs=epochs, batch_size=256)


def compare_labels(ax: Axes, arrays: dict[str, Array]) -> Iterator[list[str]]:
    """Draws each labelling's curves, and yields its line of the table."""
    X, X_test, y_test = arrays["X"], arrays["X_test"][:N_TEST_ROWS], arrays["y_test"][:N_TEST_ROWS]
    for index, (name, key) in enumerate(LABELS.items()):
        y = arrays[key]
        model = trained_once(f"human-noise-{key}", learner_for(X, epochs=30), X, y)
        fitted = predictions(model, X) == y
        risks = pgd(model, X_test, y_test, RADII, norm=2, steps=20, restarts=3).risk
        curve = certify.risk_curve(X, y, X_test=X_test, y_test_clean=y_test, fitted=fitted, norm=2)
        ax.plot(RADII, risks, "o-", color=f"C{index}", markersize=4, label=f"{name} labels", clip_on=False)
        ax.step(curve.radii, curve.lower_bounds, "--", where="post", color=f"C{index}")
        tabled = [risks[RADII.index(radius)] for radius in TABLED_RADII]
        shares = [np.mean(y != arrays["y_clean"]), fitted.mean(), *tabled, curve.at(TABLED_RADII[-1])]
        yield [name, *map(percent_down, shares)]
    ax.plot([], "--", color=MUTED_COLOR, label="Their floors")
    ax.set(xlim=(0, RADII[-1]), ylim=(0, 1), xlabel="Radius (l2)", ylabel="Adversarial risk")
    ax.set_title("Networks that fit their labels, under PGD", pad=12)
    ax.legend(frameon=False, loc="center", bbox_to_anchor=(0.55, 0.55))


def memorization_scores(X: Array, y: Array) -> Array:
    """Per row, how much more often it is classified rightly by networks that trained on it than by others.

    Every row is in the same number of subsamples, so that both rates exist for each.
    """
    pattern = np.arange(N_SUBSAMPLES) < SUBSAMPLES_PER_ROW
    seen = np.random.default_rng(0).permuted(np.tile(pattern, (len(X), 1)), axis=1).T
    right = np.empty_like(seen)
    for index, rows in enumerate(seen):
        learner = learner_for(X, epochs=12).set_params(rng=index)
        model = trained_once(f"human-noise-subsample-{index}", learner, X[rows], y[rows])
        right[index] = predictions(model, X) == y
    return right.mean(0, where=seen) - right.mean(0, where=~seen)


def compare_scores(ax: Axes, arrays: dict[str, Array]) -> Iterator[list[str]]:
    """Scores come from the clean labels: under its wrong label, a row would score high by construction."""
    y = arrays["y_clean"]
    scores = memorization_scores(arrays["X"], y)
    groups = {
        "All rows": np.ones(len(y), bool),
        "Mislabelled by people": arrays["y"] != y,
        "Mislabelled uniformly": arrays["y_uniform"] != y,
    }
    for index, (name, rows) in enumerate(groups.items()):
        by_class = [scores[rows & (y == label)] for label in range(len(CLASSES))]
        means, errors = np.transpose([(part.mean(), standard_error(part)) for part in by_class])
        ax.bar(np.arange(len(CLASSES)) + 0.28 * (index - 1), means, 0.28, yerr=errors, label=name)
        yield [name, f"{rows.sum():,}", f"{scores[rows].mean():.3f} ± {standard_error(scores[rows]):.3f}"]
    ax.axhline(scores.mean(), color=MUTED_COLOR, linestyle=":")
    ax.set_xticks(range(len(CLASSES)), CLASSES, rotation=45, ha="right")
    ax.set_ylabel("Mean memorisation score")
    ax.set_title("Which rows are mislabelled", pad=12)
    ax.margins(y=0.3)
    ax.legend(frameon=False)


def standard_error(values: Array) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values)))


def main() -> None:
    arrays = data.load("cifar10n_features")
    arrays |= {name: arrays[name].astype(np.float32) for name in ("X", "X_test")}
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
    risks = [f"Risk at {radius:g}" for radius in TABLED_RADII]
    header = ["Labels", "Wrong", "Fitted", *risks, f"Floor at {TABLED_RADII[-1]:g}"]
    print_table(header, compare_labels(axes_or_new(left), arrays))
    print()
    print_table(["Rows", "Count", "Mean memorisation score"], compare_scores(axes_or_new(right), arrays))
    save(figure, "human-noise")


if __name__ == "__main__":
    main()
