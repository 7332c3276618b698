"""The networks of the benchmarks and experiments, and a cache for their trained weights."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from bench import data
from bench.measuring import result_path
from certify.torch import AdversarialTrainer


def mnist() -> dict[str, NDArray[Any]]:
    """MNIST with float32 pixels from 0 to 1, in rows of shape (1, 28, 28)."""
    return {
        name: values.reshape(-1, 1, 28, 28) / np.float32(255) if name.startswith("X") else values.astype(int)
        for name, values in data.load("mnist").items()
    }


def letter() -> dict[str, NDArray[Any]]:
    """UCI's letter table with its original labels, and its 16 columns scaled from 0..15 to 0..1."""
    arrays = data.load("letter")
    X, X_test = (arrays[name] / np.float32(15) for name in ("X", "X_test"))
    return {"X": X, "y": arrays["y_clean"], "X_test": X_test, "y_test": arrays["y_test"]}


def small_mnist_network() -> nn.Sequential:
    """Takes images of 784 pixels in any shape. `network[:-1]` gives the last hidden layer."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Unflatten(1, (1, 28, 28)),
        nn.Conv2d(1, 16, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 100),
        nn.ReLU(),
        nn.Linear(100, 10),
    )


def paper_mnist_network() -> nn.Sequential:
    """Table 1 of Manoj and Blum, up to its final softmax."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Unflatten(1, (1, 28, 28)),
        nn.Conv2d(1, 32, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * 11 * 11, 1024),
        nn.ReLU(),
        nn.Linear(1024, 10),
    )


def perceptron(*widths: int) -> nn.Sequential:
    """Dense layers with ReLU between them, from the number of inputs to the number of classes."""
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def small_mnist_learner(radius: float = 0.3, **settings: Any) -> AdversarialTrainer:
    """The trainer's defaults, for pixels from 0 to 1."""
    return AdversarialTrainer(small_mnist_network, radius, bounds=(0, 1), **settings)


def paper_mnist_learner(radius: float = 0.3, **settings: Any) -> AdversarialTrainer:
    """Tables 1 and 2 of Manoj and Blum. It needs a GPU."""
    return AdversarialTrainer(
        paper_mnist_network,
        radius,
        bounds=(0, 1),
        epochs=2,
        batch_size=32,
        optimizer=partial(torch.optim.RMSprop, lr=0.001, alpha=0.9, eps=1e-7),
        warmup=0,
        steps=40,
        step_size=0.01,
        restarts=10,
        eval_steps=40,
        eval_step_size=0.01,
        eval_restarts=10,
    ).set_params(**settings)


def trained_once(name: str, learner: AdversarialTrainer, X: NDArray[Any], y: NDArray[Any]) -> nn.Module:
    """The fitted model. Its weights are kept in bench/results under `name`; delete them to train again."""
    path = result_path(f"{name}.pt")
    if not path.exists():
        torch.save(learner.fit(X, y).model_.state_dict(), path)
    model = learner.make_model()
    model.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    return model.eval()
