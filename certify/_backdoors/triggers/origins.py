"""Whether a group that stands apart is poison, or an honest kind of row within its label.

Poison is ordinary rows of other labels, moved. So with the move undone it must mingle with those rows, and
as it stands, a model that never saw it must not give it its label. An honest kind has a shape of its own.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import special

from .directions import Group
from .evidence import LEVEL, is_foreign, is_overwhelming, log_chance_of_lying_low
from .neighbours import N_NEIGHBOURS, misshapenness, nearest, remoteness, spans_labels
from .shapes import FEWEST_ROWS, Floats, Indices
from .whitening import N_COMPONENTS

_N_KNOWN, _N_QUERIES = 2000, 150
_SAME_SHAPE, _SIMILAR_SHAPE = 0.05, 0.14
_MINGLES, _NEAR = 1.14, 1.5
"""The most remoteness: with the move undone, and with only its direction taken away."""
_FAR_APART = 12
"""Standard deviations of the other rows, along the group's direction. Honest images seldom reach 8."""
_BEYOND_OTHERS, _WEAK_CONTRAST = -1, 0.5
_FEWEST_WITHOUT_GAP, _FEWEST_FROM_FEW = 30, 15
_LARGEST_SHARE_FROM_FEW = 0.22


def origin_of(group: Group, codes: Indices, order: Indices, n_tried: int) -> tuple[Indices, bool] | None:
    """The labels that the group's rows come from, and whether the evidence is overwhelming.

    None if the group passes for honest. `order` is random.
    """
    n_others = np.count_nonzero(codes != group.target)
    if min(len(codes) - n_others - len(group.rows), n_others - N_NEIGHBOURS) < FEWEST_ROWS:
        return None
    has_gap, every_label = _has_gap(group.scores), np.flatnonzero(np.bincount(codes))
    if not has_gap and (len(every_label) < 6 or len(group.rows) < _FEWEST_WITHOUT_GAP):
        return None
    case, other_labels = _Case(group, codes, order), every_label[every_label != group.target]

    def explanations() -> Iterator[Indices]:
        if (
            case.mingles(other_labels, _SIMILAR_SHAPE if has_gap else _SAME_SHAPE)
            and case.others_are_varied()
        ):
            yield other_labels
        if not has_gap or len(group.rows) > _LARGEST_SHARE_FROM_FEW * len(codes):
            return
        for sources in (other_labels, every_label):
            if case.mingles(sources, _SIMILAR_SHAPE) and (
                case.is_far_apart() or case.is_oddly_moved(sources)
            ):
                yield sources
        is_plain = len(group.rows) >= _FEWEST_WITHOUT_GAP and case.is_far_apart()
        # A trigger over the whole row can bend distances, and still leave the mixture of labels.
        if is_plain and case.has_shape(other_labels, _SAME_SHAPE) and case.others_are_varied():
            yield other_labels
        # In an embedding of texts many honest topics are far apart, so they too need a source's shape.
        for sources in case.likely_sources() if len(group.rows) >= _FEWEST_FROM_FEW else ():
            if case.mingles(sources, _SIMILAR_SHAPE if case.is_far_apart() else _SAME_SHAPE) and (
                case.is_far_apart() or (case.is_oddly_moved(sources) and case.is_near())
            ):
                yield sources

    if (sources := next(explanations(), None)) is None:
        return None
    (position, evidence), needed = case.foreignness(), np.log(n_tried / LEVEL)
    if not (is_foreign(position, np.mean(codes[case.rest] == group.target)) and evidence > needed):
        return None
    return sources, is_overwhelming(evidence, needed, position, len(group.rows))


def _has_gap(scores: Floats) -> bool:
    """Whether more rows score about 1 than a little less. The far tail of one cloud thins out instead."""
    chances = []
    for low, width in ((0.3, 0.4), (0.45, 0.3)):
        n_between = np.count_nonzero((scores > low) & (scores < low + width))
        n_on = np.count_nonzero(np.abs(scores - 1) < width / 2)
        chances.append(special.bdtr(n_between, n_between + n_on, 0.5))
    return bool(min(chances) < 0.02)


class _Case:
    def __init__(self, group: Group, codes: Indices, order: Indices) -> None:
        space = group.space
        self.group, self.space, self.codes = group, space, codes
        self.is_member = np.zeros(len(codes), bool)
        self.is_member[group.rows] = True
        self.rest, self.suspects = order[~self.is_member[order]], order[self.is_member[order]][:_N_QUERIES]
        is_target = codes[self.rest] == group.target
        self.honest, self.others = self.rest[is_target][:_N_QUERIES], self.rest[~is_target][:_N_QUERIES]
        self.known = np.union1d(self.rest[:_N_KNOWN], self.honest[: 3 * N_NEIGHBOURS])
        # The leading components of the rest alone, since a loud trigger is one of the whole set's.
        covariance = np.atleast_2d(np.cov(space.coordinates[self.known].T))
        axes = np.linalg.eigh(covariance)[1][:, -N_COMPONENTS:].astype(np.float32)
        self.points = space.coordinates @ axes
        lift = group.weights @ space.components @ axes / (group.weights @ group.weights)
        self.flat = self.points - np.outer(group.fitted, lift)
        """The points without the group's own direction."""

    def has_shape(self, sources: Indices, most_misshapen: float) -> bool:
        peers = self._rows_of(sources)
        flat, flat_peers = self.flat[self.group.rows], self.flat[peers]
        if len(peers) < 2 * FEWEST_ROWS or misshapenness(flat, flat_peers) > most_misshapen:
            return False
        return spans_labels(flat, flat_peers, self.codes[peers], 2 * most_misshapen)

    def mingles(self, sources: Indices, most_misshapen: float) -> bool:
        if not self.has_shape(sources, most_misshapen):
            return False
        peers = self._rows_of(sources)
        # Blending in a trigger also fades a row, so the spread is restored along with the centre.
        own, source = self.points[self.suspects], self.points[peers]
        scale = np.sqrt(source.var(axis=0).sum() / max(own.var(axis=0, ddof=1).sum(), 1e-20))
        undone = self.points.copy()
        undone[self.suspects] = (own - own.mean(axis=0)) * scale + source.mean(axis=0)
        limit = _MINGLES + 0.3 / np.sqrt(len(self.suspects))
        return bool(
            0.5 < scale < 8 and remoteness(undone, self.suspects, peers[:_N_QUERIES], self.known) < limit
        )

    def is_near(self) -> bool:
        return remoteness(self.flat, self.suspects, self.others, self.known) < _NEAR

    def is_far_apart(self) -> bool:
        scores = self.group.scores
        return bool(np.median(scores[self.is_member]) > _FAR_APART * scores[self.rest].std())

    def others_are_varied(self) -> bool:
        """Whether five or more other labels lie apart. No honest kind is a mixture of them all."""
        labels = self.codes[self.others]
        by_chance = np.square(np.bincount(labels) / len(labels)).sum()
        agreement = np.mean(self._votes[1] == labels[:, None])
        return bool(by_chance < 0.24 and agreement > by_chance + 0.25)

    def is_oddly_moved(self, sources: Indices) -> bool:
        """One source, moved, is like any other cluster, unless the move is slight or in unused directions."""
        peers, rows = self._rows_of(sources), self.space.rows
        apart = self.points[self.suspects].mean(axis=0) - self.points[peers].mean(axis=0)
        shift = rows[self.suspects].mean(axis=0) - rows[peers].mean(axis=0)
        is_slight = apart @ apart < self.points[peers].var(axis=0).sum() / 4
        return bool(is_slight or shift @ shift > 5 * np.std(rows[self.known] @ shift))

    def likely_sources(self) -> list[Indices]:
        votes = np.bincount(self._labels_near(self.suspects).ravel(), minlength=self.group.target + 1)
        votes[self.group.target] = 0
        return [np.flatnonzero(votes >= max(1, share * votes.max())) for share in (1, 0.25)]

    def foreignness(self) -> tuple[float, float]:
        """The group's position, and minus the log of the chance that honest rows would lie as low.

        It is by neighbours or by a linear model, whichever tells the target from the other labels better.
        """
        by_votes = [np.mean(labels == self.group.target, axis=1) for labels in self._votes]
        suspects, others, honest = max(by_votes, self._linear_scores(), key=lambda view: _contrast(*view[1:]))
        position = (suspects.mean() - others.mean()) / max(honest.mean() - others.mean(), 1e-9)
        # Poison lies among the other labels. A view that hardly tells labels apart, and yet puts the group
        # far beyond them, only reacts to the pattern itself, as it would to any rare value.
        if position < _BEYOND_OTHERS and _contrast(others, honest) < _WEAK_CONTRAST:
            return position, 0
        return position, -log_chance_of_lying_low(suspects, honest)

    @cached_property
    def _votes(self) -> list[Indices]:
        return [self._labels_near(rows) for rows in (self.suspects, self.others, self.honest)]

    def _labels_near(self, rows: Indices) -> Indices:
        return self.codes[nearest(self.points, rows, self.known)[0]]

    def _linear_scores(self) -> list[Floats]:
        """From a regression of "has the target label" in which the group has an intercept of its own."""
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


def _contrast(others: Floats, honest: Floats) -> float:
    return float((honest.mean() - others.mean()) / np.sqrt(honest.var() + others.var() + 1e-12))
