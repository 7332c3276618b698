"""An ONNX graph's nodes, and its labels from onnxruntime."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from threading import Timer
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.limits import MB, past_limit, require_count, require_depth, require_expansion
from certify._data import cut_of_one_score

from ..stored import Refused
from .limits import (
    IN_PYTHON,
    MAX_CLASSES,
    MAX_MODEL_INPUTS,
    MAX_ONNX_LOOP_SECONDS,
    MAX_ONNX_NODES,
    MAX_ONNX_RUN_BYTES,
)

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
"""These nodes keep the values in their order."""

_FLOAT32, _FLOAT64 = 1, 11
_TYPES = {"float": np.float32, "double": np.float64, "string": object}
_CONSTANT_TYPES = {"value_int": "i8", "value_ints": "i8", "value_float": "f4", "value_floats": "f4"}
_PROBED_VALUES = 2**16


@dataclass(frozen=True)
class OnnxNode:
    kind: str
    inputs: list[str]
    settings: dict[str, Any]
    output: str
    is_first_output: bool


class OnnxGraph:
    """The nodes and constants of a file that is within the limits."""

    def __init__(self, onnx: Any, content: bytes, path: Path) -> None:
        self.onnx, self.content, model = onnx, content, onnx.load_model_from_string(content)
        graph = model.graph
        if not graph.output:
            raise Refused("it holds no ONNX graph")
        nodes = _checked_nodes(model, len(content), path)
        self.has_loop = any(node.op_type == "Loop" for node in nodes)
        self.constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.output, *self.other_outputs = (output.name for output in graph.output)
        self.producers: dict[str, OnnxNode] = {}
        """The key is the name of an output. The nodes are in the order in which they run."""
        for node in graph.node:
            settings = {setting.name: onnx.helper.get_attribute_value(setting) for setting in node.attribute}
            if node.op_type == "ConstantOfShape" and "value" in settings:
                settings["value"] = onnx.numpy_helper.to_array(settings["value"])
            kind = node.op_type if node.domain in ("", "ai.onnx", "ai.onnx.ml") else f"custom {node.op_type}"
            if kind == "Constant" and "value" in settings:
                self.constants[node.output[0]] = onnx.numpy_helper.to_array(settings["value"])
            elif kind == "Constant" and (names := settings.keys() & _CONSTANT_TYPES):
                (name,) = names
                self.constants[node.output[0]] = np.array(settings[name], _CONSTANT_TYPES[name])
            for place, name in enumerate(node.output):
                self.producers[name] = OnnxNode(kind, list(node.input), settings, name, place == 0)

    def producer(self, name: str, *skipped: str) -> OnnxNode:
        """Find the node that computes this value, past any that change nothing.

        An input of the graph comes from a node of the kind "input".
        """
        while True:
            node = self.producers.get(name) or OnnxNode(
                "constant" if name in self.constants else "input", [], {}, name, True
            )
            keeps_floats = node.kind == "Cast" and node.settings["to"] in (_FLOAT32, _FLOAT64)
            if not (keeps_floats or node.kind in ("Identity", *skipped)):
                return node
            name = node.inputs[0]

    def with_output(self, name: str) -> bytes:
        """Return the model with one more output, of float32."""
        model = self.onnx.load_model_from_string(self.content)
        if name not in (output.name for output in model.graph.output):
            model.graph.output.append(self.onnx.helper.make_tensor_value_info(name, _FLOAT32, None))
        return bytes(model.SerializeToString())


def _checked_nodes(model: Any, n_bytes: int, path: Path) -> list[Any]:
    """Return the nodes of all branches and functions, each as often as onnxruntime will write it out."""
    functions = {
        (function.domain, function.name, function.overload): function for function in model.functions
    }
    nodes, unpacked, waiting = [], 0, [(model.graph, 1)]
    while waiting:
        body, depth = waiting.pop()
        require_depth(depth, path)
        nodes += body.node
        require_count(len(nodes), MAX_ONNX_NODES, "nodes", path, IN_PYTHON)
        settings = [setting for node in body.node for setting in node.attribute]
        sparse = [*getattr(body, "sparse_initializer", ()), *(setting.sparse_tensor for setting in settings)]
        tensors = [*getattr(body, "initializer", ()), *(setting.t for setting in settings)]
        tensors += [part for tensor in sparse for part in (tensor.values, tensor.indices)]
        if any(tensor.external_data for tensor in tensors):
            raise Refused("it keeps weights in other files; save it with save_as_external_data=False")
        unpacked += sum(4 * math.prod(tensor.dims) for tensor in (*sparse, *tensors))
        require_expansion(n_bytes, unpacked, path, IN_PYTHON)
        inner = [functions.get((node.domain, node.op_type, node.overload)) for node in body.node]
        inner += [setting.g for setting in settings if setting.HasField("g")]
        waiting += [(part, depth + 1) for part in inner if part is not None]
    return nodes


class OnnxRunner:
    """Runs a graph whose first output holds the labels, or scores of which the greatest wins."""

    def __init__(self, onnxruntime: Any, graph: OnnxGraph, path: Path) -> None:
        self._onnxruntime, self._graph = onnxruntime, graph
        trial = self._opened(graph.content, is_capped=True)
        self.inputs, output = trial.get_inputs(), trial.get_outputs()[0]
        shapes = [given.shape[1:] for given in self.inputs]
        if not shapes or not all(isinstance(size, int) for shape in shapes for size in shape):
            raise Refused("its input has no fixed width")
        self.n_columns = sum(map(math.prod, shapes))
        # A graph that was traced on one batch may take no other size.
        self.batch = size if isinstance(size := self.inputs[0].shape[0], int) and size > 0 else None
        require_count(self.n_columns * (self.batch or 1), MAX_MODEL_INPUTS, "inputs", path)
        is_by_name = len(shapes) == self.n_columns > 1
        self.names = [given.name for given in self.inputs] if is_by_name else None
        self.takes_floats = [given.type for given in self.inputs] == ["tensor(float)"]
        self.gives_scores = output.type in ("tensor(float)", "tensor(double)", "tensor(float16)")
        last = graph.producer(graph.output, *RESHAPES).kind
        self.gives_scores &= last not in ("ArgMax", "ArrayFeatureExtractor")
        self.n_scores = self._tried(trial, path)
        require_count(self.n_scores, MAX_CLASSES, "classes", path)
        self.assumptions: tuple[str, ...] = ()
        self.cut = 0.5 if last == "Sigmoid" else 0.0
        """A single score stands for the second class if it is above this."""
        if self.gives_scores and self.n_scores == 1 and last != "Sigmoid":
            self.cut = cut_of_one_score(self._scores_far_and_near())
            self.assumptions = (f"The model's one output stands for its second class above {self.cut:.3g}.",)

    def predict(self, X: Any) -> NDArray[Any]:
        output = self._run(self._session, self._graph.output, X)
        if not self.gives_scores:
            return output[:, 0]
        return np.asarray(output.argmax(axis=1) if output.shape[1] > 1 else output[:, 0] > self.cut, int)

    @property
    def probabilities(self) -> Callable[[Any], NDArray[Any]] | None:
        """The function that gives the probabilities: from the scores, or else from the second output."""
        if self.gives_scores:
            return self._squashed_scores
        others = self._graph.other_outputs
        return (lambda X: self._run(self._session, others[0], X)) if others else None

    def _squashed_scores(self, X: Any) -> NDArray[Any]:
        from scipy.special import expit, softmax

        scores = self._run(self._session, self._graph.output, X)
        if self.cut < 0:
            return np.asarray(np.exp(scores))
        if self._are_probabilities:
            return scores
        return np.asarray(softmax(scores, axis=1) if scores.shape[1] > 1 else expit(scores))

    @cached_property
    def _are_probabilities(self) -> bool:
        if self.n_scores == 1:
            return self.cut == 0.5
        scores = self._scores_far_and_near()
        scores = scores[~np.isnan(scores).any(axis=1)]
        return bool((scores >= 0).all() and (np.abs(scores.sum(axis=1) - 1) < 0.02).all())

    def reader_of(self, name: str) -> Callable[[Any], NDArray[Any]]:
        """Return a function from rows to the values that the graph has under this name."""
        session = cache(lambda: self._opened(self._graph.with_output(name)))
        return lambda X: self._run(session(), name, X)

    @cached_property
    def _session(self) -> Any:
        return self._opened(self._graph.content)

    def _opened(self, content: bytes, *, is_capped: bool = False) -> Any:
        options = self._onnxruntime.SessionOptions()
        # Fusing nodes would change their arithmetic. Threads that spin would slow the search between calls.
        options.graph_optimization_level = self._onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        if is_capped:
            _register_capped_allocator(self._onnxruntime)
            options.add_session_config_entry("session.use_env_allocators", "1")
            options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        return self._onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def _tried(self, session: Any, path: Path) -> int:
        """Return the width of the output for one row of zeros, unless that takes too much time or memory."""
        options = self._onnxruntime.RunOptions()
        timer = Timer(MAX_ONNX_LOOP_SECONDS, setattr, [options, "terminate", self._graph.has_loop])
        timer.start()
        try:
            zeros = np.zeros((1, self.n_columns), np.int8)
            return int(self._run(session, self._graph.output, zeros, options).shape[1])
        except Exception as error:  # onnxruntime's errors share no class.
            if options.terminate:
                raise past_limit(path, f"{MAX_ONNX_LOOP_SECONDS} s of looping for a row", IN_PYTHON) from None
            if "Available memory" in str(error):
                limit = f"{MAX_ONNX_RUN_BYTES // MB:,} MB of working memory for a row"
                raise past_limit(path, limit, IN_PYTHON) from None
            if self.gives_scores:
                raise
            return 1  # An encoder may refuse a category of 0.
        finally:
            timer.cancel()

    def _scores_far_and_near(self) -> NDArray[Any]:
        shape = (max(1, min(64, _PROBED_VALUES // self.n_columns)), self.n_columns)
        noise = np.random.default_rng(0).normal(size=shape)
        is_float = [given.type in ("tensor(float)", "tensor(double)") for given in self.inputs]
        noise *= np.repeat(is_float, [math.prod(given.shape[1:]) for given in self.inputs])
        rows = np.vstack([scale * noise for scale in (1, -1, 1e2, -1e2, 1e4, -1e4, 1e7, -1e7)])
        return self._run(self._session, self._graph.output, rows)

    def _run(self, session: Any, name: str, X: Any, options: Any = None) -> NDArray[Any]:
        rows = np.asarray(X.toarray() if hasattr(X, "toarray") else X)
        rows, size = rows.reshape(len(rows), -1), self.batch or len(rows)
        padded, outputs = rows[np.arange(-(-len(rows) // size) * size) % len(rows)], []
        for batch in np.split(padded, len(padded) // size):
            output = session.run([name], dict(self._feeds(batch)), options)[0]
            if isinstance(output, list) and isinstance(output[0], dict):  # A ZipMap names each class.
                node = self._graph.producer(name).settings
                keys = node.get("classlabels_int64s") or [key.decode() for key in node["classlabels_strings"]]
                output = np.array([[row[key] for key in keys] for row in output], np.float32)
            outputs.append(np.reshape(output, (size, -1)))
        return np.concatenate(outputs)[: len(rows)]

    def _feeds(self, batch: NDArray[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
        start = 0
        for given in self.inputs:
            kind, end = given.type.removeprefix("tensor(")[:-1], start + math.prod(given.shape[1:])
            cells, start = batch[:, start:end], end
            if "int" in kind and (cells != cells).any():
                raise ValueError(f"its input {given.name!r} holds integers, and so takes no blank")
            with np.errstate(over="ignore"):
                yield given.name, cells.astype(_TYPES.get(kind, kind)).reshape(len(batch), *given.shape[1:])


@cache
def _register_capped_allocator(onnxruntime: Any) -> None:
    """Register an allocator with a limit. Only a session that asks for the process's allocators uses it."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(
        memory, onnxruntime.OrtArenaCfg({"max_mem": MAX_ONNX_RUN_BYTES})
    )
