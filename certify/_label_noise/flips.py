"""Eq. 47: the label flips that put the most rows within reach of an attack."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_count, own_stream
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import Indices
from certify._core.wording import counted, percent_down, percent_up
from certify._inputs import Threat, as_threat, geometry_of, within
from certify_kernels import RowSubset

from .balls import Balls, Distinct
from .claims import Fact, share_axes
from .draws import as_inputs
from .greedy import best_possible, covered_weights, select
from .integer_programs import MOST_EXACT_ROWS, incidence, most_covering

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WorstPoisoning(Fact):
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

    _shown = ("coverage", "upper_bound")

    indices: Indices
    upper_bound: float
    n_flips: int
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

    def _finding(self) -> list[str]:
        return [
            f"Flipping {counted(len(self.indices), 'label')} puts {percent_down(self.coverage)} of these "
            f"rows {within(self.threat)} of a flipped row, and no choice of "
            f"{counted(self.n_flips, 'row')} exceeds {percent_up(self.upper_bound)}.",
            "This speaks of the rows, not of their distribution: for that, use proxy_risk on test rows.",
        ]


@takes_settings
def worst_poisoning(
    X: Any,
    radius: float | Threat,
    n_flips: int,
    *,
    norm: NormLike = DEFAULT_NORM,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> WorstPoisoning:
    """Choose `n_flips` rows whose balls hold as many rows as possible (Eq. 47 of Paleka and Sanyal).

    The choice is greedy, or by an integer program for at most 100 distinct rows.

    Parameters
    ----------
    X : array-like of shape (rows, ...), DataFrame or Dataset
    radius : float or Threat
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
    n_flips, sample = as_count(n_flips, "n_flips"), as_inputs(X, as_threat(radius, norm))
    if n_flips > len(sample):
        raise ValueError(f"n_flips is {n_flips:,}, but X has only {counted(len(sample), 'row')}")
    geometry, generator = geometry_of(sample), own_stream(rng, "flips")
    balls, distinct = (
        Balls(sample.threat.radius, geometry.metric, as_execution(**settings)),
        Distinct.of(geometry.rows),
    )
    rows = distinct.rows
    chosen, owners = select(rows, distinct, balls, n_flips, generator)
    limit = int(best_possible([rows], distinct, balls, owners, np.array([n_flips]))[0])
    if len(rows) <= MOST_EXACT_ROWS and distinct.weights @ (owners < n_flips) < limit:
        chosen, solved = most_covering(incidence(rows, rows, balls), distinct.weights, chosen, n_flips)
        order, owners = select(RowSubset(rows, chosen), distinct, balls, n_flips, generator)
        chosen, limit = chosen[order], min(limit, solved)
    return WorstPoisoning(
        indices=distinct.origins[chosen],
        upper_bound=limit / len(sample),
        n_flips=n_flips,
        _coverages=covered_weights(owners, distinct, np.arange(1, len(chosen) + 1)) / len(sample),
        threat=sample.threat,
        divisors=geometry.divisors,
    )
