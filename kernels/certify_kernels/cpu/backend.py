"""The three scans on one block, on the CPU."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..execution import Advance
from ..results import Nearest, Pairs, TooManyPairsError
from .collector import COUNT, NEAREST, NEAREST_TWO, NO_ROW, PAIRS, Collector, new_collector
from .filter_search import FilterSearch, Walk
from .strategy import Search, prepare
from .workers import Span, Workers, spans

_TASKS_PER_THREAD = 8
_LEAST_QUERIES_PER_TASK = 64
_VALUES_OF_A_BRIEF_TASK = 2 * 10**9


class _Part(NamedTuple):
    """The pairs of some of the queries."""

    queries: NDArray[np.int32]
    pairs: Pairs


def nearest(block: Block, within: float, *, rival: bool) -> Nearest:
    with Workers(block.execution.n_threads) as workers:
        collector = new_collector(NEAREST_TWO if rival else NEAREST, block.query_labels, within, workers.stop)
        if block.known_limits is not None:
            np.minimum(collector.limits, block.known_limits[:, None], out=collector.limits)
        _collect(block, collector, workers)
    found, is_missing = Nearest(collector.limits, collector.ties), collector.ties == NO_ROW
    np.putmask(found.distances, is_missing, np.inf)
    np.putmask(found.indices, is_missing, -1)
    # Without a rival, OWN is the slot that stays empty.
    return found if rival else Nearest(found.distances[:, ::-1], found.indices[:, ::-1])


def count(block: Block, radius: float, weights: NDArray[np.int64], n_columns: int) -> NDArray[np.int64]:
    counts = np.zeros((len(block.queries), n_columns), np.int64)
    with Workers(block.execution.n_threads) as workers:
        collector = new_collector(COUNT, block.query_labels, radius, workers.stop)
        _collect(block, collector._replace(weights=weights.copy(), counts=counts), workers)
    return counts


def pairs(block: Block, radius: float, max_pairs: int) -> Pairs:
    n_threads = block.execution.n_threads
    capacity = max(len(block.rows), min(2**23, block.execution.memory_limit // (64 * n_threads)))
    parts: list[_Part] = []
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
            raise TooManyPairsError(n_pairs * len(block.queries) // n_queries, max_pairs)
        waiting: list[NDArray[np.int32]] = []
        while True:
            if n_found > len(keys):
                waiting += np.array_split(queries, min(len(queries), 2 * n_found // len(keys)))
            else:
                parts.append(_part_of(keys, queries))
            if not waiting:
                return
            keys, n_found = keys_of(queries := waiting.pop())

    with Workers(n_threads) as workers:
        collector = new_collector(PAIRS, block.query_labels, radius, workers.stop)
        search = prepare(block, collector, workers)
        advance: Advance | None = block.advance
        if isinstance(search, FilterSearch) and search.can_mirror(block, collector, workers, capacity // 2):
            keys = _mirrored_keys(search, collector, capacity, workers, block.advance)
            if len(keys) <= min(capacity, max_pairs):
                return _part_of(keys, search.query_order).pairs
            advance = None  # The sample misled, and the progress has been told.
        workers.run(list_pairs, _tasks(search, workers), advance)
    return _joined(parts, len(block.queries))


def _mirrored_keys(
    search: FilterSearch, collector: Collector, capacity: int, workers: Workers, advance: Advance
) -> NDArray[np.int64]:
    """All of the pairs, or some that number more than `capacity`."""
    found, n_kept = [], 0

    def collect(walk: Walk) -> None:
        nonlocal n_kept
        if n_kept <= capacity:  # Threads can only make this count too low.
            keys, n_found = np.empty(capacity + 1, np.int64), np.zeros(1, np.int64)
            walk(collector._replace(pairs=keys, n_pairs=n_found))
            found.append(keys := keys[: n_found[0]].copy())
            n_kept += len(keys)

    search.run_mirrored(collect, workers, advance)
    return np.concatenate(found)


def _part_of(keys: NDArray[np.int64], queries: NDArray[np.int32]) -> _Part:
    keys.sort()
    queries = np.sort(queries)
    offsets = np.append(keys.searchsorted(queries.astype(np.int64) << 32), len(keys))
    return _Part(queries, Pairs(offsets, keys.astype(np.int32)))


def _joined(parts: list[_Part], n_queries: int) -> Pairs:
    offsets = np.zeros(n_queries + 1, np.int64)
    for queries, found in parts:
        offsets[queries + 1] = np.diff(found.offsets)
    indices = np.empty(offsets.cumsum(out=offsets)[-1], np.int32)
    for queries, found in parts:
        found.copy_into(indices, offsets[queries])
    return Pairs(offsets, indices)


def _collect(block: Block, collector: Collector, workers: Workers) -> None:
    search = prepare(block, collector, workers)
    if isinstance(search, FilterSearch) and search.can_mirror(block, collector, workers):
        search.run_mirrored(lambda walk: walk(collector), workers, block.advance)
        return
    tasks = _tasks(search, workers)
    workers.run(
        lambda a, b: search.run(collector, search.query_order[a:b]),
        tasks,
        block.advance,
        are_brief=tasks[0][1] * block.rows.size < _VALUES_OF_A_BRIEF_TASK,
    )


def _tasks(search: Search, workers: Workers) -> list[Span]:
    n_queries = len(search.query_order)
    even_share = -(-n_queries // (_TASKS_PER_THREAD * workers.n_threads if workers.n_threads > 1 else 1))
    # A power of two, so that a task is a whole number of the queries' own leaves.
    step = 1 << (max(even_share, _LEAST_QUERIES_PER_TASK).bit_length() - 1)
    return spans(n_queries, min(step, search.most_queries_per_task))
