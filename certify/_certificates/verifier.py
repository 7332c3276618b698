"""Checking a certificate against the data, with no kernel and no search for neighbours.

Nothing in the file is trusted. The claim is built again from the data and the witnesses, and must then
agree with the one that is stored.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_count, as_fraction, as_norm, as_radius
from certify._core.labels import as_labels
from certify._core.rows import as_rows, as_rows_like
from certify._core.saving import PathLike
from certify_kernels import Rows, RowSubset

from .checking import as_indices, measured, require
from .claims import Claim, ConflictClaim, CurveClaim, FloorClaim
from .conflicts import conflict_claim
from .digests import labels_digest, rows_digest
from .identical import Indices, contradictory, first_identical
from .rules import split_rows
from .scaling import ScaledRows, as_scale, column_divisors
from .storing import Document, InvalidCertificate, checksum, claim_record, read_certificate

Codes = NDArray[np.int32]

# Beta quantiles and sums may differ in their last digits from one machine to another.
_TOLERANCE = 1e-9
_COMMON_ENTRIES = {"format", "version", "kind", "claim", "data", "reading", "checksum"}


def verify(path: PathLike, X: Any, y: Any, *, X_test: Any = None, y_test_clean: Any = None) -> Claim:
    """Check a saved floor, curve or conflict bound against the data, in about the time it takes to read it.

    It cannot check the claim's `assumptions`: that the rows are independent, say, or that the seed was not
    picked after many tries.

    Parameters
    ----------
    path : str or path-like
        A file that a result's `save` wrote.
    X, y, X_test, y_test_clean : array-like
        The data that the certificate was made from, in any dtype. Test data that it did not use is ignored.

    Returns
    -------
    claim
        Computed again from the witnesses. It has `lower_bound`, `radius`, `norm`, `evidence` and
        `assumptions`, and prints as a sentence. A curve's also has `radii`, `lower_bounds` and `at`.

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
    document = read_certificate(path)
    used = document.get("data")
    if not isinstance(used, dict):
        raise InvalidCertificate("the certificate is malformed: it has no digests of the data")
    rows, test_rows, test_codes = as_rows(X), None, None
    labels = as_labels(y, len(rows))
    digests = {"X": rows_digest(rows), "y": labels_digest(labels)}
    if "X_test" in used and X_test is not None:
        test_rows = as_rows_like(X_test, "X_test", X)
        digests["X_test"] = rows_digest(test_rows)
        if "y_test_clean" in used and y_test_clean is not None:
            test_codes = labels.codes_of(y_test_clean, len(test_rows), "y_test_clean")
            digests["y_test_clean"] = labels_digest(as_labels(y_test_clean, None))
    for name in digests | used:
        require(name in digests, f"the certificate was made with {name}, which is needed to check it")
        require(digests[name] == used.get(name), f"{name} is not the data that the certificate was made from")
    require(digests["X"] != digests.get("X_test"), "X_test equals X, so every probe is used as an anchor")

    try:
        if document["kind"] == ConflictClaim._kind:
            claim: Claim = conflict_claim(document, rows, labels.codes)
            proof = {"pairs", "cycles", "clusters"}
        else:
            claim = _probe_claim(document, rows, labels.codes, test_rows, test_codes)
            proof = {"split", "divisors", "witnesses"}
        # An entry that nothing checks, such as a second "claim " with a space, could mislead a reader.
        unknown = sorted(set(document) - _COMMON_ENTRIES - proof)
        require(not unknown, f"the certificate is malformed: it has the unknown entries {unknown}")
        _require_same_claim(document["claim"], claim_record(claim))
        require(document["checksum"] == checksum(document), "the file was changed after it was written")
    except InvalidCertificate:
        raise
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        reason = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise InvalidCertificate(f"the certificate is malformed: {reason}") from None
    return claim


def _probe_claim(
    document: Document, rows: Rows, codes: Codes, test_rows: Rows | None, test_codes: Codes | None
) -> FloorClaim | CurveClaim:
    stated = document["claim"]
    norm, scale = as_norm(stated["norm"]), as_scale(stated["scale"])
    candidates, probes = _anchors_and_probes(document["split"], rows, test_rows)
    is_left_out = contradictory(first_identical(RowSubset(rows, candidates)), codes[candidates])
    require((scale is None) == (document["divisors"] is None), "the divisors do not go with the scale")
    if scale is not None:
        divisors = column_divisors(RowSubset(rows, candidates), scale)
        require(_close(document["divisors"], divisors), "the columns' divisors are not those of the anchors")
        stored_divisors = np.array(document["divisors"], np.float64)
        rows, probes = ScaledRows(rows, stored_divisors), ScaledRows(probes, stored_divisors)

    # A probe is vulnerable when two labels differ: those of its two witnesses, or its witness's and its own.
    width = 2 if test_codes is None else 1
    witnesses = as_indices(document["witnesses"], "witnesses", len(rows), least=-1, width=width)
    require(len(witnesses) == len(probes), "the witnesses are not one entry for each probe")
    witnessed = np.flatnonzero((witnesses >= 0).all(axis=1))
    witnesses = witnesses[witnessed]
    require(np.isin(witnesses, candidates).all(), "a witness is a probe or an unfitted row, not an anchor")
    require(
        not np.isin(witnesses, candidates[is_left_out]).any(),
        "a witness contradicts an identical row, so it is not an anchor",
    )
    rival_codes = codes[witnesses[:, 1]] if test_codes is None else test_codes[witnessed]
    require((codes[witnesses[:, 0]] != rival_codes).all(), "a witness does not carry a different label")
    distances = np.full(len(probes), np.inf)
    distances[witnessed] = np.max([measured(probes, witnessed, rows, side, norm) for side in witnesses.T], 0)

    terms: dict[str, Any] = {
        "norm": norm,
        "scale": scale,
        "delta": as_fraction(stated["delta"], "delta"),
        "held_out": test_rows is None,
        "labelled": test_codes is not None,
        "n_probes": len(probes),
        "n_anchors": int((~is_left_out).sum()),
        "n_left_out": int(is_left_out.sum()),
        "n_unfitted": 0 if test_rows is None else len(rows) - len(candidates),
    }
    if document["kind"] == CurveClaim._kind:
        return CurveClaim(**terms, probe_distances=distances)
    require(document["kind"] == FloorClaim._kind, f"the kind {document['kind']!r} is unknown")
    radius = as_radius(stated["radius"])
    require((distances[witnessed] <= radius).all(), "a witness lies outside the radius of its probe")
    return FloorClaim(**terms, radius=radius, n_vulnerable=len(witnessed))


def _anchors_and_probes(split: Document, rows: Rows, test_rows: Rows | None) -> tuple[Indices, Rows]:
    """The anchors still include those that contradict each other."""
    entries = ["probes", "seed"] if test_rows is None else ["unfitted"]
    require(sorted(split) == entries, f"the split must have exactly the entries {', '.join(entries)}")
    if test_rows is not None:
        unfitted = as_indices(split["unfitted"], "unfitted rows", len(rows))
        return np.delete(np.arange(len(rows)), unfitted), test_rows
    anchors, probes = split_rows(len(rows), as_count(split["seed"], "seed", least=0))
    require(split["probes"] == probes.tolist(), "the split does not follow from its seed")
    return anchors, RowSubset(rows, probes)


def _require_same_claim(stated: Document, proved: Document) -> None:
    require(set(stated) == set(proved), f"the claim must have exactly the entries {', '.join(proved)}")
    for name, value in proved.items():
        agrees = _close(stated[name], value) if name.startswith("lower_bound") else stated[name] == value
        difference = "" if isinstance(value, list) else f": {stated[name]!r} against {value!r}"
        require(agrees, f"the claim and the witnesses disagree on {name}{difference}")


def _close(stated: Any, proved: Any) -> bool:
    return np.shape(stated) == np.shape(proved) and np.allclose(stated, proved, rtol=_TOLERANCE, atol=0)
