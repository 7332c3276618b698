"""Networks that are trained until they fit their labels, and saving a plot."""

from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor, nn

from bench.measuring import result_path
from bench.networks import perceptron
from certify.torch import AdversarialTrainer

Array = NDArray[Any]


class Standardize(nn.Module):
    """Inside the network, so that radii stay in the data's own units."""

    def __init__(self, X: Array) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(X.mean(0)))
        self.register_buffer("spread", torch.tensor((X - X.mean(0)).std()))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.spread


def interpolator(X: Array, widths: tuple[int, ...], **settings: Any) -> AdversarialTrainer:
    """Ordinary training of a perceptron with no regularisation. `widths` end with the number of classes."""

    def make_model() -> nn.Module:
        return nn.Sequential(OrderedDict(standardize=Standardize(X), layers=perceptron(X[0].size, *widths)))

    return AdversarialTrainer(make_model, 0, **settings)


def predictions(model: nn.Module, X: Array) -> NDArray[np.int64]:
    with torch.no_grad():
        return model(torch.tensor(X)).argmax(1).numpy()


def save(figure: Figure, name: str) -> None:
    path = result_path(f"{name}.png")
    figure.savefig(path, dpi=90)
    print(f"\nThe plot is in {path}")
