"""How to read a file, and how a message names the option that would help."""

from dataclasses import dataclass
from typing import Literal

from certify._core.arguments import as_count
from certify._core.options import option as option

LabelCase = Literal["merge", "keep"]


@dataclass(frozen=True)
class Options:
    label: str | None = None
    id: str | None = None
    ignore: tuple[str, ...] = ()
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    skip_lines: int = 0
    no_header: bool = False
    label_case: LabelCase | None = None

    def __post_init__(self) -> None:
        texts = self.label, self.id, self.encoding, self.delimiter, *self.ignore
        if wrong := [text for text in texts if not isinstance(text, str | None)]:
            raise TypeError(
                f"names of columns, the encoding and the delimiter must be text, not {wrong[0]!r}"
            )
        as_count(self.skip_lines, "skip_lines", least=0)
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ValueError(f"delimiter must be one character between cells, not {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}')
        if self.label_case not in (None, "merge", "keep"):
            raise ValueError(f'label_case must be "merge" or "keep", not {self.label_case!r}')
