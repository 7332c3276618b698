"""Lemma 8: the heavy balls of a family hold most of its mass."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import NormLike, as_fraction, as_norm, as_radius
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR
from certify._core.rows import as_rows, as_rows_like
from certify._core.settings import as_execution
from certify._core.slices import Indices
from certify._core.wording import Evidence, counted, percent_down
from certify_kernels import Norm, RowSubset
from certify_kernels.execution import Device

from .balls import Balls
from .claims import share_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class DenseBalls:
    """The balls that Lemma 8 keeps. A mass is a share of the rows of X, or of their weight.

    Attributes
    ----------
    indices : ndarray
        The kept balls, as indices into `centers`, heaviest first.
    masses : ndarray
        Their masses. Each is at least `threshold`.
    union_mass : float
        The mass of their union. It is at least `(1 - alpha) * total_mass`.
    total_mass : float
        The mass of the union of all of the balls.
    threshold : float
        `alpha * total_mass / len(centers)`.
    """

    evidence: ClassVar[Evidence] = "proved"
    assumptions: ClassVar[tuple[str, ...]] = ()

    indices: Indices
    masses: NDArray[np.float64]
    union_mass: float
    total_mass: float
    threshold: float
    radius: float
    norm: Norm

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The masses of the kept balls, above the threshold."""
        ax = share_axes(ax, "Kept balls, heaviest first", "Mass")
        ax.stairs(self.masses, fill=True, color=MEASURED_COLOR)
        ax.axhline(self.threshold, color=BOUND_COLOR, linestyle="--", label="Threshold")
        ax.legend(frameon=False)
        return ax

    def __str__(self) -> str:
        return (
            f"Kept: {counted(len(self.indices), 'ball')}, each with at least {percent_down(self.threshold)} "
            f"of these rows. Together they hold {percent_down(self.union_mass)}, where all of the balls hold "
            f"{percent_down(self.total_mass)}. This speaks of the rows, not of their distribution."
        )

    def __repr__(self) -> str:
        return f"DenseBalls({counted(len(self.indices), 'ball')}, union_mass={self.union_mass:.4g})"


def dense_balls(
    X: Any,
    centers: Any,
    ball_radius: float,
    *,
    alpha: float = 0.5,
    weights: Any = None,
    norm: NormLike = "inf",
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> DenseBalls:
    """Of N balls whose union has mass U, keep those with at least alpha U / N (Lemma 8).

    The kept balls together hold at least (1 - alpha) U.

    Parameters
    ----------
    X : array-like of shape (rows, ...)
    centers : array-like of shape (balls, ...)
        Coordinates, such as the centres of `covering_number`.
    ball_radius : float
    alpha : float
        Between 0 and 1. A higher value keeps fewer and heavier balls.
    weights : array-like of shape (rows,), optional
        Not negative. They are scaled to sum to 1, and are exact to 2**-61 of that sum each.
    norm, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    DenseBalls

    Examples
    --------
    >>> import certify
    >>> dense = certify.dense_balls([0, 0, 0, 1, 1, 1, 1, 9], centers=[9, 0], ball_radius=1)
    >>> dense.indices, dense.union_mass
    (array([1]), 0.875)
    """
    execution = as_execution(device, n_jobs, progress, memory_limit)
    balls = Balls(as_radius(ball_radius, "ball_radius"), as_norm(norm), execution)
    alpha, rows = as_fraction(alpha, "alpha"), as_rows(X)
    points, units = as_rows_like(centers, "centers", X), _as_units(weights, len(rows))
    whole, inside = int(units.sum()), balls.counts(points, rows, weights=units)
    total = int(units[balls.counts(rows, points) > 0].sum())
    threshold = Fraction(str(alpha)) * total / len(points)
    kept = np.flatnonzero(inside >= math.ceil(threshold))
    union = int(units[balls.counts(rows, RowSubset(points, kept)) > 0].sum())
    kept = kept[np.argsort(-inside[kept], kind="stable")]
    masses = np.array([mass / whole for mass in inside[kept].tolist()])
    return DenseBalls(
        kept, masses, union / whole, total / whole, float(threshold / whole), balls.radius, balls.norm
    )


def _as_units(weights: Any, n_rows: int) -> Indices:
    """Integers in the proportions of the weights, whose sums are exact in any order."""
    if weights is None:
        return np.ones(n_rows, np.int64)
    values = as_rows(weights, "weights").astype(np.float64)
    if values.shape != (n_rows, 1):
        raise ValueError(
            f"weights must hold one number for each of {counted(n_rows, 'row')}, not {values.size:,}"
        )
    if values.min() < 0 or values.max() == 0:
        raise ValueError("weights must not be negative, and must not all be 0")
    units: Indices = np.rint(np.ldexp(values[:, 0], 61 - math.frexp(values.sum())[1])).astype(np.int64)
    return units
