"""Time and memory at a usual size and at ten times it: python -m bench.scale.fixed_radius {table,images}"""

import argparse
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import certify
from bench.measuring import hardware, peak_memory, print_table
from bench.scale import datasets
from certify_kernels import Execution, count_within


class Setting(NamedTuple):
    draw: Callable[[int, np.random.Generator], datasets.Labelled]
    usual_rows: int
    radius: float
    target_risk: float


SETTINGS = {
    "table": Setting(datasets.table, 46_400, 4, 0.02),
    "images": Setting(datasets.images, 60_000, 128, 0.0001),
}
JOBS: dict[str, Callable[..., Any]] = {
    "risk_floor": lambda X, y, setting: certify.risk_floor(X, y, setting.radius, n_jobs=1),
    "blame": lambda X, y, setting: certify.blame(X, y, setting.radius, n_jobs=1),
    "choose_region": lambda X, y, setting: region_or_refusal(X, y, setting),
    "conflict_bound": lambda X, y, setting: certify.conflict_bound(X, y, setting.radius / 2, n_jobs=1),
}


def region_or_refusal(X: Any, y: Any, setting: Setting) -> Any:
    """That no region has the mass is an answer too, and it comes after the same work."""
    options = {"noise_rate": datasets.NOISE_RATE, "n_classes": int(y.max()) + 1, "n_jobs": 1}
    try:
        return certify.choose_region(X, setting.radius, target_risk=setting.target_risk, **options)
    except ValueError as error:
        return error


def measure(job: str, setting: Setting, n_rows: int) -> tuple[float, float, str]:
    """Processor seconds, megabytes beyond the input, and the answer."""
    warnings.filterwarnings("ignore", "Some of the given rows are identical")
    X, y = setting.draw(n_rows, np.random.default_rng(0))
    JOBS[job](X[:3000], y[:3000], setting)  # Loads the kernels.
    before, _ = peak_memory(lambda: None)
    started = time.process_time()
    peak, answer = peak_memory(partial(JOBS[job], X, y, setting))
    summary = f"largest score {answer.max():.0f}" if job == "blame" else repr(answer)
    return time.process_time() - started, (peak - before) / 1e6, summary


def pairs_within_radius(setting: Setting, n_rows: int) -> float:
    """Estimated from 500 rows. No exact count or matching can ignore how this grows."""
    rows = setting.draw(n_rows, np.random.default_rng(0))[0].reshape(n_rows, -1)
    return float(count_within(rows[:500], rows, setting.radius, "linf", Execution()).mean()) * n_rows


def lines(setting: Setting, sizes: list[int], jobs: list[str]) -> Iterator[list[str]]:
    # A process for each measurement, so that none reuses memory that another has freed.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for job in jobs:
            seconds, sizes_mb, answers = zip(*pool.map(partial(measure, job, setting), sizes), strict=True)
            times = [f"{value:.2f} s" for value in seconds]
            memory = [f"{value:.0f} MB" for value in sizes_mb]
            yield [job, *times, f"{seconds[1] / seconds[0]:.1f}x", *memory, "; ".join(answers)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=SETTINGS)
    parser.add_argument("--rows", type=int, help="the smaller size")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    arguments = parser.parse_args()
    setting = SETTINGS[arguments.data]
    sizes = [factor * (arguments.rows or setting.usual_rows) for factor in (1, 10)]
    pairs = " and ".join(f"{pairs_within_radius(setting, size):.2g}" for size in sizes)
    print(f"{hardware()}; one thread. Pairs within l-infinity radius {setting.radius}: about {pairs}.\n")
    time_titles, memory_titles = ([f"{what}, {size:,} rows" for size in sizes] for what in ("Time", "Memory"))
    header = ["Call", *time_titles, "Growth", *memory_titles, "Answers"]
    print_table(header, lines(setting, sizes, arguments.jobs))


if __name__ == "__main__":
    main()
