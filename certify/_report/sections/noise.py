"""The bounds that need a noise rate."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from certify._core.arguments import as_count, as_fraction
from certify._core.assumptions import Assumption
from certify._core.options import option
from certify._core.wording import counted, listed, percent_down
from certify._data import geometry_of, one_of_each_group
from certify._label_noise import (
    HIGHEST_SHARP_RATE,
    LEAST_ROWS,
    NoisyFloors,
    forecast_of,
    sharp_bound,
    theorem2_bound,
    trace_frontier,
)
from certify._threat import Threat, allowed_changes

from ..charts import MOST_TICKS, Chart, staircase
from ..context import AuditContext
from . import BoundSummary, Finding, PageRegion, Section, Topic

_TARGET_RISK = 0.1
_LEAST_FORECAST_SHARE = 2e-5
_THOUSANDS = ("", "k", "M", "B", "T")
_OF_GROUPS = {
    Assumption.INDEPENDENT_GROUPS,
    Assumption.INDEPENDENT_TEST_GROUPS,
    Assumption.UNGROUPED_TEST_ROWS,
}


@dataclass(frozen=True)
class NoiseBoundSummary(BoundSummary):
    target_risk: float
    required_samples: int | None


@dataclass(frozen=True)
class FrontierPoint:
    n_balls: int
    risk: float
    required_samples: int


@dataclass(frozen=True)
class NoiseSummary:
    noise_rate: float
    n_train: int
    sharp: NoiseBoundSummary | None
    theorem2: NoiseBoundSummary
    frontier: tuple[FrontierPoint, ...]
    forecast: BoundSummary | None
    threat: Threat | None = None
    """The symmetric part of the report's threat that these bounds use, if that has rules."""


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


def measure_noise(context: AuditContext, request: NoiseRequest) -> NoiseSummary:
    sample, geometry = context.sample.narrowed("The section on noise"), context.scan.geometry
    if sample is not context.sample:
        geometry = geometry_of(sample, geometry.divisors)
    split, rate = replace(context.split, sample=sample), request.rate
    execution, shares = context.execution, context.shares
    if min(len(split.probes), len(split.training)) < LEAST_ROWS:
        raise ValueError(
            f"too few rows for the noise bounds: they need {LEAST_ROWS} training rows and {LEAST_ROWS} "
            f"test or held-out rows, and there are {len(split.training):,} and {len(split.probes):,}"
        )
    if shares.get("forecast", 1) < _LEAST_FORECAST_SHARE:
        raise ValueError("the forecast would take too many draws of the noise at this delta; raise delta")
    if request.clean_labels and len(np.unique(sample.labels.codes[split.training])) < 2:
        raise ValueError("the forecast changes labels to other classes, and these rows have one class only")
    independent = one_of_each_group(sample.groups, len(sample), context.seed)
    n_train = request.n_train or len(independent)
    n_classes = max(2, len((sample.test_labels or sample.labels).classes))
    frontier = trace_frontier(split, geometry, execution, rate, n_classes, shares["theorem2"])
    sharp = predicted = None
    if "sharp" in shares:
        # Where nothing was chosen from the training rows, they are as good as the held-out ones.
        is_unused = split.held_out and context.radius_given and sample.threat.scale is None
        tested = replace(split, probes=independent) if is_unused else split
        # Its two claims, the risk at n_train and the rows for the target, take half of its share each.
        bounds = [sharp_bound(tested, geometry, execution, rate, n_train, shares["sharp"] / 2)]
        if not split.held_out and sample.test_groups is None:
            # Near copies among the test rows would vouch for each other, so the training rows must agree.
            bounds.append(
                sharp_bound(split, geometry, execution, rate, n_train, shares["sharp"] / 2, geometry.rows)
            )
        sharp = _weakest(*bounds)
    if "forecast" in shares:
        found = forecast_of(NoisyFloors(split, geometry, execution), rate, shares["forecast"])
        predicted = BoundSummary(
            lower_bound=found.lower_bound, evidence=found.evidence, assumptions=found.assumptions
        )
    points = zip(frontier.n_balls.tolist(), frontier.risks.tolist(), frontier.required_samples, strict=True)
    return NoiseSummary(
        noise_rate=rate,
        n_train=n_train,
        sharp=sharp,
        theorem2=_weakest(theorem2_bound(frontier, n_train)),
        frontier=tuple(
            FrontierPoint(n_balls=n, risk=risk, required_samples=size) for n, risk, size in points
        ),
        forecast=predicted,
        threat=None if sample is context.sample else sample.threat,
    )


def _weakest(*bounds: Any) -> NoiseBoundSummary:
    """Summarise the weakest of these bounds, which holds whenever the first does."""
    try:
        n_rows = max(bound.required_samples(_TARGET_RISK) for bound in bounds)
    except ValueError:  # No size is enough.
        n_rows = None
    return NoiseBoundSummary(
        lower_bound=min(float(bound.lower_bound) for bound in bounds),
        evidence=bounds[0].evidence,
        assumptions=bounds[0].assumptions,
        target_risk=_TARGET_RISK,
        required_samples=n_rows,
    )


@dataclass(frozen=True)
class NoiseSection(Section):
    template = "noise.html"
    claim_names: ClassVar[dict[str, str]] = {
        "sharp": "the noise bound",
        "theorem2": "Theorem 2",
        "forecast": "the forecast",
    }

    noise: NoiseSummary | None

    @property
    def page_region(self) -> PageRegion:
        return PageRegion.DETAILS

    @property
    def has_bound_to_show(self) -> bool:
        return self.noise is not None

    def summary_lines(self, topic: Topic) -> list[tuple[str, str]]:
        if (noise := self.noise) is None:
            return []
        bounds = filter(None, (noise.sharp or noise.theorem2, noise.forecast))
        return [*(("Noise:", bound.sentence) for bound in bounds), ("", self.threat_line())]

    def threat_line(self) -> str:
        if self.noise is None or (threat := self.noise.threat) is None:
            return ""
        free = f" Free: {listed(threat.free)}." if threat.free else ""
        return (
            "The noise bounds use a symmetric part of your threat, and so hold for all of it. "
            f"{allowed_changes(threat, is_guess=False)}{free}"
        )

    def findings(self) -> list[Finding]:
        if (noise := self.noise) is None:
            return []
        rate, sharp, theorem2 = f"{100 * noise.noise_rate:.4g}%", noise.sharp, noise.theorem2
        size = counted(noise.n_train, "group" if _OF_GROUPS & set(theorem2.assumptions) else "row")
        about = (
            f"Every classifier that fits a fresh training set of {size}, each label wrong with chance "
            f"{rate}, on new inputs."
        )
        found = []
        if sharp is not None:
            found.append(Finding("Noise bound", sharp, sharp.lower_bound, about + _rows_needed(sharp)))
            about = "The same claim, by Theorem 2 of Paleka and Sanyal."
        found.append(Finding("Theorem 2", theorem2, theorem2.lower_bound, about + _rows_needed(theorem2)))
        if (forecast := noise.forecast) is not None:
            rows = "these rows"
            if Assumption.FITS_REPEATED_ANCHORS in forecast.assumptions:
                rows = "the rows not held out (less any identical ones whose labels differ)"
            elif Assumption.FITS_AGREED_LABELS in forecast.assumptions:
                rows += " (less any identical ones whose labels differ)"
            about = f"Every classifier that fits {rows}, were each mislabelled with chance {rate}."
            found.append(Finding("Forecast", forecast, forecast.lower_bound, about))
        return found

    def chart(self) -> Chart | None:
        """Chart the frontier against the logarithm of the rows needed. It never passes a quarter."""
        if (noise := self.noise) is None or not noise.frontier:
            return None
        points = sorted((math.log10(point.required_samples), point.risk) for point in noise.frontier)
        decades, risks = zip(*points, strict=True)
        size = math.log10(noise.n_train)
        start, end = math.ceil(min(size, *decades)) - 1, math.floor(max(size, *decades)) + 1
        ticks = range(start, end + 1, math.ceil((end - start) / MOST_TICKS))
        return Chart(
            x_title="Training rows",
            x_start=start,
            x_end=end,
            x_ticks=[(decade, _power_of_ten(decade)) for decade in ticks],
            y_end=0.25,
            n_y_steps=5,
            bound=staircase(decades, risks, start, end),
            measured=[],
            point=(size, noise.theorem2.lower_bound),
            point_text=f"{percent_down(noise.theorem2.lower_bound)} at {noise.n_train:,} rows",
        )


def _rows_needed(bound: NoiseBoundSummary) -> str:
    target = f"{100 * bound.target_risk:g}%"
    if bound.required_samples is None:
        return f" From these rows it cannot reach {target} at any size."
    return f" It reaches {target} from {counted(bound.required_samples, 'row')}."


def _power_of_ten(decade: int) -> str:
    is_named = 0 <= decade < 3 * len(_THOUSANDS)
    return f"{10 ** (decade % 3)}{_THOUSANDS[decade // 3]}" if is_named else f"1e{decade}"
