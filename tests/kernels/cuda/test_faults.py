"""A GPU that passed its self-check and then goes wrong must not get a false witness past the CPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import certify
from certify_kernels import Metric, Nearest, Pairs, count_within, nearest_other, nearest_two, pairs_within
from certify_kernels.blocks import Block
from certify_kernels.cuda import measuring
from certify_kernels.cuda.launches import Launches
from certify_kernels.cuda.runtime import GpuError
from certify_kernels.rule import Rule
from tests import oracle
from tests.kernels.cuda.cases import CUDA

ROWS, LABELS = np.array([[0], [1], [3], [9]], np.uint8), np.array([0, 0, 1, 1])
QUERY = ROWS[:1]


@pytest.fixture
def answer_with(emulate, monkeypatch):
    emulate()
    return lambda scan, answer: monkeypatch.setattr(Launches, scan, lambda *block, **options: answer)


def nearest(distances, indices):
    return Nearest(np.array([distances], float), np.array([indices]))


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (nearest([0, 2], [0, 2]), "a wrong distance"),
        (nearest([0, np.nextafter(3, 0)], [0, 2]), "a wrong distance"),
        (nearest([0, 1], [0, 1]), "two rivals of one label"),
        (nearest([0, 1], [0, -1]), "a distance with no row"),
        (nearest([0, 9], [0, 4]), "a row that does not exist"),
        (nearest([0, 3], [0, -2]), "a row that does not exist"),
        (nearest([3, 0], [2, 0]), "a rival nearer than"),
        (nearest([np.inf, 0], [-1, 0]), "a rival nearer than"),
    ],
)
def test_false_nearest_rows(answer_with, answer, fault):
    answer_with("nearest", answer)
    with pytest.raises(GpuError, match=fault):
        nearest_two(QUERY, ROWS, LABELS, "l1", CUDA)


def test_a_row_of_the_querys_own_label(answer_with):
    answer_with("nearest", nearest([1, np.inf], [1, -1]))
    with pytest.raises(GpuError, match="own label"):
        nearest_other(QUERY, ROWS, "l1", CUDA, query_labels=[0], row_labels=LABELS)


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ([0, 1, 2, 3], "beyond the radius"),
        ([0, 1, 1, 2], "repeated"),
        ([0, 1, 2, 4], "does not exist"),
        ([0, 2], "too few"),
    ],
)
def test_false_pairs(answer_with, rows, fault):
    answer_with("pairs", Pairs(np.array([0, len(rows)]), np.array(rows, np.int32)))
    with pytest.raises(GpuError, match=fault):
        pairs_within(QUERY, ROWS, 3.0, "l1", CUDA)


def test_a_row_of_another_group(answer_with):
    answer_with("nearest", nearest([1, np.inf], [1, -1]))
    with pytest.raises(GpuError, match="another group"):
        nearest_other(np.array([[0, 0]]), np.array([[3, 0], [1, 1]]), Metric("l1", keyed=True), CUDA)


def test_a_count_that_is_too_large(answer_with):
    answer_with("count", np.array([[3], [3], [3], [4]]))
    with pytest.raises(GpuError, match="a wrong count"):
        count_within(ROWS, ROWS, 3.0, "l1", CUDA)


def test_kernels_that_shrink_distances_cannot_raise_a_floor(emulate):
    emulate(edit=lambda code: code.replace("return distance_of_total(key);", "return 0;"))
    X, y = np.arange(0, 200, 2, dtype=np.uint8), np.arange(100) % 2
    with pytest.raises(GpuError, match="a wrong distance"):
        certify.risk_floor(X, y, 0.5, device="cuda")


@pytest.mark.parametrize(("storage", "norm"), [("float64", "l1"), ("float32", "l2"), ("uint8", "l2")])
def test_many_pairs_are_measured_by_the_same_rule(monkeypatch, storage, norm):
    """The rows are shuffles of one, so their distances differ only by the order of addition."""
    monkeypatch.setattr(measuring, "_VALUES_PER_COMPILED_TASK", 1000)
    rng = np.random.default_rng(0)
    rows = rng.permuted(np.tile(200 * rng.random(70) ** 4, (300, 1)), axis=1).astype(storage)
    rows[::7] //= 2
    block = Block(np.zeros_like(rows[:1]), rows, None, None, Rule(norm), CUDA, None)
    distances = oracle.distance_matrix(block.queries, rows, norm)[0]
    for radius in np.median(distances), np.nextafter(np.median(distances), 0):
        within = measuring.are_within(block, np.zeros(300, int), np.arange(300), radius)
        assert_array_equal(within, distances <= radius)
