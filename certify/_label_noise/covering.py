"""The covering number of a sample, between a packing and a cover."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from certify._bounds import BallSearch
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, own_stream
from certify._core.arrays import Floats, Indices
from certify._core.identical import Distinct
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.wording import counted
from certify._data import array_or_frame, geometry_of
from certify._threat import Threat, as_threat, within
from certify_kernels import Rows, RowSubset

from .centers import centers_as_table, place_centers
from .coverage import MOST_EXACT_ROWS, fewest_covering, incidence, most_separated
from .inputs import as_inputs
from .results import SampleResult, share_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MOVED = 2**14
_LEAST_BATCH, _BATCHES = 512, 16


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoveringNumber(SampleResult):
    """The fewest balls that hold every row lies from `lower` to `upper`.

    Attributes
    ----------
    centers : ndarray or DataFrame
        `upper` points shaped like rows, with every row within `radius` of one. They need not be rows.
        They are a frame if X has categories, dates or blanks.
    packing : ndarray
        `lower` rows of X, pairwise more than twice `radius` apart, so that no ball holds two.
    radius : float
        The balls' radius.
    """

    _shown = ("lower", "upper", "radius")

    centers: Any
    packing: Indices
    _shares_covered: Floats

    @property
    def lower(self) -> int:
        return len(self.packing)

    @property
    def upper(self) -> int:
        return len(self.centers)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the share of the rows that the first balls of the cover hold."""
        ax = share_axes(ax, "Balls", "Share of the rows covered")
        ax.plot(np.append(0, self._shares_covered), color=MEASURED_COLOR, label=f"A cover of {self.upper:,}")
        ax.axvline(self.lower, color=BOUND_COLOR, linestyle="--", label=f"None has under {self.lower:,}")
        ax.legend(frameon=False)
        return ax

    def _finding(self) -> list[str]:
        start = "exactly" if self.lower == self.upper else f"from {self.lower:,} to"
        return [
            f"To have each of these rows {within(self.threat)} of a centre takes {start} "
            f"{counted(self.upper, 'ball')}.",
            "The lower end also holds for their distribution. The upper end does not, so it must not go into "
            "Theorem 2: use choose_region.",
        ]


@takes_settings
def covering_number(
    X: Any,
    ball_radius: float | Threat,
    *,
    norm: NormLike = DEFAULT_NORM,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> CoveringNumber:
    """Bracket the fewest closed balls, centred anywhere, that hold every row of X.

    Both ends are found greedily, or by integer programs for at most 100 distinct rows.

    Parameters
    ----------
    X : array-like of shape (rows, ...), DataFrame or Dataset
    ball_radius : float or Threat
        In the units of X. Theorem 2 uses half of the attack's radius.
    norm, device, n_jobs, progress, memory_limit
        As in `risk_floor`.
    rng : int or numpy.random.Generator
        Draws candidate centres when there are too many pairs of near rows to hold.

    Returns
    -------
    CoveringNumber

    Examples
    --------
    >>> import certify
    >>> cover = certify.covering_number([0, 2, 10, 12], 1)
    >>> cover.lower, cover.upper, sorted(cover.centers.tolist())
    (2, 2, [1.0, 11.0])
    """
    sample = as_inputs(X, as_threat(ball_radius, norm, "ball_radius"))
    geometry, generator = geometry_of(sample), own_stream(rng, "cover")
    balls, distinct = BallSearch(geometry.ball, as_execution(**settings)), Distinct.of(geometry.rows)
    placed, moved = place_centers(distinct, balls, lambda found: len(found.centers), _MOST_MOVED, generator)
    centers, owners, rows = placed.centers, placed.owners, distinct.rows
    # Rounding must not separate two rows that one ball holds.
    doubled = replace(balls, ball=geometry.ball.doubled().past_rounding(rows.shape[1], 1))
    packing = _greedy_packing(rows, doubled)
    if len(packing) < len(centers) and len(rows) <= MOST_EXACT_ROWS:
        packing = most_separated(incidence(rows, rows, doubled), packing)
        pool = np.concatenate([centers, moved, rows[:]])
        inside = incidence(pool, rows, balls)
        chosen = fewest_covering(inside, np.arange(len(centers)))
        centers, owners = pool[chosen], inside[chosen].argmax(axis=0)
    templates, table = centers_as_table(centers, sample, geometry)
    return CoveringNumber(
        centers=array_or_frame(sample.table, templates, table.values[:]),
        packing=np.sort(distinct.firsts[packing]),
        _shares_covered=np.bincount(owners, distinct.copies, len(centers)).cumsum() / len(sample),
        threat=sample.threat,
        divisors=geometry.divisors,
    )


def _greedy_packing(rows: Rows, balls: BallSearch) -> Indices:
    """Choose rows outside each other's balls. Those with few neighbours rule out least, and go first."""
    counts = balls.counts(rows, rows)
    packed = np.flatnonzero(counts == 1).tolist()
    waiting = np.argsort(counts, kind="stable")[len(packed) :]
    while len(waiting):
        batch, waiting = np.split(waiting, [max(_LEAST_BATCH, len(rows) // _BATCHES)])
        members, is_free, taken = RowSubset(rows, batch), np.ones(len(batch), bool), []
        for place, near in enumerate(balls.members(members, members, np.minimum(counts[batch], len(batch)))):
            if is_free[place]:
                taken.append(batch[place])
                is_free[near] = False
        packed += taken
        waiting = waiting[balls.counts(RowSubset(rows, waiting), RowSubset(rows, np.array(taken))) == 0]
    return np.array(packed, np.int64)
