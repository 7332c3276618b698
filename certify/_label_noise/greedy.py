"""Greedy maximum coverage within a limit on the pairs held, and a limit on what any choice could cover."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from certify._core.slices import Indices, part_of
from certify_kernels import Pairs, Rows, RowSubset, TooManyPairsError
from certify_kernels.coverage import UNCOVERED, Selection, greedy_coverage

from .balls import MOST_PAIRS, Balls, Distinct

_CANDIDATES_SAMPLED_FOR_SIZE = 256
_STRETCHES = 16
_FULL_PRICE = 1024  # Whole prices keep every sum exact.


def select(
    candidates: Rows, distinct: Distinct, balls: Balls, most: int, rng: np.random.Generator
) -> Selection:
    """Up to `most` candidates, each adding as much weight as it can.

    When the graph does not fit, a random batch of candidates covers half of what is left. That shrinks the
    graph, and the next batch is drawn.
    """
    chosen, owners = np.empty(0, np.int64), np.full(len(distinct.rows), UNCOVERED)
    waiting, open_rows = np.arange(len(candidates)), np.arange(len(distinct.rows))
    while len(waiting) and len(open_rows) and len(chosen) < most:
        batch, graph = _batch_that_fits(
            part_of(candidates, waiting), part_of(distinct.rows, open_rows), balls, rng
        )
        weights = distinct.weights[open_rows]
        goal = int(weights.sum() if len(batch) == len(waiting) else (weights.sum() + 1) // 2)
        found = greedy_coverage(graph, weights, most - len(chosen), goal)
        del graph  # Before the next one is built.
        is_covered = found.owners != UNCOVERED
        owners[open_rows[is_covered]] = len(chosen) + found.owners[is_covered]
        chosen = np.concatenate([chosen, waiting[batch[found.chosen]]])
        waiting = np.delete(waiting, batch[found.chosen] if weights[is_covered].sum() >= goal else batch)
        open_rows = open_rows[~is_covered]
    return Selection(chosen, owners)


def covered_weights(owners: Indices, distinct: Distinct, sizes: Indices) -> Indices:
    """The weight that the first `sizes[i]` centres cover. Sizes rise."""
    groups = np.searchsorted(sizes, owners, side="right")
    return np.bincount(groups, distinct.weights, len(sizes) + 1).astype(np.int64).cumsum()[:-1]


def best_possible(
    candidates: Sequence[Rows], distinct: Distinct, balls: Balls, owners: Indices, sizes: Indices
) -> Indices:
    """No `sizes[i]` of the candidates cover more weight than this.

    Price each row at up to its weight. N balls cover at most the N dearest balls' prices plus all of the
    unpriced weight. Rows that one stretch of the greedy order covers share a price, so one scan serves many
    pricings. Those that make a prefix free give the usual bound from submodularity.
    """
    starts = np.unique(np.geomspace(1, sizes[-1] + 1, _STRETCHES).round().astype(np.int64) - 1)
    stretches = np.searchsorted(starts, owners, side="right") - 1
    options = {"row_labels": stretches, "weights": distinct.weights, "n_labels": len(starts)}
    inside = np.concatenate([balls.counts(table, distinct.rows, **options) for table in candidates])
    weights = np.bincount(stretches, distinct.weights, len(starts)).astype(np.int64)
    limits: Indices = np.full(len(sizes), _FULL_PRICE * weights.sum())
    for prices in _pricings(np.append(weights[:-1] / np.diff(starts), 0)):
        dearest = np.sort(inside @ prices)[::-1].cumsum()[np.minimum(sizes, len(inside)) - 1]
        limits = np.minimum(limits, dearest + weights @ (_FULL_PRICE - prices))
    return limits // _FULL_PRICE


def _pricings(gains: NDArray[np.float64]) -> Indices:
    """A row per pricing. Rows that greedy covered at a higher gain than some level are free, or cheap."""
    gains = np.maximum(gains, 1)
    ratios = np.minimum(1, gains[:, None] / gains)
    shares = np.vstack([np.triu(np.ones_like(ratios)), ratios, ratios**2])
    return np.array(_FULL_PRICE * shares, np.int64)


def _batch_that_fits(
    candidates: Rows, rows: Rows, balls: Balls, rng: np.random.Generator
) -> tuple[Indices, Pairs]:
    size, room = len(candidates), max(MOST_PAIRS, len(rows))
    order = rng.permutation(size)
    if size * len(rows) > room:
        trial = RowSubset(candidates, np.sort(order[:_CANDIDATES_SAMPLED_FOR_SIZE]))
        size = min(size, max(1, int(0.8 * room / (1 + balls.counts(trial, rows).mean()))))
    while True:
        batch = np.sort(order[:size])
        try:
            return batch, balls.pairs(part_of(candidates, batch), rows, room)
        except TooManyPairsError:
            size //= 2
