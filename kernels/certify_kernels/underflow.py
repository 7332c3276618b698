"""The one way in which a computed distance can lie far below the true one: its terms vanish."""

import numpy as np
from numpy.typing import NDArray

from .coordinates import steps
from .rule import Rule
from .storage import Rows, RowSubset, common_storage

# A term under 1e-308 loses digits or vanishes, which cannot matter to a sum of 1e-300 or more.
_LEAST_SUM, _LEAST_ROOT = 1e-300, 1e-150


class UnderflowError(ValueError):
    """Two different rows are so close that float64 cannot tell their distance from zero."""


def least_trusted(rule: Rule) -> float:
    """Under this distance, only equal rows are measured truly."""
    if rule.norm == "l2" and not rule.is_cosine:
        return _LEAST_ROOT
    return _LEAST_SUM if rule.is_cosine or rule.budgets is not None else 0.0


def refusal(rule: Rule) -> UnderflowError:
    terms = "squares of the l2 norm" if rule.norm == "l2" else "quotients by the budgets"
    remedy = "round X" if rule.is_cosine else "multiply X by a constant, or round it"
    return UnderflowError(
        f"two different rows lie less than {least_trusted(rule):g} apart, too close for the {terms}; {remedy}"
    )


def check_distances(
    rule: Rule, queries: Rows, rows: Rows, partners: NDArray[np.int64], distances: NDArray[np.float64]
) -> None:
    """Refuse unless each of the `distances`, from `queries[i]` to `rows[partners[i]]`, can be trusted."""
    if not _types_can_underflow(rule, queries, rows):
        return
    tiny = np.flatnonzero(distances < least_trusted(rule))
    first, second = RowSubset(queries, tiny), RowSubset(rows, partners[tiny])
    if not all(np.array_equal(*common_storage(first[part], second[part])) for part in steps(first)):
        raise refusal(rule)


def may_underflow(rule: Rule, queries: Rows, rows: Rows) -> bool:
    """False proves that no two rows are too close: unequal floats differ by 2**-54 of their size or more."""
    if not _types_can_underflow(rule, queries, rows):
        return False
    least = _least_safe_gap(rule) * 2.0**54
    tables = [rows] if queries is rows else [queries, rows]
    sizes = (np.abs(table[part], dtype=np.float64) for table in tables for part in steps(table))
    return any(((size > 0) & (size < least)).any() for size in sizes)


def _least_safe_gap(rule: Rule) -> float:
    largest_budget = 1.0 if rule.budgets is None else float(rule.budgets.max())
    return 2 * largest_budget * (_LEAST_ROOT if rule.is_cosine else least_trusted(rule))


def _types_can_underflow(rule: Rule, queries: Rows, rows: Rows) -> bool:
    floats = (table for table in (queries, rows) if table.dtype.kind == "f")
    finest = (
        getattr(table, "finest_gap", float(np.finfo(table.dtype).smallest_subnormal)) for table in floats
    )
    return min(finest, default=1.0) < _least_safe_gap(rule)
