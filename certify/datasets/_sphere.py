"""Proposition 4: in many dimensions, label noise need not cause any adversarial risk."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from certify._core.arguments import as_count, as_radius

from ._sample import Distribution, NoisySample, Points

_THRESHOLD = 0.5


@dataclass(frozen=True)
class Sphere(Distribution):
    """Uniform on the unit sphere, with true label 1 where the first coordinate is above 1/2. Radii are l2.

    Examples
    --------
    >>> import certify
    >>> sphere = certify.datasets.Sphere(500)
    >>> sphere.memorizer_risk_range(sphere.sample(1000, noise_rate=0.3), 0.2)[1] < 1e-11
    True
    """

    n_dimensions: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_dimensions", as_count(self.n_dimensions, "n_dimensions", least=2))

    def boundary_risk(self, radius: float) -> float:
        """The exact adversarial risk of the true classifier."""
        radius = as_radius(radius)
        return self._mass_above(_THRESHOLD - radius) - self._mass_above(_THRESHOLD + radius)

    def ball_mass(self, radius: float) -> float:
        """The exact mass within `radius` of a point of the sphere."""
        return self._mass_above(1 - min(2, as_radius(radius)) ** 2 / 2)

    def memorizer_risk_range(self, sample: NoisySample, radius: float) -> tuple[float, float]:
        """Limits on the risk of the classifier that is true except on the mislabelled rows (Eq. 34)."""
        least = self.boundary_risk(radius)
        return least, min(1.0, least + len(self._wrong_rows(sample)) * self.ball_mass(radius))

    def _mass_above(self, height: float) -> float:
        """(1 - first coordinate) / 2 has a symmetric beta distribution."""
        shape = (self.n_dimensions - 1) / 2
        return float(betainc(shape, shape, np.clip((1 - height) / 2, 0, 1)))

    def _draw(self, n_rows: int, rng: np.random.Generator) -> Points:
        points = rng.standard_normal((n_rows, self.n_dimensions))
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        return points

    def _is_class_one(self, points: Points) -> NDArray[np.bool_]:
        return points[:, 0] > _THRESHOLD
