"""Algorithm A.1: accept a training set with its robust model, or reject it."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from certify._bounds import ConflictBound, bound_of
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.assumptions import Assumption
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.statistics import upper_limit
from certify._data import Sample, as_seed, geometry_of, split_of
from certify._learners import Learner
from certify._threat import Threat
from certify_kernels import Execution

from .any_learner import Fitted, Measurement, agreed_threat
from .held_out import as_tested_sample, beats_constant, held_out_loss
from .triggers import triggers_in
from .verdict import Screening


@takes_settings
def screen(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    max_loss: float,
    learner: Learner | None = None,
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
    learner : Learner, optional
        Without one the verdict is never "accept".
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
    threat, execution = agreed_threat(learner, radius, norm), as_execution(**settings)
    max_loss, delta = as_fraction(max_loss, "max_loss", zero=True), as_fraction(delta, "delta")
    if learner is None and X_test is not None:
        raise ValueError("X_test measures a fitted model, so it needs a learner")
    sample = as_tested_sample(X, y, threat, groups, X_test, y_test_clean)
    return screened(sample, learner, max_loss, delta, as_seed(rng), execution)


def screened(
    sample: Sample, learner: Learner | None, max_loss: float, delta: float, seed: int, execution: Execution
) -> Screening:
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


def _judged_by_model(result: Screening, sample: Sample, learner: Learner, seed: int) -> Screening:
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
    )
    carries_over = False
    if is_tested:
        unseen, constant = (
            held_out_loss(fitted, split, delta),
            np.bincount(sample.labels.codes[training]).argmax(),
        )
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
    """Every model loses a row of each conflicting pair, also where its own attack broke neither."""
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
