"""However a graph or a module shapes its last score, it is read as the probability or logit that it is."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from certify import model_risk
from certify._models import read_model

X = np.array([[-3, 0], [-0.5, 0], [0.5, 0], [4, 0]], np.float32)
Y, NEAR = [0, 0, 1, 1], [False, True, True, False]
CONSTANTS = {"one": [1], "flat": [-1], "wide": [-1, 2], "place": 0, "unit": np.float32(1)}
SIGMOID = ("Sigmoid",)
PROVED = {
    "squeezed": [SIGMOID, ("Squeeze", "one")],
    "viewed": [SIGMOID, ("Reshape", "flat")],
    "flattened and cast": [SIGMOID, ("Flatten", {"axis": 0}), ("Cast", {"to": onnx.TensorProto.DOUBLE})],
    "squeezed first": [("Squeeze", "one"), SIGMOID, ("Unsqueeze", "one")],
    "logit": [("Reshape", "flat")],
}
ATTACKED = {
    "gathered": [SIGMOID, ("Gather", "place", {"axis": 1})],
    "scaled": [SIGMOID, ("Mul", "unit")],
    "half precision": [SIGMOID, ("Cast", {"to": onnx.TensorProto.FLOAT16})],
    "hard sigmoid": [("HardSigmoid",)],
    "logarithm": [SIGMOID, ("Log",)],
    "tanh": [("Tanh",)],
}


def saved(path, ending):
    """The graph's logit is the first column."""
    nodes, kind = [], onnx.TensorProto.FLOAT
    for place, (name, *rest) in enumerate([("Reshape", "wide"), ("MatMul", "w"), *ending]):
        settings = rest.pop() if rest and isinstance(rest[-1], dict) else {}
        nodes.append(make_node(name, [f"v{place}", *rest], [f"v{place + 1}"], **settings))
        kind = settings.get("to", kind)
    constants = CONSTANTS | {"w": np.array([[1], [0]], np.float32)}
    graph = make_graph(
        nodes,
        "ending",
        [make_tensor_value_info("v0", onnx.TensorProto.FLOAT, [None, 2])],
        [make_tensor_value_info(f"v{len(nodes)}", kind, None)],
        [onnx.numpy_helper.from_array(np.array(value), name) for name, value in constants.items()],
    )
    onnx.save(make_model(graph, ir_version=8, opset_imports=[make_opsetid("", 13)]), path)
    return read_model(path).matched(Y)


@pytest.mark.parametrize("name", [*PROVED, *ATTACKED])
def test_a_graphs_one_score_is_cut_where_its_classes_meet(tmp_path, name):
    risk = model_risk(saved(tmp_path / "m.onnx", (PROVED | ATTACKED)[name]), X, Y, 1)
    assert (risk.attacked.tolist(), risk.misclassified.any()) == (NEAR, False)
    assert risk.safe.tolist() == [name in PROVED and not near for near in NEAR]


def test_a_softmax_of_one_score_gets_no_proof_from_its_logit(tmp_path):
    assert not model_risk(saved(tmp_path / "m.onnx", [("Softmax", {"axis": 1})]), X, Y, 1).safe.any()


@pytest.mark.parametrize("is_scripted", [False, True])
@pytest.mark.parametrize(
    "ending",
    [
        lambda z: z.sigmoid().view(-1),
        lambda z: z.squeeze(1).sigmoid().double(),
        lambda z: 1 - (-z).sigmoid(),
        lambda z: z.sigmoid().log(),
        lambda z: (z * z.new_tensor([0, 1])).softmax(1)[:, 1],
        lambda z: (z * z.new_tensor([0, 1])).log_softmax(1)[:, 1],
        lambda z: (z * z.new_tensor([0, 1])).softmax(1)[:, 1:].clone(),
    ],
    ids=range(7),
)
def test_a_modules_one_score_is_cut_where_its_classes_meet(ending, is_scripted):
    from tests.torch.cases import Slab, torch

    # isort: split
    from certify.torch import pgd

    model, rows = Slab(ending), np.hstack([X, np.ones_like(X)])
    with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated TorchScript.
        model = torch.jit.trace(model, torch.tensor(rows)) if is_scripted else model
    found = pgd(model, rows, Y, 0.25, steps=2, restarts=1)
    assert (found.success.tolist(), found.clean_error) == (NEAR, 0)
