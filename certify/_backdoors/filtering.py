"""Filtering a training set, after Manoj and Blum.

`filter_backdoors` makes a filter from the search for triggers and a robust learner (Algorithm A.3).
`fit_filtered` makes a robust model from any filter (Algorithm A.2).

The paper's filter drops every row that the other half's model gets wrong. Here a label's errors go only if
they are far more common than the other labels', and their mean lies near those labels' rows. Honest errors
lie near the boundary.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray
from scipy import special

from certify._core.arguments import Seed, as_fraction, as_generator
from certify._core.arrays import Codes, Mask
from certify._core.assumptions import Assumption
from certify._core.by_label import hardest_hit, plot_by_label, shares_by_label
from certify._core.labels import Labels
from certify._core.results import Result
from certify._core.rows import to_numpy
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import nearest_rows
from certify._core.wording import Evidence, counted, percent_up, radius_down
from certify._data import Sample, Table, as_seed, geometry_of, split_of
from certify._learners import Learner
from certify._threat import Threat, UnderThreat, threat_lines, within
from certify_kernels import Execution

from .choice import AutoLearner
from .evaluation import Fitted, HeldOutLoss, LearnerLike, as_learner, as_tested_sample, held_out_loss
from .screening import Screening, screened
from .triggers import NumericScaler, TriggerSearch, triggers_in

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_EXPLAINED = 1 / 6 + 1 / 10
"""The poison and the clean error that the theorem allows. A larger error belies its assumptions."""
_SCREENING_DELTA = 0.05

_MOST_PASSES = 6
_TIMES_THE_USUAL, _CHANCE = 3, 0.001
_FURTHEST_POSITION = 0.2
_MOST_ROWS, _MOST_VALUES = 2000, 2**22


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _KeptRows(UnderThreat, Result):
    """What the results of both calls share."""

    keep: Mask
    threat: Threat
    assumptions: tuple[str, ...]
    evidence: Evidence = "empirical"
    _labels: Labels

    @property
    def dropped(self) -> NDArray[np.intp]:
        return np.flatnonzero(~self.keep)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Show the share of each label's rows that was dropped."""
        return plot_by_label(ax, self._labels, ~self.keep, "that were dropped")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Filtering(_KeptRows):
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
            noun = "further rows" if triggers else "rows"
            further = (
                f"{n_further:,} {noun} conflict with a row of another label. That "
                "removes every poisoned row whose original is in the set, and the original with it. Poison "
                "with no such row nearby remains."
            )
        else:
            further = (
                f"A model fitted on the other half gets {self.error:.1%} of the rows wrong. Its errors are "
                "dropped only in a label that has far too many, and where they look like rows of other "
                f"labels: that took {counted(n_further, 'further row' if triggers else 'row')}."
            )
        warning = ""
        if self.error is not None and self.error > _MOST_EXPLAINED:
            warning = (
                "Its error is more than the assumptions allow: the learner may not suit these rows or radius."
            )
        return [
            f"Dropped {len(self.dropped):,} of {rows} ({np.mean(~self.keep):.1%}), of which {n_flagged:,} "
            "hold a trigger that a search found (empirical: poison may remain, and clean rows may be lost).",
            *map(str, triggers),
            further,
            hardest_hit(self._labels, ~self.keep, "Dropped"),
            f"No row is left of {counted(len(emptied), 'label')}, such as {emptied[0]!r}." if emptied else "",
            warning,
            "A little poison can be enough for ordinary training, so train robustly on what is left.",
            *screening[:1],
            *threat_lines(self.threat),
        ]


@takes_settings
def filter_backdoors(
    X: Any,
    y: Any = None,
    *,
    learner: LearnerLike | None = None,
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
    learner : Learner or "auto", optional
        Its threat should reach the largest trigger to guard against. "auto" is as in `screen`, for each half.
    threat : Threat or float, optional
        Needed only with "auto", or without a learner.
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
    execution = as_execution(**settings)
    checked, threat = as_learner(learner, threat, name="threat", n_jobs=execution.n_threads)
    sample, generator = as_tested_sample(X, y, threat, groups), as_generator(rng)
    shared: dict[str, Any] = {"threat": sample.threat, "_labels": sample.labels}
    if max_loss is None:
        search = triggers_in(sample, np.random.default_rng(as_seed(rng)), execution)
    elif learner is None:
        raise ValueError("max_loss needs a learner, since only a fitted model can accept a set")
    else:
        max_loss = as_fraction(max_loss, "max_loss", zero=True)
        screening = screened(sample, checked, max_loss, _SCREENING_DELTA, as_seed(rng), execution)
        shared["screening"], search = screening, screening.trigger_search
    keep, shared["trigger_search"] = ~search.flagged, search
    if max_loss is not None and screening.verdict == "accept":
        return Filtering(keep=keep, assumptions=screening.assumptions, **shared)
    if learner is None:
        keep &= _free_of_conflicts(sample, execution)
        return Filtering(
            keep=keep, assumptions=(Assumption.TRIGGER_WITHIN_REACH, *search.assumptions), **shared
        )

    keep, predicted = _kept_by_cross_prediction(sample, checked, keep, generator)
    classes = sample.labels.classes
    is_known = predicted < len(classes)
    predictions = classes[np.where(is_known, predicted, 0)]
    if not is_known.all():  # A network may have outputs that no row of y stands for.
        predictions = np.where(is_known, predictions.astype(object), None)  # type: ignore[call-overload]
    assumed = Assumption.TRIGGER_WITHIN_REACH, Assumption.POISON_SIXTH, Assumption.OUTLIERS_WITHSTOOD
    error = float(np.mean(predicted != sample.labels.codes))
    return Filtering(
        keep=keep, error=error, predictions=predictions, assumptions=(*assumed, *search.assumptions), **shared
    )


def _free_of_conflicts(sample: Sample, execution: Execution) -> Mask:
    geometry, codes = geometry_of(sample), sample.labels.codes
    rivals = nearest_rows(geometry.rows, codes, geometry.rows, codes, geometry.metric, execution)
    return rivals.distances[:, 0] > geometry.ball.meeting_distance


def _kept_by_cross_prediction(
    sample: Sample, learner: Learner | AutoLearner, keep: Mask, generator: np.random.Generator
) -> tuple[Mask, Codes]:
    """Repeat Algorithm A.3 until a pass drops nothing. Return the kept rows and the first pass's labels.

    A model also gets honest rows wrong, near its boundaries. Poison differs: it gives its target label far
    more errors than the others have, and they are ordinary rows of other labels. Only such errors are
    dropped.
    """
    codes, keep, targets = sample.labels.codes, keep.copy(), set[int]()
    first = predicted = cross_predicted(sample, learner, keep, generator)
    for n_left in reversed(range(_MOST_PASSES)):
        is_wrong = keep & (predicted != codes)
        targets = {
            code
            for code in sorted(targets | _failing_labels(codes[keep], is_wrong[keep]))
            if _position(
                sample.table,
                is_wrong & (codes == code),
                keep & ~is_wrong & (codes == code),
                keep & (codes != code),
                generator,
            )
            < _FURTHEST_POSITION
        }
        keep &= ~(is_wrong & np.isin(codes, list(targets)))
        if not (targets and n_left):
            break
        predicted = cross_predicted(sample, learner, keep, generator)
    return keep, first


def _failing_labels(codes: Codes, is_wrong: Mask) -> set[int]:
    """Find the labels whose error rate is significantly, and several times, above that of the others."""
    sizes, errors = np.bincount(codes), np.bincount(codes, is_wrong).astype(np.intp)
    usual = (errors.sum() - errors) / np.maximum(sizes.sum() - sizes, 1)
    is_unlikely = special.bdtrc(errors - 1, sizes, usual) < _CHANCE
    return set(np.flatnonzero(is_unlikely & (errors > _TIMES_THE_USUAL * usual * sizes)).tolist())


def _position(
    table: Table, suspects: Mask, honest: Mask, others: Mask, generator: np.random.Generator
) -> float:
    """Place the suspects' mean on the line from that of `others` (0) to that of `honest` (1).

    Only the numeric columns count. The result is NaN if they do not tell the two ends apart.
    """
    numeric = np.flatnonzero([not column.categories for column in table.columns])
    if not (len(numeric) and suspects.any() and honest.any() and others.any()):
        return np.nan
    most = max(30, min(_MOST_ROWS, _MOST_VALUES // table.n_columns))
    parts = [
        np.asarray(table.values[np.sort(generator.permutation(np.flatnonzero(rows))[:most])])
        for rows in (suspects, honest, others)
    ]
    scaler = NumericScaler(np.concatenate(parts), numeric, generator)
    mean, end, start = (scaler(part).mean(axis=0) for part in parts)
    axis = end - start
    return float((mean - start) @ axis / (axis @ axis)) if axis.any() else np.nan


def cross_predicted(
    sample: Sample, learner: Learner | AutoLearner, keep: Mask, generator: np.random.Generator
) -> Codes:
    """Predict each row by a model of the kept rows in the random half that it is not in."""
    groups = np.arange(len(sample)) if sample.groups is None else sample.groups
    if (n_groups := int(groups.max()) + 1) < 2:
        raise ValueError(
            f"X must have at least 2 {'rows' if len(sample) < 2 else 'groups'}, one for each half"
        )
    is_left = (generator.permutation(n_groups) < n_groups // 2)[groups]
    predicted = sample.labels.codes.copy()
    for half in (is_left, ~is_left):
        if np.any(half & keep):
            fitted = Fitted.on(learner, sample, np.flatnonzero(half & keep))
            predicted[~half] = fitted.predicted(sample.table, sample.labels, np.flatnonzero(~half))
    return predicted


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FilteredFit(_KeptRows):
    """A model fitted on the rows that a filter kept. That it resists the backdoor is empirical.

    Attributes
    ----------
    model : Learner
    keep : array of bool
    dropped : array of int
        The indices of the other rows.
    loss : float
        The model's robust loss on the kept rows.
    held_out : HeldOutLoss or None
        Given test rows, its loss on those.
    """

    _shown = ("loss", "radius", "norm", "evidence")

    model: Any
    loss: float
    held_out: HeldOutLoss | None

    def _lines(self) -> list[str]:
        return [
            f"Fitted on {self.keep.sum():,} of {counted(len(self.keep), 'row')}, the model has robust loss "
            f"{percent_up(self.loss)} {within(self.threat, radius_down)} on those (empirical: the filter "
            "chose the rows, so the loss on new ones may be higher).",
            hardest_hit(self._labels, ~self.keep, "Dropped"),
            self.held_out.sentence if self.held_out else "",
            *threat_lines(self.threat),
        ]


def fit_filtered(
    X: Any,
    y: Any = None,
    *,
    filter: Callable[[Any, Any], Any],
    learner: LearnerLike = "auto",
    threat: float | Threat | None = None,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    delta: float = 0.05,
    rng: Seed = 0,
) -> FilteredFit:
    """Filter a training set, then train robustly on what is left: Algorithm A.2 of Manoj and Blum.

    Parameters
    ----------
    X, y
        As for `conflict_bound`.
    filter : callable
        Called with X and y as given. It returns a boolean mask of the rows to keep, or a result with `keep`.
    learner : Learner or "auto"
        A copy of it is fitted. "auto" is as in `screen`, and chooses among the kept rows.
    threat : Threat or float, optional
        Needed only with "auto".
    X_test, y_test_clean, groups, delta, rng
        As for `screen`, except that no row of X is held out.

    Returns
    -------
    FilteredFit

    Examples
    --------
    >>> from certify import RobustLinearClassifier, fit_filtered
    >>> X, y = [[0.0], [1.0], [4.0], [5.0], [0.3]], [0, 0, 1, 1, 1]
    >>> trusted = [True, True, True, True, False]
    >>> fit_filtered(X, y, filter=lambda X, y: trusted, learner=RobustLinearClassifier(0.5)).loss
    0.0
    """
    if learner is None or not callable(filter):
        raise TypeError("filter must be a function of X and y, and learner a Learner")
    checked, threat = as_learner(learner, threat, name="threat")
    delta, seed = as_fraction(delta, "delta"), as_seed(rng)
    sample = as_tested_sample(X, y, threat, groups, X_test, y_test_clean)
    keep = _as_mask(filter(X, y), len(sample))
    fitted = Fitted.on(checked, sample, np.flatnonzero(keep))
    loss = fitted.loss(sample.table, sample.labels, np.flatnonzero(keep))
    unseen = None if sample.test is None else held_out_loss(fitted, split_of(sample, seed), delta)
    assumed = Assumption.TRIGGER_WITHIN_REACH, Assumption.POISON_THIRD, Assumption.GOOD_FILTER
    return FilteredFit(
        model=fitted.model,
        keep=keep,
        loss=loss.value,
        held_out=unseen,
        threat=sample.threat,
        assumptions=(*assumed, *loss.assumptions, *(unseen.assumptions if unseen else ())),
        _labels=sample.labels,
    )


def _as_mask(returned: Any, n_rows: int) -> Mask:
    keep = to_numpy(getattr(returned, "keep", returned)).copy()
    # Integers could as well be indices as zeros and ones.
    if keep.dtype != np.bool_ or keep.shape != (n_rows,):
        raise ValueError(
            f"filter must return one boolean for each of the {n_rows:,} rows, "
            f"not {keep.dtype} of shape {keep.shape}"
        )
    if not keep.any():
        raise ValueError("filter kept no row")
    return keep
