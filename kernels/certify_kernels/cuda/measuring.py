"""Measuring listed pairs of a block on the host: each query against the row in the same place."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block

_VALUES_PER_TASK_IN_NUMPY = 2**18  # Small enough for a core's cache.
_VALUES_PER_COMPILED_TASK = 2**24


def distances_between(block: Block, queries: NDArray[Any], rows: NDArray[Any]) -> NDArray[np.float64]:
    """In NumPy, by the code that verifies certificates."""

    def measure(part: slice) -> NDArray[np.float64]:
        return block.rule.distances(block.queries[queries[part]], block.rows[rows[part]])

    return _in_tasks(measure, block, len(rows), _VALUES_PER_TASK_IN_NUMPY)


def are_within(block: Block, queries: NDArray[Any], rows: NDArray[Any], radius: float) -> NDArray[np.bool_]:
    """Over millions of pairs, NumPy would take longer than the CPU does over the whole scan."""
    n_columns = block.rows.shape[1]
    if len(rows) * n_columns <= _VALUES_PER_COMPILED_TASK:
        return distances_between(block, queries, rows) <= radius
    from .rough import rough_distances  # Numba takes a while to import.

    distances = _in_tasks(
        lambda part: rough_distances(block, queries[part], rows[part]),
        block,
        len(rows),
        _VALUES_PER_COMPILED_TASK,
    )
    if block.rule.norm != "linf":  # Maxima are exact in any order.
        is_close = np.abs(distances - radius) <= (n_columns + 3) * 2.0**-51 * distances
        distances[is_close] = distances_between(block, queries[is_close], rows[is_close])
    return distances <= radius


def _in_tasks(
    measure: Callable[[slice], NDArray[np.float64]], block: Block, n_pairs: int, values_per_task: int
) -> NDArray[np.float64]:
    step = max(1, values_per_task // block.rows.shape[1])
    parts = (slice(start, start + step) for start in range(0, n_pairs, step))
    with ThreadPoolExecutor(block.execution.n_threads) as pool:
        return np.concatenate([np.empty(0), *pool.map(measure, parts)])
