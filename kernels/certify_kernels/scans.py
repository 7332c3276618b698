"""The three scans, with one signature for every device.

Labels are integer codes from 0. Where `query_labels` is given, each query ignores the rows that carry its
label. A nearest-row scan does not look for rows beyond `within`. Inputs are two-dimensional, finite and
already checked; they are never changed.
"""

import math
import sys
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .blocks import Scan
from .coordinates import normalised_by
from .devices import place
from .execution import Execution, silent
from .metric import Metric, NormName
from .results import BYTES_PER_PAIR, Nearest, Pairs, TooManyPairsError
from .rule import Rule, check_distances, least_trusted, may_underflow, underflow_error
from .sparse.rows import SparseScan, is_sparse, read_tables
from .storage import Rows, RowSubset

Labels = NDArray[np.integer]
Within = float | NDArray[np.float64]
"""This is one distance for all queries, or one for each."""

_QUERIES_SAMPLED_FOR_SIZE = 128
_MOST_THINNING, _LEAST_ROWS_SAMPLED = 16, 4096


def nearest_two(
    queries: Rows,
    rows: Rows,
    row_labels: Labels,
    metric: Metric | NormName,
    execution: Execution,
    *,
    within: Within = math.inf,
) -> Nearest:
    """Find each query's nearest row, and the nearest row whose label differs from that row's."""
    return _nearest(_scan(queries, rows, None, row_labels, metric, execution), within, rival=True)


def nearest_other(
    queries: Rows,
    rows: Rows,
    metric: Metric | NormName,
    execution: Execution,
    *,
    query_labels: Labels | None = None,
    row_labels: Labels | None = None,
    within: Within = math.inf,
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return the distance and index of each query's nearest row of another label, or of any row."""
    found = _nearest(_scan(queries, rows, query_labels, row_labels, metric, execution), within, rival=False)
    return found.distances[:, 0].copy(), found.indices[:, 0].copy()


def count_within(
    queries: Rows,
    rows: Rows,
    radius: float,
    metric: Metric | NormName,
    execution: Execution,
    *,
    query_labels: Labels | None = None,
    row_labels: Labels | None = None,
    weights: NDArray[np.integer] | None = None,
    n_labels: int | None = None,
) -> NDArray[np.int64]:
    """Count the rows within the radius of each query, or sum their integer weights.

    Given `n_labels`, the result has a column for each row label.
    """
    scan = _scan(queries, rows, query_labels, row_labels, metric, execution)
    radius = _checked_radius(scan, radius)
    row_weights = np.ones(len(rows), np.int64) if weights is None else np.ascontiguousarray(weights, np.int64)
    counts = _count(scan, radius, row_weights, n_labels or 1)
    return counts[:, 0] if n_labels is None else counts


def pairs_within(
    queries: Rows,
    rows: Rows,
    radius: float,
    metric: Metric | NormName,
    execution: Execution,
    *,
    query_labels: Labels | None = None,
    row_labels: Labels | None = None,
    max_pairs: int | None = None,
) -> Pairs:
    """List the rows within the radius of each query. A self-join lists each pair in both directions.

    Raises TooManyPairsError exactly when there are more than `max_pairs`, or at once when a sample of the
    queries puts them at over twice that. The default is as many as `memory_limit` can assemble.
    """
    scan = _scan(queries, rows, query_labels, row_labels, metric, execution)
    radius = _checked_radius(scan, radius)
    limit = execution.memory_limit // (2 * BYTES_PER_PAIR) if max_pairs is None else max_pairs
    _check_estimated_pairs(scan, radius, limit)
    backend, scan = place(scan)
    counts, n_found = np.zeros(len(queries), np.int64), 0
    strips = []
    for query_part, blocks in groupby(scan.blocks("Pairs within the radius"), key=lambda item: item[0]):
        parts = []
        for _, row_part, block in blocks:
            try:
                found = backend.pairs(block, radius, limit - n_found)
            except TooManyPairsError as error:
                raise TooManyPairsError(n_found + error.n_pairs, limit) from None
            n_found += len(found.indices)
            counts[query_part] += np.diff(found.offsets)
            np.add(found.indices, row_part.start, out=found.indices)
            parts.append(found)
        strips.append(_join_row_blocks(parts))
    indices = strips[0] if len(strips) == 1 else np.concatenate([np.empty(0, np.int32), *strips])
    return Pairs(np.concatenate([[0], counts.cumsum()]), indices)


def _scan(
    queries: Rows,
    rows: Rows,
    query_labels: Labels | None,
    row_labels: Labels | None,
    metric: Metric | NormName,
    execution: Execution,
) -> Scan:
    def codes(labels: Labels | None, length: int, default: int) -> NDArray[np.int32]:
        return np.full(length, default, np.int32) if labels is None else np.array(labels, np.int32)

    query_codes, row_codes = codes(query_labels, len(queries), -1), codes(row_labels, len(rows), 0)
    # The kernels check no index, so a mismatch here would read or write outside an array.
    if queries.shape[1] != rows.shape[1] or (len(query_codes), len(row_codes)) != (len(queries), len(rows)):
        raise ValueError("the queries, the rows and their labels do not have matching shapes")
    metric = Metric.of(metric)
    tables = [rows] if queries is rows else [queries, rows]
    points, keys = read_tables(tables, metric)
    points = [normalised_by(partial(_unit_rows, execution), table) for table in points]
    kind = SparseScan if is_sparse(points[0]) else Scan
    return kind(points[0], points[-1], query_codes, row_codes, Rule.of(metric), execution, keys[0], keys[-1])


def _unit_rows(execution: Execution, rows: NDArray[Any]) -> NDArray[np.float64]:
    from .cpu.normalisation import unit_rows  # Numba takes a while to import.

    return unit_rows(execution.n_threads, rows)


def _checked_radius(scan: Scan, radius: float) -> float:
    """Return the radius as a finite float. Raise UnderflowError if underflow would put a row inside it."""
    if radius < least_trusted(scan.rule) and may_underflow(scan.rule, scan.queries, scan.rows):
        ones = np.ones(len(scan.rows), np.int64)
        n_equal = _count(replace(scan, rule=Rule("linf")), 0.0, ones, 1)
        if not np.array_equal(_count(scan, radius, ones, 1), n_equal):
            raise underflow_error(scan.rule)
    return min(float(radius), sys.float_info.max)


def _nearest(scan: Scan, within: Within, *, rival: bool) -> Nearest:
    backend, placed = place(scan)
    limits = np.broadcast_to(within, len(scan.queries))
    widest = min(float(np.max(within, initial=-1.0)), sys.float_info.max)
    best = Nearest.nothing(len(scan.queries))
    for query_part, row_part, block in placed.blocks("Nearest rows"):
        so_far = Nearest(best.distances[query_part], best.indices[query_part])
        if row_part.start or np.ndim(within):
            block = replace(
                block, known_limits=np.minimum(so_far.distances[:, int(rival)], limits[query_part])
            )
        found = backend.nearest(block, widest, rival=rival)
        del block  # Free it before the next block is read.
        if row_part.start > 0:
            found = so_far.merged(found.shifted(row_part.start), scan.row_labels)
        if len(found.indices) == len(scan.queries):
            best = found
        else:
            best.distances[query_part], best.indices[query_part] = found
    if np.ndim(within):  # A device may ignore `known_limits`.
        best = best.within(limits[:, None])
    for column in range(2 if rival else 1):
        check_distances(
            scan.rule, scan.queries, scan.rows, best.indices[:, column], best.distances[:, column]
        )
    return best


def _count(scan: Scan, radius: float, weights: NDArray[np.int64], n_columns: int) -> NDArray[np.int64]:
    if len(weights) != len(scan.rows) or (n_columns > 1 and scan.row_labels.max(initial=0) >= n_columns):
        raise ValueError("the weights or the number of labels do not match the rows")
    backend, scan = place(scan)
    counts = np.zeros((len(scan.queries), n_columns), np.int64)
    for query_part, row_part, block in scan.blocks("Counts within the radius"):
        counts[query_part] += backend.count(block, radius, weights[row_part], n_columns)
        del block  # Free it before the next block is read.
    return counts


def _check_estimated_pairs(scan: Scan, radius: float, max_pairs: int) -> None:
    """Raise TooManyPairsError early if a sample of the queries shows far too many pairs."""
    n_queries, n_rows = len(scan.queries), len(scan.rows)
    # Below this size the scan itself meets the limit about as soon as a sample would.
    if n_queries * n_rows <= 32 * max_pairs or n_queries <= _QUERIES_SAMPLED_FOR_SIZE:
        return
    # More queries against fewer rows measure as many pairs, and need a smaller index.
    thinning = max(
        1, min(_MOST_THINNING, n_rows // _LEAST_ROWS_SAMPLED, n_queries // _QUERIES_SAMPLED_FOR_SIZE)
    )
    rng = np.random.default_rng(0)
    chosen = np.sort(rng.choice(n_queries, thinning * _QUERIES_SAMPLED_FOR_SIZE, replace=False))
    kept = np.sort(rng.choice(n_rows, n_rows // thinning, replace=False))
    sample = replace(
        scan,
        queries=RowSubset(scan.queries, chosen),
        rows=RowSubset(scan.rows, kept) if thinning > 1 else scan.rows,
        query_labels=scan.query_labels[chosen],
        row_labels=scan.row_labels[kept],
        query_keys=None if scan.query_keys is None else scan.query_keys[chosen],
        row_keys=None if scan.row_keys is None else scan.row_keys[kept],
        execution=replace(scan.execution, progress=silent),
    )
    mean = _count(sample, radius, np.ones(len(kept), np.int64), 1).mean()
    estimate = int(mean * n_queries * n_rows / len(kept))
    if estimate > 2 * max_pairs:
        raise TooManyPairsError(estimate, max_pairs)


def _join_row_blocks(parts: list[Pairs]) -> NDArray[np.int32]:
    """Join, query by query, the indices that the same queries got from successive blocks of rows."""
    if len(parts) == 1:
        return parts[0].indices
    cursor = np.sum([part.offsets[:-1] for part in parts], axis=0)
    joined = np.empty(sum(len(part.indices) for part in parts), np.int32)
    for part in parts:
        part.copy_into(joined, cursor)
        cursor += np.diff(part.offsets)
    return joined
