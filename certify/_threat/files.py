"""A threat as a TOML file that people edit."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from certify._core.limits import MAX_DEPTH, MB, PastLimit, read_limited, require_parsed_depth, too_deep
from certify._core.saving import PathLike

from .threat import Threat, threat_of_record

MAX_BYTES = 16 * MB

# Each dot in a key opens a table, and tomllib's work grows with the square of their number.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")


def read_threat(path: PathLike) -> Threat:
    content = read_limited(Path(path), MAX_BYTES, "a threat file")
    try:
        text = content.decode("utf-8-sig")
        if _DEEP_KEY.search(text):
            raise too_deep(path)
        record = tomllib.loads(text)
        require_parsed_depth(record, path)
        return threat_of_record(record)
    except PastLimit:
        raise
    except RecursionError:
        raise too_deep(path) from None
    except (ValueError, TypeError, OverflowError, KeyError) as error:
        reason = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a valid threat file: {reason!s:.300}") from None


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
