"""Maximum coverage by balls: a greedy choice, a limit on any choice, and exact answers for few rows.

In the integer programs, `inside[c, r]` says that ball c holds row r. The solver works in floats and has had
faults, so an answer that fails its check is dropped.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from certify._bounds import MOST_PAIRS, BallSearch
from certify._core.arrays import Floats, Indices, Mask
from certify._core.identical import Distinct
from certify._core.slices import part_of
from certify_kernels import Pairs, Rows, RowSubset, TooManyPairsError
from certify_kernels.coverage import UNCOVERED, Selection, greedy_coverage

_CANDIDATES_SAMPLED_FOR_SIZE = 256
_STRETCHES = 16
_FULL_PRICE = 1024  # Whole prices keep every sum exact.
Incidence = Mask

MOST_EXACT_ROWS = 100
# A limit on nodes, unlike one on time, gives the same answer on every run.
_SOLVER_OPTIONS = {"node_limit": 2000, "mip_rel_gap": 0}
_SOLVER_TOLERANCE = 1e-4


def greedy_selection(
    candidates: Rows, distinct: Distinct, balls: BallSearch, most: int, rng: np.random.Generator
) -> Selection:
    """Choose up to `most` candidates, each adding as much weight as it can.

    When the graph does not fit, a random batch of candidates covers half of what is left. That shrinks the
    graph, and the next batch is drawn.
    """
    chosen, owners = np.empty(0, np.int64), np.full(len(distinct.rows), UNCOVERED)
    waiting, open_rows = np.arange(len(candidates)), np.arange(len(distinct.rows))
    while len(waiting) and len(open_rows) and len(chosen) < most:
        batch, graph = _batch_that_fits(
            part_of(candidates, waiting), part_of(distinct.rows, open_rows), balls, rng
        )
        weights = distinct.copies[open_rows]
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
    """Sum the weight that the first `sizes[i]` centres cover. Sizes rise."""
    groups = np.searchsorted(sizes, owners, side="right")
    return np.bincount(groups, distinct.copies, len(sizes) + 1).astype(np.int64).cumsum()[:-1]


def coverage_bounds(
    candidates: Sequence[Rows], distinct: Distinct, balls: BallSearch, owners: Indices, sizes: Indices
) -> Indices:
    """Bound from above the weight that any `sizes[i]` of the candidates cover.

    Price each row at up to its weight. N balls cover at most the N dearest balls' prices plus all of the
    unpriced weight. Rows that one stretch of the greedy order covers share a price, so one scan serves many
    pricings. Those that make a prefix free give the usual bound from submodularity.
    """
    starts = np.unique(np.geomspace(1, sizes[-1] + 1, _STRETCHES).round().astype(np.int64) - 1)
    stretches = np.searchsorted(starts, owners, side="right") - 1
    options = {"row_labels": stretches, "weights": distinct.copies, "n_labels": len(starts)}
    inside = np.concatenate([balls.counts(table, distinct.rows, **options) for table in candidates])
    weights = np.bincount(stretches, distinct.copies, len(starts)).astype(np.int64)
    limits: Indices = np.full(len(sizes), _FULL_PRICE * weights.sum())
    for prices in _pricings(np.append(weights[:-1] / np.diff(starts), 0)):
        dearest = np.sort(inside @ prices)[::-1].cumsum()[np.minimum(sizes, len(inside)) - 1]
        limits = np.minimum(limits, dearest + weights @ (_FULL_PRICE - prices))
    return limits // _FULL_PRICE


def _pricings(gains: Floats) -> Indices:
    """Build one pricing in each row. Rows that greedy covered at a gain above some level cost less."""
    gains = np.maximum(gains, 1)
    ratios = np.minimum(1, gains[:, None] / gains)
    shares = np.vstack([np.triu(np.ones_like(ratios)), ratios, ratios**2])
    return np.array(_FULL_PRICE * shares, np.int64)


def _batch_that_fits(
    candidates: Rows, rows: Rows, balls: BallSearch, rng: np.random.Generator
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


def incidence(centers: Rows, rows: Rows, balls: BallSearch) -> Incidence:
    pairs = balls.pairs(centers, rows, len(centers) * len(rows))
    inside = np.zeros((len(centers), len(rows)), bool)
    inside[pairs.query_indices(), pairs.indices] = True
    return inside


def most_covering(inside: Incidence, weights: Indices, start: Indices, size: int) -> tuple[Indices, int]:
    """Find at most `size` balls that cover no less than `start`, and a limit on what any could cover."""
    n_balls, n_rows = inside.shape
    # Variables: a choice for each ball, then for each row the extent to which it is covered.
    matrix = np.block([[-1.0 * inside.T, np.eye(n_rows)], [np.ones(n_balls), np.zeros(n_rows)]])
    values = np.concatenate([np.zeros(n_balls), weights])
    chosen, limit = _maximise(values, matrix, np.append(np.zeros(n_rows), size), n_balls)
    best = max(start, chosen[:size], key=lambda balls: int(weights @ inside[balls].any(axis=0)))
    # A limit that this choice exceeds, even with one ball exchanged, is false.
    rests = (inside[np.delete(best, place)].any(axis=0) for place in range(len(best)))
    reached = max(int(((inside | rest) @ weights).max()) for rest in rests)
    return best, int(min(limit, weights.sum()) if limit >= reached else weights.sum())


def fewest_covering(inside: Incidence, start: Indices) -> Indices:
    """Find the fewest balls that hold every row, or else keep `start`."""
    chosen = _maximise(-np.ones(len(inside)), -1.0 * inside.T, -np.ones(inside.shape[1]), len(inside))[0]
    return min(start, chosen, key=len) if inside[chosen].any(axis=0).all() else start


def most_separated(is_near: Incidence, start: Indices) -> Indices:
    """Find the most rows of which no two are near, or else keep `start`."""
    edges = np.argwhere(np.triu(is_near, 1))
    matrix = np.eye(len(is_near))[edges].sum(axis=1)
    chosen = _maximise(np.ones(len(is_near)), matrix, np.ones(len(edges)), len(is_near))[0]
    return start if np.isin(edges, chosen).all(axis=1).any() else max(start, chosen, key=len)


def _maximise(values: Any, matrix: Any, ceilings: Any, n_choices: int) -> tuple[Indices, float]:
    """Maximise over variables in [0, 1], of which the first `n_choices` are whole.

    Returns the whole variables that are set to 1, and the dual bound.
    """
    from scipy.optimize import milp

    is_whole = np.arange(len(values)) < n_choices
    solved = milp(
        -values,
        integrality=is_whole,
        bounds=(0, 1),
        constraints=(matrix, -np.inf, ceilings),
        options=dict(_SOLVER_OPTIONS),
    )
    if solved.x is None:
        return np.empty(0, np.int64), math.inf
    return np.flatnonzero(solved.x[:n_choices] > 0.5), np.floor(_SOLVER_TOLERANCE - solved.mip_dual_bound)
