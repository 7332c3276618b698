"""Attacks on the model, as the caller's own rows with the changed cells marked."""

from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from certify._core.arrays import Indices, Mask
from certify._core.terminal import wrapped
from certify._core.wording import counted

from ..header import Name
from ..searched import Change, SearchedRows, cell_text
from . import Section, Topic, short

_ATTACKS_KEPT, _ATTACKS_NAMED = 12, 2
_MOST_CHANGES = 8
_COLUMNS_SHOWN, _MOST_COLUMNS_SHOWN = 8, 16


@dataclass(frozen=True)
class Attack:
    index: int
    id: Name | None
    label: Name | None
    cells: tuple[Name | None, ...]
    """The row's own values in `AttackSummary.columns`."""
    changes: tuple[Change, ...]


@dataclass(frozen=True)
class AttackSummary:
    columns: tuple[str, ...]
    examples: tuple[Attack, ...]


def measure_attacks(searched: SearchedRows) -> AttackSummary | None:
    """Choose a few attacks that people can read, if there are any."""
    if not searched.has_cells or not (searched.risk.attacked & ~searched.risk._unchanged).any():
        return None
    examples, moves = searched.examples(), searched.sample.moves
    is_changed = searched.differences(examples)
    rows, is_shown = list[int](), np.zeros(moves.n_columns, bool)
    for row in _varied(is_changed & ~moves.follows)[:_ATTACKS_KEPT].tolist():
        if not rows or np.sum(is_shown | is_changed[row]) <= _MOST_COLUMNS_SHOWN:
            rows.append(row)
            is_shown |= is_changed[row]
    if not rows:
        return None
    # Any room that is left goes to the other columns that can move, and then to the fixed ones.
    order = np.lexsort((moves.fixed, ~is_shown))
    places = np.sort(order[: max(_COLUMNS_SHOWN, int(is_shown.sum()))]).tolist()

    def attack(row: int) -> Attack:
        cells = searched.table.cells(row)
        return Attack(
            index=int(searched.indices[row]),
            id=searched.id_of(row),
            label=searched.label_of(row),
            cells=tuple(cells[at] for at in places),
            changes=searched.changes(row, examples, is_changed[row]),
        )

    names = searched.columns
    return AttackSummary(tuple(names[at] for at in places), tuple(map(attack, rows)))


def _varied(is_changed: Mask) -> Indices:
    """Take turns among the sets of changed columns: the smallest first, and of those the commonest."""
    sizes = is_changed.sum(axis=1)
    rows = np.flatnonzero((sizes > 0) & (sizes <= _MOST_CHANGES))
    packed = np.packbits(is_changed[rows], axis=1)
    _, firsts, kinds, counts = np.unique(
        packed, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    leading = np.lexsort((firsts, -counts, sizes[rows[firsts]]))[:_ATTACKS_KEPT]
    turns = zip_longest(*(rows[kinds.ravel() == kind][:_ATTACKS_KEPT].tolist() for kind in leading))
    return np.array([row for row in chain.from_iterable(turns) if row is not None], np.int64)


@dataclass(frozen=True)
class AttacksSection(Section):
    template = "attacks.html"
    cell_text = staticmethod(cell_text)

    attacks: AttackSummary | None

    @property
    def examples(self) -> tuple[Attack, ...]:
        return self.attacks.examples if self.attacks else ()

    @property
    def derived(self) -> set[str]:
        return {change.column for attack in self.examples for change in attack.changes if change.is_derived}

    @property
    def has_one_source(self) -> bool:
        return len(self.header.threat.sources or ()) == 1

    def summary_lines(self, topic: Topic) -> list[tuple[str, str]]:
        lines = map(self._line, self.examples[:_ATTACKS_NAMED])
        return [("" if place else "Attacks:", line) for place, line in enumerate(lines)]

    def explanation(self) -> list[str]:
        if len(self.examples) <= _ATTACKS_NAMED:
            return []
        title = f"{counted(len(self.examples), 'attack')} that fooled your model. Rows count from 0."
        return ["\n".join([title, *(wrapped(self._line(attack), "  ", 4) for attack in self.examples)])]

    def _line(self, attack: Attack) -> str:
        row = "Row" if self.header.data.held_out else "Test row"
        name = f"{row} {attack.index}" if attack.id is None else f"Id {attack.id!r:.26}"
        if attack.label is not None and not self.has_one_source:
            name += f", labelled {attack.label!r:.26}"
        changes = (
            f"{short(change.column)!r} {_quoted(change.old)} -> {_quoted(change.new)}{change._note}"
            for change in attack.changes
        )
        return f"{name}: {', '.join(changes)}."


def _quoted(cell: Name | None) -> str:
    return repr(short(cell)) if isinstance(cell, str) else cell_text(cell)
