"""Comparing all the scans on the GPU with brute force."""

import numpy as np
from numpy.testing import assert_array_equal

from certify_kernels import Execution, count_within, nearest_other, nearest_two, pairs_within
from tests import oracle

NORMS = ["l1", "l2", "linf"]
CUDA = Execution("cuda", n_threads=2)


def assert_scans_equal_brute_force(queries, rows, norm, execution=CUDA, *, place=lambda table: table):
    """`place` turns each table into what the scans are given."""
    rng = np.random.default_rng(0)
    query_labels, row_labels = rng.integers(4, size=len(queries)), rng.integers(3, size=len(rows))
    labels = {"query_labels": query_labels, "row_labels": row_labels}
    distances, is_other = oracle.distance_matrix(queries, rows, norm), query_labels[:, None] != row_labels
    weights = rng.integers(-(2**40), 2**40, len(rows))
    tables = (place(rows),) * 2 if queries is rows else (place(queries), place(rows))

    expected = oracle.nearest_two(distances, row_labels)
    assert_array_equal(nearest_two(*tables, row_labels, norm, execution), expected)
    expected = oracle.nearest_allowed(distances, is_other)
    assert_array_equal(nearest_other(*tables, norm, execution, **labels), expected)

    # Some pairs lie exactly on this radius, and so just beyond the one before it.
    radius = np.quantile(distances, 0.2, method="lower")
    pairs = pairs_within(*tables, radius, norm, execution, **labels)
    assert_array_equal([pairs.query_indices(), pairs.indices], np.nonzero((distances <= radius) & is_other))
    radius = np.nextafter(radius, 0)
    counts = count_within(*tables, radius, norm, execution, row_labels=row_labels, weights=weights, n_labels=3)
    assert_array_equal(counts, ((distances <= radius) * weights) @ np.eye(3, dtype=int)[row_labels])


def random_rows(storage, n_rows, n_columns, seed=0):
    rows = np.random.default_rng([seed, n_rows]).integers(256, size=(n_rows, n_columns)).astype(storage)
    return rows if storage == "uint8" else rows / rows.dtype.type(255)
