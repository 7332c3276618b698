"""Each format, read by its own library. The file's name alone decides which."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from certify._core.extras import library
from certify._core.wording import listed
from certify._inputs import trained_names

from ..stored import StoredModel
from ..trees import with_labels
from .onnx_graphs import estimator_of
from .onnx_running import Graph, Runner

_MAY_RUN_CODE = ".pkl .pickle .p .pk .sav .joblib .jbl .dill .pt .pth .pt2 .ckpt .h5 .keras"
_IN_PYTHON = "load it in Python, if you trust it, and call certify.audit(..., model=model)"
_FORMATS = "XGBoost (.json, .ubj), LightGBM (.txt), CatBoost (.cbm), skops (.skops) or ONNX (.onnx)"


class _Refused(ValueError):
    """The file was understood, and will not do."""


def read_model(path: Path) -> StoredModel:
    if path.suffix.lower() not in _READERS:
        if unsafe := [suffix for suffix in path.suffixes if suffix.lower() in _MAY_RUN_CODE.split()]:
            raise ValueError(
                f"{path}: a {unsafe[-1]} file can run code as it loads, so it is never opened. Save the "
                f"model as {_FORMATS}; or {_IN_PYTHON}"
            )
        raise ValueError(f"{path}: the name of a model's file must end as its format does: {_FORMATS}")
    name, read = _READERS[path.suffix.lower()]
    if not (content := path.read_bytes()):
        raise ValueError(f"{path} is empty")
    try:
        return read(content, path)
    except _Refused as error:
        raise ValueError(f"{path}: {error}") from None
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Each library has errors of its own.
        reason = "".join(str(error).splitlines()[:1])[:200]
        raise ValueError(f"{path} cannot be read as {name} model: {reason!r}") from None


def _xgboost(content: bytes, path: Path) -> StoredModel:
    if not content.lstrip().startswith(b"{"):
        raise _Refused("it is not XGBoost's JSON or UBJSON; write it with the model's save_model")
    booster = library("xgboost", "models", path).Booster(model_file=bytearray(content))
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective = learner["objective"]["name"]
    if objective not in (
        "binary:logistic",
        "binary:hinge",
        "reg:logistic",
        "multi:softprob",
        "multi:softmax",
    ):
        raise _Refused(f"its objective is {objective}, which gives neither classes nor their probabilities")
    trees = learner["gradient_booster"]
    coding = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", [])
    n_classes = max(2, int(learner["learner_model_param"]["num_class"]))
    model = with_labels(booster)
    if booster.attr("scikit_learn"):  # Such a model predicts with the trees up to its best round.
        model = library("xgboost", "models", path).XGBClassifier(enable_categorical=True)
        model.load_model(bytearray(content))
    # Without the names of its categories it would number them anew for each table.
    has_names = any(column["values"] for column in coding)
    return _stored(model, range(n_classes), booster.num_features(), takes_categories=has_names)


def _lightgbm(content: bytes, path: Path) -> StoredModel:
    # LightGBM finds each tree by its offset, and stops the whole process where one is not in its place.
    text = content.decode("utf-8-sig").replace("\r\n", "\n")
    if not text.startswith("tree\n") or "\nend of trees\n" not in text:
        raise _Refused("it is not the whole of a file from LightGBM's save_model")
    lines = text.split("\n")
    booster = library("lightgbm", "models", path).Booster(
        model_str="\n".join(line for line in lines if not line.startswith("tree_sizes="))
    )
    objective = next((line.split("=")[1] for line in lines if line.startswith("objective=")), "custom")
    if objective.split()[0] not in ("binary", "multiclass", "multiclassova", "cross_entropy"):
        raise _Refused(f"its objective is {objective!r}, which gives no probabilities of classes")
    classes = range(max(2, booster.num_model_per_iteration()))
    has_names = bool(booster.pandas_categorical)
    return _stored(with_labels(booster), classes, booster.num_feature(), takes_categories=has_names)


def _catboost(content: bytes, path: Path) -> StoredModel:
    model = library("catboost", "models", path).CatBoostClassifier()
    model.load_model(str(path))
    return _stored(model, model.classes_.tolist(), len(model.feature_names_))


def _skops(content: bytes, path: Path) -> StoredModel:
    skops = library("skops.io", "models", path)
    if untrusted := skops.get_untrusted_types(data=content):
        raise _Refused(
            f"it holds types that skops does not trust: {listed(untrusted, 4)}. Save the model as ONNX; "
            f"or {_IN_PYTHON}"
        )
    model = skops.loads(content)
    if not (hasattr(model, "predict") and hasattr(model, "classes_")):
        raise _Refused(f"it holds a {type(model).__name__} that is not a fitted classifier")
    return _stored(model, model.classes_.tolist(), model.n_features_in_)


def _onnx(content: bytes, path: Path) -> StoredModel:
    graph = Graph(library("onnx", "models", path), content)
    if graph.has_outside_data:
        raise _Refused("it keeps weights in other files; save it with save_as_external_data=False")
    runner = Runner(library("onnxruntime", "models", path), content, graph)
    estimator, classes = estimator_of(graph, runner)
    return StoredModel(
        answer=runner.predict,
        estimator=estimator,
        own_classes=classes,
        n_features_in_=runner.n_columns,
        feature_names=runner.names,
    )


def _stored(model: Any, classes: Any, n_columns: int, *, takes_categories: bool = False) -> StoredModel:
    if len(classes) < 2:
        raise _Refused("it is not a classifier of two or more classes")
    return StoredModel(
        answer=lambda X: model.predict(X.reshape(len(X), -1) if getattr(X, "ndim", 2) > 2 else X),
        estimator=model,
        own_classes=list(classes),
        n_features_in_=n_columns,
        feature_names=trained_names(model),
        takes_categories=takes_categories,
    )


_READERS: dict[str, tuple[str, Callable[[bytes, Path], StoredModel]]] = {
    ".json": ("an XGBoost", _xgboost),
    ".ubj": ("an XGBoost", _xgboost),
    ".txt": ("a LightGBM", _lightgbm),
    ".cbm": ("a CatBoost", _catboost),
    ".skops": ("a skops", _skops),
    ".onnx": ("an ONNX", _onnx),
}
