"""The search for charges, which prove that probes stay vulnerable whichever anchors are given up.

The search may be as rough as it likes, since `_certificates/checks.py` then works out the count exactly. A
probe's ball has two *sides*: the anchors of its majority label, and the others. The *price* is the number of
probes that one more row given up would free. Equal loads are best at all high prices. At a low one, a probe
whose two sides are both dear does better to charge less.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from certify._certificates import (
    MOST_CHARGE_SETS,
    UNIT,
    Chargeable,
    Charges,
    Document,
    charges_record,
    fewest_vulnerable,
    split_record,
)
from certify._core.arrays import Floats, Indices, Mask
from certify._core.identical import Distinct
from certify._core.slices import part_of
from certify._data import Geometry, Split
from certify_kernels import Execution, Pairs
from certify_kernels.charging import Levels, Sides, sparsified, split_balls
from certify_kernels.execution import silent

from ..balls import BallSearch
from ..near_pairs import NearPairs

# For the minority and the majority: the anchors that a probe may always keep, and those that all share.
# They are constants, so that no result depends on the memory limit.
_LEAST_KEPT = np.array([64, 16])
_SHARED = np.array([2**21, 2**18])
_BYTES_PER_LISTED_PAIR = 32
_MOST_LISTED_PAIRS = 2**24
_VISITS_PER_STAGE = 2**22
_LEAST_SWEEPS, _MOST_SWEEPS = 3, 12
_STAGES_TO_LEVEL, _PRICES_TRIED = 3, 10
_PRICE_STEP = 0.7


@dataclass(frozen=True, eq=False)
class Neighborhoods:
    """The anchors in each probe's ball. Identical rows count once, with their number of copies."""

    anchors: Distinct
    probes: Distinct
    """Their codes are -1 where no label is trusted."""
    balls: BallSearch
    known: Pairs | None = None
    """The balls of all probes, if they need no scan."""

    @property
    def least_gain(self) -> float:
        """A change in a count of probes is worth seeking from this size on, a part of its sampling error."""
        return math.sqrt(len(self.probes.places)) / 10

    def listed(self, wanted: Mask, title: str) -> Iterator[tuple[Indices, Pairs]]:
        """Yield some of the wanted probes at a time, with the whole ball of each. Empty balls are skipped."""
        occupied, execution = np.flatnonzero(wanted & (self._sizes > 0)), self.balls.execution
        if self.known is not None:
            members = self.known.indices[wanted.repeat(self._sizes)]
            if len(occupied):
                yield occupied, Pairs(np.append(0, self._sizes[occupied].cumsum()), members)
            return
        most = max(1, min(_MOST_LISTED_PAIRS, execution.memory_limit // _BYTES_PER_LISTED_PAIR))
        queries, sizes = part_of(self.probes.source, self.probes.firsts[occupied]), self._sizes[occupied]
        quiet = replace(self.balls, execution=replace(execution, progress=silent))
        with execution.progress(title) as advance:
            for strip, pairs in quiet.strips(queries, self.anchors.rows, sizes, most):
                yield occupied[strip], pairs
                advance(sizes[strip].sum() / sizes.sum())

    def sampled(self) -> "SampledBalls":
        """Keep an even sample of both sides of each ball, so that memory does not grow with the radius."""
        copies = self.probes.copies
        limits = np.maximum(_LEAST_KEPT, np.outer(copies, _SHARED) // max(1, copies[self._sizes > 0].sum()))
        starts = np.random.default_rng(0).random(len(copies))
        sizes, kept = np.zeros((len(copies), 2), np.int64), [np.empty(0, np.int32)]
        for strip, pairs in self.listed(self._sizes > 0, "Listing near rows"):
            anchors = self.anchors.codes, self.anchors.copies
            found = split_balls(pairs, self.probes.codes[strip], *anchors, limits[strip], starts[strip])
            sizes[strip] = np.diff(found.offsets).reshape(-1, 2)
            kept.append(found.anchors)
        vulnerable = np.flatnonzero(sizes[:, 0])
        sides = Sides(np.append(0, sizes[vulnerable].cumsum()), np.concatenate(kept))
        return SampledBalls(self, vulnerable, sides, (sizes == limits)[vulnerable])

    @cached_property
    def _sizes(self) -> Indices:
        if self.known is not None:
            return np.diff(self.known.offsets)
        return self.balls.counts(self.probes.rows, self.anchors.rows)


class SampledBalls(NamedTuple):
    """A bounded part of the ball of each vulnerable probe."""

    neighborhoods: Neighborhoods
    vulnerable: Indices
    """The places of the vulnerable probes among the distinct ones."""
    sides: Sides
    is_cut: Mask
    """For each of them and each side, whether there may be more than is listed."""


@dataclass(frozen=True, eq=False)
class ChargeSearch:
    """Water-filling of the probes' charges on the anchors, which evens out the anchors' loads."""

    sampled: SampledBalls
    levels: Levels

    @classmethod
    def among(
        cls,
        rows: Indices,
        split: Split,
        geometry: Geometry,
        execution: Execution,
        near: NearPairs | None = None,
    ) -> "ChargeSearch":
        """Start the search for the split's probes, with these rising rows of X as the anchors.

        `near` has the pairs of the enclosing geometry, if they are listed.
        """
        anchors = Distinct.of(part_of(geometry.rows, rows), split.sample.labels.codes[rows])
        probes = Distinct.of(split.probe_rows(geometry), split.probe_codes)
        balls, known = BallSearch(geometry.ball, execution), None
        if near is not None and split.held_out and not geometry.ball.has_rules:
            known = near.between(split.probes[probes.firsts], rows[anchors.firsts])
        return cls.levelled(Neighborhoods(anchors, probes, balls, known).sampled())

    @classmethod
    def levelled(cls, sampled: SampledBalls) -> "ChargeSearch":
        """Start from loads that are as equal as a few sweeps make them."""
        near, vulnerable, sides, _ = sampled
        levels = Levels(sides, near.probes.copies[vulnerable], near.anchors.codes, near.anchors.copies)
        search = cls(sampled, levels)
        for _ in range(_STAGES_TO_LEVEL):
            search._improve(math.inf)
        return search

    def best_for(self, n_errors: int) -> Charges:
        """Find charges for k errors, by a search for the best price. It is at most the k-th largest load."""
        best, whole = self._estimated_counts()[n_errors], self.levels.whole_charges(UNIT)
        if not n_errors:
            return self._stored(whole)
        price, step = self._row_loads()[n_errors - 1], _PRICE_STEP**2
        for stage in range(_PRICES_TRIED + _STAGES_TO_LEVEL):
            self._improve(tried := price * step if stage < _PRICES_TRIED else price)
            if (count := self._estimated_counts()[n_errors]) > best:
                best, whole, price = count, self.levels.whole_charges(UNIT), tried
            else:
                step **= -0.6
        return self._stored(whole)

    def best_for_all(self) -> list[Charges]:
        """Find a few sets of charges that together serve every number of errors.

        A further set is kept only if, for some number, it adds a fair part of the count's sampling error.
        """
        kept = [(self._stored(self.levels.whole_charges(UNIT)), counts := self._estimated_counts())]
        price, least_gain = self.levels.loads.max(initial=0), self.sampled.neighborhoods.least_gain
        # The last slope of the counts is the lowest price that matters.
        while len(slopes := -np.diff(counts[counts > least_gain])) and price > slopes[-1] * _PRICE_STEP:
            price *= _PRICE_STEP
            levels = self.levels.lesser_levels
            if self.levels.values[levels > price].sum() > least_gain:
                self._improve(price, np.flatnonzero(levels > price * _PRICE_STEP))
                if ((found := self._estimated_counts()) - counts).max() > least_gain:
                    kept.append((self._stored(self.levels.whole_charges(UNIT)), found))
                    counts = np.maximum(counts, found)
        # Later charges may have made earlier ones needless. The first are exact with no error, and stay.
        for place in range(len(kept) - 2, 0, -1):
            others = np.max([found for _, found in kept[:place] + kept[place + 1 :]], axis=0)
            if (counts - others).max() <= least_gain:
                del kept[place]
        return [charges for charges, _ in kept[:MOST_CHARGE_SETS]]

    def _improve(self, price: float, probes: Indices | None = None) -> None:
        n_sweeps = min(
            _MOST_SWEEPS, max(_LEAST_SWEEPS, _VISITS_PER_STAGE // max(1, len(self.sampled.sides.anchors)))
        )
        self.levels.sweep(
            np.arange(len(self.sampled.vulnerable)) if probes is None else probes, price, n_sweeps
        )

    def _row_loads(self) -> Floats:
        return np.sort(self.levels.loads[self.sampled.neighborhoods.anchors.places])[::-1]

    def _estimated_counts(self) -> Floats:
        """Compute, in floats, the count that the present charges give for each number of errors."""
        largest = np.append(0, self._row_loads().cumsum())
        return np.asarray(np.maximum(0, self.levels.values.sum() - largest))

    def _stored(self, whole: Indices) -> Charges:
        near, vulnerable, sides, _ = self.sampled
        entries = np.flatnonzero(amounts := sparsified(sides, near.anchors.codes, whole))
        self.levels.adopt(amounts / UNIT)  # Charges that later sweeps leave alone then stay sparse.
        probes = vulnerable[sides.offsets[::2].searchsorted(entries, side="right") - 1]
        return Charges(probes, sides.anchors[entries].astype(np.int64), amounts[entries])


def proved_counts(
    search: ChargeSearch, sets: list[Charges], chargeable: Chargeable, split: Split, geometry: Geometry
) -> tuple[Indices, Document]:
    """Count by the verifier's own arithmetic. Also return the entries that a certificate needs for it."""
    distinct = search.sampled.neighborhoods.probes, search.sampled.neighborhoods.anchors
    return np.max([fewest_vulnerable(charges, *distinct) for charges in sets], axis=0), {
        "split": split_record(split, split.probes[:0]),
        "divisors": geometry.divisors,
        "charges": [charges_record(charges, *distinct, chargeable.rows) for charges in sets],
    }
