"""Checking a certificate against the data, with no kernel and no search for neighbours.

Nothing in the file is trusted. The claim is built again from the data and the proof, and must then
agree with the one that is stored.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from certify._core.saving import PathLike
from certify._data import Dataset, Sample, Source, as_sample
from certify._embedding import as_item_data, holds_items

from . import version1
from .binding import (
    as_malformed,
    in_stated_order,
    require_known_entries,
    require_same_claim,
    require_same_data,
    require_unchanged,
    stated_threat,
)
from .checks import conflict_claim, error_claim, probe_claim
from .claims import Claim, ConflictClaim, CurveClaim, ErrorFloorClaim, FloorClaim, TradeoffClaim
from .digests import sample_digests
from .features import EncoderRecord, with_saved_features
from .storing import Document, InvalidCertificate, claim_record, require

_KINDS: dict[str, tuple[Callable[[Document, Sample], Claim], set[str]]] = {
    FloorClaim._kind: (probe_claim, {"split", "witnesses", "encoder"}),
    CurveClaim._kind: (probe_claim, {"split", "witnesses", "encoder"}),
    ErrorFloorClaim._kind: (error_claim, {"split", "charges", "encoder"}),
    TradeoffClaim._kind: (error_claim, {"split", "charges"}),
    ConflictClaim._kind: (conflict_claim, {"pairs", "cycles", "clusters", "cliques", "charges"}),
}
"""Each kind's check, and the entries that hold its proof."""


def verify_bound(
    path: PathLike,
    stored: Document,
    X: Any,
    y: Any,
    *,
    X_test: Any,
    y_test_clean: Any,
    groups: Any,
    encoder: PathLike | None,
) -> Claim:
    """Check a floor, a curve, a trade-off or a conflict bound. `stored` is what the file at `path` holds."""
    is_old, is_rescaled = stored["version"] == 1, False
    about_features: tuple[str, ...] = ()
    if record := EncoderRecord.stored_in(stored):
        rows = X.X if isinstance(X, Dataset) else X
        is_table = not holds_items(rows) and Source(rows, "X").frame is not None
        text = record.column if is_table else None
        item_data = as_item_data(X, y, text, X_test=X_test, y_test_clean=y_test_clean, groups=groups)
        data, about_features = with_saved_features(path, record, item_data, encoder)
        if data is not None:
            X, y, X_test, y_test_clean, groups = data, None, None, None, None
    elif encoder is not None:
        raise ValueError("the certificate is not about texts or images, so there is nothing to encode")
    with as_malformed():
        require(stored["kind"] in _KINDS, f"the kind {stored['kind']!r:.40} is unknown")
        document = version1.migrated(stored) if is_old else stored
        stated, used, threat = document["claim"], dict(document["data"]), stated_threat(document, X)
    if "groups" not in used and document["kind"] != ConflictClaim._kind:
        require(
            groups is None and not (isinstance(X, Dataset) and X.groups is not None),
            "the certificate was made without groups, so it takes the rows of a group as independent",
        )
    if isinstance(X, Dataset):
        X_test, y_test_clean = (X.X_test, X.y_test_clean) if X_test is None else (X_test, y_test_clean)
        X = replace(X, X_test=None, y_test_clean=None, groups=X.groups if "groups" in used else None)
    given = {"X_test": X_test, "y_test_clean": None if X_test is None else y_test_clean, "groups": groups}
    sample = as_sample(X, y, threat._for_reading(), **{name: given[name] for name in given if name in used})

    with as_malformed():
        sample = in_stated_order(sample, document["columns"]).under(threat)
        digests = sample_digests(sample)
        require_same_data(used, digests, {"X", "y", *given})
        require(digests["X"] != digests.get("X_test"), "X_test equals X, so every test row is a training row")
        check, proof = _KINDS[document["kind"]]
        if is_old:
            document, is_rescaled = version1.with_anchors_scale(document, sample)
        try:
            claim = check(document, sample)
        except InvalidCertificate:
            require(not is_rescaled, version1.STRETCHED)
            raise
        require_known_entries(document, proof)
        require_same_claim(stated, claim_record(claim) | {"threat": stated["threat"]})
        require_unchanged(stored)
    return replace(claim, _about_features=about_features) if about_features else claim
