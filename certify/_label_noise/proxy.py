"""The proxy risk of Eq. 46, on held-out rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR
from certify._core.rows import to_numpy
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import Indices
from certify._core.statistics import lower_limit
from certify._core.wording import confidence, counted, percent_down
from certify._floor import plot_shares
from certify._inputs import Threat, as_seed, as_threat, geometry_of, split_of, within
from certify_kernels import Rows, RowSubset, nearest_other

from .claims import Limit
from .draws import Draws, as_inputs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

IGNORES_LABELS = (
    "This proxy ignores labels: it bounds the adversarial risk only where a wrong label differs from the "
    "true label of the inputs near it."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProxyRisk(Limit):
    """A lower limit, `lower_bound`, on the probability that an input has a mislabelled row within the radius.

    `estimate` is that share among the test rows: `n_reached` of `n_probes`.
    """

    _shown = ("lower_bound", "radius", "norm")

    n_reached: int
    _distances: NDArray[np.float64]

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
        """The share of the test rows near a mislabelled row, against the radius."""
        ax = plot_shares(self._distances, self.norm, "Test rows", MUTED_COLOR, ax, reach=self.radius)
        ax.plot(self.radius, self.lower_bound, "o", color=BOUND_COLOR, label="Lower limit", clip_on=False)
        ax.set_ylabel("Share near a mislabelled row")
        ax.legend(frameon=False)
        return ax

    def _finding(self) -> list[str]:
        claim = (
            f"With {confidence(self.delta)} confidence, at least {percent_down(self.lower_bound)} of "
            f"inputs have a mislabelled row {within(self.threat).rstrip(',')}."
        )
        return [claim, IGNORES_LABELS]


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
    draws = Draws(sample, geometry, split.training, split.probes, seed, as_execution(**settings))
    return measure_proxy(RowSubset(geometry.rows, _as_indices(mislabelled, len(sample))), draws, delta)


def measure_proxy(flipped: Rows, draws: Draws, delta: float) -> ProxyRisk:
    distances = nearest_other(draws.counted_rows, flipped, draws.geometry.metric, draws.execution)[0]
    n_reached = int((distances <= draws.sample.threat.radius).sum())
    return ProxyRisk(n_reached=n_reached, _distances=distances, **draws.terms(delta))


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
