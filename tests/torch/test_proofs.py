"""Bounds on networks against the module itself, closed forms, and an exact enumeration."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from tests.torch.cases import NORMS, Slab, analyzer_of, best_leads, linear, nn, pair, slab_rows, torch

# isort: split
from certify._models.networks.proofs import ProofSettings, relaxed
from certify._threat.tensors import InputRegion

F = nn.functional


class Forward(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def residual(x, first, second, norm, last):
    x = first(x)
    out = norm(second(F.relu(x)))
    out += x
    return last(F.adaptive_avg_pool2d(out.relu_(), 1).flatten(1))


def hooked():
    layer = nn.Linear(72, 3)
    layer.register_forward_hook(lambda module, given, result: -2 * result.relu())
    return nn.Sequential(nn.Flatten(), layer)


def ending(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(3))


ARCHITECTURES = {
    "strided": lambda: ending(
        nn.Conv2d(2, 4, 3, 2, 1), nn.ReLU(True), nn.Conv2d(4, 2, 2, groups=2), nn.ReLU()
    ),
    "same and dilated": lambda: ending(nn.Conv2d(2, 2, 3, padding="same", dilation=2), nn.LeakyReLU(0.2)),
    "transposed": lambda: ending(nn.ConvTranspose2d(2, 1, 2, 2), nn.ReLU6(), nn.AvgPool2d(3, 2, 1)),
    "max pool": lambda: ending(nn.Conv2d(2, 2, 1), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.ReLU()),
    "one axis": lambda: ending(
        nn.Flatten(2), nn.Conv1d(2, 2, 5), nn.ReLU(), nn.MaxPool1d(2), nn.AvgPool1d(2)
    ),
    "batch norm": lambda: ending(nn.Flatten(), nn.Linear(72, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Dropout()),
    "dense on an axis": lambda: ending(nn.Linear(6, 2), nn.Hardtanh(-0.1, 0.2), nn.ZeroPad2d(1)),
    "residual": lambda: Forward(
        residual, nn.Conv2d(2, 3, 3), nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.Linear(3, 3)
    ),
    "arithmetic": lambda: ending(
        Forward(lambda x: torch.cat([(x - 0.5) / 0.2, 1 - x.abs(), -x.flip(2) * 3], 1).permute(0, 2, 1, 3)),
        Forward(lambda x: x.relu()[:, 1:].mean(3) + x[:, :1].sum(3)),
    ),
    "hook": hooked,
}


def built(name, device):
    torch.manual_seed(0)
    model = ARCHITECTURES[name]()
    model(3 * torch.randn(8, 2, 6, 6) + 1)  # Gives batch normalisation its statistics.
    return model.eval().to(device)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_bounds_hold_the_modules_scores_and_close_in_on_them(device, name):
    model, X = built(name, device), np.random.default_rng(0).normal(size=(2, 2, 6, 6)).astype(np.float32)
    analyzer = analyzer_of(model, X, 0)
    analyzer.prove(X.reshape(2, -1), np.zeros(2, int), 0)
    assert analyzer.obstacle is None
    network, signs = analyzer.trace.network, torch.cat([torch.eye(3), -torch.eye(3)]).double().to(device)
    for radius in (0, 0.3):
        region = InputRegion.around(X.reshape(2, -1), analyzer.moves.with_radius(radius), network.device)
        relaxation = relaxed(network, region, ProofSettings(10**6, 2), lambda: None)[0]
        bound = relaxation.bound(network.last, signs.expand(2, -1, -1))
        corners = region.centers + radius * torch.randn(2, 50, 72, device=device).sign()
        points = torch.cat([bound.point, corners], 1)
        scores = model(points.float().view(-1, 2, 6, 6)).double().view(2, -1, 3)
        gaps = (scores @ signs.T).amin(1) - bound.values
        assert gaps.min() > 0 and (radius > 0 or gaps.max() < 1e-3)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("box", [None, (0, 1)])
def test_a_linear_model_is_decided_as_in_closed_form(device, norm, box):
    rng = np.random.default_rng(1)
    weights, biases, X = rng.normal(size=(3, 5)), np.zeros(3), rng.uniform(-0.3, 1.3, (300, 5)).clip(0, 1)
    y, budgets = (X @ weights.T).argmax(1), np.array([1, 0.5, 2, 3, 0.2])
    scaled_box = box and (box[0] / budgets, box[1] / budgets)
    leads = best_leads(weights * budgets, biases, X / budgets, y, 0.2, norm, scaled_box)
    analyzer = analyzer_of(linear(weights, biases, torch.float64).to(device), X, 0.2, norm, budgets, box)
    assert 0.1 < np.mean(leads < 0) < 0.9
    assert np.array_equal(analyzer.prove(X, y, 0)[0], leads < 0)
    assert np.array_equal(analyzer.attack(X, y, 1, rng)[0], leads > 0)


def least_lead(model, row, label, radius):
    """Of a perceptron with two hidden layers, by one linear program for each pattern of its units."""
    (W1, b1), (W2, b2), (W3, b3) = ((m.weight.detach().numpy(), m.bias.detach().numpy()) for m in model[::2])
    least, box = np.inf, np.column_stack([row - radius, row + radius])
    for pattern in itertools.product([0, 1], repeat=len(b1) + len(b2)):
        first, second = np.split(np.array(pattern), [len(b1)])
        V, c = W2 * first @ W1, W2 * first @ b1 + b2
        lead, sides = (W3[label] - W3[1 - label]) * second, 1 - 2 * np.array(pattern)
        best = linprog(lead @ V, sides[:, None] * np.vstack([W1, V]), -sides * np.append(b1, c), bounds=box)
        if best.status == 0:
            least = min(least, best.fun + lead @ c + b3[label] - b3[1 - label])
    return least


def perceptron(seed, *widths, dtype=torch.float32):
    rng = np.random.default_rng(seed)
    layers = [
        linear(rng.normal(size=(b, a)), rng.normal(size=b) / 3, dtype) for a, b in itertools.pairwise(widths)
    ]
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])


def test_splitting_closes_in_on_the_exact_lead():
    loose = 0
    for seed in range(5):
        model, row = perceptron(seed, 2, 3, 2, 2, dtype=torch.float64), np.zeros((1, 2))
        exact = least_lead(model, row[0], 0, 1)
        for shift, expected in ((-1e-6, False), (0.05, True)):
            with torch.no_grad():
                model[-1].bias[0] += shift - exact
            exact, analyzer = shift, analyzer_of(model, row, 1)
            assert analyzer.prove(row, np.array([0]), 3)[0][0] == expected
        loose += not analyzer.prove(row, np.array([0]), 1)[0][0]
    assert loose


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from(NORMS), st.floats(0.02, 0.5), st.booleans())
def test_no_attack_breaks_a_row_called_safe(seed, norm, radius, mixed):
    rng, model = np.random.default_rng(seed), perceptron(seed, 4, 8, 8, 3)
    X, budgets = rng.uniform(-1, 1, (24, 4)), [1, 0, 2, np.inf] if mixed else 1
    X[:, 3] /= 8
    analyzer = analyzer_of(model, X, radius, norm, budgets, (-np.array([1, 1, 1, 1 / 8]), [1, 1, 1, 1 / 8]))
    y = analyzer.outputs(X)
    safe, (broken, examples) = analyzer.prove(X, y, 3)[0], analyzer.attack(X, y, 1, rng)
    assert not (safe & broken).any() and np.mean(safe | broken) > 0.6
    assert analyzer.moves.allows(X, examples).all()
    assert np.array_equal(analyzer.outputs(examples) != y, broken)


def test_a_lead_that_float32_rounds_away_is_not_proved(device):
    # In real arithmetic class 1 leads by 1. In float32, 2**25 + 1 is 2**25, and the tie goes to class 0.
    row, one = np.ones((1, 1)), np.array([1])
    for dtype, expected in ((torch.float32, False), (torch.float64, True)):
        layers = linear([[1.0]], [2.0**25], dtype), linear([[0.0], [1.0]], [0, -(2.0**25)], dtype)
        analyzer = analyzer_of(nn.Sequential(*layers).to(device), row, 0)
        assert analyzer.outputs(row)[0] == analyzer.prove(row, one, 2)[0][0] == expected


def test_a_lead_that_the_softmax_rounds_away_is_not_proved(device):
    row, layer = np.ones((1, 1)), linear([[0.0], [1e-9]], [0, 0]).to(device)
    for model, expected in ((layer, True), (nn.Sequential(layer, nn.Softmax(1)), False)):
        analyzer = analyzer_of(model, row, 0.1)
        assert analyzer.outputs(row)[0] == analyzer.prove(row, np.array([1]), 0)[0][0] == expected


def test_a_model_that_may_overflow_is_not_proved(device):
    model = nn.Sequential(linear([[1e38]], [0]), nn.ReLU(), linear([[0.0], [1e-38]], [0, 1])).to(device)
    assert analyzer_of(model, np.ones((1, 1)), 0.5).prove(np.array([[1.0], [3.3]]), np.ones(2, int), 2)[
        0
    ].tolist() == [True, False]


X, y, GAPS = slab_rows()
HEADS = {
    "softmax": lambda s: pair(s).softmax(1),
    "log softmax": lambda s: pair(s).log_softmax(1),
    "one logit": lambda s: s[:, 0],
    "sigmoid": lambda s: s.sigmoid().squeeze(),
    "log sigmoid": F.logsigmoid,
    "beside other outputs": lambda s: (s.tanh().expand(-1, 9), pair(s)),
}


@pytest.mark.parametrize("head", HEADS)
def test_each_usual_head_is_proved_exactly(device, head):
    assert np.array_equal(analyzer_of(Slab(HEADS[head]).to(device), X, 0.05).prove(X, y, 0)[0], GAPS > 0.2)


def overwritten(s):
    scores = pair(s)
    scores[:, 0] *= -1
    return scores


@pytest.mark.parametrize(
    ("head", "named"),
    [
        (lambda s: pair(F.gelu(s)), "gelu"),
        (lambda s: pair(s.sigmoid() - 0.5), "sigmoid before its end"),
        (lambda s: pair(s).sigmoid(), "can tie"),
        (lambda s: pair(s * s), "mul with weights that depend"),
        (lambda s: pair(s if s.max() < 1e9 else -s), "branches"),
        (lambda s: pair(s if max(s[:, 0].tolist()) < 1e9 else -s), "branches"),
        (lambda s: pair(s + 1e-9 * s.mean()), "across the rows"),
        (lambda s: pair(s + 1e-9 * s.flip(0)), "across the rows"),
        (lambda s: pair(s + 1e-9 * torch.randn(1)), "randn"),
        (lambda s: pair(s + torch.randn_like(s)), "random"),
        (overwritten, "in place"),
    ],
)
def test_what_cannot_be_followed_is_named_and_proves_nothing(head, named):
    with warnings.catch_warnings(action="ignore"):
        analyzer = analyzer_of(Slab(head), X, 0.05)
    assert not analyzer.prove(X, y, 0)[0].any() and named in analyzer.obstacle
