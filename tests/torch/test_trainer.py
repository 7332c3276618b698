import pickle
from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

from tests.real_data import real_data
from tests.torch.cases import NORMS, nn, torch

# isort: split
from bench.networks import paper_mnist_learner, small_mnist_learner
from certify import Dataset, Threat, screen
from certify._models.networks.analyzer import NetworkAnalyzer
from certify.torch import AdversarialTrainer, pgd

rng = np.random.default_rng(0)
y = rng.integers(2, size=256)
# Column 0 is robust but wrong for a tenth of the rows. Column 1 is always right, by a hair.
X = (2 * y[:, None] - 1) * np.column_stack([np.where(rng.random(256) < 0.9, 1, -1), np.full(256, 0.1)])
FAST = {"epochs": 15, "steps": 2, "optimizer": partial(torch.optim.Adam, lr=0.2), "eval_steps": 3}


def trainer(radius=0.3, make_model=partial(nn.Linear, 2, 2), **settings):  # noqa: B008
    return AdversarialTrainer(make_model, radius, **{**FAST, **settings})


def recording(seen):
    def make_model():
        model = nn.Linear(2, 2)
        model.register_forward_pre_hook(lambda m, given: seen.append((m.training, given[0].detach().cpu())))
        return model

    return make_model


@pytest.mark.parametrize("norm", NORMS)
def test_it_gives_up_the_brittle_column_that_ordinary_training_takes(device, norm):
    robust, ordinary = (trainer(radius, norm=norm, device=device).fit(X, y) for radius in (0.3, 0))
    assert ordinary.score(X, y) == 1 and pgd(ordinary.model_, X, y, 0.3, norm=norm, steps=2).risk > 0.9
    loss = robust.robust_loss(X, y)
    assert np.array_equal(loss.failed, (X[:, 0] > 0) != y)
    assert (loss.evidence, loss.radius, loss.norm) == ("proved", 0.3, norm) and loss.bound == "exact"
    assert next(robust.model_.parameters()).device.type == device


def test_each_fit_starts_afresh_from_the_seed(device):
    state, first = torch.get_rng_state(), trainer(epochs=2, device=device).fit(X, y)
    assert torch.equal(state, torch.get_rng_state())
    earlier, copy = first.model_, clone(first)
    assert not hasattr(copy, "model_")
    with torch.no_grad():
        assert first.fit(X, y).model_ is not earlier and torch.equal(first.model_.weight, earlier.weight)
    assert torch.equal(copy.fit(X, y).model_.weight, earlier.weight)
    assert not torch.equal(copy.set_params(rng=1).fit(X, y).model_.weight, earlier.weight)
    assert np.array_equal(pickle.loads(pickle.dumps(first)).predict(X), first.predict(X))


def test_the_radius_warms_up_within_the_bounds(device):
    seen, rows = [], np.zeros((8, 2))
    trainer(1, recording(seen), epochs=10, warmup=0.5, bounds=(-9, 0.5), device=device).fit(rows, y[:8])
    batches = [batch for training, batch in seen if training]
    assert [-float(batch.min()) for batch in batches] == pytest.approx([0.2, 0.4, 0.6, 0.8] + [1] * 6)
    assert max(batch.max() for batch in batches) == 0.5


def test_radius_0_trains_on_each_row_once_an_epoch_with_no_attack(device):
    seen, rows = [], np.arange(130.0).reshape(65, 2)
    trainer(0, recording(seen), epochs=1, device=device).fit(rows, y[:65])
    modes = [training for training, _ in seen]
    assert modes[modes.index(True) :] == [True, True]
    assert sorted(torch.cat([batch for training, batch in seen if training]).tolist()) == rows.tolist()


def test_the_attack_does_not_feed_batch_normalisation(device):
    def make_model():
        return nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(0.1), nn.Linear(2, 2))

    model = trainer(0.3, make_model, epochs=3, device=device).fit(X[:65], y[:65]).model_
    assert model[0].num_batches_tracked == 6 and not model.training


def test_restarts_train_on_the_greatest_loss(device):
    still = {"epochs": 1, "steps": 1, "step_size": 1e-6, "optimizer": partial(torch.optim.SGD, lr=0)}
    one, many = (trainer(2, restarts=n, warmup=0, device=device, **still).fit(X, y) for n in (1, 10))
    assert many.loss_curve_[0] > 1.3 * one.loss_curve_[0]


@pytest.mark.parametrize("names", [["yes", "no"], [-1, 1], [False, True], [1, 4], [(0, "a"), 7.5]])
@pytest.mark.parametrize(
    "make_model",
    [
        partial(nn.Linear, 2, 1),
        partial(nn.Linear, 2, 5),
        lambda: nn.Sequential(nn.Linear(2, 1), nn.Sigmoid()),
        lambda: nn.Sequential(nn.Linear(2, 3), nn.Softmax(1)),
    ],
)
def test_predictions_are_in_the_callers_labels(device, names, make_model):
    labels = [names[label] for label in y]
    rows = X * [0, 10]
    fitted = trainer(0, make_model, epochs=4, device=device).fit(rows, labels)
    assert fitted.predict(rows).tolist() == labels
    unseen = "maybe" if "yes" in names else 9
    assert fitted.robust_loss(rows[:3], [unseen, *labels[1:3]]).failed.tolist() == [True, False, False]
    assert fitted.robust_loss(rows[:1], [unseen]).value == 1


def test_frames_are_matched_by_column_and_loaders_are_read(device):
    frame = pd.DataFrame(X, columns=["a", "b"])
    fitted = trainer(0, device=device).fit(frame, y)
    assert np.array_equal(fitted.predict(frame[["b", "a"]]), y)
    loader = torch.utils.data.DataLoader(list(zip(X, y, strict=True)), batch_size=50)
    assert float(trainer(0, device=device).fit(loader).robust_loss(loader)) == 0
    with pytest.raises(ValueError, match="shape"):
        fitted.predict(np.zeros((2, 3)))


def test_progress_adds_up_to_the_whole(monkeypatch):
    fractions = []
    monkeypatch.setattr(
        "certify._learners.adversarial.progress_display",
        lambda shown: lambda title: nullcontext(fractions.append),
    )
    trainer(epochs=2).fit(X, y)
    assert fractions == [1 / 8] * 8


def test_the_defaults_learn_mnist_and_withstand_what_breaks_ordinary_training():
    data = real_data("mnist")
    rows, labels = data["X"][:4200] / 255, data["y"][:4200]
    robust, ordinary = (
        small_mnist_learner(radius, epochs=2, steps=2).fit(rows[:4000], labels[:4000]) for radius in (0.15, 0)
    )
    found, found_in_ordinary = (
        pgd(fitted.model_, rows[4000:], labels[4000:], 0.15, bounds=(0, 1), steps=10, restarts=1)
        for fitted in (robust, ordinary)
    )
    assert found.clean_error < 0.15 and found.risk < 0.35 and found_in_ordinary.risk > 0.6


def test_the_papers_settings_take_the_papers_steps(device):
    seen, rows = [], np.full((32, 2), 0.5)
    learner = paper_mnist_learner(make_model=recording(seen), device=device)
    learner.fit(rows, y[:32])
    first, second = (place for place, (training, _) in enumerate(seen) if training)
    attack = torch.stack([batch for _, batch in seen[first + 1 : second]])
    climbs, ends = attack[:400].view(10, 40, 32, 2), attack[400:]
    assert len(ends) == 10 and len(climbs[:, 0].unique()) == 10 * 32 * 2
    assert float(climbs.diff(dim=1).abs().median()) == pytest.approx(0.01, rel=1e-3)
    assert float((climbs - 0.5).abs().max()) == pytest.approx(0.3)
    assert (seen[second][1] == ends).all(2).any(0).all()


def test_the_callers_autocast_changes_nothing(device):
    plain = trainer(epochs=3, device=device).fit(X, y)
    with torch.autocast(device, torch.bfloat16):
        fitted = trainer(epochs=3, device=device).fit(X, y)
        labels, loss = fitted.predict(X), fitted.robust_loss(X, y)
        assert torch.is_autocast_enabled(device)
    assert torch.equal(fitted.model_.weight, plain.model_.weight) and np.array_equal(labels, plain.predict(X))
    assert str(loss) == str(plain.robust_loss(X, y))


def test_it_passes_scikit_learns_checks():
    results = check_estimator(trainer(0, partial(nn.LazyLinear, 10), epochs=4), on_fail=None, on_skip=None)
    assert len(results) > 50
    assert [(one["check_name"], one["exception"]) for one in results if one["status"] == "failed"] == []


def test_it_trains_against_its_threat_and_keeps_it(device):
    frame = pd.DataFrame({"name": "a", "loud": X[:, 0], "faint": X[:, 1], "label": y})
    for column, leans_on_faint in (("loud", True), ("faint", False)):
        threat = Threat(budgets={column: 0.3}, ignore="name")
        fitted = trainer(threat, device=device).fit(frame, "label")
        fitted = pickle.loads(pickle.dumps(fitted))
        assert (fitted.score(frame[["faint", "loud"]], y) == 1) == leans_on_faint
        assert fitted.feature_names_in_.tolist() == ["loud", "faint"] and clone(fitted).radius == threat
    data = Dataset(X, y, columns=("loud", "faint"))
    assert np.array_equal(trainer(0, device=device).fit(data).predict(data), y)


def test_a_loss_is_proved_only_as_far_as_the_proof_goes(monkeypatch):
    fitted = trainer(proof_time=np.inf).fit(X, y)
    exact, prove = fitted.robust_loss(X, y), NetworkAnalyzer.prove
    assert screen(X, y, 0.3, max_loss=0.2, learner=fitted).evidence == "proved"
    assert trainer(proof_time=0).fit(X, y).robust_loss(X, y).bound == "lower"

    def loose(self, rows, *arguments):
        safe, points = prove(self, rows, *arguments)
        return safe & (rows[:, 1] > 0), points

    monkeypatch.setattr(NetworkAnalyzer, "prove", loose)
    monkeypatch.setattr(
        "certify._models.networks.analyzer._ATTACKS", {}
    )  # The quick attack has found all there is.
    unproved = exact.failed | (y == 0)
    for max_loss, bound, failed in [
        (None, "lower", exact.failed),
        (0.3, "lower", exact.failed),
        (0.7, "upper", unproved),
    ]:
        loss = fitted.robust_loss(X, y, max_loss=max_loss)
        assert loss.bound == bound and np.array_equal(loss.failed, failed)
    screening = screen(X, y, 0.3, max_loss=0.2, learner=fitted)
    assert (screening.verdict, screening.evidence) == ("accept", "empirical")


def test_an_unsupported_layer_leaves_the_loss_empirical():
    fitted = trainer(0.3, lambda: nn.Sequential(nn.Linear(2, 4), nn.GELU(), nn.Linear(4, 2)), epochs=2).fit(
        X, y
    )
    assert fitted.robust_loss(X, y, max_loss=1).bound == "lower"


SHARED = nn.Linear(2, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"make_model": SHARED}, "function that builds"),
        ({"make_model": lambda: SHARED}, "new weights"),
        ({"make_model": dict}, "must return a torch.nn.Module"),
        ({"optimizer": torch.optim.SGD(SHARED.parameters())}, "function of the parameters"),
        ({"radius": -1}, "radius"),
        ({"epochs": 0}, "epochs"),
        ({"warmup": 2}, "warmup"),
        ({"eval_steps": 0}, "eval_steps"),
        ({"bounds": (0, 1)}, "outside bounds"),
        ({"device": "tpu"}, "device"),
        ({"device": "cuda:99"}, "no GPU"),
        ({"proof_time": -1}, "proof_time"),
        ({"radius": Threat(0.1, free=[1])}, "free column 1 .* give it bounds"),
        ({"radius": Threat(0.1, "cosine")}, "cosine"),
        ({"radius": Threat(0.1, 1), "norm": 2}, "the Threat has norm"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trainer(**settings).fit(X, y)


def test_other_mistakes_are_named():
    with pytest.raises(NotFittedError):
        trainer().predict(X)
    with pytest.raises(ValueError, match="3 different labels"):
        trainer().fit(X, np.arange(256) % 3)
    with pytest.raises(FloatingPointError, match="epoch 1"):
        trainer(optimizer=partial(torch.optim.SGD, lr=1e30)).fit(1e30 * X, y)


def test_a_fit_that_fails_leaves_the_earlier_model_whole():
    fitted = trainer(epochs=2).fit(X, y)
    before = fitted.predict(X)
    with pytest.raises(ValueError, match="3 different labels"):
        fitted.fit(X, np.array(["a", "b", "c"])[np.arange(len(X)) % 3])
    assert np.array_equal(fitted.predict(X), before)
