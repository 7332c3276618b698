"""The searched rows of a table, in the forms that the two searches read.

The search by directions reads the numeric columns, scaled. The search by rules reads conditions, which a row
meets or does not: one value in one column, an empty cell, a word or a pair of adjacent words.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from certify._core.arrays import Indices, Mask, Reals
from certify._core.columns import Column
from certify_kernels import Rows

FEWEST_ROWS = 6
"""The size of the smallest trigger that is looked for."""


MOST_COLUMNS = 3072
"""More numeric columns than this are summed, with random signs, into `_SKETCH_WIDTH` columns."""
_SKETCH_WIDTH = 2048
_FEWEST_PIXELS = 48
_LEAST_BACKGROUND = 0.1
_FAR = 1e6

_FEW_VALUES, _MANY_VALUES = 16, 1000
_MOST_WORDS = 4000
_MOST_CONDITIONS_PER_ROW = 150
_MOST_COUNTED = 50_000
_N_LOOKED_AT = 300

_WIDE = 100
"""With more numeric columns than this, the rows are taken for images or embeddings."""
_VALUES_PER_SLICE = 2**22

# Kana and Han are written without spaces, so each sign is a word. So is punctuation or an invisible sign.
_WORD = re.compile(r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")
_FEWEST_TEXTS = 20


class NumericScaler:
    """Scales the numeric columns of any rows for the search by directions.

    Columns that share a unit, such as pixels or embeddings, share a scale. Others are standardised. Where one
    value is the background, the square root of the distance from it is taken: a faint trigger is plain on a
    flat background, and a textured object would drown it.
    """

    def __init__(self, some_rows: NDArray[Any], columns: Indices, generator: np.random.Generator) -> None:
        self.columns = columns
        values = np.ma.masked_invalid(some_rows[:, columns].astype(np.float64))
        self.centre = values.mean(axis=0).filled(0)
        spreads, spans = values.std(axis=0).filled(0), np.ma.ptp(values, axis=0).filled(0)
        varying = spans[spans > 0] if spans.any() else np.ones(1)
        cells, counts = np.unique(values[:50].filled(0), return_counts=True)
        shares_unit = len(columns) >= _FEWEST_PIXELS and varying.max() <= 8 * np.median(varying)
        self.has_background = shares_unit and counts.max() >= _LEAST_BACKGROUND * counts.sum()
        if self.has_background:
            self.centre = np.full(len(columns), cells[counts.argmax()])
        self.unit = np.full(len(columns), varying.max()) if shares_unit else np.where(spreads > 0, spreads, 1)
        self.places = np.arange(len(columns))
        """For each column, the scaled column that it goes into."""
        self.sketch = None
        if len(columns) > MOST_COLUMNS:
            self.places = generator.permutation(len(columns)) % _SKETCH_WIDTH
            signs = generator.choice(np.array([-1, 1], np.float32), len(columns))
            self.sketch = sparse.csr_array((signs, (np.arange(len(columns)), self.places)))

    def __call__(self, rows: NDArray[Any]) -> Reals:
        chosen = rows if rows.shape[1] == len(self.columns) else rows[:, self.columns]
        exact = np.result_type(chosen, np.float32)
        scaled = chosen - self.centre.astype(exact)
        scaled /= self.unit.astype(exact)
        scaled = np.clip(scaled, -_FAR, _FAR, out=scaled).astype(np.float32, copy=False)
        scaled[np.isnan(scaled)] = 0
        if self.has_background:
            scaled = np.copysign(np.sqrt(np.abs(scaled)), scaled)
        return np.asarray(scaled if self.sketch is None else scaled @ self.sketch)


class Condition(NamedTuple):
    """A test of one cell of a row."""

    column: int
    value: Any
    """A number or a category's code; NaN for an empty cell; a phrase of a text; or None for any but 0."""

    def is_met_by(self, rows: NDArray[Any], columns: Sequence[Column]) -> Mask:
        cells = rows[:, self.column]
        if isinstance(self.value, str):
            texts = columns[self.column].categories
            return np.array(
                [code == code and _holds_phrase(texts[int(code)], self.value) for code in cells], bool
            )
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
        return np.asarray(places[(counts >= 0.85 * min(len(rows), _N_LOOKED_AT)) & is_rare])

    def only(self, places: Indices) -> "Conditions":
        return Conditions(self.matrix[:, places], [self.entries[place] for place in places])

    def rarest(self) -> "Conditions":
        """Keep the rarest conditions that enough rows meet, and only as many as keep the search cheap."""
        counts = self.counts
        order = np.argsort(counts, kind="stable")
        order = order[counts[order] >= FEWEST_ROWS]
        return self.only(
            np.sort(order[np.cumsum(counts[order]) <= _MOST_CONDITIONS_PER_ROW * self.matrix.shape[0]])
        )


@dataclass(frozen=True)
class Representation:
    """The searched rows as scaled numbers and as conditions."""

    rows: Indices
    """The indices of the searched rows in the table."""
    scaler: NumericScaler | None
    numbers: Reals | None
    """The scaled numbers of each row, if there are numeric columns."""
    conditions: Conditions
    features: Any
    """What a rule's rows are compared by: `numbers` in wide data, and else bins, categories and words."""
    places: dict[Any, list[int]]
    """The indices of the features that come from a column, or from a column and a word."""

    @property
    def is_wide(self) -> bool:
        """Whether there are so many numeric columns that the rows are taken for images or embeddings."""
        return self.features is self.numbers

    def only(self, kept: Mask) -> "Representation":
        numbers = None if self.numbers is None else self.numbers[kept]
        conditions = Conditions(self.conditions.matrix[kept], self.conditions.entries).rarest()
        features = numbers if self.is_wide else self.features[kept]
        return Representation(self.rows[kept], self.scaler, numbers, conditions, features, self.places)

    def features_apart_from(self, conditions: Sequence[Condition]) -> Mask:
        """Mark the features that do not come from the columns and words of these conditions."""
        is_left = np.ones(self.features.shape[1], bool)
        for column, value in conditions:
            for key in [(column, word) for word in value.split()] if isinstance(value, str) else [column]:
                is_left[self.places.get(key, [])] = False
        return is_left


def represent(
    values: Rows, rows: Indices, columns: Sequence[Column], generator: np.random.Generator
) -> Representation:
    """Read these rows of a table, a slice at a time, into the forms that the searches need."""
    numeric = np.flatnonzero([not column.categories for column in columns])
    step = max(1, _VALUES_PER_SLICE // len(columns))
    some = values[np.sort(generator.permutation(rows)[: max(50, min(step // 8, 5000))])]
    scaler = NumericScaler(some, numeric, generator) if len(numeric) else None
    is_huge = len(numeric) > MOST_COLUMNS
    mostly_zero = numeric[(some != 0).mean(axis=0)[numeric] < 0.3] if len(numeric) > _WIDE else numeric[:0]
    listed = np.setdiff1d(np.arange(len(columns)), numeric) if is_huge else np.arange(len(columns))

    numbers, cells, present = list[Reals](), np.empty((len(listed), len(rows)), some.dtype), []
    for start in range(0, len(rows), step):
        block = values[rows[start : start + step]]
        if scaler:
            numbers.append(scaler(block))
        cells[:, start : start + step] = block[:, listed].T
        present.append(sparse.csr_array((block != 0)[:, mostly_zero]))
    by_column = dict(zip(listed.tolist(), cells, strict=True))
    nonzero = Conditions(
        sparse.vstack(present, "csr", np.float32), [Condition(place, None) for place in mostly_zero.tolist()]
    )
    stacked = np.concatenate(numbers) if scaler else None

    texts = [
        _phrases(by_column.pop(place), place, columns[place].categories)
        for place in listed.tolist()
        if _is_text(columns[place].categories)
    ]
    exact = {
        place: list(
            _exact_values(
                column, place, is_category=bool(columns[place].categories), is_wide=len(numeric) > _WIDE
            )
        )
        for place, column in by_column.items()
    }
    conditions = Conditions.joined(
        [Conditions.of(chain.from_iterable(exact.values()), len(rows)), nonzero, *texts]
    ).rarest()
    if scaler and len(numeric) > _WIDE:
        places = {
            column: [place] for column, place in zip(numeric.tolist(), scaler.places.tolist(), strict=True)
        }
        return Representation(rows, scaler, stacked, conditions, stacked, places)
    steps = (
        exact[place] if columns[place].categories else _quantile_bins(column, place)
        for place, column in by_column.items()
    )
    coarse = Conditions.joined(
        [Conditions.of(chain.from_iterable(steps), len(rows)), *map(_common_words, texts)]
    )
    return Representation(rows, scaler, stacked, conditions, _weighted(coarse), _places(coarse))


def _weighted(coarse: Conditions) -> sparse.csr_array:
    """Weight rare conditions more than common ones, up to a limit."""
    shares = coarse.counts / coarse.matrix.shape[0]
    return sparse.csr_array(coarse.matrix * (shares + 0.03) ** -0.5, dtype=np.float32)


def _places(coarse: Conditions) -> dict[Any, list[int]]:
    places: dict[Any, list[int]] = {}
    for place, (column, value) in enumerate(coarse.entries):
        places.setdefault((column, value) if isinstance(value, str) else column, []).append(place)
    return places


def words_of(text: Any) -> list[str]:
    return _WORD.findall(str(text).lower())


def _is_text(categories: Sequence[Any]) -> bool:
    """Tell whether a column's values are sentences rather than names."""
    some = categories[:: max(1, len(categories) // 200)]
    return len(categories) >= _FEWEST_TEXTS and sum(len(words_of(text)) for text in some) >= 3 * len(some)


def _holds_phrase(text: Any, phrase: str) -> bool:
    return f" {phrase} " in f" {' '.join(words_of(text))} "


def _phrase_matrix(texts: Sequence[Any], of_row: Any) -> tuple[sparse.csr_array, list[str]]:
    """Find the words and pairs of words that enough rows hold, and the matrix of rows by those phrases.

    `of_row` gives each row's place in `texts`. The phrases come in the order in which they appear, which
    breaks the search's ties; scikit-learn's CountVectorizer would sort them, and change its results.
    """
    split = [words_of(text) for text in texts]
    vocabulary = list(dict.fromkeys(chain.from_iterable(split)))
    number = {word: at for at, word in enumerate(vocabulary)}
    words = np.fromiter(map(number.__getitem__, chain.from_iterable(split)), np.int64)
    owners = np.repeat(np.arange(len(texts)), list(map(len, split)))
    size, is_pair = len(vocabulary), owners[1:] == owners[:-1]
    keys, places = np.unique(
        np.append(words, ((words[:-1] + 1) * size + words[1:])[is_pair]), return_inverse=True
    )
    entries = np.ones(len(places), bool), (np.append(owners, owners[1:][is_pair]), places)
    matrix = sparse.csr_array(entries, shape=(len(texts), len(keys)))[of_row]
    common = np.flatnonzero(np.bincount(matrix.indices, minlength=len(keys)) >= FEWEST_ROWS)
    pairs = (divmod(key, size) for key in keys[common].tolist())
    return matrix[:, common], [
        f"{vocabulary[a - 1]} {vocabulary[b]}" if a else vocabulary[b] for a, b in pairs
    ]


def _exact_values(
    cells: NDArray[Any], column: int, *, is_category: bool, is_wide: bool
) -> Iterator[tuple[Condition, Indices]]:
    """Yield the values that several rows share. Of very many levels, take those that are unusually common."""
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
            yield (
                Condition(column, level),
                np.flatnonzero(cells == level if level == level else cells != cells),
            )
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
    starts: Any = (
        np.unique(np.searchsorted(weights, weights[-1:] * np.arange(8) / 8, "right")) if len(levels) else []
    )
    steps = np.searchsorted(levels[starts], cells, "right") - 1
    for step, start in enumerate(starts):
        yield Condition(column, levels[start]), np.flatnonzero((steps == step) & ~is_empty)
    yield Condition(column, np.nan), np.flatnonzero(is_empty)


def _phrases(cells: NDArray[Any], column: int, texts: Sequence[Any]) -> Conditions:
    codes, of_row = np.unique(np.nan_to_num(cells, nan=-1).astype(np.intp), return_inverse=True)
    matrix, found = _phrase_matrix([texts[code] if code >= 0 else "" for code in codes], of_row)
    return Conditions(matrix.astype(np.float32), [Condition(column, phrase) for phrase in found])


def _common_words(conditions: Conditions) -> Conditions:
    is_word = np.array([" " not in condition.value for condition in conditions.entries], bool)
    order = np.argsort(-conditions.counts, kind="stable")
    return conditions.only(order[is_word[order]][:_MOST_WORDS])
