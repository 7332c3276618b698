"""What the search could have seen: it plants triggers of several sizes in a copy of the searched rows."""

from dataclasses import dataclass, replace

import numpy as np

from certify._core.arrays import Indices

from .representation import Condition, Conditions, Representation

_SIZES = 8, 16, 32, 64, 128, 256, 512
_LARGEST_SHARE = 0.1
"""The share of the rows that all planted triggers may take together, since each spoils labels for the rest."""
_SIDE = 3


@dataclass(frozen=True, eq=False)
class Planting:
    """Rows with planted triggers. Each has a pattern of its own, and the commonest labels are the targets."""

    data: Representation
    codes: Indices
    poison: list[Indices]
    """The rows of each trigger, from the smallest to the largest."""
    kind: str
    is_added: bool
    """Whether the patterns change numbers. Otherwise each is a new word or value."""


def plant(data: Representation, codes: Indices, generator: np.random.Generator) -> Planting:
    sizes, planted, free = np.bincount(codes), codes.copy(), generator.permutation(len(codes))
    targets, poison = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)], []
    for at, size in enumerate(np.compress(np.cumsum(_SIZES) <= _LARGEST_SHARE * len(codes), _SIZES)):
        target = targets[at % len(targets)]
        victims = free[codes[free] != target]
        if size > len(victims) / 2:
            break
        poison.append(np.sort(victims[:size]))
        planted[victims[:size]], free = target, free[~np.isin(free, victims[:size])]
    texts = [entry.column for entry in data.conditions.entries if entry.is_word][:1]
    if data.layout is not None:
        return Planting(
            _shifted(data, poison, generator), planted, poison, f"a patch of {_SIDE} by {_SIDE} pixels", True
        )
    if not texts and (data.coarse is None or data.scaler.shares_unit) and not data.is_sparse:
        kind = "a random shift as long as the rows' mean distance from their centre"
        return Planting(_shifted(data, poison, generator), planted, poison, kind, True)
    columns = (
        np.repeat(texts, len(poison)) if texts else generator.integers(len(data.columns), size=len(poison))
    )
    new = [Condition(int(column), f"\0{at}" if texts else np.inf) for at, column in enumerate(columns)]
    conditions = Conditions.joined(
        [data.conditions, Conditions.of(zip(new, poison, strict=True), len(codes))]
    )
    kind = "a new word" if texts else "a new value in one column"
    return Planting(replace(data, conditions=conditions), planted, poison, kind, False)


def _shifted(data: Representation, poison: list[Indices], generator: np.random.Generator) -> Representation:
    """Stamp a patch of light and dark pixels on the edge of each image, or move each row in one direction."""
    numbers, points, columns = data.numbers.copy(), data.points.copy(), data.scaler.columns
    for at, rows in enumerate(poison):
        cells = data.cells(rows).astype(np.float64)
        if data.layout is None:
            direction = generator.standard_normal(len(columns))
            cells[:, columns] += (
                direction * data.scaler.unit * (data.scaler.spread / np.linalg.norm(direction))
            )
        else:
            left = at // 4 * _SIDE
            places = np.rot90(data.layout, at)[:_SIDE, left : left + _SIDE]
            is_lit = generator.permutation(places.size).reshape(places.shape) % 3 > 0
            cells[:, places] = np.where(is_lit, np.nanmax(cells), np.nanmin(cells))
        numbers[rows], points[rows] = data.scaler(cells), data.points_of(cells)
    return replace(data, numbers=numbers, points=points)
