from .tree_search import TreeSearch as Search


def prepare(block, radius, weights, workers):
    return Search(block, weights, workers)
