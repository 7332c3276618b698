"""What the two classifiers share: reading their input, choosing a setting on trusted rows, and saving."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from certify._core.arguments import as_fraction
from certify._core.arrays import Floats, Indices
from certify._core.columns import Names
from certify._core.data_warnings import warn
from certify._core.labels import Labels
from certify._core.options import option
from certify._core.rows import to_numpy
from certify._core.saving import PathLike
from certify._core.settings import as_execution
from certify._core.wording import percent_down
from certify._data import Dataset, Sample, Source, as_frame, misordered, with_majority
from certify._threat import Threat
from certify_kernels import Execution

from .cells import Digests, RowCells, ordered_labels
from .reading import Reading
from .storing import Stored, read_stored, write_stored
from .votes import Votes

Setting = TypeVar("Setting")
Model = TypeVar("Model", bound="TolerantClassifier")

_ACCURACY_GIVEN_UP = 0.02
_FEWEST_TO_JUDGE = 50
_CENTRED = 1e-5


@dataclass(frozen=True, eq=False)
class SuspectRows:
    reading: Reading
    cells: RowCells
    labels: Labels
    digests: Digests
    groups: Any

    @property
    def order(self) -> Indices:
        """An order of the rows that follows from their content alone."""
        return np.lexsort((self.labels.codes, self.digests[:, 1], self.digests[:, 0]))


class TolerantClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that predicts by votes, of which one training row can change only few."""

    n_jobs: int | None
    classes_: NDArray[Any]
    _row_cost: ClassVar[int]
    """The most that an inserted or deleted row takes from a lead. A changed label takes at most 2."""
    _trusted: NDArray[np.uint64] = np.zeros(0, np.uint64)
    """The hashes of the rows that `tune` saw."""
    _is_grouped = False

    def predict(self, X: Any) -> NDArray[Any]:
        """Give each row the class with the most votes, or the earliest of those."""
        cells, execution = self._queries(X), self._execution()
        return self.classes_[self._winners(cells, self._votes(cells, execution), execution)]

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's share of the votes. Poison can move these, and they are not calibrated."""
        cells, execution = self._queries(X), self._execution()
        counts = (votes := self._votes(cells, execution)).least.astype(np.float64)
        silent = np.flatnonzero(~counts.any(axis=1))
        counts[silent, self._winners(cells, votes, execution)[silent]] = 1
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    def save(self, path: PathLike) -> None:
        """Write the model as an .npz file of plain arrays, which holds no code. `load` reads it."""
        check_is_fitted(self)
        settings, arrays = self._stored()
        facts = {"doubts": self._doubts, "is_grouped": self._is_grouped}
        write_stored(
            path, Stored(type(self).__name__, self._reading, self.classes_, settings | facts, arrays)
        )

    @classmethod
    def load(cls, path: PathLike, *, encoder: PathLike | None = None) -> Self:
        """Read a saved model. An encoder other than the default must be named again, and is then checked."""
        return loaded(path, encoder, [cls])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _compares_directions(self) -> bool:
        """Whether an attack's radius is a cosine distance, unless the caller names a norm."""
        return self._reading.is_encoded

    def _votes(self, cells: RowCells, execution: Execution) -> Votes:
        raise NotImplementedError

    def _attacked_votes(
        self, cells: RowCells, sample: Sample, execution: Execution, time_limit: float | None
    ) -> tuple[Votes, Threat, tuple[str, ...]]:
        """Bound the votes under the sample's threat. Also return the threat covered, and what is assumed."""
        raise NotImplementedError

    def _stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        raise NotImplementedError

    @classmethod
    def _restored(cls, stored: Stored) -> Self:
        raise NotImplementedError

    def _winners(self, cells: RowCells, votes: Votes, execution: Execution) -> Indices:
        return np.asarray(votes.least.argmax(axis=1))

    def _execution(self) -> Execution:
        return as_execution(getattr(self, "device", "auto"), self.n_jobs)

    def _queries(self, X: Any) -> RowCells:
        check_is_fitted(self)
        return self._reading.cells(X, self._execution(), type(self).__name__)

    def _training_set(
        self, X: Any, y: Any, groups: Any = None, *, as_strings: bool = False, is_trusted: bool = False
    ) -> SuspectRows:
        """Validate the arguments of `fit`. With a frame, y and groups may be the names of columns."""
        apart: list[str] = []
        X, y = with_majority(X, y)
        if isinstance(X, Dataset):
            if y is not None:
                raise TypeError("a Dataset brings its own labels")
            if not is_trusted:
                _require_rows_read_alone(X, self.get_params()["text"])
            y, groups = X.y, X.groups if groups is None else groups
        elif isinstance(y, str) or (y is None and as_frame(X, "X") is not None):
            source = Source(X, "X")
            apart.append(label_name := str(y if source.frame is None else source.names.label(y)))
            y = source.column(label_name, "y")
        elif y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if isinstance(groups, str):
            apart.append(groups)
            groups = Source(X, "X").column(groups, "groups")
        for name, values in (("y", y), ("groups", groups)):
            if trouble := misordered(X, values, name):
                warn(trouble)
        reading, cells = Reading.of(X, self, self._execution(), without=apart, as_strings=as_strings)
        y = y if isinstance(y, list | tuple) else column_or_1d(to_numpy(y), warn=True)
        labels = ordered_labels(y, len(cells))
        if labels.classes.dtype.kind == "f":
            assert_all_finite(labels.classes, input_name="y")
            check_classification_targets(labels.classes)
        return SuspectRows(reading, cells, labels, cells.digests(), groups)

    def _remember(self, training: SuspectRows) -> None:
        self._note(training.reading, training.labels.classes)
        self._is_grouped, self._doubts = training.groups is not None, []
        if _are_centred(training.cells):
            self._doubts.append(
                "Most training columns have a mean of exactly 0, so a scaler or a PCA seems to have been "
                "fitted on those rows. If so, the tolerances are false: fit it on trusted rows, or inside "
                "PartitionClassifier's estimator."
            )
        if any(isinstance(step, FrozenEstimator) for step in self.get_params().values()):
            self._doubts.append(
                "The estimator holds a frozen one. If that was fitted on the training rows, the tolerances "
                "are false."
            )
        if len(self._trusted) and np.isin(training.digests[:, 0], self._trusted).mean() > 1 / 2:
            self._doubts.append(
                "Most training rows were given to tune as trusted. The tolerances are false for poison among "
                "those."
            )

    def _note(self, reading: Reading, classes: NDArray[Any]) -> None:
        self._reading, self.classes_ = reading, classes
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = int(np.prod(reading.shape))
        if reading.names is not None and all(isinstance(name, str) for name in reading.names):
            self.feature_names_in_ = np.array(reading.names, object)

    def _chosen(
        self, trusted: SuspectRows, trials: Sequence[tuple[Setting, Floats]], accuracy: float | None
    ) -> Setting:
        """Pick the setting with the highest mean tolerance, among those that are right often enough.

        A trial has each trusted row's tolerance, which is negative where the prediction is wrong.
        """
        shares = [float(np.mean(tolerances >= 0)) for _, tolerances in trials]
        least = (
            max(shares) - _ACCURACY_GIVEN_UP
            if accuracy is None
            else as_fraction(accuracy, "accuracy", one=True)
        )
        if max(shares) < least:
            raise ValueError(
                f"no setting reaches an accuracy of {least:g} on the trusted rows; the best has "
                f"{percent_down(max(shares))}"
            )
        self._trusted = np.unique(trusted.digests[:, 0])
        good = [trial for trial, share in zip(trials, shares, strict=True) if share >= least]
        return max(good, key=lambda trial: trial[1].clip(0).mean())[0]


def loaded(path: PathLike, encoder: PathLike | None, kinds: Sequence[type[Model]]) -> Model:
    """Read a saved model, which must be of one of these kinds."""
    with read_stored(path, encoder) as stored:
        if not (found := [kind for kind in kinds if kind.__name__ == stored.kind]):
            raise ValueError(f"it holds a {stored.kind!r:.40}, and no {kinds[0].__name__}")
        model, reading = found[0]._restored(stored), stored.reading
        model.set_params(text=reading.column, encoder=reading.encoder, cache=reading.cache)
        model._note(reading, stored.classes)
        model._doubts = [str(doubt) for doubt in stored.settings["doubts"]]
        model._is_grouped = bool(stored.settings["is_grouped"])
    return model


def own_rows(X: Any, y: Any) -> tuple[Any, Any]:
    """Take the test rows of a Dataset that has any, and else its own, with their labels."""
    if not isinstance(X, Dataset):
        return X, y
    if X.X_test is None:
        return X, X.y if y is None else y
    return replace(X, X=X.X_test, groups=X.groups_test, X_test=None), X.y_test_clean if y is None else y


def _require_rows_read_alone(data: Dataset, text: str | None) -> None:
    """Refuse a file in which a row can change how others are read. With `text`, no other column counts."""
    if data._merges_labels:
        raise ValueError(
            f"{option('label_case', 'merge')} names a class by its commonest spelling, which poison can "
            "change"
        )
    for name, cell in data._dependent_cells.items():
        if text is None or name == Names(data.columns or ()).canonical(text):
            raise ValueError(
                f"the column {name!r} has {cell!r:.40}, whose meaning rests on the other rows, which poison "
                "can change; write plain numbers with a decimal point, and dates as 2024-01-31, or compare "
                f"the column as text with {option('categories', name)}"
            )


def _are_centred(cells: RowCells) -> bool:
    if len(cells) < _FEWEST_TO_JUDGE or cells.numbers.dtype.kind != "f":
        return False
    first = cells.numbers[:_FEWEST_TO_JUDGE]
    has_fractions = (first > np.floor(first)).any(axis=0)
    means = np.abs(cells.numbers.mean(axis=0, dtype=np.float64))
    is_centred = means < _CENTRED * np.abs(first).mean(axis=0)
    return bool(2 * is_centred[has_fractions].sum() > has_fractions.sum())
