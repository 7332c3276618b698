"""Compiling the search before there is a model to search. Only the types of these examples matter."""

import numpy as np

from ..cpu.compiler import compile_ahead
from ..execution import Execution
from .layout import SPLIT, Forest, Queries
from .running import Searcher
from .search import search_rows


def compile_search_ahead() -> bool:
    floats, whole, flags = np.zeros((1, 1)), np.zeros((1, 1), np.int64), np.zeros((1, 1), np.bool_)
    splits = np.zeros(1, SPLIT)
    forest = Forest(
        splits, whole[0], whole, floats[0], whole[0], flags[0], floats[0], floats, 1.0, 0, whole, 0
    )
    queries = Queries(floats, floats, floats, whole[0], flags, whole, flags, whole[0], floats, False, 0)
    scratch = Searcher(forest, Execution(n_threads=1, memory_limit=1))._new_scratch()
    return compile_ahead(
        search_rows, forest, queries, scratch, 0, 0, 0, flags[0], whole[0], floats[None], whole[0]
    )
