"""Attacks, proofs and training under the attacker's rules, beside a listing of every allowed move."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.rules import JOBS, allowed_sets, as_frame, cases

torch = pytest.importorskip("torch")

from certify import Threat, model_risk  # noqa: E402
from certify._data import as_sample  # noqa: E402
from certify._models import driver  # noqa: E402
from certify._models.networks import search  # noqa: E402
from certify._threat.tensors import RegionParts  # noqa: E402
from certify.torch import AdversarialTrainer, pgd  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module", autouse=True)
def no_black_box():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "FALLBACKS", [])
        yield


def evasions(case, predict, radius=None):
    """Tell for each test row whether any of its listed points is a success."""
    sets = allowed_sets(case, case.X_test, case.y_test, radius)
    answers = predict(as_frame(case, [point for points in sets for point in points]))
    parts = np.split(answers, np.cumsum([len(points) for points in sets])[:-1])
    return np.array(
        [case.succeeds(label, part).any() for label, part in zip(case.y_test, parts, strict=True)]
    )


def in_numbers(case):
    """Return the case's test rows with each job as a number, and its threat for those."""
    rules = dict(case.rules)
    if rules.pop("free", None):
        rules["choices"] = {"job": JOBS}
    if "choices" in rules:
        rules["choices"] = {"job": [JOBS.index(job) / 10 for job in rules["choices"]["job"]]}
    return coded(case.X_test), rules


def coded(frame):
    return frame.assign(job=frame.job.cat.codes / 10)


def network(rows, n_classes, seed):
    """A random network whose classes are about equally common among the rows."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(
        torch.nn.Linear(rows.shape[1], 8), torch.nn.ReLU(), torch.nn.Linear(8, n_classes)
    )
    with torch.no_grad():
        model.double()[0].weight[:, 3] *= 10
        model[2].bias -= model(torch.tensor(rows.to_numpy(float))).mean(0)
    return model


@pytest.mark.filterwarnings("ignore:Gradients vanished")
@settings(max_examples=15)
@given(cases(), st.integers(0, 9))
def test_pgd_finds_the_listed_attacks_at_each_radius(case, seed):
    (rows, rules), classes = in_numbers(case), np.unique(case.y_test)
    model, radii = network(rows, len(classes), seed), [rules["radius"] / 2, rules["radius"]]

    def predict(frame):
        return classes[model(torch.tensor(coded(frame).to_numpy(float))).argmax(1)]

    threats = [Threat(**rules | {"radius": radius}) for radius in radii]
    result = pgd(model, rows, case.y_test, threats, steps=8, restarts=6)
    truth = np.array([evasions(case, predict, radius) for radius in radii])
    assert np.array_equal(result.success, truth)
    attacks = np.array([case.attacks(label) for label in case.y_test])
    assert np.array_equal(result.risk, truth[:, attacks].mean(1))
    if not attacks.all():
        assert result.other_error == truth[0, ~attacks].mean() and "other row" in str(result)
    for example, points in zip(result.examples, allowed_sets(case, case.X_test, case.y_test), strict=True):
        assert np.isclose(coded(as_frame(case, points)).to_numpy(float), example).all(1).any()


@settings(max_examples=12)
@given(cases(), st.integers(0, 9))
def test_model_risk_decides_each_row_as_the_listing_does(case, seed):
    assume(max(map(len, allowed_sets(case, case.X_test))) > 1)
    steps = make_column_transformer((OneHotEncoder(), ["job"]), remainder=StandardScaler())
    model = make_pipeline(steps, MLPClassifier([6], solver="lbfgs", max_iter=8, random_state=seed))
    truth = evasions(case, model.fit(case.X, case.y).predict)
    result = model_risk(model, case.X_test, case.y_test, case.threat)
    assert np.array_equal(result.attacked, truth) and np.array_equal(result.safe, ~truth)


@settings(max_examples=40)
@given(cases(), st.integers(0, 9))
def test_split_regions_keep_every_allowed_point_and_bound_it(case, seed):
    (frame, rules), rng = in_numbers(case), np.random.default_rng(seed)
    moves = as_sample(frame, case.y_test, Threat(**rules), rules="kept").moves
    points = coded(as_frame(case, allowed_sets(case, case.X_test[:1])[0])).to_numpy(float)
    parts, slopes = RegionParts.around(frame.to_numpy(float)[:1], moves), rng.normal(size=(4, frame.shape[1]))
    least, finished = (points @ slopes.T).min(0), []
    for depth in range(40):
        bounds = (
            parts.region("cpu").minimise_linear(torch.tensor(slopes).expand(len(parts), -1, -1))[0].numpy()
        )
        assert (np.vstack([bounds, *finished]).min(0) <= least + 1e-9).all()
        if depth == 0 and rules["norm"] == "inf" and "derived" not in rules:
            assert np.allclose(bounds[0], least)
        finished.append(bounds[((parts.lower == parts.upper) | moves.follows).all(1)])
        if not len(parts := parts.split(rng.random((len(parts), frame.shape[1])))[0]):
            break
    assert len(np.vstack(finished)) == len(points) and np.allclose(np.vstack(finished).min(0), least)


def ratios(n_rows, least_income):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"debt": rng.uniform(1, 9, n_rows), "income": rng.uniform(least_income, 9, n_rows)})
    return frame.assign(ratio=frame.debt / frame.income)


def test_the_gradient_passes_through_a_formula():
    frame, model = ratios(60, 2), torch.nn.Linear(3, 1)
    model.load_state_dict({"weight": torch.tensor([[0.0, 0, 1]]), "bias": torch.tensor([-1.0])})
    threat = Threat(budgets={"debt": (-1, 0), "income": 0.5}, derived={"ratio": "debt / income"}, sources=1)
    y, evades = (frame.ratio > 1).astype(int), (frame.debt - 1) / (frame.income + 0.5) < 1
    result = pgd(model, frame, y, threat, steps=1, restarts=1)
    assert np.array_equal(result.success, evades & (y == 1)) and 0 < result.risk < 1
    assert np.array_equal(result.examples[:, 2], result.examples[:, 0] / result.examples[:, 1])
    assert np.array_equal(model_risk(model, frame, y, threat).safe, ~result.success)


def test_a_formula_that_may_lose_or_gain_its_value_is_not_proved_from_its_numbers_alone(monkeypatch):
    monkeypatch.setattr(search, "_ROUNDS", 2)
    frame = pd.DataFrame({"a": [0, 1, 4, 5, 6] * 4, "b": [0, 1, 2, 3, 3] * 4})
    frame["d"] = np.minimum(frame.a / frame.b, 1)
    model = make_pipeline(SimpleImputer(strategy="constant", fill_value=-9), MLPClassifier([2], max_iter=1))
    last = model.fit(frame, y := frame.d.notna())[-1]
    last.coefs_, last.intercepts_ = [np.eye(3, 2, -2), np.eye(2, 1)], [np.array([5.0, 0]), np.array([-1.0])]
    result = model_risk(model, frame, y, Threat(budgets={"a": 1, "b": 1}, derived={"d": "min(a / b, 1)"}))
    assert np.array_equal(result.safe, frame.a > 1)


def test_a_target_must_be_one_of_the_classes():
    with pytest.raises(ValueError, match="target 7 is none of the model's classes"):
        pgd(torch.nn.Linear(1, 2), [[0.0], [1.0]], [0, 1], Threat(target=7))


def test_training_withstands_only_the_rows_that_attack():
    X, y = np.array([[0.0], [1], [4], [5]] * 4), np.array(["fine", "fine", "bad", "bad"] * 4)
    threat = Threat(budgets={0: 2}, whole=True, sources="bad")
    trainer = AdversarialTrainer(
        lambda: torch.nn.Linear(1, 2),
        threat,
        epochs=80,
        steps=2,
        optimizer=lambda p: torch.optim.Adam(p, 0.3),
    ).fit(X, y)
    assert trainer.predict([[1.0], [2.0]]).tolist() == ["fine", "bad"]
    loss = trainer.robust_loss([[3.0], [4], [5], [6], [1], [2]], ["bad"] * 4 + ["fine"] * 2)
    assert (loss.value, loss.bound, loss.rows.tolist()) == (0.25, "exact", [0, 5])
    assert "1 of 4 rows labelled 'bad'" in str(loss) and "1 of the 2 other rows wrong" in str(loss)
