"""The three scans on one block, on the CPU, and the choice between the two searches."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..execution import Advance
from ..results import Nearest, Pairs, TooManyPairsError
from .brute_force import BruteForceSearch, in_place_of
from .collector import COUNT, NEAREST, NEAREST_TWO, NO_ROW, PAIRS, Collector, new_collector
from .groups import Groups
from .kdtree.search import KDTreeSearch
from .normalisation import normalised, roughly_normalised
from .sketch.quantisation import evenly_spaced
from .sketch.search import SketchSearch, Walk
from .workers import Span, Workers, spans

_TASKS_PER_THREAD = 8
_LEAST_QUERIES_PER_TASK = 64
_VALUES_OF_A_BRIEF_TASK = 2 * 10**9

Search = KDTreeSearch | SketchSearch | BruteForceSearch

_SAMPLED_ROWS, _SAMPLED_QUERIES, _NEIGHBOURS = 256, 48, 8
_VALUES_OF_A_TINY_SCAN, _VALUES_OF_A_SMALL_SCAN = 2 * 10**8, 10**10
"""These count queries times rows times columns. Such a scan ends long before another search is compiled."""
_FAVOUR_FOR_THE_LOADED = 8
_COLUMNS_ALWAYS_FOR_A_TREE, _MOST_COLUMNS_FOR_A_TREE = 8, 300
_ROWS_WORTH_SKETCHING = 64
"""If a query's group has fewer rows, measuring them all is as fast as quantising the query."""
_COLUMN_READS_WORTH_SKETCHING, _FLOAT32_READS_WORTH_SKETCHING = 600, 3000
"""At about this many leaves times columns for each query, the two searches take the same time."""
_SKETCH_BYTES_PER_COLUMN = 1500
"""The sketch search needs this much for its samples and axes, however few the rows are."""
_SECONDS_TO_COMPILE = {KDTreeSearch: 6.0, SketchSearch: 12.0}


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
    # When one row is sought it is in the OTHER slot, which the result lists first.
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
        """Return the packed pairs that fit the buffer, and the number of pairs that were found."""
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
        search = choose_search(block, collector, workers)
        advance: Advance | None = block.advance
        if isinstance(search, SketchSearch) and search.can_use_symmetry(
            block, collector, workers, capacity // 2
        ):
            keys = _symmetric_keys(search, collector, capacity, workers, block.advance)
            if len(keys) <= min(capacity, max_pairs):
                return _part_of(keys, search.query_order).pairs
            advance = None  # The sample underestimated the pairs. Progress has already been reported.
        workers.run(list_pairs, _tasks(search, workers), advance)
    return _joined(parts, len(block.queries))


def _symmetric_keys(
    search: SketchSearch, collector: Collector, capacity: int, workers: Workers, advance: Advance
) -> NDArray[np.int64]:
    """Return all the packed pairs of a self-join or, if they are too many, more than `capacity` of them."""
    found, n_kept = [], 0

    def collect(walk: Walk) -> None:
        nonlocal n_kept
        if n_kept <= capacity:  # Threads can only make this count too low.
            keys, n_found = np.empty(capacity + 1, np.int64), np.zeros(1, np.int64)
            walk(collector._replace(pairs=keys, n_pairs=n_found))
            found.append(keys := keys[: n_found[0]].copy())
            n_kept += len(keys)

    search.run_symmetric(collect, workers, advance)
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
    search = choose_search(block, collector, workers)
    if isinstance(search, SketchSearch) and search.can_use_symmetry(block, collector, workers):
        search.run_symmetric(lambda walk: walk(collector), workers, block.advance)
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


def choose_search(block: Block, collector: Collector, workers: Workers) -> Search:
    """Choose a search and build its index. A small scan prefers the search that is already compiled."""
    strategy, groups, budgets = block.execution.strategy, Groups.of(block), block.rule.budgets
    # The sketches' proofs assume that float64 holds every value, and an int32 every l1 distance of codes.
    can_sketch = block.rows.dtype != np.uint64 and block.rows.shape[1] < 2**31 // 255
    if budgets is not None:  # They also assume that no column's scale overflows or vanishes.
        can_sketch &= bool(budgets.min() >= 1e-50 and budgets.max() <= 1e50)
    if not can_sketch or strategy == "tree":
        return KDTreeSearch(normalised(block), groups, collector, workers)
    if strategy == "sketch":
        return SketchSearch(block, groups, collector, workers)
    if strategy == "brute":
        return BruteForceSearch(block, groups)
    tuned = KDTreeSearch if _prefers_tree(block, groups, collector) else SketchSearch
    block = normalised(block) if tuned is KDTreeSearch else block
    substitute = in_place_of(tuned.__name__, _SECONDS_TO_COMPILE[tuned], block, groups, collector)
    return substitute or tuned(block, groups, collector, workers)


def _prefers_tree(block: Block, groups: Groups, collector: Collector) -> bool:
    """Estimate which search is faster. A query reads about 2**k leaves where near rows span k dimensions."""
    width, n_pairs = block.rows.shape[1], groups.n_pairs
    if (
        width <= _COLUMNS_ALWAYS_FOR_A_TREE
        or n_pairs < _ROWS_WORTH_SKETCHING * len(block.queries)
        or 2 * width * _SKETCH_BYTES_PER_COLUMN > block.execution.memory_limit
    ):
        return True
    preference = KDTreeSearch.is_loaded() - SketchSearch.is_loaded()
    if n_pairs * width < _VALUES_OF_A_TINY_SCAN:
        return preference >= 0
    uses_float32 = collector.mode in (NEAREST, NEAREST_TWO)
    affordable_leaves = (
        _FLOAT32_READS_WORTH_SKETCHING if uses_float32 else _COLUMN_READS_WORTH_SKETCHING
    ) / width
    if n_pairs * width < _VALUES_OF_A_SMALL_SCAN:
        affordable_leaves *= _FAVOUR_FOR_THE_LOADED**preference
    return width < _MOST_COLUMNS_FOR_A_TREE and _local_dimension(block) <= math.log2(affordable_leaves)


def _local_dimension(block: Block) -> float:
    """Estimate that k as in Levina and Bickel, "Maximum likelihood estimation of intrinsic dimension"."""
    sample = roughly_normalised(block, evenly_spaced(block.rows, _SAMPLED_ROWS)).astype(np.float64)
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
