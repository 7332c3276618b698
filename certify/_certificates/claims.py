"""What each kind of certificate claims, as numbers and in words.

The sentences in `assumptions` are stored and compared, so they are part of the certificate format.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_radius
from certify._core.statistics import lower_limit, lower_limits
from certify._core.wording import (
    NORM_NAMES,
    Evidence,
    confidence,
    counted,
    percent_down,
    radius_up,
    with_assumptions,
    within,
)
from certify_kernels import Norm

from .rules import band_ranks
from .scaling import Scale, scale_sentences

_ANY_POINT = "An attack may move an input to any real point within the radius."
_RISKS_PRINTED = (0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9)
_TERMS = (
    "norm",
    "scale",
    "delta",
    "held_out",
    "labelled",
    "n_probes",
    "n_anchors",
    "n_left_out",
    "n_unfitted",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProbeClaim:
    """The terms that the floor and the curve share."""

    evidence: ClassVar[Evidence] = "statistical"

    norm: Norm
    scale: Scale | None
    delta: float
    held_out: bool
    """Whether the probes are a random fifth of X, rather than the rows of X_test."""
    labelled: bool
    """Whether the probes' true labels were used."""
    n_probes: int
    n_anchors: int
    """The bound holds for every classifier that fits these rows."""
    n_left_out: int
    """Rows that are not anchors because an identical one carries another label."""
    n_unfitted: int
    """Rows that are not anchors because `fitted` excludes them."""

    @property
    def assumptions(self) -> tuple[str, ...]:
        applies = {
            "The rows, with their labels, are independent draws from the distribution of inputs. Labels "
            "chosen by looking at other rows (by a poisoner, a model or blame), and inserted, augmented or "
            "deduplicated rows, break this: they need a separate test set.": self.held_out,
            "The seed of the split was not picked after trying others.": self.held_out,
            "The test rows are independent draws from the distribution of inputs, and had no influence on "
            "the training rows or their labels.": not self.held_out,
            "Every test label is the true one. Noisy test labels make the bound false.": self.labelled,
            "Which rows count as fitted does not depend on the test rows.": self.n_unfitted > 0,
            _ANY_POINT: True,
        }
        return tuple(sentence for sentence, holds in applies.items() if holds)

    def _headline(self) -> str:
        """The start of a sentence that goes on "within radius ..."."""
        if self.n_left_out or self.n_unfitted:
            fits = f"the labels of the {counted(self.n_anchors, 'row')} kept as anchors"
        else:
            fits = "these labels"
        return f"With {confidence(self.delta)} confidence, every classifier that fits {fits} can be fooled"

    def _details(self) -> list[str]:
        lines = scale_sentences(self.scale)
        if self.n_unfitted:
            lines.append(f"Left out, as not fitted: {counted(self.n_unfitted, 'row')}.")
        if self.n_left_out:
            lines.append(
                f"Left out: {counted(self.n_left_out, 'row')} with identical inputs and different labels, "
                "which no classifier can fit."
            )
        return [with_assumptions(lines, self.assumptions)]

    def _probes(self) -> str:
        return counted(self.n_probes, "held-out row" if self.held_out else "test row")

    def _why_zero(self) -> list[str]:
        return ["A floor of 0 is no evidence of robustness."]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FloorClaim(ProbeClaim):
    """A lower bound on the adversarial risk at one radius."""

    _kind: ClassVar[str] = "risk_floor"
    _stored: ClassVar[tuple[str, ...]] = ("radius", *_TERMS, "n_vulnerable", "lower_bound", "assumptions")

    radius: float
    n_vulnerable: int

    @property
    def lower_bound(self) -> float:
        return lower_limit(self.n_vulnerable, self.n_probes, self.delta)

    @property
    def estimate(self) -> float:
        """The share of the probes that are vulnerable."""
        return self.n_vulnerable / self.n_probes

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (
            *super().assumptions,
            "The radius and the norm were chosen before looking at the test or held-out rows.",
        )

    def __str__(self) -> str:
        near = "a training row of another label" if self.labelled else "training rows of two different labels"
        lines = [
            f"{self._headline()} {within(self.radius, self.norm)} "
            f"on at least {percent_down(self.lower_bound)} of inputs.",
            f"That close to {near}: {self.n_vulnerable:,} of {self._probes()}.",
        ]
        return "\n".join([*lines, *([] if self.n_vulnerable else self._why_zero()), *self._details()])

    def __repr__(self) -> str:
        return _short_repr(self, "lower_bound", "radius", "norm", "n_vulnerable", "n_probes")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CurveClaim(ProbeClaim):
    """Lower bounds on the adversarial risk that hold at all radii together: a step function."""

    _kind: ClassVar[str] = "risk_curve"
    _stored: ClassVar[tuple[str, ...]] = (*_TERMS, "assumptions", "radii", "lower_bounds")

    probe_distances: NDArray[np.float64]
    """The radius at which each probe turns vulnerable; inf if it never does."""

    @cached_property
    def _steps(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        ranks = band_ranks(self.n_probes)
        radii = np.sort(self.probe_distances)[ranks - 1]
        is_step = radii < np.append(radii[1:], np.inf)  # Among equal radii the last has the highest bound.
        return radii[is_step], lower_limits(ranks[is_step], self.n_probes, self.delta / len(ranks))

    @property
    def radii(self) -> NDArray[np.float64]:
        """Where the bound steps up, in rising order."""
        return self._steps[0].copy()

    @property
    def lower_bounds(self) -> NDArray[np.float64]:
        """The bound from each of `radii` up to the next."""
        return self._steps[1].copy()

    @property
    def radius(self) -> float:
        """The radius of the last step."""
        return float(self.radii.max(initial=0))

    @property
    def lower_bound(self) -> float:
        """The bound at `radius`."""
        return self.at(self.radius)

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (*super().assumptions, "The norm was chosen before looking at the test or held-out rows.")

    def at(self, radius: float) -> float:
        """The bound at any radius, also one that was picked after seeing the curve."""
        return float(self.lower_bounds[self.radii <= as_radius(radius)].max(initial=0))

    def __str__(self) -> str:
        radii, bounds = self._steps
        start = f"{self._headline()} within {NORM_NAMES[self.norm]} radius"
        if not len(radii):
            return "\n".join([f"{start} r on at least 0% of inputs.", *self._why_zero(), *self._details()])
        shown = np.unique(np.minimum(np.searchsorted(bounds, (*_RISKS_PRINTED, 1)), len(radii) - 1))
        table = [
            f"  {radius_up(radius):>12} on at least {percent_down(self.at(radius))}"
            for radius in radii[shown]
        ]
        end = f"of inputs. These bounds hold together, and come from {self._probes()}."
        return "\n".join([start, *table, end, *self._details()])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({counted(len(self.radii), 'step')}, norm={self.norm!r})"


@dataclass(frozen=True, repr=False, kw_only=True)
class ConflictClaim:
    """A lower bound on every classifier's robust loss on the given rows."""

    evidence: ClassVar[Evidence] = "proved"
    assumptions: ClassVar[tuple[str, ...]] = (_ANY_POINT,)
    _kind: ClassVar[str] = "conflict_bound"
    _stored: ClassVar[tuple[str, ...]] = ("radius", "norm", "n_rows", "n_lost", "lower_bound", "assumptions")

    radius: float
    norm: Norm
    n_rows: int
    n_lost: int
    """Every classifier has robust loss on at least this many rows."""

    @property
    def lower_bound(self) -> float:
        return self.n_lost / self.n_rows

    def __str__(self) -> str:
        return (
            f"Every classifier can be fooled {within(self.radius, self.norm)} on at least {self.n_lost:,} of "
            f"these {counted(self.n_rows, 'row')} ({percent_down(self.lower_bound)}). This is proved, by "
            "pairs of rows with different labels whose balls meet."
        )

    def __repr__(self) -> str:
        return _short_repr(self, "lower_bound", "radius", "norm", "n_lost", "n_rows")


Claim = FloorClaim | CurveClaim | ConflictClaim


def _short_repr(claim: Any, *names: str) -> str:
    return f"{type(claim).__name__}({', '.join(f'{name}={getattr(claim, name)!r}' for name in names)})"
