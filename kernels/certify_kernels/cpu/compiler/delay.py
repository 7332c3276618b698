"""When to stop using a slower substitute for some kernels, and compile them.

The seconds spent on the substitute are added up, from one run to the next, in a file beside the cache. The
kernels are compiled once that sum would pass the time that compiling takes. Whatever runs follow, that costs
at most twice as much as the better choice, as in the ski rental problem.
"""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from .jit import file_beside_cache


def compiles_at_once() -> bool:
    """Tell whether the user wants each kernel compiled as soon as it could serve, and in this process."""
    return os.environ.get("CERTIFY_COMPILE_AT_ONCE", "") not in ("", "0")


class Delay:
    """The time spent in place of one set of kernels. If threads or processes race, some is forgotten."""

    def __init__(self, path: Path | None, seconds_to_compile: float) -> None:
        self._path, self._allowed, self._spent = path, seconds_to_compile, 0.0
        with suppress(OSError, ValueError):
            self._spent = float(path.read_text()) if path else 0.0

    def allows(self, seconds: float) -> bool:
        return not compiles_at_once() and self._spent + seconds < self._allowed

    def add(self, seconds: float) -> None:
        if self._spent < math.inf:
            self._spent += seconds
            with suppress(OSError):
                if self._path:
                    self._path.write_text(str(self._spent))

    def end(self) -> None:
        self.add(math.inf)


@cache
def delay_of(name: str, seconds_to_compile: float) -> Delay:
    return Delay(file_beside_cache(f"delay-{name}"), seconds_to_compile)
