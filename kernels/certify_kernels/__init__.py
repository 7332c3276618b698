"""Exact distance scans on plain arrays. Internal to `certify`: nothing here is a public promise.

Every code path follows one rule. Coordinates are subtracted exactly for integers and in float64 for
floats. The terms are added in float64 from the first column to the last, with no fused multiply-add,
and l2 ends with a float64 square root. A row is within a radius when that number is at most the radius.
Among equally near rows the lowest index wins.
"""

from .execution import Execution
from .results import Nearest, Pairs, TooManyPairsError
from .scans import count_within, nearest_other, nearest_two, pairs_within
from .storage import Norm, Rows, RowSubset, paired_distances

__all__ = [
    "Execution",
    "Nearest",
    "Norm",
    "Pairs",
    "RowSubset",
    "Rows",
    "TooManyPairsError",
    "count_within",
    "nearest_other",
    "nearest_two",
    "paired_distances",
    "pairs_within",
]
