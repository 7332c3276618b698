"""ONNX graphs that are trees, a linear model or a network, read from the output back.

onnxruntime answers for every graph. These readings are only for the proofs.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._core.arrays import Floats

from ..affine import AffineInputs
from ..expressions import ROUNDING_32, Expression, Link, Sum, logistic
from ..linear import LinearSearch, scores_of
from ..networks.search import StoredNetwork
from ..problem import Problem, Unsupported
from ..stored import Category, Refused, UnreadGraph
from ..trees.ensemble import FLOAT32_ROUNDING, Ensemble, Nodes, float32_at_most, float32_below
from .onnx_running import RESHAPES, OnnxGraph, OnnxNode, OnnxRunner

_ENCODERS = ("OneHotEncoder", "LabelEncoder", "CategoryMapper")
_LOGISTIC_ERROR = 1e-6
"""onnxruntime approximates the logistic function, with an error that is not relative to its value."""
_RULES = {b"BRANCH_LEQ": float32_at_most, b"BRANCH_LT": float32_below}


@dataclass(frozen=True, eq=False)
class ScaledLinear:
    """A linear model that computes `weights @ ((x - offset) * scale) + intercepts`, all in float32."""

    classes_: Any
    weights: Floats
    intercepts: Floats
    offset: Floats
    scale: Floats
    link: Link | None = None


def search_for(problem: Problem) -> LinearSearch | None:
    if not isinstance(model := problem.estimator, ScaledLinear):
        return None
    features, weights = problem.features, model.weights * model.scale
    affine = AffineInputs(problem, features.transform, features.source, features.slope, np.abs(model.offset))
    scores = scores_of(weights, model.intercepts - weights @ model.offset, affine, problem)
    return LinearSearch(replace(scores, dtype=np.dtype(np.float32), n_terms=scores.n_terms + 4), problem)


def estimator_of(graph: OnnxGraph, runner: OnnxRunner) -> tuple[Any, list[Any]]:
    """Return what the proofs work on, and the classes that the graph answers with."""
    last = graph.producer(graph.output, *RESHAPES, *([] if runner.gives_scores else ["Cast"]))
    listed = [value for name, value in last.settings.items() if name.startswith("classlabels_") and value]
    if last.kind == "ArrayFeatureExtractor" and last.inputs[0] in graph.constants:
        listed, last = [graph.constants[last.inputs[0]].tolist()], graph.producer(last.inputs[1])
    if not listed and not runner.gives_scores:
        raise Refused("it does not list its classes; export the scores in place of the labels")
    classes = listed[0] if listed else range(max(2, runner.n_scores))
    classes = [label.decode() if isinstance(label, bytes) else label for label in classes]
    try:
        if not runner.takes_floats:
            raise Unsupported("the ONNX graph does not take one table of float32")
        if last.kind == "TreeEnsembleClassifier" and last.is_first_output:
            _require(graph.producer(last.inputs[0]), "input")
            return replace(_ensemble(last.settings, np.array(classes)), link=_link(graph, last)), classes
        if last.kind == "LinearClassifier" and last.is_first_output:
            linear = _linear(graph, last, np.array(classes), runner.n_columns)
            return replace(linear, link=_link(graph, last)), classes
        if not runner.gives_scores:
            _require(last, "ArgMax", axis=(1, -1))
            last = graph.producer(last.inputs[0])
        is_linked = runner.gives_scores or (last.kind in ("Softmax", "Concat") and last == _shares(graph))
        network = _network(graph, last, np.array(classes), runner)
        return replace(network, link=_logistic if is_linked else None), classes
    except Unsupported as error:
        return UnreadGraph(str(error)), classes


def _shares(graph: OnnxGraph) -> OnnxNode | None:
    """Find the node that computes the graph's second output, which has the probabilities."""
    if not graph.other_outputs:
        return None
    node = graph.producer(graph.other_outputs[0], "ZipMap")
    # Shares that add up to 1 come out of these as they went in.
    while (node.kind == "Normalizer" and node.settings.get("norm") == b"L1") or (
        node.kind == "Mul" and np.all(graph.constants.get(node.inputs[1]) == 1)
    ):
        node = graph.producer(node.inputs[0])
    return node


def _logistic(lead: Expression) -> Expression:
    return logistic(lead, ROUNDING_32, _LOGISTIC_ERROR)


def _link(graph: OnnxGraph, node: OnnxNode) -> Link | None:
    """Find how a classifier's node turns the second class's lead into the graph's probability."""
    shares, transform = _shares(graph), node.settings.get("post_transform", b"NONE")
    if shares is None or shares.settings is not node.settings or shares.is_first_output:
        return None
    if node.kind == "TreeEnsembleClassifier":
        if transform == b"NONE" and min(node.settings["class_weights"]) >= 0:
            return lambda lead: Sum([(1, lead)], 0.5, rounding=ROUNDING_32)
        return _logistic if transform == b"LOGISTIC" else None
    terms = np.append(node.settings["coefficients"], node.settings["intercepts"])
    if len(node.settings["intercepts"]) != 2:
        return None
    weights, intercepts = terms[:-2].reshape(2, -1), terms[-2:]
    if transform == b"LOGISTIC" and not (weights.sum(axis=0).any() or intercepts.sum()):
        return lambda lead: _logistic(Sum([(1, lead)], divisor=2))
    return _logistic if transform == b"SOFTMAX" else None


def categories_of(graph: OnnxGraph, runner: OnnxRunner) -> dict[int, Category]:
    """Find the columns that are text, or that reach an encoder or a tree's test of equality unchanged."""
    columns: dict[str, Any] = {}
    is_text: list[bool] = []
    for given in runner.inputs:
        width = math.prod(given.shape[1:])
        columns[given.name] = np.arange(len(is_text), len(is_text) + width)
        is_text += [given.type == "tensor(string)"] * width
    categories = {int(place): Category("plain") for place in np.flatnonzero(is_text)}
    for name, node in graph.producers.items():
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


def _require(node: OnnxNode, kind: str, **allowed: tuple[Any, ...]) -> None:
    """Require a node of this kind with allowed settings. A setting that it leaves out is taken for 0."""
    if node.kind != kind or any(node.settings.get(name, 0) not in allowed[name] for name in allowed):
        raise Unsupported(f"the ONNX graph has a {node.kind!r} node that the proofs cannot follow")


def _linear(graph: OnnxGraph, node: OnnxNode, classes: Any, width: int) -> ScaledLinear:
    before, scaling = graph.producer(node.inputs[0]), {}
    if before.kind == "Scaler":
        before, scaling = graph.producer(before.inputs[0]), before.settings
    _require(before, "input")
    offset, scale = np.full(width, scaling.get("offset", 0.0)), np.full(width, scaling.get("scale", 1.0))
    weights = np.reshape(node.settings["coefficients"], (-1, width))
    return ScaledLinear(classes, weights, np.array(node.settings["intercepts"]), offset, scale)


def _network(graph: OnnxGraph, node: OnnxNode, classes: Any, runner: OnnxRunner) -> StoredNetwork:
    if node.kind == "Concat" and len(node.inputs) == 2:  # The two probabilities, 1 - p and p.
        _require(rest := graph.producer(node.inputs[0]), "Sub")
        is_complement = np.all(graph.constants.get(rest.inputs[0]) == 1) and rest.inputs[1] == node.inputs[1]
        _require(node, "Concat", axis=(1, -1) if is_complement else ())
        _require(node := graph.producer(node.inputs[1]), "Sigmoid")
    is_single, is_squashed = node.kind == "Sigmoid", False
    if node.kind in ("Softmax", "LogSoftmax", "Sigmoid") and node.settings.get("axis", 1) in (1, -1):
        node = graph.producer(node.inputs[0], *(RESHAPES if is_single else ()))
        is_squashed = True
    n_outputs = runner.n_scores if runner.gives_scores else 1 if is_single else len(classes)
    # A softmax of one score is constant, and a bare score that is cut elsewhere than at 0 is no logit.
    is_logit = is_single or not (is_squashed or runner.cut)
    is_misread = is_single if n_outputs > 1 else not is_logit
    if is_misread or max(2, n_outputs) != len(classes):
        raise Unsupported("the ONNX network does not turn one row into one class")

    def module() -> Any:
        from ..networks.onnx_modules import OnnxModule

        return OnnxModule(graph, node.output, runner.inputs[0].shape[1:], runner.batch)

    return StoredNetwork(classes_=classes, module=module, logits=runner.reader_of(node.output))


def _ensemble(settings: dict[str, Any], classes: Any) -> Ensemble:
    """Read a TreeEnsembleClassifier.

    ONNX leaves the rule for two classes open. This is onnxruntime's, for the converters' usual form.
    """
    if any(name.endswith("_as_tensor") for name in settings):
        raise Unsupported("the ONNX trees are stored in float64")
    given = {name: np.array(value) for name, value in settings.items()}
    if max(given["nodes_treeids"].max(), given["nodes_nodeids"].max()) > 2 * len(given["nodes_nodeids"]):
        raise Unsupported("the ONNX trees and their nodes are not numbered from 0")
    rules = set(given["nodes_modes"].tolist()) - {b"LEAF"}
    if len(rules) != 1 or not rules <= set(_RULES):
        raise Unsupported("the ONNX trees test for equality, or by several rules")
    weights, base = given["class_weights"], given.get("base_values", np.zeros(0))
    is_binary, trees = len(classes) == 2, []
    if is_binary:
        are_shares = weights.min() >= 0
        is_linked = settings.get("post_transform", b"NONE") != b"NONE"
        if given["class_ids"].any() or len(base) > 1 or (are_shares and is_linked):
            raise Unsupported("the ONNX trees score two classes in a form that ONNX does not define")
        base = np.array([0.5 * are_shares, base.sum()])
    # Unless it has a start, a class that no reached leaf names is out of the race, and not at 0.
    elif len(base) != len(classes):
        pairs = np.column_stack([given["class_treeids"], given["class_nodeids"], given["class_ids"]])
        named = np.unique(np.unique(pairs, axis=0)[:, ::2], axis=0, return_counts=True)
        n_leaves = np.bincount(given["nodes_treeids"][given["nodes_modes"] == b"LEAF"])
        always = set(named[0][named[1] == n_leaves[named[0][:, 0]], 1].tolist())
        if len(base) or (len(always) < len(classes) and weights.min() <= 0):
            raise Unsupported("the ONNX trees leave some classes without a score")
        base = np.zeros(len(classes))
    for tree in np.unique(given["nodes_treeids"]):
        own, leaves = given["nodes_treeids"] == tree, given["class_treeids"] == tree
        ids = given["nodes_nodeids"][own]
        place = np.zeros(ids.max() + 1, np.int64)
        place[ids] = np.arange(len(ids))
        scores, is_leaf = (
            np.zeros((len(ids), 1 if is_binary else len(classes))),
            given["nodes_modes"][own] == b"LEAF",
        )
        cells = place[given["class_nodeids"][leaves]], given["class_ids"][leaves]
        if len(set(zip(*cells, strict=True))) < leaves.sum():
            raise Unsupported("a leaf of the ONNX trees scores one class twice")
        scores[cells] = weights[leaves]
        left, right = (
            place[np.where(is_leaf, ids, given[f"nodes_{side}nodeids"][own])] for side in ("true", "false")
        )
        trees.append(
            Nodes(
                feature=np.where(is_leaf, -1, given["nodes_featureids"][own]),
                threshold=given["nodes_values"][own],
                missing_left=given.get("nodes_missing_value_tracks_true", 0 * own)[own].astype(bool),
                left=left,
                right=right,
                scores=scores,
            )
        )
    return Ensemble(
        trees=trees,
        first_class=np.full(len(trees), int(is_binary)),
        base=base,
        classes=classes,
        edges_of=_RULES[rules.pop()],
        rounding=FLOAT32_ROUNDING,
    )
