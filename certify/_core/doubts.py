"""Warnings about the data, which point at the caller's own line."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


class DataWarning(UserWarning):
    """The data may not mean what was intended. A report's `warnings` has the same text."""


def warn(text: str, category: type[Warning] = DataWarning) -> None:
    if (heard := _heard.get()) is not None:
        if text in heard:
            return
        heard.append(text)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("certify."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, stacklevel=level)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """The texts that `warn` raises within the block, each once."""
    texts: list[str] = []
    token = _heard.set(texts)
    try:
        yield texts
    finally:
        _heard.reset(token)
