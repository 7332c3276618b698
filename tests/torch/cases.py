"""Models whose adversarial risk is known in closed form. Importing this skips a test module without torch."""

import numpy as np
import pytest

from tests.oracle import distance_matrix

torch = pytest.importorskip("torch")
nn = torch.nn

NORMS = ["linf", "l2", "l1"]
DUAL_ORDER = {"linf": 1, "l2": 2, "l1": np.inf}
RADIUS = 0.055


class Slab(nn.Module):
    """`head` applied to s = sum(x) - 2; by default the logits (-s, s) / 2."""

    def __init__(self, head=None, before=None):
        super().__init__()
        self.before, self.sum, self.head = (
            before or nn.Identity(),
            linear(np.ones((1, 4)), [-2]),
            head or pair,
        )

    def forward(self, x):
        return self.head(self.sum(self.before(x).flatten(1)))


def pair(s):
    return torch.cat([-s, s], 1) / 2


def linear(weights, biases, dtype=torch.float32):
    layer = nn.Linear(*np.shape(weights)[::-1], dtype=dtype)
    layer.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(biases)})
    return layer


def slab_rows(n=200, seed=0):
    """Rows, labels and each row's |s|."""
    X = np.random.default_rng(seed).uniform(0.25, 0.75, (n, 4)).astype(np.float32)
    s = X.sum(1, dtype=float) - 2
    return X, (s > 0).astype(int), np.abs(s)


def best_gain(slope, radius, norm, below=None, above=None):
    """The most that slope @ move reaches in the ball, with -below <= move <= above."""
    if below is None:
        return radius * np.linalg.norm(slope, DUAL_ORDER[norm])
    room, slope = np.where(slope > 0, above, below), np.abs(slope)
    if norm == "linf":
        return slope @ np.minimum(room, radius)
    if norm == "l1":
        gain = 0
        for column in np.argsort(-slope):
            gain, radius = gain + slope[column] * min(room[column], radius), max(0, radius - room[column])
        return gain
    low, high = 1e-9, 1e12
    for _ in range(60):
        middle = np.sqrt(low * high)
        fits = np.linalg.norm(np.minimum(middle * slope, room)) <= radius
        low, high = (middle, high) if fits else (low, middle)
    return slope @ np.minimum(low * slope, room)


def best_leads(weights, biases, X, y, radius, norm, bounds=None):
    """Per row, the most by which a wrong class of a linear model can lead."""

    def lead(x, label, rival):
        slope, room = (
            weights[rival] - weights[label],
            () if bounds is None else (x - bounds[0], bounds[1] - x),
        )
        return slope @ x + biases[rival] - biases[label] + best_gain(slope, radius, norm, *room)

    rivals = range(len(weights))
    return np.array([max(lead(x, k, c) for c in rivals if c != k) for x, k in zip(X, y, strict=True)])


def assert_sound(result, model, X, y, bounds=None):
    """Every success is in its ball and box and is misclassified; every other example is its row."""
    X, examples, success = np.asarray(X), result.examples, result.success
    assert examples.shape == X.shape
    assert (np.diag(distance_matrix(X, examples, result.norm)) <= result.radius).all()
    assert np.array_equal(examples[~success], X[~success])
    if bounds is not None:
        assert (examples >= bounds[0]).all() and (examples <= bounds[1]).all()
    predicted = model(torch.tensor(examples).to(next(model.parameters()))).argmax(1).cpu().numpy()
    assert np.array_equal(predicted != y, success)
    assert result.risk == success.mean()


def analyzer_of(model, X, radius, norm="linf", budgets=1.0, box=None):
    from certify._models.networks.analyzer import NetworkAnalyzer
    from certify._models.networks.classifier import TorchClassifier
    from certify._threat import Moves, norm_named

    rows = X.reshape(len(X), -1)
    box = box and tuple(np.full(rows.shape[1], end, float) for end in box)
    moves = Moves.of(radius, norm_named(norm), np.full(rows.shape[1], budgets, float), box)
    return NetworkAnalyzer(TorchClassifier(model, rows, X.shape[1:], "auto"), moves)
