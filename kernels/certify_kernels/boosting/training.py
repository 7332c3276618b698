"""The rounds of boosting.

Each tree adds to a rival's lead at most what its worst reachable leaf does, so the sum of those bounds the
lead anywhere in a box. The loss is the cross-entropy at these bounds, with two discounts: for a row whose
label the model finds very unlikely, and for a box that does far worse than its point. Without them, wrong
labels and rows that cannot be made safe would take all the weight.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from ..cpu.workers import Workers
from ..execution import Advance
from .growing import best_splits, divide, scratch_for_splits
from .layout import NODE, PAIR, Array, Boxes, GrownTree
from .leaves import Shares, even_shares, fit_leaves, route
from .odds import draw_pairs, update_odds

Result = TypeVar("Result")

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
_ODDS_PER_BATCH, _FEWEST_IN_BATCH = 2**17, 2**12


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
    loss, trees = _Loss(boxes, totals / totals.sum(), workers), []
    # A leaf's score is at most about 1, and a class has further to go if it has more rivals.
    step = min(1.0, learning_rate * math.log2(max(2, n_classes)))
    # The random numbers come from one stream, so they are drawn beside other work and not in parts.
    draw_uniform = partial(rng.random, out=loss.uniform)
    draw_uniform()
    for _ in range(n_trees):
        significance = _LEAST_SIGNIFICANCE + _MORE_SIGNIFICANCE * loss.share_left
        nodes = _grow(boxes.bins, loss.pairs_for_splits(), n_classes, significance, max_depth, rng, workers)
        _, *leaves = loss.together(
            draw_uniform, *(partial(_reached, boxes.bins, nodes, at) for at in loss.batches)
        )
        shares = loss.shares_of_leaves(leaves, len(nodes))
        scores = step * loss.together(partial(fit_leaves, shares), draw_uniform)[0]
        loss.add_tree(leaves, scores)
        trees.append(GrownTree(nodes, scores))
        advance(1 / n_trees)
    trees[0].scores[trees[0].nodes["column"] < 0] += np.log(totals / totals.max())
    return trees


class _Loss:
    """The odds of all boxes. Threads take them in batches, whose sizes do not depend on the threads."""

    def __init__(self, boxes: Boxes, shares: Array, workers: Workers) -> None:
        self._boxes, self._workers, own = boxes, workers, shares[boxes.labels]
        n_batches = -(-len(own) // max(_FEWEST_IN_BATCH, _ODDS_PER_BATCH // len(shares)))
        n_batches += n_batches % 2 * (n_batches > 1)
        self.batches = [
            slice(*ends) for ends in pairwise(len(own) * at // n_batches for at in range(n_batches + 1))
        ]
        self._odds = shares / own[:, None]
        self._odds[np.arange(len(own)), boxes.labels] = 0
        self._sums, self._slopes = self._odds.sum(axis=1), np.empty(len(own))
        self.uniform = np.empty(len(own))
        """The caller fills this with random numbers before each draw of pairs."""
        self._unlikely = np.minimum(_UNLIKELY, own / 2)
        self._n_points = len(own) - len(boxes.points)
        self._n_rows = min(max(float(boxes.counts[: self._n_points].sum()), _FEWEST_ROWS), _MOST_ROWS)
        self._weights = self._by_batch(self._weigh)
        self._first_weight = sum(self._weights)

    @property
    def share_left(self) -> float:
        """The pairs' weight, as a share of that before the first tree."""
        return min(1.0, sum(self._weights) / self._first_weight) if self._first_weight else 0.0

    def together(self, *calls: Callable[[], Any]) -> list[Any]:
        """Make the calls on several threads, unless the boxes are too few to be worth it."""
        return self._workers.each(calls) if len(self.batches) > 1 else [call() for call in calls]

    def pairs_for_splits(self) -> Array:
        def drawn(batch: int) -> Array:
            pairs = self._draw(batch, _PAIRS_FOR_SPLITS)
            pairs["box"] += self.batches[batch].start
            return pairs.view(np.uint8)  # NumPy copies records field by field.

        return np.concatenate(self._by_batch(drawn)).view(PAIR)

    def shares_of_leaves(self, leaves: list[tuple[Array, Array]], n_nodes: int) -> list[Shares]:
        shape = n_nodes, self._odds.shape[1]
        return self._by_batch(
            lambda batch: even_shares(self._draw(batch, _PAIRS_FOR_LEAVES), *leaves[batch], *shape)
        )

    def add_tree(self, leaves: list[tuple[Array, Array]], scores: Array) -> None:
        factors = np.exp([scores, -scores])

        def update(batch: int) -> None:
            at = self.batches[batch]
            update_odds(self._boxes.labels[at], *leaves[batch], factors, self._odds[at], self._sums[at])

        self._by_batch(update)
        self._weights = self._by_batch(self._weigh)

    def _by_batch(self, task: Callable[[int], Result]) -> list[Result]:
        return self.together(*(partial(task, batch) for batch in range(len(self.batches))))

    def _weigh(self, batch: int) -> float:
        """Find the slope of each box's loss in the sum of its odds, and return the weight of their pairs."""
        at, n_points = self.batches[batch], self._n_points
        chances, first_box = 1 / (1 + self._sums[at]), max(0, n_points - at.start)
        slopes = np.divide(
            self._boxes.weights[at] * chances * chances, chances + self._unlikely[at], out=self._slopes[at]
        )
        points = self._boxes.points[max(0, at.start - n_points) : max(0, at.stop - n_points)]
        in_box, at_point = chances[first_box:], 1 / (1 + self._sums.take(points))
        slopes[first_box:] *= (1 + _HOPELESS) * in_box / (in_box + _HOPELESS * at_point)
        return float(np.sum(slopes * self._sums[at]))

    def _draw(self, batch: int, pairs_a_row: float) -> Array:
        """Draw a batch's part of the pairs. They number their boxes from the start of the batch."""
        size, weight, at = pairs_a_row * self._n_rows, sum(self._weights), self.batches[batch]
        expected = size * (self._weights[batch] / weight) if weight else size
        pairs = np.empty(int(expected + 8 * math.sqrt(size)) + self._odds.shape[1], PAIR)
        of_boxes = (
            self._boxes.labels[at],
            self._boxes.counts[at],
            self._odds[at],
            self._sums[at],
            self._slopes[at],
        )
        return pairs[: draw_pairs(*of_boxes, weight / size, self.uniform[at], pairs)]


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


def _reached(bins: Array, nodes: Array, boxes: slice) -> tuple[Array, Array]:
    """List the leaves that each of these boxes reaches, in the form that leaves.py describes."""
    counts, ends = np.zeros(boxes.stop - boxes.start + 1, np.int64), np.empty(len(nodes) + 1, np.int64)
    parts, (queue, reached) = [], np.empty((2, 32 * _ROUTED_AT_ONCE), np.uint32)
    for start in range(0, len(counts) - 1, _ROUTED_AT_ONCE):
        own = counts[start + 1 : start + 1 + _ROUTED_AT_ONCE]
        while (length := route(bins, nodes, boxes.start + start, own, ends, queue, reached)) < 0:
            queue, reached = np.empty((2, 2 * len(queue)), np.uint32)
        parts.append(reached[:length].copy())
    return np.cumsum(counts), np.concatenate(parts)
