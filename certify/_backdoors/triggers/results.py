"""What a search for triggers returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.assumptions import Assumption
from certify._core.results import Result
from certify._core.wording import Evidence, counted

from .pictures import as_png
from .plots import plot_triggers
from .trigger import Trigger

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NO_PROOF = (
    "That is no proof of a clean set: poison that keeps its true label, a trigger that differs from row to "
    "row, and one in fewer than about ten rows can all escape the search."
)


@dataclass(frozen=True)
class TriggerSummary:
    """A trigger in plain values, for a report."""

    target: str
    rows: tuple[int, ...]
    description: str
    sentence: str
    success_with: float
    success_without: float
    picture: str | None
    """For images, a PNG in base 64: the trigger, with grey for no change, beside a row that has it."""

    @classmethod
    def of(cls, trigger: Trigger) -> "TriggerSummary":
        pixels = trigger._pixels()
        return cls(
            str(trigger.target), tuple(trigger.rows.tolist()), trigger.description, str(trigger),
            trigger.success_with, trigger.success_without, None if pixels is None else as_png(pixels),
        )  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class TriggerSearch(Result):
    """The triggers that a search found. Its evidence is empirical, and finding none proves nothing.

    Attributes
    ----------
    found : bool
    flagged : array of bool
        For each row, whether it is among the `rows` of a trigger.
    triggers : tuple of Trigger
        The one with the most rows first. No row is in two.
    n_rows, n_searched : int
        A large set is searched on a random part. What is found there is then flagged in all rows.
    """

    triggers: tuple[Trigger, ...]
    n_rows: int
    n_searched: int

    evidence: ClassVar[Evidence] = "empirical"
    assumptions: ClassVar[tuple[str, ...]] = (Assumption.FIXED_TRIGGER, Assumption.NO_OVERRIDING_FEATURE)
    _shown = ("found", "triggers")

    @property
    def found(self) -> bool:
        return bool(self.triggers)

    @property
    def flagged(self) -> NDArray[np.bool_]:
        flagged = np.zeros(self.n_rows, bool)
        for trigger in self.triggers:
            flagged[trigger.rows] = True
        return flagged

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each trigger, as a picture or in words, with its success with and without its rows."""
        return plot_triggers(self.triggers, self.n_rows, ax)

    def _lines(self) -> list[str]:
        rows = counted(self.n_rows, "row")
        part = f"A random {self.n_searched:,} of the rows were searched." * (self.n_searched < self.n_rows)
        if not self.found:
            return [f"Found no trigger in {rows} (empirical). {NO_PROOF}", part]
        return [
            f"Found {counted(len(self.triggers), 'backdoor trigger')}, in {self.flagged.sum():,} of "
            f"{rows} (empirical).",
            *map(str, self.triggers),
            part,
            "Look at the flagged rows, and train without them. Other triggers may remain.",
        ]
