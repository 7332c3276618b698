"""Choosing between the two methods of search, from a sample of the rows. Both give the same answers."""

import math

import numpy as np

from ..blocks import Block
from .codes import evenly_spaced
from .collector import Collector
from .filter_search import FilterSearch
from .groups import Groups
from .tree_search import TreeSearch
from .workers import Workers

Search = TreeSearch | FilterSearch

_SAMPLED_ROWS, _SAMPLED_QUERIES, _NEIGHBOURS = 256, 48, 8
_VALUES_WORTH_A_FILTER = 2 * 10**8
"""Queries times rows times columns. The tree ends a smaller scan before the filter has even been loaded."""
_COLUMNS_ALWAYS_FOR_A_TREE = 8
_ROWS_WORTH_A_FILTER = 64
"""In a query's group. Fewer are measured in the time that the filter takes to encode the query."""
_COLUMN_READS_WORTH_A_FILTER = 600
"""Per query, leaves times columns. About here the two methods take the same time."""
_FILTER_BYTES_PER_COLUMN = 1500
"""Its samples and axes take this much, however few the rows."""


def prepare(block: Block, collector: Collector, workers: Workers) -> Search:
    strategy, groups, budgets = block.execution.strategy, Groups.of(block), block.rule.budgets
    # The filter's proofs assume that float64 holds every value, and an int32 every l1 distance of codes.
    can_filter = block.rows.dtype != np.uint64 and block.rows.shape[1] < 2**31 // 255
    if budgets is not None:  # They also assume that no column's scale overflows or vanishes.
        can_filter &= bool(budgets.min() >= 1e-50 and budgets.max() <= 1e50)
    if not can_filter or strategy == "tree" or (strategy == "auto" and _tree_pays(block, groups)):
        return TreeSearch(block, groups, collector, workers)
    return FilterSearch(block, groups, collector, workers)


def _tree_pays(block: Block, groups: Groups) -> bool:
    """A query reads about 2**k leaves of a tree, where nearby rows span k dimensions."""
    width = block.rows.shape[1]
    is_small = groups.n_pairs < max(_VALUES_WORTH_A_FILTER / width, _ROWS_WORTH_A_FILTER * len(block.queries))
    if (
        is_small
        or width <= _COLUMNS_ALWAYS_FOR_A_TREE
        or 2 * width * _FILTER_BYTES_PER_COLUMN > block.execution.memory_limit
    ):
        return True
    affordable_leaves = _COLUMN_READS_WORTH_A_FILTER / width
    return affordable_leaves > 2 and _local_dimension(block) <= math.log2(affordable_leaves)


def _local_dimension(block: Block) -> float:
    """By Levina and Bickel, "Maximum likelihood estimation of intrinsic dimension"."""
    sample = evenly_spaced(block.rows, _SAMPLED_ROWS).astype(np.float64)
    if block.rule.budgets is not None:
        sample *= block.rule.budgets.min() / block.rule.budgets
    gaps = (sample - query for query in evenly_spaced(sample, _SAMPLED_QUERIES))
    squares = np.array([np.einsum("ij,ij->i", gap, gap) for gap in gaps])
    logs = (
        np.sort(np.log(squares, out=np.full(squares.shape, np.inf), where=squares > 0))[:, :_NEIGHBOURS] / 2
    )
    logs = logs[np.isfinite(logs[:, -1])]
    if not logs.size:  # Hardly any rows differ.
        return 0.0
    return float((_NEIGHBOURS - 1) / max(1e-9, (logs[:, -1:] - logs).sum(axis=1).mean()))
