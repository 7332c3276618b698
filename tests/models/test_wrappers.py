"""Proofs through wrappers and bent columns, against a listing of every allowed move."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn import preprocessing as pre
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import HalvingGridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import certify
from certify import Threat
from certify._models import driver
from certify._models.expressions import Sum, enclosed, scores_in
from certify._models.relaxation import UpperLine, narrowed
from certify._models.wrappers import read_decision
from tests.models.ensembles import forest, histogram

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.integers(0, 12, (260, 3)), columns=["a", "b", "c"])
SIGNAL = X @ [1, -0.7, 0.4] + 3 * np.sin(X.a * X.c / 20) + RNG.normal(0, 1.5, len(X))
Y, THREE = np.where(SIGNAL > 4, "fraud", "fine"), np.digitize(SIGNAL, [2, 7])
TEST = X[:50]
BUDGETS = {"a": 1, "b": (0, 2), "c": 1}
MOVES = np.array([move for move in itertools.product((-1, 0, 1), (0, 1, 2), (-1, 0, 1)) if 0 in move])

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _without_the_black_box(monkeypatch):
    monkeypatch.setattr(driver, "FALLBACKS", [])
    monkeypatch.setattr(driver, "_LAST_EFFORT", 3)


def stump():
    return DecisionTreeClassifier(max_depth=2, random_state=0)


def with_sampler():
    imblearn = pytest.importorskip("imblearn")
    steps = pre.StandardScaler(), imblearn.over_sampling.SMOTE(random_state=0), LogisticRegression()
    return imblearn.pipeline.make_pipeline(*steps)


def trio(voting):
    members = [("line", LogisticRegression()), ("forest", forest(0)), ("boosting", histogram(0))]
    return ensemble.VotingClassifier(members, voting=voting)


EXACT = {
    "tuned": lambda: TunedThresholdClassifierCV(histogram(0), cv=2),
    "frozen": lambda: CalibratedClassifierCV(FrozenEstimator(forest(0).fit(X, Y)), method="isotonic"),
    "nested": lambda: make_pipeline(
        pre.StandardScaler(),
        TunedThresholdClassifierCV(CalibratedClassifierCV(LinearSVC(), cv=2, ensemble=False), cv=2),
    ),
    "sampler": with_sampler,
    "halving": lambda: HalvingGridSearchCV(stump(), {"max_depth": [2, 3]}, cv=2, random_state=0),
    "bagging": lambda: ensemble.BaggingClassifier(max_features=2, random_state=0),
    "adaboost": lambda: ensemble.AdaBoostClassifier(stump(), n_estimators=8, random_state=0),
    "quantiles": lambda: make_pipeline(pre.QuantileTransformer(output_distribution="normal"), forest(0)),
    "powers": lambda: make_pipeline(pre.PowerTransformer(), LogisticRegression()),
    "bins and trees": lambda: make_pipeline(pre.KBinsDiscretizer(), forest(0)),
    "scorecard": lambda: make_pipeline(pre.KBinsDiscretizer(), LogisticRegression()),
}
BOUNDED = {
    "folds of lines": lambda: CalibratedClassifierCV(make_pipeline(pre.StandardScaler(), LinearSVC()), cv=3),
    "folds of trees": lambda: CalibratedClassifierCV(histogram(0), method="isotonic", cv=3),
    "soft": lambda: trio("soft"),
    "hard": lambda: trio("hard"),
    "bagged lines": lambda: ensemble.BaggingClassifier(LogisticRegression(), 4, random_state=0),
}
OF_THREE = {
    "lines against the rest": lambda: OneVsRestClassifier(LinearSVC()),
    "trees against the rest": lambda: OneVsRestClassifier(histogram(0)),
    "three calibrated": lambda: CalibratedClassifierCV(LogisticRegression(), cv=2),
}


@pytest.mark.parametrize("name", [*EXACT, *BOUNDED, *OF_THREE])
def test_verdicts_match_a_listing_of_all_moves(name):
    y = THREE if name in OF_THREE else Y
    model, y = (EXACT | BOUNDED | OF_THREE)[name]().fit(X, y), y[: len(TEST)]
    risk = certify.model_risk(model, TEST, y, Threat(budgets=BUDGETS, max_changes=2), n_jobs=1)
    moved = pd.concat([TEST + move for move in MOVES])
    truth = (model.predict(moved).reshape(len(MOVES), -1) != y).any(axis=0)
    assert not (risk.safe & truth).any()
    assert not (risk.attacked & ~truth).any()
    assert risk.safe.any()
    assert risk.undecided.sum() <= (0 if name in EXACT else 2 if name in OF_THREE else 1), risk.obstacle


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(LogisticRegression(), method="isotonic", cv=2),
        ensemble.BaggingClassifier(LogisticRegression(), 2, random_state=0),
    ],
    ids=["isotonic", "softmax"],
)
def test_the_relaxation_keeps_each_win_also_where_a_probability_is_zero(model):
    own, rival, _ = read_decision(model.fit(X, THREE), None).scores
    lead, rng, n_cases = Sum([(1, rival), (-1, own)]), np.random.default_rng(0), 200
    point = {score: rng.normal(0, np.resize([3, 600], n_cases)) for score in scores_in([lead])}
    widths = rng.choice([0, 0.01, 1, 30], n_cases)
    least = enclosed([lead], {score: (at, at) for score, at in point.items()})[lead][0]
    box = {score: (at - widths, at + widths) for score, at in point.items()}
    spans, is_refuted = narrowed(lead, enclosed([lead], box), wins_ties=False)
    line, wins = UpperLine.of({lead: np.ones(n_cases)}, spans), least > 0
    assert wins.sum() > 50
    assert is_refuted.sum() > 20
    assert not (is_refuted & wins).any()
    assert (line.constant + sum(line.weights[score] * at for score, at in point.items()) >= least)[wins].all()


def test_locks_are_counted_through_a_wrapper_whose_member_has_labels_of_its_own():
    model, y = OneVsRestClassifier(LogisticRegression()).fit(X, Y), Y[: len(TEST)]
    threat = Threat(budgets=BUDGETS, max_changes=2)
    risk = certify.model_risk(model, TEST, y, threat, threshold=0.3, if_locked=True)
    moved = pd.concat([TEST + move for move in MOVES])
    is_wrong = (model.predict_proba(moved)[:, 1] >= 0.3).reshape(len(MOVES), -1) != (y == "fraud")
    counts = {name: is_wrong[MOVES[:, at] == 0].any(axis=0).sum() for at, name in enumerate(BUDGETS)}
    assert risk.if_locked == {name: (count, count) for name, count in counts.items()}


def test_a_formula_is_followed_through_the_folds():
    def with_ratio(rows):
        return rows.assign(ratio=rows.a / (rows.b + 1))

    members = [("line", LogisticRegression()), ("boosting", histogram(0))]
    model = ensemble.VotingClassifier(members, voting="soft").fit(with_ratio(X), Y)
    threat = Threat(budgets={"a": 1, "b": (0, 2)}, derived={"ratio": "a / (b + 1)"})
    risk = certify.model_risk(model, with_ratio(TEST), Y[: len(TEST)], threat, n_jobs=1)
    moved = with_ratio(pd.concat([TEST + move for move in MOVES if not move[2]]))
    truth = (model.predict(moved).reshape(-1, len(TEST)) != Y[: len(TEST)]).any(axis=0)
    assert (risk.attacked.tolist(), risk.safe.tolist()) == (truth.tolist(), (~truth).tolist())


def test_a_mean_that_float32_cannot_hold_is_imputed():
    rows = (X / 3).mask(RNG.random(X.shape) < 0.1)
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(rows, Y)
    risk = certify.model_risk(model, rows.astype(np.float32), Y, Threat(budgets={"a": 0.2}))
    assert (risk.safe.any(), risk.undecided.any()) == (True, False)


@pytest.mark.parametrize("last", [LogisticRegression(), KNeighborsClassifier(3)], ids=repr)
def test_a_fixed_column_that_an_unknown_step_reads_otherwise_in_float32_gives_no_false_proof(last):
    """In float32, 0.1 is not above 0.1. Widened to float64, it is."""
    short = np.column_stack([np.repeat([0.1, 0.5, 0.0], 10), np.tile([0.0, 1], 15)]).astype(np.float32)
    flag = pre.FunctionTransformer(lambda cells: 9.0 * (cells > 0.1))
    steps = make_column_transformer((flag, [0]), remainder="passthrough")
    model = make_pipeline(steps, last).fit(short.astype(np.float64), y := short[:, 0] > 0)
    wrong = model.predict(short) != y
    risk = certify.model_risk(model, short, y, Threat(budgets={1: 0.1}))
    assert wrong[:10].all()
    if isinstance(last, LogisticRegression):
        assert risk.safe.tolist() == (~wrong).tolist()
    else:
        assert not risk.safe.any()
        assert "give X as float64" in risk.obstacle


def test_a_fixed_quantile_that_float32_moves_is_allowed_for():
    """The least value of a column maps to -5.2 in float64, and in float32 to the middle of its ties."""
    rows = np.column_stack([np.repeat([100.0, 101], 20), np.tile([0.0, 1], 20)])
    steps = make_column_transformer(
        (pre.QuantileTransformer(output_distribution="normal"), [0]), remainder="passthrough"
    )
    model = make_pipeline(steps, LogisticRegression()).fit(rows, y := rows[:, 0] > 100)
    model[-1].intercept_ += 3 * model[-1].coef_[0, 0]
    wrong = model.predict(short := rows.astype(np.float32)) != y
    assert (wrong.sum(), (model.predict(rows) != y).sum()) == (20, 0)
    assert certify.model_risk(model, short, y, Threat(budgets={1: 0.1})).safe.tolist() == (~wrong).tolist()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (CalibratedClassifierCV(GaussianNB(), cv=2), "GaussianNB"),
        (ensemble.VotingClassifier([("a", stump()), ("b", GaussianNB())]), "GaussianNB"),
        (type("Mine", (CalibratedClassifierCV,), {})(cv=2), "Mine is a subclass"),
        (make_pipeline(pre.PowerTransformer(), MLPClassifier(2, max_iter=5)), "PowerTransformer, and then"),
    ],
)
def test_what_is_not_covered_is_named(model, reason):
    risk = certify.model_risk(model.fit(X, Y), TEST, Y[: len(TEST)], 1e-3)
    assert (risk.safe.any(), reason in risk.obstacle) == (False, True)


@pytest.mark.parametrize("is_ensemble", [False, True])
def test_a_calibration_that_differs_from_its_reading_gets_no_proof(monkeypatch, is_ensemble):
    model = CalibratedClassifierCV(LogisticRegression(), cv=2, ensemble=is_ensemble).fit(X, Y)
    monkeypatch.setattr("sklearn.calibration._CalibratedClassifier.predict_proba.__code__", _unsure.__code__)
    risk = certify.model_risk(model, TEST, Y[: len(TEST)], 1e-3)
    assert (risk.safe.any(), "scores differ" in risk.obstacle) == (False, True)


def _unsure(self, X):
    """It gives the same labels, and other probabilities."""
    second = 0.25 + self.calibrators[0].predict(self.estimator.decision_function(X)) / 2
    return np.column_stack([1 - second, second])
