"""Choosing the device, and what users are told when the GPU is missing or fails."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from certify_kernels import Execution, Metric, devices, nearest_other
from certify_kernels.cuda.runtime import GpuError
from tests import oracle
from tests.kernels.cuda.cases import CUDA, random_rows
from tests.kernels.cuda.emulated_cupy import OutOfMemoryError
from tests.kernels.cuda.planted_bugs import WRONG_ANSWERS

AUTO = Execution("auto", n_threads=1, strategy="tree")
QUERIES, ROWS = random_rows("uint8", 256, 13), random_rows("uint8", 70, 13)


def assert_right_answer(execution, queries=QUERIES, rows=ROWS):
    expected = oracle.nearest_allowed(oracle.distance_matrix(queries, rows, "l1"), True)
    assert_array_equal(nearest_other(queries, rows, "l1", execution), expected)


@pytest.fixture
def gpu_pays(monkeypatch):
    for threshold in ("_VALUES_WORTH_STARTING_A_GPU", "_VALUES_WORTH_A_STARTED_GPU"):
        monkeypatch.setattr(devices, threshold, QUERIES.size * len(ROWS))


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_cuda_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(GpuError, match=r'pip install "cupy-cuda13x.*cupy-cuda12x.*device="cpu"'):
        assert_right_answer(CUDA)


def test_cuda_without_a_gpu_says_what_to_install(emulate):
    emulate().cuda.Device = raising(RuntimeError("cudaErrorInsufficientDriver"))
    with pytest.raises(GpuError, match=r"finds no GPU. Install an NVIDIA driver.*InsufficientDriver"):
        assert_right_answer(CUDA)


def test_an_old_gpu_is_refused(emulate):
    emulate(capability=70)
    with pytest.raises(GpuError, match=r"capability 7\.0, and 7\.5 is needed"):
        assert_right_answer(CUDA)


def test_auto_without_cupy_is_silent(monkeypatch, gpu_pays):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_right_answer(AUTO)


def test_auto_checks_the_gpu_once_and_then_uses_it(emulate, gpu_pays):
    cupy = emulate(self_check=True)
    assert_right_answer(AUTO)
    assert "count_in_chunks" in dict(cupy.launches)
    cupy.launches.clear()
    assert_right_answer(AUTO)
    assert dict(cupy.launches).keys() == {"pack", "nearest_in_chunks", "merge_chunks"}


def test_auto_notices_a_row_that_the_gpu_misses_in_its_first_answer(emulate, gpu_pays):
    """Each row that this GPU names is measured truly, so only a second scan can tell."""
    emulate(
        edit=lambda code: code.replace(
            "collector.collect(tile, marks);", "collector.collect(tile, marks & ~1);"
        )
    )
    with pytest.warns(RuntimeWarning, match="first answer that differs"):
        assert_right_answer(AUTO)


def test_auto_leaves_many_small_groups_to_the_cpu(emulate, gpu_pays):
    cupy = emulate()
    for n_groups in (64, 2):
        assert not cupy.launches
        rows = np.column_stack([QUERIES, np.arange(256) % n_groups]).astype(np.uint8)
        nearest_other(rows, rows, Metric("l1", keyed=True), AUTO)
    assert cupy.launches


def test_a_numbered_gpu_is_used_and_its_memory_given_back(emulate):
    cupy = emulate()
    assert_right_answer(replace(CUDA, device="cuda:1"))
    assert (cupy.devices_used, cupy.bytes_in_use, cupy.bytes_pooled) == ({1}, 0, 0)


def test_auto_leaves_the_gpu_alone_where_it_would_not_pay(emulate, gpu_pays):
    cupy = emulate()
    assert_right_answer(AUTO, rows=ROWS[1:])
    assert_right_answer(replace(AUTO, n_threads=2))
    assert_right_answer(AUTO, ROWS, QUERIES)
    assert_right_answer(AUTO, QUERIES[:, :12], QUERIES[:, :12])
    assert_right_answer(replace(AUTO, device="cpu"))
    assert not cupy.launches


def test_a_failed_self_check_stops_cuda_and_makes_auto_warn_once(emulate, gpu_pays):
    cupy = emulate(self_check=True, edit=WRONG_ANSWERS["< for <= in the filter"])
    with pytest.raises(GpuError, match="failed its self-check"):
        assert_right_answer(CUDA)
    with pytest.warns(RuntimeWarning, match="Using the CPU instead.*failed its self-check") as warnings:
        assert_right_answer(replace(AUTO, block_rows=100))
    assert len(warnings) == 1
    cupy.launches.clear()
    assert_right_answer(AUTO)
    assert not cupy.launches


def test_auto_warns_when_cupy_finds_no_gpu(emulate, gpu_pays):
    emulate().cuda.Device = raising(RuntimeError("cudaErrorNoDevice"))
    with pytest.warns(RuntimeWarning, match="finds no GPU"):
        assert_right_answer(AUTO)


def test_auto_returns_to_a_gpu_that_was_only_out_of_memory(emulate, gpu_pays, monkeypatch):
    cupy = emulate()
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="OutOfMemoryError"):
        patch.setattr(cupy, "allocated", raising(OutOfMemoryError("taken by another program")))
        assert_right_answer(AUTO)
    assert_right_answer(AUTO)
    assert cupy.launches


def test_ctrl_c_is_not_taken_for_a_failure(emulate, gpu_pays):
    emulate().RawModule = raising(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        assert_right_answer(AUTO)


def test_integers_too_far_apart_for_float64_are_scanned_on_the_cpu(emulate):
    cupy = emulate()
    rows = np.array([[-(2**62)], [2**62], [2**62 + 3]])
    assert_right_answer(replace(CUDA, strategy="tree"), rows[1:] + 1, rows)
    assert not cupy.launches
