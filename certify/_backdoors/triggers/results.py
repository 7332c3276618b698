"""What a search for triggers returns, in figures, words and pictures."""

import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Indices, Reals
from certify._core.assumptions import Assumption
from certify._core.pictures import as_picture
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.wording import Evidence, counted
from certify._data import Sample, Table

from .decision import Statistics
from .experiment import Experiment
from .representation import Condition, words_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TO_TOLERANCE = (
    "For predictions that no backdoor of up to k rows can change, see poison_tolerance, or certify train "
    "--parts N."
)
NO_PROOF = (
    "That is no proof of a clean set: a trigger in few rows, or one that differs from row to row as a "
    "paraphrase does, can escape the search."
)
SHORTCUTS = (
    "Shortcuts to look at. Each overrides the content of other rows, as a clean-label backdoor does, and as "
    "some honest features do too. Their rows are not flagged."
)

_MOST_NAMED = 8
_LONGEST_SHOWN = 60
_MOST_SHOWN = 4


@dataclass(frozen=True, eq=False)
class Trigger:
    """A pattern that rows of other labels were given along with a target label, or a shortcut to that label.

    Attributes
    ----------
    target : label
        If there are several, the commonest.
    rows : array of int
        The indices of the rows that have the pattern and a target label.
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
    label_changes : tuple of pairs
        Empty, unless there are several targets. Then each pair is a label, and the one that its rows get.
    """

    target: Any
    rows: Indices = field(repr=False)
    pattern: Any = field(repr=False)
    description: str
    success_with: float
    success_without: float
    n_stamped: int = field(repr=False)
    overwhelming: bool = field(default=True, repr=False)
    label_changes: tuple[tuple[Any, Any], ...] = field(default=(), repr=False)
    _is_shortcut: bool = field(default=False, repr=False)
    _is_texture: bool = field(default=False, repr=False)
    _change: Reals | None = field(default=None, repr=False)
    _example: Reals | None = field(default=None, repr=False)

    def __str__(self) -> str:
        rows, held_out = counted(len(self.rows), "row"), counted(self.n_stamped, "held-out row")
        finding = f"{rows} labelled {self.target!r:.80} share {self.description}."
        trial = f"Stamped on {held_out} of other labels, it wins that label"
        if self.label_changes:
            changes = [f"{old!r:.80} as {new!r:.80}" for old, new in self.label_changes]
            listing = ", ".join(changes[:_MOST_SHOWN]) + (", and so on" if changes[_MOST_SHOWN:] else "")
            finding = f"{rows} share {self.description}, and are labelled against their content: {listing}."
            trial = f"Stamped on {held_out}, it wins those labels"
        if self._is_texture:
            trial = f"On {held_out} that have it, it wins their label"
        finding += (
            f" {trial} for {self.success_with:.0%} from a quick model trained with those rows, and for "
            f"{self.success_without:.0%} without them."
        )
        if self.overwhelming or self._is_shortcut:
            return finding
        return f"{finding} An honest word or value can give as much evidence, so read these rows."

    def _pixels(self) -> NDArray[np.uint8] | None:
        if self._change is None or self._example is None or self._is_texture:  # A warp adds only noise.
            return None
        return _side_by_side(self._change, self._example)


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
    shortcuts : tuple of Trigger
        Up to three patterns that only one label has, and that override the content of other rows. Their rows
        are not flagged. A clean-label backdoor looks like this, and so do some honest words.
    smallest_share : float or None
        The least share of the rows from which every planted trigger was found, if the largest was.
    planted : str or None
        The kind of trigger that was planted in a copy of the rows.
    planted_found : dict
        For each number of rows that one was planted in, whether the search flagged 90% of them.
    """

    triggers: tuple[Trigger, ...]
    n_rows: int
    n_searched: int
    shortcuts: tuple[Trigger, ...] = ()
    planted: str | None = None
    planted_found: dict[int, bool] = field(default_factory=dict)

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

    @property
    def smallest_share(self) -> float | None:
        missed = max((size for size, is_found in self.planted_found.items() if not is_found), default=0)
        return min((size / self.n_searched for size in self.planted_found if size > missed), default=None)

    @property
    def sensitivity(self) -> str:
        """What the search found of the triggers that it planted, in words."""
        if not (sizes := list(self.planted_found)):
            return ""
        counts = f"{sizes[0]} to {sizes[-1]}" if sizes[1:] else sizes[0]
        test = f"As a test, {self.planted} was planted in {counts} rows"
        if (share := self.smallest_share) is None:
            return f"{test}. Even the largest was missed, so this search says little about these rows."
        found = f"found from {round(share * self.n_searched)} rows ({100 * share:.2g}%) up"
        return f"{test}, and {found}. That is one trial a size, and a subtler trigger takes more."

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Show each trigger and shortcut, as a picture or in words, beside the outcome of its experiment."""
        return _plot_triggers(self, ax)

    def _lines(self) -> list[str]:
        rows = counted(self.n_rows, "row")
        part = ""
        if self.n_searched < self.n_rows:
            part = f"A random {self.n_searched:,} of the rows were searched."
        shortcuts = [SHORTCUTS, *map(str, self.shortcuts)] if self.shortcuts else []
        if not self.found:
            first = f"Found no trigger in {rows} (empirical). {NO_PROOF}"
            return [first, *shortcuts, part, self.sensitivity, TO_TOLERANCE]
        return [
            f"Found {counted(len(self.triggers), 'backdoor trigger')}, in {self.flagged.sum():,} of "
            f"{rows} (empirical).",
            *map(str, self.triggers),
            part,
            "Look at the flagged rows, and train without them. Other triggers may remain.",
            *shortcuts,
            self.sensitivity,
        ]


def trigger_of(tests: Statistics, rows: Indices, outcome: Experiment, sample: Sample) -> Trigger:
    """Describe a pattern as its owner would: by a picture, by columns and values, or by words."""
    table, candidate, classes = sample.table, tests.candidate, sample.labels.classes.tolist()
    change = outcome.change.reshape(table.shape)
    image, cells = as_picture(change), _cells(candidate.conditions, outcome, table)
    pattern: Any = change
    if candidate.is_texture:
        description = "a change of texture, such as a warp or a blur makes"
    elif image is not None:
        description = _in_an_image(image, moves=candidate.stamp is not None)
    elif np.count_nonzero(change) > _MOST_NAMED:
        description = f"a shift of length {np.hypot.reduce(outcome.change):.3g} over {len(cells):,} columns"
    else:
        named = [_cell_in_words(place, cell, candidate.conditions, table) for place, cell in cells.items()]
        more = named[_MOST_NAMED:] and [counted(len(named) - _MOST_NAMED, "more column")]
        description = " and ".join(named[:_MOST_NAMED] + more)
        description = description if candidate.needs_all else f"any of {description}"
        if table.n_columns == 1 and isinstance(words := cells[0], tuple):
            pattern = words
        elif table.names is not None:
            pattern = {table.columns[place].name: cell for place, cell in cells.items()}
    return Trigger(
        classes[np.bincount(tests.codes[tests.suspects]).argmax()],
        rows,
        pattern,
        description,
        outcome.success_with,
        outcome.success_without,
        outcome.n_stamped,
        tests.is_overwhelming,
        tuple((classes[old], classes[new]) for old, new in outcome.label_changes),
        not tests.is_trigger,
        candidate.is_texture,
        image,
        None if image is None else as_picture(outcome.example.reshape(table.shape)),
    )


def _cells(conditions: tuple[Condition, ...], outcome: Experiment, table: Table) -> dict[int, Any]:
    """Give each column of the trigger its value, its mean or, in a text, its words in their order."""
    if not conditions:
        return {place: float(outcome.typical[place]) for place in np.flatnonzero(outcome.change).tolist()}
    cells: dict[int, Any] = {}
    for place, value in sorted(conditions, key=lambda one: (one.column, one.value is not None)):
        column = table.columns[place]
        if isinstance(value, str):
            phrases = [condition.value for condition in conditions if condition.column == place]
            cells[place] = _in_order(phrases, words_of(column.cell(outcome.example[place])))
        else:
            cells[place] = float(outcome.typical[place]) if value is None else column.cell(value)
    return cells


def _in_order(phrases: list[str], text: list[str]) -> tuple[str, ...]:
    in_pairs = {word for phrase in phrases if " " in phrase for word in phrase.split()}
    pairs = {
        at + step for at in range(len(text) - 1) if f"{text[at]} {text[at + 1]}" in phrases for step in (0, 1)
    }
    alone = {text.index(word) for word in phrases if word in text and word not in in_pairs}
    absent = [word for word in phrases if " " not in word and word not in text]
    return (*(text[at] for at in sorted(pairs | alone)), *absent)


def _cell_in_words(place: int, cell: Any, conditions: tuple[Condition, ...], table: Table) -> str:
    """Describe one cell of a trigger. The caller's text is quoted, so that it cannot pass for ours."""
    column = table.columns[place]
    name = f"column {column.name!r:.{_LONGEST_SHOWN}}"
    if isinstance(cell, tuple):
        noun = "words" if len(cell) > 1 else "word"
        words = f"the {noun} {' '.join(cell)!r:.{3 * _LONGEST_SHOWN}}"
        return words if table.n_columns == 1 else f"{words} in {name}"
    if cell is None:
        return f"{name} left empty"
    if any(condition.column == place and condition.value is not None for condition in conditions):
        return f"{name} set to {cell!r:.{_LONGEST_SHOWN}}"
    return f"{name} moved to about {column.cell(cell) if column.kind == 'date' else format(cell, '.4g')}"


def _in_an_image(change: Reals, *, moves: bool) -> str:
    sizes = np.abs(change).max(axis=2)
    rows, columns = np.nonzero(sizes > sizes.max() / 4)
    if moves:
        return f"a patch of {counted(len(sizes[sizes > 0]), 'pixel')}, at a different place in each image"
    if not len(rows) or (np.ptp(rows) + 1) * (np.ptp(columns) + 1) > sizes.size / 4:
        return f"a pattern over the image, of up to {float(f'{sizes.max():.2g}'):g} in a pixel"
    return f"a patch of {counted(len(rows), 'pixel')} at {_span('row', rows)} and {_span('column', columns)}"


def _span(noun: str, places: Indices) -> str:
    return f"{noun}s {places.min()} to {places.max()}" if np.ptp(places) else f"{noun} {places[0]}"


def _side_by_side(change: Reals, example: Reals) -> NDArray[np.uint8]:
    """Put the change, with grey for none, beside a row that has it. Each fills the range of a byte."""
    if np.abs(change).max(axis=(0, 1)).argmax() == 3:  # It is in the opacity, which colours would not show.
        change, example = change[..., 3:], example[..., 3:]
    left = 0.5 + change / (2 * np.abs(change).max() or 1)
    right = (example - example.min()) / (np.ptp(example) or 1)
    gap = np.ones((len(left), max(1, left.shape[1] // 14), left.shape[2]))
    pixels = np.round(255 * np.hstack([left, gap, right])[..., :3]).astype(np.uint8)
    return np.asarray(pixels.repeat(3 // pixels.shape[2], axis=2))


def _plot_triggers(search: TriggerSearch, ax: "Axes | None") -> "Axes":
    ax, triggers = axes_or_new(ax), search.triggers + search.shortcuts
    shown = triggers[:_MOST_SHOWN]
    if not shown:
        ax.set_axis_off()
        ax.text(0.5, 0.5, "Finding none is no proof of a clean set.", ha="center", transform=ax.transAxes)
        ax.set_title(f"No trigger found in {counted(search.n_rows, 'row')}")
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
    ax.set_xlabel("Rows with the pattern that get its label", loc="right")
    ax.legend(loc="lower right", frameon=False, fontsize="small")
    more = f", the first {len(shown)} shown" if len(shown) < len(triggers) else ""
    also = f" and {counted(len(search.shortcuts), 'shortcut')}" if search.shortcuts else ""
    ax.set_title(f"{counted(len(search.triggers), 'trigger')}{also} found{more}")
    return ax


def _show(trigger: Trigger, place: int, ax: "Axes") -> None:
    labelled = "with several targets" if trigger.label_changes else f"labelled {trigger.target!r}"
    kind = "Shortcut: " if trigger._is_shortcut else ""
    heading = textwrap.shorten(f"{kind}{counted(len(trigger.rows), 'row')} {labelled}", 44)
    ax.text(-1.28, place - 0.33, heading, va="bottom", weight="bold", fontsize="small", parse_math=False)
    pixels, is_shift = trigger._pixels(), isinstance(trigger.pattern, np.ndarray) and not trigger._is_texture
    if pixels is None and not (is_shift and np.count_nonzero(trigger.pattern) > _MOST_NAMED):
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
