"""The kernels as guests in a program: threads, fork, Ctrl-C, the disk cache and other processors."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import certify_kernels
from certify_kernels import Execution, count_within
from certify_kernels.cpu.compiler import jit
from certify_kernels.cpu.simd.instructions import register_bytes
from tests import oracle

ROWS = np.random.default_rng(0).integers(0, 256, (600, 40), np.uint8)

# Every use of an instruction that depends on the processor, against NumPy.
MEASURES = """
import numpy as np
from certify_kernels.cpu.compiler import kernel, read_only
from certify_kernels.cpu.groups import Grouping
from certify_kernels.cpu.kdtree.ordering import spatial_order
from certify_kernels.cpu.simd.instructions import register_bytes
from certify_kernels.cpu.sketch.sketches import _sample_distances
from certify_kernels.cpu.sketch.tiles import sum_over_words
from certify_kernels.cpu.workers import Workers

@kernel
def leaf_sums(tiles, words, terms, sums):
    group, no_limits = (0, 1, 2, 3), (2**31 - 1, 2**31 - 1, 2**31 - 1, 2**31 - 1)
    for first, end in (0, 3), (3, len(tiles)):
        sum_over_words(tiles, 0, first, end, words, group, terms, sums, group, no_limits)

rng = np.random.default_rng(0)
for dtype, word, combine in (np.uint8, np.int64, lambda a, b: abs(a - b)), (np.int16, np.int32, np.multiply):
    rows, sums = rng.integers(-3000, 3000, (64, 64)).astype(dtype), np.zeros((4, 64), np.int32)
    leaf_sums(rows.view(word).T.copy(), rows.view(word), np.ones((1, 64), np.int32), sums)
    assert (sums == combine(rows[:4, None].astype(int), rows).sum(axis=2) + 2).all()
rows = rng.integers(0, 256, (9, 128), np.uint8)
for norm, order in [("l1", 1), ("l2", 2)]:
    expected = np.linalg.norm(rows[:, None].astype(float) - rows, order, axis=2)
    assert (_sample_distances(norm, rows, rows) == expected).all()
line = read_only(rng.permutation(200)[:, None].astype(float))
with Workers(1) as workers:
    order = spatial_order(line, Grouping.of(None, 200), None, 8, workers)
assert (line[order, 0] // 8 == np.arange(200) // 8).all()
print(register_bytes())
"""
ONE_DISTANCE = """
import numpy as np
from certify_kernels.cpu.sketch.sketches import _sample_distances
print(_sample_distances("l1", np.zeros((1, 64), np.uint8), np.ones((1, 64), np.uint8)).item())
"""
ONE_STEP = """
import numpy as np
from certify_kernels.coverage import count_disagreeing
print(count_disagreeing(np.zeros(1, np.int64), *np.zeros((3, 0), np.int32)))
"""
AHEAD = """
import os, numpy as np
from certify_kernels.coverage import count_disagreeing
from certify_kernels.cpu.compiler import compile_ahead, timing_compiler

del os.environ["CERTIFY_COMPILE_AT_ONCE"]
arguments, compiled = (np.zeros(1, np.int64), *np.zeros((3, 0), np.int32)), []
{before}
compile_ahead(count_disagreeing, *arguments)
process = count_disagreeing._cache.compiler
{between}
with timing_compiler(lambda seconds: compiled.append("here")):
    count = count_disagreeing(*arguments)
print(count, compiled, process and process.returncode)
"""
ENDLESS_SCAN = """
import contextlib, numpy as np
from certify_kernels import Execution, count_within

@contextlib.contextmanager
def announce(title):
    print("started", flush=True)
    yield lambda fraction: None

rows = np.random.default_rng(0).integers(0, 256, (1_000_000, 40), np.uint8)
count_within(rows[:99], rows[:99], 9, "l1", Execution("cpu", strategy="tree"))
count_within(rows, rows, 2000, "l1", Execution("cpu", progress=announce, strategy="tree"))
"""
FORK_AFTER_A_SCAN = """
import multiprocessing, numpy as np
from certify_kernels import Execution, count_within

def scan():
    rows = np.eye(300, dtype=np.uint8)
    return count_within(rows, rows, 2, "l1", Execution("cpu", 2)).sum()

scan()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(scan).get(120))
"""


def run(program, **settings):
    command, environment = [sys.executable, "-c", program], {**os.environ, **settings}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def copy(tmp_path):
    source = Path(certify_kernels.__file__).parent
    return shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))


@pytest.mark.parametrize("strategy", ["tree", "sketch"])
def test_callers_on_several_threads_do_not_disturb_each_other(strategy):
    radii, execution = [2600, 2900, 3200, 3500], Execution("cpu", 2, strategy=strategy)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda radius: count_within(ROWS, ROWS, radius, "l1", execution), radii))
    distances = oracle.distance_matrix(ROWS, ROWS, "l1")
    assert_array_equal(found, [(distances <= radius).sum(axis=1) for radius in radii])


def test_a_scan_leaves_the_threads_of_blas_as_they_were():
    rows = np.tile(ROWS, 4)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        list(
            pool.map(
                lambda _: count_within(rows, rows, 9, "l1", Execution("cpu", strategy="sketch")), range(8)
            )
        )
        assert all(library in threadpool_info() for library in before)


def test_a_forked_child_can_scan():
    assert run(FORK_AFTER_A_SCAN).stdout == "90000\n"


def test_ctrl_c_ends_a_scan_that_would_take_hours():
    command = [sys.executable, "-c", ENDLESS_SCAN]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),  # A shell may ignore it.
    ) as child:
        try:
            assert child.stdout.readline() == "started\n"
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(2)
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=30)[1]
        finally:
            child.kill()


def test_the_cache_is_used_until_a_callee_changes(copy):
    first, second = (run(ONE_DISTANCE, PYTHONPATH=str(copy.parent)) for _ in range(2))
    assert (first.stdout, second.stdout) == ("64.0\n", "64.0\n")
    assert ("Compiling" in first.stderr, "Compiling" in second.stderr) == (True, False)
    callee = copy / "cpu" / "distances.py"
    callee.write_text(callee.read_text().replace("    return total\n", "    return total + 1\n"))
    assert run(ONE_DISTANCE, PYTHONPATH=str(copy.parent)).stdout == "65.0\n"


def test_a_callee_in_an_unrelated_folder_is_watched_too(copy):
    header = "from certify_kernels.cpu.compiler import inner, kernel\n"
    (copy / "cpu" / "kdtree" / "caller.py").write_text(
        f"{header}from ...charging.callee import value\n@kernel\ndef call(): return value()"
    )
    program = "from certify_kernels.cpu.kdtree.caller import call; print(call())"
    for value in (1, 22):
        (copy / "charging" / "callee.py").write_text(f"{header}@inner\ndef value(): return {value}")
        assert run(program, PYTHONPATH=str(copy.parent)).stdout == f"{value}\n"
        assert list(copy.rglob("caller.*.nbc"))


def test_an_edit_to_any_module_changes_the_stamp_of_the_cache(copy, monkeypatch):
    monkeypatch.setattr(jit, "__file__", str(copy / "cpu" / "compiler" / "jit.py"))
    stamp = jit._digest_of_sources.__wrapped__
    modules, stamps = list(copy.rglob("*.py")), {stamp()}
    for module in modules:
        module.write_text(f"{module.read_text()}# Edited.\n")
        stamps.add(stamp())
    assert len(stamps) == len(modules) + 1


def test_a_cache_file_that_is_cut_short_is_replaced(tmp_path):
    run(ONE_STEP, NUMBA_CACHE_DIR=str(tmp_path))
    (stored,) = tmp_path.rglob("*.nbc")
    stored.write_bytes(stored.read_bytes()[:999])
    mending, mended = (run(ONE_STEP, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (mending.stdout, "Compiling" in mending.stderr, "Compiling" in mended.stderr) == (
        "0\n",
        True,
        False,
    )


def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path):
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))"
    assert (
        run(full_disk + ONE_STEP, NUMBA_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1").stdout == "0\n"
    )
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_user_can_still_compile_a_function_that_has_no_module():
    count_within(ROWS, ROWS, 9, "l1", Execution("cpu"))
    namespace = {}
    exec("def twice(x): return 2 * x", namespace)  # As sympy.lambdify makes them.
    assert numba.njit(namespace["twice"])(4) == 8


def test_no_writable_cache_folder_is_needed(copy):
    obstacle = copy / "cpu" / "sketch" / "__pycache__"
    obstacle.touch()  # A file in the way stops even root.
    folders = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(obstacle))
    assert run(ONE_DISTANCE, PYTHONPATH=str(copy.parent), **folders).stdout == "64.0\n"
    assert not list(copy.parent.rglob("*.nbc"))


@pytest.mark.parametrize(("features", "width"), [("", 0), ("+avx,+avx2", 32)])
def test_other_processors_get_the_same_sums(features, width, tmp_path):
    if width > register_bytes():
        pytest.skip("this processor has no AVX2")
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run(MEASURES, **settings).stdout == f"{width}\n"


def test_a_kernel_that_is_compiled_ahead_is_not_compiled_again(tmp_path):
    (tmp_path / "numba.py").write_text("raise SystemExit")  # A stranger's file in the working directory.
    program = AHEAD.format(before=f"os.chdir({str(tmp_path)!r})", between="")
    first, second = (run(program, NUMBA_CACHE_DIR=str(tmp_path)).stdout for _ in range(2))
    assert (first, second) == ("0 [] 0\n", "0 [] None\n")


def test_the_second_process_ends_with_its_input_and_the_first_then_compiles(tmp_path):
    program = AHEAD.format(before="", between="process.stdin.close(); process.stdin = None")
    assert run(program, NUMBA_CACHE_DIR=str(tmp_path)).stdout == "0 ['here'] 1\n"
