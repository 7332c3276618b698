"""The three scans on sparse rows, on the CPU."""

import math

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..cpu.workers import Span, Workers, spans
from ..results import Nearest, Pairs, TooManyPairsError
from ..rule import Rule
from .rows import Matrix
from .search import COSINE, L1, L2, LINF, Lists, Problem, Side, find_nearest, mark_within

_PAIRS_PER_TASK = 2**20
_LARGEST_SIZE = 1e300


def nearest(block: Block, within: float, *, rival: bool) -> Nearest:
    problem, (distances, indices) = _problem(block), Nearest.nothing(len(block.query_labels))
    distances[:] = math.nextafter(within, math.inf)
    with Workers(block.execution.n_threads) as workers:
        workers.run(
            lambda start, stop: find_nearest(problem, start, stop, rival, distances, indices),
            _tasks(block),
            block.advance,
        )
    return Nearest(np.where(indices < 0, np.inf, distances), indices)


def count(block: Block, radius: float, weights: NDArray[np.int64], n_columns: int) -> NDArray[np.int64]:
    problem, counts = _problem(block), np.zeros((len(block.query_labels), n_columns), np.int64)

    def add(start: int, stop: int) -> None:
        queries, rows = _pairs_of(problem, start, stop, radius)
        np.add.at(
            counts.ravel(), queries * n_columns + block.row_labels[rows] * (n_columns > 1), weights[rows]
        )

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


def _pairs_of(problem: Problem, start: int, stop: int, radius: float) -> tuple[NDArray[np.intp], ...]:
    is_inside = np.zeros((stop - start, len(problem.rows.labels)), np.bool_)
    mark_within(problem, start, radius, is_inside)
    queries, rows = np.divmod(np.flatnonzero(is_inside), is_inside.shape[1])
    return queries + start, rows


def _tasks(block: Block) -> list[Span]:
    step = block.execution.block_rows or max(1, _PAIRS_PER_TASK // len(block.row_labels))
    return spans(len(block.query_labels), step)


@np.errstate(over="ignore", under="ignore")
def _problem(block: Block) -> Problem:
    queries: Matrix = block.queries
    rows: Matrix = block.rows
    rule = block.rule
    budgets = np.ones(rows.shape[1]) if rule.budgets is None else rule.budgets
    n_terms = sum(int(np.diff(table.indptr).max()) for table in (queries, rows))
    columns = rows.tocsc()
    values = columns.data if rule.norm == "linf" else columns.data / budgets.repeat(np.diff(columns.indptr))
    return Problem(
        COSINE if rule.is_cosine else {"l1": L1, "l2": L2, "linf": LINF}[rule.norm],
        budgets,
        _side(queries, block.query_labels, block.query_keys, rule, budgets, n_terms),
        _side(rows, block.row_labels, block.row_keys, rule, budgets, n_terms),
        Lists(columns.indptr.astype(np.int64), columns.indices.astype(np.uint32), values),
    )


def _side(
    matrix: Matrix,
    labels: NDArray[np.int32],
    keys: NDArray[np.int64] | None,
    rule: Rule,
    budgets: NDArray[np.float64],
    n_terms: int,
) -> Side:
    owners = np.arange(len(labels)).repeat(np.diff(matrix.indptr))
    terms = np.abs(matrix.data) / budgets[matrix.indices]
    order = np.lexsort((-terms, owners)) if rule.norm == "linf" else slice(None)
    entries = Lists(
        matrix.indptr.astype(np.int64), matrix.indices[order].astype(np.uint32), matrix.data[order]
    )
    keys = np.zeros(len(labels), np.int64) if keys is None else keys
    leaders = np.append(entries.places, np.uint32(0))[entries.offsets[:-1]]
    return Side(entries, labels, keys, _sizes(terms, owners, len(labels), rule, n_terms), leaders)


def _sizes(
    terms: NDArray[np.float64], owners: NDArray[np.intp], n_rows: int, rule: Rule, n_terms: int
) -> NDArray[np.float64]:
    """Each row's sum of terms, shrunk so that the search never puts a pair above the rule's own sum.

    Let S be the true sum of two rows' sizes, k their number of entries and u = 2**-53. To first order the
    sizes are off by (k + 3) u S. The shared columns take back at most S in absolute value, with an error of
    4 u S, in k steps that each round by 2 u S. The rule's sum is at most 2 S, and is off by (2 k + 10) u S.
    All of it is under the (k + 8) 8 u S that is taken off. A size near overflow is NaN: it discards none.
    """
    sizes = np.zeros(n_rows)
    if rule.norm == "linf":
        np.maximum.at(sizes, owners, terms)
        return sizes
    np.add.at(sizes, owners, terms if rule.norm == "l1" else terms * terms)
    return np.where(sizes < _LARGEST_SIZE, sizes * (1 - (n_terms + 8) * 2.0**-50), np.nan)
