from .filter_search import FilterSearch
from .tree_search import TreeSearch

Search = TreeSearch | FilterSearch


def prepare(block, radius, weights, workers):
    if block.rows.dtype == "uint64" or block.execution.strategy == "tree":
        return TreeSearch(block, weights, workers)
    if block.execution.strategy == "auto" and (
        block.rows.shape[1] <= 12 or block.queries.size * len(block.rows) < 2e7
    ):
        return TreeSearch(block, weights, workers)
    return FilterSearch(block, radius, workers)
