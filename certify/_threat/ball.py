"""A metric and a radius, and the geometry of balls that follows from them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from certify._core.arrays import Floats, Mask
from certify_kernels import Metric, Rows, paired_distances

from .norms import Norm, norm_named

# Up to here, differences of halves and the sums of their squares are exact in float64.
_LARGEST_EXACT_GAP, _LARGEST_EXACT_ROOT = 2**50, 2**24


@dataclass(frozen=True)
class Ball:
    """The points within a radius of a row. Its methods compare `first[i]` with `second[i]`, in NumPy."""

    metric: Metric
    radius: float

    @property
    def norm(self) -> Norm:
        return norm_named(self.metric.norm)

    @property
    def meeting_distance(self) -> float:
        """The distance within which the balls of two rows meet. It is never rounded up."""
        return self.metric.doubled(self.radius)

    @property
    def has_rules(self) -> bool:
        """Whether a row within the radius, as the kernels measure it, may still be out of reach."""
        return False

    @property
    def meet_is_exact(self) -> bool:
        """Whether `meet` finds every two rows that can reach a common point. It never finds too many."""
        return True

    def enclosing(self) -> "Ball":
        return Ball(self.metric, self.radius)

    def loosened(self) -> Self:
        """Return the ball whose `meet` misses no pair, though it may then find too many."""
        return self

    def scanned(self, rows: Rows) -> Rows:
        """Keep the columns that `metric` measures."""
        return rows

    def for_meeting(self) -> tuple["Ball", bool]:
        """Return a ball that holds every row that its centre meets, and tell whether it holds no other."""
        return self.doubled(), True

    def distances(self, first: Rows, second: Rows) -> Floats:
        """Measure the radius at which the attacker may turn the first row into the second; inf if at none."""
        return paired_distances(first, second, self.metric)

    def contains(self, first: Rows, second: Rows) -> Mask:
        """Tell whether the attacker may turn the first row into the second."""
        return self.distances(first, second) <= self.radius

    def meet(self, first: Rows, second: Rows) -> Mask:
        """Tell whether the attacker may turn both rows into the same point."""
        return paired_distances(first, second, self.metric) <= self.meeting_distance

    def diameter(self, rows: Floats) -> float:
        """Bound the distance between any two of these rows that share a key."""
        if self.norm.by_direction:
            return 2.0
        ends = np.stack([rows.min(axis=0), rows.max(axis=0)])
        ends[:, ends.shape[1] - self.metric.keyed :] = 0
        return float(paired_distances(ends[:1], ends[1:], self.metric)[0])

    def doubled(self) -> Self:
        """Return the ball that holds the centres of all balls that meet this one."""
        return replace(self, radius=self.meeting_distance)

    def halved(self) -> Self:
        """Return the ball whose points are all within this radius of each other."""
        return replace(self, radius=self.metric.halved(self.radius))

    def stretched(self, factor: float) -> Self:
        """Return the ball whose changes are so many times as long."""
        return replace(self, radius=self.norm.distance_ratio(factor) * self.radius)

    def past_rounding(self, n_columns: int, direction: int) -> Self:
        """Widen (1) or narrow (-1) the ball by more than twice the error of a computed distance."""
        # The relative error is below (n_columns + 3) / 2**53, and so is that of a row at unit length.
        margin, radius = direction * (n_columns + 4) * 2.0**-51, self.radius
        if self.norm.by_direction:
            radius = self.norm.distance_of(max(0, float(self.norm.length_of(radius)) + 2 * margin))
        return replace(self, radius=radius * (1 + margin))

    def half_widths(self, n_columns: int) -> Floats:
        """Find how far the ball extends along each column. Along the key it does not extend at all."""
        budgets = self.metric.budgets or [1.0] * (n_columns - self.metric.keyed)
        return np.array([self.radius * budget for budget in (*budgets, 0.0)][:n_columns])

    def grid_step(self, rows: Floats) -> float:
        """Find the widest of the columns' least gaps between values, as a length. Directions have no grid."""
        if self.norm.by_direction:
            return 0.0
        values = rows[:, :-1] if self.metric.keyed else rows
        gaps = np.diff(np.sort(values, axis=0), axis=0) / (self.metric.budgets or 1)
        steps = np.where(gaps > 0, gaps, np.inf).min(axis=0)
        return float(steps[steps < np.inf].max(initial=0))

    def center_steps(self, is_whole: Mask) -> Floats:
        """Choose for each column the step, 1 or 1/2, to which a centre is rounded; 0 for no rounding.

        `is_whole` marks the columns of whole numbers. Rounding keeps distances exact, and bytes as bytes.
        """
        n_columns = len(is_whole)
        if self.norm.is_separable:
            return np.where(np.floor(2 * self.half_widths(n_columns)) % 2, 0.5, 1) * is_whole
        if self.norm.by_direction or not self.metric.unit_budgets or not is_whole.all():
            return np.zeros(n_columns)
        greatest_shift = 0.5 * self.norm.length_of_ones(n_columns)
        return np.full(n_columns, 1 if 8 * greatest_shift <= self.radius else 0.5)

    def for_halves(self, are_halves: Mask) -> tuple[Mask, Self]:
        """Narrow the ball past rounding, but only where the arithmetic on multiples of 1/2 is not exact.

        `are_halves` marks the columns in which all centres are such multiples. Returns the columns in which
        a row must be one too, and the ball for those rows.
        """
        metric, n_columns = self.metric, len(are_halves)
        exact = are_halves & (self.half_widths(n_columns) <= _LARGEST_EXACT_GAP)
        if not self.norm.is_separable:
            is_plain = not self.norm.by_direction and metric.unit_budgets
            is_exact = is_plain and self.radius <= _LARGEST_EXACT_ROOT and exact.all()
            return exact, self if is_exact else self.past_rounding(n_columns, -1)
        if exact.all():
            return exact, self
        # Each column is judged by itself, so only the others shrink.
        unit = replace(self, radius=1.0)
        narrow = unit.past_rounding(n_columns, -1)
        budgets = np.where(exact, unit.half_widths(n_columns), narrow.half_widths(n_columns))
        return exact, replace(
            self, metric=replace(metric, budgets=tuple(budgets[: n_columns - metric.keyed]))
        )
