"""The one scan from which floors at any radius and the curve are read."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._certificates.digests import labels_digest
from certify._certificates.identical import Indices, contradictory
from certify._certificates.rules import as_seed, split_rows
from certify._certificates.scaling import Scale, as_scale
from certify._certificates.storing import Document
from certify._core.arguments import Seed
from certify._core.labels import as_labels
from certify._core.rows import to_numpy
from certify_kernels import Execution, Norm

from .results import RiskCurve, RiskFloor
from .tables import table_type


@dataclass(frozen=True, eq=False)
class ProbeScan:
    """Each probe's distance and witnesses. Indices are the caller's."""

    anchor_indices: Indices
    left_out: Indices
    probe_indices: Indices
    probe_distances: NDArray[np.float64]
    witnesses: Indices
    divisors: NDArray[np.float64] | None
    terms: dict[str, Any]
    """The fields of a claim that depend on neither radius nor delta."""
    proof: Document
    """The digests and the split, as a certificate stores them."""

    def floor(self, radius: float, delta: float) -> RiskFloor:
        vulnerable = self.probe_distances <= radius
        witnesses = np.where(vulnerable[:, None], self.witnesses, -1)
        return RiskFloor(radius=radius, n_vulnerable=int(vulnerable.sum()), **self._fields(delta, witnesses))

    def curve(self, delta: float) -> RiskCurve:
        return RiskCurve(**self._fields(delta, self.witnesses))

    def _fields(self, delta: float, witnesses: Indices) -> dict[str, Any]:
        return self.terms | {
            "delta": delta,
            "left_out": self.left_out,
            "probe_indices": self.probe_indices,
            "probe_distances": self.probe_distances,
            "witnesses": witnesses,
            "divisors": self.divisors,
            "_proof": self.proof,
        }


def scan_probes(
    X: Any,
    y: Any,
    X_test: Any,
    y_test_clean: Any,
    fitted: Any,
    scale: Scale | None,
    norm: Norm,
    rng: Seed,
    execution: Execution,
) -> ProbeScan:
    """Checks the data as the caller gave it, splits it, and scans the probes against the anchors."""
    _require_test_set(X_test, y_test_clean, fitted)
    seed, scale = as_seed(rng), as_scale(scale)
    table = table_type(X, X_test)
    rows = table.checked(X, "X")
    labels = as_labels(y, len(rows))
    digests, probe_codes = {"X": rows.digest(), "y": labels_digest(labels)}, None
    if X_test is None:
        candidates, probe_indices = split_rows(len(rows), seed)
        probes = rows.take(probe_indices)
        split: Document = {"seed": seed, "probes": probe_indices}
    else:
        probes = table.checked(X_test, "X_test", like=X)
        is_fitted = _as_mask(fitted, len(rows))
        candidates, probe_indices = np.flatnonzero(is_fitted), np.arange(len(probes))
        split = {"unfitted": np.flatnonzero(~is_fitted)}
        digests["X_test"] = probes.digest()
        if digests["X_test"] == digests["X"]:
            message = "X_test equals X, so it is not independent and the bound may be false; leave X_test out"
            warnings.warn(message, stacklevel=3)
        if y_test_clean is not None:
            probe_codes = labels.codes_of(y_test_clean, len(probes), "y_test_clean")
            digests["y_test_clean"] = labels_digest(as_labels(y_test_clean, None))

    is_left_out = contradictory(rows.take(candidates).first_identical(), labels.codes[candidates])
    anchor_indices, divisors = candidates[~is_left_out], None
    if scale is not None:
        divisors = rows.take(candidates).divisors(scale)
        rows = rows.divided(divisors, "X")
        probes = rows.take(probe_indices) if X_test is None else probes.divided(divisors, "X_test")

    found = rows.take(anchor_indices).nearest(
        labels.codes[anchor_indices], probes, probe_codes, norm, execution
    )
    n_witnesses = 2 if probe_codes is None else 1
    distances = found.distances[:, n_witnesses - 1].copy()
    witnesses = np.where(np.isfinite(distances)[:, None], found.indices[:, :n_witnesses], -1)
    return ProbeScan(
        anchor_indices=anchor_indices,
        left_out=candidates[is_left_out],
        probe_indices=probe_indices,
        probe_distances=distances,
        witnesses=np.append(anchor_indices, -1)[witnesses],
        divisors=divisors,
        terms={
            "norm": norm,
            "scale": scale,
            "held_out": X_test is None,
            "labelled": probe_codes is not None,
            "n_probes": len(probes),
            "n_anchors": len(anchor_indices),
            "n_left_out": int(is_left_out.sum()),
            "n_unfitted": len(split.get("unfitted", ())),
        },
        proof={"data": digests, "split": split},
    )


def _require_test_set(X_test: Any, y_test_clean: Any, fitted: Any) -> None:
    if X_test is None and y_test_clean is not None:
        raise ValueError("y_test_clean needs X_test, the rows that it labels")
    if X_test is None and fitted is not None:
        raise ValueError(
            "fitted needs a separate X_test: a model trained on X has seen any rows held out from X"
        )


def _as_mask(fitted: Any, n_rows: int) -> NDArray[np.bool_]:
    mask = np.ones(n_rows, bool) if fitted is None else to_numpy(fitted)
    if mask.dtype != bool:
        raise TypeError(f"fitted must be a boolean mask such as model.predict(X) == y, not {mask.dtype}")
    if mask.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"fitted has shape {mask.shape}, but X has {n_rows:,} rows")
    return mask.ravel()
