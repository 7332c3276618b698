"""Checking a certificate against the data, with no kernel and no search for neighbours.

Nothing in the file is trusted. The claim is built again from the data and the proof, and must then
agree with the one that is stored.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from certify._core.columns import Names, UnknownColumn
from certify._core.saving import PathLike
from certify._data import Dataset, Sample, Source, as_sample
from certify._embedding import as_item_data, holds_items
from certify._threat import Threat, threat_of_record

from . import version1
from .checks import are_close, conflict_claim, error_claim, probe_claim
from .claims import Claim, ConflictClaim, CurveClaim, ErrorFloorClaim, FloorClaim, TradeoffClaim
from .digests import sample_digests
from .features import EncoderRecord, with_saved_features
from .storing import (
    BALL_ENTRIES,
    Document,
    InvalidCertificate,
    checksum,
    claim_record,
    read_certificate,
    require,
    threat_records,
)

_COMMON_ENTRIES = {"format", "version", "kind", "claim", "data", "columns", "divisors", "reading", "checksum"}
_KINDS: dict[str, tuple[Callable[[Document, Sample], Claim], set[str]]] = {
    FloorClaim._kind: (probe_claim, {"split", "witnesses", "encoder"}),
    CurveClaim._kind: (probe_claim, {"split", "witnesses", "encoder"}),
    ErrorFloorClaim._kind: (error_claim, {"split", "charges", "encoder"}),
    TradeoffClaim._kind: (error_claim, {"split", "charges"}),
    ConflictClaim._kind: (conflict_claim, {"pairs", "cycles", "clusters", "cliques", "charges"}),
}
"""Each kind's check, and the entries that hold its proof."""


def verify(
    path: PathLike,
    X: Any,
    y: Any = None,
    *,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    encoder: PathLike | None = None,
) -> Any:
    """Check a saved floor, curve, trade-off or conflict bound against the data, with no search.

    It cannot check the claim's `assumptions`: that the rows are independent, say, or that the seed was not
    picked after many tries.

    Parameters
    ----------
    path : str or path-like
        A file that a result's `save` wrote.
    X, y, X_test, y_test_clean, groups
        The data that the certificate was made from, in any container and dtype, or a Dataset. Columns are
        matched by name. Test data that it did not use is ignored. If you give groups, a statistical claim
        must have used them. For texts or images, the features beside the certificate are read too.
    encoder : str or path, optional
        Encode the texts or images again with this one, as `embed` does, and require the saved features.
        Without it, nothing shows that the features belong to them.

    Returns
    -------
    claim
        Computed again from the proof. It has `lower_bound`, `threat`, `evidence` and
        `assumptions`, and prints as a sentence. A curve's also has `radii`, `lower_bounds` and `at`, and
        a trade-off's `train_errors`, `lower_bounds` and `at`.

    Raises
    ------
    InvalidCertificate
        With the reason, if the file is malformed, was changed, or belongs to other data.

    Examples
    --------
    >>> import tempfile, certify
    >>> X, y = [[i] for i in range(100)], [i % 2 for i in range(100)]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     certify.risk_floor(X, y, radius=5).save(f"{folder}/floor.json")
    ...     claim = certify.verify(f"{folder}/floor.json", X, y)
    >>> claim.n_vulnerable, claim.n_probes, round(claim.lower_bound, 3)
    (20, 20, 0.861)
    """
    stored = read_certificate(path)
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
    with _as_malformed():
        require(stored["kind"] in _KINDS, f"the kind {stored['kind']!r:.40} is unknown")
        document = version1.migrated(stored) if is_old else stored
        stated, used, columns = document["claim"], dict(document["data"]), document["columns"]
        require(
            columns is None or (type(columns) is list and set(map(type, columns)) == {str}),
            "the certificate is malformed: its columns are not names",
        )
        ball = {name: stated[name] for name in BALL_ENTRIES if name in stated}
        threat = _for_data(_plainly_stated(stated["threat"], ball), columns, X)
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

    with _as_malformed():
        sample = _in_order(sample, columns).under(threat)
        digests = sample_digests(sample)
        require(set(used) <= {"X", "y", *given}, "the certificate is malformed: it has unknown digests")
        for name in digests | used:
            require(name in digests, f"the certificate was made with {name}, which is needed to check it")
            require(
                digests[name] == used.get(name), f"{name} is not the data that the certificate was made from"
            )
        require(digests["X"] != digests.get("X_test"), "X_test equals X, so every test row is a training row")
        check, proof = _KINDS[document["kind"]]
        if is_old:
            document, is_rescaled = version1.with_anchors_scale(document, sample)
        try:
            claim = check(document, sample)
        except InvalidCertificate:
            require(not is_rescaled, version1.STRETCHED)
            raise
        # An entry that nothing checks, such as a second "claim " with a space, could mislead a reader.
        require(
            set(document) <= _COMMON_ENTRIES | proof, "the certificate is malformed: it has unknown entries"
        )
        _require_same_claim(stated, claim_record(claim) | {"threat": stated["threat"]})
        require(stored["checksum"] == checksum(stored), "the file was changed after it was written")
    return replace(claim, _about_features=about_features) if about_features else claim


@contextmanager
def _as_malformed() -> Iterator[None]:
    try:
        yield
    except InvalidCertificate:
        raise
    except UnknownColumn as error:
        raise InvalidCertificate(f"X is not the data that the certificate was made from: {error}") from None
    except (KeyError, TypeError, ValueError, OverflowError, AttributeError) as error:
        reason = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise InvalidCertificate(f"the certificate is malformed: {reason!s:.300}") from None


def _plainly_stated(record: Document, ball: Document) -> Threat:
    """Read the threat. A second radius, or a column listed twice, could mislead a reader, and is refused."""
    threat = threat_of_record(record | ball)
    written = threat_records(threat)[1]
    require(
        json.loads(json.dumps(written)) == record, "the certificate is malformed: its threat is ambiguous"
    )
    return threat


def _for_data(threat: Threat, columns: list[str] | None, X: Any) -> Threat:
    """Name the columns as the given data does, so that no name from the file is printed as a finding."""
    source = Source(X.X, "X", X.columns) if isinstance(X, Dataset) else Source(X, "X")
    if columns is None and source.is_named and threat.ignore:  # Leaving columns out would shift positions.
        return threat._renamed(lambda place: [source.names.canonical(place)])
    if columns is None:
        return threat  # It has positions, which `as_sample` looks up among the data's own columns.
    if source.is_named:
        return replace(threat, ignore=[name for name in threat.ignore if name in source.names])
    return replace(threat, ignore=())._renamed(Names(columns, "the certificate").places)


def _in_order(sample: Sample, columns: list[str] | None) -> Sample:
    names = sample.table.names
    if names is None or columns is None or sorted(names) != sorted(columns):
        return sample
    place_of = {name: place for place, name in enumerate(names)}
    places = [place_of[name] for name in columns]
    return replace(
        sample, table=sample.table.selected(places), test=sample.test and sample.test.selected(places)
    )


def _require_same_claim(stated: Document, proved: Document) -> None:
    require(set(stated) == set(proved), f"the claim must have exactly the entries {', '.join(proved)}")
    for name, value in proved.items():
        agrees = are_close(stated[name], value) if name.startswith("lower_bound") else stated[name] == value
        difference = "" if isinstance(value, list) else f": {stated[name]!r:.30} against {value!r}"
        require(agrees, f"the claim and its proof disagree on {name}{difference}")
