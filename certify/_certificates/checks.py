"""The check of each kind of proof. Each takes a certificate and the data, and returns the claim that follows.

A check only measures the pairs of rows that the proof names. It never searches for others.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from certify._core.arguments import as_count, as_fraction
from certify._core.arrays import Codes, Indices, Mask
from certify._core.identical import Distinct, first_identical, outvoted, unopposed
from certify._core.slices import part_of
from certify._core.vertex_cover import CHARGE_UNIT, MOST_VERTICES, least_cover
from certify._data import Geometry, Sample, Split, column_divisors, fittable, geometry_of, split_of
from certify_kernels import Rows, RowSubset

from .claims import ConflictClaim, CurveClaim, ErrorFloorClaim, FloorClaim, TradeoffClaim, errors_allowed
from .storing import Document, require

# Beta quantiles and sums may differ in their last digits from one machine to another.
TOLERANCE = 1e-9
UNIT = 2**16
"""The value of one whole probe, in charges. It is part of the certificate format."""
MOST_CHARGE_SETS = 32
_CHARGE_ENTRIES = ("probes", "rows", "amounts")
_CLIQUES_AT_ONCE = 1024


def as_indices(stored: Any, name: str, n_rows: int, *, least: int = 0, width: int | None = None) -> Indices:
    """Check a stored list of row numbers or, given `width`, a list of such lists."""
    values = np.array(stored, object)
    shape = (len(values),) if width is None else (len(values), width)
    flat = values.ravel().tolist()
    are_rows = not flat or (set(map(type, flat)) == {int} and least <= min(flat) and max(flat) < n_rows)
    require(are_rows and (values.shape == shape or not len(values)), f"the {name} are not rows of X")
    return values.astype(np.int64).reshape(shape)


def checked_geometry(
    document: Document, sample: Sample, anchors: Indices | None = None, training: Indices | None = None
) -> Geometry:
    """Build the geometry with the stored divisors, which may not exceed the spread of the claim's rows."""
    stored, spreads = document["divisors"], column_divisors(sample, anchors, training)
    require((spreads is None) == (stored is None), "the divisors do not go with the scale")
    if spreads is None:
        return geometry_of(sample)
    divisors = np.array(stored, np.float64)
    # A smaller divisor only shortens the attacker's reach, so the claim would hold all the more.
    are_safe = divisors.shape == spreads.shape and np.all(
        (divisors > 0) & (divisors <= spreads * (1 + TOLERANCE))
    )
    require(are_safe, "the columns' divisors are not those of the training rows")
    return geometry_of(sample, divisors)


def are_close(stated: Any, proved: Any) -> bool:
    return np.shape(stated) == np.shape(proved) and np.allclose(stated, proved, rtol=TOLERANCE, atol=0)


# A floor or a curve


def split_record(split: Split, unfitted: Indices) -> Document:
    drawn = {"seed": split.seed, "probes": split.probes} if split.is_random else {}
    return drawn if split.held_out else drawn | {"unfitted": unfitted}


def checked_split(stored: Document, sample: Sample) -> tuple[Split, Indices]:
    """Return the split that the seed gives, and its training rows less the unfitted ones."""
    split = split_of(sample, as_count(stored["seed"], "seed", least=0) if "seed" in stored else 0)
    split = split.attackers()
    entries = sorted(split_record(split, split.probes[:0]))
    require(sorted(stored) == entries, f"the split must have exactly the entries {', '.join(entries)}")
    require(
        not split.is_random or stored["probes"] == split.probes.tolist(),
        "the split does not follow from its seed",
    )
    unfitted = as_indices(stored.get("unfitted", []), "unfitted rows", len(sample))
    return split, np.setdiff1d(split.training, unfitted, assume_unique=not len(unfitted))


def probe_terms(sample: Sample, split: Split, n_anchors: int, n_left_out: int) -> dict[str, Any]:
    """Return the fields of a ProbeClaim, except delta."""
    return {
        "threat": sample.threat,
        "held_out": split.held_out,
        "labelled": split.probe_codes is not None,
        "grouped": sample.groups is not None,
        "seed": split.seed if split.is_random else None,
        "n_probes": len(split.probes),
        "n_anchors": n_anchors,
        "n_left_out": n_left_out,
        "n_unfitted": len(split.training) - n_anchors - n_left_out,
    }


def probe_claim(document: Document, sample: Sample) -> FloorClaim | CurveClaim:
    split, candidates = checked_split(document["split"], sample)
    anchors, left_out = fittable(sample, candidates)
    geometry, codes = checked_geometry(document, sample, anchors, split.training), sample.labels.codes
    probes, probe_codes = split.probe_rows(geometry), split.probe_codes

    # A probe is vulnerable when two labels differ: those of its two witnesses, or its witness's and its own.
    width = 2 if probe_codes is None else 1
    witnesses = as_indices(document["witnesses"], "witnesses", len(sample), least=-1, width=width)
    require(len(witnesses) == len(probes), "the proof has not one entry for each test row")
    witnessed = np.flatnonzero((witnesses >= 0).all(axis=1))
    witnesses = witnesses[witnessed]
    require(np.isin(witnesses, candidates).all(), "the proof uses a held-out or an unfitted row")
    require(
        not np.isin(witnesses, left_out).any(),
        "the proof uses a row that contradicts an identical row",
    )
    rival_codes = codes[witnesses[:, 1]] if probe_codes is None else probe_codes[witnessed]
    require(
        (codes[witnesses[:, 0]] != rival_codes).all(), "a row of the proof does not carry a different label"
    )
    pairs = [(RowSubset(probes, witnessed), RowSubset(geometry.rows, side)) for side in witnesses.T]

    terms = probe_terms(sample, split, len(anchors), len(left_out))
    terms["delta"] = as_fraction(document["claim"]["delta"], "delta")
    if document["kind"] == CurveClaim._kind:
        distances = np.full(len(probes), np.inf)
        distances[witnessed] = np.max([geometry.ball.distances(*pair) for pair in pairs], axis=0)
        require(
            np.isfinite(distances[witnessed]).all(),
            "a row of the proof differs from its test row in a fixed column, or breaks a rule",
        )
        return CurveClaim(**terms, probe_distances=distances)
    require(
        all(geometry.ball.contains(*pair).all() for pair in pairs),
        "a row of the proof lies outside the radius of its test row",
    )
    return FloorClaim(**terms, n_vulnerable=len(witnessed))


# A floor with training errors, or a trade-off


class Charges(NamedTuple):
    """Probe `probes[i]` puts `amounts[i]` on an anchor in its ball. Both are places among distinct rows."""

    probes: Indices
    anchors: Indices
    amounts: Indices


def fewest_vulnerable(charges: Charges, probes: Distinct, anchors: Distinct) -> Indices:
    """Count, for each k, the probes that stay vulnerable whichever k anchors a classifier gets wrong.

    A probe that is not vulnerable has at most one label left in its ball. So the rows given up carry all of
    its charge but that on one label, which is at least its value. They carry no more than the largest loads
    do. So the vulnerable probes, each worth UNIT at most, make up the rest of the summed values. Copies of a
    row share its charges evenly, and all arithmetic is in integers.
    """
    codes, n_codes = anchors.codes[charges.anchors], int(anchors.codes.max(initial=0)) + 1
    payers, payer_of_charge = np.unique(charges.probes * n_codes + codes, return_inverse=True)
    paid, (probe, code) = _sums(payer_of_charge, charges.amounts, len(payers)), np.divmod(payers, n_codes)
    may_stay = (probes.codes[probe] < 0) | (probes.codes[probe] == code)
    spared = np.zeros(len(probes.copies), np.int64)
    np.maximum.at(spared, probe[may_stay], paid[may_stay])
    values = np.minimum(_sums(probe, paid, len(spared)) - spared, UNIT * probes.copies)

    loads = _sums(charges.anchors, charges.amounts, len(anchors.copies))
    row_loads = -(-loads // anchors.copies)[anchors.places]
    largest = np.append(0, np.sort(row_loads)[::-1].cumsum())
    return np.asarray(np.maximum(0, -((largest - values.sum()) // UNIT)))


def _sums(places: Indices, amounts: Indices, size: int) -> Indices:
    sums = np.zeros(size, np.int64)
    np.add.at(sums, places, amounts)  # bincount would add in floats.
    return sums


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
        """Count how many of these rows can be among so many errors."""
        return np.clip(n_errors - self.n_forced, 0, len(self.rows))


def charges_record(charges: Charges, probes: Distinct, anchors: Distinct, rows: Indices) -> Document:
    lists = probes.firsts[charges.probes], rows[anchors.firsts[charges.anchors]], charges.amounts
    return dict(zip(_CHARGE_ENTRIES, lists, strict=True))


def error_terms(sample: Sample, split: Split, delta: float, count_forced: bool) -> dict[str, Any]:
    """Return the fields that the two claims with training errors share. Every training row is an anchor."""
    own = {"n_rows": len(sample), "delta": delta, "count_forced": count_forced}
    return probe_terms(sample, split, len(split.training), 0) | own | {"_n_least": _fewest_errors(sample)}


def _fewest_errors(sample: Sample) -> int:
    """Count the rows of X that every classifier gets wrong."""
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
        require(
            np.isin(rows, chargeable.rows).all(), "a charge lies on a row that is not a usable training row"
        )
        is_inside = geometry.ball.contains(RowSubset(probe_rows, payers), RowSubset(geometry.rows, rows))
        require(is_inside.all(), "a charge lies outside the radius of its test row")
        charges = Charges(probes.places[payers], anchors.places[chargeable.rows.searchsorted(rows)], amounts)
        counts = np.maximum(counts, fewest_vulnerable(charges, probes, anchors))

    if document["kind"] == TradeoffClaim._kind:
        return TradeoffClaim(**terms, _counts=counts[chargeable.spare(np.arange(len(sample) + 1))])
    n_errors = errors_allowed(stated["train_error"], len(sample))
    require(n_errors >= terms["_n_least"], "no classifier makes so few errors, so the claim binds none")
    n_vulnerable = int(counts[chargeable.spare(n_errors)])
    return ErrorFloorClaim(**terms, train_error=float(stated["train_error"]), n_vulnerable=n_vulnerable)


def _as_lists(stored: Document, n_probes: int) -> list[Indices]:
    require(
        set(stored) == set(_CHARGE_ENTRIES),
        f"charges must have exactly the entries {', '.join(_CHARGE_ENTRIES)}",
    )
    lists = [stored[name] for name in _CHARGE_ENTRIES]
    require(
        all(type(value) is int and value >= 0 for values in lists for value in values)
        and len({len(values) for values in lists}) == 1,
        "the charges are not three equally long lists of whole numbers from 0",
    )
    require(max(stored["probes"], default=0) < n_probes, "a charge comes from no test row")
    require(sum(stored["amounts"]) < 2**62, "the charges are too large to add up in 64 bits")
    return [np.array(values, np.int64) for values in lists]


# A conflict bound


def conflict_claim(document: Document, sample: Sample, geometry: Geometry | None = None) -> ConflictClaim:
    """Add up the rows that every classifier loses in some disjoint sets of conflicting rows.

    Rows conflict when their labels differ and their balls meet. A pair in conflict loses one row. A cycle, in
    which each row conflicts with the next, loses half of its rows, rounded up. A cluster loses a least vertex
    cover of its conflicts. For cliques see `_packed`.
    """
    geometry = geometry or checked_geometry(document, sample)
    rows, codes = geometry.rows, sample.labels.codes
    pairs = as_indices(document["pairs"], "pairs", len(rows), width=2)
    cycles = [as_indices(cycle, "cycles", len(rows)) for cycle in document["cycles"]]
    clusters = [as_indices(cluster, "clusters", len(rows)) for cluster in document["clusters"]]
    packed_rows, packed_edges, n_packed = _packed(document, rows, codes)
    uses = np.bincount(np.concatenate([pairs.ravel(), *cycles, *clusters, packed_rows]))
    require((uses <= 1).all(), "the proof uses a row twice")

    def meet(edges: Indices) -> Mask:
        return geometry.meeting_ball.meet(RowSubset(rows, edges[:, 0]), RowSubset(rows, edges[:, 1]))

    # Where the balls of two rows with different labels meet, every classifier loses one of the two.
    rings = (np.column_stack([cycle, np.roll(cycle, 1)]) for cycle in cycles)
    for edges in chain([np.concatenate([pairs, *rings])], packed_edges):
        require((codes[edges[:, 0]] != codes[edges[:, 1]]).all(), "the rows of a pair carry the same label")
        require(meet(edges).all(), "the rows of a pair are more than twice the radius apart")
    n_lost = len(pairs) + n_packed + sum((len(cycle) + 1) // 2 for cycle in cycles)
    for cluster in clusters:
        keys = first_identical(RowSubset(rows, cluster)) << 32 | codes[cluster]
        _, firsts, n_copies = np.unique(keys, return_index=True, return_counts=True)
        require(2 <= len(firsts) <= MOST_VERTICES, f"a cluster must have 2 to {MOST_VERTICES} distinct rows")
        members = cluster[firsts]
        rivals = np.argwhere(codes[members][:, None] < codes[members])
        n_lost += int(n_copies @ least_cover(rivals[meet(members[rivals])], n_copies))
    return ConflictClaim(threat=sample.threat, n_rows=len(rows), n_lost=n_lost)


def _packed(document: Document, rows: Rows, codes: Codes) -> tuple[Indices, Iterable[Indices], int]:
    """Return the rows that the cliques use, the pairs that must conflict, and the number of rows lost.

    Cliques may overlap, and a row in one stands for all of its copies. A classifier keeps at most one member
    of a clique. So it keeps at most the sum of the charges, plus what they leave uncovered of each row.
    """
    stored, nothing = document.get("cliques", []), np.empty(0, np.int64)
    charges = as_indices(document.get("charges", []), "charges", (len(rows) + 1) * CHARGE_UNIT)
    sizes = np.array([len(clique) for clique in stored], np.int64)
    are_sized = len(sizes) == len(charges) and np.all((sizes >= 2) & (sizes <= MOST_VERTICES))
    require(are_sized, f"each clique must have a charge, and 2 to {MOST_VERTICES} rows")
    if not len(sizes):
        return nothing, (), 0
    members = as_indices([row for clique in stored for row in clique], "cliques", len(rows))
    # A clique has many more pairs than rows, so the pairs are made a few cliques at a time.
    edges = (
        members[starts[:, None, None] + np.column_stack(np.triu_indices(size, 1))].reshape(-1, 2)
        for size in np.unique(sizes)
        for starts in np.array_split(
            (sizes.cumsum() - sizes)[sizes == size], 1 + (sizes == size).sum() // _CLIQUES_AT_ONCE
        )
    )
    _, vertex, n_copies = np.unique(
        first_identical(rows) << 32 | codes, return_inverse=True, return_counts=True
    )
    loads = np.zeros(len(n_copies), object)  # Python's integers cannot overflow.
    np.add.at(loads, vertex[members], np.repeat(charges, sizes).astype(object))
    shown = np.minimum(loads, n_copies * CHARGE_UNIT).sum() - sum(charges.tolist())
    return np.flatnonzero(np.isin(vertex, vertex[members])), edges, max(0, -(-int(shown) // CHARGE_UNIT))
