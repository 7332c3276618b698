"""Algorithm A.1 of Manoj and Blum: accept a training set with its robust model, or reject it."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._bounds import ConflictBound, bound_of
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.assumptions import Assumption
from certify._core.results import Result
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.statistics import upper_limit
from certify._core.wording import Evidence, counted, percent_down, percent_up
from certify._data import Sample, as_seed, geometry_of, split_of
from certify._learners import Learner
from certify._threat import Threat, UnderThreat, every_classifier, threat_lines, within
from certify_kernels import Execution

from .choice import AutoLearner
from .evaluation import (
    Fitted,
    HeldOutLoss,
    LearnerLike,
    Measurement,
    as_learner,
    as_tested_sample,
    beats_constant,
    held_out_loss,
)
from .plots import Bars, plot_against_limit
from .triggers import TO_TOLERANCE, TriggerSearch, triggers_in

if TYPE_CHECKING:
    from matplotlib.axes import Axes


Verdict = Literal["accept", "reject", "inconclusive"]

_LEAST_GAP, _MOST_GAP = 0.05, 0.1
_CAUSES = "Poison, label noise and too large a radius can each cause that."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Screening(UnderThreat, Result):
    """The verdict on a training set.

    Attributes
    ----------
    verdict : {"accept", "reject", "inconclusive"}
    evidence : {"proved", "empirical"} or None
        For the loss on the given rows; `held_out` has its own. None if the verdict is "inconclusive".
    model : Learner or None
        The fitted copy of the learner, if the verdict is "accept". It never saw the held-out rows.
    max_loss : float
    loss : float or None
        The fitted model's robust loss on all rows of X, if a model was fitted. A matched pair of which
        the learner's attack broke neither row adds one row to it.
    rows : array of int
        The rows concerned: those that count against the fitted model, and both of each such pair. With no
        model, all that are in matched pairs. A found trigger adds its rows, and they alone are listed if it
        alone rejects the set.
    conflicts : ConflictBound
        The bound for every classifier. Its `save` writes the proof of a proved rejection.
    trigger_search : TriggerSearch
        What `find_triggers` gives. If it finds any, the verdict is "reject".
    held_out : HeldOutLoss or None
        The fitted model's loss on the test rows or, with none, on a held-out fifth of X. None if those
        would be too few to show that the loss carries over.
    """

    _shown = ("verdict", "evidence", "max_loss", "loss", "radius", "norm")

    verdict: Verdict = "inconclusive"
    evidence: Evidence | None = None
    max_loss: float
    loss: float | None = None
    threat: Threat
    rows: NDArray[np.integer]
    conflicts: ConflictBound
    trigger_search: TriggerSearch
    assumptions: tuple[str, ...]
    model: Any = None
    held_out: HeldOutLoss | None = None
    _delta: float
    _is_by_search: bool = False
    _memorizes: bool = False
    _chosen: str | None = None
    _unbeaten: Any = None
    """The most common label, if the model is not shown to do better than always answering it."""

    @property
    def _max_new_loss(self) -> float:
        """The limit on new rows. It is about twice `max_loss`, since every fit does best on its own rows."""
        return self.max_loss + min(max(self.max_loss, _LEAST_GAP), _MOST_GAP, (1 - self.max_loss) / 2)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Show the losses beside `max_loss`, or the triggers if those alone reject the set."""
        if self._is_by_search:
            return self.trigger_search.plot(ax)
        from matplotlib.ticker import PercentFormatter

        bars: Bars = {"Every classifier,\nat least": (self.conflicts.lower_bound, percent_down)}
        if self.loss is not None:
            bars["Fitted model"] = self.loss, percent_up
        if self.held_out is not None:
            bars["Fitted model on new\nrows, at most"] = self.held_out.upper_bound, percent_up
        ax = plot_against_limit(ax, bars, self.max_loss, "max_loss")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.set(xlabel="Robust loss", title=self._heading())
        return ax

    def _heading(self) -> str:
        return self.verdict.capitalize() + (f" ({self.evidence})" if self.evidence else "")

    def _lines(self) -> list[str]:
        search = self.trigger_search
        found = f"{counted(len(search.triggers), 'backdoor trigger')} in {search.flagged.sum():,} of the rows"
        if self._is_by_search:
            first = f"{self._heading()}: a search for triggers of any size found {found}. Others may remain."
            if self.loss is None:
                loss = self.conflicts.lower_bound
                measured = f"Conflicts force a robust loss of {percent_down(loss)}"
            else:
                loss = self.loss
                measured = f"The fitted model has robust loss {percent_up(loss)}"
            aside = f"{measured} {self._against_limit(loss)}. That does not make the rows safe to train on."
            return [first, *map(str, search.triggers), aside, *threat_lines(self.threat)]
        finding, *details = self._without_model() if self.loss is None else self._of_model(self.loss)
        outcome = found if search.found else "none, which is no proof of a clean set"
        covered = (
            f"That covers only triggers {self._reach}; a search for triggers of any size found {outcome}."
        )
        first, further = f"{self._heading()}: {finding} {covered}", "" if search.found else TO_TOLERANCE
        chosen = f"The learner was {self._chosen}, chosen from its training rows." if self._chosen else ""
        return [first, *map(str, search.triggers), *details, chosen, *threat_lines(self.threat), further]

    @property
    def _reach(self) -> str:
        return within(self.threat).removesuffix(",")

    def _against_limit(self, loss: float) -> str:
        side = "above" if loss > self.max_loss else "not above"
        rows = counted(self.conflicts.n_rows, "row")
        return f"on these {rows} {self._reach}, {side} the limit of {100 * self.max_loss:.10g}%"

    def _without_model(self) -> list[str]:
        least = self.conflicts.lower_bound
        where = f"{percent_down(least)} {self._against_limit(least)}"
        if self.verdict == "reject":
            claim = f"{every_classifier(self.threat)} has robust loss at least {where}."
            return [claim, _CAUSES, *self.conflicts._details()]
        if len(self.conflicts._labels.classes) == 1:
            return ["all rows have the same label, so a constant answer is robust and nothing can be learnt."]
        return [
            f"conflicts force a robust loss of {where}.",
            "Poison with no row of another label nearby causes no conflict: only a learner can accept.",
            *self.conflicts._details(),
        ]

    def _of_model(self, loss: float) -> list[str]:
        claim = f"the fitted model has robust loss {percent_up(loss)} {self._against_limit(loss)}"
        unseen = self.held_out.sentence if self.held_out else ""
        unskilled = ""
        if self._unbeaten is not None:
            unskilled = (
                f"On rows that it never saw, it is not shown to beat always answering {self._unbeaten!r}. "
                "The labels may be unrelated to the rows, the radius too large, or the other labels too rare."
            )
        if self.verdict == "reject":
            least = (
                f"A better learner may reach less, but not under {percent_down(self.conflicts.lower_bound)}."
            )
            return [f"{claim}.", _CAUSES, unskilled, least, unseen]
        if self.verdict == "accept":
            return [
                f"{claim}.",
                "A stronger attack may find more." if self.evidence == "empirical" else "",
                unseen,
                "This speaks only of that model. The rows may still hold poison, and ordinary training on "
                "them may still learn a backdoor.",
            ]
        if self._memorizes:
            return [f"{claim}.", "It memorises any isolated poison, so that shows nothing.", unseen]
        if self.held_out and self.held_out.upper_bound <= self._max_new_loss:
            if unskilled:
                return [f"{claim}, but it may have learnt nothing.", unskilled, unseen]
            return [f"{claim}, though not on those it was fitted on.", unseen]
        finding = f"{claim}, and it is not shown to stay within {100 * self._max_new_loss:.6g}% on new rows."
        return [finding, unseen, unskilled, self._rows_lacking()]

    def _rows_lacking(self) -> str:
        if self.held_out and self.held_out.estimate >= self._max_new_loss:
            return "It does worse on rows that it never saw, so it may have memorised poison."
        needed = math.ceil(math.log(self._delta) / math.log1p(-self._max_new_loss))
        if self.held_out and self.held_out.n_rows >= needed:
            return "More clean test rows could settle it."
        return (
            f"That takes at least {counted(needed, 'clean test row')}, or {5 * needed:,} rows of which a "
            "fifth is held out. Rows of one group count as one."
        )


@takes_settings
def screen(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    max_loss: float,
    learner: LearnerLike | None = None,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> Screening:
    """Decide whether to train on a set that may hold a backdoor: Algorithm A.1 of Manoj and Blum.

    If the conflict bound is above `max_loss`, the set is rejected with a proof, and nothing is trained.
    Otherwise a copy of the learner is fitted. The set is accepted if that model's robust loss is at most
    `max_loss` on these rows and, with confidence, at most twice that (but 5 to 10 points more) on new ones.
    That covers only triggers within the radius, so `find_triggers` runs too, and any finding rejects the set.

    Parameters
    ----------
    X, y
        As for `conflict_bound`.
    radius : float or Threat, optional
        The largest trigger to guard against. By default the learner's, with which it must agree.
    max_loss : float
        The most robust loss to accept: the paper's 2ε, twice what clean rows should cost.
    learner : Learner or "auto", optional
        "auto" is `RobustTreeClassifier` on a table where it beats `RobustLinearClassifier` among the training
        rows, and else that one. Without a learner the verdict is never "accept".
    X_test, y_test_clean : array-like, optional
        Clean rows on which to test the model. By default a random fifth of X is held out from its training.
    groups : array-like or the name of a column, optional
        As in `risk_floor`: a group stays on one side, and counts once in the confidence limit.
    norm : {"inf", 2, 1, "cosine"}
        By default the learner's.
    delta : float
        The probability with which the limit on new rows may fail.
    rng : int or numpy.random.Generator
        Chooses the held-out rows, and those that the search compares.
    device, n_jobs, progress, memory_limit
        As for `conflict_bound`.

    Returns
    -------
    Screening

    Examples
    --------
    >>> from certify import RobustLinearClassifier, screen
    >>> X, y = [[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1]
    >>> screen(X * 50, y * 50, max_loss=0.1, learner=RobustLinearClassifier(0.5)).verdict
    'accept'
    >>> poisoned = screen([*X, [0.4]], [*y, 1], 0.5, max_loss=0.1)
    >>> poisoned.verdict, poisoned.evidence
    ('reject', 'proved')
    """
    execution = as_execution(**settings)
    checked, threat = as_learner(learner, radius, norm, n_jobs=execution.n_threads)
    max_loss, delta = as_fraction(max_loss, "max_loss", zero=True), as_fraction(delta, "delta")
    if learner is None and X_test is not None:
        raise ValueError("X_test measures a fitted model, so it needs a learner")
    sample = as_tested_sample(X, y, threat, groups, X_test, y_test_clean)
    return screened(sample, checked, max_loss, delta, as_seed(rng), execution)


def screened(
    sample: Sample,
    learner: Learner | AutoLearner | None,
    max_loss: float,
    delta: float,
    seed: int,
    execution: Execution,
) -> Screening:
    """Screen a validated sample: by its conflicts, then by a fitted model, and by the search for triggers."""
    conflicts = bound_of(sample, geometry_of(sample), execution)
    search = triggers_in(sample, np.random.default_rng(seed), execution)
    result = Screening(
        max_loss=max_loss,
        threat=sample.threat,
        rows=np.sort(conflicts.pairs, None),
        conflicts=conflicts,
        trigger_search=search,
        assumptions=(*conflicts.assumptions, Assumption.TRIGGER_WITHIN_REACH),
        _delta=delta,
    )
    # A loss is one correctly rounded division, so 3 rows of 10 tie with 0.3, and no tie rejects.
    if conflicts.lower_bound > max_loss:
        result = replace(result, verdict="reject", evidence="proved", assumptions=conflicts.assumptions)
    elif learner is not None and len(sample.labels.classes) > 1:
        result = _judged_by_model(result, sample, learner, seed)
    if not search.found:
        return result
    if result.verdict == "reject":
        return replace(result, rows=np.union1d(result.rows, np.flatnonzero(search.flagged)))
    return replace(
        result,
        verdict="reject",
        evidence="empirical",
        model=None,
        rows=np.flatnonzero(search.flagged),
        assumptions=search.assumptions,
        _is_by_search=True,
    )


def _judged_by_model(
    result: Screening, sample: Sample, learner: Learner | AutoLearner, seed: int
) -> Screening:
    """Fit the learner, and accept the set only if its low loss is shown to carry over to new rows."""
    max_loss, delta, memorizes = result.max_loss, result._delta, getattr(learner, "memorizes", False)
    split, every = split_of(sample, seed), np.arange(len(sample))
    can_accept = (
        not memorizes
        and len(split.training)
        and upper_limit(0, len(split.probes), delta) <= result._max_new_loss
    )
    is_tested = can_accept or not split.held_out
    training = split.training if is_tested else every
    fitted = Fitted.on(learner, sample, training)
    loss = fitted.loss(sample.table, sample.labels, every, max_loss)
    # A scale that the model measured on fewer rows is not quite the one under which rows conflict.
    if sample.threat.scale is None or len(training) == len(sample):
        loss = _with_conflicts(loss, result.conflicts)
    result = replace(
        result,
        loss=loss.value,
        rows=result.rows if loss.failed is None else np.flatnonzero(loss.failed),
        assumptions=(*result.assumptions, *loss.assumptions),
        _memorizes=memorizes or getattr(fitted.model, "memorizes", False),
        _chosen=type(fitted.model).__name__ if isinstance(learner, AutoLearner) else None,
    )
    carries_over = False
    if is_tested:
        unseen = held_out_loss(fitted, split, delta)
        constant = np.bincount(sample.labels.codes[training]).argmax()
        is_skilled = beats_constant(fitted, split, int(constant))
        carries_over = is_skilled and unseen.upper_bound <= result._max_new_loss
        result = replace(
            result,
            held_out=unseen,
            assumptions=(*result.assumptions, *unseen.assumptions),
            _unbeaten=None if is_skilled else sample.labels.classes.tolist()[constant],
        )
    if loss.value <= max_loss and carries_over and not result._memorizes:
        evidence: Any = "proved" if loss.is_proved else "empirical"
        return replace(result, verdict="accept", evidence=evidence, model=fitted.model)
    # A model that fails only on the rows that it never saw says nothing against the set.
    only_overfits = len(training) < len(sample) and loss.failed is not None
    only_overfits = only_overfits and np.isin(training, result.rows).mean() <= max_loss
    if loss.value > max_loss and not only_overfits:
        return replace(result, verdict="reject", evidence="empirical")
    return result


def _with_conflicts(loss: Measurement, conflicts: ConflictBound) -> Measurement:
    """Count one lost row for each conflicting pair of which the learner's attack broke neither row."""
    if loss.failed is None:
        return replace(loss, value=max(loss.value, conflicts.lower_bound))
    missed = conflicts.pairs[~loss.failed[conflicts.pairs].any(axis=1)]
    if loss.is_proved and len(missed):
        raise ValueError(
            f"the learner's robust_loss claims to prove rows {missed[0, 0]} and {missed[0, 1]} robust, but "
            'their labels differ and their balls meet; a loss that an attack found has bound="lower"'
        )
    n_lost = max(int(loss.failed.sum()) + len(missed), conflicts.n_lost)
    concerned = loss.failed.copy()
    concerned[missed] = True
    return replace(loss, value=n_lost / conflicts.n_rows, failed=concerned)
