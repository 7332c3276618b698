"""Running the independent parts of a call on several threads, with the outcome of running them in turn."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import chain
from typing import TypeVar

from certify_kernels import Execution, Rows
from certify_kernels.blas import one_blas_thread
from certify_kernels.blocks import bytes_per_row
from certify_kernels.execution import Advance, Progress

from .data_warnings import deferred_warnings

Answer = TypeVar("Answer")

_FEWEST_ROWS = 4096
"""With fewer, the parts would mostly wait for the interpreter's lock."""


def side_by_side(
    parts: Sequence[Callable[[Execution], Answer]], rows: Rows, execution: Execution
) -> list[Answer]:
    """Run parts that each work on about these rows, and return their answers. List the longest first.

    They share the threads and the memory limit, so only as many run at once as can each scan all the rows in
    one block. Warnings and progress appear on the caller's thread, and in the order of the parts. Two parts
    must not be the first to import one library, since Python can then deadlock.
    """
    n_that_fit = execution.memory_limit // max(1, len(rows) * bytes_per_row(rows))
    n_at_once = min(len(parts), execution.n_threads, n_that_fit)
    # Which GPU is the current one depends on the thread.
    if n_at_once < 2 or len(rows) < _FEWEST_ROWS or execution.device.startswith("cuda"):
        return [part(execution) for part in parts]
    from certify_kernels.cpu.workers import Workers, is_in_part  # Numba takes a while to import.

    import_module("scipy.sparse.csgraph")  # It brings SciPy's own BLAS, and what else the parts share.
    display, is_nested = _SharedDisplay(execution.progress, len(parts)), is_in_part()
    deferred: list[list[Callable[[], object]]] = [[] for _ in parts]

    def run(place: int) -> Answer:
        progress = execution.progress if is_nested else partial(display.stage, place)
        own = replace(execution, progress=progress, memory_limit=execution.memory_limit // n_at_once)
        with deferred_warnings() as deferred[place]:
            return parts[place](own)

    calls = [partial(copy_context().run, run, place) for place in range(len(parts))]
    # The filters are the process's too. Libraries change them for a moment, and may restore each other's.
    filters = nullcontext() if is_nested else warnings.catch_warnings()
    try:
        with filters, one_blas_thread(), display, Workers(execution.n_threads) as workers:
            return workers.side_by_side(calls, n_at_once, display.update)
    finally:  # A warning may explain an error.
        for issue in chain(*deferred):
            issue()


@dataclass(eq=False)
class _PartProgress:
    title: str
    done: float = 0.0

    def advance(self, fraction: float) -> None:
        self.done += fraction


class _SharedDisplay(ExitStack):
    """It shows one stage at a time, of those that the parts are in, and keeps to it until it ends."""

    def __init__(self, progress: Progress, n_parts: int) -> None:
        super().__init__()
        self._progress = progress
        self._stages: list[list[_PartProgress]] = [[] for _ in range(n_parts)]
        self._shown: tuple[_PartProgress, Advance, float] | None = None

    @contextmanager
    def stage(self, place: int, title: str) -> Iterator[Advance]:
        self._stages[place].append(stage := _PartProgress(title))
        try:
            yield stage.advance
        finally:
            self._stages[place].remove(stage)

    def update(self) -> None:
        running = [stage for stages in self._stages for stage in stages.copy()]
        if self._shown is None or self._shown[0] not in running:
            self.close()
            self._shown = None
            if not running:
                return
            self._shown = running[0], self.enter_context(self._progress(running[0].title)), 0.0
        stage, advance, shown = self._shown
        advance((done := stage.done) - shown)
        self._shown = stage, advance, done
