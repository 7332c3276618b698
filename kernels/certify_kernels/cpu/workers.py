"""A thread pool that runs kernels in tasks that Python hands out, and the parts of a call side by side.

Numba's own threads abort the process under fork and under concurrent callers, and ignore Ctrl-C.

Parts that run side by side share one pool with all the scans that they start. A part's thread works off its
own scan's tasks, and a thread that has no part left helps with them. So no more threads are busy than were
asked for, and none waits for a task that nobody has begun.
"""

import ctypes
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import partial
from threading import Lock, get_ident, local
from types import TracebackType
from typing import Any, TypeVar

import numpy as np

from ..execution import Advance

Result = TypeVar("Result")
Span = tuple[int, int]
_Queue = deque[tuple[Callable[[], Any], Future[Any]]]

_SECONDS_BETWEEN_LOOKS = 0.1

_this_thread = local()
"""While a thread runs a part, its `host` is the Workers whose pool it belongs to."""


def spans(length: int, step: int) -> list[Span]:
    return [(start, min(start + step, length)) for start in range(0, length, step)]


def is_in_part() -> bool:
    """Tell whether this thread runs one of several parts side by side."""
    return getattr(_this_thread, "host", None) is not None


class Workers:
    """A pool that lives for one scan or call, so that a forked child never inherits one."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self.stop = np.zeros(1, np.bool_)
        """This is set when the scan ends or is interrupted. Long kernels watch it."""
        self._host: Workers | None = getattr(_this_thread, "host", None)
        self._pool: ThreadPoolExecutor = self._host._pool if self._host else ThreadPoolExecutor(n_threads)
        self._guests: set[Workers] = set()
        self._threads_in_parts: list[int] = []
        self._lock = Lock()

    def __enter__(self) -> "Workers":
        if self._host:
            with self._host._lock:
                self._host._guests.add(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop[0] = True
        if self._host:
            with self._host._lock:
                self._host._guests.discard(self)
            return
        with self._lock:
            # Only the main thread gets Ctrl-C. The parts get it first, so none goes on with a stopped scan.
            for thread in set(self._threads_in_parts):
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt)
                )
            for guest in self._guests:
                guest.stop[0] = True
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

        Brief tasks do not delay Ctrl-C, so the caller's thread is one of those that run them.
        """
        total, results = sum(stop - start for start, stop in parts), []
        calls, takes_part = [partial(task, *part) for part in parts], are_brief or bool(self._host)
        is_alone = takes_part and min(self.n_threads, len(parts)) == 1
        with closing(self._handed_out(calls, self.n_threads, takes_part)) as futures:
            ends: Iterable[Callable[[], Result]] = (
                calls if is_alone else (future.result for future in futures)
            )
            for (start, stop), end in zip(parts, ends, strict=True):
                results.append(end())
                if advance is not None:
                    advance((stop - start) / total)
        return results

    def share(self, task: Callable[[int, int], Result], length: int, cost_each: int) -> list[Result]:
        """Spread `length` items of equal cost, in simple operations, over tasks of a few milliseconds."""
        step = max(2**18 // cost_each, min(2**24 // cost_each, -(-length // (2 * self.n_threads))), 1)
        return self.run(task, spans(length, step) or [(0, 0)], are_brief=True)

    def each(self, calls: Sequence[Callable[[], Result]]) -> list[Result]:
        """Make some brief calls, and return their results in order."""
        return self.run(lambda at, _: calls[at](), spans(len(calls), 1), are_brief=True)

    def side_by_side(
        self, parts: Sequence[Callable[[], Result]], n_at_once: int, look: Callable[[], None]
    ) -> list[Result]:
        """Run long parts, which may start scans and parts of their own. Return their results in order.

        The caller's thread calls `look` now and then, unless it is in a part itself. After an error no
        further part starts, and once the others have ended the first error in their order is raised.
        """
        host = self._host or self
        errors: dict[int, Exception] = {}

        def as_part(place: int) -> Any:
            if errors:
                return None
            outer, _this_thread.host = getattr(_this_thread, "host", None), host
            try:
                with host._lock:
                    if host.stop[0]:
                        raise KeyboardInterrupt
                    host._threads_in_parts.append(get_ident())
                return parts[place]()
            except Exception as error:
                errors[place] = error
            finally:
                _this_thread.host = outer
                with host._lock, suppress(ValueError):
                    host._threads_in_parts.remove(get_ident())

        calls, results = [partial(as_part, place) for place in range(len(parts))], []
        with closing(self._handed_out(calls, n_at_once, bool(self._host))) as futures:
            for future in futures:
                while not (self._host or wait([future], _SECONDS_BETWEEN_LOOKS).done):
                    look()
                results.append(future.result())
        if errors:
            raise errors[min(errors)]
        return results

    def _handed_out(
        self, calls: Sequence[Callable[[], Result]], n_threads: int, takes_part: bool
    ) -> Generator[Future[Result], None, None]:
        """Start the calls on so many threads, among them the caller's if it takes part."""
        futures: list[Future[Result]] = [Future() for _ in calls]
        waiting: _Queue = deque(zip(calls, futures, strict=True))
        try:
            for _ in range(min(n_threads, len(calls)) - takes_part):
                self._pool.submit(_work_off, waiting)
            for future in futures:
                while takes_part and not future.done() and _run_next(waiting):
                    pass
                yield future
        finally:
            waiting.clear()


def _work_off(waiting: _Queue) -> None:
    while _run_next(waiting):
        pass


def _run_next(waiting: _Queue) -> bool:
    """Make the first of the waiting calls, and tell whether there was one."""
    try:
        call, future = waiting.popleft()
    except IndexError:
        return False
    try:
        future.set_result(call())
    except BaseException as error:
        waiting.clear()  # The caller reads the futures in order, and so stops at this one.
        future.set_exception(error)
        raise
    return True
