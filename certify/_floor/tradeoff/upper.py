"""The search for rows to give up. It finds orders of the anchors, whose beginnings are the sets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from certify._certificates import Distinct
from certify_kernels import Pairs
from certify_kernels.charging import Sides, cheapest_first, freed_at
from certify_kernels.charging.sides import Codes, Floats, Integers

from .balls import Balls, Sampled

_VISITS = 10**7
_LEAST_ROUNDS, _MOST_ROUNDS = 4, 96
_MOST_ORDERS = 12


class Orders(NamedTuple):
    orders: list[Integers]
    """Of distinct anchors."""
    best: Integers
    """Entry k says which order to follow for k rows."""
    counts: Integers
    """Entry k is the number of probes that then stay vulnerable."""

    def given_up(self, n_rows: int, anchors: Distinct) -> NDArray[np.bool_]:
        """A mask over all anchors, with their copies."""
        return np.isin(anchors.places, _beginning(self.orders[self.best[n_rows]], anchors.copies, n_rows))


def orders_to_give_up(sampled: Sampled, loads: Floats, *, focus: int | None = None) -> Orders:
    """Improves on the loads' own order: at `focus` rows, or else where it is far above their promise."""
    balls, vulnerable, sides, _ = sampled
    if not len(vulnerable):
        return _counted(sampled, [np.empty(0, np.int64)])
    needs, generator = _Needs.of(balls, vulnerable, sides, loads), np.random.default_rng(0)
    by_load, n_needed = np.argsort(-needs.loads, kind="stable"), int(needs.copies.sum())
    found = Orders([by_load], np.zeros(n_needed + 1, np.int64), needs.counts(by_load))
    curves, focus = [found.counts], None if focus is None else min(focus, n_needed)
    promised = needs.worth.sum() - np.append(
        0, np.sort(loads[balls.anchors.places])[::-1][:n_needed].cumsum()
    )
    n_rounds = max(_LEAST_ROUNDS, min(_MOST_ROUNDS, len(needs.anchors), _VISITS // needs.matrix.nnz))
    for attempt in range(n_rounds):
        if (gaps := np.maximum(0, found.counts - np.maximum(promised, 0))).max() < 1:
            break
        n_rows = generator.choice(len(gaps), p=gaps / gaps.sum()) if focus is None else focus
        size = (0, np.inf)[attempt] if attempt < 2 else n_rows * generator.lognormal(0, 0.5)
        start = _beginning(found.orders[found.best[n_rows]], needs.copies, size)
        order = needs.order_through(start, generator.random(4) * (attempt >= 2))
        curves.append(counts := needs.counts(order))
        found.best[counts < found.counts] = len(found.orders)
        found = Orders([*found.orders, order], found.best, np.minimum(counts, found.counts))
    if focus is not None:
        curves = [counts[[0, focus]] for counts in curves]
    return _counted(sampled, [needs.anchors[order] for order in _most_useful(found.orders, curves)])


def _counted(sampled: Sampled, orders: list[Integers]) -> Orders:
    """The true counts. A ball is listed again wherever its sample leaves a doubt."""
    (balls, vulnerable, sides, is_cut), anchors = sampled, sampled.balls.anchors
    times = [_times(order, anchors.copies) for order in orders]
    freed, codes = np.zeros((len(orders), len(balls.probes.copies)), np.int64), balls.probes.codes
    listed = Pairs(sides.offsets[::2].copy(), sides.anchors)
    freed[:, vulnerable] = [freed_at(listed, codes[vulnerable], anchors.codes, time) for time in times]
    # One anchor of the majority that never goes settles that side, however many more there are.
    stays = np.append((np.min(times, axis=0) > len(anchors.places))[sides.anchors], False)
    is_settled = np.logical_or.reduceat(stays, sides.offsets)[1::2]
    in_doubt = np.zeros(len(codes), bool)
    in_doubt[vulnerable] = is_cut[:, 0] | (is_cut[:, 1] & ~is_settled)
    for strip, pairs in balls.listed(in_doubt, "Probes that stay vulnerable"):
        freed[:, strip] = [freed_at(pairs, codes[strip], anchors.codes, time) for time in times]
    counts = np.array([_staying(when, balls.probes.copies, len(anchors.places)) for when in freed])
    return Orders(orders, counts.argmin(axis=0), counts.min(axis=0))


def _beginning(order: Integers, copies: Integers, n_rows: float) -> Integers:
    return order[copies[order].cumsum() <= n_rows]


@dataclass(frozen=True, eq=False)
class _Needs:
    """Each vulnerable probe keeps one label, and needs the rest of its ball to go."""

    matrix: csr_array
    transposed: csr_array
    staying: Codes
    worth: Integers
    anchors: Integers
    """Those that some probe needs. The columns, the orders and all that follows count among these alone."""
    codes: Codes
    copies: Integers
    loads: Floats

    @classmethod
    def of(cls, balls: Balls, vulnerable: Integers, sides: Sides, loads: Floats) -> "_Needs":
        codes, staying, offsets = balls.anchors.codes, balls.probes.codes[vulnerable], sides.offsets[::2]
        probes = np.repeat(np.arange(len(vulnerable), dtype=np.int32), np.diff(offsets))
        if staying[0] < 0:  # The label of the least loaded anchor, which is the last that would go.
            by_load = np.argsort(loads, kind="stable")
            staying = codes[by_load[np.minimum.reduceat(np.argsort(by_load)[sides.anchors], offsets[:-1])]]
        goes = codes[sides.anchors] != staying[probes]
        anchors, columns = np.unique(sides.anchors[goes], return_inverse=True)
        entries = np.ones(len(columns)), (probes[goes], columns.astype(np.int32))
        matrix = csr_array(entries, shape=(len(vulnerable), len(anchors)))
        of_anchors = codes[anchors], balls.anchors.copies[anchors], loads[anchors]
        return cls(matrix, matrix.T.tocsr(), staying, balls.probes.copies[vulnerable], anchors, *of_anchors)

    def counts(self, order: Integers) -> Integers:
        freed = freed_at(_pairs(self.matrix), self.staying, self.codes, _times(order, self.copies))
        return _staying(freed, self.worth, int(self.copies.sum()))

    def order_through(self, start: Integers, draws: Floats) -> Integers:
        """Order `start` by taking back the anchors that free least. Go on with the probes that need least.

        Four draws from [0, 1) vary what counts as least, since no one rule is best everywhere.
        """
        needs, needed_by = _pairs(self.matrix), _pairs(self.transposed)
        is_gone = np.zeros(len(self.loads), bool)
        is_gone[start] = True
        worth = self.worth * np.diff(needs.offsets) ** (-draws[0] / 2)
        costs = self.copies * np.maximum(1, self.transposed @ self.worth) ** (-draws[1] / 2)
        # Bands of like load go one after the other. Only within a band does the greedy rule decide.
        bands = np.floor(np.log(self.loads + 1e-9) / (0.01 * 16 ** draws[2]) + draws[3])
        missing = self.matrix @ (costs * ~is_gone)
        gains = self.transposed @ (worth * (missing == 0)) + bands * worth.sum()
        back, _ = cheapest_first(needed_by, needs, worth, np.where(is_gone, gains, np.inf), missing > 0)
        missing -= np.minimum.reduceat(bands[needs.indices], needs.offsets[:-1]) * costs.sum()
        return np.concatenate([back[::-1], cheapest_first(needs, needed_by, costs, missing, is_gone)[1]])


def _most_useful(orders: list[Integers], counts: list[Integers]) -> list[Integers]:
    kept: list[Integers] = []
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


def _times(order: Integers, copies: Integers) -> Integers:
    """The number of rows that have gone once each anchor has; more than all, for one that never goes."""
    times = np.full(len(copies), copies.sum() + 1)
    times[order] = copies[order].cumsum()
    return times


def _staying(freed: Integers, copies: Integers, n_rows: int) -> NDArray[np.int64]:
    return np.asarray(copies.sum() - np.bincount(freed.repeat(copies), minlength=n_rows + 2).cumsum()[:-1])
