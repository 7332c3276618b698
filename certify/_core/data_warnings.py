"""Warnings about the data, which point at the caller's own line."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)
_deferred: ContextVar[list[Callable[[], object]] | None] = ContextVar("deferred", default=None)


class DataWarning(UserWarning):
    """The data may not mean what was intended. A report's `warnings` has the same text."""


def warn(text: str, category: type[Warning] = DataWarning) -> None:
    if (deferred := _deferred.get()) is not None:
        deferred.append(partial(warn, text, category))
        return
    if not note(text):
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("certify."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, stacklevel=level)


def note(text: str) -> bool:
    """Keep a text for `collected_warnings`, and tell whether it is new."""
    if (deferred := _deferred.get()) is not None:
        deferred.append(partial(note, text))
        return True
    texts = _collected.get()
    if texts is None:
        return True
    if text in texts:
        return False
    texts.append(text)
    return True


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Collect the texts that `warn` raises within the block, each once."""
    texts: list[str] = []
    token = _collected.set(texts)
    try:
        yield texts
    finally:
        _collected.reset(token)


@contextmanager
def deferred_warnings() -> Iterator[list[Callable[[], object]]]:
    """Hold back the block's warnings and notes, as calls that issue them."""
    calls: list[Callable[[], object]] = []
    token = _deferred.set(calls)
    try:
        yield calls
    finally:
        _deferred.reset(token)
