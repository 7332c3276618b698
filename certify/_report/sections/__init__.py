"""The sections of a report. Each module has one's stored figures, how they are measured, and a `Section`.

A `Section` is a view of the figures that it is given. It words them for the summary and the explanation,
fills the template of its own name, and holds its rules for a comparison and for the gate. It overrides only
the methods that it needs.
"""

from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import ClassVar, NamedTuple, Self

from certify._core.results import Result
from certify._core.terminal import printable
from certify._core.wording import Evidence, percent_down

from ..header import Header

CLASSES_SHOWN = 30
"""The most lines of a table of classes."""
_LONGEST_NAME = 24


class Topic(IntEnum):
    """What a report can open with, the most important first."""

    TRIGGER = auto()
    MODEL = auto()
    FLOOR = auto()
    FAULT = auto()
    LIKELY_MISTAKE = auto()
    ROWS = auto()
    FEW_COMPARED = auto()
    NOTHING = auto()


class PageRegion(IntEnum):
    """Where on the page a section stands. The bounds side by side come before the details."""

    TOP = auto()
    FINDINGS = auto()
    BACKGROUND = auto()
    DETAILS = auto()


class Headline(NamedTuple):
    """A sentence that a section offers as the opening. The page sets `figure` large, above `caption`."""

    topic: Topic
    sentence: str
    figure: str = ""
    caption: str = ""
    detail: str = ""


class StoredResult(Result):
    """A result in plain values. The report words it from those, so its sentence never comes from a file."""

    evidence: Evidence
    assumptions: tuple[str, ...]
    _sentence = ""

    def _lines(self) -> list[str]:
        return [self._sentence]


@dataclass(frozen=True)
class BoundSummary(StoredResult):
    lower_bound: float
    evidence: Evidence
    assumptions: tuple[str, ...]


class Finding(NamedTuple):
    """One bound on the share of inputs that can be fooled at the report's radius."""

    name: str
    result: StoredResult
    share: float
    about: str
    """Says which classifiers it speaks of, and on which inputs."""
    own_sentence: str = ""

    @property
    def sentence(self) -> str:
        return self.own_sentence or self.in_full

    @property
    def in_full(self) -> str:
        share = f"at least {percent_down(self.share)} fooled" if self.share else "no risk shown"
        return f"{self.name}: {share} ({self.result.evidence}). {self.about}"


@dataclass(frozen=True)
class Difference:
    """How one section differs between two reports."""

    figures: list[tuple[str, str | None, str | None]] = field(default_factory=list)
    """Lines of a table: a name, the old figure and the new one."""
    notes: list[str] = field(default_factory=list)
    unlike: dict[str, bool] = field(default_factory=dict)
    """For each setting that both audits must share to answer one question, whether it differs."""
    not_compared: list[str] = field(default_factory=list)
    """Why a part of this section cannot be compared, although the rest of the reports can."""


@dataclass(frozen=True)
class Section:
    template: ClassVar[str | None] = None
    """A file in templates/, which may define the macros `masthead`, `opening` and `body`."""
    claim_names: ClassVar[dict[str, str]] = {}
    """What a sentence calls each of its claims that takes a share of delta."""

    header: Header

    @property
    def page_region(self) -> PageRegion:
        return PageRegion.FINDINGS

    @property
    def has_bound_to_show(self) -> bool:
        """Whether it is a reason for the page to set all findings side by side."""
        return False

    def headlines(self) -> list[Headline]:
        return []

    def summary_table(self) -> str:
        """Give a block that stands between the opening and the entries, ready for a terminal."""
        return ""

    def summary_lines(self, topic: Topic) -> list[tuple[str, str]]:
        """List its entries in the summary, each with a label. `topic` is that of the main headline."""
        return []

    def warnings(self) -> list[str]:
        return []

    def explanation(self) -> list[str]:
        """List its blocks of the explanation, ready for a terminal. Empty ones are dropped."""
        return []

    def findings(self) -> list[Finding]:
        return []

    def difference(self, old: Self) -> Difference:
        return Difference()

    def regressions(self, old: Self, rise: float, *, is_comparable: bool) -> list[str]:
        """Say what got worse, by more than `rise` where it is a share."""
        return []

    def failures(self, limit: float) -> list[str]:
        """Give the evidence on which the gate fails."""
        return []

    def missing_evidence(self, limit: float) -> list[str]:
        """Say why a low risk is no evidence, so that the gate cannot pass."""
        return []


def above(limit: float) -> str:
    return f"is above --fail-above {100 * limit:.10g}%"


def short(name: object) -> str:
    """Fit a label, an id or a cell into a table for a terminal."""
    text = printable(str(name))
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."
