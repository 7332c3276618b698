"""The distance rule, which every back end follows, and its reference implementation in NumPy.

Coordinates are subtracted exactly for integers and in float64 for floats, and each gap is then divided by its
column's budget, in float64. The terms are added in float64 from the first column to the last, with no fused
multiply-add, and l2 ends with a float64 square root. The cosine distance halves that sum of squares instead,
between rows brought to unit length by `coordinates.unit_rows`.

A row is within a radius when that number is at most the radius. Among equally near rows the lowest index
wins. A row of another group, or one whose distance overflows, is never found. An answer that would rest on
terms that vanish is refused, with UnderflowError.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .coordinates import row_slices
from .metric import Metric
from .storage import Rows, RowSubset, common_storage

VectorNorm = Literal["l1", "l2", "linf"]

# A term under 1e-308 loses digits or vanishes, which cannot matter to a sum of 1e-300 or more.
_LEAST_SUM, _LEAST_ROOT = 1e-300, 1e-150


@dataclass(frozen=True, eq=False)
class Rule:
    """A metric as it applies to coordinates, once keys are removed and cosine rows have unit length."""

    norm: VectorNorm
    budgets: NDArray[np.float64] | None = None
    is_cosine: bool = False
    """The sum of the squares is halved, where l2 would take its root."""

    @classmethod
    def of(cls, metric: Metric) -> "Rule":
        if metric.norm == "cosine":
            return cls("l2", is_cosine=True)
        return cls(metric.norm, None if metric.unit_budgets else np.array(metric.budgets))

    @np.errstate(over="ignore", under="ignore")
    def distances(self, first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
        """Return the distance between each two corresponding rows of arrays in common storage."""
        gaps = _gaps(first, second)
        if self.budgets is not None:
            gaps = gaps / self.budgets
        if self.norm != "l2":
            return np.asarray(gaps.max(axis=1) if self.norm == "linf" else _row_sums(gaps), np.float64)
        sums = _row_sums(np.square(gaps, dtype=np.uint16 if gaps.dtype == np.uint8 else np.float64))
        return np.asarray(sums / 2 if self.is_cosine else np.sqrt(sums))


def _gaps(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """Return absolute differences, in float64 or, between bytes, in bytes, which is several times as fast."""
    if a.dtype.kind == "f":
        return np.asarray(np.abs(np.subtract(a, b, dtype=np.float64)))
    gaps: NDArray[Any] = np.maximum(a, b) - np.minimum(a, b)
    return gaps if a.dtype == np.uint8 else gaps.astype(np.float64)


def _row_sums(terms: NDArray[Any]) -> NDArray[Any]:
    # Small integers add exactly in any order. Floats need cumsum, which goes from left to right.
    return terms.sum(axis=1, dtype=np.int64) if terms.dtype.kind == "u" else terms.cumsum(axis=1)[:, -1]


class UnderflowError(ValueError):
    """Two different rows are so close that float64 cannot tell their distance from zero.

    Underflow of its terms is the only way in which a computed distance can lie far below the true one.
    """


def least_trusted(rule: Rule) -> float:
    """Return the distance below which only equal rows are measured correctly."""
    if rule.norm == "l2" and not rule.is_cosine:
        return _LEAST_ROOT
    return _LEAST_SUM if rule.is_cosine or rule.budgets is not None else 0.0


def underflow_error(rule: Rule) -> UnderflowError:
    terms = "squares of the l2 norm" if rule.norm == "l2" else "quotients by the budgets"
    remedy = "round X" if rule.is_cosine else "multiply X by a constant, or round it"
    return UnderflowError(
        f"two different rows lie less than {least_trusted(rule):g} apart, too close for the {terms}; {remedy}"
    )


def check_distances(
    rule: Rule, queries: Rows, rows: Rows, partners: NDArray[np.int64], distances: NDArray[np.float64]
) -> None:
    """Raise UnderflowError if a distance from `queries[i]` to `rows[partners[i]]` may have underflowed."""
    if not _types_can_underflow(rule, queries, rows):
        return
    tiny = np.flatnonzero(distances < least_trusted(rule))
    first, second = RowSubset(queries, tiny), RowSubset(rows, partners[tiny])
    if not all(np.array_equal(*common_storage(first[part], second[part])) for part in row_slices(first)):
        raise underflow_error(rule)


def may_underflow(rule: Rule, queries: Rows, rows: Rows) -> bool:
    """Return False only if no two different rows are close enough for their distance to underflow.

    The test uses the fact that unequal floats differ by at least 2**-54 of their size.
    """
    if not _types_can_underflow(rule, queries, rows):
        return False
    least = _least_safe_gap(rule) * 2.0**54
    tables = [rows] if queries is rows else [queries, rows]
    sizes = (np.abs(table[part], dtype=np.float64) for table in tables for part in row_slices(table))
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
