"""Figure 2 of Paleka and Sanyal: adversarial risk against the noise rate, with the floor beneath it.

python -m bench.papers.experiments.noise_rate
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

import certify
from bench import networks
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
from bench.papers.experiments.image_networks import densenet121
from certify._core.plotting import MUTED_COLOR, axes_or_new
from certify._core.wording import percent_down
from certify._threat import norm_named

NOISE_RATES = (0, 0.05, 0.1, 0.2, 0.4, 0.7)
COMPARED_RATES, COMPARED_RISK = (0.1, 0.7), 0.8
"""From the radii at which these reach that risk, Section 3 of the paper works out a dimension."""

SMALL = {"n_rows": 4000, "n_test_rows": 1000, "batch_size": 128}
FULL = {"n_rows": 50_000, "n_test_rows": 10_000, "batch_size": 128, "epochs": 200, "norm": "linf"}
REDUCED_TASKS = (
    Task("letter", networks.letter, partial(perceptron, 16, 256, 256, 256, 26), **SMALL,
         epochs=200, norm="linf", radii=(0.01, 0.03, 0.07, 0.14)),
    Task("MNIST", networks.mnist, partial(perceptron, 784, 256, 256, 10), **SMALL,
         epochs=60, norm="l2", radii=(0.25, 0.5, 1.0, 6.0)),
    Task("CIFAR-10-features", cifar_features, partial(perceptron, 64, 512, 256, 10), **SMALL,
         epochs=60, norm="l2", radii=(0.025, 0.05, 0.1, 0.7), bounds=None),
)  # fmt: skip
PAPER_TASKS = {
    Task("MNIST-whole", networks.mnist, networks.paper_mnist_network, **FULL,
         radii=(0.01, 0.02, 0.05, 0.1)): "mnist",
    Task("CIFAR-10", partial(cifar_images, "cifar10"), partial(densenet121, 10), **FULL,
         radii=(0.0005, 0.001, 0.002, 0.004)): "cifar10",
}  # fmt: skip


@dataclass(frozen=True)
class Outcome:
    """Risks and floors have one value per radius."""

    fitted_share: float
    clean_error: float
    risks: Array
    floors: list[float]
    breaking_radius: float
    """At which the risk reaches COMPARED_RISK. NaN if it was not looked for, or not found."""


def outcomes(task: Task) -> Iterator[Outcome]:
    arrays = task.arrays
    for rate in NOISE_RATES:
        y = certify.corrupt.uniform_noise(arrays.get("y_clean", arrays["y"]), rate)
        model = task.network("noise-rate", y)
        fitted = predictions(model, arrays["X"]) == y
        probes = {"X_test": arrays["X_test"], "y_test_clean": arrays["y_test"], "norm": task.norm}
        floors = [
            certify.risk_floor(arrays["X"], y, r, fitted=fitted, **probes).lower_bound for r in task.radii
        ]
        error, *risks = task.risks(model, (0, *task.radii))
        breaking = np.nan
        if rate in COMPARED_RATES:
            radii = np.geomspace(task.radii[0] / 8, 2 * task.radii[2], 11)
            breaking = np.interp(COMPARED_RISK, task.risks(model, radii), radii, left=np.nan, right=np.nan)
        yield Outcome(fitted.mean(), error, np.array(risks), floors, breaking)


def report(task: Task, found: list[Outcome]) -> None:
    def row(rate: float, one: Outcome) -> list[str]:
        cells = (f"{percent_down(r)} ({percent_down(f)})" for r, f in zip(one.risks, one.floors, strict=True))
        return [f"{rate:.0%}", percent_down(one.fitted_share), percent_down(one.clean_error), *cells]

    print(f"\n{task.name}: PGD's risk (floor) at each {norm_named(task.norm).word} radius\n")
    header = ["Noise", "Labels fitted", "Test error", *(f"{radius:g}" for radius in task.radii)]
    print_table(header, map(row, NOISE_RATES, found))
    (low, high), (far, near) = (
        COMPARED_RATES,
        (found[NOISE_RATES.index(r)].breaking_radius for r in COMPARED_RATES),
    )
    if far > near:
        print(
            f"\nThe risk reaches {COMPARED_RISK:.0%} at radius {far:.2g} with {low:.0%} noise, and at "
            f"{near:.2g} with {high:.0%}. Theorem 2 would explain that in "
            f"{np.log(high / low) / np.log(far / near):.1f} dimensions."
        )


def draw(ax: Axes, task: Task, found: list[Outcome]) -> None:
    risks, floors = np.transpose([one.risks for one in found]), np.transpose([one.floors for one in found])
    for index, radius in enumerate(task.radii):
        style = {"color": f"C{index}", "clip_on": False}
        ax.plot(NOISE_RATES, risks[index], "o-", markersize=4, label=f"PGD at radius {radius:g}", **style)
        ax.plot(NOISE_RATES, floors[index], "--", **style)
    ax.plot([], "--", color=MUTED_COLOR, label="Floor, in its radius's colour")
    ax.plot(NOISE_RATES, [one.clean_error for one in found], ":", color=MUTED_COLOR, label="Test error")
    ax.set_title(f"{task.name}, {norm_named(task.norm).word}", pad=12)
    ax.set(xlabel="Noise rate", ylabel="Adversarial risk", ylim=(0, 1))
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.legend(frameon=False, ncols=2, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.17))


def main() -> None:
    tasks = chosen_tasks(__doc__, REDUCED_TASKS, PAPER_TASKS)
    figure, axes = pyplot.subplots(
        1, len(tasks), figsize=(4.6 * len(tasks), 4.8), layout="constrained", squeeze=False
    )
    for ax, task in zip(axes[0], tasks, strict=True):
        found = list(outcomes(task))
        report(task, found)
        draw(axes_or_new(ax), task, found)
    save(figure, "noise-rate")


if __name__ == "__main__":
    main()
