"""The caller's data in one form, whether it came as arrays, as a DataFrame or from `read_data`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.labels import Labels, as_labels
from certify._core.rows import as_rows, as_rows_like, row_shape, to_numpy
from certify._files.columns import Wanted
from certify._files.dataset import Dataset, names_in
from certify._files.frames import is_frame, table_of_frame
from certify._files.options import Options


@dataclass(frozen=True, eq=False)
class Inputs:
    """Rows are flat and unscaled."""

    rows: NDArray[Any]
    labels: Labels
    shape: tuple[int, ...]
    ids: NDArray[Any] | None
    columns: tuple[str, ...] | None
    label_name: str | None
    test_rows: NDArray[Any] | None
    test_labels: Labels | None
    _frame: Any = None
    """The caller's DataFrame, with no rows and only the measured columns."""

    def as_given(self, rows: NDArray[Any]) -> Any:
        """Flat rows in the form that the caller's model was fitted on."""
        if self._frame is None:
            return rows.reshape(len(rows), *self.shape)
        return type(self._frame)(rows, columns=self._frame.columns)

    @property
    def y(self) -> NDArray[Any]:
        return self.labels.classes[self.labels.codes]

    @property
    def y_test_clean(self) -> NDArray[Any] | None:
        return None if self.test_labels is None else self.test_labels.classes[self.test_labels.codes]


def as_inputs(
    X: Any, y: Any = None, X_test: Any = None, y_test_clean: Any = None, ids: Any = None, ignore: Any = ()
) -> Inputs:
    if isinstance(X, str) or hasattr(X, "__fspath__"):
        raise TypeError(f"X must hold rows, not a path; use audit(read_data({str(X)!r}), radius=...)")
    if is_frame(X):
        data = _from_frames(X, y, X_test, y_test_clean, ids, names_in(ignore))
        names = [name for name in X.columns if str(name).strip() in (data.columns or ())]
        # With a column of vectors, the model gets the plain array.
        return replace(_checked(data), _frame=X.iloc[:0][names] if len(names) == data.X.shape[1] else None)
    if names_in(ignore) or any(isinstance(value, str) for value in (y, y_test_clean, ids)):
        raise TypeError("y, y_test_clean, ids and ignore can name columns only if X is a DataFrame")
    if isinstance(X, Dataset):
        if any(value is not None for value in (y, X_test, y_test_clean, ids)):
            raise TypeError(
                "a Dataset brings its own labels, ids and test set: write audit(data, radius=...)"
            )
        return _checked(X)
    if y is None:
        raise TypeError("y is required unless X is a DataFrame or comes from read_data")
    return _checked(Dataset(X, y, ids, X_test=X_test, y_test_clean=y_test_clean))


def _from_frames(
    X: Any, y: Any, X_test: Any, y_test_clean: Any, ids: Any, ignore: tuple[str, ...]
) -> Dataset:
    for name, frame, values in (("y", X, y), ("ids", X, ids), ("y_test_clean", X_test, y_test_clean)):
        _require_same_order(frame, values, name)
    names_label = y is None or isinstance(y, str)
    options = Options(
        label=y if names_label else None, id=ids if isinstance(ids, str) else None, ignore=ignore
    )
    table = table_of_frame(X, options, Wanted(labels=names_label), "X")
    if is_frame(X_test):
        wanted = Wanted(labels=isinstance(y_test_clean, str), features=table.columns)
        test = table_of_frame(X_test, replace(options, label=y_test_clean), wanted, "X_test")
        X_test, y_test_clean = test.X, test.labels if wanted.labels else y_test_clean
    return Dataset(
        table.X,
        table.labels if table.labels is not None else y,
        table.ids if ids is None or isinstance(ids, str) else ids,
        table.columns,
        table.label_name,
        X_test,
        y_test_clean,
    )


def _require_same_order(frame: Any, values: Any, name: str) -> None:
    """pandas would pair them by index, and everything here pairs them by position."""
    if not (is_frame(frame) and hasattr(values, "iloc")) or frame.index.equals(values.index):
        return
    if len(values) == len(frame) and set(values.index) == set(frame.index):
        raise ValueError(
            f"{name} has the index of its rows in another order; use {name}.loc[rows.index] to pair them by "
            f"index, or {name}.to_numpy() to pair them by position"
        )


def _checked(data: Dataset) -> Inputs:
    rows = as_rows(data.X)
    ids = None if data.ids is None else to_numpy(data.ids)
    if ids is not None and ids.shape != (len(rows),):
        raise ValueError(f"ids has shape {ids.shape}, but X has {len(rows):,} rows")
    if ids is not None and ids.dtype.kind in "mM":  # As Python objects these would turn into integers.
        ids = np.asarray(ids, str)
    if data.X_test is None and data.y_test_clean is not None:
        raise ValueError("y_test_clean needs X_test, the rows that it labels")
    test_rows = None if data.X_test is None else as_rows_like(data.X_test, "X_test", data.X)
    test_labels = None
    if test_rows is not None and data.y_test_clean is not None:
        test_labels = as_labels(data.y_test_clean, len(test_rows), "y_test_clean")
    labels = as_labels(data.y, len(rows))
    return Inputs(rows, labels, row_shape(data.X), ids, data.columns, data.label_name, test_rows, test_labels)
