"""An upper confidence limit on a fitted model's robust loss, from clean rows that it never saw."""

import math
from dataclasses import dataclass, field
from typing import Any

from certify._core.arguments import as_fraction
from certify._core.rows import as_rows_like
from certify._core.statistics import upper_limit
from certify._core.wording import NORM_NAMES, Evidence, confidence, counted, percent_up, radius_down
from certify._inputs import Learner
from certify_kernels import Norm

from .training import Examples, ball_of, measure


@dataclass(frozen=True)
class HeldOutLoss:
    """A model's robust loss on clean held-out rows, and what follows for their distribution.

    Attributes
    ----------
    estimate : float
        The loss on the `n_rows` held-out rows.
    upper_bound : float
        Its Clopper-Pearson limit, which fails with probability at most `delta`.
    evidence : {"statistical", "empirical"}
        "empirical" if an attack measured the loss, since a stronger one may find more.
    """

    estimate: float
    upper_bound: float
    n_rows: int
    delta: float
    radius: float
    norm: Norm
    evidence: Evidence
    assumptions: tuple[str, ...] = field(
        default=("The test rows are independent draws with true labels, and had no influence on the model.",),
        repr=False,
    )

    def __str__(self) -> str:
        caveat = "" if self.evidence == "statistical" else ": a stronger attack may find more"
        return (
            f"With {confidence(self.delta)} confidence, the model's robust loss on clean inputs at "
            f"{NORM_NAMES[self.norm]} radius {radius_down(self.radius)} is at most "
            f"{percent_up(self.upper_bound)}, from {counted(self.n_rows, 'test row')} "
            f"({self.evidence}{caveat})."
        )


@dataclass(frozen=True, eq=False)
class HeldOutRows:
    """Checked before any training starts."""

    X: Any
    y: Any
    delta: float

    @classmethod
    def of(cls, X_test: Any, y_test_clean: Any, delta: float, examples: Examples) -> "HeldOutRows | None":
        delta = as_fraction(delta, "delta")
        if (X_test is None) != (y_test_clean is None):
            raise ValueError("X_test and y_test_clean must be given together")
        if X_test is None:
            return None
        rows = as_rows_like(X_test, "X_test", examples.take(slice(1))[0])
        examples.labels.codes_of(y_test_clean, len(rows), "y_test_clean")
        return cls(*Examples.of(examples.like(rows), y_test_clean).take(), delta)

    def loss_of(self, model: Learner) -> HeldOutLoss:
        loss, n_rows = measure(model, self.X, self.y), len(self.y)
        limit = upper_limit(math.ceil(round(loss.value * n_rows, 4)), n_rows, self.delta)
        evidence: Evidence = "statistical" if loss.is_proved else "empirical"
        return HeldOutLoss(loss.value, limit, n_rows, self.delta, *ball_of(model), evidence)
