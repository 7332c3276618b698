"""Running a learner, which may be anyone's, and checking what it returns."""

from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_fraction, as_norm, as_radius
from certify._core.labels import Labels, as_labels
from certify._core.rows import as_rows, row_shape
from certify._core.wording import NORM_NAMES
from certify._inputs import Learner, RobustLoss
from certify_kernels import Norm

_PROTOCOL = ("radius", "norm", "fit", "predict", "robust_loss")


@dataclass(frozen=True, eq=False)
class Examples:
    """Checked rows and labels, which a learner gets in the caller's shape and with the caller's labels."""

    rows: NDArray[Any]
    labels: Labels
    _shaped: Any

    @classmethod
    def of(cls, X: Any, y: Any) -> "Examples":
        rows = as_rows(X)
        shaped = X if hasattr(X, "columns") else rows.reshape(len(rows), *(row_shape(X) or (1,)))
        return cls(rows, as_labels(y, len(rows)), shaped)

    def like(self, rows: NDArray[Any]) -> Any:
        """Other rows in the same shape, or with the same column names."""
        if hasattr(self._shaped, "iloc"):
            return type(self._shaped)(rows, columns=self._shaped.columns)
        return rows.reshape(len(rows), *self._shaped.shape[1:])

    def take(self, chosen: NDArray[Any] | slice = slice(None)) -> tuple[Any, NDArray[Any]]:
        X = self._shaped.iloc[chosen] if hasattr(self._shaped, "iloc") else self.like(self.rows[chosen])
        classes = self.labels.classes
        if classes.dtype.kind == "f" and np.any(classes != classes.round()):
            classes = classes.astype(object)  # Or scikit-learn would take them for a regression's targets.
        return X, classes[self.labels.codes[chosen]]


@dataclass(frozen=True, eq=False)
class Measurement:
    value: float
    is_proved: bool
    """Whether the true loss is at most `value`."""
    failed: NDArray[np.bool_] | None
    assumptions: tuple[str, ...]


def ball_of(learner: Learner) -> tuple[float, Norm]:
    """Also checks that this is a learner."""
    if isinstance(learner, type):
        raise TypeError(f"learner must be an instance, such as {learner.__name__}(radius), not the class")
    if missing := [name for name in _PROTOCOL if not hasattr(learner, name)]:
        raise TypeError(
            f"learner must have {', '.join(_PROTOCOL)}, but {type(learner).__name__} lacks "
            f"{', '.join(missing)}; RobustLinearClassifier is one that has them"
        )
    return as_radius(learner.radius, "learner.radius"), as_norm(learner.norm)


def require_ball(found: tuple[float, Norm], expected: tuple[float, Norm], name: str) -> None:
    if found != expected:
        theirs, ours = (f"{NORM_NAMES[norm]} radius {radius!r}" for radius, norm in (found, expected))
        raise ValueError(f"{name} has {theirs}, but the question is about {ours}: radius and norm must agree")


def fitted_copy(learner: Learner, X: Any, y: Any) -> Learner:
    from sklearn.base import clone

    model: Learner = clone(learner, safe=False)
    model.fit(X, y)
    return model


def measure(model: Learner, X: Any, y: Any) -> Measurement:
    loss: object = model.robust_loss(X, y)
    if isinstance(loss, RobustLoss):
        require_ball((loss.radius, loss.norm), ball_of(model), "the learner's robust_loss")
        if len(loss.failed) != len(y):
            raise ValueError(f"the learner's robust_loss judged {len(loss.failed):,} rows of {len(y):,}")
        return Measurement(loss.value, loss.bound != "lower", loss.failed, loss.assumptions)
    if not isinstance(loss, SupportsFloat):
        raise TypeError(f"the learner's robust_loss must return a RobustLoss or a number, not {loss!r}")
    # A bare number does not say which way it may be wrong, so it proves nothing.
    value = as_fraction(float(loss), "the learner's robust_loss", zero=True, one=True)
    return Measurement(value, False, None, ())
