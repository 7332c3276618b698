"""scikit-learn's trees, forests and boostings, whose nodes are already arrays."""

from dataclasses import replace
from typing import Any

import numpy as np

from certify._core.arrays import Floats

from ..problem import Unsupported
from ..supported import is_known, is_scikit_learn, require_own_methods
from .ensemble import Ensemble, Nodes, base_scores, boosted_classes, float32_at_most, is_instance

_CLASSIFYING_TREES = ("DecisionTreeClassifier", "ExtraTreeClassifier")


def read_scikit_learn(estimator: Any) -> Ensemble | None:
    if is_scikit_learn(estimator, "tree", *_CLASSIFYING_TREES):
        return _read_forest(estimator, [estimator])
    if is_scikit_learn(estimator, "ensemble", "RandomForestClassifier", "ExtraTreesClassifier"):
        return _read_forest(estimator, estimator.estimators_)
    if is_scikit_learn(estimator, "ensemble", "GradientBoostingClassifier"):
        return _read_boosting(estimator)
    if is_scikit_learn(estimator, "ensemble", "HistGradientBoostingClassifier"):
        return _read_histogram_boosting(estimator)
    if is_scikit_learn(estimator, "ensemble", "BaggingClassifier"):
        return _read_bagging(estimator)
    if is_scikit_learn(estimator, "ensemble", "AdaBoostClassifier"):
        return _read_adaboost(estimator)
    return None


def holds_only_trees(model: Any) -> bool:
    """Tell whether the members of a bagging or an AdaBoost are bare trees that know every class."""
    return all(
        is_instance(member, "sklearn.tree", "DecisionTreeClassifier")
        and len(member.classes_) == len(model.classes_)
        for member in model.estimators_
    )


def _nodes(tree: Any, factor: float = 1.0) -> Nodes:
    return Nodes(
        feature=tree.feature,
        threshold=tree.threshold,
        missing_left=tree.missing_go_to_left,
        left=tree.children_left,
        right=tree.children_right,
        scores=tree.value[:, 0] if factor == 1 else factor * tree.value[:, 0],
    )


def _members_nodes(members: list[Any]) -> list[Nodes]:
    for member in {type(member): member for member in members}.values():
        if not is_known(member, "sklearn.tree", *_CLASSIFYING_TREES):
            raise Unsupported(f"the forest holds a {type(member).__name__}")
    require_own_methods(*members)
    return [_nodes(member.tree_) for member in members]


def _read_forest(forest: Any, members: list[Any]) -> Ensemble:
    trees = _members_nodes(members)
    return Ensemble(
        trees=trees,
        first_class=np.zeros(len(trees), np.int64),
        base=np.zeros(len(forest.classes_)),
        classes=forest.classes_,
        raw_scores=lambda inputs: forest.predict_proba(inputs) * len(trees),
        edges_of=float32_at_most,
        is_vote=True,
    )


def _read_bagging(model: Any) -> Ensemble:
    forest = _read_forest(model, model.estimators_)
    trees = [
        replace(tree, feature=np.where(tree.feature < 0, -1, columns[tree.feature.clip(0)]))
        for tree, columns in zip(forest.trees, model.estimators_features_, strict=True)
    ]
    return replace(forest, trees=trees)


def _read_adaboost(model: Any) -> Ensemble:
    """Give each leaf its tree's weight for the class that it predicts, and as much against the others."""
    n_classes, weights = len(model.classes_), model.estimator_weights_ / model.estimator_weights_.sum()
    votes = np.where(np.eye(n_classes), 1, -1 / (n_classes - 1))
    trees = [
        replace(tree, scores=weight * votes[tree.scores.argmax(axis=1)])
        for tree, weight in zip(_members_nodes(model.estimators_), weights, strict=False)
    ]
    return Ensemble(
        trees=trees,
        first_class=np.zeros(len(trees), np.int64),
        base=np.zeros(n_classes),
        classes=model.classes_,
        raw_scores=model.decision_function,
        edges_of=float32_at_most,
    )


def _read_boosting(model: Any) -> Ensemble:
    if model.init_ != "zero" and not is_known(model.init_, "sklearn.dummy", "DummyClassifier"):
        raise Unsupported("the boosting starts from another model, given as init")
    trees = [_nodes(member.tree_, model.learning_rate) for member in model.estimators_.ravel()]
    return Ensemble(
        trees=trees,
        first_class=boosted_classes(len(trees), len(model.classes_)),
        base=base_scores(model._raw_predict_init(np.zeros((1, model.n_features_in_))), len(model.classes_)),
        classes=model.classes_,
        raw_scores=model.decision_function,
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

    predictors = [tree for iteration in model._predictors for tree in iteration]
    require_own_methods(*predictors)
    trees = [nodes_of(tree) for tree in predictors]
    return Ensemble(
        trees=trees,
        first_class=boosted_classes(len(trees), len(model.classes_)),
        base=base_scores(model._baseline_prediction, len(model.classes_)),
        classes=model.classes_,
        raw_scores=model.decision_function,
        encode=encode if has_categories else None,
        categories={int(column): values.tolist() for column, values in zip(columns, known, strict=False)},
    )
