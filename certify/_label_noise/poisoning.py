"""Eq. 47: the label flips that put the most rows within reach of an attack."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import NormLike, Seed, as_count, as_norm, as_radius
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR
from certify._core.rows import as_rows
from certify._core.settings import as_execution
from certify._core.slices import Indices
from certify._core.wording import Evidence, counted, percent_down, percent_up, within
from certify_kernels import Norm, RowSubset
from certify_kernels.execution import Device

from .balls import Balls, Sample, own_generator
from .claims import share_axes
from .exact import MOST_EXACT_ROWS, incidence, most_covering
from .greedy import best_possible, covered_weights, select

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class WorstPoisoning:
    """Rows to flip, and how near they come to the worst choice.

    Attributes
    ----------
    indices : ndarray
        Rows of X, most harmful first. There are fewer than `n_flips` if more would add nothing.
    coverage : float
        The share of the rows of X, the flipped ones included, within the radius of a flipped row.
    upper_bound : float
        No `n_flips` rows of X reach a larger share.
    """

    evidence: ClassVar[Evidence] = "proved"
    assumptions: ClassVar[tuple[str, ...]] = ()

    indices: Indices
    upper_bound: float
    n_flips: int
    radius: float
    norm: Norm
    _coverages: NDArray[np.float64]

    @property
    def coverage(self) -> float:
        return float(self._coverages[-1])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The coverage against the number of flips."""
        ax = share_axes(ax, "Labels flipped", "Share of the rows near a flip")
        ax.plot(np.append(0, self._coverages), color=MEASURED_COLOR, label="These flips")
        label = f"Limit for any {self.n_flips:,}"
        ax.axhline(self.upper_bound, color=BOUND_COLOR, linestyle="--", label=label)
        ax.legend(frameon=False)
        return ax

    def __str__(self) -> str:
        return (
            f"Flipping {counted(len(self.indices), 'label')} puts {percent_down(self.coverage)} of these "
            f"rows {within(self.radius, self.norm)} of a flipped row, and no choice of "
            f"{counted(self.n_flips, 'row')} exceeds {percent_up(self.upper_bound)}. This speaks of the "
            "rows, not of their distribution: for that, use proxy_risk on test rows."
        )

    def __repr__(self) -> str:
        return f"WorstPoisoning(coverage={self.coverage:.4g}, upper_bound={self.upper_bound:.4g})"


def worst_poisoning(
    X: Any,
    radius: float,
    n_flips: int,
    *,
    norm: NormLike = "inf",
    rng: Seed = 0,
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> WorstPoisoning:
    """Choose `n_flips` rows whose balls hold as many rows as possible (Eq. 47 of Paleka and Sanyal).

    The choice is greedy, or by an integer program for at most 100 distinct rows.

    Parameters
    ----------
    X : array-like of shape (rows, ...)
    radius : float
        The attack's radius, in the units of X.
    n_flips : int
        The poisoner's budget, at most the number of rows.
    norm, device, n_jobs, progress, memory_limit
        As in `risk_floor`.
    rng : int or numpy.random.Generator
        Draws candidate rows when there are too many pairs of near rows to hold.

    Returns
    -------
    WorstPoisoning

    Examples
    --------
    >>> import certify
    >>> worst = certify.worst_poisoning([0, 1, 2, 10], radius=1, n_flips=1)
    >>> worst.indices, worst.coverage, worst.upper_bound
    (array([1]), 0.75, 0.75)
    """
    balls = Balls(as_radius(radius), as_norm(norm), as_execution(device, n_jobs, progress, memory_limit))
    n_flips, rows = as_count(n_flips, "n_flips"), as_rows(X)
    if n_flips > len(rows):
        raise ValueError(f"n_flips is {n_flips:,}, but X has only {counted(len(rows), 'row')}")
    sample = Sample.of(rows)
    chosen, owners = select(sample.rows, sample, balls, n_flips, own_generator(rng))
    covered = covered_weights(owners, sample, np.arange(1, len(chosen) + 1))
    limit = int(best_possible([sample.rows], sample, balls, owners, np.array([n_flips]))[0])
    if covered[-1] < limit and len(sample.rows) <= MOST_EXACT_ROWS:
        inside = incidence(sample.rows, sample.rows, balls)
        chosen, limit = most_covering(inside, sample.weights, chosen, n_flips)
        best = RowSubset(sample.rows, chosen)
        order, owners = select(best, sample, balls, n_flips, own_generator(rng))
        chosen, covered = chosen[order], covered_weights(owners, sample, np.arange(1, len(order) + 1))
    indices = sample.origins[chosen]
    return WorstPoisoning(indices, limit / len(rows), n_flips, balls.radius, balls.norm, covered / len(rows))
