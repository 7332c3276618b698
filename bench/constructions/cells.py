"""A baseline for the sharp bound: the cells of Theorem 2's balls, with Chernoff's bound for its union bound.

Cell j is ball j less the earlier balls. One that holds two different labels is vulnerable throughout.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from certify._core.statistics import lower_limits
from certify._inputs import split_rows
from certify._label_noise.balls import Balls, Distinct
from certify._label_noise.centers import place_centers


def cell_bound(rows: Any, balls: Balls, noise_rate: float, delta: float = 0.05) -> Callable[[int], float]:
    """The bound at each size of training set. The rows that place the centres also choose their number."""
    rng = np.random.default_rng(0)
    validating, choosing = (rows[part] for part in split_rows(len(rows), 0, len(rows) // 2))
    sample = Distinct.of(choosing)
    placed = place_centers(sample, balls, lambda found: float(sample.weights @ found.owners), 1024, rng)[0]
    offsets, indices = balls.pairs(validating, placed.centers, 2**27)
    held_out = np.bincount(indices[offsets[:-1][np.diff(offsets) > 0]], minlength=len(placed.centers))
    in_sample = np.bincount(placed.owners, sample.weights)

    def bound(counts: Any, n_rows: int, n_train: int) -> float:
        masses = lower_limits(counts, n_rows, delta / 2 / len(counts))
        miss = ((1 - noise_rate * masses) ** n_train - noise_rate * (1 - masses) ** n_train) / (
            1 - noise_rate
        )
        lambdas = np.geomspace(1, 1e4, 40)
        moments = np.maximum(miss + (1 - miss) * np.exp(-np.outer(lambdas, masses)), 1e-300)
        return max(0.0, float(((np.log(delta / 2) - np.log(moments).sum(axis=1)) / lambdas).max()))

    def at(n_train: int) -> float:
        sizes = np.unique(np.geomspace(1, len(in_sample), 25).astype(int))
        size = max(sizes, key=lambda size: bound(in_sample[:size], len(choosing), n_train))
        return bound(held_out[:size], len(validating), n_train)

    return at
