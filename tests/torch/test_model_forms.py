"""Models, labels and loaders in the forms that users hold them in."""

import warnings

import numpy as np
import pytest

from tests.torch.cases import RADIUS, Slab, analyzer_of, linear, nn, pair, slab_rows, torch

# isort: split
from certify.torch import pgd

X, y, GAPS = slab_rows()
BROKEN = GAPS < 4 * RADIUS
DataLoader = torch.utils.data.DataLoader


def broken(model, rows=X, labels=y, **settings):
    return pgd(model, rows, labels, radius=RADIUS, steps=2, restarts=2, **settings).success


def features(s, width=6):
    return (s - 0.1).expand(-1, width) * -torch.arange(1, width + 1, device=s.device)


@pytest.mark.parametrize(
    "head",
    [
        lambda s: (features(s), pair(s)),
        lambda s: [pair(s), features(s)],
        lambda s: (features(s), s),
        lambda s: (s.sum(), None, features(s).view(-1, 2, 3), (s > 0).long(), pair(s)),
    ],
)
def test_the_scores_are_found_by_their_shape(device, head):
    assert np.array_equal(broken(Slab(head).to(device)), BROKEN)


def test_an_embedding_with_no_room_for_the_labels_is_passed_over():
    model = Slab(lambda s: (features(s, 2), torch.cat([-s, s, s - 9], 1)))
    labels = np.append(y[:-1], 2)
    assert np.array_equal(broken(model, labels=labels), BROKEN | (labels == 2))


def test_scores_that_are_in_doubt_are_named_by_the_caller():
    model = Slab(lambda s: (features(s, 2), pair(s)))
    with pytest.raises(ValueError, match=r"outputs 0 and 1 .* output_key="):
        broken(model)
    assert np.array_equal(broken(model, output_key=1), BROKEN)
    named = Slab(lambda s: {"embedding": features(s), "out": pair(s)})
    with pytest.raises(TypeError, match="keys are 'embedding', 'out'"):
        broken(named)
    assert np.array_equal(broken(named, output_key="out"), BROKEN)
    with pytest.raises(ValueError, match="output_key is 'out', but the model returns 0, 1"):
        broken(model, output_key="out")


def test_digits_as_text_give_the_risk_of_the_numbers():
    rows, labels = np.eye(12), np.arange(12)
    ten, twelve = (linear(rows[:n], np.zeros(n)) for n in (10, 12))
    for chosen in (slice(10), slice(3, 7)):
        assert not broken(ten, rows[chosen], labels[chosen].astype(str)).any()
    with pytest.warns(UserWarning, match=r"numbers as text.*classes="):
        broken(twelve, rows, labels.astype(str))
    assert not broken(twelve, rows, labels.astype(str), classes=labels.astype(str)).any()


def plain():
    layers = (
        linear(np.ones((1, 4)), [0]),
        nn.BatchNorm1d(1, eps=1e-12),
        nn.ReLU(),
        linear([[-1.0], [1.0]], [2.0, -2.0]),
    )
    return nn.Sequential(*layers).eval()


FORMS = {
    "scripted": torch.jit.script,
    "frozen": lambda model: torch.jit.freeze(torch.jit.script(model)),
    "frozen trace": lambda model: torch.jit.freeze(torch.jit.trace(model, torch.tensor(X))),
    "frozen inside": lambda model: nn.Sequential(torch.jit.freeze(torch.jit.script(model))),
    "export of 8 rows": lambda model: torch.export.export(model, (torch.tensor(X[:8]),)).module(),
    "export of 1 row": lambda model: torch.export.export(model, (torch.tensor(X[:1]),)).module(),
}


@pytest.mark.parametrize("form", FORMS)
def test_scripts_and_exports_are_attacked_and_proved(form):
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated.
        model = FORMS[form](plain())
    rows = X[:37].astype(float)  # Not the model's dtype, which a frozen module has no parameter to show.
    assert np.array_equal(broken(model, rows, y[:37]), BROKEN[:37])
    assert np.array_equal(analyzer_of(model, rows, RADIUS).prove(rows, y[:37], 0)[0], ~BROKEN[:37])


def test_an_exported_program_is_taken_as_it_is():
    assert np.array_equal(broken(torch.export.export(plain(), (torch.tensor(X[:64]),))), BROKEN)


def test_a_trace_that_holds_its_batch_size_says_so():
    with warnings.catch_warnings(action="ignore"):
        model = torch.jit.trace(Slab(lambda s: pair(s).view(5, 2)), torch.tensor(X[:5]))
    with pytest.raises(ValueError, match="fixed batch size"):
        broken(model)


def loader(**entries):
    return DataLoader(
        [dict(zip(entries, row, strict=True)) for row in zip(*entries.values(), strict=True)], 64
    )


def test_a_loader_of_dictionaries_is_read():
    numbers = np.arange(len(X))
    for batches in (loader(digit=y, scan=X), loader(index=numbers, label=y, image=X, mask=0 * X)):
        assert np.array_equal(broken(Slab(), batches, None), BROKEN)
    doubtful = loader(index=numbers, digit=y, scan=X)
    with pytest.raises(ValueError, match="keys 'index', 'digit', 'scan'"):
        broken(Slab(), doubtful, None)
    for keys in ("digit", ("scan", "digit")):
        assert np.array_equal(broken(Slab(), doubtful, keys), BROKEN)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(1, 2, batch_first=True)

    def forward(self, x):
        assert not torch.backends.cudnn.enabled
        return pair(x.sum(1, keepdim=True) - 2) + 0 * self.gru(x[..., None])[1][0]


@pytest.mark.skipif(
    not hasattr(torch.backends.cudnn, "rnn"), reason="this PyTorch has only the older setting"
)
def test_a_gru_with_the_newer_tf32_setting(device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn.rnn, "fp32_precision", "ieee")
    assert np.array_equal(broken(Recurrent().to(device)), BROKEN)
    assert torch.backends.cudnn.enabled and torch.backends.cudnn.rnn.fp32_precision == "ieee"
