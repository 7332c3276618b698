"""Reading a module as a `NetworkGraph`, from the operations that it really runs.

The dispatcher sees what a module's source does not show: hooks, TorchScript, and exported graphs.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from certify._threat.tensors import PROOF_ROUNDING

from ..problem import Unsupported
from .classifier import LastSquash, TorchClassifier
from .graph import NetworkGraph, SelectionMap
from .operations import RULES, OperationCall, TracedTensor, require
from .value_reads import READS_VALUES, Interceptor, PythonReads, reads_values, tensors_in

_TRACED_ROWS = 3
_ERROR_FACTOR = 16
_MOST_VALUES = 2**22
"""That the module computes for one row. Each is held many times over in float64."""
_THRESHOLDS = {"sigmoid": 0.5, "log_sigmoid_forward": math.log(0.5)}
_SQUASHES = {"_softmax", "_log_softmax", *_THRESHOLDS}
_RESHAPES = {"view", "_unsafe_view", "squeeze", "unsqueeze", "detach", "alias", "clone"}


def traced(classifier: TorchClassifier, rows: Tensor, check_time: Callable[[], None]) -> "Trace":
    """Trace the module on some of these rows. Raises `Unsupported`, naming the operation at fault."""
    require(
        classifier.is_deterministic, "the model's outputs are random, or depend on the other rows of a batch"
    )
    require(classifier.device.type in ("cpu", "cuda"), "the proof runs only on a CPU or a CUDA device")
    rows = rows[torch.arange(classifier.fixed_batch or _TRACED_ROWS, device=rows.device) % len(rows)]
    with torch.no_grad(), _uncompiled():
        network, node, squash, steps = _run(classifier, rows, check_time)
        check_time()
        require(not reads_values(classifier, rows), READS_VALUES)
    trace = Trace(classifier, network, node, squash, steps)
    if squash is not None:
        node = network.squashed(node, squash.dtype)
    if network.sizes[node] == 1:
        pair = SelectionMap(node, network.constant([0, 1]), torch.zeros(2, device=network.device).long(), 1)
        network.affine([pair], [classifier.threshold if squash is None else 0, 0])
    elif node != network.last:
        network.scaled(node)
    if (cut := classifier.cut) is not None:
        are_logits = squash is not None or classifier.threshold == 0
        require(are_logits, "the model's probabilities come from no last softmax or sigmoid")
        # The bound allows for a share of the bias's size, which here is the width of the cut.
        room = (cut.high - cut.low) / PROOF_ROUNDING + abs(cut.middle)
        network.scaled(network.last, bias=[0, -cut.middle], bias_size=network.constant([0, room]))
    return trace


@contextmanager
def _uncompiled() -> Iterator[None]:
    """Keep TorchScript from fusing operations, and `torch.compile` from compiling the tracer."""
    with torch.jit.optimized_execution(False), ExitStack() as stack:  # type: ignore[attr-defined]
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


class ConstantStep(NamedTuple):
    """An operation that does not depend on the input, such as the transposing of weights."""

    function: Any
    args: Any
    kwargs: dict[str, Any]
    result: Any


class NetworkStep(NamedTuple):
    """An operation for which the rule of this name gave a node."""

    name: str
    call: OperationCall
    node: int


@dataclass(frozen=True, eq=False)
class Trace:
    """A module beside the network that was read from it."""

    classifier: TorchClassifier
    network: NetworkGraph
    node: int
    """The node that holds the module's scores, before any last squash."""
    squash: "_Squashed | None"
    steps: list[ConstantStep | NetworkStep]
    """What the module did, from which the network can be built again for other weights."""

    @torch.no_grad()
    def require_same_scores(self, points: Tensor) -> None:
        """Raise `Unsupported` unless the module, given these points as one batch, agrees up to rounding."""
        points = points.to(self.classifier.dtype).to(self.classifier.working_dtype)
        with LastSquash() as last:
            own = self.classifier.scores(points)
        behind = None if self.squash is None else last.input_behind(own)

        def scores(dtype: torch.dtype) -> Tensor:
            values = self.network.evaluate(points.to(dtype), self.node).double()
            return values if self.squash is None or behind is not None else self.squash.applied_to(values)

        exact, own = scores(torch.float64), own if behind is None else behind
        # No row is proved on which the module may overflow.
        excess = (exact - own).abs().amax(1).nan_to_num(0, 0) - self._usual_error(exact)
        if (excess > 0).any():  # Large terms that cancel lose more, and so they do in the trace.
            seen = _ERROR_FACTOR * (scores(torch.float32) - exact).abs().max()
            require(
                not (excess > self._error_of_terms(points).clamp(max=seen)).any(),
                "the model's own scores differ from those of its traced operations",
            )

    @torch.no_grad()
    def logits(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the score of each class as the proof reads it, and how far rounding may move a point's."""
        values = self.network.evaluate(points.double(), self.network.last)
        return values, (self._usual_error(values) + self._error_of_terms(points))[:, None]

    @property
    def _epsilon(self) -> float:
        dtypes = (getattr(node, "dtype", None) or torch.float64 for node in self.network.nodes.values())
        return max(torch.finfo(dtype).eps for dtype in dtypes)

    def _usual_error(self, scores: Tensor) -> Tensor:
        return math.sqrt(self._epsilon) * (1 + scores.abs().amax(1))

    def _error_of_terms(self, points: Tensor) -> Tensor:
        sizes = self.network.evaluate(points.double().abs(), self.node, absolute=True).amax(1)
        return _ERROR_FACTOR * self._epsilon * sizes


def _run(
    classifier: TorchClassifier, rows: Tensor, check_time: Callable[[], None]
) -> tuple[NetworkGraph, int, "_Squashed | None", list[ConstantStep | NetworkStep]]:
    """Return the network, the node of the scores before any last squash, that squash, and the steps."""
    network, given = NetworkGraph(rows.shape[1], rows.device), rows.clone()
    tracer = _Tracer(network, len(rows), check_time)
    tracer.note(given, network.scaled(0, dtype=classifier.dtype))  # The attacker's point is rounded too.
    with tracer, PythonReads(tracer.depends_on_input, tracer.operands) as reads:
        scores = classifier.scores(given)
    if tracer.interruption is not None:
        raise tracer.interruption
    require(not reads.any, READS_VALUES)
    if tracer.obstacle:
        raise Unsupported(tracer.obstacle)
    found = tracer.find(scores)
    if isinstance(found, _Squashed):
        is_binary = scores.shape[1] == 1 and _THRESHOLDS.get(found.name) == classifier.threshold
        is_ordered = scores.shape[1] > 1 and found.width == scores.shape[1] and "softmax" in found.name
        require(is_binary or is_ordered, f"the model ends in {found.name}, which can tie unequal scores")
        return network, found.node, found, tracer.steps
    if not isinstance(found, TracedTensor):
        raise Unsupported(found if isinstance(found, str) else "the model's scores could not be traced")
    return network, found.node, None, tracer.steps


class _Squashed(NamedTuple):
    """A tensor that is the softmax or sigmoid of a node. Only the model's scores may be one."""

    name: str
    node: int
    dtype: torch.dtype
    width: int
    """The length of the axis that a softmax ran along, if that is the last and only one of a row."""

    def applied_to(self, logits: Tensor) -> Tensor:
        logs = logits.log_softmax(1) if "softmax" in self.name else torch.nn.functional.logsigmoid(logits)
        return logs if "log" in self.name else logs.exp()


class _Tracer(Interceptor):
    """Builds the network from the operations that the dispatcher sees.

    A tensor that it cannot follow is marked with the reason, which matters only if the scores depend on it.
    """

    def __init__(self, network: NetworkGraph, n_rows: int, check_time: Callable[[], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.network, self.n_rows, self.obstacle = network, n_rows, ""
        self.storages: dict[int, dict[tuple[Any, ...], TracedTensor | _Squashed | str]] = {}
        self.kept: list[Tensor] = []  # So that no address is used twice.
        self.operands: list[Tensor] = []
        self.steps: list[ConstantStep | NetworkStep] = []
        self.check_time, self.n_values = check_time, 0
        self.interruption: Exception | None = None
        """Raised only once the module has returned, since TorchScript would turn it into another error."""

    def depends_on_input(self, tensor: Tensor) -> bool:
        return _address(tensor) in self.storages

    def note(self, tensor: Tensor, what: "int | _Squashed | str") -> None:
        self.kept.append(tensor)
        views = self.storages.setdefault(_address(tensor), {})
        views[_view(tensor)] = (
            TracedTensor(what, tuple(tensor.shape), tensor.dtype) if isinstance(what, int) else what
        )

    def find(self, value: Any) -> Any:
        """Return what is known of a tensor that depends on the input, and any other value as it is."""
        if isinstance(value, list | tuple):
            return [self.find(item) for item in value]
        if isinstance(value, Tensor) and (views := self.storages.get(_address(value))) is not None:
            return views.get(
                _view(value), "the model changes in place a part of a tensor that it reads again"
            )
        return value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.interruption is not None:
            return func(*args, **(kwargs or {}))
        given = {spec.name: spec.default_value for spec in func._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | (kwargs or {})
        operands = list(filter(self.depends_on_input, tensors_in(list(given.values()))))
        self.operands += operands
        name = func.overloadpacket.__name__.removesuffix("_")
        found, arguments = self.find(operands), self.find(list(given.values()))
        result = func(*args, **(kwargs or {}))
        if not found and torch.Tag.nondeterministic_seeded not in func.tags:
            self.steps.append(ConstantStep(func, args, kwargs or {}, result))
            return result
        if name == "_assert_tensor_metadata":  # An export's check of a dtype.
            return result
        outputs = [tensor for tensor in tensors_in(result) if tensor.numel()]
        is_by_constants = name == "index" and len(found) == 1
        if not outputs or (torch.Tag.dynamic_output_shape in func.tags and not is_by_constants):
            self.obstacle = READS_VALUES
            return result
        self.n_values += 0 if func.is_view else outputs[0].numel() // self.n_rows
        try:
            self.check_time()
            require(
                self.n_values <= _MOST_VALUES, f"the model computes over {_MOST_VALUES:,} values for a row"
            )
        except Exception as interruption:
            self.interruption = interruption
            return result
        call = OperationCall(
            self.network, self.n_rows, func, dict(zip(given, arguments, strict=True)), outputs[0]
        )
        translated = _translated(name, call, found)
        if isinstance(translated, int):
            self.steps.append(NetworkStep(name, call, translated))
        if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
            self.storages.get(_address(outputs[0]), {}).clear()  # Other views of it are out of date.
        self.note(outputs[0], translated)
        for output in outputs[1:]:
            self.note(output, _unsupported(name))
        return result


def _translated(name: str, call: OperationCall, found: list[Any]) -> int | _Squashed | str:
    """Add an operation to the network, and return its node, its squash, or the reason why it has neither.

    `found` is what is known of the operands that depend on the input.
    """
    for operand in found:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, _Squashed):
            return operand if name in _RESHAPES else _unsupported(f"{operand.name} before its end")
    if name in _SQUASHES and found:
        shape = call.result.shape
        axis = call.arguments.get("dim", 0) % max(1, len(shape))
        is_within_rows = axis > 0 and shape[0] == call.n_rows
        return _Squashed(name, found[0].node, call.result.dtype, shape[axis] if is_within_rows else 0)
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


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _view(tensor: Tensor) -> tuple[Any, ...]:
    is_strided = tensor.layout == torch.strided
    return (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype) if is_strided else ()
