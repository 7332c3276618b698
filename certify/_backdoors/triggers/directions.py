"""The search by directions: groups of rows of one label that stand apart from all other rows.

A trigger lies in directions that clean rows leave unused (Manoj and Blum, Theorems 19 to 26). So a ridge
regression of "is in the group" on the columns gives its rows 1 and all others 0, also where each row is left
out of its own fit. Mislabelled rows share no direction, and fall out of a group when that fit is repeated.

Each group is then tested, since an honest subclass can stand apart too. Poison is ordinary rows of other
labels, moved. So with the move undone it must overlap those rows, and as it stands, a model that never saw it
must not give it its label. An honest subclass has a shape of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special

from certify._core.arrays import Indices, Mask, Reals
from certify._core.subspace import leading_subspace

from .candidates import (
    LARGEST_SHARE,
    LEVEL,
    Candidate,
    is_overwhelming,
    lies_among_other_labels,
    log_chance_of_lying_low,
    ridge_penalty,
    rows_by_label,
)
from .representation import FEWEST_ROWS, Conditions, Representation

_N_COMPONENTS = 30
_N_SPARE = 10

_N_REFITS = 10
_N_FINE_REFITS = 3
_LEAST_PURITY = 0.3
_MOST_GROUPS = 80
_SHARP = 0.2

_N_KNOWN, _N_QUERIES = 2000, 150
_SAME_SHAPE, _SIMILAR_SHAPE = 0.05, 0.14
_OVERLAPPING, _NEAR = 1.14, 1.5
"""The largest distance ratios: with the move undone, and with only its direction taken away."""
_FAR_APART = 12
"""In standard deviations of the other rows, along the group's direction. Honest images seldom reach 8."""
_BEYOND_OTHERS, _WEAK_CONTRAST = -1, 0.5
_FEWEST_WITHOUT_GAP, _FEWEST_FROM_FEW = 30, 15
_LARGEST_SHARE_FROM_FEW = 0.22

_N_NEIGHBOURS = 8


def by_directions(
    data: Representation, codes: Indices, generator: np.random.Generator
) -> Iterator[Candidate]:
    """Yield the groups that pass the tests, the sharpest first."""
    if data.numbers is None:
        return
    space, order = _Whitened(data.numbers, generator), generator.permutation(len(codes))
    is_taken = np.zeros(len(codes), bool)
    for group in _propose_groups(space, rows_by_label(codes)):
        if (
            is_taken[group.rows].mean() > 0.1
            or (found := _sources_of(group, codes, order, _MOST_GROUPS)) is None
        ):
            continue
        part = _largest_part(group)
        # A trigger scores low on a row that already resembles it, so cut as low as is safe.
        cut = np.clip(np.quantile(part.scores[codes != part.target], 0.999), 0.3, 0.5)
        rows = part.label_rows[part.label_scores > cut]
        rows = np.union1d(rows, _exact_matches(part.rows, part.label_rows, data.conditions))
        is_taken[group.rows] = True
        threshold = float(cut - part.offset + space.centre @ part.weights)
        yield Candidate(part.target, rows, *found, weights=part.weights, threshold=threshold)


def _exact_matches(rows: Indices, label_rows: Indices, conditions: Conditions) -> Indices:
    """Find the label's rows that meet every condition which these rows share, if hardly any others do."""
    places = conditions.shared_by(rows)
    covered = np.flatnonzero(conditions.matrix[:, places].sum(axis=1) == len(places))
    return np.intersect1d(covered, label_rows) if len(covered) < 1.2 * len(rows) else rows


class _Whitened:
    """Rows in coordinates where a ridge regression is one matrix product.

    `white` is `rows @ whitening`, for centred rows. `coordinates` are along the leading principal
    `components`. `used` is an orthonormal basis, in white coordinates, of the directions used most.
    """

    def __init__(self, rows: Reals, generator: np.random.Generator) -> None:
        n_rows, n_columns = rows.shape
        self.centre = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.rows = rows - self.centre
        scatter = (self.rows.T @ self.rows).astype(np.float64)
        factor = linalg.cholesky(
            scatter + ridge_penalty(scatter, n_rows) * np.eye(n_columns), check_finite=False
        )
        self.whitening = linalg.lapack.dtrtri(factor)[0].astype(np.float32)
        self.white = linalg.blas.strmm(1.0, self.whitening, self.rows.T, trans_a=True).T
        self.leverage = np.einsum("ij,ij->i", self.white, self.white)
        self.components = _leading_directions(scatter, _N_COMPONENTS + _N_SPARE, generator)
        self.coordinates = self.rows @ self.components
        n_used = min(_N_COMPONENTS, -(-n_columns // 3))
        self.used = np.linalg.qr(factor @ self.components[:, :n_used])[0].astype(np.float32)


def _leading_directions(scatter: Reals, count: int, generator: np.random.Generator) -> Reals:
    """Approximate the eigenvectors of the largest eigenvalues, largest first."""
    start = generator.standard_normal((len(scatter), min(len(scatter), count + _N_SPARE)))
    basis = leading_subspace(lambda columns: scatter @ columns, start, 4)
    rotation = np.linalg.eigh(basis.T @ scatter @ basis)[1]
    return np.asarray((basis @ rotation[:, : -count - 1 : -1]).astype(np.float32))


@dataclass(frozen=True, eq=False)
class _Group:
    """Rows of one label, and a score `row @ weights + offset` that is about 1 on them and 0 on all others."""

    space: _Whitened
    target: int
    label_rows: Indices
    label_scores: Reals
    """The score of each of the label's rows, from a fit without that row."""
    white_weights: Reals
    offset: float
    level: float
    """How much of the wanted 1 the regression reaches."""

    @cached_property
    def rows(self) -> Indices:
        return self.label_rows[self.label_scores > 0.5]

    @cached_property
    def weights(self) -> Reals:
        return np.asarray(self.space.whitening @ self.white_weights)

    @cached_property
    def fitted(self) -> Reals:
        return np.asarray(self.space.white @ self.white_weights)

    @cached_property
    def scores(self) -> Reals:
        """The score of every row, from a fit without that row."""
        scores = (self.fitted + self.offset) / _one_minus(self.space.leverage)
        scores[self.label_rows] = self.label_scores
        return scores

    @cached_property
    def ambiguity(self) -> float:
        """The number of rows that are neither in nor out, for each member."""
        return np.count_nonzero(np.abs(self.scores - 0.5) < 0.2) / len(self.rows)

    def is_like(self, other: "_Group") -> bool:
        if self.target != other.target:
            return False
        n_shared = np.count_nonzero(np.minimum(self.label_scores, other.label_scores) > 0.5)
        return int(n_shared) > 0.85 * max(len(self.rows), len(other.rows))


def _propose_groups(space: _Whitened, members: list[Indices]) -> list[_Group]:
    """Refit a few first guesses for each label, and return the best groups, the sharpest first."""
    own, rival = _label_affinities(space.white @ space.used, members)
    fine_rival = _label_affinities(space.white, members)[1]
    found: list[_Group] = []
    for target, rows in enumerate(members):
        if len(rows) < 2 * FEWEST_ROWS:
            continue
        # A faint trigger is lost on the leading components, so its rows look mislabelled there. And a
        # linear model that has learnt a trigger still sees each row's true class beside it.
        seeds = np.column_stack([*_highest(rival[rows] - own[rows]), *_highest(fine_rival[rows])])
        label, distinct = _LabelRegressions(space, target, rows), list[_Group]()
        guesses = np.column_stack(
            [label.in_unused_directions(seeds), seeds, *_sides(space.coordinates[rows])]
        )
        for group in sorted(label.converged(guesses), key=lambda group: -group.level):
            if not any(map(group.is_like, distinct)):
                distinct.append(group)
        found += distinct
    spread = max(space.coordinates.var(axis=0).sum(), 1e-20)

    def priority(group: _Group) -> float:
        """Favour groups that are as varied as the whole set, look like another label, or stand apart."""
        variety = space.coordinates[group.rows].var(axis=0).sum() / spread
        return float(
            group.level
            * (min(variety, 1) + np.mean(rival[group.rows] > own[group.rows]) + min(group.level, 1) ** 16)
        )

    best = sorted(found, key=priority, reverse=True)[:_MOST_GROUPS]
    pure = [
        group for group in best if len(group.rows) >= _LEAST_PURITY * np.count_nonzero(group.scores > 0.5)
    ]
    return sorted(pure, key=lambda group: group.ambiguity)


def _largest_part(group: _Group) -> _Group:
    """Split a group that holds several triggers, along its widest white direction, and keep the largest."""
    space, rows = group.space, group.label_rows
    centred = space.white[group.rows] - space.white[group.rows].mean(axis=0)
    along = centred @ centred[np.argmax(np.square(centred).sum(axis=1))]
    for _ in range(6):
        along = centred @ (along @ centred / max(np.linalg.norm(along), 1e-20))
    sides = np.column_stack([np.isin(rows, group.rows[side]) for side in (along > 0, along <= 0)])
    halves = [
        half
        for half in _LabelRegressions(space, group.target, rows).converged(sides)
        if half.ambiguity < _SHARP
    ]
    n_covered = sum(len(half.rows) for half in halves)
    if (
        len(halves) < 2
        or np.isin(halves[0].rows, halves[1].rows).mean() > 0.02
        or n_covered < 0.9 * len(group.rows)
    ):
        return group
    return _largest_part(max(halves, key=lambda half: len(half.rows)))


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


def _highest(scores: Reals) -> list[Mask]:
    """Mark the highest 8% and the highest 30% of the scores."""
    return [scores > level for level in np.quantile(scores, (0.92, 0.7))]


def _sides(coordinates: Reals) -> Iterator[Mask]:
    """Halve the rows along each of two leading components, where a strong trigger splits its label."""
    centred = coordinates - coordinates.mean(axis=0)
    for along in (centred @ np.linalg.eigh(centred.T @ centred)[1][:, -2:]).T:
        yield along > 0
        yield along < 0


class _LabelRegressions:
    """The regressions on one label's rows. A guess is a column of booleans, one for each of those rows."""

    def __init__(self, space: _Whitened, target: int, rows: Indices) -> None:
        self.space, self.target, self.rows = space, target, rows
        self.white, self.leverage = space.white[rows], space.leverage[rows, None]

    def in_unused_directions(self, guesses: Mask) -> Mask:
        """Refit without the leading components, in which an honest style would outweigh a faint trigger."""
        used = self.white @ self.space.used
        fine = self.white - used @ self.space.used.T
        leverage = self.leverage - np.square(used).sum(axis=1, keepdims=True)
        for _ in range(_N_FINE_REFITS):
            scores = (fine @ (fine.T @ guesses.astype(np.float32)) - leverage * guesses) / _one_minus(
                leverage
            )
            guesses = scores > _levels(scores, guesses) / 2
        return guesses

    def converged(self, guesses: Mask) -> Iterator[_Group]:
        """Refit each guess on the rows that its last fit chose, until they stay the same."""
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
                yield _Group(self.space, self.target, self.rows, along, weights[at], offsets[at], levels[at])

    def _left_out(self, wanted: Reals) -> Reals:
        """Return each row's leave-one-out prediction of these values, which are 0 on other labels."""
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


def _sources_of(group: _Group, codes: Indices, order: Indices, n_tried: int) -> tuple[Indices, bool] | None:
    """Find the labels that the group's rows come from, and whether the evidence is overwhelming.

    Return None if the group passes for honest. `order` is a random order of the rows.
    """
    n_others = np.count_nonzero(codes != group.target)
    if min(len(codes) - n_others - len(group.rows), n_others - _N_NEIGHBOURS) < FEWEST_ROWS:
        return None
    has_gap, every_label = _has_gap(group.scores), np.flatnonzero(np.bincount(codes))
    if not has_gap and (len(every_label) < 6 or len(group.rows) < _FEWEST_WITHOUT_GAP):
        return None
    tests, other_labels = _GroupTests(group, codes, order), every_label[every_label != group.target]

    def explanations() -> Iterator[Indices]:
        if (
            tests.overlaps(other_labels, _SIMILAR_SHAPE if has_gap else _SAME_SHAPE)
            and tests.others_are_varied()
        ):
            yield other_labels
        if not has_gap or len(group.rows) > _LARGEST_SHARE_FROM_FEW * len(codes):
            return
        for sources in (other_labels, every_label):
            if tests.overlaps(sources, _SIMILAR_SHAPE) and (
                tests.is_far_apart() or tests.is_oddly_moved(sources)
            ):
                yield sources
        is_plain = len(group.rows) >= _FEWEST_WITHOUT_GAP and tests.is_far_apart()
        # A trigger over the whole row can bend distances, and still leave the mixture of labels.
        if is_plain and tests.has_shape(other_labels, _SAME_SHAPE) and tests.others_are_varied():
            yield other_labels
        # In an embedding of texts many honest topics are far apart, so they too need a source's shape.
        for sources in tests.likely_sources() if len(group.rows) >= _FEWEST_FROM_FEW else ():
            if tests.overlaps(sources, _SIMILAR_SHAPE if tests.is_far_apart() else _SAME_SHAPE) and (
                tests.is_far_apart() or (tests.is_oddly_moved(sources) and tests.is_near())
            ):
                yield sources

    if (sources := next(explanations(), None)) is None:
        return None
    (position, evidence), needed = tests.label_evidence(), np.log(n_tried / LEVEL)
    if not (
        lies_among_other_labels(position, np.mean(codes[tests.rest] == group.target)) and evidence > needed
    ):
        return None
    return sources, is_overwhelming(evidence, needed, position, len(group.rows))


def _has_gap(scores: Reals) -> bool:
    """Tell whether more rows score about 1 than a little less. The tail of one cloud thins out instead."""
    chances = []
    for low, width in ((0.3, 0.4), (0.45, 0.3)):
        n_between = np.count_nonzero((scores > low) & (scores < low + width))
        n_on = np.count_nonzero(np.abs(scores - 1) < width / 2)
        chances.append(special.bdtr(n_between, n_between + n_on, 0.5))
    return bool(min(chances) < 0.02)


class _GroupTests:
    """The tests of one group against the other rows, on the leading principal components."""

    def __init__(self, group: _Group, codes: Indices, order: Indices) -> None:
        space = group.space
        self.group, self.space, self.codes = group, space, codes
        self.is_member = np.zeros(len(codes), bool)
        self.is_member[group.rows] = True
        self.rest, self.suspects = order[~self.is_member[order]], order[self.is_member[order]][:_N_QUERIES]
        is_target = codes[self.rest] == group.target
        self.honest, self.others = self.rest[is_target][:_N_QUERIES], self.rest[~is_target][:_N_QUERIES]
        self.known = np.union1d(self.rest[:_N_KNOWN], self.honest[: 3 * _N_NEIGHBOURS])
        # The leading components of the rest alone, since a strong trigger is one of the whole set's.
        covariance = np.atleast_2d(np.cov(space.coordinates[self.known].T))
        axes = np.linalg.eigh(covariance)[1][:, -_N_COMPONENTS:].astype(np.float32)
        self.points = space.coordinates @ axes
        lift = group.weights @ space.components @ axes / (group.weights @ group.weights)
        self.flat = self.points - np.outer(group.fitted, lift)
        """The points without the group's own direction."""

    def has_shape(self, sources: Indices, tolerance: float) -> bool:
        """Tell whether the group, without its own direction, has the covariance of these labels."""
        peers = self._rows_of(sources)
        flat, flat_peers = self.flat[self.group.rows], self.flat[peers]
        if len(peers) < 2 * FEWEST_ROWS or _shape_difference(flat, flat_peers) > tolerance:
            return False
        return _spans_labels(flat, flat_peers, self.codes[peers], 2 * tolerance)

    def overlaps(self, sources: Indices, tolerance: float) -> bool:
        """Tell whether the group, with its move undone, lies as near these labels as their own rows do."""
        if not self.has_shape(sources, tolerance):
            return False
        peers = self._rows_of(sources)
        # Blending in a trigger also fades a row, so the spread is restored along with the centre.
        own, source = self.points[self.suspects], self.points[peers]
        scale = np.sqrt(source.var(axis=0).sum() / max(own.var(axis=0, ddof=1).sum(), 1e-20))
        undone = self.points.copy()
        undone[self.suspects] = (own - own.mean(axis=0)) * scale + source.mean(axis=0)
        limit = _OVERLAPPING + 0.3 / np.sqrt(len(self.suspects))
        return bool(
            0.5 < scale < 8 and _distance_ratio(undone, self.suspects, peers[:_N_QUERIES], self.known) < limit
        )

    def is_near(self) -> bool:
        return _distance_ratio(self.flat, self.suspects, self.others, self.known) < _NEAR

    def is_far_apart(self) -> bool:
        scores = self.group.scores
        return bool(np.median(scores[self.is_member]) > _FAR_APART * scores[self.rest].std())

    def others_are_varied(self) -> bool:
        """Tell whether five or more other labels lie apart. No honest subclass is a mixture of them all."""
        labels = self.codes[self.others]
        by_chance = np.square(np.bincount(labels) / len(labels)).sum()
        agreement = np.mean(self._votes[1] == labels[:, None])
        return bool(by_chance < 0.24 and agreement > by_chance + 0.25)

    def is_oddly_moved(self, sources: Indices) -> bool:
        """Tell whether the move is slight or in unused directions. Any other gives an ordinary cluster."""
        peers, rows = self._rows_of(sources), self.space.rows
        apart = self.points[self.suspects].mean(axis=0) - self.points[peers].mean(axis=0)
        shift = rows[self.suspects].mean(axis=0) - rows[peers].mean(axis=0)
        is_slight = apart @ apart < self.points[peers].var(axis=0).sum() / 4
        return bool(is_slight or shift @ shift > 5 * np.std(rows[self.known] @ shift))

    def likely_sources(self) -> list[Indices]:
        votes = np.bincount(self._labels_near(self.suspects).ravel(), minlength=self.group.target + 1)
        votes[self.group.target] = 0
        return [np.flatnonzero(votes >= max(1, share * votes.max())) for share in (1, 0.25)]

    def label_evidence(self) -> tuple[float, float]:
        """Return the group's position, and minus the log of the chance that honest rows would lie as low.

        The rows are scored by their neighbours or by a linear model, whichever tells the target from the
        other labels better.
        """
        by_votes = [np.mean(labels == self.group.target, axis=1) for labels in self._votes]
        suspects, others, honest = max(
            by_votes, self._linear_scores(), key=lambda scores: _contrast(*scores[1:])
        )
        position = (suspects.mean() - others.mean()) / max(honest.mean() - others.mean(), 1e-9)
        # Poison lies among the other labels. A score that hardly tells labels apart, and yet puts the group
        # far beyond them, only reacts to the pattern itself, as it would to any rare value.
        if position < _BEYOND_OTHERS and _contrast(others, honest) < _WEAK_CONTRAST:
            return position, 0
        return position, -log_chance_of_lying_low(suspects, honest)

    @cached_property
    def _votes(self) -> list[Indices]:
        return [self._labels_near(rows) for rows in (self.suspects, self.others, self.honest)]

    def _labels_near(self, rows: Indices) -> Indices:
        return self.codes[_nearest(self.points, rows, self.known)[0]]

    def _linear_scores(self) -> list[Reals]:
        """Score rows by a regression of "has the target label" in which the group has its own intercept."""
        white, is_honest = self.space.white, (self.codes == self.group.target) & ~self.is_member
        values = np.where(self.is_member, 0, is_honest - is_honest.sum() / len(self.rest)).astype(np.float32)
        weights, centre = values @ white, white[self.group.rows].mean(axis=0)
        mass = len(self.group.rows) * len(white) / len(self.rest)
        weights = weights + centre * (mass * (centre @ weights) / max(1 - mass * (centre @ centre), 1e-4))
        return [
            white[rows] @ weights - self.space.leverage[rows] * values[rows]
            for rows in (self.suspects, self.others, self.honest)
        ]

    def _rows_of(self, labels: Indices) -> Indices:
        return self.rest[np.isin(self.codes[self.rest], labels)][:_N_KNOWN]


def _contrast(others: Reals, honest: Reals) -> float:
    return float((honest.mean() - others.mean()) / np.sqrt(honest.var() + others.var() + 1e-12))


def _nearest(points: Reals, queries: Indices, known: Indices) -> tuple[Indices, Reals]:
    """Find for each query the nearest known rows other than itself, and their mean distance."""
    squared = points[queries] @ (-2 * points[known].T)
    squared += np.square(points[known]).sum(axis=1)
    squared += np.square(points[queries]).sum(axis=1)[:, None]
    squared[queries[:, None] == known] = np.inf
    places = np.argpartition(squared, _N_NEIGHBOURS, axis=1)[:, :_N_NEIGHBOURS]
    return known[places], np.sqrt(np.maximum(np.take_along_axis(squared, places, axis=1), 0)).mean(axis=1)


def _distance_ratio(points: Reals, queries: Indices, peers: Indices, known: Indices) -> float:
    """Measure how far the queries are from the nearest known rows, relative to how far their peers are."""
    own, usual = (float(np.median(_nearest(points, rows, known)[1])) for rows in (queries, peers))
    return own / max(usual, 1e-20)


def _shape_difference(points: Reals, source: Reals) -> float:
    """Measure how two clouds differ in shape, whatever their centres and sizes, less 3 standard errors.

    It is the variance of the eigenvalues of one covariance relative to the other, at a mean of 1. Only the
    directions from the centres count, so that a few far rows do not decide.
    """
    points, source = _centred(points), _centred(source)
    if not source.any():
        return np.inf
    for _ in range(2):
        spreads, axes = np.linalg.eigh(source.T @ source)
        is_used = spreads > 1e-4 * spreads[-1]
        whitening = axes[:, is_used] / np.sqrt(spreads[is_used])
        points, source = _unit(points @ whitening), _unit(source @ whitening)
    n_points, n_axes = points.shape
    overlap = (np.square(points.T @ points).sum() - n_points) / (n_points * (n_points - 1))
    # Centring makes each pair of points a little opposed, and the source's own shape is an estimate too.
    expected = 1 + n_axes / (n_points - 1) ** 2 + (n_axes + 1) / len(source)
    return float(n_axes * overlap - expected - 6 / n_points)


def _spans_labels(points: Reals, source: Reals, labels: Indices, tolerance: float) -> bool:
    """Tell whether the points spread over the source's labels as the source does.

    It looks along the axes between labels alone, since columns of pure noise have one shape in any group.
    """
    members = [rows for rows in rows_by_label(labels) if len(rows) >= _N_NEIGHBOURS]
    if len(members) < 2:
        return True
    means = np.array([source[rows].mean(axis=0) for rows in members])
    axes = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2][: min(len(means) - 1, 8)].T
    own, whole = ((cloud @ axes).var(axis=0, ddof=1).sum() for cloud in (points, source))
    within = np.mean([(source[rows] @ axes).var(axis=0, ddof=1).sum() for rows in members])
    if source.shape[1] > 2 * axes.shape[1]:  # The other axes tell how much the points have faded.
        own *= (source.var(axis=0, ddof=1).sum() - whole) / max(points.var(axis=0, ddof=1).sum() - own, 1e-20)
    is_narrow = own < min(np.sqrt(whole * within), whole * (1 - 1.5 / np.sqrt(len(points))))
    return not is_narrow and _shape_difference(points @ axes, source @ axes) < tolerance


def _centred(points: Reals) -> Reals:
    """Centre the points near their spatial median. A few mislabelled rows would pull the mean far off."""
    points = points - points.mean(axis=0)
    for _ in range(3):
        lengths = np.linalg.norm(points, axis=1)
        points = points - np.average(points, axis=0, weights=1 / np.maximum(lengths, np.median(lengths) or 1))
    return np.asarray(points)


def _unit(points: Reals) -> Reals:
    return np.asarray(points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-20))
