"""Which label each output of a network stands for, and a network's answers in those labels."""

import numbers
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from certify._core.data_warnings import warn
from certify._core.labels import Labels, as_labels
from certify._core.rows import as_rows, to_numpy

from .arguments import as_batch_size
from .attack.findings import batches
from .classifier import Classifier
from .model_state import evaluating, without_autocast
from .modules import as_module

_DIGITS = 10


class LabelledModule:
    """A module with `predict`, whose classes are named as `pgd` would name them for these labels."""

    def __init__(
        self, model: Any, rows: NDArray[Any], shape: tuple[int, ...], labels: Labels, classes: Any = None
    ) -> None:
        with without_autocast(), evaluating(as_module(model)) as module:
            self._classifier = Classifier(module, rows, shape, "auto", least_classes(labels, classes))
        n_classes, self.n_features_in_ = self._classifier.n_classes, rows.shape[1]
        self.assumptions = output_numbers(labels, n_classes, classes)[1]
        named = None if classes is None else as_labels(classes, None, "classes")
        self.classes_ = class_names(labels, n_classes) if named is None else named.classes[named.codes]

    def predict(self, X: Any) -> NDArray[Any]:
        return labels_by(self._classifier, self.classes_, as_rows(X))


def labels_by(classifier: Classifier, classes: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    with without_autocast(), evaluating(classifier.model):
        return np.take(classes, predicted_numbers(classifier, rows))


def predicted_numbers(classifier: Classifier, rows: NDArray[Any]) -> NDArray[np.int64]:
    parts = batches(np.arange(len(rows)), as_batch_size(None, rows.shape[1]))
    numbers = to_numpy(torch.cat([classifier.predict(classifier.tensor(rows[part])) for part in parts]))
    if numbers.min() < 0:
        raise ValueError(f"the model returns NaN for row {numbers.argmin()} of X")
    return numbers


def least_classes(labels: Labels, classes: Any = None) -> int:
    return len(labels.classes if classes is None else classes)


def class_names(labels: Labels, n_classes: int) -> NDArray[Any]:
    """The label of each output: its own number if the labels are such numbers, else the sorted labels."""
    if len(labels.classes) < n_classes and _are_output_numbers(labels, n_classes):
        return np.arange(n_classes).astype(str if isinstance(labels.classes[0], str) else int)
    return labels.classes


def output_numbers(labels: Labels, n_classes: int, classes: Any) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Each row's output of the model (-1 if it has none), and any sentence that had to be assumed."""
    if classes is not None:
        if not len(as_labels(classes, None, "classes").classes) == len(classes) == n_classes:
            raise ValueError(f"classes must hold {n_classes} different labels, one per class of the model")
        number_of_code = np.full(len(labels.classes) + n_classes, -1)
        number_of_code[labels.codes_of(classes, n_classes, "the model")] = np.arange(n_classes)
        return number_of_code[labels.codes], ()
    names = labels.classes.tolist()
    if _are_output_numbers(labels, n_classes):
        return np.array(names).astype(np.int64)[labels.codes], ()
    listed = ", ".join(map(repr, names[:4])) + (", ..." if len(names) > 4 else "")
    advice = "pass classes=, the label of each output in order"
    if len(names) != n_classes:
        raise ValueError(
            f"the model has classes 0 to {n_classes - 1}, but y holds {listed} ({len(names)} in all); "
            + advice
        )
    if all(isinstance(name, str) and name.isdecimal() for name in names) and names != sorted(names, key=int):
        warn(f"y holds numbers as text, which are taken in text order ({listed}); if that is wrong, {advice}")
    return labels.codes.astype(np.int64), (f"The model's classes are the labels in sorted order: {listed}.",)


def _are_output_numbers(labels: Labels, n_classes: int) -> bool:
    """As text they count only while they are single digits, which every encoder sorts as numbers."""
    names = labels.classes.tolist()
    if n_classes <= _DIGITS and all(name in map(str, range(n_classes)) for name in names):
        return True
    return all(isinstance(name, numbers.Real) and name in range(n_classes) for name in names)
