"""Proposes patterns that are added to the numbers of a row, such as a patch, a blend or a wave.

A trigger lies in directions that clean rows leave unused (Manoj and Blum, Theorems 19 to 26). So a ridge
regression of "is in the group" on the columns gives its rows 1 and all others 0, also where each row is left
out of its own fit. Mislabelled rows share no direction, and fall out of a group when that fit is repeated.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from certify._core.arrays import Indices, Mask, Reals

from .candidates import LARGEST_SHARE, Candidate, can_be_poison, largest
from .content import Content, rows_by_label
from .representation import FEWEST_ROWS, SHARED, principal_components

_N_USED, _N_REFITS, _N_FINE_REFITS, _MOST_GROUPS, _N_SAMPLED = 30, 8, 3, 24, 10_000
_ALIKE = 0.9
_LEAST_SEPARATION = 3.5
"""How far a group must lie from the other rows along its direction, in their standard deviations."""
_FIRST_GUESSES = 0.98, 0.92, 0.7
"""The quantiles above which a label's most suspect rows make a first guess."""


def by_directions(
    numbers: Reals, encode: Callable[[NDArray[Any]], Reals], content: Content, generator: np.random.Generator
) -> Iterator[Candidate]:
    """Yield the sharpest groups. `encode` makes such `numbers` from any rows of the table."""
    codes, space = content.codes, _Whitened(numbers, generator)

    def stands_apart(group: _Group) -> bool:
        return group.level * len(codes) > _LEAST_SEPARATION**2 * (1 - group.level) * len(group.rows)

    members = rows_by_label(codes)
    own, rival = _label_affinities(space.white, members)
    groups: list[_Group] = []
    for rows in members:
        if len(rows) >= 2 * FEWEST_ROWS:
            # A faint trigger leaves its rows atypical. A linear model that has learnt a trigger still sees
            # each row's true class beside it, or is surer of a clean-label row than of others.
            # A strong trigger makes outliers.
            suspicions = -content.typicality[rows], rival[rows], own[rows], space.leverage[rows]
            groups += _Regressions(space, rows).from_seeds(
                [*_highest(suspicions)], _halves(content.features[rows])
            )
    # Rows of other labels may have the pattern too, as cover or as poison with another target.
    lack = [
        group.level * (0.5 - content.typicality[group.rows]).sum() / len(group.rows) ** 0.5
        for group in groups
    ]
    least_typical = largest(np.array(lack), _MOST_GROUPS // 3)
    seeds = [np.bincount(groups[at].rows, minlength=len(codes)) > 0 for at in least_typical]
    wider = _Regressions(space, np.arange(len(codes))).from_seeds([*seeds, *_highest([-content.typicality])])
    n_tried = len(groups) + len(wider)
    groups = [*_best(list(filter(stands_apart, groups)), space, content), *filter(stands_apart, wider)]
    for group, strengths in zip(groups, _scores_of(groups, space), strict=True):
        carriers, weights = np.flatnonzero(strengths > 0.5), space.whitening @ group.weights
        strength = partial(_strength, encode, weights, group.offset - space.centre @ weights)
        counts = np.bincount(codes[group.rows])
        targets: list[Any] = np.flatnonzero(can_be_poison(counts, len(carriers), len(codes))).tolist()
        if len(group.among) == len(codes) and counts.max() < SHARED * len(carriers):
            targets.append(None)
        yield from (Candidate(target, carriers, n_tried, strength, strengths=strengths) for target in targets)


def _highest(suspicions: Any) -> Iterator[Mask]:
    return (part > cut for part in suspicions for cut in np.quantile(part, _FIRST_GUESSES))


def _halves(points: Reals) -> list[Mask]:
    """Halve a label's rows along two leading components, where a strong trigger splits them."""
    centred = points - points.mean(axis=0)
    along = np.linalg.eigh(centred.T @ centred)[1][:, -2:].T @ centred.T
    return [*(along > 0), *(along < 0)]


def _best(groups: list["_Group"], space: "_Whitened", content: Content) -> list["_Group"]:
    """Favour groups that are as varied as the whole set, look like another label, and have a sharp edge."""
    spread, step = max(content.features.var(axis=0).sum(), 1e-20), 1 + len(content.codes) // _N_SAMPLED

    def priority(group: _Group) -> float:
        rows = group.rows[:: 1 + len(group.rows) // _N_SAMPLED]
        variety = min(content.features[rows].var(axis=0).sum() / spread, 1)
        return float(variety + 2 * max(0.5 - content.typicality[rows].mean(), 0))

    ranked = sorted(
        ((priority(group), group) for group in groups), key=lambda pair: -pair[0] * pair[1].level ** 0.5
    )
    ranked = ranked[: 15 * _MOST_GROUPS]
    scores = _scores_of([group for _, group in ranked], space, step)
    n_between = step * np.count_nonzero(np.abs(scores - 0.5) < 0.2, axis=1)
    sharpness = 1 / (1 + n_between / [len(group.rows) for _, group in ranked])
    chosen = (
        largest(sharpness * [value for value, _ in ranked], _MOST_GROUPS),
        largest(sharpness, _MOST_GROUPS // 2),
    )
    return [ranked[at][1] for at in dict.fromkeys(np.concatenate(chosen).tolist())]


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

    @cached_property
    def rows(self) -> Indices:
        return self.among[self.scores > 0.5]


def _scores_of(groups: list[_Group], space: _Whitened, step: int = 1) -> Reals:
    """Score every row, or every so many, for each group. All of them are scored by a fit without them."""
    weights = np.array([group.weights for group in groups], np.float32).reshape(-1, space.white.shape[1])
    offsets = np.array([group.offset for group in groups], np.float32)[:, None]
    scores = (weights @ space.white[::step].T + offsets) / _one_minus(space.leverage[::step])
    for line, group in zip(scores, groups if step == 1 else (), strict=False):
        line[group.among] = group.scores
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
    """Regressions that may choose among some rows. A guess is a line of booleans, one for each of those."""

    def __init__(self, space: _Whitened, rows: Indices) -> None:
        self.space, self.rows, self.leverage = space, rows, space.leverage[rows]
        self.white = space.white if len(rows) == len(space.white) else space.white[rows]

    def from_seeds(self, seeds: list[Mask], others: Sequence[Mask] = ()) -> list[_Group]:
        refined = self._in_unused_directions(np.array(seeds)) if self.white.shape[1] > _N_USED else ()
        return self._converged(np.array([*refined, *seeds, *others]))

    def _in_unused_directions(self, guesses: Mask) -> Mask:
        """Refit without the leading components, in which an honest style would outweigh a faint trigger."""
        used = self.white @ self.space.used
        leverage = self.leverage - np.square(used).sum(axis=1)
        for _ in range(_N_FINE_REFITS):
            wanted = guesses.astype(np.float32)
            fitted = wanted @ self.white @ self.white.T - wanted @ used @ used.T
            scores = (fitted - leverage * wanted) / _one_minus(leverage)
            guesses = scores > _levels(scores, wanted) / 2
        return guesses

    def _converged(self, guesses: Mask) -> list[_Group]:
        """Refit each guess on the rows that its last fit chose, and return the distinct groups."""
        n_rows = len(self.space.white)
        most = min(LARGEST_SHARE * n_rows, len(self.rows) - FEWEST_ROWS)
        whole = self._left_out(np.ones((1, len(self.rows)), np.float32))[0]
        for _ in range(_N_REFITS):
            wanted = guesses.astype(np.float32)
            overlaps = wanted @ wanted.T
            sizes = overlaps.diagonal()
            is_kept = (sizes >= FEWEST_ROWS) & (sizes <= most)
            are_alike = overlaps > _ALIKE * np.maximum(sizes, sizes[:, None])
            is_kept &= ~np.tril(are_alike & is_kept, -1).any(axis=1)
            fitted, wanted = guesses[is_kept], wanted[is_kept]
            inside = self._left_out(wanted)
            # Hold the other rows at 0 on average, or each group would grow into its whole label.
            leak = inside.sum(axis=1) - np.vecdot(inside, wanted)
            pull = np.clip(leak / np.maximum(whole.sum() - wanted @ whole - leak, 1e-9), 0, 1)[:, None]
            scores = (1 + pull) * inside - pull * whole
            levels = _levels(scores, wanted)
            guesses = scores > levels / 2
            if np.array_equal(fitted, guesses):
                break
        wanted, sizes = ((1 + pull) * wanted - pull) / levels, guesses.sum(axis=1)
        parts = zip(
            scores / levels, wanted @ self.white, wanted.sum(axis=1) / n_rows, levels[:, 0], strict=True
        )
        return [
            _Group(self.rows, *part)
            for part, size in zip(parts, sizes, strict=True)
            if FEWEST_ROWS <= size <= most
        ]

    def _left_out(self, wanted: Reals) -> Reals:
        """Return each row's leave-one-out prediction of these values, which are 0 on all other rows."""
        means = wanted.sum(axis=1, keepdims=True) / len(self.space.white)
        fitted = wanted @ self.white @ self.white.T + means
        return np.asarray((fitted - self.leverage * wanted) / _one_minus(self.leverage))


def _one_minus(leverage: Reals) -> Reals:
    """Return the divisor of a leave-one-out prediction, kept away from 0."""
    return np.maximum(1 - leverage, 1e-3)


def _levels(scores: Reals, wanted: Reals) -> Reals:
    """Average the members' scores, each weighted by itself, so that rows without the pattern count little."""
    positive = np.clip(scores, 1e-9, 1.5) * wanted
    levels = np.vecdot(positive, positive) / np.maximum(positive.sum(axis=1), 1e-9)
    return np.asarray(np.maximum(levels, 1e-6)[:, None])
