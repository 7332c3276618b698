"""The trees as a model in XGBoost's JSON format, of version 3.2.

A column of categories lists them by rank, and XGBoost recodes its input to that list. Its tests of sets are
not open to leaves that hold several scores, so with more than two classes the test stays one of the rank.
"""

import json
import math
from itertools import accumulate, chain
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.labels import spelling
from certify._core.wording import listed

from .fitted import FittedTrees

_INT64 = 15
"""XGBoost's number for that type of category."""
_NO_PARENT = 2**31 - 1


def xgboost_json(
    trees: FittedTrees,
    places: NDArray[np.int64],
    n_inputs: int,
    names: tuple[str, ...] | None,
    categories: dict[int, list[Any]],
    classes: list[Any],
) -> str:
    """Write the file. `places` has the input that each feature of the trees is."""
    n_trees, is_binary = len(trees.roots), len(classes) == 2
    if foreign := [at for at, values in categories.items() if not "".join(map(str, values)).isascii()]:
        columns = listed([names[at] if names else at for at in foreign])
        raise ValueError(
            f"XGBoost would confuse the categories of {columns}, since it misreads text that is not ASCII; "
            "rename them and train again"
        )
    # XGBoost refuses these signs in the names of its input.
    has_names = names is not None and not set("".join(names)) & set("[]<")
    objective = (
        {"name": "binary:logistic", "reg_loss_param": {"scale_pos_weight": "1"}}
        if is_binary
        else {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": str(len(classes))}}
    )
    model = {
        "cats": _category_lists([categories.get(at, []) for at in range(n_inputs if categories else 0)]),
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(n_trees)},
        "iteration_indptr": list(range(n_trees + 1)),
        "tree_info": [0] * n_trees,
        "trees": [
            _tree(trees, part, at, places, n_inputs, categories) for at, part in enumerate(trees.parts())
        ],
    }
    learner = {
        "attributes": {"certify_classes": json.dumps(list(map(spelling, classes)))},
        "feature_names": names if has_names else [],
        "feature_types": [
            "c" if at in categories else "float" for at in range(n_inputs if categories else 0)
        ],
        "gradient_booster": {"model": model, "name": "gbtree"},
        "learner_model_param": {
            "base_score": json.dumps([0.5] if is_binary else [0.0] * len(classes)),
            "boost_from_average": "0",
            "num_class": "0" if is_binary else str(len(classes)),
            "num_feature": str(n_inputs),
            "num_target": "1",
        },
        "objective": objective,
    }
    return json.dumps({"learner": learner, "version": [3, 2, 0]}, separators=(",", ":"), allow_nan=False)


def _tree(
    trees: FittedTrees, part: slice, number: int, places: Any, n_inputs: int, categories: dict[int, list[Any]]
) -> dict[str, Any]:
    tests, scores = trees.tests[part], trees.scores[part]
    is_leaf, left, width = tests["feature"] < 0, tests["left"], scores.shape[1]
    inner, covers = np.flatnonzero(~is_leaf), trees.weights[part].clip(np.finfo(np.float32).tiny)
    parents = np.full(len(tests), _NO_PARENT if width == 1 else -1)
    parents[left[inner]] = parents[left[inner] + 1] = inner
    for node in inner[::-1]:  # SHAP values need covers that add up, and a box may reach both children.
        covers[node] = covers[left[node]] + covers[left[node] + 1]
    # A leaf keeps its one score as its threshold, or the place of its scores as its right child.
    tree = {
        "base_weights": _numbers(scores),
        **{f"categories{ending}": [] for ending in ("", "_nodes", "_segments", "_sizes")},
        "default_left": tests["missing_left"].astype(int).tolist(),
        "id": number,
        "left_children": left.tolist(),
        "loss_changes": _numbers(trees.gains[part]),
        "parents": parents.tolist(),
        "right_children": np.where(is_leaf, -1 if width == 1 else is_leaf.cumsum() - 1, left + 1).tolist(),
        "split_conditions": _numbers(np.where(is_leaf & (width == 1), scores[:, 0], tests["threshold"])),
        "split_indices": np.where(is_leaf, 0, places[tests["feature"]]).tolist(),
        "split_type": [0] * len(tests),
        "sum_hessian": _numbers(covers),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(n_inputs),
            "num_nodes": str(len(tests)),
            "size_leaf_vector": str(width),
        },
    }
    return tree | (_sets(tests, categories) if width == 1 else {"leaf_weights": _numbers(scores[is_leaf])})


def _sets(tests: NDArray[Any], categories: dict[int, list[Any]]) -> dict[str, Any]:
    """Write each test of a rank as the set that goes right."""
    is_set = np.isin(tests["feature"], list(categories))
    sets = [
        range(max(0, math.ceil(test["threshold"])), len(categories[test["feature"]]))
        for test in tests[is_set]
    ]
    return {
        "categories": list(chain(*sets)),
        "categories_nodes": np.flatnonzero(is_set).tolist(),
        "categories_segments": [0, *accumulate(map(len, sets))][:-1],
        "categories_sizes": list(map(len, sets)),
        "split_type": is_set.astype(int).tolist(),
    }


def _numbers(values: NDArray[np.float32]) -> list[float]:
    """Shorten each to the fewest digits that name its float32."""
    distinct, places = np.unique(values.ravel(), return_inverse=True)
    return np.array([float(str(value)) for value in distinct])[places].tolist()  # type: ignore[no-any-return]


def _category_lists(columns: list[list[Any]]) -> dict[str, Any]:
    lists, order = [], []
    for values in columns:
        if values and all(map(_is_int64, values)):
            keys: list[Any] = [int(value) for value in values]
            lists.append({"type": _INT64, "values": keys})
        else:
            keys = [str(value).encode() for value in values]
            offsets = [0, *accumulate(map(len, keys))] if keys else []
            lists.append({"offsets": offsets, "values": np.frombuffer(b"".join(keys), np.int8).tolist()})
        order += sorted(range(len(keys)), key=keys.__getitem__)
    segments = [0, *accumulate(map(len, columns))] if columns else []
    return {"enc": lists, "feature_segments": segments, "sorted_idx": order}


def _is_int64(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and abs(int(value)) < 2**63
