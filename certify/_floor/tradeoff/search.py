"""From a sample that is already split and scanned to a floor with training errors, or to all of them."""

from typing import Any

import numpy as np

from certify._certificates import (
    Charges,
    charges_record,
    error_terms,
    fewest_errors,
    fewest_vulnerable,
    reachable_errors,
    split_record,
)
from certify._core.slices import part_of
from certify_kernels import Execution

from ..scan import ProbeScan
from .balls import Balls
from .lower import Charging
from .results import RiskFloorWithErrors, RiskTradeoff
from .upper import orders_to_give_up


def floor_with_errors(
    scan: ProbeScan, train_error: float, delta: float, execution: Execution
) -> RiskFloorWithErrors:
    """At the radius of the sample's threat. Raises ValueError if no classifier has so few errors."""
    n_errors = reachable_errors(train_error, len(scan.sample), fewest_errors(scan.sample))
    n_errors, balls = min(n_errors, len(scan.split.training)), _balls(scan, execution)
    charges = Charging.levelled(balls.sampled()).best_for(n_errors)
    fitting_all = scan.with_every_anchor(execution).floor(delta)
    kept = ("probe_indices", "probe_distances", "witnesses", "left_out", "divisors")
    return RiskFloorWithErrors(
        **_fields(scan, balls, [charges], delta),
        **{name: getattr(fitting_all, name) for name in kept},
        train_error=float(train_error),
        n_vulnerable=int(fewest_vulnerable(charges, balls.probes, balls.anchors)[n_errors]),
    )


def tradeoff_of(scan: ProbeScan, delta: float, execution: Execution) -> RiskTradeoff:
    """At the radius of the sample's threat."""
    balls = _balls(scan, execution)
    charging = Charging.levelled(sampled := balls.sampled())
    orders = orders_to_give_up(sampled, charging.levels.loads)
    sets = charging.best_for_all()
    return RiskTradeoff(
        **_fields(scan, balls, sets, delta),
        probe_indices=scan.split.probes,
        divisors=scan.geometry.divisors,
        _n_least=fewest_errors(scan.sample),
        _counts=np.max([fewest_vulnerable(charges, balls.probes, balls.anchors) for charges in sets], axis=0),
        _orders=orders,
        _anchors=balls.anchors,
        _sample=scan.sample,
        _split=scan.split,
    )


def _balls(scan: ProbeScan, execution: Execution) -> Balls:
    sample, split, geometry = scan.sample, scan.split, scan.geometry
    anchors = part_of(geometry.rows, split.training), sample.labels.codes[split.training]
    probes = split.probe_rows(geometry), split.probe_codes(sample)
    return Balls.of(*anchors, *probes, sample.threat.radius, geometry.metric, execution)


def _fields(scan: ProbeScan, balls: Balls, sets: list[Charges], delta: float) -> dict[str, Any]:
    proof = scan.proof | {
        "split": split_record(scan.split, scan.split.probes[:0]),
        "divisors": scan.geometry.divisors,
        "charges": [charges_record(charges, balls.probes, balls.anchors, scan.split) for charges in sets],
    }
    return error_terms(scan.sample, scan.split, delta) | {"_proof": proof}
