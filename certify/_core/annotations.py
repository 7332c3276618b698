"""Labels from several annotators, of whom each may have skipped rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Indices, Mask
from .columns import BLANKS, NOT_AVAILABLE
from .data_warnings import warn
from .labels import Labels, as_labels, is_missing, spelling
from .wording import counted, listed

SKIPPED = frozenset((*BLANKS, *NOT_AVAILABLE))
"""How a skipped row may be written."""

_FEWEST_TO_JUDGE = 20
_LEAST_CORRELATION = 0.05
_NAMES_LISTED = 6


@dataclass(frozen=True, eq=False)
class Annotations:
    """A list of votes. Each is one annotator's label for one row, and every row has at least one."""

    names: tuple[str, ...]
    rows: Indices
    annotators: Indices
    """Positions in `names`."""
    labels: Labels

    @cached_property
    def majority(self) -> Labels:
        """Each row's commonest label. Of equally common ones, it is the one that is listed first.

        No row has a say in another's, so independent rows stay independent, as every bound needs.
        """
        order = np.lexsort((-self.n_alike, self.rows))
        firsts = order[np.unique(self.rows[order], return_index=True)[1]]
        return Labels(self.labels.codes[firsts], self.labels.classes)

    @cached_property
    def n_alike(self) -> Indices:
        """For each vote, how many others give its row the same label."""
        cells = self.rows * len(self.labels.classes) + self.labels.codes
        _, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
        return counts[places] - 1

    @property
    def n_others(self) -> Indices:
        """For each vote, how many others its row has."""
        return np.bincount(self.rows)[self.rows] - 1

    def chosen(self, is_chosen: Mask) -> "Annotations":
        """Keep these votes. The rows that still have any are numbered again, in their order."""
        rows = np.unique(self.rows[is_chosen], return_inverse=True)[1]
        labels = Labels(self.labels.codes[is_chosen], self.labels.classes)
        return Annotations(self.names, rows, self.annotators[is_chosen], labels)

    def warn_of_majority(self) -> None:
        warn(
            f"Each row's label is taken to be the majority of {counted(len(self.names), 'annotator')} "
            f"({listed(self.names, _NAMES_LISTED)}), or in a tie the one listed first. Only rank_labels and "
            "repair weigh every vote."
        )


def votes_in(
    columns: Mapping[str, NDArray[Any]], skipped: frozenset[str] = SKIPPED
) -> tuple[Indices, Indices, NDArray[Any]]:
    """Return the row, the annotator and the label of each cell that is no blank, row by row."""
    cells = [_votes_of(column, name, skipped) for name, column in columns.items()]
    rows = np.concatenate([own for own, _ in cells])
    annotators = np.repeat(np.arange(len(cells)), [len(own) for own, _ in cells])
    labels, order = [label for _, own in cells for label in own], np.argsort(rows, kind="stable")
    kinds = set(map(type, labels))
    # A blank turns a column of integers into floats.
    if float in kinds and kinds <= {int, float} and all(label % 1 == 0 for label in set(labels)):
        labels, kinds = list(map(int, labels)), {int}
    is_plain = kinds in ({bool}, {float}) or (kinds == {int} and max(map(abs, labels)) < 2**63)
    return (
        rows[order],
        annotators[order],
        (np.array(labels) if is_plain else np.fromiter(labels, object))[order],
    )


def _votes_of(column: NDArray[Any], name: str, skipped: frozenset[str]) -> tuple[Indices, list[Any]]:
    if column.ndim != 1:
        raise ValueError(f"{name!r} must hold one label per row, not shape {column.shape}")
    rows = np.flatnonzero(column == column) if column.dtype.kind == "f" else np.arange(len(column))
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in column[rows].tolist()]
    is_given = [
        cell.strip() not in skipped if isinstance(cell, str) else not is_missing(cell) for cell in cells
    ]
    return rows[is_given], [cell for cell, given in zip(cells, is_given, strict=True) if given]


def as_annotations(
    names: tuple[str, ...], rows: Indices, annotators: Indices, values: NDArray[Any], source: str
) -> Annotations:
    """Code the votes, and refuse columns that hold something else than annotators' labels."""
    found = Annotations(names, rows, annotators, as_labels(values, None, source))
    classes, spelt = found.labels.classes.tolist(), dict[str, Any]()
    for label in classes:
        if (first := spelt.setdefault(spelling(label), label)) is not label:
            raise ValueError(
                f"{source} has both {first!r:.40} and {label!r:.40}; write all annotators' labels in one way"
            )
    if fault := _sign_of_several_labels(found):
        raise ValueError(
            f"{listed(names, _NAMES_LISTED)} in {source} {fault}. They seem to give a row several labels, or "
            "to answer different questions, and not to be annotators. A row must have one label; for one-hot "
            "use argmax"
        )
    if classes[:4] == [-1, 0, 1, 2]:
        warn(
            f"In {source}, -1 counts as a class. If it means that an annotator skipped a row, leave a blank."
        )
    return found


def _sign_of_several_labels(votes: Annotations) -> str | None:
    if np.count_nonzero(votes.n_others) >= 2 * _FEWEST_TO_JUDGE and not votes.n_alike.any():
        return "never agree"
    classes, n_rows, n_columns = votes.labels.classes, int(votes.rows.max()) + 1, len(votes.names)
    is_truth = set(map(str.lower, map(str, classes.tolist()))) == {"false", "true"}
    if n_columns < 2 or len(votes.rows) < n_rows * n_columns or not (is_truth or classes.dtype.kind in "iuf"):
        return None
    cells = np.empty((n_rows, n_columns))
    cells[votes.rows, votes.annotators] = votes.labels.codes if is_truth else votes.labels.values
    if cells.min() < 0 or cells.max() > 1:
        return None
    if np.allclose(cells.sum(axis=1), 1, atol=0.02):
        return "add up to 1 in each row"
    # The variance of a sum exceeds that of its terms by their covariances.
    apart, together = cells.var(axis=0).sum(), cells.sum(axis=1).var()
    is_unrelated = together < apart * (1 + (n_columns - 1) * _LEAST_CORRELATION)
    return (
        "are marks that agree no more than by chance" if is_unrelated and n_rows >= _FEWEST_TO_JUDGE else None
    )
