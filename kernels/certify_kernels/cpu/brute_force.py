"""A search that looks at every pair. It is one short kernel, and so compiles far sooner than the others.

Rough reduced distances in float32, from a matrix product for l2, settle the pairs that lie beyond a margin.

The margin: rows are centred, divided by their budgets and rounded to float32, whose unit of rounding is u.
Let N be the sum of two such rows' norms, and M be N, or for l2 its square. No reduced distance of theirs
exceeds M. The rounding of the rows moves it by under 3uM. A sum of d + 2 terms, in any order, errs by under
2(d + 2)u times the sum of their sizes, which is at most M too. Rounding the squared norms, the threshold and
the rule's own steps adds under 5uM. So 4(d + 8)uM covers all, and a constant covers underflow.
"""

import sys
import time
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..blas import one_blas_thread
from ..blocks import Block
from ..coordinates import row_slices
from .collector import COUNT, OTHER, PAIRS, Collector, add_pair, add_weight, slot_for, take_nearer
from .compiler import delay_of, lean_kernel, read_only
from .distances import NormTag, exact_distance, is_l2, rdist_bound, tag_of, with_rough_gaps
from .groups import START, STOP, Groups, lanes_between
from .normalisation import normalised
from .simd.instructions import lowest_bit
from .simd.vectors import lanes_at_most, load, splat, store
from .sketch.quantisation import evenly_spaced
from .workers import spans

_LANES, _COLUMNS_BETWEEN_EXITS = 64, 8
_QUERIES_AT_ONCE, _ROWS_AT_ONCE, _QUERIES_TIMED = 512, 512, 64
_LARGEST_NORM = 1e15
"""Float32 could overflow for a larger row, which therefore gets an infinite margin."""
_UNDERFLOW = 2.0**-90
_ORDERS = {"l1": 1.0, "l2": 2.0, "linf": np.inf}
_MOST_VALUES_PER_SECOND, _BYTES_PER_VALUE, _BYTES_PER_THREAD = 10**11, 16, 2**22
_SELF_JOINS_IN_A_CALL = 3
_clock = time.perf_counter if sys.platform == "win32" else time.thread_time  # There it ticks every 16 ms.


class BruteTables(NamedTuple):
    queries: NDArray[Any]
    rows: NDArray[Any]
    order: NDArray[np.int64]
    labels: NDArray[np.int32]
    runs: NDArray[np.int32]
    query_norms: NDArray[np.float64]
    tile_norms: NDArray[np.float64]
    """For each `_LANES` positions, this is the largest norm of a row."""


class BruteForceSearch:
    most_queries_per_task = 2048

    def __init__(self, block: Block, groups: Groups) -> None:
        block = normalised(block)
        self._norm, self._is_l2 = tag_of(block.rule), block.rule.norm == "l2"
        self.query_order = groups.queries.order.astype(np.int32)
        sample = evenly_spaced(block.rows, 256).astype(np.float64)
        centre = np.sort(sample, axis=0)[len(sample) // 2]
        rows, norms = _rounded(block, block.rows, centre)
        is_self_join = block.queries is block.rows
        queries, query_norms = (rows, norms) if is_self_join else _rounded(block, block.queries, centre)
        order = np.pad(groups.rows.order, (0, -len(rows) % _LANES), "edge")
        parts = [order[start:stop] for start, stop in spans(len(order), _ROWS_AT_ONCE)]
        if self._is_l2:
            self._parts = [rows[part].T for part in parts]
        else:  # The widest columns go first, so that most sums can stop early.
            widest = np.abs(evenly_spaced(rows, 256)).sum(axis=0).argsort()[::-1]
            self._parts = [np.ascontiguousarray(rows[part].T[widest]) for part in parts]
            queries = queries.take(widest, axis=1)
        self._queries = queries
        self._tables = BruteTables(
            read_only(block.queries),
            read_only(block.rows),
            order,
            block.row_labels[order],
            groups.runs,
            query_norms,
            norms[order].reshape(-1, _LANES).max(axis=1),
        )

    def run(self, collector: Collector, queries: NDArray[np.int32]) -> None:
        scratch = np.empty((1, _LANES), np.float32)
        for start, stop in spans(len(queries), _QUERIES_AT_ONCE):
            batch = queries[start:stop]
            points, runs = self._queries[batch], self._tables.runs[batch]
            if self._is_l2:  # (-2q, 1, |q|**2) times (r, |r|**2, 1) is the squared distance.
                points = np.hstack([-2 * points[:, :-2], points[:, :-3:-1]])
            first = int(runs[:, START].min()) // _ROWS_AT_ONCE * _ROWS_AT_ONCE
            with one_blas_thread():
                for at in range(first, runs[:, STOP].max(), _ROWS_AT_ONCE):
                    if collector.stop[0]:
                        return
                    part = self._parts[at // _ROWS_AT_ONCE]
                    values = points @ part if self._is_l2 else part
                    _scan_part(self._norm, self._tables, collector, batch, points, values, at, scratch)

    def seconds_for(self, collector: Collector) -> float:
        """Estimate the processor time of the whole scan from a few queries, whose results are dropped."""
        trial, n_pairs = deepcopy(collector), np.diff(self._tables.runs[self.query_order])[:, 0] + 1
        first = max(0, n_pairs.cumsum().searchsorted(n_pairs.sum() / 2) - _QUERIES_TIMED // 2)
        queries = self.query_order[timed := slice(first, first + _QUERIES_TIMED)]
        nothing = np.empty((0, 0), np.float32)  # This call compiles or loads the kernel.
        _scan_part(self._norm, self._tables, trial, queries[:0], nothing, nothing, 0, nothing)
        started = _clock()
        self.run(trial, queries)
        return (_clock() - started) * float(n_pairs.sum() / n_pairs[timed].sum())


def in_place_of(
    name: str, seconds_to_compile: float, block: Block, groups: Groups, collector: Collector
) -> BruteForceSearch | None:
    """Return this search for as long as it has cost less, over all runs, than compiling the named one would.

    A scan is seldom alone, so the time must also cover a few scans of these rows against themselves.
    """
    rule, execution = block.rule, block.execution
    delay = delay_of(f"{name}-{rule.norm}-{block.rows.dtype}-{rule.budgets is None}", seconds_to_compile)
    n_scans = _SELF_JOINS_IN_A_CALL * max(1, len(block.rows) / len(block.queries))
    least = groups.n_pairs * (block.rows.shape[1] + 16) / _MOST_VALUES_PER_SECOND
    n_bytes = (
        _BYTES_PER_VALUE * (block.queries.size + block.rows.size) + _BYTES_PER_THREAD * execution.n_threads
    )
    if n_bytes <= execution.memory_limit and delay.allows(least) and n_scans * least < seconds_to_compile:
        started = _clock()
        search = BruteForceSearch(block, groups)
        building = _clock() - started
        scanning = search.seconds_for(collector)
        if delay.allows(building + scanning) and n_scans * scanning < seconds_to_compile:
            delay.add(building + scanning)
            return search
    delay.end()
    return None


@np.errstate(over="ignore", under="ignore")
def _rounded(
    block: Block, table: NDArray[Any], centre: NDArray[np.float64]
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Return the rows in float32, and their norms. For l2, each ends with its squared norm and a 1."""
    rule, width = block.rule, table.shape[1]
    rounded, norms = np.ones((len(table), width + 2 * (rule.norm == "l2")), np.float32), np.empty(len(table))
    for part in row_slices(table):
        values = table[part] - centre
        if rule.budgets is not None:
            values /= rule.budgets
        sizes = np.linalg.norm(values, _ORDERS[rule.norm], axis=1)
        is_large = sizes > _LARGEST_NORM
        norms[part], values[is_large], sizes[is_large] = np.where(is_large, np.inf, sizes), 0, 0
        rounded[part, :width], rounded[part, width : width + 1] = values, np.square(sizes)[:, None]
    return rounded, norms


@lean_kernel
def _scan_part(
    norm: NormTag,
    tables: BruteTables,
    collector: Collector,
    batch: NDArray[np.int32],
    points: NDArray[np.float32],
    values: NDArray[np.float32],
    first: int,
    scratch: NDArray[np.float32],
) -> None:
    """Scan the rows from position `first` on. `values` has their columns or, for l2, the products."""
    width, has_radius = tables.rows.shape[1], collector.mode == COUNT or collector.mode == PAIRS
    for offset in range(0, values.shape[1], _LANES):
        tile = first + offset
        for place in range(len(batch)):
            query = np.uint64(batch[place])
            lanes = lanes_between(tables.runs[query, START] - tile, tables.runs[query, STOP] - tile)
            size = tables.query_norms[query] + tables.tile_norms[tile // _LANES]
            margin = (width + 8) * 2.0**-22 * (size * size if is_l2(norm) else size) + _UNDERFLOW
            rough = splat(0.0, load(scratch, 0, 0, _LANES))
            threshold = splat(rdist_bound(norm, collector.limits[query, OTHER]) + margin, rough)
            if is_l2(norm):
                rough = load(values, place, offset, _LANES)
            else:
                for column in range(width):
                    if column % _COLUMNS_BETWEEN_EXITS == 0 and not lanes & lanes_at_most(rough, threshold):
                        break
                    gaps = load(values, column, offset, _LANES) - splat(points[place, column], rough)
                    rough = with_rough_gaps(norm, rough, gaps)
            lanes &= lanes_at_most(rough, threshold)
            if lanes:
                store(scratch, 0, 0, rough)
            while lanes:
                lane = lowest_bit(lanes)
                lanes &= lanes - np.uint64(1)
                row, label = tables.order[tile + lane], tables.labels[tile + lane]
                limit = collector.limits[query, slot_for(collector, query, label)]
                excess = scratch[0, lane] - rdist_bound(norm, limit)
                if limit < 0 or excess > margin:
                    continue
                if not (has_radius and excess < -margin):
                    distance = exact_distance(norm, tables.queries[query], tables.rows[row])
                    if not has_radius:
                        take_nearer(collector, query, row, label, distance)
                    if not has_radius or distance > limit:
                        continue
                if collector.mode == PAIRS:
                    add_pair(collector, query, row)
                else:
                    add_weight(collector, query, label, collector.weights[row])
