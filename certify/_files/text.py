"""A text file as records, each with its place in the file."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from .options import Options, option

# Commas come last, since they also stand inside the names and numbers of the other two kinds of file.
_DELIMITERS = "\t;,"
_LETTERS_SNIFFED = 4096
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Record(NamedTuple):
    cells: list[str]
    line: int
    last_line: int


@dataclass(frozen=True, eq=False)
class TextFile:
    source: str
    mark: str
    """The byte-order mark, if the text starts with one."""
    lines: list[str]
    options: Options

    @classmethod
    def read(cls, path: Path, options: Options) -> "TextFile":
        try:
            text = file_bytes(path).decode(options.encoding)
        except LookupError:
            raise ValueError(f"encoding must name a text encoding, not {options.encoding!r}") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(
                f"{path}, line {line}: this is not {options.encoding} text; save it as UTF-8, or name its "
                f"encoding, such as {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}"
            ) from None
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        return cls(str(path), mark, _LINE.findall(text, len(mark)), options)

    def records(self) -> Iterator[Record]:
        """Every record with something in it."""
        skipped = self.options.skip_lines
        # Were it not strict, two stray quotes would take the rows between them for one cell.
        reader = csv.reader(
            islice(self.lines, skipped, None), delimiter=self.delimiter(), skipinitialspace=True, strict=True
        )
        first = skipped + 1
        try:
            for cells in reader:
                last = skipped + reader.line_num
                if any(map(str.strip, cells)):
                    yield Record(cells, first, last)
                first = last + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.source}, line {first}: a quote is left open, or has text after it ({error})"
            ) from None

    def delimiter(self) -> str:
        """The given one, or that of the first line with something in it."""
        if self.options.delimiter is not None:
            return self.options.delimiter
        numbered = islice(enumerate(self.lines, 1), self.options.skip_lines, None)
        number, line = next(((number, line) for number, line in numbered if line.strip()), (0, ","))
        sniffer = csv.Sniffer()
        sniffer.preferred = list(_DELIMITERS)
        try:
            return sniffer.sniff(line.rstrip("\r\n")[:_LETTERS_SNIFFED], _DELIMITERS).delimiter
        except csv.Error:
            raise ValueError(
                f"{self.source}, line {number}: no comma, semicolon or tab divides this line; "
                f"{past_title(number)}, or name what divides the cells, such as {option('delimiter', '|')}"
            ) from None

    def verbatim(self, record: Record) -> str:
        return "".join(self.lines[record.line - 1 : record.last_line])


def past_title(line: int) -> str:
    return f"if the table starts lower down, pass over the lines above it, as in {option('skip_lines', line)}"


def file_bytes(path: Path) -> bytes:
    content = path.read_bytes()
    try:
        return gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file ({error})") from None
