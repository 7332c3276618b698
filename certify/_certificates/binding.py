"""The checks that every kind of certificate gets: its threat, its data, its entries and its stated claim."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from certify._core.columns import Names, UnknownColumn
from certify._data import Dataset, Sample, Source
from certify._threat import Threat, threat_of_record

from .checks import are_close
from .storing import BALL_ENTRIES, Document, InvalidCertificate, checksum, require, threat_records

_COMMON_ENTRIES = {"format", "version", "kind", "claim", "data", "columns", "divisors", "reading", "checksum"}
_LIMITS = ("lower_bound", "upper_bound")


@contextmanager
def as_malformed(fault: str = "the certificate is malformed") -> Iterator[None]:
    """Turn any error that an entry of the wrong shape causes into a refusal."""
    try:
        yield
    except InvalidCertificate:
        raise
    except UnknownColumn as error:
        raise InvalidCertificate(f"X is not the data that the certificate was made from: {error}") from None
    except (KeyError, TypeError, ValueError, OverflowError, AttributeError) as error:
        reason = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise InvalidCertificate(f"{fault}: {reason!s:.300}") from None


def stated_threat(document: Document, X: Any) -> Threat:
    """Read the threat. A second radius, or a column listed twice, could mislead a reader, and is refused."""
    stated, columns = document["claim"], document["columns"]
    require(
        columns is None or (type(columns) is list and set(map(type, columns)) == {str}),
        "the certificate is malformed: its columns are not names",
    )
    threat = threat_of_record(
        stated["threat"] | {name: stated[name] for name in BALL_ENTRIES if name in stated}
    )
    require(
        json.loads(json.dumps(threat_records(threat)[1])) == stated["threat"],
        "the certificate is malformed: its threat is ambiguous",
    )
    return _for_data(threat, columns, X)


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


def in_stated_order(sample: Sample, columns: list[str] | None) -> Sample:
    names = sample.table.names
    if names is None or columns is None or sorted(names) != sorted(columns):
        return sample
    place_of = {name: place for place, name in enumerate(names)}
    places = [place_of[name] for name in columns]
    return replace(
        sample, table=sample.table.selected(places), test=sample.test and sample.test.selected(places)
    )


def require_same_data(used: Document, digests: Mapping[str, Any], known: set[str]) -> None:
    """Compare the stored digests with those of the given data. `known` names all that the kind may have."""
    require(set(used) <= known, "the certificate is malformed: it has unknown digests")
    for name in {**digests, **used}:
        require(name in digests, f"the certificate was made with {name}, which is needed to check it")
        require(digests[name] == used.get(name), f"{name} is not the data that the certificate was made from")


def require_known_entries(document: Document, proof: set[str]) -> None:
    """An entry that nothing checks, such as a second "claim " with a space, could mislead a reader."""
    require(set(document) <= _COMMON_ENTRIES | proof, "the certificate is malformed: it has unknown entries")


def require_same_claim(stated: Document, proved: Document, of: str = "") -> None:
    """`of` follows the name of an entry, if these are parts of a claim."""
    require(set(stated) == set(proved), f"the claim{of} must have exactly the entries {', '.join(proved)}")
    for name, value in proved.items():
        agrees = are_close(stated[name], value) if name.startswith(_LIMITS) else stated[name] == value
        difference = "" if isinstance(value, list) else f": {stated[name]!r:.30} against {value!r}"
        require(agrees, f"the claim and its proof disagree on {name}{of}{difference}")


def require_unchanged(stored: Document) -> None:
    require(stored["checksum"] == checksum(stored), "the file was changed after it was written")
