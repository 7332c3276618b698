"""Each of PyTorch's operations that a proof can follow, written as nodes of a `NetworkGraph`."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from ..problem import Unsupported
from .graph import ConvolutionMap, DenseMap, LinearMap, NetworkGraph, PoolingMap, SelectionMap

_BATCH_NORM_ROUNDINGS = 16


@dataclass(frozen=True)
class TracedTensor:
    """A tensor that depends on the input. Its values are those of a node, for one row after another."""

    node: int
    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class OperationCall:
    """One operation as the model ran it on `n_rows` rows. Its arguments are by name, in their order."""

    network: NetworkGraph
    n_rows: int
    function: Any
    arguments: dict[str, Any]
    result: Tensor

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def only(self, name: str) -> TracedTensor:
        """Return this argument, which must be the only one that depends on the input."""
        traced = [key for key, value in self.arguments.items() if isinstance(value, TracedTensor)]
        require(traced == [name], "with weights that depend on the input")
        operand: TracedTensor = self[name]
        return operand

    def batched(self, name: str) -> TracedTensor:
        """Return the argument as `only` does. Its first axis must be that of the rows."""
        operand = self.only(name)
        require(operand.shape[:1] == (self.n_rows,), "across the rows of a batch")
        return operand

    def on(self, first: Any) -> Tensor:
        """Run the same operation on another first argument."""
        result: Tensor = self.function(first, **dict(list(self.arguments.items())[1:]))
        return result

    def per_row(self, constant: Any) -> Tensor:
        """Broadcast a constant over one row of the result."""
        return self.same_for_all(self.network.constant(constant).expand(self.result.shape))

    def per_channel(self, constant: Tensor | None, default: float) -> Tensor:
        trailing = [1] * (self.result.ndim - 2)
        return self.per_row(default if constant is None else constant.view(-1, *trailing))

    def same_for_all(self, values: Tensor) -> Tensor:
        """Return the values of one row, which all rows must share."""
        require(values.numel() % self.n_rows == 0, "across the rows of a batch")
        rows = values.reshape(self.n_rows, -1)
        require(bool((rows == rows[0]).all()), "across the rows of a batch")
        return rows[0].clone()

    def moved(self, operand: TracedTensor, move: Callable[[Tensor], Tensor], factor: Any = 1.0) -> LinearMap:
        """Find the map by which `move` rearranges the operand, by applying it to the numbers 1, 2, ..."""
        network, size = self.network, self.network.sizes[operand.node]
        numbers = torch.arange(1, self.n_rows * size + 1, device=network.device).view(operand.shape)
        numbers = move(numbers)
        require(numbers.numel() % self.n_rows == 0, "across the rows of a batch")
        numbers = numbers.reshape(self.n_rows, -1)
        offsets = size * torch.arange(self.n_rows, device=network.device)[:, None]
        numbers = self.same_for_all(torch.where(numbers > 0, numbers - offsets, 0))
        if numbers.equal(torch.arange(1, size + 1, device=network.device)):
            return network.times(operand.node, factor)
        return SelectionMap(
            operand.node, network.constant(factor) * (numbers > 0), (numbers - 1).relu(), size
        )

    def spread(self, operand: TracedTensor, factor: Any = 1.0) -> LinearMap:
        """Return the map that broadcasts the operand to the shape of the result."""
        return self.moved(operand, lambda numbers: numbers.expand(self.result.shape), factor)

    def rounded(self, terms: list[LinearMap], bias: Any = 0.0, **rounding: Any) -> int:
        """Add an affine node that the model rounds to the dtype of the result."""
        return self.network.affine(terms, bias, dtype=self.result.dtype, **rounding)


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


def _rearrangement(call: OperationCall) -> int:
    require(not call.arguments.get("value"), "with a value other than 0")
    term = call.moved(call.only("self"), call.on)
    return call.network.affine([term]) if isinstance(term, SelectionMap) else term.source


def _concatenation(call: OperationCall) -> int:
    parts, device = call["tensors"], call.network.device

    def joined(place: int, values: Tensor) -> Tensor:
        blanks = [torch.zeros(part.shape, dtype=values.dtype, device=device) for part in parts]
        return call.on([*blanks[:place], values, *blanks[place + 1 :]])

    terms, bias = [], call.per_row(0.0)
    for place, part in enumerate(parts):
        if isinstance(part, TracedTensor):
            terms.append(call.moved(part, partial(joined, place)))
        else:
            bias = bias + call.same_for_all(joined(place, part.double()))
    return call.network.affine(terms, bias)


def _conversion(call: OperationCall) -> int:
    operand = call.only("self")
    return operand.node if operand.dtype == call.result.dtype else call.rounded([call.spread(operand)])


def _sum(call: OperationCall, first: float, second: float) -> int:
    """Add `self` and `other` with these signs. ATen's `alpha` multiplies the one added or taken away."""
    alpha = call.arguments.get("alpha", 1)
    factors = {
        "self": first * alpha if first < 0 else first,
        "other": second if first < 0 else second * alpha,
    }
    terms, bias = [], call.per_row(0.0)
    for name, factor in factors.items():
        if isinstance(call[name], TracedTensor):
            terms.append(call.spread(call[name], factor))
        else:
            bias = factor * call.per_row(call[name])
    return call.rounded(terms, bias)


def _product(call: OperationCall) -> int:
    traced, other = ("self", "other") if isinstance(call["self"], TracedTensor) else ("other", "self")
    return call.rounded([call.spread(call.only(traced), call.per_row(call[other]))])


def _quotient(call: OperationCall) -> int:
    require(call.arguments.get("rounding_mode") is None, "with rounding")
    return call.rounded([call.spread(call.only("self"), 1 / call.per_row(call["other"]))])


def _dense(call: OperationCall) -> int:
    has_bias = "mat1" in call.arguments
    operand, network = call.only("mat1" if has_bias else "self"), call.network
    require(operand.shape[0] % call.n_rows == 0, "across the rows of a batch")
    weights = network.constant(call["mat2"]) * call.arguments.get("alpha", 1)
    bias = call["beta"] * call.per_row(call["self"]) if has_bias else 0.0
    return call.rounded([DenseMap(operand.node, weights)], bias)


def _convolution(call: OperationCall) -> int:
    operand, weights = call.batched("input"), call.network.constant(call["weight"])
    names = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
    shapes = operand.shape[1:], tuple(call.result.shape[1:])
    term = ConvolutionMap(operand.node, weights, *shapes, tuple(call[name] for name in names))
    return call.rounded([term], call.per_channel(call["bias"], 0))


def _batch_norm(call: OperationCall) -> int:
    require(not call.arguments.get("training"), "with the statistics of its batch")
    mean, variance = call.per_channel(call["running_mean"], 0), call.per_channel(call["running_var"], 1)
    epsilon = call["eps" if "eps" in call.arguments else "epsilon"]
    factor = call.per_channel(call["weight"], 1) / (variance + epsilon).sqrt()
    bias, term = call.per_channel(call["bias"], 0), call.network.times(call.batched("input").node, factor)
    sizes = bias.abs() + (mean * factor).abs()
    return call.rounded([term], bias - mean * factor, n_roundings=_BATCH_NORM_ROUNDINGS, bias_size=sizes)


def _average(call: OperationCall) -> int:
    operand, rank = call.batched("self"), len(call["self"].shape)
    if "kernel_size" in call.arguments:
        window = max(call["kernel_size"]) ** (3 if "3d" in call.function.__name__ else 2)
        require((call["divisor_override"] or 1) > 0, "with a negative divisor")
    elif "output_size" in call.arguments:
        window = math.prod(operand.shape[-len(call["output_size"]) :])
    else:
        axes = [axis % rank for axis in call.arguments.get("dim") or [0]]
        require(0 not in axes and call["dtype"] is None, "across the rows of a batch, or in another dtype")
        window = math.prod(operand.shape[axis] for axis in axes)
    return call.rounded(
        [PoolingMap(operand.node, call.network.constant(1), call.on, operand.shape[1:], window)]
    )


def _max_pool(call: OperationCall) -> int:
    operand, device = call.batched("self"), call.network.device
    windows = []  # For each of the last two axes: the places read, by offset in the window and by output.
    for axis in (-2, -1):
        settings = (
            call["kernel_size"],
            call["stride"] or call["kernel_size"],
            call["padding"],
            call["dilation"],
        )
        width, stride, padding, dilation = (values[axis % len(values)] for values in settings)
        starts = stride * torch.arange(call.result.shape[axis], device=device) - padding
        places = starts + dilation * torch.arange(width, device=device)[:, None]
        inside = (places >= 0) & (places < operand.shape[axis])
        require(bool(inside.any(0).all()), "with a window that holds only padding")
        # Padding never wins, so a place of the same window can stand in for it.
        windows.append(torch.where(inside, places, (places * inside).amax(0)))
    nodes = [
        call.network.affine([call.moved(operand, itemgetter((..., down[:, None], across)))])
        for down, across in itertools.product(*windows)
    ]
    while len(nodes) > 1:
        nodes = [*nodes[2:], call.network.maximum(*nodes[:2])]
    return nodes[0]


def _leaky_relu(call: OperationCall, slope: float) -> int:
    network, node = call.network, call.only("self").node
    return call.rounded([network.times(node, slope), network.times(network.relu(node), 1 - slope)])


def _clamp(call: OperationCall) -> int:
    network, node = call.network, call.only("self").node
    low, high = (call.arguments.get(name, call.arguments.get(f"{name}_val")) for name in ("min", "max"))
    for limit, side in ((low, 1), (high, -1)):
        if limit is not None:
            limits = call.per_row(torch.as_tensor(limit, dtype=call.result.dtype))
            node = network.scaled(network.relu(network.scaled(node, side, -side * limits)), side, limits)
    return node


def _names(text: str, rule: Callable[[OperationCall], int]) -> dict[str, Callable[[OperationCall], int]]:
    return dict.fromkeys(text.split(), rule)


RULES: dict[str, Callable[[OperationCall], int]] = {
    **_names("view _unsafe_view _reshape_alias squeeze unsqueeze t transpose permute expand", _rearrangement),
    **_names("slice select index index_select flip roll constant_pad_nd clone detach alias", _rearrangement),
    **_names("avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d mean sum", _average),
    **_names("native_batch_norm cudnn_batch_norm _native_batch_norm_legit_no_training", _batch_norm),
    **_names("max_pool2d_with_indices", _max_pool),
    **_names("convolution _convolution", _convolution),
    **_names("hardtanh clamp clamp_min clamp_max", _clamp),
    **_names("addmm mm", _dense),
    "cat": _concatenation,
    "_to_copy": _conversion,
    "add": lambda call: _sum(call, 1, 1),
    "sub": lambda call: _sum(call, 1, -1),
    "rsub": lambda call: _sum(call, -1, 1),
    "neg": lambda call: call.network.scaled(call["self"].node, -1),
    "mul": _product,
    "div": _quotient,
    "relu": lambda call: call.network.relu(call["self"].node),
    "leaky_relu": lambda call: _leaky_relu(call, call["negative_slope"]),
    "abs": lambda call: _leaky_relu(call, -1),
}
"""Each rule adds an operation to the network, and returns its node. The keys are ATen's names, less the
underscore of a form that works in place."""
