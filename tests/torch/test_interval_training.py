"""Training on interval bounds."""

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")

from certify import DataWarning, Threat, model_risk  # noqa: E402
from certify._models.networks import IntervalBounds, TorchClassifier  # noqa: E402
from certify.torch import AdversarialTrainer  # noqa: E402
from tests.torch.test_proofs import ARCHITECTURES, built  # noqa: E402

nn = torch.nn


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_bounds_follow_the_weights_hold_the_logits_and_have_their_gradients(device, name):
    model, X = built(name, device), np.random.default_rng(0).normal(size=(4, 72)).astype(np.float32)
    classifier = TorchClassifier(model, X, (2, 6, 6), "auto")
    rows, labels = classifier.tensor(X), torch.tensor([0, 1, 2, 0], device=device)
    bounds, weights = IntervalBounds(classifier, rows), list(model.parameters())
    with torch.no_grad():
        for weight in weights:
            weight += 0.1 * torch.randn_like(weight)

    def leads(points):
        logits = classifier.logits(points)
        return logits - logits.gather(1, labels[:, None])

    at_rows, own = bounds.worst_logits(rows, rows, labels), leads(rows)
    assert torch.allclose(at_rows, own, atol=1e-4)
    for found, true in zip(
        *(torch.autograd.grad(each.sum(), weights) for each in (at_rows, own)), strict=True
    ):
        assert torch.allclose(found, true, atol=1e-3)
    worst = bounds.worst_logits(rows - 0.1, rows + 0.1, labels)
    assert all((leads(rows + 0.1 * torch.randn_like(rows).sign()) <= worst + 1e-5).all() for _ in range(20))


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid()])
def test_the_bound_of_a_linear_model_is_exact(last):
    model, rows = nn.Sequential(nn.Linear(2, 1), last), torch.tensor([[1.0, 1], [1, 1]])
    model[0].load_state_dict({"weight": torch.tensor([[2.0, -1]]), "bias": torch.tensor([0.5])})
    bounds = IntervalBounds(TorchClassifier(model, rows.numpy(), (2,), "auto"), rows)
    assert bounds.worst_logits(rows - 1, rows, torch.tensor([0, 1])).tolist() == [[0, 2.5], [0.5, 0]]


def trainer(threat, method="ibp", width=1, activation=nn.ReLU):
    def make_model():
        return nn.Sequential(nn.Linear(width, 16), activation(), nn.Linear(16, 2))

    return AdversarialTrainer(
        make_model,
        threat,
        method=method,
        epochs=80,
        optimizer=lambda weights: torch.optim.Adam(weights, 0.05),
    )


@pytest.mark.parametrize(
    ("method", "threat"),
    [
        ("ibp", Threat(budgets={0: (-1.6, 0)})),
        ("ibp", Threat(1.6, sources=1)),
        ("mtl-ibp", Threat(1.6, target=0)),
    ],
)
def test_the_boundary_keeps_clear_of_the_threats_own_box(method, threat):
    X, y = np.array([[-1.0], [1.0]] * 4), np.array([0, 1] * 4)
    model = trainer(threat, method).fit(X, y)
    assert model.predict([[-2.0], [-1.0], [-0.6], [1.0]]).tolist() == [0, 0, 1, 1]
    assert model_risk(model, X, y, threat).safe.all()


def test_batch_normalisation_trains_with_the_statistics_that_the_bounds_read():
    fitted = (
        trainer(0.1, activation=lambda: nn.BatchNorm1d(16)).set_params(epochs=2).fit([[3.0], [5.0]], [0, 1])
    )
    assert not fitted.model_[1].running_mean.any() and fitted.model_[1].bias.any()


def test_what_intervals_cannot_cover_is_named():
    frame, y = pd.DataFrame({"a": [2.0, 0.5], "b": [0.5, 2.0]}), [0, 1]
    with pytest.raises(ValueError, match="cannot be trained on bounds, because the model uses gelu"):
        trainer(0.1, width=2, activation=nn.GELU).fit(frame, y)
    with pytest.raises(ValueError, match="formula of 'b' has no bound near row 1"):
        trainer(Threat(budgets={"a": 1}, derived={"b": "1 / a"}), width=2).fit(frame, y)
    with pytest.raises(ValueError, match="method must be"):
        trainer(0.1, "sabr").fit(frame, y)
    with pytest.warns(DataWarning, match="larger threat than yours"):
        trainer(Threat(0.1, 2), width=2).set_params(epochs=1).fit(frame, y)
