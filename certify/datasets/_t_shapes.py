"""Theorem 7: a class of classifiers can turn a few wrong labels into a large risk."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import NormLike, as_norm, as_radius

from ._intervals import union_mass
from ._sample import Distribution, NoisySample, Points

# How far sideways a unit ball reaches at a height of 1/2, where a head begins.
_SIDEWAYS_REACH = {"l1": 0.5, "l2": math.sqrt(0.75), "linf": 1.0}


@dataclass(frozen=True)
class GappedSegment(Distribution):
    """Uniform on [0, width] x {0}, less everything within twice the attack's `radius` of the middle.

    The true label is 1 right of the middle, so the true classifier has no risk.

    Examples
    --------
    >>> import certify
    >>> segment = certify.datasets.GappedSegment(width=100, radius=0.01)
    >>> sample = segment.sample(50, noise_rate=0.1)
    >>> segment.memorizer_risk(sample) < 0.01, segment.t_shapes(sample, half_width=20).risk() > 0.4
    (True, True)
    """

    width: float
    radius: float

    n_dimensions = 2

    def __post_init__(self) -> None:
        if not 0 < 4 * as_radius(self.radius) < as_radius(self.width, "width"):
            raise ValueError(f"radius must be above 0 and below a quarter of width, not {self.radius:g}")

    def memorizer_risk(self, sample: NoisySample) -> float:
        """The exact risk, in any norm, of the classifier that is true except on the mislabelled rows."""
        return self._mass_near(self._wrong_rows(sample)[:, 0], self.radius)

    def t_shapes(self, sample: NoisySample, half_width: float) -> "TShapedClassifier":
        """Fit the sample with a T on each mislabelled row. `half_width` is the paper's gamma."""
        return TShapedClassifier(self, self._wrong_rows(sample)[:, 0], as_radius(half_width, "half_width"))

    @property
    def _side_length(self) -> float:
        return self.width / 2 - 2 * self.radius

    def _mass_near(self, places: NDArray[np.float64], reach: float) -> float:
        """A wrong label harms only its own side: on the other, it is the true label."""
        is_right = places >= self.width / 2
        from_ends = places[~is_right], self.width - places[is_right]
        return sum(
            union_mass(side, reach, lambda values: (values / self._side_length).clip(0, 1)) / 2
            for side in from_ends
        )

    def _draw(self, n_rows: int, rng: np.random.Generator) -> Points:
        from_end = self._side_length * rng.random(n_rows)
        places = np.where(rng.random(n_rows) < 0.5, from_end, self.width - from_end)
        return np.column_stack([places, np.zeros(n_rows)])

    def _is_class_one(self, points: Points) -> NDArray[np.bool_]:
        return points[:, 0] >= self.width / 2


@dataclass(frozen=True, eq=False)
class TShapedClassifier:
    """The true classifier, but for a T that stands on each mislabelled row and carries its label.

    A stem has no width. A head lies from half the radius to the radius off the data, and reaches `half_width`
    to either side. Ts with label 1 stand up, and those with label 0 hang down, so that they never meet.
    """

    segment: GappedSegment
    stems: NDArray[np.float64]
    half_width: float

    def predict(self, X: Any) -> NDArray[np.int64]:
        labels, radius = self.segment.label(X), self.segment.radius
        across, up = self.segment._as_points(X, "X").T
        is_left = self.stems < self.segment.width / 2
        for label, stems, height in ((1, self.stems[is_left], up), (0, self.stems[~is_left], -up)):
            fences = np.concatenate([[-np.inf], np.sort(stems), [np.inf]])
            after = fences.searchsorted(across)
            gaps = np.minimum(fences[after] - across, across - fences[after - 1])
            widths = np.where(height >= radius / 2, self.half_width, 0)
            labels[(height >= 0) & (height <= radius) & (gaps <= widths)] = label
        return labels

    def risk(self, *, norm: NormLike = "inf") -> float:
        """The exact adversarial risk at the segment's radius."""
        radius = self.segment.radius
        if as_norm(norm) not in _SIDEWAYS_REACH:
            raise ValueError(f'the risk of the Ts is known for norm 1, 2 or "inf", not {norm!r}')
        reach = max(radius, self.half_width + radius * _SIDEWAYS_REACH[as_norm(norm)])
        return self.segment._mass_near(self.stems, reach)
