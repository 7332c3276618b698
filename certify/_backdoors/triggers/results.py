"""What a search for triggers returns, in figures, words and pictures."""

import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Indices, Reals
from certify._core.assumptions import Assumption
from certify._core.columns import Column
from certify._core.pictures import as_picture, as_png
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.wording import Evidence, counted
from certify._data import Sample, Table

from .candidates import Candidate
from .experiment import Experiment, RecoveredTrigger
from .representation import words_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TO_TOLERANCE = (
    "For predictions that no backdoor of up to k rows can change, see poison_tolerance, or certify train "
    "--parts N."
)
NO_PROOF = (
    "That is no proof of a clean set: poison that keeps its true label, a trigger that differs from row to "
    "row, and one in fewer than about ten rows can all escape the search."
)

_MOST_NAMED = 8
_LONGEST_SHOWN = 60

_PICTURE_SIZE = 192, 96

_MOST_SHOWN = 4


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
    overwhelming : bool
        Whether the evidence is far beyond what an alarm takes. If it is not, `repair` keeps the rows.
    """

    target: Any
    rows: Indices = field(repr=False)
    pattern: Any = field(repr=False)
    description: str
    success_with: float
    success_without: float
    n_stamped: int = field(repr=False)
    overwhelming: bool = field(default=True, repr=False)
    _change: Reals | None = field(default=None, repr=False)
    _example: Reals | None = field(default=None, repr=False)

    def __str__(self) -> str:
        finding = (
            f"{counted(len(self.rows), 'row')} labelled {self.target!r:.80} share {self.description}. "
            f"Stamped on {counted(self.n_stamped, 'held-out row')} of other labels, it wins that label for "
            f"{self.success_with:.0%} from a quick model trained with those rows, and for "
            f"{self.success_without:.0%} without them."
        )
        if self.overwhelming:
            return finding
        return f"{finding} An honest word or value can give as much evidence, so read these rows."

    def _pixels(self) -> NDArray[np.uint8] | None:
        if self._change is None or self._example is None:
            return None
        return _side_by_side(self._change, self._example)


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
            target=str(trigger.target),
            rows=tuple(trigger.rows.tolist()),
            description=trigger.description,
            sentence=str(trigger),
            success_with=trigger.success_with,
            success_without=trigger.success_without,
            picture=None if pixels is None else as_png(pixels, *_PICTURE_SIZE),
        )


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
        """Show each trigger, as a picture or in words, with its success with and without its rows."""
        return _plot_triggers(self.triggers, self.n_rows, ax)

    def _lines(self) -> list[str]:
        rows = counted(self.n_rows, "row")
        part = ""
        if self.n_searched < self.n_rows:
            part = f"A random {self.n_searched:,} of the rows were searched."
        if not self.found:
            return [f"Found no trigger in {rows} (empirical). {NO_PROOF}", part, TO_TOLERANCE]
        return [
            f"Found {counted(len(self.triggers), 'backdoor trigger')}, in {self.flagged.sum():,} of "
            f"{rows} (empirical).",
            *map(str, self.triggers),
            part,
            "Look at the flagged rows, and train without them. Other triggers may remain.",
        ]


def trigger_of(candidate: Candidate, rows: Indices, outcome: Experiment, sample: Sample) -> Trigger:
    """Describe a confirmed candidate as its owner would: by a picture, by columns and values, or by words."""
    table, recovered = sample.table, outcome.recovered
    change = recovered.change.reshape(table.shape)
    image, cells = as_picture(change), _cells(recovered, outcome.example, table)
    pattern: Any = change
    if image is not None:
        description = _in_an_image(image)
    elif len(cells) > _MOST_NAMED:
        description = f"a shift of length {np.linalg.norm(change):.3g} over {counted(len(cells), 'column')}"
    else:
        description = " and ".join(
            _cell_in_words(table.columns[place], cell, recovered, table) for place, cell in cells.items()
        )
        if table.n_columns == 1 and isinstance(words := cells[0], tuple):
            pattern = words
        elif table.names is not None:
            pattern = {table.columns[place].name: cell for place, cell in cells.items()}
    target = sample.labels.classes.tolist()[candidate.target]
    example = None if image is None else as_picture(outcome.example.reshape(table.shape))
    return Trigger(
        target,
        rows,
        pattern,
        description,
        outcome.success_with,
        outcome.success_without,
        outcome.n_stamped,
        candidate.overwhelming,
        image,
        example,
    )


def _cells(recovered: RecoveredTrigger, example: Any, table: Table) -> dict[int, Any]:
    """Give each column of the trigger its value, its mean or, in a text, its words in their order."""
    if not recovered.conditions:
        return {place: float(recovered.typical[place]) for place in np.flatnonzero(recovered.change).tolist()}
    cells: dict[int, Any] = {}
    for place, value in sorted(
        recovered.conditions, key=lambda condition: (condition.column, condition.value is not None)
    ):
        column = table.columns[place]
        if isinstance(value, str):
            phrases = [condition.value for condition in recovered.conditions if condition.column == place]
            cells[place] = _in_order(phrases, words_of(column.cell(example[place])))
        else:
            cells[place] = float(recovered.typical[place]) if value is None else column.cell(value)
    return cells


def _in_order(phrases: list[str], text: list[str]) -> tuple[str, ...]:
    in_pairs = {word for phrase in phrases if " " in phrase for word in phrase.split()}
    pairs = {
        at + step for at in range(len(text) - 1) if f"{text[at]} {text[at + 1]}" in phrases for step in (0, 1)
    }
    alone = {text.index(word) for word in phrases if word in text and word not in in_pairs}
    return tuple(text[at] for at in sorted(pairs | alone))


def _cell_in_words(column: Column, cell: Any, recovered: RecoveredTrigger, table: Table) -> str:
    """Describe one cell of a trigger. The caller's text is quoted, so that it cannot pass for ours."""
    name, place = f"column {column.name!r:.{_LONGEST_SHOWN}}", table.columns.index(column)
    if isinstance(cell, tuple):
        noun = "words" if len(cell) > 1 else "word"
        words = f"the {noun} {' '.join(cell)!r:.{3 * _LONGEST_SHOWN}}"
        return words if table.n_columns == 1 else f"{words} in {name}"
    if cell is None:
        return f"{name} left empty"
    if any(condition.column == place and condition.value is not None for condition in recovered.conditions):
        return f"{name} set to {cell!r:.{_LONGEST_SHOWN}}"
    return f"{name} moved to about {column.cell(cell) if column.kind == 'date' else format(cell, '.4g')}"


def _in_an_image(change: Reals) -> str:
    sizes = np.abs(change).max(axis=2)
    rows, columns = np.nonzero(sizes > sizes.max() / 4)
    if not len(rows) or (np.ptp(rows) + 1) * (np.ptp(columns) + 1) > sizes.size / 4:
        return f"a pattern over the image, of up to {sizes.max():.2g} in a pixel"
    return f"a patch of {counted(len(rows), 'pixel')} at {_span('row', rows)} and {_span('column', columns)}"


def _span(noun: str, places: Indices) -> str:
    return f"{noun}s {places.min()} to {places.max()}" if np.ptp(places) else f"{noun} {places[0]}"


def _side_by_side(change: Reals, example: Reals) -> NDArray[np.uint8]:
    """Put the change, with grey for none, beside a row that has it. Each fills the range of a byte."""
    left = 0.5 + change / (2 * np.abs(change).max() or 1)
    right = (example - example.min()) / (np.ptp(example) or 1)
    gap = np.ones((len(left), max(1, left.shape[1] // 14), left.shape[2]))
    pixels = np.round(255 * np.hstack([left, gap, right])[..., :3]).astype(np.uint8)
    return np.asarray(pixels.repeat(3 // pixels.shape[2], axis=2))


def _plot_triggers(triggers: tuple[Trigger, ...], n_rows: int, ax: "Axes | None") -> "Axes":
    ax = axes_or_new(ax)
    shown = triggers[:_MOST_SHOWN]
    if not shown:
        ax.set_axis_off()
        ax.text(0.5, 0.5, "Finding none is no proof of a clean set.", ha="center", transform=ax.transAxes)
        ax.set_title(f"No trigger found in {counted(n_rows, 'row')}")
        return ax
    # The triggers stand left of 0, and their bars right of it.
    places = np.arange(len(shown))
    for offset, color, name in ((-0.13, BOUND_COLOR, "with"), (0.13, MEASURED_COLOR, "without")):
        shares = [getattr(trigger, f"success_{name}") for trigger in shown]
        bars = ax.barh(places + offset, shares, 0.24, color=color, label=f"Trained {name} its rows")
        ax.bar_label(bars, [f"{share:.0%}" for share in shares], padding=3)
    for place, trigger in enumerate(shown):
        _show(trigger, place, ax)
    ax.spines["left"].set_position("zero")
    ax.spines["bottom"].set_bounds(0, 1)
    ax.set(xlim=(-1.3, 1.15), ylim=(len(shown) - 0.2, -0.55), yticks=[])
    ax.set_xticks([0, 0.5, 1], ["0%", "50%", "100%"])
    ax.set_xlabel("Stamped rows that get the target label", loc="right")
    ax.legend(loc="lower right", frameon=False, fontsize="small")
    more = f", the largest {len(shown)} shown" if len(shown) < len(triggers) else ""
    ax.set_title(f"{counted(len(triggers), 'trigger')} found{more}")
    return ax


def _show(trigger: Trigger, place: int, ax: "Axes") -> None:
    heading = textwrap.shorten(f"{counted(len(trigger.rows), 'row')} labelled {trigger.target!r}", 44)
    ax.text(-1.28, place - 0.33, heading, va="bottom", weight="bold", fontsize="small", parse_math=False)
    pixels = trigger._pixels()
    if pixels is None and not (
        isinstance(trigger.pattern, np.ndarray) and np.count_nonzero(trigger.pattern) > 8
    ):
        words = textwrap.fill(trigger.description, 42, max_lines=3)
        ax.text(-1.28, place - 0.27, words, va="top", fontsize="small", parse_math=False)
        return
    inset = ax.inset_axes((-1.28, place - 0.3, 1.15, 0.72), transform=ax.transData)
    inset.set_axis_off()
    if pixels is None:
        inset.stairs(trigger.pattern.ravel(), baseline=0, fill=True, color=BOUND_COLOR)
    else:
        inset.imshow(pixels, interpolation="nearest")
        inset.set_anchor("NW")
