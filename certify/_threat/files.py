"""A threat as a TOML file that people edit."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from certify._core.saving import PathLike

from .threat import Threat, threat_of_record


def read_threat(path: PathLike) -> Threat:
    try:
        return threat_of_record(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a valid threat file: {error}") from None


def threat_file(threat: Threat, columns: tuple[str, ...] | None = None) -> str:
    """Given `columns`, a plain radius is written as a budget for each, so that there is something to edit."""
    record = threat._record()
    if threat.budgets is None and columns and threat.radius and threat.norm != "cosine":
        record |= {
            "radius": 1,
            "budgets": {name: threat.radius for name in columns if name not in threat.free},
        }
    del record["bounds"]  # No guess has any.
    budgets = record.pop("budgets")
    notes = {
        "radius": "It multiplies every budget.",
        "free": "Columns that an attacker sets to anything.",
        "ignore": "Columns that no model sees.",
        "budgets": "How far each may move. All others are fixed.",
    }

    def noted(line: str, name: str) -> str:
        return f"{line}  # {notes[name]}" if name in notes else line

    lines = [noted(f"{name} = {_value(value)}", name) for name, value in record.items() if value is not None]
    if budgets is not None:
        lines += [
            noted("[budgets]", "budgets"),
            *(f"{_key(key)} = {_value(size)}" for key, size in budgets.items()),
        ]
    return "\n".join(lines)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    if isinstance(value, str):  # JSON's escapes are TOML's, but for its pairs of surrogates.
        escaped = json.dumps(value, ensure_ascii=False)
        return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in escaped)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    return repr(value).removesuffix(".0")
