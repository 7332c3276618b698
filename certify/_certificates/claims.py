"""What each kind of certificate claims, as numbers and in words.

    Claim --+-- ConflictClaim
            +-- ProbeClaim --+-- FloorClaim -- ErrorFloorClaim
                             +-- CurveClaim
                             +-- TradeoffClaim

The results in `_bounds` add their evidence to these classes, and `verify` returns them as they are.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from certify._core.arguments import as_fraction, as_radius
from certify._core.arrays import Floats, Indices
from certify._core.assumptions import Assumption, applying
from certify._core.options import option
from certify._core.results import Result
from certify._core.statistics import delta_for_any_seed, lower_limit, lower_limits
from certify._core.wording import Evidence, confidence, counted, percent_down, percent_up, radius_up
from certify._data import split_assumptions
from certify._threat import (
    Threat,
    UnderThreat,
    attack_assumptions,
    every_classifier,
    inputs_of,
    lost_rows_line,
    threat_lines,
    within,
)

_RISKS_PRINTED = (0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9)
_RISKS_ASKED = (0.1, 0.01)
_ERRORS_PRINTED = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4)
_MOST_PRINTED = 4
_SPLIT_TERMS = ("delta", "held_out", "labelled", "grouped", "n_probes", "n_anchors")
_TERMS = (*_SPLIT_TERMS, "n_left_out", "n_unfitted")
_ERROR_TERMS = ("radius", *_SPLIT_TERMS, "n_rows", "count_forced", "least_train_error")


def fitting(*, n_usable: int | None = None, train_error: float | None = None) -> str:
    """Say which classifiers a floor binds, in words that follow "every classifier that".

    `n_usable` is the number of training rows that they fit, if some others were left out.
    """
    if train_error is not None:
        return f"gets at most {percent_down(train_error)} of these labels wrong"
    if n_usable is not None:
        return f"fits the labels of the {counted(n_usable, 'usable training row')}"
    return "fits these labels"


def floor_sentence(threat: Threat, delta: float, fits: str, lower_bound: float) -> str:
    """State a floor, without the full stop. `fits` comes from `fitting`."""
    return (
        f"{_can_be_fooled(threat, delta, fits)} {within(threat, radius_up)} on at least "
        f"{percent_down(lower_bound)} of {inputs_of(threat)}"
    )


def _can_be_fooled(threat: Threat, delta: float, fits: str) -> str:
    return f"With {confidence(delta)} confidence, {every_classifier(threat)} that {fits} can be fooled"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Claim(UnderThreat, Result):
    _kind: ClassVar[str]
    _stored: ClassVar[tuple[str, ...]]
    """The attributes that a certificate states, beside the threat and the assumptions."""

    threat: Threat
    _about_features: tuple[str, ...] = ()
    """What the verifier must take on trust, where the rows stand for texts or images."""

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (*attack_assumptions(self.threat), *self._about_features)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProbeClaim(Claim):
    """A statistical claim that rests on a count of vulnerable test or held-out rows, the probes."""

    evidence: ClassVar[Evidence] = "statistical"

    delta: float
    held_out: bool
    """Whether the counted rows are a random fifth of X, rather than the rows of X_test."""
    labelled: bool
    """Whether their true labels were used."""
    grouped: bool
    """Whether X came in groups."""
    seed: int | None
    """The seed of the split, or None if it left nothing to chance."""
    n_probes: int
    n_anchors: int
    """The number of usable training rows. The bound holds for every classifier that fits them."""
    n_left_out: int
    """The number of rows that are not usable because an identical one carries another label."""
    n_unfitted: int
    """The number of rows that are not usable because `fitted` excludes them."""

    @property
    def assumptions(self) -> tuple[str, ...]:
        split = split_assumptions(
            held_out=self.held_out, grouped=self.grouped, seeded=self.seed is not None, labelled=self.labelled
        )
        is_ball = not (self.threat._has_budgets or self.threat.free or self.threat._rules)
        fitted = applying({Assumption.BLIND_FITTED: self.n_unfitted > 0})
        return (*split, *fitted, *super().assumptions, *applying({Assumption.BLIND_COLUMNS: not is_ball}))

    @property
    def _delta_for_any_seed(self) -> float:
        return delta_for_any_seed(self.delta, self.seed or 0)

    def _fits(self) -> str:
        return fitting(n_usable=self.n_anchors if self.n_left_out or self.n_unfitted else None)

    def _threat_lines(self) -> list[str]:
        return threat_lines(self.threat, write=radius_up)

    def _details(self, at_any_seed: str) -> list[str]:
        lines = self._threat_lines()
        if self.n_unfitted:
            lines.append(f"Left out, as not fitted: {counted(self.n_unfitted, 'row')}.")
        if self.n_left_out:
            lines.append(left_out_line(self.n_left_out, held_out=self.held_out))
        if self.seed is not None:
            lines.append(
                f"The split has seed {self.seed}. Whoever tries many seeds can cheat with a lucky one; paid "
                f"for over all seeds, with the rows in this order, {at_any_seed}."
                + (" A separate test set leaves no split to pick." if self.held_out else "")
            )
        return lines

    def _probes(self) -> str:
        unit = "group" if self.grouped and self.seed is not None else "row"
        return inputs_of(
            self.threat, counted(self.n_probes, f"{'held-out' if self.held_out else 'test'} {unit}")
        )

    def _near_rows(self) -> str:
        if self.threat.target is not None:
            return f"a training row labelled {self.threat.target!r:.80}"
        return "a training row of another label" if self.labelled else "training rows of two different labels"

    def _why_zero(self) -> list[str]:
        return ["A floor of 0 is no evidence of robustness."]


def left_out_line(n_left_out: int, *, held_out: bool) -> str:
    outvoted = (
        " A model that takes the majority label of repeated rows need not fit the usable rows, since "
        "held-out copies can outvote them."
    )
    return (
        f"Left out: {counted(n_left_out, 'row')} with identical inputs and different labels, which no "
        f"classifier can fit.{outvoted if held_out else ''}"
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FloorClaim(ProbeClaim):
    """A lower bound on the adversarial risk at one radius."""

    _kind: ClassVar[str] = "risk_floor"
    _stored: ClassVar[tuple[str, ...]] = ("radius", *_TERMS, "n_vulnerable", "lower_bound")
    _shown: ClassVar[tuple[str, ...]] = ("lower_bound", "radius", "norm", "n_vulnerable", "n_probes")

    n_vulnerable: int

    @property
    def lower_bound(self) -> float:
        return lower_limit(self.n_vulnerable, self.n_probes, self.delta)

    @property
    def estimate(self) -> float:
        """The share of the test or held-out rows that are vulnerable."""
        return self.n_vulnerable / self.n_probes

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (*super().assumptions, Assumption.BLIND_RADIUS)

    def _count_line(self) -> str:
        return f"That close to {self._near_rows()}: {self.n_vulnerable:,} of {self._probes()}."

    def _lines(self) -> list[str]:
        at_any_seed = lower_limit(self.n_vulnerable, self.n_probes, self._delta_for_any_seed)
        return [
            f"{floor_sentence(self.threat, self.delta, self._fits(), self.lower_bound)}.",
            self._count_line(),
            *([] if self.n_vulnerable else self._why_zero()),
            *self._details(f"the floor is {percent_down(at_any_seed)}"),
        ]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CurveClaim(ProbeClaim):
    """Lower bounds on the adversarial risk that hold at all radii together: a step function."""

    _kind: ClassVar[str] = "risk_curve"
    _stored = (*_TERMS, "radii", "lower_bounds")

    probe_distances: Floats
    """The radius at which each test or held-out row turns vulnerable; inf if it never does."""

    @cached_property
    def _steps(self) -> tuple[Floats, Floats]:
        ranks = band_ranks(self.n_probes)
        radii = np.sort(self.probe_distances)[ranks - 1]
        is_step = radii < np.append(radii[1:], np.inf)  # Among equal radii the last has the highest bound.
        return radii[is_step], lower_limits(ranks[is_step], self.n_probes, self.delta / len(ranks))

    @property
    def radii(self) -> Floats:
        """Where the bound steps up, in rising order."""
        return self._steps[0].copy()

    @property
    def lower_bounds(self) -> Floats:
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
        return (*super().assumptions, Assumption.BLIND_NORM)

    def at(self, radius: float) -> float:
        """The bound at any radius, also one that was picked after seeing the curve."""
        return float(self.lower_bounds[self.radii <= as_radius(radius)].max(initial=0))

    def _lines(self) -> list[str]:
        radii, bounds = self._steps
        at_any_radius = within(replace(self.threat, radius=0), lambda _: "r")
        start = f"{_can_be_fooled(self.threat, self.delta, self._fits())} {at_any_radius}"
        last = replace(self, delta=self._delta_for_any_seed).lower_bound
        details = self._details(f"the last step is {percent_down(last)}")
        if not len(radii):
            return [f"{start} on at least 0% of {inputs_of(self.threat)}.", *self._why_zero(), *details]
        shown = np.unique(np.minimum(np.searchsorted(bounds, (*_RISKS_PRINTED, 1)), len(radii) - 1))
        steps = [f"{percent_down(self.at(radius)):>8} for r = {radius_up(radius)}" for radius in radii[shown]]
        together = f"These bounds hold together, and come from {self._probes()}."
        return [
            "\n".join([f"{start} on at least this share of {inputs_of(self.threat)}:", *steps]),
            together,
            *details,
        ]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({counted(len(self.radii), 'step')}, norm={self.norm!r})"


@dataclass(frozen=True, repr=False, kw_only=True)
class ConflictClaim(Claim):
    """A lower bound on every classifier's robust loss on the given rows."""

    evidence: ClassVar[Evidence] = "proved"
    _kind: ClassVar[str] = "conflict_bound"
    _stored = ("radius", "n_rows", "n_lost", "lower_bound")
    _shown = ("lower_bound", "radius", "norm", "n_lost", "n_rows")

    n_rows: int
    n_lost: int
    """Every classifier has robust loss on at least this many rows."""

    @property
    def lower_bound(self) -> float:
        return self.n_lost / self.n_rows

    def _lines(self) -> list[str]:
        return [
            f"E{every_classifier(self.threat)[1:]} can be fooled {within(self.threat)} on at least "
            f"{self.n_lost:,} of these {counted(self.n_rows, 'row')} ({percent_down(self.lower_bound)}). "
            "This is proved, by rows with different labels whose balls meet.",
            lost_rows_line(self.threat),
            ""
            if self.threat.whole
            else "The attacker may use any real value, also in a column of whole numbers.",
            *threat_lines(self.threat, "these rows"),
        ]


def band_ranks(n_probes: int) -> Indices:
    """List ranks from 1 to n that lie a binomial standard deviation apart.

    Closer ones would cost more delta than they gain. They ignore the data, and are part of the format.
    """
    ranks = [1]
    while (rank := ranks[-1]) < n_probes:
        ranks.append(rank + max(1, math.isqrt(rank * (n_probes - rank) // n_probes)))
    return np.array(ranks)


def errors_allowed(train_error: float, n_rows: int) -> int:
    """Count the most rows whose share is at most this. A plain product would make 0.29 of 100 rows 28."""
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
        return threat_lines(self.threat, "the training rows that no identical row contradicts", radius_up)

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

    def _fits(self) -> str:
        return fitting(train_error=self.train_error)

    def _count_line(self) -> str:
        return (
            f"Whichever {self.n_errors:,} of the {counted(self.n_rows, 'row')} it gives up, at least "
            f"{self.n_vulnerable:,} of {self._probes()} stay that close to {self._near_rows()}."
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
    """Entry k counts the probes that stay vulnerable whichever k rows of X are given up. The last is 0."""

    @cached_property
    def _steps(self) -> tuple[Indices, Floats]:
        ranks = band_ranks(self.n_probes)
        bounds = np.append(0, lower_limits(ranks, self.n_probes, self.delta / len(ranks)))
        ends = np.searchsorted(-self._counts, -ranks, side="right") - 1
        errors = np.unique(np.maximum(self._n_least, [0, *ends, ends[0] + 1]))
        return errors, bounds[np.searchsorted(ranks, self._counts[errors], side="right")]

    @property
    def train_errors(self) -> Floats:
        """The steps, in rising order from `least_train_error` to where the bound is 0."""
        return self._steps[0] / self.n_rows

    @property
    def lower_bounds(self) -> Floats:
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
        """The least training error with which a classifier could have a risk under this."""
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
        among = f" on {inputs_of(self.threat)}" if self.threat._has_goal else ""
        return (
            f"With {confidence(self.delta)} confidence: to get under {risk:.0%} risk{among} "
            f"{within(self.threat, radius_up).rstrip(',')}, {model} must give up at least "
            f"{percent_down(n_needed / self.n_rows)} of these labels ({n_needed:,} of {self.n_rows:,})."
        )

    def _plain_floor(self) -> str:
        fits = "fits as many of these labels as any can" if self._n_least else fitting()
        return f"{floor_sentence(self.threat, self.delta, fits, self.lower_bound)}."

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
    """Count the errors allowed, and refuse fewer than every classifier makes: such a bound binds none."""
    if (n_errors := errors_allowed(train_error, n_rows)) < n_least:
        least = option("train_error", -(-n_least * 10**6 // n_rows) / 10**6)
        raise ValueError(
            f"no classifier reaches a training error of {train_error:g}: {_forced(n_least, n_rows)}; "
            f"the least is {least}"
        )
    return n_errors
