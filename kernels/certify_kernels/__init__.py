"""Exact distance scans on plain arrays. Internal to `certify`: nothing here is a public promise.

Every code path follows one rule. Coordinates are subtracted exactly for integers and in float64 for floats,
and each gap is then divided by its column's budget, in float64. The terms are added in float64 from the first
column to the last, with no fused multiply-add, and l2 ends with a float64 square root. The cosine distance
halves that sum of squares instead, between rows brought to unit length by `coordinates.unit_rows`.

A row is within a radius when that number is at most the radius. Among equally near rows the lowest index
wins. A row of another group, or one whose distance overflows, is never found. An answer that would rest on
terms that vanish is refused, with UnderflowError.
"""

from .execution import Execution
from .metric import Metric, Norm
from .paired import paired_distances
from .results import Nearest, Pairs, TooManyPairsError
from .scans import count_within, nearest_other, nearest_two, pairs_within
from .storage import Rows, RowSubset
from .underflow import UnderflowError

__all__ = [
    "Execution",
    "Metric",
    "Nearest",
    "Norm",
    "Pairs",
    "RowSubset",
    "Rows",
    "TooManyPairsError",
    "UnderflowError",
    "count_within",
    "nearest_other",
    "nearest_two",
    "paired_distances",
    "pairs_within",
]
