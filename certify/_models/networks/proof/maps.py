"""Linear maps of flat rows, each with its transpose. They work in the dtype of what they are given."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Map(ABC):
    source: int
    """The node whose values it takes."""
    weights: Tensor

    @abstractmethod
    def apply(self, values: Tensor) -> Tensor:
        """From shape (rows, inputs) to (rows, outputs)."""

    @abstractmethod
    def transposed(self, coefficients: Tensor) -> Tensor:
        """From shape (rows, outputs) to (rows, inputs)."""

    @abstractmethod
    def n_terms(self, magnitudes: Tensor) -> Tensor | int:
        """The most products, other than 0, in one output, if no input is greater than its magnitude."""

    @cached_property
    def absolute(self) -> Self:
        return replace(self, weights=self.weights.abs())

    @cached_property
    def _single_weights(self) -> Tensor:
        return self.weights.float()

    def _weights_like(self, values: Tensor) -> Tensor:
        return self._single_weights if values.dtype == torch.float32 else self.weights


@dataclass(frozen=True, eq=False)
class Dense(Map):
    """Weights of shape (inputs, outputs). A row may hold several such inputs, one after another."""

    def apply(self, values: Tensor) -> Tensor:
        return (values.reshape(-1, len(self.weights)) @ self._weights_like(values)).view(len(values), -1)

    def transposed(self, coefficients: Tensor) -> Tensor:
        weights = self._weights_like(coefficients).T
        return (coefficients.reshape(-1, len(weights)) @ weights).view(len(coefficients), -1)

    def n_terms(self, magnitudes: Tensor) -> Tensor:
        return magnitudes.ne(0).sum(1, keepdim=True).clamp_(max=len(self.weights))


@dataclass(frozen=True, eq=False)
class Convolution(Map):
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    geometry: tuple[Any, ...]
    """The arguments of ATen's `convolution` after its bias."""

    def apply(self, values: Tensor) -> Tensor:
        images, weights = values.reshape(-1, *self.input_shape), self._weights_like(values)
        return torch.convolution(images, weights, None, *self.geometry).reshape(len(values), -1)

    def transposed(self, coefficients: Tensor) -> Tensor:
        images = coefficients.reshape(-1, *self.output_shape)
        inputs = images.new_empty(1).expand(len(images), *self.input_shape)  # Only its shape is read.
        gradient: Tensor = torch.ops.aten.convolution_backward(
            images, inputs, self._weights_like(images), None, *self.geometry, (True, False, False)
        )[0]
        return gradient.reshape(len(coefficients), -1)

    def n_terms(self, magnitudes: Tensor) -> int:
        return self.weights[0, 0].numel() * self.input_shape[0] // int(self.geometry[-1])


@dataclass(frozen=True, eq=False)
class Scaling(Map):
    """Each input times its own weight."""

    def apply(self, values: Tensor) -> Tensor:
        return values * self._weights_like(values)

    def transposed(self, coefficients: Tensor) -> Tensor:
        return self.apply(coefficients)

    def n_terms(self, magnitudes: Tensor) -> int:
        return 1


@dataclass(frozen=True, eq=False)
class Selection(Scaling):
    """Each output is one of the inputs times a weight, which is 0 for padding."""

    positions: Tensor
    n_inputs: int

    def apply(self, values: Tensor) -> Tensor:
        return super().apply(values.index_select(1, self.positions))

    def transposed(self, coefficients: Tensor) -> Tensor:
        inputs = coefficients.new_zeros(len(coefficients), self.n_inputs)
        return inputs.index_add_(1, self.positions, super().apply(coefficients))


@dataclass(frozen=True, eq=False)
class Pooling(Map):
    """Sums or means over windows. Its factors are never negative, so `weights` is not used."""

    pool: Callable[[Tensor], Tensor]
    input_shape: tuple[int, ...]
    window_size: int

    def apply(self, values: Tensor) -> Tensor:
        return self.pool(values.reshape(-1, *self.input_shape)).reshape(len(values), -1)

    def transposed(self, coefficients: Tensor) -> Tensor:
        inputs = coefficients.new_zeros(len(coefficients), *self.input_shape, requires_grad=True)
        with torch.enable_grad():
            return torch.autograd.grad((self.apply(inputs) * coefficients).sum(), inputs)[0].flatten(1)

    def n_terms(self, magnitudes: Tensor) -> int:
        return self.window_size
