"""Beside an upper bound, a radius or a budget that is rounded up would claim more than was proved."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import certify
from certify import Threat

X = np.random.default_rng(0).integers(0, 30, (60, 2)).astype(float)
y = (X[:, 0] > 14) ^ (np.arange(60) % 10 == 0)
MODEL = DecisionTreeClassifier(max_depth=1).fit(X, y)
CALLS = {
    "audit": lambda threat: certify.audit(X, y, threat, model=MODEL, unseen=True).explain(),
    "conflicts": lambda threat: certify.conflict_bound(X, y, threat),
    "covering": lambda threat: certify.covering_number(X, threat),
    "poisoning": lambda threat: certify.worst_poisoning(X, threat, 3),
    "classifier": lambda threat: certify.risk_tradeoff(X, y, threat).classifier(0.2),
    "screen": lambda threat: certify.screen(X, y, threat, max_loss=0.1),
}


@pytest.mark.filterwarnings("ignore::certify.DataWarning")
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("threat", [Threat(2.9999999), Threat(budgets={0: 2.9999999})])
def test_a_result_with_an_upper_end_prints_every_digit(name, threat):
    text = " ".join(str(CALLS[name](threat)).split())
    assert ("Budgets: 0 2.9999999." if threat.budgets else "radius 2.9999999") in text
    assert "Budgets: 0 3." not in text
    assert "model can be fooled within l-infinity radius 3 " not in text


@pytest.mark.filterwarnings("ignore::certify.DataWarning")
def test_a_column_that_is_short_of_one_step_is_not_said_to_be_stuck_at_one_step():
    floor = certify.risk_floor(X, y, Threat(0.9999999, budgets={0: 1, 1: 5}, whole=True))
    assert "cannot move at radius 0.9999999." in " ".join(str(floor).split())
