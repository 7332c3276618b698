"""How the caller's rows become cells: by their columns, or through a frozen encoder."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas
from scipy.sparse import issparse
from sklearn.utils import check_array

from certify._core.columns import BLANKS, NOT_AVAILABLE, Names
from certify._core.labels import is_missing, spelling
from certify._core.options import option
from certify._core.rows import EXACT_IN_FLOAT64, require_same_shape, to_numpy
from certify._data import Dataset, Sample, Source, as_frame, as_sample
from certify._embedding import (
    GRADIENTS,
    Encoder,
    as_items,
    gradient_features,
    has_image_suffix,
    holds_items,
)
from certify._threat import Threat
from certify_kernels import Execution

from .cells import RowCells

Form = Literal["array", "frame", "strings", "text", "image"]
"""Strings go to the members as they are. Texts and images go through the encoder."""


@dataclass(frozen=True)
class Reading:
    """What `fit` notes of its input. It is the same whichever rows that holds."""

    form: Form
    shape: tuple[int, ...]
    """The shape of a row, or of an item's features."""
    names: tuple[Any, ...] | None = None
    categorical: tuple[int, ...] = ()
    """The columns whose words the members get as pandas' categories."""
    encoder: str | None = None
    revision: str | None = None
    cache: bool = True
    column: str | None = None
    """The column that holds the texts, if they came in a table."""

    @classmethod
    def of(
        cls, X: Any, model: Any, execution: Execution, *, without: list[str], as_strings: bool
    ) -> tuple[Self, RowCells]:
        """Read the training rows, less the named columns, by the model's `text`, `encoder` and `cache`.

        With `as_strings`, texts need no encoder.
        """
        X, encoder = _named(X), None if model.encoder is None else os.fspath(model.encoder)
        # A Series is one of items even if it starts with a blank, or that one row would make it a table.
        is_series = len(getattr(X, "shape", ())) == 1 and as_frame(X, "X") is not None
        if model.text is not None or encoder is not None or is_series or holds_items(X):
            are_texts = model.text is not None or (encoder != GRADIENTS and _are_texts(X))
            kind: Form = "image" if not are_texts else "strings" if as_strings and encoder is None else "text"
            reading = cls(kind, (), encoder=encoder, cache=bool(model.cache), column=model.text)
            cells, revision = reading._encoded(X, execution)
            return replace(reading, shape=(cells.n_columns,), revision=revision), cells
        if (frame := as_frame(X, "X")) is None:
            reading = cls("array", (X := _as_array(X)).shape[1:])
        else:
            names = Source(X, "X").names
            apart = {place for name in without for place in names.places(name)}
            keys = tuple(key for place, key in enumerate(frame.columns) if place not in apart)
            if not keys:
                raise ValueError("X has no column left beside its labels and groups")
            types = (str(frame.get_column(key).dtype) for key in keys)
            declared = tuple(at for at, name in enumerate(types) if name.startswith(("Categorical", "Enum")))
            reading = cls("frame", (len(keys),), keys, declared)
        return reading, reading.cells(X, execution, "")

    @property
    def is_encoded(self) -> bool:
        return self.form in ("text", "image")

    def cells(self, X: Any, execution: Execution, model: str) -> RowCells:
        """Read further rows. `model` is the name of the classifier, for a message."""
        if self.form not in ("array", "frame"):
            return self._encoded(X, execution)[0]
        if (frame := as_frame(X := _named(X), "X")) is None:
            rows = _as_array(X)
            cells, shape = RowCells.of_array(rows.reshape(len(rows), -1)), rows.shape[1:]
        else:
            keys = self._keys(X)
            cells, shape = RowCells.of_columns(_cells(frame.get_column(key)) for key in keys), (len(keys),)
        if cells.n_columns != math.prod(self.shape):
            raise ValueError(
                f"X has {cells.n_columns} features, but {model} is expecting {math.prod(self.shape)} "
                "features as input"
            )
        require_same_shape(shape, self.shape, "the new X")
        cells.require_finite(self.names or range(cells.n_columns))
        return cells

    def rows(self, cells: RowCells, texts: tuple[int, ...] | None = None) -> Any:
        """Write cells as a member takes them: the `texts` columns as text, and the others as float64.

        By default those are the columns that have a word. In any other, a word becomes a blank.
        """
        texts = tuple(cells.words) if texts is None else texts
        if self.form == "strings":
            return cells.words[0].tolist()
        if self.names is None and not texts:
            return cells.floats().reshape(len(cells), *self.shape)
        frame = pandas.DataFrame(cells.floats())
        for place in texts:
            kind = "category" if place in self.categorical else object
            frame[place] = pandas.Series(cells.spelt(place), dtype=object).astype(kind)
        return frame if self.names is None else frame.set_axis(list(self.names), axis=1)

    def items(self, X: Any) -> Any:
        """Take the texts or images out of a Dataset, or out of their column. A blank is an empty text."""
        X = _named(X)
        if self.column is None or holds_items(X):
            return X
        return [
            "" if is_missing(cell) else spelling(cell)
            for cell in Source(X, "X").column(self.column, "text").tolist()
        ]

    def _keys(self, X: Any) -> list[Any]:
        """Find the model's columns in a frame: by name if it has names, and else by position."""
        source = Source(X, "X")
        keys = list(getattr(source.frame, "columns", ()))
        return keys if self.names is None else [keys[source.names.places(str(key))[0]] for key in self.names]

    def _encoded(self, X: Any, execution: Execution) -> tuple[RowCells, str | None]:
        """Encode each item alone: in a batch, its last bits and so its hash would depend on the others."""
        X = self.items(X)
        if self.encoder == GRADIENTS:
            return RowCells(gradient_features(X, execution)), None
        if hasattr(X, "columns"):
            raise TypeError(f"X is a table; name its column of texts with {option('text', 'NAME')}")
        items = as_items(X, "X", "image" if self.form == "image" else "text")
        if self.form == "strings":
            return RowCells(np.full((len(items), 1), np.nan), {0: np.array(items.values, object)}), None
        encoder = Encoder(self.encoder, items.kind, execution, cache=self.cache, alone=True)
        if self.revision not in (None, encoder.files.revision):
            raise ValueError(
                f"the model was trained with revision {self.revision!r:.80} of its encoder, and "
                f"{encoder.files.name!r} is another; give the right one with {option('encoder', 'NAME')}"
            )
        return RowCells(encoder.features(items)), encoder.files.revision


def sample_of(reading: Reading, cells: RowCells, threat: Threat, integers: Sequence[int] = ()) -> Sample:
    """Apply a threat to the model's columns. One that it ignores, and the model has, becomes free.

    The `integers` columns had such a type in the caller's rows, so a budget moves them in whole steps.
    """
    if reading.form == "strings":
        raise ValueError("the estimator reads the texts themselves, so no radius applies to them")
    names = None if reading.names is None else Names([str(key).strip() for key in reading.names])
    seen = [name for name in threat.ignore if names is None or name in names or isinstance(name, int)]
    rows = with_blanks(reading.rows(cells))
    if hasattr(rows, "columns"):
        rows = rows.astype(dict.fromkeys(rows.columns[list(integers)], np.int64))
    elif len(integers):
        rows = rows.astype(np.int64)
    threat = replace(threat, ignore=(), free=[*threat.free, *seen])
    return as_sample(rows, None, threat, labelled=False, rules="kept")


def with_blanks(rows: Any) -> Any:
    """Make a frame of an array that has blanks, which a Sample takes in no other form."""
    has_blanks = isinstance(rows, np.ndarray) and np.isnan(rows).any()
    return pandas.DataFrame(rows.reshape(len(rows), -1)) if has_blanks else rows


def integer_columns(reading: Reading, X: Any, cells: RowCells) -> list[int]:
    """Find the columns that have an integer or boolean type in X, and no blank."""
    if reading.is_encoded or reading.form == "strings":
        return []
    if (frame := as_frame(X := _named(X), "X")) is None:
        is_integer = np.full(cells.n_columns, _as_array(X).dtype.kind in "biu")
    else:
        types = (frame.get_column(key).dtype for key in reading._keys(X))
        is_integer = np.array([kind.is_integer() or str(kind) == "Boolean" for kind in types])
    is_exact = (np.abs(cells.numbers, dtype=np.float64) < EXACT_IN_FLOAT64).all(axis=0)
    is_integer &= is_exact if frame is not None else is_exact.all()
    return np.flatnonzero(is_integer).tolist()


def _named(X: Any) -> Any:
    """Undo what a single row decides in a file: whether it is a frame, and which spellings are blanks."""
    if not isinstance(X, Dataset):
        return X
    if isinstance(X.X, pandas.DataFrame):
        words = X.X.select_dtypes(exclude=["number", "bool", "datetime"]).astype(object)
        words = words.mask(words.isin([*BLANKS, *NOT_AVAILABLE]))
        return pandas.concat([X.X.drop(columns=words.columns), words], axis=1)[X.X.columns]
    return X.X if X.columns is None else pandas.DataFrame(X.X, columns=list(X.columns))


def _are_texts(X: Any) -> bool:
    """Strings are always texts. Elsewhere they may be paths, but then one row could change what all are."""
    values = X.to_pylist() if hasattr(X, "to_pylist") else () if hasattr(X, "columns") else X
    strings = [value for value in values if isinstance(value, str)]
    if strings and all(map(has_image_suffix, strings)):
        raise TypeError(
            "X seems to name images; give them as pathlib.Path, since strings count as texts here"
        )
    return bool(strings)


def _as_array(X: Any) -> Any:
    if issparse(X):
        raise TypeError(
            "X is sparse; pass X.toarray(). If it holds the counts of words that were collected from these "
            "rows, pass the texts instead, with the vectorizer inside PartitionClassifier's estimator"
        )
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    rows = to_numpy(X)
    if rows.dtype.kind in "US" and isinstance(X, list | tuple):
        rows = np.array(X, object)  # Or one word would turn a blank into the word "nan".
    return check_array(rows, dtype=None, allow_nd=True, ensure_all_finite=False, input_name="X")


def _cells(series: Any) -> Any:
    if series.dtype.is_numeric() and (values := series.to_numpy()).dtype != object:
        return values
    return series.to_list()
