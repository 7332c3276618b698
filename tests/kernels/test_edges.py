"""Inputs on which other libraries go wrong, and paths of the CPU's engine that small random cases miss."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from certify_kernels import (
    Execution,
    TooManyPairsError,
    count_within,
    nearest_other,
    nearest_two,
    pairs_within,
)
from certify_kernels.blocks import Block
from certify_kernels.cpu.backend import choose_search
from certify_kernels.cpu.collector import NEAREST, new_collector
from certify_kernels.cpu.kdtree.search import KDTreeSearch
from certify_kernels.cpu.sketch.search import SketchSearch
from certify_kernels.cpu.workers import Workers
from certify_kernels.rule import Rule
from tests import oracle

NORMS = ["l1", "l2", "linf"]
SKETCH = Execution("cpu", strategy="sketch")


@pytest.fixture(params=["tree", "sketch"])
def execution(request):
    return Execution("cpu", strategy=request.param)


def prepared(rows, norm="l2", execution=SKETCH):
    labels = np.zeros(len(rows), np.int32)
    with Workers(1) as workers:
        block = Block(rows, rows, labels - 1, labels, Rule(norm), execution, lambda fraction: None)
        return choose_search(block, new_collector(NEAREST, labels - 1, 1e300, workers.stop), workers)


def smooth_pixels(n_rows, width):
    rng = np.random.default_rng(0)
    waves = np.sin(np.outer(np.arange(1, 7), np.arange(width)) / 40)
    values = 128 + 40 * rng.normal(size=(n_rows, 6)) @ waves + rng.normal(size=(n_rows, width))
    return values.clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("n_queries", [1, 1000])
def test_a_small_gap_between_large_float32_values_is_seen(execution, n_queries):
    queries, row = np.full((n_queries, 128), 1000, np.float32), np.full((1, 128), 1000, np.float32)
    row[0, 77] = 1001
    assert_array_equal(nearest_other(queries, row, "l2", execution)[0], 1)
    assert_array_equal(count_within(queries, row, 0.5, "l2", execution), 0)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(("values", "dtype"), [((0, 1), np.uint8), ((-128, 127), np.int8)])
def test_bytes_do_not_wrap(execution, norm, values, dtype):
    rows = np.array(values, dtype)[:, None]
    found = nearest_other(rows, rows, norm, execution, query_labels=[0, 1], row_labels=[0, 1])
    assert_array_equal(found[0], values[1] - values[0])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_a_row_at_the_very_radius_is_inside(execution, dtype):
    origin, corner = np.zeros((1, 3), dtype), np.ones((1, 3), dtype)
    assert count_within(origin, corner, np.sqrt(3), "l2", execution) == 1
    assert count_within(origin, corner, np.nextafter(np.sqrt(3), 0), "l2", execution) == 0


@pytest.mark.parametrize("n_between", [0, 100])
def test_the_first_row_wins_where_two_sums_have_one_root(execution, n_between):
    rows = np.array([[1, 2.0**-26], *[[1, 1]] * n_between, [1, 0]])
    assert_array_equal(nearest_other(np.zeros((1, 2)), rows, "l2", execution), [[1], [0]])


@pytest.mark.parametrize(
    ("norm", "width"), [("l2", 33_025), ("l2", 33_026), ("l1", 70_000), ("linf", 70_000)]
)
def test_sums_do_not_overflow_in_very_many_columns(norm, width):
    rows = np.zeros((3, width), np.uint8)
    rows[1], rows[2, -1] = 255, 7
    found = nearest_two(rows, rows, np.arange(3), norm, SKETCH)
    assert_array_equal(found, oracle.nearest_two(oracle.distance_matrix(rows, rows, norm), np.arange(3)))


@pytest.mark.parametrize("norm", NORMS)
def test_very_wide_rows_keep_to_the_memory_limit(norm):
    rows = np.random.default_rng(0).integers(0, 256, (70, 224 * 224 * 3), np.uint8)
    execution = Execution("cpu", memory_limit=10**8)
    nearest_other(rows[:2, :9], rows[:2, :9], norm, execution)  # Compiles.
    tracemalloc.start()
    nearest_other(rows[:30], rows, norm, execution)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**8


def test_a_radius_far_beyond_the_rows_holds_them_all():
    rows = np.random.default_rng(0).normal(size=(300, 40)) * 1e-40
    assert_array_equal(count_within(rows, rows, 1.0, "l2", SKETCH), 300)


def test_more_than_2_to_the_31_pairs_are_counted_and_not_listed():
    rows = np.zeros((50_000, 1), np.uint8)
    assert count_within(rows, rows, 0, "linf", Execution("cpu")).sum() == 50_000**2
    with pytest.raises(TooManyPairsError, match=r"2,500,000,000 pairs .* 10 GB"):
        pairs_within(rows, rows, 0, "linf", Execution("cpu"))


@pytest.mark.parametrize("n_labels", [3, 300])
def test_crowded_balls_are_counted_by_label(n_labels):
    rng = np.random.default_rng(0)
    rows, labels = rng.integers(0, 30, (3000, 2), np.uint8), rng.integers(0, n_labels, 3000)
    weights, scan = rng.integers(-9, 9, 3000), (rows[:200], rows, 20, "linf", Execution("cpu"))
    inside = (
        (oracle.distance_matrix(rows[:200], rows, "linf") <= 20) * (labels[:200, None] != labels) * weights
    )
    options = {"query_labels": labels[:200], "row_labels": labels, "weights": weights}
    assert_array_equal(count_within(*scan, **options), inside.sum(axis=1))
    assert_array_equal(count_within(*scan, **options, n_labels=n_labels), inside @ np.eye(n_labels)[labels])


def test_pairs_that_overflow_a_task_are_all_listed(execution):
    rows = np.random.default_rng(0).integers(0, 9, (500, 2), np.uint8)
    cramped = Execution("cpu", memory_limit=64_000, block_rows=500, strategy=execution.strategy)
    found = pairs_within(rows, rows, 4, "linf", cramped, max_pairs=10**6)
    expected = (oracle.distance_matrix(rows, rows, "linf") <= 4).nonzero()
    assert_array_equal((found.query_indices(), found.indices), expected)


@pytest.mark.parametrize("norm", ["l1", "l2"])
@pytest.mark.parametrize("as_floats", [False, True])
def test_short_sketches_lose_no_row(norm, as_floats):
    rows, labels = smooth_pixels(900, 300), np.arange(900) % 3
    if as_floats:
        rows = (rows + np.random.default_rng(1).random(rows.shape)).astype(np.float32)
    assert prepared(rows, norm)._index.sketch.gain != 1
    distances = oracle.distance_matrix(rows, rows, norm)
    assert_array_equal(nearest_two(rows, rows, labels, norm, SKETCH), oracle.nearest_two(distances, labels))
    radius = np.quantile(distances, 0.005, method="nearest")
    assert_array_equal(count_within(rows, rows, radius, norm, SKETCH), (distances <= radius).sum(axis=1))


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_sketches_allow_for_their_rounding(norm):
    """Along one line a sketch loses nothing, so every tie rests on the allowance."""
    rows = np.repeat(np.arange(1000)[:, None] % 250, 300, axis=1).astype(np.uint8)
    rows[:, ::7] += 1
    assert prepared(rows, norm)._index.sketch.gain != 1
    distances = oracle.distance_matrix(rows[:250], rows, norm)
    radius = distances[0, 1]
    assert_array_equal(
        count_within(rows, rows, radius, norm, SKETCH)[:250], (distances <= radius).sum(axis=1)
    )


def test_l2_without_the_instruction_for_products_of_bytes(monkeypatch):
    monkeypatch.setattr("certify_kernels.cpu.sketch.sketches.multiplies_bytes", lambda: False)
    rows, labels = np.random.default_rng(0).integers(0, 256, (200, 31), np.uint8), np.arange(200) % 3
    assert prepared(rows)._index.sketch.rows.dtype == np.int16
    expected = oracle.nearest_two(oracle.distance_matrix(rows, rows, "l2"), labels)
    assert_array_equal(nearest_two(rows, rows, labels, "l2", SKETCH), expected)


def test_a_deep_tree_loses_no_row():
    rng = np.random.default_rng(0)
    rows, labels = rng.integers(0, 256, (17_000, 3), np.uint8), rng.integers(0, 3, 17_000)
    found = nearest_two(rows[:200] // 2, rows, labels, "l2", Execution("cpu", strategy="tree"))
    assert_array_equal(found, oracle.nearest_two(oracle.distance_matrix(rows[:200] // 2, rows, "l2"), labels))


@pytest.mark.parametrize(("n_directions", "method"), [(2, KDTreeSearch), (20, SketchSearch)])
def test_tables_of_one_shape_get_the_method_that_suits_their_values(monkeypatch, n_directions, method):
    for search in (KDTreeSearch, SketchSearch):
        monkeypatch.setattr(search, "is_loaded", lambda: True)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(5000, n_directions)) @ rng.normal(size=(n_directions, 20))
    assert isinstance(prepared(rows, execution=Execution("cpu")), method)


@pytest.mark.parametrize("method", [KDTreeSearch, SketchSearch])
def test_a_small_scan_compiles_no_second_method(monkeypatch, method):
    for search in (KDTreeSearch, SketchSearch):
        monkeypatch.setattr(search, "is_loaded", lambda is_loaded=search is method: is_loaded)
    assert isinstance(prepared(smooth_pixels(200, 20), execution=Execution("cpu")), method)


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_codes_clip_heavy_tails_and_lose_no_row(norm):
    rng = np.random.default_rng(0)
    rows, labels = np.exp(rng.normal(size=(900, 8)) @ rng.normal(size=(8, 40))), np.arange(900) % 3
    assert 255 / prepared(rows, norm)._index.codes.scale < np.quantile(rows, 0.995, axis=0).max() / 4
    expected = oracle.nearest_two(oracle.distance_matrix(rows, rows, norm), labels)
    assert_array_equal(nearest_two(rows, rows, labels, norm, SKETCH), expected)


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_rare_glitches_in_many_columns_leave_the_codes_fine(norm):
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(600, 200)) + 9999 * (rng.random((600, 200)) < 0.002), np.arange(600) % 3
    assert 255 / prepared(rows, norm)._index.codes.scale < 10
    expected = oracle.nearest_two(oracle.distance_matrix(rows, rows, norm), labels)
    assert_array_equal(nearest_two(rows, rows, labels, norm, SKETCH), expected)
