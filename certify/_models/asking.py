"""The rows as plain numbers, and the way back to what the model takes."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse, spmatrix

from certify._core.arrays import Floats, Mask
from certify._core.labels import Labels, as_labels, is_missing
from certify._core.slices import row_slices
from certify._core.wording import listed
from certify._data import Table, as_frame, holds_objects, model_columns, model_input

from .problem import Codes
from .timing import OutOfTime, Pace

_FIRST_ROWS = 4
"""They show how fast the model is."""
_LEAST_SECONDS = 0.25
"""So that a fast model's wrong rows are counted under any time limit."""


class Asker:
    """`known` has the categories that the model knows in free columns. Numbers among them are coded."""

    def __init__(
        self,
        model: Any,
        table: Table,
        labels: Labels | None,
        free: Mask,
        known: dict[int, list[Any]],
        end: float,
    ) -> None:
        self.model, self.pace, values = model, Pace(), np.asarray(table.values[:])
        self.rows: Floats = values.astype(np.float64)
        if values.dtype.kind in "iu" and np.abs(self.rows).max() >= 2**53:
            raise ValueError("X has whole numbers that a float would round; subtract a constant from them")
        self.table = _with_categories(table, self.rows, free, known)
        self.n_categories = np.array([len(column.categories) for column in self.table.columns], np.int64)
        self._numbers: dict[int, Floats] = {}
        for column in (column for column in known if not self.n_categories[column]):
            given = self.rows[:, column]
            numbers = np.unique(np.concatenate([given, np.array(known[column], np.float64)]))
            self._numbers[column] = numbers = numbers[~np.isnan(numbers)]
            self.rows[:, column] = np.where(np.isnan(given), np.nan, np.searchsorted(numbers, given))
            self.n_categories[column] = len(numbers)
        answers = self._first_answers(end)
        self._coding = _coding(model, labels or as_labels(answers, len(answers)), answers)
        # No search starts after the end, so a row that was not asked about stays undecided.
        self._own_codes = np.zeros(len(self.rows), np.int32) if labels is None else labels.codes.copy()
        self._own_codes[: len(answers)] = self.codes_of(answers)
        self.labels: Codes = self._own_codes if labels is None else labels.codes

    @property
    def is_plain(self) -> bool:
        """Whether the model gets the very numbers of `rows`."""
        in_order = model_columns(self.model, self.table) == list(range(self.table.n_columns))
        return in_order and not self.n_categories.any() and "date" not in self.table.kinds

    def name_of(self, column: Any) -> str:
        return f"column {self.table.columns[column].name!r}"

    def codes_of(self, values: Any) -> Codes:
        return self._coding.codes_of(values, len(values), "model.predict")

    def predict(self, rows: Floats) -> Codes:
        return self._own_codes.copy() if rows is self.rows else self.codes_of(self._answers(rows))

    def restore(self, rows: Floats) -> Any:
        places = np.arange(len(rows)) if rows is self.rows else np.zeros(len(rows), np.int64)
        return self._input(places, rows)

    def in_form_of_X(self, rows: Floats) -> Any:
        """One for each row of X, with all of X's columns."""
        return self._like_source(self.table.original(values=self._decoded(rows)))

    def _input(self, places: Any, rows: Floats) -> Any:
        return self._like_source(model_input(self.model, self.table, places, self._decoded(rows)))

    def _like_source(self, data: Any) -> Any:
        """CatBoost takes SciPy's sparse matrices, and not its sparse arrays."""
        return csr_matrix(data) if issparse(data) and isinstance(self.table.source, spmatrix) else data

    def _decoded(self, rows: Floats) -> Floats:
        rows = rows.copy() if self._numbers else rows
        for column, numbers in self._numbers.items():
            rows[:, column] = np.append(numbers, np.nan)[np.nan_to_num(rows[:, column], nan=-1).astype(int)]
        return rows

    def _answers(self, rows: Floats) -> Any:
        def answers_for(part: Floats) -> Any:
            return self._labels_for(self.restore(part), len(part))

        return np.concatenate([self.pace.ask(answers_for, rows[part]) for part in row_slices(rows)])

    def _first_answers(self, end: float) -> Any:
        """For the rows as they are, or for as many of the first as there is time for."""
        answers, places = [], np.arange(len(self.rows))

        def note(part: Any) -> Any:
            answers.append(self._labels_for(self._input(part, self.rows[part]), len(part)))
            return part

        self.pace.ask(note, places[:_FIRST_ROWS])
        self.pace.end = max(end, time.monotonic() + _LEAST_SECONDS)
        with suppress(OutOfTime):
            for part in row_slices(self.rows[_FIRST_ROWS:]):
                self.pace.ask(note, places[_FIRST_ROWS:][part])
        return np.concatenate(answers)

    def _labels_for(self, given: Any, n_rows: int) -> Any:
        return as_labels(self.model.predict(given), n_rows, "model.predict").values


def _coding(model: Any, labels: Labels, answers: Any) -> Labels:
    """The labels' classes, then those that only the model has."""
    said = as_labels(answers, len(answers)).classes
    classes = as_labels(getattr(model, "classes_", said), None, "model.classes_").classes
    is_new = labels.codes_of(classes, len(classes), "model.predict") >= len(labels.classes)
    # Scores, or classes under other names, would make every row look fooled.
    are_scores = not hasattr(model, "classes_") and said.dtype.kind == "f" and (said[is_new] % 1).any()
    if are_scores or is_new.all():
        raise ValueError(
            f"model.predict gives {listed(classes.tolist(), 6)}, and y has "
            f"{listed(labels.classes.tolist(), 6)}; it must return the labels of y, and not scores or codes"
        )
    if not is_new.any():
        return labels
    return Labels(labels.codes, np.fromiter([*labels.classes.tolist(), *classes[is_new].tolist()], object))


def in_float64(table: Table, *, integers: bool) -> Table:
    """With its shorter floats widened and, if asked, its integers."""
    if table.frame is None:
        if issparse(table.source):
            return table
        whole = table._whole and in_float64(table._whole, integers=integers)
        is_short = table.values.dtype in (np.float16, np.float32) or (
            integers and table.values.dtype.kind in "iu"
        )
        return (
            replace(table, values=np.asarray(table.values[:], np.float64), _whole=whole)
            if is_short
            else table
        )
    import narwhals.stable.v2 as nw

    numbers = {column.key for column in table.columns if column.kind == "number"}
    integer_keys = [key for key, dtype in table.frame.schema.items() if dtype.is_integer() and key in numbers]
    short = _short_keys(table.frame) + (integer_keys if integers else [])
    return replace(table, frame=table.frame.with_columns(nw.col(short).cast(nw.Float64))) if short else table


def short_type(table: Table) -> np.dtype[Any] | None:
    """The type of the floats that `in_float64` widens, if there are any."""
    if table.frame is None:
        is_short = table.values.dtype in (np.float16, np.float32) and not issparse(table.source)
        return table.values.dtype if is_short else None
    return np.dtype(np.float32) if _short_keys(table.frame) else None


def shortened(data: Any, table: Table) -> Any:
    """A model's input, with its floats as short as the table has them."""
    if (frame := as_frame(data, "X")) is None:
        return np.asarray(data, short_type(table))
    import narwhals.stable.v2 as nw

    keys = [key for key in frame.columns if table.frame is None or key in _short_keys(table.frame)]
    return frame.with_columns(nw.col(keys).cast(nw.Float32)).to_native() if keys else data


def _short_keys(frame: Any) -> list[Any]:
    import narwhals.stable.v2 as nw

    return [key for key, dtype in frame.schema.items() if dtype == nw.Float32]


def _key(cell: Any) -> Any:
    """NaN does not equal itself."""
    return type(cell) if is_missing(cell) else cell


def _with_categories(table: Table, rows: Floats, free: Mask, known: dict[int, list[Any]]) -> Table:
    """Adds what is known. Recodes `rows`, since a model tells apart more spellings, also of a blank."""
    if table.frame is None or not any(column.categories for column in table.columns):
        return table
    import narwhals.stable.v2 as nw

    columns, frame = list(table.columns), table.frame
    for place, column in enumerate(columns):
        if not column.categories:
            continue
        series = frame.get_column(column.key)
        cells, has_list = series.to_list(), series.dtype in (nw.Categorical, nw.Enum)
        more = known.get(place) or (series.cat.get_categories().to_list() if has_list and free[place] else [])
        by_key = {_key(cell): cell for cell in [*column.categories, *cells, *more]}
        categories = tuple(cell for cell in by_key.values() if holds_objects(series) or not is_missing(cell))
        code_of = {_key(cell): code for code, cell in enumerate(categories)}
        rows[:, place] = [code_of.get(_key(cell), np.nan) for cell in cells]
        columns[place] = replace(column, categories=categories)
        if has_list and frame.implementation.is_pandas_like():
            native = frame.to_native().copy(deep=False)
            listing = native[column.key].cat
            native[column.key] = listing.add_categories(
                [cell for cell in categories if cell not in listing.categories]
            )
            frame = nw.from_native(native)
    return replace(table, values=rows.copy(), frame=frame, _columns=tuple(columns))
