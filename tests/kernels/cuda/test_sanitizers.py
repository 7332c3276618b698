"""The kernels under the thread and address sanitizers, which must also notice planted bugs."""

import os
import platform
import subprocess
import sys

import pytest

from tests.kernels.cuda.cases import VARIANTS
from tests.kernels.cuda.planted_bugs import RACES, STRAY_ACCESSES

pytestmark = pytest.mark.usefixtures("compiler")


def sanitized(sanitizer, *bug_name):
    runtime = subprocess.check_output(["g++", f"-print-file-name=lib{sanitizer[0]}san.so"], text=True)
    environment = os.environ | {
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        "TSAN_OPTIONS": "halt_on_error=1",
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    # The sanitizers of GCC 13 and before cannot start where Linux spreads addresses widely.
    fixed_addresses = ["setarch", platform.machine(), "-R"]
    if subprocess.run([*fixed_addresses, "true"], capture_output=True).returncode:  # Docker forbids it.
        fixed_addresses = []
    command = ["env", f"LD_PRELOAD={runtime.strip()}", sys.executable, "-m", "tests.kernels.cuda.sanitized"]
    return subprocess.run(
        [*fixed_addresses, *command, sanitizer, *bug_name], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("sanitizer", ["thread", "address"])
def test_every_kernel_is_clean(sanitizer):
    run = sanitized(sanitizer)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("equals brute force") == len(VARIANTS)


@pytest.mark.parametrize("bug_name", RACES)
def test_each_barrier_is_missed(bug_name):
    run = sanitized("thread", bug_name)
    assert run.returncode != 0
    assert "ThreadSanitizer: data race" in run.stderr


@pytest.mark.parametrize("bug_name", STRAY_ACCESSES)
def test_a_stray_access_is_noticed(bug_name):
    run = sanitized("address", bug_name)
    assert run.returncode != 0
    assert "buffer-overflow" in run.stderr
