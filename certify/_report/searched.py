"""The rows on which a model was searched, each with its verdict and its attack."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Indices, Mask
from certify._core.slices import row_slices
from certify._data import Sample, Source, Table, as_frame
from certify._models import ModelRisk
from certify._threat import differs

from .header import Name, as_name

_MOST_COLUMNS = 2000


@dataclass(frozen=True)
class Change:
    """One cell of an attack. A blank is None."""

    column: str
    old: Name | None
    new: Name | None
    is_derived: bool = False

    def __str__(self) -> str:
        return f"{self.column}: {cell_text(self.old)} -> {cell_text(self.new)}{self._note}"

    @property
    def _note(self) -> str:
        return " (follows)" if self.is_derived else ""


def cell_text(cell: Name | None) -> str:
    """Write a cell for people. Nine digits tell any two float32 apart."""
    return "(blank)" if cell is None else f"{cell:.9g}" if isinstance(cell, float) else str(cell)


@dataclass(frozen=True, eq=False)
class SearchedRows:
    sample: Sample
    """Its test rows are those that were searched."""
    indices: Indices
    """Their numbers in the caller's test set or, if there is none, in X."""
    ids: NDArray[Any] | None
    risk: ModelRisk

    @property
    def table(self) -> Table:
        return self.sample.test or self.sample.table

    @property
    def has_cells(self) -> bool:
        """Whether the rows are those of a table, whose cells people can read."""
        return len(self.table.shape) == 1 and self.table.n_columns <= _MOST_COLUMNS

    @property
    def columns(self) -> list[str]:
        return [str(column.name) for column in self.table.columns]

    def id_of(self, row: int) -> Name | None:
        return None if self.ids is None else as_name(self.ids[[row]].tolist()[0])

    def label_of(self, row: int) -> Name | None:
        labels = self.sample.test_labels
        return None if labels is None else as_name(labels.classes[labels.codes[[row]]].tolist()[0])

    def examples(self) -> Table:
        """Return the attacks in the columns and the codes of `table`. A row with none stands as it is."""
        found = self.risk.examples
        names = (self.table._whole or self.table).names if as_frame(found, "examples") is None else None
        return Source(found, "the attacks", names).table_like(self.table)

    def differences(self, examples: Table) -> Mask:
        """Mark the cells that each attack changes, derived ones included."""
        own, attacked = self.table.values, examples.values
        return np.concatenate([differs(own[part], attacked[part]) for part in row_slices(own)])

    def changes(self, row: int, examples: Table, is_changed: Mask) -> tuple[Change, ...]:
        """List an attack's own changes, and then those that follow from them."""
        old, new, follows = self.table.values[[row]][0], examples.values[[row]][0], self.sample.moves.follows
        return tuple(
            Change(
                str(self.table.columns[at].name),
                self.table.columns[at].cell(old[at]),
                examples.columns[at].cell(new[at]),
                bool(follows[at]),
            )
            for at in sorted(np.flatnonzero(is_changed).tolist(), key=lambda at: follows[at])
        )

    def verdicts(self) -> list[str]:
        risk = self.risk
        cases = {
            "wrong": risk._unchanged,
            "attacked": risk.attacked,
            "right": risk.safe & ~risk._attacks,
            "safe": risk.safe,
        }
        return list(np.select(list(cases.values()), list(cases), "undecided").tolist())

    def spreadsheet(self) -> tuple[list[str], Iterator[list[Any]]]:
        """Return the names of the columns, and a line for each row. A table's lines end with the attack."""
        own: dict[str, Any] = {"row": self.indices.tolist()}
        if self.ids is not None:
            own["id"] = map(as_name, self.ids.tolist())
        if self.sample.test_labels is not None:
            own["label"] = map(as_name, self.sample.test_labels.values.tolist())
        own["verdict"] = self.verdicts()
        lines = map(list, zip(*own.values(), strict=True))
        if not self.has_cells:
            return list(own), lines
        examples, columns = self.examples(), self.columns
        is_changed = self.differences(examples)

        def attack(row: int) -> list[Any]:
            changes = self.changes(row, examples, is_changed[row])
            return ["; ".join(map(str, changes)), *examples.cells(row)]

        # The caller's columns keep their names, so that the file can go straight to the model.
        header = [f"certify_{name}" if name in columns else name for name in (*own, "changes")]
        return [*header, *columns], ([*line, *attack(row)] for row, line in enumerate(lines))
