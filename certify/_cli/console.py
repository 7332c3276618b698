"""What a command leaves behind: text on two streams, and an exit code."""

import os
import sys
from enum import IntEnum
from typing import TextIO


class ExitCode(IntEnum):
    """0 is success, or "accept". typer too gives 2 for a wrong flag, and 130 for Ctrl-C."""

    REFUSED = 1
    ERROR = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


def say(text: str) -> None:
    _write(text, sys.stdout)


def complain(text: str) -> None:
    _write(text, sys.stderr)


def _write(text: str, stream: TextIO | None) -> None:
    """A reader that has left, such as `head`, must not change the exit code, which may be a verdict."""
    if stream is None:
        return
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        # Or Python would fail again as it exits, on what is still buffered.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise OSError(error.errno, error.strerror, "standard output") from None
