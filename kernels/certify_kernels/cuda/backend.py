"""Scanning on a GPU that is never trusted, and what happens when it fails."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from threading import RLock
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..blocks import Backend, Block, Scan
from ..results import Nearest, Pairs, TooManyPairsError
from .arrays import DeviceRows
from .confirming import confirm_by_rescan, confirm_counts, confirm_nearest, confirm_pairs, host_block
from .launches import Launches
from .program import STORAGE_TYPES, Variant
from .runtime import GpuError, load_cupy, usable_device, working_bytes
from .self_check import check_kernels
from .tables import MOST_COLUMNS, variant_of

Answer = TypeVar("Answer")


@dataclass
class Standing:
    """How the GPU has done in this process."""

    has_worked: bool = False
    has_failed: bool = False
    rescanned: set[tuple[int, Variant, type]] = field(default_factory=set)
    """The devices, kernels and kinds of answer that have equalled the CPU's on real data."""


standing = Standing()
_IN_USE = RLock()
"""A block is cut to fill the GPU's memory, so threads take turns."""


def place_on_gpu(scan: Scan) -> tuple[Backend, Scan] | None:
    """The back end, and the scan cut to fit the GPU's memory. None if "auto" has had to give up."""
    resident = [table.array for table in (scan.rows, scan.queries) if isinstance(table, DeviceRows)]
    named = scan.execution.device.partition(":")[2]
    try:
        device = usable_device(int(named) if named else resident[0].device.id if resident else None)
        memory_limit = min(scan.execution.memory_limit, working_bytes(device))
    except Exception as error:
        _give_up(error, scan.execution.device)
        return None
    # CuPy's conversions flush subnormals to zero, so tables of different types are converted on the host.
    if scan.queries.dtype == scan.rows.dtype and not (
        named and any(t.device.id != device.id for t in resident)
    ):
        queries, rows = (t.array if isinstance(t, DeviceRows) else t for t in (scan.queries, scan.rows))
        scan = replace(scan, queries=queries, rows=rows)
    return Gpu(device), replace(scan, execution=replace(scan.execution, memory_limit=memory_limit))


@dataclass(frozen=True)
class Gpu:
    device: Any

    def nearest(self, block: Block, within: float, *, rival: bool) -> Nearest:
        return self._answer(
            block,
            lambda backend, block: backend.nearest(block, within, rival=rival),
            lambda found: confirm_nearest(block, found, rival=rival),
        )

    def count(
        self, block: Block, radius: float, weights: NDArray[np.int64], n_columns: int
    ) -> NDArray[np.int64]:
        return self._answer(
            block,
            lambda backend, block: backend.count(block, radius, weights, n_columns),
            lambda counts: confirm_counts(block, radius, weights, counts),
        )

    def pairs(self, block: Block, radius: float, max_pairs: int) -> Pairs:
        return self._answer(
            block,
            lambda backend, block: backend.pairs(block, radius, max_pairs),
            lambda pairs: confirm_pairs(block, radius, pairs),
        )

    def _answer(
        self, block: Block, scan: Callable[[Backend, Block], Answer], confirm: Callable[[Answer], None]
    ) -> Answer:
        has_kernels = block.rows.dtype.name in STORAGE_TYPES and block.rows.shape[1] <= MOST_COLUMNS
        if has_kernels and (block.execution.device != "auto" or not standing.has_failed):
            try:
                with _IN_USE, self.device:
                    try:
                        _check_once(self.device.id, variant_of(block))
                        answer = scan(Launches(), block)
                        confirm(answer)
                        kind = (self.device.id, variant_of(block), type(answer))
                        if block.execution.device == "auto" and kind not in standing.rescanned:
                            confirm_by_rescan(block, answer, lambda sample: scan(_cpu(), sample))
                            standing.rescanned.add(kind)
                    finally:  # CuPy would keep the memory from other libraries.
                        load_cupy().get_default_memory_pool().free_all_blocks()
                standing.has_worked = True
                return answer
            except TooManyPairsError:
                raise
            except Exception as error:  # CuPy's errors have no narrower base in common.
                _give_up(error, block.execution.device)
        return scan(_cpu(), host_block(block))


def _cpu() -> Backend:
    from .. import cpu  # Numba takes a while to import.

    return cpu


@cache
def _check_once(device_number: int, variant: Variant) -> None:
    check_kernels(variant)


def _give_up(error: Exception, device: str) -> None:
    reason = (
        str(error) if isinstance(error, GpuError) else f"the GPU failed ({type(error).__name__}: {error})"
    )
    if device != "auto":
        raise GpuError(f'device="{device}": {reason}. device="cpu" needs no GPU.') from error
    # Memory may come free again. After most other errors CUDA refuses all further work from the process.
    standing.has_failed |= not isinstance(error, MemoryError)
    warnings.warn(
        f'Using the CPU instead of the GPU: {reason}. Pass device="cpu" to silence this.', RuntimeWarning, 2
    )
