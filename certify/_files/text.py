"""A text file, and where its lines start."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from certify._core.arrays import Indices
from certify._core.options import option

from .formats import check_not_binary
from .limits import file_bytes
from .options import Options

_BLOCK = 2**18


@dataclass(frozen=True, eq=False)
class TextFile:
    source: str
    content: bytes
    """The text in UTF-8, with no byte-order mark."""

    @classmethod
    def read(cls, path: Path, options: Options) -> "TextFile":
        content = file_bytes(path)
        check_not_binary(path, content)
        try:
            if options.encoding != "utf-8" or not content.isascii():
                content = content.decode(options.encoding).removeprefix("\ufeff").encode()
            if (at := content.find(0)) >= 0:
                raise UnicodeDecodeError(options.encoding, content, at, at + 1, "a zero byte")
        except LookupError:
            raise ValueError(f"encoding must name a text encoding, not {options.encoding!r}") from None
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            usual = " or ".join(option("encoding", name) for name in ("cp1252", "utf-16", "utf-16-le"))
            raise ValueError(
                f"{path}, line {line}: this is not {options.encoding} text ({error.reason}); correct it, "
                f"save it as UTF-8, or name its encoding, such as {usual}"
            ) from None
        return cls(str(path), content)

    @cached_property
    def starts(self) -> Indices:
        """Where each line starts, and then where the last one ends."""
        codes, starts = np.frombuffer(self.content, np.uint8), [np.zeros(1, int)]
        for at in range(0, len(codes), _BLOCK):
            found = at + np.flatnonzero(codes[:-1][at : at + _BLOCK] <= ord("\r"))
            is_lone = (codes[found] == ord("\r")) & (codes[found + 1] != ord("\n"))
            starts.append(1 + found[is_lone | (codes[found] == ord("\n"))])
        return np.concatenate([*starts, [len(codes)]])

    def verbatim(self, first_line: int, last_line: int) -> str:
        return self.content[self.starts[first_line - 1] : self.starts[last_line]].decode()

    def lines(self, skipped: int = 0, comment: str | None = None) -> dict[int, str]:
        """Return the stripped lines that are neither blank nor a comment, by their numbers from 1."""
        lines = enumerate((line.decode().strip() for line in self.content.splitlines()), 1)
        return {number: line for number, line in lines if number > skipped and line[:1] not in ("", comment)}
