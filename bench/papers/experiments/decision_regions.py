"""Appendix G of Paleka and Sanyal: what five wrong labels do to a network just off the data's plane.

python -m bench.papers.experiments.decision_regions
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import certify
from bench.measuring import print_table
from bench.networks import perceptron
from bench.papers.experiments.common import Array, save
from certify._core.wording import percent_down
from certify.datasets import ThinSlab
from certify.torch import AdversarialTrainer, pgd

RADIUS = 0.04
HEIGHTS = (-RADIUS, 0, RADIUS)
N_RUNS, N_ROWS, N_FLIPPED, N_TEST_ROWS = 3, 50, 5, 1000
EPOCHS = (350, 700, 1400, 2800, 5600)
EXTENT = (0, 1, -0.3, 0.3)
REGION_COLORS, ROW_COLORS = ListedColormap(["#cfe0fa", "#fde3c2"]), np.array(["#175cd3", "#dc6803"])


def sample(n_rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
    drawn = ThinSlab().sample(n_rows, rng=rng)
    return drawn.X.astype(np.float32), drawn.y_clean


def trained(X: Array, y: Array, seed: int) -> AdversarialTrainer:
    """The paper's 350 epochs do not always fit the noisy labels, so they double until they do."""
    settings = {"batch_size": 20, "optimizer": partial(torch.optim.Adam, lr=0.01), "rng": seed}
    for epochs in EPOCHS:
        network = AdversarialTrainer(partial(perceptron, 3, 1000, 2), 0, epochs=epochs, **settings).fit(X, y)
        if network.score(X, y) == 1:
            break
    return network


def draw_plane(ax: Axes, network: AdversarialTrainer, height: float) -> None:
    across, up = np.meshgrid(np.linspace(*EXTENT[:2], 200), np.linspace(*EXTENT[2:], 120))
    points = np.column_stack([across.ravel(), up.ravel(), np.full(up.size, height)])
    regions = network.predict(points).reshape(up.shape)
    ax.imshow(regions, REGION_COLORS, vmin=0, vmax=1, origin="lower", extent=EXTENT, interpolation="none")
    ax.set(xlim=EXTENT[:2], ylim=EXTENT[2:], xticks=[], yticks=[])


def one_run(seed: int, axes: Array) -> Iterator[list[str]]:
    """Draws the noisy network's three planes and then the clean one's, and yields a line for each."""
    rng = np.random.default_rng(seed)
    (X, clean), (X_test, y_test) = sample(N_ROWS, rng), sample(N_TEST_ROWS, rng)
    noisy = clean ^ (rng.permutation(N_ROWS) < N_FLIPPED)
    axes[0].set_ylabel(f"Run {seed + 1}")
    for name, y, planes in (("Noisy", noisy, axes[:3]), ("Clean", clean, axes[3:])):
        network = trained(X, y, seed)
        for ax, height in zip(planes, HEIGHTS, strict=True):
            draw_plane(ax, network, height)
            ax.scatter(*X[:, :2].T, s=5, c=ROW_COLORS[y])
            for center in X[y != clean, :2]:
                ax.add_patch(Circle(center, RADIUS, fill=False, color="maroon"))
            if seed == 0:
                ax.set_title(f"{name} labels, z = {height:g}", fontsize="medium")
        fitted = network.predict(X) == y
        floor = certify.risk_floor(X, y, RADIUS, X_test=X_test, y_test_clean=y_test, fitted=fitted, norm=2)
        attack = partial(pgd, network.model_, X_test, y_test, RADIUS, norm=2, steps=20, restarts=3)
        slab = [[-np.inf, -np.inf, X_test[:, 2].min()], [np.inf, np.inf, X_test[:, 2].max()]]
        shares = [fitted.mean(), floor.lower_bound, attack(bounds=slab).risk, attack().risk]
        yield [str(seed + 1), name, str(network.epochs), *map(percent_down, shares)]


def all_runs(figure: Figure) -> Iterator[list[str]]:
    for seed, axes in enumerate(figure.subplots(N_RUNS, 2 * len(HEIGHTS))):
        yield from one_run(seed, axes)


def main() -> None:
    figure = pyplot.figure(figsize=(12, 4), layout="constrained")
    header = ["Run", "Labels", "Epochs", "Fitted", "Floor", "Risk, z within the data's range", "Risk, any z"]
    print_table(header, all_runs(figure))
    save(figure, "decision-regions")


if __name__ == "__main__":
    main()
