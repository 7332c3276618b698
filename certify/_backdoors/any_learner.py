"""Running a learner, which may be anyone's, on a sample, and checking what it returns."""

import inspect
from dataclasses import dataclass, replace
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, as_fraction
from certify._core.arrays import Codes, Indices
from certify._core.labels import Labels
from certify._core.wording import NORM_NAMES
from certify._data import Sample, Table, model_input
from certify._learners import Learner, RobustLoss, threat_of_learner
from certify._threat import Threat, as_threat

_PROTOCOL = ("radius", "norm", "fit", "predict", "robust_loss")


def agreed_threat(learner: Any, given: Any, norm: NormLike = DEFAULT_NORM, name: str = "radius") -> Threat:
    """The learner's own. A call may repeat it, and may add bounds or ignored columns."""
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
    for part in ("budgets", "free", "scale"):
        if getattr(own, part) != getattr(asked, part):
            raise ValueError(
                f"learner has {part}={getattr(own, part)!r}, but the question has {getattr(asked, part)!r}; "
                "give the learner the Threat as its radius"
            )
    return asked


@dataclass(frozen=True, eq=False)
class Measurement:
    value: float
    is_proved: bool
    """Whether the true loss is at most `value`."""
    failed: NDArray[np.bool_] | None
    assumptions: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Fitted:
    """A copy of a learner, and the sample on some of whose rows it was fitted."""

    model: Any
    sample: Sample

    @classmethod
    def on(cls, learner: Learner, sample: Sample, rows: Indices) -> "Fitted":
        from sklearn.base import clone

        fitted, threat = cls(clone(learner, safe=False), sample), sample.threat
        if isinstance(learner.radius, Threat):
            # Labels, ids and groups are gone from what it gets, so positions would no longer fit.
            spelt = replace(threat, ignore=()) if sample.table.names else threat
            if spelt != learner.radius and not (learner.radius._is_ball and not spelt.ignore):
                fitted.model.radius = spelt
        fitted.model.fit(fitted._inputs(sample.table, rows), _targets(sample.labels, rows))
        return fitted

    def predicted(self, table: Table, labels: Labels, rows: Indices) -> Codes:
        answers = self.model.predict(self._inputs(table, rows))
        return labels.codes_of(answers, len(rows), "the learner's prediction")

    def loss(self, table: Table, labels: Labels, rows: Indices, max_loss: float | None = None) -> Measurement:
        """A learner that takes `max_loss` may settle for any proof that reaches it."""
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
        """In the form of X, whichever form the test rows came in."""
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
    theirs, ours = (f"{NORM_NAMES[threat._norm]} radius {threat.radius!r}" for threat in (found, expected))
    if theirs != ours:
        raise ValueError(f"{name} has {theirs}, but the question is about {ours}: radius and norm must agree")
