"""A model's file says which columns are categories, and its classes must fit the labels."""

import json
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import skops.io
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from certify._models import better_order

AUDIT = "audit cars.csv --label y --test new.csv --trust-test-labels --json"
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def cars(values):
    """The label says whether `doors` has its second value. Returns the rows as pandas would read them."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"price": rng.random(240).round(3), "doors": rng.choice(values, 240)})
    y = (frame["doors"] == values[1]).astype(int)
    frame.assign(y=y)[:200].to_csv("cars.csv", index=False)
    frame.assign(y=y)[200:].to_csv("new.csv", index=False)
    return frame, y


def lightgbm(frame, y, **options):
    model = LGBMClassifier(n_estimators=20, min_data_per_group=5, verbose=-1, n_jobs=1)
    model.fit(frame, y, **options).booster_.save_model("m.txt")
    return "m.txt"


def xgboost(frame, y, **options):
    XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1, **options).fit(frame, y).save_model(
        "m.json"
    )
    return "m.json"


def catboost(frame, y):
    CatBoostClassifier(10, learning_rate=1, cat_features=["doors"], **QUIET).fit(frame, y).save_model("m.cbm")
    return "m.cbm"


def pipeline(frame, y):
    columns = make_column_transformer((OneHotEncoder(), ["doors"]), remainder="passthrough")
    return make_pipeline(columns, LogisticRegression()).fit(frame, y)


def with_skops(frame, y):
    skops.io.dump(pipeline(frame, y), "m.skops")
    return "m.skops"


def with_onnx(frame, y):
    onnx.save(to_onnx(pipeline(frame, y), frame[:1].astype({"price": np.float32})), "m.onnx")
    return "m.onnx"


def typed(frame, order=slice(None), **options):
    return frame.astype({"doors": pd.CategoricalDtype(np.unique(frame["doors"])[order], **options)})


def model_part(run):
    assert run.code == 0, run.err
    return json.loads(run.out)["model"]


INTEGERS, TEXTS, DIGITS = [2, 4, 5], ["2", "4", "5more"], ["02", "04", "4"]
SAVED = {
    "lightgbm": (INTEGERS, lambda X, y: lightgbm(typed(X), y)),
    "lightgbm, reversed": (TEXTS, lambda X, y: lightgbm(typed(X, slice(None, None, -1)), y)),
    "lightgbm, ordered": (INTEGERS, lambda X, y: lightgbm(typed(X, ordered=True), y)),
    "lightgbm, codes": (INTEGERS, lambda X, y: lightgbm(X, y, categorical_feature=["doors"])),
    "lightgbm, array": (INTEGERS, lambda X, y: lightgbm(X.to_numpy(), y, categorical_feature=[1])),
    "lightgbm, truth": ([False, True], lambda X, y: lightgbm(typed(X), y)),
    "xgboost": (INTEGERS, lambda X, y: xgboost(typed(X.astype({"doors": np.uint8})), y)),
    "xgboost, digits": (DIGITS, lambda X, y: xgboost(typed(X), y)),
    "xgboost, accents": (["Genève", "Zürich", "Århus"], lambda X, y: xgboost(typed(X), y)),
    "xgboost, codes": (INTEGERS, lambda X, y: xgboost(X.to_numpy(), y, feature_types=["q", "c"])),
    "catboost": (INTEGERS, catboost),
    "catboost, digits": (DIGITS, catboost),
    "catboost, truth": ([False, True], catboost),
    "skops": (INTEGERS, with_skops),
    "skops, digits": (DIGITS, with_skops),
    "onnx": (INTEGERS, with_onnx),
    "onnx, digits": (DIGITS, with_onnx),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_category_needs_no_flag_and_stays_fixed(certify, name):
    values, save = SAVED[name]
    found = model_part(certify(f"{AUDIT} --radius 2 --model {save(*cars(values))}"))
    has_no_proof = "onnx" in name or "accents" in name
    assert (found["train_error"], found["risk"], found["most_risk"]) == (0, 0, has_no_proof)


@pytest.mark.parametrize("name", ["lightgbm", "lightgbm, codes", "xgboost", "skops"])
def test_a_free_category_takes_values_that_the_test_rows_lack(certify, name):
    file = SAVED[name][1](*cars(INTEGERS))
    pd.read_csv("new.csv").query("doors != 4").to_csv("new.csv", index=False)
    line = f"{AUDIT} --radius 0 --free doors --categories doors --model {file} --certificate proof.json"
    assert model_part(certify(line))["risk"] == 1
    assert certify("verify proof.json cars.csv --test new.csv").code == 0


@pytest.mark.parametrize("save", [lightgbm, xgboost])
def test_unseen_values_are_named_and_blanks_do_not_change_the_others(certify, save):
    frame, y = cars(INTEGERS)
    file, test = save(typed(frame), y), pd.read_csv("new.csv", dtype={"doors": float})
    test.loc[test.index[test["y"] == 0][:2], "doors"] = [3, np.nan]
    test.to_csv("new.csv", index=False)
    run = certify(f"{AUDIT} --radius 1 --model {file} --certificate proof.json")
    assert model_part(run)["risk"] <= 2 / 40
    assert "never seen '3.0' in the column 'doors'" in run.err
    assert certify("verify proof.json cars.csv --test new.csv").code == 0


def test_lightgbms_lists_go_to_the_right_columns(certify):
    frame, y = cars(INTEGERS)
    frame = typed(frame, ordered=True).assign(seats=np.arange(240) % 3, make=pd.Categorical(["a"] * 240))
    frame = frame[["seats", "make", "price", "doors"]].rename(columns={"seats": "seat count"})
    for name in ("cars.csv", "new.csv"):
        frame.assign(y=y)[::-1].iloc[:, ::-1].to_csv(name, index=False)
    file = lightgbm(frame, y, categorical_feature=["seat count"])
    assert model_part(certify(f"{AUDIT} --radius 2 --model {file}"))["most_risk"] == 0


def test_categories_that_cannot_be_matched_are_refused(certify):
    frame, y = cars(["two", "four", "five"])
    lightgbm(typed(frame.assign(doors=frame["doors"].str.upper())), y)
    assert "knows 'doors' as 'FIVE'" in certify(f"{AUDIT} --radius 1 --model m.txt").err
    lightgbm(frame.assign(doors=y), y)
    assert "takes numbers in the column 'doors'" in certify(f"{AUDIT} --radius 1 --model m.txt").err
    frame, y = cars(INTEGERS)
    document = json.loads(Path(xgboost(typed(frame), y)).read_text())
    del document["learner"]["gradient_booster"]["model"]["cats"]
    Path("m.json").write_text(json.dumps(document))
    assert "only by their codes" in certify(f"{AUDIT} --radius 1 --model m.json").err


def test_a_model_trained_on_positions_in_text_order_asks_for_classes(certify):
    y = np.arange(240) % 12
    frame, order = pd.DataFrame({"x": y + 0.25}), sorted(map(str, range(12)))
    for name in ("cars.csv", "new.csv"):
        frame.assign(y=y).to_csv(name, index=False)
    line = f"{AUDIT} --radius 0 --model {xgboost(frame, [order.index(str(label)) for label in y])}"
    refused = certify(line)
    assert (refused.code, repr(",".join(order)) in refused.err, "--classes" in refused.err) == (2, True, True)
    assert model_part(certify(f"{line} --classes {','.join(order)}"))["risk"] == 0


def test_two_rare_classes_that_are_swapped_are_noticed_and_a_poor_model_is_not():
    labels = np.repeat([0, 1, 2], [2000, 15, 15])
    assert better_order(np.array([0, 2, 1])[labels], labels, 3, is_guessed=False).tolist() == [0, 2, 1]
    labels = np.repeat([0, 1], [950, 50])
    eager = np.where(np.arange(1000) < 300, 0, 1)
    assert better_order(eager, labels, 2, is_guessed=False) is None
    rng = np.random.default_rng(0)
    chance = (rng.integers(0, 12, (2, 300)) for _ in range(200))
    assert sum(better_order(*pair, 12, is_guessed=True) is not None for pair in chance) <= 2


def test_a_category_that_the_file_would_blank_is_refused(certify):
    frame, y = cars(["Basic", "N/A", "Full"])
    run = certify(f"{AUDIT} --budget price=0.01 --model {lightgbm(frame.astype({'doors': 'category'}), y)}")
    assert run.code == 2 and "knows 'N/A' as a category of 'doors'" in run.err
