"""A claim together with its witnesses: what `risk_floor` and `risk_curve` return."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from certify._certificates import CurveClaim, Document, FloorClaim, ProbeClaim, Provable
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR
from certify._core.wording import confidence, radius_up

from .plots import mark_bound, plot_shares

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Witnessed(Provable, ProbeClaim):
    probe_indices: NDArray[np.int64]
    probe_distances: NDArray[np.float64]
    witnesses: NDArray[np.int64]
    left_out: NDArray[np.int64]
    divisors: NDArray[np.float64] | None
    _proof: Document

    @property
    def positive_from(self) -> float:
        """The least radius at which the floor is above 0; inf if there is none."""
        return float(self.probe_distances.min())

    def _why_zero(self) -> list[str]:
        if self.n_anchors == 0:
            reason = "It is 0 at every radius, because no row is left as an anchor."
        elif self.positive_from == np.inf and self.threat.budgets is not None:
            reason = (
                "It is 0 at every radius, because no probe agrees with anchors of two labels on all fixed "
                "columns. A column such as an id or a weight should be ignored or free."
            )
        elif self.positive_from == np.inf:
            reason = "It is 0 at every radius, because the anchors have one class only."
        else:
            median = np.quantile(self.probe_distances, 0.5, method="inverted_cdf")
            half = (
                f", and half of those rows are vulnerable at {radius_up(median)}" if median < np.inf else ""
            )
            reason = (
                f"It turns positive at radius {radius_up(self.positive_from)}{half}. "
                "To choose a radius after seeing this, use the risk curve, which holds at all radii at once."
            )
        return [" ".join([*super()._why_zero(), reason])]

    def _plot_probes(self, ax: "Axes | None", *, reach: float = 0) -> "Axes":
        ax = plot_shares(self.probe_distances, self.norm, "Vulnerable probes", MUTED_COLOR, ax, reach=reach)
        ax.set_ylabel("Adversarial risk")
        return ax


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RiskFloor(_Witnessed, FloorClaim):
    """A lower bound, at one radius, on the adversarial risk of every classifier that fits the labels.

    Attributes
    ----------
    lower_bound : float
        The floor. It holds with probability at least `1 - delta`, under `assumptions`.
    estimate : float
        `n_vulnerable / n_probes`.
    probe_indices : ndarray
        Each probe's row in X if `held_out`, and else in X_test.
    probe_distances : ndarray
        The radius at which each probe turns vulnerable; inf if it never does.
    witnesses : ndarray of shape (n_probes, 2), or (n_probes, 1) if `labelled`
        Rows of X within the radius of the probe, at least one of which carries a label other than the
        probe's true one. -1 where the probe is not vulnerable.
    left_out : ndarray
        Rows of X that are not anchors because an identical row carries another label.
    positive_from : float
        The least radius at which the floor is above 0. A radius picked from it needs `risk_curve`.
    divisors : ndarray or None
        What `scale` divided each column by.
    """

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The share of vulnerable probes against the radius, with the floor marked."""
        ax = self._plot_probes(ax, reach=self.radius)
        return mark_bound(ax, self.radius, self.lower_bound, self.delta, "Floor")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StoppedRiskFloor(RiskFloor):
    """Nothing is known beyond the radius, so `probe_distances` and `positive_from` are inf there."""

    stop_at_radius: bool = True

    def _why_zero(self) -> list[str]:
        if self.n_anchors == 0:
            return super()._why_zero()
        reason = "The search stopped at this radius. The risk curve shows where the floor turns positive."
        return [" ".join([*FloorClaim._why_zero(self), reason])]

    def _plot_probes(self, ax: "Axes | None", *, reach: float = 0) -> "Axes":
        ax = super()._plot_probes(ax, reach=reach)
        radii, shares = np.array(ax.lines[-1].get_data())
        ax.lines[-1].set_data(np.minimum(radii, self.radius), shares)
        return ax


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RiskCurve(_Witnessed, CurveClaim):
    """Floors that hold at all radii together, so that the radius may be chosen afterwards.

    Attributes
    ----------
    radii, lower_bounds : ndarray
        The steps: from `radii[i]` on, the risk is at least `lower_bounds[i]`. Use `at`; never interpolate.
    radius, lower_bound : float
        The last step.
    witnesses : ndarray
        As in `RiskFloor`, but for every probe that turns vulnerable at some radius.
    probe_indices, probe_distances, left_out, positive_from, divisors
        As in `RiskFloor`.
    """

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The floor against the radius, under the share of vulnerable probes."""
        ax = self._plot_probes(ax)
        radii = np.concatenate([[0], self.radii, [max(self.radius, ax.get_xlim()[1])]])
        bounds = np.concatenate([[0], self.lower_bounds, [self.lower_bound]])
        label = f"Floor at all radii ({confidence(self.delta)} confidence)"
        ax.step(radii, bounds, where="post", color=BOUND_COLOR, label=label)
        ax.fill_between(radii, bounds, step="post", color=BOUND_COLOR, alpha=0.1, linewidth=0)
        ax.legend(frameon=False)
        return ax
