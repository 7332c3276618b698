"""`model_risk` under the attacker's rules, against a listing of every allowed move."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import certify
from certify import Threat
from certify._models import driver
from tests.models.ensembles import few, forest, lightgbm
from tests.models.test_linear import with_weights
from tests.rules import NUMBERS, allowed_points, as_frame, cases


def encoded(model, numbers="passthrough"):
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["job"]), remainder=numbers), model)


KINDS = {
    "lightgbm": lambda: lightgbm(0),
    "forest": lambda: encoded(forest(0, max_depth=4)),
    "boosting": lambda: encoded(
        GradientBoostingClassifier(n_estimators=3, learning_rate=0.7), StandardScaler()
    ),
    "linear": lambda: encoded(LogisticRegression(C=20), StandardScaler()),
    "neighbours": lambda: encoded(KNeighborsClassifier(3)),
    "function": lambda: lightgbm(0),
}
EXACT = ("lightgbm", "forest", "boosting", "linear")


def successes(case, model, y, takes_blanks):
    """Return every allowed move that succeeds, with its row and the columns that it changes."""
    rows = case.X_test.to_dict("records")
    listed = [allowed_points(case, row, label) for row, label in zip(rows, y, strict=True)]
    for row, points in zip(rows, listed, strict=True) if takes_blanks and "free" in case.rules else ():
        points += {(*point[:3], None, *point[4:]) for point in points if point[3] != row["job"]}
    owners = np.repeat(np.arange(len(rows)), [len(points) for points in listed])
    points = as_frame(case, [point for points in listed for point in points])
    wins = [case.succeeds(*pair) for pair in zip(y[owners], model.predict(points), strict=True)]
    changes = (points != case.X_test.iloc[owners].reset_index(drop=True))[[*NUMBERS, "job"]]
    return points.assign(row=owners)[wins], changes[wins]


def check_against_the_listing(case, kind, with_hints):
    model = KINDS[kind]().fit(case.X, case.y)
    y = np.where(np.arange(len(case.y_test)) < 3, case.y_test, model.predict(case.X_test))
    y[-3:] = np.resize(np.unique(case.y), 3)
    try:
        risk = certify.model_risk(
            model.predict if kind == "function" else model,
            case.X_test,
            y,
            case.threat,
            X_train=case.X if with_hints else None,
            if_locked=kind in EXACT,
            time_limit=np.inf,
            n_jobs=1,
        )
    except ValueError as error:
        assert "no cell of X can change" in str(error)
        assert all(len(allowed_points(case, row)) == 1 for row in case.X_test.to_dict("records"))
        return None
    wins, changes = successes(case, model, y, takes_blanks=kind in ("lightgbm", "function"))
    truth = np.isin(np.arange(len(y)), wins["row"])
    assert not (risk.safe & truth).any()
    assert risk.examples.dtypes.equals(case.X_test.dtypes)
    examples = risk.examples.assign(row=np.arange(len(y)))[risk.attacked]
    assert len(examples.merge(wins)) == len(examples), "an example is no allowed success"
    if kind in EXACT:
        assert risk.attacked.tolist() == (~risk.safe).tolist() == truth.tolist()
        assert "black-box" not in risk.methods[-1] if risk.methods else True
        fewest = changes.sum(axis=1).groupby(wins["row"]).min()
        used = (risk.examples != case.X_test)[changes.columns][risk.attacked]
        assert used.sum(axis=1).tolist() == fewest.tolist()
        assert risk.columns_used == {name: count for name, count in used.sum().items() if count}
        is_source = np.array([case.attacks(label) for label in y])
        for name, counts in risk.if_locked.items():
            assert counts == (is_source[wins["row"][~changes[name]].unique()].sum(),) * 2
    return risk, truth


@pytest.mark.filterwarnings("ignore::certify.DataWarning")
@pytest.mark.parametrize("kind", KINDS)
@few(5)
@given(cases(n_rows=40, n_test=12), st.booleans())
def test_the_verdicts_are_those_of_the_listing(kind, case, with_hints):
    check_against_the_listing(case, kind, with_hints)


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.setattr(driver, "FALLBACKS", [])


def check_against_moves(model, X, threat, steps):
    """`steps` lists every allowed change. All rows have the label that the model gives them."""
    y = model.predict(X)
    risk = certify.model_risk(model, X, y, threat, n_jobs=1)
    answers = model.predict((X[:, None] + steps).reshape(-1, X.shape[1])).reshape(len(X), -1)
    wins = (
        answers != y[:, None]
        if threat.target is None
        else (answers == threat.target) & (y != threat.target)[:, None]
    )
    assert risk.attacked.tolist() == (~risk.safe).tolist() == wins.any(axis=1).tolist()


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@few(8)
@given(st.integers(0, 10**6), st.integers(1, 3), st.sampled_from([(2, None), (4, None), (4, 1)]))
def test_the_bound_on_few_changes_among_many_columns_drops_no_attack(seed, most, classes):
    rng, (n_classes, target) = np.random.default_rng(seed), classes
    X = rng.integers(0, 9, (400, 7))
    scores = (X - 4) @ rng.normal(size=(7, n_classes)) + rng.normal(size=(400, n_classes))
    model = lightgbm(seed, n_estimators=25, num_leaves=10, learning_rate=0.2).fit(X, scores.argmax(axis=1))
    steps = [
        np.bincount(columns, sizes, 7)
        for columns in combinations(range(7), most)
        for sizes in product([-1, 0, 1, 2], repeat=most)
    ]
    threat = Threat(budgets=dict.fromkeys(range(7), (-1, 2)), max_changes=most, target=target)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "FALLBACKS", [])
        check_against_moves(model, X[:40], threat, np.unique(steps, axis=0))


def test_a_target_that_beats_the_label_but_never_all_classes_is_out_of_reach(no_fallback):
    # The middle class wins only for x from -t to t, where t is its intercept. No one class shuts it out.
    X, y = np.array([[-1.0, 0], [1, 0]]), [0, 2]
    for intercept, attacked in [(-0.01, False), (0.01, True)]:
        model = with_weights([[-1.0, 0.5], [0, 0.5], [1, 0.5]], [0, intercept, 0])
        risk = certify.model_risk(model, X, y, Threat(3, 2, target=1))
        assert risk.attacked.tolist() == (~risk.safe).tolist() == [attacked] * 2


@pytest.mark.parametrize(
    "model", [DecisionTreeClassifier(), LogisticRegression(C=1e4)], ids=["tree", "linear"]
)
@pytest.mark.parametrize("dtype", [float, int])
def test_a_ratio_moves_only_with_its_parents(model, dtype, no_fallback):
    """The enclosure of the ratio alone would let every row evade, with the debt where it suits the model."""
    debt, income = np.random.default_rng(0).integers(20, 100, (2, 300)).astype(dtype)
    X = pd.DataFrame({"debt": debt, "income": income, "ratio": debt / income})
    model.fit(
        X,
        (X["ratio"] > 1) | (X["debt"] < 45)
        if isinstance(model, DecisionTreeClassifier)
        else X["ratio"] - X["debt"] / 60 > 0,
    )
    X, y = X[:60], model.predict(X[:60])
    threat = Threat(budgets={"debt": 12, "income": (0, 4)}, derived={"ratio": "debt / income"})
    risk = certify.model_risk(model, X, y, threat)
    moved = pd.concat([X.add([more, rise, 0]) for more in range(-12, 13) for rise in (0, 2, 4)])
    evades = (
        model.predict(moved.assign(ratio=moved["debt"] / moved["income"])).reshape(-1, len(y)) != y
    ).any(axis=0)
    assert not (risk.safe & evades).any()
    assert not risk.undecided.any()
    assert 0 < risk.safe.sum() < len(y)
    assert risk.examples["ratio"].equals(risk.examples["debt"] / risk.examples["income"])
    assert risk.examples.dtypes.equals(X.dtypes)
    assert "ratio" not in risk.columns_used


@pytest.mark.parametrize(
    "last", [DecisionTreeClassifier(), LogisticRegression(C=1e4)], ids=["tree", "linear"]
)
def test_a_formula_that_has_no_value_leaves_a_blank(last, no_fallback):
    def table(a, b):
        return pd.DataFrame({"a": a, "b": b}).eval("ratio = a / b").replace([np.inf], np.nan)

    train = table([4] * 12, [0, 1, 2, 3] * 3)
    steps = make_column_transformer((SimpleImputer(strategy="constant", fill_value=50), ["ratio"]))
    model = make_pipeline(steps, last).fit(train, train["b"] == 0)
    threat = Threat(budgets={"a": 1, "b": (-1, 0)}, bounds={"b": (0, None)}, derived={"ratio": "a / b"})
    risk = certify.model_risk(model, table([4, 4, 4], [0, 1, 2]), [True, False, False], threat)
    assert risk.attacked.tolist() == (~risk.safe).tolist() == [False, True, False]
    assert risk.examples["ratio"].isna().tolist() == [True, True, False]


@pytest.mark.parametrize(
    "last", [DecisionTreeClassifier(), LogisticRegression(C=1e4)], ids=["tree", "linear"]
)
def test_a_number_with_choices_takes_only_those_and_a_blank_may_stay(last, no_fallback):
    train = pd.DataFrame({"plan": [1, 5, 9, np.nan] * 3})
    model = make_pipeline(SimpleImputer(strategy="constant", fill_value=20), last).fit(
        train, ~(train["plan"] < 7)
    )
    X, y = pd.DataFrame({"plan": [1, 9, np.nan]}), [False, True, True]
    for choices, attacked in [([2, 5], [False, True, True]), ([8.5], [True, False, False])]:
        risk = certify.model_risk(model, X, y, Threat(budgets={}, choices={"plan": choices}))
        assert risk.attacked.tolist() == (~risk.safe).tolist() == attacked
        assert risk.examples["plan"][risk.attacked].isin(choices).all()


def test_a_choice_may_be_a_category_that_the_rows_lack_but_not_one_that_the_model_lacks_too():
    train = pd.DataFrame({"job": ["cook", "nurse", "pilot"]})
    model = encoded(DecisionTreeClassifier()).fit(train, [0, 0, 1])
    for asked in (model, model.predict):
        risk = certify.model_risk(asked, train[:1], [0], Threat(choices={"job": ["pilot"]}))
        assert risk.examples["job"].tolist() == ["pilot"]
    with pytest.raises(
        ValueError, match="choices of 'job' have 'pilto', which neither the rows nor the model"
    ):
        certify.model_risk(model, train[:1], [0], Threat(choices={"job": ["pilto"]}))


def test_a_scaler_on_float32_rounds_for_free_when_changes_are_counted():
    """In float32 the second column lies across its threshold without moving, so one change may be enough."""
    train = pd.DataFrame(list(product([0.0, 1.0], [0.0, 2.0])), columns=["u", "v"], dtype=np.float32)
    model = make_pipeline(StandardScaler(), DecisionTreeClassifier()).fit(train, [0, 0, 0, 1])
    X = pd.DataFrame({"u": [0, 0], "v": [1 - 1e-7, 0.9]}, dtype=np.float32)
    risk = certify.model_risk(model, X, [0, 0], Threat(budgets={"u": 1, "v": 0.5}, max_changes=1))
    assert risk.safe.tolist() == [False, True]


BANDS = DecisionTreeClassifier().fit([[0], [10], [20]], ["fine", "odd", "fraud"])


def test_the_risk_is_a_share_of_the_sources_and_stands_beside_the_other_rows_error():
    X, y = [[6], [12], [16], [30], [4], [16]], ["fraud"] * 4 + ["fine"] * 2
    risk = certify.model_risk(BANDS, X, y, Threat(2, sources="fraud", target="fine"))
    assert risk.misclassified.tolist() == [True, True, False, False, False, True]
    assert risk.attacked.tolist() == (~risk.safe).tolist() == [True, False, False, False, False, True]
    alone = certify.model_risk(BANDS, X[:4], y[:4], Threat(2, target="fine"))
    assert (risk.lower_bound, risk.upper_bound) == (alone.lower_bound, alone.upper_bound)
    assert risk.lower_bound == pytest.approx(1 - 0.975 ** (1 / 4))
    assert (
        "of inputs labelled 'fraud'. With no attack, it gets 1 of the 2 other test rows wrong"
        in risk.sentence
    )
    assert "Of 4 test rows labelled 'fraud': 1 attacked (0 wrong with no change), 3 proved safe" in str(risk)
    assert "errors on other inputs are not known" in alone.sentence


def test_a_goal_that_cannot_be_judged_is_refused():
    with pytest.raises(ValueError, match="the target is 'fien', and the model answers only"):
        certify.model_risk(BANDS, [[20]], ["fraud"], Threat(2, target="fien"))
    with pytest.raises(ValueError, match="the test rows need labels"):
        certify.model_risk(
            BANDS, certify.Dataset([[20]], ["fraud"], X_test=[[9]]), radius=Threat(2, sources="fraud")
        )
    with pytest.raises(ValueError, match="no budget reaches one"):
        certify.model_risk(BANDS, [[20]], ["fraud"], Threat(budgets={0: 0.9}))


def test_no_change_of_a_black_box_attack_is_needless():
    X = np.random.default_rng(0).random((30, 6))
    risk = certify.model_risk(
        lambda rows: rows[:, :2].min(axis=1) > 1, X, [False] * 30, Threat(budgets=dict.fromkeys(range(6), 2))
    )
    assert risk.columns_used == {0: 30, 1: 30}
