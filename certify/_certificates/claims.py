"""What each kind of certificate claims, as numbers and in words."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_radius
from certify._core.assumptions import Assumption, applying
from certify._core.results import Result
from certify._core.statistics import lower_limit, lower_limits
from certify._core.wording import Evidence, confidence, counted, percent_down, radius_up
from certify._data import split_assumptions
from certify._threat import Threat, UnderThreat, attack_assumptions, every_classifier, threat_lines, within

_RISKS_PRINTED = (0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9)
_TERMS = ("delta", "held_out", "labelled", "grouped", "n_probes", "n_anchors", "n_left_out", "n_unfitted")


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
    """The terms that the floor and the curve share."""

    evidence: ClassVar[Evidence] = "statistical"

    delta: float
    held_out: bool
    """Whether the probes are a random fifth of X, rather than the rows of X_test."""
    labelled: bool
    """Whether the probes' true labels were used."""
    grouped: bool
    """Whether X came in groups."""
    seed: int | None
    """Of the split; None if it left nothing to chance."""
    n_probes: int
    n_anchors: int
    """The bound holds for every classifier that fits these rows."""
    n_left_out: int
    """Rows that are not anchors because an identical one carries another label."""
    n_unfitted: int
    """Rows that are not anchors because `fitted` excludes them."""

    @property
    def assumptions(self) -> tuple[str, ...]:
        split = split_assumptions(
            held_out=self.held_out, grouped=self.grouped, seeded=self.seed is not None, labelled=self.labelled
        )
        is_ball = self.threat.budgets is None and not self.threat.free
        fitted = applying({Assumption.BLIND_FITTED: self.n_unfitted > 0})
        return (*split, *fitted, *super().assumptions, *applying({Assumption.BLIND_COLUMNS: not is_ball}))

    @property
    def _delta_for_any_seed(self) -> float:
        """These shares of delta, over the seeds 0, 1, 2 and so on, add up to delta."""
        seed = self.seed or 0
        return self.delta * (1 / ((seed + 1) * (seed + 2)))

    def _headline(self) -> str:
        """The start of a sentence that goes on "within radius ..."."""
        if self.n_left_out or self.n_unfitted:
            fits = f"the labels of the {counted(self.n_anchors, 'row')} kept as anchors"
        else:
            fits = "these labels"
        classifiers = f"{every_classifier(self.threat)} that fits {fits}"
        return f"With {confidence(self.delta)} confidence, {classifiers} can be fooled"

    def _threat_lines(self) -> list[str]:
        return threat_lines(self.threat)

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
        return counted(self.n_probes, f"held-out {unit}" if self.held_out else f"test {unit}")

    def _why_zero(self) -> list[str]:
        return ["A floor of 0 is no evidence of robustness."]


def left_out_line(n_left_out: int, *, held_out: bool) -> str:
    outvoted = (
        " A model that takes the majority label of repeated rows need not fit the anchors, since held-out "
        "copies can outvote them."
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
        """The share of the probes that are vulnerable."""
        return self.n_vulnerable / self.n_probes

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (*super().assumptions, Assumption.BLIND_RADIUS)

    def _witnesses(self) -> str:
        return "a training row of another label" if self.labelled else "training rows of two different labels"

    def _count_line(self) -> str:
        return f"That close to {self._witnesses()}: {self.n_vulnerable:,} of {self._probes()}."

    def _lines(self) -> list[str]:
        at_any_seed = lower_limit(self.n_vulnerable, self.n_probes, self._delta_for_any_seed)
        return [
            f"{self._headline()} {within(self.threat)} on at least {percent_down(self.lower_bound)} of "
            "inputs.",
            self._count_line(),
            *([] if self.n_vulnerable else self._why_zero()),
            *self._details(f"the floor is {percent_down(at_any_seed)}"),
        ]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CurveClaim(ProbeClaim):
    """Lower bounds on the adversarial risk that hold at all radii together: a step function."""

    _kind: ClassVar[str] = "risk_curve"
    _stored = (*_TERMS, "radii", "lower_bounds")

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
        return (*super().assumptions, Assumption.BLIND_NORM)

    def at(self, radius: float) -> float:
        """The bound at any radius, also one that was picked after seeing the curve."""
        return float(self.lower_bounds[self.radii <= as_radius(radius)].max(initial=0))

    def _lines(self) -> list[str]:
        radii, bounds = self._steps
        start = f"{self._headline()} {within(replace(self.threat, radius=0), lambda _: 'r')}"
        last = replace(self, delta=self._delta_for_any_seed).lower_bound
        details = self._details(f"the last step is {percent_down(last)}")
        if not len(radii):
            return [f"{start} on at least 0% of inputs.", *self._why_zero(), *details]
        shown = np.unique(np.minimum(np.searchsorted(bounds, (*_RISKS_PRINTED, 1)), len(radii) - 1))
        steps = [f"{percent_down(self.at(radius)):>8} for r = {radius_up(radius)}" for radius in radii[shown]]
        together = f"These bounds hold together, and come from {self._probes()}."
        return ["\n".join([f"{start} on at least this share of inputs:", *steps]), together, *details]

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
            "The attacker may use any real value, also in a column of whole numbers.",
            *threat_lines(self.threat, "these rows"),
        ]


def band_ranks(n_probes: int) -> NDArray[np.int64]:
    """Ranks from 1 to n, a binomial standard deviation apart: closer ones cost more delta than they gain.

    They ignore the data, and are part of the certificate format.
    """
    ranks = [1]
    while (rank := ranks[-1]) < n_probes:
        ranks.append(rank + max(1, math.isqrt(rank * (n_probes - rank) // n_probes)))
    return np.array(ranks)
