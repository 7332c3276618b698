"""A small scan whose every answer is compared with the CPU's, before a GPU's kernels are first trusted."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..execution import Execution
from ..metric import Metric
from ..rule import Rule
from .launches import Launches
from .measuring import distances_between
from .program import Variant
from .runtime import GpuError

# Two tiles of queries, two chunks of two tiles of rows, and three stages of bytes, each with a ragged end.
_N_QUERIES, _N_ROWS, _N_COLUMNS, _N_LABELS = 131, 197, 67, 3
_LAUNCHES = Launches(blocks_per_launch=4)


def check_kernels(variant: Variant) -> None:
    """Raises GpuError unless all three scans on the current GPU equal brute force, bit for bit."""
    (storage, norm, has_budgets), rng = variant, np.random.default_rng(0)
    query_labels, row_labels = (
        rng.integers(_N_LABELS, size=n, dtype=np.int32) for n in (_N_QUERIES, _N_ROWS)
    )
    queries, rows = (_awkward_rows(rng, n, storage) for n in (_N_QUERIES, _N_ROWS))
    rule = Rule.of(Metric(norm, tuple(0.5 + rng.random(_N_COLUMNS)) if has_budgets else None))
    keys = [(np.arange(n) % 8 == 7).astype(np.int64) for n in (_N_QUERIES, _N_ROWS)]
    block = Block(queries, rows, query_labels, row_labels, rule, Execution("cpu", 1), lambda _: None, *keys)
    distances = distances_between(block, *np.indices((_N_QUERIES, _N_ROWS)).reshape(2, -1))
    is_ignored = (query_labels[:, None] == row_labels) | (keys[0][:, None] != keys[1])
    distances = np.where(is_ignored, np.inf, distances.reshape(is_ignored.shape))
    rivals = np.where(row_labels == row_labels[distances.argmin(axis=1), None], np.inf, distances)
    # Some pair lies exactly on this radius, and so just beyond the one before it.
    radius = float(np.quantile(distances, 0.1, method="lower"))
    within, weights = distances <= radius, rng.integers(2**40, size=_N_ROWS)
    weights_inside = (distances < radius) * weights

    nearest = _LAUNCHES.nearest(block, sys.float_info.max, rival=True)
    counts = _LAUNCHES.count(block, math.nextafter(radius, 0), weights, _N_LABELS)
    pairs = _LAUNCHES.pairs(block, radius, within.size)
    comparisons: dict[str, tuple[Any, Any]] = {
        "nearest rows": (nearest.indices.T, [distances.argmin(axis=1), rivals.argmin(axis=1)]),
        "distances": (nearest.distances.T, [distances.min(axis=1), rivals.min(axis=1)]),
        "counts": (counts, weights_inside @ np.eye(_N_LABELS, dtype=np.int64)[row_labels]),
        "pairs": ([pairs.query_indices(), pairs.indices], np.nonzero(within)),
    }
    for name, (found, expected) in comparisons.items():
        if not np.array_equal(found, expected):
            raise GpuError(
                f"the GPU failed its self-check: its {name} in {norm} on {storage} differ from the CPU's"
            )


def _awkward_rows(rng: np.random.Generator, n_rows: int, storage: str) -> NDArray[Any]:
    """Every byte, repeated rows for ties, and among floats inexact sums and subnormal values."""
    rows = rng.integers(256, size=(n_rows, _N_COLUMNS)).astype(storage)
    if storage != "uint8":
        rows[:8] *= np.finfo(storage).smallest_subnormal
        rows[8:] /= 255
        rows[8:40] = np.linspace(0, 1, _N_COLUMNS) + rows[8:40] / 2**16  # Float32 squares cannot rank these.
    rows[-n_rows // 4 :] = rows[rng.integers(n_rows, size=-(-n_rows // 4))]
    return rows
