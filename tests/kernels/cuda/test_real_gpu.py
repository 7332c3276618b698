"""What the emulator cannot show: full size, real tensors, streams, and several threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import certify
from certify._core.rows import as_scanned_rows
from certify_kernels import Execution, count_within, nearest_two, pairs_within
from tests import oracle
from tests.kernels.cuda.cases import CUDA, NORMS, assert_scans_equal_brute_force, ragged_tables, random_rows
from tests.real_data import real_data

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("real_cupy")]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("storage", ["uint8", "float32"])
def test_fashion_mnist_equals_the_cpu(storage, norm):
    arrays, cpu = real_data("fashion_mnist"), Execution("cpu")
    queries, rows = (arrays[name].reshape(-1, 784) for name in ("X_test", "X"))
    if storage == "float32":
        queries, rows = queries / np.float32(255), rows / np.float32(255)
    expected = nearest_two(queries, rows, arrays["y"], norm, cpu)
    assert_array_equal(nearest_two(queries, rows, arrays["y"], norm, CUDA), expected)
    scan = queries, rows, np.quantile(expected.distances[:, 0], 0.5, method="lower"), norm
    assert_array_equal(count_within(*scan, CUDA), count_within(*scan, cpu))
    for found, expected in zip(pairs_within(*scan, CUDA), pairs_within(*scan, cpu), strict=True):
        assert_array_equal(found, expected)


def test_a_tensor_is_shared_and_its_stream_awaited(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    X, y = random_rows("float32", 900, 64), np.arange(900) % 3
    expected = oracle.nearest_allowed(oracle.distance_matrix(X, X, "l2"), y[:, None] != y)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.tensor(X / 2, device="cuda", requires_grad=True) * 2
        assert as_scanned_rows(tensor).array.data.ptr == tensor.data_ptr()
        found = certify.nearest_other_label(tensor, torch.tensor(y, device="cuda"), norm=2, device="cuda")
    assert_array_equal((found.distances, found.indices), expected)


def test_a_table_larger_than_the_pool_is_streamed(real_cupy):
    pool = real_cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + 2**23)
    try:
        assert_scans_equal_brute_force(random_rows("float64", 9, 40), random_rows("float64", 60000, 40), "l2")
    finally:
        pool.set_limit(size=0)


def test_threads_on_streams_of_their_own(real_cupy):
    def scan(norm):
        with real_cupy.cuda.Stream(non_blocking=True):
            assert_scans_equal_brute_force(*ragged_tables("float32"), norm)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(scan, NORMS * 2))
