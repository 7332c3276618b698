"""Modules that compute more than their traced operations show. None may get a false proof."""

import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.torch.cases import analyzer_of, linear, nn, torch

# isort: split
from torch.utils.checkpoint import checkpoint

from certify import model_risk

AGES = np.linspace(20, 65, 46, dtype=np.float32)[:, None]
YOUNG = np.zeros(len(AGES), int)


class WithBonus(nn.Module):
    """Class 0 leads at every age, unless `bonus` adds 1 or more."""

    def __init__(self, bonus):
        super().__init__()
        self.layer, self.bonus = linear([[0.01]], [-5.0]), bonus

    def forward(self, x):
        return self.layer(x) + 10 * self.bonus(x).reshape(-1, 1)


def scripted(thing):
    with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated TorchScript.
        return torch.jit.script(thing)


def reloaded(module):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(scripted(module), file := io.BytesIO())
        return torch.jit.load(io.BytesIO(file.getvalue()))


def listed(x):
    ages: list[list[float]] = x.tolist()
    return torch.tensor([1.0 if abs(row[0] - 65.31) < 0.01 else 0.0 for row in ages])


def copied_and_listed(x):
    return listed(torch.zeros(x.shape).copy_(x))


class Listed(nn.Module):
    def forward(self, x):
        return listed(x)


def narrow(age):
    """Too narrow for any sampled point to meet it, so only the reading itself can be noticed."""
    return abs(age - 65.31) < 0.01


class Custom(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return torch.from_numpy(narrow(x.detach().numpy()).astype(np.float32))

    @staticmethod
    def backward(context, gradient):
        return 0 * gradient


def in_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: narrow(x).float()).result()


def written_in_place(x):
    bonus = torch.zeros(len(x))
    bonus[narrow(x[:, 0])] = 1
    return bonus


def unless_it_fails(x):
    try:
        return torch.tensor(narrow(np.array(x.tolist())))
    except RuntimeError:
        return torch.zeros(len(x))


ESCAPES = {
    "tensor of tensors": lambda: lambda x: torch.tensor([narrow(row[0]) for row in x]),
    "on the input's device": lambda: lambda x: torch.tensor([narrow(row[0]) for row in x], device=x.device),
    "new_tensor": lambda: lambda x: x.new_tensor([[narrow(row[0])] for row in x]),
    "as_tensor by keyword": lambda: lambda x: torch.as_tensor(data=[narrow(row[0]) for row in x]),
    "legacy constructor": lambda: lambda x: torch.Tensor([narrow(row[0]) for row in x]),
    "list as an index": lambda: lambda x: torch.tensor([0.0, 1.0])[[narrow(x[:, 0]).long()[0]] * len(x),],
    "item": lambda: lambda x: torch.tensor([narrow(row[0].item()) for row in x]),
    "branch": lambda: lambda x: torch.ones(len(x)) if narrow(x).any() else torch.zeros(len(x)),
    "text": lambda: lambda x: torch.tensor([narrow(float(f"{row[0]:.3f}")) for row in x.detach()]),
    "dlpack": lambda: lambda x: torch.tensor(narrow(np.from_dlpack(x.detach()))),
    "caught failure": lambda: unless_it_fails,
    "scripted function": lambda: scripted(listed),
    "scripted copy": lambda: scripted(copied_and_listed),
    "scripted module": lambda: reloaded(Listed()),
    "autograd function": lambda: Custom.apply,
    "thread": lambda: in_a_thread,
    "mask": lambda: written_in_place,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ESCAPES)
def test_a_value_that_leaves_the_trace_means_no_proof(name):
    model = WithBonus(ESCAPES[name]())
    assert model(torch.tensor([[65.31]])) > 0
    analyzer = analyzer_of(model, AGES, 2)
    assert not analyzer.prove(AGES, YOUNG, 0)[0].any()
    assert analyzer.obstacle is not None


def hooked():
    layer = linear([[0.01]], [-5.0])
    layer.register_forward_hook(lambda _, given, z: z + 10 * torch.tensor([[a > 65] for (a,) in given[0]]))
    return layer


def with_another_forward():
    layer = linear([[0.01]], [-5.0])
    layer.forward = WithBonus(lambda x: torch.tensor([row[0] > 65 for row in x])).forward
    return layer


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make", [hooked, with_another_forward, lambda: scripted(WithBonus(Listed()))], ids=range(3)
)
def test_model_risk_gives_the_reason(make):
    risk = model_risk(make(), AGES, YOUNG, 2)
    assert not risk.safe.any()
    assert "reads or branches" in str(risk)


@pytest.mark.parametrize("is_odd", [lambda n: n == 1, lambda n: n > 40], ids=["alone", "in a large batch"])
def test_a_module_that_depends_on_the_size_of_its_batch_gets_no_proof(is_odd):
    analyzer = analyzer_of(WithBonus(lambda x: torch.full((len(x),), float(is_odd(len(x))))), AGES, 2)
    assert not analyzer.prove(AGES, YOUNG, 0)[0].any()
    assert "differ" in analyzer.obstacle


def test_scores_are_compared_at_the_corners_of_the_real_rows(monkeypatch):
    monkeypatch.setattr("certify._models.networks.tracing.reads_values", lambda *_: False)

    def unseen(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: (x > 66) / 100).result()  # It changes no label.

    analyzer = analyzer_of(WithBonus(unseen), AGES, 2)
    assert not analyzer.prove(AGES, YOUNG, 0)[0].any()
    assert "differ" in analyzer.obstacle


HARMLESS = {
    "shapes": lambda x: torch.zeros(x.shape[0], x.dim() - 1, dtype=x.dtype, device=x.device),
    "constants": lambda x: torch.tensor([0.0] * len(x)).to(x) * float(torch.ones(1).to(x.device)),
    "new constants": lambda x: x * float(x.new_tensor(0)) / torch.tensor([2.0], device=x.device),
    "indices": lambda x: 0 * x[:, [0]],
    "moved": lambda x: 0 * x.to("cpu").cpu().float(),
    "checkpoint": lambda x: checkpoint(lambda x: 0 * x, x, use_reentrant=True),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_reading_only_shapes_and_constants_keeps_the_proof(name):
    assert model_risk(WithBonus(HARMLESS[name]), AGES, YOUNG, 2).safe.all()


def test_large_inputs_that_cancel_keep_the_proof():
    times = 1.7e6 + AGES.astype(np.float64) / 3
    model = nn.Sequential(linear([[0.3]], [-0.3 * 1.7e6]), linear([[1.0]], [-9.0]))
    assert model_risk(model, times, YOUNG, 0.7).safe.all()


def test_what_a_hook_keeps_has_values():
    layer, kept = linear([[0.01]], [-5.0]), {"sum": 0, "all": []}

    def keep(module, given, scores):
        kept["sum"] = kept["sum"] + scores.detach().sum()
        kept["all"].append(scores.detach()[:, 0])

    layer.register_forward_hook(keep)
    assert model_risk(layer, AGES, YOUNG, 2).safe.all()
    assert float(kept["sum"]) == pytest.approx(float(torch.cat(kept["all"]).sum()), rel=1e-3)
