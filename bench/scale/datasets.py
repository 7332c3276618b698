"""Distributions from which a benchmark can draw as many rows as it needs."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import certify
from bench.data import load
from certify.corrupt import uniform_noise

Labelled = tuple[NDArray[Any], NDArray[Any]]
NOISE_RATE = 0.1
CUSTOMER_THREAT = certify.Threat(budgets={"age": 2, "income": 1000, "joined": 30}, free="channel")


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


def customers(n_rows: int) -> tuple[pd.DataFrame, NDArray[np.bool_]]:
    """Make a mixed table. More rows bring more branches, so that a row keeps as many neighbours."""
    rng = np.random.default_rng(0)
    age, income = rng.integers(18, 80, n_rows), rng.lognormal(9.5, 0.5, n_rows).round(2)
    table = {
        "age": age,
        "income": np.where(rng.random(n_rows) < 0.05, np.nan, income),
        "joined": np.datetime64("2024-01-01") + rng.integers(365, size=n_rows).astype("m8[D]"),
        "branch": np.char.add("b", rng.integers(n_rows // 5000, size=n_rows).astype(str)),
        "member": rng.random(n_rows) < 0.3,
        "channel": rng.choice(["web", "shop", "phone"], n_rows),
    }
    return pd.DataFrame(table), (age > 45) ^ (rng.random(n_rows) < 0.1)
