"""What the distributions share: two true classes, and labels flipped at random."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_count, as_fraction, own_stream
from certify._core.rows import as_rows

Points = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class NoisySample:
    """Independent rows `X`, their noisy labels `y` and their true labels `y_clean`. Labels are 0 or 1."""

    X: Points
    y: NDArray[np.int64]
    y_clean: NDArray[np.int64]

    @property
    def mislabelled(self) -> NDArray[np.bool_]:
        return np.not_equal(self.y, self.y_clean)


class Distribution(ABC):
    """A *memorizer* is the classifier that is true everywhere except on the mislabelled rows themselves."""

    n_dimensions: int

    def sample(self, n_rows: int, *, noise_rate: float = 0, rng: Seed = 0) -> NoisySample:
        """Draw rows, and flip each label independently. `noise_rate` is the expected share of flips.

        With one seed, samples of different sizes are independent, of each other and of any `corrupt` call.
        """
        rate, n_rows = as_fraction(noise_rate, "noise_rate", zero=True, one=True), as_count(n_rows, "n_rows")
        generator = own_stream(rng, f"{n_rows} rows of {type(self).__name__}")
        X = self._draw(n_rows, generator)
        clean = self.label(X)
        return NoisySample(X, clean ^ (generator.random(len(X)) < self._flip_rates(X, rate)), clean)

    def label(self, X: Any) -> NDArray[np.int64]:
        """The true label of any point, on the data or off it."""
        return self._is_class_one(self._as_points(X, "X")).astype(np.int64)

    @abstractmethod
    def _draw(self, n_rows: int, rng: np.random.Generator) -> Points: ...

    def _is_class_one(self, points: Points) -> NDArray[np.bool_]:
        return np.zeros(len(points), bool)

    def _flip_rates(self, points: Points, noise_rate: float) -> float | NDArray[np.float64]:
        return noise_rate

    def _as_points(self, X: Any, name: str) -> Points:
        points = as_rows(X, name).astype(np.float64)
        if points.shape[1] != self.n_dimensions:
            raise ValueError(f"the rows of {name} have length {points.shape[1]}, not {self.n_dimensions}")
        return points

    def _wrong_rows(self, sample: NoisySample) -> Points:
        if not isinstance(sample, NoisySample):
            raise TypeError(f"sample must be the result of sample(), not {type(sample).__name__}")
        return self._as_points(sample.X, "sample")[sample.mislabelled]
