"""What the benchmarks share: timing, peak memory, the machine's description and tables."""

import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from certify_kernels.execution import usable_cores

Result = TypeVar("Result")


def timed(
    work: Callable[[], Result], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Result]:
    """The least seconds of `repeats` runs, and the last result."""
    seconds = []
    for _ in range(repeats):
        started = clock()
        result = work()
        seconds.append(clock() - started)
    return min(seconds), result


def clock_for(n_threads: int) -> Callable[[], float]:
    """One thread is timed in processor seconds, which other work on the machine disturbs less."""
    return time.process_time if n_threads == 1 else time.perf_counter


def peak_memory(work: Callable[[], Result]) -> tuple[int, Result]:
    """The process's most resident bytes while `work` ran, and the result. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    result = work()
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]), result


def hardware() -> str:
    cpu_info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else []
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return f"{names[0] if names else platform.machine()}, {usable_cores()} cores, {memory / 2**30:.0f} GiB"


def result_path(name: str) -> Path:
    """A place for a plot or a table, in a folder that git ignores."""
    folder = Path(__file__).parent / "results"
    folder.mkdir(exist_ok=True)
    return folder / name


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, each row as soon as it is ready."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
