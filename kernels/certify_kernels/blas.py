"""Keeping NumPy's and SciPy's matrix products on one thread.

BLAS's threads change the order of sums, and go on spinning on cores that other work needs.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_LOCK = Lock()
_callers: set[object] = set()
_limits: list[Any] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting is the process's, so the first caller makes it and the last one undoes it.

    Only the first looks for libraries, which can deadlock with another thread that is loading one.
    """
    caller = object()
    try:
        with _LOCK:
            _callers.add(caller)
            if not _limits:
                _limits.append(_libraries(len(sys.modules)).limit(limits=1))
        yield
    finally:
        with _LOCK:
            _callers.discard(caller)
            if _limits and not _callers:
                _limits.pop().restore_original_limits()


@lru_cache(1)
def _libraries(n_modules: int) -> Any:
    """Find the loaded BLAS libraries. That is slow, so it is done again only after an import."""
    return ThreadpoolController().select(user_api="blas")
