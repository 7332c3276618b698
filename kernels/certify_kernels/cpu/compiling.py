"""The one way in which this package calls Numba."""

import hashlib
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching
from numba.core.registry import cpu_target
from numba.extending import overload
from numpy.typing import DTypeLike, NDArray

from .pipeline import InnerCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

Place = int | np.integer
"""An index. An unsigned one spares the test for counting from the end."""

LINE = 64
"""The bytes of a cache line, and of the widest register."""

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
    """A kernel that cannot allocate. It counts no references, which threads would otherwise fight over."""
    return kernel(function, _nrt=False)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. It cannot allocate, and so counts no references."""
    return cast(Function, numba.njit(function, **_INNER_OPTIONS))


def by_type(choose: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """Define an inner function whose body `choose` picks from the types of its arguments."""
    overload(choose, jit_options=_INNER_OPTIONS, strict=False)(choose)
    return choose


def is_loaded(entry_point: Any) -> bool:
    """For any type of value."""
    return bool(entry_point.overloads)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles apart for writable and read-only arrays, and a caller's may be either."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array that starts on a cache line. NumPy's do not, and a load across two lines costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + LINE, np.uint8)
    start = -memory.ctypes.data % LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def register_bytes() -> int:
    """The width of the x86 integer vectors that Numba compiles for, or 0 where only portable code will do."""
    return 64 if _target_has("avx512bw") else 32 if _target_has("avx2") else 0


def multiplies_bytes() -> bool:
    return register_bytes() == 64 and _target_has("avx512vnni")


def has_narrow_products() -> bool:
    """AVX2 multiplies bytes too, but adds the products in 16 bits."""
    return register_bytes() == 32


@cache
def _target_has(feature: str) -> bool:
    _triple, _processor, features = cpu_target.target_context.codegen().magic_tuple()
    return f"+{feature}" in features.split(",")


class _PackageCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba watches a kernel's own file alone, and would keep running a callee that has since changed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _digest_of_sources(Path(function.__code__.co_filename))
        self._cache_file = _FilePerKey(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # A damaged file can fail in any way, and compiling replaces it.
            if (compiled := super().load_overload(signature, context)) is not None:
                return compiled
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _NoCache(caching.NullCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> None:
        _announce_compiling()


class _FilePerKey(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Numba numbers its files without a lock, so processes that compile at once can load the wrong kernel."""

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name_of(key), data)

    def load(self, key: Any) -> Any:
        return self._load_data(self._name_of(key))

    def _name_of(self, key: Any) -> Any:
        digest = hashlib.sha256(repr((self._version, self._source_stamp, key)).encode()).digest()
        return self._data_name(int.from_bytes(digest[:8]))


@cache
def _digest_of_sources(own_file: Path) -> str:
    """A kernel may call into its own folder and into this one."""
    sources = sorted({*own_file.parent.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@cache
def _announce_compiling() -> None:
    logging.getLogger("certify").warning("Compiling kernels for this kind of data, on first use only.")
