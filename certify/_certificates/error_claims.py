"""What the certificates about classifiers with training errors claim, as numbers and in words."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_fraction
from certify._core.arrays import Indices
from certify._core.assumptions import Assumption
from certify._core.options import option
from certify._core.statistics import lower_limits
from certify._core.wording import confidence, counted, percent_down, percent_up
from certify._threat import every_classifier, threat_lines, within

from .claims import FloorClaim, ProbeClaim, band_ranks

_TERMS = ("radius", "delta", "held_out", "labelled", "grouped", "n_probes", "n_anchors", "n_rows")
_ERROR_TERMS = (*_TERMS, "count_forced", "least_train_error")
_RISKS_ASKED = (0.1, 0.01)
_ERRORS_PRINTED = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4)
_MOST_PRINTED = 4


def errors_allowed(train_error: float, n_rows: int) -> int:
    """The most rows whose share is at most this. A plain product would make 0.29 of 100 rows 28."""
    share = as_fraction(train_error, "train_error", zero=True, one=True)
    nearest = round(share * n_rows)
    return nearest - (nearest / n_rows > share)


def _forced(n_least: int, n_rows: int) -> str:
    return (
        f"identical rows carry different labels, so every classifier gets at least {n_least:,} of these "
        f"{counted(n_rows, 'label')} wrong ({percent_up(n_least / n_rows)}, rounded up)"
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _ErrorClaim(ProbeClaim):
    n_rows: int
    count_forced: bool
    """Whether the errors that identical rows force are taken off those that a classifier may choose."""
    _n_least: int

    @property
    def least_train_error(self) -> float:
        """What identical rows with different labels force on every classifier."""
        return self._n_least / self.n_rows

    def _threat_lines(self) -> list[str]:
        return threat_lines(self.threat, "the training rows that no identical row contradicts")

    def _details(self, at_any_seed: str) -> list[str]:
        lines = [f"The least training error is not 0: {_forced(self._n_least, self.n_rows)}."]
        if not self.count_forced:
            lines[0] += (
                " These counts let it spend those errors on any rows, which no classifier can, so the true "
                "risk may be far higher. A certificate that is made afresh counts them where they fall."
            )
        return [*(lines if self._n_least else []), *super()._details(at_any_seed)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ErrorFloorClaim(_ErrorClaim, FloorClaim):
    """A lower bound on the adversarial risk of the classifiers that get a few training labels wrong."""

    _kind: ClassVar[str] = "risk_floor_with_errors"
    _stored = (*_ERROR_TERMS, "train_error", "n_errors", "n_vulnerable", "lower_bound")
    _shown = ("lower_bound", "train_error", "radius", "norm", "n_vulnerable", "n_probes")

    train_error: float

    @property
    def n_errors(self) -> int:
        """The number of rows of X that a classifier may get wrong."""
        return errors_allowed(self.train_error, self.n_rows)

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (*super().assumptions, Assumption.BLIND_TRAIN_ERROR)

    def _headline(self) -> str:
        wrong = f"at most {percent_down(self.train_error)} of these labels wrong"
        classifiers = f"{every_classifier(self.threat)} that gets {wrong}"
        return f"With {confidence(self.delta)} confidence, {classifiers} can be fooled"

    def _count_line(self) -> str:
        return (
            f"Whichever {self.n_errors:,} of the {counted(self.n_rows, 'row')} it gives up, at least "
            f"{self.n_vulnerable:,} of {self._probes()} stay that close to {self._witnesses()}."
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TradeoffClaim(_ErrorClaim):
    """Lower bounds on the adversarial risk that hold at all training errors together: a step function.

    For each of `band_ranks`, take the fewest errors at which the true least risk is below that rank's bound.
    It depends on the anchors alone. The count only falls with further errors, so the bound can be claimed
    falsely only if the binomial count of that one best set reaches the rank.
    """

    _kind: ClassVar[str] = "risk_tradeoff"
    _stored = (*_ERROR_TERMS, "train_errors", "lower_bounds")

    _counts: Indices
    """Entry k: so many probes stay vulnerable, whichever k rows of X are given up. The last is 0."""

    @cached_property
    def _steps(self) -> tuple[Indices, NDArray[np.float64]]:
        ranks = band_ranks(self.n_probes)
        bounds = np.append(0, lower_limits(ranks, self.n_probes, self.delta / len(ranks)))
        ends = np.searchsorted(-self._counts, -ranks, side="right") - 1
        errors = np.unique(np.maximum(self._n_least, [0, *ends, ends[0] + 1]))
        return errors, bounds[np.searchsorted(ranks, self._counts[errors], side="right")]

    @property
    def train_errors(self) -> NDArray[np.float64]:
        """In rising order, from `least_train_error` to where the bound is 0."""
        return self._steps[0] / self.n_rows

    @property
    def lower_bounds(self) -> NDArray[np.float64]:
        """The bound for the classifiers whose training error is at most each of `train_errors`."""
        return self._steps[1].copy()

    @property
    def lower_bound(self) -> float:
        """The bound at `least_train_error`."""
        return float(self._steps[1][0])

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (*super().assumptions, Assumption.BLIND_RADIUS)

    def at(self, train_error: float) -> float:
        """The bound at any training error, also one that was measured or picked afterwards."""
        errors, bounds = self._steps
        return float(bounds[errors >= errors_allowed(train_error, self.n_rows)].max(initial=0))

    def error_needed(self, risk: float) -> float:
        """No classifier has a risk under this with a smaller training error."""
        return self._n_needed(as_fraction(risk, "risk", one=True)) / self.n_rows

    def _n_needed(self, risk: float) -> int:
        errors, bounds = self._steps
        return int((errors[bounds >= risk] + 1).max(initial=self._n_least))

    def _lines(self) -> list[str]:
        risk = next((risk for risk in _RISKS_ASKED if risk <= self.lower_bound), 0)
        further = [error for error in _ERRORS_PRINTED if error > self.least_train_error and self.at(error)]
        rows = [self._table_row(error) for error in (self.least_train_error, *further[-_MOST_PRINTED:])]
        at_any_seed = replace(self, delta=self._delta_for_any_seed).lower_bound
        return [
            self._demand(risk) if risk else self._plain_floor(),
            *(["\n".join([self._table_title(), *rows])] if self.lower_bound else self._why_zero()),
            *self._details(f"the highest floor is {percent_down(at_any_seed)}"),
        ]

    def _demand(self, risk: float) -> str:
        model, n_needed = (
            every_classifier(self.threat).replace("every classifier", "a model", 1),
            self._n_needed(risk),
        )
        return (
            f"With {confidence(self.delta)} confidence: to get under {risk:.0%} risk "
            f"{within(self.threat).rstrip(',')}, {model} must give up at least "
            f"{percent_down(n_needed / self.n_rows)} of these labels ({n_needed:,} of {self.n_rows:,})."
        )

    def _plain_floor(self) -> str:
        fits = "as many of these labels as any can" if self._n_least else "these labels"
        return (
            f"With {confidence(self.delta)} confidence, {every_classifier(self.threat)} that fits {fits} can "
            f"be fooled {within(self.threat)} on at least {percent_down(self.lower_bound)} of inputs."
        )

    def _table_title(self) -> str:
        return f"These floors hold together, whichever labels are given up, and come from {self._probes()}:"

    def _table_row(self, train_error: float) -> str:
        is_forced = 0 < train_error == self.least_train_error
        error = (
            "the least training error" if is_forced else f"a training error of {percent_down(train_error)}"
        )
        return f"{percent_down(self.at(train_error)):>8} at {error}"

    def __repr__(self) -> str:
        steps = counted(len(self.train_errors), "step")
        return f"{type(self).__name__}({steps}, radius={self.radius!r}, norm={self.norm!r})"


def reachable_errors(train_error: float, n_rows: int, n_least: int) -> int:
    """A bound for fewer errors than any classifier makes would be true of none."""
    if (n_errors := errors_allowed(train_error, n_rows)) < n_least:
        least = option("train_error", -(-n_least * 10**6 // n_rows) / 10**6)
        raise ValueError(
            f"no classifier reaches a training error of {train_error:g}: {_forced(n_least, n_rows)}; "
            f"the least is {least}"
        )
    return n_errors
