"""How to read a file."""

import string
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from certify._core.arguments import as_count
from certify._core.wording import loosely

LabelCase = Literal["merge", "keep"]


@dataclass(frozen=True)
class Options:
    """The keywords of `read_data` that name no file."""

    label: str | tuple[str, ...] | None = None
    id: str | None = None
    ignore: tuple[str, ...] = ()
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    skip_lines: int = 0
    no_header: bool = False
    label_case: LabelCase | None = None
    group: str | None = None
    names: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    keep_index: bool = False
    quote: str | None = None
    images: str | None = None
    as_written: bool = False
    annotator: str | None = None

    def __post_init__(self) -> None:
        names = self.names.split(",") if isinstance(self.names, str) else self.names
        object.__setattr__(self, "names", tuple(name.strip() for name in _several(names)))
        for field in ("ignore", "categories"):
            object.__setattr__(self, field, _several(getattr(self, field)))
        labels = (
            tuple(self.label)
            if isinstance(self.label, Iterable) and not isinstance(self.label, str)
            else (self.label,)
        )
        object.__setattr__(self, "label", labels[0] if len(labels) == 1 else labels or None)
        texts = (
            *labels,
            self.id,
            self.group,
            self.annotator,
            self.images,
            self.encoding,
            self.delimiter,
            self.quote,
        )
        if wrong := [text for text in texts if not isinstance(text, str | None)]:
            raise TypeError(
                f"names of columns, the encoding, the delimiter and the quote must be text, not {wrong[0]!r}"
            )
        as_count(self.skip_lines, "skip_lines", least=0)
        if self.quote not in (None, "none", *(set(string.punctuation) - {",", ";", self.delimiter})):
            raise ValueError(f'quote must be "none" or one mark around cells, not {self.quote!r}')
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n\0'):
            raise ValueError(f"delimiter must be one character between cells, not {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}')
        if self.label_case not in (None, "merge", "keep"):
            raise ValueError(f'label_case must be "merge" or "keep", not {self.label_case!r}')

    @property
    def has_header(self) -> bool:
        return not (self.no_header or self.names)

    def labels_among(self, names: Iterable[str]) -> tuple[str, ...]:
        """List the names that `label` gives. Commas divide one, unless a column is called so."""
        known, found = {loosely(name) for name in names}, list[str]()
        for label in _several(self.label):
            parts = [part.strip() for part in label.split(",")]
            is_list = loosely(label) not in known and any(loosely(part) in known for part in parts if part)
            found += parts if is_list else [label]
        return tuple(found)


def _several(columns: Any) -> tuple[str, ...]:
    is_one = isinstance(columns, str) or not isinstance(columns, Iterable)
    return () if columns is None else (str(columns),) if is_one else tuple(map(str, columns))
