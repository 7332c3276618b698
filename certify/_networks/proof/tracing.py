"""Reading a module as a `Network`, from the operations that it really runs.

The dispatcher sees what a module's source does not show: hooks, TorchScript, and exported graphs.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode  # Where "Extending PyTorch" documents it.

from ..classifier import Classifier
from .call import Call, Traced, require
from .maps import Selection
from .network import Network, Unsupported
from .operations import RULES

_TRACED_ROWS = 3
_THRESHOLDS = {"sigmoid": 0.5, "log_sigmoid_forward": math.log(0.5)}
_SQUASHES = {"_softmax", "_log_softmax", *_THRESHOLDS}
_RESHAPES = {"view", "_unsafe_view", "squeeze", "unsqueeze", "detach", "alias", "clone"}
_READS = {"tolist", "numpy", "__array__", "__dlpack__", "item", "__bool__", "__float__", "__int__"}


def traced(classifier: Classifier) -> Network:
    """Raises `Unsupported`, naming the operation at fault."""
    require(classifier.is_steady, "the model's outputs are random, or depend on the other rows of a batch")
    require(classifier.device.type in ("cpu", "cuda"), "the proof runs only on a CPU or a CUDA device")
    generator = torch.Generator().manual_seed(0)
    shape = (2, classifier.fixed_batch or _TRACED_ROWS, classifier.n_values)
    first, second = torch.randn(shape, generator=generator).to(classifier.device, classifier.dtype)
    (network, node, _, squash), (_, _, expected, _) = _run(classifier, first), _run(classifier, second)
    # A kernel that bypasses the dispatcher would leave its result in the graph as a constant.
    error = (network.evaluate(second, node) - expected).abs().max()
    coarsest = max(
        torch.finfo(getattr(n, "dtype", None) or torch.float64).eps for n in network.nodes.values()
    )
    is_faithful = bool(error <= coarsest**0.5 * (1 + expected.abs().max()))
    require(is_faithful, "the model computes something that its traced operations do not show")
    if squash is not None:
        node = network.squashed(node, squash)
    if network.sizes[node] == 1:
        pair = Selection(node, network.constant([0, 1]), torch.zeros(2, device=network.device).long(), 1)
        network.affine([pair], [classifier.threshold if squash is None else 0, 0])
    elif node != network.last:
        network.scaled(node)
    return network


def _run(classifier: Classifier, rows: Tensor) -> tuple[Network, int, Tensor, torch.dtype | None]:
    """The network, the node and values of the scores before any last squash, and the dtype of that."""
    network, given = Network(rows.shape[1], rows.device), rows.clone()
    tracer = _Tracer(network, len(rows))
    tracer.note(given, network.scaled(0, dtype=classifier.dtype))  # The attacker's point is rounded too.
    unfused = torch.jit.optimized_execution(False)  # type: ignore[attr-defined]
    with torch.no_grad(), unfused, tracer, _Reads(tracer):
        scores = classifier.scores(given)
    if tracer.trouble:
        raise Unsupported(tracer.trouble)
    found = tracer.find(scores)
    if isinstance(found, _Squashed):
        is_binary = scores.shape[1] == 1 and _THRESHOLDS.get(found.name) == classifier.threshold
        is_ordered = scores.shape[1] > 1 and found.width == scores.shape[1] and "softmax" in found.name
        require(is_binary or is_ordered, f"the model ends in {found.name}, which can tie unequal scores")
        return network, found.node, found.logits.reshape(scores.shape), scores.dtype
    if not isinstance(found, Traced):
        raise Unsupported(found if isinstance(found, str) else "the model's scores could not be traced")
    return network, found.node, scores, None


class _Squashed(NamedTuple):
    name: str
    node: int
    logits: Tensor
    width: int
    """The length of the axis that a softmax ran along, if that is the last and only one of a row."""


class _Tracer(TorchDispatchMode):
    """What it cannot follow is marked with the reason, which matters only if the scores depend on it."""

    def __init__(self, network: Network, n_rows: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.network, self.n_rows, self.trouble = network, n_rows, ""
        self.storages: dict[int, dict[tuple[Any, ...], Traced | _Squashed | str]] = {}
        self.kept: list[Tensor] = []  # So that no address is used twice.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or PyTorch imports its compiler, which takes seconds.

    def note(self, tensor: Tensor, what: "int | _Squashed | str") -> None:
        self.kept.append(tensor)
        views = self.storages.setdefault(_address(tensor), {})
        views[_view(tensor)] = (
            Traced(what, tuple(tensor.shape), tensor.dtype) if isinstance(what, int) else what
        )

    def find(self, value: Any) -> Any:
        """What is known of a tensor that depends on the input; anything else as it is."""
        if isinstance(value, list | tuple):
            return [self.find(item) for item in value]
        if isinstance(value, Tensor) and (views := self.storages.get(_address(value))) is not None:
            return views.get(
                _view(value), "the model changes in place a part of a tensor that it reads again"
            )
        return value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = {spec.name: spec.default_value for spec in func._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | (kwargs or {})
        found = self.find([t for t in _tensors(list(given.values())) if _address(t) in self.storages])
        name, arguments = func.overloadpacket.__name__.removesuffix("_"), self.find(list(given.values()))
        logits = args[0].clone() if name in _SQUASHES and found else None
        result = func(*args, **(kwargs or {}))
        if not found and torch.Tag.nondeterministic_seeded not in func.tags:
            return result
        outputs = [tensor for tensor in _tensors(result) if tensor.numel()]
        is_by_constants = name == "index" and len(found) == 1
        if not outputs or (torch.Tag.dynamic_output_shape in func.tags and not is_by_constants):
            self.trouble = "the model branches on the values that it computes"
            return result
        call = Call(self.network, self.n_rows, func, dict(zip(given, arguments, strict=True)), outputs[0])
        meaning = _meaning(name, call, found, logits)
        if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
            self.storages.get(_address(outputs[0]), {}).clear()  # Other views of it are out of date.
        self.note(outputs[0], meaning)
        for output in outputs[1:]:
            self.note(output, _unsupported(name))
        return result


def _meaning(name: str, call: Call, found: list[Any], logits: Tensor | None) -> int | _Squashed | str:
    """`found` is what is known of the operands that depend on the input."""
    for operand in found:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, _Squashed):
            return operand if name in _RESHAPES else _unsupported(f"{operand.name} before its end")
    if logits is not None:
        axis = call.arguments.get("dim", 0) % max(1, logits.ndim)
        is_within_rows = axis > 0 and len(logits) == call.n_rows
        return _Squashed(name, found[0].node, logits, logits.shape[axis] if is_within_rows else 0)
    if name not in RULES or not call.result.is_floating_point() or "out" in call.arguments:
        return _unsupported(name)
    try:
        return RULES[name](call)
    except Unsupported as reason:
        return _unsupported(f"{name} {reason}")
    except RuntimeError:
        return _unsupported(f"{name} in an unusual form")


def _unsupported(what: str) -> str:
    return f"the model uses {what.lstrip('_')}, which the proof does not support"


class _Reads(TorchFunctionMode):
    """Notices values that leave PyTorch, which the dispatcher does not see."""

    def __init__(self, tracer: _Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", None) in _READS and _address(args[0]) in self.tracer.storages:
            self.tracer.trouble = "the model reads or branches on the values that it computes"
        return func(*args, **(kwargs or {}))


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _view(tensor: Tensor) -> tuple[Any, ...]:
    is_strided = tensor.layout == torch.strided
    return (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype) if is_strided else ()
