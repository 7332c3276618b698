"""A model file that will not do is refused in one line that names the cause."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from onnx.helper import make_function, make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from xgboost import XGBClassifier

from certify._cli import main

FRAME = pd.DataFrame({"p": np.arange(60.0), "q": np.arange(60.0) % 7})
Y = np.arange(60) // 30
FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL


@pytest.fixture
def refusal(tmp_path, monkeypatch, capfd):
    """All that the process writes, also from C++."""
    monkeypatch.chdir(tmp_path)
    FRAME.assign(y=Y).to_csv("rows.csv", index=False)

    def run(name):
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(["audit", "rows.csv", "--label", "y", "--radius", "1", "--model", name])
        out, err = capfd.readouterr()
        assert (exit.value.code, out, err.count("\n")) == (2, "", 1), err
        assert not re.search(r"\.(cc|cpp|h)\b|Stack trace|::|ONNXRuntimeError", err), err
        return err

    return run


def lightgbm():
    return LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(FRAME, Y).booster_


def xgboost():
    return XGBClassifier(n_estimators=2, n_jobs=1).fit(FRAME, Y).get_booster()


def catboost():
    return CatBoostClassifier(2, verbose=0, allow_writing_files=False, thread_count=1).fit(FRAME, Y)


def test_a_dump_names_its_library_and_the_format_to_save_in(refusal):
    for indent in (None, 2):
        Path("m.json").write_text(json.dumps(lightgbm().dump_model(), indent=indent))
        assert re.search("LightGBM.*model.txt", refusal("m.json"))
    catboost().save_model("m.json", format="json")
    assert re.search("CatBoost.*model.cbm", refusal("m.json"))
    for name, form in (("m.json", "json"), ("m.txt", "text")):
        xgboost().dump_model(name, dump_format=form)
        assert "XGBoost's dump" in refusal(name)
    Path("m.json").write_text(xgboost().save_config())
    assert "holds no XGBoost model" in refusal("m.json")
    lightgbm().save_model("m.json")
    assert "must end in .txt" in refusal("m.json")
    Path("m.txt").write_bytes(xgboost().save_raw("ubj"))
    assert "must end in .json" in refusal("m.txt")


def graph_file(nodes, constants=None, shape=(None, 2), functions=(), **others):
    tensors = [
        onnx.numpy_helper.from_array(np.array(value), name) for name, value in (constants or {}).items()
    ]
    ends = [[make_tensor_value_info(name, FLOAT, size)] for name, size in (("x", shape), ("y", None))]
    opsets = [make_opsetid("", 13), make_opsetid("own", 1)]
    graph = make_graph(nodes, "graph", *ends, tensors, **others)
    onnx.save(make_model(graph, ir_version=8, opset_imports=opsets, functions=functions), "m.onnx")
    return "m.onnx"


def test_a_librarys_error_is_one_sentence(refusal):
    catboost().save_model("m.cbm")
    for name, content in [
        ("m.json", xgboost().save_raw("json")[:-200]),
        ("m.ubj", xgboost().save_raw("ubj")[:-200]),
        ("m.json", xgboost().save_raw("json").replace(b"left_children", b"left")),
        ("m.txt", lightgbm().model_to_string().replace("max_feature_idx", "max").encode()),
        ("m.txt", lightgbm().model_to_string().replace("\nleaf_value", "\nleaf").encode()),
        ("m.cbm", Path("m.cbm").read_bytes()[:300]),
    ]:
        Path(name).write_bytes(content)
        assert "cannot be read as" in refusal(name)
    assert "Unheard" in refusal(graph_file([make_node("Unheard", ["x"], ["y"])]))
    assert "reshaped" in refusal(graph_file([make_node("Reshape", ["x", "s"], ["y"])], {"s": [3, 3]}))


def sparse_file(name):
    with open(name, "wb") as file:
        file.truncate(6 * 10**9)
    return name


def written(name, content):
    Path(name).write_bytes(content)
    return name


def archive(schema, n_zeros=0):
    with zipfile.ZipFile("m.skops", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr("schema.json", schema)
        file.writestr("0.npy", bytes(n_zeros))
    return "m.skops"


def endless_loop():
    values = [
        make_tensor_value_info(name, kind, []) for name, kind in (("i", INT64), ("go", BOOL), ("on", BOOL))
    ]
    carried = [make_tensor_value_info(name, FLOAT, None) for name in "ab"]
    steps = [make_node("Identity", ["go"], ["on"]), make_node("Neg", ["a"], ["b"])]
    body = make_graph(steps, "body", [*values[:2], carried[0]], [values[2], carried[1]])
    return graph_file([make_node("Loop", ["n", "c", "x"], ["y"], body=body)], {"n": 2**62, "c": True})


def doubling_functions():
    def calls(level):
        kind, domain = (f"F{level - 1}", "own") if level else ("Neg", "")
        return [make_node(kind, [a], [b], domain=domain) for a, b in ("xz", "zy")]

    opsets = [make_opsetid("", 13), make_opsetid("own", 1)]
    functions = [make_function("own", f"F{level}", ["x"], ["y"], calls(level), opsets) for level in range(40)]
    return graph_file(calls(40), functions=functions)


def sparse_weights():
    values, places = (
        onnx.numpy_helper.from_array(part, "w") for part in (np.ones(1, np.float32), np.array([0]))
    )
    weights = onnx.helper.make_sparse_tensor(values, places, [2, 10**9])
    return graph_file([make_node("MatMul", ["x", "w"], ["y"])], sparse_initializer=[weights])


def expanding():
    nodes = [make_node("Expand", ["x", "s"], ["z"]), make_node("ReduceSum", ["z", "axis"], ["y"], keepdims=0)]
    return graph_file(nodes, {"s": [10**9, 1, 2], "axis": [0]})


def declaring(name, content, old, new):
    assert old in content
    return written(name, content.replace(old, new))


PAST_LIMITS = {
    "size": (lambda: sparse_file("m.onnx"), "1,000 MB for a model file"),
    "json depth": (lambda: written("m.json", b'{"learner":' + b"[" * 10**6), "nesting"),
    "ubjson depth": (lambda: written("m.ubj", b"{i\x01a" + b"[" * 10**6), "nesting"),
    "ubjson count": (lambda: written("m.ubj", b"{i\x01a[$d#L" + (2**40).to_bytes(8)), "ends in the middle"),
    "classes": (
        lambda: declaring("m.json", xgboost().save_raw("json"), b'class":"0', b'class":"2000000000'),
        "100,000 classes",
    ),
    "leaves": (
        lambda: declaring("m.txt", lightgbm().model_to_string().encode(), b"leaves=2", b"leaves=2000000000"),
        "more than it has bytes",
    ),
    "zip": (lambda: archive("{}", 270 * 10**6), "when unpacked"),
    "zip reuse": (lambda: archive(json.dumps([{"file": "0.npy"}] * 300), 10**6), "when unpacked"),
    "schema depth": (lambda: archive("[" * 10**5), "nesting"),
    "onnx width": (lambda: graph_file([make_node("Neg", ["x"], ["y"])], shape=(None, 10**10)), "inputs"),
    "onnx batch": (lambda: graph_file([make_node("Neg", ["x"], ["y"])], shape=(10**10, 2)), "inputs"),
    "onnx memory": (expanding, "working memory"),
    "onnx loop": (endless_loop, "looping"),
    "onnx functions": (doubling_functions, "100,000 nodes"),
    "onnx sparse": (sparse_weights, "when unpacked"),
}


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_a_file_past_a_limit_is_refused(refusal, name):
    make, words = PAST_LIMITS[name]
    assert words in refusal(make())
