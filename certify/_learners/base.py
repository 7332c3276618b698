"""The base class of our learners, which validates their input by scikit-learn's conventions."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite, check_array, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from certify._core.arrays import Codes
from certify._core.labels import Labels
from certify._core.rows import as_rows, row_shape, to_numpy
from certify._data import Dataset, Sample, Source, Table, as_sample, with_majority
from certify._threat import Threat, norm_named

from .protocol import threat_of_learner


class RobustClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier that has a threat, and takes rows of any shape, tables and any labels.

    A subclass passes the arguments of `fit` to `_training_sample`, those of `predict` to `_queries`, and
    those of `robust_loss` to `_labelled_queries`. Later tables are matched with the training one by name.
    """

    classes_: NDArray[Any]
    _takes_scalar_rows: ClassVar[bool] = False
    """Whether a one-dimensional X holds one value per row. scikit-learn's convention is to refuse it."""
    _rules: ClassVar[Literal["kept", "widened"]] = "widened"
    """Whether it honours the attacker's rules, or trains against the symmetric threat that encloses them."""
    _trained_on: Sample | None = None
    """The training sample without its rows. It is None in a model whose weights were set by hand."""

    def _current_threat(self) -> Threat:
        """Build the threat from the estimator's parameters."""
        return threat_of_learner(self)

    def _training_sample(self, X: Any, y: Any) -> Sample:
        """Validate the arguments of `fit`, and record their classes and columns."""
        threat = self._current_threat()
        if isinstance(X, Dataset):
            X = replace(X, X_test=None, y_test_clean=None)
        elif not _is_frame(X):
            X = self._as_array(X, ensure_2d=not self._takes_scalar_rows)
            if y is None:
                raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if not isinstance(y, list | tuple | str | None):
            y = column_or_1d(to_numpy(y), warn=True)
        sample = as_sample(X, y, threat, rules=self._rules)
        if (classes := sample.labels.classes).dtype.kind == "f":
            assert_all_finite(classes, input_name="y")
            check_classification_targets(sample.labels.values)
        self.classes_ = classes
        self._remember(sample)
        return sample

    def _remember(self, sample: Sample) -> None:
        """Record the columns, the threat and the moves of the training sample."""
        table, no_labels = without_rows(sample.table), Labels(np.empty(0, np.int32), self.classes_)
        self._trained_on = Sample(
            table, no_labels, sample.threat, sample.moves, label_name=sample.label_name, goal=sample.goal
        )
        self.__dict__.pop("feature_names_in_", None)
        if table.names is None:
            self.n_features_in_ = (table if table._whole is None else table._whole).n_columns
            return
        keys = list(dict.fromkeys(c.key if table.frame is not None else c.name for c in table.columns))
        self.n_features_in_ = len(keys)
        if table.frame is not None and all(isinstance(key, str) for key in keys):
            self.feature_names_in_ = np.array(keys, object)

    def _queries(self, X: Any) -> Sample:
        """Validate new rows. Their threat is the fitted one, with the radius and norm that are set now."""
        check_is_fitted(self)
        now, trained = self._current_threat(), self._trained_on
        X, names = (X.X, X.columns) if isinstance(X, Dataset) else (X, None)
        if trained is None:
            return as_sample(self._as_query_array(X), None, now, labelled=False)
        source = Source(X if trained.table.names else self._as_query_array(X), "the new X", names)
        norm = norm_named(now._norm)
        if norm.by_direction or trained.moves.norm.by_direction:
            norm = trained.moves.norm  # A model of directions has other inputs than one of positions.
        return replace(
            trained,
            table=source.table_like(trained.table),
            threat=replace(trained.threat, radius=now.radius, norm=norm.name),
            moves=replace(trained.moves, radius=now.radius, norm=norm),
        )

    def _labelled_queries(self, X: Any, y: Any) -> tuple[Sample, Codes]:
        """Also find each label's position in `classes_`. Labels that are not there get higher numbers."""
        sample, y = self._queries(X), with_majority(X, y)[1]
        if y is None:
            y = X.y if isinstance(X, Dataset) else sample.label_name
        if y is None:
            raise TypeError("y is required unless X brings its own labels")
        if isinstance(y, str):
            y = Source(X, "X").column(y, "y")
        return sample, Labels(np.empty(0, np.int32), self.classes_).codes_of(y, len(sample), "y")

    def _as_query_array(self, X: Any) -> NDArray[Any]:
        """Validate rows that are matched with the training columns by position."""
        expected = getattr(self, "n_features_in_", None)
        rows = self._as_array(X, ensure_2d=expected != 1 or not self._takes_scalar_rows)
        shape = (expected or 0,) if self._trained_on is None else self._trained_on.table.shape
        # The shape is that without the ignored columns, which the rows may lack.
        if expected is not None and rows[0].size not in (expected, math.prod(shape)):
            raise ValueError(
                f"X has {rows[0].size} features, but {type(self).__name__} is expecting {expected} features "
                f"as input, in rows of shape {shape}"
            )
        return rows

    def _as_array(self, X: Any, *, ensure_2d: bool) -> NDArray[Any]:
        """Convert X to an array with its own shape of row, raising the errors that scikit-learn expects."""
        if issparse(X) and get_tags(self).input_tags.sparse:
            X = X.toarray()
        holds_vectors = isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1
        if holds_vectors or isinstance(X, np.ma.MaskedArray):
            return as_rows(X).reshape(len(X), *row_shape(X))
        if isinstance(X, list | tuple) or hasattr(X, "detach") or hasattr(X, "__cuda_array_interface__"):
            X = to_numpy(X)
        rows: NDArray[Any] = check_array(
            X, allow_nd=True, ensure_2d=ensure_2d, ensure_all_finite=False, estimator=self, input_name="X"
        )
        return rows


def without_rows(table: Table) -> Table:
    """Keep only what later rows must match, so that a fitted model holds none of the caller's data."""
    return replace(
        table,
        values=np.array(table.values[:0]),
        source=None,
        frame=None if table.frame is None else (),
        _whole=None if table._whole is None else without_rows(table._whole),
    )


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns") or hasattr(X, "collect_schema")
