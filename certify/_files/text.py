"""A text file, and where its lines start."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.options import option

from .formats import check_not_binary
from .limits import file_bytes
from .options import Options

Span = tuple[int, int]
"""The first and the last line of a row, counted from 1."""

_BLOCK = 2**18


@dataclass(frozen=True, eq=False)
class TextFile:
    source: str
    content: bytes
    """In UTF-8, with no byte-order mark."""

    @classmethod
    def read(cls, path: Path, options: Options) -> "TextFile":
        content = file_bytes(path)
        check_not_binary(path, content)
        try:
            if options.encoding != "utf-8" or not content.isascii():
                content = content.decode(options.encoding).removeprefix("\ufeff").encode()
        except LookupError:
            raise ValueError(f"encoding must name a text encoding, not {options.encoding!r}") from None
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise ValueError(
                f"{path}, line {line}: this is not {options.encoding} text; save it as UTF-8, or name its "
                f"encoding, such as {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}"
            ) from None
        if (at := content.find(0)) >= 0:
            line = content.count(b"\n", 0, at) + 1
            raise ValueError(
                f"{path}, line {line}: zero bytes are not {options.encoding} text; remove them, or name the "
                f"file's encoding, such as {option('encoding', 'utf-16-le')}"
            )
        return cls(str(path), content)

    @cached_property
    def starts(self) -> NDArray[Any]:
        """Where each line starts, and then where the last one ends."""
        codes, ends = np.frombuffer(self.content, np.uint8), [np.zeros(1, int)]
        for at in range(0, len(codes), _BLOCK):
            found = at + np.flatnonzero(codes[at : at + _BLOCK] <= ord("\r"))
            is_lone = (codes[found] == ord("\r")) & (codes.take(found + 1, mode="clip") != ord("\n"))
            ends.append(1 + found[is_lone | (codes[found] == ord("\n"))])
        return np.concatenate(ends if self.content[-1:] in b"\r\n" else [*ends, np.array([len(codes)])])

    def verbatim(self, span: Span) -> str:
        return self.content[self.starts[span[0] - 1] : self.starts[span[1]]].decode()

    def lines(self, skipped: int = 0, comment: str | None = None) -> dict[int, str]:
        """By number, and less the space around them, those that are neither blank nor a comment."""
        lines = enumerate((line.decode().strip() for line in self.content.splitlines()), 1)
        return {number: line for number, line in lines if number > skipped and line[:1] not in ("", comment)}
