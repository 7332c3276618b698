"""The files of XGBoost, LightGBM and CatBoost, and the columns that each takes as categories."""

import json
import re
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from certify._core.extras import library
from certify._core.limits import require_json_depth
from certify._core.wording import listed

from ..stored import Category, Refused, StoredModel, as_number, stored_classifier
from ..trees import with_labels
from .limits import require_possible_counts, require_ubjson_depth

_XGBOOST_OBJECTIVES = ("binary:logistic", "binary:hinge", "reg:logistic", "multi:softprob", "multi:softmax")
_XGBOOST_INTEGERS = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 9))
_PROBED_ROWS = 500


def read_xgboost(content: bytes, path: Path) -> StoredModel:
    content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not content.startswith(b"{"):
        raise Refused("it is not XGBoost's JSON or UBJSON; write it with the model's save_model")
    (require_ubjson_depth if content[1:2].isalpha() else require_json_depth)(content, path)
    require_possible_counts(content, path)
    if b"gradient_booster" not in content or b"learner_train_param" in content:
        raise Refused("it holds no XGBoost model; write one with the model's save_model")
    xgboost = library("xgboost", "models", path)
    booster = xgboost.Booster(model_file=bytearray(content))
    learner = json.loads(booster.save_raw("json"))["learner"]
    if (objective := learner["objective"]["name"]) not in _XGBOOST_OBJECTIVES:
        raise Refused(f"its objective is {objective}, which gives neither classes nor their probabilities")
    model = with_labels(booster)
    if booster.attr("scikit_learn"):  # Such a model predicts with the trees up to its best round.
        model = xgboost.XGBClassifier(enable_categorical=True)
        model.load_model(bytearray(content))
    trees = learner["gradient_booster"]
    coding = dict(enumerate(trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", [])))
    places = [place for place, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    categories = {place: _xgboost_category(coding.get(place, {})) for place in places}
    n_classes = max(2, int(learner["learner_model_param"]["num_class"]))
    return replace(
        stored_classifier(model, range(n_classes), booster.num_features(), categories),
        complete_categories=partial(_xgboost_categories, categories, b"feature_segments" in content),
        class_names=_class_names(booster.attr("certify_classes") or "[]", n_classes, path),
    )


def _class_names(text: str, n_classes: int, path: Path) -> tuple[str, ...]:
    """Read the labels that `RobustTreeClassifier.save` notes. XGBoost itself knows only their numbers."""
    require_json_depth(text.encode(), path)
    names = json.loads(text)
    if not isinstance(names, list) or (names and not len(set(map(str, names))) == len(names) == n_classes):
        raise Refused("its attribute certify_classes is not a list of one label for each class")
    return tuple(map(str, names))


def _xgboost_category(column: dict[str, Any]) -> Category:
    if not column.get("values"):
        return Category("code", has_numbers=True)
    if "offsets" not in column:
        return Category("pandas", np.array(column["values"]).astype(_XGBOOST_INTEGERS[column["type"]]))
    text = bytes(value % 256 for value in column["values"])
    # XGBoost counts characters and keeps that many bytes, so the file lacks the end of any other names.
    names = [text[start:end].decode() for start, end in pairwise(column["offsets"])] if text.isascii() else []
    return Category("pandas", names)


def _xgboost_categories(
    categories: dict[int, Category], can_hold_names: bool, frame: Any
) -> dict[int, Category]:
    completed = dict(categories)
    for place, category in categories.items():
        cells = frame.iloc[:, place].dropna().unique().tolist()
        if category.form == "pandas" and not len(category.values):
            completed[place] = Category("pandas", sorted(cells))
        numbers = set(map(as_number, cells))
        # The codes of a column that has each of 0, 1, 2, ... are its values.
        if not can_hold_names and numbers != set(range(len(numbers))):
            raise Refused(
                f"it knows the categories of {frame.columns[place]!r} only by their codes, and the data has "
                f"{listed(cells, 4)}; train it with XGBoost 3.1 or later, which saves their names"
            )
    return completed


def read_lightgbm(content: bytes, path: Path) -> StoredModel:
    require_possible_counts(content, path)
    require_json_depth(content.rpartition(b"\npandas_categorical:")[2], path)
    # LightGBM finds each tree by its offset, and stops the whole process where one is not in its place.
    text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    if not text.startswith("tree\n") or "\nend of trees\n" not in text:
        raise Refused("it is not the whole of a file from LightGBM's save_model")
    booster = library("lightgbm", "models", path).Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text))
    header = dict(line.partition("=")[::2] for line in text.partition("\nTree=")[0].split("\n"))
    objective = header.get("objective", "custom")
    if objective.split()[0] not in ("binary", "multiclass", "multiclassova", "cross_entropy"):
        raise Refused(f"its objective is {objective!r}, which gives no probabilities of classes")
    # A number has "[least:greatest]", a category its codes, and a column that no tree could use "none".
    infos, lists = header["feature_infos"].split(), booster.pandas_categorical or []
    places = [place for place, info in enumerate(infos) if info != "none" and not info.startswith("[")]
    categories = dict.fromkeys(places, Category("code", has_numbers=True))
    classes = range(max(2, booster.num_model_per_iteration()))
    return replace(
        stored_classifier(with_labels(booster), classes, booster.num_feature(), categories),
        complete_categories=partial(_lightgbm_categories, categories, infos, lists),
        needs_table=bool(lists),
    )


def _lightgbm_categories(
    categories: dict[int, Category], infos: list[str], lists: list[list[Any]], frame: Any
) -> dict[int, Category]:
    """Assign LightGBM's lists of categories to columns. It keeps the lists in order, but not their columns.

    It takes an ordered category for a number, and may take a number for a category. So the lists go, in their
    order, to the columns that they fit best.
    """
    named, fits = [Category("pandas", values) for values in lists], np.full((len(lists), len(infos)), -np.inf)
    for place, info in enumerate(infos if lists else ()):
        codes = np.array([] if info == "none" else info.strip("[]").split(":"), np.float64)
        cells = frame.iloc[:, place].dropna().unique()[:_PROBED_ROWS]
        for index, category in enumerate(named):
            if np.all((codes >= -1) & (codes < len(category.values)) & (codes % 1 == 0)):
                shared = sum(map(category.knows, cells))
                overlap = shared / max(1, len(cells) + len(category.values) - shared)
                fits[index, place] = (shared > 0) + overlap + (place in categories) / 4
    for index in range(1, len(lists)):
        fits[index] += np.append(-np.inf, np.maximum.accumulate(fits[index - 1])[:-1])
    completed, end = dict(categories), len(infos)
    for category, totals in zip(named[::-1], fits[::-1], strict=True):
        if not np.isfinite(totals[:end]).any():
            raise Refused(f"none of its columns can hold the categories {listed(category.values, 4)}")
        end = int(totals[:end].argmax())
        completed[end] = category
    return completed


def read_catboost(content: bytes, path: Path) -> StoredModel:
    if not content.startswith(b"CBM1"):
        raise Refused("it is not a file from CatBoost's save_model")
    model = library("catboost", "models", path).CatBoostClassifier()
    model.load_model(str(path))
    categories = dict.fromkeys(model.get_cat_feature_indices(), Category("plain"))
    return replace(
        stored_classifier(model, model.classes_.tolist(), len(model.feature_names_), categories),
        complete_categories=partial(_catboost_categories, model),
    )


def _catboost_categories(model: Any, frame: Any) -> dict[int, Category]:
    """Decide for each column of categories whether the model knows it as numbers or as text.

    CatBoost keeps only hashes, and to it 1 and True are "1", which neither "01" nor "True" is. A column is
    taken as numbers if the model knows more of its cells in that way than as they are written.
    """
    places, categories = model.get_cat_feature_indices(), {}
    rows = frame.iloc[:: -(-len(frame) // _PROBED_ROWS)].astype(object)
    for place in places:
        if frame.iloc[:, place].isna().any():
            raise Refused(
                f"CatBoost takes no blank among categories, and the column {frame.columns[place]!r} has one; "
                "fill it as for training"
            )
        rows.isetitem(place, rows.iloc[:, place].map(str))

    def scores(place: int, cells: Any) -> Any:
        changed = rows.copy()
        changed.isetitem(place, cells)
        return model.predict(changed.to_numpy(), "RawFormulaVal")

    for place in places:
        written = rows.iloc[:, place].tolist()
        numbers, has_numbers = list(map(as_number, written)), False
        if all(isinstance(number, int) for number in numbers) and list(map(str, numbers)) != written:
            unseen = scores(place, ["\0"] * len(rows))
            has_numbers = np.sum(scores(place, numbers) != unseen) > np.sum(scores(place, written) != unseen)
        categories[place] = Category("plain", has_numbers=bool(has_numbers))
    return categories
