"""The rounds of boosting.

Each tree adds to a rival's lead at most what its worst reachable leaf does, so the sum of those bounds the
lead anywhere in a box. The loss is the cross-entropy at these bounds, with two discounts: for a row whose
label the model finds very unlikely, and for a box that does far worse than its point. Without them, wrong
labels and rows that cannot be made safe would take all the weight.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from ..cpu.workers import Workers
from ..execution import Advance
from .growing import best_splits, divide, scratch_for_splits
from .layout import NODE, PAIR, Array, Boxes, GrownTree
from .leaves import fit_leaves, route
from .odds import draw_pairs, update_odds

_UNLIKELY = 0.04
"""A label of this probability keeps half of its weight. For a rare class it is half of the class's share."""
_HOPELESS = 0.3
"""A box keeps half of its weight if its label's probability is this share of that at its point."""
_LEAST_SIGNIFICANCE, _MORE_SIGNIFICANCE = 3.0, 16.0
"""A split must gain the first of these, and the second times the share of the weight that is left. Where the
labels are noisy that share stays high, and the trees stay small."""
_LENIENT_LEVELS = 3
"""The first levels ask for less, since columns that matter only together gain nothing at the first split."""
_PAIRS_FOR_SPLITS, _PAIRS_FOR_LEAVES = 0.5, 4.0
"""The most pairs that a tree draws, for each row."""
_FEWEST_ROWS, _MOST_ROWS = 2**12, 2**18
"""The sizes of the samples count the rows as at least and at most so many."""
_MOST_COPIES = 16
"""A tree stops growing once its pairs reach so many nodes on average."""
_ROUTED_AT_ONCE = 2**13


def boost(
    boxes: Boxes,
    n_classes: int,
    *,
    n_trees: int,
    learning_rate: float,
    max_depth: int,
    rng: np.random.Generator,
    workers: Workers,
    advance: Advance,
) -> list[GrownTree]:
    """Grow the trees. The first one's leaves include the logarithms of the classes' shares."""
    totals = np.bincount(boxes.labels, boxes.weights, n_classes) + 0.5
    loss, trees = _Loss(boxes, totals / totals.sum()), []
    # A leaf's score is at most about 1, and a class has further to go if it has more rivals.
    step = min(1.0, learning_rate * math.log2(max(2, n_classes)))
    for _ in range(n_trees):
        significance = _LEAST_SIGNIFICANCE + _MORE_SIGNIFICANCE * loss.share_left
        pairs = loss.draw(_PAIRS_FOR_SPLITS, rng)
        nodes = _grow(boxes.bins, pairs, n_classes, significance, max_depth, rng, workers)
        starts, reached = _reached(boxes.bins, nodes, workers)
        scores = step * fit_leaves(loss.draw(_PAIRS_FOR_LEAVES, rng), starts, reached, len(nodes), n_classes)
        update = partial(
            update_odds, boxes.labels, starts, reached, np.exp([scores, -scores]), loss.odds, loss.sums
        )
        workers.share(update, len(boxes.labels), n_classes)
        loss.weigh()
        trees.append(GrownTree(nodes, scores))
        advance(1 / n_trees)
    trees[0].scores[trees[0].nodes["column"] < 0] += np.log(totals / totals.max())
    return trees


class _Loss:
    def __init__(self, boxes: Boxes, shares: Array) -> None:
        self._boxes, own = boxes, shares[boxes.labels]
        self.odds = shares / own[:, None]
        self.odds[np.arange(len(own)), boxes.labels] = 0
        self.sums = self.odds.sum(axis=1)
        self._unlikely = np.minimum(_UNLIKELY, own / 2)
        self._n_points = len(own) - len(boxes.points)
        self._n_rows = min(max(float(boxes.counts[: self._n_points].sum()), _FEWEST_ROWS), _MOST_ROWS)
        self.weigh()
        self._first_weight = self._weight

    @property
    def share_left(self) -> float:
        """The pairs' weight, as a share of that before the first tree."""
        return min(1.0, self._weight / self._first_weight) if self._first_weight else 0.0

    def weigh(self) -> None:
        """Find the slope of each box's loss in the sum of its odds."""
        chances = 1 / (1 + self.sums)
        self._slopes = self._boxes.weights * chances * chances / (chances + self._unlikely)
        in_box, at_point = chances[self._n_points :], chances[self._boxes.points]
        self._slopes[self._n_points :] *= (1 + _HOPELESS) * in_box / (in_box + _HOPELESS * at_point)
        self._weight = float(np.sum(self._slopes * self.sums))

    def draw(self, pairs_a_row: float, rng: np.random.Generator) -> Array:
        size, boxes = pairs_a_row * self._n_rows, self._boxes
        pairs = np.empty(int(size + 8 * math.sqrt(size)) + self.odds.shape[1], PAIR)
        floor, uniform = self._weight / size, rng.random(len(self.sums))
        count = draw_pairs(
            boxes.labels, boxes.counts, self.odds, self.sums, self._slopes, floor, uniform, pairs
        )
        return pairs[:count]


def _grow(
    bins: Array,
    pairs: Array,
    n_classes: int,
    significance: float,
    max_depth: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Array:
    """Grow a tree level by level. Each node tries a random part of the columns."""
    n_columns, most_pairs = len(bins), _MOST_COPIES * len(pairs)
    n_tried = min(n_columns, math.ceil(2 * math.sqrt(n_columns)))
    levels: list[Array] = []
    starts, n_nodes = np.array([0, len(pairs)], np.int64), 0
    while width := len(starts) - 1:
        n_slots = n_tried if len(levels) < max_depth and len(pairs) <= most_pairs else 0
        order, offsets = rng.permutation(n_columns), (rng.random(width) * n_columns).astype(np.int64)
        level = bins, pairs, starts, np.concatenate([order, order]), offsets
        gains, cuts = np.zeros((width, n_slots)), np.zeros((width, n_slots), np.int64)
        if n_slots:
            cost = 4 * len(pairs) + 64 * width * n_classes
            workers.share(partial(_try_slots, (*level, gains, cuts), n_classes), n_slots, cost)
        needed = significance * min(1.0, len(levels) / _LENIENT_LEVELS)
        levels.append(np.empty(width, NODE))
        n_nodes += width
        pairs, starts = np.empty(2 * len(pairs) + 1, PAIR), np.empty(2 * width + 1, np.int64)
        n_children = divide(*level, gains, cuts, needed, levels[-1], n_nodes, pairs, starts)
        pairs, starts = pairs[: starts[n_children]], starts[: n_children + 1]
    return np.concatenate(levels, dtype=NODE)


def _try_slots(level: tuple[Any, ...], n_classes: int, first: int, end: int) -> None:
    arguments: Any = (*level, first, end, *scratch_for_splits(n_classes))
    best_splits(*arguments)


def _reached(bins: Array, nodes: Array, workers: Workers) -> tuple[Array, Array]:
    """List the leaves that each box reaches, in the form that leaves.py describes."""
    counts = np.zeros(bins.shape[1] + 1, np.int64)

    def route_part(first: int, end: int) -> list[Array]:
        parts, ends = [], np.empty(len(nodes) + 1, np.int64)
        queue, reached = np.empty((2, 32 * _ROUTED_AT_ONCE), np.uint32)
        for start in range(first, end, _ROUTED_AT_ONCE):
            own = counts[start + 1 : min(start + _ROUTED_AT_ONCE, end) + 1]
            while (length := route(bins, nodes, start, own, ends, queue, reached)) < 0:
                queue, reached = np.empty((2, 2 * len(queue)), np.uint32)
            parts.append(reached[:length].copy())
        return parts

    parts = workers.share(route_part, bins.shape[1], 16)
    return np.cumsum(counts), np.concatenate([piece for part in parts for piece in part])
