"""One query against all rows, through the lists of the rows that use each of the query's columns.

The work is one step for each column that a pair shares, and one for each pair.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiling import inner, kernel

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

L1, L2, COSINE, LINF = range(4)
_FACTORS = np.array([0.0, 1.0])
"""A product with a boolean would compile to a branch, which a merge of two rows makes unpredictable."""


class Lists(NamedTuple):
    """List i is `places[offsets[i]:offsets[i + 1]]`, with its `values`."""

    offsets: Integers
    places: NDArray[np.uint32]
    values: Floats


class Side(NamedTuple):
    entries: Lists
    """Of each row, by rising column or, for the l-infinity norm, by falling size in budgets."""
    labels: NDArray[np.int32]
    keys: Integers
    sizes: Floats
    """Each row's measure from the origin, less the margin that `backend._sizes` proves."""
    leaders: NDArray[np.uint32]
    """The column of each row's first entry. Held together, they spare a miss of the cache for each pair."""


class Problem(NamedTuple):
    norm: int
    budgets: Floats
    queries: Side
    rows: Side
    columns: Lists
    """For each column, the rows that use it."""


@kernel
def find_nearest(
    problem: Problem, start: int, stop: int, rival: bool, distances: Floats, indices: Integers
) -> None:
    """`distances` come in just above the largest that counts. Rows come in order, so the first wins a tie."""
    least, prefixes, is_used = _scratch(problem)
    labels = problem.rows.labels
    for query in range(start, stop):
        _least_measures(problem, query, least, prefixes, is_used)
        best, second, best_row, second_row = distances[query, 0], distances[query, 1], -1, -1
        best_bound = second_bound = _measure_bound(problem.norm, best)
        for row in range(len(least)):
            if least[row] > second_bound:
                continue
            is_rival = rival and (best_row < 0 or labels[row] != labels[best_row])
            if (not is_rival and least[row] > best_bound) or not _is_allowed(problem, query, row):
                continue
            distance = least[row] if problem.norm == LINF else _distance(problem, query, row)
            if distance < best:
                if is_rival:
                    second, second_row = best, best_row
                best, best_row = distance, row
            elif is_rival and distance < second:
                second, second_row = distance, row
            best_bound = _measure_bound(problem.norm, best)
            second_bound = _measure_bound(problem.norm, second) if rival else best_bound
        distances[query, 0], distances[query, 1] = best, second
        indices[query, 0], indices[query, 1] = best_row, second_row


@kernel
def mark_within(problem: Problem, start: int, radius: float, is_inside: NDArray[np.bool_]) -> None:
    least, prefixes, is_used = _scratch(problem)
    bound = _measure_bound(problem.norm, radius)
    for query in range(start, start + len(is_inside)):
        _least_measures(problem, query, least, prefixes, is_used)
        for row in range(len(least)):
            if not least[row] > bound and _is_allowed(problem, query, row):
                is_inside[query - start, row] = (
                    problem.norm == LINF or _distance(problem, query, row) <= radius
                )


@kernel
def _scratch(problem: Problem) -> tuple[Floats, Integers, NDArray[np.bool_]]:
    n_rows = len(problem.rows.labels)
    return np.empty(n_rows), np.empty(n_rows, np.int64), np.zeros(len(problem.budgets), np.bool_)


@inner
def _is_allowed(problem: Problem, query: int, row: int) -> bool:
    queries, rows = problem.queries, problem.rows
    return bool(queries.labels[query] != rows.labels[row] and queries.keys[query] == rows.keys[row])


@inner
def _measure_bound(norm: int, distance: float) -> float:
    """No sum above this gives a distance of at most `distance`. The last term is for sums that underflow."""
    if norm == LINF:
        return distance
    measure = distance * distance if norm == L2 else 2 * distance if norm == COSINE else distance
    return measure * (1 + 2.0**-50) + 1e-300


@inner
def _least_measures(
    problem: Problem, query: int, least: Floats, prefixes: Integers, is_used: NDArray[np.bool_]
) -> None:
    """For each row, NaN or a number that is at most its sum of terms. For l-infinity, the distance itself.

    The sum is that of the two rows' own sizes, less what each shared column takes back.
    """
    if problem.norm == LINF:
        _largest_gaps(problem, query, least, prefixes, is_used)
        return
    entries, columns, size = problem.queries.entries, problem.columns, problem.queries.sizes[query]
    for row in range(len(least)):
        least[row] = size + problem.rows.sizes[row]
    for entry in range(entries.offsets[query], entries.offsets[query + 1]):
        column = entries.places[entry]
        own = entries.values[entry] / problem.budgets[column]
        first, last = np.uint64(columns.offsets[column]), np.uint64(columns.offsets[column + 1])
        if problem.norm == L1:
            sign = math.copysign(2.0, own)
            for at in range(first, last):
                least[columns.places[at]] -= min(sign * own, max(sign * columns.values[at], 0.0))
        else:
            for at in range(first, last):
                least[columns.places[at]] -= 2 * own * columns.values[at]


@inner
def _largest_gaps(
    problem: Problem, query: int, gaps: Floats, prefixes: Integers, is_used: NDArray[np.bool_]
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
        column, value = own.places[entry], own.values[entry]
        is_used[column], budget = True, budgets[column]
        for at in range(np.uint64(columns.offsets[column]), np.uint64(columns.offsets[column + 1])):
            sharer, gap = columns.places[at], abs(value - columns.values[at])
            gaps[sharer] = max(gaps[sharer], gap if budget == 1 else gap / budget)
            prefixes[sharer] += prefixes[sharer] == entry
    for row in range(len(gaps)):
        lacked = prefixes[row]
        if lacked < last:
            gaps[row] = max(gaps[row], abs(own.values[lacked]) / budgets[own.places[lacked]])
        if not is_used[problem.rows.leaders[row]]:
            gaps[row] = max(gaps[row], problem.rows.sizes[row])
        else:
            unused, end = others.offsets[row], others.offsets[row + 1]
            while unused < end and is_used[others.places[unused]]:
                unused += 1
            if unused < end:
                gaps[row] = max(gaps[row], abs(others.values[unused]) / budgets[others.places[unused]])
    for entry in range(first, last):
        is_used[own.places[entry]] = False


@inner
def _distance(problem: Problem, query: int, row: int) -> float:
    """By the rule: the terms are added from the first column to the last."""
    left, right, total = problem.queries.entries, problem.rows.entries, 0.0
    a, a_end = np.uint64(left.offsets[query]), np.uint64(left.offsets[query + 1])
    b, b_end = np.uint64(right.offsets[row]), np.uint64(right.offsets[row + 1])
    while a < a_end and b < b_end:
        in_left = np.uint64(left.places[a] <= right.places[b])
        in_right = np.uint64(right.places[b] <= left.places[a])
        difference = left.values[a] * _FACTORS[in_left] - right.values[b] * _FACTORS[in_right]
        total += _term(problem, difference, min(left.places[a], right.places[b]))
        a, b = a + in_left, b + in_right
    for at in range(a, a_end):
        total += _term(problem, left.values[at], left.places[at])
    for at in range(b, b_end):
        total += _term(problem, right.values[at], right.places[at])
    return math.sqrt(total) if problem.norm == L2 else total / 2 if problem.norm == COSINE else total


@inner
def _term(problem: Problem, difference: float, column: int) -> float:
    gap: float = abs(difference) / problem.budgets[column]
    return gap if problem.norm == L1 else gap * gap
