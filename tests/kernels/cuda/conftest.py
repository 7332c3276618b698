import shutil
import sys

import pytest

from certify_kernels.cuda import backend
from certify_kernels.cuda.runtime import GpuError, usable_device
from tests.kernels.cuda.cases import SmallLaunches, skip_outside_ci
from tests.kernels.cuda.emulated_cupy import EmulatedCupy


@pytest.fixture(autouse=True)
def _no_history(monkeypatch):
    monkeypatch.setattr(backend.standing, "has_worked", False)
    monkeypatch.setattr(backend.standing, "has_failed", False)
    monkeypatch.setattr(backend.standing, "rescanned", set())


@pytest.fixture
def small_launches(monkeypatch):
    monkeypatch.setattr(backend, "Launches", SmallLaunches)


@pytest.fixture
def compiler():
    if sys.platform != "linux" or not shutil.which("g++"):
        skip_outside_ci("the emulator needs Linux and g++")


@pytest.fixture
def emulate(compiler, monkeypatch):
    """Installs an emulated CuPy with the given settings. It skips the self-check unless asked."""
    check_once = backend._check_once

    def install(*, self_check=False, **settings):
        check_once.cache_clear()
        monkeypatch.setattr(backend, "_check_once", check_once if self_check else lambda *kernels: None)
        monkeypatch.setitem(sys.modules, "cupy", EmulatedCupy(**settings))
        return sys.modules["cupy"]

    yield install
    check_once.cache_clear()


@pytest.fixture
def real_cupy():
    try:
        usable_device(None)
    except GpuError:
        pytest.skip("CuPy or a GPU is missing")
    return sys.modules["cupy"]


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request):
    """A test that takes this runs twice: on the emulator, and on a GPU if there is one."""
    if request.param == "real":
        return request.getfixturevalue("real_cupy")
    return request.getfixturevalue("emulate")()
