"""The risk floor at all training errors together."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from certify._certificates import (
    Chargeable,
    Document,
    Provable,
    TradeoffClaim,
    error_terms,
    errors_allowed,
    reachable_errors,
)
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.arrays import Floats, Indices
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR, axes_or_new
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.wording import confidence, percent_up
from certify._data import Split, as_sample, as_seed, split_of
from certify._threat import Scale, Threat, as_threat
from certify_kernels import Execution

from ..floor import ProbeScan, scan_probes
from ..near_pairs import NearPairs
from .charges import ChargeSearch, proved_counts
from .classifier import MemorizingClassifier, memorizing_classifier
from .error_sets import ErrorSets, blame_and_forced

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS_DRAWN = 1000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RiskTradeoff(Provable, TradeoffClaim):
    """Floors that hold at all training errors together, and the rows to give up at each.

    Attributes
    ----------
    train_errors, lower_bounds : ndarray
        The steps: up to a training error of `train_errors[i]`, the risk is at least `lower_bounds[i]`. Use
        `at`; never interpolate.
    upper_ends : ndarray
        At each step, the share of the test or held-out rows that stay vulnerable without `rows_to_give_up`.
        It shows how tight the floor is. It bounds no model's risk, since those were chosen to make it low.
    least_train_error : float
        What identical rows with different labels force on every classifier.
    probe_indices, divisors
        As in `RiskFloor`.
    """

    probe_indices: Indices
    divisors: Floats | None
    _error_sets: ErrorSets
    _split: Split
    _proof: Document

    @property
    def upper_ends(self) -> Floats:
        return np.asarray(self._error_sets.n_vulnerable(self._steps[0]) / self.n_probes)

    def vulnerable_at(self, train_error: float) -> tuple[int, int]:
        """Bracket the fewest test or held-out rows that stay vulnerable at this training error.

        Any rows given up leave at least the first number, and `rows_to_give_up` leaves the second.
        """
        n_errors = errors_allowed(train_error, self.n_rows)
        return int(self._counts[n_errors]), int(self._error_sets.n_vulnerable(n_errors))

    def rows_to_give_up(self, train_error: float) -> Indices:
        """Choose at most that share of the rows of X, so that few test or held-out rows stay vulnerable.

        The other training rows are free of contradictions. The choice depends on the test or held-out rows,
        so after dropping or relabelling these rows a floor needs new ones.
        """
        return self._error_sets.rows(reachable_errors(train_error, self.n_rows, len(self._error_sets.forced)))

    @takes_settings
    def classifier(self, train_error: float, **settings: Unpack[Settings]) -> MemorizingClassifier:
        """Build a classifier that gets at most that share of the training rows wrong, and bound its risk.

        It is made without the test or held-out rows, and measured on them. X must not have changed meanwhile.
        """
        execution = as_execution(**settings)
        if rules := self.threat._rules:
            raise ValueError(
                f"this classifier is made for a symmetric threat, and cannot use the {', '.join(rules)}; "
                "train a RobustTreeClassifier"
            )
        return memorizing_classifier(self._split, self.divisors, train_error, self.delta, execution)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the floor against the training error, under the two ends of the vulnerable share."""
        from matplotlib.ticker import PercentFormatter

        ax = axes_or_new(ax)
        left = self._error_sets.n_vulnerable(np.arange(self.n_rows + 1))
        last = max(self._steps[0][-1], np.count_nonzero(left > left[0] / 50))
        errors = np.unique(
            np.linspace(self._n_least, min(1.1 * last + 1, self.n_rows), _POINTS_DRAWN, dtype=int)
        )
        shares, lower, upper = (
            errors / self.n_rows,
            self._counts[errors] / self.n_probes,
            left[errors] / self.n_probes,
        )
        ax.plot(shares, upper, color=MUTED_COLOR, label="Share left vulnerable by the best rows found")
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


@takes_settings
def risk_tradeoff(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    scale: Scale | None = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> RiskTradeoff:
    """Bound the risk at every training error: how many labels a model must give up to be robust.

    All of the bounds hold together, so a model may be placed on them by the training error that it turns out
    to have. Each is a little lower than `risk_floor` with that `train_error`. The result also has rows to
    give up at each error, which show how tight the floor is. The arguments are those of `risk_floor`.

    Returns
    -------
    RiskTradeoff

    Examples
    --------
    >>> import numpy as np, certify
    >>> X, X_test = np.split(np.random.default_rng(0).random((3000, 2)), [2000])
    >>> y = certify.corrupt.uniform_noise(X[:, 0] > 0.5, 0.1)
    >>> tradeoff = certify.risk_tradeoff(X, y, radius=0.05, X_test=X_test)
    >>> tradeoff.at(0.02) > 0.5, len(tradeoff.rows_to_give_up(0.02))
    (True, 40)
    """
    threat, execution = as_threat(radius, norm, scale=scale), as_execution(**settings)
    delta, seed = as_fraction(delta, "delta"), as_seed(rng)
    sample = as_sample(X, y, threat, X_test=X_test, y_test_clean=y_test_clean, groups=groups, rules="kept")
    return tradeoff_of(scan_probes(split_of(sample, seed), execution), delta, execution)


def tradeoff_of(
    scan: ProbeScan, delta: float, execution: Execution, near: NearPairs | None = None
) -> RiskTradeoff:
    """Find both ends of the trade-off, at the radius of the sample's threat."""
    sample, split, geometry, training = scan.sample, scan.split, scan.geometry, scan.split.training
    chargeable = Chargeable.of(sample, training, count_forced=True)
    search = ChargeSearch.among(chargeable.rows, split, geometry, execution, near)
    if chargeable.n_forced:
        is_forced = blame_and_forced(sample, geometry, training, execution)[1]
        forced, others = training[is_forced], training[~is_forced]
        error_sets = ErrorSets.of(
            forced, others, ChargeSearch.among(others, split, geometry, execution, near)
        )
    else:
        error_sets = ErrorSets.of(training[:0], training, search)
    counts, proof = proved_counts(search, search.best_for_all(), chargeable, split, geometry)
    return RiskTradeoff(
        **error_terms(sample, split, delta, count_forced=True),
        probe_indices=split.probes,
        divisors=geometry.divisors,
        _counts=counts[chargeable.spare(np.arange(len(sample) + 1))],
        _error_sets=error_sets,
        _split=split,
        _proof=scan.proof | proof,
    )
