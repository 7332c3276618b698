"""PGD under budgets, fixed and free columns, on frames, and with groups."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.torch.cases import DUAL_ORDER, NORMS, Slab, slab_rows

# isort: split
from certify import Dataset, Threat
from certify._core.statistics import lower_limit
from certify.torch import pgd

X, y, GAPS = slab_rows()
FRAME = pd.DataFrame(X, columns=list("abcd"))
QUICK = {"steps": 3, "restarts": 2}


@pytest.mark.parametrize("norm", NORMS)
def test_budgets_give_the_exact_risk_and_fixed_columns_stay(device, norm):
    budgets = np.array([3, 0.7, 0, 0])
    result = pgd(Slab().to(device), FRAME, y, Threat(0.05, norm, budgets={"a": 3, "b": 0.7}), **QUICK)
    assert np.array_equal(result.success, 0.05 * np.linalg.norm(budgets, DUAL_ORDER[norm]) > GAPS)
    changes = (result.examples.astype(float) - X)[:, :2] / budgets[:2]
    assert np.linalg.norm(changes, {"linf": np.inf, "l2": 2, "l1": 1}[norm], axis=1).max() <= 0.05
    assert np.array_equal(result.examples[:, 2:], X[:, 2:]) and "'b' 0.7" in str(result)


@pytest.mark.parametrize("norm", NORMS)
def test_a_free_column_moves_through_its_box_at_any_radius(device, norm):
    model, room = Slab().to(device), np.where(y, X[:, 3] - 0.25, 0.75 - X[:, 3])
    threats = [Threat(r, norm, budgets={0: 1}, free=[3], bounds={3: (0.25, 0.75)}) for r in (0, 0.1)]
    result = pgd(model, X, y, threats, **QUICK)
    assert np.array_equal(result.success, [room > GAPS, room + 0.1 > GAPS]) and "free" in result.sentence
    assert pgd(model, X, y, Threat(0, norm, free=[3]), **QUICK).risk == 1


def test_a_scale_multiplies_the_budgets():
    result = pgd(Slab(), X, y, Threat(0.3, scale="std"), **QUICK)
    assert np.array_equal(result.success, 0.3 * X.std(0).sum() > GAPS)


def test_labels_groups_and_ignored_columns_stay_out_of_the_model():
    frame = FRAME.assign(note="text", label=y, patient=np.arange(200) // 10)
    result = pgd(Slab(), frame, "label", Threat(1, ignore="note"), groups="patient", **QUICK)
    assert result.risk == 1 and result.lower_bound == lower_limit(20, 20, 0.05)
    assert "independent_test_groups" in json.loads(result.to_json())["assumptions"]


def test_of_a_dataset_the_test_rows_are_attacked():
    data = Dataset(X[:50], y[:50], X_test=X[50:], y_test_clean=y[50:])
    assert np.array_equal(pgd(Slab(), data, radius=0.05, **QUICK).success, GAPS[50:] < 0.2)


@pytest.mark.parametrize(
    ("rows", "radius", "message"),
    [
        (FRAME.assign(d="text"), 0.1, "column 'd' of X has categories"),
        (FRAME.assign(d=np.nan), 0.1, "column 'd' of X has missing"),
        (X, Threat(0.1, "cosine"), "cosine"),
        (X, [Threat(0.1), Threat(0.2, 2)], "differ only in their radius"),
    ],
)
def test_what_cannot_be_honoured_is_named(rows, radius, message):
    with pytest.raises(ValueError, match=message):
        pgd(Slab(), rows, y, radius)
