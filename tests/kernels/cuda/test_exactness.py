"""The kernels against brute force, bit for bit, through the code that launches them on a GPU."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from certify_kernels import (
    TooManyPairsError,
    UnderflowError,
    count_within,
    nearest_other,
    nearest_two,
    pairs_within,
)
from certify_kernels.cuda import backend, self_check
from certify_kernels.cuda.launches import Launches
from certify_kernels.cuda.program import Variant
from tests import oracle
from tests.kernels.cuda.cases import (
    CUDA,
    NORMS,
    VARIANTS,
    assert_scans_equal_brute_force,
    ragged_tables,
    random_rows,
)
from tests.kernels.metric_cases import check_scans, draw_tables

every_variant = pytest.mark.parametrize(("storage", "norm"), VARIANTS)
every_norm = pytest.mark.parametrize("norm", NORMS)


@every_variant
def test_sizes_on_both_sides_of_every_edge(cupy, small_launches, storage, norm):
    stage = 32 if storage == "uint8" else 8
    for n_queries, n_rows, n_columns in [
        (1, 1, 1),
        (127, 63, stage - 1),
        (128, 64, stage),
        (129, 65, stage + 1),
        (5, 513, 3),
        (2, 128, 3 * stage + 2),
    ]:
        queries, rows = (random_rows(storage, n, n_columns) for n in (n_queries, n_rows))
        assert_scans_equal_brute_force(queries, rows, norm)


@every_variant
def test_the_self_check_passes(cupy, storage, norm):
    self_check.check_kernels(Variant(storage, norm))


@pytest.mark.parametrize(
    ("norm", "dtype", "has_budgets"),
    [
        ("cosine", np.float64, False),
        ("l2", np.uint8, False),
        ("l1", np.uint8, True),
        ("l2", np.float64, True),
        ("linf", np.float64, True),
    ],
)
def test_budgets_keys_and_the_cosine(cupy, small_launches, norm, dtype, has_budgets):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        queries, rows, metric = draw_tables(rng, norm, dtype, has_budgets, most_rows=200)
        check_scans(rng, queries, rows, metric, CUDA)
    self_check.check_kernels(
        Variant("float32" if has_budgets and norm == "l1" else dtype.__name__, norm, has_budgets)
    )


def test_the_maximum_of_bytes_before_hopper(emulate, small_launches):
    emulate(capability=80)
    assert_scans_equal_brute_force(*ragged_tables("uint8"), "linf")


@pytest.mark.parametrize("storage", ["uint8", "float32"])
def test_batches_of_queries_and_blocks_of_both_tables(cupy, monkeypatch, storage):
    monkeypatch.setattr(backend, "Launches", partial(Launches, values_per_launch=1))
    rows = random_rows(storage, 300, 5)
    assert_scans_equal_brute_force(rows, rows, "l1")
    assert_scans_equal_brute_force(rows, rows, "l1", replace(CUDA, block_rows=140))


def hard_floats(rng, shape, storage):
    """Each of these defeats float32 arithmetic, or one step of the packing."""
    normal, limits = rng.normal(size=shape), np.finfo(storage)
    largest = min(float(limits.max), 1e150) / 8
    is_odd_row = rng.random((shape[0], 1)) < 0.2
    return {
        "tenths": rng.integers(4, size=shape) / 10,
        "last bits": 1 + rng.integers(4, size=shape) * float(limits.eps),
        "offset": normal + 0.01 / float(limits.eps),
        "two far clusters": normal + 1e5 * rng.choice([-1, 1], (shape[0], 1)),
        "shuffles of one row": rng.permuted(np.broadcast_to(normal[0], shape), axis=1) * ~is_odd_row,
        "subnormal": rng.integers(-9, 9, shape) * float(limits.smallest_subnormal),
        "partly subnormal": normal * float(limits.tiny),
        "tiny beside ordinary": normal * np.where(is_odd_row, float(limits.tiny), 1),
        "squares nearly underflow": normal * max(float(limits.tiny), 1e-148),
        "huge": normal * largest,
        "outliers": normal * np.where(is_odd_row, largest, 1),
        "near the largest packed value": normal * np.where(is_odd_row, 2.0**41, 1),
        "uneven columns": normal * 10.0 ** rng.integers(-12, 12, shape[1]),
        "constant": np.full(shape, 0.3),
    }


def assert_right_or_refused(queries, rows, norm, **options):
    try:
        assert_scans_equal_brute_force(queries, rows, norm, **options)
    except UnderflowError:
        gaps = oracle.distance_matrix(queries, rows, "linf")
        assert norm == "l2" and np.any((gaps > 0) & (gaps < 1e-150))


@every_norm
@pytest.mark.parametrize("storage", ["float32", "float64"])
def test_floats_that_are_hard_to_estimate(cupy, small_launches, storage, norm):
    for name, values in hard_floats(np.random.default_rng(0), (100, 21), storage).items():
        print(name)  # Shown on a failure.
        assert_right_or_refused(values[:30].astype(storage), values[30:].astype(storage), norm)


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32))
def test_any_sizes_values_and_labels(cupy, small_launches, seed):
    rng = np.random.default_rng(seed)
    (storage, norm), n_queries = VARIANTS[rng.integers(len(VARIANTS))], rng.integers(1, 150)
    shape = n_queries + rng.integers(1, 400), rng.integers(1, 40)
    if storage == "uint8":
        values = rng.choice(rng.choice([0, 1, 2, 127, 128, 254, 255], 3), shape)
    else:
        choices = hard_floats(rng, shape, storage)
        values = choices[rng.choice(list(choices))]
    assert_right_or_refused(*np.split(values.astype(storage), [n_queries]), norm, seed=seed)


@pytest.mark.parametrize(
    ("dtype", "least", "most"), [(bool, 0, 1), (np.int8, -128, 127), (np.int32, -(2**31), 2**31 - 1)]
)
def test_other_types_are_converted_without_loss(cupy, dtype, least, most):
    values = np.random.default_rng(0).integers(least, most, (90, 6), endpoint=True).astype(dtype)
    assert_scans_equal_brute_force(values[:20], values[20:], "l1")


@pytest.mark.parametrize("n_columns", [2**15, 2**15 + 300])
def test_the_largest_squares_of_bytes_do_not_overflow(cupy, n_columns):
    rows = np.repeat(np.array([[0], [255]], np.uint8), n_columns, axis=1)
    distances, _ = nearest_other(rows, rows, "l2", CUDA, query_labels=[0, 1], row_labels=[0, 1])
    assert_array_equal(distances, np.sqrt(255.0**2 * n_columns))


@every_variant
def test_no_radius_is_too_large_or_too_small(cupy, storage, norm):
    rows = random_rows(storage, 70, 4)
    assert_array_equal(count_within(rows, rows, 1e300, norm, CUDA), 70)
    copies = (rows[:, None] == rows).all(axis=2).sum(axis=1)
    assert_array_equal(count_within(rows, rows, 0.0, norm, CUDA), copies)


def test_one_label_leaves_no_rival(cupy):
    rows = random_rows("float32", 70, 4)
    found = nearest_two(rows, rows, np.zeros(70, int), "l2", CUDA)
    assert_array_equal(found.distances, [[0, np.inf]] * 70)
    assert_array_equal(found.indices[:, 1], -1)


def test_the_limit_on_pairs_is_exact(cupy):
    rows = np.zeros((70, 1), np.uint8)
    assert len(pairs_within(rows, rows, 0.0, "l1", CUDA, max_pairs=4900).indices) == 4900
    with pytest.raises(TooManyPairsError):
        pairs_within(rows, rows, 0.0, "l1", CUDA, max_pairs=4899)
