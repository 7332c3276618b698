"""The floor at every training error."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import ClassVar, Self

from certify._bounds import RiskTradeoff, tradeoff_of
from certify._core.arguments import as_fraction
from certify._core.wording import percent_down, percent_up
from certify._threat import inputs_of

from ..charts import LEAST_DRAWN, Chart, round_step, round_ticks
from ..context import AuditContext
from . import BoundSummary, Difference, Finding, PageRegion, Section, Topic
from .floor import FloorSummary

_TARGET_RISKS = (0.1, 0.05, 0.01)
_ERROR_COMPARED = 0.01


@dataclass(frozen=True)
class TradeoffSummary(BoundSummary):
    train_errors: tuple[float, ...]
    lower_bounds: tuple[float, ...]
    upper_ends: tuple[float, ...]
    target_risk: float | None
    error_needed: float | None

    def at(self, train_error: float) -> float:
        """The floor for the classifiers with at most this training error, which may be picked afterwards."""
        return (*self.lower_bounds, 0.0)[
            bisect_left(self.train_errors, as_fraction(train_error, "train_error", zero=True, one=True))
        ]


def measure_tradeoff(context: AuditContext) -> tuple[TradeoffSummary, RiskTradeoff] | tuple[None, None]:
    """Return the summary and the result itself, unless no training error could leave any risk."""
    scan = context.scan
    if not (len(scan.left_out) or (scan.probe_distances <= context.sample.threat.radius).any()):
        return None, None
    found = tradeoff_of(scan, context.shares["tradeoff"], context.execution, context.near_pairs())
    target = next((risk for risk in _TARGET_RISKS if risk <= found.lower_bound), None)
    summary = TradeoffSummary(
        lower_bound=found.lower_bound,
        evidence=found.evidence,
        assumptions=context.on_real_rows(found.assumptions),
        train_errors=tuple(found.train_errors.tolist()),
        lower_bounds=tuple(found.lower_bounds.tolist()),
        upper_ends=tuple(found.upper_ends.tolist()),
        target_risk=target,
        error_needed=None if target is None else found.error_needed(target),
    )
    return summary, found


@dataclass(frozen=True)
class TradeoffSection(Section):
    template = "tradeoff.html"
    claim_names: ClassVar[dict[str, str]] = {"tradeoff": "the trade-off"}

    tradeoff: TradeoffSummary | None
    floor: FloorSummary
    model_error: float | None

    @property
    def page_region(self) -> PageRegion:
        return PageRegion.FINDINGS if self.floor.lower_bound else PageRegion.BACKGROUND

    def summary_lines(self, topic: Topic) -> list[tuple[str, str]]:
        return [("Give up:", self.tradeoff.sentence)] if self.tradeoff and self.tradeoff.target_risk else []

    def findings(self) -> list[Finding]:
        if (tradeoff := self.tradeoff) is None:
            return []
        threat = self.header.threat
        among = f" on {inputs_of(threat)}" if threat._has_goal else ""
        if tradeoff.target_risk is None or tradeoff.error_needed is None:
            line = (
                f"At the least training error that any model can reach, the floor{among} is "
                f"{percent_down(tradeoff.lower_bound)}."
            )
        else:
            line = (
                f"To get under {tradeoff.target_risk:.0%} risk{among}, a model must give up at least "
                f"{percent_down(tradeoff.error_needed)} of these labels."
            )
        about = f"Every classifier that fits as many of these labels as any can. {line}"
        return [Finding("Trade-off", tradeoff, tradeoff.lower_bound, about, line)]

    def chart(self) -> Chart | None:
        tradeoff = self.tradeoff
        if tradeoff is None or not (self.floor.lower_bound or tradeoff.lower_bound >= LEAST_DRAWN):
            return None
        errors, whose = tradeoff.train_errors, "" if self.model_error is None else "your model's "
        marked = self.floor.train_error if self.model_error is None else self.model_error
        if marked is None:
            marked = tradeoff.error_needed or errors[0]
        end, floor = 1.1 * max(errors[-1], marked) or 0.01, tradeoff.at(marked)
        # A bound holds up to its step, so the line falls just after each.
        steps = zip((errors[0], *errors[:-1]), errors, tradeoff.lower_bounds, strict=True)
        return Chart(
            x_title="Training error",
            x_end=end,
            x_ticks=[(error, f"{100 * error:.6g}%") for error in round_ticks(end)],
            y_end=min(1.0, 4 * round_step(1.5 * max(*tradeoff.upper_ends, 0.01))),
            bound=[point for first, last, share in steps for point in ((first, share), (last, share))],
            measured=list(zip(errors, tradeoff.upper_ends, strict=True)),
            point=(marked, floor),
            point_text=f"{percent_down(floor)} at {whose}{percent_up(marked)} error",
        )

    def difference(self, old: Self) -> Difference:
        was, now = (
            None if tradeoff is None else percent_down(tradeoff.at(_ERROR_COMPARED))
            for tradeoff in (old.tradeoff, self.tradeoff)
        )
        return Difference([(f"floor at {_ERROR_COMPARED:.0%} training error", was, now)])
