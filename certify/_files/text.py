"""A text file as lines."""

import gzip
import io
import zlib
from dataclasses import dataclass
from pathlib import Path

from certify._core.options import option

from .options import Options

Span = tuple[int, int]
"""The first and the last line of a row, counted from 1."""

_BINARY_STARTS = {
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"%PDF": "a PDF document",
    b"\x1f\x8b": "compressed, so its name must end in .gz",
    b"PK\x03\x04": "a zip archive, as .xlsx and .npz files are",
    b"PAR1\x15": "a .parquet file",
    b"\x93NUMPY": "a .npy file",
}


@dataclass(frozen=True, eq=False)
class TextFile:
    source: str
    mark: str
    """The byte-order mark, if the text starts with one."""
    lines: list[str]
    """Each with its own ending."""

    @classmethod
    def read(cls, path: Path, options: Options) -> "TextFile":
        content = file_bytes(path)
        for start, kind in _BINARY_STARTS.items():
            if content.startswith(start):
                raise ValueError(f"{path} is not a table in text: it is {kind}")
        try:
            text = content.decode(options.encoding)
        except LookupError:
            raise ValueError(f"encoding must name a text encoding, not {options.encoding!r}") from None
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise ValueError(
                f"{path}, line {line}: this is not {options.encoding} text; save it as UTF-8, or name its "
                f"encoding, such as {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}"
            ) from None
        if (at := text.find("\0")) >= 0:
            line = text.count("\n", 0, at) + 1
            raise ValueError(
                f"{path}, line {line}: zero bytes are not {options.encoding} text; name the file's encoding, "
                f"such as {option('encoding', 'utf-16-le')}"
            )
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        return cls(str(path), mark, io.StringIO(text.removeprefix(mark), newline="").readlines())

    def verbatim(self, span: Span) -> str:
        return "".join(self.lines[span[0] - 1 : span[1]])

    def filled_lines(self, skipped: int, comment: str | None = None) -> list[Span]:
        """Those that are neither blank nor a comment."""
        starts = enumerate((line.lstrip()[:1] for line in self.lines[skipped:]), skipped + 1)
        return [(number, number) for number, start in starts if start not in ("", comment)]


def file_bytes(path: Path) -> bytes:
    content = path.read_bytes()
    try:
        return gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file ({error})") from None
