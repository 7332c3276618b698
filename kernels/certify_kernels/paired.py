"""Distances between listed pairs of rows, always on the CPU and with no compiled code."""

import numpy as np
from numpy.typing import NDArray

from .coordinates import coordinates_of, keys_of, steps
from .metric import Metric, Norm
from .rule import Rule
from .storage import Rows, common_storage
from .underflow import check_distances


def paired_distances(first: Rows, second: Rows, metric: Metric | Norm) -> NDArray[np.float64]:
    """The distance from `first[i]` to `second[i]` for each i."""
    metric = Metric.of(metric)
    rule, distances = Rule.of(metric), np.empty(len(first))
    left, right = coordinates_of(first, metric), coordinates_of(second, metric)
    for part in steps(left):
        distances[part] = rule.distances(*common_storage(left[part], right[part]))
    if metric.keyed:
        distances[keys_of(first) != keys_of(second)] = np.inf
    check_distances(rule, left, right, np.arange(len(first)), distances)
    return distances
