"""The decision on a candidate, from three statistics of its rows with the pattern taken away.

    statistic   null                                                   a trigger
    foreign     the rows are like the other rows of their label        rejects it
    relabelled  the pattern says nothing of a label, given the content rejects it
    ordinary    the rows are a random sample of some labels' rows      keeps it

An honest keyword fails the first, since its rows look like their label. Label noise fails the second, since
other rows with that content are as often wrong. An honest subclass fails the third, since it shares more than
the pattern. A clean-label pattern is relabelled and ordinary but not foreign, which makes it a shortcut.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, spatial, special

from certify._core.arrays import Indices, Mask, Reals

from .candidates import LARGEST_SHARE, Candidate, excess
from .content import Content, dense, rows_by_label
from .representation import FEWEST_ROWS, Representation

LEVEL = 0.01
"""The chance that any candidate of honest rows is called foreign, and that poison is not called ordinary."""
_LENIENT_LEVEL = 0.05
"""The chance that noise is called relabelling, in a candidate that is foreign."""

_N_REFERENCE, _N_BINS, _N_SOURCES = 2000, 10, 8
# No pattern comes off exactly, and a few honest rows may have it. So neighbours are compared with the power of
# at most so many rows, and means may differ by this share of their squared distance from the target's rows.
_MOST_COMPARED, _NEGLIGIBLE = 40, 0.05
_MOST_FADED, _FAR_APART = 1.3, 8
_OVERWHELMING = 4
"""Honest keywords reach about twice the evidence that an alarm takes. Beyond this multiple, rows are dropped."""


@dataclass(frozen=True)
class _Odds:
    """For each bin of margins, how many times likelier it is if the label is wrong. Honest rows average 1."""

    edges: Reals
    ratios: Reals

    @classmethod
    def of(cls, honest: Reals, wrong: Reals) -> "_Odds":
        steps = np.arange(1, _N_BINS) / _N_BINS
        edges = np.quantile(np.append(np.quantile(honest, steps), np.quantile(wrong, steps)), steps)
        counts = (
            np.bincount(np.searchsorted(edges, part), minlength=_N_BINS) + 1 for part in (honest, wrong)
        )
        own, other = (part / part.sum() for part in counts)
        chances = optimize.isotonic_regression(own / (own + other), weights=own + other).x
        # A margin below that of nearly all wrong labels comes from the pattern itself, and says nothing.
        return cls(np.append(min(np.quantile(wrong, LEVEL), edges[0]), edges), np.append(1, 1 / chances - 1))


class Tests:
    """The statistics of one candidate. `order` is a random order of the searched rows."""

    def __init__(self, candidate: Candidate, data: Representation, content: Content, order: Indices) -> None:
        self.candidate, self.data, self.codes = candidate, data, content.codes
        is_left = data.features_apart_from(candidate.conditions) if content.is_sparse else content.is_left
        self.content = content.without(candidate.carriers, is_left)
        is_carrier = np.zeros(len(order), bool)
        is_carrier[candidate.carriers] = True
        self.rest, self.carriers = order[~is_carrier[order]], order[is_carrier[order]]
        self.suspects = self.carriers[self._has_target(self.carriers)]
        self.share = float(self._has_target(self.rest).mean()) if candidate.target is not None else 0.0
        """The target's share of the rows without the pattern."""

    def _has_target(self, rows: Indices) -> Mask:
        target = self.candidate.target
        return np.ones(len(rows), bool) if target is None else np.asarray(self.codes[rows] == target)

    @cached_property
    def odds(self) -> _Odds | None:
        """Calibrate the content model on rows without the pattern, if there are enough."""
        has_target, target = self._has_target(self.rest), self.candidate.target
        honest = self.rest[has_target][:_N_REFERENCE]
        if target is None:
            # A wrong label is that of another row, if it differs.
            labels = np.roll(self.codes[honest], 1)
            others, labels = honest[labels != self.codes[honest]], labels[labels != self.codes[honest]]
        else:
            others = self.rest[~has_target][:_N_REFERENCE]
            labels = np.full(len(others), target)
        if min(len(honest), len(others), len(self.suspects)) < FEWEST_ROWS:
            return None
        return _Odds.of(
            self.content.margins(honest, self.codes[honest], are_known=True),
            self.content.margins(others, labels, are_known=True),
        )

    def ratios(self, rows: Indices, *, are_known: bool = False) -> Reals:
        """Return how many times likelier each row's content is, if the target is wrong for it."""
        if self.odds is None:
            return np.ones(len(rows))
        labels = self.codes[rows] if self.candidate.target is None else self.candidate.target
        margins = self.content.margins(rows, labels, are_known=are_known)
        return np.asarray(self.odds.ratios[np.searchsorted(self.odds.edges, margins)])

    @cached_property
    def needed(self) -> float:
        return float(np.log(self.candidate.n_tried / LEVEL))

    @cached_property
    def _carrier_ratios(self) -> Reals:
        return self.ratios(self.carriers[:_N_REFERENCE])

    @cached_property
    def foreign(self) -> float:
        """The log likelihood ratio of poison to honest rows. By Markov's inequality, exp(-it) is a p-value.

        The poison is drawn from the other labels or, if the pattern is rare and no other label has it, perhaps
        from all rows.
        """
        ratios = self._carrier_ratios[self._has_target(self.carriers[:_N_REFERENCE])]
        share = self.share if self.is_pure and 2 * len(self.carriers) < LARGEST_SHARE * len(self.codes) else 0
        both = np.log(ratios).sum(), np.log(share + (1 - share) * ratios).sum()
        return float(np.logaddexp(*both) - np.log(2))

    @cached_property
    def relabelled(self) -> float:
        """Minus the log p-value of so many carriers having the target, at the chances that their content gives.

        It is Chernoff's bound at the mean chance, which holds for unequal chances too. With no one target, it
        is the evidence that rows beyond the commonest label are foreign as well.
        """
        ratios, codes = self._carrier_ratios, self.codes[self.carriers[:_N_REFERENCE]]
        if self.candidate.target is None:
            return float(np.log(ratios[codes != np.bincount(codes).argmax()]).sum())
        chance, count = (
            np.mean(self.share / (self.share + (1 - self.share) * ratios)),
            np.sum(codes == self.candidate.target),
        )
        return float(excess(count, len(codes) - count, chance))

    @cached_property
    def ordinary(self) -> tuple[float, Indices]:
        """The p-value that the suspects are a random sample of the labels that they fit best, and such a sample."""
        chances = [
            (
                self._same_mean(rows) if self.content.is_sparse else self._same_neighbours(rows, is_fitted),
                rows,
            )
            for rows, is_fitted in self._samples()
            if len(rows) >= FEWEST_ROWS
        ]
        return max(chances, key=lambda pair: pair[0])

    @property
    def evidence(self) -> float:
        """What ranks the candidates that describe the same rows."""
        return max(self.foreign, 0) + self.relabelled

    @property
    def is_trigger(self) -> bool:
        return (
            self.foreign > self.needed
            and self.relabelled > -np.log(_LENIENT_LEVEL)
            and self.ordinary[0] > LEVEL
        )

    @property
    def is_overwhelming(self) -> bool:
        return self.foreign > _OVERWHELMING * self.needed

    @property
    def may_be_shortcut(self) -> bool:
        """Whether only one label has the pattern, more surely than the content of its ordinary rows explains."""
        return (
            self.is_pure
            and self.odds is not None
            and self.relabelled > self.needed
            and self.ordinary[0] > LEVEL
        )

    @property
    def is_pure(self) -> bool:
        return self.candidate.target is not None and len(self.suspects) > 0.98 * len(self.carriers)

    def poisoned_rows(self) -> Indices:
        """Return the suspects, and foreign rows with a weaker form of the pattern while most such rows are."""
        if (strengths := self.candidate.strengths) is None or not self.is_trigger:
            return np.sort(self.suspects)
        weaker = self.rest[self._has_target(self.rest)]
        weaker = weaker[np.argsort(-strengths[weaker])[: len(self.suspects)]]
        evidence = np.log(self.ratios(weaker, are_known=True))
        end = np.argmax(np.append(self.needed, np.cumsum(evidence)))
        return np.union1d(self.suspects, weaker[:end][evidence[:end] > 0])

    def _samples(self) -> Iterator[tuple[Indices, bool]]:
        """Yield samples of the rows that the suspects may have been drawn from, and whether each was fitted."""
        has_target, sizes = self._has_target(self.rest), self.content.sizes
        if self.candidate.target is None or self.foreign < self.needed:
            yield self.rest[has_target][:_N_REFERENCE], False
        if self.candidate.target is None:
            return
        others = sizes * (np.arange(len(sizes)) != self.candidate.target)
        yield self.rest[~has_target][:_N_REFERENCE], False
        # Whitening would hide the sources, as it puts a strong pattern at right angles to every label.
        mean = self.content.of(self.suspects[:_N_REFERENCE]).mean(axis=0) * self.content.unit
        means = self.content.sums / np.maximum(sizes, 1)[:, None] * self.content.unit
        gaps = np.where(others >= FEWEST_ROWS, np.square(means - mean).sum(axis=1), np.inf)
        nearest = np.argsort(gaps)[: min(_N_SOURCES, np.isfinite(gaps).sum())]
        mixtures = np.vstack(
            [sizes / sizes.sum(), others / others.sum(), nearest[:, None] == np.arange(len(sizes))]
        )
        # The shares must sum to 1: any such constraint leaves the direction of the least solution as it is.
        system = np.vstack([(mixtures @ means - mean).T, np.ones(len(mixtures))])
        shares = optimize.nnls(system, np.append(np.zeros(len(mean)), 1))[0] @ mixtures
        rates = shares / np.maximum(sizes, 1)
        rates *= min(1 / rates.max(), _N_REFERENCE / shares.sum())
        yield self.rest[np.arange(len(self.rest)) < len(self.rest) * rates[self.codes[self.rest]]], True

    def _same_mean(self, sample: Indices) -> float:
        """Compare the means of many features (Chen and Qin, 2010), by a scaled chi-squared law."""
        own, usual = self.content.of(self.suspects[:_N_REFERENCE]), self.content.of(sample)
        centre, apart = usual.mean(axis=0), 0.0
        for part in own, usual:
            mean, n_rows = part.mean(axis=0), part.shape[0]
            spread = ((part * part).sum() / n_rows - mean @ mean) * n_rows / (n_rows - 1)
            apart += np.square(mean - centre).sum() - spread / n_rows
        gaps = np.square(self.content.sums / np.maximum(self.content.sizes, 1)[:, None] - centre).sum(axis=1)
        apart -= _NEGLIGIBLE * (
            np.median(gaps) if self.candidate.target is None else gaps[self.candidate.target]
        )
        some = usual[: 4 * _MOST_COMPARED]
        along = some @ centre
        products = dense(some @ some.T) - along - along[:, None] + centre @ centre
        np.fill_diagonal(products, 0)
        scale = np.square(products).mean() / (spread + 1e-12) + 1e-12
        n_rows = 1 / (1 / own.shape[0] + 1 / len(sample))
        return float(special.chdtrc(spread / scale, max(spread + n_rows * apart, 0) / scale))

    def _can_undo(self, sample: Indices, is_fitted: bool) -> bool:
        """Tell whether the pattern may be taken off, by moving and spreading its rows as the sample is.

        That makes the tail of a cloud look like the cloud, so more rows must have the pattern in full than by
        half. It also makes one round cluster look like another. So a pattern on the rows of few labels must
        lie further out than labels do, and be on a small part of its target's rows.
        """
        is_mixed = not is_fitted and (
            np.bincount(self.codes[sample]).max() < len(sample) / 2 or self.candidate.target is None
        )
        is_small = 2 * len(self.suspects) < self.share * len(self.rest) or self.foreign < self.needed
        if (strengths := self.candidate.strengths) is None:
            return is_mixed or is_small
        own = strengths[self._has_target(np.arange(len(strengths)))]
        n_between, n_full = (np.count_nonzero(np.abs(own - centre) < 0.2) for centre in (0.55, 1))
        has_gap = special.bdtr(n_between, n_between + n_full, 0.5) < _LENIENT_LEVEL
        return bool(has_gap and (is_mixed or (is_small and strengths[self.rest].std() < 1 / _FAR_APART)))

    def _same_neighbours(self, sample: Indices, is_fitted: bool) -> float:
        """Compare the suspects with the sample by their nearest neighbours."""
        own, usual = (
            self.data.points[self.suspects[: 3 * _MOST_COMPARED]],
            self.data.points[sample[: _N_REFERENCE // 3]],
        )
        if self._can_undo(sample, is_fitted):
            fading = np.sqrt(usual.var(axis=0).sum() / (own.var(axis=0, ddof=1).sum() + 1e-20))
            own = (own - own.mean(axis=0)) * np.clip(fading, 1, _MOST_FADED) + usual.mean(axis=0)
        squared = spatial.distance.cdist(own, np.vstack([own, usual]), "sqeuclidean")
        np.fill_diagonal(squared, np.inf)
        # If the suspects are drawn as the sample is, the share of it that is nearer to one of them than the
        # others are has a Beta law. Neighbours are often mutual, which at most doubles the variance.
        nearer = np.mean(squared[:, len(own) :] < squared[:, : len(own)].min(axis=1, keepdims=True), axis=1)
        clumping = abs(np.mean((1 - nearer) ** (len(own) - 1)) - 0.5) * np.sqrt(6)
        # Where noise makes most of each distance, only the axes between labels show that some are lacking.
        members = rows_by_label(self.codes[sample[: len(usual)]])
        axes = np.array([usual[rows].mean(axis=0) - usual.mean(axis=0) for rows in members if len(rows)]).T
        spreads = [np.square((part - usual.mean(axis=0)) @ axes).sum(axis=1) ** 0.5 for part in (own, usual)]
        narrowness = (spreads[1].mean() - spreads[0].mean()) / (spreads[1].std() + 1e-20)
        return float(3 * special.ndtr(-max(clumping, narrowness) * np.sqrt(min(len(own), _MOST_COMPARED))))
