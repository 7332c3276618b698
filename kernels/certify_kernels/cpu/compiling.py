"""The one way in which this package calls Numba."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event
from numba.extending import overload
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

_INNER_OPTIONS = {"error_model": "numpy", "_nrt": False, "forceinline": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, release the GIL while it runs, and cache it on disk."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # No folder is writable: run uncached.
        dispatcher._cache = _PackageCache(function)
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. It cannot allocate, and so counts no references."""
    return cast(Function, numba.njit(function, **_INNER_OPTIONS))


def by_type(choose: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """Define an inner function whose body `choose` picks from the types of its arguments."""
    overload(choose, jit_options=_INNER_OPTIONS, strict=False)(choose)
    return choose


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles apart for writable and read-only arrays, and a caller's may be either."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


class _PackageCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba watches a kernel's own file alone, and would keep running a callee that has since changed."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(signature, codegen), _digest_of_sources())


@cache
def _digest_of_sources() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _CompileNotice(event.Listener):  # type: ignore[misc]
    given = False

    def on_start(self, compilation: Any) -> None:
        if not self.given and compilation.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.given = True
            logging.getLogger("certify").warning(
                "Compiling kernels for this kind of data, on first use only."
            )

    def on_end(self, compilation: Any) -> None:
        """Listeners must define this."""


event.register("numba:compile", _CompileNotice())
