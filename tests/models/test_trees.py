import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

import certify
from certify import Threat
from tests.models.ensembles import (
    LETTERS,
    MAKERS,
    catboost,
    check_against_enumeration,
    few,
    forest,
    histogram,
    lightgbm,
    random_table,
    xgboost,
)

SEEDS, CLASSES = st.integers(0, 10**6), st.sampled_from([2, 2, 3])
# No corner of a cell lies within 1e-4 of these l1 and l2 spheres.
BALLS = st.sampled_from(
    [("inf", 0.5), ("inf", 1), ("inf", 1.5), ("inf", 2), (1, 1.1), (1, 2.2), (2, 0.8), (2, 1.7)]
)
EVERY_NUMBER = [*np.arange(-3, 3.5, 0.5), np.nan]


@pytest.mark.parametrize("name", MAKERS)
@few(6)
@given(SEEDS, CLASSES, BALLS, st.sampled_from([0, 0.15]), st.booleans())
def test_numbers_agree_with_every_cell(name, seed, n_classes, ball, blanks, is_free):
    X, y = random_table(seed, n_classes, 0 if name == "boosting" else blanks)
    X = X.assign(kind=X["kind"].cat.codes.astype(float))
    model, thresholds = MAKERS[name](seed).fit(X, y), []
    if name == "extra trees":
        cuts = np.concatenate([member.tree_.threshold for member in model.estimators_])
        thresholds = np.add.outer(cuts[np.abs(cuts) < 2], [-1e-6, 1e-6]).ravel()
    values = [*EVERY_NUMBER[: -1 if name == "boosting" else None], *thresholds]
    budgets = {"u": 1, "kind": 0.5} if is_free else {"u": 1, "v": 2}
    threat = Threat(ball[1], ball[0], budgets=budgets, free=["v"] * is_free)
    check_against_enumeration(model, X[:12], y[:12], threat, {"v": values} if is_free else {}, thresholds)


NATIVE = {
    "histogram": histogram,
    "xgboost": lambda seed: xgboost(seed, enable_categorical=True, max_cat_to_onehot=1),
    "lightgbm": lambda seed: lightgbm(seed, max_cat_to_onehot=1),
    "catboost": lambda seed: catboost(seed, cat_features=["kind"], max_ctr_complexity=1),
    "catboost one-hot": lambda seed: catboost(seed, cat_features=["kind"], one_hot_max_size=9),
}


@pytest.mark.parametrize("name", NATIVE)
@few(7)
@given(SEEDS, CLASSES, BALLS, st.booleans())
def test_native_categories_agree_with_every_cell(name, seed, n_classes, ball, is_free):
    X, y = random_table(seed, n_classes, 0.1)
    blank = [] if name.startswith("catboost") else [np.nan]
    if blank:
        X.loc[::11, "kind"] = np.nan
    model = NATIVE[name](seed).fit(X, y)
    # Test rows that were read apart list their categories in another order.
    test = X[:12].assign(kind=X["kind"][:12].cat.reorder_categories(LETTERS[::-1]))
    threat = Threat(ball[1], ball[0], budgets={"u": 1, "v": 0.5}, free=["kind"] * is_free)
    check_against_enumeration(model, test, y[:12], threat, {"kind": LETTERS + blank} if is_free else {})


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("free", [[], ["kind"]])
def test_catboost_statistics_that_mix_in_numbers_are_bounded(seed, free):
    X, y = random_table(seed, 2, 0, n_rows=300)
    model = catboost(seed, cat_features=["kind"], iterations=60, learning_rate=0.2, max_ctr_complexity=3).fit(
        X, y
    )
    threat = Threat(0.5, budgets={"u": 1, "v": 1}, free=free)
    risk = check_against_enumeration(model, X[:40], y[:40], threat, dict.fromkeys(free, LETTERS), exact=False)
    assert risk.safe.any()


@pytest.mark.parametrize("name", ["histogram", "lightgbm", "xgboost"])
def test_a_free_category_that_is_held_as_a_number_takes_the_values_that_the_model_knows(name):
    codes = np.arange(700) % 70
    X, y = np.column_stack([codes, np.arange(700) % 3]).astype(float), (codes == 67) * 1
    model = {
        "histogram": lambda: histogram(0, categorical_features=[0]).fit(X, y),
        "lightgbm": lambda: lightgbm(0).fit(X, y, categorical_feature=[0]),
        "xgboost": lambda: xgboost(0, feature_types=["c", "q"], enable_categorical=True).fit(X, y),
    }[name]()
    risk = certify.model_risk(model, X[:5], y[:5], Threat(budgets={}, free=[0]))
    assert model.predict(risk.examples).tolist() == [1] * 5
    assert certify.model_risk(model, X[:70], y[:70], Threat(budgets={1: 1})).safe.all()
    assert "category" in certify.model_risk(model, X[:5], y[:5], 0.1).obstacle


@pytest.mark.parametrize("name", ["tree", "boosting", "histogram", "xgboost", "lightgbm", "catboost"])
@pytest.mark.parametrize("pair", [(0.1, 0.7), (-1e-3, 0), (0, 3), (16777217, 16777223)])
def test_the_verdict_turns_at_the_very_float_where_the_model_does(name, pair):
    X, y = np.repeat(pair, 10).astype(float)[:, None], np.repeat([0, 1], 10)
    model = MAKERS[name](0).fit(X, y)
    low, high = float(pair[0]), float(pair[1])
    while low < (middle := low + (high - low) / 2) < high:
        low, high = (low, middle) if model.predict([[middle]]).item() else (middle, high)
    for bounds, attacked in [((None, low), False), ((None, high), True)]:
        risk = certify.model_risk(model, X[:1], y[:1], Threat(1e9, bounds=bounds))
        assert (risk.attacked.item(), risk.safe.item()) == (attacked, not attacked)


def test_ties_go_as_the_model_takes_them():
    """Equal classes in every leaf: each sum is 0, or within rounding of it."""
    X, y = np.repeat([[0.0], [1], [2]], 6, axis=0), np.array([0, 1] * 3 + [0, 1, 1] * 2 + [0, 0, 1] * 2)
    for make in [
        *(MAKERS[name] for name in ("tree", "boosting", "histogram", "xgboost", "lightgbm")),
        forest,
    ]:
        model = make(0).fit(X, y)
        for radius in (0.25, 1):
            risk = certify.model_risk(model, X, y, radius)
            nearby = [model.predict(X + step) != y for step in np.linspace(-radius, radius, 9)]
            assert risk.attacked.tolist() == (~risk.safe).tolist() == np.any(nearby, axis=0).tolist()


def test_a_sum_that_float32_rounds_to_the_other_side_is_not_called_safe():
    model = xgboost(0, n_estimators=3, max_depth=1, base_score=0.5)
    X, y = np.repeat([[0.0], [2]], 9, axis=0), np.repeat([0, 1], 9)
    document = json.loads(model.fit(X, y).get_booster().save_raw("json"))
    # On the left the true sum is 0.25, and the first addition loses it.
    for tree, leaf in zip(
        document["learner"]["gradient_booster"]["model"]["trees"], [2**24, 0.25, -(2**24)], strict=True
    ):
        tree["split_conditions"][1:] = [float(leaf), 1.0]
    model.load_model(bytearray(json.dumps(document), "ascii"))
    assert model.predict(X[[0, -1]]).tolist() == [0, 1]
    assert certify.model_risk(model, X[-1:], y[-1:], 1).attacked.all()
    assert certify.model_risk(model, X[:1], y[:1], 1).safe.all()


def test_only_the_trees_up_to_an_early_stop_count():
    X, y = random_table(3, 2, 0, n_rows=160)
    held = X[90:].assign(kind=X["kind"][90:].cat.reorder_categories(LETTERS[::-1])), y[90:]
    model = xgboost(
        0, n_estimators=60, learning_rate=1, max_depth=6, early_stopping_rounds=30, enable_categorical=True
    )
    model.fit(X[:90], y[:90], eval_set=[(X[90:], y[90:])], verbose=False)
    assert model.best_iteration < model.get_booster().num_boosted_rounds() - 1
    check_against_enumeration(model, *held, Threat(1, budgets={"u": 1, "v": 1}))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_bare_boosters_are_taken_as_their_classifiers(n_classes):
    X, y = random_table(1, n_classes, 0.1)
    X = X[["u", "v"]]
    for model, booster in [
        (m := xgboost(0).fit(X, y), m.get_booster()),
        (m := lightgbm(0).fit(X, y), m.booster_),
    ]:
        assert (
            certify.model_risk(booster, X[["v", "u"]], y, 1).safe.tolist()
            == certify.model_risk(model, X, y, 1).safe.tolist()
        )


class Wary(RandomForestClassifier):
    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.1) * 1


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Wary(5), "subclass"),
        (lambda: xgboost(0, missing=0), "missing cell"),
        (lambda: xgboost(0, objective="binary:logitraw"), "logitraw"),
        (lambda: lightgbm(0, zero_as_missing=True), "zero_as_missing"),
        (lambda: lightgbm(0, linear_tree=True), "linear_tree"),
    ],
)
def test_a_model_with_other_rules_gets_no_proof(make, reason):
    X, y = random_table(0, 2, 0)
    risk = certify.model_risk(make().fit(X[["u", "v"]], y), X[["u", "v"]], y, 0.1)
    assert reason in risk.obstacle
    assert reason in str(risk)
    assert not risk.safe.any()


def test_attacks_change_only_the_columns_that_they_need():
    X = np.random.default_rng(0).normal(size=(400, 6))
    model = RandomForestClassifier(25, max_features=3, random_state=0).fit(X, y := X[:, 4] > 0)
    used = certify.model_risk(model, X, y, 1).columns_used
    assert next(iter(used)) == 4
    assert used[4] > 3 * (sum(used.values()) - used[4])
