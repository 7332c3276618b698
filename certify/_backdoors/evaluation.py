"""Fitting a learner, which may be anyone's, and measuring it on its training rows and on held-out rows.

Whatever the learner returns is checked here, so that screening and filtering can rely on it.
"""

import inspect
import math
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, as_fraction
from certify._core.arrays import Codes, Indices, Mask
from certify._core.labels import Labels
from certify._core.results import Result
from certify._core.statistics import lower_limit, upper_limit
from certify._core.wording import Evidence, confidence, counted, percent_up, radius_down
from certify._data import Dataset, Sample, Split, Table, as_sample, model_input
from certify._learners import Learner, RobustLoss, threat_of_learner
from certify._threat import Threat, UnderThreat, as_threat, norm_named, within

from .choice import AutoLearner

LearnerLike = Learner | Literal["auto"]

_PROTOCOL = ("radius", "norm", "fit", "predict", "robust_loss")

_CHANCE_OF_FALSE_SKILL = 0.005


def as_learner(
    learner: Any, given: Any, norm: NormLike = DEFAULT_NORM, name: str = "radius", n_jobs: int | None = None
) -> tuple[Any, Threat]:
    """Check a learner, which may be "auto" or None, and return it with the threat."""
    if not isinstance(learner, str):
        return learner, agreed_threat(learner, given, norm, name)
    if learner != "auto":
        raise ValueError(f'learner must be "auto" or a Learner, not {learner!r}')
    threat = as_threat(given, norm, name)
    return AutoLearner(threat, n_jobs), threat


def agreed_threat(learner: Any, given: Any, norm: NormLike = DEFAULT_NORM, name: str = "radius") -> Threat:
    """Return the learner's own threat. A call may repeat it, and may add bounds or ignored columns."""
    if learner is None:
        return as_threat(given, norm, name)
    if isinstance(learner, type):
        raise TypeError(f"learner must be an instance, such as {learner.__name__}(radius), not the class")
    has_threat = isinstance(getattr(learner, "radius", None), Threat)
    needed = [member for member in _PROTOCOL if not (has_threat and member == "norm")]
    if missing := [member for member in needed if not hasattr(learner, member)]:
        raise TypeError(
            f"learner must have {', '.join(needed)}, but {type(learner).__name__} lacks "
            f"{', '.join(missing)}; RobustLinearClassifier is one that has them"
        )
    own = threat_of_learner(learner)
    if not isinstance(given, Threat):
        ball = as_threat(own.radius if given is None else given, own.norm if norm is DEFAULT_NORM else norm)
        given = replace(own, radius=ball.radius, norm=ball.norm)
    asked = as_threat(given, norm, ignore=own.ignore, bounds=own.bounds)
    _require_ball(own, asked, "learner")
    # The call may add ignored columns and bounds. Every other part must be the same.
    expected = replace(asked, ignore=own.ignore, bounds=own.bounds)
    if differing := [f.name for f in fields(Threat) if getattr(own, f.name) != getattr(expected, f.name)]:
        part = differing[0]
        raise ValueError(
            f"learner has {part}={getattr(own, part)!r}, but the question has {getattr(asked, part)!r}; "
            "give the learner the Threat as its radius"
        )
    return asked


@dataclass(frozen=True, eq=False)
class Measurement:
    """A learner's robust loss on some rows. `failed` is None if the learner gave a bare number."""

    value: float
    is_proved: bool
    """Whether the true loss is at most `value`."""
    failed: Mask | None
    assumptions: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Fitted:
    """A copy of a learner, and the sample on some of whose rows it was fitted."""

    model: Any
    sample: Sample

    @classmethod
    def on(cls, learner: Learner | AutoLearner, sample: Sample, rows: Indices) -> "Fitted":
        from sklearn.base import clone

        def failures(candidate: Learner, fitted: Indices, judged: Indices) -> Any:
            return cls.on(candidate, sample, fitted).loss(sample.table, sample.labels, judged).failed

        if isinstance(learner, AutoLearner):
            learner = learner.chosen(sample, rows, failures)
        fitted, threat = cls(clone(learner, safe=False), sample), sample.threat
        if isinstance(learner.radius, Threat):
            # Labels, ids and groups are gone from what it gets, so positions would no longer fit.
            spelt = replace(threat, ignore=()) if sample.table.names else threat
            if spelt != learner.radius and not (learner.radius._is_ball and not spelt.ignore):
                fitted.model.radius = spelt
        fitted.model.fit(fitted._inputs(sample.table, rows), _targets(sample.labels, rows))
        return fitted

    def predicted(self, table: Table, labels: Labels, rows: Indices) -> Codes:
        from certify._models import Predictor  # Screening without a learner needs none of that package.

        # A learner that is itself a torch module must be asked through its own predict.
        model = self.model.predict if callable(self.model) else self.model
        predictor = Predictor(model, table, labels, name="the learner's prediction")
        return predictor.predict_inputs(self._inputs(table, rows), len(rows))

    def loss(self, table: Table, labels: Labels, rows: Indices, max_loss: float | None = None) -> Measurement:
        """Ask for the robust loss. A learner that takes `max_loss` may stop at a proof that reaches it."""
        measure = self.model.robust_loss
        goal = {"max_loss": max_loss} if "max_loss" in inspect.signature(measure).parameters else {}
        loss: object = measure(self._inputs(table, rows), _targets(labels, rows), **goal)
        if isinstance(loss, RobustLoss):
            _require_ball(loss.threat, self.sample.threat, "the learner's robust_loss")
            if len(loss.failed) != len(rows):
                raise ValueError(
                    f"the learner's robust_loss judged {len(loss.failed):,} rows of {len(rows):,}"
                )
            return Measurement(loss.value, loss.bound != "lower", loss.failed, loss.assumptions)
        if not isinstance(loss, SupportsFloat):
            raise TypeError(f"the learner's robust_loss must return a RobustLoss or a number, not {loss!r}")
        # A bare number does not say which way it may be wrong, so it proves nothing.
        value = as_fraction(float(loss), "the learner's robust_loss", zero=True, one=True)
        return Measurement(value, False, None, ())

    def _inputs(self, table: Table, rows: Indices) -> Any:
        """Put rows in the form of X, whichever form the test rows came in."""
        trained, threat = self.sample.table, threat_of_learner(self.model)
        if trained.names is None and threat.ignore:
            return table.original(rows)
        if trained.frame is not None and table.frame is not None:
            return model_input(None, table, rows)
        if trained.frame is None and (trained.names is None or not _names_columns(threat)):
            return np.array(table.values[rows]).reshape(len(rows), *(trained.shape or (1,)))
        import pandas

        return pandas.DataFrame(table.values[rows], columns=[column.name for column in trained.columns])


def _names_columns(threat: Threat) -> bool:
    return not threat._is_ball or hasattr(threat.bounds, "items")


def _targets(labels: Labels, rows: Indices) -> NDArray[Any]:
    classes = labels.classes
    if classes.dtype.kind == "f" and np.any(classes != classes.round()):
        classes = classes.astype(object)  # Or scikit-learn would take them for a regression's targets.
    return classes[labels.codes[rows]]


def _require_ball(found: Threat, expected: Threat, name: str) -> None:
    theirs, ours = (
        f"{norm_named(threat._norm).word} radius {threat.radius!r}" for threat in (found, expected)
    )
    if theirs != ours:
        raise ValueError(f"{name} has {theirs}, but the question is about {ours}: radius and norm must agree")


@dataclass(frozen=True, repr=False, kw_only=True)
class HeldOutLoss(UnderThreat, Result):
    """A model's robust loss on rows that it never saw, and what follows for their distribution.

    Attributes
    ----------
    estimate : float
        The loss on those `n_rows` rows. With groups, there is one of each.
    upper_bound : float
        Its Clopper-Pearson limit, which fails with probability at most `delta`.
    held_out : bool
        Whether they are rows of X, with any noise and poison that X has, and not clean test rows.
    evidence : {"statistical", "empirical"}
        "empirical" if an attack measured the loss, since a stronger one may find more.
    """

    _shown = ("upper_bound", "estimate", "n_rows", "delta", "evidence")

    estimate: float
    upper_bound: float
    n_rows: int
    delta: float
    threat: Threat
    held_out: bool
    evidence: Evidence
    assumptions: tuple[str, ...]

    def _lines(self) -> list[str]:
        caveat = "" if self.evidence == "statistical" else ": a stronger attack may find more"
        inputs, rows = (
            ("new rows like these", "held-out row") if self.held_out else ("clean inputs", "test row")
        )
        return [
            f"With {confidence(self.delta)} confidence, the model's robust loss on {inputs} "
            f"{within(self.threat, radius_down)} is at most {percent_up(self.upper_bound)}, from "
            f"{counted(self.n_rows, rows)} ({self.evidence}{caveat})."
        ]


def as_tested_sample(
    X: Any, y: Any, threat: Threat, groups: Any, X_test: Any = None, y_test_clean: Any = None
) -> Sample:
    """Validate the data. Test rows are of use only with their labels, so a Dataset's others are left out."""
    if X_test is not None and y_test_clean is None:
        raise ValueError("X_test and y_test_clean must be given together")
    if isinstance(X, Dataset) and X.y_test_clean is None and y_test_clean is None:
        X = replace(X, X_test=None, groups_test=None)
    return as_sample(X, y, threat, X_test=X_test, y_test_clean=y_test_clean, groups=groups)


def held_out_loss(fitted: Fitted, split: Split, delta: float) -> HeldOutLoss:
    sample, n_rows = fitted.sample, len(split.probes)
    loss = fitted.loss(*_unseen(sample), split.probes)
    return HeldOutLoss(
        estimate=loss.value,
        upper_bound=upper_limit(math.ceil(round(loss.value * n_rows, 4)), n_rows, delta),
        n_rows=n_rows,
        delta=delta,
        threat=sample.threat,
        held_out=split.held_out,
        evidence="statistical" if loss.is_proved else "empirical",
        assumptions=split.assumptions(),
    )


def beats_constant(fitted: Fitted, split: Split, constant: int) -> bool:
    """Run a sign test on the held-out rows that only one of the model and a constant answer gets right."""
    table, labels = _unseen(fitted.sample)
    truth = labels.codes[split.probes]
    is_right, is_constant = fitted.predicted(table, labels, split.probes) == truth, truth == constant
    n_won, n_differ = int(np.sum(is_right & ~is_constant)), int(np.sum(is_right != is_constant))
    return lower_limit(n_won, n_differ, _CHANCE_OF_FALSE_SKILL) > 0.5


def _unseen(sample: Sample) -> tuple[Table, Labels]:
    if sample.test is None or sample.test_labels is None:
        return sample.table, sample.labels
    return sample.test, sample.test_labels
