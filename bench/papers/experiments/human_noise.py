"""Figure 3 of Paleka and Sanyal: clean, human and uniform labels, and the rows that annotators get wrong.

python -m bench.papers.experiments.human_noise
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes

import certify
from bench.measuring import print_table
from bench.networks import perceptron
from bench.papers.experiments.common import (
    Array,
    Task,
    chosen_tasks,
    cifar_features,
    cifar_images,
    predictions,
    save,
)
from bench.papers.experiments.image_networks import resnet34
from certify._core.plotting import MUTED_COLOR, axes_or_new
from certify._core.wording import percent_down
from certify._threat import norm_named

LABELS = {"Clean": "y_clean", "Human": "y", "Uniform": "y_uniform"}
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
TABLED = (0, 2, 3, 5, 8)
"""The places, among a task's radii, of those in its table."""
N_SUBSAMPLES, SUBSAMPLES_PER_ROW, SUBSAMPLE_EPOCHS_SHARE = 10, 7, 0.4

FEATURES = Task(
    "CIFAR-10-features",
    cifar_features,
    partial(perceptron, 64, 512, 256, 10),
    n_rows=40_000,
    n_test_rows=2000,
    epochs=30,
    batch_size=256,
    norm="l2",
    radii=(0, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.8),
    bounds=None,
)
PAPER_TASKS = {
    Task(
        f"CIFAR-{n_classes}",
        partial(cifar_images, f"cifar{n_classes}"),
        partial(resnet34, n_classes),
        n_rows=50_000,
        n_test_rows=10_000,
        epochs=100,
        batch_size=128,
        norm="linf",
        radii=(0, 0.00025, 0.0005, 0.001, 0.0015, 0.002, 0.003, 0.004, 0.006, 0.008),
    ): f"cifar{n_classes}"
    for n_classes in (10, 100)
}


def compare_labels(ax: Axes, task: Task) -> Iterator[list[str]]:
    """Draws each labelling's curves, and yields its line of the table."""
    arrays, radii = task.arrays, task.radii
    probes = {"X_test": arrays["X_test"], "y_test_clean": arrays["y_test"], "norm": task.norm}
    for index, (name, key) in enumerate(LABELS.items()):
        model = task.network("human-noise", y := arrays[key])
        fitted, risks = predictions(model, arrays["X"]) == y, task.risks(model, radii)
        curve = certify.risk_curve(arrays["X"], y, fitted=fitted, **probes)
        ax.plot(radii, risks, "o-", color=f"C{index}", markersize=4, label=f"{name} labels", clip_on=False)
        ax.step(curve.radii, curve.lower_bounds, "--", where="post", color=f"C{index}")
        shares = [
            np.mean(y != arrays["y_clean"]),
            fitted.mean(),
            *risks[list(TABLED)],
            curve.at(radii[TABLED[-1]]),
        ]
        yield [name, *map(percent_down, shares)]
    ax.plot([], "--", color=MUTED_COLOR, label="Their floors")
    ax.set(
        xlim=(0, radii[-1]),
        ylim=(0, 1),
        xlabel=f"Radius ({norm_named(task.norm).word})",
        ylabel="Adversarial risk",
    )
    ax.set_title(f"{task.name}: networks under PGD", pad=12)
    ax.legend(frameon=False, loc="center", bbox_to_anchor=(0.55, 0.55))


def memorization_scores(task: Task, y: Array) -> Array:
    """Per row, how much more often it is classified rightly by networks that trained on it than by others.

    Every row is in the same number of subsamples, so that both rates exist for each.
    """
    pattern = np.arange(N_SUBSAMPLES) < SUBSAMPLES_PER_ROW
    seen = np.random.default_rng(0).permuted(np.tile(pattern, (len(y), 1)), axis=1).T
    right, epochs = np.empty_like(seen), math.ceil(SUBSAMPLE_EPOCHS_SHARE * task.epochs)
    for index, rows in enumerate(seen):
        model = task.network(f"human-noise-subsample-{index}", y, rows, epochs=epochs, rng=index)
        right[index] = predictions(model, task.arrays["X"]) == y
    return right.mean(0, where=seen) - right.mean(0, where=~seen)


def compare_scores(ax: Axes, task: Task) -> Iterator[list[str]]:
    """Scores come from the clean labels: under its wrong label, a row would score high by construction."""
    y = task.arrays["y_clean"]
    scores = memorization_scores(task, y)
    groups = {
        "All rows": np.ones(len(y), bool),
        "Mislabelled by people": task.arrays["y"] != y,
        "Mislabelled uniformly": task.arrays["y_uniform"] != y,
    }
    for index, (name, rows) in enumerate(groups.items()):
        means, errors = np.transpose(
            [mean_and_error(scores[rows & (y == label)]) for label in range(len(CLASSES))]
        )
        ax.bar(np.arange(len(CLASSES)) + 0.28 * (index - 1), means, 0.28, yerr=errors, label=name)
        yield [name, f"{rows.sum():,}", "{:.3f} ± {:.3f}".format(*mean_and_error(scores[rows]))]
    ax.axhline(scores.mean(), color=MUTED_COLOR, linestyle=":")
    ax.set_xticks(range(len(CLASSES)), CLASSES, rotation=45, ha="right")
    ax.set_ylabel("Mean memorisation score")
    ax.set_title("Which rows are mislabelled", pad=12)
    ax.margins(y=0.3)
    ax.legend(frameon=False)


def mean_and_error(values: Array) -> tuple[float, float]:
    if len(values) < 2:
        return np.nan, np.nan
    return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))


def main() -> None:
    tasks = chosen_tasks(__doc__, [FEATURES], PAPER_TASKS)
    scored = [task for task in tasks if task.name != "CIFAR-100"]
    n_panels = len(tasks) + len(scored)
    figure, axes = pyplot.subplots(
        1, n_panels, figsize=(5 * n_panels, 4.2), layout="constrained", squeeze=False
    )
    panels = map(axes_or_new, axes[0])
    for task in tasks:
        print(f"\n{task.name}\n")
        risks = [f"Risk at {task.radii[place]:g}" for place in TABLED]
        header = ["Labels", "Wrong", "Fitted", *risks, f"Floor at {task.radii[TABLED[-1]]:g}"]
        print_table(header, compare_labels(next(panels), task))
    for task in scored:
        print(f"\n{task.name}\n")
        print_table(["Rows", "Count", "Mean memorisation score"], compare_scores(next(panels), task))
    save(figure, "human-noise")


if __name__ == "__main__":
    main()
