import numpy as np
import pandas
import pytest
import torch
from sklearn.datasets import load_digits

from certify import Threat, model_risk
from certify._data import as_sample, within_image_range
from certify.torch import AdversarialTrainer, pgd

DIGITS = load_digits().data[:200]
NOISE = np.random.default_rng(0).random((200, 192))
WALKS = np.random.default_rng(0).normal(size=(200, 256)).cumsum(1) / 200 + 0.5


def default_bounds(X, threat=None, **others):
    sample = as_sample(X, np.arange(len(X)) % 2, threat, **others)
    return within_image_range(sample)[0].threat.bounds


@pytest.mark.parametrize(
    ("X", "high"),
    [
        (NOISE.reshape(-1, 3, 8, 8), 1),
        (NOISE.reshape(-1, 8, 8, 3) * 255, 255),
        ((NOISE[:, :64].reshape(-1, 8, 8) * 90).astype(np.uint8), 255),
        (DIGITS / 16, 1),
        (pandas.DataFrame(DIGITS * 15).add_prefix("pixel"), 255),
        (np.repeat(DIGITS / 16, 3, axis=1), 1),
        (np.repeat(DIGITS.reshape(-1, 8, 8) / 16, 2, axis=2), 1),
    ],
)
def test_images_get_their_range(X, high):
    assert default_bounds(X) == (0, high)


@pytest.mark.parametrize(
    "X",
    [
        NOISE,
        NOISE[:, :64].round(),
        NOISE.reshape(-1, 24, 8),
        WALKS,
        (DIGITS.reshape(-1, 1, 8, 8) - 5) / 6,
        NOISE.reshape(-1, 3, 8, 8) * 40,
        NOISE.reshape(-1, 3, 8, 8) * 4095,
    ],
    ids=["scaled table", "flags", "sensors", "series", "standardised", "spectrogram", "12 bits"],
)
def test_other_rows_get_none(X):
    assert default_bounds(X) is None


def test_given_bounds_stay_and_test_rows_count():
    assert default_bounds(DIGITS / 16, Threat(bounds=(-1, 2))) == (-1, 2)
    assert default_bounds(DIGITS / 16, X_test=DIGITS / 16 - 0.1) is None


def brightness_model():
    """On black images, only pixels below 0 can change its answer."""
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 1))
    model[1].load_state_dict({"weight": torch.ones(1, 64), "bias": torch.tensor([0.5])})
    return model


BLACK = np.zeros((4, 1, 8, 8), np.float32)


def test_pgd_stays_in_the_range_unless_asked():
    kept = pgd(brightness_model(), BLACK, [1] * 4, 0.03)
    assert kept.risk == 0
    assert "between 0 and 1" in str(kept)
    lifted = pgd(brightness_model(), BLACK, [1] * 4, 0.03, bounds=(None, None))
    assert lifted.risk == 1
    assert "between 0 and 1" not in str(lifted)
    assert "given bounds" not in str(lifted)


def test_the_trainer_stays_in_the_range_while_the_rows_do():
    trainer = AdversarialTrainer(
        brightness_model, 0.03, epochs=1, optimizer=lambda weights: torch.optim.SGD(weights, 0)
    ).fit(BLACK, [0, 1, 1, 1])
    kept, outside = (trainer.robust_loss(X, [1] * 4) for X in (BLACK, BLACK - 1e-3))
    assert (kept.value, outside.value) == (0, 1)
    assert "between 0 and 1" in str(kept)
    assert "between 0 and 1" not in str(outside)


def test_model_risk_stays_in_the_range_unless_asked():
    kept = model_risk(brightness_model(), BLACK, [1] * 4, 0.03)
    assert kept.safe.all()
    assert "between 0 and 1" in str(kept)
    assert model_risk(brightness_model(), BLACK, [1] * 4, Threat(0.03, bounds=(None, None))).attacked.all()
