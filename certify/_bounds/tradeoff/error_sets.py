"""The search for rows to give up, so that few probes stay vulnerable.

It finds a few orders of the anchors. The set for k errors is the first k rows of the best order for k.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._core.identical import Distinct, first_identical, outvoted
from certify._core.slices import part_of
from certify._data import Geometry, Sample
from certify_kernels import Execution, Pairs
from certify_kernels.charging import Sides, cheapest_first, freed_at

from ..blame_scores import blame_scores
from .charges import ChargeSearch, Neighborhoods, SampledBalls

_VISITS = 10**7
_LEAST_ROUNDS, _MOST_ROUNDS = 4, 96
_VISITS_IN_VAIN, _LEAST_ROUNDS_IN_VAIN = 2 * 10**5, 6
"""The rounds end once so many have together lowered no count by a fair part of its sampling error."""
_MOST_ORDERS = 12


class Orders(NamedTuple):
    """Orders in which to give up anchors, and the best one for each number of rows."""

    orders: list[Indices]
    """Each is an order of distinct anchors."""
    best: Indices
    """Entry k says which order to follow for k rows."""
    counts: Indices
    """Entry k is the number of probes that then stay vulnerable."""

    def given_up(self, n_rows: int, anchors: Distinct) -> Mask:
        """Mark the first so many rows of the best order, as a mask over the anchors and their copies."""
        return np.isin(anchors.places, _prefix(self.orders[self.best[n_rows]], anchors.copies, n_rows))


@dataclass(frozen=True, eq=False)
class ErrorSets:
    """The rows of X to give up, for each number of errors."""

    forced: Indices
    """The rows that identical ones outvote. They are in every set."""
    others: Indices
    anchors: Distinct
    """The distinct rows among `others`."""
    orders: Orders

    @classmethod
    def of(
        cls, forced: Indices, others: Indices, search: ChargeSearch, focus: int | None = None
    ) -> "ErrorSets":
        spare = None if focus is None else min(focus - len(forced), len(others))
        orders = orders_to_give_up(search.sampled, search.levels.loads, focus=spare)
        return cls(forced, others, search.sampled.neighborhoods.anchors, orders)

    def rows(self, n_errors: int) -> Indices:
        return np.union1d(self.forced, self.others[self.orders.given_up(self._spare(n_errors), self.anchors)])

    def n_vulnerable(self, n_errors: Any) -> Any:
        return self.orders.counts[self._spare(n_errors)]

    def _spare(self, n_errors: Any) -> Any:
        return np.clip(n_errors - len(self.forced), 0, len(self.others))


def blame_and_forced(
    sample: Sample, geometry: Geometry, training: Indices, execution: Execution
) -> tuple[Floats, Mask]:
    """Find each anchor's blame, and whether identical rows outvote it. In a tie the more blamed loses."""
    codes, among_anchors = (
        sample.labels.codes[training],
        replace(geometry, rows=part_of(geometry.rows, training)),
    )
    blame = blame_scores(among_anchors, codes, sample.threat.radius, execution)
    return blame, outvoted(first_identical(part_of(sample.table.comparable, training)), codes, blame)


def orders_to_give_up(sampled: SampledBalls, loads: Floats, *, focus: int | None = None) -> Orders:
    """Start from the order of falling loads, and improve it by randomised greedy rounds.

    The rounds aim at `focus` rows or, without it, at the sizes where the count is far above its lower bound.
    """
    near, vulnerable, sides, _ = sampled
    if not len(vulnerable):
        return _counted(sampled, [np.empty(0, np.int64)])
    needs, generator = _Requirements.of(near, vulnerable, sides, loads), np.random.default_rng(0)
    by_load, n_needed = np.argsort(-needs.loads, kind="stable"), int(needs.copies.sum())
    found = Orders([by_load], np.zeros(n_needed + 1, np.int64), needs.counts(by_load))
    curves, focus = [found.counts], None if focus is None else min(focus, n_needed)
    lower_bounds = needs.weights.sum() - np.append(
        0, np.sort(loads[near.anchors.places])[::-1][:n_needed].cumsum()
    )
    n_rounds = max(_LEAST_ROUNDS, min(_MOST_ROUNDS, len(needs.anchors), _VISITS // needs.matrix.nnz))
    patience = max(_LEAST_ROUNDS_IN_VAIN, _VISITS_IN_VAIN // needs.matrix.nnz)
    last_gain, counts_then = 0, found.counts
    for attempt in range(n_rounds):
        if (counts_then - found.counts).max() > near.least_gain:
            last_gain, counts_then = attempt, found.counts
        if attempt - last_gain >= patience:
            break
        if (gaps := np.maximum(0, found.counts - np.maximum(lower_bounds, 0))).max() < 1:
            break
        n_rows = generator.choice(len(gaps), p=gaps / gaps.sum()) if focus is None else focus
        size = (0, np.inf)[attempt] if attempt < 2 else n_rows * generator.lognormal(0, 0.5)
        start = _prefix(found.orders[found.best[n_rows]], needs.copies, size)
        order = needs.order_through(start, generator.random(4) * (attempt >= 2))
        curves.append(counts := needs.counts(order))
        found.best[counts < found.counts] = len(found.orders)
        found = Orders([*found.orders, order], found.best, np.minimum(counts, found.counts))
    if focus is not None:
        curves = [counts[[0, focus]] for counts in curves]
    return _counted(sampled, [needs.anchors[order] for order in _most_useful(found.orders, curves)])


def _counted(sampled: SampledBalls, orders: list[Indices]) -> Orders:
    """Count exactly what the orders leave. A ball is listed in full if its sample does not settle that."""
    (near, vulnerable, sides, is_cut), anchors = sampled, sampled.neighborhoods.anchors
    times = [_removal_times(order, anchors.copies) for order in orders]
    freed, codes = np.zeros((len(orders), len(near.probes.copies)), np.int64), near.probes.codes
    listed = Pairs(sides.offsets[::2].copy(), sides.anchors)
    freed[:, vulnerable] = [freed_at(listed, codes[vulnerable], anchors.codes, time) for time in times]
    # One anchor of the majority that never goes settles that side, however many more there are.
    stays = np.append((np.min(times, axis=0) > len(anchors.places))[sides.anchors], False)
    is_settled = np.logical_or.reduceat(stays, sides.offsets)[1::2]
    is_unsettled = np.zeros(len(codes), bool)
    is_unsettled[vulnerable] = is_cut[:, 0] | (is_cut[:, 1] & ~is_settled)
    for strip, pairs in near.listed(is_unsettled, "Counting vulnerable rows"):
        freed[:, strip] = [freed_at(pairs, codes[strip], anchors.codes, time) for time in times]
    counts = np.array([_staying(when, near.probes.copies, len(anchors.places)) for when in freed])
    return Orders(orders, counts.argmin(axis=0), counts.min(axis=0))


def _prefix(order: Indices, copies: Indices, n_rows: float) -> Indices:
    return order[copies[order].cumsum() <= n_rows]


@dataclass(frozen=True, eq=False)
class _Requirements:
    """What each vulnerable probe needs to become safe: it keeps one label, and the other anchors go."""

    matrix: csr_array
    transposed: csr_array
    staying: Codes
    weights: Indices
    anchors: Indices
    """The anchors that some probe needs gone. Columns, orders and the fields below index these."""
    codes: Codes
    copies: Indices
    loads: Floats

    @classmethod
    def of(cls, near: Neighborhoods, vulnerable: Indices, sides: Sides, loads: Floats) -> "_Requirements":
        codes, staying, offsets = near.anchors.codes, near.probes.codes[vulnerable], sides.offsets[::2]
        probes = np.repeat(np.arange(len(vulnerable), dtype=np.int32), np.diff(offsets))
        if staying[0] < 0:  # The label of the least loaded anchor, which is the last that would go.
            by_load = np.argsort(loads, kind="stable")
            staying = codes[by_load[np.minimum.reduceat(np.argsort(by_load)[sides.anchors], offsets[:-1])]]
        goes = codes[sides.anchors] != staying[probes]
        anchors, columns = np.unique(sides.anchors[goes], return_inverse=True)
        entries = np.ones(len(columns)), (probes[goes], columns.astype(np.int32))
        matrix = csr_array(entries, shape=(len(vulnerable), len(anchors)))
        of_anchors = codes[anchors], near.anchors.copies[anchors], loads[anchors]
        return cls(matrix, matrix.T.tocsr(), staying, near.probes.copies[vulnerable], anchors, *of_anchors)

    def counts(self, order: Indices) -> Indices:
        freed = freed_at(_pairs(self.matrix), self.staying, self.codes, _removal_times(order, self.copies))
        return _staying(freed, self.weights, int(self.copies.sum()))

    def order_through(self, start: Indices, draws: Floats) -> Indices:
        """Build an order whose first anchors are those of `start`.

        They are ordered backwards, by taking back the anchor that frees least. The order then goes on with
        the probes that need least. Four draws from [0, 1) vary what counts as least, since no one rule is
        best everywhere.
        """
        needs, needed_by = _pairs(self.matrix), _pairs(self.transposed)
        is_gone = np.zeros(len(self.loads), bool)
        is_gone[start] = True
        weights = self.weights * np.diff(needs.offsets) ** (-draws[0] / 2)
        costs = self.copies * np.maximum(1, self.transposed @ self.weights) ** (-draws[1] / 2)
        # Bands of like load go one after the other. Only within a band does the greedy rule decide.
        bands = np.floor(np.log(self.loads + 1e-9) / (0.01 * 16 ** draws[2]) + draws[3])
        missing = self.matrix @ (costs * ~is_gone)
        gains = self.transposed @ (weights * (missing == 0)) + bands * weights.sum()
        back, _ = cheapest_first(needed_by, needs, weights, np.where(is_gone, gains, np.inf), missing > 0)
        missing -= np.minimum.reduceat(bands[needs.indices], needs.offsets[:-1]) * costs.sum()
        return np.concatenate([back[::-1], cheapest_first(needs, needed_by, costs, missing, is_gone)[1]])


def _most_useful(orders: list[Indices], counts: list[Indices]) -> list[Indices]:
    """Keep the few orders that together give nearly the lowest counts."""
    kept: list[Indices] = []
    least = np.full(len(counts[0]), counts[0][0] + 1)
    while len(kept) < _MOST_ORDERS:
        gains = [np.square(np.maximum(0, least - count), dtype=np.float64).sum() for count in counts]
        if not max(gains):
            break
        kept.append(orders[best := int(np.argmax(gains))])
        least = np.minimum(least, counts[best])
    return kept


def _pairs(matrix: csr_array) -> Pairs:
    return Pairs(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False))


def _removal_times(order: Indices, copies: Indices) -> Indices:
    """Count the rows that have gone once each anchor has. It is more than all, for one that never goes."""
    times = np.full(len(copies), copies.sum() + 1)
    times[order] = copies[order].cumsum()
    return times


def _staying(freed: Indices, copies: Indices, n_rows: int) -> Indices:
    """Count the probes that are still vulnerable after each number of rows, from when each is freed."""
    return np.asarray(copies.sum() - np.bincount(freed.repeat(copies), minlength=n_rows + 2).cumsum()[:-1])
