"""The scans beside the limits of one core: python -m bench.kernels.limits

The arithmetic limit is the rate of the scan's own instructions in a loop that never leaves the registers.
That loop and the scan take turns, so that a busy spell slows both alike.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numba
import numpy as np

from bench.kernels.scans import Work
from bench.kernels.tables import tables
from bench.measuring import clock_for, hardware, print_table
from bench.measuring import timed as timed_by
from certify_kernels import Execution, NormName
from certify_kernels.blocks import Scan
from certify_kernels.cpu.backend import choose_search
from certify_kernels.cpu.collector import NEAREST, new_collector
from certify_kernels.cpu.simd.instructions import (
    add_byte_products,
    add_narrow_products,
    byte_gap_sums,
    has_narrow_products,
    multiplies_bytes,
    pair_products,
    register_bytes,
)
from certify_kernels.cpu.simd.vectors import larger, load, smaller, splat, store
from certify_kernels.cpu.workers import Workers
from certify_kernels.metric import Metric
from certify_kernels.rule import Rule

_BYTES = 512 if register_bytes() == 64 else 128  # A quarter of the registers.
timed = partial(timed_by, clock=clock_for(1))
_ROUNDS = 10**7
# Each norm's word, the values in one, and its step. A step feeds on its own result, so none can be skipped.
_STEPS: dict[NormName, tuple[Any, int, Any]] = {
    "linf": (np.uint8, 1, lambda sums, words: larger(words, larger(sums, words) - smaller(sums, words))),
    "l1": (np.int64, 8, lambda sums, words: sums + byte_gap_sums(sums, words)),
    "l2": (np.uint32, 4, lambda sums, words: add_byte_products(sums, words, words))
    if multiplies_bytes()
    else (np.uint32, 4, lambda sums, words: add_narrow_products(sums, sums, words))
    if has_narrow_products()
    else (np.int32, 2, lambda sums, words: sums + pair_products(sums, words)),
}


@cache
def rate_meter(norm: NormName) -> Callable[[], float]:
    """Return a function that measures the peak rate, in values per second."""
    dtype, values_per_word, step = _STEPS[norm]
    step, lanes = numba.njit(step, forceinline=True), _BYTES // np.dtype(dtype).itemsize

    @numba.njit
    def spin(table: Any) -> None:
        a, b, c = load(table, 0, 0, lanes), load(table, 1, 0, lanes), load(table, 2, 0, lanes)
        words = splat(table[1, 0], a)
        for _ in range(_ROUNDS):
            a, b, c = step(a, words), step(b, words), step(c, words)
        store(table, 0, 0, a + b + c)

    return lambda: 3 * _ROUNDS * lanes * values_per_word / timed(partial(spin, np.ones((3, lanes), dtype)))[0]


def seconds_to_prepare(work: Work) -> float:
    labels = (labels.astype(np.int32) for labels in (work.query_labels, work.row_labels))
    ((_, _, block),) = Scan(
        work.queries, work.rows, *labels, Rule.of(Metric(work.norm)), Execution("cpu", 1)
    ).blocks("")
    with Workers(1) as workers:
        collector = new_collector(NEAREST, block.query_labels, 1e300, workers.stop)
        return timed(partial(choose_search, block, collector, workers), 2)[0]


def lines() -> Iterator[list[object]]:
    for name in ("gaussian_384", "gaussian_768", "minilm", "mpnet", "cifar10n_features"):
        table = next(tables(name))
        copying = timed(lambda: [array.copy() for array in table], 5)[0]  # noqa: B023
        cases = [("l2", "nearest"), ("l2", "count")]
        for norm, scan in cases + [(norm, "nearest") for norm in ("l1", "linf") if name == "gaussian_384"]:
            work = Work(*table, norm, 1, scan).with_radius()
            times, rates = zip(*((timed(work.ours)[0], rate_meter(norm)()) for _ in range(6)), strict=True)
            seconds, at_peak = min(times), work.queries.size * len(work.rows) / max(rates)
            yield [
                name,
                f"{norm}, {scan}",
                *(f"{value:.3f}" for value in (seconds, at_peak, seconds_to_prepare(work), copying)),
                f"{at_peak / seconds:.0%}",
            ]


if __name__ == "__main__":
    print(f"{hardware()}; one thread, processor seconds\n")
    print_table(
        [
            "Data",
            "Scan",
            "Seconds",
            "Every value at the peak rate",
            "Preparing",
            "Copying the input",
            "Share of the peak",
        ],
        lines(),
    )
