"""Build every CUDA kernel with NVRTC, which needs no GPU, and print what ptxas reports.

Run as `python -m bench.kernels.gpu_build`.
"""

import re
from dataclasses import dataclass
from itertools import product
from typing import Any

from bench.measuring import print_table
from certify_kernels.cuda import program
from certify_kernels.cuda.tables import THREADS

ARCHITECTURES = (80, 90)

_REGISTERS_PER_MULTIPROCESSOR = 65536
_SHARED_BYTES_PER_MULTIPROCESSOR = {80: 164 * 1024, 90: 228 * 1024}
_SHARED_BYTES_RESERVED_PER_BLOCK = 1024
_REPORT = re.compile(
    r"Function properties for (\w+)\s.*?(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill"
    r" loads\s.*?Used (\d+) registers(?:[^\n]*?(\d+) bytes smem)?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Usage:
    registers: int
    shared_bytes: int
    local_bytes: int
    """The stack frame and the spills."""

    def resident_blocks(self, architecture: int) -> int:
        granted = -(-self.registers // 8) * 8
        shared = self.shared_bytes + _SHARED_BYTES_RESERVED_PER_BLOCK
        by_registers = _REGISTERS_PER_MULTIPROCESSOR // (granted * THREADS)
        return min(by_registers, _SHARED_BYTES_PER_MULTIPROCESSOR[architecture] // shared)


@dataclass(frozen=True)
class Build:
    kernels: dict[str, Usage]
    log: str
    ptx: str
    cubin: bytes


def build(variant: program.Variant, architecture: int) -> Build:
    from cuda.bindings import nvrtc

    def fetched(size_of: Any, fetch: Any) -> bytes:
        buffer = b" " * size_of(unit)[1]
        fetch(unit, buffer)
        return buffer

    # CuPy adds the first two. A build that comes from NVRTC's cache would have no report.
    added = (f"-arch=sm_{architecture}", "-ftz=true", "--ptxas-options=-v", "--no-cache")
    options = [option.encode() for option in (*variant.options(), *added)]
    _, unit = nvrtc.nvrtcCreateProgram(program.source().encode(), b"certify.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(unit, len(options), options)
        log = fetched(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode()
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(log)
        kernels = {
            name: Usage(int(registers), int(shared or 0), int(stack) + int(stores) + int(loads))
            for name, stack, stores, loads, registers, shared in _REPORT.findall(log)
        }
        ptx = fetched(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).decode()
        return Build(kernels, log, ptx, fetched(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN))
    finally:
        nvrtc.nvrtcDestroyProgram(unit)


def _summary(variant: program.Variant, architecture: int) -> list[object]:
    usages = build(variant, architecture).kernels.values()
    return [
        variant.storage,
        variant.norm + " with budgets" * variant.has_budgets,
        f"sm_{architecture}",
        max(usage.registers for usage in usages),
        max(usage.shared_bytes for usage in usages),
        sum(usage.local_bytes for usage in usages),
        min(usage.resident_blocks(architecture) for usage in usages),
    ]


if __name__ == "__main__":
    print_table(
        ["Storage", "Norm", "Target", "Registers", "Shared bytes", "Spilled bytes", "Blocks per SM"],
        (_summary(*case) for case in product(program.VARIANTS, ARCHITECTURES)),
    )
