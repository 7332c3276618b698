"""From the conflicts among independent rows to a floor on new inputs, for every classifier."""

from dataclasses import dataclass

from certify._core.assumptions import Assumption
from certify._core.results import Result
from certify._core.slices import part_of
from certify._core.statistics import lower_limit
from certify._core.wording import Evidence, confidence, counted, percent_down
from certify._inputs import (
    Geometry,
    Sample,
    Threat,
    UnderThreat,
    attack_assumptions,
    every_classifier,
    one_of_each_group,
    threat_lines,
    within,
)
from certify_kernels import Execution

from .graph import ConflictGraph
from .search import search


@dataclass(frozen=True, repr=False, kw_only=True)
class ConflictFloor(UnderThreat, Result):
    """A lower bound on the robust loss of every classifier on new inputs, whatever it was trained on.

    The best classifier does not depend on the rows, so its losses on them are binomial. They are at least
    `n_lost` of `n_rows`. It is a loss against labels as noisy as these, and not against the true ones.
    """

    _shown = ("lower_bound", "delta", "n_lost", "n_rows")

    threat: Threat
    n_lost: int
    n_rows: int
    delta: float
    grouped: bool
    evidence: Evidence = "statistical"

    @property
    def lower_bound(self) -> float:
        return lower_limit(self.n_lost, self.n_rows, self.delta)

    @property
    def assumptions(self) -> tuple[str, ...]:
        independent = Assumption.INDEPENDENT_GROUPS if self.grouped else Assumption.DRAWN_ROWS
        return (*attack_assumptions(self.threat), independent, Assumption.BLIND_SETTINGS)

    def _lines(self) -> list[str]:
        unit = "group" if self.grouped else "row"
        return [
            f"If the {counted(self.n_rows, unit)} are independent draws, then with {confidence(self.delta)} "
            f"confidence {every_classifier(self.threat)} can be fooled {within(self.threat)} on at least "
            f"{percent_down(self.lower_bound)} of new inputs, against labels as noisy as these "
            "(statistical).",
            *threat_lines(self.threat),
        ]


def conflict_floor(
    sample: Sample, geometry: Geometry, n_lost: int, delta: float, seed: int, execution: Execution
) -> ConflictFloor | None:
    """`n_lost` is that of all rows. None under a scale: the best classifier would depend on the rows."""
    if sample.threat.scale is not None:
        return None
    drawn = one_of_each_group(sample.groups, len(sample), seed)
    if len(drawn) < len(sample):
        rows, codes = part_of(geometry.rows, drawn), sample.labels.codes[drawn]
        n_lost = search(ConflictGraph.of(rows, codes, sample.threat.radius, geometry.metric, execution))[
            0
        ].n_lost
    grouped = sample.groups is not None
    return ConflictFloor(threat=sample.threat, n_lost=n_lost, n_rows=len(drawn), delta=delta, grouped=grouped)
