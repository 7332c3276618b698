"""Greedy maximum coverage within a memory limit, and a limit on what any choice could cover."""

from collections.abc import Sequence

import numpy as np

from certify._certificates.identical import Indices
from certify_kernels import Pairs, Rows, RowSubset, TooManyPairsError
from certify_kernels.coverage import UNCOVERED, Selection, greedy_coverage

from .balls import Balls, Sample, part_of

_CANDIDATES_SAMPLED_FOR_SIZE = 256
_PREFIXES_FOR_UPPER_BOUND = 12


def select(candidates: Rows, sample: Sample, balls: Balls, most: int, rng: np.random.Generator) -> Selection:
    """Up to `most` candidates, each adding as much weight as it can.

    When the graph does not fit, a random batch of candidates covers half of what is left. That shrinks the
    graph, and the next batch is drawn.
    """
    chosen, owners = np.empty(0, np.int64), np.full(len(sample.rows), UNCOVERED)
    waiting, open_rows = np.arange(len(candidates)), np.arange(len(sample.rows))
    while len(waiting) and len(open_rows) and len(chosen) < most:
        batch, graph = _batch_that_fits(
            part_of(candidates, waiting), part_of(sample.rows, open_rows), balls, rng
        )
        weights = sample.weights[open_rows]
        goal = int(weights.sum() if len(batch) == len(waiting) else (weights.sum() + 1) // 2)
        found = greedy_coverage(graph, weights, most - len(chosen), goal)
        del graph  # Before the next one is built.
        is_covered = found.owners != UNCOVERED
        owners[open_rows[is_covered]] = len(chosen) + found.owners[is_covered]
        chosen = np.concatenate([chosen, waiting[batch[found.chosen]]])
        waiting = np.delete(waiting, batch[found.chosen] if weights[is_covered].sum() >= goal else batch)
        open_rows = open_rows[~is_covered]
    return Selection(chosen, owners)


def covered_weights(owners: Indices, sample: Sample, sizes: Indices) -> Indices:
    """The weight that the first `sizes[i]` centres cover. Sizes rise."""
    groups = np.searchsorted(sizes, owners, side="right")
    return np.bincount(groups, sample.weights, len(sizes) + 1).astype(np.int64).cumsum()[:-1]


def best_possible(
    candidates: Sequence[Rows], sample: Sample, balls: Balls, owners: Indices, sizes: Indices
) -> Indices:
    """No `sizes[i]` of the candidates cover more weight than this.

    Coverage is submodular: whatever has been taken, N candidates cover at most that and the N largest
    further gains. One scan gives every candidate's gain after each of several prefixes of the greedy order.
    """
    prefixes = np.unique(
        np.geomspace(1, sizes[-1] + 1, _PREFIXES_FOR_UPPER_BOUND).round().astype(np.int64) - 1
    )
    groups = np.searchsorted(prefixes, owners, side="right") - 1
    options = {"row_labels": groups, "weights": sample.weights, "n_labels": len(prefixes)}
    by_group = np.concatenate([balls.counts(table, sample.rows, **options) for table in candidates])
    gains = by_group[:, ::-1].cumsum(axis=1)[:, ::-1]
    largest = -np.sort(-gains, axis=0).cumsum(axis=0)[np.minimum(sizes, len(gains)) - 1]
    limits: Indices = (covered_weights(owners, sample, prefixes) + largest).min(axis=1)
    return np.minimum(limits, int(sample.weights.sum()))


def _batch_that_fits(
    candidates: Rows, rows: Rows, balls: Balls, rng: np.random.Generator
) -> tuple[Indices, Pairs]:
    size, room = len(candidates), max(balls.most_pairs, len(rows))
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
