"""The CUDA source, and the options that turn it into the kernels of one storage type and one norm."""

from functools import cache
from importlib.resources import files

from ..rule import VectorNorm

STORAGE_TYPES = ("uint8", "float32", "float64")
LEAST_COMPUTE_CAPABILITY = 75
"""The first to multiply bytes on the tensor cores."""


@cache
def source() -> str:
    """One text, since CuPy's cache would miss a change to an included file."""
    names = ("metrics.cu", "tiles.cu", "scans.cu")
    return "".join(f'#line 1 "{name}"\n{(files(__package__) / name).read_text("ascii")}' for name in names)


def options(storage: str, norm: VectorNorm) -> tuple[str, ...]:
    return "--std=c++17", f"-DSTORAGE={storage.upper()}", f"-DNORM={norm.upper()}"
