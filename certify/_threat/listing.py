"""Every allowed move of a finite threat, one by one. A check that rests on this needs no search."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from certify._core.arrays import Floats, Indices, Mask

from .moves import Moves

MOST_MOVES = 100_000
"""A threat that gives one row more moves than this is not listed."""
_BATCH_CELLS = 2**20


class Unlisted(Exception):
    """The moves cannot be listed. The text ends the sentence "No moves were listed, because ..."."""


@dataclass(frozen=True, eq=False)
class MoveListing:
    """All combinations of the changes that single columns can make. A derived cell takes its formula's value.

    Bounds, blanks and the norm rule some of them out for a given row, which is left to `Moves.allows`.
    """

    moves: Moves
    columns: Indices
    amounts: Floats
    is_step: Mask
    """With the two above, each change of one column: a step to add, or else a value to set."""
    combinations: Indices
    """A line for each move, with the numbers of its changes and then -1s. The first changes nothing."""

    @classmethod
    def of(cls, moves: Moves, rows: Floats) -> Self:
        """List the moves of these rows, or raise `Unlisted`."""
        low, high = moves.bounds_around(rows)
        spans = zip(low.min(axis=0, initial=np.inf), high.max(axis=0, initial=-np.inf), strict=True)
        is_blank, changes, n_changes = np.isnan(rows).all(axis=0) & ~moves.free, {}, 0
        for column, (is_movable, span) in enumerate(zip(moves.movable & ~is_blank, spans, strict=True)):
            if is_movable:
                changes[column] = _changes_of(moves, column, *span)
                _require_few(n_changes := n_changes + len(changes[column]))
        columns = np.repeat(np.array(list(changes), np.int64), [len(each) for each in changes.values()])
        amounts = np.concatenate([np.empty(0), *changes.values()])
        return cls(moves, columns, amounts, moves.budgeted[columns], _combined(columns, moves.max_changes))

    def __len__(self) -> int:
        return len(self.combinations)

    def points(self, rows: Floats) -> Iterator[tuple[Indices, Floats, int]]:
        """Yield batches of the allowed points, row after row.

        Each has the row of every point, the points, and the number of rows that are then complete.
        """
        total, size = len(rows) * len(self), max(1, _BATCH_CELLS // self.moves.n_columns)
        for start in range(0, total, size):
            owners, places = np.divmod(np.arange(start, end := min(start + size, total)), len(self))
            origins = rows[owners]
            points = origins.copy()
            for changes in self.combinations[places].T:
                changed = np.flatnonzero(changes >= 0)
                made = changes[changed]
                cells = changed, self.columns[made]
                points[cells] = np.where(self.is_step[made], points[cells], 0) + self.amounts[made]
            points = self.moves.recomputed(origins, points)
            is_allowed = self.moves.allows(origins, points)
            yield owners[is_allowed], points[is_allowed], end // len(self)


def _changes_of(moves: Moves, column: int, low: float, high: float) -> Floats:
    """List the steps of a column that has a budget, and the values of any other."""
    if column in moves.choices:
        return moves.choices[column]
    blank = [np.nan] if moves.may_blank[column] else []
    if moves.free[column] and moves.n_categories[column]:
        return np.append(_integers(0, moves.n_categories[column] - 1), blank)
    if low >= high:
        return np.array([low, *blank] if moves.free[column] else [])
    if not moves.whole[column]:
        raise Unlisted("a column moves by any real amount")
    if moves.free[column]:
        return np.append(_integers(low, high), blank)
    fall, rise = np.minimum(moves.reach[:, column], high - low)
    steps = _integers(-fall, rise)
    return np.asarray(steps[steps != 0])


def _integers(low: float, high: float) -> Floats:
    _require_few(high - low)
    return np.arange(np.ceil(low), np.floor(high) + 1)


def _combined(columns: Indices, most: int | None) -> Indices:
    """Combine up to `most` changes of different columns. `columns` has that of each, in rising order."""
    next_column = np.searchsorted(columns, columns, "right")
    by_size, firsts = [np.empty((1, 0), np.int64)], np.zeros(1, np.int64)
    while (counts := len(columns) - firsts).any() and (most is None or len(by_size) <= most):
        _require_few(sum(map(len, by_size)) + int(counts.sum()))
        added = np.arange(counts.sum()) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)
        by_size.append(np.column_stack([np.repeat(by_size[-1], counts, axis=0), added]))
        firsts = next_column[added]
    width = len(by_size) - 1
    return np.vstack(
        [np.pad(part, [(0, 0), (0, width - part.shape[1])], constant_values=-1) for part in by_size]
    )


def _require_few(n_moves: float) -> None:
    if n_moves > MOST_MOVES:
        raise Unlisted(f"a row has more than {MOST_MOVES:,}")
