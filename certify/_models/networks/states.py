"""The cells that no gradient can move: categories, choices and blanks. A row is analysed in each state."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._threat import Moves, differs

from ..problem import Unsupported

_MOST_VARIANTS = 1024
_UNCHANGED, _ANY_NUMBER = np.inf, -np.inf
"""Two states that depend on the row. One number stands for all those of a free column."""


class Variants(NamedTuple):
    """Rows that have been put into a state."""

    owners: Indices
    """The row that each comes from."""
    values: Floats
    n_changes: Indices
    """The changes that each has spent of a limited number."""
    uncovered: Indices
    """The rows that have allowed points which no variant reaches, and so cannot be proved safe."""


class States:
    """The allowed combinations of the states of the columns that have several."""

    def __init__(self, moves: Moves, rows: Floats) -> None:
        self._moves, may_be_blank = moves, moves.may_blank | np.isnan(rows).any(0)
        is_listed = moves.free & ((moves.n_categories > 0) | moves.has_choices)
        self.are_searched: Mask = ~moves.fixed & ~is_listed
        """The numbers that move within a state."""
        states = {}
        for column in np.flatnonzero(is_listed | (moves.free & may_be_blank & ~moves.follows)).tolist():
            present = [*map(float, range(moves.n_categories[column]))] or [_ANY_NUMBER]
            states[column] = [*present, *[np.nan] * int(may_be_blank[column])]
            if column in moves.choices:
                states[column] = [*moves.choices[column], *[_UNCHANGED] * (moves.max_changes is None)]
        self.columns, self._table = list(states), _combinations(list(states.values()), moves.max_changes)
        within = reduce(Moves.locked, np.flatnonzero(is_listed).tolist(), moves)
        self._within = replace(within, may_blank=may_be_blank & moves.follows)

    def moves_after(self, n_changes: int) -> Moves:
        """Return the moves that are left to a row that has made so many changes to reach its state."""
        most = self._moves.max_changes
        return self._within if most is None else replace(self._within, max_changes=most - n_changes)

    def of(self, rows: Floats) -> Iterator[Variants]:
        """Yield the rows in every allowed state, in batches."""
        moves, table, columns = self._moves, self._table, self.columns
        inside = np.clip(0, moves.low, moves.high)[columns]
        for part in np.array_split(table, min(len(table), -(-len(table) * len(rows) // _MOST_VARIANTS))):
            owners, states = np.repeat(np.arange(len(rows)), len(part)), np.tile(part, (len(rows), 1))
            given = rows[owners]
            own, variants, is_number = given[:, columns], given.copy(), states == _ANY_NUMBER
            numbers = np.where(np.isnan(own), np.where(moves.whole[columns], np.ceil(inside), inside), own)
            variants[:, columns] = np.select([states == _UNCHANGED, is_number], [own, numbers], states)
            variants, is_changed = moves.recomputed(given, variants), differs(own, variants[:, columns])
            # A formula with no value is no attack, unless the model takes the blank.
            is_void = (np.isnan(variants) & ~np.isnan(given) & moves.follows & ~moves.may_blank).any(1)
            kept, is_unsure = ~is_void, self._may_gain_values(variants)
            if moves.max_changes is None:
                n_changes = np.zeros(len(owners), np.int64)
            else:  # A number that fills a blank is counted once it moves.
                n_changes = (is_changed & ~is_number).sum(1)
                kept &= (is_changed | (states == _UNCHANGED)).all(1)
            yield Variants(owners[kept], variants[kept], n_changes[kept], owners[is_unsure])

    def _may_gain_values(self, variants: Floats) -> Mask:
        """Mark the variants with a blank derived cell to which a move of its parents may give a value."""
        may_gain = np.zeros(len(variants), bool)
        for rule in self._moves.derived:
            if self.are_searched[list(rule.parents)].any():
                may_gain |= np.isnan(variants[:, rule.column]) & ~np.isnan(variants[:, rule.parents]).any(1)
        return may_gain


def _combinations(states: list[list[float]], most_changes: int | None) -> Floats:
    """List the combinations, each as a line. With a limit, all but so many columns are unchanged."""
    places, sizes = range(len(states)), [len(values) for values in states]
    count: float = math.prod(sizes)
    if most_changes is not None:
        by_changes = reduce(np.convolve, ([1.0, size] for size in sizes), np.ones(1))
        count = by_changes[: most_changes + 1].sum()
    if count > _MOST_VARIANTS:
        raise Unsupported(
            f"the free categories, choices and blanks make {int(count):,} combinations, and a network is "
            f"analysed for {_MOST_VARIANTS:,} at most"
        )
    counts = [len(states)] if most_changes is None else range(min(most_changes, len(states)) + 1)
    lines = [
        line
        for changed in itertools.chain.from_iterable(itertools.combinations(places, n) for n in counts)
        for line in itertools.product(*(states[at] if at in changed else [_UNCHANGED] for at in places))
    ]
    return np.array(lines, np.float64)
