"""What a wrapped model computes from the raw scores of the models inside it, with bounds on its rounding.

An expression is made of sums and of monotone functions. Given a range for each raw score, it gives a range
that holds whatever the library computes from them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from certify._core.arrays import Floats, Indices, Mask

Span = tuple[Floats, Floats]
"""The least and the greatest value."""

ROUNDING = 8 * float(np.finfo(np.float64).eps)
ROUNDING_32 = 8 * float(np.finfo(np.float32).eps)
"""The relative error that is allowed for a few steps of arithmetic, or for a function such as exp."""
TINY = float(np.finfo(np.float32).tiny)
"""A smaller probability may be flushed to 0."""
_HUGE = 1e300
_FAR = 1e30
"""No cut lies further out, so that sums with it stay finite."""


@dataclass(frozen=True, eq=False)
class Member:
    """An estimator that is no wrapper, and the steps that lead to it from the whole model's input."""

    steps: tuple[Any, ...]
    estimator: Any


@dataclass(frozen=True)
class Score:
    """A member's raw score for a class. With two classes there is only one: the second's lead."""

    member: Member
    place: int = 0


@dataclass(frozen=True, eq=False)
class Sum:
    """The weighted terms and the constant, added up and then divided."""

    terms: Sequence[tuple[float, "Expression"]]
    constant: float = 0.0
    divisor: float = 1.0
    rounding: float = 0.0
    """The library's error, as a share of the terms' sizes. It is 0 only if the library's result is ours."""
    error: float = 0.0
    """Any further error."""

    @property
    def is_plain(self) -> bool:
        """Whether it only adds and subtracts its terms."""
        return self.divisor == 1 and all(abs(weight) == 1 for weight, _ in self.terms)

    def slack(self, spans: Sequence[Span], rounding: float = 0.0) -> Floats:
        """Bound the error where the terms lie in these spans, with any further `rounding`."""
        if not (rounding := rounding + self.rounding):
            return np.full(np.shape(spans[0][0]), self.error)
        sizes = sum(
            abs(weight) * np.maximum(-low, high)
            for (weight, _), (low, high) in zip(self.terms, spans, strict=True)
        )
        return np.asarray(self.error + rounding * (sizes + abs(self.constant)) / self.divisor)

    def enclose(self, spans: Sequence[Span]) -> Span:
        def end(side: int) -> Floats:
            # A term's error grows more slowly than the term, so it is taken at this end alone.
            values = [span[side ^ (weight < 0)] for (weight, _), span in zip(self.terms, spans, strict=True)]
            total = sum(weight * value for (weight, _), value in zip(self.terms, values, strict=True))
            slack = self.slack([(value, value) for value in values])
            return np.asarray((total + self.constant) / self.divisor + (slack if side else -slack))

        return end(0), end(1)


@dataclass(frozen=True, eq=False)
class Curve:
    """A function of one term that never falls, or never rises."""

    function: Callable[[Floats], Any]
    term: "Expression"
    rounding: float = 0.0
    """The relative error of the library, both in the argument and in the value."""
    scale: float = 1.0
    """The size of what the library adds to the argument."""
    error: float = 0.0
    """Any further error in the value."""
    exceptions: Floats | None = None
    """Sorted arguments that cut the line into pieces on which it is monotone, if it is not on the whole."""
    is_step: bool = False
    """It is 1 above 0, and 0 elsewhere."""

    @cached_property
    def direction(self) -> int:
        """1 if it rises, -1 if it falls, and 0 if it is constant."""
        with np.errstate(all="ignore"):
            first, last = np.asarray(self.function(np.array([-_HUGE, _HUGE])), np.float64)
        return int(last > first) - int(last < first)

    def enclose(self, spans: Sequence[Span]) -> Span:
        ends = np.array(spans[0]).clip(-_HUGE, _HUGE)
        ends += np.multiply.outer([-self.rounding, self.rounding], np.ones(ends.shape[1:])) * (
            np.abs(ends) + self.scale
        )
        values = np.asarray(self.function(ends.ravel()), np.float64).reshape(ends.shape)
        low, high = values.min(axis=0), values.max(axis=0)
        if self.exceptions is not None:  # Only a rising function has any.
            at = np.asarray(self.function(self.exceptions), np.float64)
            later = np.append(np.minimum.accumulate(at[::-1])[::-1], np.inf)
            earlier = np.append(-np.inf, np.maximum.accumulate(at))
            low = np.minimum(low, later[np.searchsorted(self.exceptions, ends[0])])
            high = np.maximum(high, earlier[np.searchsorted(self.exceptions, ends[1], "right")])
        low, high = low.clip(-_HUGE, _HUGE), high.clip(-_HUGE, _HUGE)
        return low - self.rounding * np.abs(low) - self.error, high + self.rounding * np.abs(
            high
        ) + self.error


Expression = Score | Sum | Curve
Link = Callable[[Expression], Expression]
"""Maps the lead of the second class to its probability."""


def terms_of(expression: Expression) -> list[Expression]:
    if isinstance(expression, Sum):
        return [term for _, term in expression.terms]
    return [expression.term] if isinstance(expression, Curve) else []


def in_order(expressions: Sequence[Expression]) -> list[Expression]:
    """List each part of these expressions once, after its own terms."""
    seen: dict[Expression, None] = {}

    def visit(expression: Expression) -> None:
        if expression not in seen:
            for term in terms_of(expression):
                visit(term)
            seen[expression] = None

    for expression in expressions:
        visit(expression)
    return list(seen)


def scores_in(expressions: Sequence[Expression]) -> Iterator[Score]:
    return (part for part in in_order(expressions) if isinstance(part, Score))


def enclosed(expressions: Sequence[Expression], known: dict[Expression, Span]) -> dict[Expression, Span]:
    """Find the span of each part, from the `known` ones. They hold each score, and may narrow other parts."""
    spans: dict[Expression, Span] = {}
    with np.errstate(all="ignore"):
        for part in in_order(expressions):
            if isinstance(part, Score):
                low, high = known[part]
            else:
                low, high = part.enclose([spans[term] for term in terms_of(part)])
                if part in known:
                    low, high = np.fmax(low, known[part][0]), np.fmin(high, known[part][1])
            spans[part] = np.fmax(low, -np.inf), np.fmin(high, np.inf)  # NaN says nothing.
    return spans


def winners(spans: Sequence[Span]) -> Indices:
    """Find the class that wins wherever the scores of a decision lie in these spans, or -1 if none does."""
    if len(spans) == 1:
        return np.where(spans[0][0] > 0, 1, np.where(spans[0][1] <= 0, 0, -1))
    low, high = np.transpose(spans, (1, 2, 0))
    best, places = low.argmax(axis=1), np.arange(len(spans))
    least = low.max(axis=1, keepdims=True)
    is_beaten = np.where(places < best[:, None], high < least, high <= least) | (places == best[:, None])
    return np.where(is_beaten.all(axis=1), best, -1)


def complement(probability: Expression, rounding: float) -> Sum:
    return Sum([(-1, probability)], 1, rounding=rounding)


def logistic(term: Expression, rounding: float, error: float = TINY) -> Curve:
    return Curve(expit, term, rounding, error=error)


def above_zero(term: Expression) -> Curve:
    return Curve(lambda values: values > 0, term, is_step=True)


def last_floats(holds: Callable[[Floats], Mask], count: int) -> Floats:
    """Find, bit by bit, the greatest float at which each of so many conditions holds; or else -inf.

    A condition that holds at a float should hold at all lesser ones.
    """

    def as_floats(ranks: NDArray[np.uint64]) -> Floats:
        sign = np.uint64(2**63)
        return np.where(ranks >= sign, ranks ^ sign, ~ranks).view(np.float64)

    ranks = np.zeros(count, np.uint64)
    with np.errstate(over="ignore", invalid="ignore"):
        for bit in reversed(range(64)):
            trial = ranks | np.uint64(2**bit)
            # The ranks at either end are NaNs. Those below -inf count as holding.
            ranks = np.where((trial < 2**52) | holds(as_floats(trial)), trial, ranks)
    return as_floats(ranks)


@dataclass(frozen=True)
class Cut:
    """Where one member's lead decides between two classes. Between the two ends only the model can tell."""

    low: float
    """Up to this lead, the model answers with the class below."""
    high: float
    """From this lead on, it answers with the class above."""
    is_reversed: bool = False
    """The class below is the second."""

    @classmethod
    def of(cls, margin: Expression) -> "Cut":
        """Find it by bisection, for a model whose second class wins where this margin is above 0."""
        (score,) = scores_in([margin])

        def span(low: Any, high: Any) -> Span:
            return enclosed([margin], {score: (np.array(low), np.array(high))})[margin]

        far = np.array([-_FAR, _FAR])
        is_second = span(far, far)[0] > 0
        is_reversed = bool(is_second[0] and not is_second[1])
        sides = np.array([is_reversed, not is_reversed])

        def is_decided(leads: Floats) -> Mask:
            """Tell whether all up to the first lead is below, and all from minus the second is above."""
            ends = np.nan_to_num(leads, nan=_HUGE, posinf=_HUGE, neginf=-_HUGE)
            least, most = span([-_HUGE, -ends[1]], [ends[0], _HUGE])
            return np.asarray(np.where(sides, least > 0, most <= 0) & (leads <= _FAR))

        low, minus_high = last_floats(is_decided, 2).tolist()
        return cls(low, -minus_high, is_reversed)

    @property
    def middle(self) -> float:
        return self.low / 2 + self.high / 2

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.high - self.low)
