"""Passes over plain rows of float32, in which NaN is a missing cell."""

from ..cpu.compiler import lean_kernel
from .layout import N_BINS, Array


@lean_kernel
def find_bins(rows: Array, features: Array, edges: Array, blank_bins: Array, bins: Array) -> None:
    """Count for each column the edges that its feature has reached. Each line of `edges` ends in NaNs."""
    for column in range(len(features)):
        line, feature = edges[column], features[column]
        for row in range(len(rows)):
            value, count, step = rows[row, feature], 0, N_BINS // 2
            while step:
                count += step * (line[count + step - 1] <= value)
                step //= 2
            bins[column, row] = count if value == value else blank_bins[column]


@lean_kernel
def add_scores(rows: Array, tests: Array, roots: Array, scores: Array, sums: Array) -> None:
    """Add to each row's sums the scores of its leaves. A node's `left` counts from its tree's root."""
    for root in roots:
        for row in range(len(rows)):
            at = root
            while tests[at].feature >= 0:
                test = tests[at]
                value = rows[row, test.feature]
                goes_left = (value < test.threshold) | ((value != value) & test.missing_left)
                at = root + test.left + 1 - goes_left
            for k in range(scores.shape[1]):
                sums[row, k] += scores[at, k]
