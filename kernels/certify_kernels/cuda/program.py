"""The CUDA source, and the options that turn it into the kernels of one variant."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

from ..metric import NormName

STORAGE_TYPES = ("uint8", "float32", "float64")
LEAST_COMPUTE_CAPABILITY = 75
"""The first to multiply bytes on the tensor cores."""


@cache
def source() -> str:
    """One text, since CuPy's cache would miss a change to an included file."""
    names = ("metrics.cu", "tiles.cu", "scans.cu")
    return "".join(f'#line 1 "{name}"\n{(files(__package__) / name).read_text("ascii")}' for name in names)


class Variant(NamedTuple):
    """What one build of the kernels serves. Bytes have neither budgets nor the cosine."""

    storage: str
    norm: NormName
    has_budgets: bool = False

    def options(self) -> tuple[str, ...]:
        is_cosine = self.norm == "cosine"
        return (
            "--std=c++17",
            f"-DSTORAGE={self.storage.upper()}",
            f"-DNORM={'L2' if is_cosine else self.norm.upper()}",
            f"-DCOSINE={is_cosine:d}",
            f"-DBUDGETS={self.has_budgets:d}",
        )


_NORMS: tuple[NormName, ...] = ("l1", "l2", "linf")
VARIANTS = (
    *(Variant(storage, norm) for storage in STORAGE_TYPES for norm in _NORMS),
    *(Variant(storage, norm, True) for storage in STORAGE_TYPES[1:] for norm in _NORMS),
    Variant("float64", "cosine"),
)
