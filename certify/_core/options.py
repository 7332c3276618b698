"""How a message names the option that would help: as a keyword, or as a flag of the command."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_on_command_line = ContextVar("on_command_line", default=False)


@contextmanager
def naming_flags() -> Iterator[None]:
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def option(name: str, value: object = True, *, flag: str | None = None) -> str:
    """Write the option as the caller would type it: `--skip-lines 2`, or `skip_lines=2`."""
    if not _on_command_line.get():
        return f"{name}={value!r}"
    flag = f"--{flag or name.replace('_', '-')}"
    value = ",".join(value) if isinstance(value, list) else value
    return flag if value is True else f"{flag} {shlex.quote(str(value))}"
