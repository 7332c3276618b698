"""Judging a report, against an earlier one or against a limit. Each section brings its own rules."""

from dataclasses import dataclass

from certify._core.terminal import table, wrapped

from .report import Report
from .sections import Difference, Section


@dataclass(frozen=True)
class Comparison:
    """What changed between two audits."""

    old: Report
    new: Report

    @property
    def obstacle(self) -> str | None:
        """Why the two audits answer different questions, if they do."""
        unlike = [what for found in self._differences() for what, differs in found.unlike.items() if differs]
        return f"the audits have different {unlike[0]}" if unlike else None

    def regressions(self, rise: float) -> list[str]:
        """Say what got worse, by more than `rise` where it is a share."""
        is_comparable = self.obstacle is None
        return [
            line
            for old, new in self._pairs()
            for line in new.regressions(old, rise, is_comparable=is_comparable)
        ]

    def missing_evidence(self) -> list[str]:
        """Say why the lack of a regression is no evidence."""
        if self.obstacle:
            return [self.obstacle]
        return [*self._not_compared(), *missing_evidence(self.new)]

    def __str__(self) -> str:
        differences = self._differences()
        figures = [figure for found in differences for figure in found.figures]
        lines = [[name, was or "-", now or "-"] for name, was, now in figures if was or now]
        causes = [self.obstacle] if self.obstacle else self._not_compared()
        notes = [f"Not like for like: {cause}." for cause in causes]
        notes += [note for found in differences for note in found.notes]
        notes.append(
            "A floor is a lower bound: a fall does not show that models became robust. Small changes come "
            "from sampling alone."
        )
        return "\n".join([table([["", "old", "new"], *lines]), *map(wrapped, notes)])

    def _not_compared(self) -> list[str]:
        return [cause for found in self._differences() for cause in found.not_compared]

    def _pairs(self) -> list[tuple[Section, Section]]:
        return list(zip(self.old._sections(), self.new._sections(), strict=True))

    def _differences(self) -> list[Difference]:
        return [new.difference(old) for old, new in self._pairs()]


def failures(report: Report, limit: float) -> list[str]:
    """List the evidence that a risk is above the limit."""
    return [line for section in report._gated_sections() for line in section.failures(limit)]


def missing_evidence(report: Report, limit: float = 1) -> list[str]:
    """List why a low risk in this report is no evidence. A gate passes only if there is no such reason."""
    return [line for section in report._gated_sections() for line in section.missing_evidence(limit)]
