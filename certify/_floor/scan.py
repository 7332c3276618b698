"""The one scan from which floors at any radius and the curve are read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._certificates import Document, data_record, probe_terms, split_record
from certify._core.doubts import warn
from certify._core.slices import Indices, nearest_rows, part_of
from certify._inputs import Geometry, Sample, Split, column_divisors, fittable, geometry_of
from certify_kernels import Execution, Nearest

from .near_copies import NearCopies
from .results import RiskCurve, RiskFloor, StoppedRiskFloor


@dataclass(frozen=True, eq=False)
class ProbeScan:
    """Each probe's distance and witnesses. Indices are the caller's."""

    sample: Sample
    split: Split
    geometry: Geometry
    anchors: Indices
    left_out: Indices
    probe_distances: NDArray[np.float64]
    witnesses: Indices
    nearest: Indices
    """Each probe's nearest anchor; -1 if none agrees with it on the fixed columns."""
    proof: Document
    """The data and the split, as a certificate stores them."""
    stops_at_radius: bool = False
    """Anchors beyond the threat's radius count as infinitely far, so only the floor there can be read."""

    def floor(self, delta: float, radius: float | None = None) -> RiskFloor:
        threat = self.sample.threat if radius is None else replace(self.sample.threat, radius=radius)
        vulnerable = self.probe_distances <= threat.radius
        fields = self._fields(delta, np.where(vulnerable[:, None], self.witnesses, -1))
        fields["threat"] = threat
        kind = StoppedRiskFloor if self.stops_at_radius else RiskFloor
        return kind(**fields, n_vulnerable=int(vulnerable.sum()))

    def curve(self, delta: float) -> RiskCurve:
        return RiskCurve(**self._fields(delta, self.witnesses))

    def with_every_anchor(self, execution: Execution) -> "ProbeScan":
        """With no row left out, for classifiers that may get rows wrong. The scale stays as it is."""
        if not len(self.left_out):
            return self
        sample, split, geometry, anchors = self.sample, self.split, self.geometry, self.split.training
        rows, probes = part_of(geometry.rows, anchors), split.probe_rows(geometry)
        found = nearest_rows(rows, sample.labels.codes[anchors], probes, None, geometry.metric, execution)
        witnessed = _witnessed(found, sample, split, anchors)
        return ProbeScan(sample, split, geometry, anchors, anchors[:0], *witnessed, self.proof)

    def _fields(self, delta: float, witnesses: Indices) -> dict[str, Any]:
        proved = {"divisors": self.geometry.divisors, "witnesses": witnesses}
        return probe_terms(self.sample, self.split, len(self.anchors), len(self.left_out)) | {
            "delta": delta,
            "left_out": self.left_out,
            "probe_indices": self.split.probes,
            "probe_distances": self.probe_distances,
            **proved,
            "_proof": self.proof | proved,
        }


def scan_probes(
    sample: Sample,
    split: Split,
    execution: Execution,
    is_fitted: NDArray[np.bool_] | None = None,
    *,
    stop_at_radius: bool = False,
) -> ProbeScan:
    unfitted = split.probes[:0] if is_fitted is None else np.flatnonzero(~is_fitted)
    anchors, left_out = fittable(sample, split.training if is_fitted is None else np.flatnonzero(is_fitted))
    geometry = geometry_of(sample, column_divisors(sample, anchors, split.training))
    proof = data_record(sample) | {"split": split_record(split, unfitted)}
    if proof["data"]["X"] == proof["data"].get("X_test"):
        warn("X_test equals X, so it is not independent and the bound may be false; leave X_test out")

    rows, probes, codes = part_of(geometry.rows, anchors), split.probe_rows(geometry), sample.labels.codes
    radius = sample.threat.radius if stop_at_radius else np.inf
    within, copies = np.full(len(probes), radius, np.float64), None
    is_independent = sample.groups is None and proof["data"]["X"] != proof["data"].get("X_test")
    if is_independent and NearCopies.can_be_seen(rows, probes):
        copies = NearCopies(rows, probes, geometry.metric, execution)
        within[copies.asked] = np.maximum(radius, copies.reaches)
    found = nearest_rows(rows, codes[anchors], probes, None, geometry.metric, execution, within)
    if copies is not None:
        copies.warn(found.distances[:, 0])
    witnessed = _witnessed(found.within(radius), sample, split, anchors)
    return ProbeScan(sample, split, geometry, anchors, left_out, *witnessed, proof, stop_at_radius)


def _witnessed(
    found: Nearest, sample: Sample, split: Split, anchors: Indices
) -> tuple[NDArray[np.float64], Indices, Indices]:
    """Each probe's distance, its witnesses and its nearest anchor."""
    witnesses, distances = np.append(anchors, -1)[found.indices], found.distances[:, 1].copy()
    nearest = witnesses[:, 0]
    if (probe_codes := split.probe_codes(sample)) is not None:
        # Unless the nearest anchor has the probe's own label, it is the nearest of another.
        side = (sample.labels.codes[nearest] == probe_codes).astype(np.intp)[:, None]
        witnesses = np.take_along_axis(witnesses, side, 1)
        distances = np.take_along_axis(found.distances, side, 1)[:, 0]
    return distances, np.where(np.isfinite(distances)[:, None], witnesses, -1), nearest
