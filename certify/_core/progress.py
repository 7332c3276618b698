"""One line of progress on standard error, which terminals and notebooks both redraw."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from certify_kernels.execution import Advance, Progress, silent

_QUIET_SECONDS = 0.5


def progress_display(progress: bool | None) -> Progress:
    """Choose between a bar and silence. By default, a terminal or a notebook gets the bar."""
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return _bar if progress else silent


@contextmanager
def _bar(title: str) -> Iterator[Advance]:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # The monitor is a thread that outlives the bar, and makes a later fork unsafe.

    layout = "{desc} |{bar:24}| {percentage:3.0f}%, {remaining} left"
    with Bar(total=1.0, miniters=0, desc=title, bar_format=layout, delay=_QUIET_SECONDS, leave=False) as bar:

        def advance(fraction: float) -> None:
            bar.update(min(fraction, 1 - bar.n))

        yield advance
