"""Data sets with a network that is trained until it fits their labels, and saving a plot."""

import argparse
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor, nn

from bench import data, networks
from bench.measuring import result_path
from certify.torch import AdversarialTrainer, pgd

Array = NDArray[Any]


class Standardize(nn.Module):
    """Inside the network, so that radii stay in the data's own units."""

    def __init__(self, X: Array) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(X.mean(0)))
        self.register_buffer("spread", torch.tensor((X - X.mean(0)).std()))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.spread


@dataclass(frozen=True)
class Task:
    name: str
    load: Callable[[], dict[str, Array]]
    layers: Callable[[], nn.Module]
    n_rows: int
    n_test_rows: int
    epochs: int
    batch_size: int
    norm: str
    radii: tuple[float, ...]
    bounds: tuple[float, float] | None = (0, 1)

    @cached_property
    def arrays(self) -> dict[str, Array]:
        return {
            name: values[: self.n_test_rows if name.endswith("_test") else self.n_rows]
            for name, values in self.load().items()
        }

    def network(self, name: str, y: Array, rows: Any = slice(None), **settings: Any) -> nn.Module:
        """Ordinary training with no regularisation. The weights are kept under the data's digest."""
        X = self.arrays["X"]

        def make_model() -> nn.Module:
            return nn.Sequential(OrderedDict(standardize=Standardize(X), layers=self.layers()))

        learner = AdversarialTrainer(make_model, 0, epochs=self.epochs, batch_size=self.batch_size)
        learner.set_params(**settings)
        name = f"{name}-{self.name}-{learner.epochs}-{data.digest({'X': X[rows], 'y': y[rows]})}"
        model = networks.trained_once(name, learner, X[rows], y[rows])
        return model.to("cuda" if torch.cuda.is_available() else "cpu")

    def risks(self, model: nn.Module, radii: Sequence[float]) -> Array:
        """No start from the witnesses: that would put the risk above the floor by construction."""
        attack = {"norm": self.norm, "bounds": self.bounds, "steps": 20, "restarts": 3}
        return pgd(model, self.arrays["X_test"], self.arrays["y_test"], radii, **attack).risk


def cifar_features() -> dict[str, Array]:
    arrays = data.load("cifar10n_features")
    return arrays | {name: arrays[name].astype(np.float32) for name in ("X", "X_test")}


def cifar_images(name: str) -> dict[str, Array]:
    """With channels first, and float32 pixels from 0 to 1."""
    arrays = data.load(name)
    return arrays | {
        name: np.ascontiguousarray(arrays[name].transpose(0, 3, 1, 2)) / np.float32(255)
        for name in ("X", "X_test")
    }


def chosen_tasks(description: str | None, reduced: Sequence[Task], full: Mapping[Task, str]) -> list[Task]:
    """Those named on the command line. `full` gives the data set that each of the paper's tasks needs."""
    known, parser = (
        {task.name: task for task in (*reduced, *full)},
        argparse.ArgumentParser(description=description),
    )
    parser.add_argument(
        "--tasks",
        nargs="+",
        choices=known,
        help="by default the paper's where a GPU and their data are present",
    )
    parser.add_argument("--n-rows", type=int, help="training and test rows, for a trial")
    parser.add_argument("--epochs", type=int, help="for a trial")
    asked = parser.parse_args()
    missing = [name for name in full.values() if not (data.DATA_FOLDER / f"{name}.npz").exists()]
    if asked.tasks:
        tasks = [known[name] for name in asked.tasks]
    elif torch.cuda.is_available() and not missing:
        tasks = list(full)
    else:
        needs = ["a GPU"] * (not torch.cuda.is_available())
        needs += [f"`python -m bench.fetch {' '.join(missing)}`"] * bool(missing)
        print(f"Reduced scale: the paper's protocol needs {' and '.join(needs)}.")
        tasks = list(reduced)
    trial = {"n_rows": asked.n_rows, "n_test_rows": asked.n_rows, "epochs": asked.epochs}
    return [replace(task, **{name: value for name, value in trial.items() if value}) for task in tasks]


def predictions(model: nn.Module, X: Array) -> NDArray[np.int64]:
    device = next(model.parameters()).device
    with torch.no_grad():
        return (
            torch.cat([model(rows.to(device)).argmax(1) for rows in torch.tensor(X).split(500)]).cpu().numpy()
        )


def save(figure: Figure, name: str) -> None:
    path = result_path(f"{name}.png")
    figure.savefig(path, dpi=90)
    print(f"\nThe plot is in {path}")
