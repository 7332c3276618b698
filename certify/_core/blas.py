"""Keeping NumPy's and SciPy's matrix products on one thread."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from threading import RLock
from typing import Any

from threadpoolctl import ThreadpoolController

_SETTING = RLock()
"""The setting is the process's, so two callers could otherwise each restore the other's limit."""


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    with _SETTING, _libraries(len(sys.modules)).limit(limits=1):
        yield


@lru_cache(1)
def _libraries(n_modules: int) -> Any:
    """Find the loaded BLAS libraries. That is slow, so it is done again only after an import."""
    return ThreadpoolController().select(user_api="blas")
