"""The covering number of a sample, between a packing and a cover."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import NormLike, Seed, as_norm, as_radius
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR
from certify._core.rows import as_rows, row_shape
from certify._core.settings import as_execution
from certify._core.slices import Indices
from certify._core.wording import NORM_NAMES, Evidence, counted
from certify_kernels import Norm, Rows, RowSubset
from certify_kernels.execution import Device

from .balls import Balls, Sample, own_generator, rounding_margin
from .centers import as_coordinates, place_centers
from .claims import share_axes
from .exact import MOST_EXACT_ROWS, fewest_covering, incidence, most_separated

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MOVED = 2**14
_LEAST_BATCH, _BATCHES = 512, 16


@dataclass(frozen=True, eq=False, repr=False)
class CoveringNumber:
    """The fewest balls that hold every row lies from `lower` to `upper`.

    Attributes
    ----------
    centers : ndarray
        `upper` points shaped like rows, with every row within `radius` of one. They need not be rows.
    packing : ndarray
        `lower` rows of X, pairwise more than twice `radius` apart, so that no ball holds two.
    radius : float
        The balls' radius.
    """

    evidence: ClassVar[Evidence] = "proved"
    assumptions: ClassVar[tuple[str, ...]] = ()

    centers: NDArray[Any]
    packing: Indices
    radius: float
    norm: Norm
    _shares_covered: NDArray[np.float64]

    @property
    def lower(self) -> int:
        return len(self.packing)

    @property
    def upper(self) -> int:
        return len(self.centers)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The share of the rows that the first balls of the cover hold."""
        ax = share_axes(ax, "Balls", "Share of the rows covered")
        ax.plot(np.append(0, self._shares_covered), color=MEASURED_COLOR, label=f"A cover of {self.upper:,}")
        ax.axvline(self.lower, color=BOUND_COLOR, linestyle="--", label=f"None has under {self.lower:,}")
        ax.legend(frameon=False)
        return ax

    def __str__(self) -> str:
        start = "exactly" if self.lower == self.upper else f"from {self.lower:,} to"
        return (
            f"Covering these rows takes {start} {counted(self.upper, 'ball')} of {NORM_NAMES[self.norm]} "
            f"radius {self.radius:g}. The lower end also holds for their distribution. The upper end does "
            "not, so it must not go into Theorem 2: use choose_region."
        )

    def __repr__(self) -> str:
        return f"CoveringNumber(lower={self.lower}, upper={self.upper}, radius={self.radius:g})"


def covering_number(
    X: Any,
    ball_radius: float,
    *,
    norm: NormLike = "inf",
    rng: Seed = 0,
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> CoveringNumber:
    """Bracket the fewest closed balls, centred anywhere, that hold every row of X.

    Both ends are found greedily, or by integer programs for at most 100 distinct rows.

    Parameters
    ----------
    X : array-like of shape (rows, ...)
    ball_radius : float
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
    execution = as_execution(device, n_jobs, progress, memory_limit)
    balls, generator = (
        Balls(as_radius(ball_radius, "ball_radius"), as_norm(norm), execution),
        own_generator(rng),
    )
    sample = Sample.of(as_rows(X))
    placed, moved = place_centers(sample, balls, lambda found: len(found.centers), _MOST_MOVED, generator)
    centers, owners = placed.centers, placed.owners
    # Rounding must not separate two rows that one ball holds.
    doubled = replace(balls, radius=2 * balls.radius * (1 + rounding_margin(centers.shape[1])))
    packing = _greedy_packing(sample.rows, doubled)
    if len(packing) < len(centers) and len(sample.rows) <= MOST_EXACT_ROWS:
        packing = max(packing, most_separated(incidence(sample.rows, sample.rows, doubled)), key=len)
        pool = np.concatenate([centers, moved, sample.rows[:]])
        inside = incidence(pool, sample.rows, balls)
        chosen = min(np.arange(len(centers)), fewest_covering(inside), key=len)
        centers, owners = pool[chosen], inside[chosen].argmax(axis=0)
    shares = np.bincount(owners, sample.weights, len(centers)).cumsum() / sample.weights.sum()
    packing = np.sort(sample.origins[packing])
    return CoveringNumber(as_coordinates(centers, row_shape(X)), packing, balls.radius, balls.norm, shares)


def _greedy_packing(rows: Rows, balls: Balls) -> Indices:
    """Rows outside each other's balls. Those with few neighbours go first, since they rule out least."""
    counts = balls.counts(rows, rows)
    packed = np.flatnonzero(counts == 1).tolist()
    waiting = np.argsort(counts, kind="stable")[len(packed) :]
    while len(waiting):
        batch, waiting = np.split(waiting, [max(_LEAST_BATCH, len(rows) // _BATCHES)])
        members, is_free, taken = RowSubset(rows, batch), np.ones(len(batch), bool), []
        for part, (offsets, indices) in balls.strips(members, members, np.minimum(counts[batch], len(batch))):
            for place, near in enumerate(np.split(indices, offsets[1:-1]), part.start):
                if is_free[place]:
                    taken.append(batch[place])
                    is_free[near] = False
        packed += taken
        waiting = waiting[balls.counts(RowSubset(rows, waiting), RowSubset(rows, np.array(taken))) == 0]
    return np.array(packed, np.int64)
