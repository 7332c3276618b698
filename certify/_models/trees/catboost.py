"""CatBoost, from its own JSON export. treelite does not read it.

A test of categories compares a statistic that CatBoost looks up by hash. The model is asked for its outcome:
in a symmetric tree, each test is one bit of the leaf's number.
"""

import json
import math
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from certify._core.arrays import Floats

from ..problem import Unsupported
from ..supported import CATBOOST_LOSSES, is_known
from .ensemble import Ensemble, Nodes, base_scores, float32_at_most

_HASH_FACTOR, _EMPTY_KEY = 0x4906BA494954CB65, str(2**64 - 1)

Test = tuple[int, float, bool]
"""The feature, the threshold, and whether a missing cell goes left."""


def read_catboost(model: Any) -> Ensemble | None:
    if not is_known(model, "catboost", "CatBoostClassifier"):
        return None
    # A model that was summed from others has no options of its own.
    options = json.loads(dict(model.get_metadata()).get("params", "{}"))
    if (loss := options.get("loss_function", {}).get("type", "Logloss")) not in CATBOOST_LOSSES:
        raise Unsupported(f"the model's loss is {loss}")
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise Unsupported("the model has text or embedding features")
    if model.get_cat_feature_indices() and model.get_all_params().get("grow_policy") != "SymmetricTree":
        raise Unsupported("the model has categories, and trees that are not symmetric")
    document = _exported(model)
    tests = _Tests(document["features_info"], len(model.feature_names_))
    scale, bias = document["scale_and_bias"]
    trees = [
        _symmetric(
            [tests.of(split, (tree, bit)) for bit, split in enumerate(found["splits"] or [])], found, scale
        )
        for tree, found in enumerate(document.get("oblivious_trees", []))
    ] or [_nested(tree, tests, scale) for tree in document["trees"]]
    base, is_binary = base_scores(bias, len(model.classes_)), trees[0].scores.shape[1] == 1
    if is_binary:
        threshold = model.get_probability_threshold()
        base[0] = math.log(threshold / (1 - threshold))

    def encode(inputs: Any) -> Floats:
        numbers = np.full((len(inputs), tests.n_columns), np.nan)
        numbers[:, tests.number_columns] = _as_array(inputs)[:, tests.number_columns]
        tree, bit = np.array(list(tests.seen_at.values()), np.int64).reshape(-1, 2).T
        return np.hstack([numbers, model.calc_leaf_indexes(inputs)[:, tree] >> bit & 1])

    def raw_scores(inputs: Any) -> Any:
        return model.predict(inputs, prediction_type="RawFormulaVal") - (base[0] if is_binary else 0)

    return Ensemble(
        trees=trees,
        first_class=np.full(len(trees), int(is_binary)),
        base=base,
        classes=model.classes_,
        raw_scores=raw_scores,
        edges_of=float32_at_most,
        slack=1e-9,
        encode=encode if model.get_cat_feature_indices() else None,
        categories={feature: [] for feature in model.get_cat_feature_indices()},
        derived=tests.derived,
        has_all_categories=partial(_has_all_categories, model, document),
    )


def _exported(model: Any, pool: Any = None) -> Any:
    """Return the model's JSON. With a pool of rows, it also lists the hashes of their categories."""
    with TemporaryDirectory() as folder:
        model.save_model(path := str(Path(folder) / "model.json"), format="json", pool=pool)
        return json.loads(Path(path).read_bytes())


def _has_all_categories(model: Any, document: Any, feature: int, inputs: Any) -> bool:
    """Tell whether the inputs hold each value of this feature that the model knows. It keeps only hashes."""
    pool = sys.modules["catboost"].Pool(inputs, cat_features=model.get_cat_feature_indices())
    cells = set(
        map(str, inputs.iloc[:, feature] if hasattr(inputs, "iloc") else _as_array(inputs)[:, feature])
    )
    listed = _exported(model, pool)["features_info"]["cat_features_hash"]
    hashes = {(entry["hash"] + 2**31) % 2**32 - 2**31 for entry in listed if entry["value"] in cells}
    info = document["features_info"]
    own = next(each for each in info["categorical_features"] if each["flat_feature_index"] == feature)
    # A statistic's table is keyed by the hash, multiplied twice. One that mixes in others is only bounded.
    keys = {str(_HASH_FACTOR**2 * value % 2**64) for value in hashes} | {_EMPTY_KEY}
    tables = [
        document["ctr_data"][statistic["identifier"]]
        for statistic in info.get("ctrs", [])
        if [part.get("cat_feature_index") for part in statistic["elements"]] == [own["feature_index"]]
    ]
    return hashes.issuperset(own.get("values", [])) and all(
        keys.issuperset(table["hash_map"][:: table["hash_stride"]]) for table in tables
    )


def _as_array(inputs: Any) -> Any:
    return inputs.to_numpy() if hasattr(inputs, "to_numpy") else np.asarray(inputs)


class _Tests:
    """Gives each test of categories a feature of its own, after the columns."""

    def __init__(self, info: dict[str, Any], n_columns: int) -> None:
        self.n_columns = n_columns
        self._numbers, self._categories = (
            {feature["feature_index"]: feature for feature in info.get(kind, [])}
            for kind in ("float_features", "categorical_features")
        )
        self.number_columns = [feature["flat_feature_index"] for feature in self._numbers.values()]
        # Tests are numbered through the borders of numbers, the one-hot values, and the statistics' borders.
        self._statistics = [ctr["elements"] for ctr in info.get("ctrs", []) for _ in ctr["borders"]]
        self._first_statistic = sum(
            len(feature["borders"] or []) for feature in self._numbers.values()
        ) + sum(len(feature.get("values", [])) for feature in self._categories.values())
        self._feature_of: dict[int, int] = {}
        self.seen_at: dict[int, tuple[int, int]] = {}
        self.derived: dict[int, list[tuple[int, float]]] = {}

    def of(self, split: dict[str, Any], place: tuple[int, int] = (0, 0)) -> Test:
        if split["split_type"] == "FloatFeature":
            number = self._numbers[split["float_feature_index"]]
            return number["flat_feature_index"], split["border"], number["nan_value_treatment"] != "AsTrue"
        if split["split_type"] not in ("OneHotFeature", "OnlineCtr"):
            raise Unsupported(f"the model has tests of the kind {split['split_type']}")
        feature = self._feature_of.setdefault(split["split_index"], self.n_columns + len(self._feature_of))
        if feature not in self.derived:
            is_one_hot = split["split_type"] == "OneHotFeature"
            parts = [split] if is_one_hot else self._statistics[split["split_index"] - self._first_statistic]
            self.seen_at[feature], self.derived[feature] = place, [self._part(part) for part in parts]
        return feature, 0.5, True

    def _part(self, part: dict[str, Any]) -> tuple[int, float]:
        if "float_feature_index" not in part:
            return self._categories[part["cat_feature_index"]]["flat_feature_index"], math.nan
        edge = float32_at_most(np.array([part["border"]], np.float32).astype(np.float64))[0]
        return self._numbers[part["float_feature_index"]]["flat_feature_index"], edge


def _symmetric(tests: list[Test], tree: dict[str, Any], scale: float) -> Nodes:
    """Lay a symmetric tree out as a heap. Its last test is a leaf number's highest bit, and so the root."""
    n_leaves = 2 ** len(tests)
    by_node = np.repeat([*reversed(tests), (-1, 0, False)], 2 ** np.arange(len(tests) + 1), axis=0)
    scores = scale * np.reshape(tree["leaf_values"], (n_leaves, -1))
    left = 2 * np.arange(len(by_node)) + 1
    return _nodes(by_node, left, left + 1, np.vstack([np.zeros_like(scores[1:]), scores]))


def _nested(root: dict[str, Any], tests: _Tests, scale: float) -> Nodes:
    nodes, left = [root], []
    for node in nodes:
        left.append(len(nodes))
        if "split" in node:
            nodes += [node["left"], node["right"]]
    by_node = np.array([tests.of(node["split"]) if "split" in node else (-1, 0, False) for node in nodes])
    nothing = np.zeros(np.size(nodes[-1]["value"]))
    scores = scale * np.array([nothing + node.get("value", 0) for node in nodes])
    return _nodes(by_node, np.array(left), np.array(left) + 1, scores)


def _nodes(tests: Floats, left: Any, right: Any, scores: Floats) -> Nodes:
    feature, threshold, missing_left = tests.T
    return Nodes(
        feature=feature,
        threshold=threshold.astype(np.float32),
        missing_left=missing_left,
        left=left,
        right=right,
        scores=scores,
    )
