from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import certify
from tests.torch.cases import NORMS, RADIUS, Slab, assert_sound, linear, nn, pair, slab_rows, torch

# isort: split
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader, TensorDataset

from certify._models.networks import ascent, attack
from certify.torch import pgd

X, y, GAPS = slab_rows()
VULNERABLE = GAPS < 4 * RADIUS
PAIRS = TensorDataset(torch.tensor(X), torch.tensor(y))
INPUTS = {
    "float64": (X.astype(float), y),
    "lists": (X.tolist(), y.tolist()),
    "tensors": (torch.tensor(X, requires_grad=True), torch.tensor(y)),
    "frame": (pd.DataFrame(X), pd.Series(y)),
    "images": (X.reshape(-1, 1, 2, 2), y[:, None]),
    "reversed columns": (X[:, ::-1], y),
    "column order": (np.asfortranarray(X), y),
    "big-endian": (X.astype(">f4"), y),
    "read-only": (np.broadcast_to(X, X.shape), y.astype(np.uint8)),
    "loader": (DataLoader(PAIRS, batch_size=33), None),
    "dataset": (PAIRS, None),
    "float labels": (X, y.astype(np.float32)),
    "boolean labels": (X, y == 1),
    "signs": (X, 2 * y - 1),
    "0 and 2": (X, 2 * y),
    "words": (X, np.array(["no", "yes"])[y]),
}


@pytest.fixture
def model(device):
    return Slab().to(device)


def rows_differentiated(model):
    counts = []
    model.register_forward_pre_hook(lambda _, given: counts.append(len(given[0]) * given[0].requires_grad))
    return counts


@pytest.mark.parametrize("form", INPUTS)
def test_any_form_of_input(model, form):
    assert np.array_equal(pgd(model, *INPUTS[form], radius=RADIUS, steps=2).success, VULNERABLE)


def test_classes_name_the_outputs_and_an_assumed_order_is_stated(model):
    words = np.array(["small", "large"])[y]
    assert np.array_equal(pgd(model, X, words, RADIUS, classes=["small", "large"]).success, VULNERABLE)
    assert "sorted order: 'large', 'small'" in str(pgd(model, X, words, 0))
    assert pgd(model, X[:2], ["other", words[1]], 0, classes=["small", "large"]).success.tolist() == [1, 0]


def test_standardised_features_and_radius_0(device):
    model, labels = linear([[-1.0] * 4, [1.0] * 4], [0.0, 0.0]).to(device), y.copy()
    rows = (X - 0.5) * 7
    assert np.array_equal(pgd(model, rows, y, 7 * RADIUS, steps=2).success, VULNERABLE)
    labels[:30] ^= 1
    unmoved = pgd(model, rows, labels, 0)
    assert unmoved.risk == unmoved.clean_error == 0.15 and np.array_equal(unmoved.examples, rows)


def test_integer_pixels_move_by_fractions(device):
    model = linear([[0.0], [1.0]], [0.0, -254.5]).to(device)
    result = pgd(model, np.array([[255], [254], [0]], np.uint8), [1, 0, 0], 0.75, bounds=(0, 255))
    assert result.examples[:, 0].tolist() == [254.25, 254.75, 0]


@pytest.mark.parametrize("norm", NORMS)
def test_rows_at_the_edge_of_bounds_that_differ_by_column(model, norm):
    bounds = np.array([0.3, 0.4, 0.5, 0.1]), np.array([0.7, 0.6, 0.5, np.inf])
    rows = X.clip(*bounds)
    result = pgd(model, rows, rows.sum(1) > 2, 0.1, norm=norm, bounds=bounds, steps=3)
    assert_sound(result, model, rows, rows.sum(1) > 2, bounds)
    assert 0.2 < result.risk < 1 and "bounds" in str(result)


def test_bounds_may_differ_from_the_rows_by_rounding(model):
    rows = X.clip(np.float32(0.35), np.float32(0.6))
    examples = pgd(model, rows, y, RADIUS, bounds=(0.35, 0.6), steps=2).examples
    assert float(examples.max()) == float(rows.max()) > 0.6


def test_rows_far_from_the_origin(device):
    model = linear([[0.0], [1.0]], [0.0, -1e6]).to(device)
    rows = 1e6 + np.arange(1, 40, dtype=np.float32)[:, None] / 16
    result = pgd(model, rows, [1] * 39, 1.05, steps=5)
    assert result.success.sum() == 16
    assert_sound(result, model, rows, 1)


def test_a_sweep_keeps_the_order_of_its_radii(model):
    radii = np.array([0.08, 0, 0.02, 0.05, 0.02])
    result = pgd(model, X, y, radii, steps=2)
    assert np.array_equal(result.success, 4 * radii[:, None] > GAPS)
    assert np.array_equal(result.risk, result.success.mean(1)) and np.array_equal(result.radius, radii)
    for radius, success in zip(radii, result.success, strict=True):
        assert np.abs(result.examples.astype(float) - X)[success].max(initial=0) <= radius


def test_restarts_and_radii_only_add_successes(device):
    model = Slab(lambda s: pair((60 * s).sin() - 0.9)).to(device)
    weak = {"steps": 1, "step_size": 1e-4}
    one, many = (pgd(model, X, 0 * y, RADIUS, restarts=count, **weak) for count in (1, 12))
    assert (many.success >= one.success).all() and many.risk > one.risk + 0.3
    sweep = pgd(model, X, 0 * y, np.linspace(0, 0.1, 6), restarts=1, **weak)
    assert (sweep.success[1:] >= sweep.success[:-1]).all() and sweep.risk[-1] < 1


def test_hops_leave_a_local_maximum_that_restarts_do_not(device):
    # Each column's slope points down, but for a ledge at the top of its range that is worth more.
    model = nn.Sequential(nn.Linear(24, 48), nn.ReLU(), nn.Linear(48, 1))
    model[0] = linear(np.vstack([np.eye(24), np.eye(24)]), np.repeat([2.0, -0.9], 24))
    model[2] = linear(np.repeat([[-1.0, 40.0]], 24, axis=1), [48.0 - 40])
    rows, labels = np.zeros((8, 24)), np.zeros(8)
    assert pgd(model.to(device), rows, labels, 1, step_size=0.1, outputs="logits").risk == 0
    assert pgd(model, rows, labels, 1, restarts=2, outputs="logits").risk == 0
    assert pgd(model, rows, labels, 1, outputs="logits").risk == 1


def test_the_seed_decides_also_with_two_threads(device):
    def examples(seed):
        return pgd(Slab().to(device), X, y, RADIUS, steps=3, step_size=0.01, rng=seed).examples

    with ThreadPoolExecutor(2) as pool:
        first, same, other = pool.map(examples, [1, np.random.default_rng(1), 2])
    assert np.array_equal(first, same) and not np.array_equal(first, other)


def test_broken_rows_cost_nothing_more(model):
    counts, rows = rows_differentiated(model), np.repeat([[0.499] * 4, [0.25] * 4], 100, axis=0)
    creeping = {"steps": 150, "step_size": 1e-7, "restarts": 2, "batch_size": 64}
    n_broken = pgd(model, rows, [0] * 200, RADIUS, **creeping).success.sum()
    assert max(counts) <= 64 and n_broken > 50
    first_runs_of_the_broken = sum(counts) - 300 * (200 - n_broken)
    assert 0 < first_runs_of_the_broken < 75 * n_broken


def test_a_row_that_no_longer_moves_costs_nothing_more(model):
    counts = rows_differentiated(model)
    assert np.array_equal(pgd(model, X, y, RADIUS, steps=150, restarts=1).success, VULNERABLE)
    assert sum(counts) <= 11 * len(X)


def test_restarts_of_few_rows_share_a_batch_and_stop_together(model):
    # About one start in six breaks row 0 at once, and none breaks row 1.
    counts, rows = rows_differentiated(model), np.array([[0.485] * 4, [0.25] * 4])
    result = pgd(model, rows, [0, 0], RADIUS, steps=30, step_size=1e-7, restarts=41, batch_size=80)
    assert result.success.tolist() == [True, False]
    assert counts.count(40) >= 29 and sum(counts) <= 30 * 41 + 30 + 40


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("step_size", [None, 0.01])
def test_a_gpu_is_read_only_every_tenth_step(model, norm, step_size, monkeypatch):
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            self.count += bool(waits & set(func.tags))
            return func(*args, **(kwargs or {}))

    interval = ascent.steps_between_reads(torch.device("cuda"))
    monkeypatch.setattr(ascent, "steps_between_reads", lambda device: interval)
    # Rows circle the crest of a wave, so that they neither break nor come to rest.
    model.head, counts = lambda s: pair((200 * s).sin() - 2), []
    attack = {"norm": norm, "bounds": (0, 1), "step_size": step_size, "restarts": 1}
    for steps in (10, 30):
        with Reads() as reads:
            pgd(model, X, 0 * y, 0.05, steps=steps, **attack)
        counts.append(reads.count)
    assert counts[1] - counts[0] == 2


@pytest.mark.parametrize("fault", ["ball", "box", "label"])
def test_a_false_success_is_caught(model, monkeypatch, fault):
    def faulty(rows, moves, *_):
        return rows + {"ball": 3, "box": 0.999, "label": 0}[fault] * np.sign(moves) * RADIUS

    monkeypatch.setattr(attack, "rounded_inwards", faulty)
    bounds = (0.25, 0.75) if fault == "box" else None
    assert_sound(pgd(model, X, y, RADIUS, bounds=bounds, steps=2, restarts=1), model, X, y, bounds)


class Memorizer(nn.Module):
    """The slab, but for a spike at each training row, too narrow for any gradient to find."""

    def __init__(self, rows, labels):
        super().__init__()
        self.slab, self.rows = Slab(), nn.Parameter(torch.tensor(rows))
        self.signs = nn.Parameter(torch.tensor(2.0 * labels - 1).float())

    def forward(self, x):
        hits = (x[:, None] == self.rows).all(2).float()
        return self.slab(x) + pair(9 * hits @ self.signs[:, None])


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("labelled", [False, True])
def test_from_witnesses_an_interpolator_loses_at_least_the_floor(device, norm, labelled):
    anchors, clean, _ = slab_rows(400, seed=1)
    noisy = clean ^ (np.random.default_rng(0).random(400) < 0.3)
    radius, probes, labels = {"linf": 0.08, "l2": 0.11, "l1": 0.2}[norm], X[GAPS > 0.33], y[GAPS > 0.33]
    floor = certify.risk_floor(
        anchors, noisy, radius, norm=norm, X_test=probes, y_test_clean=labels if labelled else None
    )
    model, attack = Memorizer(anchors, noisy).to(device), {"norm": norm, "steps": 2, "restarts": 1}
    assert pgd(model, probes, labels, radius, **attack).risk == 0
    result = pgd(model, probes, labels, radius, starts=anchors[floor.witnesses], **attack)
    assert result.success.sum() >= floor.n_vulnerable > 10 and result.lower_bound >= floor.lower_bound
    assert_sound(result, model, probes, labels)


def test_a_start_that_is_no_example_is_climbed_from(device):
    model = Slab(lambda s: pair((-(((s - 0.15) / 0.004) ** 2)).exp() - 0.9 - s.abs() / 10)).to(device)
    row, attack = np.full((1, 4), 0.5), {"steps": 60, "step_size": 1e-4, "restarts": 1}
    assert pgd(model, row + 0.001, [0], RADIUS, **attack).risk == 0
    assert pgd(model, row + 0.001, [0], RADIUS, starts=row + 0.0385, **attack).risk == 1


def test_progress_adds_up_to_the_whole(model, monkeypatch):
    fractions = []
    monkeypatch.setattr(
        "certify._models.networks.attack.progress_display",
        lambda shown: lambda title: nullcontext(fractions.append),
    )
    pgd(model, X, y, [0, 0.01, 1], steps=2, restarts=3, batch_size=64)
    assert sum(fractions) == pytest.approx(1) and max(fractions) < 0.2


def test_the_result_reads_and_plots(model):
    one, sweep = (pgd(model, X, y, radius, steps=2) for radius in (RADIUS, [0.1, 0.01]))
    assert f"broke {VULNERABLE.sum()} of 200 rows" in str(one) and "95% confidence" in str(one)
    assert all("true risk may be higher" in str(r) and len(repr(r)) < 200 for r in (one, sweep))
    assert one.evidence == "empirical" and isinstance(one.risk, float)
    measured, limits = sweep.plot().lines[:2]
    assert list(measured.get_ydata()) == sweep.risk[::-1].tolist() and limits.get_drawstyle() == "steps-post"
    assert one.plot().lines[1].get_ydata()[0] == one.lower_bound
    pyplot.close("all")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": len}, "model must be a torch.nn.Module"),
        ({"model": Slab(lambda s: (s > 0).long())}, "not labels"),
        ({"model": Slab(lambda s: s.sum())}, "one score per class for each row"),
        ({"model": Slab(lambda s: {"scores": s})}, "tensor of class scores"),
        ({"X": np.where(np.arange(4) == 2, np.nan, X)}, "row 0, column 2"),
        ({"X": X[:, :3]}, r"fails on rows of X, given in shape \(3,\)"),
        ({"y": y[1:]}, "199 labels for 200 rows"),
        ({"y": None}, "y is required"),
        ({"y": np.arange(200) % 3}, "pass classes="),
        ({"X": PAIRS}, "leave y out"),
        ({"X": DataLoader(X), "y": None}, "pairs of rows and labels"),
        ({"radius": None}, "radius is required"),
        ({"radius": [0.1, -1]}, "radius must be finite"),
        ({"radius": []}, "radius must be a number or"),
        ({"radius": "0.1"}, "radius must be a number"),
        ({"bounds": (0, 0.5)}, "outside bounds"),
        ({"bounds": (1, 0)}, "low at most high"),
        ({"bounds": 1}, r"bounds must be \(low, high\)"),
        ({"bounds": (np.zeros(3), 1)}, r"bounds must .* \(4,\)"),
        ({"steps": 0}, "steps must be at least 1"),
        ({"restarts": 0}, "restarts must be at least 1"),
        ({"step_size": 0}, "step_size must be above 0"),
        ({"starts": X[:5]}, "starts has 5 rows"),
        ({"starts": X[:, :3]}, "rows of starts"),
        ({"classes": [5, 6]}, "no label of y"),
        ({"classes": ["a", "b"]}, "the model has labels such as 'a' where y has 0"),
        ({"classes": [0, 0]}, "2 different labels"),
        ({"outputs": "scores"}, "outputs must be"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pgd(**{"model": Slab(), "X": X, "y": y, "radius": RADIUS, **change})
