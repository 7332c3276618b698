"""The constructions of Paleka and Sanyal: distributions with two true classes, whose risks are known."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy.special import betainc

from certify._core.arguments import NormLike, Seed, as_count, as_fraction, as_radius, own_stream
from certify._core.arrays import Floats, Indices, Mask
from certify._core.rows import as_rows
from certify._threat import as_norm

_SPHERE_THRESHOLD = 0.5
_INTERVAL_LENGTH = 0.5

_SLAB_SPREADS = (0.1, 0.001)


@dataclass(frozen=True, eq=False)
class NoisySample:
    """Independent rows `X`, their noisy labels `y` and their true labels `y_clean`. Labels are 0 or 1."""

    X: Floats
    y: Indices
    y_clean: Indices

    @property
    def mislabelled(self) -> Mask:
        return np.not_equal(self.y, self.y_clean)


class Distribution(ABC):
    """A distribution of inputs with a true classifier, whose labels are flipped at random."""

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

    def label(self, X: Any) -> Indices:
        """Give the true label of any point, on the data or off it."""
        return self._is_class_one(self._as_points(X, "X")).astype(np.int64)

    @abstractmethod
    def _draw(self, n_rows: int, rng: np.random.Generator) -> Floats: ...

    def _is_class_one(self, points: Floats) -> Mask:
        return np.zeros(len(points), bool)

    def _flip_rates(self, points: Floats, noise_rate: float) -> float | Floats:
        return noise_rate

    def _as_points(self, X: Any, name: str) -> Floats:
        points = as_rows(X, name).astype(np.float64)
        if points.shape[1] != self.n_dimensions:
            raise ValueError(f"the rows of {name} have length {points.shape[1]}, not {self.n_dimensions}")
        return points

    def _wrong_rows(self, sample: NoisySample) -> Floats:
        if not isinstance(sample, NoisySample):
            raise TypeError(f"sample must be the result of sample(), not {type(sample).__name__}")
        return self._as_points(sample.X, "sample")[sample.mislabelled]


@dataclass(frozen=True)
class TwoCubes(Distribution):
    """Uniform on the cube [0, side]^d with probability `share`, and else on [0, 1]^d. Radii are l-infinity.

    The paper names no true classifier. Here every true label is 0, so all risk comes from the noise. It is
    the example of Section 3: a small region can need far fewer rows than the whole support.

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

    def ball_masses(self, centers: Any, ball_radius: float) -> Floats:
        """Compute the exact mass of each ball."""
        inside = self._shares_inside(
            self._as_points(centers, "centers"), as_radius(ball_radius, "ball_radius")
        )
        return self._mixture @ inside

    def memorizer_risk_range(self, sample: NoisySample, radius: float) -> tuple[float, float]:
        """Bracket the risk of the classifier that is true except on the mislabelled rows.

        No classifier that fits the sample has less. In each cube the vulnerable share lies between the
        largest ball's and the sum over the balls. In many dimensions these meet when `radius` is `side`.
        """
        inside = self._shares_inside(self._wrong_rows(sample), as_radius(radius))
        least, most = inside.max(axis=1, initial=0), np.minimum(1, inside.sum(axis=1))
        return float(self._mixture @ least), float(self._mixture @ most)

    @property
    def _mixture(self) -> Floats:
        return np.array([self.share, 1 - self.share])

    def _shares_inside(self, centers: Floats, radius: float) -> Floats:
        """Compute, for each cube and ball, the share of the cube that the ball holds."""
        sides = np.array([self.side, 1.0])[:, None, None]
        lengths = np.clip(centers + radius, 0, sides) - np.clip(centers - radius, 0, sides)
        shares: Floats = (lengths / sides).prod(axis=2)
        return shares

    def _draw(self, n_rows: int, rng: np.random.Generator) -> Floats:
        sides = np.where(rng.random((n_rows, 1)) < self.share, self.side, 1.0)
        return sides * rng.random((n_rows, self.n_dimensions))


@dataclass(frozen=True)
class Sphere(Distribution):
    """Uniform on the unit sphere, with true label 1 where the first coordinate is above 1/2. Radii are l2.

    This is Proposition 4: in many dimensions, label noise need not cause any adversarial risk.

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
        """Compute the exact adversarial risk of the true classifier."""
        radius = as_radius(radius)
        return self._mass_above(_SPHERE_THRESHOLD - radius) - self._mass_above(_SPHERE_THRESHOLD + radius)

    def ball_mass(self, radius: float) -> float:
        """Compute the exact mass within `radius` of a point of the sphere."""
        return self._mass_above(1 - min(2, as_radius(radius)) ** 2 / 2)

    def memorizer_risk_range(self, sample: NoisySample, radius: float) -> tuple[float, float]:
        """Bracket the risk of the classifier that is true except on the mislabelled rows (Eq. 34)."""
        least = self.boundary_risk(radius)
        return least, min(1.0, least + len(self._wrong_rows(sample)) * self.ball_mass(radius))

    def _mass_above(self, height: float) -> float:
        """Use that (1 - first coordinate) / 2 has a symmetric beta distribution."""
        shape = (self.n_dimensions - 1) / 2
        return float(betainc(shape, shape, np.clip((1 - height) / 2, 0, 1)))

    def _draw(self, n_rows: int, rng: np.random.Generator) -> Floats:
        points = rng.standard_normal((n_rows, self.n_dimensions))
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        return points

    def _is_class_one(self, points: Floats) -> Mask:
        return points[:, 0] > _SPHERE_THRESHOLD


@dataclass(frozen=True)
class LongTail(Distribution):
    """Uniform on intervals (i, i + 1/2): half of the mass on the first `n_head`, half on the next `n_tail`.

    Every true label is 0. With `noise_in_tail`, `sample` flips only the tail's labels, at twice the rate.
    This is Proposition 6: noise in a long tail does far less harm than uniform noise at the same rate.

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
        """Compute the exact risk of the classifier that is true except on the mislabelled rows.

        No classifier that fits the sample has less.
        """
        return _union_mass(self._wrong_rows(sample)[:, 0], as_radius(radius), self._mass_below)

    def _mass_below(self, values: Floats) -> Floats:
        n_passed = np.floor(values) - 1 + np.minimum(1, values % 1 / _INTERVAL_LENGTH)
        head, tail = n_passed / self.n_head, (n_passed - self.n_head) / self.n_tail
        masses: Floats = (head.clip(0, 1) + tail.clip(0, 1)) / 2
        return masses

    def _draw(self, n_rows: int, rng: np.random.Generator) -> Floats:
        head, tail = rng.integers(self.n_head, size=n_rows), rng.integers(self.n_tail, size=n_rows)
        starts = 1 + np.where(rng.random(n_rows) < 0.5, head, self.n_head + tail)
        points: Floats = starts[:, None] + _INTERVAL_LENGTH * rng.random((n_rows, 1))
        return points

    def _flip_rates(self, points: Floats, noise_rate: float) -> float | Floats:
        if not self.noise_in_tail:
            return noise_rate
        if noise_rate > 0.5:
            raise ValueError(f"noise_rate must be at most 0.5, the mass of the tail, not {noise_rate:g}")
        return np.where(points[:, 0] >= self.n_head + 1, 2 * noise_rate, 0)


@dataclass(frozen=True)
class GappedSegment(Distribution):
    """Uniform on [0, width] x {0}, less everything within twice the attack's `radius` of the middle.

    The true label is 1 right of the middle, so the true classifier has no risk. This is Theorem 7: a class of
    classifiers can turn a few wrong labels into a large risk.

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
        """Compute the risk, in any norm, of the classifier that is true except on the mislabelled rows."""
        return self._mass_near(self._wrong_rows(sample)[:, 0], self.radius)

    def t_shapes(self, sample: NoisySample, half_width: float) -> "TShapedClassifier":
        """Fit the sample with a T on each mislabelled row. `half_width` is the paper's gamma."""
        return TShapedClassifier(self, self._wrong_rows(sample)[:, 0], as_radius(half_width, "half_width"))

    @property
    def _side_length(self) -> float:
        return self.width / 2 - 2 * self.radius

    def _mass_near(self, places: Floats, reach: float) -> float:
        """Sum the mass near wrong labels. Each harms only its own side, since it is true on the other."""
        is_right = places >= self.width / 2
        from_ends = places[~is_right], self.width - places[is_right]
        return sum(
            _union_mass(side, reach, lambda values: (values / self._side_length).clip(0, 1)) / 2
            for side in from_ends
        )

    def _draw(self, n_rows: int, rng: np.random.Generator) -> Floats:
        from_end = self._side_length * rng.random(n_rows)
        places = np.where(rng.random(n_rows) < 0.5, from_end, self.width - from_end)
        return np.column_stack([places, np.zeros(n_rows)])

    def _is_class_one(self, points: Floats) -> Mask:
        return points[:, 0] >= self.width / 2


@dataclass(frozen=True, eq=False)
class TShapedClassifier:
    """The true classifier, but for a T that stands on each mislabelled row and carries its label.

    A stem has no width. A head lies from half the radius to the radius off the data, and reaches `half_width`
    to either side. Ts with label 1 stand up, and those with label 0 hang down, so that they never meet.
    """

    segment: GappedSegment
    stems: Floats
    half_width: float

    def predict(self, X: Any) -> Indices:
        labels, radius = self.segment.label(X), self.segment.radius
        across, up = self.segment._as_points(X, "X").T
        is_left = self.stems < self.segment.width / 2
        for label, stems, height in ((1, self.stems[is_left], up), (0, self.stems[~is_left], -up)):
            edges = np.concatenate([[-np.inf], np.sort(stems), [np.inf]])
            after = edges.searchsorted(across)
            gaps = np.minimum(edges[after] - across, across - edges[after - 1])
            widths = np.where(height >= radius / 2, self.half_width, 0)
            labels[(height >= 0) & (height <= radius) & (gaps <= widths)] = label
        return labels

    def risk(self, *, norm: NormLike = "inf") -> float:
        """Compute the exact adversarial risk at the segment's radius."""
        radius, measure = self.segment.radius, as_norm(norm)
        if measure.by_direction:
            raise ValueError(f'the risk of the Ts is known for norm 1, 2 or "inf", not {norm!r}')
        # A head begins half the radius off the data.
        reach = max(radius, self.half_width + radius * measure.half_width_at(0.5))
        return self.segment._mass_near(self.stems, reach)


@dataclass(frozen=True)
class ThinSlab(Distribution):
    """X uniform on [0, 1]; Y and Z normal, with standard deviations 0.1 and 0.001. True label 1 if X > 1/2.

    This is the data of Appendix G, on which a small network grows the T shapes of Theorem 7. The paper draws
    50 rows and flips a tenth of the labels. It writes N(0, 0.1), which may mean a variance.

    Examples
    --------
    >>> import certify
    >>> slab = certify.datasets.ThinSlab()
    >>> slab.sample(50, noise_rate=0.1).X.shape, slab.boundary_risk(0.04)
    ((50, 3), 0.08)
    """

    n_dimensions = 3

    def boundary_risk(self, radius: float) -> float:
        """Compute the exact adversarial risk of the true classifier, in any norm."""
        return min(1.0, 2 * as_radius(radius))

    def _draw(self, n_rows: int, rng: np.random.Generator) -> Floats:
        return np.column_stack([rng.random(n_rows), rng.normal(0, _SLAB_SPREADS, (n_rows, 2))])

    def _is_class_one(self, points: Floats) -> Mask:
        return points[:, 0] > 0.5


def _union_mass(middles: Floats, reach: float, mass_below: Callable[[Floats], Floats]) -> float:
    """Compute the mass of the union of the intervals `middle ± reach`, for a distribution with no atoms."""
    middles = np.sort(middles)
    ends = middles + reach
    starts = np.maximum(middles - reach, np.append(-np.inf, ends)[:-1])
    return min(1.0, float((mass_below(ends) - mass_below(starts)).sum()))
