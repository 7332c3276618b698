"""What the benchmarks share: timing, peak memory, the machine's description, tables and plots."""

import json
import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from certify_kernels.execution import usable_cores

Result = TypeVar("Result")


def timed(
    work: Callable[[], Result], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Result]:
    """Return the least seconds of `repeats` runs, and the last result."""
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
    """Return the process's peak resident bytes while `work` ran, and the result. This needs Linux."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    result = work()
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]), result


def hardware() -> str:
    cpu_info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else []
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return f"{names[0] if names else platform.machine()}, {usable_cores()} cores, {memory / 2**30:.0f} GiB"


def result_path(name: str) -> Path:
    """Return a path for a plot or a table, in a folder that git ignores."""
    folder = Path(__file__).parent / "results"
    folder.mkdir(exist_ok=True)
    return folder / name


def remembered(name: str, measure: Callable[[], Result]) -> Result:
    """Measure once, and keep the result as JSON among the results. Delete the file to measure again."""
    path = result_path(f"{name}.json")
    if not path.exists():
        path.write_text(json.dumps(measure()))
    result: Result = json.loads(path.read_text())
    return result


@contextmanager
def figure(name: str, n_rows: int = 1, n_columns: int = 1) -> Iterator[Any]:
    """Give axes to draw on, and save the figure among the results afterwards."""
    from matplotlib import pyplot

    page, axes = pyplot.subplots(
        n_rows, n_columns, figsize=(1 + 5 * n_columns, 4 * n_rows), layout="constrained"
    )
    yield axes
    page.savefig(path := result_path(f"{name}.png"), dpi=100)
    pyplot.close(page)
    print(f"\nPlot: {path}", flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, each row as soon as it is ready."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
