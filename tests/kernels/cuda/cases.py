"""Comparing all the scans on the GPU with brute force."""

import os
from functools import partial
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from certify_kernels import Execution, count_within, nearest_other, nearest_two, pairs_within
from certify_kernels.cuda.launches import Launches
from certify_kernels.cuda.program import STORAGE_TYPES
from tests import oracle

NORMS = ["l1", "l2", "linf"]
VARIANTS = list(product(STORAGE_TYPES, NORMS))
CUDA = Execution("cuda", n_threads=2)
SmallLaunches = partial(Launches, blocks_per_launch=4)
"""Several tiles to a chunk, as on large data."""


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def assert_scans_equal_brute_force(queries, rows, norm, execution=CUDA, *, place=lambda table: table, seed=0):
    """`place` turns each table into what the scans are given."""
    rng = np.random.default_rng(seed)
    query_labels, row_labels = rng.integers(4, size=len(queries)), rng.integers(3, size=len(rows))
    labels = {"query_labels": query_labels, "row_labels": row_labels}
    distances, is_other = oracle.distance_matrix(queries, rows, norm), query_labels[:, None] != row_labels
    tables = (place(rows),) * 2 if queries is rows else (place(queries), place(rows))

    expected = oracle.nearest_two(distances, row_labels)
    assert_array_equal(nearest_two(*tables, row_labels, norm, execution), expected)
    expected = oracle.nearest_allowed(distances, is_other)
    assert_array_equal(nearest_other(*tables, norm, execution, **labels), expected)

    # Some pairs lie exactly on this radius, and so just beyond the one before it.
    radius = np.quantile(distances[is_other] if is_other.any() else distances, 0.2, method="lower")
    pairs = pairs_within(*tables, radius, norm, execution, **labels)
    assert_array_equal([pairs.query_indices(), pairs.indices], np.nonzero((distances <= radius) & is_other))
    radius, weights = np.nextafter(radius, 0), rng.integers(-(2**40), 2**40, len(rows))
    by_label = {"row_labels": row_labels, "weights": weights, "n_labels": 3}
    expected = ((distances <= radius) * weights) @ np.eye(3, dtype=int)[row_labels]
    assert_array_equal(count_within(*tables, radius, norm, execution, **by_label), expected)


def random_rows(storage, n_rows, n_columns):
    """Pixels. A quarter of the rows repeat others, so that there are ties."""
    rng = np.random.default_rng(n_rows)
    rows = rng.integers(256, size=(n_rows, n_columns)).astype(storage)
    rows[rng.integers(n_rows, size=n_rows // 4)] = rows[rng.integers(n_rows, size=n_rows // 4)]
    return rows if storage == "uint8" else rows / rows.dtype.type(255)


def ragged_tables(storage):
    """With `SmallLaunches`: two tiles of queries, two chunks of two tiles of rows, and three stages."""
    n_columns = 67 if storage == "uint8" else 19
    return random_rows(storage, 131, n_columns), random_rows(storage, 197, n_columns)
