"""The decorators that compile kernels, and their cache on disk."""

import hashlib
import logging
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from subprocess import Popen, TimeoutExpired
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event
from numba.extending import overload
from numpy.typing import NDArray

from .pipeline import InnerCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

Index = int | np.integer
"""An unsigned index compiles without the test for counting from the end."""

_MOST_SECONDS_OF_WAITING = 60
_KERNEL_OPTIONS = {
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": KernelCompiler,
}
_INNER_OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,
    "forceinline": True,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "pipeline_class": InnerCompiler,
}


def kernel(function: Function, **options: bool) -> Function:
    """Compile an entry point on first use, release the GIL while it runs, and cache it on disk."""
    dispatcher = numba.njit(function, **_KERNEL_OPTIONS, **options)
    try:
        dispatcher._cache = _PackageCache(function)
    except RuntimeError:  # No folder is writable.
        dispatcher._cache = _NoCache()
    return cast(Function, dispatcher)


def lean_kernel(function: Function) -> Function:
    """Compile a kernel that cannot allocate. It counts no references, for which threads would contend."""
    return kernel(function, _nrt=False)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. It cannot allocate, and so counts no references."""
    return cast(Function, numba.njit(function, **_INNER_OPTIONS))


def by_type(choose: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """Define an inner function whose body `choose` picks from the types of its arguments."""
    overload(choose, jit_options=_INNER_OPTIONS, strict=False)(choose)
    return choose


def is_loaded(entry_point: Any) -> bool:
    """Return whether a kernel has been compiled or loaded in this process, for any types of arguments."""
    return bool(entry_point.overloads)


def timing_compiler(report: Callable[[float], None]) -> AbstractContextManager[Any]:
    """Call `report` at the end of a block with the seconds that it spent compiling, if it spent any."""
    return cast(AbstractContextManager[Any], event.install_timer("numba:compile", report))


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view. Numba would otherwise compile separately for a caller's writable arrays."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def file_beside_cache(name: str) -> Path | None:
    """Return a path in the cache's folder, if that is writable. It changes when the cache goes stale."""
    try:
        folder = Path(_PackageCache(file_beside_cache).cache_path)
    except RuntimeError:
        return None
    return folder / f"{name}-{numba.__version__}-{sys.implementation.cache_tag}-{_digest_of_sources()[:16]}"


class _PackageCache(caching.FunctionCache):  # type: ignore[misc]
    """A cache that any edit to the package invalidates.

    Numba's own watches only the kernel's file, and would keep running a callee that has since changed.
    """

    compiler: Popen[bytes] | None = None
    """This is the process, if any, that is compiling the kernel ahead of its first call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _FilePerKey(self._cache_path, self._impl.filename_base, _digest_of_sources())

    def lacks(self, signature: Any, context: Any) -> bool:
        name = self._cache_file._name_of(self._index_key(signature, context.codegen()))
        return not Path(self._cache_path, name).exists()

    def load_overload(self, signature: Any, context: Any) -> Any:
        if self.compiler:
            _announce_compiling()
            with suppress(TimeoutExpired):
                self.compiler.wait(_MOST_SECONDS_OF_WAITING)
        with suppress(Exception):  # A damaged file can fail in any way, and compiling replaces it.
            if (compiled := super().load_overload(signature, context)) is not None:
                return compiled
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _NoCache(caching.NullCache):  # type: ignore[misc]
    compiler = None

    def lacks(self, signature: Any, context: Any) -> bool:
        """Nothing that another process compiles could arrive here."""
        return False

    def load_overload(self, signature: Any, context: Any) -> None:
        _announce_compiling()


class _FilePerKey(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Cache files that are named by a hash of their key.

    Numba numbers its files without a lock, so processes that compile at once could load the wrong kernel.
    """

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name_of(key), data)

    def load(self, key: Any) -> Any:
        return self._load_data(self._name_of(key))

    def _name_of(self, key: Any) -> Any:
        digest = hashlib.sha256(repr((self._version, self._source_stamp, key)).encode()).digest()
        return self._data_name(int.from_bytes(digest[:8]))


@cache
def _digest_of_sources() -> str:
    """Hash every module of `certify_kernels`, since a kernel may inline a function or a constant of any."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@cache
def _announce_compiling() -> None:
    logging.getLogger("certify").warning("Compiling kernels for this kind of data. Later runs reuse them.")
