"""The three scans on one block, on the CPU."""

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..results import Nearest, Pairs, TooManyPairsError
from .collector import COUNT, NEAREST, NEAREST_TWO, NO_ROW, OTHER, PAIRS, Collector, new_collector
from .strategy import Search, prepare
from .workers import Span, Workers, spans

_TASKS_PER_THREAD = 8
_LEAST_QUERIES_PER_TASK = 64


def nearest(block: Block, within: float, *, rival: bool) -> Nearest:
    with Workers(block.execution.n_threads) as workers:
        collector = new_collector(NEAREST_TWO if rival else NEAREST, block.query_labels, within, workers.stop)
        _collect(block, None, np.ones(len(block.rows), np.int64), collector, workers)
    indices = np.where(collector.ties == NO_ROW, -1, collector.ties)
    distances = np.where(indices < 0, np.inf, collector.limits)
    if rival:
        return Nearest(distances, indices)
    found = Nearest.nothing(len(indices))
    found.distances[:, 0], found.indices[:, 0] = distances[:, OTHER], indices[:, OTHER]
    return found


def count(block: Block, radius: float, weights: NDArray[np.int64], n_columns: int) -> NDArray[np.int64]:
    counts = np.zeros((len(block.queries), n_columns), np.int64)
    with Workers(block.execution.n_threads) as workers:
        collector = new_collector(COUNT, block.query_labels, radius, workers.stop)
        _collect(block, radius, weights, collector._replace(weights=weights.copy(), counts=counts), workers)
    return counts


def pairs(block: Block, radius: float, max_pairs: int) -> Pairs:
    n_threads = block.execution.n_threads
    capacity = max(len(block.rows), min(2**23, block.execution.memory_limit // (64 * n_threads)))
    lists = [np.empty(0, np.int32)] * len(block.queries)
    tallies: list[tuple[int, int]] = []

    def keys_of(queries: NDArray[np.int32]) -> tuple[NDArray[np.int64], int]:
        """As many pairs as fit, and the number of all."""
        keys = np.empty(min(capacity, len(queries) * len(block.rows)), np.int64)
        n_found = np.zeros(1, np.int64)
        search.run(collector._replace(pairs=keys, n_pairs=n_found), queries)
        return keys[: n_found[0]], int(n_found[0])

    def list_pairs(start: int, stop: int) -> None:
        queries = search.query_order[start:stop]
        keys, n_found = keys_of(queries)
        tallies.append((n_found, len(queries)))
        n_pairs, n_queries = map(sum, zip(*tallies, strict=True))
        if n_pairs > max_pairs:
            raise TooManyPairsError(n_pairs * len(lists) // n_queries, max_pairs)
        waiting: list[NDArray[np.int32]] = []
        while True:
            if n_found > len(keys):
                waiting += np.array_split(queries, min(len(queries), 2 * n_found // len(keys)))
            else:
                _hand_out(keys, queries, lists)
            if not waiting:
                return
            keys, n_found = keys_of(queries := waiting.pop())

    with Workers(n_threads) as workers:
        collector = new_collector(PAIRS, block.query_labels, radius, workers.stop)
        search = prepare(block, radius, np.ones(len(block.rows), np.int64), workers)
        workers.run(list_pairs, _tasks(search, workers), block.advance)
    return Pairs(np.cumsum([0, *map(len, lists)], dtype=np.int64), np.concatenate(lists))


def _hand_out(keys: NDArray[np.int64], queries: NDArray[np.int32], lists: list[NDArray[np.int32]]) -> None:
    keys.sort()
    rows, firsts = keys.astype(np.int32), queries.astype(np.int64) << 32
    starts, stops = keys.searchsorted(firsts), keys.searchsorted(firsts + 2**32)
    for query, start, stop in zip(queries.tolist(), starts.tolist(), stops.tolist(), strict=True):
        lists[query] = rows[start:stop]


def _collect(
    block: Block, radius: float | None, weights: NDArray[np.int64], collector: Collector, workers: Workers
) -> None:
    search = prepare(block, radius, weights, workers)
    workers.run(
        lambda a, b: search.run(collector, search.query_order[a:b]), _tasks(search, workers), block.advance
    )


def _tasks(search: Search, workers: Workers) -> list[Span]:
    n_queries = len(search.query_order)
    even_share = -(-n_queries // (_TASKS_PER_THREAD * workers.n_threads))
    # A power of two, so that a task is a whole number of the queries' own leaves.
    step = 1 << (max(even_share, _LEAST_QUERIES_PER_TASK).bit_length() - 1)
    return spans(n_queries, min(step, search.most_queries_per_task))
