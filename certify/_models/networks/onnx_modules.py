"""An ONNX network as a torch module, so that it gets the attacks and proofs that any module gets.

Each node becomes torch operations with the same products and sums, so the proof's margin for rounding, which
holds for any order of adding, holds for onnxruntime too.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..files.onnx_running import OnnxGraph, OnnxNode
from ..problem import Unsupported

Settings = dict[str, Any]
_TYPES = {1: torch.float32, 6: torch.int32, 7: torch.int64, 11: torch.float64}


class OnnxModule(nn.Module):
    """Computes the graph's value `output` from flat rows, and squashes it as a classifier's last layer does.

    A graph that was exported for one `batch` size takes any here.
    """

    def __init__(self, graph: OnnxGraph, output: str, shape: Sequence[int], batch: int | None) -> None:
        super().__init__()
        self.output, self.shape, self.batch = output, tuple(shape), batch
        self.nodes: list[OnnxNode] = []
        needed = {output}
        for name, node in reversed(graph.producers.items()):
            if name in needed and name not in graph.constants:
                _require(node.kind in _OPERATIONS and node.is_first_output, node)
                self.nodes.insert(0, node)
                needed.update(node.inputs)
        constants = {name: graph.constants[name] for name in needed & graph.constants.keys()}
        if any(array.dtype.kind not in "bi" and array.dtype != np.float32 for array in constants.values()):
            raise Unsupported("the ONNX network has weights that are not float32")
        self.constants = {name: torch.tensor(array) for name, array in constants.items()}
        (self.input,) = needed - constants.keys() - graph.producers.keys() - {""} or {""}
        self.register_buffer("precision", torch.zeros(1))  # It shows that the module takes float32.

    def forward(self, rows: Tensor) -> Tensor:
        n_rows = rows.shape[0]
        values = self.constants | {self.input: rows.reshape(n_rows, *self.shape)}
        for node in self.nodes:
            operands: list[Any] = [values[name] if name else None for name in node.inputs]
            if (
                node.kind == "Reshape"
                and operands[0].is_floating_point()
                and node.inputs[0] not in self.constants
            ):
                sizes = operands[1].tolist()
                operands[1] = torch.tensor([n_rows, *sizes[1:]]) if sizes[:1] == [self.batch] else operands[1]
            try:
                values[node.output] = _OPERATIONS[node.kind](node.settings, *operands)
            except (RuntimeError, IndexError, KeyError, TypeError, ValueError):
                _require(False, node)
        logits = values[self.output].reshape(n_rows, -1)
        return logits.softmax(1) if logits.shape[1] > 1 else logits.sigmoid()


def _require(condition: bool, node: OnnxNode) -> None:
    if not condition:
        raise Unsupported(f"the ONNX graph has a {node.kind!r} node that the proofs cannot follow")


def _only(settings: Settings, **defaults: Any) -> None:
    if any(settings.get(name, value) != value for name, value in defaults.items()):
        raise ValueError


def _listed(settings: Settings, name: str, given: Tensor | None) -> Any:
    """Return a list that later opsets take as an input, and earlier ones as a setting."""
    return settings.get(name) if given is None else given.tolist()


def _window(settings: Settings, x: Tensor, kernel: Sequence[int]) -> tuple[Any, Any, list[int], list[int]]:
    """Return a window's strides and dilations, and the padding before and after each axis."""
    rank, mode = len(kernel), settings.get("auto_pad", b"NOTSET")
    strides, dilations = settings.get("strides", [1] * rank), settings.get("dilations", [1] * rank)
    if not mode.startswith(b"SAME"):
        pads = settings.get("pads", [0] * 2 * rank) if mode != b"VALID" else [0] * 2 * rank
        return strides, dilations, pads[:rank], pads[rank:]
    totals = [
        (math.ceil(size / stride) - 1) * stride + width - size
        for size, width, stride in zip(x.shape[2:], kernel, strides, strict=True)
    ]
    # onnxruntime pads a dilated window otherwise than ONNX says, and shifts one that skips several values.
    _only(settings | {"skips": min(totals) < -1}, dilations=[1] * rank, skips=False)
    totals = [max(0, total) for total in totals]
    halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return strides, dilations, *(halves if mode == b"SAME_UPPER" else halves[::-1])


def _padded(x: Tensor, before: Sequence[int], after: Sequence[int]) -> Tensor:
    return functional.pad(x, [size for pair in [*zip(before, after, strict=True)][::-1] for size in pair])


def _convolution(settings: Settings, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    strides, dilations, before, after = _window(settings, x, weights.shape[2:])
    none = [0] * len(before)
    if before != after:
        x, before = _padded(x, before, after), none
    return torch.convolution(
        x, weights, bias, strides, before, dilations, False, none, settings.get("group", 1)
    )


def _transposed_convolution(
    settings: Settings, x: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Tensor:
    _only(settings, auto_pad=b"NOTSET", output_shape=None)
    strides, dilations, before, after = _window(settings, x, weights.shape[2:])
    _only({"pads": before}, pads=after)
    more = settings.get("output_padding", [0] * len(before))
    return torch.convolution(
        x, weights, bias, strides, before, dilations, True, more, settings.get("group", 1)
    )


def _max_pool(settings: Settings, x: Tensor) -> Tensor:
    kernel = settings["kernel_shape"]
    strides, dilations, before, after = _window(settings, x, kernel)
    if before != after:
        # Padding never wins, so the nearest value, which the window holds too, can stand in for it.
        _only(settings, dilations=[1] * len(kernel), ceil_mode=0)
        for axis, (first, last) in enumerate(zip(before, after, strict=True), 2):
            x = x.index_select(axis, torch.arange(-first, x.shape[axis] + last).clamp(0, x.shape[axis] - 1))
        before = [0] * len(kernel)
    options = [kernel, strides, before, dilations]
    if is_line := len(kernel) == 1:  # The proofs follow the pooling of planes.
        options = [[neutral, *values] for neutral, values in zip([1, 1, 0, 1], options, strict=True)]
    pool = getattr(functional, f"max_pool{len(options[0])}d")
    pooled: Tensor = pool(
        x.unsqueeze(2) if is_line else x, *options, ceil_mode=bool(settings.get("ceil_mode"))
    )
    return pooled.squeeze(2) if is_line else pooled


def _average_pool(settings: Settings, x: Tensor) -> Tensor:
    kernel, counts_padding = settings["kernel_shape"], bool(settings.get("count_include_pad"))
    strides, _, before, after = _window(settings, x, kernel)
    _only(settings | {"after": after}, dilations=[1] * len(kernel), after=before)
    pool = getattr(functional, f"avg_pool{len(kernel)}d")
    pooled: Tensor = pool(x, kernel, strides, before, bool(settings.get("ceil_mode")), counts_padding)
    return pooled


def _gemm(settings: Settings, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    _only(settings, alpha=1, beta=1, transA=0)
    weights = weights.T if settings.get("transB") else weights
    return x @ weights if bias is None else torch.addmm(bias, x, weights)


def _batch_norm(
    settings: Settings, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    _only(settings, training_mode=0, spatial=1)
    return functional.batch_norm(
        x, mean, variance, scale, bias, eps=settings.get("epsilon", float(np.float32(1e-5)))
    )


def _clip(settings: Settings, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    ends = [settings.get(name) if end is None else end.item() for name, end in (("min", low), ("max", high))]
    return x if ends == [None, None] else x.clamp(*ends)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduced(settings: Settings, x: Tensor, axes: Tensor | None = None) -> Tensor:
        return function(x, list(_listed(settings, "axes", axes)), keepdim=bool(settings.get("keepdims", 1)))

    return reduced


def _reshape(settings: Settings, x: Tensor, shape: Tensor) -> Tensor:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _squeeze(settings: Settings, x: Tensor, axes: Tensor | None = None) -> Tensor:
    places = _listed(settings, "axes", axes) or [axis for axis in range(1, x.ndim) if x.shape[axis] == 1]
    return x.reshape([size for axis, size in enumerate(x.shape) if not {axis, axis - x.ndim} & set(places)])


def _unsqueeze(settings: Settings, x: Tensor, axes: Tensor | None = None) -> Tensor:
    places = _listed(settings, "axes", axes)
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(places)) for axis in places), x)


def _pad(settings: Settings, x: Tensor, pads: Tensor | None = None, value: Tensor | None = None) -> Tensor:
    _only(settings | ({} if value is None else {"value": value.item()}), mode=b"constant", value=0)
    sizes = _listed(settings, "pads", pads)
    return _padded(x, sizes[: x.ndim], sizes[x.ndim :])


def _slice(
    _: Settings, x: Tensor, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None
) -> Tensor:
    for at, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis, step = at if axes is None else int(axes[at]), 1 if steps is None else int(steps[at])
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[start:end:step], dtype=torch.int64))
    return x


def _gather(settings: Settings, x: Tensor, places: Tensor) -> Tensor:
    axis = settings.get("axis", 0) % x.ndim
    chosen = x.index_select(axis, places.reshape(-1) % x.shape[axis])
    return chosen.reshape((*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]))


def _dropout(_: Settings, x: Tensor, share: Any = None, is_training: Any = None) -> Tensor:
    _only({"training": bool(is_training)}, training=False)
    return x


def _scaler(settings: Settings, x: Tensor) -> Tensor:
    return (x - torch.tensor(settings.get("offset", 0.0))) * torch.tensor(settings.get("scale", 1.0))


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalMaxPool": lambda _, x: _max_pool({"kernel_shape": list(x.shape[2:])}, x),
    "GlobalAveragePool": lambda _, x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "BatchNormalization": _batch_norm,
    "Scaler": _scaler,
    "Gemm": _gemm,
    "MatMul": lambda _, x, weights: x @ weights,
    "Add": lambda _, first, second: first + second,
    "Sub": lambda _, first, second: first - second,
    "Mul": lambda _, first, second: first * second,
    "Div": lambda _, x, by: x / by if x.is_floating_point() else x.div(by, rounding_mode="trunc"),
    "Neg": lambda _, x: -x,
    "Abs": lambda _, x: x.abs(),
    "Relu": lambda _, x: x.relu(),
    "LeakyRelu": lambda settings, x: functional.leaky_relu(x, settings.get("alpha", float(np.float32(0.01)))),
    "Clip": _clip,
    # The proofs stop at these, as they do in a module, but the attack follows their gradients.
    "Tanh": lambda _, x: x.tanh(),
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Erf": lambda _, x: x.erf(),
    "Softplus": lambda _, x: functional.softplus(x),
    "Elu": lambda settings, x: functional.elu(x, settings.get("alpha", 1.0)),
    "Gelu": lambda settings, x: functional.gelu(x, approximate=settings.get("approximate", b"none").decode()),
    "Identity": lambda _, x: x,
    "Dropout": _dropout,
    "Cast": lambda settings, x: x.to(_TYPES[settings["to"]]),
    "Flatten": lambda settings, x: x.reshape(math.prod(x.shape[: settings.get("axis", 1)]), -1),
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda settings, x: x.permute(settings.get("perm") or list(range(x.ndim))[::-1]),
    "Concat": lambda settings, *parts: torch.cat(parts, settings["axis"]),
    "Pad": _pad,
    "Slice": _slice,
    "Gather": _gather,
    "Shape": lambda settings, x: torch.tensor(x.shape[settings.get("start", 0) : settings.get("end")]),
    "ConstantOfShape": lambda settings, shape: (
        torch.tensor(settings["value"]).reshape(()).expand(shape.tolist())
    ),
}
"""Each takes a node's settings and its inputs, and raises for a form that it does not follow."""
