"""The poisoned sets, and a learner that trains each network once."""

import argparse
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from bench import networks
from bench.measuring import result_path
from certify import RobustLoss, corrupt
from certify._core.saving import write_text
from certify.torch import AdversarialTrainer, pgd

Array = NDArray[Any]

RADIUS = 0.3
BOUNDS = (0, 1)
TRIGGER = corrupt.x_trigger((1, 28, 28), 76 / 255)
FILTERED_SETS = ((0.0, False), (0.05, False), (0.05, True), (0.15, False), (0.15, True))
"""Alpha, and whether the originals are replaced."""


def shared_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--protocol",
        choices=("reduced", "paper"),
        default="paper" if torch.cuda.is_available() else "reduced",
        help="by default the paper's where there is a GPU",
    )
    parser.add_argument("--n-rows", type=int, default=60_000, help="use the first rows only, for a trial")
    return parser


@dataclass(frozen=True)
class Experiment:
    protocol: str
    target: int
    n_rows: int

    @classmethod
    def from_command_line(cls, description: str | None) -> Self:
        parser = shared_arguments(description)
        parser.add_argument("--target", type=int, choices=range(10), default=0, help="the backdoor's label")
        return cls(**vars(parser.parse_args()))

    @cached_property
    def data(self) -> dict[str, Array]:
        return {name: values[: self.n_rows] for name, values in networks.mnist().items()}

    def poisoned(self, alpha: float, replace: bool = False) -> corrupt.PoisonedSet:
        X, y = self.data["X"], self.data["y"]
        return corrupt.add_backdoor(
            X, y, TRIGGER, self.target, fraction=alpha, replace=replace, bounds=BOUNDS
        )

    def backdoor_success(self, model: "CachedNetwork") -> float:
        X, y = self.data["X_test"], self.data["y_test"]
        return corrupt.backdoor_success(model, X, y, TRIGGER, self.target, bounds=BOUNDS)

    def learner(self, radius: float, epochs: int = 2) -> "CachedNetwork":
        return CachedNetwork(self.protocol, radius, epochs)

    def remembered(self, name: str, measure: Callable[[], list[float]]) -> list[float]:
        """Figures that are measured once and then read from bench/results."""
        path = result_path(f"backdoors-{self.protocol}-{self.target}-{self.n_rows}-{name}.json")
        if not path.exists():
            write_text(path, json.dumps(measure()))
        figures: list[float] = json.loads(path.read_text())
        return figures


@dataclass
class CachedNetwork:
    """A `certify.Learner` whose weights are stored under a digest of its training rows."""

    protocol: str
    radius: float
    epochs: int
    norm: str = "inf"

    def trainer(self) -> AdversarialTrainer:
        if self.protocol == "paper":
            return networks.paper_mnist_learner(self.radius, epochs=self.epochs)
        return networks.small_mnist_learner(self.radius, epochs=self.epochs, eval_restarts=1)

    def fit(self, X: Array, y: Array) -> Self:
        digest = hashlib.sha256(X.tobytes() + y.tobytes()).hexdigest()[:16]
        network = networks.trained_once(
            f"backdoors-{self.protocol}-{self.radius:g}-{self.epochs}-{digest}", self.trainer(), X, y
        )
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.network = network.to(self.device)
        return self

    def probabilities(self, X: Array) -> Array:
        with torch.no_grad():
            logits = [self.network(batch.to(self.device)) for batch in torch.tensor(X).split(1000)]
        return torch.cat(logits).softmax(dim=1).cpu().numpy()

    def predict(self, X: Array) -> Array:
        return self.probabilities(X).argmax(axis=1)

    def robust_loss(self, X: Array, y: Array) -> RobustLoss:
        """At the experiment's radius, also for a network that was trained at radius 0."""
        restarts = self.trainer().eval_restarts
        found = pgd(self.network, X, y, RADIUS, bounds=BOUNDS, steps=40, step_size=0.01, restarts=restarts)
        return RobustLoss(found.success, RADIUS, "linf", "lower")


def removed_shares(poisoned: corrupt.PoisonedSet, keep: Array) -> list[float]:
    """Of the poison (NaN if there is none), and of the clean rows."""
    poison, clean = ~keep[poisoned.is_poison], ~keep[~poisoned.is_poison]
    return [float(poison.mean()) if len(poison) else np.nan, float(clean.mean())]


def set_columns(alpha: float, replace: bool) -> list[str]:
    return [f"{alpha:g}", "replaced" if replace else "kept" if alpha else ""]


def percents(shares: list[float]) -> list[str]:
    return ["" if np.isnan(share) else f"{share:.1%}" for share in shares]
