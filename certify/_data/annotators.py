"""Keeping annotators' columns out of the features: those that a call names, and those that it overlooks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.annotations import SKIPPED, Annotations, as_annotations, votes_in
from certify._core.cells import read_alone
from certify._core.data_warnings import warn
from certify._core.labels import is_missing, spelling
from certify._core.options import option
from certify._core.rows import to_numpy
from certify._core.wording import listed, loosely

from .dataset import Dataset
from .frames import as_frame
from .table import Source

_ROWS_SAMPLED, _MOST_COLUMNS, _FEWEST_COMPARED, _NAMES_LISTED = 1000, 500, 20, 6
_FAIR_KAPPA, _HIGH_KAPPA = 0.3, 0.6
_PERSON = "annotator|rater|label+er|worker"
_WHO = re.compile(rf"({_PERSON})[ _.-]?(id|name)?")
_OPINION = re.compile(rf"(?<![a-z])({_PERSON}|annotation|label|vote|consensus)")
_YES_OR_NO = {"yes", "no", "y", "n", "t", "f"}


def without_annotators(X: Any, y: Any, *, takes_table: bool = False) -> tuple[Any, Any, Annotations | None]:
    """Return X without any annotators' columns, each row's majority in place of y, and the votes.

    The votes come from a Dataset, from a list of X's columns or, with `takes_table`, from a y that has a
    column for each annotator. Any other X and y come back as they are.
    """
    if isinstance(X, Dataset):
        if (votes := X._annotations) is None:
            return X, y, None
        # A caller may have replaced the labels or the rows.
        is_current = np.array_equal(votes.majority.values, X.y)
        return replace(X, _annotations=None), y, votes if is_current else None
    if names := _column_names(X, y):
        source = Source(X, "X")
        if len(names) == 1:
            return X, names[0], None
        keys = [list(getattr(source.frame, "columns", ()))[source.names.places(name)[0]] for name in names]
        if len(set(keys)) < len(keys):
            raise ValueError(f"y names a column twice: {listed(names)}")
        if len(keys) == len(source.names.names):
            raise ValueError("X has no column left to measure distances in")
        columns = {str(key).strip(): source.column(str(key), "y") for key in keys}
        X = as_frame(X, "X").drop(keys).to_native()  # type: ignore[union-attr]
    elif not (takes_table and (columns := _columns_of(y))):
        return X, y, None
    rows, annotators, labels = votes_in(columns)
    if not (counts := np.bincount(rows, minlength=len(next(iter(columns.values()))))).all():
        raise ValueError(f"y has no label at row {counts.argmin()}, from any annotator")
    votes = as_annotations(tuple(columns), rows, annotators, labels, "y")
    return X, votes.majority.values, votes


def with_majority(X: Any, y: Any) -> tuple[Any, Any]:
    """Do as `without_annotators` for a call that takes one label for each row, and warn of that."""
    X, y, votes = without_annotators(X, y)
    if votes is not None:
        votes.warn_of_majority()
    return X, y


def _column_names(X: Any, y: Any) -> list[str]:
    """Return y if it lists columns of X, and not labels."""
    is_list = isinstance(y, list | tuple) or (hasattr(y, "get_loc") and y.ndim == 1)
    if not is_list or not all(isinstance(name, str) for name in y) or len(y) == 0:
        return []
    if (frame := as_frame(X, "X")) is None:
        return []
    names = {loosely(str(key)) for key in frame.columns}
    if len(y) == len(frame):
        return list(y) if len(set(y)) == len(y) and all(loosely(name) in names for name in y) else []
    return list(y) if len(y) <= len(names) and any(loosely(name) in names for name in y) else []


def _columns_of(y: Any) -> dict[str, NDArray[Any]]:
    """Return the columns of a table of labels. Those of an array are named by their positions."""
    if hasattr(y, "columns") and as_frame(y, "y") is not None:
        source = Source(y, "y")
        return {str(name): source.column(name, "y") for name in source.names.names} if y.shape[1] > 1 else {}
    if isinstance(y, list) and y and all(isinstance(row, list) and len(row) == len(y[0]) for row in y):
        y = np.array(y, object)
    if len(getattr(y, "shape", ())) != 2 or y.shape[1] < 2 or not y.shape[0] or hasattr(y, "nnz"):
        return {}
    cells = np.array(y.tolist(), object) if np.ma.isMaskedArray(y) else to_numpy(y)
    return {str(at): column for at, column in enumerate(cells.T)}


def warn_of_annotators(
    X: Any, names: Sequence[Any], y: NDArray[Any], labels: Sequence[str], *, argument: str = "label"
) -> None:
    """Warn of features that seem to hold further labels of the rows, or to say who gave a label.

    `names` are the features among the columns of X, and `labels` the columns that gave y.
    """
    if len(names) > _MOST_COLUMNS or y.ndim != 1 or len(y) < _FEWEST_COMPARED:
        return
    step = -(-len(y) // _ROWS_SAMPLED)
    if (frame := as_frame(X, "X")) is None:
        columns = dict(zip(names, np.asarray(X[::step]).T, strict=True))
    else:
        frame = frame.gather_every(step)
        columns = {str(key).strip(): frame.get_column(key).to_numpy() for key in names}
    if found := list(_label_columns(columns, y[::step], labels)):
        both = [*labels, *found]
        named = option(argument, both, flag="label")
        warn(
            f"The {'column' if len(found) == 1 else 'columns'} {listed(found, _NAMES_LISTED)} may hold "
            "further labels of the rows. As features they would give the answer away, and hide risk and "
            f"wrong labels. If they are annotators', use {named:.300}; or leave them out."
        )
    for name in columns:
        if argument == "label" and _WHO.fullmatch(loosely(name)) and name not in found:
            warn(
                f"The column {name!r} seems to say who gave each label. If so, use "
                f"{option('annotator', name)}, which gathers the labels of each item."
            )


def _label_columns(columns: dict[str, NDArray[Any]], y: NDArray[Any], labels: Sequence[str]) -> Iterator[str]:
    """Find the columns that hold only classes, where those agree with y and are no common kind of feature.

    Many honest features are 0 or 1, or yes or no, so there a column's name must speak for it too.
    """
    given = np.array([_meaning(label) for label in y.tolist()])
    classes = set(given.tolist())
    are_words = all(isinstance(read_alone(label), str) for label in classes) and not classes <= _YES_OR_NO
    stems = {_stem(name) for name in labels} - {"", "column"}
    kappas, alike = dict[str, float](), list[str]()
    for name, column in columns.items():
        if (cells := _classes_in(column, classes)) is None:
            continue
        own, theirs = cells[cells != ""], given[cells != ""]
        if len(own) >= _FEWEST_COMPARED:
            chance = sum(np.mean(own == label) * np.mean(theirs == label) for label in set(own.tolist()))
            kappas[name] = float((np.mean(own == theirs) - chance) / max(1 - chance, 1e-9))
        if len(own) and (are_words or _stem(name) in stems or _OPINION.search(loosely(name))):
            alike.append(name)
    # Once one of them agrees, the others are annotators too, however poor.
    has_agreement = any(kappas.get(name, 0) >= _FAIR_KAPPA for name in alike)
    for name in columns:
        if (has_agreement and name in alike) or (len(classes) > 2 and _HIGH_KAPPA <= kappas.get(name, 0) < 1):
            yield name


def _classes_in(column: NDArray[Any], classes: set[str]) -> NDArray[Any] | None:
    """Spell a column's cells, with "" for a blank. Return None if over a tenth of the others are no class."""
    if (
        column.ndim != 1
        or column.dtype.kind not in "biufOU"
        or isinstance(column[0], list | dict | np.ndarray)
    ):
        return None
    for cells in (column[:_FEWEST_COMPARED], column):  # The first cells settle it for most columns.
        texts = [_meaning(cell) for cell in cells.tolist()]
        n_given = len(texts) - texts.count("")
        if 10 * (n_given - sum(text in classes for text in texts if text)) > n_given + _FEWEST_COMPARED:
            return None
    return np.array(texts)


def _meaning(cell: Any) -> str:
    if is_missing(cell) or (text := spelling(cell).strip()) in SKIPPED:
        return ""
    return {"true": "1", "false": "0"}.get(text := text.casefold()[:100], text)


def _stem(name: str) -> str:
    """Return what label_1, label2 and label_b share."""
    return re.sub(r"([ _.-]*\d+|[ _.-]+[a-z])$", "", loosely(name))
