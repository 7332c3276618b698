"""Arrays that already lie on the GPU, and tables too large for it."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import certify
from certify._core.rows import as_scanned_rows
from certify_kernels import nearest_other
from certify_kernels.cuda.arrays import DeviceRows
from tests import oracle
from tests.kernels.cuda.cases import CUDA, assert_scans_equal_brute_force, random_rows

LABELS = np.arange(90) % 3


def assert_nearest_other_label(found, queries, query_labels, rows, row_labels):
    distances = oracle.distance_matrix(queries, rows, "linf")
    expected = oracle.nearest_allowed(distances, query_labels[:, None] != row_labels)
    assert_array_equal((found.distances, found.indices), expected)


class Tensor:
    """Shares its memory as a tensor that tracks gradients does: through DLPack, once detached."""

    def __init__(self, array, *, is_detached=False):
        self._array, self._is_detached = array, is_detached
        self.shape, self.dtype = array.shape, f"torch.{array.dtype}"
        self.__dlpack_device__ = array.__dlpack_device__

    def detach(self):
        return Tensor(self._array, is_detached=True)

    def __dlpack__(self):
        assert self._is_detached
        return self._array


@pytest.mark.parametrize("storage", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("block_rows", [None, 40])
def test_every_scan_reads_rows_where_they_lie(cupy, storage, block_rows):
    def place(table):
        rows = as_scanned_rows(cupy.asarray(table))
        assert isinstance(rows, DeviceRows)
        return rows

    queries, rows = random_rows(storage, 50, 7), random_rows(storage, 90, 7)
    assert_scans_equal_brute_force(queries, rows, "l1", replace(CUDA, block_rows=block_rows), place=place)


def test_only_witnesses_leave_the_gpu(emulate):
    cupy = emulate()
    X, y = random_rows("float32", 900, 64), np.arange(900) % 3
    tensor, queries = Tensor(cupy.asarray(X.reshape(-1, 8, 8))), Tensor(cupy.asarray(X[:9]))
    cupy.bytes_from_host = 0
    found = certify.nearest_other_label(tensor, y, queries, y[:9], device="cuda")
    assert_nearest_other_label(found, X[:9], y[:9], X, y)
    assert cupy.bytes_to_host + cupy.bytes_from_host < X.nbytes / 10


@pytest.mark.parametrize(
    ("rows_type", "queries_type"),
    [("float32", "float32"), ("float32", "float64"), ("uint8", "float32"), ("int64", "uint8")],
)
@pytest.mark.parametrize("queries_on_gpu", [False, True])
def test_strided_arrays_mixed_types_and_labels_on_the_gpu(cupy, rows_type, queries_type, queries_on_gpu):
    scale = 1e-42 if rows_type == "float32" else 1  # A conversion on the GPU would flush these to zero.
    X = (random_rows("uint8", 90, 10) * scale).astype(rows_type)
    queries = (random_rows("uint8", 9, 5) * scale).astype(queries_type)
    given = cupy.asarray(queries) if queries_on_gpu else queries
    found = certify.nearest_other_label(
        cupy.asarray(X)[:, ::2], cupy.asarray(LABELS), given, LABELS[:9], device="cuda"
    )
    assert_nearest_other_label(found, queries, LABELS[:9], X[:, ::2], LABELS)


def test_one_class_on_the_gpu(cupy):
    found = certify.nearest_other_label(cupy.asarray(random_rows("uint8", 90, 3)), 0 * LABELS, device="cuda")
    assert_array_equal(found.indices, -1)


def test_the_cpu_scans_an_array_on_the_gpu(cupy):
    X = random_rows("uint8", 90, 3)
    found = certify.nearest_other_label(cupy.asarray(X), LABELS, device="cpu")
    assert_nearest_other_label(found, X, LABELS, X, LABELS)


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e200])
def test_a_bad_value_on_the_gpu_is_named(cupy, value):
    X = random_rows("float64", 90, 3)
    X[41, 2] = value
    with pytest.raises(ValueError, match="row 41, column 2"):
        certify.nearest_other_label(cupy.asarray(X), LABELS, device="cuda")


def test_the_scan_runs_on_the_gpu_that_holds_the_rows(emulate):
    cupy, X = emulate(), random_rows("float32", 90, 3)
    queries = cupy.asarray(X[:9])
    with cupy.cuda.Device(1):
        rows = cupy.asarray(X)
    found = certify.nearest_other_label(rows, LABELS, queries, LABELS[:9], device="cuda")
    assert_nearest_other_label(found, X[:9], LABELS[:9], X, LABELS)
    assert cupy.current == [0]


@pytest.mark.parametrize("scarce", ["memory", "pool_limit"])
def test_a_table_larger_than_the_gpu_is_streamed(emulate, scarce):
    cupy, rows, fractions = emulate(), random_rows("float64", 9000, 40), []
    setattr(cupy, scarce, 2**21)
    assert rows.nbytes > 2**21

    @contextmanager
    def progress(title):
        yield fractions.append

    found = nearest_other(rows[-9:] / 2, rows, "l2", replace(CUDA, progress=progress))
    assert_array_equal(found, oracle.nearest_allowed(oracle.distance_matrix(rows[-9:] / 2, rows, "l2"), True))
    assert len(fractions) > 1
    assert sum(fractions) == pytest.approx(1)
    assert cupy.bytes_in_use == 0
