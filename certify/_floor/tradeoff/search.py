"""From a sample that is already split and scanned to a floor with training errors, or to all of them."""

import numpy as np

from certify._certificates import (
    Chargeable,
    Charges,
    Document,
    charges_record,
    error_terms,
    fewest_vulnerable,
    reachable_errors,
    split_record,
)
from certify._core.slices import Indices, part_of
from certify_kernels import Execution

from ..scan import ProbeScan
from .balls import Balls
from .choice import Choice, blame_and_forced
from .lower import Charging
from .results import RiskFloorWithErrors, RiskTradeoff


def floor_with_errors(
    scan: ProbeScan, train_error: float, delta: float, execution: Execution, *, count_forced: bool = False
) -> RiskFloorWithErrors:
    """At the radius of the sample's threat. Raises ValueError if no classifier has so few errors."""
    terms = error_terms(scan.sample, scan.split, delta, count_forced)
    chargeable = Chargeable.of(scan.sample, scan.split.training, count_forced)
    n_spare = chargeable.spare(reachable_errors(train_error, len(scan.sample), terms["_n_least"]))
    charging = _charging(scan, chargeable.rows, execution)
    counts, proof = _proved(scan, chargeable, charging, [charging.best_for(n_spare)])
    fitting_all = scan.with_every_anchor(execution).floor(delta)
    kept = ("probe_indices", "probe_distances", "witnesses", "left_out", "divisors")
    return RiskFloorWithErrors(
        **terms,
        **{name: getattr(fitting_all, name) for name in kept},
        train_error=float(train_error),
        n_vulnerable=int(counts[n_spare]),
        _proof=proof,
    )


def tradeoff_of(
    scan: ProbeScan, delta: float, execution: Execution, *, count_forced: bool = False
) -> RiskTradeoff:
    """At the radius of the sample's threat."""
    sample, training = scan.sample, scan.split.training
    chargeable = Chargeable.of(sample, training, count_forced)
    charging = _charging(scan, chargeable.rows, execution)
    if chargeable.n_forced:
        is_forced = blame_and_forced(sample, scan.geometry, training, execution)[1]
        others = training[~is_forced]
        choice = Choice.of(training[is_forced], others, _charging(scan, others, execution))
    else:
        choice = Choice.of(training[:0], training, charging)
    counts, proof = _proved(scan, chargeable, charging, charging.best_for_all())
    return RiskTradeoff(
        **error_terms(sample, scan.split, delta, count_forced),
        probe_indices=scan.split.probes,
        divisors=scan.geometry.divisors,
        _counts=counts[chargeable.spare(np.arange(len(sample) + 1))],
        _choice=choice,
        _sample=sample,
        _split=scan.split,
        _proof=proof,
    )


def _charging(scan: ProbeScan, rows: Indices, execution: Execution) -> Charging:
    sample, split, geometry = scan.sample, scan.split, scan.geometry
    anchors = part_of(geometry.rows, rows), sample.labels.codes[rows]
    probes = split.probe_rows(geometry), split.probe_codes(sample)
    balls = Balls.of(*anchors, *probes, sample.threat.radius, geometry.metric, execution)
    return Charging.levelled(balls.sampled())


def _proved(
    scan: ProbeScan, chargeable: Chargeable, charging: Charging, sets: list[Charges]
) -> tuple[Indices, Document]:
    """The counts, by the verifier's own arithmetic, and what a certificate holds."""
    distinct = charging.sampled.balls.probes, charging.sampled.balls.anchors
    return np.max([fewest_vulnerable(charges, *distinct) for charges in sets], axis=0), scan.proof | {
        "split": split_record(scan.split, scan.split.probes[:0]),
        "divisors": scan.geometry.divisors,
        "charges": [charges_record(charges, *distinct, chargeable.rows) for charges in sets],
    }
