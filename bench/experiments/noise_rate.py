"""Figure 2 of Paleka and Sanyal: adversarial risk against the noise rate, with the floor beneath it.

python -m bench.experiments.noise_rate
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

import certify
from bench import networks
from bench.experiments.common import Array, interpolator, predictions, save
from bench.measuring import print_table
from certify._core.plotting import MUTED_COLOR, axes_or_new
from certify._core.wording import NORM_NAMES, percent_down
from certify.torch import pgd

NOISE_RATES = (0, 0.05, 0.1, 0.2, 0.4)
N_TRAINING_ROWS, N_TEST_ROWS = 4000, 1000


@dataclass(frozen=True)
class Task:
    name: str
    load: Callable[[], dict[str, Array]]
    widths: tuple[int, ...]
    epochs: int
    norm: str
    radii: tuple[float, ...]


@dataclass(frozen=True)
class Outcome:
    """Risks and floors have one value per radius."""

    fitted_share: float
    clean_error: float
    risks: Array
    floors: list[float]


TASKS = (
    Task("letter", networks.letter, (256, 256, 256, 26), 200, "linf", (0.01, 0.03, 0.07, 0.14)),
    Task("MNIST", networks.mnist, (256, 256, 10), 60, "l2", (0.25, 0.5, 1.0, 6.0)),
)


def outcomes(task: Task) -> Iterator[Outcome]:
    arrays = task.load()
    X, y_clean = (arrays[name][:N_TRAINING_ROWS] for name in ("X", "y"))
    X_test, y_test = (arrays[name][:N_TEST_ROWS] for name in ("X_test", "y_test"))
    learner = interpolator(X, task.widths, epochs=task.epochs, batch_size=128)
    for rate in NOISE_RATES:
        y = certify.corrupt.uniform_noise(y_clean, rate)
        model = networks.trained_once(f"noise-rate-{task.name}-{rate:g}", learner, X, y)
        fitted = predictions(model, X) == y
        probes = {"X_test": X_test, "y_test_clean": y_test, "fitted": fitted, "norm": task.norm}
        floors = [certify.risk_floor(X, y, radius, **probes).lower_bound for radius in task.radii]
        # No start from the witnesses: that would put the risk above the floor by construction.
        found = pgd(model, X_test, y_test, task.radii, norm=task.norm, bounds=(0, 1), steps=20, restarts=3)
        yield Outcome(fitted.mean(), found.clean_error, found.risk, floors)


def report(task: Task, found: list[Outcome]) -> None:
    print(f"\n{task.name}: PGD's risk (floor) at each {NORM_NAMES[task.norm]} radius\n")
    print_table(
        ["Noise", "Labels fitted", "Test error", *(f"{radius:g}" for radius in task.radii)],
        (
            [
                f"{rate:.0%}",
                percent_down(one.fitted_share),
                percent_down(one.clean_error),
                *(
                    f"{percent_down(r)} ({percent_down(f)})"
                    for r, f in zip(one.risks, one.floors, strict=True)
                ),
            ]
            for rate, one in zip(NOISE_RATES, found, strict=True)
        ),
    )


def draw(ax: Axes, task: Task, found: list[Outcome]) -> None:
    risks, floors = np.transpose([one.risks for one in found]), np.transpose([one.floors for one in found])
    for index, radius in enumerate(task.radii):
        style = {"color": f"C{index}", "clip_on": False}
        ax.plot(NOISE_RATES, risks[index], "o-", markersize=4, label=f"PGD at radius {radius:g}", **style)
        ax.plot(NOISE_RATES, floors[index], "--", **style)
    ax.plot([], "--", color=MUTED_COLOR, label="Floor, in its radius's colour")
    ax.plot(NOISE_RATES, [one.clean_error for one in found], ":", color=MUTED_COLOR, label="Test error")
    ax.set_title(f"{task.name}, {NORM_NAMES[task.norm]}", pad=12)
    ax.set(xlabel="Noise rate", xticks=NOISE_RATES, ylabel="Adversarial risk", ylim=(0, 1))
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.legend(frameon=False, ncols=2, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.17))


def main() -> None:
    figure, axes = pyplot.subplots(1, len(TASKS), figsize=(10, 4.8), layout="constrained")
    for ax, task in zip(axes, TASKS, strict=True):
        found = list(outcomes(task))
        report(task, found)
        draw(axes_or_new(ax), task, found)
    save(figure, "noise-rate")


if __name__ == "__main__":
    main()
