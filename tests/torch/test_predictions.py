import numpy as np
import pytest

from tests.torch.cases import Slab, linear, slab_rows

# isort: split
from certify._networks import Rescaled, predicted_labels
from certify.torch import pgd

X, y, GAPS = slab_rows()


def test_predictions_take_the_callers_labels(device):
    model, words = Slab().to(device), np.array(["small", "large"])[y]
    assert np.array_equal(predicted_labels(model, X, [0]), y)
    assert np.array_equal(predicted_labels(model, X, [1, -1]), 2 * y - 1)
    assert np.array_equal(predicted_labels(model, X, words, ["small", "large"]), words)
    assert predicted_labels(model, X, y == 1).dtype == bool and model.training
    with pytest.raises(ValueError, match="classes="):
        predicted_labels(model, X, ["a", "b", "c"])


def test_more_classes_than_the_labels_type_holds(device):
    model = linear(np.zeros((300, 4)), np.arange(300.0)).to(device)
    assert predicted_labels(model, X[:2], np.zeros(2, np.uint8)).tolist() == [299, 299]


def test_a_rescaled_model_is_attacked_in_scaled_units(device):
    divisors = np.array([1, 2, 3, 4.0])
    result = pgd(Rescaled(Slab().to(device), divisors, (2, 2)), X / divisors, y, 0.02, steps=2)
    assert np.array_equal(result.success, 0.02 * divisors.sum() > GAPS)
