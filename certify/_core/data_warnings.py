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
    if not note(text):
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("certify."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, stacklevel=level)


def note(text: str) -> bool:
    """Keeps a text for `collected_warnings`, and says whether it is new."""
    heard = _heard.get()
    if is_new := heard is None or text not in heard:
        (heard if heard is not None else []).append(text)
    return is_new


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """The texts that `warn` raises within the block, each once."""
    texts: list[str] = []
    token = _heard.set(texts)
    try:
        yield texts
    finally:
        _heard.reset(token)
