"""The one way to ask a user's model for labels."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, issparse, spmatrix

from certify._core.arrays import Codes, Indices
from certify._core.labels import Labels, as_labels
from certify._core.slices import row_slices
from certify._core.wording import listed
from certify._data import Table, model_input

from .networks.search import as_estimator
from .thresholds import Threshold, as_threshold, probabilities_of, threshold_of, two_classes
from .timing import BatchTimer, OutOfTime
from .trees import with_labels

NOT_ASKED = -1
"""The code of a row that the model was not asked about, because time ran out."""

_FIRST_ROWS = 4
"""They are asked about alone, to show how fast the model is."""
_LEAST_SECONDS = 0.25
"""So long is always given, so that a fast model's errors are counted under any time limit."""
_STANDARD_ERRORS = 3


class Predictor:
    """Gives a model its input in the form that it takes, in batches, and returns its labels as codes.

    The model may be anything with `predict`, a function, a bare booster or a torch module, whose outputs
    `classes` may name. The codes are those of `labels`. A label that only the model has gets the next free
    code. `name` is what error messages call the model's answer. With a `threshold`, the second of two classes
    is predicted wherever the model's own probability of it is at least that.
    """

    def __init__(
        self,
        model: Any,
        table: Table,
        labels: Labels,
        classes: Any = None,
        *,
        name: str = "model.predict",
        threshold: float | None = None,
    ) -> None:
        estimator = as_estimator(model, table.values, table.shape, labels, classes)
        self.is_network = estimator is not model
        if classes is not None and not self.is_network:
            raise ValueError(
                "classes names a network's outputs, so it needs a model that is a torch.nn.Module"
            )
        self.model = _with_predict(with_labels(estimator))
        self.assumptions: tuple[str, ...] = getattr(estimator, "assumptions", ())
        """What had to be assumed to match the classes of a network or a file to the labels."""
        self.timer = BatchTimer()
        self._coding, self._name, self._is_checked = labels, name, False
        self._labels = labels.classes
        self.given_threshold = as_threshold(threshold)
        if self.given_threshold is not None:
            self._probabilities, self._classes = (
                probabilities_of(self.model),
                two_classes(self.model, labels.classes),
            )

    @property
    def threshold(self) -> Threshold:
        """The threshold that is used, whether it was given or is the model's own."""
        return threshold_of(self.model, self.given_threshold, self._labels)

    def predict(self, table: Table, rows: Indices | None = None, values: NDArray[Any] | None = None) -> Codes:
        """Predict these rows (by default, all), or `values` in their place.

        Raises `OutOfTime` once `timer.end` has passed.
        """
        answers: list[NDArray[Any]] = []
        rows = np.arange(len(table)) if rows is None else rows
        self._collect(answers, table, rows, values, np.arange(len(rows)))
        return self._coded(answers)

    def predict_in_time(
        self, table: Table, end: float, rows: Indices | None = None, values: NDArray[Any] | None = None
    ) -> Codes:
        """Predict as many of the first rows as there is time for, and give the rest the code `NOT_ASKED`."""
        answers: list[NDArray[Any]] = []
        rows = np.arange(len(table)) if rows is None else rows
        first, rest = np.split(np.arange(len(rows)), [_FIRST_ROWS])
        with self.timer.until(np.inf):
            self._collect(answers, table, rows, values, first)
        with self.timer.until(max(end, time.monotonic() + _LEAST_SECONDS)), suppress(OutOfTime):
            self._collect(answers, table, rows, values, rest)
        codes = self._coded(answers)
        return np.pad(codes, (0, len(rows) - len(codes)), constant_values=NOT_ASKED)

    def predict_inputs(self, inputs: Any, n_rows: int) -> Codes:
        """Predict, in one call, rows that are already in the model's form."""
        return self._coded([self._labels_for(inputs, n_rows)])

    def inputs(self, table: Table, rows: Indices, values: NDArray[Any] | None = None) -> Any:
        """Return these rows, or `values` in their place, in the form that the model takes."""
        return like_source(model_input(self.model, table, rows, values), table)

    def codes_of(self, labels: Any) -> Codes:
        """Code label values, such as an estimator's `classes_`."""
        found, known = as_labels(labels, None, self._name), self._coding.classes
        codes = self._coding.codes_of(found.classes, len(found.classes), self._name)
        if new := found.classes[codes >= len(known)].tolist():
            self._coding = Labels(self._coding.codes, np.fromiter([*known.tolist(), *new], object))
        return codes[found.codes]

    def class_order_warning(self, predicted: Codes, truth: Codes) -> str | None:
        """Return a warning if the model's classes seem to stand for other labels than they are taken for."""
        is_asked, n_classes = predicted != NOT_ASKED, len(self._coding.classes)
        n_classes = max(n_classes, int(truth.max()) + 1)
        if better_order(predicted[is_asked], truth[is_asked], n_classes, is_guessed=False) is None:
            return None
        return "The model fits the labels far better with its classes in another order. Check their coding."

    def _collect(
        self, answers: list[Any], table: Table, rows: Indices, values: NDArray[Any] | None, places: Indices
    ) -> None:
        """Append the labels of `rows[places]` batch by batch, so that none is lost if time runs out."""

        def ask(part: Indices) -> Indices:
            inputs = self.inputs(
                table, rows[part], None if values is None else values[part[0] : part[-1] + 1]
            )
            answers.append(self._labels_for(inputs, len(part)))
            return part

        for batch in row_slices(np.broadcast_to(False, (len(places), table.n_columns))):
            self.timer.call(ask, places[batch])

    def _labels_for(self, inputs: Any, n_rows: int) -> NDArray[Any]:
        if self.given_threshold is None:
            answers = self.model.predict(inputs)
        else:
            answers = self._classes[(self._probabilities(inputs)[:, 1] >= self.given_threshold).astype(int)]
        return as_labels(answers, n_rows, self._name).values

    def _coded(self, answers: list[NDArray[Any]]) -> Codes:
        if not answers:
            return np.empty(0, np.int32)
        labels = np.concatenate(answers)
        if not self._is_checked:
            self._require_labels(as_labels(labels, None).classes)
            self._is_checked = True
        return self.codes_of(labels)

    def _require_labels(self, answered: NDArray[Any]) -> None:
        """Refuse scores, and classes under other names. Either would make every row look fooled."""
        known, has_classes = self._coding.classes, hasattr(self.model, "classes_")
        classes = as_labels(self.model.classes_, None, "model.classes_").classes if has_classes else answered
        is_new = self._coding.codes_of(classes, len(classes), self._name) >= len(known)
        are_scores = not has_classes and answered.dtype.kind == "f" and (answered[is_new] % 1).any()
        if are_scores or is_new.all():
            raise ValueError(
                f"{self._name} gives {listed(classes.tolist(), 6)}, which are not labels of y; it must "
                f"return the labels of y ({listed(known.tolist(), 6)}), and not scores or codes"
            )


@dataclass(frozen=True)
class Function:
    """A plain function from rows to labels, as a classifier."""

    predict: Callable[[Any], Any]


def _with_predict(model: Any) -> Any:
    if callable(getattr(model, "predict", None)):
        return model
    if callable(model) and not isinstance(model, type):
        return Function(model)
    raise TypeError(
        f"model must have a predict method or be a function, and a {type(model).__name__} is neither"
    )


def like_source(data: Any, table: Table) -> Any:
    """Keep the user's kind of sparse container: CatBoost takes SciPy's matrices, and not its arrays."""
    return csr_matrix(data) if issparse(data) and isinstance(table.source, spmatrix) else data


def better_order(
    answers: NDArray[np.integer], labels: NDArray[np.integer], n_classes: int, *, is_guessed: bool
) -> NDArray[np.int64] | None:
    """Return the label of each class in an order that fits the rows far better, if there is one.

    Each cycle of classes is judged on its own rows, so that two rare ones are noticed. Unless the given order
    `is_guessed`, the mean recall must rise too: a model that favours a rare class is only a poor one.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    used, places = np.unique(np.append(answers, labels), return_inverse=True)
    counts, own = np.zeros((len(used), len(used))), np.arange(len(used))
    np.add.at(counts, (places[: len(answers)], places[len(answers) :]), 1)
    best = linear_sum_assignment(counts + np.eye(len(used)) / 2, maximize=True)[1]
    cycles = connected_components(coo_array((own + 1, (own, best))), directed=False)[1]
    before, after = (np.bincount(cycles, counts[own, order]) for order in (own, best))
    # The best of many orders gains by chance too, and the more so the more classes it moves.
    errors_squared = _STANDARD_ERRORS**2 + np.bincount(cycles) * np.log(len(used))
    is_better = after - before > np.sqrt(errors_squared * (after + before))
    if not is_guessed:
        recalls = counts / np.maximum(counts.sum(axis=0), 1)
        is_better &= np.bincount(cycles, recalls[own, best] - recalls[own, own]) > 0
    if not is_better.any():
        return None
    order = np.arange(n_classes)
    order[used] = used[best]
    return order
