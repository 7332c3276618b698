"""NVRTC, the compiler that CuPy calls, builds every kernel. It needs no GPU."""

import re

import pytest

from bench.kernels.gpu_build import ARCHITECTURES, build
from certify_kernels.cuda.program import VARIANTS
from tests.kernels.cuda.cases import skip_outside_ci

KERNELS = {"pack", "nearest_in_chunks", "merge_chunks", "count_in_chunks", "list_in_chunks"}


@pytest.fixture(autouse=True)
def _nvrtc():
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        skip_outside_ci("NVRTC is missing: pip install cuda-bindings nvidia-cuda-nvrtc")


# Only the kernels for bytes have code of their own for an architecture.
@pytest.mark.parametrize(
    ("variant", "architecture"),
    [
        (v, a)
        for place, v in enumerate(VARIANTS)
        for a in (ARCHITECTURES if v.storage == "uint8" else [ARCHITECTURES[place % 2]])
    ],
    ids=str,
)
def test_every_kernel_builds_and_nothing_spills(variant, architecture):
    built = build(variant, architecture)
    assert {name: usage.local_bytes for name, usage in built.kernels.items()} == dict.fromkeys(KERNELS, 0)
    assert min(usage.resident_blocks(architecture) for usage in built.kernels.values()) >= 3
    assert "warning" not in built.log
    # What the emulator cannot see: a fused step in the float64 rule, or a race between thread blocks.
    assert not re.search(r"fma\.\w+\.f64", built.ptx)
    assert re.search(r"atom[.\w]*\.min\.s32", built.ptx)
    assert re.search(r"(atom|red)[.\w]*\.add\.u64", built.ptx)
    assert ("mma.sync" in built.ptx) == (variant[:2] == ("uint8", "l2"))
    assert ("div.rn.f64" in built.ptx) == variant.has_budgets
