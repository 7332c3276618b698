"""One object for each norm, which holds all that differs between them."""

import math
import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from certify._core.arguments import NormLike
from certify._core.arrays import Floats, Indices, Mask
from certify_kernels import Metric, NormName
from certify_kernels.coordinates import unit_rows
from certify_kernels.rule import Rule


@dataclass(frozen=True)
class Norm(ABC):
    """A way to measure a change. Vectors lie along the last axis."""

    name: ClassVar[NormName]
    """As results, stored files and the kernels spell it."""
    word: ClassVar[str]
    """As a sentence spells it."""
    symbol: ClassVar[str]
    """As a chart spells it, since in most typefaces "l2" reads as twelve."""
    in_plain_words: ClassVar[str]
    """A change within a radius, for a reader who knows no norms. The radius goes in the braces."""
    order: ClassVar[float]
    """The p of the lp norm in which `lengths` measures."""
    combine: ClassVar[np.ufunc]
    """It gives the length of a vector from the lengths of two parts of it."""
    metric_names: ClassVar[tuple[str, ...]]
    """What scikit-learn calls the distance."""
    is_separable: ClassVar[bool] = False
    """Whether the ball is a box, so that a change to one column does not limit the others."""
    by_direction: ClassVar[bool] = False
    """Whether rows are scaled to length 1 before they are compared."""

    def lengths(self, vectors: Any) -> Floats:
        return np.asarray(np.linalg.norm(vectors, self.order, axis=-1))

    def distances(self, shares: Floats) -> Floats:
        """Measure changes that are already divided by their budgets, by the kernels' rule."""
        return Rule.of(Metric(self.name)).distances(shares, np.zeros(1))

    def length_of(self, distance: Any) -> Any:
        """Convert a distance to the length of a change. Lengths obey the triangle inequality."""
        return distance

    def distance_of(self, length: Any) -> Any:
        """Undo `length_of`."""
        return length

    def distance_ratio(self, factor: float) -> float:
        """Return the factor by which a distance grows when the length grows by this one."""
        return factor

    def half_width_at(self, height: float) -> float:
        """Return how far the unit ball reaches along one axis, at this height along another."""
        return float((1 - height**self.order) ** (1 / self.order))

    def center_of(self, points: Floats, weights: Indices, half_widths: Floats) -> Floats | None:
        """Guess the centre of a ball that holds much of the points' weight. Return None if there is none."""
        if self.is_separable or points.shape[1] == 1:
            return _fullest_box(points, weights, 2 * half_widths)
        return np.asarray(weights @ points / weights.sum())

    def length_of_ones(self, n_columns: int) -> float:
        """Return the length of a change of 1 in each of so many columns."""
        return float(n_columns ** (1 / self.order))

    def longest_image(self, factors: Floats, other: "Norm") -> float:
        """Find how long, in the other norm, a change of length 1 gets if each column is scaled by a factor.

        By Hölder's inequality that is the r-norm of the factors, with 1/r = max(0, 1/q - 1/p).
        """
        inverse = 1 / other.order - 1 / self.order
        return float(np.linalg.norm(factors, 1 / inverse if inverse > 0 else np.inf))

    def exceeds_sum(self, distance: Floats, first: Floats, second: float, slack: float) -> Mask:
        """Tell whether two moves of these distances cannot add up to `distance`, despite rounding `slack`."""
        return np.asarray(distance > (first + second) * (1 + slack))

    @abstractmethod
    def dual_lengths(self, sizes: Floats) -> Floats:
        """Return the most that a change of length 1 adds to a linear score with slopes of these sizes."""

    @abstractmethod
    def smoothed_dual_lengths(self, slopes: Floats, smoothing: float) -> tuple[Floats, Floats]:
        """Return for each row a smooth convex function near its dual norm, and its gradient.

        Both are 0 at 0. The function tends to the dual norm as `smoothing` tends to 0.
        """

    @abstractmethod
    def best_step(self, gains: Floats, room: Floats) -> tuple[Floats, Floats]:
        """Maximise `gains @ step` for each row, over the steps of the unit ball with 0 <= step <= room.

        Returns the step, and the part of each gain that the ball limits. The room limits the rest.
        """


class L1(Norm):
    name, word, order = "l1", "l1", 1
    combine, metric_names = np.add, ("l1", "manhattan", "cityblock")
    symbol, in_plain_words = "\u2113\u2081", "Changes to its values that add up to at most {}"

    def dual_lengths(self, sizes: Floats) -> Floats:
        return np.asarray(sizes.max(axis=-1))

    def smoothed_dual_lengths(self, slopes: Floats, smoothing: float) -> tuple[Floats, Floats]:
        signed = np.hstack([slopes, -slopes]) / smoothing
        shares = np.exp(signed - signed.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        up, down = np.hsplit(shares, 2)
        return smoothing * (signed.max(axis=1) - np.log(shares.max(axis=1) * signed.shape[1])), up - down

    def best_step(self, gains: Floats, room: Floats) -> tuple[Floats, Floats]:
        """This is a fractional knapsack: the columns fill up in the order of their gains."""
        order = np.argsort(-gains, axis=1)
        ordered, step = np.take_along_axis(room, order, 1), np.empty_like(room)
        np.put_along_axis(step, order, np.clip(1 - ordered.cumsum(axis=1) + ordered, 0, ordered), 1)
        multiplier = np.where(step < room, gains, 0).max(axis=1, keepdims=True)
        return step, np.minimum(gains, multiplier)


class L2(Norm):
    name: ClassVar[NormName] = "l2"
    word, order = "l2", 2
    combine, metric_names = np.hypot, ("l2", "euclidean")
    symbol, in_plain_words = "\u2113\u2082", "Moving the input a straight-line distance of at most {}"

    def dual_lengths(self, sizes: Floats) -> Floats:
        return np.asarray(np.hypot.reduce(sizes, axis=-1))  # Squares could underflow.

    def smoothed_dual_lengths(self, slopes: Floats, smoothing: float) -> tuple[Floats, Floats]:
        sizes = np.sqrt((slopes**2).sum(axis=1) + smoothing**2)
        return sizes - smoothing, slopes / sizes[:, None]

    def best_step(self, gains: Floats, room: Floats) -> tuple[Floats, Floats]:
        """The step is min(room, gains / m), for the Lagrange multiplier m that uses up the ball."""
        room = np.where(gains > 0, room, 0)
        order = np.argsort(np.where(gains > 0, room, np.inf) / np.maximum(gains, 1e-300), axis=1)
        squares, used = (np.take_along_axis(values, order, 1) ** 2 for values in (gains, room))
        rest, left = squares[:, ::-1].cumsum(axis=1)[:, ::-1], 1 - (used.cumsum(axis=1) - used)
        # Taking any other number of columns for full overrates the step's length, and so the multiplier.
        candidates = np.where(left > 0, rest / np.maximum(left, 1e-300), np.inf)
        multiplier = np.sqrt(candidates.min(axis=1, keepdims=True))
        multiplier = np.where(used.sum(axis=1, keepdims=True) <= 1, 0, multiplier)
        return np.minimum(room, gains / np.maximum(multiplier, 1e-300)), np.minimum(gains, multiplier * room)


class LInfinity(Norm):
    name, word, order = "linf", "l-infinity", math.inf
    combine, metric_names = np.maximum, ("chebyshev", "infinity")
    symbol, in_plain_words = "\u2113\u221e", "Changing each value by at most {}"
    is_separable = True

    def dual_lengths(self, sizes: Floats) -> Floats:
        return np.asarray(sizes.sum(axis=-1))

    def smoothed_dual_lengths(self, slopes: Floats, smoothing: float) -> tuple[Floats, Floats]:
        sizes = np.sqrt(slopes**2 + smoothing**2)
        return (sizes - smoothing).sum(axis=1), slopes / sizes

    def best_step(self, gains: Floats, room: Floats) -> tuple[Floats, Floats]:
        return np.minimum(room, 1), np.where(room < 1, 0, gains)


class Cosine(L2):
    """The distance is 1 - cos, and the length of a change is the chord between the two unit rows."""

    name, word = "cosine", "cosine"
    symbol, in_plain_words = "cosine", "Turning the input by a cosine distance of at most {}"
    by_direction = True

    def length_of(self, distance: Any) -> Any:
        return np.sqrt(2 * distance)

    def distance_of(self, length: Any) -> Any:
        return length**2 / 2

    def distance_ratio(self, factor: float) -> float:
        return factor**2

    def exceeds_sum(self, distance: Floats, first: Floats, second: float, slack: float) -> Mask:
        """Angles obey the triangle inequality more tightly than chords, and 1 - cos does not obey it."""
        widest = _angle(first + slack) + _angle(second + slack)
        return np.asarray(_angle(distance - slack) > widest * (1 + slack))

    def center_of(self, points: Floats, weights: Indices, half_widths: Floats) -> Floats | None:
        direction: Floats = weights @ unit_rows(points)
        return direction if direction.any() else None


_NORMS: dict[NormName, Norm] = {norm.name: norm for norm in (L1(), L2(), LInfinity(), Cosine())}


_SPELLINGS: dict[Any, NormName] = {
    **dict.fromkeys((1, "1", "l1"), "l1"),
    **dict.fromkeys((2, "2", "l2"), "l2"),
    **dict.fromkeys((math.inf, "inf", "linf"), "linf"),
    "cosine": "cosine",
}


def as_norm(norm: NormLike) -> Norm:
    """Find the norm that a caller means, in any of its spellings."""
    key = norm.lower() if isinstance(norm, str) else norm
    if isinstance(key, bool) or not isinstance(key, str | numbers.Real) or key not in _SPELLINGS:
        raise ValueError(f'norm must be 1, 2, "inf" or "cosine" (or "l1", "l2", "linf"), not {norm!r}')
    return _NORMS[_SPELLINGS[key]]


def norm_named(name: NormName) -> Norm:
    return _NORMS[name]


def norm_of_metric(name: str) -> Norm | None:
    """Find the lp norm that scikit-learn calls by this name, if there is one."""
    return next(
        (norm for norm in _NORMS.values() if name in norm.metric_names and not norm.by_direction), None
    )


def _angle(distance: Any) -> Any:
    return 2 * np.arcsin(np.sqrt(np.clip(distance / 2, 0, 1)))


def _fullest_box(points: Floats, weights: Indices, sides: Floats) -> Floats:
    """Find the middle of a box that holds much weight: each column in turn keeps its heaviest window."""
    kept = np.arange(len(points))
    for column in np.flatnonzero(np.ptp(points, axis=0) > sides):
        kept = kept[points[kept, column].argsort(kind="stable")]
        values, running = points[kept, column], weights[kept].cumsum()
        ends = values.searchsorted(values + sides[column], side="right")
        first = (running[ends - 1] - running + weights[kept]).argmax()
        kept = kept[first : ends[first]]
        if len(kept) == 1:
            break
    middle: Floats = (points[kept].min(axis=0) + points[kept].max(axis=0)) / 2
    return middle
