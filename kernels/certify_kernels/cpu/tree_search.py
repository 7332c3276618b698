"""Search in few dimensions: the queries walk a tree of the rows themselves."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..rule import Rule
from .collector import COUNT, OTHER, PAIRS, Collector
from .compiling import is_loaded, read_only
from .forks import BRANCHES, LEAF, build_forks
from .groups import Groups
from .metric import tag_of
from .ordering import MOST_DEPTH, spatial_order
from .party import LARGEST_PARTY, new_party
from .sieve import build_sieve
from .tree_balls import running_sums, search_balls
from .tree_nearest import find_nearest
from .workers import Workers

_EXACT_IN_FLOAT32 = 2**24


class TreeSearch:
    most_queries_per_task = 8192

    def __init__(self, block: Block, groups: Groups, collector: Collector, workers: Workers) -> None:
        self._norm, self._queries = tag_of(block.rule), read_only(block.queries)
        rows, budgets = read_only(block.rows), block.rule.budgets
        has_radius, ignores_labels = collector.mode in (COUNT, PAIRS), bool(block.query_labels.max() >= 0)
        self._type = _type_of_measures(block)
        order = spatial_order(rows, groups.rows, budgets, LEAF, workers, by_roots=True)
        self._forks = build_forks(rows, block.row_labels, order, groups.runs, workers)
        meets_itself = block.queries is block.rows
        self.query_order = (
            order
            if meets_itself
            else spatial_order(self._queries, groups.queries, budgets, LARGEST_PARTY, workers, by_roots=True)
        )
        if not has_radius:
            self._sieve = build_sieve(self._forks, rows, budgets, self._type == np.float32, workers)
        else:
            by_label = collector.mode == COUNT and (ignores_labels or collector.counts.shape[1] > 1)
            self._sums = running_sums(
                self._forks, np.broadcast_to(collector.weights, len(rows)), by_label=by_label
            )
            self._bound = _largest_measure(block.rule, float(collector.limits[0, OTHER]), self._type)

    @staticmethod
    def is_loaded() -> bool:
        return is_loaded(find_nearest) or is_loaded(search_balls)

    def run(self, collector: Collector, queries: NDArray[np.int32]) -> None:
        if collector.mode in (COUNT, PAIRS):
            pending, bounds = (
                np.empty(MOST_DEPTH * BRANCHES, np.uint64),
                np.full((1, LEAF), self._bound, self._type),
            )
            search_balls(
                self._norm, self._forks, self._sums, self._queries, collector, queries, pending, bounds
            )
        else:
            party = new_party(self._forks, len(queries), self._queries.shape[1])
            find_nearest(self._norm, self._forks, self._sieve, self._queries, collector, queries, party)


def _type_of_measures(block: Block) -> Any:
    """Float32, which is faster, where it gives the rule's own results: whole numbers with small sums."""
    tables, width, span = (block.queries, block.rows), block.rows.shape[1], 255.0
    if block.rule.budgets is not None or block.rows.dtype not in (np.uint8, np.float32):
        return np.float64
    if block.rows.dtype == np.float32:
        if not all(np.array_equal(part, np.trunc(part)) for part in (block.rows[:9], *tables)):
            return np.float64
        span = max(float(table.max()) for table in tables) - min(float(table.min()) for table in tables)
    widest = {"linf": span, "l1": span * width, "l2": span**2 * width}[block.rule.norm]
    return np.float32 if widest < _EXACT_IN_FLOAT32 else np.float64


def _largest_measure(rule: Rule, radius: float, dtype: Any) -> float:
    """A measure of this type is within the radius exactly when it is at most this."""
    measure = radius
    if rule.norm == "l2" and radius >= 0:
        measure = math.nextafter(
            (2 * radius if rule.is_cosine else radius * radius) * (1 + 2.0**-50), math.inf
        )
        while (measure / 2 if rule.is_cosine else math.sqrt(measure)) > radius:
            measure = math.nextafter(measure, 0)
    return measure if dtype == np.float64 else math.floor(max(-1, min(measure, _EXACT_IN_FLOAT32)))
