"""Networks of every form in `model_risk`."""

import time
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.torch.cases import DUAL_ORDER, NORMS, Slab, nn, pair, slab_rows

# isort: split
from certify import Threat, model_risk
from certify.torch import AdversarialTrainer

X, y, GAPS = slab_rows()


def fitted(model, rows, labels):
    with warnings.catch_warnings(action="ignore"):  # It need not converge.
        return model.fit(rows, labels)


@pytest.mark.parametrize("norm", NORMS)
def test_a_module_is_decided_exactly(device, norm):
    result = model_risk(Slab().to(device), X.reshape(-1, 2, 2), y, 0.05, norm=norm)
    assert np.array_equal(result.attacked, 0.05 * np.linalg.norm(np.ones(4), DUAL_ORDER[norm]) > GAPS)
    assert np.array_equal(result.safe, ~result.attacked) and "float32" in str(result)


def test_an_unsupported_layer_is_named_and_pgd_still_runs():
    result = model_risk(Slab(lambda s: pair(s.tanh())), X, y, 0.05)
    assert np.array_equal(result.attacked, GAPS < 0.2) and not result.safe.any()
    assert "tanh" in str(result) and result.upper_bound == 1


def test_a_fitted_trainer_is_a_model():
    frame = pd.DataFrame(X, columns=list("abcd"))
    trainer = AdversarialTrainer(lambda: nn.Linear(4, 2), 0, epochs=2).fit(frame, y)
    result = model_risk(trainer, frame[list("dcba")], trainer.predict(frame), Threat(budgets={"a": 0.1}))
    assert result.safe.any() and (result.safe | result.attacked).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_perceptron_in_a_pipeline_agrees_with_a_fine_grid(n_classes):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"age": rng.uniform(20, 60, 60), "job": rng.choice(list("abc"), 60), "pay": rng.normal(5e4, 1e4, 60)}
    )
    score = rows["age"] + rows["pay"] / 1e3 + 4 * (rows["job"] == "a")
    labels = pd.qcut(score, n_classes, ["low", "mid", "high"][:n_classes]).astype(str)
    rows.loc[::9, "age"] = np.nan
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((numbers, ["pay", "age"]), (OneHotEncoder(), ["job"]))
    perceptron = MLPClassifier((8, 8), solver="lbfgs", max_iter=40, random_state=0)
    model = fitted(make_pipeline(columns, perceptron), rows, labels)
    result = model_risk(model, rows, labels, Threat(budgets={"age": 3}, free="job"))
    tried = [rows.assign(age=rows["age"] + move, job=job) for move in np.linspace(-3, 3, 61) for job in "abc"]
    broken = (model.predict(pd.concat(tried)).reshape(-1, 60) != labels.to_numpy()).any(0)
    assert 0.1 < broken.mean() < 0.9
    assert np.array_equal(result.attacked, broken) and np.array_equal(result.safe, ~broken)


class Cautious(MLPClassifier):
    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.7).astype(int)


@pytest.mark.parametrize("change", ["predict", "subclass", "trainer"])
def test_a_network_that_predicts_in_its_own_way_is_only_attacked(change):
    kind = Cautious if change == "subclass" else MLPClassifier
    model = fitted(kind((4,), solver="lbfgs", alpha=1, max_iter=30, random_state=0), X, y)
    if change == "predict":
        model.predict = lambda rows: Cautious.predict(model, rows)
    elif change == "trainer":
        model = AdversarialTrainer(Slab, 0, epochs=1).fit(X, y)
        model.predict = lambda rows: (rows.sum(1) > 2.1).astype(int)
    result = model_risk(model, X[:30], y[:30], 0.02)
    assert result.attacked.any() and result.obstacle and not result.safe.any()


def test_a_network_too_large_to_prove_is_still_attacked(monkeypatch):
    monkeypatch.setattr("certify._models.networks.tracing._MOST_VALUES", 2)
    result = model_risk(Slab(), X[:30], y[:30], 0.05)
    assert np.array_equal(result.attacked, GAPS[:30] < 0.2) and "values for a row" in result.obstacle


@pytest.mark.parametrize("radius", [1e-4, 0.05])
def test_a_slow_network_keeps_the_time_limit(monkeypatch, radius):
    """The clock is one that only the network moves: a fifth of a second for each row that it is given."""
    now, model = [0.0], Slab(lambda s: pair(s.tanh()))
    for name in ("monotonic", "perf_counter", "process_time"):
        monkeypatch.setattr(time, name, lambda: now[0])
    model.register_forward_pre_hook(lambda _, given: now.__setitem__(0, now[0] + len(given[0]) / 5))
    result = model_risk(model, X[:16], y[:16], radius, time_limit=15)
    assert now[0] <= 16.5 and result.attacked.any() == (radius == 0.05)
