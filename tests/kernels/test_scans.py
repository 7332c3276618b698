"""Every scan against brute force, whatever the norm, type, method, block size and number of threads."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from certify_kernels import (
    Execution,
    TooManyPairsError,
    count_within,
    nearest_other,
    nearest_two,
    paired_distances,
    pairs_within,
)
from tests import oracle

pytestmark = [
    pytest.mark.parametrize("strategy", ["tree", "sketch"]),
    pytest.mark.parametrize("norm", ["l1", "l2", "linf"]),
]


def shapes_of_data(rng, n, width):
    smooth = (rng.normal(size=(n, 3)) @ rng.normal(size=(3, width))).cumsum(axis=1)
    pixels = np.clip(128 + 100 * smooth / smooth.std() + rng.normal(size=(n, width)), 0, 255).astype(np.uint8)
    normal = rng.normal(size=(n, width))
    return {
        "pixels": lambda: pixels,
        "scaled pixels": lambda: pixels.astype(np.float32) / 255,
        "black and white": lambda: (rng.random((n, width)) < 0.1).astype(np.float32) * np.float32(0.7),
        "extreme bytes": lambda: rng.choice(np.array([0, 1, 254, 255], np.uint8), (n, width)),
        "booleans": lambda: rng.random((n, width)) < 0.3,
        "signed bytes": lambda: rng.integers(-128, 128, (n, width), np.int8),
        "whole floats": lambda: rng.integers(-3, 3, (n, width)).astype(np.float64),
        "wide integers": lambda: rng.integers(-(2**31), 2**31, (n, width), np.int32),
        "far integers": lambda: 2**62 + rng.integers(0, 300, (n, width)),
        "widest integers": lambda: (
            rng.choice([-(2**63), 2**63 - 9], (n, width)) + rng.integers(0, 8, (n, width))
        ),
        "halves": lambda: normal.astype(np.float16),
        "smooth": lambda: smooth,
        "offset": lambda: (smooth + 1e6).astype(np.float32),
        "far offset": lambda: normal + 1e15,
        "tenths": lambda: rng.integers(0, 4, (n, width)) / 10,
        "heavy tails": lambda: rng.standard_cauchy((n, width)) ** 3,
        "uneven columns": lambda: normal * 10.0 ** rng.integers(-8, 8, width),
        "huge": lambda: normal * 1e148,
        "tiny": lambda: normal * 1e-140,
        "constant": lambda: np.full((n, width), 0.3),
    }


@dataclass
class Case:
    queries: np.ndarray
    rows: np.ndarray
    query_labels: np.ndarray
    row_labels: np.ndarray
    execution: Execution
    distances: np.ndarray
    radius: float
    rng: np.random.Generator

    @property
    def differ(self):
        return self.query_labels[:, None] != self.row_labels

    @property
    def labels(self):
        return {"query_labels": self.query_labels, "row_labels": self.row_labels}


def draw_case(data, norm, strategy):
    # Only the seed is drawn: Hypothesis favours small choices, and most faults need many rows or columns.
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32), label="seed"))
    n_queries, n_rows = rng.choice([1, 5, 70, 140]), rng.choice([1, 2, 33, 64, 129, 400, 400])
    shapes = shapes_of_data(rng, n_queries + n_rows, rng.choice([1, 2, 3, 9, 32, 33, 70, 150, 300]))
    kind = rng.choice(list(shapes))
    values = shapes[kind]()
    if rng.random() < 0.3:
        values = values[rng.integers(0, len(values) // 3 + 1, len(values))]
    n_classes = rng.choice([1, 2, 3, 20])
    labels = rng.integers(0, n_classes, len(values))
    if rng.random() < 0.5:
        labels = values[:, 0].argsort().argsort() * n_classes // len(values)
    rows, row_labels = values[n_queries:], labels[n_queries:]
    queries, query_labels = (
        (rows, row_labels) if rng.random() < 0.3 else (values[:n_queries], labels[:n_queries])
    )
    block_rows = None if rng.random() < 0.7 else int(max(len(rows), len(queries)) // rng.integers(2, 4) + 1)
    execution = Execution("cpu", int(rng.integers(1, 4)), block_rows=block_rows, strategy=strategy)
    distances = oracle.distance_matrix(queries, rows, norm)
    radius = np.quantile(distances, rng.choice([0, 0.01, 0.1, 0.6, 1]), method="nearest")
    radius = float(rng.choice([radius, radius, np.nextafter(radius, 0)]))
    return Case(queries, rows, query_labels, row_labels, execution, distances, radius, rng)


@settings(max_examples=100)
@given(st.data())
def test_nearest_rows(norm, strategy, data):
    case = draw_case(data, norm, strategy)
    found = nearest_two(case.queries, case.rows, case.row_labels, norm, case.execution)
    assert_array_equal(found, oracle.nearest_two(case.distances, case.row_labels))
    other = nearest_other(case.queries, case.rows, norm, case.execution, **case.labels)
    assert_array_equal(other, oracle.nearest_allowed(case.distances, case.differ))
    again = paired_distances(case.queries, case.rows[found.indices[:, 0]], norm)
    assert_array_equal(again, found.distances[:, 0])


@settings(max_examples=100)
@given(st.data())
def test_counts(norm, strategy, data):
    case = draw_case(data, norm, strategy)
    scan = (case.queries, case.rows, case.radius, norm, case.execution)
    inside = case.distances <= case.radius
    weights = case.rng.integers(0, 2**40, len(case.rows))
    assert_array_equal(count_within(*scan), inside.sum(axis=1))
    assert_array_equal(count_within(*scan, **case.labels, weights=weights), (inside & case.differ) @ weights)
    by_label = count_within(*scan, row_labels=case.row_labels, n_labels=20)
    assert_array_equal(by_label, inside @ np.eye(20, dtype=int)[case.row_labels])


@settings(max_examples=100)
@given(st.data())
def test_pairs(norm, strategy, data):
    case = draw_case(data, norm, strategy)
    scan = (case.queries, case.rows, case.radius, norm, case.execution)
    inside = case.distances <= case.radius
    for labels, expected in [({}, inside), (case.labels, inside & case.differ)]:
        found = pairs_within(*scan, **labels)
        assert_array_equal((found.query_indices(), found.indices), expected.nonzero())
    if inside.any():
        with pytest.raises(TooManyPairsError):
            pairs_within(*scan, max_pairs=inside.sum() - 1)
