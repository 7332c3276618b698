"""The time limit, on a clock that only the model advances."""

import math
import time

import numpy as np
import pytest
from numba.core import event
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import certify
from certify._models import Predictor, black_box, neighbours
from certify._models.driver import _Rounds
from certify._models.timing import DEFAULT_SECONDS
from tests.models.ensembles import forest
from tests.models.misleading import plane


@pytest.fixture
def clock(monkeypatch):
    """Each row that a model is asked about takes `clock["cost"]` seconds."""
    clock, ask = {"now": 0.0, "cost": 0.0}, Predictor._labels_for

    def slowly(predictor, given, n_rows):
        clock["now"] += clock["cost"] * n_rows + clock.get("cost of a call", 0)
        return ask(predictor, given, n_rows)

    monkeypatch.setattr(Predictor, "_labels_for", slowly)
    monkeypatch.setattr(time, "monotonic", lambda: clock["now"])
    return clock


MODELS = {
    "forest": lambda X, y: forest(0).fit(X, y),
    "linear": lambda X, y: LogisticRegression().fit(X, y),
    "neighbours": lambda X, y: KNeighborsClassifier().fit(X, y),
    "function": lambda X, y: lambda rows: (rows.sum(axis=1) > 0) * 1,
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("limit", [20, None])
@pytest.mark.parametrize("share", [1 / 4000, 1 / 1500, 1 / 100])
def test_a_slow_model_keeps_to_the_limit(name, limit, share, clock):
    """At the last share, one pass over the rows takes ten times the limit."""
    (X, y), seconds = plane(n_rows=1000), limit or DEFAULT_SECONDS
    model, clock["cost"] = MODELS[name](X, y), seconds * share
    risk = certify.model_risk(model, X, y, 0.3, time_limit=limit, n_jobs=1)
    assert 0.8 * seconds < clock["now"] <= 1.1 * seconds or not risk.undecided.any()
    assert clock["now"] <= 1.1 * seconds
    assert risk.out_of_time == risk.undecided.any() == ("time limit" in str(risk))
    assert (getattr(model, "predict", model)(risk.examples) != y)[risk.attacked].all()
    if share < 1 / 2000:
        assert (risk.attacked | risk.safe).sum() > risk.misclassified.sum()


@pytest.mark.parametrize("name", ["neighbours", "function"])
def test_a_search_that_ends_before_the_default_limit_does_not_depend_on_the_clock(name, clock):
    X, y = plane(n_rows=300)
    model, risks = MODELS[name](X, y), []
    for clock["cost"], limit in [(0, None), (5e-5, None), (1, math.inf)]:
        risks.append(certify.model_risk(model, X, y, 0.3, time_limit=limit, n_jobs=1))
    assert [risk.out_of_time for risk in risks] == [False] * 3
    for risk in risks[1:]:
        assert np.array_equal(risk.examples, risks[0].examples)
        assert np.array_equal(risk.safe, risks[0].safe)


def test_the_fixed_cost_of_a_call_does_not_take_a_single_rows_time(clock, monkeypatch):
    model, ends, attempt = LogisticRegression().fit([[0.0], [1.0]], [0, 1]), [], _Rounds._attempt

    def noted(rounds, indices, effort, end):
        ends.append(end)
        attempt(rounds, indices, effort, end)

    monkeypatch.setattr(_Rounds, "_attempt", noted)
    clock["cost of a call"] = 0.005
    assert certify.model_risk(model, [[0.0]], [0], 0.1, time_limit=10).safe[0]
    assert ends[0] > 8


@pytest.mark.parametrize(("name", "module"), [("function", black_box), ("neighbours", neighbours)])
def test_compiling_a_scan_takes_no_time_from_the_search(name, module, clock, monkeypatch):
    scan, delays = module.nearest_other, [100]

    def slow_to_compile(*arguments, **options):
        with event.trigger_event("numba:compile"):
            clock["now"] += delays.pop() if delays else 0
        return scan(*arguments, **options)

    monkeypatch.setattr(module, "nearest_other", slow_to_compile)
    monkeypatch.setattr(event, "timer", time.monotonic)
    X, y = plane(n_rows=300)
    clock["cost"] = 1e-3
    risk = certify.model_risk(MODELS[name](X, y), X, y, 0.3, time_limit=20, n_jobs=1)
    assert not delays
    assert clock["now"] <= 122
    assert (risk.attacked & ~risk.misclassified).sum() > 30
