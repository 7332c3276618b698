"""The public call."""

from functools import partial
from typing import Any, Unpack

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.saving import PathLike
from certify._core.settings import Settings, as_execution, takes_settings
from certify._data import as_seed, split_of
from certify._models import deadline_after
from certify._threat import Scale, Threat, as_threat

from .by_class import repaired_classes
from .changes import changes_to
from .encoding import sample_and_texts
from .outcomes import Trial
from .ranking import as_probabilities
from .results import Repair

_FEWEST_COMPARED = 2


@takes_settings
def repair(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    relabel: bool = True,
    drop_suspects: bool = False,
    pred_probs: Any = None,
    compare: bool = True,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    text: str | None = None,
    encoder: PathLike | None = None,
    cache: bool = True,
    time_limit: float | None = None,
    scale: Scale | None = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> Repair:
    """Drop the rows of backdoor triggers, fix or drop wrong labels, and measure what that gains.

    Labels are changed only between classes whose noise the data can tell from overlap. There, a row is
    relabelled where another label is at least 90% likely, and else dropped if its own is more likely wrong
    than right. A row that then still makes its neighbours vulnerable is dropped from a doubt of 20%. Other
    suspects, and the rows of a trigger whose evidence is not overwhelming, are kept and marked for review.
    X and y are not changed. The new labels are no independent draws, so later floors need their own `X_test`.

    Parameters
    ----------
    X, y, pred_probs, groups, text, encoder, cache
        As in `rank_labels`.
    radius : float or Threat
        What the attacker may do.
    relabel : bool
        With False, rows are only dropped.
    drop_suspects : bool
        Also drop the rows that would be kept for review. That assumes that a label which looks wrong is
        wrong, which is false of observed outcomes such as defaults or fraud.
    compare : bool
        Measure the floor and a random forest before and after. It takes most of the time.
    X_test, y_test_clean : optional
        The rows to compare on, as in `risk_floor`. Without them a fifth of X is held out, and the rest is
        repaired once more by itself, without `pred_probs`, which have seen the held-out rows.
    time_limit : float, optional
        Seconds for the search of each of the two forests.
    scale, norm, delta, rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    Repair

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((1000, 2))
    >>> truth = X[:, 0] > 0.5
    >>> fixed = certify.repair(X, certify.corrupt.uniform_noise(truth, 0.1), radius=0.05)
    >>> bool(np.mean((fixed.labels != truth)[fixed.keep]) < 0.02), fixed.after.floor < fixed.before.floor / 3
    (True, True)
    """
    threat, execution = as_threat(radius, norm, scale=scale), as_execution(**settings)
    delta, seed, _ = as_fraction(delta, "delta"), as_seed(rng), deadline_after(time_limit)
    has_norm = norm is not DEFAULT_NORM or isinstance(radius, Threat)
    others = {"X_test": X_test, "y_test_clean": y_test_clean, "groups": groups}
    sample, texts, is_unread = sample_and_texts(
        X, y, threat, execution, text=text, encoder=encoder, cache=cache, has_norm=has_norm, **others
    )
    given, held_out = as_probabilities(pred_probs, sample.labels), sample.test is None
    changes_in = partial(
        changes_to, seed=seed, execution=execution, relabel=bool(relabel), drop_suspects=bool(drop_suspects)
    )
    changes = changes_in(sample, texts, is_unread, given=given)

    before = after = trial = None
    predictions = []
    n_draws = len(sample) if sample.groups is None else sample.groups.max() + 1
    if compare and (n_draws >= _FEWEST_COMPARED or not held_out):
        trial = Trial.of(split_of(sample, seed))
        part = None if texts is None else texts.part(trial.training)
        tried = changes_in(trial.sample, part, is_unread[trial.training], given=None) if held_out else changes
        (before, predicted_before), (after, predicted_after) = (
            trial.outcome(rows, delta / 4, seed, execution, time_limit)
            for rows in (trial.sample, tried.applied_to(trial.sample))
        )
        predictions = [predicted_before, predicted_after]
    is_labelled = sample.test_labels is not None
    return Repair(
        threat=sample.threat,
        delta=delta,
        keep=changes.keep,
        labels=sample.labels.classes[changes.codes],
        relabelled=changes.codes != sample.labels.codes,
        review=changes.review,
        by_class=repaired_classes(sample.labels, changes, trial.answers if trial else None, predictions),
        scores=changes.doubts,
        triggers=changes.triggers,
        before=before,
        after=after,
        n_test=len(trial.sample.test or ()) if trial else 0,
        _given=sample.labels,
        _rivals=changes.rivals,
        _ids=sample.ids,
        _tested="held out" if held_out else "labelled" if is_labelled else "unlabelled",
        _sampling=split_of(sample, seed).assumptions(),
    )
