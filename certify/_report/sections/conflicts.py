"""The conflict bound: the training rows on which every classifier can be fooled."""

from dataclasses import dataclass
from typing import Self

from certify._bounds import bound_of
from certify._core.wording import percent_down, percent_up
from certify._threat import lost_rows_line

from ..context import AuditContext
from . import BoundSummary, Difference, Finding, Section


@dataclass(frozen=True)
class ConflictSummary(BoundSummary):
    upper_bound: float


def measure_conflicts(context: AuditContext) -> ConflictSummary:
    found = bound_of(context.sample, context.scan.geometry, context.execution)
    return ConflictSummary(found.lower_bound, found.evidence, found.assumptions, found.upper_bound)


@dataclass(frozen=True)
class ConflictsSection(Section):
    conflicts: ConflictSummary

    @property
    def has_bound_to_show(self) -> bool:
        return self.conflicts.lower_bound > 0

    def findings(self) -> list[Finding]:
        conflicts, embedding = self.conflicts, self.header.embedding
        threat = self.header.threat
        if conflicts.upper_bound == 0 and (threat._rules or threat.whole):
            best = "The rules bring no two rows into conflict."
        elif conflicts.upper_bound == 0:
            best = "No two rows with different labels lie within twice the radius."
        elif conflicts.upper_bound == conflicts.lower_bound:
            best = "The best possible one does exactly that well."
        else:
            best = f"The best possible one is fooled on at most {percent_up(conflicts.upper_bound)} of them."
        classifiers = "Every classifier of any kind,"
        if embedding is not None:
            classifiers = (
                "Only classifiers of the encoder's features, attacked among the features, where a point need "
                f"not be that of any {embedding.kind};"
            )
        about = f"{classifiers} on the training rows as labelled. {best}"
        if conflicts.upper_bound and threat._has_goal:
            about += f" {lost_rows_line(threat)}"
        return [Finding("Conflict bound", conflicts, conflicts.lower_bound, about)]

    def difference(self, old: Self) -> Difference:
        was, now = (percent_down(section.conflicts.lower_bound) for section in (old, self))
        return Difference([("conflict bound", was, now)])
