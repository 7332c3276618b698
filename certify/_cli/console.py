"""What a command leaves behind: text on two streams, and an exit code."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from threading import Timer
from typing import TextIO

from certify._core.terminal import printable

_SECONDS_TO_TIDY = 0.5
_KILLED = 128
"""A shell adds the signal's number to this."""


class ExitCode(IntEnum):
    """0 is success, or "accept". typer too gives 2 for a wrong flag, and 130 for Ctrl-C."""

    REFUSED = 1
    ERROR = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


def stop_promptly_on_ctrl_c() -> None:
    """Exit soon after a signal, when scratch files are gone. Python would wait for a compiling thread."""

    def interrupt(number: int, _: object) -> None:
        deadline = Timer(_SECONDS_TO_TIDY, os._exit, [_KILLED + number])
        deadline.daemon = True
        deadline.start()
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(_KILLED + number)

    for number, default in ((signal.SIGINT, signal.default_int_handler), (signal.SIGTERM, signal.SIG_DFL)):
        if signal.getsignal(number) is default:
            signal.signal(number, interrupt)


def collect_less() -> None:
    """Make full garbage collections rare. They walk all modules, and take a sixth of a small audit's time."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)


def say(text: str) -> None:
    _write(text, sys.stdout)


@contextmanager
def printing_afterwards(text: str) -> Iterator[None]:
    """Print the text after the block has written its files, so that neither is lost to the other."""
    try:
        yield
    finally:
        say(text)


def complain(text: str) -> None:
    _write(text, sys.stderr)


def conclude(failures: list[str], doubts: list[str]) -> None:
    """End a gate. It passes only if there are neither."""
    for word, reasons, code in (
        ("failed", failures, ExitCode.REFUSED),
        ("inconclusive", doubts, ExitCode.INCONCLUSIVE),
    ):
        if reasons:
            complain("\n".join(printable(f"{word}: {reason}") for reason in reasons))
            sys.exit(code)


def _write(text: str, stream: TextIO | None) -> None:
    """Print, also if a reader such as `head` has left. That must not change a verdict's exit code."""
    if stream is None:
        return
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        # Or Python would fail again as it exits, on what is still buffered.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise OSError(error.errno, error.strerror, "standard output") from None
