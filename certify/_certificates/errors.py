"""The check of a certificate about classifiers with training errors."""

from typing import Any

import numpy as np

from certify._core.arguments import as_fraction
from certify._core.identical import first_identical, outvoted
from certify._core.slices import Indices, part_of
from certify._inputs import Sample, Split, fittable

from .charges import Charges, Distinct, fewest_vulnerable
from .checking import checked_geometry, measured, require
from .error_claims import ErrorFloorClaim, TradeoffClaim, errors_allowed, unreachable
from .probes import checked_split, probe_terms
from .storing import Document

MOST_CHARGE_SETS = 32
_ENTRIES = ("probes", "rows", "amounts")


def charges_record(charges: Charges, probes: Distinct, anchors: Distinct, split: Split) -> Document:
    lists = probes.firsts[charges.probes], split.training[anchors.firsts[charges.anchors]], charges.amounts
    return dict(zip(_ENTRIES, lists, strict=True))


def error_terms(sample: Sample, split: Split, delta: float) -> dict[str, Any]:
    """The fields that the two claims share. Every training row is an anchor."""
    return probe_terms(sample, split, len(split.training), 0) | {"n_rows": len(sample), "delta": delta}


def fewest_errors(sample: Sample) -> int:
    """The number of rows of X that every classifier gets wrong."""
    return int(outvoted(first_identical(sample.table.comparable), sample.labels.codes).sum())


def error_claim(document: Document, sample: Sample) -> ErrorFloorClaim | TradeoffClaim:
    split, training = checked_split(document["split"], sample)
    require(len(training) == len(split.training), "with training errors, no row can be set aside as unfitted")
    geometry = checked_geometry(document, sample, fittable(sample, training)[0])
    probe_rows = split.probe_rows(geometry)
    probes = Distinct.of(probe_rows, split.probe_codes(sample))
    anchors = Distinct.of(part_of(geometry.rows, training), sample.labels.codes[training])

    counts = np.zeros(len(training) + 1, np.int64)
    require(len(document["charges"]) <= MOST_CHARGE_SETS, "the certificate has too many sets of charges")
    for stored in document["charges"]:
        payers, rows, amounts = _as_lists(stored, len(probe_rows))
        require(np.isin(rows, training).all(), "a charge lies on a row that is not an anchor")
        distances = measured(probe_rows, payers, geometry.rows, rows, geometry.metric)
        require((distances <= sample.threat.radius).all(), "a charge lies outside the radius of its probe")
        charges = Charges(probes.places[payers], anchors.places[training.searchsorted(rows)], amounts)
        counts = np.maximum(counts, fewest_vulnerable(charges, probes, anchors))

    stated, n_least = document["claim"], fewest_errors(sample)
    terms = error_terms(sample, split, as_fraction(stated["delta"], "delta"))
    if document["kind"] == TradeoffClaim._kind:
        return TradeoffClaim(**terms, _n_least=n_least, _counts=counts)
    n_errors = errors_allowed(stated["train_error"], len(sample))
    require(n_errors >= n_least, f"the claim binds no classifier: {unreachable(n_least, len(sample))}")
    n_vulnerable = int(counts[min(n_errors, len(training))])
    return ErrorFloorClaim(**terms, train_error=float(stated["train_error"]), n_vulnerable=n_vulnerable)


def _as_lists(stored: Document, n_probes: int) -> list[Indices]:
    require(set(stored) == set(_ENTRIES), f"charges must have exactly the entries {', '.join(_ENTRIES)}")
    lists = [stored[name] for name in _ENTRIES]
    require(
        all(type(value) is int and value >= 0 for values in lists for value in values)
        and len({len(values) for values in lists}) == 1,
        "the charges are not three equally long lists of whole numbers from 0",
    )
    require(max(stored["probes"], default=0) < n_probes, "a charge comes from no probe")
    require(sum(stored["amounts"]) < 2**62, "the charges are too large to add up in 64 bits")
    return [np.array(values, np.int64) for values in lists]
