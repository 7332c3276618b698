"""Splitting a text file into records, each with its place in the file."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from .options import Options, option

# Commas come last, since they also stand inside the numbers of the other two kinds of file.
_DELIMITERS = ("\t", ";", ",")
_RECORDS_SAMPLED = 30
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Record(NamedTuple):
    cells: list[str]
    line: int
    last_line: int


@dataclass(frozen=True, eq=False)
class TextFile:
    source: str
    lines: list[str]
    skip_lines: int

    @classmethod
    def read(cls, path: Path, options: Options) -> "TextFile":
        advice = f"save it as UTF-8, or name its encoding, such as {option('encoding', 'cp1252')}"
        advice += f" or {option('encoding', 'utf-16')}"
        try:
            text = file_bytes(path).decode(options.encoding).removeprefix("\ufeff")
        except LookupError:
            raise ValueError(f"encoding must name a text encoding, not {options.encoding!r}") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(f"{path}, line {line}: this is not {options.encoding} text; {advice}") from None
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise ValueError(f"{path}, line {line}: a zero byte is not {options.encoding} text; {advice}")
        return cls(str(path), _LINE.findall(text), options.skip_lines)

    def records(self, delimiter: str) -> Iterator[Record]:
        """Every record with something in it."""
        # Only a quote that is never closed takes in the added blank line.
        lines = chain(islice(self.lines, self.skip_lines, None), ["\n"])
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        first = self.skip_lines + 1
        try:
            for cells in reader:
                last = self.skip_lines + reader.line_num
                if any(map(str.strip, cells)):
                    if last > len(self.lines):
                        raise csv.Error("the file ends inside a cell")
                    yield Record(cells, first, last)
                first = last + 1
        except csv.Error as error:
            raise ValueError(f"{self.source}, line {first}: {error}; is a quote left open?") from None

    def sample(self, delimiter: str) -> list[Record]:
        return list(islice(self.records(delimiter), _RECORDS_SAMPLED))

    def delimiter(self) -> str:
        """The first delimiter that splits most of the first records, leaving a title line aside."""
        for delimiter in _DELIMITERS:
            head = islice(self.lines, self.skip_lines, self.skip_lines + _RECORDS_SAMPLED)
            if any(delimiter in line for line in head):
                sample = self.sample(delimiter)
                if 2 * sum(len(record.cells) > 1 for record in sample) > len(sample):
                    return delimiter
        return ","

    def verbatim(self, record: Record) -> str:
        return "".join(self.lines[record.line - 1 : record.last_line])


def usual_count(counts: list[int]) -> int:
    return Counter(counts).most_common(1)[0][0]


def file_bytes(path: Path) -> bytes:
    content = path.read_bytes()
    try:
        return gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file ({error})") from None
