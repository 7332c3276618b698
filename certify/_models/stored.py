"""A model from a file, whose classes are matched to the data's labels, and its categories to the columns."""

import io
import os
import re
import sys
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from certify._core.data_warnings import warn
from certify._core.labels import as_labels, is_missing, spelling
from certify._core.wording import listed
from certify._data import trained_names

_TRUTH_VALUES = {"true": 1, "false": 0}
MOST_CLASSES_NAMED = 6
"""An assumption names the labels of so many classes."""
_LONGEST_CAUSE = 200
_STANDARD_ERROR = 2
_CODE_PLACE = re.compile(
    r"^.*\.(?:cc|cpp|h|cuh?|pyx):\d+:? (?:[^()]*::[^()]*\(.*?\)(?: const)? (?:\[with .*?\] )?)?"
    r"|^\[ONNXRuntimeError\] : \d+ : \w+ : (?:This is an invalid model\. (?:In OnnxNode.* , Error )?)?"
    r"| at \S+\.(?:cpp|h), line \d+ ?"
)


@dataclass(frozen=True, eq=False)
class Category:
    """How a stored model takes one column of categories."""

    form: Literal["pandas", "plain", "code"]
    """The model takes pandas' type for categories, the values themselves, or codes as they are."""
    values: Any = ()
    """The categories that the model knows, in its order, if its file lists them."""
    has_numbers: bool = False
    """Whether the values are numbers, where none is listed."""

    def knows(self, cell: Any) -> bool:
        return self._key(cell) in self._known

    def own_cells(self, cells: Any) -> Any:
        """Write a pandas Series in the model's values. pandas' type has a blank for one that it lacks."""
        import pandas

        codes, distinct = pandas.factorize(cells)
        if self.form == "pandas":
            places = np.array([*(self._known.get(self._key(cell), -1) for cell in distinct), -1])
            return pandas.Series(pandas.Categorical.from_codes(places[codes], self.values), cells.index)
        own = np.array([*map(self._own_value, distinct), self._blank], object)
        written = pandas.Series(own[codes], cells.index, object)
        return written.infer_objects() if self._takes_numbers else written

    @cached_property
    def _takes_numbers(self) -> bool:
        present = [value for value in self.values if not is_missing(value)]
        return not any(isinstance(value, str) for value in present) if present else self.has_numbers

    @cached_property
    def _blank(self) -> Any:
        """The model's own way to write a blank. scikit-learn's encoders tell None from NaN."""
        return next((value for value in self.values if is_missing(value)), np.nan)

    @cached_property
    def _known(self) -> dict[Any, int]:
        keys = (_tidied(value) if isinstance(value, str) else value for value in self.values)
        return {key: place for place, key in reversed(list(enumerate(keys)))}

    @cached_property
    def _texts_by_number(self) -> dict[Any, str]:
        return {as_number(key): key for key in self._known if isinstance(key, str)}

    def _key(self, cell: Any) -> Any:
        """Match a cell as written or else as a number, since a column with a blank writes 2 as 2.0."""
        key = _tidied(cell) if isinstance(cell, str) else cell
        if key in self._known or (number := as_number(key)) is None:
            return key
        return self._texts_by_number.get(number, number)

    def _own_value(self, cell: Any) -> Any:
        if self.knows(cell):
            return self.values[self._known[self._key(cell)]]
        number = as_number(cell) if self._takes_numbers else None
        return cell if number is None else number


def as_number(cell: Any) -> Any:
    """Return the number that a cell is or spells, as an integer if it is whole; or None."""
    text = str(cell).strip().lower()
    try:
        number = _TRUTH_VALUES[text] if text in _TRUTH_VALUES else float(text)
    except ValueError:
        return None
    if text.lstrip("+-").isdecimal():
        return int(text)
    return int(number) if float(number).is_integer() else number


def _tidied(text: str) -> str:
    """Normalise text as the readers of files do."""
    return unicodedata.normalize("NFC", text.strip())


@dataclass(frozen=True)
class UnreadGraph:
    """Stands in for the estimator of an ONNX graph that the proofs cannot follow."""

    reason: str


class Refused(ValueError):
    """The file was understood, but its model cannot be used."""


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredModel:
    """A model from a file, with a `predict` that gives the data's labels."""

    answer: Callable[[Any], Any]
    """Maps rows to the file's own classes, by the library that the file was made for."""
    estimator: Any
    """What a kind of model recognises."""
    own_classes: list[Any]
    n_features_in_: int
    feature_names: list[str] | None
    categories: dict[int, Category] = field(default_factory=dict)
    """The key is the column's place among the model's inputs."""
    complete_categories: Callable[[Any], dict[int, Category]] | None = None
    """Where the file leaves something open, this finds all the categories from a pandas frame of inputs."""
    needs_table: bool = False
    """Whether it has categories that `categories` may lack, and that no plain array can hold."""
    class_names: tuple[str, ...] = ()
    """The labels that `own_classes` stood for in training, if the file notes them."""
    classes_: Any = None
    """The label for each of `own_classes`, once `matched`."""
    assumptions: tuple[str, ...] = ()
    own_probabilities: Callable[[Any], Any] | None = None
    """Maps rows to the probabilities of the file's own classes, if it gives any."""
    sha256: str | None = None
    """Of the bytes that were read."""
    takes_flat_rows: bool = False
    has_hidden_rule: bool = False
    """The file gives labels by steps that are not known."""

    def predict(self, X: Any) -> NDArray[Any]:
        return self.labels_of(np.ravel(_asked(self.answer, X)))

    @property
    def probabilities(self) -> Callable[[Any], Any] | None:
        return self.own_probabilities and partial(_asked, self.own_probabilities)

    def in_own_types(self, X: Any) -> Any:
        """Write a pandas frame's categories as the model has them, and other text as numbers if it can be."""
        X = X.to_pandas() if hasattr(X, "to_pandas") else X
        if not hasattr(X, "iloc"):
            return X.reshape(len(X), -1) if self.takes_flat_rows and getattr(X, "ndim", 2) > 2 else X
        X, number = X.copy(deep=False), Category("plain", has_numbers=True)
        for place, dtype in enumerate(X.dtypes):
            if place in self.categories or dtype.kind == "O":
                X.isetitem(place, self.categories.get(place, number).own_cells(X.iloc[:, place]))
        is_plain = self.feature_names is None and not any(dtype == "category" for dtype in X.dtypes)
        return X.to_numpy() if is_plain else X

    def tried_on(self, X: Any) -> NDArray[Any]:
        """Predict without the noise that a library makes when it first sees the data."""
        with quietly():
            return self.predict(X)

    def labels_of(self, values: Any) -> NDArray[Any]:
        """Translate the file's own classes to the data's labels."""
        given, known = as_labels(values, None, "the model's answer"), [*map(spelling, self.own_classes)]
        if strange := [value for value in given.classes.tolist() if spelling(value) not in known]:
            raise ValueError(
                f"the model answers {listed(strange, 4)}, and its classes are {listed(known, 6)}"
            )
        places = np.array([known.index(spelling(value)) for value in given.classes.tolist()])
        return np.asarray(self.classes_[places[given.codes]])

    def matched(self, y: Any, named: list[str] | None = None) -> "StoredModel":
        """Match the classes to the labels: by `named`, the file's names, spelling, or else sorted order."""
        labels, own = as_labels(y, None).classes, [*map(spelling, self.own_classes)]
        by_spelling = {spelling(label): label for label in labels.tolist()}
        advice = "give --classes, the label of each of the model's classes in order"
        noted = set(self.class_names)
        if named in (None, list(self.class_names)) and noted and noted <= set(by_spelling):
            named = list(self.class_names)  # The data may have labels that its training rows lacked.
        elif named is not None:
            if not len(set(named)) == len(named) == len(own) or not set(by_spelling) <= set(named):
                raise ValueError(
                    f"--classes must name {len(own)} different labels, one for each of the model's classes, "
                    f"with all those of the data among them: {listed(list(by_spelling), 6)}"
                )
        elif set(by_spelling) <= noted:
            named = list(self.class_names)
        elif set(by_spelling) <= set(own):
            named = own
        elif own == [str(number) for number in range(len(labels))]:
            named = list(by_spelling)
        else:
            raise ValueError(
                f"the model's classes are {listed(self.own_classes, 6)}, and the labels are "
                f"{listed(labels.tolist(), 6)}; {advice}"
            )
        spare = self.own_classes if named is own else named
        classes = [by_spelling.get(name, other) for name, other in zip(named, spare, strict=True)]
        pairs = ", ".join(
            f"{old} is {new!r}" for old, new in zip(own[:MOST_CLASSES_NAMED], classes, strict=False)
        )
        matching = f"Of the model's classes, {pairs}{', ...' if len(own) > MOST_CLASSES_NAMED else ''}."
        return replace(
            self,
            classes_=np.array(classes, labels.dtype if len(classes) == len(labels) else object),
            assumptions=self.assumptions if named == own else (*self.assumptions, matching),
        )


def _asked(answer: Callable[[Any], Any], X: Any) -> Any:
    try:
        return answer(X)
    except MemoryError:
        raise
    except Exception as error:  # Each library refuses in its own way.
        raise Refused(f"the model cannot predict on this data: {cause_of(error)}") from None


def stored_classifier(
    model: Any, classes: Any, n_columns: int, categories: dict[int, Category]
) -> StoredModel:
    """Wrap a library's classifier that has its own `predict`."""
    if len(classes) < 2:
        raise Refused("it is not a classifier of two or more classes")

    def on_flat_rows(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda X: method(X.reshape(len(X), -1) if getattr(X, "ndim", 2) > 2 else X)

    probabilities = getattr(model, "predict_proba", None) or getattr(model, "probabilities", None)
    return StoredModel(
        answer=on_flat_rows(model.predict),
        own_probabilities=probabilities and on_flat_rows(probabilities),
        estimator=model,
        takes_flat_rows=True,
        own_classes=list(classes),
        n_features_in_=n_columns,
        feature_names=trained_names(model),
        categories=categories,
    )


def cause_of(error: Exception) -> str:
    """Return the first sentence of a library's error, less its place in the source and its stack."""
    if isinstance(error, MemoryError):
        return "it asks for more memory than there is"
    lines = [line for line in str(error).partition("Stack trace:")[0].splitlines() if line.strip()]
    first = " ".join(lines[:3]) if lines and lines[0].rstrip().endswith(":") else "".join(lines[:1])
    cause = re.sub(
        r"^Check failed: .*? ?: (?=\w)|^.* was false\. (?=\w)",
        "",
        _CODE_PLACE.sub("", first[: 10 * _LONGEST_CAUSE]),
    )
    sentence = re.split(r"(?<=\w\w\.) +(?=[A-Z])", " ".join(cause.split()))[0].rstrip(".:")
    return sentence[:_LONGEST_CAUSE] or type(error).__name__


@contextmanager
def quietly() -> Iterator[None]:
    """Drop what a library prints. LightGBM writes each error to the process's stream before raising it."""
    if sys.stderr is not None:
        sys.stderr.flush()
    kept = os.dup(_STANDARD_ERROR)
    try:
        with (
            open(os.devnull, "wb") as nowhere,
            redirect_stdout(io.StringIO()),
            warnings.catch_warnings(record=True) as caught,
        ):
            os.dup2(nowhere.fileno(), _STANDARD_ERROR)
            yield
    finally:
        os.dup2(kept, _STANDARD_ERROR)
        os.close(kept)
    for cause in dict.fromkeys(cause_of(Warning(warning.message)) for warning in caught):
        warn(f"The model's library warns: {cause}.")
