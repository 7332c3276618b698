"""XGBoost's and LightGBM's trees, read through treelite."""

import inspect
import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Floats
from certify._data import trained_names

from ..problem import Unsupported
from ..supported import LIGHTGBM, XGBOOST, is_known, require_known_options
from .ensemble import FLOAT32_ROUNDING, Ensemble, Nodes, base_scores, float32_below, is_instance

_LIGHTGBM_ZERO = float(np.float32(1e-35))
"""LightGBM takes a value of at most this size for 0."""
_LIGHTGBM_DECISIONS = {"0", "1", "2", "3", "8", "9", "10", "11"}
"""A node's decision_type adds 1 for categories, 2 if blanks go left, and 8 if NaN is blank, or 4 if 0 is."""
_CATEGORY_TEST = 2
_XGBOOST_PROBABILITIES = ("binary:logistic", "reg:logistic", "multi:softprob")


@dataclass(frozen=True)
class BoosterClassifier:
    """A bare booster, which gives probabilities, as a classifier with labels from 0."""

    booster: Any

    @property
    def feature_names(self) -> list[str] | None:
        return trained_names(self.booster)

    @cached_property
    def classes(self) -> NDArray[np.int64]:
        if not self._is_xgboost:
            return np.arange(max(2, self.booster.num_model_per_iteration()))
        learner = json.loads(self.booster.save_config())["learner"]
        return np.arange(max(2, int(learner["learner_model_param"]["num_class"])))

    @property
    def probabilities(self) -> Callable[[Any], Any] | None:
        is_other = self._is_xgboost and _xgboost_objective(self.booster) not in _XGBOOST_PROBABILITIES
        return None if is_other else self._output

    def predict(self, X: Any) -> NDArray[np.int64]:
        if (output := self._output(X)).ndim == 2:
            return np.asarray(output.argmax(axis=1))
        if self._is_xgboost and _xgboost_objective(self.booster) == "multi:softmax":
            return np.asarray(output, np.int64)
        return np.asarray(output > 0.5, np.int64)

    @property
    def _is_xgboost(self) -> bool:
        return is_instance(self.booster, "xgboost", "Booster")

    def _output(self, X: Any) -> Any:
        return self.booster.inplace_predict(X) if self._is_xgboost else self.booster.predict(X)


def with_labels(model: Any) -> Any:
    """Wrap a bare booster as a classifier, and return any other model as it is."""
    is_bare = is_instance(model, "xgboost", "Booster") or is_instance(model, "lightgbm", "Booster")
    return BoosterClassifier(model) if is_bare else model


def is_lightgbm(estimator: Any) -> bool:
    model = estimator.booster if isinstance(estimator, BoosterClassifier) else estimator
    return is_instance(model, "lightgbm", "Booster") or is_instance(model, "lightgbm", "LGBMModel")


def read_booster(estimator: Any) -> Ensemble | None:
    if isinstance(estimator, BoosterClassifier):
        read = _read_xgboost if is_instance(estimator.booster, "xgboost", "Booster") else _read_lightgbm
        return read(estimator.booster)
    if is_known(estimator, "xgboost", "XGBClassifier", "XGBRFClassifier"):
        if not np.isnan(estimator.missing):
            raise Unsupported(f"the model takes {estimator.missing} for a missing cell")
        # Further keywords go to training alone, so whatever they do is in the booster.
        harmless = " ".join([XGBOOST[0], *(getattr(estimator, "kwargs", None) or ())])
        require_known_options(estimator, harmless, **XGBOOST[1])
        booster = estimator.get_booster()
        # A slice of the booster would forget the names of its categories.
        whole, n_rounds = _read_xgboost(booster), booster.num_boosted_rounds()
        n_used = len(whole.trees) * (getattr(booster, "best_iteration", n_rounds - 1) + 1) // max(n_rounds, 1)
        return replace(
            whole,
            trees=whole.trees[:n_used],
            first_class=whole.first_class[:n_used],
            raw_scores=partial(estimator.predict, output_margin=True),
        )
    if is_known(estimator, "lightgbm", "LGBMClassifier"):
        require_known_options(estimator, _harmless_to_lightgbm(estimator), pred_early_stop=(None, False))
        raw_scores = partial(estimator.predict, raw_score=True)
        return replace(_read_lightgbm(estimator.booster_), classes=estimator.classes_, raw_scores=raw_scores)
    return None


def _harmless_to_lightgbm(estimator: Any) -> str:
    """List the harmless options under all their names, and the keywords that LightGBM itself ignores."""
    aliases = sys.modules["lightgbm"].basic._ConfigAliases
    harmless = aliases.get_by_alias(*LIGHTGBM.split())
    read = {*chain(*aliases.aliases.values()), *inspect.signature(estimator.booster_.predict).parameters}
    return " ".join(harmless | (estimator.get_params().keys() - read))


def _xgboost_objective(booster: Any) -> str:
    return str(json.loads(booster.save_config())["learner"]["objective"]["name"])


def _read_xgboost(booster: Any) -> Ensemble:
    is_known(booster, "xgboost", "Booster")
    objective = _xgboost_objective(booster)
    if objective not in (*_XGBOOST_PROBABILITIES, "multi:softmax"):
        raise Unsupported(f"the model's objective is {objective}")
    categories = None
    if "c" in (booster.feature_types or ()):
        # treelite refuses a model that keeps the names of its categories.
        document = json.loads(booster.save_raw("json"))
        trees = document["learner"]["gradient_booster"]
        coding = trees.get("gbtree", trees)["model"].pop("cats", {}).get("enc", [])
        categories = [_xgboost_names(column) for column in coding if column["values"]]
        ensemble = _through_treelite("from_xgboost_json", json.dumps(document))
    else:
        ensemble = _through_treelite("from_xgboost", booster)

    def encode(inputs: Any) -> Floats:
        values = _coded(inputs, categories).astype(np.float32).astype(np.float64)
        is_category = np.array(booster.feature_types) == "c"
        return np.where(is_category & (values < 0), -1.0, values)

    # The start of a binary model is stored as a probability, and its logit is taken in float32.
    logit_error = 4 * (2 + np.exp(ensemble.base[1])) if len(ensemble.base) == 2 else 0
    return replace(
        ensemble,
        raw_scores=partial(booster.inplace_predict, predict_type="margin"),
        edges_of=float32_below,
        rounding=FLOAT32_ROUNDING,
        skips_absent=True,
        slack=(32 + logit_error) * FLOAT32_ROUNDING,
        encode=None if categories is None else encode,
        frame_categories=categories or [],
    )


def _xgboost_names(column: dict[str, Any]) -> list[Any]:
    if "offsets" not in column:
        return list(column["values"])
    text = bytes(value % 256 for value in column["values"])
    if not text.isascii():
        raise Unsupported("XGBoost cuts the names of categories in the wrong places unless they are ASCII")
    return [text[start:end].decode() for start, end in pairwise(column["offsets"])]


def _read_lightgbm(booster: Any) -> Ensemble:
    """Read the rules from the trees themselves, since `params` are at most those of the last training."""
    is_known(booster, "lightgbm", "Booster")
    text = booster.model_to_string().partition("\nend of trees\n")[0]
    if "\nis_linear=1\n" in text:
        raise Unsupported("the model has trees that were made with linear_tree")
    if not set(" ".join(re.findall(r"\ndecision_type=(.*)", text)).split()) <= _LIGHTGBM_DECISIONS:
        raise Unsupported("the model has trees that were made with zero_as_missing")
    sigmoid = re.search(r"\nobjective=.*sigmoid:(\S+)", text)

    def edges_of(thresholds: Floats) -> Floats:
        around_zero = np.where(thresholds < 0, np.nextafter(-_LIGHTGBM_ZERO, -1), _LIGHTGBM_ZERO)
        return np.where(np.abs(thresholds) <= _LIGHTGBM_ZERO, around_zero, thresholds)

    ensemble, categories = _through_treelite("from_lightgbm", booster), booster.pandas_categorical or []
    return replace(
        ensemble,
        raw_scores=partial(booster.predict, raw_score=True),
        edges_of=edges_of,
        slack=1e-14 / min(1.0, float(sigmoid[1]) if sigmoid else 1.0),
        encode=(lambda inputs: _coded(inputs, categories)) if categories else None,
        frame_categories=categories,
    )


def _coded(inputs: Any, categories: list[list[Any]] | None) -> Floats:
    """Number a frame's categories as they were in training, if the model remembers that."""
    inputs = inputs.to_pandas() if hasattr(inputs, "to_pandas") else inputs
    if not hasattr(inputs, "iloc"):
        return np.asarray(inputs, np.float64)
    columns, remembered = [], iter(categories or ())
    for _, column in inputs.items():
        if hasattr(column, "cat"):
            codes = column.cat.set_categories(next(remembered, column.cat.categories)).cat.codes
            column = codes.where(codes >= 0)
        columns.append(column.to_numpy(np.float64, na_value=np.nan))
    return np.column_stack(columns)


def _through_treelite(reader: str, source: Any) -> Ensemble:
    try:
        import treelite
    except ImportError:
        raise Unsupported("reading this model needs treelite, which the extra 'trees' installs") from None
    try:
        model = getattr(treelite.frontend, reader)(source)
    except treelite.TreeliteError as error:
        raise Unsupported(f"treelite cannot read the model ({str(error).splitlines()[0]})") from None
    header = model.get_header_accessor().get_field
    n_outputs, link = header("num_class"), header("postprocessor")
    if len(n_outputs) > 1 or link not in (("sigmoid",) if n_outputs[0] == 1 else ("softmax", "max_index")):
        raise Unsupported(f"the model's output, by {link}, is not one probability for each class")
    n_classes = max(2, int(n_outputs[0]))
    return Ensemble(
        trees=[_nodes(model.get_tree_accessor(tree_id).get_field) for tree_id in range(model.num_tree)],
        first_class=np.maximum(header("class_id"), 0).astype(np.int64) + (n_outputs[0] == 1),
        base=base_scores(header("base_scores"), n_classes),
        classes=np.arange(n_classes),
    )


def _nodes(view: Any) -> Nodes:
    def field(name: str) -> NDArray[Any]:
        return np.array(view(name))  # The view ends with treelite's model.

    left, right, missing_left = field("cleft"), field("cright"), field("default_left").astype(bool)
    listed, scores = {}, field("leaf_value")[:, None]
    if len(vectors := field("leaf_vector")):
        starts = field("leaf_vector_begin")[left < 0].astype(np.int64)
        scores = np.zeros((len(left), len(vectors) // len(starts)))
        scores[left < 0] = vectors[starts[:, None] + np.arange(scores.shape[1])]
    if (is_category := field("node_type") == _CATEGORY_TEST).any():
        categories, starts, ends = (field(f"category_list{part}") for part in ("", "_begin", "_end"))
        listed = {int(node): categories[starts[node] : ends[node]] for node in np.flatnonzero(is_category)}
        flip = is_category & field("category_list_right_child").astype(bool)
        left, right, missing_left = (
            np.where(flip, right, left),
            np.where(flip, left, right),
            missing_left ^ flip,
        )
    return Nodes(
        feature=np.where(left < 0, -1, field("split_index")),
        threshold=field("threshold"),
        missing_left=missing_left,
        left=left,
        right=right,
        scores=scores,
        listed=listed,
    )


def with_zeros_missing(ensemble: Ensemble) -> Ensemble:
    """Rewrite the trees for a sparse input, as one-hot pipelines give it.

    To XGBoost, a zero that a sparse matrix leaves out is a missing cell.
    """
    if any(tree.listed for tree in ensemble.trees):
        raise Unsupported("the model has categories, and takes zeros for missing cells")
    trees = [
        _with_zero_tests(replace(tree, threshold=ensemble.edges_of(tree.threshold.astype(np.float64))))
        for tree in ensemble.trees
    ]
    return replace(ensemble, trees=trees, edges_of=np.asarray, encode=_with_stored_zeros)


def _with_stored_zeros(inputs: Any) -> Floats:
    """Make the input dense, and keep apart the zeros that are stored, as by an imputer.

    Those are present. Each becomes the least float, which passes the added tests for zero, and is 0 to every
    test of XGBoost's own.
    """
    matrix = inputs.tocsr().astype(np.float64)
    matrix.data[matrix.data == 0] = np.nextafter(0, 1)
    return np.asarray(matrix.toarray())


def _with_zero_tests(tree: Nodes) -> Nodes:
    """Replace each test that would send zeros the wrong way by three: below zero, at zero, and itself."""
    below = np.nextafter(0, -1)
    is_wrong = np.where(tree.missing_left, tree.threshold < 0, tree.threshold >= 0)
    tests = np.flatnonzero((tree.feature >= 0) & is_wrong)
    at_zero = len(tree.feature) + np.arange(len(tests))
    longer = tree.with_copies(np.tile(tests, 2))
    threshold, left, right = longer.threshold, longer.left, longer.right
    threshold[tests], left[tests], right[tests] = below, at_zero + len(tests), at_zero
    threshold[at_zero], right[at_zero] = 0, at_zero + len(tests)
    left[at_zero] = np.where(tree.missing_left, tree.left, tree.right)[tests]
    return longer
