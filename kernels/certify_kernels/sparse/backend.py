"""The three scans on sparse rows, on the CPU.

An inverted index lists the rows that use each column. A query reads the lists of its own columns, which gives
a lower bound on its reduced distance (`rdist`: the sum of terms) to every row. The distance rule then
measures the rows that the bound does not rule out. The work is one step for each column that a pair shares,
and one for each pair.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..cpu.compiler import inner, kernel
from ..cpu.workers import Span, Workers, spans
from ..results import Nearest, Pairs, TooManyPairsError
from ..rule import Rule
from ..storage import Floats, Integers
from .rows import Matrix

_PAIRS_PER_TASK = 2**20
_LARGEST_SIZE = 1e300

_L1, _L2, _COSINE, _LINF = range(4)
_FACTORS = np.array([0.0, 1.0])
"""A product with a boolean would compile to a branch, which a merge of two rows makes unpredictable."""


class CompressedLists(NamedTuple):
    """List i is `indices[offsets[i]:offsets[i + 1]]`, with its `values`."""

    offsets: Integers
    indices: NDArray[np.uint32]
    values: Floats


class SparseTable(NamedTuple):
    entries: CompressedLists
    """These are each row's entries, by rising column or, for l-infinity, by falling size in budgets."""
    labels: NDArray[np.int32]
    keys: Integers
    origin_rdists: Floats
    """This is each row's reduced distance from the origin, less the margin that `_origin_rdists` proves."""
    first_columns: NDArray[np.uint32]
    """This is the column of each row's first entry. A compact copy saves a cache miss for each pair."""


class SparseProblem(NamedTuple):
    norm: int
    budgets: Floats
    queries: SparseTable
    rows: SparseTable
    columns: CompressedLists
    """This is the inverted index: for each column, the rows that use it."""


def nearest(block: Block, within: float, *, rival: bool) -> Nearest:
    problem, (distances, indices) = _problem(block), Nearest.nothing(len(block.query_labels))
    distances[:] = math.nextafter(within, math.inf)
    with Workers(block.execution.n_threads) as workers:
        workers.run(
            lambda start, stop: _find_nearest(problem, start, stop, rival, distances, indices),
            _tasks(block),
            block.advance,
        )
    return Nearest(np.where(indices < 0, np.inf, distances), indices)


def count(block: Block, radius: float, weights: NDArray[np.int64], n_columns: int) -> NDArray[np.int64]:
    problem, counts = _problem(block), np.zeros((len(block.query_labels), n_columns), np.int64)

    def add(start: int, stop: int) -> None:
        queries, rows = _pairs_of(problem, start, stop, radius)
        columns = block.row_labels[rows] if n_columns > 1 else 0
        np.add.at(counts.ravel(), queries * n_columns + columns, weights[rows])

    with Workers(block.execution.n_threads) as workers:
        workers.run(add, _tasks(block), block.advance)
    return counts


def pairs(block: Block, radius: float, max_pairs: int) -> Pairs:
    problem, counts = _problem(block), np.zeros(len(block.query_labels), np.int64)

    def listed(start: int, stop: int) -> NDArray[np.int32]:
        queries, rows = _pairs_of(problem, start, stop, radius)
        counts[start:stop] = np.bincount(queries - start, minlength=stop - start)
        if (n_found := int(counts.sum())) > max_pairs:
            raise TooManyPairsError(max(n_found, n_found * len(counts) // stop), max_pairs)
        return rows.astype(np.int32)

    with Workers(block.execution.n_threads) as workers:
        lists = workers.run(listed, _tasks(block), block.advance)
    return Pairs(np.concatenate([[0], counts.cumsum()]), np.concatenate(lists))


def _pairs_of(problem: SparseProblem, start: int, stop: int, radius: float) -> tuple[NDArray[np.intp], ...]:
    is_inside = np.zeros((stop - start, len(problem.rows.labels)), np.bool_)
    _mark_within(problem, start, radius, is_inside)
    queries, rows = np.divmod(np.flatnonzero(is_inside), is_inside.shape[1])
    return queries + start, rows


def _tasks(block: Block) -> list[Span]:
    step = block.execution.block_rows or max(1, _PAIRS_PER_TASK // len(block.row_labels))
    return spans(len(block.query_labels), step)


@np.errstate(over="ignore", under="ignore")
def _problem(block: Block) -> SparseProblem:
    queries: Matrix = block.queries
    rows: Matrix = block.rows
    rule = block.rule
    budgets = np.ones(rows.shape[1]) if rule.budgets is None else rule.budgets
    n_terms = sum(int(np.diff(table.indptr).max()) for table in (queries, rows))
    columns = rows.tocsc()
    values = columns.data if rule.norm == "linf" else columns.data / budgets.repeat(np.diff(columns.indptr))
    return SparseProblem(
        _COSINE if rule.is_cosine else {"l1": _L1, "l2": _L2, "linf": _LINF}[rule.norm],
        budgets,
        _table(queries, block.query_labels, block.query_keys, rule, budgets, n_terms),
        _table(rows, block.row_labels, block.row_keys, rule, budgets, n_terms),
        CompressedLists(columns.indptr.astype(np.int64), columns.indices.astype(np.uint32), values),
    )


def _table(
    matrix: Matrix,
    labels: NDArray[np.int32],
    keys: NDArray[np.int64] | None,
    rule: Rule,
    budgets: NDArray[np.float64],
    n_terms: int,
) -> SparseTable:
    owners = np.arange(len(labels)).repeat(np.diff(matrix.indptr))
    terms = np.abs(matrix.data) / budgets[matrix.indices]
    order = np.lexsort((-terms, owners)) if rule.norm == "linf" else slice(None)
    entries = CompressedLists(
        matrix.indptr.astype(np.int64), matrix.indices[order].astype(np.uint32), matrix.data[order]
    )
    keys = np.zeros(len(labels), np.int64) if keys is None else keys
    first_columns = np.append(entries.indices, np.uint32(0))[entries.offsets[:-1]]
    return SparseTable(
        entries, labels, keys, _origin_rdists(terms, owners, len(labels), rule, n_terms), first_columns
    )


def _origin_rdists(
    terms: NDArray[np.float64], owners: NDArray[np.intp], n_rows: int, rule: Rule, n_terms: int
) -> NDArray[np.float64]:
    """Return each row's size, its sum of terms, shrunk so that no lower bound exceeds the rule's own sum.

    Let S be the true sum of two rows' sizes, k their number of entries and u = 2**-53. To first order the
    sizes are off by (k + 3) u S. The shared columns take back at most S in absolute value, with an error of
    4 u S, in k steps that each round by 2 u S. The rule's sum is at most 2 S, and is off by (2 k + 10) u S.
    All of it is under the (k + 8) 8 u S that is taken off. A size near overflow is NaN: it discards none.
    """
    origin_rdists = np.zeros(n_rows)
    if rule.norm == "linf":
        np.maximum.at(origin_rdists, owners, terms)
        return origin_rdists
    np.add.at(origin_rdists, owners, terms if rule.norm == "l1" else terms * terms)
    return np.where(origin_rdists < _LARGEST_SIZE, origin_rdists * (1 - (n_terms + 8) * 2.0**-50), np.nan)


@kernel
def _find_nearest(
    problem: SparseProblem, start: int, stop: int, rival: bool, distances: Floats, indices: Integers
) -> None:
    """Fill in the nearest rows. On entry, `distances` lie just above the largest distance that counts.

    Rows are visited in order, so the first wins a tie.
    """
    lower_bounds, prefixes, is_used = _scratch(problem)
    labels = problem.rows.labels
    for query in range(start, stop):
        _lower_bounds(problem, query, lower_bounds, prefixes, is_used)
        best, second, best_row, second_row = distances[query, 0], distances[query, 1], -1, -1
        best_bound = second_bound = _rdist_bound(problem.norm, best)
        for row in range(len(lower_bounds)):
            if lower_bounds[row] > second_bound:
                continue
            is_rival = rival and (best_row < 0 or labels[row] != labels[best_row])
            if (not is_rival and lower_bounds[row] > best_bound) or not _is_allowed(problem, query, row):
                continue
            distance = lower_bounds[row] if problem.norm == _LINF else _distance(problem, query, row)
            if distance < best:
                if is_rival:
                    second, second_row = best, best_row
                best, best_row = distance, row
            elif is_rival and distance < second:
                second, second_row = distance, row
            best_bound = _rdist_bound(problem.norm, best)
            second_bound = _rdist_bound(problem.norm, second) if rival else best_bound
        distances[query, 0], distances[query, 1] = best, second
        indices[query, 0], indices[query, 1] = best_row, second_row


@kernel
def _mark_within(problem: SparseProblem, start: int, radius: float, is_inside: NDArray[np.bool_]) -> None:
    lower_bounds, prefixes, is_used = _scratch(problem)
    bound = _rdist_bound(problem.norm, radius)
    for query in range(start, start + len(is_inside)):
        _lower_bounds(problem, query, lower_bounds, prefixes, is_used)
        for row in range(len(lower_bounds)):
            if not lower_bounds[row] > bound and _is_allowed(problem, query, row):
                is_inside[query - start, row] = (
                    problem.norm == _LINF or _distance(problem, query, row) <= radius
                )


@kernel
def _scratch(problem: SparseProblem) -> tuple[Floats, Integers, NDArray[np.bool_]]:
    n_rows = len(problem.rows.labels)
    return np.empty(n_rows), np.empty(n_rows, np.int64), np.zeros(len(problem.budgets), np.bool_)


@inner
def _is_allowed(problem: SparseProblem, query: int, row: int) -> bool:
    queries, rows = problem.queries, problem.rows
    return bool(queries.labels[query] != rows.labels[row] and queries.keys[query] == rows.keys[row])


@inner
def _rdist_bound(norm: int, distance: float) -> float:
    """No sum above this gives a distance of at most `distance`. The last term is for sums that underflow."""
    if norm == _LINF:
        return distance
    rdist = distance * distance if norm == _L2 else 2 * distance if norm == _COSINE else distance
    return rdist * (1 + 2.0**-50) + 1e-300


@inner
def _lower_bounds(
    problem: SparseProblem, query: int, lower_bounds: Floats, prefixes: Integers, is_used: NDArray[np.bool_]
) -> None:
    """Compute for each row a lower bound on its sum of terms, or NaN. For l-infinity it is the distance.

    The sum is that of the two rows' own sizes, less what each shared column takes back.
    """
    if problem.norm == _LINF:
        _largest_gaps(problem, query, lower_bounds, prefixes, is_used)
        return
    entries, columns, size = problem.queries.entries, problem.columns, problem.queries.origin_rdists[query]
    for row in range(len(lower_bounds)):
        lower_bounds[row] = size + problem.rows.origin_rdists[row]
    for entry in range(entries.offsets[query], entries.offsets[query + 1]):
        column = entries.indices[entry]
        own = entries.values[entry] / problem.budgets[column]
        first, last = np.uint64(columns.offsets[column]), np.uint64(columns.offsets[column + 1])
        if problem.norm == _L1:
            sign = math.copysign(2.0, own)
            for at in range(first, last):
                lower_bounds[columns.indices[at]] -= min(sign * own, max(sign * columns.values[at], 0.0))
        else:
            for at in range(first, last):
                lower_bounds[columns.indices[at]] -= 2 * own * columns.values[at]


@inner
def _largest_gaps(
    problem: SparseProblem, query: int, gaps: Floats, prefixes: Integers, is_used: NDArray[np.bool_]
) -> None:
    """The largest gap is in a shared column, or is the largest entry of one row that the other lacks."""
    own, others, columns, budgets = (
        problem.queries.entries,
        problem.rows.entries,
        problem.columns,
        problem.budgets,
    )
    first, last = own.offsets[query], own.offsets[query + 1]
    for row in range(len(gaps)):
        gaps[row], prefixes[row] = 0.0, first
    for entry in range(first, last):
        column, value = own.indices[entry], own.values[entry]
        is_used[column], budget = True, budgets[column]
        for at in range(np.uint64(columns.offsets[column]), np.uint64(columns.offsets[column + 1])):
            other, gap = columns.indices[at], abs(value - columns.values[at])
            gaps[other] = max(gaps[other], gap if budget == 1 else gap / budget)
            prefixes[other] += prefixes[other] == entry
    for row in range(len(gaps)):
        lacked = prefixes[row]
        if lacked < last:
            gaps[row] = max(gaps[row], abs(own.values[lacked]) / budgets[own.indices[lacked]])
        if not is_used[problem.rows.first_columns[row]]:
            gaps[row] = max(gaps[row], problem.rows.origin_rdists[row])
        else:
            unused, end = others.offsets[row], others.offsets[row + 1]
            while unused < end and is_used[others.indices[unused]]:
                unused += 1
            if unused < end:
                gaps[row] = max(gaps[row], abs(others.values[unused]) / budgets[others.indices[unused]])
    for entry in range(first, last):
        is_used[own.indices[entry]] = False


@inner
def _distance(problem: SparseProblem, query: int, row: int) -> float:
    """Apply the distance rule, merging the two rows so that terms are added in the order of their columns."""
    left, right, total = problem.queries.entries, problem.rows.entries, 0.0
    a, a_end = np.uint64(left.offsets[query]), np.uint64(left.offsets[query + 1])
    b, b_end = np.uint64(right.offsets[row]), np.uint64(right.offsets[row + 1])
    while a < a_end and b < b_end:
        in_left = np.uint64(left.indices[a] <= right.indices[b])
        in_right = np.uint64(right.indices[b] <= left.indices[a])
        difference = left.values[a] * _FACTORS[in_left] - right.values[b] * _FACTORS[in_right]
        total += _term(problem, difference, min(left.indices[a], right.indices[b]))
        a, b = a + in_left, b + in_right
    for at in range(a, a_end):
        total += _term(problem, left.values[at], left.indices[at])
    for at in range(b, b_end):
        total += _term(problem, right.values[at], right.indices[at])
    return math.sqrt(total) if problem.norm == _L2 else total / 2 if problem.norm == _COSINE else total


@inner
def _term(problem: SparseProblem, difference: float, column: int) -> float:
    gap: float = abs(difference) / problem.budgets[column]
    return gap if problem.norm == _L1 else gap * gap
