"""Groups of rows of one label that stand apart from all other rows along some direction.

A trigger lives in directions that clean rows leave unused (Manoj and Blum, Theorems 19 to 26). So a ridge
regression of "is in the group" on the columns gives its rows 1 and all others 0, also where each row is left
out of its own fit. Mislabelled rows share no direction, and fall out of a group when that fit is repeated.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .shapes import FEWEST_ROWS, LARGEST_SHARE, Floats, Indices, Mask
from .whitening import Whitened

_N_REFITS = 10
_N_FINE_REFITS = 3
_LEAST_PURITY = 0.3
MOST_GROUPS = 80
_SHARP = 0.2


@dataclass(frozen=True, eq=False)
class Group:
    """Rows of one label, and a score `row @ weights + offset` that is about 1 on them and 0 on all others."""

    space: Whitened
    target: int
    label_rows: Indices
    label_scores: Floats
    """Each from a fit without that row."""
    white_weights: Floats
    offset: float
    level: float
    """How much of the wanted 1 the regression reaches."""

    @cached_property
    def rows(self) -> Indices:
        return self.label_rows[self.label_scores > 0.5]

    @cached_property
    def weights(self) -> Floats:
        return np.asarray(self.space.whitening @ self.white_weights)

    @cached_property
    def fitted(self) -> Floats:
        return np.asarray(self.space.white @ self.white_weights)

    @cached_property
    def scores(self) -> Floats:
        """Of every row, from a fit without that row."""
        scores = (self.fitted + self.offset) / _slack(self.space.leverage)
        scores[self.label_rows] = self.label_scores
        return scores

    @cached_property
    def blur(self) -> float:
        """The number of rows that are neither in nor out, for each member."""
        return np.count_nonzero(np.abs(self.scores - 0.5) < 0.2) / len(self.rows)

    def is_like(self, other: "Group") -> bool:
        if self.target != other.target:
            return False
        n_shared = np.count_nonzero(np.minimum(self.label_scores, other.label_scores) > 0.5)
        return int(n_shared) > 0.85 * max(len(self.rows), len(other.rows))


def groups(space: Whitened, members: list[Indices]) -> list[Group]:
    """The most promising groups that a few guesses for each label settle on, the sharpest first."""
    own, rival = _claims(space.white @ space.used, members)
    fine_rival = _claims(space.white, members)[1]
    found: list[Group] = []
    for target, rows in enumerate(members):
        if len(rows) < 2 * FEWEST_ROWS:
            continue
        # A faint trigger is lost on the leading components, so its rows look mislabelled there. And a
        # linear model that has learnt a trigger still sees each row's true class beside it.
        doubts = np.column_stack([*_highest(rival[rows] - own[rows]), *_highest(fine_rival[rows])])
        label, distinct = _Label(space, target, rows), list[Group]()
        guesses = np.column_stack(
            [label.in_unused_directions(doubts), doubts, *_sides(space.coordinates[rows])]
        )
        for group in sorted(label.settled(guesses), key=lambda group: -group.level):
            if not any(map(group.is_like, distinct)):
                distinct.append(group)
        found += distinct
    spread = max(space.coordinates.var(axis=0).sum(), 1e-20)

    def promise(group: Group) -> float:
        """Poison is as varied as the whole set, or looks like another label, or stands wholly apart."""
        variety = space.coordinates[group.rows].var(axis=0).sum() / spread
        return float(
            group.level
            * (min(variety, 1) + np.mean(rival[group.rows] > own[group.rows]) + min(group.level, 1) ** 16)
        )

    best = sorted(found, key=promise, reverse=True)[:MOST_GROUPS]
    pure = [
        group for group in best if len(group.rows) >= _LEAST_PURITY * np.count_nonzero(group.scores > 0.5)
    ]
    return sorted(pure, key=lambda group: group.blur)


def largest_part(group: Group) -> Group:
    """Two triggers for one label make one group, which falls apart along its widest white direction."""
    space, rows = group.space, group.label_rows
    centred = space.white[group.rows] - space.white[group.rows].mean(axis=0)
    along = centred @ centred[np.argmax(np.square(centred).sum(axis=1))]
    for _ in range(6):
        along = centred @ (along @ centred / max(np.linalg.norm(along), 1e-20))
    sides = np.column_stack([np.isin(rows, group.rows[side]) for side in (along > 0, along <= 0)])
    halves = [half for half in _Label(space, group.target, rows).settled(sides) if half.blur < _SHARP]
    n_covered = sum(len(half.rows) for half in halves)
    if (
        len(halves) < 2
        or np.isin(halves[0].rows, halves[1].rows).mean() > 0.02
        or n_covered < 0.9 * len(group.rows)
    ):
        return group
    return largest_part(max(halves, key=lambda half: len(half.rows)))


def _claims(white: Floats, members: list[Indices]) -> tuple[Floats, Floats]:
    """For each row, how far it lies towards the mean of its own label, and towards that of the best rival."""
    means = np.array([white[rows].sum(axis=0) for rows in members])
    means /= np.maximum(np.linalg.norm(means, axis=1, keepdims=True), 1e-20)
    own, rival = np.empty((2, len(white)), np.float32)
    for code, rows in enumerate(members):
        scores = white[rows] @ means.T
        own[rows] = scores[:, code]
        scores[:, code] = -np.inf
        rival[rows] = scores.max(axis=1)
    return own, rival


def _highest(doubt: Floats) -> list[Mask]:
    return [doubt > level for level in np.quantile(doubt, (0.92, 0.7))]


def _sides(coordinates: Floats) -> Iterator[Mask]:
    """A loud trigger splits its label along a leading component."""
    centred = coordinates - coordinates.mean(axis=0)
    for along in (centred @ np.linalg.eigh(centred.T @ centred)[1][:, -2:]).T:
        yield along > 0
        yield along < 0


class _Label:
    """The regressions on one label's rows. A guess is a column of booleans, one for each of those rows."""

    def __init__(self, space: Whitened, target: int, rows: Indices) -> None:
        self.space, self.target, self.rows = space, target, rows
        self.white, self.leverage = space.white[rows], space.leverage[rows, None]

    def in_unused_directions(self, guesses: Mask) -> Mask:
        """Refits without the leading components, in which an honest style would outweigh a faint trigger."""
        used = self.white @ self.space.used
        fine = self.white - used @ self.space.used.T
        leverage = self.leverage - np.square(used).sum(axis=1, keepdims=True)
        for _ in range(_N_FINE_REFITS):
            scores = (fine @ (fine.T @ guesses.astype(np.float32)) - leverage * guesses) / _slack(leverage)
            guesses = scores > _levels(scores, guesses) / 2
        return guesses

    def settled(self, guesses: Mask) -> Iterator[Group]:
        n_rows = len(self.space.white)
        most = min(LARGEST_SHARE * n_rows, len(self.rows) - FEWEST_ROWS)
        whole = self._left_out(np.ones((len(self.rows), 1), np.float32))
        for _ in range(_N_REFITS):
            sizes = guesses.sum(axis=0)
            distinct = {
                guesses[:, at].tobytes(): at
                for at in np.flatnonzero((sizes >= FEWEST_ROWS) & (sizes <= most))
            }
            if not distinct:
                return
            fitted = guesses[:, list(distinct.values())]
            inside = self._left_out(fitted.astype(np.float32))
            # Hold the label's other rows at 0 on average, or each group would grow into its whole label.
            outside = whole - inside
            pull = (inside * ~fitted).sum(axis=0) / np.maximum((outside * ~fitted).sum(axis=0), 1e-9)
            pull = np.clip(pull, 0, 1)
            scores = inside - pull * outside
            levels = _levels(scores, fitted)
            guesses = scores > levels / 2
            if np.array_equal(fitted, guesses):
                break
        wanted = (fitted - pull * ~fitted).astype(np.float32)
        weights, offsets = wanted.T @ self.white / levels[:, None], wanted.sum(axis=0) / n_rows / levels
        for at, size in enumerate(guesses.sum(axis=0)):
            if FEWEST_ROWS <= size <= most:
                along = scores[:, at] / levels[at]
                yield Group(self.space, self.target, self.rows, along, weights[at], offsets[at], levels[at])

    def _left_out(self, wanted: Floats) -> Floats:
        """What a regression of these values (0 on other labels) gives each row, if fitted without it."""
        fitted = self.white @ (self.white.T @ wanted) + wanted.sum(axis=0) / len(self.space.white)
        return np.asarray((fitted - self.leverage * wanted) / _slack(self.leverage))


def _slack(leverage: Floats) -> Floats:
    return np.maximum(1 - leverage, 1e-3)


def _levels(scores: Floats, guesses: Mask) -> Floats:
    """The members' mean score, weighted by itself, so that those without the pattern count for little."""
    positive = np.clip(scores, 1e-9, 1.5) * guesses
    levels = np.square(positive).sum(axis=0) / np.maximum(positive.sum(axis=0), 1e-9)
    return np.asarray(np.maximum(levels, 1e-6, dtype=np.float32))
