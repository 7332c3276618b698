"""No safe row that brute force breaks, and no example that fails to fool the model, whatever the model.

CERTIFY_DRAWS sets the number of models of each family that has an exact search. The others get a quarter,
and wrapped models a third.
"""

import itertools
import os

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import issparse

import certify
from certify._models import driver
from tests.models.drawing import EXACT, FAMILIES, Draw

DRAWS = int(os.environ.get("CERTIFY_DRAWS", 24))
FEWER = dict.fromkeys(EXACT, 1) | {"wrapped": 3}
ORDERS = {"l1": 1, "l2": 2, "linf": np.inf}
SHARES = np.array(list(itertools.product(np.linspace(-1, 1, 5), repeat=2)))

# Small models on odd data warn of many things, each in its own way.
pytestmark = pytest.mark.filterwarnings("ignore")


def needed_radius(case, rows, points):
    changes = np.nan_to_num(np.abs(points.astype(float) - rows))
    shares = np.where(changes > 0, changes / np.maximum(case.budgets, 1e-300), 0)
    return np.linalg.norm(shares, ORDERS[case.threat.norm], axis=-1)


def broken_by_brute_force(case):
    """On a grid of each ball, on its sphere and at whole numbers; as float64, and in the type of X."""
    rows, reach = case.numbers.astype(float)[:, None], case.threat.radius * case.budgets
    lengths = np.linalg.norm(SHARES, ORDERS[case.threat.norm], axis=1, keepdims=True)
    points = rows + np.vstack([SHARES, SHARES / np.maximum(lengths, 1e-9) * (1 - 1e-9)]) * reach
    points = np.hstack([points, points.round()])
    broken = np.zeros(len(rows), bool)
    for dtype, kind in itertools.product({np.dtype(float), case.numbers.dtype}, case.kinds):
        owners, places = np.nonzero(needed_radius(case, rows, points.astype(dtype)) <= case.threat.radius)
        tried = case.rows_with(owners, points[owners, places].astype(dtype), kind)
        broken[owners[case.predict(tried) != case.y[owners]]] = True
    return broken


def check(case):
    risk = certify.model_risk(case.model, case.X, case.y, case.threat, threshold=case.threshold, n_jobs=1)
    assert not (risk.safe & broken_by_brute_force(case)).any(), "a false proof"
    assert (case.predict(risk.examples) != case.y)[risk.attacked].all(), "an example fools nothing"
    examples = risk.examples.toarray() if issparse(risk.examples) else risk.examples
    numbers = examples[["u", "v"]].to_numpy() if isinstance(examples, pd.DataFrame) else examples
    assert np.array_equal(np.isnan(numbers), np.isnan(case.numbers))
    assert needed_radius(case, case.numbers, numbers).max() <= case.threat.radius * (1 + 1e-12)
    return risk


@pytest.mark.parametrize(
    ("family", "seed"),
    [(family, seed) for family in FAMILIES for seed in range(DRAWS // FEWER.get(family, 4))],
)
def test_proofs_and_examples_are_true(family, seed, tmp_path, monkeypatch):
    case = Draw(family, seed, tmp_path).case()
    print(*case.story, sep="\n")
    # Long attacks would take most of the time, and prove nothing.
    monkeypatch.setattr(driver, "_LAST_EFFORT", 3 if family in FEWER else 1 + seed % 2)
    if seed % 4:
        monkeypatch.setattr(driver, "FALLBACKS", [])
    risk = check(case)
    if case.is_plain:
        assert "as it was read" not in (risk.obstacle or ""), "proofs were withdrawn with no need"
    if case.is_plain and family in FEWER:
        assert risk.obstacle is None or any(word in risk.obstacle for word in ("float32", "not exact"))
        # In float32, a quantile or a bin can put many equal rows within rounding of a threshold.
        assert risk.undecided.mean() <= 0.5 or "binning" in risk.obstacle
