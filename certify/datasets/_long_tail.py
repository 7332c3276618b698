"""Proposition 6: noise in a long tail does far less harm than uniform noise at the same rate."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_count, as_radius

from ._intervals import Values, union_mass
from ._sample import Distribution, NoisySample, Points

_LENGTH = 0.5


@dataclass(frozen=True)
class LongTail(Distribution):
    """Uniform on intervals (i, i + 1/2): half of the mass on the first `n_head`, half on the next `n_tail`.

    Every true label is 0. With `noise_in_tail`, `sample` flips only the tail's labels, at twice the rate.

    Examples
    --------
    >>> import certify
    >>> harsh, benign = (certify.datasets.LongTail(5, 100_000, noise_in_tail=flag) for flag in (False, True))
    >>> [round(data.memorizer_risk(data.sample(5000, noise_rate=0.1), 0.1), 2) for data in (harsh, benign)]
    [0.5, 0.0]
    """

    n_head: int
    n_tail: int
    _: KW_ONLY
    noise_in_tail: bool = False

    n_dimensions = 1

    def __post_init__(self) -> None:
        as_count(self.n_head, "n_head")
        as_count(self.n_tail, "n_tail")

    def memorizer_risk(self, sample: NoisySample, radius: float) -> float:
        """The exact risk of the classifier that is true except on the mislabelled rows.

        No classifier that fits the sample has less.
        """
        return union_mass(self._wrong_rows(sample)[:, 0], as_radius(radius), self._mass_below)

    def _mass_below(self, values: Values) -> Values:
        n_passed = np.floor(values) - 1 + np.minimum(1, values % 1 / _LENGTH)
        head, tail = n_passed / self.n_head, (n_passed - self.n_head) / self.n_tail
        masses: Values = (head.clip(0, 1) + tail.clip(0, 1)) / 2
        return masses

    def _draw(self, n_rows: int, rng: np.random.Generator) -> Points:
        head, tail = rng.integers(self.n_head, size=n_rows), rng.integers(self.n_tail, size=n_rows)
        starts = 1 + np.where(rng.random(n_rows) < 0.5, head, self.n_head + tail)
        points: Points = starts[:, None] + _LENGTH * rng.random((n_rows, 1))
        return points

    def _flip_rates(self, points: Points, noise_rate: float) -> float | NDArray[np.float64]:
        if not self.noise_in_tail:
            return noise_rate
        if noise_rate > 0.5:
            raise ValueError(f"noise_rate must be at most 0.5, the mass of the tail, not {noise_rate:g}")
        return np.where(points[:, 0] >= self.n_head + 1, 2 * noise_rate, 0)
