"""The decision on a candidate, from three statistics of its rows without the pattern.

    statistic    null                                                      a trigger
    foreign      the rows are like the other rows of their label           rejects it
    relabelled   given the content, the pattern says nothing of a label    rejects it
    ordinary     the rows are a random sample of some labels' rows         keeps it

An honest keyword fails the first, since its rows look like their label. Label noise fails the second, since
other rows with that content are as often wrong. An honest subclass fails the third, since it shares more than
the pattern. A clean-label pattern is relabelled and ordinary but not foreign, which makes it a shortcut.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, special

from certify._core.arrays import Indices, Mask, Reals

from .candidates import LARGEST_SHARE, Candidate, excess
from .content import Content
from .representation import FEWEST_ROWS, SHARED, Representation
from .two_samples import same_mean, same_neighbours

LEVEL = 0.01
"""The level for being foreign, which the candidates of one kind share, and the level for being ordinary."""
_LENIENT_LEVEL = 0.05
"""The chance that noise is called relabelling, in a candidate that is foreign."""
_NEGLIGIBLE = 0.02
"""A few honest rows may have a pattern, so means may differ by this share of their distance from a label."""
PURE = 0.98
"""The share of its carriers that have the target, from which no other label is said to have a pattern."""
_OVERWHELMING = 20
"""Honest keywords come near the evidence for an alarm. With so much more, rows may be dropped unseen."""
_MOST_COMPARED = 40
"""No pattern comes off exactly, so neighbours have the power of at most so many rows; for a warp, half."""
_MOST_FADED, _FAR_APART = 1.3, 8
_N_REFERENCE, _N_BINS, _N_SOURCES = 2000, 10, 8


def likelihood_ratios(honest: Reals, wrong: Reals) -> tuple[Reals, Reals]:
    """Bin the margins, and return the edges and how many times likelier each bin is if the label is wrong."""
    steps = np.arange(1, _N_BINS) / _N_BINS
    edges = np.quantile(np.append(np.quantile(honest, steps), np.quantile(wrong, steps)), steps)
    counts = [np.bincount(np.searchsorted(edges, part), minlength=_N_BINS) + 1 for part in (honest, wrong)]
    own, other = (part / part.sum() for part in counts)
    chances = optimize.isotonic_regression(own / (own + other), weights=own + other).x
    # A margin below that of nearly all wrong labels comes from the pattern itself, and says nothing.
    return np.append(min(np.quantile(wrong, LEVEL), edges[0]), edges), np.append(1, 1 / chances - 1)


class Statistics:
    """The statistics of one candidate. Its carriers with the target are the suspects.

    Every list of rows here is in `order`, which is random, so its first rows are a fair sample.
    """

    def __init__(self, candidate: Candidate, data: Representation, content: Content, order: Indices) -> None:
        self.candidate, self.target, self.data, self.codes = candidate, candidate.target, data, content.codes
        self.content = content.without(candidate.carriers, data.features_apart_from(candidate.conditions))
        is_carrier = np.isin(order, candidate.carriers, kind="table")
        self.rest, self.carriers = order[~is_carrier], order[is_carrier]
        self.honest, self.suspects = (rows[self._has_target(rows)] for rows in (self.rest, self.carriers))
        self.share = len(self.honest) / len(self.rest)
        self.is_pure = self.target is not None and len(self.suspects) > PURE * len(self.carriers)
        self.needed = float(np.log(candidate.n_tried / LEVEL))
        self._ratios = self._calibrated()
        self._counted = self.carriers[:_N_REFERENCE]
        self._counted_ratios = self._ratios_of(self._counted, are_known=False)

    @property
    def is_trigger(self) -> bool:
        # Without a gap, a pattern that other labels have too is only a region where labels are noisy.
        is_mostly_target = self.target is not None and 3 * len(self.suspects) > 2 * len(self.carriers)
        least = self.needed if self.target is None else -np.log(_LENIENT_LEVEL)
        is_planted = self.is_foreign and (self._has_gap or is_mostly_target) and self.relabelled > least
        return is_planted and self._as_poison[0] > LEVEL

    @property
    def may_be_shortcut(self) -> bool:
        is_telling = self.is_pure and self._ratios is not None and self.relabelled > self.needed
        return is_telling and not self.candidate.is_texture and self.ordinary[0] > LEVEL

    @property
    def is_foreign(self) -> bool:
        return self.foreign > self.needed

    @property
    def is_overwhelming(self) -> bool:
        return self.is_trigger and self.foreign > self.needed + _OVERWHELMING

    @property
    def total(self) -> float:
        """What ranks the candidates for the same rows. A patch has a texture and exact pixels too."""
        both = max(self.foreign, 0) + (self.foreign if self.target is None else self.relabelled)
        if self.candidate.is_texture:
            return both * SHARED**2
        are_pixels = self.candidate.conditions and not self.content.is_sparse
        return both * SHARED if are_pixels else both

    @cached_property
    def foreign(self) -> float:
        """The log likelihood ratio of poison to honest rows. By Markov's inequality, exp(-it) is a p-value.

        Poison is drawn from the other labels or, if the pattern is rare and pure, perhaps from all rows.
        """
        ratios = self._counted_ratios[self._has_target(self._counted)]
        share = self.share if self.is_pure and 2 * len(self.carriers) < LARGEST_SHARE * len(self.codes) else 0
        either = np.logaddexp(np.log(ratios).sum(), np.log(share + (1 - share) * ratios).sum())
        return float(either - np.log(2))

    @cached_property
    def relabelled(self) -> float:
        """Minus the log p-value of so many carriers having the target, at the chances that content gives.

        It is Chernoff's bound at the mean chance, which holds for unequal chances too. With no one target, it
        is the log likelihood ratio for the rows beyond the commonest label being foreign as well.
        """
        ratios, codes = self._counted_ratios, self.codes[self._counted]
        if self.target is None:
            return float(np.log(ratios[codes != np.bincount(codes).argmax()]).sum())
        chance = float(np.mean(self.share / (self.share + (1 - self.share) * ratios)))
        return float(excess(np.sum(codes == self.target), np.sum(codes != self.target), chance))

    @cached_property
    def ordinary(self) -> tuple[float, Indices]:
        """The p-value that the suspects are drawn from the labels that fit best, and a sample of those."""
        if self.is_trigger:
            return self._as_poison
        return max(self._as_poison, (self._compared(self.honest), self.honest), key=lambda pair: pair[0])

    @cached_property
    def _as_poison(self) -> tuple[float, Indices]:
        if self.target is None:
            return self._compared(self.rest), self.rest
        others, fitted = self.rest[~self._has_target(self.rest)], self._nearest_mixture()
        chances = (self._compared(others), others), (self._compared(fitted, is_fitted=True), fitted)
        return max(chances, key=lambda pair: pair[0])

    def is_widespread(self, groups: Any) -> bool:
        return groups is None or len(np.unique(groups[self.data.rows[self.suspects]])) >= FEWEST_ROWS

    def poisoned_rows(self) -> Indices:
        """Return the suspects, with their edge set by exact values or else by how foreign the rows are."""
        if (strengths := self.candidate.strengths) is None:
            return np.sort(self.suspects)
        exact = self.data.conditions.matching(self.suspects)
        if SHARED < len(exact := exact[self._has_target(exact)]) / len(self.suspects) < 1 / SHARED:
            return np.union1d(exact, self.suspects[strengths[self.suspects] > SHARED])
        if not self.is_trigger:
            return np.sort(self.suspects)
        weaker = self.honest[np.argsort(-strengths[self.honest])[: len(self.suspects)]]
        logs = np.log(self._ratios_of(weaker, are_known=True))
        end = np.argmax(np.append(_OVERWHELMING / 2, np.cumsum(np.maximum(logs, -1))))
        return np.union1d(self.suspects, weaker[:end][logs[:end] > 0])

    def _has_target(self, rows: Indices) -> Mask:
        return np.asarray((self.codes[rows] == self.target) | (self.target is None))

    def _calibrated(self) -> tuple[Reals, Reals] | None:
        """Calibrate the margins on rows without the pattern, if there are enough."""
        honest, labels = self.honest[:_N_REFERENCE], np.full(len(self.rest), self.target)
        if self.target is None:  # Then a wrong label is any other row's.
            labels = np.roll(self.codes[self.rest], 1)
        wrong = np.flatnonzero(labels != self.codes[self.rest])[:_N_REFERENCE]
        if min(len(honest), len(wrong), len(self.suspects)) < FEWEST_ROWS:
            return None
        return likelihood_ratios(
            self.content.margins(honest, self.codes[honest], are_known=True),
            self.content.margins(self.rest[wrong], labels[wrong], are_known=True),
        )

    def _ratios_of(self, rows: Indices, *, are_known: bool) -> Reals:
        """Return how many times likelier each row's content is, if the target is wrong for it."""
        if self._ratios is None:
            return np.ones(len(rows))
        (edges, ratios), labels = self._ratios, self.codes[rows] if self.target is None else self.target
        return ratios[np.searchsorted(edges, self.content.margins(rows, labels, are_known=are_known))]

    def _nearest_mixture(self) -> Indices:
        """Sample the mixture of all rows, of the other labels and of a few near ones that fits best."""
        sizes, unit = self.content.sizes, self.content.unit
        others = sizes * (np.arange(len(sizes)) != self.target)
        # Whitening would hide the sources, as it puts a strong pattern at right angles to every label.
        gaps = (self.content.means - self.content.of(self.suspects[:_N_REFERENCE]).mean(axis=0)) * unit
        nearest = np.argsort(np.square(gaps).sum(axis=1))
        singles = nearest[others[nearest] >= FEWEST_ROWS][:_N_SOURCES, None] == np.arange(len(sizes))
        mixtures = np.vstack([sizes / sizes.sum(), others / others.sum(), singles])
        # The shares must sum to 1: any such constraint leaves the direction of the least solution as it is.
        system = np.vstack([(mixtures @ gaps).T, np.ones(len(mixtures))])
        rates = optimize.nnls(system, np.append(np.zeros(gaps.shape[1]), 1))[0] @ mixtures / (sizes + 1e-9)
        # The rows are in random order, so the last digits of their places serve as random numbers.
        is_taken: Mask = np.arange(len(self.rest)) % 100 < 100 * rates[self.codes[self.rest]] / rates.max()
        return self.rest[is_taken]

    def _compared(self, sample: Indices, *, is_fitted: bool = False) -> float:
        if len(sample) < FEWEST_ROWS:
            return 0
        sample = sample[: _N_REFERENCE if self.content.is_sparse else _N_REFERENCE // 3]
        if self.content.is_sparse:
            own, usual = self.content.of(self.suspects[:_N_REFERENCE]), self.content.of(sample)
            gaps = np.square(self.content.means - usual.mean(axis=0)).sum(axis=1)
            return same_mean(
                own, usual, _NEGLIGIBLE * (np.median(gaps) if self.target is None else gaps[self.target])
            )
        own, usual = self.data.points[self.suspects], self.data.points[sample]
        if self.candidate.stamp:
            usual = self.data.points_of(self.candidate.stamp(self.data.cells(sample := np.sort(sample))))
        elif self._can_undo(sample, is_fitted):
            fading = np.sqrt(usual.var(axis=0).sum() / (own.var(axis=0, ddof=1).sum() + 1e-20))
            own = (own - own.mean(axis=0)) * np.clip(fading, 1, _MOST_FADED) + usual.mean(axis=0)
        is_lenient = self.candidate.is_texture and not is_fitted
        return same_neighbours(own, usual, self.codes[sample], _MOST_COMPARED // (1 + is_lenient))

    @cached_property
    def _has_gap(self) -> bool:
        """Whether more rows have the pattern in full than by half. The tail of a cloud thins out instead."""
        if self.candidate.strengths is None:
            return True
        own = self.candidate.strengths[np.append(self.suspects, self.honest)]
        n_between, n_full = (np.count_nonzero(np.abs(own - centre) < 0.2) for centre in (0.55, 1))
        return bool(special.bdtr(n_between, n_between + n_full, 0.5) < _LENIENT_LEVEL)

    def _can_undo(self, sample: Indices, is_fitted: bool) -> bool:
        """Tell whether the pattern may be taken off, by moving and spreading its rows as the sample is.

        That makes the tail of a cloud look like the cloud, and a round class like another. So it takes a gap,
        and two signs that the rows are no class: they are compared with many labels, they are a small part of
        their own, and they lie further out than classes do.
        """
        strengths, labels = self.candidate.strengths, self.codes[sample]
        is_mixed = not is_fitted and np.bincount(labels).max() < len(sample) / 2
        is_small = 2 * len(self.suspects) < len(self.honest)
        is_far = strengths is None or strengths[self.rest].std() < 1 / _FAR_APART
        keeps_labels = self._has_target(sample).all()
        return bool(self._has_gap and (keeps_labels or np.sum([is_mixed, is_small, is_far]) >= 2))
