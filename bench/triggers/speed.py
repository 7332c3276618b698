"""Seconds that `find_triggers` takes on clean real sets, and on large made-up ones with a trigger."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

import certify
from bench.measuring import hardware, print_table, timed
from bench.triggers import sets
from bench.triggers.sets import Array


def clusters(n_rows: int, n_columns: int, n_labels: int, share: float) -> sets.Poisoned:
    generator = np.random.default_rng(0)
    y = generator.integers(n_labels, size=n_rows)
    centres, noise = (generator.standard_normal((n, n_columns), np.float32) for n in (n_labels, n_rows))
    return sets.poisoned(centres[y] + noise, y, lambda X: X + 15 * (np.arange(n_columns) == 3), 0, share, 0)


def word_counts(n_rows: int, n_columns: int) -> sets.Poisoned:
    generator = np.random.default_rng(0)
    y, is_poison = generator.integers(5, size=n_rows), np.arange(n_rows) < n_rows // 50
    topical = 30 * y[:, None] + generator.integers(30, size=(n_rows, 6))
    places = np.hstack([topical, generator.integers(150, n_columns - 1, (n_rows, 20))])
    places[is_poison, -1], y[is_poison] = n_columns - 1, 0
    entries = np.ones(places.size, np.uint8), (np.arange(places.size) // places.shape[1], places.ravel())
    return sets.Poisoned(sparse.csr_array(entries, (n_rows, n_columns)), y, is_poison)


def line(name: str, X: Any, y: Array, is_poison: Array | None = None) -> list[str]:
    seconds, search = timed(partial(certify.find_triggers, X, y))
    return [name, f"{seconds:.1f}", "" if is_poison is None else f"{search.flagged[is_poison].mean():.1%}"]


def lines() -> Iterator[list[str]]:
    certify.find_triggers(*sets.images("fashion_mnist", 200, 0))  # Loads the libraries.
    yield line("Fashion-MNIST, 12,000 x 784", *sets.images("fashion_mnist", 12_000, 0))
    yield line("Adult, 32,561 x 14", *sets.adult())
    yield line("Banking77, 10,003 texts", *sets.banking())
    yield line("1,000,000 x 20", **vars(clusters(1_000_000, 20, 10, 0.001)))
    yield line("30,000 x 64, 1,000 labels", **vars(clusters(30_000, 64, 1000, 0.002)))
    yield line("4,000 x 50,000, sparse", **vars(word_counts(4000, 50_000)))


if __name__ == "__main__":
    print(hardware())
    print_table(["Rows", "Seconds", "Poison found"], lines())
