"""A threat as a network's attacks and proofs take it: one entry for each of the network's flat inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify_kernels import Metric, NormName, paired_distances

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Allowance:
    """The radius is kept apart, since sweeps and training vary it."""

    norm: NormName
    budgets: Floats
    """0 for a fixed column, and inf for a free one."""
    box: tuple[Floats, Floats] | None

    @property
    def free(self) -> Mask:
        return np.isinf(self.budgets)

    @property
    def budgeted(self) -> Mask:
        return (self.budgets > 0) & ~self.free

    @property
    def unbounded(self) -> Mask:
        """The free columns that the box leaves open."""
        return self.free if self.box is None else self.free & np.isinf(self.box).any(0)

    @property
    def is_ball(self) -> bool:
        return bool((self.budgets == 1).all())

    def moves_at(self, radius: float) -> bool:
        return bool(self.free.any() or (radius > 0 and self.budgeted.any()))

    def ends(self, rows: NDArray[Any]) -> tuple[Floats, Floats]:
        """The box, stretched for each row to hold it: a row may lie outside by rounding."""
        low, high = self.box or (np.array(-np.inf), np.array(np.inf))
        return np.minimum(low, rows, dtype=np.float64), np.maximum(high, rows, dtype=np.float64)

    def is_in_ball(self, rows: NDArray[Any], points: NDArray[Any], radius: float) -> Mask:
        if self.is_ball:
            return paired_distances(rows, points, self.norm) <= radius
        inside: Mask = (rows == points)[:, self.budgets == 0].all(1)
        if (moving := self.budgeted).any():
            metric = Metric(self.norm, tuple(self.budgets[moving]))
            inside &= paired_distances(rows[:, moving], points[:, moving], metric) <= radius
        return inside

    def allows(self, rows: NDArray[Any], points: NDArray[Any], radius: float) -> Mask:
        low, high = self.ends(rows)
        return self.is_in_ball(rows, points, radius) & ((low <= points) & (points <= high)).all(1)
