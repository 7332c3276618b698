"""A report as JSON. The dataclasses' annotations are the schema, and docs/report.md describes each field."""

import json
import math
from typing import Any, TypeVar

import msgspec

from certify._core.assumptions import as_stored, from_stored
from certify._core.documents import read_document
from certify._core.results import plain
from certify._core.saving import PathLike
from certify._threat import threat_of_record

FORMAT = "certify-report"
VERSION = 3

Stored = TypeVar("Stored")
Document = dict[str, Any]


def to_json(report: Any) -> str:
    """Write one entry on each line, and one line for each item of a list."""
    entries = []
    for key, value in {"format": FORMAT, "version": VERSION, **plain(report, fields_only=True)}.items():
        if isinstance(value, list) and value:
            text = "[\n" + ",\n".join(f"  {json.dumps(item)}" for item in value) + "\n]"
        else:
            text = json.dumps(value)
        entries.append(f'"{key}": {text}')
    return "{\n" + ",\n".join(entries) + "\n}\n"


def from_json(path: PathLike, kind: type[Stored]) -> Stored:
    document = read_document(
        path, "report", FORMAT, VERSION, ValueError, parse_float=_finite, parse_constant=_finite
    )
    try:
        return msgspec.convert(_decoded(_migrated(document)), kind)
    except KeyError as error:
        raise ValueError(f"{path} is malformed: it lacks the entry {error}") from None
    except (msgspec.ValidationError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is malformed: {error!s:.300}") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.20} is not a finite number")
    return number


def _migrated(document: Document) -> Document:
    """Bring a report of version 1 or 2 to the current format. Every value that it holds is kept."""
    if document["version"] == 1:
        # It had one ball in place of a threat, and wrote its assumptions out.
        document["threat"] = {name: document[name] for name in ("radius", "norm", "scale")}
        for bound in _bounds(document):
            bound["assumptions"] = [as_stored(str(sentence)) for sentence in bound["assumptions"]]
    if document["version"] < 3 and (model := document["model"]) is not None:
        # `n_attacked` counted all rows that were searched. Version 1 had only `fitted_share` for the error.
        model["n_rows"], fitted_share = model["n_attacked"], model["fitted_share"]
        model["n_attacked"] = round(model["risk"] * model["n_rows"])
        model.setdefault("train_error", 1 - fitted_share)
        document["retired"] = {"model.fitted_share": fitted_share}
    return document


def _decoded(document: Document) -> Document:
    """Build the values that have a stored form of their own, and drop any key that names a private field."""
    document["threat"] = threat_of_record(document["threat"])
    for section in (document["model"], document["noise"]):
        if isinstance(section, dict) and section.get("threat") is not None:
            section["threat"] = threat_of_record(section["threat"])
    for bound in _bounds(document):
        bound["assumptions"] = [from_stored(code) for code in bound["assumptions"]]
    return {key: value for key, value in document.items() if not key.startswith("_")}


def _bounds(entry: Document) -> list[Document]:
    """Find the objects, at any depth, that have evidence and a list of assumptions."""
    if isinstance(entry.get("evidence"), str) and isinstance(entry.get("assumptions"), list):
        return [entry]
    return [bound for value in entry.values() if isinstance(value, dict) for bound in _bounds(value)]
