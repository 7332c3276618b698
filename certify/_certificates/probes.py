"""The check of a floor's or a curve's certificate."""

from typing import Any

import numpy as np

from certify._core.arguments import as_count, as_fraction
from certify._core.arrays import Indices
from certify._data import Sample, Split, fittable, split_of
from certify_kernels import RowSubset, paired_distances

from .checking import as_indices, checked_geometry, require
from .claims import CurveClaim, FloorClaim
from .storing import Document


def split_record(split: Split, unfitted: Indices) -> Document:
    drawn = {"seed": split.seed, "probes": split.probes} if split.is_random else {}
    return drawn if split.held_out else drawn | {"unfitted": unfitted}


def checked_split(stored: Document, sample: Sample) -> tuple[Split, Indices]:
    """The split that the seed gives, and its training rows less the unfitted ones."""
    split = split_of(sample, as_count(stored["seed"], "seed", least=0) if "seed" in stored else 0)
    entries = sorted(split_record(split, split.probes[:0]))
    require(sorted(stored) == entries, f"the split must have exactly the entries {', '.join(entries)}")
    require(
        not split.is_random or stored["probes"] == split.probes.tolist(),
        "the split does not follow from its seed",
    )
    unfitted = as_indices(stored.get("unfitted", []), "unfitted rows", len(sample))
    return split, np.setdiff1d(split.training, unfitted, assume_unique=not len(unfitted))


def probe_terms(sample: Sample, split: Split, n_anchors: int, n_left_out: int) -> dict[str, Any]:
    """The fields of a ProbeClaim, but for delta."""
    return {
        "threat": sample.threat,
        "held_out": split.held_out,
        "labelled": sample.test_labels is not None,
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
    require(len(witnesses) == len(probes), "the witnesses are not one entry for each probe")
    witnessed = np.flatnonzero((witnesses >= 0).all(axis=1))
    witnesses = witnesses[witnessed]
    require(np.isin(witnesses, candidates).all(), "a witness is a probe or an unfitted row, not an anchor")
    require(
        not np.isin(witnesses, left_out).any(),
        "a witness contradicts an identical row, so it is not an anchor",
    )
    rival_codes = codes[witnesses[:, 1]] if probe_codes is None else probe_codes[witnessed]
    require((codes[witnesses[:, 0]] != rival_codes).all(), "a witness does not carry a different label")
    pairs = [(RowSubset(probes, witnessed), RowSubset(geometry.rows, side)) for side in witnesses.T]

    terms = probe_terms(sample, split, len(anchors), len(left_out))
    terms["delta"] = as_fraction(document["claim"]["delta"], "delta")
    if document["kind"] == CurveClaim._kind:
        distances = np.full(len(probes), np.inf)
        distances[witnessed] = np.max([paired_distances(*pair, geometry.metric) for pair in pairs], axis=0)
        require(np.isfinite(distances[witnessed]).all(), "a witness differs from its probe in a fixed column")
        return CurveClaim(**terms, probe_distances=distances)
    require(
        all(geometry.ball.contains(*pair).all() for pair in pairs),
        "a witness lies outside the radius of its probe",
    )
    return FloorClaim(**terms, n_vulnerable=len(witnessed))
