"""Opening a stored JSON file, as far as its format and version."""

import json
from pathlib import Path
from typing import Any

from .saving import PathLike


def read_document(
    path: PathLike, name: str, format: str, version: int, refusal: type[ValueError], **parsing: Any
) -> dict[str, Any]:
    """`name` is what the messages call such a file, and `parsing` goes to `json.loads`."""
    content = Path(path).read_bytes()
    try:
        document = json.loads(content, **parsing)
    except (ValueError, RecursionError) as error:
        raise refusal(f"{path} is not a {name}: it is not valid JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != format:
        raise refusal(f'{path} is not a {name}: its "format" is not "{format}"')
    if type(found := document.get("version")) is not int or not 1 <= found <= version:
        raise refusal(f"{path} has format version {found!r:.20}; this release reads up to version {version}")
    return document
