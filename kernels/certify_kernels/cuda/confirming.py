"""Measuring the GPU's answers again on the CPU. Each function raises GpuError at a difference.

A row that the GPU names is always measured. That it missed none is checked for two queries of a block of
counts or pairs: to check it for all would be to repeat the scan.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..results import Nearest, Pairs
from .arrays import on_host
from .measuring import are_within, distances_between
from .runtime import GpuError

_PAIRS_PER_STEP = 2**18
_QUERIES_RESCANNED = 256


def host_block(block: Block) -> Block:
    rows = on_host(block.rows)
    return replace(block, rows=rows, queries=rows if block.queries is block.rows else on_host(block.queries))


def confirm_nearest(block: Block, found: Nearest, *, rival: bool) -> None:
    is_named = found.indices != -1
    queries, rows = np.nonzero(is_named)[0], found.indices[is_named]
    _require(np.all(found.distances[~is_named] == np.inf), "a distance with no row")
    _require_allowed(block, queries, rows)
    labels = np.where(is_named, block.row_labels[found.indices], -1)
    has_rival = is_named[:, 1]
    _require(np.all(labels[has_rival, 0] != labels[has_rival, 1]), "two rivals of one label")
    _require(np.all(found.distances[:, 0] <= found.distances[:, 1]), "a rival nearer than the nearest row")
    _require(rival or not has_rival.any(), "a rival that was not asked for")
    if not isinstance(block.rows, np.ndarray):  # Only the named rows come to the host.
        block, rows = replace(block, rows=block.rows[rows]), np.arange(len(rows))
    distances = distances_between(host_block(block), queries, rows)
    _require(np.array_equal(distances, found.distances[is_named]), "a wrong distance")


def confirm_counts(
    block: Block, radius: float, weights: NDArray[np.int64], counts: NDArray[np.int64]
) -> None:
    block = host_block(block)
    for query in _audited_queries(counts.sum(axis=1)):
        rows, expected = _rows_within(block, query, radius), np.zeros(counts.shape[1], np.int64)
        np.add.at(
            expected, block.row_labels[rows] if len(expected) > 1 else np.zeros_like(rows), weights[rows]
        )
        _require(np.array_equal(counts[query], expected), "a wrong count")


def confirm_pairs(block: Block, radius: float, pairs: Pairs) -> None:
    block = host_block(block)
    for start in range(0, len(pairs.indices), _PAIRS_PER_STEP):
        rows = pairs.indices[start : start + _PAIRS_PER_STEP + 1]  # The steps overlap, to compare neighbours.
        queries = np.searchsorted(pairs.offsets, np.arange(start, start + len(rows)), side="right") - 1
        _require_allowed(block, queries, rows)
        _require(np.all((np.diff(rows) > 0) | (np.diff(queries) > 0)), "pairs repeated or out of order")
        _require(are_within(block, queries, rows, radius).all(), "a pair beyond the radius")
    for query in _audited_queries(np.diff(pairs.offsets)):
        _require(
            np.array_equal(_for_query(pairs, query), _rows_within(block, query, radius)), "too few pairs"
        )


def confirm_by_rescan(block: Block, answer: Any, rescan: Callable[[Block], Any]) -> None:
    """Compare the whole answer for some of the queries with the CPU's own, which also finds a missed row."""
    chosen = np.linspace(0, len(block.queries) - 1, min(len(block.queries), _QUERIES_RESCANNED)).astype(
        np.int64
    )
    sample = replace(
        block,
        queries=block.queries[chosen],
        query_labels=block.query_labels[chosen],
        query_keys=None if block.query_keys is None else block.query_keys[chosen],
        advance=lambda fraction: None,
    )
    expected = rescan(host_block(sample))
    for place, query in enumerate(chosen):
        is_equal = np.array_equal(_for_query(answer, query), _for_query(expected, place))
        _require(is_equal, "a first answer that differs from the CPU's")


def _for_query(answer: Any, query: int) -> Any:
    if isinstance(answer, Pairs):
        return answer.indices[answer.offsets[query] : answer.offsets[query + 1]]
    return [part[query] for part in answer] if isinstance(answer, Nearest) else answer[query]


def _audited_queries(totals: NDArray[np.int64]) -> set[int]:
    """The one that would raise a bound most, and one at random."""
    return {int(totals.argmax()), int(np.random.default_rng().integers(len(totals)))}


def _rows_within(block: Block, query: int, radius: float) -> NDArray[np.int64]:
    rows = np.flatnonzero(
        (block.row_labels != block.query_labels[query]) & _share_a_group(block, query, slice(None))
    )
    return rows[are_within(block, np.full(len(rows), query), rows, radius)]


def _require_allowed(block: Block, queries: NDArray[Any], rows: NDArray[Any]) -> None:
    _require(np.all((rows >= 0) & (rows < len(block.rows))), "a row that does not exist")
    _require(np.all(block.row_labels[rows] != block.query_labels[queries]), "a row of the query's own label")
    _require(np.all(_share_a_group(block, queries, rows)), "a row of another group")


def _share_a_group(block: Block, queries: Any, rows: Any) -> Any:
    return (
        block.query_keys is None
        or block.row_keys is None
        or block.query_keys[queries] == block.row_keys[rows]
    )


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise GpuError(f"the GPU returned {fault}")
