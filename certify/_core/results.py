"""The one shape of every result."""

import html
import json
import math
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from .assumptions import as_stored
from .saving import Output, PathLike, write_text
from .wording import with_assumptions

_UNSTORED = object()


class Result:
    """A frozen dataclass (with `repr=False`) that has `evidence` and `assumptions`, and defines `_lines`."""

    _shown: ClassVar[tuple[str, ...]] = ()
    """The attributes that `repr` lists."""

    def _lines(self) -> list[str]:
        """The finding in one sentence, then any details. Empty lines are left out."""
        raise NotImplementedError

    @property
    def sentence(self) -> str:
        """The finding, without its details and assumptions."""
        return self._lines()[0]

    def to_json(self) -> str:
        """The sentence and the public fields. Assumptions are codes, and an infinite value is null."""
        record = {"format": "certify-result", "version": 2, "kind": type(self).__name__} | plain(self)
        return json.dumps(record, allow_nan=False)

    def save(self, path: PathLike) -> None:
        """Write `to_json`. It is a record, and no certificate: `verify` cannot check it."""
        write_text(path, self.to_json() + "\n", Output.RESULT)

    def __str__(self) -> str:
        return with_assumptions(self._lines(), getattr(self, "assumptions", ()))

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in self._shown)
        return f"{type(self).__name__}({', '.join(shown)})"

    def _repr_html_(self) -> str:
        first, *details = (html.escape(line) for line in self._lines() if line)
        assumed = "".join(f"<li>{html.escape(line)}</li>" for line in getattr(self, "assumptions", ()))
        return (
            f'<div style="max-width:48em;white-space:pre-wrap"><p><b>{first}</b></p>'
            + "".join(f"<p>{line}</p>" for line in details)
            + (f"<details><summary>Assumptions</summary><ul>{assumed}</ul></details>" if assumed else "")
            + "</div>"
        )


def plain(value: Any, *, fields_only: bool = False) -> Any:
    """Convert a value to what JSON holds. Attributes that are no plain data, such as a model, are left out.

    A dataclass gives its public fields and, unless `fields_only`, its sentence and public properties too.
    """
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, (int, str)):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "biu" else plain(value.tolist())
    if hasattr(value, "_record"):
        return value._record()
    kind: Any = type(value)
    if is_dataclass(value):
        record = {}
        for name in _public_names(kind, fields_only):
            if name == "assumptions":
                record[name] = [as_stored(sentence) for sentence in getattr(value, name)]
            elif (entry := plain(getattr(value, name), fields_only=fields_only)) is not _UNSTORED:
                record[name] = entry
        return record
    if isinstance(value, list | tuple):
        entries = ((item, plain(item, fields_only=fields_only)) for item in value)
        return [str(item) if entry is _UNSTORED else entry for item, entry in entries]
    if isinstance(value, dict):
        return dict(zip(map(str, value), plain(list(value.values()), fields_only=fields_only), strict=True))
    return _UNSTORED


@cache
def _public_names(kind: Any, fields_only: bool) -> list[str]:
    names = [field.name for field in fields(kind)]
    if not fields_only:
        computed = [name for name in dir(kind) if isinstance(getattr(kind, name), property)]
        shared = [
            name for name in ("sentence", "evidence", "assumptions") if name in names or hasattr(kind, name)
        ]
        names = [*shared, *names, *computed]
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]
