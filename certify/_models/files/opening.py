"""Opening a model's file with its own library. The file's name alone decides the format."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from certify._core.extras import library
from certify._core.limits import PastLimit
from certify._core.wording import listed

from ..pipelines import ColumnTracer, UnknownStep, split_pipeline
from ..problem import Unsupported
from ..stored import Category, Refused, StoredModel, UnreadGraph, cause_of, quietly, stored_classifier
from ..traces import ColumnTrace
from .boosters import read_catboost, read_lightgbm, read_xgboost
from .limits import IN_PYTHON, model_bytes, require_small_archive
from .onnx_graphs import categories_of, estimator_of
from .onnx_running import OnnxGraph, OnnxRunner

_MAY_RUN_CODE = ".pkl .pickle .p .pk .sav .joblib .jbl .dill .pt .pth .pt2 .ckpt .h5 .keras"
_FORMATS = "XGBoost (.json, .ubj), LightGBM (.txt), CatBoost (.cbm), skops (.skops) or ONNX (.onnx)"
_SIGNATURE_BYTES = 4096
_SIGNATURES = {
    rb'\s*\{(?=.*"num_tree_per_iteration")(?=.*"max_feature_idx")': (
        "LightGBM's JSON dump, which LightGBM cannot load; write the model with "
        "booster_.save_model('model.txt')",
        (),
    ),
    rb'\s*\{\s*"(ctr_data|features_info|model_info|oblivious_trees)"': (
        "CatBoost's JSON export; write the model in CatBoost's own format, with save_model('model.cbm')",
        (),
    ),
    rb'\s*(\[\s*"?\s*\{\s*\\?"nodeid|booster\[0\])': (
        "XGBoost's dump, which XGBoost cannot load; write the model with save_model('model.json')",
        (),
    ),
    rb'\{(\s*"|L\x00{7}\x07)learner': (
        "an XGBoost model, so its name must end in .json or .ubj",
        (".json", ".ubj"),
    ),
    rb"tree\r?\nversion=": ("a LightGBM model, so its name must end in .txt", (".txt",)),
    rb"CBM1": ("a CatBoost model, so its name must end in .cbm", (".cbm",)),
    rb"version https://git-lfs": ("a Git LFS pointer; fetch the model with git lfs pull", ()),
}
"""For each way that a file can start, what it is, and the suffixes under which it is read."""


def read_model(path: Path, accept: Callable[[str], None] | None = None) -> StoredModel:
    """Read the file, or raise ValueError with the cause. `accept` may refuse its SHA-256 first."""
    if (suffix := path.suffix.lower()) not in _READERS:
        if unsafe := [suffix for suffix in path.suffixes if suffix.lower() in _MAY_RUN_CODE.split()]:
            raise ValueError(
                f"{path}: a {unsafe[-1]} file can run code as it loads, so it is never opened. Save the "
                f"model as {_FORMATS}; or {IN_PYTHON}"
            )
        raise ValueError(f"{path}: the name of a model's file must end as its format does: {_FORMATS}")
    name, read = _READERS[suffix]
    if not (content := model_bytes(path)):
        raise ValueError(f"{path} is empty")
    sha256 = hashlib.sha256(content).hexdigest()
    if accept is not None:
        accept(sha256)
    for signature, (what, suffixes) in _SIGNATURES.items():
        if suffix not in suffixes and re.match(signature, content[:_SIGNATURE_BYTES], re.DOTALL):
            raise ValueError(f"{path} is {what}")
    try:
        with quietly():
            return replace(read(content, path), sha256=sha256)
    except Refused as error:
        raise ValueError(f"{path}: {error}") from None
    except (ImportError, PastLimit):
        raise
    except Exception as error:  # Each library has errors of its own.
        raise ValueError(f"{path} cannot be read as {name} model: {cause_of(error)}") from None


def _skops(content: bytes, path: Path) -> StoredModel:
    require_small_archive(content, path)
    skops = library("skops.io", "models", path)
    if untrusted := skops.get_untrusted_types(data=content):
        raise Refused(
            f"it holds types that skops does not trust: {listed(untrusted, 4)}. Save the model as ONNX; "
            f"or {IN_PYTHON}"
        )
    model = skops.loads(content)
    if not (hasattr(model, "predict") and hasattr(model, "classes_")):
        raise Refused(f"it holds a {type(model).__name__} that is not a fitted classifier")
    stored, tracer = (
        stored_classifier(model, model.classes_.tolist(), model.n_features_in_, {}),
        ColumnTracer(),
    )
    with suppress(UnknownStep, Unsupported):  # The encoders before such a step have been noted.
        traces = [ColumnTrace(frozenset([place])) for place in range(stored.n_features_in_)]
        tracer.through(split_pipeline(model)[0], traces)
    stored.categories.update({place: Category("plain", known) for place, known in tracer.categories.items()})
    return stored


def _onnx(content: bytes, path: Path) -> StoredModel:
    graph = OnnxGraph(library("onnx", "models", path), content, path)
    runner = OnnxRunner(library("onnxruntime", "models", path), graph, path)
    estimator, classes = estimator_of(graph, runner)
    return StoredModel(
        answer=runner.predict,
        estimator=estimator,
        own_classes=classes,
        n_features_in_=runner.n_columns,
        feature_names=runner.names,
        categories=categories_of(graph, runner),
        assumptions=runner.assumptions,
        own_probabilities=runner.probabilities,
        has_hidden_rule=isinstance(estimator, UnreadGraph) and not runner.gives_scores,
    )


_READERS: dict[str, tuple[str, Callable[[bytes, Path], StoredModel]]] = {
    ".json": ("an XGBoost", read_xgboost),
    ".ubj": ("an XGBoost", read_xgboost),
    ".txt": ("a LightGBM", read_lightgbm),
    ".cbm": ("a CatBoost", read_catboost),
    ".skops": ("a skops", _skops),
    ".onnx": ("an ONNX", _onnx),
}
