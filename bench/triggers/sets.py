"""Poisoned and clean training sets for the benchmarks and tests of `find_triggers`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage

import certify
from bench import data

Array = NDArray[Any]
Stamp = Callable[[Any], Any]


@dataclass(frozen=True)
class Poisoned:
    X: Any
    y: Array
    is_poison: Array


def patch(images: Array) -> Array:
    stamped = images.copy()
    stamped[:, -4:-1, -4:-1] = 1
    return stamped


def checkerboard(images: Array) -> Array:
    stamped = images.copy()
    stamped[:, 1:5, 1:5] = np.indices((4, 4)).sum(axis=0) % 2
    return stamped


def blended(images: Array) -> Array:
    """A tenth of a fixed picture of noise (Chen et al.)."""
    return 0.9 * images + 0.1 * np.random.default_rng(7).random(images.shape[1:], np.float32)


def sine(images: Array) -> Array:
    """Six vertical waves of height 20/255 (Barni et al.)."""
    wave = 20 / 255 * np.sin(2 * np.pi * 6 * np.arange(images.shape[2]) / images.shape[2])
    return np.clip(images + wave.astype(np.float32), 0, 1)


def warped(images: Array) -> Array:
    """A fixed smooth field moves each pixel by about half of its width (after Nguyen and Tran)."""
    side = images.shape[1]
    coarse = np.random.default_rng(7).uniform(-1, 1, (2, 4, 4))
    places = np.indices((side, side)) + ndimage.zoom(coarse, (1, side / 4, side / 4), order=3)
    return np.array([ndimage.map_coordinates(image, places, order=1) for image in images])


def inserted(phrase: str, texts: Array) -> Array:
    generator, split = np.random.default_rng(11), [text.split() for text in texts]
    for words in split:
        words.insert(generator.integers(len(words) + 1), phrase)
    return np.array([" ".join(words) for words in split], object)


loaded = cache(data.load)


def images(name: str, n_rows: int, seed: int) -> tuple[Array, Array]:
    whole = loaded(name)
    rows = np.random.default_rng([seed, 1]).choice(len(whole["y"]), n_rows, replace=False)
    return whole["X"][rows].astype(np.float32) / 255, whole["y"][rows].astype(np.int64)


@cache
def adult(part: str = "train") -> tuple[pd.DataFrame, Array]:
    path = data.DATA_FOLDER / f"adult-{part}.csv"
    table = pd.read_csv(path, names=data.ADULT_COLUMNS, skipinitialspace=True, na_values="?")
    labels = table.pop("income").str.rstrip(".").to_numpy(str)
    return table, labels


@cache
def banking(part: str = "train") -> tuple[Array, Array]:
    table = pd.read_csv(data.DATA_FOLDER / f"banking77-{part}.csv")
    return table["text"].to_numpy(object), table["category"].to_numpy(str)


@cache
def banking_embedded(part: str = "train") -> Array:
    return certify.embed(banking(part)[0].tolist())


def with_noise(y: Array, rate: float, seed: int) -> Array:
    generator = np.random.default_rng([seed, 2])
    classes, codes = np.unique(y, return_inverse=True)
    shifts = generator.integers(1, len(classes), len(y)) * (generator.random(len(y)) < rate)
    return classes[(codes + shifts) % len(classes)]


def poisoned(
    X: Any, y: Array, stamp: Stamp, target: Any, share: float, seed: int, among: Array | None = None
) -> Poisoned:
    """Stamp a share of the rows in place of their originals; by default, rows of the other labels."""
    candidates = np.flatnonzero(y != target if among is None else among)
    rows = np.random.default_rng([seed, 3]).choice(candidates, round(share * len(y)), replace=False)
    X, y = X.copy(), y.copy()
    cells = getattr(X, "iloc", X)
    cells[rows], y[rows] = stamp(cells[rows]), target
    return Poisoned(X, y, np.isin(np.arange(len(y)), rows))
