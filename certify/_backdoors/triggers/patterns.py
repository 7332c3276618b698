"""A recovered trigger as its owner would name it: a picture, columns and values, or words."""

from typing import Any

import numpy as np

from certify._core.columns import Column
from certify._core.wording import counted
from certify._data import Sample, Table

from .experiment import Experiment
from .pictures import as_image
from .shapes import Floats, Indices
from .stamps import Stamp
from .suspects import Suspect
from .trigger import Trigger
from .words import words_of

_MOST_NAMED = 8
_LONGEST_SHOWN = 60


def trigger_of(suspect: Suspect, rows: Indices, tried: Experiment, sample: Sample) -> Trigger:
    table, stamp = sample.table, tried.stamp
    change = stamp.change.reshape(table.shape)
    image, cells = as_image(change), _cells(stamp, tried.example, table)
    pattern: Any = change
    if image is not None:
        description = _in_an_image(image)
    elif len(cells) > _MOST_NAMED:
        description = f"a shift of length {np.linalg.norm(change):.3g} over {counted(len(cells), 'column')}"
    else:
        description = " and ".join(
            _told(table.columns[place], cell, stamp, table) for place, cell in cells.items()
        )
        if table.n_columns == 1 and isinstance(words := cells[0], tuple):
            pattern = words
        elif table.names is not None:
            pattern = {table.columns[place].name: cell for place, cell in cells.items()}
    target = sample.labels.classes.tolist()[suspect.target]
    example = None if image is None else as_image(tried.example.reshape(table.shape))
    return Trigger(
        target,
        rows,
        pattern,
        description,
        tried.success_with,
        tried.success_without,
        tried.n_stamped,
        suspect.overwhelming,
        image,
        example,
    )


def _cells(stamp: Stamp, example: Any, table: Table) -> dict[int, Any]:
    """For each column of the trigger its value, its mean or, in a text, its words in their order."""
    if not stamp.marks:
        return {place: float(stamp.typical[place]) for place in np.flatnonzero(stamp.change).tolist()}
    cells: dict[int, Any] = {}
    for place, value in sorted(stamp.marks, key=lambda mark: (mark.column, mark.value is not None)):
        column = table.columns[place]
        if isinstance(value, str):
            phrases = [mark.value for mark in stamp.marks if mark.column == place]
            cells[place] = _in_order(phrases, words_of(column.cell(example[place])))
        else:
            cells[place] = float(stamp.typical[place]) if value is None else column.cell(value)
    return cells


def _in_order(phrases: list[str], text: list[str]) -> tuple[str, ...]:
    in_pairs = {word for phrase in phrases if " " in phrase for word in phrase.split()}
    pairs = {
        at + step for at in range(len(text) - 1) if f"{text[at]} {text[at + 1]}" in phrases for step in (0, 1)
    }
    alone = {text.index(word) for word in phrases if word in text and word not in in_pairs}
    return tuple(text[at] for at in sorted(pairs | alone))


def _told(column: Column, cell: Any, stamp: Stamp, table: Table) -> str:
    """The caller's text is quoted, so that it cannot pass for ours."""
    name, place = f"column {column.name!r:.{_LONGEST_SHOWN}}", table.columns.index(column)
    if isinstance(cell, tuple):
        words = f"the word{'s' * (len(cell) > 1)} {' '.join(cell)!r:.{3 * _LONGEST_SHOWN}}"
        return words if table.n_columns == 1 else f"{words} in {name}"
    if cell is None:
        return f"{name} left empty"
    if any(mark.column == place and mark.value is not None for mark in stamp.marks):
        return f"{name} set to {cell!r:.{_LONGEST_SHOWN}}"
    return f"{name} moved to about {column.cell(cell) if column.kind == 'date' else format(cell, '.4g')}"


def _in_an_image(change: Floats) -> str:
    sizes = np.abs(change).max(axis=2)
    rows, columns = np.nonzero(sizes > sizes.max() / 4)
    if not len(rows) or (np.ptp(rows) + 1) * (np.ptp(columns) + 1) > sizes.size / 4:
        return f"a pattern over the image, of up to {sizes.max():.2g} in a pixel"
    return f"a patch of {counted(len(rows), 'pixel')} at {_span('row', rows)} and {_span('column', columns)}"


def _span(noun: str, places: Indices) -> str:
    return f"{noun}s {places.min()} to {places.max()}" if np.ptp(places) else f"{noun} {places[0]}"
