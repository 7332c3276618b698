"""Eq. 8: the region for which Theorem 2 reaches a target risk with the fewest training rows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_count, as_fraction
from certify._core.plotting import MEASURED_COLOR
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.wording import counted, percent_down, percent_up
from certify._inputs import Dataset, Sample, Source, Threat, array_or_frame, as_seed, as_threat, geometry_of

from .balls import Balls
from .centers import centers_as_table
from .claims import Limit
from .draws import Draws, as_inputs
from .frontier import Frontier, require_within_theorem2, trace_frontier
from .membership import memberships

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Region(Limit):
    """A union of balls of half the attack's radius, and what Theorem 2 makes of it.

    Attributes
    ----------
    centers : ndarray or DataFrame
        The balls' centres, which need not be rows. They are a frame if X has categories, dates or blanks.
    mass : float
        A lower limit on the region's probability, from held-out rows.
    lower_bound : float
        The guaranteed risk, `mass / 4`. It is at least the target.
    required_samples : int
        The size of a fresh training set from which that risk is guaranteed.
    coverage, coverage_upper_bound : float
        The share that the region covers of the rows that chose it, and a limit on what as many balls could
        cover, centred on those rows or on the moved centres.
    frontier : Frontier
        The same figures for every region that was tried.
    """

    _shown = ("mass", "required_samples")

    centers: Any
    mass: float
    required_samples: int
    coverage: float
    coverage_upper_bound: float
    frontier: Frontier
    _centers: Sample

    @property
    def lower_bound(self) -> float:
        return self.mass / 4

    @takes_settings
    def contains(self, X: Any, **settings: Unpack[Settings]) -> NDArray[np.bool_]:
        """Which rows of X lie in the region. A row that rounding leaves in doubt is outside."""
        rows, names = (X.X, X.columns) if isinstance(X, Dataset) else (X, None)
        asked = Source(rows, "the argument of contains", names).table_like(self._centers.table)
        geometry = geometry_of(replace(self._centers, test=asked), self.divisors)
        balls = Balls(self.radius, geometry.metric, as_execution(**settings)).halved()
        assert geometry.test_rows is not None
        runs = memberships(geometry.test_rows, geometry.rows[:], [np.arange(len(self.centers))], balls)
        return np.concatenate(list(runs))[:, 0]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The frontier, with this region marked."""
        ax = self.frontier.plot(ax)
        label = f"Chosen: {counted(len(self.centers), 'ball')}"
        ax.plot(float(self.required_samples), self.lower_bound, "o", color=MEASURED_COLOR, label=label)
        ax.legend(frameon=False)
        return ax

    def _finding(self) -> list[str]:
        return [
            self._fooled(self._fresh_set(self.required_samples, self.frontier.noise_rate), self.lower_bound),
            f"The region is {counted(len(self.centers), 'ball')} half as wide, and holds at least "
            f"{percent_down(self.mass)} of inputs. It covers {percent_down(self.coverage)} of the rows that "
            f"chose it; no other choice among the candidates covers over "
            f"{percent_up(self.coverage_upper_bound)}.",
            self.frontier._classes_line(),
        ]


@takes_settings
def choose_region(
    X: Any,
    radius: float | Threat,
    *,
    target_risk: float,
    noise_rate: float,
    n_classes: int,
    groups: Any = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> Region:
    """Find the region from which Theorem 2 guarantees `target_risk` with the fewest training rows (Eq. 8).

    A random half of X (at most 131,072 rows) places the balls by greedy maximum coverage, or by an integer
    program if it has at most 100 distinct rows. The other rows bound the regions' masses. It needs no labels.

    Parameters
    ----------
    X : array-like of shape (rows, ...), DataFrame or Dataset
        Independent draws of the inputs.
    radius : float or Threat
        The attack's radius. The balls have half of it.
    target_risk : float
        At most 0.25, which is all that the theorem states.
    noise_rate : float
        The probability that a training label is changed. An overestimate makes the claim false.
    n_classes : int
        Counts every true class, seen or not.
    groups, norm, delta, rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`. With `groups`, sizes of training set count groups.

    Returns
    -------
    Region

    Raises
    ------
    ValueError
        If no region has four times the target as its certified mass. The message gives the best risk.

    Examples
    --------
    >>> import certify
    >>> X = certify.datasets.TwoCubes(n_dimensions=20, side=0.2, share=0.3).sample(4000).X
    >>> region = certify.choose_region(X, 0.2, target_risk=0.05, noise_rate=0.1, n_classes=2)
    >>> len(region.centers), region.required_samples < 2000
    (1, True)
    """
    threat, execution, delta = as_threat(radius, norm), as_execution(**settings), as_fraction(delta, "delta")
    target, rate = as_fraction(target_risk, "target_risk"), as_fraction(noise_rate, "noise_rate")
    require_within_theorem2(target)
    n_classes, sample = as_count(n_classes, "n_classes", least=2), as_inputs(X, threat, groups=groups)
    draws = Draws.of(sample, as_seed(rng), execution, choose=True)
    frontier = trace_frontier(draws, rate, n_classes, delta)
    best = frontier._cheapest(target)
    draws.warn(frontier.assumptions)
    models, table = centers_as_table(frontier._pool[frontier._choices[best]], sample, draws.geometry)
    return Region(
        centers=array_or_frame(sample.table, models, table.values[:]),
        mass=float(frontier.masses[best]),
        required_samples=frontier.required_samples[best],
        coverage=float(frontier.coverage[best]),
        coverage_upper_bound=float(frontier.coverage_upper_bounds[best]),
        frontier=frontier,
        _centers=Sample(table, sample.labels, sample.threat, sample.moves.with_bounds(None)),
        **frontier._terms(),
    )
