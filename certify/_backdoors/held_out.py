"""What a fitted model does on rows that it never saw."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._core.labels import Labels
from certify._core.results import Result
from certify._core.statistics import lower_limit, upper_limit
from certify._core.wording import Evidence, confidence, counted, percent_up, radius_down
from certify._data import Dataset, Sample, Split, Table, as_sample
from certify._threat import Threat, UnderThreat, within

from .any_learner import Fitted

_CHANCE_OF_FALSE_SKILL = 0.005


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
    """Test rows are of use here only with their labels, so a Dataset's others are left out."""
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
    """A sign test, on the unseen rows that only one of the model and that constant answer gets right."""
    table, labels = _unseen(fitted.sample)
    truth = labels.codes[split.probes]
    is_right, is_constant = fitted.predicted(table, labels, split.probes) == truth, truth == constant
    n_won, n_differ = int(np.sum(is_right & ~is_constant)), int(np.sum(is_right != is_constant))
    return lower_limit(n_won, n_differ, _CHANCE_OF_FALSE_SKILL) > 0.5


def _unseen(sample: Sample) -> tuple[Table, Labels]:
    if sample.test is None or sample.test_labels is None:
        return sample.table, sample.labels
    return sample.test, sample.test_labels
