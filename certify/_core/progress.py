"""One line of progress on standard error, which terminals and notebooks both redraw."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from certify_kernels.execution import Advance, Progress, silent

_QUIET_SECONDS = 0.5
_BAR_WIDTH = 24


def progress_display(progress: bool | None) -> Progress:
    """Use as `with progress_display(progress)("Title") as advance: advance(further_fraction_done)`."""
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return _bar if progress else silent


@contextmanager
def _bar(title: str) -> Iterator[Advance]:
    started = last_drawn = time.monotonic()
    done, width = 0.0, 0

    def advance(fraction: float) -> None:
        nonlocal done, last_drawn, width
        done = min(1.0, done + fraction)
        now = time.monotonic()
        if done > 0 and now - last_drawn >= _QUIET_SECONDS:
            seconds_left = (now - started) * (1 - done) / done
            filled = "#" * int(done * _BAR_WIDTH)
            line = f"{title} [{filled:{_BAR_WIDTH}}] {done:4.0%}, {seconds_left:.0f} s left"
            last_drawn, width = now, max(width, len(line))
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)
