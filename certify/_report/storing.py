"""A report as JSON. The dataclasses' annotations are the schema, for writing and for reading."""

import json
import math
from dataclasses import MISSING, fields
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from certify._core.assumptions import as_stored, from_stored
from certify._core.documents import read_document
from certify._core.saving import PathLike
from certify._threat import Threat, threat_of_record

from .parts import Assumptions, Name

FORMAT = "certify-report"
VERSION = 3

Part = TypeVar("Part")


def to_json(report: Any) -> str:
    """One entry on each line, and one line for each of the classes, rows and thumbnails."""
    entries = []
    for key, value in {"format": FORMAT, "version": VERSION, **_stored(report)}.items():
        is_listing = isinstance(value, tuple) and value
        text = (
            "[\n" + ",\n".join(f"  {_dumps(item)}" for item in value) + "\n]" if is_listing else _dumps(value)
        )
        entries.append(f'"{key}": {text}')
    return "{\n" + ",\n".join(entries) + "\n}\n"


def from_json(path: PathLike, kind: type[Part]) -> Part:
    document = read_document(path, "report", FORMAT, VERSION, ValueError)
    document = _from_version_1(document) if document["version"] == 1 else document
    report: Part = _built(kind, document, f"{path} is malformed: report")
    return report


def _from_version_1(document: dict[str, Any]) -> dict[str, Any]:
    """It knew one ball, and wrote its assumptions out."""

    def coded(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        sentences = value.get("assumptions")
        codes = (
            {"assumptions": [as_stored(str(text)) for text in sentences]}
            if isinstance(sentences, list)
            else {}
        )
        return {name: coded(entry) for name, entry in value.items()} | codes

    threat = {name: document[name] for name in ("radius", "norm", "scale") if name in document}
    return dict(coded(document), threat=threat)


def _dumps(value: Any) -> str:
    return json.dumps(value, default=_stored, allow_nan=False)


def _stored(part: Any) -> dict[str, Any]:
    if isinstance(part, Threat):
        return part._record()
    values = ((name, hint, getattr(part, name)) for name, hint in _schema(type(part)).items())  # type: ignore[arg-type]
    return {name: [*map(as_stored, value)] if hint == Assumptions else value for name, hint, value in values}


@cache
def _schema(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in fields(kind) if not field.name.startswith("_")}


def _built(kind: Any, value: Any, place: str) -> Any:
    kind = Name if kind is Any else kind
    origin, options = get_origin(kind), get_args(kind)
    if (kind is Threat and isinstance(value, dict)) or (kind == Assumptions and isinstance(value, list)):
        try:
            return threat_of_record(dict(value)) if kind is Threat else tuple(map(from_stored, value))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{place}: {error}") from None
    if origin in (Union, UnionType):
        # Each union is either of plain types, or of one other type and None.
        return _built(type(value) if type(value) in options else options[0], value, place)
    if hasattr(kind, "__dataclass_fields__") and isinstance(value, dict):
        needed = (field.name for field in fields(kind) if field.default is MISSING is field.default_factory)
        if missing := [name for name in needed if name not in value]:
            raise ValueError(f"{place} lacks {missing[0]!r}")
        return kind(
            **{
                name: _built(hint, value[name], f"{place}.{name}")
                for name, hint in _schema(kind).items()
                if name in value
            }
        )
    if origin is tuple and isinstance(value, list):
        return tuple(_built(options[0], item, f"{place}[{index}]") for index, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: _built(options[1], item, f"{place}.{key}") for key, item in value.items()}
    # Other JSON tools write 4.0 as 4.
    if kind is float and type(value) in (int, float) and abs(value) < math.inf:
        return float(value)
    if (origin is Literal and value in options) or (
        kind in (bool, int, str, NoneType) and type(value) is kind
    ):
        return value
    raise ValueError(f"{place} cannot be {json.dumps(value)[:40]}")
