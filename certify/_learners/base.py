"""The door for an estimator: scikit-learn's conventions, any shape of row, any label, and tables by name."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from certify._core.arrays import Codes
from certify._core.labels import Labels
from certify._core.rows import as_rows, to_numpy
from certify._data import Dataset, Sample, Source, Table, as_sample, threat_of_learner


class RobustClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    classes_: NDArray[Any]
    _trained_on: Sample | None = None
    """Without its rows. None in a model whose weights were set by hand."""

    def _training_sample(self, X: Any, y: Any) -> Sample:
        """Sets `classes_`."""
        threat = threat_of_learner(self)
        if not _is_table(X):
            X = self._array(X, reset=True)
            if y is None:
                raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if not isinstance(y, list | tuple | str | None):
            y = column_or_1d(to_numpy(y), warn=True)
        sample = as_sample(
            replace(X, X_test=None, y_test_clean=None) if isinstance(X, Dataset) else X, y, threat
        )
        if (classes := sample.labels.classes).dtype.kind == "f":
            assert_all_finite(classes, input_name="y")
            check_classification_targets(sample.labels.values)
        self.classes_ = classes
        self._remember(sample)
        return sample

    def _remember(self, sample: Sample) -> None:
        table, no_labels = outline_of(sample.table), Labels(np.empty(0, np.int32), self.classes_)
        self._trained_on = Sample(table, no_labels, sample.threat, sample.moves, label_name=sample.label_name)
        if table.names is not None:
            keys = list(dict.fromkeys(c.key if table.frame is not None else c.name for c in table.columns))
            self.n_features_in_ = len(keys)
            self.__dict__.pop("feature_names_in_", None)
            if table.frame is not None and all(isinstance(key, str) for key in keys):
                self.feature_names_in_ = np.array(keys, object)

    def _queries(self, X: Any) -> Sample:
        """Under the fitted threat, at the radius that is set now."""
        check_is_fitted(self)
        now, trained = threat_of_learner(self), self._trained_on
        X, names = (X.X, X.columns) if isinstance(X, Dataset) else (X, None)
        if trained is None:
            return as_sample(self._array(X, reset=False), None, now, labelled=False)
        source = Source(X if trained.table.names else self._array(X, reset=False), "the new X", names)
        norm = trained.threat.norm if "cosine" in (trained.threat.norm, now.norm) else now.norm
        threat = replace(trained.threat, radius=now.radius, norm=norm)
        return replace(trained, table=source.table_like(trained.table), threat=threat)

    def _labelled_queries(self, X: Any, y: Any) -> tuple[Sample, Codes]:
        """Also the labels' positions in `classes_`. Those that are not there get higher numbers."""
        sample = self._queries(X)
        y = (X.y if isinstance(X, Dataset) else sample.label_name) if y is None else y
        y = Source(X, "X").column(y, "y") if isinstance(y, str) else y
        return sample, Labels(np.empty(0, np.int32), self.classes_).codes_of(y, len(sample), "y")

    def _array(self, X: Any, *, reset: bool) -> NDArray[Any]:
        shape: tuple[int, ...] = (-1,)
        if hasattr(X, "detach") or isinstance(X, list | tuple) or getattr(X, "ndim", 2) > 2:
            X = to_numpy(X)
            X, shape = (as_rows(X), X.shape[1:]) if X.ndim > 2 else (X, shape)
        rows: NDArray[Any] = validate_data(self, X, reset=reset, ensure_all_finite=False)
        return rows.reshape(len(rows), *shape)


def outline_of(table: Table) -> Table:
    """What later rows must match. A fitted model keeps none of the caller's data alive."""
    return replace(
        table,
        values=np.array(table.values[:0]),
        source=None,
        frame=None if table.frame is None else (),
        _whole=None if table._whole is None else outline_of(table._whole),
    )


def _is_table(X: Any) -> bool:
    return isinstance(X, Dataset) or hasattr(X, "columns") or hasattr(X, "collect_schema")
