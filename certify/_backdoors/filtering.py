"""A filter made from the search for triggers and a learner that withstands outliers (Algorithm A.3)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_fraction, as_generator
from certify._core.assumptions import Assumption
from certify._core.by_label import hardest_hit, plot_by_label, shares_by_label
from certify._core.labels import Labels
from certify._core.results import Result
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import nearest_rows
from certify._core.wording import Evidence, counted
from certify._data import Sample, as_seed, geometry_of
from certify._learners import Learner
from certify._threat import Threat, UnderThreat, threat_lines
from certify_kernels import Execution

from .any_learner import agreed_threat
from .halves import kept_by_halves
from .held_out import as_tested_sample
from .screening import screened
from .triggers import TriggerSearch, triggers_in
from .verdict import Screening

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_EXPLAINED = 1 / 6 + 1 / 10
"""The poison and the clean error that the theorem allows. A larger error belies its assumptions."""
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
    trigger_search : TriggerSearch
        What `find_triggers` gives. Its flagged rows are always dropped.
    error : float or None
        The share of the rows that the other half's model gets wrong at first; None if no halves were fitted.
    predictions : array or None
        For each row, the label that the other half's model gives it.
    screening : Screening or None
        Given `max_loss`, the verdict that came first, with its losses and threshold.
    """

    _shown = ("error", "radius", "norm", "evidence")

    trigger_search: TriggerSearch
    error: float | None = None
    predictions: NDArray[Any] | None = None
    screening: Screening | None = None

    def _lines(self) -> list[str]:
        rows, screening = counted(len(self.keep), "row"), self.screening._lines() if self.screening else []
        if self.error is None and screening:
            return [f"Kept all {rows} unfiltered.", *screening]
        emptied = self._labels.classes[shares_by_label(self._labels, ~self.keep) == 1].tolist()
        triggers, n_flagged = self.trigger_search.triggers, int(self.trigger_search.flagged.sum())
        n_further = len(self.dropped) - n_flagged
        if self.error is None:
            further = (
                f"{n_further:,} {'further ' * bool(triggers)}rows conflict with a row of another label. That "
                "removes every poisoned row whose original is in the set, and the original with it. Poison "
                "with no such row nearby remains."
            )
        else:
            further = (
                f"A model fitted on the other half gets {self.error:.1%} of the rows wrong. Its errors are "
                "dropped only in a label that has far too many, and where they look like rows of other "
                f"labels: that took {counted(n_further, 'further row' if triggers else 'row')}."
            )
        return [
            f"Dropped {len(self.dropped):,} of {rows} ({np.mean(~self.keep):.1%}), of which {n_flagged:,} "
            "hold a trigger that a search found (empirical: poison may remain, and clean rows may be lost).",
            *map(str, triggers),
            further,
            hardest_hit(self._labels, ~self.keep, "Dropped"),
            f"No row is left of {counted(len(emptied), 'label')}, such as {emptied[0]!r}." if emptied else "",
            "Its error is more than the assumptions allow: the learner may not suit these rows or radius."
            * ((self.error or 0) > MOST_EXPLAINED),
            "A little poison can be enough for ordinary training, so train robustly on what is left.",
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
    """Find the rows to drop from a set that may hold a backdoor.

    The rows that `find_triggers` flags are dropped. Then comes Algorithm A.3 of Manoj and Blum: a copy of the
    learner is fitted on each random half, and judges the other. Its errors are dropped where they look like
    poison, and this is repeated until none do. With no learner, every row in a conflict is dropped instead.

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
        A set with a found trigger is never accepted.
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
    if max_loss is None:
        search = triggers_in(sample, np.random.default_rng(as_seed(rng)), execution)
    elif learner is None:
        raise ValueError("max_loss needs a learner, since only a fitted model can accept a set")
    else:
        max_loss = as_fraction(max_loss, "max_loss", zero=True)
        screening = screened(sample, learner, max_loss, _SCREENING_DELTA, as_seed(rng), execution)
        shared["screening"], search = screening, screening.trigger_search
    keep, shared["trigger_search"] = ~search.flagged, search
    if max_loss is not None and screening.verdict == "accept":
        return Filtering(keep=keep, assumptions=screening.assumptions, **shared)
    if learner is None:
        keep &= _free_of_conflicts(sample, execution)
        return Filtering(
            keep=keep, assumptions=(Assumption.TRIGGER_WITHIN_REACH, *search.assumptions), **shared
        )

    (keep, predicted), classes = kept_by_halves(sample, learner, keep, generator), sample.labels.classes
    is_known = predicted < len(classes)
    predictions = classes[np.where(is_known, predicted, 0)]
    if not is_known.all():  # A network may have outputs that no row of y stands for.
        predictions = np.where(is_known, predictions.astype(object), None)  # type: ignore[call-overload]
    assumed = Assumption.TRIGGER_WITHIN_REACH, Assumption.POISON_SIXTH, Assumption.OUTLIERS_WITHSTOOD
    error = float(np.mean(predicted != sample.labels.codes))
    return Filtering(
        keep=keep, error=error, predictions=predictions, assumptions=(*assumed, *search.assumptions), **shared
    )


def _free_of_conflicts(sample: Sample, execution: Execution) -> NDArray[np.bool_]:
    geometry, codes = geometry_of(sample), sample.labels.codes
    rivals = nearest_rows(geometry.rows, codes, geometry.rows, codes, geometry.metric, execution)
    return rivals.distances[:, 0] > geometry.metric.doubled(sample.threat.radius)
