"""What the search could have seen: it plants triggers of several sizes in a copy of the searched rows."""

from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from certify._core.arrays import Indices

from .candidates import largest
from .content import Content
from .decision import Statistics
from .directions import by_directions
from .representation import Condition, Conditions, Representation
from .rules import by_rules

_SIZES = 8, 16, 32, 64, 128, 256, 512
_LARGEST_SHARE = 0.1
"""The share of the rows that all planted triggers may take together, as each spoils labels for the rest."""


def planted_and_found(
    data: Representation, codes: Indices, groups: Any, generator: np.random.Generator
) -> tuple[str | None, dict[int, bool]]:
    """Return the kind of trigger that was planted, and for each number of rows whether 90% were flagged.

    All are planted at once, each with a pattern of its own. One pass of one kind of proposal looks for them.
    """
    codes, poison = _relabelled(codes, generator)
    if not poison:
        return None, {}
    texts = [entry.column for entry in data.conditions.entries if entry.is_word][:1]
    if data.coarse is None or (data.scaler.shares_unit and not data.is_sparse and not texts):
        kind = "a random shift by the rows' spread" if data.layout is None else "a patch of 3 by 3 pixels"
        data = _stamped(data, poison, generator)
        content = Content(data.points, codes)
        candidates = by_directions(data.numbers, data.scaler, content, generator)
    else:
        kind = "a new word" if texts else "a new value in one column"
        columns = generator.choice(texts or data.table.n_columns, len(poison)).tolist()
        new = [Condition(column, f"\0{at}" if texts else np.inf) for at, column in enumerate(columns)]
        added = Conditions.of(zip(new, poison, strict=True), len(codes))
        data = replace(data, conditions=Conditions.joined([data.conditions, added]))
        content = data.coarse_content(codes) or Content(data.points, codes)
        candidates = by_rules(data, content, longest=1)
    found, order = dict.fromkeys(map(len, poison), False), generator.permutation(len(codes))
    for candidate in candidates:
        for rows in poison:
            if not found[len(rows)] and np.isin(candidate.carriers, rows).mean() > 0.5:
                tests = Statistics(candidate, data, content, order)
                is_alarm = tests.is_widespread(groups) and tests.is_trigger
                found[len(rows)] = bool(is_alarm and np.isin(rows, tests.poisoned_rows()).mean() >= 0.9)
    return kind, found


def _relabelled(codes: Indices, generator: np.random.Generator) -> tuple[Indices, list[Indices]]:
    """Choose each trigger's rows, and give them its target. Labels that are not rare take turns as that."""
    counts, planted, free = np.bincount(codes), codes.copy(), generator.permutation(len(codes))
    targets, poison = cycle(largest(counts - counts.mean() / 2, len(counts))), []
    for size in np.compress(np.cumsum(_SIZES) <= _LARGEST_SHARE * len(codes), _SIZES):
        victims = np.flatnonzero(codes[free] != (target := next(targets)))
        if size > len(victims) / 2:
            break
        poison.append(np.sort(free[victims[:size]]))
        planted[poison[-1]], free = target, np.delete(free, victims[:size])
    return planted, poison


def _stamped(data: Representation, poison: list[Indices], generator: np.random.Generator) -> Representation:
    """Put a patch of light and dark pixels on the edge of each image, or move each row in one direction."""
    numbers, points, scaler = data.numbers.copy(), data.points.copy(), data.scaler
    for at, rows in enumerate(poison):
        cells = data.cells(rows).astype(np.float64)
        if data.layout is None:
            direction = generator.standard_normal(len(scaler.columns))
            cells[:, scaler.columns] += direction * scaler.unit * (scaler.spread / np.linalg.norm(direction))
        else:
            places = np.rot90(data.layout, at)[:3, at // 4 * 3 :][:, :3]
            is_lit = generator.permutation(places.size).reshape(places.shape) % 3 > 0
            cells[:, places] = np.where(is_lit, np.nanmax(cells), np.nanmin(cells))
        numbers[rows], points[rows] = scaler(cells), data.points_of(cells)
    return replace(data, numbers=numbers, points=points)
