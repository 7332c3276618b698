"""Random changes to rows, for the attack that sees only a model's answers.

Arrays have the shape (rows, walkers, columns). A draw has no axis for the rows: they all share it, so what
is found for a row does not depend on which others are in its batch.
"""

from dataclasses import dataclass

import numpy as np

from certify._core.arrays import Floats, Mask

from ..moves import ORDERS, Moves

_REACH_OF_FREE = (0.5, 0.5, 2.0, 1000.0)
"""How far from the middle of its values a free number is tried, in units of their range."""


@dataclass(frozen=True)
class Ranges:
    """For each column, the least and the greatest value among the rows."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, rows: Floats, moves: Moves) -> "Ranges":
        inside = np.clip(0, moves.low, moves.high)
        low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
        return cls(np.where(np.isnan(low), inside, low), np.where(np.isnan(high), inside, high))

    @property
    def widths(self) -> Floats:
        return np.where(self.high > self.low, self.high - self.low, 1)


class Changes:
    def __init__(self, rows: Floats, moves: Moves, ranges: Ranges, n_walkers: int, seed: list[int]) -> None:
        self.rows, self._moves, self._ranges = rows[:, None], moves, ranges
        self._rng, self._shape = np.random.default_rng(seed), (n_walkers, rows.shape[1])
        self._lower, self._upper = (end[:, None] for end in moves.box(rows))
        self._budgeted, self._free = moves.budgeted, np.flatnonzero(moves.free)
        self._reach = moves.radius * np.where(self._budgeted, moves.budgets, 0)
        self._units = np.where(self._reach > 0, self._reach, np.inf)

    def keep(self, kept: Mask) -> None:
        self.rows, self._lower, self._upper = self.rows[kept], self._lower[kept], self._upper[kept]

    def inside(self, points: Floats) -> Floats:
        """Allowed points near these, up to rounding."""
        clipped = np.minimum(np.maximum(points, self._lower), self._upper)
        clipped = np.where(np.isnan(points) & ~self._moves.may_blank, self.rows, clipped)
        if self._moves.norm == "linf":
            return clipped
        steps = self._steps(clipped)
        lengths = self._lengths(steps) * (1 + 1e-9)
        return np.where((lengths > 1) & (steps != 0), self.rows + steps / np.maximum(lengths, 1), clipped)

    def stretched(self, points: Floats) -> Floats:
        """As far as the ball goes in the direction of each point; under l-infinity, to a corner."""
        steps = self._steps(points)
        steps = np.sign(steps) * self._reach if self._moves.norm == "linf" else steps
        steps = steps / np.maximum(self._lengths(steps), 1e-100)
        return self.inside(np.where(self._budgeted, self.rows + steps, points))

    def excess(self, points: Floats, allowed: Floats) -> Floats:
        """How far the points are outside, given the `inside` of them. A wrong fixed cell counts 1."""
        differs = (points != allowed) & ~(np.isnan(points) & np.isnan(allowed))
        gaps = np.abs(points - allowed) / self._units
        is_wrong = differs & ~(gaps > 0)
        if self._moves.norm == "linf":
            return np.asarray(np.where(gaps > 0, gaps, is_wrong).sum(axis=2))
        beyond = np.maximum(self._lengths(self._steps(points))[..., 0] - 1, 1e-9 * differs.any(axis=2))
        return np.asarray(beyond + is_wrong.sum(axis=2))

    def corners(self, times: float = 1) -> Floats:
        """With `times`, those of a larger ball, which stay among the values that the model has been given."""
        steps = self._random_steps(np.ones(self._shape, bool) if self._moves.norm != "l1" else self._some())
        points = self._with_free(self.rows + times * steps, np.ones(self._shape, bool))
        low, high = np.fmin(self._lower, self._ranges.low), np.fmax(self._upper, self._ranges.high)
        return self.inside(points) if times == 1 else np.clip(points, low, high)

    def redrawn(self, points: Floats) -> Floats:
        """From one coordinate to all, each set anew: at an end of its range, or anywhere in it."""
        chosen, n_walkers = self._some(), self._shape[0]
        shares = np.where(self._coin(), 1, self._rng.random(self._shape) * self._rng.random((n_walkers, 1)))
        steps = self._random_steps(chosen) * shares
        if self._moves.norm == "linf":
            return self._with_free(np.where(chosen & self._budgeted, self.rows + steps, points), chosen)
        return self._with_free(points + steps * self._rng.random((n_walkers, 1)), chosen)

    def crossed(self, points: Floats) -> Floats:
        """Each takes some coordinates from another. Models have most detail where the rows lie."""
        others = points[:, self._rng.permutation(self._shape[0])]
        return np.where(self._rng.random(self._shape) < self._rng.random((self._shape[0], 1)), others, points)

    def jittered(self, points: Floats) -> Floats:
        sizes = self._rng.random((self._shape[0], 1)) * self._rng.random(self._shape)
        return np.asarray(points + self._random_steps(self._some()) * sizes)

    def nearer(self, points: Floats, allowed: Floats) -> Floats:
        """A step of the search from outside: along the line to the ball, in some coordinates or in all."""
        shares = np.where(self._coin(), 1, 2 ** -self._rng.uniform(0, 6, (self._shape[0], 1)))
        if self._moves.norm != "linf":  # What one column gives back, the others can use.
            allowed = np.where(self._budgeted, self.rows, allowed)
        between = points + shares * (allowed - points)
        # A fixed number may be a code, and then the model knows nothing between two of them.
        moved = np.where(self._budgeted & ~np.isnan(between), between, allowed)
        moved = np.where(self._some(), moved, points)
        # A move along the boundary makes room for the next step.
        shaken, is_inside = self.redrawn(moved), (points == allowed) | (self._moves.norm != "linf")
        shaken = np.clip(shaken, np.fmin(self._lower, points), np.fmax(self._upper, points))
        return np.where(is_inside & self._coin() & (self._moves.budgets > 0), shaken, moved)

    def _steps(self, points: Floats) -> Floats:
        steps = points - self.rows
        return np.where(self._budgeted & ~np.isnan(steps), steps, 0)

    def _lengths(self, steps: Floats) -> Floats:
        return np.asarray(np.linalg.norm(steps / self._units, ORDERS[self._moves.norm], -1, keepdims=True))

    def _coin(self) -> Mask:
        return self._rng.random((self._shape[0], 1)) < 0.5

    def _some(self) -> Mask:
        """Each order of magnitude of the number of columns is as likely, and one that can move is chosen."""
        movable = np.flatnonzero(self._moves.budgets > 0)
        shares = (2.0 * len(movable)) ** -self._rng.random((self._shape[0], 1))
        chosen = self._rng.random(self._shape) < shares
        chosen[np.arange(len(chosen)), self._rng.choice(movable, len(chosen))] = True
        return chosen

    def _random_steps(self, chosen: Mask) -> Floats:
        steps = np.where(self._rng.random(self._shape) < 0.5, -self._reach, self._reach) * chosen
        if self._moves.norm != "linf":
            steps = steps * self._rng.exponential(size=self._shape)
        return np.asarray(steps / np.maximum(self._lengths(steps), 1e-100))

    def _with_free(self, points: Floats, chosen: Mask) -> Floats:
        if not len(free := self._free):
            return points
        moves, shape = self._moves, (self._shape[0], len(free))
        middle, spread = (self._ranges.low + self._ranges.high)[free] / 2, self._ranges.widths[free]
        numbers = middle + spread * self._rng.choice(_REACH_OF_FREE, shape) * self._rng.uniform(-1, 1, shape)
        codes = np.floor(self._rng.random(shape) * moves.n_categories[free])
        values = np.where(moves.n_categories[free], codes, numbers.clip(moves.low[free], moves.high[free]))
        values[moves.may_blank[free] & (self._rng.random(shape) < 0.15)] = np.nan
        points[:, :, free] = np.where(chosen[:, free], values, points[:, :, free])
        return points
