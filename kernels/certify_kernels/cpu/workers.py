"""A thread pool that runs kernels in tasks that Python hands out.

Numba's own threads abort the process under fork and under concurrent callers, and ignore Ctrl-C.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from threading import Lock
from types import TracebackType
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from ..execution import Advance

Result = TypeVar("Result")
Span = tuple[int, int]

_BLAS_SETTING = Lock()
"""The setting is the process's, so two callers could otherwise each restore the other's limit."""


def spans(length: int, step: int) -> list[Span]:
    return [(start, min(start + step, length)) for start in range(0, length, step)]


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep small products on one thread. BLAS's threads would go on spinning, on cores that a scan needs."""
    with _BLAS_SETTING, _blas().limit(limits=1):
        yield


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class Workers:
    """A pool that lives for one scan, so that a forked child never inherits one."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self.stop = np.zeros(1, np.bool_)
        """This is set when the scan ends or is interrupted. Long kernels watch it."""
        self._pool = ThreadPoolExecutor(n_threads)

    def __enter__(self) -> "Workers":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop[0] = True
        self._pool.shutdown(wait=error is None, cancel_futures=True)

    def run(
        self,
        task: Callable[[int, int], Result],
        parts: Sequence[Span],
        advance: Advance | None = None,
        *,
        are_brief: bool = False,
    ) -> list[Result]:
        """Run `task(start, stop)` for each part, and return the results in order.

        Brief tasks do not delay Ctrl-C, so they run on the caller's thread if only one thread would be busy.
        """
        total, results = sum(stop - start for start, stop in parts), []
        is_alone = are_brief and min(self.n_threads, len(parts)) == 1
        ends = [partial(task, *part) if is_alone else self._pool.submit(task, *part).result for part in parts]
        for (start, stop), end in zip(parts, ends, strict=True):
            results.append(end())
            if advance is not None:
                advance((stop - start) / total)
        return results

    def share(self, task: Callable[[int, int], Result], length: int, cost_each: int) -> list[Result]:
        """Spread `length` items of equal cost, in simple operations, over tasks of a few milliseconds."""
        step = max(2**18 // cost_each, min(2**24 // cost_each, -(-length // (2 * self.n_threads))), 1)
        return self.run(task, spans(length, step) or [(0, 0)], are_brief=True)
