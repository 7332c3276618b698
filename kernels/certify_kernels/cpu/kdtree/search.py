"""The entry point of the k-d tree search."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...blocks import Block
from ...rule import Rule
from ..collector import COUNT, OTHER, PAIRS, Collector
from ..compiler import is_loaded, read_only
from ..distances import tag_of
from ..groups import Groups
from ..workers import Workers
from .nearest import LARGEST_BATCH, build_float32_tree, find_nearest, new_batch
from .ordering import MOST_DEPTH, spatial_order
from .radius import prefix_sums, search_radius
from .tree import FANOUT, LEAF, build_wide_tree

_EXACT_IN_FLOAT32 = 2**24


class KDTreeSearch:
    """The tree of one block. `query_order` keeps near queries together, and `run` takes a part of it."""

    most_queries_per_task = 8192

    def __init__(self, block: Block, groups: Groups, collector: Collector, workers: Workers) -> None:
        self._norm, self._queries = tag_of(block.rule), read_only(block.queries)
        rows, budgets = read_only(block.rows), block.rule.budgets
        has_radius, ignores_labels = collector.mode in (COUNT, PAIRS), bool(block.query_labels.max() >= 0)
        self._type = _rdist_dtype(block)
        order = spatial_order(rows, groups.rows, budgets, LEAF, workers, is_robust=True)
        self._tree = build_wide_tree(rows, block.row_labels, order, groups.runs, workers)
        is_self_join = block.queries is block.rows
        self.query_order = (
            order
            if is_self_join
            else spatial_order(self._queries, groups.queries, budgets, LARGEST_BATCH, workers, is_robust=True)
        )
        if not has_radius:
            self._approx = build_float32_tree(self._tree, rows, budgets, self._type == np.float32, workers)
        else:
            by_label = collector.mode == COUNT and (ignores_labels or collector.counts.shape[1] > 1)
            self._sums = prefix_sums(
                self._tree, np.broadcast_to(collector.weights, len(rows)), by_label=by_label
            )
            self._bound = _largest_rdist(block.rule, float(collector.limits[0, OTHER]), self._type)

    @staticmethod
    def is_loaded() -> bool:
        return is_loaded(find_nearest) or is_loaded(search_radius)

    def run(self, collector: Collector, queries: NDArray[np.int32]) -> None:
        if collector.mode in (COUNT, PAIRS):
            pending, bounds = (
                np.empty(MOST_DEPTH * FANOUT, np.uint64),
                np.full((1, LEAF), self._bound, self._type),
            )
            search_radius(
                self._norm, self._tree, self._sums, self._queries, collector, queries, pending, bounds
            )
        else:
            batch = new_batch(self._tree, len(queries), self._queries.shape[1])
            find_nearest(self._norm, self._tree, self._approx, self._queries, collector, queries, batch)


def _rdist_dtype(block: Block) -> Any:
    """Choose float32, which is faster, where it equals the rule: for whole numbers with small sums."""
    tables, width, span = (block.queries, block.rows), block.rows.shape[1], 255.0
    if block.rule.budgets is not None or block.rows.dtype not in (np.uint8, np.float32):
        return np.float64
    if block.rows.dtype == np.float32:
        if not all(np.array_equal(part, np.trunc(part)) for part in (block.rows[:9], *tables)):
            return np.float64
        span = max(float(table.max()) for table in tables) - min(float(table.min()) for table in tables)
    widest = {"linf": span, "l1": span * width, "l2": span**2 * width}[block.rule.norm]
    return np.float32 if widest < _EXACT_IN_FLOAT32 else np.float64


def _largest_rdist(rule: Rule, radius: float, dtype: Any) -> float:
    """Return the threshold at or below which a reduced distance of this type is within the radius."""
    rdist = radius
    if rule.norm == "l2" and radius >= 0:
        rdist = math.nextafter((2 * radius if rule.is_cosine else radius * radius) * (1 + 2.0**-50), math.inf)
        while (rdist / 2 if rule.is_cosine else math.sqrt(rdist)) > radius:
            rdist = math.nextafter(rdist, 0)
    return rdist if dtype == np.float64 else math.floor(max(-1, min(rdist, _EXACT_IN_FLOAT32)))
