"""Settings for where and how a scan runs. None of them changes a result."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Literal

Device = Literal["auto", "cpu", "cuda"]
Advance = Callable[[float], None]
"""This is called, on the caller's thread, with each further fraction of the work that has finished."""
Progress = Callable[[str], AbstractContextManager[Advance]]

DEFAULT_MEMORY_LIMIT = 10**9


@contextmanager
def silent(title: str) -> Iterator[Advance]:
    yield lambda fraction: None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Execution:
    device: str = "auto"
    """This is a Device, or "cuda:N" for the GPU of that number."""
    n_threads: int = field(default_factory=usable_cores)
    progress: Progress = silent
    memory_limit: int = DEFAULT_MEMORY_LIMIT
    """A scan may use this many bytes of working memory, beyond its input and its result."""
    block_rows: int | None = None
    """This overrides the block size that `memory_limit` implies, so that small tests use several blocks."""
    strategy: Literal["auto", "tree", "sketch", "brute"] = "auto"
    """This overrides the CPU's choice of search, so that tests reach each one."""
