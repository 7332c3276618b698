"""Sparse scans against brute force on the dense rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import coo_array, csr_array

from certify_kernels import (
    Execution,
    Metric,
    RowSubset,
    TooManyPairsError,
    UnderflowError,
    count_within,
    nearest_other,
    nearest_two,
    paired_distances,
    pairs_within,
)
from certify_kernels.sparse import SparseRows
from tests import oracle


def sparse(values):
    return SparseRows.of(csr_array(values))


def draw_values(rng, shape):
    """Ties, ordinary floats, and near copies of large rows, whose sizes cancel."""
    style = rng.integers(4)
    if style == 0:
        values = rng.integers(-2, 3, shape).astype(rng.choice(["i1", "?", "f4"]))
    elif style == 1:
        values = rng.normal(size=shape) * rng.choice([1, 1e140, 1e-100])
    else:
        values = 1e8 * rng.normal(size=shape[1]) + rng.normal(size=shape).round(style - 2)
    pattern = rng.random(shape if style < 3 else shape[1]) < rng.choice([0.05, 0.4, 1])
    return values * pattern


@pytest.mark.parametrize("norm", ["l1", "l2", "linf", "cosine"])
@given(seed=st.integers(0, 2**32))
def test_every_scan_gives_the_dense_answer(norm, seed):
    rng = np.random.default_rng(seed)
    width, keyed = rng.choice([1, 4, 40]), rng.random() < 0.3
    values = draw_values(rng, (50, width))
    if norm == "cosine":
        values[~values.any(axis=1), 0] = 1
    if keyed:
        values = np.column_stack([values, rng.integers(0, 2, 50).astype(values.dtype)])
    has_budgets = norm != "cosine" and rng.random() < 0.4
    metric = Metric(norm, tuple(rng.choice([1, 0.1, 3, 1e-13], width)) if has_budgets else None, keyed)
    chosen = rng.integers(50, size=12)
    rows = sparse(values[10:])
    queries = values[chosen] if rng.random() < 0.2 else RowSubset(sparse(values), chosen)
    execution = Execution(n_threads=2, block_rows=5)
    labels = {"query_labels": rng.integers(0, 3, 12), "row_labels": (row_labels := rng.integers(0, 3, 40))}

    distances = oracle.distance_matrix(values[chosen], values[10:], metric)
    radius = np.quantile(np.append(distances[distances < np.inf], 0), rng.random(), method="nearest")
    radius = float(rng.choice([radius, np.nextafter(radius, 0)]))
    allowed = (distances <= radius) & (labels["query_labels"][:, None] != row_labels)
    found = nearest_two(queries, rows, row_labels, metric, execution)
    assert_array_equal(found, oracle.nearest_two(distances, row_labels))
    other = nearest_other(queries, rows, metric, execution, **labels, within=radius)
    assert_array_equal(other, oracle.nearest_allowed(distances, allowed))
    assert_array_equal(
        paired_distances(queries, RowSubset(rows, np.arange(12)), metric), distances.diagonal()
    )
    scan, weights = (queries, rows, radius, metric, execution), rng.integers(9, size=40)
    assert_array_equal(count_within(*scan, weights=weights), (distances <= radius) @ weights)
    assert_array_equal(count_within(*scan, **labels, n_labels=3), allowed @ np.eye(3, dtype=int)[row_labels])
    pairs = pairs_within(*scan, **labels)
    assert_array_equal((pairs.query_indices(), pairs.indices), allowed.nonzero())


def test_repeated_entries_add_up_and_the_callers_matrix_is_left_alone():
    matrix = csr_array(([1.0, 2.0, 0.0, 4.0], [2, 2, 1, 0], [0, 4]), (1, 3))
    rows = SparseRows.of(matrix)
    assert (rows[0].tolist(), rows.matrix.nnz, matrix.nnz) == ([4, 0, 3], 2, 4)


def test_distances_between_listed_pairs_take_no_time_for_the_zeros():
    rows = SparseRows.of(coo_array(([3.0, 4.0], ([0, 1], [0, 10**9 - 1])), (2, 10**9)))
    assert paired_distances(rows, RowSubset(rows, np.array([1, 1])), "l2").tolist() == [5, 0]


def test_what_cannot_be_answered_is_refused():
    with pytest.raises(TooManyPairsError):
        pairs_within(*[sparse(np.eye(200))] * 2, 2, "l1", Execution(), max_pairs=100)
    with pytest.raises(UnderflowError):
        nearest_other(sparse([[1e-200, 0]]), sparse([[0, 1e-200]]), "l2", Execution())
    with pytest.raises(ValueError, match=r"integers beyond 2\*\*53"):
        nearest_other(*[sparse([[2**53 + 1]])] * 2, "l1", Execution())
    with pytest.raises(ValueError, match="a row of zeros"):
        nearest_other(*[sparse([[1.0], [0.0]])] * 2, "cosine", Execution())
