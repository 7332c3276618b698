"""Linear bounds on an expression in its raw scores, and what a lead of a rival class demands of each part.

The method is that of bound propagation in networks: each curve is replaced by a line that lies above it, or
below, over the span of its argument. Every array has an entry for each case, which is a row or a part of one.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from certify._core.arrays import Floats, Mask

from .expressions import ROUNDING, Curve, Expression, Score, Span, Sum, in_order, scores_in, terms_of

Spans = dict[Expression, Span]
_CELLS = 96


def linear_parts(expression: Expression) -> dict[Expression, set[int]]:
    """Find the largest parts that are linear in the scores, each with the signs of its effect on the whole.

    A part with a single score gives way to that score.
    """
    order = in_order([expression])
    is_linear: dict[Expression, bool] = {}
    for part in order:
        is_linear[part] = not isinstance(part, Curve) and all(is_linear[term] for term in terms_of(part))
    signs: dict[Expression, set[int]] = defaultdict(set, {expression: {1}})
    found = {}
    for part in (part for part in reversed(order) if part in signs):
        if isinstance(part, Score) or (is_linear[part] and len(list(scores_in([part]))) > 1):
            found[part] = signs[part]
            continue
        for factor, term in part.terms if isinstance(part, Sum) else [(part.direction, part.term)]:
            signs[term] |= {sign if factor > 0 else -sign for sign in signs[part] if factor}
    return found


def narrowed(expression: Expression, spans: Spans, *, wins_ties: bool) -> tuple[Spans, Mask]:
    """Narrow each span to where a rival's lead can be 0 or more, and mark the cases that it cannot win."""
    spans, (low, high) = dict(spans), spans[expression]
    spans[expression], is_empty = (low.clip(0), high), high < 0 if wins_ties else high <= 0
    with np.errstate(all="ignore"):
        for part in reversed(in_order([expression])):
            if isinstance(part, Curve) and part.is_step:
                spans[part] = np.ceil(spans[part][0]), np.floor(spans[part][1])
            is_empty |= spans[part][0] > spans[part][1]
            for term, (low, high) in zip(terms_of(part), _demands(part, spans), strict=True):
                spans[term] = np.fmax(spans[term][0], low), np.fmin(spans[term][1], high)
    # The spans of an empty case are of no use, but they must still be spans.
    return {
        part: (np.minimum(low, high).clip(-1e300, 1e300), high.clip(-1e300, 1e300))
        for part, (low, high) in spans.items()
    }, is_empty


def _demands(part: Expression, spans: Spans) -> list[Span]:
    """Find for each term where it must lie, if the part is to lie in its span."""
    low, high = spans[part]
    if isinstance(part, Score):
        return []
    if isinstance(part, Curve):
        if part.is_step:
            return [(np.where(low > 0, 0, -np.inf), np.where(high < 1, 0, np.inf))]
        left, right, least, most = _cells(part, spans)
        return [
            (
                np.where(least <= most, left, np.inf).min(axis=0),
                np.where(least <= most, right, -np.inf).max(axis=0),
            )
        ]
    given = [spans[term] for term in terms_of(part)]
    weights = np.array([weight for weight, _ in part.terms], np.float64)[:, None]
    ends = np.sort(weights * np.transpose(given, (1, 0, 2)), axis=0)
    room = part.divisor * part.slack(given, (len(given) + 1) * ROUNDING)
    least = low * part.divisor - part.constant - room - (ends[1].sum(axis=0) - ends[1])
    most = high * part.divisor - part.constant + room - (ends[0].sum(axis=0) - ends[0])
    return [
        (-np.inf * np.ones_like(low), np.inf * np.ones_like(low))
        if not weight
        else (a / weight, b / weight)[:: 1 if weight > 0 else -1]
        for (weight,), a, b in zip(weights, least, most, strict=True)
    ]


def _cells(curve: Curve, spans: Spans) -> tuple[Floats, Floats, Floats, Floats]:
    """Cut the argument's span into cells, and return their ends and the curve's least and most in each.

    In a cell where the curve misses its own span, the least is above the most.
    """
    low, high = np.clip(spans[curve.term], -1e300, 1e300)
    cuts = np.minimum(low + np.linspace(0, 1, _CELLS + 1)[:, None] * (high - low), high)
    cuts[-1] = high
    least, most = curve.enclose([(cuts[:-1], cuts[1:])])
    return cuts[:-1], cuts[1:], np.fmax(least, spans[curve][0]), np.fmin(most, spans[curve][1])


@dataclass(frozen=True, eq=False)
class UpperLine:
    """A bound from above, by a weighted sum of the scores and a constant."""

    weights: dict[Expression, Floats]
    constant: Floats
    losses: dict[Curve, Floats]
    """How far the line of each curve may be from the curve."""

    @classmethod
    def of(cls, factors: dict[Expression, Floats], spans: Spans) -> "UpperLine":
        """Bound the sum of these multiples of expressions, wherever all parts lie in their spans."""
        carried, parts, losses = dict(factors), [0 * next(iter(factors.values()))], {}
        with np.errstate(all="ignore"):
            for part in reversed(in_order(list(factors))):
                if isinstance(part, Score):
                    continue
                factor = carried[part]
                if isinstance(part, Sum):
                    handed = [(factor * weight / part.divisor, term) for weight, term in part.terms]
                    slack = part.slack(
                        [spans[term] for term in terms_of(part)], 0 if part.is_plain else ROUNDING
                    )
                    parts += [factor * part.constant / part.divisor, np.abs(factor) * slack]
                else:
                    slope, intercept, losses[part] = _line(part, factor, spans)
                    handed = [(slope, part.term)]
                    parts.append(intercept)
                for more, term in handed:
                    carried[term] = carried.get(term, 0) + more
            constant = np.sum(parts, axis=0) + len(parts) * ROUNDING * np.abs(parts).sum(axis=0)
        return cls({part: carried[part] for part in carried if isinstance(part, Score)}, constant, losses)


def _line(curve: Curve, factor: Floats, spans: Spans) -> tuple[Floats, Floats, Floats]:
    """Find a line above this multiple of a curve, with its chord's slope, and how far above it may be."""
    left, right, least, most = _cells(curve, spans)
    values, cases = (
        np.where(least <= most, np.maximum(factor * least, factor * most), np.nan),
        np.arange(len(factor)),
    )
    first, last = np.isfinite(values).argmax(axis=0), -1 - np.isfinite(values)[::-1].argmax(axis=0)
    chord = (values[last, cases] - values[first, cases]) / (right[last, cases] - left[first, cases])
    slope = np.where(np.abs(chord) < 1e100, chord, 0)
    above = values - np.minimum(slope * left, slope * right)
    sizes = np.abs(values) + np.abs(slope) * np.maximum(-left, right)
    intercept = np.fmax.reduce(above + ROUNDING * sizes, axis=0)
    return slope, intercept, np.nan_to_num(intercept - np.fmin.reduce(above, axis=0))
