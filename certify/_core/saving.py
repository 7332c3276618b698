"""Writing a file whole or not at all."""

import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path, with the same suffix, that takes the place of `path` only if the block succeeds."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        with _removed_on_sigterm(scratch):
            yield scratch
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(scratch)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def _removed_on_sigterm(scratch: Path) -> Iterator[None]:
    """By default that signal ends Python at once. A program's own handler is left in charge."""
    previous = signal.getsignal(signal.SIGTERM)
    is_ours = previous is signal.SIG_DFL or getattr(previous, "__module__", None) == __name__
    if not is_ours or threading.current_thread() is not threading.main_thread():
        yield
        return

    def remove_and_end(*_: object) -> None:
        scratch.unlink(missing_ok=True)
        signal.signal(signal.SIGTERM, previous)
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, remove_and_end)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
