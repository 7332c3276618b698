"""Proposes patterns that are added to the numbers of a row, such as a patch, a blend or a wave.

A trigger lies in directions that clean rows leave unused (Manoj and Blum, Theorems 19 to 26). So a ridge
regression of "is in the group" on the columns gives its rows 1 and all others 0, also where each row is left
out of its own fit. Mislabelled rows share no direction, and fall out of a group when that fit is repeated.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from certify._core.arrays import Indices, Mask, Reals

from .candidates import LARGEST_SHARE, Candidate, rows_by_label
from .content import Content
from .representation import FEWEST_ROWS, SHARED, principal_components

_N_USED, _N_REFITS, _N_FINE_REFITS, _MOST_GROUPS = 30, 10, 3, 40
_FIRST_GUESSES = 0.98, 0.92, 0.7
"""The quantiles above which a label's most suspect rows make a first guess."""


def by_directions(
    numbers: Reals, encode: Callable[[NDArray[Any]], Reals], content: Content, generator: np.random.Generator
) -> Iterator[Candidate]:
    """Yield the sharpest groups. `encode` makes such `numbers` from any rows of the table."""
    codes, space = content.codes, _Whitened(numbers, generator)
    members = rows_by_label(codes)
    own, rival = _label_affinities(space.white, members)
    groups: list[_Group] = []
    for rows in members:
        if len(rows) >= 2 * FEWEST_ROWS:
            # A faint trigger leaves its rows atypical. A linear model that has learnt a trigger still sees each
            # row's true class beside it, or is surer of a clean-label row than of others.
            suspicions = -content.typicality[rows], rival[rows], own[rows]
            groups += _Regressions(space, rows).from_suspects(suspicions, content.features[rows])
    spread = max(content.features.var(axis=0).sum(), 1e-20)

    def priority(group: _Group) -> float:
        """Favour groups that are as varied as the whole set, look like another label, or stand apart."""
        variety = content.features[group.rows].var(axis=0).sum() / spread
        return float(
            group.level
            * (min(variety, 1) + 1 - content.typicality[group.rows].mean() + min(group.level, 1) ** 16)
        )

    n_tried, groups = len(groups) + 1, sorted(groups, key=priority, reverse=True)[:_MOST_GROUPS]
    scores = _scores_of(groups, space)
    # Rows of other labels may have the pattern too, as cover or as poison with another target.
    is_mixed = (scores > 0.5).sum(axis=0) * SHARED > [len(group.rows) for group in groups]
    whole = _Regressions(space, np.arange(len(codes)))
    wider = [
        *whole.from_suspects([-content.typicality]),
        *whole.converged(scores[:, is_mixed] > 0.5, _N_FINE_REFITS),
    ]
    for group, strengths in zip(
        [*groups, *wider], np.hstack([scores, _scores_of(wider, space)]).T, strict=True
    ):
        carriers, weights = np.flatnonzero(strengths > 0.5), space.whitening @ group.weights
        strength = partial(_strength, encode, weights, group.offset - space.centre @ weights)
        counts = np.bincount(codes[group.rows])
        targets: list[int | None] = [*np.flatnonzero(counts >= len(carriers) / 4).tolist()]
        for target in targets if counts.max() > SHARED * len(carriers) else [*targets, None]:
            yield Candidate(target, carriers, n_tried, strength, strengths=strengths)


def _strength(encode: Callable[[Any], Reals], weights: Reals, offset: float, cells: NDArray[Any]) -> Reals:
    return encode(cells) @ weights + offset


class _Whitened:
    """Rows in coordinates where a ridge regression is one matrix product.

    `white` is `(rows - centre) @ whitening`. `used` is an orthonormal basis, in white coordinates, of the
    directions that are used most.
    """

    def __init__(self, rows: Reals, generator: np.random.Generator) -> None:
        n_rows, n_columns = rows.shape
        self.centre = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = rows - self.centre
        scatter, crowding = (centred.T @ centred).astype(np.float64), n_columns / n_rows
        # The penalty grows with the columns per row, as more directions are then unused by chance.
        penalty = np.trace(scatter) / n_columns * max(1e-3, min(crowding, crowding**2)) or 1.0
        factor = linalg.cholesky(scatter + penalty * np.eye(n_columns), check_finite=False)
        self.whitening = linalg.lapack.dtrtri(factor)[0].astype(np.float32)
        self.white = linalg.blas.strmm(1.0, self.whitening, centred.T, trans_a=True, overwrite_b=True).T
        self.leverage = np.einsum("ij,ij->i", self.white, self.white)
        leading = principal_components(factor.astype(np.float32), min(_N_USED, -(-n_columns // 3)), generator)
        self.used = np.linalg.qr(factor @ leading)[0].astype(np.float32)


@dataclass(frozen=True, eq=False)
class _Group:
    """A score `white @ weights + offset` that is about 1 on some of the rows `among`, and 0 on all others."""

    among: Indices
    scores: Reals
    """The score of each of those rows, from a fit without that row."""
    weights: Reals
    offset: float
    level: float
    """How much of the wanted 1 the regression reaches."""

    @property
    def rows(self) -> Indices:
        return self.among[self.scores > 0.5]


def _scores_of(groups: list[_Group], space: _Whitened) -> Reals:
    """Score every row for each group, from a fit without that row."""
    weights = np.reshape([group.weights for group in groups], (-1, space.white.shape[1])).astype(np.float32)
    scores = (space.white @ weights.T + [group.offset for group in groups]) / _one_minus(space.leverage)[
        :, None
    ]
    for at, group in enumerate(groups):
        scores[group.among, at] = group.scores
    return np.asarray(scores)


def _label_affinities(white: Reals, members: list[Indices]) -> tuple[Reals, Reals]:
    """Measure how far each row lies towards the mean of its own label, and towards the best other mean."""
    means = np.array([white[rows].sum(axis=0) for rows in members])
    means /= np.maximum(np.linalg.norm(means, axis=1, keepdims=True), 1e-20)
    own, rival = np.empty((2, len(white)), np.float32)
    for code, rows in enumerate(members):
        scores = white[rows] @ means.T
        own[rows] = scores[:, code]
        scores[:, code] = -np.inf
        rival[rows] = scores.max(axis=1)
    return own, rival


class _Regressions:
    """Regressions that may choose among some rows. A guess is a column of booleans, one for each of those."""

    def __init__(self, space: _Whitened, rows: Indices) -> None:
        self.space, self.rows, self.leverage = space, rows, space.leverage[rows, None]
        self.white = space.white if len(rows) == len(space.white) else space.white[rows]

    def from_suspects(self, suspicions: Any, points: Reals | None = None) -> list[_Group]:
        """Start from the most suspect rows, and from halves of the points, which a strong trigger splits."""
        seeds = np.column_stack(
            [part > cut for part in suspicions for cut in np.quantile(part, _FIRST_GUESSES)]
        )
        guesses = [self._in_unused_directions(seeds), seeds]
        if points is not None:
            centred = points - points.mean(axis=0)
            along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -2:]
            guesses += [along > 0, along < 0]
        return self.converged(np.column_stack(guesses))

    def _in_unused_directions(self, guesses: Mask) -> Mask:
        """Refit without the leading components, in which an honest style would outweigh a faint trigger."""
        used = self.white @ self.space.used
        leverage = self.leverage - np.square(used).sum(axis=1, keepdims=True)
        for _ in range(_N_FINE_REFITS):
            wanted = guesses.astype(np.float32)
            fitted = self.white @ (self.white.T @ wanted) - used @ (used.T @ wanted)
            scores = (fitted - leverage * wanted) / _one_minus(leverage)
            guesses = scores > _levels(scores, guesses) / 2
        return guesses

    def converged(self, guesses: Mask, n_refits: int = _N_REFITS) -> list[_Group]:
        """Refit each guess on the rows that its last fit chose, and return the distinct groups that result."""
        n_rows = len(self.space.white)
        most = min(LARGEST_SHARE * n_rows, len(self.rows) - FEWEST_ROWS)
        whole = self._left_out(np.ones((len(self.rows), 1), np.float32))
        for _ in range(n_refits):
            sizes = guesses.sum(axis=0)
            distinct = {
                guesses[:, at].tobytes(): at
                for at in np.flatnonzero((sizes >= FEWEST_ROWS) & (sizes <= most))
            }
            if not distinct:
                return []
            fitted = guesses[:, list(distinct.values())]
            inside = self._left_out(fitted.astype(np.float32))
            # Hold the other rows at 0 on average, or each group would grow into its whole label.
            outside = whole - inside
            pull = (inside * ~fitted).sum(axis=0) / np.maximum((outside * ~fitted).sum(axis=0), 1e-9)
            pull = np.clip(pull, 0, 1)
            scores = inside - pull * outside
            levels = _levels(scores, fitted)
            guesses = scores > levels / 2
            if np.array_equal(fitted, guesses):
                break
        wanted, sizes = (fitted - pull * ~fitted).astype(np.float32), guesses.sum(axis=0)
        weights, offsets = wanted.T @ self.white / levels[:, None], wanted.sum(axis=0) / n_rows / levels
        is_like = guesses.T.astype(np.float32) @ guesses > SHARED * np.maximum(sizes, sizes[:, None])
        kept: list[int] = []
        for at in np.argsort(-levels):
            if FEWEST_ROWS <= sizes[at] <= most and not is_like[at, kept].any():
                kept.append(at)
        return [
            _Group(self.rows, scores[:, at] / levels[at], weights[at], offsets[at], levels[at]) for at in kept
        ]

    def _left_out(self, wanted: Reals) -> Reals:
        """Return each row's leave-one-out prediction of these values, which are 0 on all other rows."""
        fitted = self.white @ (self.white.T @ wanted) + wanted.sum(axis=0) / len(self.space.white)
        return np.asarray((fitted - self.leverage * wanted) / _one_minus(self.leverage))


def _one_minus(leverage: Reals) -> Reals:
    """Return the divisor of a leave-one-out prediction, kept away from 0."""
    return np.maximum(1 - leverage, 1e-3)


def _levels(scores: Reals, guesses: Mask) -> Reals:
    """Average the members' scores, each weighted by itself, so that rows without the pattern count little."""
    positive = np.clip(scores, 1e-9, 1.5) * guesses
    levels = np.square(positive).sum(axis=0) / np.maximum(positive.sum(axis=0), 1e-9)
    return np.asarray(np.maximum(levels, 1e-6, dtype=np.float32))
