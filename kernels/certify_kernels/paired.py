"""Distances between listed pairs of rows, always on the CPU and with no compiled code."""

import numpy as np
from numpy.typing import NDArray

from .coordinates import row_slices
from .metric import Metric, NormName
from .rule import Rule, check_distances
from .sparse.rows import is_sparse, matrix_of, paired_sparse, read_tables
from .storage import Rows, common_storage


def paired_distances(first: Rows, second: Rows, metric: Metric | NormName) -> NDArray[np.float64]:
    """Return the distance from `first[i]` to `second[i]` for each i."""
    metric = Metric.of(metric)
    rule, distances = Rule.of(metric), np.empty(len(first))
    (left, right), (left_keys, right_keys) = read_tables([first, second], metric)
    if is_sparse(left):
        distances = paired_sparse(matrix_of(left), matrix_of(right), rule)
    else:
        for part in row_slices(left):
            distances[part] = rule.distances(*common_storage(left[part], right[part]))
    if metric.keyed:
        distances[left_keys != right_keys] = np.inf
    check_distances(rule, left, right, np.arange(len(first)), distances)
    return distances
