"""A certificate as a file. docs/certificates.md describes the format."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from certify._core.saving import PathLike, write_text

from .claims import Claim

FORMAT = "certify-certificate"
VERSION = 1

Document = dict[str, Any]


class InvalidCertificate(ValueError):
    """The file does not prove its claim about the given data. The message gives the reason."""


def new_document(claim: Claim, **proof: Any) -> Document:
    return {"format": FORMAT, "version": VERSION, "kind": claim._kind, "claim": claim_record(claim), **proof}


def claim_record(claim: Claim) -> Document:
    record: Document = json.loads(_as_json({name: getattr(claim, name) for name in claim._stored}))
    return record


def write_certificate(path: PathLike, document: Document, *, reading: Document | None = None) -> None:
    """`reading` tells the command how the data file was read. It is no part of the claim."""
    document = document if reading is None else {**document, "reading": reading}
    # People read the claim. The long lists of indices take one line each.
    entries = [
        f"{json.dumps(key)}: {_as_json(value, indent=2 if key == 'claim' else None)}"
        for key, value in {**document, "checksum": checksum(document)}.items()
    ]
    write_text(path, "{\n" + ",\n".join(entries) + "\n}\n")


def read_certificate(path: PathLike) -> Document:
    """The file's content, of which only the format and the version have been checked."""
    content = Path(path).read_bytes()
    try:
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InvalidCertificate(f"{path} is not a certificate: it is not valid JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InvalidCertificate(f'{path} is not a certificate: its "format" is not "{FORMAT}"')
    if document.get("version") != VERSION:
        raise InvalidCertificate(
            f"{path} has format version {document.get('version')!r}; this release reads version {VERSION}"
        )
    return document


def checksum(document: Document) -> str:
    """Shows an edit that leaves the claim true. Anyone can recompute it, so no claim rests on it."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return hashlib.sha256(_as_json(content, sort_keys=True).encode()).hexdigest()


def _as_json(value: Any, **style: Any) -> str:
    return json.dumps(value, default=np.ndarray.tolist, allow_nan=False, **style)


def _without_repeats(entries: list[tuple[str, Any]]) -> Document:
    """With a key given twice, a person could read one value while the verifier checks the other."""
    if len(document := dict(entries)) < len(entries):
        raise ValueError("a key occurs twice")
    return document
