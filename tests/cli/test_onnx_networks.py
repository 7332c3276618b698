"""An ONNX network gets the verdicts of the torch module that it was exported from."""

import warnings

import numpy as np
import pytest

from certify import model_risk
from certify._models import read_model

torch = pytest.importorskip("torch")
nn = torch.nn


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 2, 2, padding="same"), nn.Conv2d(2, 2, 3, padding=1, groups=2)
        self.last = nn.Linear(2 * 3 * 3, 3)

    def forward(self, images):
        values = nn.functional.leaky_relu(self.first((images - 0.5) / 0.25))
        values = nn.functional.avg_pool2d(values + self.second(values).clamp(0, 6), 2)
        return self.last(values.view(values.size(0), -1))


def pooled():
    layers = [nn.Conv2d(1, 3, 3), nn.ReLU(), nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(12, 2), nn.Softmax(1))


def averaged():
    layers = [nn.Conv2d(1, 3, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(3, 1), nn.Sigmoid())


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("make", "takes_any_batch", "has_threshold"),
    [(pooled, True, True), (Residual, True, False), (Residual, False, False), (averaged, False, True)],
)
def test_a_convolutional_graph_has_the_proofs_of_its_module(tmp_path, make, takes_any_batch, has_threshold):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module, images = make().eval(), torch.rand(12, 1, 6, 6)
    with warnings.catch_warnings(action="ignore"):  # The newer exporter needs another package.
        axes = {"x": {0: "n"}} if takes_any_batch else None
        path = tmp_path / "m.onnx"
        torch.onnx.export(module, images[:1], path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    X, scores = images.numpy(), module(images).detach().numpy()
    threshold = float(np.median(scores[:, -1])) if has_threshold else None
    y = (scores[:, -1] >= threshold).astype(int) if has_threshold else scores.argmax(axis=1)
    stored = read_model(path).matched(np.arange(max(2, scores.shape[1])))
    own, read = (model_risk(model, X, y, 0.01, threshold=threshold) for model in (module, stored))
    assert (own.safe.any(), own.attacked.any(), read.obstacle) == (True, True, None)
    assert (read.safe.tolist(), read.attacked.tolist()) == (own.safe.tolist(), own.attacked.tolist())
