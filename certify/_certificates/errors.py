"""The check of a certificate about classifiers with training errors."""

from typing import Any, NamedTuple

import numpy as np

from certify._core.arguments import as_fraction
from certify._core.arrays import Indices
from certify._core.identical import Distinct, first_identical, outvoted, unopposed
from certify._core.slices import part_of
from certify._data import Sample, Split, fittable
from certify_kernels import RowSubset

from .charges import Charges, fewest_vulnerable
from .checking import checked_geometry, require
from .error_claims import ErrorFloorClaim, TradeoffClaim, errors_allowed
from .probes import checked_split, probe_terms
from .storing import Document

MOST_CHARGE_SETS = 32
_ENTRIES = ("probes", "rows", "amounts")


class Chargeable(NamedTuple):
    """The rows of X that may carry charges, and the errors that no answer on them can avoid."""

    rows: Indices
    n_forced: int

    @classmethod
    def of(cls, sample: Sample, training: Indices, count_forced: bool) -> "Chargeable":
        if not count_forced:
            return cls(training, 0)
        copies = first_identical(part_of(sample.table.comparable, training)), sample.labels.codes[training]
        return cls(training[unopposed(*copies)], int(outvoted(*copies).sum()))

    def spare(self, n_errors: Any) -> Any:
        """How many of these rows can be among so many errors."""
        return np.clip(n_errors - self.n_forced, 0, len(self.rows))


def charges_record(charges: Charges, probes: Distinct, anchors: Distinct, rows: Indices) -> Document:
    lists = probes.firsts[charges.probes], rows[anchors.firsts[charges.anchors]], charges.amounts
    return dict(zip(_ENTRIES, lists, strict=True))


def error_terms(sample: Sample, split: Split, delta: float, count_forced: bool) -> dict[str, Any]:
    """The fields that the two claims share. Every training row is an anchor."""
    own = {"n_rows": len(sample), "delta": delta, "count_forced": count_forced}
    return probe_terms(sample, split, len(split.training), 0) | own | {"_n_least": _fewest_errors(sample)}


def _fewest_errors(sample: Sample) -> int:
    """The number of rows of X that every classifier gets wrong."""
    return int(outvoted(first_identical(sample.table.comparable), sample.labels.codes).sum())


def error_claim(document: Document, sample: Sample) -> ErrorFloorClaim | TradeoffClaim:
    split, training = checked_split(document["split"], sample)
    require(len(training) == len(split.training), "with training errors, no row can be set aside as unfitted")
    geometry = checked_geometry(document, sample, fittable(sample, training)[0], training)
    stated, probe_rows = document["claim"], split.probe_rows(geometry)
    terms = error_terms(sample, split, as_fraction(stated["delta"], "delta"), stated["count_forced"] is True)
    chargeable = Chargeable.of(sample, training, terms["count_forced"])
    probes = Distinct.of(probe_rows, split.probe_codes)
    anchors = Distinct.of(part_of(geometry.rows, chargeable.rows), sample.labels.codes[chargeable.rows])

    counts = np.zeros(len(chargeable.rows) + 1, np.int64)
    require(len(document["charges"]) <= MOST_CHARGE_SETS, "the certificate has too many sets of charges")
    for stored in document["charges"]:
        payers, rows, amounts = _as_lists(stored, len(probe_rows))
        require(np.isin(rows, chargeable.rows).all(), "a charge lies on a row that is not an anchor")
        is_inside = geometry.ball.contains(RowSubset(probe_rows, payers), RowSubset(geometry.rows, rows))
        require(is_inside.all(), "a charge lies outside the radius of its probe")
        charges = Charges(probes.places[payers], anchors.places[chargeable.rows.searchsorted(rows)], amounts)
        counts = np.maximum(counts, fewest_vulnerable(charges, probes, anchors))

    if document["kind"] == TradeoffClaim._kind:
        return TradeoffClaim(**terms, _counts=counts[chargeable.spare(np.arange(len(sample) + 1))])
    n_errors = errors_allowed(stated["train_error"], len(sample))
    require(n_errors >= terms["_n_least"], "no classifier makes so few errors, so the claim binds none")
    n_vulnerable = int(counts[chargeable.spare(n_errors)])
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
