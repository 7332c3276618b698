"""Opening a stored JSON file, as far as its format and version."""

import json
from pathlib import Path
from typing import Any

from .limits import MB, PastLimit, machine_memory, past_limit, read_limited, require_parsed_depth, too_deep
from .saving import PathLike

MAX_BYTES = 2000 * MB
MEMORY_PER_BYTE = 16
"""Python's lists and numbers take up to about this many times the room of their text."""
MAX_DIGITS = 308
"""A longer integer has no float."""


def read_document(
    path: PathLike, name: str, format: str, version: int, refusal: type[ValueError], **parsing: Any
) -> dict[str, Any]:
    """Parse the file, and check its format and version. Any fault raises `refusal`.

    `name` is what the messages call such a file, and `parsing` goes to `json.loads`.
    """
    try:
        document = _parsed(Path(path), f"a {name}", parsing)
    except PastLimit as error:
        raise refusal(str(error)) from None
    except ValueError as error:
        raise refusal(f"{path} is not a {name}: it is not valid JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != format:
        raise refusal(f'{path} is not a {name}: its "format" is not "{format}"')
    if type(found := document.get("version")) is not int or not 1 <= found <= version:
        raise refusal(f"{path} has format version {found!r:.20}; this release reads up to version {version}")
    return document


def _parsed(path: Path, kind: str, parsing: dict[str, Any]) -> Any:
    def integer(text: str) -> int:
        if len(text) > MAX_DIGITS:
            raise past_limit(path, f"{MAX_DIGITS} digits in a number")
        return int(text)

    most = min(MAX_BYTES, machine_memory() / MEMORY_PER_BYTE)
    content = read_limited(path, most, kind if most == MAX_BYTES else f"{kind} with this machine's memory")
    try:
        document = json.loads(content, parse_int=integer, **parsing)
    except RecursionError:
        raise too_deep(path) from None
    require_parsed_depth(document, path)
    return document
