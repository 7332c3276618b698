"""Finding CuPy and a GPU that can run the kernels."""

from typing import Any

from .program import LEAST_COMPUTE_CAPABILITY

_BYTES_FOR_PARTIAL_RESULTS = 2**26
_LEAST_WORKING_BYTES = 2**20


class GpuError(RuntimeError):
    """The GPU is missing, has failed, or gave an answer that the CPU does not confirm."""


def load_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise GpuError(
            "CuPy is needed to use a GPU, and cannot be imported. Install it with "
            '`pip install "cupy-cuda13x[ctk]"`, or `pip install "cupy-cuda12x[ctk]"` if nvidia-smi shows '
            f"CUDA 12 ({error})"
        ) from error
    return cupy


def usable_device(number: int | None) -> Any:
    """CuPy's device of that number, or its current one."""
    cupy = load_cupy()
    try:
        device = cupy.cuda.Device(number)
        capability = int(device.compute_capability)
    except RuntimeError as error:
        raise GpuError(
            f"CuPy is installed but finds no GPU{f' number {number}' if number else ''}. Install an NVIDIA "
            "driver for the CUDA version that CuPy was built for, and check that nvidia-smi lists the GPU "
            f"and CUDA_VISIBLE_DEVICES allows it ({error})"
        ) from error
    if capability < LEAST_COMPUTE_CAPABILITY:
        raise GpuError(
            f"the GPU has compute capability {capability / 10}, and {LEAST_COMPUTE_CAPABILITY / 10} is needed"
        )
    return device


def working_bytes(device: Any) -> int:
    """What one block may take: half of what is free, which leaves room for results and for other programs."""
    with device:
        pool = load_cupy().get_default_memory_pool()
        free = device.mem_info[0] + pool.free_bytes()
        if pool.get_limit():
            free = min(free, pool.get_limit() - pool.used_bytes())
    return max(_LEAST_WORKING_BYTES, int(free - _BYTES_FOR_PARTIAL_RESULTS) // 2)
