import numpy as np
import pytest

torch, onnx, onnxruntime = map(pytest.importorskip, ("torch", "onnx", "onnxruntime"))

SAME = {"auto_pad": b"SAME_UPPER"}


@pytest.mark.parametrize(
    ("kind", "settings", "is_followed"),
    [
        ("MaxPool", SAME | {"kernel_shape": [3, 2], "strides": [2, 2]}, True),
        ("AveragePool", SAME | {"kernel_shape": [3, 3], "strides": [1, 1]}, True),
        ("AveragePool", SAME | {"kernel_shape": [1, 1], "strides": [4, 4]}, False),
        ("MaxPool", SAME | {"kernel_shape": [2, 2], "strides": [1, 1], "dilations": [2, 2]}, False),
        ("MaxPool", {"kernel_shape": [3, 3], "strides": [4, 2], "pads": [2, 1, 1, 2], "ceil_mode": 1}, False),
    ],
)
def test_a_window_is_followed_only_where_onnxruntime_puts_it_alike(kind, settings, is_followed):
    from certify._models.networks.onnx_modules import _OPERATIONS

    x, helper = np.random.default_rng(0).normal(size=(1, 1, 8, 7)).astype(np.float32), onnx.helper
    if not is_followed:
        with pytest.raises(ValueError, match=r"^$"):
            _OPERATIONS[kind](settings, torch.tensor(x))
        return
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy"]
    graph = helper.make_graph([helper.make_node(kind, ["x"], ["y"], **settings)], "pool", *ends)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    [expected] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(_OPERATIONS[kind](settings, torch.tensor(x)).numpy(), expected, atol=1e-6)
