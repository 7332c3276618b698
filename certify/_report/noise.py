"""The bounds that need a noise rate."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from certify._core.arguments import as_count, as_fraction
from certify._core.options import option
from certify_kernels import RowSubset

from .parts import Bound, FrontierPoint, Noise, NoiseBound
from .setting import Setting

_TARGET_RISK = 0.1
_HIGHEST_SHARP_RATE = 0.5
_LEAST_FORECAST_SHARE = 2e-5


@dataclass(frozen=True)
class NoiseRequest:
    rate: float
    n_train: int | None
    clean_labels: bool

    @property
    def claims(self) -> list[str]:
        applies = {"sharp": self.rate <= _HIGHEST_SHARP_RATE, "theorem2": True, "forecast": self.clean_labels}
        return [claim for claim, holds in applies.items() if holds]


def as_noise_request(noise_rate: Any, n_train: Any, clean_labels: bool) -> NoiseRequest | None:
    if noise_rate is None:
        if n_train is not None or clean_labels:
            raise ValueError(f"the noise bounds need a rate, such as {option('noise_rate', 0.1)}")
        return None
    size = None if n_train is None else as_count(n_train, "n_train")
    return NoiseRequest(as_fraction(noise_rate, "noise_rate"), size, clean_labels)


def noise_bounds(setting: Setting, request: NoiseRequest, shares: dict[str, float]) -> Noise:
    from certify._label_noise import forecast, noise_bound
    from certify._label_noise.bound import theorem2_bound
    from certify._label_noise.claims import LEAST_ROWS, RepeatedRowsWarning
    from certify._label_noise.frontier import MOST_CHOOSING_ROWS, trace_frontier

    sample, generator = setting.sample, np.random.default_rng(setting.seed)
    n_train, unheld = request.n_train or len(sample), setting.scan.split.training
    probes, radius = setting.scan.split.probe_rows(setting.scan.geometry), sample.threat.radius
    if (
        setting.metric.keyed
        or not setting.metric.unit_budgets
        or sample.threat.free
        or sample.groups is not None
    ):
        raise ValueError("the noise bounds take no budgets, fixed or free columns, or groups")
    keywords: dict[str, Any] = {"norm": sample.threat.norm, "n_jobs": setting.execution.n_threads}
    if min(len(probes), len(unheld)) < LEAST_ROWS:
        raise ValueError(
            f"too few rows for the noise bounds: they need {LEAST_ROWS} training rows and {LEAST_ROWS} "
            f"test or held-out rows, and there are {len(unheld):,} and {len(probes):,}"
        )
    if shares.get("forecast", 1) < _LEAST_FORECAST_SHARE:
        raise ValueError("the forecast would take too many draws of the noise at this delta; raise delta")
    if request.clean_labels and len(np.unique(setting.codes[unheld])) < 2:
        raise ValueError("the forecast changes labels to other classes, and these rows have one class only")
    frontier = trace_frontier(
        RowSubset(setting.rows, np.sort(generator.permutation(unheld)[:MOST_CHOOSING_ROWS])),
        probes,
        radius,
        noise_rate=request.rate,
        n_classes=max(2, len((sample.test_labels or sample.labels).classes)),
        norm=sample.threat._norm,
        delta=shares["theorem2"],
        rng=generator,
        execution=setting.execution,
    )
    sharp = predicted = None
    if "sharp" in shares:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RepeatedRowsWarning)  # Its assumptions say the same.
            # Its two claims, the risk at n_train and the rows for the target, take half of its share each.
            sharp = noise_bound(
                probes[:],
                radius,
                noise_rate=request.rate,
                n_train=n_train,
                delta=shares["sharp"] / 2,
                rng=setting.seed,
                **keywords,
            )
    if "forecast" in shares:
        found = forecast(
            setting.rows[unheld],
            sample.labels.values[unheld],
            radius,
            noise=request.rate,
            X_test=probes[:],
            y_test_clean=sample.test_labels and sample.test_labels.values,
            delta=shares["forecast"],
            rng=setting.seed,
            **keywords,
        )
        predicted = Bound(found.lower_bound, found.evidence, found.assumptions)
    points = zip(frontier.n_balls.tolist(), frontier.risks.tolist(), frontier.required_samples, strict=True)
    return Noise(
        noise_rate=request.rate,
        n_train=n_train,
        sharp=None if sharp is None else _part(sharp),
        theorem2=_part(theorem2_bound(frontier, n_train)),
        frontier=tuple(FrontierPoint(*point) for point in points),
        forecast=predicted,
    )


def _part(bound: Any) -> NoiseBound:
    try:
        n_rows = bound.required_samples(_TARGET_RISK)
    except ValueError:  # No size is enough.
        n_rows = None
    return NoiseBound(float(bound.lower_bound), bound.evidence, bound.assumptions, _TARGET_RISK, n_rows)
