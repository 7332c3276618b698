"""The bounds that need a noise rate."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._core.arguments import as_count, as_fraction
from certify._core.options import option
from certify._data import one_of_each_group
from certify._label_noise import (
    HIGHEST_SHARP_RATE,
    LEAST_ROWS,
    NoisyFloors,
    forecast_of,
    sharp_bound,
    theorem2_bound,
    trace_frontier,
)

from .parts import Bound, FrontierPoint, Noise, NoiseBound
from .setting import Setting

_TARGET_RISK = 0.1
_LEAST_FORECAST_SHARE = 2e-5


@dataclass(frozen=True)
class NoiseRequest:
    rate: float
    n_train: int | None
    clean_labels: bool

    @property
    def claims(self) -> list[str]:
        applies = {"sharp": self.rate <= HIGHEST_SHARP_RATE, "theorem2": True, "forecast": self.clean_labels}
        return [claim for claim, holds in applies.items() if holds]


def as_noise_request(noise_rate: Any, n_train: Any, clean_labels: bool) -> NoiseRequest | None:
    if noise_rate is None:
        if n_train is not None or clean_labels:
            raise ValueError(f"the noise bounds need a rate, such as {option('noise_rate', 0.1)}")
        return None
    size = None if n_train is None else as_count(n_train, "n_train")
    return NoiseRequest(as_fraction(noise_rate, "noise_rate"), size, clean_labels)


def noise_bounds(setting: Setting, request: NoiseRequest, shares: dict[str, float]) -> Noise:
    sample, split, rate = setting.sample, setting.scan.split, request.rate
    geometry, execution = setting.scan.geometry, setting.execution
    if min(len(split.probes), len(split.training)) < LEAST_ROWS:
        raise ValueError(
            f"too few rows for the noise bounds: they need {LEAST_ROWS} training rows and {LEAST_ROWS} "
            f"test or held-out rows, and there are {len(split.training):,} and {len(split.probes):,}"
        )
    if shares.get("forecast", 1) < _LEAST_FORECAST_SHARE:
        raise ValueError("the forecast would take too many draws of the noise at this delta; raise delta")
    if request.clean_labels and len(np.unique(sample.labels.codes[split.training])) < 2:
        raise ValueError("the forecast changes labels to other classes, and these rows have one class only")
    independent = one_of_each_group(sample.groups, len(sample), setting.seed)
    n_train = request.n_train or len(independent)
    n_classes = max(2, len((sample.test_labels or sample.labels).classes))
    frontier = trace_frontier(split, geometry, execution, rate, n_classes, shares["theorem2"])
    sharp = predicted = None
    if "sharp" in shares:
        # Where nothing was chosen from the training rows, they are as good as the held-out ones.
        is_unused = split.held_out and setting.radius_given and sample.threat.scale is None
        counted = replace(split, probes=independent) if is_unused else split
        # Its two claims, the risk at n_train and the rows for the target, take half of its share each.
        bounds = [sharp_bound(counted, geometry, execution, rate, n_train, shares["sharp"] / 2)]
        if not split.held_out and sample.test_groups is None:
            # Near copies among the test rows would vouch for each other, so the training rows must agree.
            bounds.append(
                sharp_bound(split, geometry, execution, rate, n_train, shares["sharp"] / 2, geometry.rows)
            )
        sharp = _weakest(*bounds)
    if "forecast" in shares:
        found = forecast_of(NoisyFloors(split, geometry, execution), rate, shares["forecast"])
        predicted = Bound(
            lower_bound=found.lower_bound, evidence=found.evidence, assumptions=found.assumptions
        )
    points = zip(frontier.n_balls.tolist(), frontier.risks.tolist(), frontier.required_samples, strict=True)
    return Noise(
        noise_rate=rate,
        n_train=n_train,
        sharp=sharp,
        theorem2=_weakest(theorem2_bound(frontier, n_train)),
        frontier=tuple(
            FrontierPoint(n_balls=n, risk=risk, required_samples=size) for n, risk, size in points
        ),
        forecast=predicted,
    )


def _weakest(*bounds: Any) -> NoiseBound:
    """It holds whenever the first does."""
    try:
        n_rows = max(bound.required_samples(_TARGET_RISK) for bound in bounds)
    except ValueError:  # No size is enough.
        n_rows = None
    return NoiseBound(
        lower_bound=min(float(bound.lower_bound) for bound in bounds),
        evidence=bounds[0].evidence,
        assumptions=bounds[0].assumptions,
        target_risk=_TARGET_RISK,
        required_samples=n_rows,
    )
