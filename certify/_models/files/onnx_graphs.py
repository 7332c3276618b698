"""ONNX graphs that are trees, a linear model or a dense ReLU network, read from the output back.

onnxruntime answers for every graph. These readings are only for the proofs.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._core.arrays import Floats

from ..affine import Affine
from ..categories import Category
from ..linear import LinearSearch, scores_of
from ..network_search import DenseNetwork
from ..problem import Problem, Unsupported
from ..stored import Refused
from .onnx_running import RESHAPES, Graph, Node, Runner
from .onnx_trees import ensemble_of

_ENCODERS = ("OneHotEncoder", "LabelEncoder", "CategoryMapper")


@dataclass(frozen=True)
class Unread:
    reason: str


@dataclass(frozen=True, eq=False)
class ScaledLinear:
    """All in float32: `weights @ ((x - offset) * scale) + intercepts`."""

    classes_: Any
    weights: Floats
    intercepts: Floats
    offset: Floats
    scale: Floats


def search_for(problem: Problem) -> LinearSearch | None:
    if isinstance(model := problem.estimator, Unread):
        raise Unsupported(model.reason)
    if not isinstance(model, ScaledLinear):
        return None
    features, weights = problem.features, model.weights * model.scale
    affine = Affine(problem, features.transform, features.source, features.slope, np.abs(model.offset))
    scores = scores_of(weights, model.intercepts - weights @ model.offset, affine, problem)
    return LinearSearch(replace(scores, dtype=np.dtype(np.float32), n_terms=scores.n_terms + 4), problem)


def estimator_of(graph: Graph, runner: Runner) -> tuple[Any, list[Any]]:
    """What the proofs work on, and the classes that the graph answers with."""
    last = graph.maker(graph.output, *RESHAPES, *([] if runner.gives_scores else ["Cast"]))
    listed = [value for name, value in last.settings.items() if name.startswith("classlabels_") and value]
    if last.kind == "ArrayFeatureExtractor" and last.inputs[0] in graph.constants:
        listed, last = [graph.constants[last.inputs[0]].tolist()], graph.maker(last.inputs[1])
    if not listed and not runner.gives_scores:
        raise Refused("it does not list its classes; export the scores in place of the labels")
    classes = listed[0] if listed else range(max(2, runner.n_scores))
    classes = [label.decode() if isinstance(label, bytes) else label for label in classes]
    try:
        if not runner.takes_floats:
            raise Unsupported("the ONNX graph does not take one table of float32")
        if last.kind == "TreeEnsembleClassifier" and last.is_first_output:
            _require(graph.maker(last.inputs[0]), "input")
            return ensemble_of(last.settings, np.array(classes)), classes
        if last.kind == "LinearClassifier" and last.is_first_output:
            return _linear(graph, last, np.array(classes), runner.n_columns), classes
        if not runner.gives_scores:
            _require(last, "ArgMax", axis=(1, -1))
            last = graph.maker(last.inputs[0])
        return _network(graph, last, np.array(classes), runner), classes
    except Unsupported as error:
        return Unread(str(error)), classes


def categories_of(graph: Graph, runner: Runner) -> dict[int, Category]:
    """Find the columns that are text, or that reach an encoder or a tree's test of equality unchanged."""
    columns: dict[str, Any] = {}
    is_text: list[bool] = []
    for given in runner.inputs:
        width = math.prod(given.shape[1:])
        columns[given.name] = np.arange(len(is_text), len(is_text) + width)
        is_text += [given.type == "tensor(string)"] * width
    categories = {int(place): Category("plain") for place in np.flatnonzero(is_text)}
    for name, node in graph.makers.items():
        if not node.inputs or (places := columns.get(node.inputs[0])) is None:
            continue
        if node.kind in ("Cast", "Identity", "Imputer", *RESHAPES):
            columns[name] = places
        elif node.kind == "Concat" and all(part in columns for part in node.inputs):
            columns[name] = np.concatenate([columns[part] for part in node.inputs])
        elif node.kind == "ArrayFeatureExtractor" or (node.kind == "Gather" and node.settings.get("axis")):
            if (chosen := graph.constants.get(node.inputs[1])) is not None:
                columns[name] = places[chosen.ravel()]
        elif node.kind in _ENCODERS:
            lists = (values for key, values in node.settings.items() if key.startswith(("cats_", "keys_")))
            known = next((values for values in lists if isinstance(values, list)), [])
            known = [value.decode() if isinstance(value, bytes) else value for value in known]
            for place in places.tolist():
                categories[place] = Category("plain", known, has_numbers=not is_text[place])
        elif "nodes_modes" in node.settings and node.kind != "TreeEnsemble":
            tests = zip(node.settings["nodes_modes"], node.settings["nodes_featureids"], strict=True)
            for feature in {feature for mode, feature in tests if mode in (b"BRANCH_EQ", b"BRANCH_NEQ")}:
                categories[int(places[feature])] = Category("code", has_numbers=True)
    return categories


def _require(node: Node, kind: str, **allowed: tuple[Any, ...]) -> None:
    """A setting that the node leaves out is taken for 0."""
    if node.kind != kind or any(node.settings.get(name, 0) not in allowed[name] for name in allowed):
        raise Unsupported(f"the ONNX graph has a {node.kind!r} node that the proofs cannot follow")


def _linear(graph: Graph, node: Node, classes: Any, width: int) -> ScaledLinear:
    before, scaling = graph.maker(node.inputs[0]), {}
    if before.kind == "Scaler":
        before, scaling = graph.maker(before.inputs[0]), before.settings
    _require(before, "input")
    offset, scale = np.full(width, scaling.get("offset", 0.0)), np.full(width, scaling.get("scale", 1.0))
    weights = np.reshape(node.settings["coefficients"], (-1, width))
    return ScaledLinear(classes, weights, np.array(node.settings["intercepts"]), offset, scale)


def _network(graph: Graph, node: Node, classes: Any, runner: Runner) -> DenseNetwork:
    if node.kind == "Concat" and len(node.inputs) == 2:  # The two probabilities, 1 - p and p.
        _require(rest := graph.maker(node.inputs[0]), "Sub")
        is_complement = np.all(graph.constants.get(rest.inputs[0]) == 1) and rest.inputs[1] == node.inputs[1]
        _require(node, "Concat", axis=(1, -1) if is_complement else ())
        _require(node := graph.maker(node.inputs[1]), "Sigmoid")
    is_single, is_squashed = node.kind == "Sigmoid", False
    if node.kind in ("Softmax", "LogSoftmax", "Sigmoid") and node.settings.get("axis", 1) in (1, -1):
        node = graph.maker(node.inputs[0], *(RESHAPES if is_single else ()))
        is_squashed = True
    read_logits = runner.reader_of(node.output)
    layers: list[tuple[Any, Any]] = []
    while True:
        weights, biases, before = _dense(graph, node)
        layers.insert(0, (weights, biases))
        if (node := graph.maker(before, *RESHAPES)).kind == "input":
            break
        _require(node := graph.maker(before, "Flatten"), "Relu")
        node = graph.maker(node.inputs[0])
    n_outputs = len(layers[-1][1])
    # A softmax of one score is constant, and a bare score that is cut elsewhere than at 0 is no logit.
    is_logit = is_single or not (is_squashed or runner.cut)
    is_misread = is_single if n_outputs > 1 else not is_logit
    if len(layers[0][0]) != runner.n_columns or is_misread or max(2, n_outputs) != len(classes):
        raise Unsupported("the ONNX network does not turn one row into one class")
    coefs, intercepts = map(list, zip(*layers, strict=True))
    return DenseNetwork(
        classes_=classes,
        coefs_=coefs,
        intercepts_=intercepts,
        out_activation_="softmax" if n_outputs > 1 else "logistic",
        logits=read_logits,
    )


def _dense(graph: Graph, node: Node) -> tuple[Any, Any, str]:
    """The weights, the biases, and the name of the layer's input."""
    biases: Any = None
    if node.kind == "Add" and len(fixed := [name for name in node.inputs if name in graph.constants]) == 1:
        biases, node = graph.constants[fixed[0]], graph.maker(node.inputs[node.inputs[0] == fixed[0]])
    is_product = node.kind == "MatMul" or (node.kind == "Gemm" and biases is None)
    is_plain = {"alpha": 1, "beta": 1, "transA": 0}.items() >= {
        name: value for name, value in node.settings.items() if name != "transB"
    }.items()
    arrays = [graph.constants.get(name) for name in node.inputs[1:]]
    if not (is_product and is_plain) or any(array is None or array.dtype != np.float32 for array in arrays):
        _require(node, "a dense layer")
    weights: Any = graph.constants[node.inputs[1]]
    weights = weights.T if node.settings.get("transB") else weights
    biases = arrays[1] if len(arrays) > 1 else np.float32(0) if biases is None else biases
    if weights.ndim != 2 or np.size(biases) not in (1, weights.shape[1]):
        _require(node, "a dense layer")
    return np.array(weights), np.full(weights.shape[1], np.ravel(biases), np.float32), node.inputs[0]
