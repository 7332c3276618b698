"""Lemma 8: the heavy balls of a family hold most of its mass."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from certify._bounds import BallSearch
from certify._core.arguments import DEFAULT_NORM, NormLike, as_fraction
from certify._core.arrays import Floats, Indices
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR
from certify._core.rows import as_rows
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.wording import counted, percent_down
from certify._data import Dataset, Spelling, geometry_of
from certify._threat import Threat, as_threat
from certify_kernels import RowSubset

from .inputs import as_inputs
from .results import SampleResult, share_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DenseBalls(SampleResult):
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

    _shown = ("union_mass", "total_mass")

    indices: Indices
    masses: Floats
    union_mass: float
    total_mass: float
    threshold: float

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the masses of the kept balls, above the threshold."""
        ax = share_axes(ax, "Kept balls, heaviest first", "Mass")
        ax.stairs(self.masses, fill=True, color=MEASURED_COLOR)
        ax.axhline(self.threshold, color=BOUND_COLOR, linestyle="--", label="Threshold")
        ax.legend(frameon=False)
        return ax

    def _finding(self) -> list[str]:
        return [
            f"Kept: {counted(len(self.indices), 'ball')}, each with at least {percent_down(self.threshold)} "
            f"of these rows. Together they hold {percent_down(self.union_mass)}, where all of the balls hold "
            f"{percent_down(self.total_mass)}.",
            "This speaks of the rows, not of their distribution.",
        ]


@takes_settings
def dense_balls(
    X: Any,
    centers: Any,
    ball_radius: float | Threat,
    *,
    alpha: float = 0.5,
    weights: Any = None,
    norm: NormLike = DEFAULT_NORM,
    **settings: Unpack[Settings],
) -> DenseBalls:
    """Of N balls whose union has mass U, keep those with at least alpha U / N (Lemma 8).

    The kept balls together hold at least (1 - alpha) U.

    Parameters
    ----------
    X : array-like of shape (rows, ...), DataFrame or Dataset
    centers : array-like of shape (balls, ...) or DataFrame
        Coordinates, such as the centres of `covering_number`.
    ball_radius : float or Threat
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
    threat, alpha = as_threat(ball_radius, norm, "ball_radius"), as_fraction(alpha, "alpha")
    X = replace(X, X_test=None, y_test_clean=None, groups_test=None) if isinstance(X, Dataset) else X
    sample = as_inputs(X, threat, X_test=centers, spelling=Spelling(X_test="centers"))
    geometry, units = geometry_of(sample), _as_units(weights, len(sample))
    balls, rows = BallSearch(geometry.ball, as_execution(**settings)), geometry.rows
    if (points := geometry.test_rows) is None:
        raise TypeError("centers must hold the balls' centres, not None")
    whole, inside = int(units.sum()), balls.counts(points, rows, weights=units)
    total = int(units[balls.counts(rows, points) > 0].sum())
    threshold = Fraction(str(alpha)) * total / len(points)
    kept = np.flatnonzero(inside >= math.ceil(threshold))
    union = int(units[balls.counts(rows, RowSubset(points, kept)) > 0].sum())
    kept = kept[np.argsort(-inside[kept], kind="stable")]
    return DenseBalls(
        indices=kept,
        masses=np.array([mass / whole for mass in inside[kept].tolist()]),
        union_mass=union / whole,
        total_mass=total / whole,
        threshold=float(threshold / whole),
        threat=sample.threat,
        divisors=geometry.divisors,
    )


def _as_units(weights: Any, n_rows: int) -> Indices:
    """Convert the weights to integers in the same proportions, whose sums are exact in any order."""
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
