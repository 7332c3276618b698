"""Budgets, group keys and the cosine: every scan against brute force, and the known answers."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from certify_kernels import (
    Execution,
    Metric,
    UnderflowError,
    count_within,
    nearest_other,
    paired_distances,
    pairs_within,
)
from tests.kernels.metric_cases import check_scans, draw_tables

CPU = Execution("cpu", 1)


# Each kind with budgets is compiled apart, so the types are spread over the norms.
@pytest.mark.parametrize("strategy", ["tree", "sketch"])
@pytest.mark.parametrize(
    ("norm", "dtype", "has_budgets"),
    [
        ("cosine", np.float64, False),
        ("l1", np.uint8, False),
        ("linf", np.uint8, False),
        ("l1", np.uint8, True),
        ("l2", np.float64, True),
        ("linf", np.float64, True),
    ],
)
@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_scans_equal_brute_force(norm, dtype, has_budgets, strategy, seed):
    rng = np.random.default_rng(seed)
    queries, rows, metric = draw_tables(rng, norm, dtype, has_budgets)
    block_rows = None if rng.random() < 0.7 else max(len(rows), len(queries)) // 3 + 1
    check_scans(rng, queries, rows, metric, Execution("cpu", 2, block_rows=block_rows, strategy=strategy))


def test_a_gap_equal_to_its_budget_is_exactly_one():
    first, second, metric = np.array([[1000.0, 0]]), np.array([[1049.0, 0]]), Metric("linf", (49, 0.3))
    assert 49 * (1 / 49) != 1
    assert paired_distances(first, second, metric) == 1
    assert count_within(first, second, 1, metric, CPU) == 1
    assert count_within(first, second, math.nextafter(1, 0), metric, CPU) == 0


def test_the_cosine_distance_is_one_minus_the_cosine_at_any_length():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 50, 7))
    cosines = (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
    assert_allclose(paired_distances(first * 1e300, second * 1e-300, "cosine"), 1 - cosines, atol=1e-14)
    first, second = np.array([[1, 0], [1, 0], [1, 7]]), np.array([[0, 5], [-3, 0], [3, 21]])
    assert_array_equal(paired_distances(first, second, "cosine"), [1, 2, 0])


@given(st.floats(0, 2, exclude_max=True))
def test_doubling_and_halving_the_angle_never_round_up(radius):
    def at_twice_the_angle(distance):
        return 1 - (2 * (1 - Fraction(distance)) ** 2 - 1) if distance < 1 else 2

    doubled, halved = Metric("cosine").doubled(radius), Metric("cosine").halved(radius)
    assert doubled <= at_twice_the_angle(radius) < math.nextafter(doubled, 3)
    assert at_twice_the_angle(halved) <= radius <= at_twice_the_angle(halved * (1 + 1e-14) + 1e-323)
    assert radius - 5e-324 <= Metric("l1").doubled(Metric("l1").halved(radius)) <= radius


def test_a_metric_is_a_value():
    metric = Metric("l2", np.array([1, 2]), keyed=True)
    assert {pickle.loads(pickle.dumps(metric))} == {Metric("l2", (1.0, 2.0), True)}


@pytest.mark.parametrize(
    ("fields", "row", "message"),
    [
        (("l3",), [1], "norm must be"),
        (("cosine", (1,)), [1], "no budgets"),
        (("l1", (0,)), [1], "positive and finite"),
        (("l1", (math.nan,)), [1], "positive and finite"),
        (("l1", (2, 2), True), [1, 0], "do not fit"),
        (("l1", None, True), [1], "do not fit"),
        (("l1", None, True), [1, 0.5], "whole numbers"),
        (("l1", None, True), [1, -1], "whole numbers"),
        (("cosine",), [0, 0], "no direction"),
    ],
)
def test_a_metric_that_does_not_fit_is_refused(fields, row, message):
    with pytest.raises(ValueError, match=message):
        count_within(np.array([row]), np.array([row]), 1, Metric(*fields), CPU)


@pytest.mark.parametrize(
    ("metric", "gap"), [("l2", 1e-170), ("cosine", 1e-170), (Metric("linf", (1, 1e300)), 1e-30)]
)
def test_a_false_zero_is_refused_and_a_harmless_tiny_value_is_not(metric, gap):
    first, second, far = np.array([[1, 0.0]]), np.array([[1, gap]]), np.array([[-1, gap]])
    for scan in [
        lambda a, b: paired_distances(a, b, metric),
        lambda a, b: nearest_other(a, b, metric, CPU)[0],
        lambda a, b: 1 - count_within(a, b, 0, metric, CPU),
        lambda a, b: 1 - len(pairs_within(a, b, 0, metric, CPU).indices),
    ]:
        with pytest.raises(UnderflowError, match="too close"):
            scan(first, second)
        assert scan(second, second) == 0
        assert scan(first, far) > 0
    assert count_within(first, second, 1e-9, metric, CPU) == 1
