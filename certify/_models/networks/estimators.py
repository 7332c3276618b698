"""Adapters between torch modules, which give scores, and estimators, which give labels.

`LabelledModule` gives a module `predict` and `classes_`. In the other direction, `classifier_of` and
`preprocessed` turn an MLPClassifier and the steps of its pipeline into modules.
"""

import numbers
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from certify._core.arrays import Indices
from certify._core.data_warnings import warn
from certify._core.labels import Labels, as_labels, spelling
from certify._core.rows import as_rows, to_numpy
from certify._core.wording import listed

from ..expressions import TINY, Expression, logistic
from ..problem import Unsupported
from .classifier import TorchClassifier
from .inputs import as_batch_size, batches
from .modules import as_module, evaluating, without_autocast

_DIGITS = 10
_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "identity": nn.Identity}


class LabelledModule:
    """A module with `predict`, whose classes are named as `pgd` would name them for these labels."""

    def __init__(
        self, model: Any, rows: NDArray[Any], shape: tuple[int, ...], labels: Labels, classes: Any = None
    ) -> None:
        with without_autocast(), evaluating(as_module(model)) as module:
            self._classifier = TorchClassifier(module, rows, shape, "auto", least_classes(labels, classes))
        n_classes, self.n_features_in_ = self._classifier.n_classes, rows.shape[1]
        self.assumptions = output_numbers(labels, n_classes, classes)[1]
        named = None if classes is None else as_labels(classes, None, "classes")
        self.classes_ = class_names(labels, n_classes) if named is None else named.classes[named.codes]

    def predict(self, X: Any) -> NDArray[Any]:
        return labels_by(self._classifier, self.classes_, as_rows(X))

    def probabilities(self, X: Any) -> NDArray[Any]:
        classifier, rows = self._classifier, as_rows(X)
        parts = batches(np.arange(len(rows)), as_batch_size(None, rows.shape[1]))
        with without_autocast(), evaluating(classifier.model):
            return to_numpy(
                torch.cat([classifier.probabilities(classifier.tensor(rows[part])) for part in parts])
            )

    def link(self, lead: Expression) -> Expression:
        floats = torch.finfo(self._classifier.dtype)
        return logistic(lead, 8 * floats.eps, max(TINY, floats.tiny))


def labels_by(classifier: TorchClassifier, classes: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """Predict the rows' labels. `classes` holds the label of each of the model's outputs."""
    with without_autocast(), evaluating(classifier.model):
        return np.take(classes, predicted_numbers(classifier, rows))


def predicted_numbers(classifier: TorchClassifier, rows: NDArray[Any]) -> Indices:
    """Predict the number of each row's class, in batches."""
    parts = batches(np.arange(len(rows)), as_batch_size(None, rows.shape[1]))
    numbers = to_numpy(torch.cat([classifier.predict(classifier.tensor(rows[part])) for part in parts]))
    if numbers.min() < 0:
        raise ValueError(f"the model returns NaN for row {numbers.argmin()} of X")
    return numbers


def least_classes(labels: Labels, classes: Any = None) -> int:
    """Return how many classes the model must at least have."""
    return len(labels.classes if classes is None else classes)


def class_names(labels: Labels, n_classes: int) -> NDArray[Any]:
    """Name each output: by its own number if the labels are such numbers, and else by the sorted labels."""
    if len(labels.classes) < n_classes and _are_output_numbers(labels, n_classes):
        return np.arange(n_classes).astype(str if isinstance(labels.classes[0], str) else int)
    return labels.classes


def output_numbers(labels: Labels, n_classes: int, classes: Any) -> tuple[Indices, tuple[str, ...]]:
    """Return the output that stands for each row's label (-1 for none), and what had to be assumed."""
    if classes is not None:
        if not len(as_labels(classes, None, "classes").classes) == len(classes) == n_classes:
            raise ValueError(f"classes must hold {n_classes} different labels, one per class of the model")
        number_of_code = np.full(len(labels.classes) + n_classes, -1)
        number_of_code[labels.codes_of(classes, n_classes, "the model")] = np.arange(n_classes)
        return number_of_code[labels.codes], ()
    names = labels.classes.tolist()
    if _are_output_numbers(labels, n_classes):
        return np.array(names).astype(np.int64)[labels.codes], ()
    shown = ", ".join(map(repr, names[:4])) + (", ..." if len(names) > 4 else "")
    advice = "pass classes=, the label of each output in order"
    if len(names) != n_classes:
        raise ValueError(
            f"the model has classes 0 to {n_classes - 1}, but y holds {shown} ({len(names)} in all); "
            + advice
        )
    if all(isinstance(name, str) and name.isdecimal() for name in names) and names != sorted(names, key=int):
        warn(f"y holds numbers as text, which are taken in text order ({shown}); if that is wrong, {advice}")
    return labels.codes.astype(np.int64), (f"The model's classes are the labels in sorted order: {shown}.",)


def output_of_target(target: Any, names: Any) -> int | None:
    """Find a threat's target among the labels of a model's outputs."""
    if target is None:
        return None
    names = np.asarray(names).tolist()
    for number, name in enumerate(names):
        if spelling(name) == spelling(target):
            return number
    raise ValueError(f"the target {target!r} is none of the model's classes, which are {listed(names)}")


def _are_output_numbers(labels: Labels, n_classes: int) -> bool:
    """Tell whether the labels are numbers of outputs.

    As text they count only while they are single digits, which every encoder sorts as numbers.
    """
    names = labels.classes.tolist()
    if n_classes <= _DIGITS and all(name in map(str, range(n_classes)) for name in names):
        return True
    return all(isinstance(name, numbers.Real) and name in range(n_classes) for name in names)


def classifier_of(estimator: Any, rows: NDArray[Any]) -> TorchClassifier:
    """Return the classifier within one of our estimators, or build a file's or an MLPClassifier's."""
    if isinstance(own := getattr(estimator, "_classifier", None), TorchClassifier):
        return own
    if hasattr(estimator, "module"):
        return _classifier_of_file(estimator, rows)
    layers: list[nn.Module] = []
    with torch.inference_mode(False):
        for weights, biases in zip(estimator.coefs_, estimator.intercepts_, strict=True):
            layer = nn.Linear(len(weights), len(biases), device="meta")  # So that no random number is drawn.
            layer.load_state_dict(
                {"weight": torch.tensor(weights.T), "bias": torch.tensor(biases)}, assign=True
            )
            layers += [layer, _ACTIVATIONS[estimator.activation]()]
    layers[-1] = nn.Softmax(1) if estimator.out_activation_ == "softmax" else nn.Sigmoid()
    with evaluating(nn.Sequential(*layers)) as model:
        return TorchClassifier(model.eval(), rows, rows.shape[1:], "auto")


def _classifier_of_file(network: Any, rows: NDArray[Any]) -> TorchClassifier:
    with torch.inference_mode(False), evaluating(network.module().eval()) as model:
        try:
            classifier = TorchClassifier(model, rows, rows.shape[1:], "auto")
        except ValueError:
            classifier = None
    if classifier is None or classifier.n_classes != len(network.classes_):
        raise Unsupported("the network does not turn one row into one class")
    return classifier


def preprocessed(
    inner: TorchClassifier, sources: NDArray[Any], slopes: NDArray[Any], rows: NDArray[Any]
) -> TorchClassifier:
    """Put an affine step, `slopes * values[sources] + offsets`, before a classifier.

    Each of the `rows` holds some values, and then an offset for each feature.
    """
    with torch.inference_mode(False), evaluating(_Preprocessed(inner, sources, slopes)) as model:
        return TorchClassifier(model, rows, rows.shape[1:], inner.reading)


class _Preprocessed(nn.Module):
    """That step in float32. A pipeline keeps float32 data so, and the proof must allow for its rounding."""

    sources: Tensor
    slopes: Tensor

    def __init__(self, inner: TorchClassifier, sources: NDArray[Any], slopes: NDArray[Any]) -> None:
        super().__init__()
        self.model, self.inner = inner.model, inner
        self.register_buffer("sources", torch.tensor(sources, device=inner.device))
        self.register_buffer("slopes", torch.tensor(slopes, dtype=torch.float32, device=inner.device))

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        return self.inner.scores(rows[:, self.sources] * self.slopes + rows[:, -len(self.slopes) :])
