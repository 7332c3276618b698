"""Each of PyTorch's operations that a proof can follow, written as nodes of a `Network`."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter

import torch
from torch import Tensor

from .call import Call, Traced, require
from .maps import Convolution, Dense, Pooling, Selection

_BATCH_NORM_ROUNDINGS = 16


def _rearrangement(call: Call) -> int:
    require(not call.arguments.get("value"), "with a value other than 0")
    term = call.moved(call.only("self"), call.on)
    return call.network.affine([term]) if isinstance(term, Selection) else term.source


def _concatenation(call: Call) -> int:
    parts, device = call["tensors"], call.network.device

    def joined(place: int, values: Tensor) -> Tensor:
        blanks = [torch.zeros(part.shape, dtype=values.dtype, device=device) for part in parts]
        return call.on([*blanks[:place], values, *blanks[place + 1 :]])

    terms, bias = [], call.per_row(0.0)
    for place, part in enumerate(parts):
        if isinstance(part, Traced):
            terms.append(call.moved(part, partial(joined, place)))
        else:
            bias = bias + call.same_for_all(joined(place, part.double()))
    return call.network.affine(terms, bias)


def _conversion(call: Call) -> int:
    operand = call.only("self")
    return operand.node if operand.dtype == call.result.dtype else call.rounded([call.spread(operand)])


def _sum(call: Call, first: float, second: float) -> int:
    """`alpha` multiplies whichever is added or taken away."""
    alpha = call.arguments.get("alpha", 1)
    factors = {
        "self": first * alpha if first < 0 else first,
        "other": second if first < 0 else second * alpha,
    }
    terms, bias = [], call.per_row(0.0)
    for name, factor in factors.items():
        if isinstance(call[name], Traced):
            terms.append(call.spread(call[name], factor))
        else:
            bias = factor * call.per_row(call[name])
    return call.rounded(terms, bias)


def _product(call: Call) -> int:
    traced, other = ("self", "other") if isinstance(call["self"], Traced) else ("other", "self")
    return call.rounded([call.spread(call.only(traced), call.per_row(call[other]))])


def _quotient(call: Call) -> int:
    require(call.arguments.get("rounding_mode") is None, "with rounding")
    return call.rounded([call.spread(call.only("self"), 1 / call.per_row(call["other"]))])


def _dense(call: Call) -> int:
    has_bias = "mat1" in call.arguments
    operand, network = call.only("mat1" if has_bias else "self"), call.network
    require(operand.shape[0] % call.n_rows == 0, "across the rows of a batch")
    weights = network.constant(call["mat2"]) * call.arguments.get("alpha", 1)
    bias = call["beta"] * call.per_row(call["self"]) if has_bias else 0.0
    return call.rounded([Dense(operand.node, weights)], bias)


def _convolution(call: Call) -> int:
    operand, weights = call.batched("input"), call.network.constant(call["weight"])
    names = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
    shapes = operand.shape[1:], tuple(call.result.shape[1:])
    term = Convolution(operand.node, weights, *shapes, tuple(call[name] for name in names))
    return call.rounded([term], call.per_channel(call["bias"], 0))


def _batch_norm(call: Call) -> int:
    require(not call.arguments.get("training"), "with the statistics of its batch")
    mean, variance = call.per_channel(call["running_mean"], 0), call.per_channel(call["running_var"], 1)
    epsilon = call["eps" if "eps" in call.arguments else "epsilon"]
    factor = call.per_channel(call["weight"], 1) / (variance + epsilon).sqrt()
    bias, term = call.per_channel(call["bias"], 0), call.network.times(call.batched("input").node, factor)
    sizes = bias.abs() + (mean * factor).abs()
    return call.rounded([term], bias - mean * factor, n_roundings=_BATCH_NORM_ROUNDINGS, bias_size=sizes)


def _average(call: Call) -> int:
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
    return call.rounded([Pooling(operand.node, call.network.constant(1), call.on, operand.shape[1:], window)])


def _max_pool(call: Call) -> int:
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


def _leaky_relu(call: Call, slope: float) -> int:
    network, node = call.network, call.only("self").node
    return call.rounded([network.times(node, slope), network.times(network.relu(node), 1 - slope)])


def _clamp(call: Call) -> int:
    network, node = call.network, call.only("self").node
    low, high = (call.arguments.get(name, call.arguments.get(f"{name}_val")) for name in ("min", "max"))
    for limit, side in ((low, 1), (high, -1)):
        if limit is not None:
            limits = call.per_row(torch.as_tensor(limit, dtype=call.result.dtype))
            node = network.scaled(network.relu(network.scaled(node, side, -side * limits)), side, limits)
    return node


def _names(text: str, rule: Callable[[Call], int]) -> dict[str, Callable[[Call], int]]:
    return dict.fromkeys(text.split(), rule)


RULES: dict[str, Callable[[Call], int]] = {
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
"""By ATen's name, less the underscore of a form that works in place."""
