"""Input checks that satisfy scikit-learn's conventions and still take any shape of row and any label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from certify._core.labels import Labels, as_labels
from certify._core.rows import as_rows, to_numpy


class RobustClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    classes_: NDArray[Any]

    def _training_set(self, X: Any, y: Any) -> tuple[NDArray[Any], NDArray[np.int32]]:
        """Checked rows and label codes. Sets `classes_`."""
        rows = self._rows(X, reset=True)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if not isinstance(y, list | tuple):
            y = column_or_1d(to_numpy(y), warn=True)
        labels = as_labels(y, len(rows))
        if labels.classes.dtype.kind == "f":
            assert_all_finite(labels.classes, input_name="y")
            check_classification_targets(labels.classes[labels.codes])
        self.classes_ = labels.classes
        return rows, labels.codes

    def _queries(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        return self._rows(X, reset=False)

    def _codes(self, y: Any, n_rows: int) -> NDArray[np.int32]:
        """Positions in `classes_`. Labels that are not there get higher numbers."""
        return Labels(np.empty(0, np.int32), self.classes_).codes_of(y, n_rows, "y")

    def _rows(self, X: Any, *, reset: bool) -> NDArray[Any]:
        if hasattr(X, "detach") or isinstance(X, list | tuple) or getattr(X, "ndim", 2) > 2:
            array = to_numpy(X)
            X = as_rows(array) if array.ndim > 2 else array
        return as_rows(validate_data(self, X, reset=reset, ensure_all_finite=False))
