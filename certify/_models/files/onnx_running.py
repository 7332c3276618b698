"""An ONNX graph's nodes, and its labels from onnxruntime."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FLOAT32, _FLOAT64 = 1, 11
_TYPES = {"float": np.float32, "double": np.float64, "string": object}


@dataclass(frozen=True)
class Node:
    kind: str
    inputs: list[str]
    settings: dict[str, Any]
    is_first_output: bool


class Graph:
    def __init__(self, onnx: Any, content: bytes) -> None:
        graph = onnx.load_model_from_string(content).graph
        tensors = [*graph.initializer, *(setting.t for node in graph.node for setting in node.attribute)]
        self.has_outside_data = any(tensor.external_data for tensor in tensors)
        if self.has_outside_data:
            return
        self.constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.output, self._makers = graph.output[0].name, {}
        for node in graph.node:
            settings = {setting.name: onnx.helper.get_attribute_value(setting) for setting in node.attribute}
            kind = node.op_type if node.domain in ("", "ai.onnx", "ai.onnx.ml") else f"custom {node.op_type}"
            if kind == "Constant" and "value" in settings:
                self.constants[node.output[0]] = onnx.numpy_helper.to_array(settings["value"])
            for place, name in enumerate(node.output):
                self._makers[name] = Node(kind, list(node.input), settings, place == 0)

    def maker(self, name: str, *skipped: str) -> Node:
        """Past the nodes that change nothing. An input of the graph comes from a node of the kind "input"."""
        node = self._makers.get(name, Node("constant" if name in self.constants else "input", [], {}, True))
        keeps_floats = node.kind == "Cast" and node.settings["to"] in (_FLOAT32, _FLOAT64)
        is_passed = keeps_floats or node.kind in ("Identity", *skipped)
        return self.maker(node.inputs[0], *skipped) if is_passed else node


class Runner:
    """The first output holds the labels, or scores of which the greatest wins."""

    def __init__(self, onnxruntime: Any, content: bytes, graph: Graph) -> None:
        options = onnxruntime.SessionOptions()
        # Fusing nodes would change their arithmetic. Threads that spin would slow the search between calls.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self._inputs, output = self._session.get_inputs(), self._session.get_outputs()[0]
        shapes = [given.shape[1:] for given in self._inputs]
        if not all(isinstance(size, int) for shape in shapes for size in shape):
            raise ValueError("its input has no fixed width")
        self.n_columns = sum(map(math.prod, shapes))
        is_by_name = len(shapes) == self.n_columns > 1
        self.names = [given.name for given in self._inputs] if is_by_name else None
        self.takes_floats = [given.type for given in self._inputs] == ["tensor(float)"]
        self.gives_scores = output.type in ("tensor(float)", "tensor(double)", "tensor(float16)")
        self._output, self._middle = output.name, 0.5 * (graph.maker(graph.output).kind == "Sigmoid")

    def count_scores(self) -> int:
        return int(self._run(np.zeros((1, self.n_columns))).shape[1])

    def predict(self, X: Any) -> NDArray[Any]:
        rows = np.asarray(X.toarray() if hasattr(X, "toarray") else X)
        output = self._run(rows.reshape(len(rows), -1))
        if not self.gives_scores:
            return output[:, 0]
        return np.asarray(output.argmax(axis=1) if output.shape[1] > 1 else output[:, 0] > self._middle, int)

    def _run(self, rows: NDArray[Any]) -> NDArray[Any]:
        # A graph that was traced on one batch may take no other size.
        size = fixed if isinstance(fixed := self._inputs[0].shape[0], int) and fixed > 0 else len(rows)
        padded, outputs = rows[np.arange(-(-len(rows) // size) * size) % len(rows)], []
        for batch in np.split(padded, len(padded) // size):
            feeds, start = {}, 0
            for given in self._inputs:
                name, end = given.type.removeprefix("tensor(")[:-1], start + math.prod(given.shape[1:])
                with np.errstate(over="ignore"):
                    cells = batch[:, start:end].astype(_TYPES.get(name, name))
                feeds[given.name], start = cells.reshape(size, *given.shape[1:]), end
            outputs.append(np.reshape(self._session.run([self._output], feeds)[0], (size, -1)))
        return np.concatenate(outputs)[: len(rows)]
