"""What only the tree has: its order, and a float32 copy that must lose no row."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from certify_kernels import Execution, Metric, nearest_other, nearest_two
from certify_kernels.cpu.compiler import read_only
from certify_kernels.cpu.groups import Grouping
from certify_kernels.cpu.kdtree.ordering import spatial_order
from certify_kernels.cpu.workers import Workers
from tests import oracle
from tests.kernels.metric_cases import check_scans

TREE = Execution("cpu", 2, strategy="tree")
NORMS = ["l1", "l2", "linf"]


def check_nearest(queries, rows, metric):
    labels = np.random.default_rng(0).integers(0, 3, len(rows))
    expected = oracle.nearest_two(oracle.distance_matrix(queries, rows, metric), labels)
    assert_array_equal(nearest_two(queries, rows, labels, metric, TREE), expected)


@pytest.mark.parametrize("norm", NORMS)
@settings(max_examples=30)
@given(seed=st.integers(0, 2**32))
def test_clusters_that_float32_blurs(norm, seed):
    """Their spread runs from well above its resolution to well below."""
    rng = np.random.default_rng(seed)
    width, unit = rng.choice([1, 2, 7]), 10.0 ** rng.choice([-120, -42, -20, 0, 19, 38, 140])
    centres = rng.normal(size=(4, width))[rng.integers(4, size=800)]
    values = unit * (centres + 10 ** rng.uniform(-9, -4) * rng.normal(size=centres.shape))
    budgets = tuple(10 ** rng.uniform(-1, 1, width)) if rng.random() < 0.5 else None
    check_nearest(values[:200], values[200:], Metric(norm, budgets))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("size", [1e-44, 1e-22, 1e19, 1e39])
def test_rows_far_smaller_or_larger_than_those_that_set_the_scale(norm, size):
    values = size * np.random.default_rng(0).normal(size=(900, 2))
    values[300::40] = np.arange(-7, 8)[:, None]
    check_nearest(values[:300], values[300:], norm)


@pytest.mark.parametrize("norm", NORMS)
@settings(max_examples=20)
@given(seed=st.integers(0, 2**32))
def test_rows_whose_distances_only_float64_tells_apart(norm, seed):
    """The query is the centre, which leaves the float32 copy no slack but its margin."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(600, rng.choice([2, 500])))
    rows *= (rng.uniform(1, 2) + 1e-10 * rng.random((600, 1))) / oracle.distance_matrix(
        rows, 0 * rows[:1], norm
    )
    rows[::40] = 0
    labels = (np.arange(600) % 40 > 0).astype(int)
    found = nearest_other(rows[:1], rows, norm, TREE, query_labels=labels[:1], row_labels=labels)
    expected = oracle.nearest_allowed(oracle.distance_matrix(rows[:1], rows, norm), labels[None] > 0)
    assert_array_equal(found, expected)


@pytest.mark.parametrize("norm", ["l1", "linf"])
@pytest.mark.parametrize(("unit", "budget"), [(1.7e308, 1e300), (1.7e308, 1.7e308), (1e-290, 1e-305)])
def test_values_and_budgets_at_the_ends_of_float64(norm, unit, budget):
    values = unit * np.random.default_rng(0).uniform(-1, 1, (500, 2))
    check_nearest(values[:100], values[100:], Metric(norm, (budget, budget)))


def test_queries_beyond_one_batch():
    values = np.random.default_rng(0).integers(0, 40, (3000, 3), np.uint8)
    check_nearest(values[:2500], values[2500:], "linf")


@pytest.mark.parametrize("far", [0, 1e9])
@pytest.mark.parametrize("seed", range(3))
def test_each_leaf_of_a_line_holds_neighbours(far, seed):
    """Also beside a third of the rows that lie far off, as codes for a missing value do."""
    ranks = np.random.default_rng(seed).permutation(3000)
    with Workers(2) as workers:
        line = read_only((ranks - far * (ranks < 1000))[:, None].astype(float))
        order = spatial_order(line, Grouping.of(None, len(line)), None, 30, workers)
    assert_array_equal(np.sort(order), np.arange(3000))
    assert np.median(np.ptp(ranks[order].reshape(-1, 30), axis=1)) < 35


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(("largest", "step"), [(2**11, 1), (2**13, 1), (2**23, 1), (2**25, 2), (2**22, 0.5)])
def test_float32_measures_only_whole_numbers_with_small_sums(norm, largest, step):
    rng = np.random.default_rng(0)
    rows = (largest - step * rng.integers(0, 9, (300, 3))).astype(np.float32)
    queries = (step / 2 if step != 1 else 1) * rng.integers(0, 9, (60, 3)).astype(np.float32) ** 2
    check_scans(rng, queries, rows, Metric(norm), TREE)
