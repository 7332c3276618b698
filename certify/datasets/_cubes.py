"""The example of Section 3: a small region can need far fewer rows than the whole support."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_count, as_fraction, as_radius

from ._sample import Distribution, NoisySample, Points


@dataclass(frozen=True)
class TwoCubes(Distribution):
    """Uniform on the cube [0, side]^d with probability `share`, and else on [0, 1]^d. Radii are l-infinity.

    The paper names no true classifier. Here every true label is 0, so all risk comes from the noise.

    Examples
    --------
    >>> import certify
    >>> cubes = certify.datasets.TwoCubes(2, side=0.5, share=0.2)
    >>> cubes.ball_masses([[0.25, 0.25]], 0.25)
    array([0.4])
    """

    n_dimensions: int
    side: float
    share: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_dimensions", as_count(self.n_dimensions, "n_dimensions"))
        as_fraction(self.side, "side")
        as_fraction(self.share, "share")

    def ball_masses(self, centers: Any, ball_radius: float) -> NDArray[np.float64]:
        """The exact mass of each ball."""
        inside = self._shares_inside(
            self._as_points(centers, "centers"), as_radius(ball_radius, "ball_radius")
        )
        return self._mixture @ inside

    def memorizer_risk_range(self, sample: NoisySample, radius: float) -> tuple[float, float]:
        """Limits on the risk of the classifier that is true except on the mislabelled rows.

        No classifier that fits the sample has less. In each cube the vulnerable share lies between the
        largest ball's and the sum over the balls. In many dimensions these meet when `radius` is `side`.
        """
        inside = self._shares_inside(self._wrong_rows(sample), as_radius(radius))
        least, most = inside.max(axis=1, initial=0), np.minimum(1, inside.sum(axis=1))
        return float(self._mixture @ least), float(self._mixture @ most)

    @property
    def _mixture(self) -> NDArray[np.float64]:
        return np.array([self.share, 1 - self.share])

    def _shares_inside(self, centers: Points, radius: float) -> NDArray[np.float64]:
        """Per cube and ball, the share of the cube that the ball holds."""
        sides = np.array([self.side, 1.0])[:, None, None]
        lengths = np.clip(centers + radius, 0, sides) - np.clip(centers - radius, 0, sides)
        shares: NDArray[np.float64] = (lengths / sides).prod(axis=2)
        return shares

    def _draw(self, n_rows: int, rng: np.random.Generator) -> Points:
        sides = np.where(rng.random((n_rows, 1)) < self.share, self.side, 1.0)
        return sides * rng.random((n_rows, self.n_dimensions))
