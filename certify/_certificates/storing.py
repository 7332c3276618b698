"""A certificate as a file. docs/certificates.md describes the format."""

import hashlib
import json
from pathlib import Path
from typing import Any, cast

import numpy as np

from certify._core.assumptions import as_stored
from certify._core.documents import read_document
from certify._core.saving import Output, PathLike, is_output, write_text
from certify._data import Sample
from certify._threat import Threat

from .claims import Claim
from .digests import SparseDigest, sample_digests

FORMAT = "certify-certificate"
VERSION = 3
MODEL_KIND = "model_risk"
"""The one kind that `_models` writes and checks, since that takes the model."""
BALL_ENTRIES = ("radius", "norm", "scale")

Document = dict[str, Any]


class InvalidCertificate(ValueError):
    """The file does not prove its claim about the given data. The message gives the reason.

    Attributes
    ----------
    claim
        If nothing is wrong but that some of a model's safe rows could not be proved again, the weaker claim
        that does hold, in which they are undecided. Else None.
    """

    claim: Any = None


def require(condition: bool | np.bool_, reason: str) -> None:
    if not condition:
        raise InvalidCertificate(reason)


class Provable:
    """Gives `save` to a result that is a claim. Its `_proof` holds the data's record and the evidence."""

    _proof: Document

    def save(self, path: PathLike) -> None:
        """Write a JSON certificate that `certify.verify` checks against the data."""
        write_certificate(path, self._document())

    def _document(self) -> Document:
        return new_document(cast(Claim, self), **self._proof)


def data_record(sample: Sample) -> Document:
    """Return the entries that bind a certificate to its data."""
    return {"data": sample_digests(sample), "columns": sample.table.names}


def new_document(claim: Claim, **proof: Any) -> Document:
    return document_of(claim._kind, claim_record(claim), **proof)


def document_of(kind: str, claim: Document, **proof: Any) -> Document:
    return {"format": FORMAT, "version": VERSION, "kind": kind, "claim": claim, **proof}


def threat_records(threat: Threat) -> tuple[Document, Document]:
    """Split a threat into the entries that stand in the claim itself, and those under its "threat"."""
    by_column = threat._record()
    return {name: by_column.pop(name) for name in BALL_ENTRIES}, by_column


def claim_record(claim: Claim) -> Document:
    ball, threat = threat_records(claim.threat)
    if "radius" not in claim._stored:
        del ball["radius"]
    stored = {name: getattr(claim, name) for name in claim._stored}
    assumptions = [as_stored(sentence) for sentence in claim.assumptions]
    record: Document = json.loads(_as_json(ball | {"threat": threat} | stored | {"assumptions": assumptions}))
    return record


def write_certificate(path: PathLike, document: Document, *, reading: Document | None = None) -> None:
    """Write the file. `reading` tells the command how the data was read, and is no part of the claim."""
    document = document if reading is None else {**document, "reading": reading}
    # People read the claim. The long lists of indices take one line each.
    entries = [
        f"{json.dumps(key)}: {_as_json(value, indent=2 if key == 'claim' else None)}"
        for key, value in {**document, "checksum": checksum(document)}.items()
    ]
    output = Output.MODEL_CERTIFICATE if document.get("kind") == MODEL_KIND else Output.CERTIFICATE
    write_text(path, "{\n" + ",\n".join(entries) + "\n}\n", output)


def read_certificate(path: PathLike) -> Document:
    """Parse the file, and check only its format and its version."""
    if Path(path).exists() and not Path(path).is_file():
        raise ValueError(f"{path} is not a regular file, which a certificate must be")
    if Path(path).exists() and is_output(Path(path), Output.RESULT):
        raise InvalidCertificate(
            f"{path} is not a certificate, but the record of a result. A ModelRisk writes its certificate "
            "with save_certificate"
        )
    return read_document(
        path, "certificate", FORMAT, VERSION, InvalidCertificate, object_pairs_hook=_without_repeats
    )


def checksum(document: Document) -> str:
    """Hash the content, to show accidental edits. Anyone can recompute this, so no claim rests on it."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return hashlib.sha256(_as_json(content, sort_keys=True).encode()).hexdigest()


def _as_json(value: Any, **style: Any) -> str:
    return json.dumps(value, default=_plain, allow_nan=False, **style)


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, SparseDigest) else np.ndarray.tolist(value)


def _without_repeats(entries: list[tuple[str, Any]]) -> Document:
    """With a key given twice, a person could read one value while the verifier checks the other."""
    if len(document := dict(entries)) < len(entries):
        raise ValueError("a key occurs twice")
    return document
