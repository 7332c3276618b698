"""The risk floor at the report's radius, and its curve over all radii."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context, Decimal
from itertools import accumulate
from typing import ClassVar, Self

import numpy as np

from certify._bounds import RiskCurve, RiskFloor, floor_with_errors
from certify._certificates import Document, fitting, floor_sentence, left_out_line
from certify._core.arguments import as_radius
from certify._core.terminal import WIDTH, table, wrapped
from certify._core.wording import counted, percent_down, radius_up
from certify._threat import inputs_of, norm_named, within

from ..charts import LEAST_DRAWN, Chart, round_ticks, staircase
from ..context import AuditContext
from . import BoundSummary, Difference, Finding, Headline, PageRegion, Section, Topic, above
from .coverage import CoverageSummary, shortfall_line
from .data import distances_line
from .rows import Row
from .threat import harmless_line

_RISKS_LISTED = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
_THREE_DIGITS_UP = Context(prec=3, rounding=ROUND_CEILING)
_SHARE_IN_VIEW = 0.95


@dataclass(frozen=True)
class FloorSummary(BoundSummary):
    estimate: float
    n_vulnerable: int
    n_probes: int
    positive_from: float | None
    train_error: float | None = None


@dataclass(frozen=True)
class CurveSummary:
    radii: tuple[float, ...]
    lower_bounds: tuple[float, ...]
    estimates: tuple[float, ...]

    def at(self, radius: float) -> float:
        """The floor at any radius, also one that was picked after seeing the curve."""
        return (0.0, *self.lower_bounds)[bisect_right(self.radii, as_radius(radius))]


def measure_floor(
    context: AuditContext, train_error: float | None
) -> tuple[FloorSummary, CurveSummary, Document]:
    """Return the floor, the curve and the floor's certificate. A guessed radius is read from the curve."""
    scan, shares, radius = context.scan, context.shares, context.sample.threat.radius
    curve = scan.curve(shares["curve"])
    claim: RiskFloor | RiskCurve
    if train_error is not None:
        claim = floor_with_errors(scan, train_error, shares["floor"], context.execution)
    else:
        claim = scan.floor(shares["floor"]) if context.radius_given else curve
    if isinstance(claim, RiskCurve):
        lower_bound, n_vulnerable = claim.at(radius), int(np.sum(claim.probe_distances <= radius))
    else:
        lower_bound, n_vulnerable = claim.lower_bound, claim.n_vulnerable
    floor = FloorSummary(
        lower_bound=lower_bound,
        evidence=claim.evidence,
        assumptions=context.on_real_rows(claim.assumptions),
        estimate=n_vulnerable / claim.n_probes,
        n_vulnerable=n_vulnerable,
        n_probes=claim.n_probes,
        positive_from=claim.positive_from if claim.positive_from < np.inf else None,
        train_error=train_error,
    )
    estimates = np.searchsorted(np.sort(curve.probe_distances), curve.radii, side="right") / curve.n_probes
    steps = (tuple(values.tolist()) for values in (curve.radii, curve.lower_bounds, estimates))
    return floor, CurveSummary(*steps), claim._document()


@dataclass(frozen=True)
class FloorSection(Section):
    template = "floor.html"
    claim_names: ClassVar[dict[str, str]] = {"floor": "the floor", "curve": "the floor at all radii"}

    floor: FloorSummary
    curve: CurveSummary
    coverage: CoverageSummary | None
    rows: tuple[Row, ...]

    @property
    def page_region(self) -> PageRegion:
        return PageRegion.FINDINGS if self.floor.lower_bound else PageRegion.BACKGROUND

    @property
    def has_bound_to_show(self) -> bool:
        return self.floor.lower_bound > 0

    @property
    def _fits(self) -> str:
        data = self.header.data
        return fitting(
            n_usable=data.n_anchors if data.n_left_out else None, train_error=self.floor.train_error
        )

    def sentence(self) -> str:
        threat, embedding = self.header.threat, self.header.embedding
        encoder = f", with nearness measured by the encoder {embedding.encoder!r}" if embedding else ""
        if self.floor.lower_bound:
            return (
                f"{floor_sentence(threat, self.header.delta, self._fits, self.floor.lower_bound)}{encoder}."
            )
        bound = "" if self.floor.train_error is None else f" on a classifier that {self._fits}"
        return (
            f"These labels force no provable risk {within(threat).removesuffix(',')}{bound}{encoder}: the "
            "floor is 0. That is no evidence of robustness."
        )

    def headlines(self) -> list[Headline]:
        if not self.floor.lower_bound:
            return []
        return [Headline(Topic.FLOOR, self.sentence(), percent_down(self.floor.lower_bound), "risk floor")]

    def summary_lines(self, topic: Topic) -> list[tuple[str, str]]:
        return [("Floor:", self.line(topic)), ("Further:", self._further_line())]

    def line(self, topic: Topic) -> str:
        """State the floor, unless it is the headline. A floor of 0 comes with its cause, unless that is."""
        if self.floor.lower_bound:
            return "" if topic == Topic.FLOOR else self.sentence()
        line, coverage, first = (
            "0, which is no evidence of robustness.",
            self.coverage,
            self.floor.positive_from,
        )
        if first is not None:
            reach = f"It turns positive at radius {radius_up(first)}."
        else:
            reach = f"It is 0 at every radius{' that was tried' if self.header.threat._rules else ''}."
        if topic == Topic.MODEL:
            return line
        if topic in (Topic.LIKELY_MISTAKE, Topic.FEW_COMPARED):
            return f"{line} {reach}"
        if coverage and coverage.shortfall == "fixed_columns" and not coverage._is_likely_mistake:
            return f"{line} Few rows agree on all fixed columns."
        if shortfall := shortfall_line(self.header, coverage):
            return f"{line} {shortfall} {reach}"
        return f"{line} {self._cause()}"

    def _further_line(self) -> str:
        """A guessed threat may be far too small, so the floor at larger radii is part of the answer."""
        threat = self.header.threat
        further = [step for step in self.landmarks() if float(step[0]) > threat.radius][:5][::2]
        # The curve binds only classifiers that fit every usable row.
        if self.header.radius_given or self.floor.train_error is not None or not further:
            return ""
        (radius, floor), *others = further
        first = (
            f"{floor} at {radius} times the budgets" if threat._has_budgets else f"{floor} at radius {radius}"
        )
        return f"The floor is {', '.join([first, *(f'{floor} at {radius}' for radius, floor in others)])}."

    def _cause(self) -> str:
        floor, data, threat = self.floor, self.header.data, self.header.threat
        rows, first = inputs_of(threat, counted(floor.n_probes, data._test_row)), floor.positive_from
        if threat.target is not None:
            near = f"a training row labelled {threat.target!r:.80}"
        elif self.header._has_probe_labels:
            near = "a training row with a label other than their own"
        else:
            near = "two differently labelled rows"
        if floor.n_vulnerable and threat._rules and floor.train_error is None:
            return (
                f"Of {rows}, {floor.n_vulnerable:,} can reach {near}. Wrong labels cause this, and so do "
                "classes that lie close together."
            )
        if floor.train_error is not None and first is not None and first <= threat.radius:
            least = f"at least {floor.n_vulnerable:,} of {rows}"
            return f"Whichever labels it gives up, {least} stay that close to {near}."
        if floor.n_vulnerable:
            return (
                f"Of {rows}, {floor.n_vulnerable:,} lie that close to {near}. The classifier has learnt an "
                "answer there that is wrong for them. Wrong labels cause this, and so do classes that lie "
                "close together."
            )
        if data.n_left_out and floor.train_error is None:
            near += f" (leaving out {data.n_left_out:,} that identical rows contradict)"
        if first is None and threat._rules:
            return f"The rules let none of {rows} reach {near}, at any radius that was tried."
        if first is None and threat._has_budgets:
            return (
                f"None of {rows} agrees on all fixed columns with {near}, so the floor is 0 at every radius."
            )
        if first is None:
            return (
                "The floor is 0 at every radius, because the rows that can be fitted hold one class at most."
            )
        reaches = "can reach" if threat._rules else "lies that close to"
        return (
            f"None of {rows} {reaches} {near}. The floor turns positive at radius {radius_up(first)}; a "
            "model may be fooled much sooner."
        )

    def paragraphs(self) -> list[str]:
        """Say what the floor means, and what causes it."""
        data, embedding, target = self.header.data, self.header.embedding, self.header.threat.target
        success = "wrong" if target is None else f"{target!r:.80}"
        paragraphs = [
            "A classifier fits the labels if it gives every training row its label. It is fooled on an input "
            f"if a change that the threat allows can make its answer {success}. {self._cause()}"
        ]
        if data.n_left_out and self.floor.train_error is None:
            paragraphs.append(left_out_line(data.n_left_out, held_out=data.held_out))
        if embedding:
            kind = embedding.kind
            paragraphs.append(
                f"The floor binds every classifier of the {kind}s, whether or not it uses this encoder, "
                f"because what fools it is a real training {kind}. That {kind} is near by the encoder's "
                "measure; it need not be one of the harmless changes, and a person may see a difference that "
                "matters. The pairs show that."
            )
        return paragraphs

    def advice(self) -> str:
        if not (self.floor.lower_bound and self.rows):
            return ""
        totals = list(accumulate(sorted((row.blame for row in self.rows), reverse=True)))
        n_first = bisect_left(totals, totals[-1] / 2) + 1
        rows = f"{n_first:,} of the rows to re-check {'carries' if n_first == 1 else 'carry'}"
        return (
            f"To lower the risk, correct wrong labels ({rows} half of the blame), or train a model that does "
            "not fit every label."
        )

    def landmarks(self) -> list[tuple[str, str]]:
        """List a few round radii along the curve, each with its floor."""
        curve = self.curve
        if not curve.radii:
            return []
        steps = (min(bisect_left(curve.lower_bounds, risk), len(curve.radii) - 1) for risk in _RISKS_LISTED)
        radii = sorted({float(_THREE_DIGITS_UP.plus(Decimal(str(curve.radii[step])))) for step in steps})
        return [(radius_up(radius), percent_down(curve.at(radius))) for radius in radii]

    def explanation(self) -> list[str]:
        blocks = [*map(wrapped, self.paragraphs()), wrapped(self.advice())]
        if steps := self.landmarks():
            lines = [("radius", "floor"), *steps]
            across = table(list(zip(*lines, strict=True)))
            title = "The floor at other radii (a little lower, so that all of them hold at once):"
            blocks.append(f"{title}\n{across if len(across.splitlines()[0]) <= WIDTH else table(lines)}")
        return blocks

    def findings(self) -> list[Finding]:
        about = f"Every classifier that {self._fits}, on new {inputs_of(self.header.threat)}."
        return [Finding("Risk floor", self.floor, self.floor.lower_bound, about, self.sentence())]

    @property
    def has_chart(self) -> bool:
        return bool(self.floor.lower_bound) or max(self.curve.lower_bounds, default=0) >= LEAST_DRAWN

    def chart_notes(self) -> tuple[str, str]:
        """Return the typical distances between rows, and those of harmless changes."""
        return distances_line(self.header.data), harmless_line(self.header.embedding)

    def chart(self) -> Chart:
        curve, threat, embedding = self.curve, self.header.threat, self.header.embedding
        changes = embedding.harmless if embedding else ()
        notes = sorted((change.median, f"{change.name} {change.median:g}") for change in changes)
        # The view ends past the report's radius and nearly all of the curve, so outliers do not squash it.
        n_in_view = bisect_left(curve.estimates, _SHARE_IN_VIEW * max(curve.estimates, default=0)) + 1
        end = 1.15 * max(threat.radius, *curve.radii[:n_in_view], *(at for at, _ in notes), 0) or 1.0
        return Chart(
            x_title=f"Radius ({norm_named(threat._norm).symbol})",
            x_end=end,
            x_ticks=[(radius, f"{radius:.6g}") for radius in round_ticks(end)],
            bound=staircase(curve.radii, curve.lower_bounds, 0, end),
            measured=staircase(curve.radii, curve.estimates, 0, end),
            point=(threat.radius, self.floor.lower_bound),
            point_text=f"{percent_down(self.floor.lower_bound)} at radius {radius_up(threat.radius)}",
            notes=notes,
        )

    def difference(self, old: Self) -> Difference:
        was, now = old.floor, self.floor
        before, after = (f"{floor.n_vulnerable:,} of {floor.n_probes:,}" for floor in (was, now))
        return Difference(
            figures=[
                ("floor", percent_down(was.lower_bound), percent_down(now.lower_bound)),
                ("vulnerable rows", before, after),
            ],
            unlike={"training errors": was.train_error != now.train_error},
        )

    def regressions(self, old: Self, rise: float, *, is_comparable: bool) -> list[str]:
        return (
            ["the floor rose"]
            if is_comparable and self.floor.lower_bound - old.floor.lower_bound > rise
            else []
        )

    def failures(self, limit: float) -> list[str]:
        floor = self.floor.lower_bound
        return [f"the floor of {percent_down(floor)} {above(limit)}"] if floor > limit else []
