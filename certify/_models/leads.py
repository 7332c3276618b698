"""The least lead of a linear model's class over a rival, within parts of the rows' allowed sets.

The lead is a sum over the columns. Those with a budget have a closed form, `Parts.worst_step`, and a free one
takes its worst state. Under `max_changes`, each way to share the changes between the two kinds is tried.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._threat import Parts

from .affine import AffineInputs, FreeColumn, FreeOptions

_HALVINGS = 12
_LINE_SEARCHES = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearScores:
    """The class with the greatest `weights @ inputs + intercepts` wins."""

    affine: AffineInputs
    weights: Floats
    intercepts: Floats
    sizes: Floats
    """For each weight, the sum of the sizes of the terms in which the model computes with it."""
    n_terms: int
    dtype: np.dtype[Any]


class Worst(NamedTuple):
    """The attacker's best in each part."""

    points: Floats
    lead: Floats
    proved: Floats
    """No allowed point has a smaller lead, whatever the rounding."""


class _FreeMove(NamedTuple):
    """What one free column adds to the lead, if it stays (line 0) and at its worst (line 1)."""

    cells: Floats
    lead: Floats
    proved: Floats
    open_slope: Floats
    """The lead's slope where the column can lower it without limit, and else 0."""


class Leads:
    """Bounds leads within some parts. `inputs` are those of their rows, and `rounding` a share of a size."""

    def __init__(self, scores: LinearScores, rounding: float, parts: Parts, inputs: Floats) -> None:
        self._scores, self._rounding, self._parts, self._inputs = scores, rounding, parts, inputs
        affine, rest = scores.affine, inputs.copy()
        self._free = [(free, free.options_in(parts, inputs)) for free in affine.free]
        for free in affine.free:
            rest[:, free.inputs] = 0
        self._values = rest @ scores.weights.T + scores.intercepts
        largest = np.abs(rest if parts.changes_left is None else inputs) + affine.shifts
        largest += parts.longest_steps() @ abs(affine.slopes).T
        self._sizes = largest @ scores.sizes.T + np.abs(scores.intercepts)
        self._slopes = scores.weights @ affine.slopes

    def against_any(self, own: Indices, head_start: Floats | float) -> tuple[Floats, Mask]:
        """Find each part's worst point, and tell whether its own class leads all others throughout."""
        mix, points = np.eye(len(self._slopes))[own], self._parts.rows.copy()
        least, safe = np.full(len(own), np.inf), np.ones(len(own), bool)
        for rival in (rival for rival in range(mix.shape[1]) if (own != rival).any()):
            worst = self._worst(mix, rival, head_start)
            safe &= (worst.proved > 0) | (own == rival)
            is_worst = (worst.lead < least) & (own != rival)
            points[is_worst], least[is_worst] = worst.points[is_worst], worst.lead[is_worst]
        return points, safe

    def against_target(self, own: Indices, target: int) -> tuple[Floats, Mask]:
        """Do the same where one class must beat all others.

        It cannot if some mixture of the others leads it throughout. Over a convex set such a mixture exists
        (the minimax theorem), and its least lead is concave, so line searches climb towards it.
        """
        mix = np.eye(len(self._slopes))[own]
        points, _, proved = self._worst(mix, target, 0)
        safe = proved > 0
        for _ in range(_LINE_SEARCHES):
            gaps = self._gaps(points, target)
            if not len(at := np.flatnonzero(~safe & (gaps.max(axis=1) > 0))):
                break
            some = Leads(self._scores, self._rounding, self._parts[at], self._inputs[at])
            towards = np.eye(mix.shape[1])[gaps[at].argmax(axis=1)]
            mix[at], points[at], safe[at] = some._line_search(mix[at], towards, points[at], target)
        return points, safe

    def _line_search(
        self, start: Floats, end: Floats, points: Floats, target: int
    ) -> tuple[Floats, Floats, Mask]:
        """Bisect for the best mixture between two. The attack blends the worst points on its two sides."""
        at, shares, safe = (
            np.arange(len(start)),
            np.outer([0.0, 1.0], np.ones(len(start))),
            np.zeros(len(start), bool),
        )
        sides, gaps = np.array([points, points]), np.array([self._gaps(points, target)] * 2)
        best, least = points.copy(), gaps[0].max(axis=1)
        for turn in range(_HALVINGS):
            share = shares.mean(axis=0) if turn else shares[1].copy()
            mix = start * (1 - share[:, None]) + end * share[:, None]
            worst = self._worst(mix, target, 0)
            safe, found = safe | (worst.proved > 0), self._gaps(worst.points, target)
            side = (((end - start) * found).sum(axis=1) <= 0).astype(np.int64)
            shares[side, at], sides[side, at], gaps[side, at] = share, worst.points, found
            is_better = found.max(axis=1) < least
            best[is_better], least[is_better] = worst.points[is_better], found.max(axis=1)[is_better]
        rises, falls = ((end - start) * gaps).sum(axis=2)
        weight = (rises / np.maximum(rises - falls, 1e-300)).clip(0, 1)[:, None]
        blend = sides[0] + weight * (sides[1] - sides[0])
        blend = np.where((self._parts.moves.n_categories > 0) | np.isnan(blend), best, blend)
        return mix, np.where((least <= 0)[:, None], best, blend), np.asarray(safe)

    def _gaps(self, points: Floats, target: int) -> Floats:
        """Compute how far each class is ahead of the target."""
        scores = self._scores
        inputs = scores.affine.inputs_at(self._parts.rows, points, self._inputs)[0]
        values = inputs @ scores.weights.T + scores.intercepts
        return np.asarray(values - values[:, [target]])

    def _worst(self, mix: Floats, rival: int, head_start: Floats | float) -> Worst:
        """Lower the lead of a mixture of classes over a rival as far as the attacker can."""
        parts, signed, both = self._parts, mix.copy(), mix.copy()
        signed[:, rival] -= 1
        both[:, rival] += 1
        start, size = (signed * self._values).sum(axis=1) + head_start, (both * self._sizes).sum(axis=1)
        slopes, free = signed @ self._slopes, [self._free_move(*each, signed, both) for each in self._free]
        columns = [column.column for column, _ in self._free]
        cells, open_slopes = (
            np.reshape([move[at] for move in free], (len(free), len(mix))).T for at in (0, 3)
        )
        leads, proved = (np.reshape([move[at] for move in free], (len(free), 2, len(mix))).T for at in (1, 2))
        left, is_counted = parts.changes_left, parts.is_counted[:, columns]
        ranks = np.argsort(
            np.argsort(np.where(is_counted, proved[:, 1] - proved[:, 0], np.inf), axis=1), axis=1
        )
        counts: Any = (
            [None] if left is None else np.unique(np.unique(left)[:, None] - np.arange(len(free) + 1))
        )
        points, (least, bound) = parts.rows.copy(), np.full((2, len(mix)), np.inf)
        is_moved = np.ones_like(is_counted)
        for most in (most for most in counts if most is None or most >= 0):
            step, fall = parts.worst_step(slopes, most)
            fits = np.ones(len(mix), bool) if left is None else left >= most
            moves = is_moved if left is None else ~is_counted | (ranks < (left - most)[:, None])
            lead, sure = (
                start - fall + np.where(moves, of[:, 1], of[:, 0]).sum(axis=1) for of in (leads, proved)
            )
            sure = np.nan_to_num(sure - self._rounding * size, nan=-np.inf, neginf=-np.inf)
            at = fits & (sure < bound)
            points[at], least[at], bound[at], is_moved[at] = (
                (parts.rows + step)[at],
                lead[at],
                sure[at],
                moves[at],
            )
        points[:, columns] = np.where(is_moved, cells, parts.rows[:, columns])
        for place, column in enumerate(columns):  # An open end goes far enough to lose the lead.
            sent = is_moved[:, place] & (open_slopes[:, place] != 0) & (least > -self._rounding * size)
            beyond = np.abs(least[sent]) + np.sqrt(self._rounding) * (
                size[sent] + np.abs(leads[sent, 1]).sum(axis=1) + 1
            )
            points[sent, column] -= (least[sent] + beyond) / open_slopes[sent, place]
            least[sent] = -beyond
        return Worst(points, least, bound)

    def _free_move(self, free: FreeColumn, options: FreeOptions, signed: Floats, both: Floats) -> _FreeMove:
        parts, at, own = self._parts, np.arange(len(signed)), self._inputs[:, free.inputs]
        weights, sizes = (
            signed @ self._scores.weights[:, free.inputs],
            both @ self._scores.sizes[:, free.inputs],
        )
        leads = np.column_stack([(weights * own).sum(axis=1), _dot(weights, options.values)])
        margins = np.column_stack([(sizes * np.abs(own)).sum(axis=1), _dot(sizes, options.sizes)])
        is_possible = np.column_stack([parts.holds_row[:, free.column], options.is_possible])
        worst = np.where(is_possible, leads, np.inf).argmin(axis=1)
        proved = leads - self._rounding * margins
        least, open_slope = np.where(is_possible, proved, np.inf).min(axis=1), np.zeros(len(at))
        slope, error = weights @ free.slopes, self._rounding * (sizes @ np.abs(free.slopes))
        for place, direction, ends in [(1, -1, parts.lower), (2, 1, parts.upper)]:
            is_open = np.isinf(ends[:, free.column])
            least[is_open & (direction * slope < error)] = -np.inf
            falls = is_open & (direction * slope < 0)
            worst[falls], open_slope[falls] = place, slope[falls]
        cells = np.column_stack([parts.rows[:, free.column], options.cells])[at, worst]
        return _FreeMove(
            cells, np.array([leads[:, 0], leads[at, worst]]), np.array([proved[:, 0], least]), open_slope
        )


def _dot(weights: Floats, values: Floats) -> Floats:
    """Weigh the inputs of each option. Rows may share their options."""
    return np.asarray(weights @ values[0].T if len(values) == 1 else np.einsum("ri,roi->ro", weights, values))
