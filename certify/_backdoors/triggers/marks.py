"""Marks: things that a row has or lacks, such as one value in one column, an empty cell, or a word."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .shapes import FEWEST_ROWS, Floats, Indices, Mask
from .words import holds_phrase, phrase_matrix

if TYPE_CHECKING:
    from certify._core.columns import Column

_FEW_VALUES, _MANY_VALUES = 16, 1000
_MOST_WORDS = 4000
_MOST_MARKS_PER_ROW = 150
_MOST_COUNTED = 50_000


class Mark(NamedTuple):
    column: int
    value: Any
    """A number or a category's code, NaN for an empty cell, a phrase of a text, or None for all but 0."""

    def is_in(self, rows: NDArray[Any], columns: Sequence["Column"]) -> Mask:
        cells = rows[:, self.column]
        if isinstance(self.value, str):
            texts = columns[self.column].categories
            return np.array(
                [code == code and holds_phrase(texts[int(code)], self.value) for code in cells], bool
            )
        is_in: Mask = (
            cells != 0
            if self.value is None
            else cells == self.value
            if self.value == self.value
            else cells != cells
        )
        return is_in


@dataclass(frozen=True)
class Marks:
    """Rows by marks, with a 1 where the row has the mark."""

    matrix: sparse.csr_array
    marks: list[Mark]

    @classmethod
    def of(cls, holders: Iterable[tuple[Mark, Indices]], n_rows: int) -> "Marks":
        pairs = list(holders)
        rows = np.concatenate([np.empty(0, np.int32), *(rows for _, rows in pairs)])
        ends = np.cumsum([0, *(len(rows) for _, rows in pairs)])
        matrix = sparse.csc_array((np.ones(len(rows), np.float32), rows, ends), shape=(n_rows, len(pairs)))
        return cls(matrix.tocsr(), [mark for mark, _ in pairs])

    @classmethod
    def joined(cls, parts: Sequence["Marks"]) -> "Marks":
        matrix = sparse.hstack([part.matrix for part in parts], "csr", np.float32)
        return cls(matrix, [mark for part in parts for mark in part.marks])

    @cached_property
    def counts(self) -> Indices:
        return np.bincount(self.matrix.indices, minlength=len(self.marks))

    @cached_property
    def _by_mark(self) -> sparse.csc_array:
        return self.matrix.tocsc()

    def bearers(self, place: int) -> Indices:
        start, end = self._by_mark.indptr[place : place + 2]
        return np.asarray(self._by_mark.indices[start:end], np.intp)

    def counts_among(self, rows: Indices) -> Floats:
        """Estimated from an even part of them, if they hold many marks."""
        step = 1 + len(rows) * self.matrix.nnz // (self.matrix.shape[0] * _MOST_COUNTED)
        counts = np.bincount(self.matrix[rows[::step]].indices, minlength=len(self.marks))
        return counts * (len(rows) / max(len(rows[::step]), 1))

    def only(self, places: Indices) -> "Marks":
        return Marks(self.matrix[:, places], [self.marks[place] for place in places])

    def rarest(self) -> "Marks":
        """As many as keep the search cheap."""
        counts = self.counts
        order = np.argsort(counts, kind="stable")
        order = order[counts[order] >= FEWEST_ROWS]
        return self.only(
            np.sort(order[np.cumsum(counts[order]) <= _MOST_MARKS_PER_ROW * self.matrix.shape[0]])
        )


def exact_values(
    cells: NDArray[Any], column: int, *, is_category: bool, is_wide: bool
) -> Iterator[tuple[Mark, Indices]]:
    """The values that several rows share. Of very many levels, only those more common than the next."""
    levels, counts = np.unique(cells, return_counts=True)
    is_pixel = is_wide and not is_category
    is_kept = (counts >= FEWEST_ROWS) & (counts <= len(cells) / 2 if is_pixel else True)
    if len(levels) > (_FEW_VALUES if is_pixel else _MANY_VALUES) and not is_category:
        beside = np.pad(counts, 1)
        usual = np.minimum(np.maximum(beside[2:], beside[:-2]), np.quantile(counts, 0.9))
        is_kept &= counts > usual + 4 * np.sqrt(usual)
        if is_pixel:
            is_kept[np.argsort(-counts * is_kept, kind="stable")[_FEW_VALUES // 2 :]] = False
    if is_kept.sum() <= _FEW_VALUES:
        for level in levels[is_kept]:
            yield Mark(column, level), np.flatnonzero(cells == level if level == level else cells != cells)
        return
    order, ends = np.argsort(cells, kind="stable"), np.cumsum(counts)
    for at in np.flatnonzero(is_kept):
        yield Mark(column, levels[at]), order[ends[at] - counts[at] : ends[at]]


def ranges(cells: NDArray[Any], column: int) -> Iterator[tuple[Mark, Indices]]:
    """A numeric column in a few steps, each named by its least value."""
    is_empty = cells != cells
    levels, counts = np.unique(cells[~is_empty], return_counts=True)
    # A value that most rows share, such as 0, counts for one step only.
    weights = np.cumsum(np.minimum(counts, len(cells) / 50))
    starts: Any = (
        np.unique(np.searchsorted(weights, weights[-1:] * np.arange(8) / 8, "right")) if len(levels) else []
    )
    steps = np.searchsorted(levels[starts], cells, "right") - 1
    for step, start in enumerate(starts):
        yield Mark(column, levels[start]), np.flatnonzero((steps == step) & ~is_empty)
    yield Mark(column, np.nan), np.flatnonzero(is_empty)


def phrases(cells: NDArray[Any], column: int, texts: Sequence[Any]) -> Marks:
    codes, of_row = np.unique(np.nan_to_num(cells, nan=-1).astype(np.intp), return_inverse=True)
    matrix, found = phrase_matrix([texts[code] if code >= 0 else "" for code in codes], of_row)
    return Marks(matrix.astype(np.float32), [Mark(column, phrase) for phrase in found])


def common_words(marks: Marks) -> Marks:
    is_word = np.array([" " not in mark.value for mark in marks.marks], bool)
    order = np.argsort(-marks.counts, kind="stable")
    return marks.only(order[is_word[order]][:_MOST_WORDS])
