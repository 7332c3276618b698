"""Algorithm A.3: a filter made from a learner that withstands outliers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_fraction, as_generator
from certify._core.assumptions import Assumption
from certify._core.labels import Labels
from certify._core.results import Result
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import nearest_rows
from certify._core.wording import Evidence, counted
from certify._inputs import Learner, Sample, Threat, UnderThreat, as_seed, geometry_of, threat_lines
from certify_kernels import Execution

from .any_learner import Fitted, agreed_threat
from .by_label import hardest_hit, plot_by_label, shares_by_label
from .held_out import as_tested_sample
from .screening import screened
from .verdict import Screening

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_EXPLAINED = 1 / 6 + 1 / 10
"""The poison and the clean error that the theorem allows. Dropping more belies its assumptions."""
_SCREENING_DELTA = 0.05


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KeptRows(UnderThreat, Result):
    keep: NDArray[np.bool_]
    threat: Threat
    assumptions: tuple[str, ...]
    evidence: Evidence = "empirical"
    _labels: Labels

    @property
    def dropped(self) -> NDArray[np.intp]:
        return np.flatnonzero(~self.keep)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The share of each label's rows that was dropped."""
        return plot_by_label(ax, self._labels, ~self.keep, "that were dropped")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Filtering(KeptRows):
    """Which rows a filter keeps. Its evidence is empirical: it may keep poison, and drop clean rows.

    Attributes
    ----------
    keep : array of bool
    dropped : array of int
        The indices of the other rows.
    error : float or None
        The share of the rows that the other half's model gets wrong; None if no halves were fitted.
    predictions : array or None
        For each row, the label that the other half's model gives it.
    screening : Screening or None
        Given `max_loss`, the verdict that came first, with its losses and threshold.
    """

    _shown = ("error", "radius", "norm", "evidence")

    error: float | None = None
    predictions: NDArray[Any] | None = None
    screening: Screening | None = None

    def _lines(self) -> list[str]:
        rows, screening = counted(len(self.keep), "row"), self.screening._lines() if self.screening else []
        if self.error is None and screening:
            return [f"Kept all {rows} unfiltered.", *screening]
        emptied = self._labels.classes[shares_by_label(self._labels, ~self.keep) == 1].tolist()
        if self.error is None:
            reason = "each of which conflicts with a row of another label"
            advice = (
                "That removes every poisoned row whose original is in the set, and the original with it. "
                "Poison with no such row nearby remains."
            )
        else:
            reason = "which a model fitted on the other half gets wrong"
            advice = "A little poison can be enough for ordinary training, so train robustly on what is left."
        return [
            f"Dropped {len(self.dropped):,} of {rows} ({np.mean(~self.keep):.1%}), {reason} (empirical: "
            "poison may remain, and clean rows may be lost).",
            hardest_hit(self._labels, ~self.keep, "Dropped"),
            f"No row is left of {counted(len(emptied), 'label')}, such as {emptied[0]!r}." if emptied else "",
            "That is more than the assumptions allow: the learner may not suit these rows or radius."
            * ((self.error or 0) > MOST_EXPLAINED),
            advice,
            *screening[:1],
            *threat_lines(self.threat),
        ]


@takes_settings
def filter_backdoors(
    X: Any,
    y: Any = None,
    *,
    learner: Learner | None = None,
    threat: float | Threat | None = None,
    max_loss: float | None = None,
    groups: Any = None,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> Filtering:
    """Find the rows to drop from a set that may hold a backdoor: Algorithm A.3 of Manoj and Blum.

    The rows are split into halves at random, a copy of the learner is fitted on each, and a row is dropped
    if the other half's model gets its label wrong. With no learner, every row in a conflict is dropped.

    Parameters
    ----------
    X, y
        As for `conflict_bound`. They are not changed.
    learner : Learner, optional
        Its threat should reach the largest trigger to guard against.
    threat : Threat or float, optional
        Needed only without a learner.
    max_loss : float, optional
        If given, `screen` runs first, and an accepted set is returned whole, with any poison that it holds.
    groups : array-like or the name of a column, optional
        Whom each row belongs to. A group stays in one half.
    rng : int or numpy.random.Generator
        Chooses the halves.
    device, n_jobs, progress, memory_limit
        As for `conflict_bound`.

    Returns
    -------
    Filtering

    Examples
    --------
    >>> import numpy as np
    >>> from certify import RobustLinearClassifier, filter_backdoors
    >>> X, y = np.repeat([[0.0], [5.0], [0.3]], [20, 20, 2], axis=0), np.repeat([0, 1, 1], [20, 20, 2])
    >>> filter_backdoors(X, y, learner=RobustLinearClassifier(0.5)).dropped
    array([40, 41])
    """
    threat, execution = agreed_threat(learner, threat, name="threat"), as_execution(**settings)
    sample, generator = as_tested_sample(X, y, threat, groups), as_generator(rng)
    shared: dict[str, Any] = {"threat": sample.threat, "_labels": sample.labels}
    if learner is None:
        if max_loss is not None:
            raise ValueError("max_loss needs a learner, since only a fitted model can accept a set")
        keep = _free_of_conflicts(sample, execution)
        return Filtering(keep=keep, assumptions=(Assumption.TRIGGER_WITHIN_REACH,), **shared)
    if max_loss is not None:
        max_loss = as_fraction(max_loss, "max_loss", zero=True)
        screening = screened(sample, learner, max_loss, _SCREENING_DELTA, as_seed(rng), execution)
        shared["screening"] = screening
        if screening.verdict == "accept":
            return Filtering(keep=np.ones(len(sample), bool), assumptions=screening.assumptions, **shared)

    predicted, classes = _cross_predicted(sample, learner, generator), sample.labels.classes
    keep, is_known = predicted == sample.labels.codes, predicted < len(classes)
    predictions = classes[np.where(is_known, predicted, 0)]
    if not is_known.all():  # A network may have outputs that no row of y stands for.
        predictions = np.where(is_known, predictions.astype(object), None)  # type: ignore[call-overload]
    assumed = Assumption.TRIGGER_WITHIN_REACH, Assumption.POISON_SIXTH, Assumption.OUTLIERS_WITHSTOOD
    return Filtering(
        keep=keep, error=float(np.mean(~keep)), predictions=predictions, assumptions=assumed, **shared
    )


def _cross_predicted(sample: Sample, learner: Learner, generator: np.random.Generator) -> NDArray[np.int32]:
    """Each row's label by the model of the half that it is not in."""
    groups = np.arange(len(sample)) if sample.groups is None else sample.groups
    if (n_groups := int(groups.max()) + 1) < 2:
        raise ValueError(
            f"X must have at least 2 {'rows' if len(sample) < 2 else 'groups'}, one for each half"
        )
    is_left = (generator.permutation(n_groups) < n_groups // 2)[groups]
    predicted = np.empty(len(sample), np.int32)
    for half in (is_left, ~is_left):
        fitted = Fitted.on(learner, sample, np.flatnonzero(half))
        predicted[~half] = fitted.predicted(sample.table, sample.labels, np.flatnonzero(~half))
    return predicted


def _free_of_conflicts(sample: Sample, execution: Execution) -> NDArray[np.bool_]:
    geometry, codes = geometry_of(sample), sample.labels.codes
    rivals = nearest_rows(geometry.rows, codes, geometry.rows, codes, geometry.metric, execution)
    return rivals.distances[:, 0] > geometry.metric.doubled(sample.threat.radius)
