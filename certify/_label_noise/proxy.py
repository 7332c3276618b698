"""The proxy risk of Eq. 46 on held-out rows, and Theorem 11, which is stated in terms of it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._certificates.identical import Indices
from certify._core.arguments import NormLike, Seed, as_count, as_execution, as_fraction, as_norm, as_radius
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR
from certify._core.rows import as_rows, as_rows_like, to_numpy
from certify._core.statistics import lower_limit
from certify._core.wording import Evidence, confidence, counted, percent_down
from certify._floor.plots import plot_shares
from certify_kernels import Norm, Rows, RowSubset, nearest_other
from certify_kernels.execution import Device

from .balls import Balls, Sample, own_generator
from .claims import FIXED_SETTINGS, INDEPENDENT_ROWS, INDEPENDENT_TEST_ROWS, with_assumptions, within
from .counts import theorem11_samples
from .frontier import split_in_two
from .greedy import select

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_IGNORES_LABELS = (
    "This proxy ignores labels: it bounds the adversarial risk only where a wrong label differs from the true "
    "label of the inputs near it."
)


@dataclass(frozen=True, eq=False, repr=False)
class ProxyRisk:
    """A lower limit, `lower_bound`, on the probability that an input has a mislabelled row within the radius.

    `estimate` is that share among the `n_probes` test rows.
    """

    evidence: ClassVar[Evidence] = "statistical"
    assumptions: ClassVar[tuple[str, ...]] = (INDEPENDENT_TEST_ROWS, FIXED_SETTINGS)

    radius: float
    norm: Norm
    delta: float
    _distances: NDArray[np.float64]

    @property
    def n_probes(self) -> int:
        return len(self._distances)

    @property
    def estimate(self) -> float:
        return float((self._distances <= self.radius).mean())

    @property
    def lower_bound(self) -> float:
        return lower_limit(int((self._distances <= self.radius).sum()), self.n_probes, self.delta)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The share of the test rows near a mislabelled row, against the radius."""
        ax = plot_shares(self._distances, self.norm, "Test rows", MUTED_COLOR, ax, reach=self.radius)
        ax.plot(self.radius, self.lower_bound, "o", color=BOUND_COLOR, label="Lower limit", clip_on=False)
        ax.set_ylabel("Share near a mislabelled row")
        ax.legend(frameon=False)
        return ax

    def __str__(self) -> str:
        claim = (
            f"With {confidence(self.delta)} confidence, at least {percent_down(self.lower_bound)} of inputs have "
            f"a mislabelled row {within(self.radius, self.norm)}."
        )
        return with_assumptions([claim, _IGNORES_LABELS], self.assumptions)

    def __repr__(self) -> str:
        return f"ProxyRisk(lower_bound={self.lower_bound:.4g}, radius={self.radius:g}, norm={self.norm!r})"


@dataclass(frozen=True, eq=False, repr=False)
class PoisonerMatch:
    """Theorem 11: from `required_samples` rows on, uniform noise has a proxy risk of at least `lower_bound`.

    That is at twice `radius`. `poisoner`, the proxy risk of `n_flips` chosen flips, is twice `lower_bound`.
    """

    evidence: ClassVar[Evidence] = "statistical"

    poisoner: ProxyRisk
    required_samples: int
    n_flips: int
    noise_rate: float
    radius: float
    norm: Norm
    delta: float
    assumptions: tuple[str, ...]

    @property
    def lower_bound(self) -> float:
        return self.poisoner.lower_bound / 2

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The poisoner's proxy risk, and half of it at twice the radius."""
        ax = self.poisoner.plot(ax)
        label = f"Uniform noise on {counted(self.required_samples, 'row')}"
        ax.plot(2 * self.radius, self.lower_bound, "s", color=BOUND_COLOR, label=label)
        ax.set_xlim(0, max(2.2 * self.radius, ax.get_xlim()[1]))
        ax.legend(frameon=False)
        return ax

    def __str__(self) -> str:
        claim = (
            f"With {confidence(self.delta)} confidence, {counted(self.n_flips, 'chosen flip')} can put at least "
            f"{percent_down(self.poisoner.lower_bound)} of inputs {within(self.radius, self.norm)} of a wrong "
            f"label, and {100 * self.noise_rate:g}% uniform noise on {counted(self.required_samples, 'fresh row')} "
            f"puts at least {percent_down(self.lower_bound)} within twice that."
        )
        return with_assumptions([claim, _IGNORES_LABELS], self.assumptions)

    def __repr__(self) -> str:
        return f"PoisonerMatch(lower_bound={self.lower_bound:.4g}, required_samples={self.required_samples})"


def proxy_risk(
    X: Any,
    mislabelled: Any,
    radius: float,
    *,
    X_test: Any,
    norm: NormLike = "inf",
    delta: float = 0.05,
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> ProxyRisk:
    """Bound the share of inputs that have a mislabelled row within the radius (Eq. 46 of Paleka and Sanyal).

    The proxy ignores labels. For a bound on the adversarial risk that those rows cause, pass their mask as
    `fitted` to `risk_floor`, with `y_test_clean`.

    Parameters
    ----------
    X : array-like of shape (rows, ...)
    mislabelled : array-like
        A boolean mask of the rows of X, or their indices.
    radius : float
    X_test : array-like
        Independent inputs that played no part in choosing the mislabelled rows.
    norm, delta, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Examples
    --------
    >>> import certify
    >>> certify.proxy_risk([0, 10], [0], radius=1, X_test=[0, 1, 2, 10]).estimate
    0.5
    """
    balls = Balls(as_radius(radius), as_norm(norm), as_execution(device, n_jobs, progress, memory_limit))
    rows, delta = as_rows(X), as_fraction(delta, "delta")
    flipped = RowSubset(rows, _as_indices(mislabelled, len(rows)))
    return _proxy(flipped, as_rows_like(X_test, "X_test", X), balls, delta)


def match_poisoner(
    X: Any,
    radius: float,
    n_flips: int,
    *,
    noise_rate: float,
    norm: NormLike = "inf",
    delta: float = 0.05,
    rng: Seed = 0,
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> PoisonerMatch:
    """Find how many rows uniform noise needs to do half of a poisoner's harm at twice the radius (Theorem 11).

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
    balls = Balls(as_radius(radius), as_norm(norm), as_execution(device, n_jobs, progress, memory_limit))
    n_flips, rate = as_count(n_flips, "n_flips"), as_fraction(noise_rate, "noise_rate")
    delta, generator = as_fraction(delta, "delta"), own_generator(rng)
    choosing, probes = split_in_two(as_rows(X), generator)
    sample = Sample.of(choosing)
    chosen = select(sample.rows, sample, balls, n_flips, generator).chosen
    poisoner = _proxy(RowSubset(sample.rows, chosen), probes, balls, delta / 2)
    if poisoner.lower_bound == 0:
        raise ValueError("no held-out row lies within the radius of a flip; raise the radius or n_flips")
    size = theorem11_samples(len(chosen), poisoner.lower_bound, rate, delta=delta / 2)
    assumptions = (INDEPENDENT_ROWS, "Each fresh row is mislabelled independently.", FIXED_SETTINGS)
    return PoisonerMatch(poisoner, size, len(chosen), rate, balls.radius, balls.norm, delta, assumptions)


def _proxy(flipped: Rows, probes: Rows, balls: Balls, delta: float) -> ProxyRisk:
    return ProxyRisk(
        balls.radius, balls.norm, delta, nearest_other(probes, flipped, balls.norm, balls.execution)[0]
    )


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
