"""Theorem 2 on a sample: a run of ever larger regions, and the cheapest that reaches a target (Eq. 8).

The training rows order centres by greedy maximum coverage, and each prefix of that order is a region. The
probes give each region a Clopper-Pearson lower limit on its mass.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._bounds import BallSearch
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_count, as_fraction
from certify._core.arrays import Floats, Indices, Mask
from certify._core.assumptions import Assumption
from certify._core.identical import Distinct
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.statistics import lower_limits
from certify._core.wording import counted, percent_down, percent_up
from certify._data import Dataset, Geometry, Sample, Source, Split, array_or_frame, as_seed, geometry_of
from certify._threat import Threat, as_threat
from certify_kernels import Execution

from .centers import centers_as_table, memberships, place_centers
from .coverage import MOST_EXACT_ROWS, coverage_bounds, covered_weights, incidence, most_covering
from .inputs import (
    as_inputs,
    fresh_set_fields,
    random_stream,
    split_inputs,
    training_subset,
    warn_of_copies,
    warn_of_repeats,
)
from .results import DistributionBound, share_axes
from .sample_sizes import required_samples

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MOVED = 1024
_GROWTH = 1.1
_REGIONS_PRINTED = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Frontier(DistributionBound):
    """Regions of rising size. The limits on their masses hold together, so any one may be picked.

    Attributes
    ----------
    n_balls : ndarray
        Each region is a union of this many balls of half the radius.
    masses : ndarray
        Lower limits on the regions' probabilities, from held-out rows. Regions that hold none are left out.
    risks : ndarray
        The guaranteed risks, `masses / 4`.
    required_samples : tuple of int
        The size of a fresh training set from which each risk is guaranteed.
    coverage : ndarray
        The share that each region covers of the rows that chose it. It overstates the mass.
    coverage_upper_bounds : ndarray
        No equally many balls, centred on those rows or on the moved centres, cover a larger share of them.
    """

    _shown = ("radius", "norm")

    n_balls: Indices
    masses: Floats
    required_samples: tuple[int, ...]
    coverage: Floats
    coverage_upper_bounds: Floats
    noise_rate: float
    n_classes: int
    _pool: NDArray[Any]
    _choices: tuple[Indices, ...]
    _floor: float = 0.0
    """A lower limit on the mass of other inputs, which are vulnerable whatever the noise does (Remark 1)."""

    @property
    def risks(self) -> Floats:
        return self._floor + self.masses / 4

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the guaranteed risk against the size of the training set."""
        ax = share_axes(ax, "Rows in a fresh training set", "Guaranteed adversarial risk")
        sizes = sorted(self.required_samples)
        risks = [self._risk_at(size) for size in sizes]
        ax.step(np.array(sizes, float), risks, where="post", color=BOUND_COLOR, marker=".", label="Theorem 2")
        ax.set(xscale="log", ylim=(0, 0.26))
        return ax

    def _risk_at(self, n_train: int) -> float:
        return float(self.risks[[size <= n_train for size in self.required_samples]].max(initial=self._floor))

    def _cheapest(self, target_risk: float) -> int:
        """Solve Eq. 8 with the real sample count as the objective. As printed, it is 0 for a single ball."""
        if not self._floor:
            _require_within_theorem2(target_risk)
        enough = np.flatnonzero(self.risks >= target_risk).tolist()
        if not enough:
            raise ValueError(
                f"target_risk {target_risk:g} is unreachable: it needs a region of mass "
                f"{4 * (target_risk - self._floor):g}, and held-out rows certify "
                f"{percent_down(self.masses.max(initial=0))} at best, for a risk of "
                f"{percent_down(self.risks.max(initial=self._floor))}. Lower the target, raise the radius or "
                "add rows."
            )
        return int(min(enough, key=self.required_samples.__getitem__))

    def _rows_for(self, target_risk: float) -> int:
        return 0 if target_risk <= self._floor else self.required_samples[self._cheapest(target_risk)]

    def _why_zero(self) -> str:
        if not len(self):
            return "No held-out row lies in any ball of half the radius, so no region has a certified mass."
        return f"Theorem 2 needs at least {counted(min(self.required_samples), 'training row')} here."

    def __len__(self) -> int:
        return len(self.n_balls)

    def _finding(self) -> list[str]:
        if not len(self):
            return [self._why_zero()]
        lines = [
            self._claim(self._fresh_set(None, self.noise_rate), None),
            f"{'rows':>16} {'risk':>7} {'balls':>8}   sample covered (best possible)",
        ]
        lines += [
            f"{self.required_samples[i]:>16,} {percent_down(self.risks[i]):>7} {self.n_balls[i]:>8,}   "
            f"{percent_down(self.coverage[i])} ({percent_up(self.coverage_upper_bounds[i])})"
            for i in np.unique(np.linspace(0, len(self) - 1, _REGIONS_PRINTED).round().astype(int)).tolist()
        ]
        return [*lines, self._classes_line()]

    def _classes_line(self) -> str:
        return f"This allows for at most {self.n_classes:,} true classes."


def _require_within_theorem2(target_risk: float) -> None:
    if target_risk > 0.25:
        raise ValueError(
            f"target_risk {target_risk:g} is unreachable: Theorem 2 guarantees a quarter of a region's "
            "mass, so at most 0.25. The sharp bound of noise_bound has no such limit."
        )


def trace_frontier(
    split: Split,
    geometry: Geometry,
    execution: Execution,
    noise_rate: float,
    n_classes: int,
    delta: float,
    n_outside: int = 0,
) -> Frontier:
    """Choose the regions and bound their masses.

    Half of delta goes to the theorem, and the other half is shared among the masses. `n_outside` further
    probes lie in a set that is cut out of every region.
    """
    balls = BallSearch(geometry.ball.halved(), execution)
    choosing, validating = training_subset(split, geometry), split.probe_rows(geometry)
    pool, choices, covered, limits = _regions(Distinct.of(choosing), balls, random_stream(split))
    runs = memberships(validating, pool, choices, balls) if len(validating) else ()
    inside = sum((run.sum(axis=0) for run in runs), np.zeros(len(choices), np.int64))
    masses = lower_limits(inside, len(validating) + n_outside, delta / 2 / len(choices))
    kept = np.flatnonzero(inside)
    return Frontier(
        n_balls=np.array([len(choices[i]) for i in kept], np.int64),
        masses=masses[kept],
        required_samples=tuple(
            required_samples(len(choices[i]), masses[i], noise_rate, n_classes=n_classes, delta=delta / 2)
            for i in kept
        ),
        coverage=covered[kept] / len(choosing),
        coverage_upper_bounds=limits[kept] / len(choosing),
        noise_rate=noise_rate,
        n_classes=n_classes,
        **fresh_set_fields(split, geometry, delta, Assumption.EVERY_CLASS_COUNTED),
        _pool=pool,
        _choices=tuple(choices[i] for i in kept),
    )


def _regions(
    distinct: Distinct, balls: BallSearch, rng: np.random.Generator
) -> tuple[NDArray[Any], list[Indices], Indices, Indices]:
    """Return centres, each region's choice among them, the weight that it covers, and a limit on that."""
    # The mean rank of a row's first ball is the area above the curve of coverage against balls.
    placed, moved = place_centers(
        distinct, balls, lambda p: float(distinct.copies @ p.owners), _MOST_MOVED, rng
    )
    ranks = np.arange(len(placed.centers))
    sizes = np.unique(
        np.append(_GROWTH ** np.arange(np.log(len(ranks)) / np.log(_GROWTH)), len(ranks)).astype(int)
    )
    choices, covered = [ranks[:size] for size in sizes], covered_weights(placed.owners, distinct, sizes)
    limits = coverage_bounds([distinct.rows, moved], distinct, balls, placed.owners, sizes)
    if len(distinct.rows) > MOST_EXACT_ROWS:
        return placed.centers, choices, covered, limits
    pool = np.concatenate([placed.centers, moved, distinct.rows[:]])
    inside = incidence(pool, distinct.rows, balls)
    for i in np.flatnonzero(covered < limits):
        choices[i], limit = most_covering(inside, distinct.copies, choices[i], sizes[i])
        limits[i] = min(limits[i], limit)
        covered[i] = distinct.copies @ inside[choices[i]].any(axis=0)
    return pool, choices, covered, limits


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Region(DistributionBound):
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
    def contains(self, X: Any, **settings: Unpack[Settings]) -> Mask:
        """Tell which rows of X lie in the region. A row that rounding leaves in doubt is outside."""
        rows, names = (X.X, X.columns) if isinstance(X, Dataset) else (X, None)
        queries = Source(rows, "the argument of contains", names).table_like(self._centers.table)
        geometry = geometry_of(replace(self._centers, test=queries), self.divisors)
        balls = BallSearch(geometry.ball.halved(), as_execution(**settings))
        assert geometry.test_rows is not None
        runs = memberships(geometry.test_rows, geometry.rows[:], [np.arange(len(self.centers))], balls)
        return np.concatenate(list(runs))[:, 0]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the frontier, with this region marked."""
        ax = self.frontier.plot(ax)
        label = f"Chosen: {counted(len(self.centers), 'ball')}"
        ax.plot(float(self.required_samples), self.lower_bound, "o", color=MEASURED_COLOR, label=label)
        ax.legend(frameon=False)
        return ax

    def _finding(self) -> list[str]:
        return [
            self._claim(self._fresh_set(self.required_samples, self.frontier.noise_rate), self.lower_bound),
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
    _require_within_theorem2(target)
    n_classes, sample = as_count(n_classes, "n_classes", least=2), as_inputs(X, threat, groups=groups)
    split, geometry = split_inputs(sample, as_seed(rng), for_centers=True)
    frontier = trace_frontier(split, geometry, execution, rate, n_classes, delta)
    best = frontier._cheapest(target)
    warn_of_repeats(frontier.assumptions)
    warn_of_copies(split, geometry, execution)
    templates, table = centers_as_table(frontier._pool[frontier._choices[best]], sample, geometry)
    return Region(
        centers=array_or_frame(sample.table, templates, table.values[:]),
        mass=float(frontier.masses[best]),
        required_samples=frontier.required_samples[best],
        coverage=float(frontier.coverage[best]),
        coverage_upper_bound=float(frontier.coverage_upper_bounds[best]),
        frontier=frontier,
        _centers=Sample(table, sample.labels, sample.threat, sample.moves.with_bounds(None)),
        **frontier._shared_fields(),
    )
