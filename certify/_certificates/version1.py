"""Reading a certificate of format version 1 as one of the current format."""

import numpy as np

from certify._core.assumptions import as_stored
from certify._data import Sample, column_divisors, fittable
from certify._threat import Threat

from .checks import TOLERANCE, are_close, checked_split
from .claims import ConflictClaim, CurveClaim
from .storing import Document, require, threat_records

STRETCHED = "its scale was measured on rows that it leaves out, which stretched the threat; make a new one"


def migrated(document: Document) -> Document:
    """Add what version 1 lacked: roles of columns, groups, and codes for the sentences that it assumed."""
    claim, is_conflict = document["claim"], document["kind"] == ConflictClaim._kind
    added: Document = {"threat": threat_records(Threat())[1]}
    added |= {"scale": None} if is_conflict else {"grouped": False}
    require(not added.keys() & claim.keys(), "the claim has entries that version 1 does not")
    claim = claim | added | {"assumptions": [as_stored(sentence) for sentence in claim["assumptions"]]}
    return document | {"claim": claim, "columns": None} | ({"divisors": None} if is_conflict else {})


def with_anchors_scale(document: Document, sample: Sample) -> tuple[Document, bool]:
    """Correct a scale that version 1 measured on the left-out rows too. Also tell whether it had to be."""
    if sample.threat.scale is None or document["divisors"] is None:
        return document, False
    split, candidates = checked_split(document["split"], sample)
    spreads = column_divisors(sample, fittable(sample, candidates)[0], split.training)
    if spreads is None or not are_close(document["divisors"], column_divisors(sample, candidates)):
        return document, False
    if np.all(document["divisors"] <= spreads * (1 + TOLERANCE)):
        return document, False
    # A floor is checked afresh under the right scale. A curve's radii were all measured under the other.
    require(document["kind"] != CurveClaim._kind, STRETCHED)
    return document | {"divisors": spreads}, True
