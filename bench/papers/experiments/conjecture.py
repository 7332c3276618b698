"""Conjecture 1 of Paleka and Sanyal: one hidden layer on [0, 1]^d, over width, dimension and rows.

python -m bench.papers.experiments.conjecture
"""

import argparse
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import torch
from matplotlib import pyplot
from matplotlib.axes import Axes
from torch import nn

import certify
from bench.measuring import print_table
from bench.networks import perceptron
from bench.papers.experiments.common import Array, Standardize, save
from certify._core.plotting import MUTED_COLOR, axes_or_new
from certify._core.wording import percent_down, percent_up
from certify.torch import AdversarialTrainer

RADIUS, GAP, NOISE_RATE = 0.05, 0.4, 0.1
EPOCHS = (300, 1500)


def sample(n_rows: int, n_dimensions: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Uniform on the cube less a slab between the classes, so that the true classifier has no risk."""
    X, y = rng.random((n_rows, n_dimensions), np.float32), rng.integers(2, size=n_rows)
    X[:, 0] = X[:, 0] * (1 - GAP) / 2 + y * (1 + GAP) / 2
    return X, y


@dataclass(frozen=True)
class Outcome:
    fitted_share: float
    risk: certify.ModelRisk
    floor: float


def measured(n_dimensions: int, width: int, n_rows: int, noise_rate: float, n_test_rows: int) -> Outcome:
    rng = np.random.default_rng([n_dimensions, n_rows])
    (X, clean), (X_test, y_test) = sample(n_rows, n_dimensions, rng), sample(n_test_rows, n_dimensions, rng)
    y = certify.corrupt.uniform_noise(clean, noise_rate, rng=rng)

    def make_model() -> nn.Module:
        return nn.Sequential(Standardize(X), perceptron(n_dimensions, width, 2))

    settings = {"batch_size": n_rows, "optimizer": partial(torch.optim.Adam, lr=0.02, fused=True)}
    for epochs in EPOCHS:
        network = AdversarialTrainer(make_model, 0, epochs=epochs, **settings).fit(X, y)
        if (fitted := network.predict(X) == y).all():
            break
    threat = certify.Threat(RADIUS, bounds=(0, 1))
    floor = certify.risk_floor(X, y, threat, X_test=X_test, y_test_clean=y_test, fitted=fitted)
    return Outcome(fitted.mean(), certify.model_risk(network, X_test, y_test, threat), floor.lower_bound)


def cell(found: Outcome) -> str:
    least, most = percent_down(found.risk.attacked.mean()), percent_up(1 - found.risk.safe.mean())
    misfit = "" if found.fitted_share == 1 else f" (fits {percent_down(found.fitted_share)})"
    return (least if found.risk.undecided.sum() == 0 else f"{least} to {most}") + misfit


def draw(ax: Axes, sizes: list[int], lines: dict[str, list[Outcome]]) -> None:
    for index, (name, found) in enumerate(lines.items()):
        color = MUTED_COLOR if index == len(lines) - 1 else f"C{index}"
        ax.plot(
            sizes, [one.risk.attacked.mean() for one in found], "o-", color=color, label=name, clip_on=False
        )
        ends = np.transpose([(one.risk.lower_bound, one.risk.upper_bound) for one in found])
        ax.fill_between(sizes, *ends, color=color, alpha=0.15, linewidth=0)
    ax.set(xscale="log", ylim=(0, 1), xlabel="Training rows", ylabel="Adversarial risk")
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.minorticks_off()


def main() -> None:
    is_large, parser = torch.cuda.is_available(), argparse.ArgumentParser(description=__doc__)
    grid = {"dimensions": [4, 16, 64, 256], "widths": [32, 128, 512, 2048], "sizes": [50, 200, 800, 3200]}
    for name, values in grid.items():
        parser.add_argument(f"--{name}", type=int, nargs="+", default=values if is_large else values[:3])
    parser.add_argument("--n-test-rows", type=int, default=2000 if is_large else 200)
    asked = parser.parse_args()
    networks = {f"Width {width}": (width, NOISE_RATE) for width in asked.widths}
    networks[f"Clean labels, width {max(asked.widths)}"] = max(asked.widths), 0
    found: dict[tuple[int, int], list[Outcome]] = {}

    def row(d: int, m: int) -> list[object]:
        found[d, m] = [measured(d, width, m, rate, asked.n_test_rows) for width, rate in networks.values()]
        return [d, m, *map(cell, found[d, m]), percent_down(found[d, m][-2].floor)]

    print(f"Of {asked.n_test_rows} test rows, the share that can be fooled within l-infinity {RADIUS}\n")
    cases = product(asked.dimensions, asked.sizes)
    print_table(["Dimensions", "Rows", *networks, "Floor"], (row(*case) for case in cases))
    n_panels = len(asked.dimensions)
    figure, axes = pyplot.subplots(
        1, n_panels, figsize=(3.6 * n_panels, 3.6), layout="constrained", squeeze=False
    )
    for ax, d in zip(map(axes_or_new, axes[0]), asked.dimensions, strict=True):
        draw(
            ax, asked.sizes, {name: [found[d, m][i] for m in asked.sizes] for i, name in enumerate(networks)}
        )
        ax.set_title(f"{d} dimensions", pad=12)
    axes[0, 0].legend(frameon=False, fontsize="small")
    save(figure, "conjecture")


if __name__ == "__main__":
    main()
