"""The door as a scikit-learn estimator needs it: that library's own errors, and columns kept for later."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array, column_or_1d

from certify._core.labels import Labels, as_labels
from certify._data import Dataset, Sample, Source, Table, as_sample
from certify._threat import Threat

from .loaders import gathered


def training_sample(X: Any, y: Any, threat: Threat) -> Sample:
    X, y = gathered(X, y)
    if y is None and not (isinstance(X, Dataset) or hasattr(X, "columns")):
        raise ValueError("AdversarialTrainer requires y to be passed, but the target y is None")
    if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
        y = column_or_1d(y, warn=True)
    return as_sample(_checked(X, as_rows=False), y, threat)


@dataclass(frozen=True, eq=False)
class Columns:
    """Those of the training rows, which later rows must match."""

    outline: Table
    label_name: str | None

    @classmethod
    def of(cls, sample: Sample) -> Self:
        return cls(_without_rows(sample.table), sample.label_name)

    @property
    def count(self) -> int:
        return (self.outline._whole or self.outline).n_columns

    def table(self, X: Any) -> Table:
        return self._source(X).table_like(self.outline)

    def labelled(self, X: Any, y: Any) -> tuple[Table, Labels]:
        X, y = gathered(X, y)
        source = self._source(X)
        y = (X.y if isinstance(X, Dataset) else self.label_name) if y is None else y
        if y is None:
            raise TypeError("y is required unless X brings its own labels")
        table = source.table_like(self.outline)
        return table, as_labels(source.column(y, "y") if isinstance(y, str) else y, len(table))

    def _source(self, X: Any) -> Source:
        if isinstance(X, Dataset):
            return Source(X.X, "the new X", X.columns)
        X = _checked(X, as_rows=self.count > 1)
        if isinstance(X, np.ndarray) and X[0].size not in (self.count, self.outline.n_columns):
            raise ValueError(
                f"X has {X[0].size} features, but AdversarialTrainer is expecting {self.count} features as "
                f"input, in rows of shape {self.outline.shape}"
            )
        return Source(X, "the new X")


def _checked(X: Any, *, as_rows: bool) -> Any:
    """Frames, tensors and other arrays that know more than NumPy's go to the door as they are."""
    X = X.toarray() if hasattr(X, "toarray") else X
    marks = ("columns", "detach", "mask", "__cuda_array_interface__")
    if any(hasattr(X, mark) for mark in marks):
        return X
    is_of_objects = getattr(X, "dtype", None) == np.dtype(object)
    dtype = np.float64 if is_of_objects and getattr(X, "ndim", 0) > 1 else None
    return check_array(
        X, dtype=dtype, allow_nd=True, ensure_2d=as_rows and not is_of_objects, ensure_all_finite=False
    )


def _without_rows(table: Table) -> Table:
    frame, whole = table.frame, table._whole
    return replace(
        table,
        values=np.array(table.values[:0]),
        source=None,
        frame=None if frame is None else frame[:0],
        _whole=None if whole is None else _without_rows(whole),
    )
