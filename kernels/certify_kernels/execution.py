"""Where and how a scan runs. No setting here changes an answer."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Literal

Device = Literal["auto", "cpu", "cuda"]
Advance = Callable[[float], None]
"""Told, on the calling thread, the further fraction of the work that has just finished."""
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
    """A Device, or "cuda:N" for the GPU of that number."""
    n_threads: int = field(default_factory=usable_cores)
    progress: Progress = silent
    memory_limit: int = DEFAULT_MEMORY_LIMIT
    """Bytes of working memory for one scan, beyond its input and its result."""
    block_rows: int | None = None
    """Overrides the block size that `memory_limit` implies, so that small tests cross block edges."""
    strategy: Literal["auto", "tree", "filter"] = "auto"
    """Overrides the CPU's choice of method, so that tests reach each one."""
