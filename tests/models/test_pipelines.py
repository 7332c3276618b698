import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_matrix
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import certify
from certify import Threat
from tests.models.ensembles import (
    LETTERS,
    MAKERS,
    check_against_enumeration,
    few,
    forest,
    histogram,
    random_table,
    xgboost,
)
from tests.models.tables import reads_polars

NUMBERS = [
    lambda: "passthrough",
    pre.StandardScaler,
    lambda: make_pipeline(SimpleImputer(add_indicator=True), pre.MinMaxScaler((-3, 5))),
    lambda: make_pipeline(pre.RobustScaler(), SimpleImputer(strategy="median"), pre.MaxAbsScaler()),
]
CATEGORIES = [
    lambda: pre.OneHotEncoder(handle_unknown="ignore"),
    lambda: pre.OneHotEncoder(drop="first", max_categories=3),
    pre.OrdinalEncoder,
    lambda: make_pipeline(
        SimpleImputer(strategy="most_frequent"), pre.OrdinalEncoder(), pre.StandardScaler()
    ),
]


def words_table(seed, n_classes=2, blanks=0.1):
    X, y = random_table(seed, n_classes, blanks)
    return X.assign(kind=X["kind"].astype(object).mask(np.arange(len(X)) % 13 == 12)), y


@pytest.mark.parametrize("name", ["forest", "xgboost", "lightgbm"])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@few(12)
@given(
    st.integers(0, 10**6), st.sampled_from(NUMBERS), st.sampled_from(CATEGORIES), st.booleans(), st.booleans()
)
def test_a_pipeline_agrees_with_every_cell(name, seed, numbers, categories, is_free, is_sparse):
    X, y = words_table(seed, blanks=0 if is_sparse else 0.1)
    steps = make_column_transformer(
        (categories(), ["kind"]), (numbers(), ["v", "u"]), sparse_threshold=1 * is_sparse
    )
    model = make_pipeline(steps, MAKERS[name](seed)).fit(X, y)
    threat = Threat(budgets={"u": 1, "v": 1.5}, free=["kind"] * is_free)
    # Few rows, so that they lack some of the categories.
    rows = np.flatnonzero(X["kind"] != "b")[:10]
    check_against_enumeration(
        model, X.iloc[rows], y[rows], threat, {"kind": [*LETTERS, np.nan]} if is_free else {}
    )


@pytest.mark.parametrize("blanks", [[None], [np.nan], [None, np.nan]])
@pytest.mark.parametrize("last", [DecisionTreeClassifier(), LogisticRegression(C=1e4)])
def test_a_blank_reaches_the_model_as_it_was_written(blanks, last):
    """Each kind of blank has a border of its own, and every row lies within reach of its border."""
    kinds = np.repeat(np.arange(1 + len(blanks)), 20)
    y = np.arange(len(kinds)) % 2
    X = pd.DataFrame(
        {"kind": pd.Series([["a", *blanks][at] for at in kinds], dtype=object), "u": 3 * kinds + y}
    )
    steps = make_column_transformer(
        (pre.OneHotEncoder(handle_unknown="ignore"), ["kind"]), remainder="passthrough"
    )
    model = make_pipeline(steps, last).fit(X, y)
    risk = certify.model_risk(model, X, y, Threat(budgets={"u": 0.9}, whole=False))
    assert (risk.misclassified.any(), risk.attacked.all()) == (False, True)
    assert list(map(type, risk.examples.kind)) == list(map(type, X.kind))
    assert certify.model_risk(model, X, y, Threat(budgets={"u": 0.1}, whole=False)).safe.all()


def test_to_xgboost_the_zeros_of_a_sparse_matrix_are_missing():
    X = np.repeat([[-1.0], [0], [1]], 10, axis=0)
    model = xgboost(0).fit(csr_matrix(X), y := (X[:, 0] == 0) * 1)
    risk = certify.model_risk(model, csr_matrix(X), y, 1)
    assert risk.attacked.all()
    assert (model.predict(risk.examples) != y).all()
    assert certify.model_risk(model, csr_matrix(X), y, 0.9).safe.tolist() == (y == 0).tolist()


def test_any_step_will_do_on_fixed_columns_and_is_named_on_others():
    X, y = words_table(0, blanks=0)
    X["w"] = X["v"] ** 2
    steps = make_column_transformer(
        (PCA(1), ["v", "w"]), (pre.OneHotEncoder(), ["kind"]), remainder="passthrough"
    )
    model = make_pipeline(steps, VarianceThreshold(), forest(0)).fit(X, y)
    check_against_enumeration(model, X[:20], y[:20], Threat(budgets={"u": 1}))
    risk = certify.model_risk(model, X[:20], y[:20], Threat(0.01, budgets={"v": 1}))
    assert risk.obstacle == "column 'v' can move, and goes through PCA"
    assert not risk.safe.any()


def test_a_free_number_that_is_one_hot_encoded_takes_the_known_values():
    X = np.repeat([[10], [20], [35]], 5, axis=0)
    model = make_pipeline(pre.OneHotEncoder(), forest(0, bootstrap=False)).fit(X, y := X[:, 0] == 35)
    risk = certify.model_risk(model, X[:6], y[:6], Threat(free=[0]))
    assert risk.examples.tolist() == [[35]] * 6


def test_columns_are_matched_by_name_and_examples_keep_the_form_of_X():
    X, y = random_table(2, 3, 0.1)
    model = GridSearchCV(histogram(0), {"max_iter": [4]}, cv=2).fit(X, y)
    threat = Threat(budgets={"u": 1, "v": 1}, ignore=["note"])
    test = X[["v", "kind", "u"]].assign(note="n", label=y).set_axis(np.arange(len(X))[::-1] + 7)
    risk = certify.model_risk(model, test, "label", threat)
    assert (
        risk.safe.tolist()
        == check_against_enumeration(model, X, y, Threat(budgets=threat.budgets)).safe.tolist()
    )
    pd.testing.assert_frame_equal(risk.examples[~risk.attacked], test[~risk.attacked])
    assert (model.predict(risk.examples[X.columns]) != y).tolist() == risk.attacked.tolist()


@reads_polars
def test_polars_frames_give_the_same_verdicts():
    polars = pytest.importorskip("polars")
    X, y = random_table(4, 2, 0)
    frames = [X.astype({"kind": str}), polars.DataFrame({name: X[name].tolist() for name in X})]
    steps = make_column_transformer((pre.OneHotEncoder(), ["kind"]), remainder=pre.StandardScaler())
    threat = Threat(budgets={"u": 0.5}, free=["kind"])
    risks = [
        certify.model_risk(make_pipeline(steps, forest(0)).fit(rows, y), rows, y, threat) for rows in frames
    ]
    assert risks[0].safe.tolist() == risks[1].safe.tolist() == (~risks[1].attacked).tolist()
    assert isinstance(risks[1].examples, polars.DataFrame)


def test_spellings_that_the_model_tells_apart_stay_apart():
    X = pd.DataFrame({"kind": ["a", " a", ""] * 5, "u": 0.0})
    model = make_pipeline(
        make_column_transformer((pre.OneHotEncoder(), ["kind"])), forest(0, bootstrap=False)
    )
    model.fit(X, y := np.arange(15) % 3)
    assert certify.model_risk(model, X, y, Threat(budgets={"u": 1})).safe.all()


@pytest.mark.parametrize("as_given", [np.asarray, lambda X: pd.DataFrame(X, columns=["u", "v"])])
def test_float32_rows_go_through_a_scaler(as_given):
    X = as_given(np.random.default_rng(0).normal(7, 3, (80, 2)).astype(np.float32))
    model = make_pipeline(pre.StandardScaler(), forest(0)).fit(X, y := np.asarray(X).sum(axis=1) > 14)
    risk = certify.model_risk(model, X, y, 0.3)
    assert (model.predict(risk.examples) != y).tolist() == (~risk.safe).tolist()
