"""Choosing between the two methods of search, from a sample of the rows. Both give the same answers."""

import math

import numpy as np

from ..blocks import Block
from .codes import evenly_spaced
from .collector import NEAREST, NEAREST_TWO, Collector
from .filter_search import FilterSearch
from .groups import Groups
from .tree_search import TreeSearch
from .workers import Workers

Search = TreeSearch | FilterSearch

_SAMPLED_ROWS, _SAMPLED_QUERIES, _NEIGHBOURS = 256, 48, 8
_VALUES_OF_A_TINY_SCAN, _VALUES_OF_A_SMALL_SCAN = 2 * 10**8, 10**10
"""Queries times rows times columns. Either method ends such a scan long before the other is compiled."""
_FAVOUR_FOR_THE_LOADED = 8
_COLUMNS_ALWAYS_FOR_A_TREE, _MOST_COLUMNS_FOR_A_TREE = 8, 300
_ROWS_WORTH_A_FILTER = 64
"""In a query's group. Fewer are measured in the time that the filter takes to encode the query."""
_COLUMN_READS_WORTH_A_FILTER, _SIEVED_READS_WORTH_A_FILTER = 600, 3000
"""Per query, leaves times columns. About here the two methods take the same time."""
_FILTER_BYTES_PER_COLUMN = 1500
"""Its samples and axes take this much, however few the rows."""


def prepare(block: Block, collector: Collector, workers: Workers) -> Search:
    strategy, groups, budgets = block.execution.strategy, Groups.of(block), block.rule.budgets
    # The filter's proofs assume that float64 holds every value, and an int32 every l1 distance of codes.
    can_filter = block.rows.dtype != np.uint64 and block.rows.shape[1] < 2**31 // 255
    if budgets is not None:  # They also assume that no column's scale overflows or vanishes.
        can_filter &= bool(budgets.min() >= 1e-50 and budgets.max() <= 1e50)
    if not can_filter or strategy == "tree" or (strategy == "auto" and _tree_pays(block, groups, collector)):
        return TreeSearch(block, groups, collector, workers)
    return FilterSearch(block, groups, collector, workers)


def _tree_pays(block: Block, groups: Groups, collector: Collector) -> bool:
    """A query reads about 2**k leaves of a tree, where nearby rows span k dimensions."""
    width, n_pairs = block.rows.shape[1], groups.n_pairs
    if (
        width <= _COLUMNS_ALWAYS_FOR_A_TREE
        or n_pairs < _ROWS_WORTH_A_FILTER * len(block.queries)
        or 2 * width * _FILTER_BYTES_PER_COLUMN > block.execution.memory_limit
    ):
        return True
    preference = TreeSearch.is_loaded() - FilterSearch.is_loaded()
    if n_pairs * width < _VALUES_OF_A_TINY_SCAN:
        return preference >= 0
    is_sieved = collector.mode in (NEAREST, NEAREST_TWO)
    affordable_leaves = (_SIEVED_READS_WORTH_A_FILTER if is_sieved else _COLUMN_READS_WORTH_A_FILTER) / width
    if n_pairs * width < _VALUES_OF_A_SMALL_SCAN:
        affordable_leaves *= _FAVOUR_FOR_THE_LOADED**preference
    return width < _MOST_COLUMNS_FOR_A_TREE and _local_dimension(block) <= math.log2(affordable_leaves)


def _local_dimension(block: Block) -> float:
    """By Levina and Bickel, "Maximum likelihood estimation of intrinsic dimension"."""
    sample = evenly_spaced(block.rows, _SAMPLED_ROWS).astype(np.float64)
    if block.rule.budgets is not None:
        sample *= block.rule.budgets.min() / block.rule.budgets
    gaps = (
        queries[:, None] - sample for queries in np.array_split(evenly_spaced(sample, _SAMPLED_QUERIES), 6)
    )
    squares = np.vstack([np.einsum("ijk,ijk->ij", gap, gap) for gap in gaps])
    logs = (
        np.sort(np.log(squares, out=np.full(squares.shape, np.inf), where=squares > 0))[:, :_NEIGHBOURS] / 2
    )
    logs = logs[np.isfinite(logs[:, -1])]
    if not logs.size:  # Hardly any rows differ.
        return 0.0
    return float((_NEIGHBOURS - 1) / max(1e-9, (logs[:, -1:] - logs).sum(axis=1).mean()))
