import json
import pickle
from pathlib import Path

import numba
import numpy as np
import onnx
import pandas as pd
import pytest
import skops.io
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from xgboost import XGBClassifier

from certify import Threat, model_risk
from certify._models import driver, read_model
from certify_kernels.trees import ahead
from tests.models.tables import blobs, people

AUDIT = "audit people.csv --label pay --test new.csv --trust-test-labels --budget age=2 --budget hours=1"
NUMBERS = ["hours", "age"]


@pytest.fixture
def staff(certify):
    frame, y = people(200, 2)
    frame = frame.fillna({"hours": 0}).round(2)
    frame.assign(pay=y)[:120].to_csv("people.csv", index=False)
    frame.assign(pay=y)[120:].to_csv("new.csv", index=False)
    return frame.astype({"town": "category", "job": "category"}), y, (y == "mid").astype(int)


@pytest.mark.parametrize("name", ["m.json", "m.ubj", "m.txt", "m.cbm", "m.skops"])
def test_a_file_has_the_risk_of_the_model_that_it_was_saved_from(certify, staff, name):
    frame, _, codes = staff
    frame = frame[NUMBERS if name == "m.skops" else ["town", *NUMBERS]]
    if name == "m.txt":
        model = LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(frame[:120], codes[:120])
        Path(name).write_text(model.booster_.model_to_string(), newline="\r\n")
    elif name == "m.cbm":
        model = CatBoostClassifier(
            5, cat_features=["town"], verbose=0, allow_writing_files=False, thread_count=1
        )
        model.fit(frame[:120], codes[:120]).save_model(name)
    elif name == "m.skops":
        skops.io.dump(model := LogisticRegression().fit(frame[:120], codes[:120]), name)
    else:
        model = XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1).fit(frame[:120], codes[:120])
        (model if name == "m.json" else model.get_booster()).save_model(name)
    expected = model_risk(model, frame[120:], codes[120:], Threat(budgets={"age": 2, "hours": 1}))
    run = certify(f"{AUDIT} --model {name} --json --certificate proof.json")
    found = json.loads(run.out)["model"]
    assert found["risk"] == found["most_risk"] == expected.attacked.mean() > expected.misclassified.mean()
    matching = "Of the model's classes, 0 is 'low', 1 is 'mid'."
    assert {"text": matching} in found["assumptions"]
    assert matching in run.err
    assert certify("verify proof.json people.csv --test new.csv").code == 0


def test_the_search_is_compiled_ahead_for_the_types_that_it_gets(certify, staff, monkeypatch):
    frame, _, codes = staff
    XGBClassifier(n_estimators=2, n_jobs=1).fit(frame[NUMBERS], codes).save_model("m.json")
    usual, started = certify(f"{AUDIT} --model m.json --n-jobs 2"), []

    def start(kernel, *examples):
        started.append(tuple(map(numba.typeof, examples)) in kernel.signatures)
        return True

    monkeypatch.setattr(ahead, "compile_ahead", start)
    assert certify(f"{AUDIT} --model m.json --n-jobs 2").out == usual.out
    certify(f"{AUDIT} --model m.json --n-jobs 1")
    assert started == [True]


def test_classes_in_another_order_are_noticed_and_can_be_named(certify, staff):
    frame, _, codes = staff
    skops.io.dump(LogisticRegression().fit(frame[NUMBERS], 1 - codes), "m.skops")
    refused = certify(f"{AUDIT} --model m.skops")
    assert refused.code == 2
    assert "'mid,low'" in refused.err
    assert "2 different labels" in certify(f"{AUDIT} --model m.skops --classes mid,top").err
    passed, failed = (
        certify(f"{AUDIT} --model m.skops --classes mid,low --fail-above {limit}") for limit in (0.6, 0.2)
    )
    assert (passed.code, failed.code) == (0, 1)
    assert "the model's upper end" in failed.err


@pytest.mark.parametrize("by_name", [True, False])
def test_a_column_that_the_model_needs_is_read_and_free_though_it_is_ignored(certify, staff, by_name):
    frame, y, _ = staff
    for name in ("people.csv", "new.csv"):
        pd.read_csv(name).drop(columns=["town", "job"]).to_csv(name, index=False)
    X = frame[["age", "hours"]]
    skops.io.dump(LogisticRegression().fit(X if by_name else X.to_numpy(), y), "m.skops")
    line = AUDIT.replace("--budget hours=1", "--ignore hours")
    run = certify(f"{line} --model m.skops --json --certificate proof.json")
    assert json.loads(run.out)["model"]["risk"] == 1
    assert "was trained on 'hours'" in run.err
    assert certify("verify proof.json people.csv --test new.csv").code == 0


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("name", "words"),
    [(name, "never opened") for name in ("m.pkl", "m.JOBLIB", "m.pt", "m.pt2", "m.pkl.gz")]
    + [("m.bin", "must end as"), ("m.json", "not XGBoost's"), ("m.txt", "LightGBM"), ("m.cbm", "CatBoost")]
    + [("m.skops", "skops"), ("m.onnx", "ONNX")],
)
def test_a_pickle_is_refused_under_any_name(certify, name, words):
    Path(name).write_bytes(pickle.dumps(Trap()))
    run = certify(f"audit TABLE --radius 1 --model {name}")
    assert (run.code, Path("sprung").exists()) == (2, False)
    assert words in run.err


def test_other_mistakes_are_named(certify, staff):
    frame, y, _ = staff
    skops.io.dump(RandomForestClassifier(1).fit(frame[NUMBERS], y), "forest.skops")
    skops.io.dump(LogisticRegression().fit(frame[NUMBERS].to_numpy(), y), "narrow.skops")
    skops.io.dump(LogisticRegression().fit(frame[NUMBERS], np.arange(200) % 3), "three.skops")
    for line, words in [
        (f"{AUDIT} --model forest.skops", "does not trust"),
        (f"{AUDIT} --model narrow.skops", "takes 2 columns by position"),
        (f"{AUDIT} --model three.skops", "give --classes"),
        (f"{AUDIT} --model none.json", "none.json"),
        (f"{AUDIT} --model three.skops --html three.skops", "three.skops"),
        (f"{AUDIT} --time-limit 5", "give --model"),
        (f"{AUDIT} --model three.skops --time-limit -1", "--time-limit must"),
        ("audit none.csv --radius 1 --model none.json --fail-above 0.5", "--trust-test-labels"),
    ]:
        run = certify(line)
        assert (run.code, words in run.err) == (2, True), run.err


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(6, random_state=0),
        GradientBoostingClassifier(n_estimators=5, random_state=0),
        make_pipeline(StandardScaler(), LogisticRegression()),
        MLPClassifier((4, 4), solver="lbfgs", max_iter=20, random_state=0),
    ],
)
def test_an_onnx_file_gets_the_verdicts_of_its_source(tmp_path, model, n_classes):
    (X, y), test = blobs(100, n_classes), blobs(40, n_classes, seed=1)
    onnx.save(to_onnx(model.fit(X, y), X[:1].astype(np.float32)), tmp_path / "m.onnx")
    stored = read_model(tmp_path / "m.onnx").matched(y)
    found, expected = model_risk(stored, *test, 0.5), model_risk(model, *test, 0.5)
    assert 0 < found.safe.sum() < 40 - found.misclassified.sum()
    # A forest's ties go by the rounding of float32 shares.
    assert np.sum(found.safe != expected.safe) <= 2 * isinstance(model, RandomForestClassifier)
    points = test[0][found.safe] + np.random.default_rng(0).uniform(-1, 1, (200, 1, 3)).clip(-0.5, 0.5)
    assert (stored.predict(points.reshape(-1, 3)).reshape(200, -1) == test[1][found.safe]).all()


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_graph_with_another_step_is_only_attacked(tmp_path):
    X, y = blobs(30, 2)
    model = make_pipeline(Normalizer(), LogisticRegression()).fit(X, y)
    onnx.save(to_onnx(model, X[:1].astype(np.float32)), tmp_path / "m.onnx")
    risk = model_risk(read_model(tmp_path / "m.onnx").matched(y), X, y, 0.5)
    assert (risk.safe.any(), "Normalizer" in risk.obstacle) == (False, True)
    assert risk.attacked.sum() > risk.misclassified.sum()


@pytest.mark.parametrize(("alpha", "safe"), [(1.0, [True, False, True]), (2.0, [False] * 3)])
def test_an_onnx_graph_of_scores_with_a_fixed_batch(tmp_path, monkeypatch, alpha, safe):
    monkeypatch.setattr(driver, "FALLBACKS", [])
    graph = make_graph(
        [make_node("Gemm", ["x", "w"], ["scores"], transB=1, alpha=alpha)],
        "sign",
        [make_tensor_value_info("x", onnx.TensorProto.FLOAT, [2, 2])],
        [make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [2, 2])],
        [onnx.numpy_helper.from_array(np.array([[0, 0], [1, 0]], np.float32), "w")],
    )
    onnx.save(make_model(graph, ir_version=8, opset_imports=[make_opsetid("", 13)]), tmp_path / "m.onnx")
    X, y = [[-3, 0], [0.5, 0], [4, 0]], ["no", "yes", "yes"]
    assert model_risk(read_model(tmp_path / "m.onnx").matched(y), X, y, 1).safe.tolist() == safe
