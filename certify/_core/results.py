"""The one shape of every result."""

import html
import json
import math
from dataclasses import fields, is_dataclass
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


def plain(value: Any) -> Any:
    """As JSON holds it. Attributes that are no plain data, such as a fitted model, are left out."""
    if hasattr(value, "_record"):
        return value._record()
    if is_dataclass(value):
        entries = ((name, _entry(name, getattr(value, name))) for name in _public_names(value))
        return {name: entry for name, entry in entries if entry is not _UNSTORED}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "biu" else plain(value.tolist())
    if isinstance(value, list | tuple):
        return [str(item) if (entry := plain(item)) is _UNSTORED else entry for item in value]
    if isinstance(value, dict):
        return dict(zip(map(str, value), plain(list(value.values())), strict=True))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else _UNSTORED


def _entry(name: str, value: Any) -> Any:
    return [as_stored(sentence) for sentence in value] if name == "assumptions" else plain(value)


def _public_names(result: Any) -> list[str]:
    computed = [name for name in dir(type(result)) if isinstance(getattr(type(result), name), property)]
    shared = [name for name in ("sentence", "evidence", "assumptions") if hasattr(result, name)]
    names = [*shared, *(field.name for field in fields(result)), *computed]
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]
