"""scikit-learn's trees, forests and boostings, whose nodes are already arrays."""

import sys
from typing import Any

import numpy as np

from ..moves import Floats
from ..problem import Unsupported
from .ensemble import Ensemble, Nodes, base_scores, boosted_classes, float32_at_most, require_own_predict


def read_scikit_learn(estimator: Any) -> Ensemble | None:
    for module, name, read in [
        ("tree", "DecisionTreeClassifier", _read_forest),
        ("ensemble", "RandomForestClassifier", _read_forest),
        ("ensemble", "ExtraTreesClassifier", _read_forest),
        ("ensemble", "GradientBoostingClassifier", _read_boosting),
        ("ensemble", "HistGradientBoostingClassifier", _read_histogram_boosting),
    ]:
        if isinstance(estimator, known := getattr(sys.modules.get(f"sklearn.{module}"), name, ())):
            require_own_predict(estimator, known, "predict_proba")  # type: ignore[arg-type]
            return read(estimator)
    return None


def _nodes(tree: Any, factor: float = 1.0) -> Nodes:
    return Nodes(
        feature=tree.feature,
        threshold=tree.threshold,
        missing_left=tree.missing_go_to_left,
        left=tree.children_left,
        right=tree.children_right,
        scores=tree.value[:, 0] if factor == 1 else factor * tree.value[:, 0],
    )


def _read_forest(forest: Any) -> Ensemble:
    trees = [_nodes(member.tree_) for member in getattr(forest, "estimators_", [forest])]
    return Ensemble(
        trees=trees,
        first_class=np.zeros(len(trees), np.int64),
        base=np.zeros(len(forest.classes_)),
        classes=forest.classes_,
        edges_of=float32_at_most,
        is_vote=True,
    )


def _read_boosting(model: Any) -> Ensemble:
    if model.init not in (None, "zero"):
        raise Unsupported("the boosting starts from another model, given as init")
    trees = [_nodes(member.tree_, model.learning_rate) for member in model.estimators_.ravel()]
    return Ensemble(
        trees=trees,
        first_class=boosted_classes(len(trees), len(model.classes_)),
        base=base_scores(model._raw_predict_init(np.zeros((1, model.n_features_in_))), len(model.classes_)),
        classes=model.classes_,
        edges_of=float32_at_most,
    )


def _read_histogram_boosting(model: Any) -> Ensemble:
    has_categories = model.is_categorical_ is not None
    # The model codes its categories itself, and puts them first.
    columns = (
        np.argsort(~model.is_categorical_, kind="stable")
        if has_categories
        else np.arange(model.n_features_in_)
    )

    known = model._preprocessor.named_transformers_["encoder"].categories_ if has_categories else []

    def encode(inputs: Any) -> Floats:
        return np.asarray(model._preprocess_X(inputs, reset=False))[:, np.argsort(columns)]

    def nodes_of(tree: Any) -> Nodes:
        nodes, bits = tree.nodes, tree.raw_left_cat_bitsets.astype("<u4").view(np.uint8)
        return Nodes(
            feature=np.where(nodes["is_leaf"], -1, columns[nodes["feature_idx"]]),
            threshold=nodes["num_threshold"],
            missing_left=nodes["missing_go_to_left"],
            left=nodes["left"],
            right=nodes["right"],
            scores=nodes["value"][:, None],
            listed={
                int(node): np.flatnonzero(np.unpackbits(bits[nodes["bitset_idx"][node]], bitorder="little"))
                for node in np.flatnonzero(nodes["is_categorical"] > nodes["is_leaf"])
            },
        )

    trees = [nodes_of(tree) for iteration in model._predictors for tree in iteration]
    return Ensemble(
        trees=trees,
        first_class=boosted_classes(len(trees), len(model.classes_)),
        base=base_scores(model._baseline_prediction, len(model.classes_)),
        classes=model.classes_,
        encode=encode if has_categories else None,
        categories={int(column): values.tolist() for column, values in zip(columns, known, strict=False)},
    )
