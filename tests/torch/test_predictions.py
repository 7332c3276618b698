import numpy as np
import pytest

from tests.torch.cases import Slab, linear, slab_rows

# isort: split
from certify._core.labels import as_labels
from certify._models.networks.estimators import LabelledModule

X, y, GAPS = slab_rows()


def predicted_labels(model, rows, labels, classes=None):
    return LabelledModule(model, rows, rows.shape[1:], as_labels(labels, None), classes).predict(rows)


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
