"""scikit-learn's MLPClassifier, and the preprocessing before a network, as torch modules."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .classifier import Classifier
from .model_state import evaluating

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "identity": nn.Identity}


def classifier_of(estimator: Any, rows: NDArray[Any]) -> Classifier:
    """For an MLPClassifier, or one of this package's estimators."""
    if isinstance(own := getattr(estimator, "_classifier", None), Classifier):
        return own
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
        return Classifier(model.eval(), rows, rows.shape[1:], "auto")


def preprocessed(
    inner: Classifier, sources: NDArray[Any], slopes: NDArray[Any], rows: NDArray[Any]
) -> Classifier:
    """For rows of some values and then an offset for each feature: `slopes * values[sources] + offsets`."""
    with torch.inference_mode(False), evaluating(_Preprocessed(inner, sources, slopes)) as model:
        return Classifier(model, rows, rows.shape[1:], inner.reading)


class _Preprocessed(nn.Module):
    """A pipeline keeps float32 data in float32, so the proof is to allow for that rounding."""

    sources: Tensor
    slopes: Tensor

    def __init__(self, inner: Classifier, sources: NDArray[Any], slopes: NDArray[Any]) -> None:
        super().__init__()
        self.model, self.inner = inner.model, inner
        self.register_buffer("sources", torch.tensor(sources, device=inner.device))
        self.register_buffer("slopes", torch.tensor(slopes, dtype=torch.float32, device=inner.device))

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        return self.inner.scores(rows[:, self.sources] * self.slopes + rows[:, -len(self.slopes) :])
