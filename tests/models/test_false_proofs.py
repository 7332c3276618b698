"""A misleading model gets true proofs, or none with the reason."""

import copy
import itertools
from functools import wraps

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import certify
from certify import Threat
from certify._models import driver
from tests.models.ensembles import MAKERS, catboost, forest, lightgbm, xgboost
from tests.models.misleading import Shifted, cut_at, plane, stored_zeros, timestamps, trained_with, weighted

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def broken(model, X, y, steps):
    return np.any([np.ravel(model.predict(X + step)) != y for step in steps], axis=0)


def grid(radius, count=5):
    return list(itertools.product(np.linspace(-radius, radius, count), repeat=2))


@pytest.fixture(autouse=True)
def short_attacks(monkeypatch):
    monkeypatch.setattr(driver, "_LAST_EFFORT", 2)


def refusal(model, X, y, threat=0.2):
    risk = certify.model_risk(model, X[:30], y[:30], threat)
    assert not risk.safe.any()
    assert risk.obstacle in str(risk)
    return risk.obstacle


@pytest.mark.parametrize("option", ["zero_as_missing", "linear_tree"])
@pytest.mark.parametrize("way", ["continued", "copied", "saved"])
def test_lightgbm_rules_are_read_from_the_trees(option, way, tmp_path):
    assert option in refusal(*trained_with(option, way, tmp_path))


@pytest.mark.parametrize("option", ["pred_early_stop", "an_option_of_tomorrow"])
def test_lightgbm_hands_its_options_to_predict(option, monkeypatch):
    aliases = pytest.importorskip("lightgbm").basic._ConfigAliases
    monkeypatch.setattr(aliases, "aliases", aliases._get_all_param_aliases() | {option: [option]})
    X, y = plane()
    assert option in refusal(lightgbm(0, **{option: True}).fit(X, y), X, y)


@pytest.mark.filterwarnings("ignore:(?s).*are not used")
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lightgbm, {"eval_metric": "auc", "gamma": 0.1, "two_round": True, "alpha": 0.5}),
        (xgboost, {"class_weight": "balanced", "min_samples_split": 2, "eta": 0.2}),
    ],
)
def test_keywords_that_do_not_reach_a_prediction_cost_no_proofs(make, options):
    X, y = plane()
    risk = certify.model_risk(make(0, **options).fit(X, y), X, y, 0.1)
    assert risk.safe.any() and not risk.undecided.any()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("budgets", [{"u": 1, "v": 1}, {"v": 1}, {"u": 0.3}])
def test_to_xgboost_a_zero_that_an_imputer_stores_is_present(seed, budgets):
    model, X, y = stored_zeros(seed)
    risk = certify.model_risk(model, X, y, Threat(budgets=budgets))
    moved = (
        X.assign(u=X.u + u * budgets.get("u", 0), v=X.v + v * budgets.get("v", 0)) for u, v in grid(1, 5)
    )
    truth = np.any([model.predict(rows) != y for rows in moved], axis=0)
    assert (risk.obstacle, risk.undecided.sum()) == (None, 0)
    assert risk.safe.any()
    assert not (risk.safe & truth).any()


def test_zeros_that_the_rows_themselves_store_are_named():
    X, y = plane()
    X = csr_matrix(X)
    X.data[::3] = 0
    assert "eliminate_zeros" in refusal(xgboost(0).fit(X, y), X, y)
    assert certify.model_risk(forest(0).fit(X, y), X, y, 0.01).safe.any()


ESTIMATORS = {
    "neighbours": lambda seed: KNeighborsClassifier(9),
    "logistic": lambda seed: LogisticRegression(),
    "pipeline": lambda seed: make_pipeline(StandardScaler(), LogisticRegression()),
    "grid search": lambda seed: GridSearchCV(LogisticRegression(), {"C": [1]}, cv=2),
    "frozen": lambda seed: FrozenEstimator(LogisticRegression().fit(*plane())),
    **{name: MAKERS[name] for name in ("shallow forest", "histogram", "xgboost", "lightgbm", "catboost")},
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_replaced_predict_gets_no_proof(name):
    X, y = plane()
    model = ESTIMATORS[name](0).fit(X, y)
    assert certify.model_risk(model, X[:30], y[:30], 0.2).safe.any()
    assert "method predict" in refusal(cut_at(model, 0.7), X, y)


def test_a_subclass_gets_no_proof():
    X, y = plane()
    assert "Shifted is a subclass" in refusal(Shifted(n_estimators=10).fit(X, y), X, y)


def test_a_method_that_was_replaced_in_the_class_gets_no_proof(monkeypatch):
    X, y = plane()
    model, own = LogisticRegression().fit(X, y), LogisticRegression.decision_function
    shifted = wraps(own)(lambda self, X: own(self, X) - 1)
    monkeypatch.setattr(LogisticRegression, "decision_function", shifted)
    assert "method decision_function" in refusal(model, X, y)


@pytest.mark.parametrize(
    ("make", "part", "method"),
    [
        (forest, lambda model: model.estimators_[-1], "predict_proba"),
        (MAKERS["histogram"], lambda model: model._predictors[-1][0], "predict"),
        (MAKERS["boosting"], lambda model: model.init_, "predict_proba"),
        (xgboost, lambda model: model.get_booster(), "inplace_predict"),
        (lightgbm, lambda model: model.booster_, "predict"),
        (ESTIMATORS["neighbours"], lambda model: model, "kneighbors"),
        (lambda seed: certify.RobustLinearClassifier(0.1), lambda model: model, "decision_function"),
        (ESTIMATORS["pipeline"], lambda model: model[0], "transform"),
        (lambda seed: make_pipeline(VarianceThreshold(), forest(0)), lambda model: model[0], "transform"),
        (
            lambda seed: make_pipeline(make_column_transformer((StandardScaler(), [0, 1])), forest(0)),
            lambda model: model[0].transformers_[0][1],
            "transform",
        ),
    ],
)
def test_a_replaced_method_is_found_in_each_part(make, part, method):
    X, y = plane()
    model = make(0).fit(X, y)
    setattr(part(model), method, getattr(copy.deepcopy(part(model)), method))
    assert f"method {method}" in refusal(model, X, y)


def test_an_option_that_is_not_known_passes_only_at_its_default(monkeypatch):
    X, y = plane()
    model, own = DecisionTreeClassifier(max_depth=3).fit(X, y), DecisionTreeClassifier._get_param_names()
    monkeypatch.setattr(DecisionTreeClassifier, "_get_param_names", classmethod(lambda _: [*own, "cut"]))
    model.cut = None
    assert certify.model_risk(model, X, y, 0.2).safe.any()
    model.cut = 0.7
    assert "cut set to 0.7" in refusal(model, X, y)


@pytest.mark.parametrize("weight", [-1, -0.3, 0, 2])
@pytest.mark.parametrize("name", ["shallow forest", "xgboost", "logistic", "neighbours"])
def test_a_branch_may_have_a_weight_of_any_sign(weight, name):
    model, X, y = weighted(weight, ESTIMATORS[name](0))
    risk = certify.model_risk(model, X[:60], y[:60], 0.3)
    assert not (risk.safe & broken(model, X[:60], y[:60], grid(0.3))).any()
    assert risk.safe.sum() > 5
    assert name == "neighbours" or not risk.undecided.any()


@pytest.mark.parametrize(("radius", "norm"), [(100, "inf"), (100.5, 2), (30, 1)])
def test_lightgbm_rounds_an_array_of_integers_to_float32(radius, norm):
    model, X, y = timestamps()
    risk = certify.model_risk(model, X, y, radius, norm=norm)
    steps = np.arange(-int(radius), int(radius) + 1)
    as_integers, as_floats = broken(model, X, y, steps), broken(model, X, y, steps * 1.0)
    assert (as_integers & ~as_floats).any()
    assert risk.safe.sum() > 200
    assert not (risk.safe & (as_integers | as_floats)).any()
    assert (model.predict(risk.examples) != y).tolist() == risk.attacked.tolist() == as_floats.tolist()


@pytest.mark.parametrize("name", ["xgboost", "tree", "lightgbm"])
@pytest.mark.parametrize(("radius", "norm"), [(0.5, "inf"), (1, "inf"), (1, 2)])
def test_a_scaler_rounds_float32_rows_in_its_own_way(name, radius, norm):
    """Whole numbers put thresholds at the rows themselves, and at the ends of their boxes."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.integers(20, 29, (120, 3)), columns=list("uvw"), dtype=np.float32)
        y = (X.sum(axis=1) + rng.normal(size=len(X)) > 72).to_numpy() * 1
        X.loc[::9, "u"] = np.nan
        steps = SimpleImputer(strategy="median"), StandardScaler()
        model = make_pipeline(*steps, MAKERS[name](seed)).fit(X, y)
        risk = certify.model_risk(model, X, y, Threat(radius, norm, budgets={"u": 1}))
        moves = [np.array([step, 0, 0], kind) for step in (-radius, 0, radius) for kind in ("f4", "f8")]
        assert not (risk.safe & broken(model, X, y, moves)).any()
        assert risk.safe.sum() > 40


def test_a_call_in_which_nothing_can_move_is_refused():
    texts, y = pd.DataFrame({"text": ["good film", "bad film", "good play", "bad play"] * 3}), [1, 0] * 6
    model = make_pipeline(make_column_transformer((TfidfVectorizer(), "text")), LogisticRegression())
    with pytest.raises(ValueError, match="'text'"):
        certify.model_risk(model.fit(texts, y), texts, y, 0.1)
    X, y = plane()
    model = MAKERS["histogram"](0).fit(X, y)
    for rows, threat in [
        (X, Threat(budgets={0: 0})),
        (pd.DataFrame(X).assign(blank=np.nan).drop(columns=1), Threat(budgets={"blank": 1})),
    ]:
        with pytest.raises(ValueError, match="can change"):
            certify.model_risk(model, rows, y, threat)
    assert certify.model_risk(model, X, y, 0).safe.tolist() == (model.predict(X) == y).tolist()


@pytest.mark.parametrize("one_hot_max_size", [2, 9])
@pytest.mark.parametrize("values", [["u", "v", "x"], [3, 7, 11]])
def test_catboost_knows_a_free_category_that_no_test_row_has(one_hot_max_size, values):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=400), "k": rng.choice(values, 400, p=[0.45, 0.45, 0.1])})
    y, rows = ((X.a > 0) | (values[2] == X.k)).to_numpy(int), np.flatnonzero(values[2] != X.k)[:40]
    model = catboost(0, cat_features=["k"], one_hot_max_size=one_hot_max_size, learning_rate=0.5).fit(X, y)
    test, threat = X.iloc[rows], Threat(budgets={"a": 0.1}, free=["k"])
    fooled = model.predict(test.assign(k=values[2])) != y[rows]
    risk = certify.model_risk(model, test, y[rows], threat)
    assert fooled.any() and not (risk.safe & fooled).any()
    assert "X_train" in risk.obstacle
    hinted = certify.model_risk(model, test, y[rows], threat, X_train=X)
    assert hinted.attacked[fooled].all() and hinted.safe.any() and not hinted.undecided.any()
