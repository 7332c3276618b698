from collections import namedtuple

import numpy as np
import pytest

from tests.torch.cases import NORMS, RADIUS, Slab, assert_sound, linear, nn, pair, slab_rows, torch

# isort: split
from torch.utils.checkpoint import checkpoint

from certify import model_risk
from certify.torch import AttackWarning, pgd

X, y, GAPS = slab_rows()
VULNERABLE = GAPS < 4 * RADIUS
ATTACKS = [{"steps": 5, "restarts": 2}, {"steps": 40, "step_size": 0.01, "restarts": 1}]
HEADS = {
    "logits": pair,
    "huge logits": lambda s: 1e4 * pair(s),
    "tiny logits": lambda s: 1e-30 * pair(s),
    "softmax": lambda s: pair(s).softmax(1),
    "softmax layer": lambda s: nn.Softmax(1)(pair(10 * s)),
    "softmax by hand": lambda s: pair(s).exp() / pair(s).exp().sum(1, keepdim=True),
    "log softmax": lambda s: (1e4 * pair(s)).log_softmax(1),
    "a masked class": lambda s: torch.cat([pair(s), torch.full_like(s, -torch.inf)], 1),
    "one logit": lambda s: s,
    "one flat logit": lambda s: s[:, 0],
    "one squeezed logit": lambda s: s.squeeze(),
    "sigmoid": torch.sigmoid,
    "flat sigmoid": lambda s: nn.Sigmoid()(s).squeeze(1),
    "sigmoid by hand": lambda s: 1 / (1 + (-s).exp()),
    "sigmoid shifted in place": lambda s: (s.sigmoid() * 1).sub_(0.5),
    "log sigmoid": nn.LogSigmoid(),
    "both sigmoids": lambda s: torch.cat([1 - s.sigmoid(), s.sigmoid()], 1),
    "tanh": torch.tanh,
    "trailing axes": lambda s: pair(s)[:, :, None, None],
    "tuple": lambda s: (pair(s), s),
    "dict": lambda s: {"features": s, "logits": pair(s)},
    "attribute": lambda s: namedtuple("Output", "loss logits")(None, pair(s)),
}


@pytest.mark.parametrize("attack", ATTACKS, ids=["default", "fixed"])
@pytest.mark.parametrize("head", HEADS)
def test_any_usual_output_gives_the_exact_risk(device, head, attack):
    result = pgd(Slab(HEADS[head]).to(device), X, y, RADIUS, **attack)
    assert np.array_equal(result.success, VULNERABLE)


@pytest.mark.parametrize(
    "head",
    [
        lambda s: (1e4 * pair(s)).softmax(1),
        lambda s: (1e4 * s).sigmoid(),
        lambda s: (1e4 * pair(s)).softmax(1) * 1,
        lambda s: pair(s).detach(),
        lambda s: pair(s.sign()),
    ],
)
def test_vanishing_gradients_give_a_warning_and_the_exact_risk(device, head):
    with pytest.warns(AttackWarning, match="vanish") as caught:
        result = pgd(Slab(head).to(device), X, y, RADIUS, steps=20, restarts=2)
    assert np.array_equal(result.success, VULNERABLE)
    assert str(caught[0].message) in str(result) and caught[0].filename == __file__


@pytest.mark.parametrize("hide", [lambda z: (1e6 * z).softmax(1), torch.detach])
def test_hidden_gradients_in_many_dimensions(device, hide):
    rng = np.random.default_rng(0)
    weights, rows = rng.normal(size=(1, 100)), rng.normal(size=(100, 100)).astype(np.float32)
    model, s = Slab(lambda s: hide(pair(s))), rows @ weights[0]
    model.sum = linear(weights, [0.0])
    with pytest.warns(AttackWarning, match="vanish"):
        result = pgd(model.to(device), rows, s > 0, 0.1, restarts=1)
    assert result.risk >= np.mean(np.abs(s) < 0.085 * np.abs(weights).sum()) > 0.4


def test_gradients_that_are_not_finite(device):
    model = Slab(lambda s: pair(s + (s - s).sqrt())).to(device)
    with pytest.warns(AttackWarning, match="not finite"):
        assert np.array_equal(pgd(model, X, y, RADIUS, steps=20, restarts=1).success, VULNERABLE)


def test_nan_is_never_a_success(device):
    model = Slab(lambda s: pair(s).masked_fill(s < 0.1, torch.nan)).to(device)
    with pytest.warns(AttackWarning) as caught:
        assert pgd(model, X[y == 1], y[y == 1], RADIUS, steps=3, restarts=1).risk == 0
    assert any("NaN" in str(warning.message) for warning in caught)


def test_a_random_model_is_attacked_and_luck_does_not_add_up(device):
    model = Slab(lambda s: pair(s + 0.1 * torch.randn_like(s))).to(device)
    state = torch.get_rng_state()
    with pytest.warns(AttackWarning, match="random"):
        result, again = (pgd(model, X, y, RADIUS, steps=5) for _ in range(2))
    best_chances = torch.special.ndtr(torch.tensor(4 * RADIUS - GAPS) / 0.1)
    assert -0.08 < result.risk - float(best_chances.mean()) < 0.04
    assert np.array_equal(result.success, again.success) and torch.equal(state, torch.get_rng_state())


def test_batch_statistics_give_a_warning(device):
    model = Slab(before=nn.BatchNorm1d(4, track_running_stats=False)).to(device)
    with pytest.warns(AttackWarning) as caught:
        pgd(model, X[:9], y[:9], RADIUS, steps=2, restarts=1, batch_size=2)
    assert any("other rows" in str(warning.message) for warning in caught)


def test_one_output_that_could_be_either_can_be_named(device):
    model = Slab(lambda s: 0.25 + 0.2 * s.tanh()).to(device)
    with pytest.warns(AttackWarning, match="outputs="):
        pgd(model, X, y, 0)
    assert pgd(model, X, y, 0, outputs="logits").risk == np.mean(y == 0)
    assert pgd(model, X, y, 0, outputs="probabilities").risk == np.mean(y == 1)


def test_a_logit_that_happens_to_lie_between_0_and_1(device):
    assert pgd(Slab(lambda s: s).to(device), X[y == 1], y[y == 1], 0).risk == 0


class Counting(nn.Module):
    def __init__(self, fail_at=None):
        super().__init__()
        self.fail_at = fail_at
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("rebound", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.rebound = self.rebound + 1
        if self.calls == self.fail_at:
            raise KeyboardInterrupt
        return x


@pytest.mark.parametrize("fail_at", [None, 6])
def test_the_model_is_attacked_in_eval_mode_and_left_as_it_was(device, fail_at):
    frozen = nn.BatchNorm1d(4, eps=1e-12).eval().requires_grad_(False)
    layers = nn.Sequential(nn.BatchNorm1d(4, eps=1e-12), nn.Dropout(0.5), frozen, Counting(fail_at))
    model = Slab(before=layers).to(device)
    model.sum.weight.grad = torch.ones_like(model.sum.weight)

    def state():
        parameters = [(p.requires_grad, p.grad is None or p.grad.tolist()) for p in model.parameters()]
        values = {name: value.tolist() for name, value in model.state_dict().items()}
        return parameters, values, [m.training for m in model.modules()], [id(b) for b in model.buffers()]

    before = state()
    if fail_at:
        with pytest.raises(KeyboardInterrupt):
            pgd(model, X, y, RADIUS, steps=5)
    else:
        assert np.array_equal(pgd(model, X, y, RADIUS, steps=5).success, VULNERABLE)
    assert state() == before


@pytest.mark.parametrize("switch", [torch.no_grad, torch.inference_mode])
def test_gradients_switched_off(device, switch):
    model = Slab().to(device)
    with switch():
        assert np.array_equal(pgd(model, torch.tensor(X), y, RADIUS, steps=3).success, VULNERABLE)
        assert not torch.is_grad_enabled()


def test_weights_made_in_inference_mode(device):
    with torch.inference_mode():
        model = Slab(before=nn.BatchNorm1d(4, eps=1e-12)).to(device)
        assert np.array_equal(pgd(model, X, y, RADIUS, steps=3).success, VULNERABLE)
    assert model.training and model.sum.weight.is_inference()


def test_an_exported_model(device):
    rows, any_batch = torch.tensor(X, device=device), {0: torch.export.Dim("rows")}
    model = torch.export.export(Slab().to(device), (rows,), dynamic_shapes=[any_batch]).module()
    assert np.array_equal(pgd(model, X, y, RADIUS, steps=3).success, VULNERABLE)


def test_a_first_layer_that_works_in_place(device):
    model, rows = Slab(before=nn.ReLU(inplace=True)).to(device), torch.tensor(X, device=device)
    assert np.array_equal(pgd(model, rows, y, RADIUS, steps=3).success, VULNERABLE)


def test_a_recurrent_model(device):
    class Reader(nn.LSTM):
        def forward(self, x):
            return super().forward(x)[0][:, -1]

    torch.manual_seed(0)
    model, rows = Reader(2, 3, batch_first=True).to(device), X.reshape(-1, 2, 2)
    labels = model(torch.tensor(rows, device=device)).argmax(1).cpu().numpy()
    assert pgd(model, rows, labels, 2, steps=10).risk > 0.9


def test_a_model_with_no_parameters():
    assert pgd(nn.Identity(), [[1.0, 0.0], [0.1, 0.0]], [0, 0], 0.2).success.tolist() == [False, True]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_each_precision_stays_in_the_ball_after_rounding(device, dtype, norm):
    dtype = getattr(torch, dtype)
    model, rows = Slab().to(device, dtype), torch.tensor(X).to(dtype)
    s = rows.double().sum(1).numpy() - 2
    result = pgd(model, rows, s > 0, RADIUS, norm=norm, steps=10, restarts=2)
    reach = {"linf": 4, "l2": 2, "l1": 1}[norm] * RADIUS
    clear = np.abs(np.abs(s) - reach) > 3 * torch.finfo(dtype).eps
    assert np.array_equal(result.success[clear], np.abs(s[clear]) < reach)
    assert np.array_equal(torch.tensor(result.examples).to(dtype).double().numpy(), result.examples)
    assert_sound(result, model, rows.double().numpy(), s > 0)
    assert all(p.dtype == dtype for p in model.parameters())


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_list_of_bfloat16_tensors_is_read_like_their_stack(needs_gradient):
    rows = torch.tensor(X[:20]).bfloat16().requires_grad_(needs_gradient)
    expected = pgd(Slab(), rows, y[:20], RADIUS).success
    assert expected.any()
    for given in (list(rows), [list(row) for row in rows]):
        assert np.array_equal(pgd(Slab(), given, y[:20], RADIUS).success, expected)
    assert np.array_equal(model_risk(Slab(), tuple(rows), y[:20], RADIUS).attacked, expected)


class Checkpointed(Slab):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=True)


def test_reentrant_checkpointing_is_attacked_and_leaves_no_gradients():
    model = Checkpointed()
    assert np.array_equal(pgd(model, X, y, RADIUS).success, pgd(Slab(), X, y, RADIUS).success)
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())
    assert not model_risk(model, X, y, RADIUS).undecided.any()
