"""The proxy risk of Eq. 46, on held-out rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import NormLike, as_fraction, as_norm, as_radius
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR
from certify._core.rows import as_rows, as_rows_like, to_numpy
from certify._core.settings import as_execution
from certify._core.slices import Indices
from certify._core.statistics import lower_limit
from certify._core.wording import Evidence, confidence, counted, percent_down, with_assumptions, within
from certify._floor import plot_shares
from certify_kernels import Norm, Rows, RowSubset, nearest_other
from certify_kernels.execution import Device

from .balls import Balls
from .claims import FIXED_SETTINGS, INDEPENDENT_TEST_ROWS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

IGNORES_LABELS = (
    "This proxy ignores labels: it bounds the adversarial risk only where a wrong label differs from the "
    "true label of the inputs near it."
)


@dataclass(frozen=True, eq=False, repr=False)
class ProxyRisk:
    """A lower limit, `lower_bound`, on the probability that an input has a mislabelled row within the radius.

    `estimate` is that share among the test rows: `n_reached` of `n_probes`.
    """

    evidence: ClassVar[Evidence] = "statistical"
    assumptions: ClassVar[tuple[str, ...]] = (INDEPENDENT_TEST_ROWS, FIXED_SETTINGS)

    n_reached: int
    radius: float
    norm: Norm
    delta: float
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

    def __str__(self) -> str:
        claim = (
            f"With {confidence(self.delta)} confidence, at least {percent_down(self.lower_bound)} of "
            f"inputs have a mislabelled row {within(self.radius, self.norm)}."
        )
        return with_assumptions([claim, IGNORES_LABELS], self.assumptions)

    def __repr__(self) -> str:
        return f"ProxyRisk(lower_bound={self.lower_bound:.4g}, radius={self.radius:g}, norm={self.norm!r})"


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
    return measure_proxy(flipped, as_rows_like(X_test, "X_test", X), balls, delta)


def measure_proxy(flipped: Rows, probes: Rows, balls: Balls, delta: float) -> ProxyRisk:
    distances = nearest_other(probes, flipped, balls.norm, balls.execution)[0]
    return ProxyRisk(int((distances <= balls.radius).sum()), balls.radius, balls.norm, delta, distances)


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
