"""What `risk_floor` returns given a training error, and what `risk_tradeoff` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._certificates import (
    Document,
    ErrorFloorClaim,
    Provable,
    TradeoffClaim,
    errors_allowed,
    reachable_errors,
)
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR, axes_or_new
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import Indices
from certify._core.wording import confidence, percent_down, percent_up
from certify._inputs import Sample, Split

from ..plots import mark_bound
from ..results import RiskFloor
from .choice import Choice
from .classifier import MemorizingClassifier, memorizing_classifier

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS_DRAWN = 1000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RiskFloorWithErrors(RiskFloor, ErrorFloorClaim):
    """A `RiskFloor` for every classifier that gets at most `n_errors` training labels wrong.

    `n_vulnerable` probes stay vulnerable at least, whichever rows it gives up. `probe_distances` and
    `witnesses` describe the probes before any row is given up. No row is left out.
    """

    def _why_zero(self) -> list[str]:
        if self.positive_from > self.radius:
            return super()._why_zero()
        return [
            "A floor of 0 is no evidence of robustness. The trade-off shows up to which error it is positive."
        ]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The share of vulnerable probes against the radius if no row is given up, with the floor marked."""
        ax, name = (
            self._plot_probes(ax, reach=self.radius),
            f"Floor at {percent_down(self.train_error)} error",
        )
        ax.lines[-1].set_label("Vulnerable probes, with no training error")
        return mark_bound(ax, self.radius, self.lower_bound, self.delta, name)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RiskTradeoff(Provable, TradeoffClaim):
    """Floors that hold at all training errors together, and the rows to give up at each.

    Attributes
    ----------
    train_errors, lower_bounds : ndarray
        The steps: up to a training error of `train_errors[i]`, the risk is at least `lower_bounds[i]`. Use
        `at`; never interpolate.
    upper_ends : ndarray
        At each step, the share of the probes that stay vulnerable without `rows_to_give_up`. It shows how
        tight the floor is. The rows were fitted to the probes, so it bounds no model's risk.
    least_train_error : float
        What identical rows with different labels force on every classifier.
    probe_indices, divisors
        As in `RiskFloor`.
    """

    probe_indices: Indices
    divisors: NDArray[np.float64] | None
    _choice: Choice
    _sample: Sample
    _split: Split
    _proof: Document

    @property
    def upper_ends(self) -> NDArray[np.float64]:
        return np.asarray(self._choice.n_vulnerable(self._steps[0]) / self.n_probes)

    def vulnerable_at(self, train_error: float) -> tuple[int, int]:
        """The probes that stay vulnerable: at least the first number, and the second without our rows."""
        n_errors = errors_allowed(train_error, self.n_rows)
        return int(self._counts[n_errors]), int(self._choice.n_vulnerable(n_errors))

    def rows_to_give_up(self, train_error: float) -> Indices:
        """At most that share of the rows of X, in rising order, chosen to leave few probes vulnerable.

        They are fitted to the probes, so after dropping or relabelling them a floor needs new ones. Only
        with `count_forced` are the other rows sure to be free of contradictions.
        """
        return self._choice.rows(reachable_errors(train_error, self.n_rows, len(self._choice.forced)))

    @takes_settings
    def classifier(self, train_error: float, **settings: Unpack[Settings]) -> MemorizingClassifier:
        """A classifier that gets at most that share of the anchors wrong, with its risk on the probes.

        It chooses the rows to give up without looking at the probes. X must not have changed meanwhile.
        """
        execution = as_execution(**settings)
        return memorizing_classifier(
            self._sample, self._split, self.divisors, train_error, self.delta, execution
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The floor against the training error, under the two ends of the share of vulnerable probes."""
        from matplotlib.ticker import PercentFormatter

        ax = axes_or_new(ax)
        left = self._choice.n_vulnerable(np.arange(self.n_rows + 1))
        last = max(self._steps[0][-1], np.count_nonzero(left > left[0] / 50))
        errors = np.unique(
            np.linspace(self._n_least, min(1.1 * last + 1, self.n_rows), _POINTS_DRAWN, dtype=int)
        )
        shares, lower, upper = (
            errors / self.n_rows,
            self._counts[errors] / self.n_probes,
            left[errors] / self.n_probes,
        )
        ax.plot(shares, upper, color=MUTED_COLOR, label="Probes left vulnerable by the best rows found")
        ax.plot(shares, lower, "--", color=MUTED_COLOR, linewidth=1, label="Left by any rows, at least")
        ax.fill_between(shares, lower, upper, color=MUTED_COLOR, alpha=0.2, linewidth=0)
        steps = self.train_errors, self.lower_bounds
        ax.step(*steps, where="pre", color=BOUND_COLOR, label=f"Floor ({confidence(self.delta)} confidence)")
        ax.fill_between(*steps, step="pre", color=BOUND_COLOR, alpha=0.1, linewidth=0)
        if self._n_least:
            ax.axvspan(0, shares[0], color=MUTED_COLOR, alpha=0.1, linewidth=0, label="No classifier")
        ax.set(xlim=(0, shares[-1]), ylim=(0, 1.05 * upper[0] or 1))
        ax.set(xlabel="Training error", ylabel="Adversarial risk")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(frameon=False, fontsize="small")
        return ax

    def _table_row(self, train_error: float) -> str:
        left = percent_up(self.vulnerable_at(train_error)[1] / self.n_probes)
        return f"{super()._table_row(train_error)} (the best rows found leave {left} of those vulnerable)"
