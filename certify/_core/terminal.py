"""Text for a terminal of 80 columns, in which no caller's text can steer it."""

import textwrap
from collections.abc import Sequence

WIDTH = 80


def wrapped(text: str, first: str = "", indent: int = 0) -> str:
    return textwrap.fill(
        printable(text), WIDTH, initial_indent=first, subsequent_indent=" " * indent, break_on_hyphens=False
    )


def wrapped_lines(text: str) -> str:
    """Wrap a result's text line by line, and indent the items of a list."""
    return "\n".join(wrapped(line, indent=2 * line.startswith("- ")) for line in text.split("\n"))


def printable(text: str) -> str:
    """Escape what is not printable, since a label could hold the codes that steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def table(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "".join(f"  {cell:>{width}}" for cell, width in zip(line, widths, strict=True)) for line in lines
    )
