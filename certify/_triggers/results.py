"""What a search for triggers returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.assumptions import Assumption
from certify._core.results import Result
from certify._core.wording import Evidence, counted

from .pictures import as_png, side_by_side
from .plots import plot_triggers
from .shapes import Floats, Indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NO_PROOF = (
    "That is no proof of a clean set: poison that keeps its true label, a trigger that differs from row to "
    "row, and one in fewer than about ten rows can all escape the search."
)


@dataclass(frozen=True, eq=False)
class Trigger:
    """A pattern that rows of other labels were given, along with one target label.

    Attributes
    ----------
    target : label
    rows : array of int
        The indices of the rows that have the pattern and the target label.
    pattern : array, dict or tuple of str
        For arrays, what the trigger adds to a row on average, in the row's shape. For named columns, their
        values (None for an empty cell). For text, its words in lower case.
    description : str
    success_with, success_without : float
        The share of `n_stamped` held-out rows of other labels that get the target label once the pattern is
        stamped on them, from a quick model trained with and without `rows`.
    n_stamped : int
    """

    target: Any
    rows: Indices = field(repr=False)
    pattern: Any = field(repr=False)
    description: str
    success_with: float
    success_without: float
    n_stamped: int = field(repr=False)
    _change: Floats | None = field(default=None, repr=False)
    _example: Floats | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return (
            f"{counted(len(self.rows), 'row')} labelled {self.target!r:.80} share {self.description}. "
            f"Stamped on {counted(self.n_stamped, 'held-out row')} of other labels, it wins that label for "
            f"{self.success_with:.0%} from a quick model trained with those rows, and for "
            f"{self.success_without:.0%} without them."
        )

    def _pixels(self) -> NDArray[np.uint8] | None:
        return (
            None
            if self._change is None or self._example is None
            else side_by_side(self._change, self._example)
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
        return plot_triggers(self, ax)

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
