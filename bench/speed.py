"""The main tables of docs/performance.md: python -m bench.speed"""

import os
import platform
import subprocess
import sys
from pathlib import Path

# Our portable code and the peers, all held to the 128-bit vectors of SSE4.2, which are as wide as ARM's.
# numkong, simsimd and usearch have no such setting, and PyTorch's BLAS may ignore its own on AMD processors.
PORTABLE = {
    "NUMBA_CPU_NAME": "nehalem",
    "NUMBA_CPU_FEATURES": "+sse2,+ssse3,+sse4.1,+sse4.2,+popcnt",
    "OPENBLAS_CORETYPE": "Nehalem",
    "FAISS_OPT_LEVEL": "generic",
    "FAISS_SIMD_LEVEL": "NONE",
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_ENABLE_INSTRUCTIONS": "SSE4_2",
}
_SCANS = "kernels.scans --threads 1 --seconds 2"
_ON_TWO_THREADS = (
    "kernels.scans --threads 2 --seconds 2 --norm l2 --data minilm mpnet gaussian_384 skin adult"
)
TWO_THREADS = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}


def best_for_peers() -> dict[str, str]:
    """faiss's OpenBLAS does not know recent processors, and is up to four times as fast when it is told."""
    cpu_info = Path("/proc/cpuinfo")
    return (
        {"OPENBLAS_CORETYPE": "SkylakeX"} if cpu_info.exists() and "avx512vl" in cpu_info.read_text() else {}
    )


def run(command: str, **settings: str) -> None:
    print(f"\npython -m bench.{command}\n", flush=True)
    environment = (
        best_for_peers() | dict(os.environ) | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | settings
    )
    subprocess.run([sys.executable, "-m", *f"bench.{command}".split()], env=environment, check=True)


if __name__ == "__main__":
    for command in (
        _SCANS,
        "kernels.limits",
        "scale.whole_calls",
        "scale.growth",
        "scale.fixed_radius table",
        "kernels.startup",
        "models.hard_forests",
        "models.network_competition",
    ):
        run(command)
    run(f"{_ON_TWO_THREADS} --shape million", **TWO_THREADS)
    if platform.machine() == "x86_64":
        print("\nThe portable code:")
        run(f"{_SCANS} --scan nearest --norm l2 --data minilm gaussian_384 heavy_tails_10", **PORTABLE)
