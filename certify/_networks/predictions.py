"""What the rest of the library needs of a module, so that it never has to import torch itself."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from certify._core.labels import Labels, as_labels
from certify._core.rows import as_rows, row_shape, to_numpy

from .arguments import are_output_numbers, as_batch_size, output_numbers
from .attack.findings import batches
from .classifier import Classifier
from .model_state import evaluating


def predicted_labels(model: nn.Module, X: Any, labels_like: Any, classes: Any = None) -> NDArray[Any]:
    """The model's label for each row, with its classes named as `pgd` would name them for `labels_like`."""
    rows, labels = as_rows(X), as_labels(labels_like, None)
    with evaluating(model) as borrowed:
        classifier = Classifier(borrowed, rows, row_shape(X), "auto")
        output_numbers(labels, classifier.n_classes, classes)  # Refuses labels that fit no reading.
        numbers = predicted_numbers(classifier, rows)
    if classes is None:
        return np.take(class_names(labels, classifier.n_classes), numbers)
    named = as_labels(classes, None, "classes")
    return np.take(named.classes, named.codes[numbers])


def predicted_numbers(classifier: Classifier, rows: NDArray[Any]) -> NDArray[np.int64]:
    parts = batches(np.arange(len(rows)), as_batch_size(None, rows.shape[1]))
    numbers = to_numpy(torch.cat([classifier.predict(classifier.tensor(rows[part])) for part in parts]))
    if numbers.min() < 0:
        raise ValueError(f"the model returns NaN for row {numbers.argmin()} of X")
    return numbers


def class_names(labels: Labels, n_classes: int) -> NDArray[Any]:
    """The label of each output: its own number if the labels are such numbers, else the sorted labels."""
    if len(labels.classes) < n_classes and are_output_numbers(labels, n_classes):
        return np.arange(n_classes)
    return labels.classes


class Rescaled(nn.Module):
    """The model, for rows whose flat columns were divided by `divisors`. It takes them in any shape."""

    divisors: Tensor

    def __init__(self, model: nn.Module, divisors: NDArray[Any], row_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.model = model
        like = next(model.parameters(), torch.empty(0))
        self.register_buffer("divisors", like.new_tensor(divisors).reshape(row_shape))

    def forward(self, rows: Tensor) -> Any:
        return self.model(rows.reshape(-1, *self.divisors.shape) * self.divisors)
