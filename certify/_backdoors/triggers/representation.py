"""The searched rows of a table, in the forms that the two searches read.

The search by directions reads the numeric columns, scaled. The search by rules reads conditions, which a row
meets or does not: one value in one column, an empty cell, a word or a pair of adjacent words.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from certify._core.arrays import Indices, Mask, Reals
from certify._core.columns import Column
from certify._core.pictures import as_picture
from certify._core.subspace import leading_subspace
from certify._data import Table

from .content import Content

FEWEST_ROWS = 6
"""The size of the smallest trigger that is looked for."""
LONGEST_RULE = 4
SHARED = 0.85
"""The share of a group's rows that must meet a condition for it to be a part of their pattern."""

MOST_COLUMNS = 3072
"""More numeric columns than this are summed, with random signs, into `_SKETCH_WIDTH` columns."""
_SKETCH_WIDTH = 2048
_FEWEST_PIXELS = 48
_LEAST_BACKGROUND = 0.1
_FAR = 1e6

_FEW_VALUES, _MANY_VALUES = 16, 1000
_MOST_WORDS, _N_COMPONENTS = 4000, 40
_MOST_CONDITIONS_PER_ROW = 150
_MOST_COUNTED = 30_000
_N_LOOKED_AT = 300

_WIDE, _SPARSE = 100, 0.05
"""Rows of more numeric columns are taken for images or embeddings or, if few cells are filled, for words."""
_VALUES_PER_SLICE = 2**20

# Kana and Han are written without spaces, so each sign is a word. So is punctuation or an invisible sign.
_WORD = re.compile(r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")
_DATE = re.compile(r"^\d+([-/.:]\d+){2}([-+.:T ]\d+)*Z?$")
_FEWEST_TEXTS = 20


def filled(cells: NDArray[Any]) -> Reals:
    """Give each empty cell the mean of its column."""
    is_known = np.isfinite(values := cells.astype(np.float64))
    if is_known.all():
        return values
    means = values.sum(axis=0, where=is_known) / np.maximum(is_known.sum(axis=0), 1)
    return np.where(is_known, values, means)


class NumericScaler:
    """Scales the numeric columns of any rows for the search by directions.

    Columns that share a unit, such as pixels or embeddings, share a scale. Others are standardised. Where one
    value is the background, the square root of the distance from it is taken: a faint trigger is plain on a
    flat background, and a textured object would drown it.
    """

    def __init__(self, some_rows: NDArray[Any], columns: Indices, generator: np.random.Generator) -> None:
        self.columns = columns
        values = filled(some_rows[:, columns])
        self.centre, spreads, spans = values.mean(axis=0), values.std(axis=0), np.ptp(values, axis=0)
        varying = spans[spans > 0] if spans.any() else np.ones(1)
        cells, counts = np.unique(values[:50], return_counts=True)
        shares_unit = len(columns) >= _FEWEST_PIXELS and varying.max() <= 8 * np.median(varying)
        self.has_background = shares_unit and counts.max() >= _LEAST_BACKGROUND * counts.sum()
        if self.has_background:
            self.centre = np.full(len(columns), cells[counts.argmax()])
        self.unit = np.full(len(columns), varying.max()) if shares_unit else np.where(spreads > 0, spreads, 1)
        self.spread = float(np.linalg.norm(spreads / self.unit))
        """The root mean square of the rows' distances from their mean, in those units."""
        self.shares_unit, self.sketch = shares_unit, None
        if len(columns) > MOST_COLUMNS:
            places = generator.permutation(len(columns)) % _SKETCH_WIDTH
            signs = generator.choice(np.array([-1, 1], np.float32), len(columns))
            self.sketch = sparse.csr_array((signs, (np.arange(len(columns)), places)))

    def __call__(self, rows: NDArray[Any]) -> Reals:
        return self.emphasised(self.linear(rows))

    def linear(self, rows: NDArray[Any]) -> Reals:
        chosen = rows if rows.shape[1] == len(self.columns) else rows[:, self.columns]
        exact = np.result_type(chosen, np.float32)
        scaled = chosen - self.centre.astype(exact)
        scaled /= self.unit.astype(exact)
        scaled = np.clip(scaled, -_FAR, _FAR, out=scaled).astype(np.float32, copy=False)
        scaled[np.isnan(scaled)] = 0
        return np.asarray(scaled)

    def emphasised(self, scaled: Reals) -> Reals:
        if self.has_background:
            scaled = np.copysign(np.sqrt(np.abs(scaled)), scaled)
        return np.asarray(scaled if self.sketch is None else scaled @ self.sketch)


class Condition(NamedTuple):
    """A test of one cell of a row."""

    column: int
    value: Any
    """A number or a category's code; NaN for an empty cell; a phrase of a text; or None for any but 0."""

    @property
    def is_word(self) -> bool:
        return isinstance(self.value, str) and " " not in self.value

    def is_met_by(self, rows: NDArray[Any], columns: Sequence[Column]) -> Mask:
        cells = rows[:, self.column]
        if isinstance(self.value, str):
            texts = columns[self.column].categories
            return np.array([at == at and _holds_phrase(texts[int(at)], self.value) for at in cells], bool)
        if self.value is None:
            return np.asarray(cells != 0)
        return np.asarray(cells == self.value if self.value == self.value else cells != cells)


@dataclass(frozen=True)
class Conditions:
    """A sparse matrix of rows by conditions, with a 1 where the row meets the condition."""

    matrix: sparse.csr_array
    entries: list[Condition]
    """The condition of each column of the matrix."""

    @classmethod
    def of(cls, holders: Iterable[tuple[Condition, Indices]], n_rows: int) -> "Conditions":
        pairs = list(holders)
        rows = np.concatenate([np.empty(0, np.int32), *(rows for _, rows in pairs)])
        ends = np.cumsum([0, *(len(rows) for _, rows in pairs)])
        matrix = sparse.csc_array((np.ones(len(rows), np.float32), rows, ends), shape=(n_rows, len(pairs)))
        return cls(matrix.tocsr(), [condition for condition, _ in pairs])

    @classmethod
    def joined(cls, parts: Sequence["Conditions"]) -> "Conditions":
        matrix = sparse.hstack([part.matrix for part in parts], "csr", np.float32)
        return cls(matrix, [condition for part in parts for condition in part.entries])

    @cached_property
    def counts(self) -> Indices:
        return np.bincount(self.matrix.indices, minlength=len(self.entries))

    @cached_property
    def _by_condition(self) -> sparse.csc_array:
        return self.matrix.tocsc()

    def covered(self, place: int) -> Indices:
        """Return the rows that meet one condition."""
        start, end = self._by_condition.indptr[place : place + 2]
        return np.asarray(self._by_condition.indices[start:end], np.intp)

    def counts_among(self, rows: Indices) -> Reals:
        """Count how many of these rows meet each condition, from a sample of them if they meet many."""
        step = 1 + len(rows) * self.matrix.nnz // (self.matrix.shape[0] * _MOST_COUNTED)
        counts = np.bincount(self.matrix[rows[::step]].indices, minlength=len(self.entries))
        return counts * (len(rows) / max(len(rows[::step]), 1))

    def shared_by(self, rows: Indices) -> Indices:
        """Find the conditions that nearly all of these rows meet, and few others."""
        places, counts = np.unique(self.matrix[rows[:_N_LOOKED_AT]].indices, return_counts=True)
        is_rare = self.counts[places] - len(rows) < self.matrix.shape[0] / 4
        return np.asarray(places[(counts >= SHARED * min(len(rows), _N_LOOKED_AT)) & is_rare])

    def matching(self, rows: Indices) -> Indices:
        """Find the rows that meet the conditions which these rows share most widely. With none, all do."""
        counts = self.matrix[rows][:, places := self.shared_by(rows)].sum(axis=0)
        places = places[counts == counts.max(initial=0)]
        return np.flatnonzero(self.matrix[:, places].sum(axis=1) == len(places))

    def only(self, places: Indices) -> "Conditions":
        return Conditions(self.matrix[:, places], [self.entries[place] for place in places])

    def rarest(self) -> "Conditions":
        """Keep the rarest conditions that enough rows meet, and only as many as keep the search cheap."""
        counts = self.counts
        order = np.argsort(counts, kind="stable")
        order = order[counts[order] >= FEWEST_ROWS]
        is_cheap = np.cumsum(counts[order]) <= _MOST_CONDITIONS_PER_ROW * self.matrix.shape[0]
        return self.only(np.sort(order[is_cheap]))


@dataclass(frozen=True)
class Representation:
    """The searched rows as scaled numbers and as conditions."""

    table: Table
    rows: Indices
    """The indices of the searched rows in the table."""
    scaler: NumericScaler
    numbers: Reals
    """The scaled numbers of each row. There are none if no column is numeric."""
    components: Reals
    points: Reals
    """The rows along the leading principal `components` of the numeric columns."""
    conditions: Conditions
    coarse: Conditions | None
    """Bins, categories and common words, which describe a row's content. Images and embeddings have none."""
    is_sparse: bool
    """Whether the numeric columns are many and mostly 0, as counts of words are."""
    layout: Indices | None
    """For images, the column of each pixel, by height, width and channel."""

    def cells(self, rows: Indices) -> NDArray[Any]:
        return np.asarray(self.table.values[self.rows[rows]])

    def each(self, measure: Callable[[NDArray[Any]], Reals], table_rows: Indices) -> Reals:
        """Measure rows of the table, a slice at a time."""
        return np.concatenate([measure(block) for block in _blocks(self.table, table_rows)])

    def columns_moved(self, rows: Indices) -> tuple[Condition, ...]:
        """Name the columns of a table in which these rows stand out, if they are few."""
        if self.scaler.shares_unit or self.is_sparse:
            return ()
        shift = np.abs(self.numbers[rows].mean(axis=0) - self.numbers.mean(axis=0))
        columns = self.scaler.columns[shift > shift.max() / 2].tolist()
        return tuple(Condition(column, None) for column in columns if len(columns) <= LONGEST_RULE)

    def points_of(self, cells: NDArray[Any]) -> Reals:
        return self.scaler.linear(cells) @ self.components

    def pixels(self, cells: NDArray[Any]) -> Reals:
        """Scale the cells of images to a range of about 1, with the rows on the last axis."""
        scaled = np.clip(np.nan_to_num(cells / self.scaler.unit.max(), copy=False), -_FAR, _FAR)
        return np.asarray(scaled.T.astype(np.float32)[self.layout])

    def coarse_content(self, codes: Indices) -> Content | None:
        """Model the coarse conditions, each with about the same variance, so that a rare one counts more."""
        if not (self.coarse and self.coarse.entries):
            return None
        features = (self.coarse.matrix * np.float32(self.coarse.counts + FEWEST_ROWS / 2) ** -0.5).tocsr()
        return Content(features, codes, are_words=self.is_sparse or self.coarse.entries[-1].is_word)

    def only(self, kept: Mask) -> "Representation":
        conditions = Conditions(self.conditions.matrix[kept], self.conditions.entries).rarest()
        coarse = self.coarse and Conditions(self.coarse.matrix[kept], self.coarse.entries)
        parts = {name: getattr(self, name)[kept] for name in ("rows", "numbers", "points")}
        return replace(self, conditions=conditions, coarse=coarse, **parts)

    def features_apart_from(self, conditions: Sequence[Condition]) -> Mask:
        """Mark the coarse conditions that do not come from the columns and words of these conditions."""
        is_left = np.ones(len(self.coarse.entries) if self.coarse else 0, bool)
        for column, value in conditions:
            for key in [(column, word) for word in value.split()] if isinstance(value, str) else [column]:
                is_left[self._places.get(key, [])] = False
        return is_left

    @cached_property
    def origins(self) -> Indices:
        """For each coarse condition, the first one that comes from the same column or word."""
        origins = np.empty(sum(map(len, self._places.values())), np.intp)
        for places in self._places.values():
            origins[places] = places[0]
        return origins

    @cached_property
    def _places(self) -> dict[Any, list[int]]:
        places: dict[Any, list[int]] = {}
        for place, (column, value) in enumerate(self.coarse.entries if self.coarse else ()):
            places.setdefault((column, value) if isinstance(value, str) else column, []).append(place)
        return places


def _blocks(table: Table, rows: Indices) -> Iterator[NDArray[Any]]:
    step = max(1, _VALUES_PER_SLICE // table.n_columns)
    return (np.asarray(table.values[rows[start : start + step]]) for start in range(0, len(rows), step))


def represent(table: Table, rows: Indices, generator: np.random.Generator) -> Representation:
    """Read these rows of a table, a slice at a time, into the forms that the searches need."""
    columns = table.columns
    numeric = np.flatnonzero([not column.categories for column in columns])
    n_some, is_wide = np.clip(_VALUES_PER_SLICE // len(columns), 50, 5000), len(numeric) > _WIDE
    some = table.values[np.sort(generator.permutation(rows)[:n_some])]
    scaler = NumericScaler(some, numeric, generator)
    components = principal_components(scaler.linear(some), _N_COMPONENTS, generator)
    is_huge = len(numeric) > MOST_COLUMNS
    mostly_zero = numeric[(some != 0).mean(axis=0)[numeric] < 0.3] if is_wide else numeric[:0]
    listed = np.setdiff1d(np.arange(len(columns)), numeric) if is_huge else np.arange(len(columns))

    numbers, points, cells, present = [], [], [], []
    for block in _blocks(table, rows):
        scaled = scaler.linear(block)
        numbers.append(scaler.emphasised(scaled))
        points.append(scaled @ components)
        cells.append(block.T[listed])
        present.append(sparse.csr_array((block != 0)[:, mostly_zero]))
    by_column = dict(zip(listed.tolist(), np.hstack(cells), strict=True))
    nonzero = Conditions(
        sparse.vstack(present, "csr", np.float32), [Condition(place, None) for place in mostly_zero.tolist()]
    )

    texts = [
        _phrases(by_column.pop(place), place, columns[place].categories)
        for place in listed.tolist()
        if _is_text(columns[place].categories, len(table))
    ]
    exact = {
        place: [*_exact_values(column, place, is_category=bool(columns[place].categories), is_wide=is_wide)]
        for place, column in by_column.items()
    }
    conditions = Conditions.joined(
        [Conditions.of(chain.from_iterable(exact.values()), len(rows)), nonzero, *texts]
    ).rarest()
    coarse, is_sparse = None, is_wide and bool(np.mean(some != 0) < _SPARSE)
    if not is_wide:
        steps = (
            exact[place] if columns[place].categories else _quantile_bins(column, place)
            for place, column in by_column.items()
        )
        coarse = Conditions.joined(
            [Conditions.of(chain.from_iterable(steps), len(rows)), *map(_commonest, texts)]
        )
    elif is_sparse:
        coarse = Conditions.joined([_commonest(part) for part in (nonzero, *texts)])
    layout = as_picture(np.arange(len(columns)).reshape(table.shape))
    return Representation(
        table,
        rows,
        scaler,
        np.concatenate(numbers),
        components,
        np.concatenate(points),
        conditions,
        coarse,
        is_sparse,
        None if layout is None or len(numeric) < len(columns) else layout.astype(np.intp),
    )


def principal_components(rows: Reals, count: int, generator: np.random.Generator) -> Reals:
    """Approximate the directions in which the rows vary most, as columns."""
    centred = rows - rows.mean(axis=0)
    start = generator.standard_normal((rows.shape[1], min(rows.shape[1], count)), np.float32)
    basis = leading_subspace(lambda columns: centred.T @ (centred @ columns), start, 3)
    along = centred @ basis
    return np.asarray(basis @ np.linalg.eigh(along.T @ along)[1][:, ::-1])


def words_of(text: Any) -> list[str]:
    return _WORD.findall(str(text).lower())


def _is_text(categories: Sequence[Any], n_rows: int) -> bool:
    """Tell whether a column's values are sentences rather than names, dates or durations."""
    some = categories[:: max(1, len(categories) // 200)]
    n_words = sum(len(words_of(_DATE.sub("", str(text)))) for text in some if isinstance(text, str | bytes))
    return len(categories) >= np.clip(n_rows / 10, _FEWEST_TEXTS, _MANY_VALUES) and n_words >= 3 * len(some)


def _holds_phrase(text: Any, phrase: str) -> bool:
    return f" {phrase} " in f" {' '.join(words_of(text))} "


def _exact_values(
    cells: NDArray[Any], column: int, *, is_category: bool, is_wide: bool
) -> Iterator[tuple[Condition, Indices]]:
    """Yield the values that several rows share. Of very many levels, take those that are unusually common."""
    # Bytes sort slowly.
    levels, counts = np.unique(cells.astype(np.result_type(cells, np.int16)), return_counts=True)
    is_pixel = is_wide and not is_category
    is_kept = (counts >= FEWEST_ROWS) & (counts <= len(cells) / 2 if is_pixel else True)
    if len(levels) > (_FEW_VALUES if is_pixel else _MANY_VALUES) and not is_category:
        beside = np.concatenate([[0], counts, [0]])
        usual = np.minimum(np.maximum(beside[2:], beside[:-2]), np.sort(counts)[len(counts) * 9 // 10])
        is_kept &= counts > usual + 4 * np.sqrt(usual)
        if is_pixel:
            is_kept[np.argsort(-counts * is_kept, kind="stable")[_FEW_VALUES // 2 :]] = False
    if is_kept.sum() <= _FEW_VALUES:
        for level in levels[is_kept]:
            is_met = cells == level if level == level else cells != cells
            yield Condition(column, level), np.flatnonzero(is_met)
        return
    order, ends = np.argsort(cells, kind="stable"), np.cumsum(counts)
    for at in np.flatnonzero(is_kept):
        yield Condition(column, levels[at]), order[ends[at] - counts[at] : ends[at]]


def _quantile_bins(cells: NDArray[Any], column: int) -> Iterator[tuple[Condition, Indices]]:
    """Cut a numeric column into a few bins, each named by its least value."""
    is_empty = cells != cells
    levels, counts = np.unique(cells[~is_empty], return_counts=True)
    # A value that most rows share, such as 0, counts for one step only.
    weights = np.cumsum(np.minimum(counts, len(cells) / 50))
    starts = np.unique(np.searchsorted(weights, weights[-1:, None] * np.arange(8) / 8, "right"))
    steps = np.searchsorted(levels[starts], cells, "right") - 1
    for step, start in enumerate(starts):
        yield Condition(column, levels[start]), np.flatnonzero((steps == step) & ~is_empty)
    yield Condition(column, np.nan), np.flatnonzero(is_empty)


def _phrases(cells: NDArray[Any], column: int, texts: Sequence[Any]) -> Conditions:
    """Find the words and pairs of words that enough rows hold.

    CountVectorizer would do, but an audit runs this on a thread that must not import scikit-learn first.
    """
    codes, of_row = np.unique(np.nan_to_num(cells, nan=-1).astype(np.intp), return_inverse=True)
    split = (words_of(texts[code]) if code >= 0 else [] for code in codes)
    held = [dict.fromkeys([*words, *map(" ".join, pairwise(words))]) for words in split]
    numbers: dict[str, int] = {}
    places = np.array([numbers.setdefault(phrase, len(numbers)) for phrase in chain(*held)], np.int32)
    entries = np.ones(len(places), np.float32), places, np.cumsum([0, *map(len, held)])
    matrix, phrases = sparse.csr_array(entries, (len(held), len(numbers)))[of_row], list(numbers)
    common = np.flatnonzero(np.bincount(matrix.indices) >= FEWEST_ROWS)
    return Conditions(matrix[:, common], [Condition(column, phrases[place]) for place in common])


def _commonest(conditions: Conditions) -> Conditions:
    """Keep the commonest words or filled columns, and no pair of words."""
    is_single = np.array([entry.is_word or entry.value is None for entry in conditions.entries], bool)
    order = np.argsort(-conditions.counts, kind="stable")
    return conditions.only(order[is_single[order]][:_MOST_WORDS])
