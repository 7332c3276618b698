"""A poisoner's worst flips (Eq. 47), their proxy risk (Eq. 46), and uniform noise to match (Theorem 11)."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from certify._bounds import BallSearch, plot_shares
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_count, as_fraction, own_stream
from certify._core.arrays import Floats, Indices
from certify._core.assumptions import Assumption
from certify._core.identical import Distinct
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, MUTED_COLOR
from certify._core.rows import to_numpy
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.statistics import lower_limit
from certify._core.wording import confidence, counted, percent_down, percent_up, radius_up
from certify._data import Geometry, Split, as_seed, geometry_of, split_of
from certify._threat import Threat, as_threat, norm_named, within
from certify_kernels import Execution, Metric, Rows, RowSubset, nearest_other

from .centers import memberships
from .coverage import (
    MOST_EXACT_ROWS,
    coverage_bounds,
    covered_weights,
    greedy_selection,
    incidence,
    most_covering,
)
from .inputs import as_inputs, bound_fields, random_stream, split_inputs, training_subset, warn_of_copies
from .results import DistributionBound, SampleResult, share_axes
from .sample_sizes import theorem11_samples

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_IGNORES_LABELS = (
    "This proxy ignores labels: it bounds the adversarial risk only where a wrong label differs from the "
    "true label of the inputs near it."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WorstPoisoning(SampleResult):
    """The rows whose labels a poisoner would flip, and how near they come to the worst choice.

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
    _coverages: Floats

    @property
    def coverage(self) -> float:
        return float(self._coverages[-1])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the coverage against the number of flips."""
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
    balls, distinct = BallSearch(geometry.ball, as_execution(**settings)), Distinct.of(geometry.rows)
    rows = distinct.rows
    chosen, owners = greedy_selection(rows, distinct, balls, n_flips, generator)
    limit = int(coverage_bounds([rows], distinct, balls, owners, np.array([n_flips]))[0])
    if len(rows) <= MOST_EXACT_ROWS and distinct.copies @ (owners < n_flips) < limit:
        chosen, solved = most_covering(incidence(rows, rows, balls), distinct.copies, chosen, n_flips)
        order, owners = greedy_selection(RowSubset(rows, chosen), distinct, balls, n_flips, generator)
        chosen, limit = chosen[order], min(limit, solved)
    return WorstPoisoning(
        indices=distinct.firsts[chosen],
        upper_bound=limit / len(sample),
        n_flips=n_flips,
        _coverages=covered_weights(owners, distinct, np.arange(1, len(chosen) + 1)) / len(sample),
        threat=sample.threat,
        divisors=geometry.divisors,
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProxyRisk(DistributionBound):
    """A lower limit, `lower_bound`, on the probability that an input has a mislabelled row within the radius.

    `estimate` is that share among the test rows: `n_reached` of `n_probes`.
    """

    _shown = ("lower_bound", "radius", "norm")

    n_reached: int
    _distances: Floats

    @property
    def n_probes(self) -> int:
        return len(self._distances)

    @property
    def estimate(self) -> float:
        return self.n_reached / self.n_probes

    @property
    def lower_bound(self) -> float:
        return lower_limit(self.n_reached, self.n_probes, self.delta)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the share of the test rows near a mislabelled row, against the radius."""
        ax = plot_shares(self._distances, self.norm, "Test rows", MUTED_COLOR, ax, reach=self.radius)
        ax.plot(self.radius, self.lower_bound, "o", color=BOUND_COLOR, label="Lower limit", clip_on=False)
        ax.set_ylabel("Share near a mislabelled row")
        ax.legend(frameon=False)
        return ax

    def _finding(self) -> list[str]:
        claim = (
            f"With {confidence(self.delta)} confidence, at least {percent_down(self.lower_bound)} of "
            f"inputs have a mislabelled row {within(self.threat, radius_up).rstrip(',')}."
        )
        return [claim, _IGNORES_LABELS]


@takes_settings
def proxy_risk(
    X: Any,
    mislabelled: Any,
    radius: float | Threat,
    *,
    X_test: Any = None,
    groups: Any = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> ProxyRisk:
    """Bound the share of inputs that have a mislabelled row within the radius (Eq. 46 of Paleka and Sanyal).

    The proxy ignores labels. For a bound on the adversarial risk that those rows cause, pass their mask as
    `fitted` to `risk_floor`, with `y_test_clean`.

    Parameters
    ----------
    X : array-like of shape (rows, ...), DataFrame or Dataset
    mislabelled : array-like
        A boolean mask of the rows of X, or their indices.
    radius : float or Threat
    X_test : array-like
        Independent inputs that played no part in choosing the mislabelled rows. A Dataset may bring them.
    groups, norm, delta, rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Examples
    --------
    >>> import certify
    >>> certify.proxy_risk([0, 10], [0], radius=1, X_test=[0, 1, 2, 10]).estimate
    0.5
    """
    threat, delta, seed = as_threat(radius, norm), as_fraction(delta, "delta"), as_seed(rng)
    sample = as_inputs(X, threat, X_test=X_test, groups=groups)
    if sample.test is None:
        raise TypeError(
            "X_test is required: the mislabelled rows were chosen from X, so no row of it can test them"
        )
    split, geometry = split_of(sample, seed), geometry_of(sample)
    flipped = RowSubset(geometry.rows, _as_indices(mislabelled, len(sample)))
    return _measure_proxy(flipped, split, geometry, as_execution(**settings), delta)


def _measure_proxy(
    flipped: Rows, split: Split, geometry: Geometry, execution: Execution, delta: float
) -> ProxyRisk:
    distances = nearest_other(split.probe_rows(geometry), flipped, geometry.metric, execution)[0]
    n_reached = int((distances <= split.sample.threat.radius).sum())
    return ProxyRisk(n_reached=n_reached, _distances=distances, **bound_fields(split, geometry, delta))


def _as_indices(mislabelled: Any, n_rows: int) -> Indices:
    given = to_numpy(mislabelled)
    if given.dtype == bool and given.shape == (n_rows,):
        return np.flatnonzero(given)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise ValueError(
            f"mislabelled must be a boolean mask of the {counted(n_rows, 'row')} of X, or indices"
        )
    if given.size and not 0 <= given.min() <= given.max() < n_rows:
        raise ValueError(f"mislabelled has an index outside 0 to {n_rows - 1:,}")
    if len(given) == n_rows > 2 and given.max() <= 1:
        raise ValueError("mislabelled looks like a mask of 0 and 1, not indices; pass mislabelled == 1")
    return np.unique(given).astype(np.int64)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PoisonerMatch(DistributionBound):
    """Theorem 11: from `required_samples` rows on, uniform noise has a proxy risk of at least `lower_bound`.

    That is at twice `radius` or, for the cosine, at twice its angle. `poisoner`, the proxy risk of `n_flips`
    chosen flips, is twice `lower_bound`.
    """

    _shown = ("lower_bound", "required_samples")

    poisoner: ProxyRisk
    required_samples: int
    n_flips: int
    noise_rate: float

    @property
    def lower_bound(self) -> float:
        return self.poisoner.lower_bound / 2

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the poisoner's proxy risk, and half of it at twice the radius."""
        ax, doubled = self.poisoner.plot(ax), Metric(self.norm).doubled(self.radius)
        label = f"Uniform noise on {counted(self.required_samples, 'row')}"
        ax.plot(doubled, self.lower_bound, "s", color=BOUND_COLOR, label=label)
        ax.set_xlim(0, max(1.1 * doubled, ax.get_xlim()[1]))
        ax.legend(frameon=False)
        return ax

    def _finding(self) -> list[str]:
        fresh = counted(self.required_samples, "fresh group" if self.grouped else "fresh row")
        claim = (
            f"With {confidence(self.delta)} confidence, {counted(self.n_flips, 'chosen flip')} can put at "
            f"least {percent_down(self.poisoner.lower_bound)} of inputs {within(self.threat, radius_up)} "
            f"of a wrong label, and {100 * self.noise_rate:g}% uniform noise on "
            f"{fresh} puts at least {percent_down(self.lower_bound)} "
            f"within twice that{' angle' if norm_named(self.norm).by_direction else ''}."
        )
        return [claim, _IGNORES_LABELS]


@takes_settings
def match_poisoner(
    X: Any,
    radius: float | Threat,
    n_flips: int,
    *,
    noise_rate: float,
    groups: Any = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> PoisonerMatch:
    """Count the rows from which uniform noise does half a poisoner's harm at twice the radius (Theorem 11).

    Half of X chooses the flips greedily and the other half bounds their proxy risk, with half of delta. The
    arguments are those of `worst_poisoning` and `noise_bound`. Raises ValueError if the flips reach no
    held-out row.

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((2000, 2))
    >>> match = certify.match_poisoner(X, 0.1, 10, noise_rate=0.1)
    >>> match.lower_bound > 0.15, match.required_samples < 4000
    (True, True)
    """
    threat, execution, delta = as_threat(radius, norm), as_execution(**settings), as_fraction(delta, "delta")
    n_flips, rate = as_count(n_flips, "n_flips"), as_fraction(noise_rate, "noise_rate")
    split, geometry = split_inputs(as_inputs(X, threat, groups=groups), as_seed(rng), for_centers=True)
    balls, distinct = BallSearch(geometry.ball, execution), Distinct.of(training_subset(split, geometry))
    selection = greedy_selection(distinct.rows, distinct, balls, n_flips, random_stream(split))
    flipped = distinct.rows[selection.chosen]
    # The theorem needs any two rows of one ball to be within twice the radius, whatever the rounding.
    runs = memberships(split.probe_rows(geometry), flipped, [np.arange(len(flipped))], balls)
    poisoner = _measure_proxy(flipped, split, geometry, execution, delta / 2)
    poisoner = replace(poisoner, n_reached=sum(int(run.sum()) for run in runs))
    if poisoner.lower_bound == 0:
        raise ValueError("no held-out row lies within the radius of a flip; raise the radius or n_flips")
    warn_of_copies(split, geometry, execution)
    return PoisonerMatch(
        poisoner=poisoner,
        required_samples=theorem11_samples(len(flipped), poisoner.lower_bound, rate, delta=delta / 2),
        n_flips=len(flipped),
        noise_rate=rate,
        **bound_fields(split, geometry, delta, Assumption.FRESH_TRAINING_SET, Assumption.UNIFORM_NOISE),
    )
