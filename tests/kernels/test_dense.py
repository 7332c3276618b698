"""What only large scans reach: coarse and projected sketches, symmetric self-joins and compiled unit rows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from certify_kernels import Execution, TooManyPairsError, count_within, pairs_within
from certify_kernels.cpu import normalisation
from certify_kernels.cpu.simd.instructions import has_narrow_products, multiplies_bytes
from certify_kernels.cpu.sketch import coarse, search, sketches
from certify_kernels.cpu.workers import Workers
from certify_kernels.metric import Metric
from tests import oracle
from tests.kernels.metric_cases import check_scans

SKETCH = Execution("cpu", 2, strategy="sketch")


def spy_on(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(name) or original(*arguments))
    return calls


def awkward_bytes(rng, n_rows, width):
    """Mostly near the middle. Some rows are extreme in every column, where a 16-bit sum would overflow."""
    rows = rng.normal(128, 25, (n_rows, width)).clip(0, 255).astype(np.uint8)
    rows[1::40] = rng.choice([0, 255], (len(rows[1::40]), 1))
    rows[2::40] = rows[1::40] ^ (rng.random((1, width)) < 0.1) * np.uint8(7)
    return rows


@pytest.mark.skipif(not has_narrow_products(), reason="only AVX2 has coarse sketches")
@pytest.mark.parametrize("seed", range(6))
def test_coarse_sketches_lose_no_row(monkeypatch, seed):
    monkeypatch.setattr(sketches, "_PAIRS_PER_ROW_WORTH_COARSENING", 0)
    monkeypatch.setattr(sketches, "_SHARE_OF_COARSE", -1e9)
    calls, rng = spy_on(monkeypatch, sketches, "coarsened"), np.random.default_rng(seed)
    rows = awkward_bytes(rng, 800, [40, 64, 150][seed % 3])
    check_scans(rng, rows[:400], rows[400:], Metric("l2"), SKETCH)
    assert calls


def test_coarse_points_are_no_further_apart_than_their_bound():
    codes = awkward_bytes(np.random.default_rng(0), 200, 128)
    codes[100:] = codes[:100] ^ 1
    centre, gain = coarse.centre_and_gain(codes)
    with Workers(1) as workers:
        points, error = coarse.coarsened(codes, centre, gain, workers)
    excess = oracle.distance_matrix(points, points, "l2") - gain * oracle.distance_matrix(codes, codes, "l2")
    assert 0 < excess.max() <= 2 * error
    halves = (points.astype(int) - coarse.LARGEST).reshape(200, 2, 16, 2, 2)
    assert np.abs(halves).max() == coarse.LARGEST and np.square(halves).sum(axis=(2, 4)).max() < 2**15


@pytest.fixture
def symmetric_scans(monkeypatch):
    monkeypatch.setattr(search, "_LEAST_CHUNKS", 8)
    monkeypatch.setattr(search, "_LEAST_CHUNK_ROWS", 64)
    monkeypatch.setattr(search, "_DENSE_SHARE", 0)
    return spy_on(monkeypatch, search, "_run_chunk_pairs")


@pytest.mark.parametrize(
    ("norm", "dtype"), [("l1", np.uint8), ("l2", np.uint8), ("linf", np.uint8), ("cosine", np.float64)]
)
@pytest.mark.parametrize("seed", range(4))
def test_a_table_against_itself_counts_each_pair_for_both_rows(symmetric_scans, norm, dtype, seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(1, [3, 256][seed % 2], (700, 12 + 10 * seed)).astype(dtype)
    rows[:, -1] %= 3
    check_scans(rng, rows, rows, Metric(norm, keyed=seed > 1), SKETCH)
    assert len(symmetric_scans) == 7


@pytest.mark.parametrize("n_copies", [0, 40])
def test_symmetric_pairs_that_a_sample_did_not_foresee_are_all_listed(symmetric_scans, monkeypatch, n_copies):
    monkeypatch.setattr(search.SketchSearch, "can_use_symmetry", lambda *_: True)
    rows = np.random.default_rng(0).integers(0, 256, (700, 20), np.uint8)
    rows[:n_copies] = 7
    cramped = Execution("cpu", 2, memory_limit=128_000, block_rows=700, strategy="sketch")
    expected = (oracle.distance_matrix(rows, rows, "l1") == 0).nonzero()
    found = pairs_within(rows, rows, 0, "l1", cramped, max_pairs=len(expected[0]))
    assert_array_equal((found.query_indices(), found.indices), expected)
    with pytest.raises(TooManyPairsError):
        pairs_within(rows, rows, 0, "l1", cramped, max_pairs=len(expected[0]) - 1)
    assert symmetric_scans


def force_projection(monkeypatch, levels, choice):
    """Take this one of the projections. AVX-512 VNNI has three: int16, bytes, and bytes with codes."""
    monkeypatch.setattr(sketches, "_LEVELS", [levels])
    monkeypatch.setattr(sketches, "_PAIRS_PER_ROW_OF_A_LARGE_SCAN", 0)
    monkeypatch.setattr(sketches, "_CYCLES_PER_COLUMN_WORTH_MORE_AXES", -1)
    monkeypatch.setattr(sketches, "_HOPELESS_SHARE", 2)
    priced = sketches._projections
    monkeypatch.setattr(sketches, "_projections", lambda model: [(0, list(priced(model))[choice][1])])
    return spy_on(monkeypatch, sketches, "projector")


def spanning(rng, n_rows, n_directions, width):
    rows = rng.normal(size=(n_rows, n_directions)) @ rng.normal(size=(n_directions, width))
    return rows / rows.std()


@pytest.mark.parametrize("choice", range(3 if multiplies_bytes() else 1))
@pytest.mark.parametrize("levels", sketches._LEVELS, ids=str)
def test_no_level_of_a_sketch_loses_a_row(monkeypatch, levels, choice):
    """The rows span as many directions as the first level holds, so it is tight."""
    calls, rng = force_projection(monkeypatch, levels, choice), np.random.default_rng(sum(levels) + choice)
    rows = (128 + 25 * spanning(rng, 600, levels[0] - 1, 700)).clip(0, 255).astype(np.uint8)
    check_scans(rng, rows[:300], rows[300:], Metric("l2"), SKETCH)
    assert calls


@pytest.mark.parametrize("seed", range(8))
def test_a_level_of_codes_loses_no_float_row(monkeypatch, symmetric_scans, seed):
    """A few rows lie far outside the range that the sample gives the bytes."""
    calls, rng = force_projection(monkeypatch, (16, 32), -1), np.random.default_rng(seed)
    rows = spanning(rng, 700, [2, 40][seed % 2], 75).astype(np.float32)
    rows[1::100] *= 30
    queries = rows if seed < 4 else rows[::2] + rng.normal(0, 0.05, (350, 75)).astype(np.float32)
    check_scans(rng, queries, rows, Metric(["l2", "cosine"][seed // 2 % 2]), SKETCH)
    assert calls and bool(symmetric_scans) == (seed < 4)


@pytest.mark.parametrize("size", [1e-43, 1e-22, 1e-19, 1, 1e19, 1e37])
@pytest.mark.parametrize("norm", ["l1", "l2", "cosine"])
def test_float32_rows_that_float32_cannot_put_in_order(norm, size):
    """Around each query lie rows at almost one distance. At the extreme sizes, squares vanish or overflow."""
    rng = np.random.default_rng(0)
    queries, steps = rng.normal(size=(4, 45)), rng.normal(size=(400, 45))
    centres, order = queries[np.arange(400) % 4], 1 if norm == "l1" else 2
    steps -= centres * (steps * centres).sum(axis=1, keepdims=True) / np.square(centres).sum(1, keepdims=True)
    steps *= (1 + 10 ** rng.uniform(-8, -3, (400, 1))) / np.linalg.norm(steps, order, axis=1, keepdims=True)
    for length in (1, 1e-6):
        tables = ((size * table).astype(np.float32) for table in (queries, centres + length * steps))
        check_scans(rng, *tables, Metric(norm), SKETCH)


@pytest.mark.parametrize("strategy", ["sketch", "tree", "brute"])
@pytest.mark.parametrize("width", [32, 43])
def test_float32_rows_of_any_length_get_the_cosine_of_the_rule(strategy, width):
    rng, execution = np.random.default_rng(width), Execution("cpu", 2, strategy=strategy)
    directions = 1 + rng.random((60, width))[rng.integers(60, size=400)]
    rows = (directions * 10.0 ** rng.integers(-44, 38, (400, 1))).astype(np.float32)
    check_scans(rng, rows[:100], rows[100:], Metric("cosine"), execution)
    rows[333] = 0
    with pytest.raises(ValueError, match="no direction"):
        count_within(rows[:100], rows[100:], 0.1, "cosine", execution)


def test_only_a_dense_scan_uses_symmetry(monkeypatch):
    calls, rng = spy_on(monkeypatch, search, "_run_chunk_pairs"), np.random.default_rng(0)
    scattered = rng.integers(0, 256, (2100, 30), np.uint8)
    for rows, radius, n_calls in [(np.sort(scattered, axis=0), 9, 0), (scattered, 1800, 1)]:
        count_within(rows, rows, radius, "l1", SKETCH)
        assert len(calls) == n_calls


@pytest.mark.parametrize("width", [1, 16, 37])
def test_compiled_unit_rows_follow_the_rule(monkeypatch, width):
    monkeypatch.setattr(normalisation, "_VALUES_WORTH_COMPILING", 0)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(99, width)) * 10.0 ** rng.integers(-300, 300, (99, 1))
    assert_array_equal(normalisation.unit_rows(2, rows), oracle.unit_rows(rows))
    with pytest.raises(ValueError, match="no direction"):
        normalisation.unit_rows(2, 0 * rows)
