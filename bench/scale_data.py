"""As many rows as a benchmark wants, all drawn from one distribution that follows a real data set."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.corrupt import uniform_noise

from .data import load

Labelled = tuple[NDArray[Any], NDArray[Any]]
NOISE_RATE = 0.1


def table(n_rows: int, rng: np.random.Generator) -> Labelled:
    """Shuttle rows, each value moved by up to 1."""
    data = load("shuttle")
    chosen = rng.integers(len(data["X"]), size=n_rows)
    X = data["X"][chosen] + rng.integers(-1, 2, (n_rows, data["X"].shape[1]), dtype=np.int8)
    return X, uniform_noise(data["y_clean"][chosen], NOISE_RATE, rng=rng)


def images(n_rows: int, rng: np.random.Generator) -> Labelled:
    """Fashion-MNIST images, each shifted by up to 2 pixels each way and mirrored at random."""
    data = load("fashion_mnist")
    padded = np.pad(np.stack([data["X"], data["X"][:, :, ::-1]]), [(0, 0), (0, 0), (2, 2), (2, 2)])
    views = np.lib.stride_tricks.sliding_window_view(padded, (28, 28), axis=(2, 3))
    mirrored, chosen, down, right = rng.integers(views.shape[:4], size=(n_rows, 4)).T
    return views[mirrored, chosen, down, right], uniform_noise(data["y"][chosen], NOISE_RATE, rng=rng)
