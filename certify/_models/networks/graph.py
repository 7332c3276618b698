"""A network as a graph of affine nodes and ReLUs, and how far rounding can take it from real arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from certify._threat.tensors import PROOF_ROUNDING

_LEAST_SLACK = 2.0**-100


@dataclass(frozen=True, eq=False)
class LinearMap(ABC):
    """A linear map of flat rows, with its transpose. It works in the dtype of what it is given."""

    source: int
    """The node whose values it takes."""
    weights: Tensor

    @abstractmethod
    def apply(self, values: Tensor) -> Tensor:
        """Map values of shape (rows, inputs) to shape (rows, outputs)."""

    @abstractmethod
    def transposed(self, coefficients: Tensor) -> Tensor:
        """Map coefficients of shape (rows, outputs) to shape (rows, inputs)."""

    @abstractmethod
    def n_terms(self, magnitudes: Tensor) -> Tensor | int:
        """Bound the number of nonzero products in one output, if no input exceeds its magnitude."""

    @cached_property
    def absolute(self) -> Self:
        return replace(self, weights=self.weights.abs())

    @cached_property
    def _single_weights(self) -> Tensor:
        return self.weights.float()

    def _weights_like(self, values: Tensor) -> Tensor:
        return self._single_weights if values.dtype == torch.float32 else self.weights


@dataclass(frozen=True, eq=False)
class DenseMap(LinearMap):
    """A product with weights of shape (inputs, outputs). A row may hold several inputs, one after another."""

    def apply(self, values: Tensor) -> Tensor:
        return (values.reshape(-1, len(self.weights)) @ self._weights_like(values)).view(len(values), -1)

    def transposed(self, coefficients: Tensor) -> Tensor:
        weights = self._weights_like(coefficients).T
        return (coefficients.reshape(-1, len(weights)) @ weights).view(len(coefficients), -1)

    def n_terms(self, magnitudes: Tensor) -> Tensor:
        return magnitudes.ne(0).sum(1, keepdim=True).clamp_(max=len(self.weights))


@dataclass(frozen=True, eq=False)
class ConvolutionMap(LinearMap):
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
class ScalingMap(LinearMap):
    """Multiplies each input by its own weight."""

    def apply(self, values: Tensor) -> Tensor:
        return values * self._weights_like(values)

    def transposed(self, coefficients: Tensor) -> Tensor:
        return self.apply(coefficients)

    def n_terms(self, magnitudes: Tensor) -> int:
        return 1


@dataclass(frozen=True, eq=False)
class SelectionMap(ScalingMap):
    """Each output is one of the inputs times a weight, which is 0 for padding."""

    positions: Tensor
    n_inputs: int

    def apply(self, values: Tensor) -> Tensor:
        return super().apply(values.index_select(1, self.positions))

    def transposed(self, coefficients: Tensor) -> Tensor:
        inputs = coefficients.new_zeros(len(coefficients), self.n_inputs)
        return inputs.index_add_(1, self.positions, super().apply(coefficients))


@dataclass(frozen=True, eq=False)
class PoolingMap(LinearMap):
    """Sums or averages over windows. Its factors are never negative, so `weights` is not used."""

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


@dataclass(frozen=True, eq=False)
class AffineNode:
    """A node whose values are the sum of its terms and its bias."""

    terms: tuple[LinearMap, ...]
    bias: Tensor
    dtype: torch.dtype | None = None
    """The dtype that the model rounds to here, or None where it computes exactly."""
    n_roundings: int = 2
    """The number of roundings beyond one for each product."""
    bias_size: Tensor | None = None
    """The sum of the sizes of the bias's parts, if the model may add them one by one."""

    def linear(self, values: dict[int, Tensor], *, absolute: bool = False) -> Tensor:
        first, *others = ((t.absolute if absolute else t).apply(values[t.source]) for t in self.terms)
        return sum(others, first)

    def slack(self, magnitudes: dict[int, Tensor]) -> Tensor:
        """Bound how far the model's value differs from the exact result for the model's own inputs.

        Summed in any order, n products are off by at most ((1 + u)**n - 1) times the sum of their sizes,
        where u is the unit roundoff, and by n of the least floats where they underflow.
        """
        sizes = self.linear(magnitudes, absolute=True)
        sizes += self.bias.abs() if self.bias_size is None else self.bias_size
        if self.dtype is None:
            return PROOF_ROUNDING * sizes
        floats = torch.finfo(self.dtype)
        n_terms = sum(term.n_terms(magnitudes[term.source]) for term in self.terms)
        count = torch.as_tensor(n_terms + self.n_roundings).to(sizes)
        share = torch.expm1(count * floats.eps / 2)
        slack = (share + PROOF_ROUNDING) * sizes
        slack += (1 + share) * count * max(floats.tiny * floats.eps, _LEAST_SLACK)
        return slack.masked_fill_(sizes + slack >= floats.max, torch.nan)  # The model may overflow.


@dataclass(frozen=True, eq=False)
class ReluNode:
    source: int
    units: slice
    """The place of its units among all the network's ReLU units."""


class NetworkGraph:
    """The graph. Node 0 is the input, each other node reads earlier ones, and the last gives the scores.

    A method that adds nodes returns the number of the last one.
    """

    def __init__(self, n_inputs: int, device: torch.device) -> None:
        self.device, self.sizes, self.n_units = device, [n_inputs], 0
        self.nodes: dict[int, AffineNode | ReluNode] = {}
        self.depths = [0]
        """For each node, the greatest number of maps that mix values on any path to it."""
        self.maxima: dict[int, tuple[int, int]] = {}
        """The affine nodes that equal the greater of two others."""

    @property
    def last(self) -> int:
        return len(self.nodes)

    def constant(self, values: Any) -> Tensor:
        return torch.asarray(values, dtype=torch.float64, device=self.device, copy=True, requires_grad=False)

    def affine(self, terms: list[LinearMap], bias: Any = 0.0, **rounding: Any) -> int:
        size = terms[0].apply(self.constant(0.0).expand(1, self.sizes[terms[0].source])).shape[1]
        mixes = len(terms) > 1 or not isinstance(terms[0], ScalingMap)
        depth = max(self.depths[term.source] for term in terms) + mixes
        return self._add(AffineNode(tuple(terms), self.constant(bias).expand(size), **rounding), size, depth)

    def scaled(self, source: int, factor: Any = 1.0, bias: Any = 0.0, **rounding: Any) -> int:
        return self.affine([self.times(source, factor)], bias, **rounding)

    def times(self, source: int, factor: Any = 1.0) -> LinearMap:
        return ScalingMap(source, self.constant(factor))

    def relu(self, source: int) -> int:
        size = self.sizes[source]
        self.n_units += size
        return self._add(
            ReluNode(source, slice(self.n_units - size, self.n_units)), size, self.depths[source]
        )

    def maximum(self, first: int, second: int) -> int:
        excess = self.relu(self.affine([self.times(second), self.times(first, -1)]))
        node = self.affine([self.times(first), self.times(excess)])
        self.maxima[node] = first, second
        return node

    def units_of(self, maximum: int) -> slice:
        """Return the units of the ReLU within a maximum."""
        excess = self.nodes[maximum - 1]
        assert isinstance(excess, ReluNode)
        return excess.units

    def squashed(self, source: int, dtype: torch.dtype) -> int:
        """Stand in for a last softmax or sigmoid, which keeps the order of its inputs unless it ties them."""
        return self.scaled(source, dtype=dtype, n_roundings=64, bias_size=self.constant(1.0))

    def evaluate(self, rows: Tensor, node: int, *, absolute: bool = False) -> Tensor:
        """Return a node's values in the dtype of the rows; with `absolute`, as if no term were negative."""
        values = {0: rows}
        for index in range(1, node + 1):
            if isinstance(layer := self.nodes[index], ReluNode):
                values[index] = values[layer.source].relu()
            else:
                bias = layer.bias.abs() if absolute else layer.bias
                values[index] = layer.linear(values, absolute=absolute) + bias.to(rows.dtype)
        return values[node]

    def path_weights(self, node: int) -> Tensor:
        """For each value of a node, add up the sizes of the weights along all its paths to the scores."""
        sums = {self.last: self.constant(1.0).expand(1, self.sizes[-1])}
        for index in range(self.last, node, -1):
            if (carried := sums.pop(index, None)) is None:
                continue
            if isinstance(layer := self.nodes[index], ReluNode):
                sums[layer.source] = sums.get(layer.source, 0) + carried
            else:
                for term in layer.terms:
                    sums[term.source] = sums.get(term.source, 0) + term.absolute.transposed(carried)
        return sums[node][0] if node in sums else self.constant(0.0).expand(self.sizes[node])

    def interval(
        self, node: int, middles: dict[int, Tensor], halves: dict[int, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Find the middle and the half width of an affine node's values, from those of earlier nodes."""
        if node in self.maxima:
            low, high = (
                torch.maximum(*(middles[each] + side * halves[each] for each in self.maxima[node]))
                for side in (-1, 1)
            )
            return (high + low) / 2, (high - low) / 2
        layer = self.nodes[node]
        assert isinstance(layer, AffineNode)
        return layer.linear(middles) + layer.bias, layer.linear(halves, absolute=True)

    def _add(self, node: AffineNode | ReluNode, size: int, depth: int) -> int:
        self.nodes[len(self.sizes)] = node
        self.sizes.append(size)
        self.depths.append(depth)
        return self.last
