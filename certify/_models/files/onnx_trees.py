"""ONNX's TreeEnsembleClassifier."""

from typing import Any

import numpy as np

from ..problem import Unsupported
from ..trees.ensemble import FLOAT32_ROUNDING, Ensemble, Nodes, float32_at_most, float32_below

_RULES = {b"BRANCH_LEQ": float32_at_most, b"BRANCH_LT": float32_below}


def ensemble_of(settings: dict[str, Any], classes: Any) -> Ensemble:
    """ONNX leaves the rule for two classes open. This is onnxruntime's, for the converters' usual form."""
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
